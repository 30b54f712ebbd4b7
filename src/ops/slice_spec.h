/* The symbolic representation of a slice, with its matching, composition and building. */
#ifndef NETFOLD_OPS_SLICE_SPEC_H
#define NETFOLD_OPS_SLICE_SPEC_H

#include "ops/build.h"

/* x[start:end:step] along `axis`. As in the slice op, a negative bound counts from the end, and
 * bounds are clamped.
 *
 * A slice is *normalized* if `start` is its first index and `end` is its last index plus the sign
 * of `step`. So a normalized backward slice that includes index 0 has the end -1. */
typedef struct AxisSlice {
    int axis;
    Dim start, end, step;
    bool drops_axis; /* It selects one index, and the result lacks the axis. */
} AxisSlice;

/* A slice of several axes, none of which is dropped. */
typedef struct SliceSpec {
    AxisSet axes;
    AxisSlice at[MAX_RANK]; /* Indexed by axis. Only the entries of `axes` are valid. */
} SliceSpec;

static inline AxisSlice axis_slice_from_ints(int axis, int64_t start, int64_t end, int64_t step)
{
    return (AxisSlice){axis, dim_from_int(start), dim_from_int(end), dim_from_int(step)};
}

/* Returns whether both bounds of `slice` are constants. */
static inline bool axis_slice_is_static(const AxisSlice *slice)
{
    return dim_is_const(slice->start) && dim_is_const(slice->end);
}

/* Returns whether the normalized forward `slice` spans all of its axis of `x`. */
static inline bool axis_slice_is_full(const AxisSlice *slice, const Value *x)
{
    return dim_is(slice->start, 0) && dim_is_equal(slice->end, get_dim(x, slice->axis));
}

/* Returns entry `index` of the parameters of the slice op `node`, which applies to `axis`. */
AxisSlice axis_slice_from_node(const Node *node, int axis, int index);

/* Returns the number of elements that `slice` selects from an axis of `size`, and stores the first
 * index in `first`, which is meaningless if the count is 0. With a negative step, a start before
 * the axis selects its first element, as in ONNX. Both results are DIM_UNKNOWN unless the signs of
 * the bounds and the step are known. */
Dim axis_slice_resolve(const AxisSlice *slice, Dim size, Dim *first);

/* Returns the normalized slice that equals `inner` followed by `outer`. Both must be normalized and
 * have constant steps. The resulting step is DIM_UNKNOWN if it overflows. */
AxisSlice axis_slice_compose(const AxisSlice *inner, const AxisSlice *outer);

/* Sets the entry of `spec` for slice.axis. */
static inline void slice_spec_set(SliceSpec *spec, AxisSlice slice)
{
    spec->axes |= AXIS(slice.axis);
    spec->at[slice.axis] = slice;
}

/* Stores the axes that the slice op `node` may change in `spec`. Returns whether their parameters
 * are all global, which slice_spec_build() requires. */
bool slice_spec_match(const Node *node, SliceSpec *spec);

/* Extends `inner`, a slice of a tensor of `shape`, by the slice `outer` of its result. On the axes
 * of both, all parameters must be constants. Returns false, with `inner` invalid, if the composed
 * bounds would depend on a dynamic dimension. */
bool slice_spec_compose(SliceSpec *inner, const SliceSpec *outer, const Shape *shape);

/* Returns x[spec], which is `x` itself if `spec` has no axes. */
Value *slice_spec_build(Builder *b, Value *x, const SliceSpec *spec);

#endif
