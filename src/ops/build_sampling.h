/* Resizing as in runtimes that multiply an index by from / to, whereas the core op divides it by to
 * / from. The two round differently, which selects another pixel at the boundary between two. */
#ifndef NETFOLD_OPS_BUILD_SAMPLING_H
#define NETFOLD_OPS_BUILD_SAMPLING_H

#include "ops/build.h"

/* Returns the resize attributes for the flags `aligns_corners` and `half_pixels` of such a
 * runtime. */
Attrs get_resize_attrs(Sampling sampling, bool aligns_corners, bool half_pixels);

/* Returns whether the core nearest resize provably selects the same indices as such a runtime. */
bool has_same_nearest_indices(const Attrs *attrs, Dim from, Dim to);

/* Resizes the channels-last image `x` to the height and width in `sizes`, with gathers. */
Value *build_resize_by_gather(Builder *b, Value *x, Value *sizes, const Attrs *attrs);

#endif
