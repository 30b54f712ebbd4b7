/* Conversions between dimensions or indices and tensors. */
#ifndef NETFOLD_OPS_BUILD_SIZES_H
#define NETFOLD_OPS_BUILD_SIZES_H

#include "ops/build.h"

/* Builds `size` as a scalar. Local symbols are read from the shape of `dim_source`. */
Value *build_dim_scalar(Builder *b, Dim size, Value *dim_source, ElemType elem);
Value *build_axis_size(Builder *b, Value *x, int axis, ElemType elem);

/* Builds shape(x)[first:end] as an i64 vector. */
Value *build_shape_slice(Builder *b, Value *x, int first, int end);

/* Builds range(0, count, 1) in the type of the scalar `count`. */
Value *build_iota(Builder *b, Value *count);

/* Builds the indices 0, 1, ... of `axis` of `x`. */
Value *build_indices(Builder *b, Value *x, int axis, ElemType elem);

/* Reshapes `x` to a vector. */
Value *build_flat(Builder *b, Value *x);

/* Builds a tensor filled with `number`. Local symbols are read from the shape of `dim_source`. */
Value *build_filled(Builder *b, ElemType elem, const Shape *shape, double number,
                    Value *dim_source);

/* Converts integers of any shape and type to an i64 vector. */
Value *build_index_vector(Builder *b, Value *numbers);

/* Returns the elements of a small integer constant. Otherwise fails with NF_UNSUPPORTED and a
 * message that starts with `description`. */
Ints require_ints(Builder *b, const Value *value, const char *description);

/* As require_ints(), for axes. A negative axis counts from the end. */
int require_axis(Builder *b, const Value *value, int rank);
AxisSet require_axes(Builder *b, const Value *value, int rank);
Perm require_perm(Builder *b, const Value *value);

/* Returns whether each dimension of `x` is provably 1 or provably not 1. */
bool has_known_unit_axes(const Value *x);

/* Returns a list attribute with `count` copies of `number`. */
Ints ints_repeat(Builder *b, int count, int64_t number);

#endif
