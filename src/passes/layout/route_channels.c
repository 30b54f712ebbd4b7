/* Folds channel shuffles into the weights of the adjacent layers.
 *
 * Channel selections (gathers, concats, splits and slices along one axis) only route channels from
 * the sources of their region to its destinations. Where the layers allow any channel order, a
 * source is sorted by destination and a destination by source. One split per source and one concat
 * per destination then do all of the routing. */
#include <stdlib.h>

#include "ops/quantized.h"
#include "passes/layout/channel_order.h"
#include "passes/passes.h"
#include "passes/simplify/axis_slice.h"
#include "passes/simplify/simplify.h"

enum { MAX_SELECTIONS = 256, MAX_CHANNELS = 1 << 14 };

/* Runs that are shorter on average cost as much to copy as gathering their channels does. */
enum { MIN_MEAN_RUN_LENGTH = 2 };

/* The channels of all sources are numbered consecutively. */
typedef struct RoutedChannel {
    int channel;
    int position; /* In the original order of its destination. */
} RoutedChannel;

/* A source or a destination. */
typedef struct Terminal {
    Value *value;
    int channel_count;
    bool is_reorderable; /* Its weight slots allow any order. */
    WeightSlots slots;
    int64_t *order;        /* For each new position the old one; NULL if none changes. */
    int first_channel;     /* For a source. */
    RoutedChannel *routed; /* A destination's channels. */
} Terminal;

typedef ARRAY(Terminal) Terminals;

typedef struct Routing {
    Builder *b;
    int axis, channel_count;
    uint32_t region_id, *node_regions; /* node_regions is indexed by node id; 0 means none. */
    uint32_t first_new_id;             /* Nodes from this id on were made by the pass. */
    Nodes selections;
    Terminals sources, destinations;
    bool *starts_run; /* Indexed by channel. */
} Routing;

/* The region */

static bool has_few_channels(const Value *value, int axis)
{
    return value_is_typed(value) && axis < get_rank(value) && dim_is_const(get_dim(value, axis)) &&
           get_dim(value, axis).offset > 0 && get_dim(value, axis).offset <= MAX_CHANNELS;
}

static bool is_channel_selection(const Node *node, int axis)
{
    if (!node || !has_trait(node, MOVES_DATA) || node->quant_mode != QUANT_NONE ||
        !has_few_channels(node->in[0], axis) || !has_few_channels(node->out[0], axis) ||
        is_model_constant(node->in[0]))
        return false;
    AxisSlice piece;
    double size = (double)get_dim(node->in[0], axis).offset;
    switch (node->op->id) {
    case OP_GATHER:
        return node->attrs->axis == axis && !node->attrs->batch_dims &&
               get_rank(node->in[1]) == 1 && is_constant_in_range(node->in[1], 0, size - 1);
    case OP_CONCAT:
        return node->attrs->axis == axis;
    case OP_SLICE:
    case OP_SPLIT:
        return match_axis_slice(node->out[node->out_count - 1], &piece) && piece.axis == axis &&
               axis_slice_is_static(&piece);
    default:
        return false;
    }
}

static Terminal *find_terminal(const Terminals *terminals, const Value *value)
{
    FOR_EACH (terminal, *terminals)
        if (terminal->value == value)
            return terminal;
    return NULL;
}

/* Adds `node` to the region. Returns false if it belongs to a rebuilt or rejected region. */
static bool add_selection(Routing *routing, Node *node)
{
    if (node->id >= routing->first_new_id)
        return false;
    if (!routing->node_regions[node->id]) {
        routing->node_regions[node->id] = routing->region_id;
        PUSH(get_scratch(routing->b), routing->selections, node);
    }
    return routing->node_regions[node->id] == routing->region_id;
}

/* Adds the selections adjacent to `value`, and `value` itself if it is a source or destination. */
static bool visit_value(Routing *routing, Value *value)
{
    int axis = routing->axis;
    if (!has_few_channels(value, axis) || is_model_constant(value) ||
        value->use_count > MAX_SELECTIONS)
        return false;
    bool is_routed = is_channel_selection(value->producer, axis), is_exit = false;
    if (is_routed && !add_selection(routing, value->producer))
        return false;
    FOR_USES (use, value) {
        if (!is_channel_selection(use->node, axis))
            is_exit = true;
        else if (!add_selection(routing, use->node))
            return false;
    }
    Terminals *terminals = is_routed ? &routing->destinations : &routing->sources;
    if ((is_exit || !is_routed) && !find_terminal(terminals, value))
        PUSH(get_scratch(routing->b), *terminals,
             (Terminal){value, (int)get_dim(value, axis).offset});
    return routing->selections.count <= MAX_SELECTIONS && terminals->count <= MAX_SELECTIONS;
}

static bool find_region(Routing *routing, Node *gather)
{
    add_selection(routing, gather);
    for (size_t index = 0; index < routing->selections.count; index++) {
        const Node *selection = routing->selections.items[index];
        for (int i = 0; i < count_copied_operands(selection); i++)
            if (!visit_value(routing, selection->in[i]))
                return false;
        for (int i = 0; i < selection->out_count; i++)
            if (!visit_value(routing, selection->out[i]))
                return false;
    }
    return true;
}

