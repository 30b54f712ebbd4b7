/* Permutes the channels of a tensor by permuting the weights of the adjacent layers. */
#include "passes/layout/channel_order.h"

#include "ops/layer.h"
#include "ops/resize.h"
#include "ops/window.h"
#include "rewrite/match.h"

/* Weights */

static const Node *get_weights_decoder(const Value *value)
{
    const Node *node = value ? value->producer : NULL;
    return node && (is_op(node, OP_DEQUANTIZE) || is_op(node, OP_CAST)) ? node : NULL;
}

/* A layer between two shuffles has its weights gathered twice before either folds. */
static bool can_reorder_constant(const Builder *b, const Value *value)
{
    const Node *gather = match_single_use_producer(value, OP_GATHER);
    if (gather && is_constant(gather->in[1]))
        value = gather->in[0];
    return can_change_constant(b, value) && elem_info[value->elem].bits >= 8;
}

bool can_reorder(const Builder *b, const Value *value)
{
    const Node *decoder = get_weights_decoder(value);
    if (!decoder)
        return !value || can_reorder_constant(b, value);
    if (!has_single_use(value) || decoder->attrs->size)
        return false;
    for (int i = 0; i < decoder->in_count; i++)
        if (decoder->in[i] && !can_reorder_constant(b, decoder->in[i]))
            return false;
    return true;
}

static Value *reorder_constant(Builder *b, Value *x, int axis, const AxisReorder *reorder)
{
    if (!x || axis < 0 || dim_is(get_dim(x, axis), 1))
        return x;
    if (reorder->indices)
        return BUILD_WITH(b, OP_GATHER, ATTRS(.axis = axis), x, reorder->indices);
    Shape factored = {1, {shape_multiply_dims(x->shape, axes_from_range(0, axis))}};
    for (int i = 0; i < reorder->factors.rank; i++)
        shape_append(b->cx, &factored, reorder->factors.dims[i]);
    shape_append(b->cx, &factored,
                 shape_multiply_dims(x->shape, axes_from_range(axis + 1, get_rank(x))));
    Perm perm = perm_make_identity(factored.rank);
    for (int i = 0; i < reorder->perm.rank; i++)
        perm.at[1 + i] = (uint8_t)(1 + reorder->perm.at[i]);
    return build_reshape(b, build_transpose(b, build_reshape(b, x, &factored), perm), x->shape);
}

Value *reorder_weights(Builder *b, Value *weights, int axis, const AxisReorder *reorder)
{
    const Node *decoder = get_weights_decoder(weights);
    if (!decoder)
        return reorder_constant(b, weights, axis, reorder);
    Value *operands[3] = {reorder_constant(b, decoder->in[0], axis, reorder)};
    for (int i = 1; i < decoder->in_count; i++) {
        Value *parameter = decoder->in[i];
        bool is_per_axis = parameter && get_rank(parameter) == 1 && decoder->attrs->axis == axis;
        operands[i] = is_per_axis ? reorder_constant(b, parameter, 0, reorder) : parameter;
    }
    return build_copy(b, decoder, NULL, operands)->out[0];
}

bool match_dense_layer(const Builder *b, const Node *node, ChannelAxes *channels)
{
    if (!node || (!is_op(node, OP_MATMUL) && !is_op(node, OP_CONV)) || !can_reorder(b, node->in[1]))
        return false;
    const Attrs *attrs = node->attrs;
    if (is_op(node, OP_CONV)) {
        int axis = get_channel_axis(attrs->layout, get_rank(node->in[0]));
        *channels =
            (ChannelAxes){axis, axis, get_filter_input_axis(node), get_filter_output_axis(node)};
        return attrs->groups == 1;
    }
    *channels = (ChannelAxes){get_contracted_axis(node, 0), get_rank(node->out[0]) - 1,
                              get_contracted_axis(node, 1), get_free_axis(node, 1)};
    return get_rank(node->in[1]) == 2;
}

/* Propagating a channel order */

/* A gather loads the weights, unlike a transpose, so their size is limited. */
enum { MAX_SEARCH_NODES = 64, MAX_WEIGHT_ELEMENTS = 1 << 22 };

/* The values that share one order of channels. */
typedef struct Search {
    Builder *b;
    int depth; /* The index of the channel axis, counted from the end. */
    Values values;
    Nodes visited_nodes;
    WeightSlots *slots;
} Search;

static int get_channel_axis_in(const Search *search, const Value *value)
{
    return get_rank(value) - search->depth;
}

static bool add_slot(Search *search, Node *node, int index, int axis)
{
    const Value *weights = node->in[index];
    if (!weights)
        return true;
    PUSH(get_scratch(search->b), *search->slots, (WeightSlot){node, index, axis});
    return can_reorder(search->b, weights) &&
           shape_get_count(weights->shape).offset <= MAX_WEIGHT_ELEMENTS;
}

