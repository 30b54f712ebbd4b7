#include "passes/fuse/fuse.h"

#include "passes/passes.h"

/* Recognition comes first, so that it sees a formula before constants move out of it. */
const RuleSet fuse_rules = {
    .name = "fuse",
    .parts = (const RuleSet *const[]){&fuse_activation_rules, &fuse_softmax_rules, &fuse_norm_rules,
                                      &fuse_affine_rules, &fuse_window_rules, &fuse_product_rules,
                                      &fuse_cell_rules, &fuse_lookup_rules, NULL},
};
