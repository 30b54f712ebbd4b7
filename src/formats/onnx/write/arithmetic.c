/* The encoders of element-wise ops, quantization, reductions, norms and matmuls. */
#include "formats/onnx/write/encoder.h"
#include "ops/window.h"

/* Element-wise ops */

static void encode_gelu_tanh(Encoding *e)
{
    onnx_put_c_string(e->out, "approximate", "tanh");
}

static const char *check_cast(const Target *target, const Node *node)
{
    return check_that(is_one_of(node->attrs->elem, onnx_get_kernel_types(target, OP_CAST)),
                      onnx_unsupported_type_reason);
}

static void encode_cast(Encoding *e)
{
    onnx_put_int(e->out, "to", onnx_encode_elem(e->attrs->elem));
}

static const char *check_clip(const Target *target, const Node *node)
{
    return check_opset(target, !has_constant_operands_from(node, 1), 11);
}

static void encode_clip(Encoding *e)
{
    if (e->opset < 11) {
        onnx_move_operand_to_float(e, 1, "min");
        onnx_move_operand_to_float(e, 2, "max");
    }
}

static void encode_rem(Encoding *e)
{
    onnx_put_flag(e->out, "fmod", true);
}

static void encode_shift(Encoding *e)
{
    onnx_put_c_string(e->out, "direction", is_op(e->node, OP_SHIFT_LEFT) ? "LEFT" : "RIGHT");
}

static const char *check_exponent_type(const Target *target, const Node *node)
{
    ElemType exponent = node->in[1]->elem;
    if (exponent == node->in[0]->elem)
        return NULL;
    return pick_reason(check_opset(target, true, 12),
                       check_that(is_one_of(exponent, onnx_get_kernel_types(target, OP_POW)),
                                  onnx_unsupported_type_reason));
}

/* Opset 8 added broadcasting to Min, Max and Sum, and ONNX Runtime's f64 kernels to the first two.
 */
static const char *check_variadic(const Target *target, const Node *node)
{
    bool is_recent = node->in[0]->elem == ELEM_F64 && !is_op(node, OP_ADD_N);
    for (int i = 1; target->opset < 8 && i < node->in_count; i++)
        is_recent |= !shape_is_equal(node->in[0]->shape, node->in[i]->shape);
    return check_opset(target, is_recent, 8);
}

static const char *check_quantize_types(const Target *target, const Node *node)
{
    const Value *scale = node->in[1];
    bool quantizes = is_op(node, OP_QUANTIZE);
    ElemType stored = quantizes ? node->attrs->elem : node->in[0]->elem;
    if (quantizes && (scale->elem != node->in[0]->elem || stored == ELEM_I32 ||
                      !is_one_of(stored, onnx_get_kernel_types(target, OP_DEQUANTIZE))))
        return pick_reason(
            check_opset(target, is_one_of(stored, onnx_op_mappings[OP_DEQUANTIZE].later_types), 21),
            onnx_unsupported_type_reason);
    return pick_reason(check_opset(target, node->attrs->size != 0, 21),
                       pick_reason(check_opset(target, scale->elem != ELEM_F32, 19),
                                   check_opset(target, get_rank(scale) > 0, 13)));
}

static void encode_quantization(Encoding *e)
{
    if (get_rank(e->in[1]) > 0)
        onnx_put_int(e->out, "axis", e->attrs->axis);
    if (e->attrs->size)
        onnx_put_int(e->out, "block_size", e->attrs->size);
    if (e->id != ONNX_QuantizeLinear || e->in[2] || e->attrs->elem == ELEM_U8)
        return;
    if (e->opset >= 21)
        onnx_put_int(e->out, "output_dtype", onnx_encode_elem(e->attrs->elem));
    else
        e->in[2] = onnx_make_filled_parameter(e, e->attrs->elem, e->in[1]->shape, 0);
}

const OpEncoder onnx_gelu_tanh_encoder = {.encode = encode_gelu_tanh};
const OpEncoder onnx_cast_encoder = {check_cast, encode_cast};
const OpEncoder onnx_clip_encoder = {check_clip, encode_clip};
const OpEncoder onnx_rem_encoder = {.encode = encode_rem};
const OpEncoder onnx_shift_encoder = {.encode = encode_shift};
const OpEncoder onnx_pow_encoder = {check_exponent_type};
const OpEncoder onnx_variadic_encoder = {check_variadic};
const OpEncoder onnx_quantization_encoder = {check_quantize_types, encode_quantization};

/* Reductions */

