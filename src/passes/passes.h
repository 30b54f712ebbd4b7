/* The rules and passes that all routes share. The pipeline arranges them into phases. */
#ifndef NETFOLD_PASSES_PASSES_H
#define NETFOLD_PASSES_PASSES_H

#include "rewrite/rule.h"

/* These three sets also run during canonicalization, because converters often need constant
 * operands. */
extern const RuleSet fold_rules;    /* Constant folding. */
extern const RuleSet shape_rules;   /* Turns known shape arithmetic into symbolic constants. */
extern const RuleSet control_rules; /* Constant conditions; unused captures and results. */

extern const RuleSet
    quantized_rules; /* Must run first, to protect integer kernels from other rules. */
extern const RuleSet simplify_rules;
extern const RuleSet fuse_rules;
extern const RuleSet movement_rules;          /* The normal form of reshapes and transposes. */
extern const RuleSet release_quantized_rules; /* Included in decompose_rules. */
extern const RuleSet decompose_rules;
extern const RuleSet while_rules;         /* For targets without trip counts or scan outputs. */
extern const RuleSet target_layout_rules; /* The target's layouts, between transposes. */

/* Infers bounds on dynamic dimensions from the preconditions of the nodes. The pass data is a bool:
 * whether the source's runtime rejects a window that does not fit, and an out-of-range index even
 * if the result is empty. */
extern const Pass infer_dim_constraints_pass;

extern const Pass merge_duplicates_pass;         /* Equal constants and common subexpressions. */
extern const Pass prune_branches_pass;           /* Resolves an `if` with one invalid branch. */
extern const Pass share_transposed_weights_pass; /* Merges a weight and its transposed copy. */
extern const Pass move_reshapes_pass;            /* Minimizes reshapes by minimum cut. */
extern const Pass solve_layout_pass;             /* Minimizes transposes by minimum cut. */
extern const Pass route_channels_pass;           /* Folds channel permutations into weights. */
extern const Pass choose_signs_pass;             /* Selects u8 or i8 for the integer kernels. */
extern const Pass materialize_shapes_pass;       /* Symbolic constants become arithmetic. */
extern const Pass separate_outputs_pass;         /* Gives each output a distinct producer. */

/* Returns whether any node of `model` has a symbolic constant as an operand. */
bool has_symbolic_constants(const Model *model);

#endif
