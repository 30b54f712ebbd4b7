/* Lowering of element-wise ops, reductions, norms and matmuls. */
#include <math.h>

#include "formats/tflite/write/lower.h"
#include "formats/tflite/write/quantized.h"
#include "ops/clamp.h"

/* Element-wise ops */

static BuiltinChoice choose_elu(const Node *node)
{
    return choose_if(node->attrs->alpha == 1, TFL_ELU, "ELU requires alpha 1");
}

static BuiltinChoice choose_gelu(const Node *node)
{
    (void)node;
    return (BuiltinChoice){TFL_GELU};
}

static void fill_unary(PendingOperator *pending)
{
    set_float_option(&pending->op, OPTION_ALPHA, pending->node->attrs->alpha);
    set_option(&pending->op, OPTION_APPROXIMATE, is_op(pending->node, OP_GELU_TANH));
}

/* Delegates accept f16 weights only behind a DEQUANTIZE. */
static BuiltinChoice choose_cast(const Node *node)
{
    ElemType to = node->attrs->elem;
    if (is_constant(node->in[0]) && node->in[0]->elem == ELEM_F16 && to == ELEM_F32)
        return (BuiltinChoice){TFL_DEQUANTIZE};
    ElemSet both = ELEM_BIT(node->in[0]->elem) | ELEM_BIT(to);
    if (both & ELEM_BIT(ELEM_BF16))
        return choose_if(both & ELEM_BIT(ELEM_F32), TFL_CAST,
                         "CAST converts bf16 only to and from f32");
    return choose_if(get_kernel_version(&builtins[TFL_CAST], to, false), TFL_CAST,
                     "CAST does not support the result's element type");
}

static void fill_cast(PendingOperator *pending)
{
    const Node *node = pending->node;
    set_option(&pending->op, OPTION_OPERAND_TYPE,
               encode_tensor_type(FLAVOR_TFLITE, node->in[0]->elem));
    set_option(&pending->op, OPTION_RESULT_TYPE,
               encode_tensor_type(FLAVOR_TFLITE, node->attrs->elem));
}

static bool is_unbounded(const Value *bound, double infinity)
{
    return !bound || is_number(bound, infinity);
}

static BuiltinChoice choose_clip(const Node *node)
{
    static const struct {
        double low, high;
        BuiltinId id;
    } relus[] = {{0, INFINITY, TFL_RELU},
                 {0, 6, TFL_RELU6},
                 {0, 1, TFL_RELU_0_TO_1},
                 {-1, 1, TFL_RELU_N1_TO_1}};
    Clamp clamp;
    if (elem_is_float(node->in[0]->elem) && match_clip(node, &clamp))
        for (size_t i = 0; i < COUNT_OF(relus); i++)
            if (clamp.low == relus[i].low && clamp.high == relus[i].high)
                return (BuiltinChoice){relus[i].id};
    const Value *low = node->in[1], *high = node->in[2];
    if (low && is_unbounded(high, INFINITY))
        return (BuiltinChoice){TFL_MAXIMUM};
    return choose_if(high && is_unbounded(low, -INFINITY), TFL_MINIMUM,
                     "a clip must have one bound, or the bounds [0, 6], [0, 1] or [-1, 1]");
}

static void fill_clip(PendingOperator *pending)
{
    BuiltinId id = pending->op.builtin->id;
    pending->in[1] = pending->in[id == TFL_MINIMUM ? 2 : 1];
    pending->in_count = (int)strlen(pending->op.builtin->operands);
}

Activation match_activation(const Node *node)
{
    if (!node || !(is_op(node, OP_RELU) || is_op(node, OP_CLIP)))
        return ACTIVATION_NONE;
    switch (is_op(node, OP_RELU) ? TFL_RELU : choose_clip(node).id) {
    case TFL_RELU:
        return ACTIVATION_RELU;
    case TFL_RELU6:
        return ACTIVATION_RELU6;
    case TFL_RELU_N1_TO_1:
        return ACTIVATION_RELU_N1_TO_1;
    default:
        return ACTIVATION_NONE;
    }
}

static BuiltinChoice choose_mul(const Node *node)
{
    bool squares = node->in[0] == node->in[1] && node->in[0]->elem == ELEM_F32 &&
                   node->quant_mode == QUANT_NONE;
    return (BuiltinChoice){squares ? TFL_SQUARE : TFL_MUL};
}

static void fill_mul(PendingOperator *pending)
{
    pending->in_count = (int)strlen(pending->op.builtin->operands);
}

