/* Converters for element-wise operators, reductions, normalizations and Gemm. */
#include <math.h>

#include "formats/onnx/import/import.h"
#include "formats/onnx/types.h"
#include "rewrite/match.h"
#include "rewrite/merge_guard.h"

Value *onnx_convert_direct(Conversion *c)
{
    Attrs attrs = onnx_read_attrs(c);
    return build_op(c->b, c->op, &attrs, c->node->in, c->node->in_count);
}

/* Element-wise operators */

Value *onnx_convert_is_inf(Conversion *c)
{
    Value *x = c->in[0];
    bool negative = onnx_get_int(c->node, "detect_negative", 1);
    bool positive = onnx_get_int(c->node, "detect_positive", 1);
    if (negative && positive)
        return BUILD(c->b, OP_IS_INF, x);
    if (!negative && !positive)
        return BUILD(c->b, OP_GREATER, x, build_scalar(c->b, x->elem, INFINITY));
    return BUILD(c->b, OP_EQUAL, x, build_scalar(c->b, x->elem, positive ? INFINITY : -INFINITY));
}

Value *onnx_convert_gelu(Conversion *c)
{
    static const char *const approximations[] = {"none", "tanh", NULL};
    OpId op = onnx_get_enum(c, "approximate", approximations) ? OP_GELU_TANH : OP_GELU;
    return BUILD(c->b, op, c->in[0]);
}

Value *onnx_convert_cast(Conversion *c)
{
    Value *x = c->in[0];
    ElemType to =
        c->id == ONNX_Cast ? onnx_decode_elem(onnx_get_int(c->node, "to", 0)) : c->in[1]->elem;
    if (!elem_is_computable(x->elem) || !elem_is_computable(to))
        fail(c->b->cx, NF_UNSUPPORTED, "a cast from %s to %s is not supported",
             elem_get_name(x->elem), elem_get_name(to));
    return build_cast(c->b, x, to);
}

static Value *get_clip_bound(Conversion *c, const char *name, int slot)
{
    if (c->opset >= 11)
        return onnx_to_scalar(c->b, c->in[slot]);
    return onnx_has_attribute(c->node, name)
               ? build_scalar(c->b, c->in[0]->elem, onnx_get_float(c->node, name, 0))
               : NULL;
}

Value *onnx_convert_clip(Conversion *c)
{
    Value *low = get_clip_bound(c, "min", 1);
    Value *high = get_clip_bound(c, "max", 2);
    return BUILD(c->b, OP_CLIP, c->in[0], low, high);
}

Value *onnx_convert_mod(Conversion *c)
{
    return BUILD(c->b, onnx_get_int(c->node, "fmod", 0) ? OP_REM : OP_MOD, c->in[0], c->in[1]);
}

Value *onnx_convert_bit_shift(Conversion *c)
{
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    OpId op = onnx_get_enum(c, "direction", directions) ? OP_SHIFT_RIGHT : OP_SHIFT_LEFT;
    return BUILD(c->b, op, c->in[0], c->in[1]);
}

Value *onnx_convert_variadic(Conversion *c)
{
    Value *result = c->in[0];
    for (int i = 1; i < c->node->in_count; i++)
        result = BUILD(c->b, c->op, result, c->node->in[i]);
    return result;
}

Value *onnx_convert_mean(Conversion *c)
{
    Value *sum = convert_add_n(c);
    return BUILD(c->b, OP_DIV, sum, build_int(c->b, sum->elem, c->node->in_count));
}

/* Reductions */

Value *onnx_convert_reduce(Conversion *c)
{
    Value *x = c->in[0];
    Ints entries = onnx_get_list(c, "axes", 1, c->op == OP_REDUCE_SUM ? 13 : 18);
    AxisSet axes = axes_resolve(c->b->cx, entries.at, entries.count, get_rank(x));
    if (!axes && !onnx_get_int(c->node, "noop_with_empty_axes", 0))
        axes = axes_from_range(0, get_rank(x));
    OpId op = c->op;
    if (x->elem == ELEM_BOOL && (op == OP_REDUCE_MIN || op == OP_REDUCE_MAX))
        op = op == OP_REDUCE_MIN ? OP_REDUCE_ALL : OP_REDUCE_ANY;
    bool keep_dims = onnx_get_int(c->node, "keepdims", 1);
    return BUILD_WITH(c->b, op, ATTRS(.axes = axes, .keep_dims = keep_dims), x);
}

Value *onnx_convert_global_pool(Conversion *c)
{
    AxisSet spatial = axes_from_range(2, get_rank(c->in[0]));
    return BUILD_WITH(c->b, c->op, ATTRS(.axes = spatial, .keep_dims = true), c->in[0]);
}

Value *onnx_convert_cumsum(Conversion *c)
{
    int64_t axis = onnx_get_constant_int(c, 1, "axis");
    Attrs attrs = onnx_read_attrs(c);
    attrs.axis = axis_resolve(c->b->cx, axis, get_rank(c->in[0]));
    return BUILD_WITH(c->b, OP_CUMSUM, &attrs, c->in[0]);
}

