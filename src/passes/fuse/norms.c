/* Fusion of decomposed normalizations. Matching starts at the square root. */
#include <math.h>

#include "ops/clamp.h"
#include "ops/window.h"
#include "passes/fuse/fuse.h"
#include "passes/fuse/polynomial.h"
#include "passes/simplify/reductions.h"

/* scale * mean(x) or scale * mean(x^2) over `axes`, in a shape that broadcasts against x. */
typedef struct Moment {
    Value *x;
    AxisSet axes;
    bool squares;
    double scale;
} Moment;

/* Matches a mean, or a sum over a static element count. */
static bool match_moment(Value *value, Moment *moment)
{
    const Node *node = get_rewritable_producer(value);
    if (!node || !has_trait(node, REDUCES) || !node->attrs->keep_dims || !node->attrs->axes)
        return false;
    *moment = (Moment){node->in[0], node->attrs->axes, is_op(node, OP_REDUCE_SUM_SQUARE), 1};
    if (!is_op(node, OP_REDUCE_MEAN)) {
        Dim count = shape_multiply_dims(moment->x->shape, moment->axes);
        if (!(moment->squares || is_op(node, OP_REDUCE_SUM)) || !dim_is_const(count))
            return false;
        moment->scale = (double)count.offset;
    }
    Value *base = moment->squares ? NULL : match_square(moment->x);
    if (base) {
        moment->x = base;
        moment->squares = true;
    }
    return true;
}

static bool is_mean_of(const Value *value, const Value *x, AxisSet axes)
{
    const Node *mean = match_producer(value, OP_REDUCE_MEAN);
    return mean && mean->in[0] == x && mean->attrs->axes == axes && mean->attrs->keep_dims;
}

/* The operands of a normalization of x - mean, or of x if `mean` is NULL. */
typedef struct Statistics {
    Value *x, *mean;
    AxisSet axes;
    double scale; /* The root's operand is scale * (variance + epsilon). */
    double epsilon;
} Statistics;

/* Matches x and mean(x) as the operands of `difference`, in either order. */
static bool match_deviation(const Node *difference, Statistics *statistics)
{
    for (int side = 0; difference && side < 2; side++) {
        if (is_mean_of(difference->in[1 - side], difference->in[side], statistics->axes)) {
            statistics->x = difference->in[side];
            statistics->mean = difference->in[1 - side];
            return true;
        }
    }
    return false;
}

/* mean((x - mean(x))^2), or mean(x^2) */
static bool match_mean_square(Value *value, Statistics *statistics)
{
    Moment moment;
    if (!match_moment(value, &moment))
        return false;
    *statistics = (Statistics){.x = moment.x, .axes = moment.axes, .scale = moment.scale};
    OpId difference = moment.squares ? OP_SUB : OP_SQUARED_DIFFERENCE;
    return match_deviation(match_producer(moment.x, difference), statistics) || moment.squares;
}

/* mean(x^2) - mean(x)^2, optionally clamped at zero */
static bool match_one_pass_variance(Value *value, Statistics *statistics)
{
    Clamp clamp;
    if (match_clamp(get_rewritable_producer(value), &clamp) && clamp.low == 0 &&
        clamp.high == INFINITY)
        value = clamp.x;
    const Node *sub = match_producer(value, OP_SUB);
    if (!sub)
        return false;
    ScalarAffine affine = match_scalar_affine(sub->in[0]);
    Value *mean = match_square(sub->in[1]);
    Moment moment;
    if (affine.offset != 0 || !match_moment(affine.x, &moment) || !moment.squares ||
        !is_close_coefficient(affine.scale * moment.scale, 1, value->elem) ||
        !is_mean_of(mean, moment.x, moment.axes))
        return false;
    *statistics = (Statistics){moment.x, mean, moment.axes, .scale = 1};
    return true;
}

static bool match_statistics(Value *radicand, Statistics *statistics)
{
    ScalarAffine affine = match_scalar_affine(radicand);
    if (!elem_is_float(radicand->elem) || !(affine.scale > 0) || affine.offset < 0 ||
        !(match_mean_square(affine.x, statistics) || match_one_pass_variance(affine.x, statistics)))
        return false;
    statistics->scale *= affine.scale;
    statistics->epsilon = affine.offset / statistics->scale;
    /* The attribute has single precision. */
    return is_close_coefficient((float)statistics->epsilon, statistics->epsilon, radicand->elem);
}