static BuiltinChoice choose_pow(const Node *node)
{
    return choose_if(node->in[0]->elem == node->in[1]->elem, TFL_POW,
                     "POW requires the base and the exponent to have the same type");
}

/* The kernel clamps the amount, and so keeps an unsigned top bit and ignores a negative shift. */
static BuiltinChoice choose_shift(const Node *node)
{
    const ElemInfo *type = &elem_info[node->in[0]->elem];
    Bounds amounts = infer_bounds(node->in[1]);
    return choose_if(amounts.low >= 0 && (type->kind == KIND_SIGNED || amounts.high < type->bits),
                     TFL_RIGHT_SHIFT, "RIGHT_SHIFT requires a shift count in [0, bit width)");
}

static BuiltinChoice choose_xor(const Node *node)
{
    (void)node;
    return (BuiltinChoice){TFL_NOT_EQUAL};
}

static BuiltinChoice choose_unbroadcast(const Node *node)
{
    bool has_equal_shapes = node->in_count > 1;
    for (int i = 1; i < node->in_count; i++)
        has_equal_shapes &= shape_is_equal(node->in[0]->shape, node->in[i]->shape);
    return choose_if(has_equal_shapes, get_direct_builtin(node->op->id),
                     "the operator requires two or more operands of equal shape");
}

/* Reductions */

static void fill_reduction(PendingOperator *pending)
{
    int64_t axes[MAX_RANK];
    int count = 0;
    FOR_AXES (axis, pending->node->attrs->axes)
        axes[count++] = axis;
    set_operands(pending, OPERANDS(pending->in[0], make_i32_vector(pending->b, axes, count)));
    set_option(&pending->op, OPTION_KEEP_DIMS, pending->node->attrs->keep_dims);
}

static BuiltinChoice choose_arg_extreme(const Node *node)
{
    BuiltinId id = get_direct_builtin(node->op->id);
    if (node->attrs->keep_dims || node->attrs->reverse)
        return (BuiltinChoice){id, "ARG_MAX and ARG_MIN support neither `keep_dims` nor `reverse`"};
    return choose_if(node->attrs->elem == ELEM_I32 || node->attrs->elem == ELEM_I64, id,
                     "the indices must be i32 or i64");
}

static void fill_along_axis(PendingOperator *pending)
{
    const Attrs *attrs = pending->node->attrs;
    set_operands(pending, OPERANDS(pending->in[0], build_int(pending->b, ELEM_I32, attrs->axis)));
    set_option(&pending->op, OPTION_RESULT_TYPE, encode_tensor_type(FLAVOR_TFLITE, attrs->elem));
    set_option(&pending->op, OPTION_EXCLUSIVE, attrs->exclusive);
    set_option(&pending->op, OPTION_REVERSE, attrs->reverse);
}

static BuiltinChoice choose_top_k(const Node *node)
{
    const Attrs *attrs = node->attrs;
    return choose_if(
        attrs->axis == get_rank(node->in[0]) - 1 && !attrs->reverse && attrs->elem == ELEM_I32,
        TFL_TOPK_V2,
        "TOPK_V2 returns only the largest elements along the last axis, with i32 indices");
}

static void fill_top_k(PendingOperator *pending)
{
    pending->in[1] = cast_to_i32(pending->b, pending->in[1]);
}

/* Norms */

static BuiltinChoice choose_last_axis(const Node *node)
{
    int rank = get_rank(node->in[0]);
    return choose_if(rank > 0 && node->attrs->axes == AXIS(rank - 1),
                     get_direct_builtin(node->op->id), "`axes` must be the last axis");
}

static void fill_softmax(PendingOperator *pending)
{
    set_float_option(&pending->op, OPTION_BETA, 1);
}

static BuiltinChoice choose_l2_normalize(const Node *node)
{
    if (fabsf(node->attrs->epsilon / L2_NORMALIZATION_EPSILON - 1) > 1e-6F)
        return (BuiltinChoice){TFL_L2_NORMALIZATION, "L2_NORMALIZATION requires epsilon 1e-6"};
    return choose_last_axis(node);
}

static BuiltinChoice choose_lrn(const Node *node)
{
    return choose_if(get_rank(node->in[0]) == 4 && node->attrs->size % 2 == 1,
                     TFL_LOCAL_RESPONSE_NORMALIZATION,
                     "LOCAL_RESPONSE_NORMALIZATION requires rank 4 and an odd `size`");
}

