/* Chains of data-movement nodes, and the cheapest chain for a FactoredTranspose. */
#ifndef NETFOLD_PASSES_LAYOUT_CHAIN_H
#define NETFOLD_PASSES_LAYOUT_CHAIN_H

#include "passes/layout/factored_transpose.h"
#include "rewrite/rule.h"

/* A chain costs STEP_COST per operator, COPY_COST more for each that copies the data, and 1 per
 * axis of each transpose. */
enum { STEP_COST = 100, COPY_COST = 60 };

/* `end` is `start` after `transform` and a reshape. */
typedef struct Chain {
    Value *start, *end;
    FactoredTranspose transform;
    int length;
    int cost;       /* The cost of the nodes that are dead if `end` is replaced. */
    bool is_shared; /* Some nodes have other users. */
} Chain;

/* Returns the empty chain that starts and ends at `end`. */
static inline Chain chain_init(Value *end)
{
    return (Chain){end, end};
}

/* Adds the producer of the chain's start. Returns false, leaving `chain` unchanged, if it
 * cannot. */
bool chain_extend(Chain *chain);

/* A reshape to `operand_shape`, one op, and a reshape to the result. Identity steps are omitted. */
typedef struct TransposePlan {
    OpId op;
    Attrs attrs;
    Shape operand_shape;
    int cost;
} TransposePlan;

/* Finds the cheapest supported plan that applies `transform` to the start of `chain` and yields the
 * shape of its end. Returns false if no single op does. */
bool plan_transpose(Builder *b, const Chain *chain, const FactoredTranspose *transform,
                    TransposePlan *plan);

/* Applies `plan` to `x`, which has the shape of the chain's start. */
Value *build_transpose_plan(Builder *b, const TransposePlan *plan, Value *x, const Shape *result);

/* Parts of movement_rules that other files define. */
extern const RuleSet absorb_movement_rules, hoist_rules;

/* Decomposes a transpose of an unsupported rank into supported reshapes and transposes. */
extern const RuleSet lower_rank_rules;

#endif