Value *onnx_convert_top_k(Conversion *c)
{
    Value *k = c->opset < 10 ? build_ints(c->b, INTS(onnx_get_int(c->node, "k", -1))) : c->in[1];
    Attrs attrs = onnx_read_attrs(c);
    attrs.reverse = !onnx_get_int(c->node, "largest", 1);
    if (!onnx_get_int(c->node, "sorted", 1))
        c->flags |= ONLY_IF_REQUIRED;
    return use_node_results(c, build_node(c->b, OP_TOP_K, &attrs, OPERANDS(c->in[0], k), 2));
}

/* Normalizations */

/* Before opset 13 these operators span all axes from `axis` on. */
AxisSet onnx_get_softmax_axes(const Conversion *c)
{
    const Value *x = c->in[0];
    if (c->opset >= 13)
        return AXIS(onnx_get_axis(c, -1, get_rank(x)));
    int first = onnx_get_axis(c, 1, get_rank(x));
    AxisSet axes = axes_from_range(first, get_rank(x)) & ~shape_get_unit_axes(x->shape);
    return axes ? axes : AXIS(first);
}

Value *onnx_convert_softmax(Conversion *c)
{
    if (c->opset < 13 && onnx_get_int(c->node, "axis", 1) == get_rank(c->in[0]))
        fail(c->b->cx, NF_UNSUPPORTED,
             "`axis` equals the rank %d, which runtimes interpret differently", get_rank(c->in[0]));
    return BUILD_WITH(c->b, c->op, ATTRS(.axes = onnx_get_softmax_axes(c)), c->in[0]);
}

/* Builds the optional results of a layer norm: the mean and 1 / sqrt(variance + epsilon), in
 * f32. */
static void build_statistics(Conversion *c, const Attrs *norm)
{
    Builder *b = c->b;
    const Attrs *over = ATTRS(.axes = norm->axes, .keep_dims = true);
    Value *x = build_cast(b, c->in[0], ELEM_F32);
    Value *mean = BUILD_WITH(b, OP_REDUCE_MEAN, over, x);
    Value *centered = BUILD(b, OP_SUB, x, mean);
    Value *variance = BUILD_WITH(b, OP_REDUCE_MEAN, over, BUILD(b, OP_MUL, centered, centered));
    Value *padded = BUILD(b, OP_ADD, variance, build_scalar(b, ELEM_F32, norm->epsilon));
    c->out[1] = mean;
    c->out[2] = BUILD(b, OP_RECIPROCAL, BUILD(b, OP_SQRT, padded));
}

Value *onnx_convert_layer_norm(Conversion *c)
{
    Value *x = c->in[0];
    if (onnx_decode_elem(onnx_get_int(c->node, "stash_type", 1)) != ELEM_F32 ||
        c->in[1]->elem != x->elem)
        fail(c->b->cx, NF_UNSUPPORTED,
             "expected stash_type f32 and a scale of type %s, got the scale %s",
             elem_get_name(x->elem), describe_type(c->b, c->in[1]));
    Attrs attrs = onnx_read_attrs(c);
    attrs.axes = axes_from_range(onnx_get_axis(c, -1, get_rank(x)), get_rank(x));
    if (c->op == OP_LAYER_NORM && (is_result_used(c, 1) || is_result_used(c, 2)))
        build_statistics(c, &attrs);
    return build_op(c->b, c->op, &attrs, c->node->in, c->node->in_count);
}

/* For p = 1: x / sum(|x|), and 0 where that is 0 / 0. */
Value *onnx_convert_lp_norm(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];
    const Attrs *over = ATTRS(.axes = AXIS(onnx_get_axis(c, -1, get_rank(x))), .keep_dims = true);
    int64_t p = onnx_get_int(c->node, "p", 2);
    if (p != 1)
        return p == 2 ? BUILD_WITH(b, OP_L2_NORMALIZE, over, x)
                      : decline(b, "p is neither 1 nor 2");
    Value *norm = BUILD_WITH(b, OP_REDUCE_L1, over, x);
    Value *is_zero = BUILD(b, OP_EQUAL, norm, build_scalar(b, x->elem, 0));
    return BUILD(b, OP_DIV, x, BUILD(b, OP_SELECT, is_zero, build_scalar(b, x->elem, 1), norm));
}

Value *onnx_convert_batch_norm(Conversion *c)
{
    Value *x = c->in[0];
    if (onnx_get_int(c->node, "training_mode", 0) || (c->opset < 14 && c->node->out_count > 1))
        return decline(c->b, "training mode is not supported");
    if (!onnx_get_int(c->node, "spatial", 1) || get_rank(x) < 2)
        fail(c->b->cx, NF_UNSUPPORTED,
             "expected spatial = 1 and an input of rank 2 or more, got the input %s",
             describe_type(c->b, x));
    Attrs attrs = onnx_read_attrs(c);
    attrs.axis = 1;
    /* The parameters may have a wider type than x, with values outside the range of its type. */
    ElemType elem = x->elem;
    for (int i = 1; i < 5; i++) {
        if (c->in[i]->elem != x->elem)
            c->flags |= ONLY_IF_REQUIRED;
        if (!elem_can_represent(elem, c->in[i]->elem))
            elem = c->in[i]->elem == ELEM_F64 ? ELEM_F64 : ELEM_F32;
    }
    for (int i = 0; i < 5; i++)
        c->in[i] = build_cast(c->b, c->in[i], elem);
    return build_cast(c->b, build_op(c->b, OP_BATCH_NORM, &attrs, c->in, 5), x->elem);
}

