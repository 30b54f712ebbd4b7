/* Declarations shared by the rules on quantized groups. */
#ifndef NETFOLD_PASSES_QUANTIZE_GROUP_RULES_H
#define NETFOLD_PASSES_QUANTIZE_GROUP_RULES_H

#include "passes/passes.h"
#include "passes/quantize/builders.h"
#include "rewrite/match.h"

extern const RuleSet integer_movement_rules, quantized_clamp_rules, quantized_scaling_rules;

/* Returns whether the target supports `node` as an integer kernel. */
bool has_integer_kernel(const Builder *b, const Node *node);

/* Evaluates the producer of `result` immediately and returns the constant. For new nodes with small
 * constant operands, where a rule cannot wait for constant folding. */
Value *fold_now(Builder *b, const Value *result);

/* The name and summary of all rules that move an op between a quantize and its dequantize. */
#define MOVE_INTO_INTEGERS_RULE "move-into-integers", "Copy and clamp quantized data as integers"

#endif
