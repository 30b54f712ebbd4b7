/* Placement and partitioning. The unit of placement is a group: an anchor node and the adjacent
 * nodes that a runtime fuses into the same kernel. */
#include "backend/placement.h"

#include <stdlib.h>

#include "backend/clusters.h"
#include "rewrite/match.h"

/* Groups */

/* Returns whether `node` casts or dequantizes stored weights through at most `steps` nodes. */
static bool unpacks_weights(const Node *node, int steps)
{
    bool converts = node->foreign ? node->in_count == 1 && node->foreign->effect == EFFECT_NONE
                                  : is_op(node, OP_DEQUANTIZE) || is_op(node, OP_CAST);
    const Value *stored = converts ? node->in[0] : NULL;
    return is_constant(stored) || (stored && stored->producer && steps > 1 &&
                                   unpacks_weights(stored->producer, steps - 1));
}

/* Returns whether `node` converts an operand that the kernel of `user` reads in its stored type. */
static bool is_fused_into_user(const Node *node, const Node *user)
{
    return !is_op(user, OP_RETURN) &&
           (unpacks_weights(node, 2) ||
            (is_op(node, OP_DEQUANTIZE) && user->quant_mode != QUANT_NONE));
}

/* Returns whether `node` is the activation or the quantize at the end of an integer kernel. */
static bool is_kernel_epilogue(const Node *node)
{
    if (!is_op(node, OP_QUANTIZE) && node->quant_mode != QUANT_INTEGER)
        return false;
    const Node *kernel = node->in_count && node->in[0] ? node->in[0]->producer : NULL;
    if (!kernel || kernel->quant_mode != QUANT_INTEGER || is_op(kernel, OP_DEQUANTIZE) ||
        !elem_is_float(node->in[0]->elem))
        return false;
    for (int i = 1; i < node->in_count; i++)
        if (node->in[i] && !is_constant(node->in[i]))
            return false;
    return true;
}

static void unshare_conversions(Builder *b, Graph *graph)
{
    FOR_NODES (user, graph)
        for (int i = 0; i < user->in_count && !graph->owner; i++) {
            const Node *node =
                user->in[i] && !has_single_use(user->in[i]) ? user->in[i]->producer : NULL;
            b->before = user;
            if (node && !node->foreign && is_fused_into_user(node, user) &&
                begin_in_place_rewrite(b, user))
                node_set_operand(user, i, build_copy(b, node, NULL, node->in)->out[0]);
        }
}

const Pass unshare_conversions_pass = {
    "unshare-conversions",
    "Copy a shared dequantize for each kernel, so that both are placed together",
    .run = unshare_conversions, .kind = RULE_LOWER};

typedef struct Group {
    Node *anchor;
    Nodes members;
    Engine *engine;
    int vertex;
} Group;

typedef struct Placer {
    const Backends *backends;
    Placement *placement;
    Arena *arena, *scratch;
    Group **groups; /* Indexed by node id. */
    Table fallbacks;
    ColouredGraph dependencies;
} Placer;

static void form_groups(Placer *placer, const Graph *graph)
{
    Group **groups = placer->groups;
    FOR_NODES (node, graph)
        groups[node->id] = is_kernel_epilogue(node)
                               ? groups[node->in[0]->producer->id]
                               : arena_copy(placer->scratch, &(Group){node}, 1, sizeof(Group));
    FOR_NODES_REVERSED (node, graph) {
        const Node *user = node->out_count == 1 ? get_single_user(node->out[0]) : NULL;
        if (user && is_fused_into_user(node, user) && !find_owning_engine(placer->backends, node))
            groups[node->id] = groups[user->id];
    }
    FOR_NODES (node, graph)
        PUSH(placer->scratch, groups[node->id]->members, node);
}

/* Placement */

/* An integer kernel does not compute the float values of its quantize and dequantize nodes. */
static bool is_fused_qdq(const Group *group, const Node *node)
{
    return node != group->anchor && group->anchor->quant_mode != QUANT_NONE &&
           (is_op(node, OP_QUANTIZE) || is_op(node, OP_DEQUANTIZE));
}

static bool supports_group(Placer *placer, Engine *engine, const Group *group, Buffer *reasons)
{
    const char *reason = engine_check_node(engine, group->anchor);
    const Node *unsupported = NULL;
    FOR_EACH (member, group->members)
        if (!reason && *member != group->anchor && !is_fused_qdq(group, *member))
            reason = engine_check_node(engine, unsupported = *member);
    if (!reason)
        return true;
    if (placer->backends->accelerators.count > 1)
        buffer_printf(reasons, "%s%s: ", reasons->size ? "; " : "", engine->table.name);
    if (unsupported)
        buffer_printf(reasons, "for its " STR_FMT ", ", STR_ARG(node_get_op_name(unsupported)));
    buffer_append(reasons, str_from(reason));
    return false;
}

static void add_fallback(Placer *placer, Node *node, Str reason)
{
    Str op = node_get_op_name(node);
    Str key = str_format(placer->scratch, STR_FMT " " STR_FMT, STR_ARG(op), STR_ARG(reason));
    void **slot = map_get_slot(&placer->fallbacks, key);
    if (!*slot) {
        Fallback fallback = {op, str_copy(placer->arena, reason).data};
        *slot = arena_copy(placer->arena, &fallback, 1, sizeof fallback);
        PUSH(placer->arena, placer->placement->fallbacks, *slot);
    }
    PUSH(placer->arena, ((Fallback *)*slot)->nodes, node);
}

