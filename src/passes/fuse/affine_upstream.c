/* Moves an affine transform upstream until it can be folded into constants. Every node on the path
 * is rebuilt, and each function returns the transform applied to that node's result. */
#include "ops/layer.h"
#include "ops/window.h"
#include "passes/fuse/affine.h"
#include "passes/simplify/axis_slice.h"

/* Values with more uses, and concats with more parts, are not searched. */
enum { MAX_BRANCHES = 8 };

/* Returns whether `operand` can be replaced by operand * scale + shift. An absent operand counts as
 * zero. */
static bool can_fold_into_operand(const Builder *b, const Value *operand, const ScaleShift *affine,
                                  int rank)
{
    if (!operand)
        return true;
    if (!can_change_constant(b, operand))
        return false;
    /* The operand must not be broadcast along a second axis. */
    int axis = find_varying_axis(operand, rank);
    int operand_axis = affine->axis - (rank - get_rank(operand));
    return axis == NO_AXIS || affine->axis == NO_AXIS ||
           (operand_axis >= 0 && !dim_is(get_dim(operand, operand_axis), 1));
}

/* Applies `affine` to the per-channel bias of `layer`. The bias may be absent. */
static Value *apply_to_channel_bias(Builder *b, ScaleShift affine, const Node *layer, Dim channels)
{
    affine.axis = 0;
    Value *bias = apply_to_bias(b, &affine, layer->in[2], 1, layer->out[0], ROUNDED_OPERAND);
    return bias ? broadcast_parameter(b, bias, channels.offset) : NULL;
}

static Value *fold_into_conv(Builder *b, const Node *conv, ScaleShift affine)
{
    Value *weights = conv->in[1], *bias = conv->in[2];
    Dim channels = count_output_channels(conv);
    if (!affine_is_along(&affine, get_channel_axis(conv->attrs->layout, get_rank(conv->out[0]))))
        return decline(b, "the constant varies along an axis other than the channel axis");
    if (!dim_is_const(channels) || (bias && !can_change_constant(b, bias)) ||
        (affine.scale && !can_change_constant(b, weights)))
        return decline(b,
                       "the weights or the bias are not constant, or are shared with another node");
    bias = apply_to_channel_bias(b, affine, conv, channels);
    if (affine.scale) {
        weights = scale_filter(b, conv, affine.scale, true);
        require_safe_merge(b, can_merge_factors(b, weights));
    }
    return build_copy(b, conv, NULL, (Value *const[]){conv->in[0], weights, bias})->out[0];
}

/* Returns the axis of operand `side` that maps to result axis `axis`, or SEVERAL_AXES. */
static int get_matmul_operand_axis(const Node *matmul, int side, int axis)
{
    if (axis == NO_AXIS)
        return NO_AXIS;
    int from_end = get_rank(matmul->out[0]) - axis;
    if (get_rank(matmul->in[0]) < 2 || get_rank(matmul->in[1]) < 2 || from_end != 2 - side)
        return SEVERAL_AXES;
    return get_free_axis(matmul, side);
}

static Value *scale_either_operand(Builder *b, const Node *matmul, ScaleShift affine, int distance,
                                   int *side)
{
    int axis = affine.axis;
    for (*side = 1; *side >= 0; --*side) {
        Value *operand = matmul->in[*side];
        affine.axis = get_matmul_operand_axis(matmul, *side, axis);
        if (affine.axis != SEVERAL_AXES && can_change_constant(b, operand))
            return apply_to_factor(b, &affine, operand, get_rank(operand));
    }
    for (*side = 0; *side < 2; ++*side) {
        affine.axis = get_matmul_operand_axis(matmul, *side, axis);
        Value *scaled = affine.axis == SEVERAL_AXES
                            ? NULL
                            : fold_affine_upstream(b, matmul->in[*side], affine, distance);
        if (scaled) {
            require_safe_merge(b, can_scale_activation(b, affine.scale));
            return scaled;
        }
    }
    return NULL;
}

