/* Folds data movement into an adjacent layer at no cost: as a transpose flag of a matmul, or as a
 * permutation of the channels in its weights. */
#include "ops/axis_map.h"
#include "passes/layout/chain.h"
#include "passes/layout/channel_order.h"
#include "rewrite/match.h"

/* Flags */

static bool swaps_last_axes(const Node *transpose)
{
    int rank = transpose ? transpose->attrs->perm.rank : 0;
    return rank >= 2 &&
           perm_is_equal(transpose->attrs->perm, perm_make_swap(rank, rank - 2, rank - 1));
}

/* matmul(transpose(a), b) = matmul(a, b) with the flag toggled, and likewise for b. */
static Value *fold_transpose_into_matmul(Builder *b, Node *node)
{
    for (int side = 0; side < 2; side++) {
        const Node *transpose = match_producer(node->in[side], OP_TRANSPOSE);
        if (!swaps_last_axes(transpose))
            continue;
        Value *operands[] = {node->in[0], node->in[1], node->in[2]};
        operands[side] = transpose->in[0];
        Attrs attrs = *node->attrs;
        attrs.transpose_a ^= side == 0;
        attrs.transpose_b ^= side == 1;
        if (target_supports_op(b, OP_MATMUL, &attrs, operands, COUNT_OF(operands)))
            return build_copy(b, node, &attrs, operands)->out[0];
    }
    return NULL;
}

/* transpose(a b) = transpose(b) transpose(a). Runtimes pack constant weights only on the right. */
static Value *swap_matmul_operands(Builder *b, Node *node)
{
    const Node *matmul = match_single_use_producer(node->in[0], OP_MATMUL);
    if (!matmul || !swaps_last_axes(node) || matmul->in[2] || is_constant(matmul->in[1]) ||
        get_rank(matmul->in[0]) < 2 || get_rank(matmul->in[1]) < 2)
        return NULL;
    Attrs attrs = {.transpose_a = !matmul->attrs->transpose_b,
                   .transpose_b = !matmul->attrs->transpose_a};
    return BUILD_WITH(b, OP_MATMUL, &attrs, matmul->in[1], matmul->in[0]);
}

/* Channel orders */

/* Splits `transform` into `reorder`, a permutation within `axis` of its operand, and the `rest`.
 * Returns false if that permutation is the identity or is not static. */
static bool extract_axis_reorder(const FactoredTranspose *transform, const Shape *operand, int axis,
                                 AxisReorder *reorder, FactoredTranspose *rest)
{
    AxisFactors factored;
    if (!factor_axis(transform, operand, axis, &factored))
        return false;
    *reorder = (AxisReorder){shape_remove_axes(&factored.factors, ~factored.of_axis),
                             perm_restrict(factored.perm, factored.of_axis)};
    if (perm_is_identity(reorder->perm) || !shape_is_static(&reorder->factors))
        return false;
    Perm first_step = perm_make_identity(factored.perm.rank);
    int first = axes_find_next(factored.of_axis, 0);
    for (int i = 0; i < reorder->perm.rank; i++)
        first_step.at[first + i] = (uint8_t)(first + reorder->perm.at[i]);
    Shape reordered = shape_permute(&factored.factors, first_step);
    *rest = factor_transpose(&reordered, perm_compose(perm_invert(first_step), factored.perm));
    return true;
}

/* Elementwise nodes with scalar parameters between a layer and a chain, in reverse order. */
typedef struct ElementwiseChain {
    const Node *nodes[3];
    int count;
} ElementwiseChain;

static bool is_uniform_elementwise(const Node *node)
{
    if (!node ||
        !(has_trait(node, ELEMENTWISE) || is_op(node, OP_QUANTIZE) || is_op(node, OP_DEQUANTIZE)))
        return false;
    for (int i = 1; i < node->in_count; i++)
        if (node->in[i] && get_rank(node->in[i]) > 0)
            return false;
    return true;
}

/* Returns the operand of the elementwise chain that produces `value`, or NULL if any value on that
 * path has another use. */