/* Returns the source channel at `position` of the routed `value`. */
static int trace_channel(const Routing *routing, const Value *value, int64_t position)
{
    const Terminal *source;
    while (!(source = find_terminal(&routing->sources, value))) {
        const Node *selection = value->producer;
        Value *const *operand = selection->in;
        AxisSlice piece;
        if (is_op(selection, OP_GATHER))
            position = constant_get_int(selection->in[1]->constant, position);
        else if (match_axis_slice(value, &piece))
            position += piece.start.offset;
        else
            for (; position >= get_dim(*operand, routing->axis).offset; operand++)
                position -= get_dim(*operand, routing->axis).offset;
        value = *operand;
    }
    return source->first_channel + (int)position;
}

static void trace_channels(Routing *routing)
{
    Builder *b = routing->b;
    FOR_EACH (source, routing->sources) {
        source->first_channel = routing->channel_count;
        routing->channel_count += source->channel_count;
        source->is_reorderable = find_channel_slots(b, source->value, routing->axis,
                                                    is_channel_selection, &source->slots);
    }
    FOR_EACH (terminal, routing->destinations) {
        terminal->is_reorderable = find_channel_slots(b, terminal->value, routing->axis,
                                                      is_channel_selection, &terminal->slots);
        terminal->routed = NEW_ARRAY(get_scratch(b), RoutedChannel, terminal->channel_count);
        for (int i = 0; i < terminal->channel_count; i++)
            terminal->routed[i] = (RoutedChannel){trace_channel(routing, terminal->value, i), i};
    }
}

/* Choosing the orders */

/* Orders each reorderable source by first use in the destinations, with unused channels last. */
static void order_sources(Routing *routing)
{
    Arena *scratch = get_scratch(routing->b);
    int *renumbered = NEW_ARRAY(scratch, int, routing->channel_count);
    bool *is_ordered = NEW_ARRAY(scratch, bool, routing->channel_count);
    FOR_EACH (source, routing->sources) {
        int64_t *order = NEW_ARRAY(scratch, int64_t, source->channel_count);
        int count = 0;
        FOR_EACH (terminal, routing->destinations) {
            for (int i = 0; source->is_reorderable && i < terminal->channel_count; i++) {
                int channel = terminal->routed[i].channel, local = channel - source->first_channel;
                if (local >= 0 && local < source->channel_count && !is_ordered[channel]) {
                    is_ordered[channel] = true;
                    order[count++] = local;
                }
            }
        }
        for (int local = 0; local < source->channel_count; local++)
            if (!is_ordered[source->first_channel + local])
                order[count++] = local;
        for (int i = 0; i < count; i++) {
            renumbered[source->first_channel + order[i]] = source->first_channel + i;
            source->order = order[i] == i ? source->order : order;
        }
    }
    FOR_EACH (terminal, routing->destinations)
        for (int i = 0; i < terminal->channel_count; i++)
            terminal->routed[i].channel = renumbered[terminal->routed[i].channel];
}

static int compare_channels(const void *left, const void *right)
{
    const RoutedChannel *a = left, *b = right;
    return a->channel != b->channel ? a->channel - b->channel : a->position - b->position;
}

static int count_runs(const RoutedChannel *routed, int size)
{
    int count = 1;
    for (int i = 1; i < size; i++)
        count += routed[i].channel != routed[i - 1].channel + 1;
    return count;
}

/* Sorts a destination by source if that makes longer runs. Unless it is reorderable, a gather must
 * then restore its order. */
static void order_destination(Routing *routing, Terminal *terminal)
{
    Arena *scratch = get_scratch(routing->b);
    RoutedChannel *sorted =
        arena_copy(scratch, terminal->routed, (size_t)terminal->channel_count, sizeof *sorted);
    qsort(sorted, (size_t)terminal->channel_count, sizeof *sorted, compare_channels);
    int runs = count_runs(terminal->routed, terminal->channel_count);
    if (count_runs(sorted, terminal->channel_count) >= runs ||
        (!terminal->is_reorderable && runs <= (int)routing->sources.count))
        return;
    terminal->routed = sorted;
    terminal->order = NEW_ARRAY(scratch, int64_t, terminal->channel_count);
    for (int i = 0; i < terminal->channel_count; i++)
        terminal->order[i] = sorted[i].position;
}

static void mark_runs(Routing *routing)
{
    bool *starts = NEW_ARRAY(get_scratch(routing->b), bool, routing->channel_count + 1);
    FOR_EACH (source, routing->sources)
        starts[source->first_channel] = true;
    FOR_EACH (terminal, routing->destinations) {
        const RoutedChannel *routed = terminal->routed;
        for (int i = 0; i < terminal->channel_count; i++) {
            starts[routed[i].channel] |= i == 0 || routed[i - 1].channel + 1 != routed[i].channel;
            starts[routed[i].channel + 1] |=
                i + 1 == terminal->channel_count || routed[i].channel + 1 != routed[i + 1].channel;
        }
    }
    routing->starts_run = starts;
}

