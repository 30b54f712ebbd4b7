/* Converters for the fake-quantization operators of quantization-aware training. */
#include <math.h>

#include "formats/tf/import/import.h"

/* x = (level - zero_point) * scale, per channel or per tensor. */
typedef struct QuantLevels {
    float *scales;
    int64_t *zero_points;
    int64_t min_level, max_level; /* Levels count from 0. */
    int axis;                     /* -1 if per tensor. */
    int64_t count;
} QuantLevels;

static QuantLevels create_levels(Conversion *c, int axis, int64_t count)
{
    int64_t bits = tf_get_int(c->node, "num_bits", 8);
    REQUIRE(c->b->cx, bits >= 2 && bits <= 16, "num_bits is %lld; expected 2 to 16",
            (long long)bits);
    return (QuantLevels){NEW_ARRAY(get_scratch(c->b), float, count),
                         NEW_ARRAY(get_scratch(c->b), int64_t, count),
                         tf_get_bool(c->node, "narrow_range", false),
                         (1 << bits) - 1,
                         axis,
                         count};
}

/* The range is shifted so that zero is one of the levels. The float arithmetic is TensorFlow's. */
static void set_channel_range(Builder *b, QuantLevels *levels, int64_t channel, float low,
                              float high)
{
    float step = (high - low) / (float)(levels->max_level - levels->min_level);
    if (!(step > 0) || isinf(step))
        fail(b->cx, NF_UNSUPPORTED, "the range [%g, %g] is empty or not finite", (double)low,
             (double)high);
    float zero = roundf((float)levels->min_level - low / step);
    levels->scales[channel] = step;
    levels->zero_points[channel] =
        (int64_t)fminf(fmaxf(zero, (float)levels->min_level), (float)levels->max_level);
}

static Value *build_channel_constant(Builder *b, const QuantLevels *levels, ElemType elem,
                                     const void *numbers, ElemType source_elem)
{
    return build_constant(b, elem, &(Shape){levels->axis >= 0, {dim_from_int(levels->count)}},
                          numbers, source_elem);
}

/* Builds the float value of `level`, shaped to broadcast against x. */
static Value *build_level_value(Builder *b, const QuantLevels *levels, int64_t level,
                                const Value *x)
{
    float *numbers = NEW_ARRAY(get_scratch(b), float, levels->count);
    for (int64_t i = 0; i < levels->count; i++)
        numbers[i] = (float)(level - levels->zero_points[i]) * levels->scales[i];
    Value *value = build_channel_constant(b, levels, x->elem, numbers, ELEM_F32);
    return levels->axis < 0 ? value : build_along_axis(b, value, levels->axis, get_rank(x));
}

static Value *clamp_to_levels(Builder *b, const QuantLevels *levels, Value *x)
{
    Value *low = build_level_value(b, levels, levels->min_level, x),
          *high = build_level_value(b, levels, levels->max_level, x);
    return levels->axis < 0 ? BUILD(b, OP_CLIP, x, low, high)
                            : BUILD(b, OP_MIN, BUILD(b, OP_MAX, x, low), high);
}

/* Builds quantize and dequantize if an integer kernel could use them: for at most 8 bits, and per
 * channel only for constants. Otherwise it rounds in float. */
static Value *round_to_levels(Builder *b, const QuantLevels *levels, Value *x)
{
    Value *steps = build_channel_constant(b, levels, x->elem, levels->scales, ELEM_F32);
    if (levels->max_level > UINT8_MAX || x->elem != ELEM_F32 ||
        (levels->axis >= 0 && !is_constant(x))) {
        if (levels->axis >= 0)
            steps = build_along_axis(b, steps, levels->axis, get_rank(x));
        return BUILD(b, OP_MUL,
                     BUILD(b, OP_ROUND, BUILD(b, OP_DIV, clamp_to_levels(b, levels, x), steps)),
                     steps);
    }
    if (levels->min_level > 0 || levels->max_level < UINT8_MAX)
        x = clamp_to_levels(b, levels, x);
    int64_t *signed_zeros = NEW_ARRAY(get_scratch(b), int64_t, levels->count);
    for (int64_t i = 0; i < levels->count; i++)
        signed_zeros[i] = levels->zero_points[i] - (levels->max_level + 1) / 2;
    Value *zeros = build_channel_constant(b, levels, ELEM_I8, signed_zeros, ELEM_I64);
    Attrs attrs = {.axis = MAX(levels->axis, 0), .elem = ELEM_I8};
    return BUILD_WITH(b, OP_DEQUANTIZE, &attrs, BUILD_WITH(b, OP_QUANTIZE, &attrs, x, steps, zeros),
                      steps, zeros);
}