/* Removes and returns the term of `polynomial` without variables. Returns a zero term if there is
 * none. */
static Term extract_constant_term(Polynomial *polynomial)
{
    for (int i = 0; i < polynomial->count; i++) {
        Term term = polynomial->terms[i];
        if (!term.powers[0] && !term.powers[1] && !term.powers[2]) {
            polynomial->terms[i] = polynomial->terms[--polynomial->count];
            return term;
        }
    }
    return (Term){0};
}

static Value *build_offset(Builder *b, Value *x, const Term *offset)
{
    if (offset->coefficient == 0)
        return x;
    Value *base = offset->weight ? offset->weight : build_scalar(b, x->elem, 1);
    return BUILD(b, OP_ADD, x, build_multiple(b, base, &(Term){offset->coefficient}));
}

static Value *build_filled_parameter(Builder *b, const Value *x, AxisSet axes, double number)
{
    enum { MAX_PARAMETER_ELEMENTS = 1 << 22 };
    Shape shape = shape_remove_axes(x->shape, ~axes & axes_from_range(0, get_rank(x)));
    bool is_within_limit =
        shape_is_static(&shape) && shape_get_count(&shape).offset <= MAX_PARAMETER_ELEMENTS;
    return is_within_limit ? build_splat(b, x->elem, &shape, number) : NULL;
}

/* Builds a layer_norm or rms_norm with a gain of ones. The actual gain is folded into it later. */
static Value *build_trailing_norm(Builder *b, const Statistics *statistics)
{
    Value *x = statistics->x;
    AxisSet trailing = axes_from_range(axes_find_next(statistics->axes, 0), get_rank(x));
    const Attrs *attrs = ATTRS(.axes = statistics->axes, .epsilon = (float)statistics->epsilon);
    return BUILD_WITH(b, statistics->mean ? OP_LAYER_NORM : OP_RMS_NORM, attrs, x,
                      build_filled_parameter(b, x, trailing, 1));
}

/* Returns a value of the type of `x`, with 0 for each spatial dimension that may be 0. */
static Value *make_empty_image_value(Builder *b, const Value *x, Layout layout)
{
    Shape shape = *x->shape;
    FOR_AXES (axis, get_spatial_axes(layout, shape.rank))
        if (dim_get_lower_bound(shape.dims[axis]) < 1)
            shape.dims[axis] = dim_from_int(0);
    Value *value = value_new(b->model);
    value_set_type(b->model, value, x->elem, &shape);
    return value;
}

static Value *build_channel_norm(Builder *b, OpId op, const Attrs *attrs, Value *x)
{
    AxisSet channels = AXIS(get_channel_axis(attrs->layout, get_rank(x)));
    Value *ones = build_filled_parameter(b, x, channels, 1),
          *zeros = build_filled_parameter(b, x, channels, 0);
    if (!ones)
        return NULL;
    if (!target_supports_op(b, op, attrs,
                            OPERANDS(make_empty_image_value(b, x, attrs->layout), ones, zeros)))
        return decline(
            b, "the target does not support the fused norm for every possible spatial size");
    return BUILD_WITH(b, op, attrs, x, ones, zeros);
}

static Value *build_instance_norm(Builder *b, const Statistics *statistics)
{
    Value *x = statistics->x;
    /* A norm over a static last axis is a layer norm, which runtimes fuse with its gain and
     * bias. */
    int last = get_rank(x) - 1;
    if (get_rank(x) < 3 || (statistics->axes == AXIS(last) && dim_is_const(get_dim(x, last))))
        return NULL;
    AxisSet units = shape_get_unit_axes(x->shape);
    for (Layout layout = CHANNELS_FIRST; layout <= CHANNELS_LAST; layout++) {
        if ((statistics->axes | units) != (get_spatial_axes(layout, get_rank(x)) | units))
            continue;
        const Attrs *attrs = ATTRS(.layout = layout, .epsilon = (float)statistics->epsilon);
        return build_channel_norm(b, OP_INSTANCE_NORM, attrs, x);
    }
    return NULL;
}

enum { AS_LAYER_NORM, AS_RMS_NORM, AS_INSTANCE_NORM };

