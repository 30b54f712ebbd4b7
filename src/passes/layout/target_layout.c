/* Converts convolutions, pools and other ops with a layout attribute to the target's layout. The
 * layout solver removes the transposes that this inserts. */
#include "ops/axis_map.h"
#include "ops/window.h"
#include "passes/layout/chain.h"
#include "passes/passes.h"
#include "rewrite/match.h"

/* Rebuilds the quantize, dequantize or activation `node` on its `transposed` operand. */
static Value *apply_transposed(Builder *b, const Node *node, Value *transposed, Perm perm)
{
    AxisMap map = {0};
    get_axis_map(node, &map);
    Value *operands[3] = {transposed};
    for (int i = 1; i < node->in_count; i++)
        operands[i] =
            is_mapped_operand(node, i) ? build_transpose(b, node->in[i], perm) : node->in[i];
    Attrs attrs = attrs_replace_axes(node, perm_map_axes(perm, map.active));
    return build_copy(b, node, &attrs, operands)->out[0];
}

/* Transposes operand `index` before its dequantize if it is a constant or feeds an integer
 * kernel. */
static Value *transpose_operand(Builder *b, const Node *node, int index, Perm perm)
{
    Value *x = node->in[index];
    const Node *source = x->producer;
    bool on_integers = source && is_op(source, OP_DEQUANTIZE) &&
                       (node->quant_mode != QUANT_NONE || is_constant(source->in[0]));
    if (!on_integers || perm_is_identity(perm))
        return build_transpose(b, x, perm);
    return apply_transposed(b, source, build_transpose(b, source->in[0], perm), perm);
}

static bool is_activation(const Node *node)
{
    return node && has_trait(node, ELEMENTWISE) && (node->in_count == 1 || is_op(node, OP_CLIP));
}

/* Replaces the result of `node` by the inverse transpose of `transposed`, which is placed after the
 * quantize of an integer kernel. */
static Value *restore_result_layout(Builder *b, const Node *node, Value *transposed, Perm perm)
{
    Value *result = node->out[0];
    const Node *activation =
        is_activation(get_single_user(result)) ? get_single_user(result) : NULL;
    Value *last = activation ? activation->out[0] : result;
    const Node *quantize = get_single_user(last);
    if (node->quant_mode != QUANT_INTEGER || !quantize || !is_op(quantize, OP_QUANTIZE) ||
        quantize->in[0] != last || perm_is_identity(perm))
        return build_transpose(b, transposed, perm_invert(perm));

    if (activation)
        transposed = apply_transposed(b, activation, transposed, perm);
    transposed = apply_transposed(b, quantize, transposed, perm);
    add_replacement(b, quantize->out[0], build_transpose(b, transposed, perm_invert(perm)));
    return signal_rewritten(b);
}

/* f(x, w) = transpose(f'(transpose(x, p), transpose(w, q)), inverse of p) */
static Value *convert_to_target_layout(Builder *b, Node *node)
{
    if (!(node->op->attrs & ATTR_BIT(LAYOUT)))
        return NULL;
    const Target *target = get_target(b);
    int rank = get_rank(node->in[0]);
    bool has_filter = node->op->attrs & ATTR_BIT(FILTER);
    Attrs attrs = *node->attrs;
    attrs.layout = target->layout;
    if (has_filter)
        attrs.filter = target->get_filter_order ? target->get_filter_order(target, node)
                                                : perm_make_identity(rank);
    if (attrs.layout == node->attrs->layout && perm_is_equal(attrs.filter, node->attrs->filter))
        return NULL;

    Value **operands = copy_operands(b, node);
    Perm perm = get_layout_perm(node->attrs->layout, attrs.layout, rank);
    operands[0] = transpose_operand(b, node, 0, perm);
    if (has_filter) {
        Perm reorder = perm_compose(perm_invert(node->attrs->filter), attrs.filter);
        operands[1] = transpose_operand(b, node, 1, reorder);
    }
    return restore_result_layout(b, node, build_copy(b, node, &attrs, operands)->out[0], perm);
}

static const Rule rules[] = {
    {"take-target-layout", "Give convolutions and pools the target's layout, between transposes",
     convert_to_target_layout, .flags = KEEPS_QUANTIZED},
};

const RuleSet target_layout_rules = {"target-layout", RULE_LOWER, RULES(rules),
                                     .parts = (const RuleSet *const[]){&lower_rank_rules, NULL}};
