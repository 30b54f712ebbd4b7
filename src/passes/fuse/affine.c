/* Matching of affine transforms, their mapping across reshapes, and the rules that fold them. */
#include "passes/fuse/affine.h"

#include "ops/window.h"

static Value *get_arithmetic_operand(const Node *node)
{
    int side = is_constant(node->in[1]) ? 1 : 0;
    Value *x = node->in[1 - side], *constant = node->in[side];
    if (!is_constant(constant) || (is_op(node, OP_DIV) && side == 0) || !filter_same_type(node, x))
        return NULL;
    return find_varying_axis(constant, get_rank(x)) == SEVERAL_AXES ? NULL : x;
}

/* Returns the variable operand of a mul, div, add, sub, neg or batch_norm with constants. Returns
 * NULL for any other `node`, including NULL. */
static Value *get_affine_operand(const Node *node)
{
    if (!node || !elem_is_float(node->out[0]->elem) || !elem_is_computable(node->out[0]->elem))
        return NULL;
    switch (node->op->id) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV:
        return get_arithmetic_operand(node);
    case OP_BATCH_NORM:
        return has_constant_operands_from(node, 1) ? node->in[0] : NULL;
    case OP_NEG:
        return node->in[0];
    default:
        return NULL;
    }
}

/* scale = gain / sqrt(variance + epsilon) and shift = bias - mean * scale. Computed in at least
 * f32, because epsilon underflows in f16. */
static ScaleShift build_batch_norm_affine(Builder *b, const Node *node)
{
    ElemType elem = node->out[0]->elem, compute_elem = elem == ELEM_F64 ? ELEM_F64 : ELEM_F32;
    Value *in[5];
    for (int i = 1; i < 5; i++)
        in[i] = build_cast(b, node->in[i], compute_elem);
    Value *variance = BUILD(b, OP_ADD, in[4], build_scalar(b, compute_elem, node->attrs->epsilon));
    Value *scale = BUILD(b, OP_DIV, in[1], BUILD(b, OP_SQRT, variance));
    Value *shift = BUILD(b, OP_SUB, in[2], BUILD(b, OP_MUL, in[3], scale));
    scale = build_cast(b, scale, elem);
    return (ScaleShift){scale, build_cast(b, shift, elem), node->attrs->axis};
}

static void build_arithmetic_affine(Builder *b, const Node *node, const Value *x,
                                    ScaleShift *affine)
{
    const Value *constant = get_other_operand(node, x);
    *affine = (ScaleShift){.axis = find_varying_axis(constant, get_rank(x))};
    Shape shape = {affine->axis == NO_AXIS ? 0 : 1, {shape_get_count(constant->shape)}};
    Value *parameter = value_from_constant(b->model, constant->constant, &shape);
    if (is_op(node, OP_MUL) || is_op(node, OP_DIV)) {
        affine->is_increasing = is_positive_constant(constant);
        affine->scale = is_op(node, OP_MUL)
                            ? parameter
                            : BUILD(b, OP_DIV, build_scalar(b, x->elem, 1), parameter);
    } else if (is_op(node, OP_SUB) && node->in[0] == x) {
        affine->shift = BUILD(b, OP_NEG, parameter);
    } else {
        affine->scale = is_op(node, OP_SUB) ? build_scalar(b, x->elem, -1) : NULL;
        affine->shift = parameter;
    }
}

/* Returns the variable operand of `node` or NULL, and builds the constants of `affine`. */
static Value *match_affine(Builder *b, const Node *node, ScaleShift *affine)
{
    Value *x = get_affine_operand(node);
    if (!x || is_constant(x))
        return NULL;
    if (is_op(node, OP_BATCH_NORM))
        *affine = build_batch_norm_affine(b, node);
    else if (is_op(node, OP_NEG))
        *affine = (ScaleShift){.scale = build_scalar(b, x->elem, -1), .axis = NO_AXIS};
    else
        build_arithmetic_affine(b, node, x, affine);
    return affine->axis == NO_AXIS || dim_is_const(get_dim(x, affine->axis)) ? x : NULL;
}

/* Returns whether the scale and the shift that match_affine() built for `node` are as accurate as
 * the node. It evaluates them, so rules call it after all other conditions. */
static bool is_accurate_affine(Builder *b, const Node *node, const ScaleShift *affine,
                               ShiftOperand operand)
{
    if (is_op(node, OP_BATCH_NORM) && !can_separate_mean(b, node, operand))
        return false;
    return !affine->scale || is_constant(affine->scale) || can_merge_factors(b, affine->scale);
}

Value *broadcast_parameter(Builder *b, Value *parameter, int64_t length)
{
    if (get_rank(parameter) == 1 && dim_is(get_dim(parameter, 0), length))
        return parameter;
    return BUILD(b, OP_EXPAND, parameter, build_ints(b, INTS(length)));
}

