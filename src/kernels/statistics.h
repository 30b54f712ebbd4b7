/* Statistics of float arrays. */
#ifndef NETFOLD_KERNELS_STATISTICS_H
#define NETFOLD_KERNELS_STATISTICS_H

#include "kernels/elem.h"

/* Returns the largest magnitude, or NaN if any value is NaN. */
float find_abs_max(const float *values, int64_t count);

/* Sets abs_maxima[i] to the larger of itself and |values[i]|. A NaN propagates. */
void update_abs_max(float *abs_maxima, const float *values, int64_t count);

/* Adds each value to its channel's sum. The values are [any, channels, run]. */
void add_channel_sums(double *sums, int64_t channels, int64_t run, const float *values,
                      int64_t count);

/* Bins are a float's leading bits, so they are equally wide relative to their values, and no range
 * has to be known beforehand. */
enum { BINS_PER_OCTAVE = 32, MAGNITUDE_BINS = 64 * BINS_PER_OCTAVE };

/* Empty when zeroed. */
typedef struct Histogram {
    float extremes[2];                  /* The greatest positive and negative magnitudes, or NaN. */
    uint64_t counts[2][MAGNITUDE_BINS]; /* Likewise by sign. Zeros are in bin 0. */
    uint64_t value_count;               /* The number of values. */
} Histogram;

/* Adds `values` to `histogram`. The extremes and the counts near the largest magnitude are exact.
 * With many values, the other counts are estimated from a sample. */
void histogram_add(Context *cx, Histogram *histogram, const float *values, int64_t count);

int get_magnitude_bin(float magnitude);

/* Returns the smallest magnitude in `bin`. */
float get_bin_lower_bound(int bin);

#endif
