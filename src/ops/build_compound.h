/* Operators that several formats have and the core lacks, built from core ops. */
#ifndef NETFOLD_OPS_BUILD_COMPOUND_H
#define NETFOLD_OPS_BUILD_COMPOUND_H

#include "ops/build.h"

/* Row i of the result combines the rows of `x` whose id is i; rows with a negative id are dropped.
 * If `count` is NULL, `ids` must be a sorted vector, and the row count is its last element plus
 * 1. */
Value *build_segment_reduce(Builder *b, Combine combine, Value *x, Value *ids, Value *count);

/* Builds a tensor of shape `sizes` with `values` at `indices`, and `default_value` elsewhere. */
Value *build_sparse_to_dense(Builder *b, Value *indices, Value *values, Value *sizes,
                             Value *default_value);

/* Builds square matrices with the last axis of `diagonals` on their diagonal. */
Value *build_diagonal_matrices(Builder *b, Value *diagonals, Value *default_value);

/* Replaces the main diagonals of `matrices`. */
Value *build_set_diagonal(Builder *b, Value *matrices, Value *diagonals);

/* Counts, as i32, the f32 `boundaries` that are not greater than each element of `x`. */
Value *build_bucketize(Builder *b, Value *x, const void *boundaries, size_t count);

/* Resolves the entry -1 in the i64 vector `sizes` to the remainder of `axis` of `x`. */
Value *build_split_sizes(Builder *b, Value *x, int axis, Value *sizes);

/* Pads the last axis of `x` with zeros, up to the dimension in the vector `length`. */
Value *build_pad_to_length(Builder *b, Value *x, Value *length);

/* Builds the broadcast of two shape vectors. */
Value *build_broadcast_shape(Builder *b, Value *first, Value *second);

#endif
