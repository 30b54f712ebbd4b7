/* Window inference and geometry shared by the convolution and pooling families. */
#ifndef NETFOLD_OPS_SLIDING_WINDOW_H
#define NETFOLD_OPS_SLIDING_WINDOW_H

#include "kernels/convolution.h"
#include "ops/ops.h"

/* Checks the window attributes, and infers the result type except for its channel dimension. */
void infer_windows(Inference *inference, const Node *node);

WindowAxis make_window_axis(const Attrs *attrs, int index, int64_t input_size, int64_t windows,
                            int64_t taps);

#endif
