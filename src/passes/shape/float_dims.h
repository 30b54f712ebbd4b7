/* Symbolic evaluation of dimensions that a model computes in floating point. */
#ifndef NETFOLD_PASSES_SHAPE_FLOAT_DIMS_H
#define NETFOLD_PASSES_SHAPE_FLOAT_DIMS_H

#include "ir/graph.h"

/* Returns element `index` of the small float tensor `value`, truncated to an integer, or
 * DIM_UNKNOWN. If `assumes_exact` is set, the bounds need not prove that the arithmetic is
 * exact. */
Dim get_truncated_dim(const Value *value, int64_t index, bool assumes_exact);

/* Returns whether the bounds of `size` prove that `elem`, f32 or f64, holds it exactly. */
bool is_exact_in_float(Dim size, ElemType elem);

#endif
