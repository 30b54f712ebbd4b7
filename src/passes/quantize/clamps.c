/* Rules for a clamp followed by a quantize, which also saturates. */
#include "ops/clamp.h"
#include "passes/quantize/group_rules.h"

/* A clamp followed by a quantize. */
typedef struct QuantizedClamp {
    const Node *quantize;
    QuantParams params;
    int64_t low, high; /* The bounds, as levels. */
} QuantizedClamp;

/* Returns whether `node` is such a clamp. In a same-format conversion, a clamp that is a separate
 * kernel does not match, to preserve its rounding. */
static bool match_quantized_clamp(const Builder *b, const Node *node, QuantizedClamp *match)
{
    Clamp clamp;
    const Node *quantize = find_quantize(node->out[0]);
    bool is_kernel = node->quant_mode != QUANT_NONE && find_dequantize(node->in[0]);
    if (!quantize || !match_clip(node, &clamp) || clamp.x->elem != ELEM_F32 ||
        (is_kernel && get_target(b)->keeps_foreign) || !(get_quant_scale(quantize, 0) > 0))
        return false;
    QuantParams params = get_quant_params(quantize);
    *match = (QuantizedClamp){quantize, params, quantize_number(params, clamp.low),
                              quantize_number(params, clamp.high)};
    return true;
}

/* quantize(clip(x, low, high)) = quantize(x), if both bounds saturate */
static Value *drop_saturated_clamp(Builder *b, Node *node)
{
    QuantizedClamp clamp;
    if (!match_quantized_clamp(b, node, &clamp))
        return NULL;
    if (clamp.low != elem_get_min(clamp.params.type) ||
        clamp.high != elem_get_max(clamp.params.type))
        return decline(b, "the range of the quantize is wider than the bounds of the clamp");
    return node->in[0];
}

/* quantize(clip(x, low, high)) = clip(quantize(x), quantize(low), quantize(high)), which moves the
 * clamp out of a kernel that cannot fuse it. */
static Value *move_clamp_into_integers(Builder *b, Node *node)
{
    const Target *target = get_target(b);
    const Node *kernel = node->in[0]->producer;
    QuantizedClamp clamp;
    if (!match_quantized_clamp(b, node, &clamp) || !kernel || kernel->quant_mode != QUANT_INTEGER ||
        !target->can_fuse_activation || !elem_is_computable(clamp.params.type) ||
        (target->can_fuse_activation(target, kernel) && target_supports_node(b, node)))
        return NULL;
    Value *operands[] = {build_with_operand(b, clamp.quantize, 0, node->in[0]),
                         build_int(b, clamp.params.type, clamp.low),
                         build_int(b, clamp.params.type, clamp.high)};
    if (target_supports_op(b, OP_CLIP, NULL, operands, COUNT_OF(operands)))
        add_replacement(b, clamp.quantize->out[0],
                        build_op(b, OP_CLIP, NULL, operands, COUNT_OF(operands)));
    else /* The clamp becomes a separate group. */
        add_replacement(b, node->in[0],
                        build_quant_op(b, OP_DEQUANTIZE, operands[0], clamp.params));
    return signal_rewritten(b);
}

/* quantize(clip(dequantize(quantize(x)))) = quantize(clip(x)) if all three have equal parameters,
 * which lets the kernel that produces x fuse the clamp. */
static Value *fuse_quantized_clamp(Builder *b, Node *node)
{
    const Target *target = get_target(b);
    const Node *source = has_single_use(node->in[0]) ? find_dequantize(node->in[0]) : NULL;
    const Node *first = source && has_single_use(source->in[0]) ? source->in[0]->producer : NULL;
    const Node *last = find_quantize(node->out[0]);
    if (!is_constant_clamp(node) || !first || !last || !is_op(first, OP_QUANTIZE) ||
        find_quantize(first->in[0]) != first || !has_same_quantization(first, source) ||
        !has_same_quantization(first, last))
        return NULL;
    const Node *kernel = first->in[0]->producer;
    if (!kernel || kernel->quant_mode != QUANT_INTEGER ||
        !target_can_fuse_activation(target, kernel))
        return NULL;
    Value *clamped = build_with_operand(b, node, 0, first->in[0]);
    clamped->producer->quant_mode = QUANT_INTEGER;
    if (!target_supports_node(b, clamped->producer))
        return NULL;
    add_replacement(b, last->out[0], build_with_operand(b, first, 0, clamped));
    return signal_rewritten(b);
}

static const Rule rules[] = {
    {"drop-saturated-clamp", "Drop a clamp whose bounds the following quantize already enforces",
     drop_saturated_clamp, .ops = {OP_RELU, OP_CLIP}, .flags = KEEPS_QUANTIZED},
    {"fuse-quantized-clamp", "Let an integer kernel apply the clamp that follows its quantize",
     fuse_quantized_clamp, .ops = {OP_RELU, OP_CLIP}, .flags = KEEPS_QUANTIZED},
    {MOVE_INTO_INTEGERS_RULE, move_clamp_into_integers, .ops = {OP_RELU, OP_CLIP},
     .flags = KEEPS_QUANTIZED},
};

const RuleSet quantized_clamp_rules = {.kind = RULE_OPTIMIZE, RULES(rules)};
