/* Error metrics between two tensors. */
#ifndef NETFOLD_EVAL_COMPARE_H
#define NETFOLD_EVAL_COMPARE_H

#include "kernels/tensor.h"

/* The relative error of an element is |actual - expected| / (|expected| + typical), where `typical`
 * is the median magnitude of the nonzero expected elements. An element near 0 is thus compared at
 * the scale of its tensor, and a few huge elements, as in a mask, hide no error. */
typedef struct Difference {
    bool type_mismatch;           /* The element types or shapes differ; no metric is set. */
    int64_t count, unequal_count; /* NaN equals NaN, and 0 equals -0. */
    int64_t non_finite_count;     /* Unequal with an infinity or NaN; excluded below. */
    double absolute;              /* The largest error. */
    double relative;              /* The largest relative error. */
    double mean_relative;         /* The mean relative error. */
    double overall;               /* The norm of the errors over that of the expected elements. */
    int64_t worst_index;          /* The element with the largest error, */
    double expected, actual;      /* and its two values. */
} Difference;

Difference compare_tensors(const Tensor *expected, const Tensor *actual);

/* Converts up to BLOCK_ELEMENTS elements from `first` on, and returns their number. */
enum { BLOCK_ELEMENTS = 512 };
int64_t read_block(void *to, ElemType elem, const Tensor *tensor, int64_t first);

/* Returns the median of the finite nonzero magnitudes, rounded down to a power of two, or 1 if
 * there are none. */
double compute_typical_magnitude(const Tensor *tensor);

/* Sets each metric of `worst` to its maximum with that of `other`. */
void difference_merge(Difference *worst, const Difference *other);

/* Returns the relative error that is accepted as rounding in any result of type `elem`; 0 for
 * integers. */
double get_rounding_tolerance(ElemType elem);

/* Returns whether the types match and no relative error exceeds `tolerance`. */
bool is_within_tolerance(const Difference *difference, double tolerance);

/* Errors per slice, accumulated over the samples of one tensor. A slice is the set of elements that
 * share one index along one axis, such as a channel, a row or a column. A norm over the whole
 * tensor hides the error of a slice whose elements are much smaller than the others. */
typedef struct SliceStatistics SliceStatistics;

/* A slice with fewer elements, over all samples, may be small by chance and is not measured. */
enum { MIN_SLICE_ELEMENTS = 8 };

typedef struct SliceError {
    double error;     /* The norm of the errors over that of the expected elements; 1 if erased. */
    double magnitude; /* The largest magnitude among the expected elements. */
    int axis;
    int64_t index;
} SliceError;

SliceStatistics *slice_statistics_new(Arena *arena);

/* Adds one sample. Sizes may change between samples. Ignores elements that are not finite, and
 * tensors that differ in type or whose element type is not computable. */
void slice_statistics_add(SliceStatistics *statistics, const Tensor *expected,
                          const Tensor *actual);

/* Returns the slice with the largest error among those whose `magnitude` exceeds `min_magnitude`.
 * The error is 0 if there is no such slice. */
SliceError slice_statistics_find_worst(const SliceStatistics *statistics, double min_magnitude);

/* The same, but skips each slice whose error is at most `margin` times its error in `baseline`. */
SliceError slice_statistics_find_excess(const SliceStatistics *statistics, double min_magnitude,
                                        const SliceStatistics *baseline, double margin);

/* As compare_tensors(), but an element of a slice that is much smaller than the rest of its tensor
 * is compared at the scale of that slice. The last sample of `statistics` has the shape of
 * `expected`. */
Difference compare_slices(const Tensor *expected, const Tensor *actual,
                          const SliceStatistics *statistics);

/* Writes a scale for `count` elements of the last sample, from index `first` on: the largest
 * magnitude in a slice relative to compute_typical_magnitude(), minimized over the element's slices
 * that have at least `min_count` elements. The scale is infinite if there is no such slice. */
void slice_statistics_read_scales(const SliceStatistics *statistics, int64_t first, int64_t count,
                                  int64_t min_count, double *scales);

#endif
