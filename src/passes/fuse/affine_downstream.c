/* Moves an affine transform downstream until it can be folded into the weights of all users. Each
 * function receives a user of the transform's result, and the value `x` that the user must read
 * instead. */
#include "ops/layer.h"
#include "ops/window.h"
#include "passes/fuse/affine.h"
#include "rewrite/constant_expression.h"

/* Values with more uses are not searched. */
enum { MAX_USES = 4 };

/* Converting a shift to a bias reads all weights, so their count is limited. */
enum { MAX_SHIFTED_WEIGHTS = 1 << 22 };

static bool can_fold_shift(const Builder *b, const Value *weights, const Value *bias)
{
    return constant_get_count(weights->constant) <= MAX_SHIFTED_WEIGHTS &&
           (!bias || can_change_constant(b, bias));
}

/* Returns `bias`, which may be absent, plus `sums`: the sums of `products`, which are `shift` times
 * the weights of `layer`. The sums are evaluated here, so that the weights are read only once. */
static Value *add_shift_to_bias(Builder *b, const Node *layer, Value *bias, Value *shift,
                                Value *products, Value *sums)
{
    const Value *result = layer->out[0];
    require_safe_merge(b, can_move_shift(b, shift, layer->in[0], EXACT_OPERAND) &&
                              can_distribute_shift(b, products, result));
    sums = evaluate_constant_expression(b, sums);
    require_safe_merge(b, sums && can_move_shift(b, sums, result, EXACT_OPERAND));
    if (!bias)
        return sums;
    Value *merged = BUILD(b, OP_ADD, bias, sums);
    require_safe_merge(b, can_merge_shifts(b, merged, bias, result, ROUNDED_OPERAND));
    return merged;
}

static bool is_unpadded(const Node *conv)
{
    int64_t pads[2 * MAX_RANK];
    return window_get_pads(conv, pads) && ints_are_all((Ints){pads, 2 * get_spatial_rank(conv)}, 0);
}

static bool fold_into_conv(Builder *b, const Node *conv, Value *x, ScaleShift affine)
{
    Value *weights = conv->in[1], *bias = conv->in[2];
    if (!affine_is_along(&affine, get_channel_axis(conv->attrs->layout, get_rank(x))) ||
        !can_change_constant(b, weights))
        return false;
    if (affine.shift) {
        if (!is_op(conv, OP_CONV) || !is_unpadded(conv) || !can_fold_shift(b, weights, bias))
            return decline(b, "folding a shift requires an unpadded conv with small weights and a "
                              "modifiable bias");
        AxisSet summed =
            axes_from_range(0, get_rank(weights)) & ~AXIS(get_filter_output_axis(conv));
        Value *products = scale_filter(b, conv, affine.shift, false);
        Value *added = BUILD_WITH(b, OP_REDUCE_SUM, ATTRS(.axes = summed), products);
        bias = add_shift_to_bias(b, conv, bias, affine.shift, products, added);
    }
    if (affine.scale) {
        weights = scale_filter(b, conv, affine.scale, false);
        require_safe_merge(b, can_merge_factors(b, weights));
    }
    add_replacement(b, conv->out[0],
                    build_copy(b, conv, NULL, (Value *const[]){x, weights, bias})->out[0]);
    return true;
}

/* matmul(x + t, w) = matmul(x, w) + matmul(t, w). The second term is added to the bias, or to the
 * constant of the following add if the target has no bias operand. */
static bool fold_shift_into_matmul(Builder *b, const Node *matmul, Value **operands, Value *shift)
{
    Value *weights = matmul->in[1];
    if (get_rank(weights) != 2 || !can_fold_shift(b, weights, matmul->in[2]))
        return false;
    Value *row =
        broadcast_parameter(b, shift, get_dim(weights, get_contracted_axis(matmul, 1)).offset);
    Value *products =
        BUILD(b, OP_MUL, weights, align_parameter(b, shift, get_contracted_axis(matmul, 1), 2));
    Value *added =
        BUILD_WITH(b, OP_MATMUL, ATTRS(.transpose_b = matmul->attrs->transpose_b), row, weights);

    const Node *add = get_rewritable_user(matmul->out[0]);
    Value *bias = add && is_op(add, OP_ADD) ? get_other_operand(add, matmul->out[0]) : NULL;
    if (!operands[2] && can_change_constant(b, bias) &&
        find_varying_axis(bias, get_rank(add->out[0])) == get_rank(add->out[0]) - 1) {
        Value *product = build_copy(b, matmul, NULL, operands)->out[0];
        bias = add_shift_to_bias(b, matmul, bias, shift, products, added);
        add_replacement(b, add->out[0], BUILD(b, OP_ADD, product, bias));
        return true;
    }
    operands[2] = add_shift_to_bias(b, matmul, operands[2], shift, products, added);
    add_replacement(b, matmul->out[0], build_copy(b, matmul, NULL, operands)->out[0]);
    return true;
}

