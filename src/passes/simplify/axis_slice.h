/* Normalized single-axis slices with step 1, whichever op selects them: a slice, a split, an
 * unstack or a gather. */
#ifndef NETFOLD_PASSES_SIMPLIFY_AXIS_SLICE_H
#define NETFOLD_PASSES_SIMPLIFY_AXIS_SLICE_H

#include "ops/slice_spec.h"

/* If `value` is x[slice] with step 1 and 0 <= start <= end <= the dimension, fills in `slice` and
 * returns x; otherwise returns NULL. `value` may be NULL. */
Value *match_axis_slice(const Value *value, AxisSlice *slice);

/* Returns x[slice] for such a slice: `x` itself, a slice or a gather. Returns NULL if a bound is
 * dynamic. */
Value *build_axis_slice(Builder *b, Value *x, const AxisSlice *slice);

/* Returns whether the constant `indices` is an increasing arithmetic progression in row-major order
 * whose elements have one sign, and stores its `first` element and its `step`. */
bool match_progression(const Value *indices, int64_t *first, int64_t *step);

#endif
