/* Magnitudes are compared by their bits, which gives numeric order with NaN as the largest. */
#include "kernels/statistics.h"

#include "base/parallel.h"
#include "kernels/simd.h"

enum {
    MAGNITUDE_BITS = INT32_MAX,
    BIN_SHIFT = 23 - 5,
    FIRST_BIN = (127 - 32) * BINS_PER_OCTAVE, /* The bin of 2^-32. */
    LANES = 16,
    RUN = 64,                  /* Values that are counted or skipped together. */
    SAMPLED_BITS = 4,          /* One in 2^4 of the runs below the tail is counted. */
    UNSAMPLED_COUNT = 1 << 15, /* The first values are all counted. */
    TAIL_VALUES = 1 << 14,
    TAIL_OCTAVES = 3,
    TASK_RUNS = 512,
};

VECTORIZED static uint32_t find_abs_max_bits(const float *values, int64_t count)
{
    uint32_t abs_max = 0;
    for (int64_t i = 0; i < count; i++)
        abs_max = MAX(abs_max, float_to_bits(values[i]) & MAGNITUDE_BITS);
    return abs_max;
}

float find_abs_max(const float *values, int64_t count)
{
    return float_from_bits(find_abs_max_bits(values, count));
}

VECTORIZED static void update_abs_max_bits(float *restrict abs_maxima, const float *restrict values,
                                           int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        abs_maxima[i] = float_from_bits(
            MAX(float_to_bits(abs_maxima[i]), float_to_bits(values[i]) & MAGNITUDE_BITS));
}

void update_abs_max(float *abs_maxima, const float *values, int64_t count)
{
    update_abs_max_bits(abs_maxima, values, count);
}

