/* How much the nodes downstream of a value amplify an absolute error in it. */
#ifndef NETFOLD_REWRITE_ERROR_GAIN_H
#define NETFOLD_REWRITE_ERROR_GAIN_H

#include "ir/graph.h"

/* Returns the largest product of constant factors on a path from `value`, at least 1. Returns
 * infinity if element-wise ops lead to a singularity or a discontinuity, such as log or floor.
 * Visits a bounded number of nodes and samples large weights. */
double estimate_error_gain(const Value *value);

/* Returns whether the same search finds a discontinuity, which amplifies a relative error too. */
bool reaches_discontinuity(const Value *value);

#endif
