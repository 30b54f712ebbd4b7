/* Converters for element-wise operators, reductions, normalizations and FULLY_CONNECTED. */
#include <math.h>

#include "formats/tflite/import/import.h"
#include "ops/build_compound.h"

/* Returns all attributes that map directly from options or the result type. Each op uses its own
 * subset. */
static Attrs get_direct_attrs(const Conversion *c)
{
    const Operator *op = tfl_get_operator(c);
    return (Attrs){.elem = c->node->out[0]->elem,
                   .alpha = get_float_option(op, OPTION_ALPHA),
                   .size = (int)get_option(op, OPTION_BLOCK_SIZE),
                   .layout = CHANNELS_LAST,
                   .keep_dims = get_option(op, OPTION_KEEP_DIMS),
                   .transpose_a = get_option(op, OPTION_TRANSPOSE_A),
                   .transpose_b = get_option(op, OPTION_TRANSPOSE_B),
                   .reverse = get_option(op, OPTION_REVERSE),
                   .exclusive = get_option(op, OPTION_EXCLUSIVE)};
}

Value *tfl_convert_direct(Conversion *c)
{
    Attrs attrs = get_direct_attrs(c);
    return build_op(c->b, c->op, &attrs, c->in, c->node->in_count);
}

/* Element-wise operators */

Value *tfl_convert_clamp(Conversion *c)
{
    Value *x = c->in[0];
    Value *low = build_int(c->b, x->elem, c->id == TFL_RELU_N1_TO_1 ? -1 : 0);
    return BUILD(c->b, OP_CLIP, x, low, build_int(c->b, x->elem, c->id == TFL_RELU6 ? 6 : 1));
}

Value *tfl_convert_gelu(Conversion *c)
{
    return BUILD(c->b, tfl_get_option(c, OPTION_APPROXIMATE) ? OP_GELU_TANH : OP_GELU, c->in[0]);
}

Value *tfl_convert_cast(Conversion *c)
{
    return build_cast(c->b, c->in[0], c->node->out[0]->elem);
}

/* Its quant_mode marks it as a separate operator, not the end of an integer kernel. */
Value *tfl_convert_quantize(Conversion *c)
{
    Value *dequantized = tfl_dequantize_operand(c, 0),
          *result = tfl_quantize_result(c, 0, dequantized);
    if (result == dequantized)
        fail(c->b->cx, NF_UNSUPPORTED,
             "expected a float or quantized input and a result with a scale, got the input %s",
             describe_type(c->b, c->in[0]));
    if (!dequantized->constant)
        result->producer->quant_mode = dequantized == c->in[0] ? QUANT_HYBRID : QUANT_INTEGER;
    return result;
}

Value *tfl_convert_dequantize(Conversion *c)
{
    Value *x = c->in[0];
    if (!elem_is_float(x->elem))
        return tfl_dequantize_operand(c, 0);
    return c->can_pass_through && !x->constant ? tfl_pass_through(c) : tfl_convert_cast(c);
}

/* The range is shifted so that zero is one of the levels. */
Value *tfl_convert_fake_quant(Conversion *c)
{
    Builder *b = c->b;
    float low = tfl_get_float_option(c, OPTION_LOW), high = tfl_get_float_option(c, OPTION_HIGH);
    int64_t bits = tfl_get_option(c, OPTION_COUNT);
    if (bits < 2 || bits > 16 || !(low < high) || tfl_get_option(c, OPTION_NARROW_RANGE))
        fail(b->cx, NF_UNSUPPORTED,
             "expected 2 to 16 bits, min < max and no narrow_range, got %lld bits and [%g, %g]",
             (long long)bits, (double)low, (double)high);
    float steps = (float)((1 << bits) - 1), scale = (high - low) / steps;
    float zero = fminf(fmaxf(roundf(-low / scale), 0), steps);
    Value *x = c->in[0];
    x = BUILD(b, OP_CLIP, x, build_scalar(b, x->elem, -zero * scale),
              build_scalar(b, x->elem, (steps - zero) * scale));
    x = build_with_scalar(b, OP_ADD, x, zero * scale);
    x = build_with_scalar(b, OP_ADD, build_with_scalar(b, OP_MUL, x, 1 / scale), 0.5);
    x = build_with_scalar(b, OP_MUL, BUILD(b, OP_FLOOR, x), scale);
    return build_with_scalar(b, OP_SUB, x, zero * scale);
}

