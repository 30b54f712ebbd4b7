/* The worklist that applies rules. It is a stack that starts with the graph's nodes, the first on
 * top. A rewrite pushes only its neighbours, so a sweep takes linear time, and a node's producers
 * have reached a fixed point when it is visited. */
#include "rewrite/match.h"
#include "rewrite/rewriter.h"

enum { VISITS_PER_PROGRESS = 1 << 13 };

typedef struct RuleCursor {
    Rewriter *rewriter;
    Node *node;
    const RuleChoices *rules;
    size_t next;
    bool changed;
} RuleCursor;

/* Returns the flags that a rule must have to be applied to `node`. */
static unsigned get_required_flags(const Node *node)
{
    bool typed = !has_trait(node, UNTYPED) || has_typed_operands(node);
    return (typed ? 0 : ANY_OPERANDS) | (node->quant_mode == QUANT_NONE ? 0 : KEEPS_QUANTIZED);
}

static void try_remaining_rules(void *data)
{
    RuleCursor *cursor = data;
    Rewriter *rewriter = cursor->rewriter;
    Node *node = cursor->node;
    unsigned required_flags = get_required_flags(node);
    enum { UNASKED, RUNS, REJECTED } support = UNASKED;
    while (!cursor->changed && cursor->next < cursor->rules->count) {
        const RuleChoice *choice = &cursor->rules->items[cursor->next++];
        const Rule *rule = choice->rule;
        RuleKind kind = choice->set->kind;
        if ((rule->flags & required_flags) != required_flags ||
            (kind == RULE_OPTIMIZE && !can_optimize(rewriter)))
            continue;
        if (kind == RULE_DECOMPOSE) {
            if (support == UNASKED)
                support = target_supports_node(&rewriter->builder, node) ? RUNS : REJECTED;
            if (support == RUNS)
                continue;
        }
        begin_rewrite(rewriter, node, rule->name, kind, rule);
        Value *result = rule->apply(&rewriter->builder, node);
        if (result || rewriter->builder.built.count || rewriter->transaction.is_in_place)
            cursor->changed = finish_rewrite(rewriter, result);
    }
}

/* Returns whether a rule fired. */
static bool try_rules(Rewriter *rewriter, RuleIndex *index, Node *node)
{
    RuleCursor cursor = {rewriter, node, rule_index_find(index, node)};
    while (!cursor.changed && cursor.next < cursor.rules->count) {
        NfStatus status = call_protected(rewriter->builder.cx, try_remaining_rules, &cursor);
        if (status != NF_OK)
            abandon_rewrite(rewriter, status);
    }
    return cursor.changed;
}

typedef struct InferenceCall {
    Node *node;
    bool changed;
} InferenceCall;

static void call_inference(void *data)
{
    InferenceCall *call = data;
    call->changed = infer_node(call->node);
}

static void refresh_types(Rewriter *rewriter, Node *node)
{
    Context *cx = rewriter->builder.cx;
    node->marks &= ~MARK_STALE;
    if (node->foreign)
        return;
    InferenceCall call = {node, false};
    NfStatus status = call_protected(cx, call_inference, &call);
    /* A body may contain invalid code that is never executed. */
    bool is_recoverable = status == NF_UNSUPPORTED || (status == NF_INVALID && node->graph->owner);
    if (status != NF_OK && !is_recoverable)
        rethrow_with_context(cx, "%s", node_get_label(node));
    if (call.changed) {
        rewriter->change_count++;
        enqueue_users(rewriter, node);
    }
}

/* Returns a number that increases whenever the shape of a body's input is refined. */
static uint64_t sum_input_specificity(const Node *node)
{
    uint64_t sum = 0;
    for (int i = 0; i < node->body_count; i++)
        FOR_EACH (port, node->bodies[i]->inputs)
            for (int axis = 0; axis < get_rank(port->value); axis++)
                sum += (uint64_t)dim_get_specificity(get_dim(port->value, axis));
    return sum;
}

static void sweep_bodies(Rewriter *rewriter, RuleIndex *index, Node *node)
{
    Model *model = rewriter->builder.model;
    for (int i = 0; i < node->body_count; i++) {
        Graph *body = node->bodies[i];
        for (size_t input_index = 0; input_index < body->inputs.count; input_index++) {
            const Value *outer = get_captured_value(body, input_index);
            Value *inner = body->inputs.items[input_index].value;
            if (outer) {
                value_refine(model, inner, outer->elem, outer->shape);
                value_refine_symbolic_data(model, inner, outer->symbolic_data);
            }
        }
        graph_sort(body);
        apply_rules(rewriter, index, body);
    }
}

/* A sweep may prove that some dimensions are loop-invariant, which the next sweep can use. */
static void rewrite_bodies(Rewriter *rewriter, RuleIndex *index, Node *node)
{
    node->marks &= ~MARK_BODIES_PENDING;
    uint64_t specificity;
    do {
        sweep_bodies(rewriter, index, node);
        specificity = sum_input_specificity(node);
        refresh_types(rewriter, node);
    } while (sum_input_specificity(node) != specificity);
    enqueue_node(rewriter, node);
}

static void visit_node(Rewriter *rewriter, RuleIndex *index, Node *node)
{
    if (node_is_dead(node))
        return;
    if (node->marks & MARK_STALE)
        refresh_types(rewriter, node);
    if (!try_rules(rewriter, index, node) && node->body_count &&
        (node->marks & MARK_BODIES_PENDING))
        rewrite_bodies(rewriter, index, node);
}

void apply_rules(Rewriter *rewriter, RuleIndex *index, Graph *graph)
{
    size_t stack_base = rewriter->worklist.count;
    /* The types of a body's inputs may have been refined since the last visit. */
    uint8_t marks = MARK_BODIES_PENDING | (graph->owner ? MARK_STALE : 0);
    FOR_NODES_REVERSED (node, graph) {
        node->marks = (node->marks | marks) & ~MARK_QUEUED;
        enqueue_node(rewriter, node);
    }
    size_t total = graph->node_count;
    int64_t changes = rewriter->change_count;
    for (size_t visits = 1; rewriter->worklist.count > stack_base; visits++) {
        Node *node = POP(rewriter->worklist);
        node->marks &= ~MARK_QUEUED;
        if (node->graph && !(rewriter->is_probing && rewriter->change_count != changes))
            visit_node(rewriter, index, node);
        if (visits % VISITS_PER_PROGRESS == 0)
            report_progress(rewriter->builder.cx, "optimizing",
                            total - MIN(total, rewriter->worklist.count - stack_base), total);
    }
}
