/* depth_to_space and space_to_depth as a transpose of six factors of the axes. */
#ifndef NETFOLD_OPS_PIXEL_BLOCKS_H
#define NETFOLD_OPS_PIXEL_BLOCKS_H

#include "ir/graph.h"

typedef struct PixelBlocks {
    Shape factors; /* In the axis order of the depth-side tensor. */
    Perm to_space;
} PixelBlocks;

/* The channel count of `depth_shape` must be a multiple of the squared block size. */
PixelBlocks factor_pixel_blocks(const Attrs *attrs, const Shape *depth_shape);

#endif
