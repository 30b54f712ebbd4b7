/* Rules that remove reductions or fold adjacent ops into them. */
#include "passes/simplify/reductions.h"

#include "passes/simplify/simplify.h"

Value *match_square(const Value *value)
{
    const Node *product = match_producer(value, OP_MUL), *power = match_producer(value, OP_POW);
    if (product)
        return product->in[0] == product->in[1] ? product->in[0] : NULL;
    return power && is_number(power->in[1], 2) ? filter_same_type(power, power->in[0]) : NULL;
}

/* Returns whether two partial reductions equal one combined reduction, and one element reduces to
 * itself. */
static bool is_associative(const Node *node)
{
    switch (node->op->id) {
    case OP_REDUCE_MEAN:
        return elem_is_float(node->out[0]->elem);
    case OP_REDUCE_SUM:
    case OP_REDUCE_PROD:
    case OP_REDUCE_MIN:
    case OP_REDUCE_MAX:
    case OP_REDUCE_ALL:
    case OP_REDUCE_ANY:
    case OP_REDUCE_LOG_SUM_EXP:
        return true;
    default:
        return false;
    }
}

static Value *remove_unit_reduction(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (!is_associative(node) || (node->attrs->axes & ~shape_get_unit_axes(x->shape)))
        return NULL;
    return node->attrs->keep_dims ? x : build_squeeze(b, x, node->attrs->axes);
}

/* Returns the operand axes of `reduction` that correspond to `result_axes`. */
static AxisSet map_to_operand_axes(const Node *reduction, AxisSet result_axes)
{
    if (reduction->attrs->keep_dims)
        return result_axes;
    AxisSet axes = 0;
    int result_axis = 0;
    FOR_AXES (axis, axes_from_range(0, get_rank(reduction->in[0])) & ~reduction->attrs->axes)
        axes |= axes_has(result_axes, result_axis++) ? AXIS(axis) : 0;
    return axes;
}

/* Builds `reduction` of `x` over `axes`, with the keep_dims that gives the shape of `result`.
 * Returns NULL if neither setting does. */
static Value *build_reduction_with_shape(Builder *b, const Node *reduction, Value *x, AxisSet axes,
                                         const Value *result)
{
    Attrs attrs = *reduction->attrs;
    attrs.axes = axes;
    attrs.keep_dims = get_rank(result) == get_rank(x);
    Shape shape = attrs.keep_dims ? *x->shape : shape_remove_axes(x->shape, axes);
    FOR_AXES (axis, attrs.keep_dims ? axes : 0)
        shape.dims[axis] = dim_from_int(1);
    return shape_is_equal(&shape, result->shape) ? build_copy(b, reduction, &attrs, &x)->out[0]
                                                 : NULL;
}

/* sum(sum(x, a), b) = sum(x, a and b) */
static Value *merge_reductions(Builder *b, Node *node)
{
    const Node *inner = match_single_use_producer(node->in[0], node->op->id);
    if (!inner || !is_associative(node))
        return NULL;
    AxisSet axes = inner->attrs->axes | map_to_operand_axes(inner, node->attrs->axes);
    return build_reduction_with_shape(b, node, inner->in[0], axes, node->out[0]);
}

/* Folds a reshape that only removes or restores the reduced axes into `keep_dims`. */
static Value *absorb_reshape(Builder *b, Node *node)
{
    const Node *inner = get_rewritable_producer(node->in[0]);
    if (!inner || !has_single_use(node->in[0]) || !value_is_typed(node->out[0]))
        return NULL;
    bool is_arg = is_op(inner, OP_ARG_MAX) || is_op(inner, OP_ARG_MIN);
    if (!is_arg && !has_trait(inner, REDUCES))
        return NULL;
    Value *x = inner->in[0];
    AxisSet axes = is_arg ? AXIS(inner->attrs->axis) : inner->attrs->axes;
    Value *result = build_reduction_with_shape(b, inner, x, axes, node->out[0]);
    if (result || is_arg || !is_associative(inner))
        return result;
    return build_reduction_with_shape(b, inner, x, axes | shape_get_unit_axes(x->shape),
                                      node->out[0]);
}

/* sum(x^2) = sum_square(x), and sum(|x|) = l1(x) */
static Value *absorb_square_or_abs(Builder *b, Node *node)
{
    const Node *absolute = match_single_use_producer(node->in[0], OP_ABS);
    if (absolute)
        return BUILD_WITH(b, OP_REDUCE_L1, node->attrs, absolute->in[0]);
    Value *x = has_single_use(node->in[0]) ? match_square(node->in[0]) : NULL;
    return x ? BUILD_WITH(b, OP_REDUCE_SUM_SQUARE, node->attrs, x) : NULL;
}

/* sqrt(sum_square(x)) = l2(x) */
static Value *absorb_sqrt(Builder *b, Node *node)
{
    const Node *sum = match_single_use_producer(node->in[0], OP_REDUCE_SUM_SQUARE);
    return sum ? BUILD_WITH(b, OP_REDUCE_L2, sum->attrs, sum->in[0]) : NULL;
}

/* log(sum(x)) = log_sum(x), and log(sum(exp(x))) = log_sum_exp(x) */
static Value *absorb_log(Builder *b, Node *node)
{
    const Node *sum = match_single_use_producer(node->in[0], OP_REDUCE_SUM);
    if (!sum)
        return NULL;
    const Node *exp = match_single_use_producer(sum->in[0], OP_EXP);
    Value *fused = exp ? BUILD_WITH(b, OP_REDUCE_LOG_SUM_EXP, sum->attrs, exp->in[0])
                       : BUILD_WITH(b, OP_REDUCE_LOG_SUM, sum->attrs, sum->in[0]);
    return target_is_slow(get_target(b), fused->producer) ? NULL : fused;
}

/* sum(x) / n = sum(x) * (1 / n) = mean(x) */
static Value *convert_sum_to_mean(Builder *b, Node *node)
{
    Value *total, *constant;
    if (!match_constant_operand(node, &total, &constant) || !elem_is_float(total->elem))
        return NULL;
    const Node *sum = match_single_use_producer(total, OP_REDUCE_SUM);
    if (!sum || !filter_same_type(node, total))
        return NULL;
    Dim count = shape_multiply_dims(sum->in[0]->shape, sum->attrs->axes);
    if (!dim_is_const(count) || count.offset < 1)
        return NULL;
    double number = (double)count.offset;
    if (!is_close_to(constant, is_op(node, OP_DIV) ? number : 1 / number))
        return NULL;
    return BUILD_WITH(b, OP_REDUCE_MEAN, sum->attrs, sum->in[0]);
}

#define NAME "name-reduction", "Fuse a square, root, abs, exp, log or division into a sum reduction"

static const Rule rules[] = {
    {"remove-unit-reduction", "Drop a reduction over axes of size 1", remove_unit_reduction,
     .traits = REDUCES},
    {"merge-reductions", "Turn two reductions of one kind into one", merge_reductions,
     .traits = REDUCES},
    {"fuse-keep-dims", "Fold a reshape into the keep_dims attribute of a reduction", absorb_reshape,
     .traits = RESHAPES},
    {NAME, absorb_square_or_abs, .ops = {OP_REDUCE_SUM}},
    {NAME, absorb_sqrt, .ops = {OP_SQRT}},
    {NAME, absorb_log, .ops = {OP_LOG}},
    {NAME, convert_sum_to_mean, .ops = {OP_MUL, OP_DIV}},
};

const RuleSet simplify_reduce_rules = {.name = "simplify-reductions", RULES(rules)};