/* ONNX Runtime's pools fail if any axis but the batch is empty. */
static bool is_global_pool(const Node *node)
{
    const Value *x = node->in[0];
    int rank = get_rank(x);
    return (rank == 4 || rank == 5) && node->attrs->keep_dims &&
           node->attrs->axes == get_spatial_axes(CHANNELS_FIRST, rank) &&
           is_one_of(x->elem, onnx_op_mappings[OP_AVG_POOL].types) &&
           dim_is_less_equal(dim_from_int(1),
                             shape_multiply_dims(x->shape, axes_from_range(1, rank)));
}

static OperatorId select_global_pool(int opset, const Node *node)
{
    (void)opset;
    if (is_op(node, OP_REDUCE_MEAN) && is_global_pool(node))
        return ONNX_GlobalAveragePool;
    return is_op(node, OP_REDUCE_MAX) && is_global_pool(node) ? ONNX_GlobalMaxPool : ONNX_NONE;
}

static void encode_reduce(Encoding *e)
{
    if (e->id == ONNX_GlobalAveragePool || e->id == ONNX_GlobalMaxPool)
        return;
    int64_t axes[MAX_RANK];
    int rank = get_rank(e->in[0]);
    /* Runtimes match normalization layers only if the last axis is written as -1. */
    Ints list = rank && e->attrs->axes == AXIS(rank - 1) && e->opset >= 11
                    ? INTS(-1)
                    : onnx_list_axes(e->attrs->axes, axes);
    if (list.count)
        onnx_put_list(e, "axes", list, 1, e->id == ONNX_ReduceSum ? 13 : 18);
    onnx_put_int(e->out, "keepdims", e->attrs->keep_dims);
}

static void encode_cumsum(Encoding *e)
{
    e->in[1] = onnx_make_filled_parameter(e, ELEM_I64, &(Shape){0}, e->attrs->axis);
}

static const char *check_top_k(const Target *target, const Node *node)
{
    return pick_reason(check_opset(target, node->attrs->reverse, 11),
                       check_opset(target, !has_constant_operands_from(node, 1), 10));
}

static void encode_top_k(Encoding *e)
{
    if (e->attrs->reverse)
        onnx_put_int(e->out, "largest", 0);
    if (e->opset < 10) {
        onnx_put_int(e->out, "k", constant_get_int(e->in[1]->constant, 0));
        e->in[1] = NULL;
    }
}

const OpEncoder onnx_reduce_encoder = {.encode = encode_reduce, .select = select_global_pool};
const OpEncoder onnx_cumsum_encoder = {.encode = encode_cumsum};
const OpEncoder onnx_top_k_encoder = {check_top_k, encode_top_k};

/* Norms */

/* Returns the one axis of the `axes` of `node` that may be longer than 1, or -1 if there are more.
 */
static int get_single_axis(const Node *node)
{
    AxisSet non_unit = node->attrs->axes & ~shape_get_unit_axes(node->in[0]->shape);
    AxisSet axes = non_unit ? non_unit : node->attrs->axes;
    return axes && axes_count(non_unit) <= 1 ? axes_find_next(axes, 0) : -1;
}

int onnx_get_first_trailing_axis(const Node *node)
{
    const Value *x = node->in[0];
    int first = axes_find_next(node->attrs->axes, 0);
    AxisSet covered = node->attrs->axes | shape_get_unit_axes(x->shape);
    return node->attrs->axes && !(axes_from_range(first, get_rank(x)) & ~covered) ? first : -1;
}

static void put_normalized_axis(Encoding *e, int axis)
{
    onnx_put_int(e->out, "axis", axis == get_rank(e->in[0]) - 1 && e->opset >= 11 ? -1 : axis);
}

static int get_softmax_axis(int opset, const Node *node)
{
    return opset < 13 ? onnx_get_first_trailing_axis(node) : get_single_axis(node);
}

static const char *check_softmax(const Target *target, const Node *node)
{
    return check_that(get_softmax_axis(target->opset, node) >= 0,
                      "`axes` must be the last axes before opset 13, and one axis from then on");
}

static void encode_softmax(Encoding *e)
{
    put_normalized_axis(e, get_softmax_axis(e->opset, e->node));
}

/* Runtimes require the scale and the bias to have exactly the normalized shape. */
static bool spans_trailing_axes(const Value *parameter, const Value *x, int first)
{
    Dim count = shape_multiply_dims(x->shape, axes_from_range(first, get_rank(x)));
    if (!parameter)
        return true;
    int leading = MAX(get_rank(parameter) - (get_rank(x) - first), 0);
    Dim parameter_count = shape_get_count(parameter->shape);
    return dim_is(shape_multiply_dims(parameter->shape, axes_from_range(0, leading)), 1) &&
           (dim_is_equal(parameter_count, count) ||
            (!dim_is_const(count) && dim_is_less_equal(dim_from_int(2), parameter_count) &&
             first == get_rank(x) - 1));
}

