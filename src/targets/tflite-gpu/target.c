/* The operators that LiteRT's GPU delegate supports, according to its compatibility check. All
 * others run on the CPU. */
#include "formats/tflite/write/lower.h"
#include "ops/quantized.h"
#include "targets/registry.h"

enum { GPU_MAX_RANK = 4 };

enum {
    SUPPORTED = 1 << 0,
    CONSTANTS = 1 << 1, /* Every operand but the first must be a constant. */
    IMAGES = 1 << 2,    /* The rank must be 3 or 4. */
    BOOLS = 1 << 3      /* Operands or results may be bool. */
};

/* clang-format off */
static const uint8_t operators[TFL_COUNT] = {
    [TFL_ABS] = SUPPORTED, [TFL_NEG] = SUPPORTED, [TFL_FLOOR] = SUPPORTED, [TFL_SQUARE] = SUPPORTED, [TFL_SQRT] = SUPPORTED,
    [TFL_RSQRT] = SUPPORTED, [TFL_EXP] = SUPPORTED, [TFL_LOG] = SUPPORTED, [TFL_SIN] = SUPPORTED, [TFL_COS] = SUPPORTED,
    [TFL_TANH] = SUPPORTED, [TFL_LOGISTIC] = SUPPORTED, [TFL_ELU] = SUPPORTED, [TFL_GELU] = SUPPORTED,
    [TFL_HARD_SWISH] = SUPPORTED, [TFL_RELU] = SUPPORTED, [TFL_RELU6] = SUPPORTED, [TFL_RELU_N1_TO_1] = SUPPORTED,
    [TFL_LEAKY_RELU] = SUPPORTED, [TFL_PRELU] = CONSTANTS,
    [TFL_CAST] = BOOLS, [TFL_QUANTIZE] = CONSTANTS, [TFL_DEQUANTIZE] = CONSTANTS,

    [TFL_ADD] = SUPPORTED, [TFL_SUB] = SUPPORTED, [TFL_MUL] = SUPPORTED, [TFL_DIV] = SUPPORTED, [TFL_FLOOR_DIV] = SUPPORTED,
    [TFL_FLOOR_MOD] = SUPPORTED, [TFL_POW] = SUPPORTED, [TFL_MINIMUM] = SUPPORTED, [TFL_MAXIMUM] = SUPPORTED,
    [TFL_SQUARED_DIFFERENCE] = SUPPORTED, [TFL_EQUAL] = BOOLS, [TFL_NOT_EQUAL] = BOOLS,
    [TFL_LESS] = BOOLS, [TFL_LESS_EQUAL] = BOOLS, [TFL_GREATER] = BOOLS,
    [TFL_GREATER_EQUAL] = BOOLS, [TFL_LOGICAL_AND] = BOOLS, [TFL_SELECT_V2] = BOOLS,

    [TFL_SUM] = SUPPORTED, [TFL_MEAN] = SUPPORTED, [TFL_REDUCE_PROD] = SUPPORTED, [TFL_REDUCE_MIN] = SUPPORTED,
    [TFL_REDUCE_MAX] = SUPPORTED, [TFL_CUMSUM] = SUPPORTED, [TFL_SOFTMAX] = SUPPORTED,

    [TFL_FULLY_CONNECTED] = SUPPORTED, [TFL_BATCH_MATMUL] = SUPPORTED, [TFL_CONV_2D] = SUPPORTED,
    [TFL_DEPTHWISE_CONV_2D] = SUPPORTED, [TFL_TRANSPOSE_CONV] = SUPPORTED, [TFL_MAX_POOL_2D] = SUPPORTED,
    [TFL_AVERAGE_POOL_2D] = SUPPORTED, [TFL_RESIZE_BILINEAR] = CONSTANTS, [TFL_RESIZE_NEAREST_NEIGHBOR] = CONSTANTS,

    [TFL_RESHAPE] = CONSTANTS, [TFL_TRANSPOSE] = SUPPORTED, [TFL_DEPTH_TO_SPACE] = SUPPORTED,
    [TFL_SPACE_TO_DEPTH] = SUPPORTED, [TFL_TILE] = CONSTANTS, [TFL_CONCATENATION] = SUPPORTED, [TFL_PACK] = SUPPORTED,
    [TFL_SPLIT] = SUPPORTED, [TFL_SPLIT_V] = CONSTANTS, [TFL_SLICE] = CONSTANTS | IMAGES,
    [TFL_STRIDED_SLICE] = CONSTANTS | IMAGES, [TFL_PAD] = CONSTANTS | IMAGES, [TFL_PADV2] = CONSTANTS | IMAGES,
    [TFL_MIRROR_PAD] = CONSTANTS | IMAGES,
};
/* clang-format on */

/* The delegate computes quantized tensors of 8 bits in floats. */
static bool is_supported_type(ElemType elem, BuiltinId id)
{
    if (elem == ELEM_BOOL)
        return operators[id] & BOOLS;
    if (id == TFL_CAST)
        return elem == ELEM_F32 || elem == ELEM_I32;
    return elem == ELEM_F32 || elem == ELEM_I8 || elem == ELEM_U8;
}