/* Before opset 21 the scale and the bias have an entry per group. */
static Value *expand_groups_to_channels(Conversion *c, Value *per_group, int groups)
{
    Builder *b = c->b;
    Dim sizes[] = {dim_from_int(groups), dim_floor_div(get_dim(c->in[0], 1), dim_from_int(groups))};
    Value *column = build_unsqueeze(b, per_group, AXIS(1));
    Value *repeated = BUILD(b, OP_EXPAND, column, build_dims(b, sizes, 2, c->in[0]));
    return BUILD(b, OP_RESHAPE, repeated, build_ints(b, INTS(-1)));
}

Value *onnx_convert_group_norm(Conversion *c)
{
    Attrs attrs = onnx_read_attrs(c);
    REQUIRE(c->b->cx, attrs.groups > 0 && get_rank(c->in[0]) >= 2,
            "expected num_groups > 0 and an input of rank 2 or more, got %d and %s", attrs.groups,
            describe_type(c->b, c->in[0]));
    if (get_rank(c->in[0]) < 3)
        fail(c->b->cx, NF_UNSUPPORTED, "expected an input of rank 3 or more, got %s",
             describe_type(c->b, c->in[0]));
    for (int i = 1; i < 3 && c->opset < 21; i++)
        c->in[i] = expand_groups_to_channels(c, c->in[i], attrs.groups);
    return build_op(c->b, OP_GROUP_NORM, &attrs, c->in, 3);
}

Value *onnx_convert_lrn(Conversion *c)
{
    Attrs attrs = onnx_read_attrs(c);
    attrs.alpha = onnx_get_float(c->node, "alpha", 1e-4F) / (float)MAX(attrs.size, 1);
    return BUILD_WITH(c->b, OP_LRN, &attrs, c->in[0]);
}

/* Matrix multiplication */

/* Returns `operand` times `factor` if that folds into a constant that the merge guard accepts, and
 * else NULL. */
static Value *try_fold_factor(Builder *b, Value *operand, float factor)
{
    if (factor == 1)
        return operand;
    if (!can_change_constant(b, operand) || !is_representable(operand->elem, factor))
        return NULL;
    Value *merged = onnx_build_scale(b, operand, factor);
    return can_merge_factors(b, merged) ? merged : NULL;
}

/* alpha * a * b + beta * c. `alpha` is folded into b if that is constant. */
Value *onnx_convert_gemm(Conversion *c)
{
    Builder *b = c->b;
    Value *left = c->in[0], *right = c->in[1];
    Shape matrix = shape_from_rank(b->cx, 2);
    if (c->opset < 29 && !value_is_typed(left))
        refine_type(b, left, right->elem, &matrix);
    if (!value_is_typed(left) || !value_is_typed(right) || (c->in[2] && !value_is_typed(c->in[2])))
        return NULL;
    float alpha = onnx_get_float(c->node, "alpha", 1), beta = onnx_get_float(c->node, "beta", 1);
    if (!elem_is_float(left->elem) && (alpha != 1 || beta != 1))
        fail(b->cx, NF_UNSUPPORTED, "expected alpha = beta = 1 for integer operands, got %g and %g",
             (double)alpha, (double)beta);

    Attrs attrs = {.transpose_a = onnx_get_int(c->node, "transA", 0) && get_rank(left) > 1};
    attrs.transpose_b = onnx_get_int(c->node, "transB", 0);
    Value *bias = beta != 0 ? c->in[2] : NULL;
    Value *weights = try_fold_factor(b, right, alpha);
    if (weights && (!bias || beta == 1 || left->elem != ELEM_F16))
        return BUILD_WITH(b, OP_MATMUL, &attrs, left, weights,
                          bias ? onnx_build_scale(b, bias, beta) : NULL);
    Value *scaled_bias = weights ? try_fold_factor(b, bias, beta) : NULL;
    if (scaled_bias)
        return BUILD_WITH(b, OP_MATMUL, &attrs, left, weights, scaled_bias);

    /* Runtimes apply `alpha` and `beta` in float32, where the unscaled product cannot overflow. */
    ElemType elem = left->elem == ELEM_F16 ? ELEM_F32 : left->elem;
    if (elem != left->elem)
        c->flags |= ONLY_IF_REQUIRED;
    Value *wide_left = build_cast(b, left, elem);
    Value *product = BUILD_WITH(b, OP_MATMUL, &attrs, wide_left, build_cast(b, right, elem));
    product = onnx_build_scale(b, product, alpha);
    bias = bias ? onnx_build_scale(b, build_cast(b, bias, elem), beta) : NULL;
    return build_cast(b, onnx_build_add(b, product, bias), left->elem);
}