static Value *convert_fixed_range(Conversion *c)
{
    QuantLevels levels = create_levels(c, -1, 1);
    set_channel_range(c->b, &levels, 0, tf_get_float(c->node, "min", -6),
                      tf_get_float(c->node, "max", 6));
    return round_to_levels(c->b, &levels, c->in[0]);
}

/* (x, low, high) */
static QuantLevels create_levels_for_range(Conversion *c, int axis)
{
    const Value *high = c->in[2], *low = c->in[1];
    if (!is_constant(low) || !is_constant(high))
        fail(c->b->cx, NF_UNSUPPORTED, "the operands `min` and `max` must be constant");
    int64_t count = constant_get_count(low->constant);
    REQUIRE(
        c->b->cx,
        constant_get_count(high->constant) == count && elem_is_float(low->elem) &&
            elem_is_float(high->elem) &&
            !dim_differs(axis < 0 ? dim_from_int(1) : get_dim(c->in[0], axis), dim_from_int(count)),
        "expected float `min` and `max` with one element per channel of %s, got %s and %s",
        describe_type(c->b, c->in[0]), describe_type(c->b, low), describe_type(c->b, high));
    return create_levels(c, axis, count);
}

static Value *convert_learned_range(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];
    int axis = c->row->argument ? axis_resolve(b->cx, -1, get_rank(x)) : -1;
    QuantLevels levels = create_levels_for_range(c, axis);
    if (is_number(c->in[1], 0) && is_number(c->in[2], 0))
        return tf_fill_like(b, x, 0);
    for (int64_t i = 0; i < levels.count; i++)
        set_channel_range(b, &levels, i, (float)constant_get_float(c->in[1]->constant, i),
                          (float)constant_get_float(c->in[2]->constant, i));
    return round_to_levels(b, &levels, x);
}

/* The levels are symmetric about zero or start at zero, with the smallest scale that covers the
 * range. */
static Value *convert_quantize_dequantize(Conversion *c)
{
    Builder *b = c->b;
    if (!tf_get_bool(c->node, "range_given", false))
        return decline(b, "range_given is false; only a constant range is supported");
    int64_t axis = tf_get_int(c->node, "axis", -1);
    QuantLevels levels =
        create_levels_for_range(c, axis == -1 ? -1 : axis_resolve(b->cx, axis, get_rank(c->in[0])));
    int64_t zero = tf_get_bool(c->node, "signed_input", true) ? (levels.max_level + 1) / 2 : 0;
    levels.min_level = zero ? levels.min_level : 0;
    for (int64_t i = 0; i < levels.count; i++) {
        float low = (float)constant_get_float(c->in[1]->constant, i);
        float high = (float)constant_get_float(c->in[2]->constant, i);
        float below = zero && low < 0 ? low / (float)(levels.min_level - zero) : 0;
        levels.scales[i] = fmaxf(below, high / (float)(levels.max_level - zero));
        levels.zero_points[i] = zero;
        if (!(levels.scales[i] > 0) || low > 0 || high < 0)
            fail(b->cx, NF_UNSUPPORTED, "the range [%g, %g] is empty or does not contain 0",
                 (double)low, (double)high);
    }
    return round_to_levels(b, &levels, c->in[0]);
}

static const Rule rules[] = {
    IMPORT("FakeQuantWithMinMaxArgs", "fake-quant", 1, convert_fixed_range, 0),
    IMPORT("FakeQuantWithMinMaxVars", "fake-quant", 3, convert_learned_range, 0),
    IMPORT("FakeQuantWithMinMaxVarsPerChannel", "fake-quant", 3, convert_learned_range, 0,
           .argument = 1),
    IMPORT("QuantizeAndDequantizeV2", "quantize-and-dequantize", 3, convert_quantize_dequantize, 0),
    IMPORT("QuantizeAndDequantizeV4", "quantize-and-dequantize", 3, convert_quantize_dequantize, 0),
};

const RuleSet tf_quantize_rules = {"canon-tf-quantization", RULE_CANONICALIZE, RULES(rules)};