static void fill_lrn(PendingOperator *pending)
{
    const Attrs *attrs = pending->node->attrs;
    set_option(&pending->op, OPTION_RADIUS, attrs->size / 2);
    set_float_option(&pending->op, OPTION_BIAS, attrs->gamma);
    set_float_option(&pending->op, OPTION_ALPHA, attrs->alpha);
    set_float_option(&pending->op, OPTION_BETA, attrs->beta);
}

static BuiltinChoice choose_instance_norm(const Node *node)
{
    return choose_if(get_rank(node->in[0]) == 4, TFL_INSTANCE_NORM,
                     "INSTANCE_NORM requires an input of rank 4");
}

/* Returns whether `value` has exactly one element per index of the last axis of `x`. */
static bool is_last_axis_vector(const Value *value, const Value *x)
{
    Dim size = get_dim(x, get_rank(x) - 1);
    return get_rank(value) > 0 && dim_is_const(size) &&
           dim_is_equal(get_dim(value, get_rank(value) - 1), size) &&
           dim_is_equal(shape_get_count(value->shape), size);
}

static Shape get_last_axis_shape(const Value *x)
{
    return (Shape){1, {get_dim(x, get_rank(x) - 1)}};
}

static BuiltinChoice choose_rms_norm(const Node *node)
{
    const Value *x = node->in[0], *scale = node->in[1];
    if (get_rank(x) < 3 || !dim_is_const(get_dim(x, get_rank(x) - 1)) ||
        (scale && !is_last_axis_vector(scale, x)))
        return (BuiltinChoice){
            TFL_RMS_NORM,
            "RMS_NORM requires rank 3 or 4, a static last dim, and a scale along the last axis"};
    return choose_last_axis(node);
}

static void fill_norm(PendingOperator *pending)
{
    Shape channels = get_last_axis_shape(pending->in[0]);
    if (is_op(pending->node, OP_RMS_NORM))
        pending->in[1] = pending->in[1] ? fold_reshape(pending->b, pending->in[1], &channels)
                                        : build_splat(pending->b, ELEM_F32, &channels, 1);
    set_float_option(&pending->op, OPTION_EPSILON, pending->node->attrs->epsilon);
}

/* Matmuls */

static BuiltinChoice choose_matmul(const Node *node)
{
    const Value *weights = node->in[1], *bias = node->in[2];
    if (get_rank(node->in[0]) < 2 || get_rank(weights) < 2)
        return (BuiltinChoice){TFL_BATCH_MATMUL,
                               "BATCH_MATMUL requires operands of rank 2 or more"};
    bool is_layer = get_rank(weights) == 2 && !node->attrs->transpose_a &&
                    shape_is_static(weights->shape) && !dim_is(shape_get_count(weights->shape), 0);
    bool is_fully_connected = is_layer && (node->attrs->transpose_b || get_stored_weights(weights));
    if (!bias)
        return (BuiltinChoice){is_fully_connected ? TFL_FULLY_CONNECTED : TFL_BATCH_MATMUL};
    if (node->quant_mode == QUANT_NONE && !get_stored_weights(bias) &&
        !(bias->producer && will_fold(bias->producer)))
        return (BuiltinChoice){TFL_FULLY_CONNECTED, "delegates require a constant bias"};
    is_fully_connected |= is_layer && weights->producer && will_fold(weights->producer);
    return choose_if(
        is_fully_connected && is_last_axis_vector(bias, node->out[0]), TFL_FULLY_CONNECTED,
        "a bias requires static weights of rank 2, and must be a vector along the last axis");
}

/* Returns whether every user needs `weights` transposed, so that the original becomes dead. Checks
 * only the start of a long use list. */
static bool all_users_transpose(const Value *weights)
{
    int uses_left = 32;
    for (const Use *use = weights->uses; use && uses_left--; use = use->next) {
        const Node *user = use->node;
        if (!is_op(user, OP_MATMUL) || use->index != 1 || user->attrs->transpose_b ||
            user->attrs->transpose_a)
            return false;
    }
    return true;
}

static bool can_transpose(const Builder *b, const Value *weights)
{
    const Value *stored = get_stored_weights(weights);
    if (!stored || (weights->producer && weights->producer->attrs->size))
        return false;
    return fits_constant_budget(b, (int64_t)constant_get_bytes(stored->constant)) ||
           (all_users_transpose(weights) && (stored == weights || has_single_use(stored)));
}