static const char *check_nonempty_norm(const Value *x, AxisSet axes)
{
    return check_that(!dim_is(shape_multiply_dims(x->shape, axes), 0),
                      "ONNX Runtime requires the normalized axes to be non-empty");
}

static const char *check_norm(const Target *target, const Node *node)
{
    (void)target;
    const Value *x = node->in[0];
    int first = onnx_get_first_trailing_axis(node);
    if (first < 0)
        return "ONNX requires `axes` to be the last axes";
    enum { MAX_SCALE_ELEMENTS = 1 << 22 };
    Dim count = shape_multiply_dims(x->shape, axes_from_range(first, get_rank(x)));
    if (!node->in[1] && (!dim_is_const(count) || count.offset > MAX_SCALE_ELEMENTS))
        return "ONNX requires a scale operand, but the normalized size is dynamic or exceeds 2^22";
    for (int i = 1; i < node->in_count; i++)
        if (!spans_trailing_axes(node->in[i], x, first))
            return "the scale or bias does not have the normalized shape";
    return check_nonempty_norm(x, node->attrs->axes);
}

static void encode_norm(Encoding *e)
{
    int first = onnx_get_first_trailing_axis(e->node);
    put_normalized_axis(e, first);
    if (!e->in[1]) {
        Shape normalized = shape_remove_axes(e->in[0]->shape, axes_from_range(0, first));
        e->in[1] = onnx_make_filled_parameter(e, e->in[0]->elem, &normalized, 1);
    }
}

static const char *check_l2_normalize(const Target *target, const Node *node)
{
    (void)target;
    return check_that(node->attrs->epsilon == 0 && get_single_axis(node) >= 0,
                      "LpNormalization requires one axis and epsilon 0");
}

static void encode_l2_normalize(Encoding *e)
{
    onnx_put_int(e->out, "axis", get_single_axis(e->node));
}

static const char *check_batch_norm(const Target *target, const Node *node)
{
    (void)target;
    return check_that(node->attrs->axis == 1, "BatchNormalization requires the channels on axis 1");
}

static const char *check_instance_norm(const Target *target, const Node *node)
{
    (void)target;
    const Value *x = node->in[0];
    if (get_rank(x) < 3)
        return "InstanceNormalization requires an input of rank 3 or more";
    return check_nonempty_norm(x, get_spatial_axes(node->attrs->layout, get_rank(x)));
}

static const char *check_group_norm(const Target *target, const Node *node)
{
    (void)node;
    return check_opset(target, true, 21);
}

static const char *check_lrn(const Target *target, const Node *node)
{
    (void)target;
    const Attrs *attrs = node->attrs;
    return check_that(
        get_rank(node->in[0]) == 4 && attrs->size % 2 && attrs->alpha > 0 && attrs->beta > 0,
        "ONNX Runtime's LRN requires rank 4, an odd size, and positive alpha and beta");
}

static void encode_lrn(Encoding *e)
{
    onnx_put_float(e->out, "alpha", e->attrs->alpha * (float)e->attrs->size);
}

const OpEncoder onnx_softmax_encoder = {check_softmax, encode_softmax};
const OpEncoder onnx_norm_encoder = {check_norm, encode_norm};
const OpEncoder onnx_l2_normalize_encoder = {check_l2_normalize, encode_l2_normalize};
const OpEncoder onnx_batch_norm_encoder = {check_batch_norm};
const OpEncoder onnx_instance_norm_encoder = {check_instance_norm};
const OpEncoder onnx_group_norm_encoder = {check_group_norm};
const OpEncoder onnx_lrn_encoder = {check_lrn, encode_lrn};

/* Matmuls */

static OperatorId select_gemm(int opset, const Node *node)
{
    (void)opset;
    return node->in[2] || node->attrs->transpose_a || node->attrs->transpose_b ? ONNX_Gemm
                                                                               : ONNX_NONE;
}

static const char *check_matmul(const Target *target, const Node *node)
{
    bool has_float_matrices = get_rank(node->in[0]) == 2 && get_rank(node->in[1]) == 2 &&
                              elem_is_float(node->in[0]->elem);
    return check_that(
        has_float_matrices || !select_gemm(target->opset, node),
        "a bias or a transpose flag needs Gemm, which requires float operands of rank 2");
}

static void encode_matmul(Encoding *e)
{
    onnx_put_flag(e->out, "transA", e->attrs->transpose_a);
    onnx_put_flag(e->out, "transB", e->attrs->transpose_b);
    if (e->id == ONNX_Gemm && !e->in[2] && e->opset < 11)
        e->in[2] = onnx_make_filled_parameter(e, e->in[0]->elem, &(Shape){1, {dim_from_int(1)}}, 0);
}

const OpEncoder onnx_matmul_encoder = {check_matmul, encode_matmul, select_gemm};
