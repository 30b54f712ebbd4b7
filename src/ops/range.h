/* Runtimes round a float range(start, limit, step) in different ways:
 *
 *                   Type of ceil((limit - start) / step)    Element i
 *     ONNX Runtime  f64                                     element[i - 1] + step
 *     LiteRT        the operands'                           element[i - 1] + step
 *     TensorFlow    the operands'                           start + i * step
 *
 * The core op rounds as ONNX Runtime does. In each function, `operands` holds the three scalars. */
#ifndef NETFOLD_OPS_RANGE_H
#define NETFOLD_OPS_RANGE_H

#include "ops/build.h"

/* Returns whether no operation rounds, so that all runtimes give the same length and elements. */
bool range_is_exact(Value *const *operands);

/* Returns whether the length is provably the same when it is computed in f32 and in f64. */
bool range_has_same_length_in_f32(Value *const *operands);

/* Builds the length as LiteRT and TensorFlow compute it, as a scalar of the operands' type. */
Value *build_rounded_range_length(Builder *b, Value *const *operands);

/* Builds a limit with which the range has at least `length` elements in every runtime. `length` is
 * a non-negative scalar of the operands' type. */
Value *build_covering_limit(Builder *b, Value *const *operands, Value *length);

/* Builds vector[:length] for a scalar `length` of any numeric type. */
Value *build_prefix(Builder *b, Value *vector, Value *length);

#endif