static Value *transpose_weights(Builder *b, Value *weights)
{
    Value *stored = get_stored_weights(weights);
    int64_t rows = get_dim(stored, 0).offset, columns = get_dim(stored, 1).offset;
    View view = {.rank = 2, .shape = {columns, rows}, .strides = {1, columns}};
    Value *transposed =
        value_from_constant(b->model, constant_apply_view(b->model->arena, stored->constant, &view),
                            &(Shape){2, {dim_from_int(columns), dim_from_int(rows)}});
    transposed->name = stored->name;
    const Node *conversion = weights->producer;
    if (!conversion)
        return transposed;
    Attrs attrs = *conversion->attrs;
    attrs.axis = attrs.axis == 0;
    bool dequantizes = is_op(conversion, OP_DEQUANTIZE);
    Value *operands[] = {transposed, dequantizes ? conversion->in[1] : NULL,
                         dequantizes ? conversion->in[2] : NULL};
    return build_copy(b, conversion, &attrs, operands)->out[0];
}

/* FULLY_CONNECTED takes its weights as [out, in]. */
static void fill_matmul(PendingOperator *pending)
{
    Builder *b = pending->b;
    const Attrs *attrs = pending->node->attrs;
    Value **weights = &pending->in[1], **bias = &pending->in[2];
    if (pending->op.builtin->id == TFL_FULLY_CONNECTED && !attrs->transpose_b) {
        if (can_transpose(b, *weights))
            *weights = transpose_weights(b, *weights);
        else if (*bias)
            *weights = build_transpose(b, *weights, perm_make_swap(2, 0, 1));
        else
            pending->op = operator_new(TFL_BATCH_MATMUL);
    }
    Shape channels = get_last_axis_shape(pending->node->out[0]);
    if (*bias)
        *bias = fold_reshape(b, *bias, &channels);
    pending->in_count = (int)strlen(pending->op.builtin->operands);
    set_option(&pending->op, OPTION_KEEP_DIMS, get_rank(pending->in[0]) > 2);
    set_option(&pending->op, OPTION_TRANSPOSE_A, attrs->transpose_a);
    set_option(&pending->op, OPTION_TRANSPOSE_B, attrs->transpose_b);
}

const OpLowering arithmetic_lowerings[OP_COUNT] = {
    [OP_LEAKY_RELU] = {.fill = fill_unary},
    [OP_ELU] = {choose_elu},
    [OP_GELU] = {choose_gelu},
    [OP_GELU_TANH] = {choose_gelu, fill_unary},
    [OP_CAST] = {choose_cast, fill_cast},
    [OP_CLIP] = {choose_clip, fill_clip},
    [OP_MUL] = {choose_mul, fill_mul},
    [OP_POW] = {choose_pow},
    [OP_SHIFT_RIGHT] = {choose_shift},
    [OP_XOR] = {choose_xor},
    [OP_ATAN2] = {choose_unbroadcast},
    [OP_ADD_N] = {choose_unbroadcast},
    [OP_REDUCE_SUM] = {.fill = fill_reduction},
    [OP_REDUCE_MEAN] = {.fill = fill_reduction},
    [OP_REDUCE_PROD] = {.fill = fill_reduction},
    [OP_REDUCE_MIN] = {.fill = fill_reduction},
    [OP_REDUCE_MAX] = {.fill = fill_reduction},
    [OP_REDUCE_ALL] = {.fill = fill_reduction},
    [OP_REDUCE_ANY] = {.fill = fill_reduction},
    [OP_ARG_MAX] = {choose_arg_extreme, fill_along_axis},
    [OP_ARG_MIN] = {choose_arg_extreme, fill_along_axis},
    [OP_CUMSUM] = {.fill = fill_along_axis},
    [OP_TOP_K] = {choose_top_k, fill_top_k},
    [OP_SOFTMAX] = {choose_last_axis, fill_softmax},
    [OP_LOG_SOFTMAX] = {choose_last_axis},
    [OP_L2_NORMALIZE] = {choose_l2_normalize},
    [OP_LRN] = {choose_lrn, fill_lrn},
    [OP_INSTANCE_NORM] = {choose_instance_norm, fill_norm},
    [OP_RMS_NORM] = {choose_rms_norm, fill_norm},
    [OP_MATMUL] = {choose_matmul, fill_matmul},
    [OP_QUANTIZE] = {choose_quantize, fill_quantize},
    [OP_DEQUANTIZE] = {choose_dequantize, .build = lower_dequantize},
};