Value *align_parameter(Builder *b, Value *parameter, int axis, int rank)
{
    return get_rank(parameter) == 0 ? parameter : build_along_axis(b, parameter, axis, rank);
}

Value *apply_to_factor(Builder *b, const ScaleShift *affine, Value *factor, int rank)
{
    if (!affine->scale)
        return factor;
    Value *merged = BUILD(b, OP_MUL, factor, align_parameter(b, affine->scale, affine->axis, rank));
    require_safe_merge(b, can_merge_factors(b, merged));
    return merged;
}

Value *apply_to_bias(Builder *b, const ScaleShift *affine, Value *bias, int rank,
                     const Value *result, ShiftOperand operand)
{
    if (bias && affine->scale) {
        require_safe_merge(b, can_move_shift(b, bias, result, operand));
        bias = BUILD(b, OP_MUL, bias, align_parameter(b, affine->scale, affine->axis, rank));
    }
    Value *shift = affine->shift ? align_parameter(b, affine->shift, affine->axis, rank) : NULL;
    if (bias && shift) {
        Value *merged = BUILD(b, OP_ADD, bias, shift);
        require_safe_merge(b, can_merge_shifts(b, merged, shift, result, operand));
        return merged;
    }
    Value *term = bias ? bias : shift;
    require_safe_merge(b, !term || can_move_shift(b, term, result, ROUNDED_OPERAND));
    return term;
}

/* Repeats each element of `vector` `inner` times, and the whole result `outer` times. */
static Value *repeat_vector(Builder *b, Value *vector, int64_t outer, int64_t inner)
{
    if (!vector || get_rank(vector) == 0 || outer * inner == 1)
        return vector;
    int64_t length = get_dim(vector, 0).offset;
    Value *column = build_unsqueeze(b, vector, AXIS(1));
    Value *repeated = BUILD(b, OP_EXPAND, column, build_ints(b, INTS(outer, length, inner)));
    return BUILD(b, OP_RESHAPE, repeated, build_ints(b, INTS(outer * length * inner)));
}

static Dim get_axis_stride(const Shape *shape, int axis)
{
    return shape_multiply_dims(shape, axes_from_range(axis + 1, shape->rank));
}

bool reshape_affine(Builder *b, ScaleShift *affine, const Shape *from, const Shape *to)
{
    if (affine->axis == NO_AXIS)
        return true;
    Dim stride = get_axis_stride(from, affine->axis), length = from->dims[affine->axis];
    for (int axis = 0; axis < to->rank; axis++) {
        Dim inner, outer;
        if (!dim_is_const(to->dims[axis]) || to->dims[axis].offset < 1 ||
            !dim_divide_exactly(stride, get_axis_stride(to, axis), &inner) ||
            !dim_is_const(inner) || inner.offset < 1 ||
            !dim_divide_exactly(to->dims[axis], dim_mul(inner, length), &outer))
            continue;
        affine->scale = repeat_vector(b, affine->scale, outer.offset, inner.offset);
        affine->shift = repeat_vector(b, affine->shift, outer.offset, inner.offset);
        affine->axis = axis;
        return true;
    }
    return false;
}

/* One channel axis of the weights spans the channels of all groups. The other spans one group, and
 * the index on the first axis determines which. */
Value *scale_filter(Builder *b, const Node *conv, Value *scale, bool is_output_scale)
{
    Value *weights = conv->in[1];
    int rank = get_rank(weights), groups = conv->attrs->groups;
    int axis = is_output_scale ? get_filter_output_axis(conv) : get_filter_input_axis(conv);
    int other = is_output_scale ? get_filter_input_axis(conv) : get_filter_output_axis(conv);
    if (get_rank(scale) == 0 || groups == 1 || is_output_scale == is_op(conv, OP_CONV))
        return BUILD(b, OP_MUL, weights, align_parameter(b, scale, axis, rank));

    int64_t group_channels = get_dim(weights, axis).offset,
            total_channels = get_dim(weights, other).offset;
    Value *table = BUILD(b, OP_RESHAPE, scale, build_ints(b, INTS(groups, 1, group_channels)));
    table = BUILD(b, OP_EXPAND, table,
                  build_ints(b, INTS(groups, total_channels / groups, group_channels)));
    table = BUILD(b, OP_RESHAPE, table, build_ints(b, INTS(total_channels, group_channels)));
    if (axis < other)
        table = build_transpose(b, table, perm_make_swap(2, 0, 1));
    table = build_unsqueeze(b, table, axes_from_range(0, rank) & ~(AXIS(axis) | AXIS(other)));
    return BUILD(b, OP_MUL, weights, table);
}

