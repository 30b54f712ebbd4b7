/* Moves data-movement nodes onto the integers, where they do not split quantized groups and copy a
 * quarter of the bytes. */
#include <float.h>

#include "ops/window.h"
#include "passes/quantize/group_rules.h"

/* A node is in a quantized region if a quantize or dequantize is within this many nodes. */
enum { MAX_SEARCH_DISTANCE = 6 };

static bool has_downstream_quantize(const Node *node)
{
    for (int remaining = MAX_SEARCH_DISTANCE; remaining && node->out_count && node->out[0]->uses;
         remaining--) {
        node = node->out[0]->uses->node;
        if (is_op(node, OP_QUANTIZE))
            return true;
    }
    return false;
}

static bool has_upstream_dequantize(const Value *value)
{
    for (int remaining = MAX_SEARCH_DISTANCE; remaining && value && value->producer; remaining--) {
        if (find_dequantize(value))
            return true;
        value = value->producer->in_count ? value->producer->in[0] : NULL;
    }
    return false;
}

/* Returns the result axis that corresponds to operand axis `axis`, or -1 if there is none. */
static int map_axis_to_result(const Node *node, int axis)
{
    const Shape *from = node->in[0]->shape, *to = node->out[0]->shape;
    if (is_op(node, OP_TRANSPOSE))
        return perm_invert(node->attrs->perm).at[axis];
    if (is_op(node, OP_SLICE))
        return axes_has(node->attrs->axes, axis) && node->attrs->axes != AXIS(axis) ? -1 : axis;
    if (is_op(node, OP_SPLIT))
        return axis;
    for (int index = 0; has_trait(node, RESHAPES) && index < to->rank; index++)
        if (dim_is_equal(to->dims[index], from->dims[axis]) &&
            dim_is_equal(shape_multiply_dims(to, axes_from_range(0, index)),
                         shape_multiply_dims(from, axes_from_range(0, axis))))
            return index;
    return -1;
}

/* Returns `parameter`, the scales or zero points along `axis`, for one result of `node`. A slice or
 * split along that axis is applied to the parameter too. */
static Value *build_result_parameter(Builder *b, const Node *node, Value *parameter, int axis,
                                     int result)
{
    if (!parameter || !get_rank(parameter))
        return parameter;
    bool slices = is_op(node, OP_SLICE) && node->attrs->axes == AXIS(axis);
    if (!slices && !(is_op(node, OP_SPLIT) && node->attrs->axis == axis))
        return parameter;
    Value **operands = copy_operands(b, node);
    operands[0] = parameter;
    return fold_now(b, build_copy(b, node, ATTRS(.axes = AXIS(0)), operands)->out[result]);
}

/* Returns the integer that represents the fill value of `pad`, or NULL. Before a max_pool, the
 * minimum integer is equivalent to any lower value. */
static Value *quantize_pad_value(Builder *b, const Node *pad, QuantParams params)
{
    double fill = 0;
    float scale = quant_get_scale(params, 0);
    const Node *user = get_single_user(pad->out[0]);
    if ((pad->in[2] && !value_get_uniform(pad->in[2], &fill)) || !(scale > 0))
        return NULL;
    int64_t level = quantize_number(params, fill);
    bool exact = (float)(level - quant_get_zero_point(params, 0)) * scale == fill;
    if (!exact && !(fill <= -FLT_MAX && user && is_op(user, OP_MAX_POOL)))
        return NULL;
    return build_int(b, params.type, level);
}

static bool is_hoist_profitable(const Node *node, const Node *source)
{
    bool repeats = is_op(node, OP_EXPAND) || is_op(node, OP_TILE);
    return has_downstream_quantize(node) || (is_constant(source->in[0]) && !repeats);
}

/* f(dequantize(q)) = dequantize(f(q)) */
static Value *hoist_above_dequantize(Builder *b, Node *node)
{
    const Node *source = is_copy_only(node) ? find_dequantize(node->in[0]) : NULL;
    if (!source || !elem_is_computable(get_storage_elem(source)) || !value_is_typed(node->out[0]) ||
        !is_hoist_profitable(node, source))
        return NULL;
    Value **operands = copy_operands(b, node);
    for (int i = 0; i < count_copied_operands(node); i++) {
        const Node *other = find_dequantize(node->in[i]);
        if (i && !(other && has_same_quantization(source, other)))
            return NULL;
        operands[i] = other->in[0];
    }
    QuantParams input = get_quant_params(source), output = input;
    if (get_rank(input.scales) && (output.axis = map_axis_to_result(node, input.axis)) < 0)
        return decline(b, "the quantization axis has no corresponding axis in the result");
    if (is_op(node, OP_PAD)) {
        bool has_fill = node->attrs->border == BORDER_CONSTANT;
        operands[2] = has_fill ? quantize_pad_value(b, node, input) : NULL;
        if (has_fill && !operands[2])
            return decline(b, "no quantization level represents the pad value exactly");
    }

    const Node *moved = build_copy(b, node, NULL, operands);
    for (int i = 0; i < node->out_count; i++) {
        output.scales = build_result_parameter(b, node, input.scales, input.axis, i);
        output.zero_points = build_result_parameter(b, node, input.zero_points, input.axis, i);
        add_replacement(b, node->out[i], build_quant_op(b, OP_DEQUANTIZE, moved->out[i], output));
    }
    return signal_rewritten(b);
}

