/* Quantization that the target has no operator for. */
#include "ops/build_quantization.h"
#include "ops/quantized.h"
#include "passes/decompose/decompose.h"

/* No integer kernel supports computed parameters, or 16-bit data that the target cannot convert, so
 * decomposing them prevents no fusion. */
static Value *expand_quantization(Builder *b, Node *node)
{
    bool has_computed_parameter = false, has_pending_fold = false;
    for (int i = 1; i < node->in_count; i++) {
        const Value *parameter = node->in[i];
        if (!parameter || parameter->constant)
            continue;
        if (parameter->producer && will_fold(parameter->producer))
            has_pending_fold = true;
        else
            has_computed_parameter = true;
    }
    bool has_16_bits = elem_info[get_storage_elem(node)].bits == 16 && !has_pending_fold;
    return (has_computed_parameter || has_16_bits) && has_quantization_arithmetic(node)
               ? build_quantization_arithmetic(b, node)
               : NULL;
}

static const Rule rules[] = {
    {"quantize-in-arithmetic",
     "Write quantization by computed parameters, or to unsupported 16-bit data, in arithmetic",
     expand_quantization, .ops = {OP_QUANTIZE, OP_DEQUANTIZE}},
};

const RuleSet decompose_quantization_rules = {"decompose-quantization", RULE_DECOMPOSE,
                                              RULES(rules)};
