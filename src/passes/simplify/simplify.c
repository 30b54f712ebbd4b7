#include "passes/simplify/simplify.h"

#include "passes/passes.h"

const RuleSet simplify_rules = {
    .name = "simplify",
    .parts = (const RuleSet *const[]){&simplify_no_op_rules, &simplify_arithmetic_rules,
                                      &simplify_clamp_rules, &simplify_logic_rules,
                                      &simplify_broadcast_rules, &simplify_slice_rules,
                                      &simplify_index_rules, &simplify_split_rules,
                                      &simplify_concat_rules, &simplify_gather_rules,
                                      &simplify_scatter_rules, &simplify_reduce_rules, NULL},
};
