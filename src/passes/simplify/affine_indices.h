/* Matching of integer tensors that are affine functions of their own index. Exporters build them
 * from ranges and use them as gather and scatter indices. */
#ifndef NETFOLD_PASSES_SIMPLIFY_AFFINE_INDICES_H
#define NETFOLD_PASSES_SIMPLIFY_AFFINE_INDICES_H

#include "ops/slice_spec.h"

/* The element at index i is offset + sum(steps[axis] * i[axis]). An axis of size 1 has step 0. */
typedef struct AffineIndices {
    Shape shape;
    Dim offset, steps[MAX_RANK];
} AffineIndices;

/* Returns whether `value` is an affine i32 or i64 tensor that cannot overflow, and fills in
 * `affine`. */
bool match_affine_indices(const Value *value, AffineIndices *affine);

/* Return the minimum and the maximum element of a non-empty tensor, or DIM_UNKNOWN if the sign of a
 * step is unknown. */
Dim affine_indices_get_min(const AffineIndices *affine);
Dim affine_indices_get_max(const AffineIndices *affine);

/* Returns whether `indices`, of a gather_nd or scatter_nd, enumerates a slice of `x` in row-major
 * order. `spec` receives a normalized entry for every indexed axis, which may exceed that axis. */
bool match_slice_coordinates(const Value *x, const Value *indices, SliceSpec *spec);

#endif