static Engine *place_group(Placer *placer, const Group *group, Buffer *reasons)
{
    const Backends *backends = placer->backends;
    if (find_owning_engine(backends, group->anchor))
        return select_engine(backends, group->anchor);
    reasons->size = 0;
    FOR_EACH (engine, backends->accelerators)
        if (supports_group(placer, *engine, group, reasons))
            return *engine;
    if (backends->accelerators.count)
        add_fallback(placer, group->anchor, buffer_get_str(reasons));
    return backends->cpu;
}

/* A group depends only on groups whose anchors precede its anchor. */
static void add_vertices(Placer *placer, const Graph *graph)
{
    ColouredGraph *dependencies = &placer->dependencies;
    Buffer reasons = {.cx = placer->arena->cx};
    const Group *stateful = NULL;
    FOR_NODES (node, graph) {
        Group *group = placer->groups[node->id];
        if (group->anchor != node)
            continue;
        group->engine = place_group(placer, group, &reasons);
        group->vertex = (int)dependencies->colours.count;
        PUSH(placer->scratch, dependencies->colours, group->engine);
        FOR_EACH (member, group->members)
            for (int i = 0; i < (*member)->in_count; i++) {
                const Node *producer = (*member)->in[i] ? (*member)->in[i]->producer : NULL;
                if (producer && placer->groups[producer->id] != group)
                    PUSH(placer->scratch, dependencies->edges,
                         (Edge){placer->groups[producer->id]->vertex, group->vertex});
            }
        if (node_changes_state(node)) {
            if (stateful)
                PUSH(placer->scratch, dependencies->edges, (Edge){stateful->vertex, group->vertex});
            stateful = group;
        }
    }
    buffer_release(&reasons);
}

/* Partitions */

static int compare_descending(const void *a, const void *b)
{
    return *(const int *)b - *(const int *)a;
}

static void sort_and_deduplicate(Indices *indices)
{
    if (!indices->count)
        return;
    qsort(indices->items, indices->count, sizeof(int), compare_descending);
    size_t unique_count = 1;
    FOR_EACH (index, *indices)
        if (*index != indices->items[unique_count - 1])
            indices->items[unique_count++] = *index;
    indices->count = unique_count;
}

static void form_partitions(Placer *placer, const Model *model)
{
    Placement *placement = placer->placement;
    int *cluster_ids = NEW_ARRAY(placer->scratch, int, placer->dependencies.colours.count);
    int count = find_clusters(placer->scratch, &placer->dependencies, cluster_ids);
    Partition *partitions = placement->partitions.items =
        NEW_ARRAY(placer->arena, Partition, count);
    placement->partitions.count = placement->partitions.capacity = (size_t)count;
    FOR_EACH (graph, model->graphs)
        FOR_NODES (node, *graph) {
            const Group *group = placer->groups[node->id];
            Partition *partition = &partitions[cluster_ids[group->vertex]];
            partition->engine = group->engine;
            partition->graph = *graph;
            PUSH(placer->arena, partition->nodes, node);
            placement->partition_numbers[node->id] = cluster_ids[group->vertex] + 1;
        }
    FOR_EACH (edge, placer->dependencies.edges)
        if (cluster_ids[edge->from] != cluster_ids[edge->to])
            PUSH(placer->arena, partitions[cluster_ids[edge->to]].dependencies,
                 cluster_ids[edge->from]);
    FOR_EACH (partition, placement->partitions)
        sort_and_deduplicate(&partition->dependencies);
}

Placement *placement_new(const Backends *backends)
{
    Model *model = backends->model;
    Arena scratch = {.cx = model->cx};
    Placement *placement = NEW(model->arena, Placement);
    placement->node_ids = model->node_ids;
    placement->partition_numbers = NEW_ARRAY(model->arena, int, model->node_ids);
    Placer placer = {backends,
                     placement,
                     model->arena,
                     &scratch,
                     NEW_ARRAY(&scratch, Group *, model->node_ids),
                     {.arena = &scratch}};
    FOR_EACH (graph, model->graphs) {
        form_groups(&placer, *graph);
        add_vertices(&placer, *graph);
    }
    form_partitions(&placer, model);
    arena_release(&scratch);

    return placement;
}

int placement_find_partition(const Placement *placement, const Node *node)
{
    return node && node->id < placement->node_ids ? placement->partition_numbers[node->id] - 1 : -1;
}

static bool is_same_pointer(const void *item, const void *key)
{
    return item == key;
}

Schedule get_partition_schedule(Arena *arena, const Placement *placement,
                                const Partition *partition)
{
    int index = (int)(partition - placement->partitions.items);
    Schedule schedule = {0};
    Table inputs = {.arena = arena};
    FOR_EACH (item, partition->nodes) {
        Node *node = *item;
        if (!node->graph)
            continue;
        PUSH(arena, schedule.nodes, node);
        for (int i = 0; i < node->in_count; i++) {
            Value *value = node->in[i];
            if (!value || value->constant ||
                placement_find_partition(placement, value->producer) == index ||
                table_find(&inputs, hash_mix(0, value->id), is_same_pointer, value))
                continue;
            table_add(&inputs, hash_mix(0, value->id), value);
            PUSH(arena, schedule.inputs, value);
        }
        for (int i = 0; i < node->out_count; i++) {
            bool escapes = false;
            FOR_USES (use, node->out[i])
                escapes |= placement_find_partition(placement, use->node) != index;
            if (escapes)
                PUSH(arena, schedule.outputs, node->out[i]);
        }
    }
    return schedule;
}