static bool add_value(Search *search, Value *value)
{
    FOR_EACH (known, search->values)
        if (*known == value)
            return true;
    PUSH(get_scratch(search->b), search->values, value);
    return value->producer && value->use_count <= MAX_SEARCH_NODES;
}

static bool add_broadcast_operands(Search *search, Node *node)
{
    for (int i = 0; i < node->in_count; i++) {
        Value *operand = node->in[i];
        int axis = operand ? get_channel_axis_in(search, operand) : -1;
        if (axis < 0 || dim_is(get_dim(operand, axis), 1))
            continue;
        if (!dim_is_const(get_dim(operand, axis)) ||
            !(is_constant(operand) ? add_slot(search, node, i, axis) : add_value(search, operand)))
            return false;
    }
    return true;
}

/* Returns whether each result channel depends only on the same channel of the first operand, and
 * collects the node's weights. */
static bool follow_channelwise_op(Search *search, Node *node)
{
    const Attrs *attrs = node->attrs;
    int axis = get_channel_axis_in(search, node->in[0]);
    bool is_channel_axis = axis == get_channel_axis(attrs->layout, get_rank(node->in[0]));
    switch (node->op->id) {
    case OP_CONV:
        return is_channel_axis && conv_is_depthwise(node) &&
               dim_is(count_output_channels(node), attrs->groups) &&
               add_slot(search, node, 1, get_filter_output_axis(node)) &&
               add_slot(search, node, 2, 0);
    case OP_MAX_POOL:
    case OP_AVG_POOL:
        return is_channel_axis;
    case OP_BATCH_NORM:
        return axis == attrs->axis && add_slot(search, node, 1, 0) &&
               add_slot(search, node, 2, 0) && add_slot(search, node, 3, 0) &&
               add_slot(search, node, 4, 0);
    case OP_RESIZE:
        return !axes_has(get_resized_axes(node), axis);
    default:
        return has_trait(node, REDUCES) && attrs->keep_dims && !axes_has(attrs->axes, axis);
    }
}

static bool follow_node(Search *search, Node *node)
{
    FOR_EACH (known, search->visited_nodes)
        if (*known == node)
            return true;
    PUSH(get_scratch(search->b), search->visited_nodes, node);
    if (search->visited_nodes.count > MAX_SEARCH_NODES || node->out_count != 1 ||
        !value_is_typed(node->out[0]) || !add_value(search, node->out[0]))
        return false;
    if (has_trait(node, ELEMENTWISE))
        return add_broadcast_operands(search, node);
    return follow_channelwise_op(search, node) && add_value(search, node->in[0]);
}

static bool is_rewritable(const Node *node)
{
    return !node->foreign && node->quant_mode == QUANT_NONE && has_typed_operands(node);
}

static bool follow_producer(Search *search, const Value *value)
{
    Node *node = value->producer;
    ChannelAxes channels;
    if (!node || !is_rewritable(node))
        return false;
    if (!match_dense_layer(search->b, node, &channels))
        return node->in_count && follow_node(search, node);
    return channels.output == get_channel_axis_in(search, value) &&
           add_slot(search, node, 1, channels.weights_output) &&
           add_slot(search, node, 2, node->in[2] ? get_rank(node->in[2]) - 1 : 0);
}

static bool follow_use(Search *search, const Value *value, const Use *use)
{
    Node *node = use->node;
    ChannelAxes channels;
    if (!is_rewritable(node) || (use->index && !has_trait(node, ELEMENTWISE)))
        return false;
    if (!match_dense_layer(search->b, node, &channels))
        return is_op(node, OP_SHAPE) || follow_node(search, node);
    return channels.input == get_channel_axis_in(search, value) &&
           add_slot(search, node, 1, channels.weights_input);
}

bool find_channel_slots(Builder *b, Value *start, int axis, ChannelSelectionPredicate *is_selection,
                        WeightSlots *slots)
{
    Search search = {b, get_rank(start) - axis, .slots = slots};
    if (!add_value(&search, start))
        return false;
    for (size_t i = 0; i < search.values.count; i++) {
        const Value *value = search.values.items[i];
        if ((i || !is_selection(value->producer, axis)) && !follow_producer(&search, value))
            return false;
        FOR_USES (use, value)
            if ((i || !is_selection(use->node, axis)) && !follow_use(&search, value, use))
                return false;
    }
    return true;
}

void reorder_slots(Builder *b, const WeightSlots *slots, const AxisReorder *reorder)
{
    FOR_EACH (slot, *slots) {
        Value *weights = slot->node->in[slot->index];
        b->before = slot->node;
        node_set_operand(slot->node, slot->index, reorder_weights(b, weights, slot->axis, reorder));
    }
}
