/* The rule sets and passes that do not depend on a format or a target. */
#ifndef NETFOLD_PIPELINE_SHARED_PASSES_H
#define NETFOLD_PIPELINE_SHARED_PASSES_H

#include "rewrite/phase.h"

/* These build NULL-terminated lists of rule sets and passes. */
#define PARTS(...) ((const RuleSet *const[]){__VA_ARGS__, NULL})
#define SETS(...) (&(const RuleSet){.parts = PARTS(__VA_ARGS__)})
#define PASSES(...) ((const Pass *const[]){__VA_ARGS__, NULL})

/* The rules on which import rules depend: they fold constants, dimensions and branches. */
extern const RuleSet folding_rules;

/* The rules that make a graph cheaper, and those that make it legal for its target. */
extern const RuleSet optimizing_rules, legalizing_rules;

/* A NULL-terminated list of all target-independent passes, for the catalog. */
extern const Pass *const shared_passes[];

#endif
