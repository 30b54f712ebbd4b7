#include "pipeline/unsupported_ops.h"

#include "rewrite/match.h"

enum { MAX_LISTED_NODES = 3, MAX_LISTED_TENSORS = 4 };

/* The nodes of one operator that are unsupported for the same reason. */
typedef struct UnsupportedOp {
    Str op;
    const char *reason;
    Nodes nodes;
} UnsupportedOp;

typedef struct UnsupportedOps {
    const Target *target;
    const Backends *backends;
    Arena *arena;
    Table by_text;
    ARRAY(UnsupportedOp *) entries;
    size_t count;
    Table convertible; /* Foreign operators that have an enabled rule. */
    bool skips_blocked;
    size_t blocked_count;
} UnsupportedOps;

/* Returns whether `node` may be unsupported only because an upstream node is. */
static bool is_blocked(const UnsupportedOps *unsupported, const Node *node)
{
    if (!node->foreign || unsupported->target->keeps_foreign)
        return !has_typed_operands(node) && !node->foreign;
    return map_get(&unsupported->convertible, node->foreign->name) &&
           (!has_typed_operands(node) || !node->decline_reason);
}

static const char *get_unsupported_reason(const UnsupportedOps *unsupported, const Node *node)
{
    const Target *target = unsupported->target;
    if (find_owning_engine(unsupported->backends, node))
        return target->make_custom_operator ? NULL : "the format has no custom operators";
    if (node->foreign && !target->keeps_foreign) {
        if (target->fused_prefix && str_starts_with(node->foreign->name, target->fused_prefix))
            return NULL;
        if (node->decline_reason)
            return node->decline_reason;
        if (!map_get(&unsupported->convertible, node->foreign->name))
            return "no rule converts it";
        return has_typed_operands(node) ? "the result type is unknown"
                                        : "an operand type is unknown";
    }
    const char *reason = target->get_unsupported_reason(target, node);
    return reason && node->decline_reason
               ? str_format(unsupported->arena, "%s, and %s", reason, node->decline_reason).data
               : reason;
}

static void collect_unsupported_ops(Graph *graph, void *data)
{
    UnsupportedOps *unsupported = data;
    FOR_NODES (node, graph) {
        const char *reason = get_unsupported_reason(unsupported, node);
        if (!reason)
            continue;
        if (unsupported->skips_blocked && is_blocked(unsupported, node)) {
            unsupported->blocked_count++;
            continue;
        }
        Str op = node_get_op_name(node);
        void **slot =
            map_get_slot(&unsupported->by_text,
                         str_format(unsupported->arena, STR_FMT " %s", STR_ARG(op), reason));
        if (!*slot) {
            *slot = arena_copy(unsupported->arena, &(UnsupportedOp){op, reason}, 1,
                               sizeof(UnsupportedOp));
            PUSH(unsupported->arena, unsupported->entries, *slot);
        }
        UnsupportedOp *entry = *slot;
        PUSH(unsupported->arena, entry->nodes, node);
        unsupported->count++;
    }
}

static void describe_unsupported_op(Buffer *message, const UnsupportedOp *entry)
{
    buffer_printf(message, "\n  " STR_FMT " (%s): ", STR_ARG(entry->op), entry->reason);
    for (size_t i = 0; i < MIN(entry->nodes.count, MAX_LISTED_NODES); i++)
        buffer_printf(message, "%s%s", i ? ", " : "", node_describe(entry->nodes.items[i]));
    if (entry->nodes.count > MAX_LISTED_NODES)
        buffer_printf(message, " and %zu more", entry->nodes.count - MAX_LISTED_NODES);
}

/* Returns flags, indexed by node id, for the unsupported nodes and all nodes downstream (or
 * upstream) of them. */
static bool *mark_reachable_nodes(const UnsupportedOps *unsupported, const Graph *graph,
                                  bool downstream, size_t *count)
{
    bool *marked = NEW_ARRAY(unsupported->arena, bool, graph->model->node_ids);
    FOR_EACH (entry, unsupported->entries)
        FOR_EACH (node, (*entry)->nodes) {
            const Node *outermost = *node;
            while (outermost->graph->owner)
                outermost = outermost->graph->owner;
            marked[outermost->id] = true;
        }
    *count = 0;
    for (const Node *node = downstream ? graph->first : graph->last; node;
         node = downstream ? node->next : node->prev) {
        for (int i = 0; i < node->in_count; i++) {
            const Node *producer = node->in[i] ? node->in[i]->producer : NULL;
            if (producer && downstream)
                marked[node->id] |= marked[producer->id];
            else if (producer)
                marked[producer->id] |= marked[node->id];
        }
        *count += marked[node->id];
    }
    return marked;
}