static Value *skip_elementwise_producers(Value *value, ElementwiseChain *elementwise)
{
    elementwise->count = 0;
    while (has_single_use(value) && elementwise->count < (int)COUNT_OF(elementwise->nodes) &&
           is_uniform_elementwise(value->producer)) {
        elementwise->nodes[elementwise->count++] = value->producer;
        value = value->producer->in[0];
    }
    return has_single_use(value) ? value : NULL;
}

static Value *build_elementwise_chain(Builder *b, const ElementwiseChain *elementwise, Value *x)
{
    for (int i = elementwise->count; i--;)
        x = build_with_operand(b, elementwise->nodes[i], 0, x);
    return x;
}

/* layer(shuffle(x), w) = layer(x, unshuffle(w)), as for flattening an image into a dense layer. */
static Value *reorder_input_channels(Builder *b, Node *node)
{
    ElementwiseChain elementwise;
    Value *end = skip_elementwise_producers(node->in[0], &elementwise);
    ChannelAxes channels;
    if (!end || !end->producer || !has_trait(end->producer, MOVES_DATA) ||
        !match_dense_layer(b, node, &channels))
        return NULL;
    for (Chain chain = chain_init(end); chain_extend(&chain);) {
        FactoredTranspose inverse = factored_invert(&chain.transform), rest;
        AxisReorder reorder;
        if (!extract_axis_reorder(&inverse, end->shape, channels.input, &reorder, &rest))
            continue;
        rest = factored_invert(&rest);
        TransposePlan plan;
        if (!plan_transpose(b, &chain, &rest, &plan) || plan.cost > chain.cost - COPY_COST)
            continue;
        Value *x = build_elementwise_chain(b, &elementwise,
                                           build_transpose_plan(b, &plan, chain.start, end->shape));
        Value *weights = reorder_weights(b, node->in[1], channels.weights_input, &reorder);
        return build_copy(b, node, NULL, (Value *[]){x, weights, node->in[2]})->out[0];
    }
    return NULL;
}

/* shuffle(layer(x, w, bias)) = layer(x, shuffle(w), shuffle(bias)), as for a pixel shuffle. */
static Value *reorder_output_channels(Builder *b, Node *node)
{
    Chain chain = chain_init(node->out[0]);
    while (chain_extend(&chain))
        continue;
    ElementwiseChain elementwise;
    const Value *result = factored_is_identity(&chain.transform)
                              ? NULL
                              : skip_elementwise_producers(chain.start, &elementwise);
    const Node *layer = result && !chain.is_shared ? result->producer : NULL;
    ChannelAxes channels;
    AxisReorder reorder;
    FactoredTranspose rest;
    TransposePlan plan;
    if (!match_dense_layer(b, layer, &channels) || !can_reorder(b, layer->in[2]) ||
        !extract_axis_reorder(&chain.transform, result->shape, channels.output, &reorder, &rest) ||
        !plan_transpose(b, &chain, &rest, &plan) || plan.cost > chain.cost - COPY_COST)
        return NULL;
    Value *weights = reorder_weights(b, layer->in[1], channels.weights_output, &reorder);
    Value *bias = layer->in[2];
    if (bias)
        bias = reorder_weights(b, bias, get_rank(bias) - 1, &reorder);
    Value *x = build_copy(b, layer, NULL, (Value *[]){layer->in[0], weights, bias})->out[0];
    return build_transpose_plan(b, &plan, build_elementwise_chain(b, &elementwise, x),
                                node->out[0]->shape);
}

static const Rule rules[] = {
    {"transpose-by-flag", "Fold the transpose of an operand into a matmul's flags",
     fold_transpose_into_matmul, .ops = {OP_MATMUL}},
    {"swap-factors", "Transpose a matrix product by swapping its operands", swap_matmul_operands,
     .ops = {OP_TRANSPOSE}},
    {"reorder-input-channels", "Fold a shuffle of a layer's input channels into its weights",
     reorder_input_channels, .ops = {OP_MATMUL, OP_CONV}, .flags = KEEPS_QUANTIZED},
    {"reorder-output-channels", "Fold a shuffle of a layer's output channels into its weights",
     reorder_output_channels, .ops = {OP_TRANSPOSE, OP_DEPTH_TO_SPACE, OP_SPACE_TO_DEPTH},
     .traits = RESHAPES},
};

const RuleSet absorb_movement_rules = {"movement-into-layers", RULE_OPTIMIZE, RULES(rules)};
