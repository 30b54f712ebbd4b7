/* Matching that the reduction rules share with the fusion of normalizations. */
#ifndef NETFOLD_PASSES_SIMPLIFY_REDUCTIONS_H
#define NETFOLD_PASSES_SIMPLIFY_REDUCTIONS_H

#include "ir/graph.h"

/* Returns x if `value` is x * x or x^2; otherwise NULL. */
Value *match_square(const Value *value);

#endif