/* Suggests the --inputs or --outputs that exclude the unsupported nodes, if at least half of the
 * model remains. */
static void suggest_cut(Buffer *message, const UnsupportedOps *unsupported, const Graph *graph,
                        bool downstream)
{
    size_t removed_count, tensor_count = 0;
    const bool *marked = mark_reachable_nodes(unsupported, graph, downstream, &removed_count);
    if (removed_count > graph->node_count / 2)
        return;
    Buffer names = {.cx = message->cx};
    FOR_NODES (node, graph)
        for (int i = 0; i < node->out_count && marked[node->id] != downstream; i++) {
            const Value *value = node->out[i];
            bool crosses = false;
            FOR_USES (use, value)
                crosses |=
                    is_op(use->node, OP_RETURN) ? downstream : marked[use->node->id] == downstream;
            if (crosses && !value->name.size)
                return;
            if (crosses)
                buffer_printf(&names, "%s" STR_FMT, tensor_count++ ? "," : "",
                              STR_ARG(value->name));
        }
    if (tensor_count && tensor_count <= MAX_LISTED_TENSORS)
        buffer_printf(message, "\n  To convert the part %s them, try --%s %s",
                      downstream ? "before" : "after", downstream ? "outputs" : "inputs",
                      names.data);
}

static void suggest_shapes(Buffer *message, const Graph *graph)
{
    FOR_EACH (port, graph->inputs)
        if (get_rank(port->value) == RANK_UNKNOWN && port->value->elem != ELEM_OPAQUE)
            buffer_printf(message, "\n  The input \"" STR_FMT "\" has no shape; give --input-shape",
                          STR_ARG(port->name));
}

void require_supported_nodes(const Compilation *compilation)
{
    Model *model = compilation->model;
    UnsupportedOps unsupported = {
        &compilation->target, &compilation->backends, model->arena, {.arena = model->arena}};
    unsupported.convertible.arena = model->arena;
    RuleChoices rules =
        list_rule_choices(model->arena, &compilation->switches, &compilation->canonical);
    FOR_EACH (choice, rules)
        if (choice->is_enabled && choice->rule->foreign)
            *map_get_slot(&unsupported.convertible, str_from(choice->rule->foreign)) = choice;
    unsupported.skips_blocked = true;
    visit_graphs(model, collect_unsupported_ops, &unsupported);
    if (!unsupported.count && unsupported.blocked_count) {
        unsupported.skips_blocked = false;
        unsupported.blocked_count = 0;
        visit_graphs(model, collect_unsupported_ops, &unsupported);
    }
    if (!unsupported.count)
        return;
    Buffer message = {.cx = model->cx};
    FOR_EACH (entry, unsupported.entries)
        describe_unsupported_op(&message, *entry);
    if (unsupported.blocked_count)
        buffer_printf(&message, "\n  %zu more nodes have unknown types because of these",
                      unsupported.blocked_count);
    const Graph *graph = model->graphs.items[0];
    suggest_shapes(&message, graph);
    suggest_cut(&message, &unsupported, graph, false);
    suggest_cut(&message, &unsupported, graph, true);
    fail(model->cx, NF_UNSUPPORTED, "%zu node%s cannot be converted for %s:%s", unsupported.count,
         unsupported.count == 1 ? "" : "s", compilation->target.name, message.data);
}

void require_static_inputs(const Compilation *compilation)
{
    Model *model = compilation->model;
    FOR_EACH (graph, model->graphs)
        FOR_EACH (port, (*graph)->inputs)
            if (!shape_is_static(port->value->shape))
                fail(model->cx, NF_UNSUPPORTED,
                     "%s requires static shapes, but the input \"" STR_FMT
                     "\" is %s; give --input-shape or --dim",
                     compilation->target.name, STR_ARG(port->name),
                     shape_format(model->arena, port->value->shape));
}
