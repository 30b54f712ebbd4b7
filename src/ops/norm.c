/* Softmax and the normalizations. Statistics are taken in double precision. */
#include <math.h>

#include "kernels/float_math.h"
#include "ops/expect.h"
#include "ops/families.h"
#include "ops/rows.h"
#include "ops/window.h"

/* softmax and log_softmax */

static void infer_softmax(Inference *inference, const Node *node)
{
    expect_axes(inference, node->in[0], node->attrs->axes);
    copy_operand_type(inference, node);
}

/* The number of partial maxima and sums, so that their loops vectorize. */
enum { LANES = 8 };

VECTORIZED static void compute_softmax_row(const Row *row)
{
    const double *restrict x = &row->in[0]->real;
    double *restrict y = &row->out[0]->real;
    int64_t length = row->length, aligned_length = length - length % LANES;
    double maxima[LANES], totals[LANES] = {0}, maximum = -INFINITY, total = 0;
    for (int lane = 0; lane < LANES; lane++)
        maxima[lane] = aligned_length + lane < length ? x[aligned_length + lane] : -INFINITY;
    for (int64_t i = 0; i < aligned_length; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            maxima[lane] = MAX(maxima[lane], x[i + lane]);
    for (int lane = 0; lane < LANES; lane++)
        maximum = MAX(maximum, maxima[lane]);

    if (row->node->out[0]->elem == ELEM_F64)
        for (int64_t i = 0; i < length; i++)
            y[i] = exp(x[i] - maximum);
    else
        for (int64_t i = 0; i < length; i++)
            y[i] = exp_f32((float)(x[i] - maximum));
    for (int64_t i = 0; i < aligned_length; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            totals[lane] += y[i + lane];
    for (int lane = 0; lane < LANES; lane++)
        total += totals[lane] + (aligned_length + lane < length ? y[aligned_length + lane] : 0);

    bool logarithmic = is_op(row->node, OP_LOG_SOFTMAX);
    double log_total = log(total), inverse_total = 1 / total;
    for (int64_t i = 0; i < length; i++)
        y[i] = logarithmic ? x[i] - maximum - log_total : y[i] * inverse_total;
}

static void eval_softmax(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    map_rows(ev, &(RowMap){node, compute_softmax_row, .axes = node->attrs->axes, .uses_f64 = true},
             in, out);
}

const Family softmax_family = {infer_softmax, eval_softmax};

/* layer_norm, rms_norm and l2_normalize */

static void infer_norm(Inference *inference, const Node *node)
{
    infer_softmax(inference, node);
    for (int i = 1; i < node->in_count; i++)
        expect_broadcastable(inference, node->in[i], node->in[0]->shape,
                             i == 1 ? "the scale" : "the bias");
}

static double compute_norm_factor(const Row *row, double mean)
{
    double squares = 0, epsilon = row->node->attrs->epsilon;
    for (int64_t i = 0; i < row->length; i++)
        squares += (row->in[0][i].real - mean) * (row->in[0][i].real - mean);
    if (!is_op(row->node, OP_L2_NORMALIZE))
        return 1 / sqrt(squares / (double)row->length + epsilon);
    double length = sqrt(squares) < epsilon ? epsilon : sqrt(squares);
    return length == 0 ? 0 : 1 / length;
}

static void normalize_row(const Row *row)
{
    const Number *x = row->in[0], *scale = row->in[1], *bias = row->in[2];
    double mean = 0;
    if (!is_op(row->node, OP_RMS_NORM) && !is_op(row->node, OP_L2_NORMALIZE))
        for (int64_t i = 0; i < row->length; i++)
            mean += x[i].real;
    mean /= (double)row->length;
    double factor = compute_norm_factor(row, mean);
    for (int64_t i = 0; i < row->length; i++) {
        double y = (x[i].real - mean) * factor * (scale ? scale[i].real : 1);
        row->out[0][i].real = bias ? y + bias[i].real : y;
    }
}

static void normalize_rows(Evaluation *ev, const Node *node, AxisSet axes, const Tensor *in,
                           Tensor *out)
{
    RowMap map = {node, normalize_row, .axes = axes, .operand_count = node->in_count,
                  .uses_f64 = true};
    map_rows(ev, &map, in, out);
}

static void eval_norm(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    normalize_rows(ev, node, node->attrs->axes, in, out);
}

const Family norm_family = {infer_norm, eval_norm};

/* batch_norm */

static void expect_channel_vectors(Inference *inference, const Node *node, int axis)
{
    static const char *const names[] = {NULL, "the scale", "the bias", "the mean", "the variance"};
    copy_operand_type(inference, node);
    Dim *channels = &inference->out->shape.dims[axis];
    for (int i = 1; i < node->in_count; i++) {
        expect_shape(inference, node->in[i], SHAPE(*channels), names[i]);
        *channels = unify_dims(inference, *channels, get_dim(node->in[i], 0), "the channel counts");
    }
}

static void infer_batch_norm(Inference *inference, const Node *node)
{
    expect_axis(inference, node->in[0], node->attrs->axis);
    expect_channel_vectors(inference, node, node->attrs->axis);
}

enum { SCALE, BIAS, MEAN, VARIANCE, STATISTIC_COUNT };

typedef struct ChannelStatistics {
    const double *vectors[STATISTIC_COUNT];
    int64_t channels;
} ChannelStatistics;

/* A row spans the axes after the channel axis. */
static void compute_batch_norm_row(const Row *row)
{
    const ChannelStatistics *statistics = row->data;
    const double *const *vectors = statistics->vectors;
    int64_t channel = row->index % statistics->channels;
    double factor =
        vectors[SCALE][channel] / sqrt(vectors[VARIANCE][channel] + row->node->attrs->epsilon);
    for (int64_t i = 0; i < row->length; i++)
        row->out[0][i].real =
            (row->in[0][i].real - vectors[MEAN][channel]) * factor + vectors[BIAS][channel];
}

static void eval_batch_norm(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    int axis = node->attrs->axis;
    ChannelStatistics statistics = {.channels = in->shape[axis]};
    for (int i = 0; i < STATISTIC_COUNT; i++)
        statistics.vectors[i] = scratch_convert(ev, &in[1 + i], ELEM_F64).data;
    AxisSet axes = axes_from_range(axis + 1, in->rank);
    if (!axes)
        axes = axes_from_range(0, axis);
    map_rows(ev, &(RowMap){node, compute_batch_norm_row, &statistics, axes, .uses_f64 = true}, in,
             out);
}

const Family batch_norm_family = {infer_batch_norm, eval_batch_norm};

/* instance_norm and group_norm */

static void infer_group_norm(Inference *inference, const Node *node)
{
    int rank = get_rank(node->in[0]), axis = get_channel_axis(node->attrs->layout, rank);
    expect_min_rank(inference, node->in[0], 2, "the input");
    expect_channel_vectors(inference, node, axis);
    if (is_op(node, OP_INSTANCE_NORM))
        return;
    int groups = node->attrs->groups;
    Dim channels = inference->out->shape.dims[axis];
    expect_groups(inference, channels, groups, "the channel count");
}

/* A layer norm of [batch, groups, members, pixels], or of [batch, pixels, groups, members]. */
static void eval_group_norm(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    if (tensor_get_count(out) == 0)
        return;
    Layout layout = node->attrs->layout;
    int64_t channels = in->shape[get_channel_axis(layout, in->rank)];
    int64_t groups = is_op(node, OP_GROUP_NORM) ? node->attrs->groups : channels;
    int group_axis = layout == CHANNELS_FIRST ? 1 : 2;
    Tensor operands[3];
    for (int i = 0; i < 3; i++) {
        operands[i] = (Tensor){in[i].elem, 4, {1, 1, 1, 1}, in[i].data};
        operands[i].shape[group_axis] = groups;
        operands[i].shape[group_axis + 1] = channels / groups;
    }
    operands->shape[0] = in->shape[0];
    operands->shape[layout == CHANNELS_FIRST ? 3 : 1] =
        tensor_count_axes(in, get_spatial_axes(layout, in->rank));
    Tensor result = operands[0];
    result.data = out->data;
    normalize_rows(ev, node, axes_from_range(1, 4) & ~AXIS(group_axis), operands, &result);
}

const Family group_norm_family = {infer_group_norm, eval_group_norm};

/* lrn */

static void infer_lrn(Inference *inference, const Node *node)
{
    expect_image(inference, node->in[0]);
    expect_at_least(inference, node->attrs->size, 1, "`size`");
    copy_operand_type(inference, node);
}

static void compute_lrn_row(const Row *row)
{
    const Attrs *attrs = row->node->attrs;
    const Number *x = row->in[0];
    for (int64_t i = 0; i < row->length; i++) {
        int64_t first = i - (attrs->size - 1) / 2;
        double squares = 0;
        for (int64_t j = MAX(first, 0); j < MIN(first + attrs->size, row->length); j++)
            squares += x[j].real * x[j].real;
        row->out[0][i].real = x[i].real / pow(attrs->gamma + attrs->alpha * squares, attrs->beta);
    }
}

static void eval_lrn(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    AxisSet channels = AXIS(get_channel_axis(node->attrs->layout, in->rank));
    map_rows(ev, &(RowMap){node, compute_lrn_row, .axes = channels, .uses_f64 = true}, in, out);
}

const Family lrn_family = {infer_lrn, eval_lrn};
