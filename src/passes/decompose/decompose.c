/* The order in which the decompositions are tried. */
#include "passes/decompose/decompose.h"

static const RuleSet *const parts[] = {
    &release_quantized_rules,       &decompose_shift_rules,
    &decompose_type_rules,          &half_weight_rules,
    &decompose_function_rules,      &decompose_integer_rules,
    &decompose_quantization_rules,  &decompose_reduction_rules,
    &decompose_norm_rules,          &decompose_matmul_rules,
    &decompose_conv_rules,          &decompose_pool_rules,
    &decompose_resize_rules,        &decompose_sampling_rules,
    &decompose_movement_rules,      &decompose_index_rules,
    &decompose_rank_rules,          &decompose_recurrent_rules,
    &decompose_small_runtime_rules, NULL,
};

const RuleSet decompose_rules = {"decompose", RULE_DECOMPOSE, .parts = parts};