Value *tfl_convert_bucketize(Conversion *c)
{
    Str boundaries = get_vector_option(tfl_get_operator(c), OPTION_BOUNDARIES);
    return build_bucketize(c->b, c->in[0], boundaries.data, boundaries.size / sizeof(float));
}

/* A condition of rank 1 applies along the first axis. */
Value *tfl_convert_select(Conversion *c)
{
    if (get_rank(c->in[0]) == 1 && get_rank(c->in[1]) > 1) {
        if (c->can_pass_through)
            return tfl_pass_through(c);
        c->in[0] = build_along_axis(c->b, c->in[0], 0, get_rank(c->in[1]));
    }
    return tfl_convert_direct(c);
}

/* Reductions and norms */

Value *tfl_convert_reduction(Conversion *c)
{
    Attrs attrs = get_direct_attrs(c);
    attrs.axes = get_rank(c->in[0]) ? require_axes(c->b, c->in[1], get_rank(c->in[0])) : 0;
    return BUILD_WITH(c->b, c->op, &attrs, c->in[0]);
}

Value *tfl_convert_axis_op(Conversion *c)
{
    Attrs attrs = get_direct_attrs(c);
    attrs.axis = require_axis(c->b, c->in[1], get_rank(c->in[0]));
    return BUILD_WITH(c->b, c->op, &attrs, c->in[0]);
}

static int get_last_axis(const Conversion *c)
{
    return axis_resolve(c->b->cx, -1, get_rank(c->in[0]));
}

Value *tfl_convert_top_k(Conversion *c)
{
    REQUIRE(c->b->cx, c->node->out_count == 2, "expected 2 results, got %d", c->node->out_count);
    Attrs attrs = {.axis = get_last_axis(c), .elem = c->node->out[1]->elem};
    return use_node_results(c, build_node(c->b, OP_TOP_K, &attrs, c->in, 2, 2));
}

Value *tfl_convert_last_axis_op(Conversion *c)
{
    Attrs attrs = {.axes = AXIS(get_last_axis(c)), .epsilon = L2_NORMALIZATION_EPSILON};
    if (c->op == OP_RMS_NORM)
        attrs.epsilon = tfl_get_float_option(c, OPTION_EPSILON);
    return build_op(c->b, c->op, &attrs, c->in, c->op == OP_RMS_NORM ? 2 : 1);
}

Value *tfl_convert_softmax(Conversion *c)
{
    float beta = tfl_get_float_option(c, OPTION_BETA);
    const Node *source = c->in[0]->producer;
    if (beta != 1 && c->can_pass_through)
        return tfl_pass_through(c);
    if (beta != 1 && c->quant_mode == QUANT_INTEGER)
        c->in[0] = build_with_operand(c->b, source, 1,
                                      build_with_scalar(c->b, OP_MUL, source->in[1], beta));
    else if (beta != 1)
        c->in[0] = build_with_scalar(c->b, OP_MUL, c->in[0], beta);
    return tfl_convert_last_axis_op(c);
}

Value *tfl_convert_lrn(Conversion *c)
{
    int64_t radius = tfl_get_option(c, OPTION_RADIUS);
    REQUIRE(c->b->cx, radius >= 0 && radius < INT32_MAX / 2,
            "radius is %lld; expected a value in [0, %d)", (long long)radius, INT32_MAX / 2);
    Attrs attrs = get_direct_attrs(c);
    attrs.size = 2 * (int)radius + 1;
    attrs.beta = tfl_get_float_option(c, OPTION_BETA);
    attrs.gamma = tfl_get_float_option(c, OPTION_BIAS);
    return BUILD_WITH(c->b, OP_LRN, &attrs, c->in[0]);
}

