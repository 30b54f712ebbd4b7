/* The parts of fuse_rules. */
#ifndef NETFOLD_PASSES_FUSE_FUSE_H
#define NETFOLD_PASSES_FUSE_FUSE_H

#include "passes/simplify/simplify.h"
#include "rewrite/merge_guard.h"

extern const RuleSet fuse_activation_rules;
extern const RuleSet fuse_softmax_rules;
extern const RuleSet fuse_norm_rules;
extern const RuleSet fuse_affine_rules;
extern const RuleSet fuse_window_rules;
extern const RuleSet fuse_product_rules;
extern const RuleSet fuse_cell_rules;
extern const RuleSet fuse_lookup_rules;

#endif
