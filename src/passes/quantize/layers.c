/* Bias correction: rounding a row of weights adds sum(error[i] * input[i]) to its result. The mean
 * of that term is known from calibration, and is subtracted from the bias. */
#include "passes/quantize/layers.h"

#include <math.h>

#include "kernels/statistics.h"

/* The bias must leave headroom for the sums in a 32-bit accumulator. */
#define MAX_BIAS_STEPS 0x1p30F

typedef struct RowQuantizer {
    float input_scale;
    const float *means;
    int64_t input_channels, rows_per_group; /* input_channels is per row. */
    float *scales, *bias;
    float *row_buffer; /* Scratch memory for one row. */
} RowQuantizer;

static double compute_mean_error(const RowQuantizer *quantizer, int64_t row, const float *values,
                                 int64_t count)
{
    float scale = quantizer->scales[row], *errors = quantizer->row_buffer;
    for (int64_t i = 0; i < count; i++)
        errors[i] = scale;
    compute_arithmetic(ARITHMETIC_ROUNDED_DIV, ELEM_F32, errors, values, errors, count);
    const float *means =
        quantizer->means + row / quantizer->rows_per_group * quantizer->input_channels;
    double shift = 0;
    for (int64_t input = 0, i = 0; input < quantizer->input_channels; input++) {
        float error = 0;
        for (int64_t end = i + count / quantizer->input_channels; i < end; i++)
            error += errors[i] * scale - values[i];
        shift += (double)error * means[input];
    }
    return shift;
}

static void quantize_row(void *data, int64_t row, const float *values, int64_t count)
{
    RowQuantizer *quantizer = data;
    quantizer->scales[row] = get_symmetric_scale(find_abs_max(values, count));
    if (!quantizer->bias)
        return;
    float min_scale = fabsf(quantizer->bias[row]) / quantizer->input_scale / MAX_BIAS_STEPS;
    quantizer->scales[row] = MAX(min_scale, quantizer->scales[row]);
    if (quantizer->means)
        quantizer->bias[row] -= (float)compute_mean_error(quantizer, row, values, count);
}

static Value *quantize_bias(Builder *b, const RowQuantizer *quantizer, const Value *bias)
{
    int64_t rows = get_dim(bias, 0).offset;
    float *scales = NEW_ARRAY(get_scratch(b), float, rows);
    for (int64_t row = 0; row < rows; row++) {
        scales[row] = quantizer->input_scale * quantizer->scales[row];
        quantizer->bias[row] = rintf(quantizer->bias[row] / scales[row]);
    }
    Value *integers = build_constant(b, ELEM_I32, bias->shape, quantizer->bias, ELEM_F32);
    integers->name = bias->name;
    return build_per_axis_dequantize(b, integers, build_f32_vector(b, scales, rows), 0);
}

void quantize_layer_parameters(Builder *b, Node *layer, const Weights *weights, float input_scale,
                               const float *means)
{
    Arena *arena = get_scratch(b);
    const Value *bias = layer->in[2];
    int64_t rows = get_row_count(weights);
    RowQuantizer quantizer = {
        .input_scale = input_scale,
        .means = means,
        .input_channels = weights->shape->dims[weights->input_axis].offset,
        .rows_per_group = is_op(layer, OP_CONV) ? rows / layer->attrs->groups : rows,
        .scales = NEW_ARRAY(arena, float, rows),
        .bias = bias ? NEW_ARRAY(arena, float, rows) : NULL,
        .row_buffer = NEW_ARRAY(arena, float, constant_get_count(weights->floats) / rows),
    };
    if (bias)
        constant_read(get_f32_constant(bias), quantizer.bias);
    scan_rows(b->cx, weights, quantize_row, &quantizer);

    Value *scales = build_f32_vector(b, quantizer.scales, rows);
    Value *integers = build_int8_weights(b, weights, scales);
    integers->name = layer->in[1]->name;
    node_set_operand(layer, 1, build_per_axis_dequantize(b, integers, scales, weights->row_axis));
    if (bias)
        node_set_operand(layer, 2, quantize_bias(b, &quantizer, bias));
}
