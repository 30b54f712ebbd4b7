#include "passes/quantize/calibration.h"

#include <math.h>

#include "kernels/statistics.h"
#include "ops/window.h"
#include "passes/quantize/weights.h"

/* Clipping error is biased and affects the largest values, so it is weighted more than rounding
 * error. */
#define CLIPPING_WEIGHT 4.0

enum { MAX_CLIPPED_BINS = 3 * BINS_PER_OCTAVE };

typedef struct ChannelSums {
    int axis;
    int64_t term_count; /* Per channel. */
    double *sums;
    float *means;
} ChannelSums;

struct Calibration {
    Arena *arena;
    const Graph *graph;
    Histogram **histograms; /* Indexed by value id. */
    ChannelSums **inputs;   /* Indexed by node id. */
    uint32_t value_count, node_count;
    SliceTracker *slices;
};

/* Returns the input channel axis of a conv or matmul with constant weights, or -1. */
static int get_input_channel_axis(const Node *node)
{
    Weights weights;
    if (!find_per_channel_weights(node, &weights))
        return -1;
    int rank = get_rank(node->in[0]);
    if (is_op(node, OP_CONV))
        return get_channel_axis(node->attrs->layout, rank);
    return is_op(node, OP_MATMUL) ? get_contracted_axis(node, 0) : -1;
}

Calibration *calibration_new(Arena *arena, Graph *graph)
{
    const Model *model = graph->model;
    Calibration *calibration = NEW(arena, Calibration);
    *calibration = (Calibration){arena,
                                 graph,
                                 NEW_ARRAY(arena, Histogram *, model->value_ids),
                                 NEW_ARRAY(arena, ChannelSums *, model->node_ids),
                                 model->value_ids,
                                 model->node_ids,
                                 slice_tracker_new(arena, graph)};
    FOR_NODES (node, graph) {
        int axis = get_input_channel_axis(node);
        if (axis >= 0)
            calibration->inputs[node->id] =
                arena_copy(arena, &(ChannelSums){axis}, 1, sizeof(ChannelSums));
    }
    return calibration;
}

static void accumulate_channel_sums(Arena *arena, ChannelSums *input, const Tensor *tensor)
{
    int64_t channels = tensor->shape[input->axis], count = tensor_get_count(tensor);
    int64_t stride = view_make_dense(tensor->rank, tensor->shape).strides[input->axis];
    if (!input->sums) {
        input->sums = NEW_ARRAY(arena, double, channels);
        input->means = NEW_ARRAY(arena, float, channels);
    }
    add_channel_sums(input->sums, channels, stride, tensor->data, count);
    input->term_count += count / channels;
    for (int64_t channel = 0; channel < channels; channel++)
        input->means[channel] = (float)(input->sums[channel] / (double)input->term_count);
}

void calibration_observe_value(void *data, const Value *value, const Tensor *tensor)
{
    Calibration *calibration = data;
    if (tensor->elem != ELEM_F32 || tensor_get_count(tensor) == 0 || !value->uses ||
        value->uses->node->graph != calibration->graph)
        return;
    Histogram **histogram = &calibration->histograms[value->id];
    if (!*histogram)
        *histogram = NEW(calibration->arena, Histogram);
    histogram_add(calibration->arena->cx, *histogram, tensor->data, tensor_get_count(tensor));
    slice_tracker_add(calibration->slices, value, tensor);
    FOR_USES (use, value)
        if (use->index == 0 && calibration->inputs[use->node->id])
            accumulate_channel_sums(calibration->arena, calibration->inputs[use->node->id], tensor);
}

void calibration_finish(Calibration *calibration)
{
    slice_tracker_finish(calibration->slices);
}

SmallestSlice calibration_get_smallest_slice(const Calibration *calibration, const Value *value)
{
    return get_smallest_slice(calibration->slices, value);
}

static const Histogram *get_histogram(const Calibration *calibration, const Value *value)
{
    return value->id < calibration->value_count ? calibration->histograms[value->id] : NULL;
}

Range get_observed_range(const Calibration *calibration, const Value *value)
{
    const Histogram *histogram = get_histogram(calibration, value);
    return histogram ? (Range){-histogram->extremes[1], histogram->extremes[0]} : (Range){0};
}

/* Returns the squared error of clipping the magnitudes of `sign` to the lower edge of
 * `cutoff_bin`. */
static double compute_clipping_error(const Histogram *histogram, int sign, int cutoff_bin)
{
    double error = 0;
    for (int bin = cutoff_bin, last = get_magnitude_bin(histogram->extremes[sign]); bin <= last;
         bin++) {
        double excess = MIN(get_bin_lower_bound(bin + 1), histogram->extremes[sign]) -
                        get_bin_lower_bound(cutoff_bin);
        error += (double)histogram->counts[sign][bin] * excess * excess;
    }
    return error;
}

/* Returns the bound for `sign` that minimizes rounding plus clipping error, given
 * `opposite_bound`. */
static float find_clipping_bound(const Histogram *histogram, int sign, float opposite_bound,
                                 double nonzero_count)
{
    float best = histogram->extremes[sign];
    double rounding_factor = nonzero_count / (12 * 255 * 255);
    double min_error = rounding_factor * (best + opposite_bound) * (best + opposite_bound);
    for (int top = get_magnitude_bin(best), cut = top; cut > MAX(top - MAX_CLIPPED_BINS, 0);
         cut--) {
        double width = get_bin_lower_bound(cut) + opposite_bound;
        double error = rounding_factor * width * width +
                       CLIPPING_WEIGHT * compute_clipping_error(histogram, sign, cut);
        if (error < min_error) {
            min_error = error;
            best = get_bin_lower_bound(cut);
        }
    }
    return best;
}

Range find_min_error_range(const Calibration *calibration, const Value *value)
{
    const Histogram *histogram = get_histogram(calibration, value);
    if (!histogram)
        return (Range){0};
    double nonzero_count = 0; /* Zeros are exact. */
    for (int bin = 1; bin < MAGNITUDE_BINS; bin++)
        nonzero_count += (double)(histogram->counts[0][bin] + histogram->counts[1][bin]);
    float high = find_clipping_bound(histogram, 0, histogram->extremes[1], nonzero_count);
    return (Range){-find_clipping_bound(histogram, 1, high, nonzero_count), high};
}

float estimate_rms(const Calibration *calibration, const Value *value)
{
    const Histogram *histogram = get_histogram(calibration, value);
    double squares = 0, count = 0;
    for (int bin = 0; histogram && bin < MAGNITUDE_BINS; bin++) {
        double bin_count = (double)(histogram->counts[0][bin] + histogram->counts[1][bin]);
        squares += bin_count * get_bin_lower_bound(bin) * get_bin_lower_bound(bin);
        count += bin_count;
    }
    return (float)sqrt(squares / MAX(count, 1));
}

const float *get_input_means(const Calibration *calibration, const Node *layer)
{
    const ChannelSums *input =
        layer->id < calibration->node_count ? calibration->inputs[layer->id] : NULL;
    return input ? input->means : NULL;
}