/* conv(x, w, c) * s + t = conv(x, w * s, c * s + t), and likewise for matmuls and norms */
static Value *fold_into_producer(Builder *b, Node *node)
{
    ScaleShift affine;
    Value *x = get_affine_operand(node);
    if (!has_single_use(x) || !x->producer || !match_affine(b, node, &affine))
        return NULL;
    Value *result = fold_affine_upstream(b, x, affine, 0);
    require_safe_merge(b, !result || is_accurate_affine(b, node, &affine, ROUNDED_OPERAND));
    return result;
}

/* Returns whether `node` is the last op of a decomposed norm or gated activation. */
static bool is_end_of_pattern(const Node *node)
{
    const Node *producer = get_rewritable_producer(get_affine_operand(node));
    if (get_affine_operand(producer))
        producer = get_rewritable_producer(get_affine_operand(producer));
    if (!producer || !(is_op(producer, OP_MUL) || is_op(producer, OP_DIV)))
        return false;
    return !is_constant(producer->in[0]) && !is_constant(producer->in[1]);
}

enum { STANDALONE, END_OF_PATTERN };

/* conv(x * s + t, w, c) = conv(x, w * s, c + sum(w * t)), and likewise for matmuls */
static Value *fold_into_users(Builder *b, Node *node)
{
    ScaleShift affine;
    if (!get_affine_operand(node) || node->out[0]->use_count == 0 ||
        has_trait(node->out[0]->uses->node, ELEMENTWISE) ||
        is_end_of_pattern(node) != (get_current_rule(b)->argument == END_OF_PATTERN))
        return NULL;
    if ((is_op(node, OP_MUL) || is_op(node, OP_DIV)) && !can_move_scale(b, node))
        return decline(b, "the scale amplifies a shift that could cancel");
    Value *x = match_affine(b, node, &affine);
    if (!x || !fold_affine_downstream(b, node->out[0], x, affine, 0))
        return NULL;
    require_safe_merge(b, is_accurate_affine(b, node, &affine, EXACT_OPERAND));
    return signal_rewritten(b);
}

/* (x * s + t) * u + v = batch_norm(x), in one pass over an image instead of two */
static Value *fuse_batch_norm(Builder *b, Node *node)
{
    Value *intermediate = get_affine_operand(node);
    const Node *inner = has_single_use(intermediate) ? get_rewritable_producer(intermediate) : NULL;
    ScaleShift first, second;
    if (!get_affine_operand(inner) || get_rank(intermediate) < 3 ||
        !dim_is_const(get_dim(intermediate, 1)))
        return NULL;
    Value *x = match_affine(b, inner, &first);
    if (!x || !match_affine(b, node, &second) || !affine_is_along(&first, 1) ||
        !affine_is_along(&second, 1) || (first.axis == NO_AXIS && second.axis == NO_AXIS))
        return NULL;
    /* (x * s) + t adds the shift to a rounded product, in the source as in the result. */
    ShiftOperand operand = first.shift ? EXACT_OPERAND : ROUNDED_OPERAND;
    require_safe_merge(b, is_accurate_affine(b, inner, &first, operand) &&
                              is_accurate_affine(b, node, &second, operand));
    int64_t channels = get_dim(x, 1).offset;
    Value *one = build_scalar(b, x->elem, 1), *zero = build_scalar(b, x->elem, 0);
    second.axis = 0;
    Value *scale = apply_to_factor(b, &second, first.scale ? first.scale : one, 1);
    Value *shift =
        apply_to_bias(b, &second, first.shift ? first.shift : zero, 1, intermediate, operand);
    Value *parameters[] = {x, scale, shift, zero, one};
    for (int i = 1; i < 5; i++)
        parameters[i] = broadcast_parameter(b, parameters[i], channels);
    return build_op(b, OP_BATCH_NORM, ATTRS(.axis = 1), parameters, 5);
}

#define AFFINE_OPS .ops = {OP_ADD, OP_SUB, OP_MUL, OP_DIV, OP_NEG, OP_BATCH_NORM}

static const Rule rules[] = {
    {"fuse-bias-add", "Fold an added constant into the layer before it", fold_into_producer,
     .ops = {OP_ADD, OP_SUB}},
    {"fuse-scale", "Fold a constant factor into the layer before it", fold_into_producer,
     .ops = {OP_MUL, OP_DIV, OP_NEG}},
    {"fuse-batch-norm", "Fold a batch norm into the layer before it", fold_into_producer,
     .ops = {OP_BATCH_NORM}},
    {"fuse-into-next-layer", "Fold a scale or shift into the layers after it", fold_into_users,
     AFFINE_OPS, .argument = STANDALONE},
    {"fuse-gain-into-next-layer",
     "Fold the final scale or shift of a decomposed norm or activation into the next layers",
     fold_into_users, AFFINE_OPS, .argument = END_OF_PATTERN},
    {"form-batch-norm", "Turn a scale and a shift per channel into a batch norm", fuse_batch_norm,
     AFFINE_OPS},
};

const RuleSet fuse_affine_rules = {.name = "fuse-affine", RULES(rules)};
