/* The rules that only loops have. */
#ifndef NETFOLD_PASSES_CONTROL_LOOPS_H
#define NETFOLD_PASSES_CONTROL_LOOPS_H

#include "rewrite/rule.h"

extern const RuleSet loop_rules;

/* Gives each unranked loop-carried value its initial rank, if the body preserves that rank. */
Value *infer_carried_ranks(Builder *b, Node *loop);

#endif