/* Returns p such that result^p = 1 / sqrt(operand) for `node`, or 0 if there is none. */
static int get_rsqrt_exponent(const Node *node)
{
    if (!is_op(node, OP_POW))
        return is_op(node, OP_RSQRT) ? 1 : -1;
    return is_number(node->in[1], -0.5) ? 1 : 0;
}

/* norm(x) * gain + offset = (x - mean) / sqrt(variance + epsilon) * gain + offset */
static Value *fuse_norm(Builder *b, Node *node)
{
    int power = get_rsqrt_exponent(node);
    Statistics statistics;
    if (!power || !match_statistics(node->in[0], &statistics) ||
        (get_current_rule(b)->argument == AS_RMS_NORM) != !statistics.mean)
        return NULL;
    Variables variables = {{statistics.x, node->out[0], statistics.mean}};
    double unit = sqrt(statistics.scale);
    Polynomial pattern = *POLYNOMIAL({unit, {1, power}}, {-unit, {0, power, 1}});
    pattern.count = statistics.mean ? 2 : 1;

    PatternRoots roots = find_pattern_roots(node->out[0], statistics.mean != NULL);
    for (int i = 0; i < roots.count; i++) {
        Polynomial found;
        Term gain;
        if (!expand_polynomial(&variables, roots.values[i], &found))
            continue;
        Term offset = extract_constant_term(&found);
        if (!find_factor(&found, &pattern, node->out[0]->elem, &gain))
            continue;
        Value *norm = get_current_rule(b)->argument == AS_INSTANCE_NORM
                          ? build_instance_norm(b, &statistics)
                          : build_trailing_norm(b, &statistics);
        Value *result = norm ? build_offset(b, build_multiple(b, norm, &gain), &offset) : NULL;
        return replace_pattern(b, roots.values[i], result, &(Term){1});
    }
    return NULL;
}

/* mean(d^2) - mean(d)^2 = mean(d^2) for d = x - mean(x), whose mean is only a rounding error. */
static Value *simplify_variance(Builder *b, Node *node)
{
    Value *variance = match_scalar_affine(node->in[0]).x;
    Statistics statistics;
    if (!elem_is_float(variance->elem) || !match_one_pass_variance(variance, &statistics))
        return NULL;
    Value *deviation = statistics.x;
    if (!match_deviation(match_producer(deviation, OP_SUB), &statistics))
        return NULL;
    add_replacement(b, variance,
                    BUILD_WITH(b, OP_REDUCE_MEAN, ATTRS(.axes = statistics.axes, .keep_dims = true),
                               BUILD(b, OP_MUL, deviation, deviation)));
    return signal_rewritten(b);
}

/* max(sqrt(sum(x^2)), epsilon) */
typedef struct L2Norm {
    Value *x;
    const Node *sum;
    double epsilon;
} L2Norm;

static bool match_sum_of_squares(const Value *value, L2Norm *norm)
{
    const Node *sum = match_producer(value, OP_REDUCE_SUM);
    norm->sum = sum ? sum : match_producer(value, OP_REDUCE_SUM_SQUARE);
    norm->x = sum ? match_square(sum->in[0]) : norm->sum ? norm->sum->in[0] : NULL;
    return norm->x != NULL;
}

/* Matches max(sqrt(sum(x^2)), epsilon), or the sqrt or rsqrt of max(sum(x^2), epsilon^2). */
static bool match_l2_norm(const Node *node, L2Norm *norm)
{
    bool is_root = is_op(node, OP_SQRT) || is_op(node, OP_RSQRT);
    Clamp clamp;
    if (!match_clamp(is_root ? get_rewritable_producer(node->in[0]) : node, &clamp) ||
        !(clamp.low > 0) || clamp.high != INFINITY)
        return false;
    norm->epsilon = is_root ? sqrt(clamp.low) : clamp.low;
    const Node *root = match_producer(clamp.x, OP_SQRT);
    if (is_root || root)
        return match_sum_of_squares(is_root ? clamp.x : root->in[0], norm);
    norm->sum = match_producer(clamp.x, OP_REDUCE_L2);
    norm->x = norm->sum ? norm->sum->in[0] : NULL;
    return norm->x != NULL;
}

