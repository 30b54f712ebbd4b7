#include "pipeline/shared_passes.h"

#include "backend/offload.h"
#include "backend/placement.h"
#include "passes/passes.h"
#include "passes/quantize/quantize.h"

const RuleSet folding_rules = {.parts = PARTS(&fold_rules, &shape_rules, &control_rules)};
const RuleSet optimizing_rules = {
    .parts = PARTS(&quantized_rules, &simplify_rules, &fuse_rules, &movement_rules)};
const RuleSet legalizing_rules = {.parts = PARTS(&decompose_rules, &target_layout_rules)};

static const Pass shared_rules = {
    .rules = SETS(&folding_rules, &optimizing_rules, &legalizing_rules, &while_rules)};

const Pass *const shared_passes[] = {&dead_code_pass,
                                     &shared_rules,
                                     &merge_duplicates_pass,
                                     &infer_dim_constraints_pass,
                                     &prune_branches_pass,
                                     &route_channels_pass,
                                     &solve_layout_pass,
                                     &move_reshapes_pass,
                                     &share_transposed_weights_pass,
                                     &materialize_shapes_pass,
                                     &choose_signs_pass,
                                     &separate_outputs_pass,
                                     &offload_pass,
                                     &unshare_conversions_pass,
                                     &custom_operators_pass,
                                     &halve_weights_pass,
                                     &quantize_weights_pass,
                                     &quantize_activations_pass,
                                     &integer_ports_pass,
                                     NULL};