static Value *fold_into_matmul(Builder *b, const Node *matmul, ScaleShift affine, int distance)
{
    int rank = get_rank(matmul->out[0]);
    Value *operands[3] = {matmul->in[0], matmul->in[1], matmul->in[2]};
    if (!can_fold_into_operand(b, operands[2], &affine, rank) ||
        (affine.shift && !affine_is_along(&affine, rank - 1)))
        return NULL;
    if (affine.scale) {
        int side;
        Value *scaled = scale_either_operand(b, matmul, remove_shift_term(affine), distance, &side);
        if (!scaled)
            return NULL;
        operands[side] = scaled;
    }
    operands[2] = apply_to_bias(b, &affine, operands[2], rank, matmul->out[0], ROUNDED_OPERAND);
    Dim columns = rank ? get_dim(matmul->out[0], rank - 1) : DIM_UNKNOWN;
    if (operands[2] && get_rank(operands[2]) == 0 && dim_is_const(columns))
        operands[2] = broadcast_parameter(b, operands[2], columns.offset);
    return build_copy(b, matmul, NULL, operands)->out[0];
}

/* Folds into a layer_norm or rms_norm, whose parameters broadcast. */
static Value *fold_into_norm(Builder *b, const Node *norm, ScaleShift affine)
{
    int rank = get_rank(norm->out[0]);
    Value *operands[3] = {norm->in[0], norm->in[1], norm->in_count > 2 ? norm->in[2] : NULL};
    if ((affine.shift && norm->in_count < 3) ||
        (affine.axis != NO_AXIS && !axes_has(norm->attrs->axes, affine.axis)) ||
        (affine.scale && !can_fold_into_operand(b, operands[1], &affine, rank)) ||
        !can_fold_into_operand(b, operands[2], &affine, rank))
        return NULL;
    Value *gain = operands[1] ? operands[1] : build_scalar(b, norm->out[0]->elem, 1);
    if (affine.scale)
        operands[1] = apply_to_factor(b, &affine, gain, rank);
    Value *bias = operands[2];
    if (!bias && affine.shift && is_constant(gain))
        bias = build_splat(b, gain->elem, gain->shape, 0);
    operands[2] = apply_to_bias(b, &affine, bias, rank, norm->out[0], ROUNDED_OPERAND);
    return build_copy(b, norm, NULL, operands)->out[0];
}

/* Folds into a batch_norm, instance_norm or group_norm, which has a gain and a bias per channel. */
static Value *fold_into_channel_norm(Builder *b, const Node *norm, ScaleShift affine)
{
    const Value *result = norm->out[0];
    int axis = is_op(norm, OP_BATCH_NORM) ? norm->attrs->axis
                                          : get_channel_axis(norm->attrs->layout, get_rank(result));
    if (!affine_is_along(&affine, axis) || !can_change_constant(b, norm->in[1]) ||
        !can_change_constant(b, norm->in[2]) || norm->in[1]->elem != result->elem ||
        norm->in[2]->elem != result->elem)
        return NULL;
    Value **operands = copy_operands(b, norm);
    Dim channels = get_dim(norm->in[1], 0);
    affine.axis = 0;
    operands[1] = apply_to_factor(b, &affine, operands[1], 1);
    operands[2] = apply_to_channel_bias(b, affine, norm, channels);
    return build_copy(b, norm, NULL, operands)->out[0];
}

/* Folds into an embedding table. Its elements undergo the same operations as in the source, so no
 * merge guard is needed. */
static Value *fold_into_embedding(Builder *b, const Node *gather, ScaleShift affine)
{
    Value *table = gather->in[0];
    if (affine.axis != NO_AXIS) {
        affine.axis += get_rank(table) - get_rank(gather->out[0]);
        if (affine.axis <= gather->attrs->axis)
            return NULL;
    }
    if (!can_change_constant(b, table))
        return NULL;
    int rank = get_rank(table);
    if (affine.scale)
        table = BUILD(b, OP_MUL, table, align_parameter(b, affine.scale, affine.axis, rank));
    if (affine.shift)
        table = BUILD(b, OP_ADD, table, align_parameter(b, affine.shift, affine.axis, rank));
    return build_with_operand(b, gather, 0, table);
}

