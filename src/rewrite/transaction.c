/* The transaction of one rewrite. Before the commit, a rewrite has only added unused nodes, so it
 * can be rolled back at any point. */
#include "rewrite/match.h"
#include "rewrite/rewriter.h"

void erase_built_nodes(Builder *b, size_t keep_count)
{
    while (b->built.count > keep_count) {
        Node *node = POP(b->built);
        /* A rule that fails may have taken its root's bodies. */
        Node *root = b->rewriter->transaction.root;
        for (int i = 0; root && root->graph && i < root->body_count; i++)
            root->bodies[i]->owner = root;
        if (node->graph)
            node_erase(node);
    }
}

Value *decline(Builder *b, const char *reason)
{
    Rewriter *rewriter = b->rewriter;
    const RewriteTransaction *current = &rewriter->transaction;
    if (!current->root)
        return NULL;
    if (current->kind != RULE_OPTIMIZE)
        current->root->decline_reason = reason;
    emit_event(rewriter, (Event){EVENT_DECLINE, current->name, current->root, .reason = reason});
    return NULL;
}

void add_replacement(Builder *b, Value *old, Value *replacement)
{
    assert(replacement);
    if (old != replacement)
        PUSH(b->model->arena, b->rewriter->replacements, (Replacement){old, replacement});
}

Value *replace_results(Builder *b, Node *node, Node *replacement)
{
    for (int i = 0; i < node->out_count; i++) {
        if (i < replacement->out_count)
            add_replacement(b, node->out[i], replacement->out[i]);
        else if (node->out[i]->uses)
            return decline(b, "the replacement has no counterpart for a used result");
    }
    return signal_rewritten(b);
}

Value *signal_rewritten(Builder *b)
{
    return &b->rewriter->success_marker;
}

bool can_optimize(const Rewriter *rewriter)
{
    int64_t limit = rewriter->settings.stop_after;
    return !rewriter->has_diverged && (limit < 0 || rewriter->optimization_count < limit);
}

static void count_rewrite(Rewriter *rewriter, const Node *node)
{
    const RewriteTransaction *current = &rewriter->transaction;
    int64_t number = current->kind == RULE_OPTIMIZE ? ++rewriter->optimization_count : 0;
    emit_event(rewriter, (Event){EVENT_REWRITE, current->name, node, number});
    rewriter->change_count++;
    charge_rewrite(rewriter, current->name);
}

bool begin_in_place_rewrite(Builder *b, Node *node)
{
    Rewriter *rewriter = b->rewriter;
    if (rewriter->transaction.kind == RULE_OPTIMIZE && !can_optimize(rewriter))
        return false;
    count_rewrite(rewriter, node);
    if (!rewriter->transaction.is_in_place)
        rewriter->transaction.root_prev = node->prev;
    rewriter->transaction.is_in_place = true;
    rewriter->may_have_dead_nodes = true;
    return true;
}

void enqueue_node(Rewriter *rewriter, Node *node)
{
    if (!rewriter->has_worklist || (node->marks & MARK_QUEUED) || is_op(node, OP_RETURN))
        return;
    node->marks |= MARK_QUEUED;
    PUSH(rewriter->builder.model->arena, rewriter->worklist, node);
}

static void enqueue_stale(Rewriter *rewriter, Node *node)
{
    node->marks |= MARK_STALE;
    enqueue_node(rewriter, node);
}

void enqueue_users(Rewriter *rewriter, const Node *node)
{
    for (int i = 0; i < node->out_count; i++)
        FOR_USES (use, node->out[i])
            enqueue_stale(rewriter, use->node);
}

void refine_type(Builder *b, Value *value, ElemType elem, const Shape *shape)
{
    if (!value_refine(b->model, value, elem, shape))
        return;
    b->rewriter->change_count++;
    FOR_USES (use, value) {
        use->node->marks |= MARK_STALE;
        if (use->node->graph == b->graph)
            enqueue_node(b->rewriter, use->node);
    }
}

/* A visit is linear in the number of results, so a node with more is left to the next sweep. */
enum { MAX_REQUEUED_RESULTS = 256 };

void erase_if_dead(Rewriter *rewriter, Node *node)
{
    Arena *arena = rewriter->builder.model->arena;
    PUSH(arena, rewriter->dead_worklist, node);
    while (rewriter->dead_worklist.count) {
        node = POP(rewriter->dead_worklist);
        if (!node->graph)
            continue;
        if (!node_is_dead(node)) {
            if (node->out_count <= MAX_REQUEUED_RESULTS)
                enqueue_node(rewriter, node);
            continue;
        }
        for (int i = 0; i < node->in_count; i++) {
            Value *operand = node->in[i];
            if (!operand)
                continue;
            node_set_operand(node, i, NULL);
            /* Only a value's last two uses matter to rules, which keeps wide graphs linear. */
            if (operand->use_count == 1 && operand->uses->node->graph == node->graph)
                enqueue_node(rewriter, operand->uses->node);
            if (operand->use_count <= 1 && operand->producer)
                PUSH(arena, rewriter->dead_worklist, operand->producer);
        }
        node_erase(node);
    }
}