/* At rank 3, Circle has the channels on axis 1. A parameter with one element applies to all
 * channels. */
Value *tfl_convert_instance_norm(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];
    require_operand_rank(b, x, "an input", 3, 4);
    if (c->can_pass_through && get_rank(x) == 3)
        return tfl_pass_through(c);
    Attrs attrs = {.layout = get_rank(x) == 3 ? CHANNELS_FIRST : CHANNELS_LAST,
                   .epsilon = tfl_get_float_option(c, OPTION_EPSILON)};
    Dim channels = get_dim(x, get_rank(x) == 3 ? 1 : 3);
    for (int i = 1; i <= 2; i++) {
        c->in[i] = build_flat(b, c->in[i]);
        if (!dim_is_equal(get_dim(c->in[i], 0), channels))
            c->in[i] = BUILD(b, OP_EXPAND, c->in[i], build_dims(b, &channels, 1, x));
    }
    return build_op(b, OP_INSTANCE_NORM, &attrs, c->in, 3);
}

/* x * cos + concat(-second half, first half) * sin */
Value *tfl_convert_rope(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *sines = c->in[1], *cosines = c->in[2];
    int axis = get_last_axis(c);
    Dim width = get_dim(x, axis);
    if (tfl_get_option(c, OPTION_INTERLEAVED) || !dim_is_const(width) ||
        !dim_is_equal(shape_get_count(sines->shape), width))
        fail(b->cx, NF_UNSUPPORTED,
             "expected mode GPT_NEOX, a static last dim and one row of angles, got the input %s "
             "and the sines %s",
             describe_type(b, x), describe_type(b, sines));
    Value *front = BUILD(b, OP_NEG, build_slice(b, x, axis, width.offset / 2, INT64_MAX));
    Value *rotated = BUILD_WITH(b, OP_CONCAT, ATTRS(.axis = axis), front,
                                build_slice(b, x, axis, 0, width.offset / 2));
    rotated = BUILD(b, OP_MUL, rotated, sines);
    return BUILD(b, OP_ADD, BUILD(b, OP_MUL, x, cosines), rotated);
}

/* Matrix multiplication */

/* Reshapes the integers of a quantized operand, so that no reshape is inside the quantized
 * group. */
static Value *reshape_to_rows(Conversion *c, Dim width)
{
    Value *dequantized = c->in[0];
    Value *x = c->quant_mode == QUANT_INTEGER ? dequantized->producer->in[0] : dequantized;
    Value *rows = BUILD(c->b, OP_RESHAPE, x, build_ints(c->b, INTS(-1, width.offset)));
    return x == dequantized ? rows : build_with_operand(c->b, dequantized->producer, 0, rows);
}

Value *tfl_convert_fully_connected(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *weights = c->in[1];
    require_operand_rank(b, weights, "weights", 2, 2);
    if (tfl_get_option(c, OPTION_WEIGHTS_FORMAT) ||
        get_vector_option(tfl_get_operator(c), OPTION_QUANT_SPEC).size)
        return decline(b, "a non-default weights_format or a quant_spec is not supported");
    if (weights->elem != x->elem && elem_is_float(weights->elem)) {
        if (c->can_pass_through)
            return tfl_pass_through(c);
        weights = build_cast(b, weights, x->elem);
    }
    Dim width = get_dim(weights, 1);
    bool is_rows = get_rank(x) == 2 && !dim_differs(get_dim(x, 1), width) &&
                   (dim_is_equal(get_dim(x, 1), width) || !dim_is_const(width));
    if (!tfl_get_option(c, OPTION_KEEP_DIMS) && !is_rows) {
        if (!dim_is_const(width))
            fail(b->cx, NF_UNSUPPORTED, "expected weights with a static last dim, got %s",
                 describe_type(b, weights));
        x = reshape_to_rows(c, width);
    }
    return BUILD_WITH(b, OP_MATMUL, ATTRS(.transpose_b = true), x, weights, c->in[2]);
}