/* (x * c) * s = x * (c * s) */
static Value *fold_into_mul(Builder *b, const Node *mul, ScaleShift affine)
{
    Value *x, *factor;
    int rank = get_rank(mul->out[0]);
    if (affine.shift || !match_constant_operand(mul, &x, &factor) ||
        !can_fold_into_operand(b, factor, &affine, rank))
        return NULL;
    require_safe_merge(b, can_remove_intermediate(b, mul));
    return BUILD(b, OP_MUL, x, apply_to_factor(b, &affine, factor, rank));
}

/* (x + c) * s + t = x * s + (c * s + t) */
static Value *fold_through_add(Builder *b, const Node *add, ScaleShift affine, int distance)
{
    Value *x, *summand;
    int rank = get_rank(add->out[0]);
    if (!match_constant_operand(add, &x, &summand) || !filter_same_type(add, x) ||
        !can_fold_into_operand(b, summand, &affine, rank))
        return NULL;
    if (affine.scale)
        x = fold_affine_upstream(b, x, remove_shift_term(affine), distance);
    if (!x)
        return NULL;
    /* A producer that absorbs a scale multiplies, and so rounds its result. */
    bool is_rounded = affine.scale || match_producer(x, OP_MATMUL);
    return BUILD(b, OP_ADD, x,
                 apply_to_bias(b, &affine, summand, rank, add->out[0],
                               is_rounded ? ROUNDED_OPERAND : EXACT_OPERAND));
}

static Value *slice_parameter(Builder *b, Value *parameter, int64_t start, int64_t end)
{
    return parameter && get_rank(parameter) ? build_slice(b, parameter, 0, start, end) : parameter;
}

static Value *fold_through_concat(Builder *b, const Node *concat, ScaleShift affine, int distance)
{
    Value *parts[MAX_BRANCHES];
    if (concat->in_count > MAX_BRANCHES)
        return NULL;
    for (int i = 0; i < concat->in_count; i++)
        if (!has_single_use(concat->in[i]))
            return NULL;
    int64_t start = 0;
    for (int i = 0; i < concat->in_count; i++) {
        ScaleShift part = affine;
        part.is_shared = true;
        if (affine.axis == concat->attrs->axis) {
            Dim size = get_dim(concat->in[i], affine.axis);
            if (!dim_is_const(size))
                return NULL;
            part.scale = slice_parameter(b, affine.scale, start, start + size.offset);
            part.shift = slice_parameter(b, affine.shift, start, start + size.offset);
            start += size.offset;
        }
        parts[i] = fold_affine_upstream(b, concat->in[i], part, distance);
        if (!parts[i])
            return NULL;
    }
    return build_copy(b, concat, NULL, parts)->out[0];
}

/* Returns a vector with `parameter` on the indices of `slice` and `neutral` on the rest of an
 * axis of `size`. */
static Value *pad_parameter(Builder *b, Value *parameter, const AxisSlice *slice, int64_t size,
                            double neutral)
{
    if (!parameter)
        return NULL;
    int64_t start = slice->start.offset, end = slice->end.offset;
    Value *vector = broadcast_parameter(b, parameter, end - start);
    return BUILD(b, OP_PAD, vector, build_ints(b, INTS(start, size - end)),
                 build_scalar(b, parameter->elem, neutral));
}

/* Transforms one result of a split by transforming its range of the operand. The split stays for
 * its other results, so only one branch may do this. */
