/* Finds the lowest version of an operator whose kernel runs it. builtins.def has the versions by
 * element type; those by rank, option and mixed types are here. */
#include "formats/tflite/write/lower.h"

/* The version that added support for `rank` and higher. */
static const struct {
    BuiltinId id;
    int rank, version;
} by_rank[] = {
    {TFL_TRANSPOSE, 5, 4}, {TFL_TRANSPOSE, 6, 6},     {TFL_TRANSPOSE, 7, 8}, {TFL_SLICE, 5, 5},
    {TFL_PAD, 5, 4},       {TFL_PADV2, 5, 4},         {TFL_SUB, 5, 3},       {TFL_DIV, 5, 2},
    {TFL_MINIMUM, 5, 3},   {TFL_STRIDED_SLICE, 5, 4}, {TFL_MAXIMUM, 5, 3},
};

/* The version that added support for option values other than `usual`. */
static const struct {
    BuiltinId id;
    OptionId option;
    int usual, version;
} by_option[] = {
    {TFL_CONV_2D, OPTION_BIAS_TYPE, 0, 8},
    {TFL_DEPTHWISE_CONV_2D, OPTION_DILATION_H, 1, 2},
    {TFL_DEPTHWISE_CONV_2D, OPTION_DILATION_W, 1, 2},
    {TFL_FULLY_CONNECTED, OPTION_KEEP_DIMS, 0, 5},
    {TFL_FULLY_CONNECTED, OPTION_ASYMMETRIC, 0, 9},
    {TFL_FULLY_CONNECTED, OPTION_BIAS_TYPE, 0, 11},
    {TFL_BATCH_MATMUL, OPTION_ASYMMETRIC, 0, 4},
    {TFL_TRANSPOSE_CONV, OPTION_ACTIVATION, 0, 4},
    {TFL_TRANSPOSE_CONV, OPTION_BIAS_TYPE, 0, 5},
    {TFL_GATHER, OPTION_BATCH_DIMS, 0, 5},
    {TFL_STRIDED_SLICE, OPTION_NEW_AXIS_MASK, 0, 6},
    {TFL_RESIZE_BILINEAR, OPTION_HALF_PIXEL, 0, 3},
    {TFL_RESIZE_NEAREST_NEIGHBOR, OPTION_HALF_PIXEL, 0, 3},
    {TFL_RESIZE_NEAREST_NEIGHBOR, OPTION_ALIGN_CORNERS, 0, 3},
};

/* The versions that added float data with integer weights, by the granularity of the scales. */
static const struct {
    BuiltinId id;
    int per_tensor, per_channel;
} by_hybrid[] = {{TFL_CONV_2D, 2, 5}, {TFL_DEPTHWISE_CONV_2D, 4, 6}, {TFL_FULLY_CONNECTED, 3, 12}};

static Quantization get_item_quantization(const PendingOperator *pending, const Strs *metadata,
                                          int index)
{
    return quantization_decode(pending->b->cx, get_metadata_item(metadata, index));
}

static bool is_per_channel(const PendingOperator *pending, const Strs *metadata, int index)
{
    Quantization quantization = get_item_quantization(pending, metadata, index);
    return count_scales(&quantization) > 1;
}

static bool has_large_mul_multiplier(const PendingOperator *pending)
{
    const Operator *op = &pending->op;
    if (!op->result_metadata.count)
        return false;
    Quantization a = get_item_quantization(pending, &op->operand_metadata, 0);
    Quantization b = get_item_quantization(pending, &op->operand_metadata, 1);
    Quantization result = get_item_quantization(pending, &op->result_metadata, 0);
    return get_channel_scale(&a, 0) * get_channel_scale(&b, 0) >= get_channel_scale(&result, 0);
}

static int get_special_case_version(const PendingOperator *pending)
{
    const Operator *op = &pending->op;
    Value *const *in = pending->in;
    switch (op->builtin->id) {
    case TFL_CONV_2D:
        return pending->node->attrs->groups > 1 ? 6 : 1;
    case TFL_TRANSPOSE_CONV:
        return pending->in_count == 4 ? 3 : 1;
    case TFL_SPACE_TO_BATCH_ND:
    case TFL_BATCH_TO_SPACE_ND:
        return get_rank(in[0]) == 4 ? 1 : 3;
    case TFL_MUL:
        return has_large_mul_multiplier(pending) ? 3 : 1;
    case TFL_CAST:
        if (in[0]->elem == ELEM_BF16 || pending->node->attrs->elem == ELEM_BF16)
            return 7;
        return get_kernel_version(op->builtin, pending->node->attrs->elem, false);
    case TFL_QUANTIZE:
        if (is_per_channel(pending, &op->result_metadata, 0))
            return 3;
        return get_kernel_version(op->builtin, pending->node->attrs->elem, true);
    case TFL_DEQUANTIZE:
        return in[0]->elem == ELEM_I4                              ? 6
               : is_per_channel(pending, &op->operand_metadata, 0) ? 5
                                                                   : 1;
    default:
        return 1;
    }
}

