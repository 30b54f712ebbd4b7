/* The range of a value's elements. Non-negative indices and small i64 values allow simpler
 * kernels. */
#ifndef NETFOLD_OPS_BOUNDS_H
#define NETFOLD_OPS_BOUNDS_H

#include "ir/graph.h"

typedef struct Bounds {
    double low, high;
} Bounds;

/* Returns bounds on the elements of `value` other than NaN, from a bounded search of its
 * producers. */
Bounds infer_bounds(const Value *value);

#endif