void begin_rewrite(Rewriter *rewriter, Node *root, const char *name, RuleKind kind,
                   const Rule *rule)
{
    Builder *b = &rewriter->builder;
    b->graph = root->graph;
    b->before = root;
    b->built.count = 0;
    rewriter->replacements.count = 0;
    rewriter->transaction =
        (RewriteTransaction){name, rule, kind, root, b->model->node_ids, b->model->value_ids};
}

static bool is_new_node(const Rewriter *rewriter, const Node *node)
{
    return node && node->id >= rewriter->transaction.first_node_id;
}

static void erase_unused_new_nodes(Rewriter *rewriter)
{
    FOR_EACH (pair, rewriter->replacements)
        if (is_new_node(rewriter, pair->replacement->producer))
            pair->replacement->producer->marks |= MARK_LIVE;
    for (size_t i = rewriter->builder.built.count; i--;) {
        Node *node = rewriter->builder.built.items[i];
        if (node->graph && !(node->marks & MARK_LIVE) && node_is_dead(node))
            node_erase(node);
        node->marks &= ~MARK_LIVE;
    }
}

/* Returns whether both nodes have the same op, counting reshape, squeeze and unsqueeze as one. */
static bool has_equivalent_op(const Node *a, const Node *b)
{
    return a->op == b->op || (has_trait(a, RESHAPES) && has_trait(b, RESHAPES));
}

/* Accepts an unsupported `node` if it will be constant-folded, or has the op of an unsupported
 * `root`, until `root` has spent its DECOMPOSITION_SEARCH_BUDGET. */
static bool can_keep_unsupported_node(const Builder *b, const Node *node, const Node *root)
{
    return root->marks >> DEPTH_SHIFT < DECOMPOSITION_SEARCH_BUDGET &&
           (will_fold(node) || (has_equivalent_op(node, root) && !target_supports_node(b, root)));
}

/* Returns why the target does not support a new node of an optional rewrite, or NULL. */
static const char *find_unsupported_reason(const Rewriter *rewriter)
{
    const Builder *b = &rewriter->builder;
    const RewriteTransaction *current = &rewriter->transaction;
    bool optional =
        current->kind == RULE_OPTIMIZE ||
        (current->kind == RULE_CANONICALIZE && can_pass_through(get_target(b), current->root));
    if (!optional || current->is_in_place)
        return NULL;
    FOR_EACH (built, b->built) {
        const Node *node = *built;
        const char *reason = node->graph ? query_unsupported_reason(b, node) : NULL;
        if (reason && !can_keep_unsupported_node(b, node, current->root))
            return reason;
    }
    return NULL;
}

static void inherit_names(const Rewriter *rewriter, const Value *old, Value *replacement)
{
    if (replacement->id < rewriter->transaction.first_value_id)
        return;
    if (!replacement->name.size)
        replacement->name = old->name;
    Node *producer = replacement->producer, *source = old->producer;
    if (producer && source && !producer->name.size)
        producer->name = source->name;
    if (producer && source && !producer->annotations &&
        rewriter->transaction.kind == RULE_CANONICALIZE && producer->quant_mode == QUANT_NONE)
        producer->annotations = source->annotations;
    /* A folded constant takes the name of its first operand. */
    if (replacement->constant && !replacement->name.size && source && source->in_count &&
        source->in[0])
        replacement->name = source->in[0]->name;
}

/* Both values describe the same tensor. The old value's local symbols are preferred because its
 * users refer to them, unless it is a foreign node's result, whose symbols are unrelated to
 * others. */
static void inherit_type(const Rewriter *rewriter, const Value *old, Value *replacement)
{
    Model *model = rewriter->builder.model;
    if (!replacement->producer)
        return;
    const Shape *inferred = replacement->shape;
    if (is_new_node(rewriter, replacement->producer) && get_rank(old) == inferred->rank &&
        rewriter->transaction.kind != RULE_CANONICALIZE) {
        replacement->shape = old->shape;
        value_refine(model, replacement, old->elem, inferred);
    } else {
        value_refine(model, replacement, old->elem, old->shape);
    }
    value_refine_symbolic_data(model, replacement, old->symbolic_data);
}

static void replace_value(Rewriter *rewriter, Value *old, Value *replacement)
{
    inherit_names(rewriter, old, replacement);
    inherit_type(rewriter, old, replacement);
    bool is_more_precise = replacement->shape != old->shape || replacement->elem != old->elem ||
                           replacement->constant || replacement->symbolic_data;
    for (Use *use = old->uses, *next; use; use = next) {
        next = use->next;
        Node *user = use->node;
        if (is_new_node(rewriter, user))
            continue;
        node_set_operand(user, use->index, replacement);
        user->marks |= is_more_precise ? MARK_STALE : 0;
        if (user->graph == rewriter->builder.graph)
            enqueue_node(rewriter, user);
    }
}

static bool has_huge_axis(const Value *value)
{
    for (int axis = 0; axis < get_rank(value); axis++)
        if (dim_get_lower_bound(get_dim(value, axis)) > MAX_DYNAMIC_DIM)
            return true;
    return false;
}

