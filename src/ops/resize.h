/* Which operand elements a resize reads, and with what weights. Each axis is resized on its own. */
#ifndef NETFOLD_OPS_RESIZE_H
#define NETFOLD_OPS_RESIZE_H

#include "ir/graph.h"

enum { MAX_TAPS = 4 };

/* One result element is the sum of weight * operand[index]. */
typedef struct Taps {
    int count;
    int64_t index[MAX_TAPS];
    double weight[MAX_TAPS];
} Taps;

/* Returns the taps of result element `index` for a resize from size `from` to size `to`. All
 * indices are in range. */
Taps compute_resize_taps(const Attrs *attrs, int64_t from, int64_t to, float scale, int64_t index);

/* Sets `scale` for `axis`, from the scales or the shapes. Returns false if it is known only at run
 * time. */
bool get_resize_scale(const Node *resize, int axis, float *scale);

/* Returns the axes that `resize` may change. */
AxisSet get_resized_axes(const Node *resize);

/* Returns whether `resize` only repeats elements, and if so sets the repeat count of each axis. */
bool get_resize_repeats(const Node *resize, int64_t *repeats);

#endif
