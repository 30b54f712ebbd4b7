/* An integer kernel rescales by a fixed-point multiplier that it derives from its tensors' scales.
 * Outside a certain interval the kernel fails to prepare, aborts, overflows or loses precision. The
 * table holds the intervals that are safe in the builtin, reference and XNNPACK kernels of LiteRT
 * 2.4. A kernel without a row copies its elements or looks them up in a table. */
#include "formats/tflite/write/kernel_limits.h"

#include <math.h>

#include "ops/layer.h"
#include "ops/quantized.h"
#include "ops/window.h"

/* How the multiplier follows from the operands' scales a and b and the result's scale r. */
typedef enum MultiplierKind {
    UNLIMITED,
    INPUT_SCALE,   /* a */
    RATIO,         /* a / r, and b / r */
    SQUARED_RATIO, /* a * a / r, and b * b / r */
    PRODUCT,       /* a * b / r, for each channel of b */
    SLOPES,        /* a / r, and a * slope / r */
    INVERSE_ROOT,  /* 1 / (sqrt(a) * r) */
} MultiplierKind;

/* From `min` up to but excluding `max`. It is empty if the kernel is never safe. */
typedef struct Interval {
    double min, max;
} Interval;

typedef struct KernelLimits {
    MultiplierKind kind;
    Interval for_8_bits, for_16_bits;
    bool rejects_negatives; /* Invoking the kernel fails on a negative element. */
} KernelLimits;

/* clang-format off */
#define ANY {0, INFINITY}
#define NEVER {0, 0}

/* The accumulator is shifted left by the multiplier's exponent, within 32 bits. */
#define SHIFTED RATIO, {0, 0x1p21}, {0, 0x1p14}

/* XNNPACK fails to create these operators from a multiplier of 256 on. */
#define LAYER PRODUCT, {0, 256}, {0, 128}

static const KernelLimits kernel_limits[TFL_COUNT] = {
    [TFL_QUANTIZE]           = {SHIFTED},
    [TFL_ABS]                = {SHIFTED},
    [TFL_RELU]               = {SHIFTED},
    [TFL_RELU6]              = {SHIFTED},
    [TFL_RELU_N1_TO_1]       = {SHIFTED},
    [TFL_RELU_0_TO_1]        = {SHIFTED},
    [TFL_LEAKY_RELU]         = {SLOPES,        {0, 0x1p21},       {0, 0x1p14}},
    [TFL_PRELU]              = {SLOPES,        {0, 0x1p14},       NEVER},
    [TFL_HARD_SWISH]         = {RATIO,         {0x1p-7, 128},     NEVER},
    [TFL_ELU]                = {INPUT_SCALE,   {0x1p-20, INFINITY}, NEVER},
    [TFL_TANH]               = {INPUT_SCALE,   ANY,               {0x1p-29, 2}},
    [TFL_LOGISTIC]           = {INPUT_SCALE,   ANY,               {0x1p-29, 2}},
    [TFL_SOFTMAX]            = {INPUT_SCALE,   {0x1p-25, 16},     {0, 2}},
    [TFL_LOG_SOFTMAX]        = {INPUT_SCALE,   {0x1p-25, 16},     NEVER},
    /* The 16-bit kernels interpolate between 513 samples, which fails where the slope is steep. */
    [TFL_RSQRT]              = {INVERSE_ROOT,  {0x1p-10, 0x1p16}, NEVER, .rejects_negatives = true},
    [TFL_SQRT]               = {INPUT_SCALE,   ANY,               ANY,   .rejects_negatives = true},
    [TFL_LOG]                = {INPUT_SCALE,   ANY,               NEVER},
    [TFL_EXP]                = {INPUT_SCALE,   ANY,               {0, 0x1p-12}},
    /* The vectorized 8-bit kernels narrow their result to 16 bits without saturation. */
    [TFL_ADD]                = {RATIO,         {0, 63},           {0, 256}},
    [TFL_SUB]                = {RATIO,         {0, 63},           {0, 256}},
    [TFL_MUL]                = {PRODUCT,       {0, 0.49},         {0, 1}},
    /* Invoking it fails on a divisor of 0. */
    [TFL_DIV]                = {RATIO,         NEVER,             NEVER},
    [TFL_SQUARED_DIFFERENCE] = {SQUARED_RATIO, {0, 1},            NEVER},
    [TFL_SUM]                = {RATIO,         {0, 256},          {0, 256}},
    [TFL_MEAN]               = {RATIO,         {0, 256},          {0, 256}},
    /* It rounds each partial product to a scale that is derived from the result's. */
    [TFL_REDUCE_PROD]        = {RATIO,         NEVER,             NEVER},
    [TFL_FULLY_CONNECTED]    = {LAYER},
    [TFL_BATCH_MATMUL]       = {LAYER},
    [TFL_CONV_2D]            = {LAYER},
    [TFL_DEPTHWISE_CONV_2D]  = {LAYER},
    [TFL_TRANSPOSE_CONV]     = {LAYER},
};
/* clang-format on */