/* Moves the scale to the other operand: into its constant, or further upstream. */
static bool fold_into_matmul(Builder *b, const Node *matmul, int side, Value *x, ScaleShift affine,
                             int distance)
{
    Value *operands[3] = {matmul->in[0], matmul->in[1], matmul->in[2]};
    Value *other = operands[1 - side];
    if (!affine_is_along(&affine, get_contracted_axis(matmul, side)) ||
        (affine.shift && (side != 0 || !is_constant(other))))
        return false;
    operands[side] = x;
    if (affine.scale) {
        ScaleShift scale = remove_shift_term(affine);
        scale.axis = affine.axis == NO_AXIS ? NO_AXIS : get_contracted_axis(matmul, 1 - side);
        bool has_weights = can_change_constant(b, other);
        operands[1 - side] = has_weights ? apply_to_factor(b, &scale, other, get_rank(other))
                                         : fold_affine_upstream(b, other, scale, distance);
        if (!operands[1 - side])
            return false;
        require_safe_merge(b, has_weights || can_scale_activation(b, scale.scale));
    }
    if (affine.shift)
        return fold_shift_into_matmul(b, matmul, operands, affine.shift);
    add_replacement(b, matmul->out[0], build_copy(b, matmul, NULL, operands)->out[0]);
    return true;
}

/* Returns whether `affine` commutes with `node`. If so, maps it to the axes of the result. */
static bool commute_downstream(Builder *b, const Node *node, ScaleShift *affine)
{
    if (has_trait(node, RESHAPES))
        return value_is_typed(node->out[0]) &&
               reshape_affine(b, affine, node->in[0]->shape, node->out[0]->shape);
    if (is_op(node, OP_TRANSPOSE)) {
        if (affine->axis != NO_AXIS)
            affine->axis = perm_invert(node->attrs->perm).at[affine->axis];
        return true;
    }
    if (!is_op(node, OP_REDUCE_MEAN))
        return false;
    if (affine->axis == NO_AXIS)
        return true;
    AxisSet reduced = node->attrs->axes;
    bool varies = axes_has(reduced, affine->axis);
    affine->axis -=
        node->attrs->keep_dims ? 0 : axes_count(reduced & axes_from_range(0, affine->axis));
    return !varies;
}

static bool fold_into_user(Builder *b, const Use *use, Value *x, ScaleShift affine, int distance)
{
    const Node *user = use->node;
    if (user->quant_mode != QUANT_NONE)
        return false;
    if (is_op(user, OP_MATMUL))
        return use->index < 2 && fold_into_matmul(b, user, use->index, x, affine, distance);
    if (use->index != 0)
        return false;
    if (is_op(user, OP_CONV) || is_op(user, OP_CONV_TRANSPOSE))
        return fold_into_conv(b, user, x, affine);
    return commute_downstream(b, user, &affine) &&
           fold_affine_downstream(b, user->out[0], build_with_operand(b, user, 0, x), affine,
                                  distance);
}

bool fold_affine_downstream(Builder *b, const Value *old, Value *x, ScaleShift affine, int distance)
{
    if (old->use_count > MAX_USES || ++distance > MAX_AFFINE_DISTANCE)
        return false;
    /* Two branches could rejoin in one matmul, which cannot be rebuilt twice. Requiring constant
     * weights in each user excludes that. */
    if (old->use_count > 1) {
        FOR_USES (use, old)
            if (use->node->in_count < 2 || !is_constant(use->node->in[1]) ||
                has_trait(use->node, RESHAPES))
                return false;
    }
    FOR_USES (use, old)
        if (!fold_into_user(b, use, x, affine, distance))
            return false;
    return old->use_count > 0;
}
