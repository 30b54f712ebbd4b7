/* Rules for constant scaling between quantized tensors that has no integer kernel in its original
 * form. */
#include <math.h>

#include "ops/window.h"
#include "passes/quantize/group_rules.h"

enum { MAX_FILTER_ELEMENTS = 1 << 17 };

/* Reads element `index` of a constant or dequantized constant. Returns false if there is none. */
static bool read_dequantized_element(const Value *value, int64_t index, double *number)
{
    const Node *source = find_dequantize(value);
    const Value *stored = source ? source->in[0] : value;
    if (!stored->constant || !elem_is_computable(stored->elem) ||
        index >= constant_get_count(stored->constant))
        return false;
    *number = constant_get_float(stored->constant, index);
    if (source)
        *number =
            (*number - (double)get_zero_point(source, index)) * get_quant_scale(source, index);
    return true;
}

/* Returns the dequantize before a float `node` that a quantize follows, or NULL. In a same-format
 * conversion such a node is kept, to preserve its integer results. */
static const Node *match_qdq_source(const Builder *b, const Node *node)
{
    QuantizedGroup group;
    if (!match_quantized_group(node, &group) || group.quantize->quant_mode != QUANT_NONE ||
        !has_one_scale(group.dequantize) || node->in[0]->elem != ELEM_F32 ||
        get_target(b)->keeps_foreign)
        return NULL;
    return group.dequantize;
}

/* dequantize(q, s) * c = dequantize(q, s * c), and the same for a division */
static Value *fold_factor_into_scale(Builder *b, Node *node)
{
    const Node *source = match_qdq_source(b, node);
    double factor;
    if (!source || !dim_is(shape_get_count(node->in[1]->shape), 1) ||
        node->out[0]->shape != node->in[0]->shape ||
        !read_dequantized_element(node->in[1], 0, &factor))
        return NULL;
    double scale = is_op(node, OP_DIV) ? get_quant_scale(source, 0) / factor
                                       : get_quant_scale(source, 0) * factor;
    if (scale < 0 || !isnormal((float)scale))
        return NULL;
    return build_with_operand(b, source, 1, build_splat(b, ELEM_F32, source->in[1]->shape, scale));
}

/* batch_norm(x) = a 1x1 depthwise convolution. The weights are exact: each is +-127 with its own
 * scale. */
static Value *convert_norm_to_conv(Builder *b, Node *node)
{
    enum { SCALE = 1, BIAS, MEAN, VARIANCE };
    const Node *source = match_qdq_source(b, node);
    Value *x = node->in[0];
    int rank = get_rank(x), axis = node->attrs->axis;
    Dim channels = get_dim(x, axis);
    if (!source || rank < 3 || (axis != 1 && axis != rank - 1) || !dim_is_const(channels) ||
        channels.offset > INT32_MAX)
        return NULL;
    double *levels = NEW_ARRAY(get_scratch(b), double, 3 * channels.offset);
    double *scales = levels + channels.offset, *biases = scales + channels.offset;
    for (int64_t i = 0; i < channels.offset; i++) {
        double operands[VARIANCE + 1];
        for (int operand = SCALE; operand <= VARIANCE; operand++)
            if (!read_dequantized_element(node->in[operand], i, &operands[operand]))
                return NULL;
        double factor = operands[SCALE] / sqrt(operands[VARIANCE] + node->attrs->epsilon);
        biases[i] = operands[BIAS] - operands[MEAN] * factor;
        /* The bias must fit in the kernel's accumulator. */
        double min_scale = fmax(fabs(biases[i]) / get_quant_scale(source, 0) * 0x1p-30, 0x1p-60);
        scales[i] = fmax(fabs(factor) / INT8_MAX, min_scale);
        levels[i] = rint(factor / scales[i]);
        if (!isfinite(levels[i] + biases[i]))
            return NULL;
    }
    int64_t ones[MAX_RANK], zeros[2 * MAX_RANK] = {0};
    Shape vector = {1, {channels}}, filter_shape = {rank, {channels}};
    for (int i = 1; i < rank; i++) {
        ones[i - 1] = 1;
        filter_shape.dims[i] = dim_from_int(1);
    }
    Value *integers = build_constant(b, ELEM_I8, &filter_shape, levels, ELEM_F64);
    Value *weights = build_per_axis_dequantize(
        b, integers, build_constant(b, ELEM_F32, &vector, scales, ELEM_F64), 0);
    Attrs attrs = {.layout = axis == 1 ? CHANNELS_FIRST : CHANNELS_LAST,
                   .filter = perm_make_identity(rank),
                   .groups = (int)channels.offset,
                   .strides = {ones, rank - 2},
                   .dilations = {ones, rank - 2},
                   .pads = {zeros, 2 * (rank - 2)}};
    return BUILD_WITH(b, OP_CONV, &attrs, x, weights,
                      build_constant(b, ELEM_F32, &vector, biases, ELEM_F64));
}

/* avg_pool(x) = a depthwise convolution with ones, which supports any result scale */
static Value *convert_avg_pool_to_conv(Builder *b, Node *node)
{
    const Attrs *pool = node->attrs;
    Value *x = node->in[0];
    int rank = get_rank(x);
    Dim channels = get_dim(x, get_channel_axis(pool->layout, rank));
    if (!match_qdq_source(b, node) || !target_supports_node(b, node) ||
        has_integer_kernel(b, node) || pool->ceil_mode ||
        !(pool->count_pads || window_fits_padding(node, PADDING_EXPLICIT)) ||
        !dim_is_const(channels) || channels.offset > INT32_MAX)
        return NULL;
    Shape filter_shape = {2, {channels, dim_from_int(1)}};
    for (int i = 0; i < pool->window.count; i++)
        shape_append(b->cx, &filter_shape, dim_from_int(pool->window.at[i]));
    Dim area = shape_multiply_dims(&filter_shape, axes_from_range(2, rank));
    if (!dim_is_const(area) ||
        !dim_is_less_equal(shape_get_count(&filter_shape), dim_from_int(MAX_FILTER_ELEMENTS)))
        return NULL;
    Value *weights = BUILD(b, OP_DEQUANTIZE, build_splat(b, ELEM_I8, &filter_shape, 1),
                           build_scalar(b, ELEM_F32, 1.0 / (double)area.offset));
    Attrs attrs = *pool;
    attrs.filter = perm_make_identity(rank);
    attrs.groups = (int)channels.offset;
    return BUILD_WITH(b, OP_CONV, &attrs, x, weights);
}

static const Rule rules[] = {
    {"scale-quantized", "Multiply or divide quantized data by changing its scale",
     fold_factor_into_scale, .ops = {OP_MUL, OP_DIV}},
    {"convolve-quantized-norm", "Run a batch norm of quantized data as a depthwise convolution",
     convert_norm_to_conv, .ops = {OP_BATCH_NORM}},
    {"convolve-quantized-pool", "Run an average that changes the scale as a depthwise convolution",
     convert_avg_pool_to_conv, .ops = {OP_AVG_POOL}},
};

const RuleSet quantized_scaling_rules = {.kind = RULE_OPTIMIZE, RULES(rules)};