/* l2_normalize(x) = x / max(sqrt(sum(x^2)), epsilon) */
static Value *fuse_l2_normalize(Builder *b, Node *node)
{
    L2Norm norm;
    if (!match_l2_norm(node, &norm) || !norm.sum->attrs->keep_dims)
        return NULL;
    const Polynomial *pattern = POLYNOMIAL({1, {1, is_op(node, OP_RSQRT) ? 1 : -1}});
    const Attrs *attrs = ATTRS(.axes = norm.sum->attrs->axes, .epsilon = (float)norm.epsilon);
    return fuse_pattern_multiple(b, &(Variables){{norm.x, node->out[0]}}, pattern, OP_L2_NORMALIZE,
                                 attrs, norm.x);
}

/* Returns the normalized axes of `norm` if it has no gain and no bias; otherwise the empty set. */
static AxisSet get_standardized_axes(const Node *norm)
{
    if (!norm || !(is_op(norm, OP_LAYER_NORM) || is_op(norm, OP_INSTANCE_NORM)) ||
        (norm->in[1] && !is_number(norm->in[1], 1)) || (norm->in[2] && !is_number(norm->in[2], 0)))
        return 0;
    return is_op(norm, OP_LAYER_NORM)
               ? norm->attrs->axes
               : get_spatial_axes(norm->attrs->layout, get_rank(norm->in[0]));
}

/* group_norm(x) = reshape(standardize(reshape(x, [batch, groups, ...]))), or with the channels
 * last, of reshape(x, [batch, ..., groups, channels / groups]) */
static Value *fuse_group_norm(Builder *b, Node *node)
{
    const Node *norm = has_single_use(node->in[0]) ? get_rewritable_producer(node->in[0]) : NULL;
    AxisSet axes = get_standardized_axes(norm);
    const Node *grouping = axes ? match_single_use_producer(norm->in[0], OP_RESHAPE) : NULL;
    if (!grouping || !filter_same_type(node, grouping->in[0]))
        return NULL;
    Value *x = grouping->in[0];
    const Value *grouped = norm->in[0];
    int rank = get_rank(grouped), group_axis = axes_find_next(~axes, 1);
    if (get_rank(x) < 3 || group_axis >= rank ||
        axes != (axes_from_range(1, rank) & ~AXIS(group_axis)) ||
        !dim_is_equal(get_dim(x, 0), get_dim(grouped, 0)))
        return NULL;
    Layout layout = group_axis == 1 ? CHANNELS_FIRST : CHANNELS_LAST;
    Dim groups = get_dim(grouped, group_axis),
        channels = get_dim(x, get_channel_axis(layout, get_rank(x)));
    if (!dim_is_const(groups) || groups.offset < 1 || groups.offset > INT32_MAX ||
        !dim_is(dim_mod(channels, groups), 0) ||
        (layout == CHANNELS_LAST &&
         !dim_is_equal(channels,
                       shape_multiply_dims(grouped->shape, axes_from_range(group_axis, rank)))))
        return NULL;
    const Attrs *attrs =
        ATTRS(.layout = layout, .epsilon = norm->attrs->epsilon, .groups = (int)groups.offset);
    return build_channel_norm(b, dim_is_equal(groups, channels) ? OP_INSTANCE_NORM : OP_GROUP_NORM,
                              attrs, x);
}

#define ROOTS .ops = {OP_SQRT, OP_RSQRT, OP_POW}

static const Rule rules[] = {
    {"shorten-variance", "Simplify the variance of a value whose mean is already subtracted",
     simplify_variance, ROOTS},
    {"fuse-instance-norm", "Recognize instance_norm", fuse_norm, ROOTS,
     .argument = AS_INSTANCE_NORM},
    {"fuse-layer-norm", "Recognize layer_norm", fuse_norm, ROOTS, .argument = AS_LAYER_NORM},
    {"fuse-rms-norm", "Recognize rms_norm", fuse_norm, ROOTS, .argument = AS_RMS_NORM},
    {"fuse-l2-normalize", "Recognize l2_normalize", fuse_l2_normalize,
     .ops = {OP_SQRT, OP_RSQRT, OP_MAX, OP_CLIP}},
    {"fuse-group-norm", "Recognize group_norm", fuse_group_norm, .ops = {OP_RESHAPE}},
};

const RuleSet fuse_norm_rules = {.name = "fuse-norms", RULES(rules)};
