/* Finds the slices of a graph's outputs that one scale for the whole tensor would erase, such as a
 * detector's scores beside its boxes.
 *
 * Only slices that the graph's structure scales separately count: the parts of a concatenation and
 * the channels of a layer. A rare class of a softmax or a dark image row is small by chance. */
#ifndef NETFOLD_PASSES_QUANTIZE_SLICE_TRACKER_H
#define NETFOLD_PASSES_QUANTIZE_SLICE_TRACKER_H

#include "ir/graph.h"

typedef struct SliceTracker SliceTracker;

/* Tracks the outputs of the sorted `graph`, and the values whose relative magnitudes reach them.
 * The graph must not change until slice_tracker_finish(). */
SliceTracker *slice_tracker_new(Arena *arena, const Graph *graph);

/* Adds one non-empty f32 sample of `value`. Does nothing if the value is not tracked. */
void slice_tracker_add(SliceTracker *tracker, const Value *value, const Tensor *tensor);

/* Must be called after the last sample and before the queries. */
void slice_tracker_finish(SliceTracker *tracker);

typedef struct SmallestSlice {
    float abs_max;       /* Infinite if the value is not tracked or has no such slice. */
    bool is_concat_part; /* It is a whole operand of a concatenation. */
} SmallestSlice;

/* Returns the slice of `value` with the smallest non-zero maximum magnitude. */
SmallestSlice get_smallest_slice(const SliceTracker *tracker, const Value *value);

/* Returns whether rounding to multiples of `scale` leaves `slice` too few levels to be of use. */
bool is_slice_erased(SmallestSlice slice, float scale);

#endif