int get_operator_version(const PendingOperator *pending)
{
    const Operator *op = &pending->op;
    BuiltinId id = op->builtin->id;
    int data = builtin_find_operand(op->builtin, 'D'), rank = 0;
    ElemType elem = pending->in[data]->elem;
    bool quantized = get_metadata_item(&op->operand_metadata, data).size && id != TFL_DEQUANTIZE;
    int version =
        MAX(get_kernel_version(op->builtin, elem, quantized), get_special_case_version(pending));

    for (int i = 0; i < pending->in_count; i++)
        rank = MAX(rank, pending->in[i] ? get_rank(pending->in[i]) : 0);
    for (size_t i = 0; i < COUNT_OF(by_rank); i++)
        if (by_rank[i].id == id && rank >= by_rank[i].rank)
            version = MAX(version, by_rank[i].version);
    for (size_t i = 0; i < COUNT_OF(by_option); i++)
        if (by_option[i].id == id && get_option(op, by_option[i].option) != by_option[i].usual)
            version = MAX(version, by_option[i].version);
    for (size_t i = 0; i < COUNT_OF(by_hybrid); i++)
        if (by_hybrid[i].id == id && elem == ELEM_F32 && pending->in[1]->elem != ELEM_F32)
            version = MAX(version, is_per_channel(pending, &op->operand_metadata, 1)
                                       ? by_hybrid[i].per_channel
                                       : by_hybrid[i].per_tensor);
    return version;
}

/* The highest rank at which the built-in kernels of TFLite 2.14 broadcast. They abort above it,
 * and no operator version marks the newer kernels. XNNPACK runs some of them on f32 at any rank. */
static const struct {
    BuiltinId id;
    int max_rank;
    bool delegates_f32;
} broadcast_limits[] = {
    {TFL_MUL, 4, true},     {TFL_SQUARED_DIFFERENCE, 4, true},
    {TFL_SUB, 5, true},     {TFL_DIV, 5, true},
    {TFL_MINIMUM, 5, true}, {TFL_MAXIMUM, 5, true},
    {TFL_FLOOR_DIV, 4},     {TFL_FLOOR_MOD, 4},
    {TFL_POW, 4},           {TFL_PRELU, 4},
    {TFL_EQUAL, 4},         {TFL_NOT_EQUAL, 4},
    {TFL_LESS, 4},          {TFL_LESS_EQUAL, 4},
    {TFL_GREATER, 4},       {TFL_GREATER_EQUAL, 4},
    {TFL_LOGICAL_AND, 4},   {TFL_LOGICAL_OR, 4},
    {TFL_BITWISE_XOR, 4},   {TFL_RIGHT_SHIFT, 4},
    {TFL_SELECT_V2, 5},
};

static bool is_broadcast(const Value *operand, const Value *result)
{
    if (get_rank(operand) != get_rank(result))
        return true;
    for (int axis = 0; axis < get_rank(result); axis++)
        if (dim_is(get_dim(operand, axis), 1) && !dim_is(get_dim(result, axis), 1))
            return true;
    return false;
}

const char *check_old_runtime(const Node *node, BuiltinId id)
{
    if (!has_trait(node, ELEMENTWISE) || node->quant_mode != QUANT_NONE)
        return NULL;
    for (size_t row = 0; row < COUNT_OF(broadcast_limits); row++) {
        if (broadcast_limits[row].id != id ||
            get_rank(node->out[0]) <= broadcast_limits[row].max_rank ||
            (broadcast_limits[row].delegates_f32 && node->in[0]->elem == ELEM_F32))
            continue;
        for (int i = 0; i < node->in_count; i++)
            if (node->in[i] && is_broadcast(node->in[i], node->out[0]))
                return "the kernel of TFLite 2.14 does not broadcast at so high a rank";
    }
    return NULL;
}