VECTORIZED static double sum_in_lanes(const float *values, int64_t count)
{
    float lanes[LANES] = {0};
    double sum = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += values[i + lane];
    for (; i < count; i++)
        sum += values[i];
    for (int lane = 0; count >= LANES && lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

VECTORIZED static void add_elementwise(double *restrict sums, const float *restrict values,
                                       int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sums[i] += values[i];
}

void add_channel_sums(double *sums, int64_t channels, int64_t run, const float *values,
                      int64_t count)
{
    for (const float *end = values + count; values < end; values += channels * run) {
        if (run == 1)
            add_elementwise(sums, values, channels);
        for (int64_t channel = 0; run > 1 && channel < channels; channel++)
            sums[channel] += sum_in_lanes(values + channel * run, run);
    }
}

INLINE int get_bin_from_bits(int32_t magnitude)
{
    return MIN(MAX((magnitude >> BIN_SHIFT) - FIRST_BIN, 0), MAGNITUDE_BINS - 1);
}

int get_magnitude_bin(float magnitude)
{
    return get_bin_from_bits((int32_t)(float_to_bits(magnitude) & MAGNITUDE_BITS));
}

float get_bin_lower_bound(int bin)
{
    return bin ? float_from_bits((uint32_t)(bin + FIRST_BIN) << BIN_SHIFT) : 0;
}

/* Zeros are distributed over the lowest bins, because incrementing one counter repeatedly stalls
 * the processor. */
INLINE void count_run(Histogram *histogram, const float *values, int count, uint64_t weight)
{
    uint32_t bins[RUN];
    for (int i = 0; i < count; i++) {
        int32_t bits = (int32_t)float_to_bits(values[i]), magnitude = bits & MAGNITUDE_BITS;
        int bin = get_bin_from_bits(magnitude) + (bits < 0 ? MAGNITUDE_BINS : 0);
        bins[i] = (uint32_t)(magnitude ? bin : i % LANES);
    }
    for (int i = 0; i < count; i++)
        histogram->counts[bins[i] / MAGNITUDE_BINS][bins[i] % MAGNITUDE_BINS] += weight;
}

/* The maximum of the bits as signed integers is the largest float, and as unsigned integers the
 * smallest. */
INLINE uint32_t update_extremes(Histogram *histogram, const float *values, int count)
{
    int32_t highest = 0;
    uint32_t lowest = (uint32_t)MAGNITUDE_BITS + 1;
    for (int i = 0; i < count; i++) {
        highest = MAX(highest, (int32_t)float_to_bits(values[i]));
        lowest = MAX(lowest, float_to_bits(values[i]));
    }
    uint32_t abs_maxima[] = {(uint32_t)highest, lowest & MAGNITUDE_BITS};
    for (int sign = 0; sign < 2; sign++)
        histogram->extremes[sign] =
            float_from_bits(MAX(float_to_bits(histogram->extremes[sign]), abs_maxima[sign]));
    return MAX(abs_maxima[0], abs_maxima[1]);
}

typedef struct HistogramTask {
    const float *values;
    int64_t count;
    uint64_t previous_count;      /* The values already in the histogram. */
    uint32_t tail_bits;           /* A run with such a magnitude is always counted. */
    Histogram *result;            /* Used by worker 0. */
    Histogram *worker_histograms; /* One for each other worker. */
} HistogramTask;

VECTORIZED static void count_runs(void *data, size_t task, int worker)
{
    const HistogramTask *job = data;
    Histogram *histogram = worker ? &job->worker_histograms[worker - 1] : job->result;
    int64_t first = (int64_t)task * TASK_RUNS * RUN;
    for (int64_t end = MIN(first + (int64_t)TASK_RUNS * RUN, job->count); first < end;
         first += RUN) {
        const float *run = job->values + first;
        uint64_t index = job->previous_count + (uint64_t)first;
        if (end - first < RUN) {
            update_extremes(histogram, run, (int)(end - first));
            count_run(histogram, run, (int)(end - first), 1);
        } else if (update_extremes(histogram, run, RUN) >= job->tail_bits ||
                   index < UNSAMPLED_COUNT) {
            count_run(histogram, run, RUN, 1);
        } else if (index / RUN * 0x9e3779b97f4a7c15u >> (64 - SAMPLED_BITS) == 0) {
            /* Multiples of the golden ratio do not correlate with any channel. */
            count_run(histogram, run, RUN, 1 << SAMPLED_BITS);
        }
    }
}

/* Returns the magnitude above which there are too few values to estimate from a sample. */
static float find_tail_start(const Histogram *histogram, float abs_max)
{
    uint64_t above = 0;
    int bin = get_magnitude_bin(abs_max);
    for (int min_bin = MAX(bin - TAIL_OCTAVES * BINS_PER_OCTAVE, 0);
         bin > min_bin && above < TAIL_VALUES; bin--)
        above += histogram->counts[0][bin] + histogram->counts[1][bin];
    return get_bin_lower_bound(bin + 1);
}

void histogram_add(Context *cx, Histogram *histogram, const float *values, int64_t count)
{
    int64_t tasks = ceil_divide(count, (int64_t)TASK_RUNS * RUN);
    size_t extra_workers = tasks > get_worker_count() ? (size_t)get_worker_count() - 1 : 0;
    float abs_max =
        histogram->value_count ? find_abs_max(histogram->extremes, 2) : find_abs_max(values, count);
    HistogramTask job = {values,
                         count,
                         histogram->value_count,
                         float_to_bits(find_tail_start(histogram, abs_max)),
                         histogram,
                         heap_alloc(cx, extra_workers * sizeof(Histogram))};
    memset(job.worker_histograms, 0, extra_workers * sizeof(Histogram));
    parallel_for_if(cx, extra_workers > 0, (size_t)tasks, count_runs, &job);
    for (const Histogram *other = job.worker_histograms;
         other < job.worker_histograms + extra_workers; other++) {
        update_abs_max(histogram->extremes, other->extremes, 2);
        for (int sign = 0; sign < 2; sign++)
            for (int bin = 0; bin < MAGNITUDE_BINS; bin++)
                histogram->counts[sign][bin] += other->counts[sign][bin];
    }
    heap_free(cx, job.worker_histograms);
    histogram->value_count += (uint64_t)count;
    for (int bin = 1; bin < LANES; bin++) {
        histogram->counts[0][0] += histogram->counts[0][bin];
        histogram->counts[0][bin] = 0;
    }
}