/* quantize(f(x)) = f(quantize(x)), so that the producer of x can become an integer kernel. */
static Value *sink_below_quantize(Builder *b, Node *node)
{
    const Node *copy = has_single_use(node->in[0]) ? node->in[0]->producer : NULL;
    QuantParams params = get_quant_params(node);
    if (!copy || !has_trait(copy, MOVES_DATA) || copy->quant_mode != QUANT_NONE ||
        copy->out_count != 1 || !quant_is_constant(params) || get_rank(params.scales) ||
        !elem_is_computable(params.type))
        return NULL;
    Value **operands = copy_operands(b, copy);
    for (int i = 0; i < count_copied_operands(copy); i++) {
        if (!has_upstream_dequantize(operands[i]) ||
            !(has_single_use(operands[i]) || find_dequantize(operands[i])))
            return NULL;
        operands[i] = build_with_operand(b, node, 0, operands[i]);
    }
    return build_copy(b, copy, NULL, operands)->out[0];
}

/* conv(dequantize(pad(q, zero point))) = conv(pad(dequantize(q))), as the conv's own padding */
static Value *fuse_quantized_pad(Builder *b, Node *node)
{
    const Node *source = find_dequantize(node->in[0]);
    const Node *pad =
        source && has_one_scale(source) ? match_producer(source->in[0], OP_PAD) : NULL;
    Attrs attrs = *node->attrs;
    int64_t pads[2 * MAX_RANK];
    if (!pad || !window_merge_pads(node, pad, pads))
        return NULL;
    int64_t zero_point = get_zero_point(source, 0);
    if (pad->in[2] ? !is_number(pad->in[2], (double)zero_point) : zero_point != 0)
        return NULL;
    attrs.padding = PADDING_EXPLICIT;
    attrs.pads = (Ints){pads, 2 * get_spatial_rank(node)};
    Value *x = build_with_operand(b, source, 0, pad->in[0]);
    const Node *padding = build_copy(b, node, &attrs, (Value *[]){x, node->in[1], node->in[2]});
    return target_supports_node(b, padding) ? padding->out[0] : NULL;
}

/* matmul(x, dequantize(q)^T) = matmul(x, dequantize(q^T)) */
static Value *transpose_stored_weights(Builder *b, Node *node)
{
    const Node *source = find_dequantize(node->in[1]);
    if (node->quant_mode != QUANT_HYBRID || !node->attrs->transpose_b || !source ||
        get_rank(node->in[1]) != 2 || !elem_is_computable(get_storage_elem(source)) ||
        !has_single_use(node->in[1]) || !can_change_constant(b, source->in[0]))
        return NULL;
    Value *transposed = build_transpose(b, source->in[0], perm_make_swap(2, 0, 1));
    QuantParams params = get_quant_params(source);
    params.axis = get_rank(params.scales) && params.axis == 0;
    Value *weights = build_quant_op(b, OP_DEQUANTIZE, transposed, params);
    return build_copy(b, node, ATTRS(.transpose_a = node->attrs->transpose_a),
                      (Value *[]){node->in[0], weights, node->in[2]})
        ->out[0];
}

static const Rule rules[] = {
    {MOVE_INTO_INTEGERS_RULE, hoist_above_dequantize, .ops = {OP_PAD, OP_RESIZE},
     .traits = MOVES_DATA},
    {MOVE_INTO_INTEGERS_RULE, sink_below_quantize, .ops = {OP_QUANTIZE}},
    {"fuse-quantized-pad", "Make a pad with the zero point part of a convolution",
     fuse_quantized_pad, .ops = {OP_CONV}, .flags = KEEPS_QUANTIZED},
    {"untranspose-integer-weights", "Store the integer weights of a float matmul as [in, out]",
     transpose_stored_weights, .ops = {OP_MATMUL}, .flags = KEEPS_QUANTIZED | OFF_BY_DEFAULT},
};

const RuleSet integer_movement_rules = {.kind = RULE_OPTIMIZE, RULES(rules)};
