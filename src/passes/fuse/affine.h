/* Affine transforms, x * scale + shift with constants, and their folding into the weights of a
 * layer. */
#ifndef NETFOLD_PASSES_FUSE_AFFINE_H
#define NETFOLD_PASSES_FUSE_AFFINE_H

#include "passes/fuse/fuse.h"

/* Scale and shift are optional. Each is a constant or will fold to one, and is a scalar or a vector
 * along `axis`, which is NO_AXIS if both are scalars. */
typedef struct ScaleShift {
    Value *scale, *shift;
    int axis;
    bool is_increasing; /* The scale is positive. */
    bool is_shared;     /* Other upstream branches receive the transform too. */
} ScaleShift;

/* Maximum number of nodes that a transform is moved across. It also bounds the recursion. */
enum { MAX_AFFINE_DISTANCE = 10 };

/* Converts `affine` from a tensor of shape `from` to the same elements in shape `to`. Returns false
 * unless its axis lies within one axis of `to`. */
bool reshape_affine(Builder *b, ScaleShift *affine, const Shape *from, const Shape *to);

/* Returns the scalar or vector `parameter` as a vector of `length`. */
Value *broadcast_parameter(Builder *b, Value *parameter, int64_t length);

/* Returns the scalar or vector `parameter`, reshaped to broadcast along `axis` at `rank`. */
Value *align_parameter(Builder *b, Value *parameter, int axis, int rank);

/* The next two functions apply a transform to a constant that broadcasts into a tensor of rank
 * `rank`. They decline the current rule unless the merge guard accepts the result. */

/* Returns factor * scale, for weights or a gain. */
Value *apply_to_factor(Builder *b, const ScaleShift *affine, Value *factor, int rank);

/* Returns bias * scale + shift, for the bias of the node that computes `result`. An absent bias is
 * zero, and so is an absent return value. */
Value *apply_to_bias(Builder *b, const ScaleShift *affine, Value *bias, int rank,
                     const Value *result, ShiftOperand operand);

/* Returns whether `affine` varies along no axis other than `axis`. */
static inline bool affine_is_along(const ScaleShift *affine, int axis)
{
    return affine->axis == NO_AXIS || affine->axis == axis;
}

/* Returns `affine` without its shift. */
static inline ScaleShift remove_shift_term(ScaleShift affine)
{
    affine.shift = NULL;
    return affine;
}

/* Returns the weights of `conv` times `scale`, which is per output channel if `is_output_scale` is
 * set, and otherwise per input channel. */
Value *scale_filter(Builder *b, const Node *conv, Value *scale, bool is_output_scale);

/* Returns affine(x), built by changing the constants of the producers of `x` without adding nodes.
 * Returns NULL if that is not possible or if `x` has several uses. */
Value *fold_affine_upstream(Builder *b, Value *x, ScaleShift affine, int distance);

/* Rewrites every user of `old`, which equals affine(x), to read `x` and to apply `affine` in its
 * weights. Returns false if a user cannot. */
bool fold_affine_downstream(Builder *b, const Value *old, Value *x, ScaleShift affine,
                            int distance);

#endif