/* Returns the largest multiplier by which the worst-case accumulator of a convolution or matmul can
 * be scaled within 32 bits, with one bit left for the kernel's rounding. */
static double get_max_layer_multiplier(const Node *layer)
{
    enum { DYNAMIC_TERM_COUNT = 1 << 12 };
    const Value *weights = layer->in[1];
    Dim terms = is_op(layer, OP_MATMUL)
                    ? get_dim(weights, get_contracted_axis(layer, 1))
                    : shape_multiply_dims(weights->shape, axes_from_range(0, get_rank(weights)) &
                                                              ~AXIS(get_filter_output_axis(layer)));
    int product_bits = -1;
    for (int i = 0; i < 2; i++)
        product_bits += elem_info[get_storage_elem(layer->in[i]->producer)].bits;
    int64_t term_count = dim_is_const(terms) ? MAX(terms.offset, 1) : DYNAMIC_TERM_COUNT;
    return ldexp(1, 30 - product_bits) / (double)term_count;
}

/* The kernels compute their multipliers in f32, so a value just below `max` may round up to it. */
static bool interval_contains(Interval interval, double multiplier)
{
    return multiplier >= interval.min && multiplier * (1 + 0x1p-15) < interval.max;
}

static bool are_multipliers_within(const Node *node, MultiplierKind kind, double result_scale,
                                   Interval interval)
{
    const Node *second = node->in_count > 1 ? find_dequantize(node->in[1]) : NULL;
    double a = get_quant_scale(node->in[0]->producer, 0),
           b = second ? get_quant_scale(second, 0) : a;
    switch (kind) {
    case INPUT_SCALE:
        return interval_contains(interval, a);
    case RATIO:
        return interval_contains(interval, a / result_scale) &&
               interval_contains(interval, b / result_scale);
    case SQUARED_RATIO:
        return interval_contains(interval, a * a / result_scale) &&
               interval_contains(interval, b * b / result_scale);
    case PRODUCT: {
        const ValueRange *scales = constant_get_range(second->in[1]->constant);
        return !scales->has_nan && interval_contains(interval, a * scales->min / result_scale) &&
               interval_contains(interval, a * scales->max / result_scale);
    }
    case SLOPES:
        return interval_contains(interval, a / result_scale) &&
               interval_contains(interval,
                                 a * (second ? b : fabsf(node->attrs->alpha)) / result_scale);
    case INVERSE_ROOT:
        return interval_contains(interval, 1 / (sqrt(a) * result_scale));
    default:
        return true;
    }
}

const char *check_kernel_limits(const Node *node, BuiltinId id, ElemType elem, const Node *quantize)
{
    const KernelLimits *limits = &kernel_limits[id];
    const Node *input = node->in[0]->producer;
    if (limits->rejects_negatives &&
        get_zero_point(input, 0) != elem_get_min(get_storage_elem(input)))
        return "the integer kernel fails on negative elements, which the zero point allows";
    /* The bounds of a clip, at most 6, are converted to steps of the result in 32 bits. */
    const Node *last = quantize->in[0]->producer;
    if (is_op(last, OP_CLIP) && get_quant_scale(quantize, 0) < 0x1p-28)
        return "the bounds of the clip overflow the integer kernel";
    Interval interval = elem == ELEM_I16 ? limits->for_16_bits : limits->for_8_bits;
    if (is_conv_or_matmul(node))
        interval.max = fmin(interval.max, get_max_layer_multiplier(node));
    return are_multipliers_within(node, limits->kind, get_quant_scale(quantize, 0), interval)
               ? NULL
               : "the scales are outside the range of the integer kernel's multiplier";
}
