/* Convolution and transposed convolution for any rank and layout. */
#ifndef NETFOLD_KERNELS_CONVOLUTION_H
#define NETFOLD_KERNELS_CONVOLUTION_H

#include "kernels/tensor.h"

/* The sliding-window geometry of one static spatial axis. Tap t of window w is at w*stride +
 * t*dilation - pad_begin. `extent` is the dimension of the operand, or of a transposed
 * convolution's result. */
typedef struct WindowAxis {
    int64_t extent, window_count, tap_count;
    int64_t stride, dilation, pad_begin, pad_end;
} WindowAxis;

static inline int64_t get_tap_position(const WindowAxis *window_axis, int64_t window, int64_t tap)
{
    return window * window_axis->stride + tap * window_axis->dilation - window_axis->pad_begin;
}

/* Returns how many of the first `count` terms of start, start + step, ... are less than `limit`. */
static inline int64_t count_terms_below(int64_t start, int64_t step, int64_t count, int64_t limit)
{
    if (start >= limit || start + (count - 1) * step < limit)
        return start >= limit ? 0 : count;
    return (limit - start - 1) / step + 1;
}

/* Data with a view of shape [samples, channels, spatial axes...]. */
typedef struct Images {
    void *data;
    View view;
} Images;

/* The types are those of gemm(). The result is not empty. */
typedef struct Convolution {
    ElemType elem;
    Images x, y;
    Images weights;   /* [out, in / groups, taps...]; if transposed, [in, out / groups, taps...] */
    const void *bias; /* Optional. */
    int64_t groups;
    WindowAxis axes[MAX_RANK];
} Convolution;

/* Compute `conv->y`. Each sum starts with the bias, and runs over the channels and their taps in
 * order. */
void convolve(Arena *scratch, const Convolution *conv);

void convolve_transposed(Arena *scratch, const Convolution *conv);

#endif
