/* Building slices from the more general forms of the file formats. The bounds are integer vectors,
 * and may be computed. */
#ifndef NETFOLD_OPS_BUILD_SLICES_H
#define NETFOLD_OPS_BUILD_SLICES_H

#include "ops/build.h"

/* NumPy's indexing. Bit i of a mask says that entry i has no start, has no end, is `...`, is a new
 * axis, or is one index that drops its axis. */
typedef struct Subscript {
    Value *starts, *ends, *steps;
    uint64_t no_start, no_end, ellipsis, new_axis, single;
    bool masks_single_index; /* `no_start` also applies to a single index, and makes it 0. */
    bool has_relative_ends;  /* Each end counts from its start, after that is resolved. */
} Subscript;

/* Returns x[subscript]. Fails with NF_INVALID if the entries do not match the rank of `x`. */
Value *build_subscript(Builder *b, Value *x, Subscript subscript);

/* Slices `x` by a start and a size per axis. A size of -1 extends to the end. */
Value *build_slice_by_size(Builder *b, Value *x, Value *starts, Value *sizes);

/* Returns `x` reversed along `axes`. */
Value *build_reverse(Builder *b, Value *x, AxisSet axes);

/* Builds concat(x[first:], x[:first]) along `axis`, where `first` is a vector of one element. */
Value *build_rotation(Builder *b, Value *x, int axis, Value *first);

#endif
