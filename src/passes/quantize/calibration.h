/* Statistics of a graph's f32 values on calibration samples. */
#ifndef NETFOLD_PASSES_QUANTIZE_CALIBRATION_H
#define NETFOLD_PASSES_QUANTIZE_CALIBRATION_H

#include "passes/quantize/slice_tracker.h"

typedef struct Calibration Calibration;

/* Creates empty statistics for `graph`, which must not change until calibration_finish(). */
Calibration *calibration_new(Arena *arena, Graph *graph);

/* Adds `tensor` to the statistics of `value`. It is a callback for evaluate_graph(), and `data` is
 * the Calibration. */
void calibration_observe_value(void *data, const Value *value, const Tensor *tensor);

/* Must be called after the last sample and before the queries below. */
void calibration_finish(Calibration *calibration);

/* Returns the smallest slice of `value` that reaches an output. */
SmallestSlice calibration_get_smallest_slice(const Calibration *calibration, const Value *value);

/* low <= 0 <= high, unless a bound is not finite. */
typedef struct Range {
    float low, high;
} Range;

/* Returns the minimum and maximum of `value` over all samples. */
Range get_observed_range(const Calibration *calibration, const Value *value);

/* Returns the subrange of the observed range for which 8-bit quantization has the minimum error. */
Range find_min_error_range(const Calibration *calibration, const Value *value);

/* Returns the approximate root mean square of `value`. */
float estimate_rms(const Calibration *calibration, const Value *value);

/* Returns the mean of each input channel of `layer`, a conv or matmul with constant weights, or
 * NULL. */
const float *get_input_means(const Calibration *calibration, const Node *layer);

#endif