/* A mismatch is an internal error, unless the old type was only declared by the file. */
static const char *find_type_mismatch(const Rewriter *rewriter)
{
    FOR_EACH (pair, rewriter->replacements) {
        const Value *old = pair->old, *replacement = pair->replacement;
        if (!value_contradicts(old, replacement->elem, replacement->shape))
            continue;
        Model *model = rewriter->builder.model;
        if (rewriter->transaction.kind == RULE_CANONICALIZE) {
            value_set_type(model, pair->old, ELEM_UNKNOWN, NULL);
            continue;
        }
        const char *reason =
            str_format(model->arena, "%s would change the type %s%s to %s%s",
                       rewriter->transaction.name, elem_get_name(old->elem),
                       shape_format(model->arena, old->shape), elem_get_name(replacement->elem),
                       shape_format(model->arena, replacement->shape))
                .data;
        if (rewriter->transaction.is_in_place && has_huge_axis(old))
            fail(model->cx, NF_UNSUPPORTED,
                 "the shape %s has a dimension above %d, which is too large to become dynamic",
                 shape_format(model->arena, old->shape), MAX_DYNAMIC_DIM);
        /* The text form may declare more of a loop's results than can be checked as it is read. */
        if (rewriter->transaction.is_in_place && rewriter->transaction.root->body_count &&
            !rewriter->settings.check)
            fail(model->cx, NF_INVALID, "%s; is the declared type wrong?", reason);
        if (rewriter->transaction.is_in_place ||
            (rewriter->settings.check && !rewriter->builder.graph->owner))
            fail(model->cx, NF_INTERNAL, "%s", reason);
        return reason;
    }
    return NULL;
}

/* Nodes are queued in reverse, so that they are visited in order and before their users. */
static void enqueue_new_nodes(Rewriter *rewriter)
{
    const RewriteTransaction *current = &rewriter->transaction;
    if (current->is_in_place && current->root->graph)
        for (Node *node = current->root; node && node != current->root_prev; node = node->prev) {
            node->marks |= MARK_BODIES_PENDING;
            enqueue_stale(rewriter, node);
        }
    int depth = (current->root->marks >> DEPTH_SHIFT) + (current->kind == RULE_DECOMPOSE);
    for (size_t i = rewriter->builder.built.count; i--;) {
        Node *node = rewriter->builder.built.items[i];
        node->marks |= MARK_BODIES_PENDING | MIN(depth, DECOMPOSITION_SEARCH_BUDGET) << DEPTH_SHIFT;
        if (node->graph == rewriter->builder.graph)
            enqueue_node(rewriter, node);
    }
}

static void commit_rewrite(Rewriter *rewriter)
{
    Node *root = rewriter->transaction.root;
    if (!rewriter->transaction.is_in_place)
        count_rewrite(rewriter, root);
    FOR_EACH (pair, rewriter->replacements)
        replace_value(rewriter, pair->old, pair->replacement);
    enqueue_new_nodes(rewriter);

    /* A root with side effects is not dead, but its replacement now has these effects. */
    if (root->graph && !rewriter->transaction.is_in_place &&
        rewriter->transaction.kind != RULE_OPTIMIZE) {
        bool used = false;
        for (int i = 0; i < root->out_count; i++)
            used |= root->out[i]->uses != NULL;
        if (!used && !node_is_dead(root)) {
            node_erase(root);
            rewriter->may_have_dead_nodes = true;
        }
    }
    FOR_EACH (pair, rewriter->replacements) {
        if (pair->old->producer)
            erase_if_dead(rewriter, pair->old->producer);
        if (pair->replacement->producer && !pair->replacement->uses)
            erase_if_dead(rewriter, pair->replacement->producer);
    }
}

bool finish_rewrite(Rewriter *rewriter, Value *result)
{
    Builder *b = &rewriter->builder;
    const RewriteTransaction *current = &rewriter->transaction;
    if (result && result != signal_rewritten(b))
        add_replacement(b, current->root->out[0], result);
    if (result || current->is_in_place) {
        erase_unused_new_nodes(rewriter);
        const char *reason = find_unsupported_reason(rewriter);
        if (!reason)
            reason = find_type_mismatch(rewriter);
        if (!reason) {
            commit_rewrite(rewriter);
            detect_cycle(rewriter);
            return true;
        }
        decline(b, reason);
    }
    erase_built_nodes(b, 0);
    return false;
}

void abandon_rewrite(Rewriter *rewriter, NfStatus status)
{
    Builder *b = &rewriter->builder;
    const RewriteTransaction *current = &rewriter->transaction;
    if (!is_recoverable_status(status) || current->is_in_place)
        rethrow(b->cx);
    /* A body may contain invalid code that is never executed. */
    if (status == NF_INVALID && current->kind == RULE_CANONICALIZE && !b->graph->owner)
        rethrow_with_context(b->cx, "%s", node_get_label(current->root));
    decline(b, str_copy(b->model->arena, str_from(get_error_message(b->cx))).data);
    erase_built_nodes(b, 0);
}