/* Building */

/* Sets the entry of each channel that starts a run to the value that holds the run. */
static void split_source(const Routing *routing, const Terminal *source, Value **runs)
{
    Builder *b = routing->b;
    int64_t *sizes = NEW_ARRAY(get_scratch(b), int64_t, source->channel_count);
    int count = 0;
    for (int i = 0; i < source->channel_count; i++) {
        count += routing->starts_run[source->first_channel + i];
        sizes[count - 1]++;
    }
    Value *const *parts = &source->value;
    if (count > 1)
        parts = build_node(b, OP_SPLIT, ATTRS(.axis = routing->axis),
                           OPERANDS(source->value, build_ints(b, (Ints){sizes, count})), count)
                    ->out;
    for (int i = 0, channel = source->first_channel; i < count; channel += (int)sizes[i++])
        runs[channel] = parts[i];
}

/* Concatenates the runs of `terminal`. Returns NULL if they are too short. */
static Value *concat_runs(const Routing *routing, const Terminal *terminal, Value *const *runs)
{
    Builder *b = routing->b;
    Values parts = {0};
    for (int i = 0; i < terminal->channel_count; i++)
        if (runs[terminal->routed[i].channel])
            PUSH(get_scratch(b), parts, runs[terminal->routed[i].channel]);
    if (parts.count >
        MAX(routing->sources.count, (size_t)terminal->channel_count / MIN_MEAN_RUN_LENGTH))
        return NULL;
    Value *joined = build_concat(b, parts.items, (int)parts.count, routing->axis);
    if (terminal->is_reorderable || !terminal->order)
        return joined;
    int64_t *indices = NEW_ARRAY(get_scratch(b), int64_t, terminal->channel_count);
    for (int i = 0; i < terminal->channel_count; i++)
        indices[terminal->order[i]] = i;
    return BUILD_WITH(b, OP_GATHER, ATTRS(.axis = routing->axis), joined,
                      build_vector(b, ELEM_I32, indices, terminal->channel_count));
}

static int count_gathers(const Nodes *nodes)
{
    int count = 0;
    FOR_EACH (node, *nodes)
        count += is_op(*node, OP_GATHER);
    return count;
}

static bool is_improvement(const Routing *routing, const Nodes *built)
{
    FOR_EACH (node, *built)
        if (!target_supports_node(routing->b, *node))
            return false;
    return built->count <= routing->selections.count &&
           count_gathers(built) < count_gathers(&routing->selections);
}

static void reorder_terminals(Builder *b, const Terminals *terminals)
{
    FOR_EACH (terminal, *terminals)
        if (terminal->is_reorderable && terminal->order)
            reorder_slots(b, &terminal->slots,
                          &(AxisReorder){.indices = build_vector(b, ELEM_I32, terminal->order,
                                                                 terminal->channel_count)});
}

static Value *rebuild_region(Builder *b, Node *gather, void *data)
{
    Routing *routing = data;
    trace_channels(routing);
    order_sources(routing);
    FOR_EACH (terminal, routing->destinations)
        order_destination(routing, terminal);
    mark_runs(routing);

    Value **runs = NEW_ARRAY(get_scratch(b), Value *, routing->channel_count);
    FOR_EACH (source, routing->sources)
        split_source(routing, source, runs);
    Values joined = {0};
    FOR_EACH (terminal, routing->destinations) {
        Value *value = concat_runs(routing, terminal, runs);
        if (!value)
            return decline(
                b, "the channel runs are too short for a concat to be faster than a gather");
        PUSH(get_scratch(b), joined, value);
    }
    if (!is_improvement(routing, &b->built) || !begin_in_place_rewrite(b, gather))
        return NULL;
    reorder_terminals(b, &routing->sources);
    reorder_terminals(b, &routing->destinations);
    for (size_t i = 0; i < joined.count; i++)
        value_replace_uses(routing->destinations.items[i].value, joined.items[i]);
    return signal_rewritten(b);
}

static void route_channels(Builder *b, Graph *graph)
{
    Nodes gathers = {0};
    FOR_NODES (node, graph)
        if (is_op(node, OP_GATHER) && is_channel_selection(node, node->attrs->axis))
            PUSH(get_scratch(b), gathers, node);
    /* Integers are cheap to gather, and each new concat would requantize them. */
    if (!gathers.count || get_target(b)->quant_scheme == SCHEME_INT8)
        return;
    uint32_t first_new_id = b->model->node_ids,
             *regions = NEW_ARRAY(get_scratch(b), uint32_t, first_new_id);
    FOR_EACH (gather, gathers) {
        Routing routing = {b, (*gather)->attrs->axis, .node_regions = regions,
                           .first_new_id = first_new_id, .region_id = (*gather)->id + 1};
        if (!regions[(*gather)->id] && find_region(&routing, *gather))
            rewrite_with_function(b, *gather, rebuild_region, &routing);
    }
}

const Pass route_channels_pass = {"route-channels",
                                  "Fold channel shuffles into the weights of the adjacent layers",
                                  .run = route_channels};