static Value *fold_through_split(Builder *b, Value *part, ScaleShift affine, int distance)
{
    AxisSlice slice;
    Value *x = affine.is_shared ? NULL : match_axis_slice(part, &slice);
    if (!x || !axis_slice_is_static(&slice) || !dim_is_const(get_dim(x, slice.axis)) ||
        !affine_is_along(&affine, slice.drops_axis ? NO_AXIS : slice.axis))
        return NULL;
    int64_t size = get_dim(x, slice.axis).offset;
    affine.scale = pad_parameter(b, affine.scale, &slice, size, 1);
    affine.shift = pad_parameter(b, affine.shift, &slice, size, 0);
    affine.axis = slice.axis;
    Value *source = fold_affine_upstream(b, x, affine, distance);
    if (!source)
        return NULL;
    add_replacement(b, x, source);
    return part;
}

/* Returns whether `affine` commutes with `node`. If so, maps it to the axes of the operand. */
static bool commute_upstream(Builder *b, const Node *node, ScaleShift *affine)
{
    int rank = get_rank(node->out[0]);
    if (has_trait(node, RESHAPES))
        return reshape_affine(b, affine, node->out[0]->shape, node->in[0]->shape);
    switch (node->op->id) {
    case OP_TRANSPOSE:
        affine->axis = affine->axis == NO_AXIS ? NO_AXIS : node->attrs->perm.at[affine->axis];
        return true;
    case OP_RELU:
    case OP_LEAKY_RELU:
    case OP_PRELU:
        return affine->is_increasing && !affine->shift;
    case OP_MAX_POOL:
        return affine->is_increasing &&
               affine_is_along(affine, get_channel_axis(node->attrs->layout, rank));
    case OP_AVG_POOL:
        return !(affine->shift && node->attrs->count_pads) &&
               affine_is_along(affine, get_channel_axis(node->attrs->layout, rank));
    case OP_SLICE:
        return affine->axis == NO_AXIS || !axes_has(node->attrs->axes, affine->axis);
    case OP_DEPTH_TO_SPACE:
    case OP_SPACE_TO_DEPTH:
    case OP_GATHER:
        return affine->axis == NO_AXIS;
    default:
        return false;
    }
}

Value *fold_affine_upstream(Builder *b, Value *x, ScaleShift affine, int distance)
{
    const Node *node = get_rewritable_producer(x);
    if (!node || !has_single_use(x) || ++distance > MAX_AFFINE_DISTANCE)
        return NULL;
    if (is_op(node, OP_GATHER) && is_constant(node->in[0]))
        return fold_into_embedding(b, node, affine);
    switch (node->op->id) {
    case OP_CONV:
    case OP_CONV_TRANSPOSE:
        return fold_into_conv(b, node, affine);
    case OP_MATMUL:
        return fold_into_matmul(b, node, affine, distance);
    case OP_LAYER_NORM:
    case OP_RMS_NORM:
        return fold_into_norm(b, node, affine);
    case OP_BATCH_NORM:
    case OP_INSTANCE_NORM:
    case OP_GROUP_NORM:
        return fold_into_channel_norm(b, node, affine);
    case OP_MUL:
        return fold_into_mul(b, node, affine);
    case OP_ADD:
        return fold_through_add(b, node, affine, distance);
    case OP_CONCAT:
        return fold_through_concat(b, node, affine, distance);
    case OP_SPLIT:
    case OP_UNSTACK:
        return fold_through_split(b, x, affine, distance);
    default:
        break;
    }
    if (!commute_upstream(b, node, &affine))
        return NULL;
    Value *operand = fold_affine_upstream(b, node->in[0], affine, distance);
    if (!operand)
        return NULL;
    /* These ops can shrink an element, so the scaled operand may overflow where the result does
     * not. */
    if (affine.scale &&
        (is_op(node, OP_LEAKY_RELU) || is_op(node, OP_PRELU) || is_op(node, OP_AVG_POOL)))
        require_safe_merge(b, can_scale_activation(b, affine.scale));
    return build_with_operand(b, node, 0, operand);
}