/* A reshape with one dynamic size is written with constants, whatever its operand is. */
static bool has_constant_sizes(const Node *reshape)
{
    int dynamic = 0;
    for (int axis = 0; axis < get_rank(reshape->out[0]); axis++)
        dynamic += !dim_is_const(get_dim(reshape->out[0], axis));
    return dynamic <= 1;
}

static const char *check_tensors(const Node *node, BuiltinId id)
{
    for (int i = 0; i < node->in_count + node->out_count; i++) {
        const Value *value = i < node->in_count ? node->in[i] : node->out[i - node->in_count];
        bool is_parameter = i > 0 && i < node->in_count;
        if (!value || is_constant(value) ||
            (is_parameter && id == TFL_RESHAPE && has_constant_sizes(node)))
            continue;
        if (!shape_is_global(value->shape))
            return "the GPU delegate requires dims that depend only on the input shapes";
        if (is_parameter && (operators[id] & CONSTANTS) && !get_stored_weights(value))
            return "the GPU delegate needs constant parameters; --input-shape may give them";
        if (!is_supported_type(value->elem, id))
            return "the GPU delegate has no kernel for this element type";
    }
    return operators[id] & IMAGES && get_rank(node->in[0]) < 3
               ? "the GPU delegate supports this operator only at ranks 3 and 4"
               : NULL;
}

static bool has_result_shape(const Node *node, int operand)
{
    return shape_is_equal(node->in[operand]->shape, node->out[0]->shape);
}

static bool is_selectable(const Node *select, int operand)
{
    const Value *value = select->in[operand];
    return value->elem == ELEM_F32 && (has_result_shape(select, operand) || get_rank(value) == 0);
}

static bool has_positive_steps(const Node *slice)
{
    int64_t steps[MAX_RANK];
    int count = value_get_ints(slice->in[3], steps, MAX_RANK);
    while (count > 0 && steps[count - 1] > 0)
        count--;
    return count == 0;
}

static bool has_supported_attributes(const Node *node, BuiltinId id)
{
    switch (id) {
    case TFL_MUL:
        return get_rank(node->in[0]) != get_rank(node->in[1]) || has_result_shape(node, 0) ||
               has_result_shape(node, 1);
    case TFL_SELECT_V2:
        return is_selectable(node, 1) && is_selectable(node, 2);
    case TFL_CAST:
        return node->in[0]->elem == ELEM_F32 || node->out[0]->elem == ELEM_F32;
    case TFL_DEPTHWISE_CONV_2D:
        /* A channel multiplier requires a single input channel. */
        return node->attrs->groups == 1 || dim_is(get_dim(node->out[0], 3), node->attrs->groups);
    case TFL_FULLY_CONNECTED:
        return !is_constant(node->in[0]);
    case TFL_MIRROR_PAD:
        return node->attrs->border == BORDER_REFLECT;
    case TFL_STRIDED_SLICE:
        return !is_op(node, OP_SLICE) || has_positive_steps(node);
    default:
        return true;
    }
}

/* Sparse weights and their DEQUANTIZE pass through as foreign nodes. */
static bool unpacks_weights(const Node *node)
{
    BuiltinId id = get_node_builtin(node);
    return id == TFL_DENSIFY || (id == TFL_DEQUANTIZE && node->in_count && node->in[0] &&
                                 get_node_builtin(node->in[0]->producer) == TFL_DENSIFY);
}

static const char *check_node(const Target *target, const Node *node)
{
    (void)target;
    if (node->foreign)
        return unpacks_weights(node) ? NULL : "the GPU delegate has no such operator";
    BuiltinChoice choice = choose_builtin(node, FLAVOR_TFLITE);
    if (choice.reason)
        return choice.reason;
    if (!operators[choice.id])
        return "the GPU delegate has no such operator";
    /* Narrow weights are widened once, when the delegate loads them. */
    if (get_stored_weights(node->out[0]))
        return NULL;
    if (node->quant_mode == QUANT_INTEGER && find_dequantize(node->in[0]) &&
        get_storage_elem(find_dequantize(node->in[0])) == ELEM_I16)
        return "the GPU delegate has no 16-bit quantization";
    const char *reason = check_tensors(node, choice.id);
    return reason || has_supported_attributes(node, choice.id)
               ? reason
               : "the GPU delegate does not support these attributes or operand shapes";
}

void gpu_describe_target(Target *target, Model *model)
{
    target->get_unsupported_reason = check_node;
    target->max_rank = GPU_MAX_RANK;
    /* These rules build what the delegate lacks: gathers, and slices that drop or add axes. */
    target_disable(target, model->arena, "gather-shuffle");
    target_disable(target, model->arena, "gather-pieces");
    target_disable(target, model->arena, "fuse-slice-squeeze");
    target_disable(target, model->arena, "tune-for-xnnpack");
}
