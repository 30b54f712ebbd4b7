/* Converters for quantized operators. An integer operator becomes a float op between dequantize and
 * quantize nodes, with a quant_mode that lets a target fuse them again. */
#include "formats/onnx/import/import.h"
#include "formats/onnx/types.h"
#include "ops/formula.h"

Value *onnx_convert_quantization(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *scale = c->in[1], *zero_point = c->in[2];
    ElemType requested = onnx_decode_elem(onnx_get_int(c->node, "output_dtype", 0));
    Attrs attrs = {.size = onnx_get_count(c->node, "block_size", 0)};
    attrs.elem = zero_point ? zero_point->elem : requested ? requested : ELEM_U8;
    bool has_mixed_types = c->op == OP_QUANTIZE
                               ? x->elem != scale->elem || onnx_get_int(c->node, "precision", 0)
                               : requested && requested != scale->elem;
    if (has_mixed_types || !elem_is_computable(scale->elem))
        fail(b->cx, NF_UNSUPPORTED,
             "the input %s, the scale %s, `precision` and `output_dtype` must use one float type",
             describe_type(b, x), describe_type(b, scale));
    bool accepts_floats = get_target(b)->only_evaluates && onnx_get_int(c->node, "saturate", 1);
    if (!elem_is_integer(c->op == OP_QUANTIZE ? attrs.elem : x->elem) && !accepts_floats)
        fail(b->cx, NF_UNSUPPORTED, "the quantized type is %s; expected an integer type",
             elem_get_name(c->op == OP_QUANTIZE ? attrs.elem : x->elem));

    if (!attrs.size && dim_is(shape_get_count(scale->shape), 1)) {
        scale = onnx_to_scalar(b, scale);
        zero_point = onnx_to_scalar(b, zero_point);
    } else {
        attrs.axis = onnx_get_axis(c, 1, get_rank(x));
    }
    return BUILD_WITH(b, c->op, &attrs, x, scale, zero_point);
}

/* Integers with their scale and zero point, in the order of ONNX's operands. */
typedef struct QuantizedOperand {
    Value *integers, *scale, *zero_point;
} QuantizedOperand;

static QuantizedOperand get_quantized_operand(const Conversion *c, int slot)
{
    return (QuantizedOperand){c->in[slot], c->in[slot + 1], c->in[slot + 2]};
}

static bool is_per_tensor(const Value *parameter)
{
    return dim_is(shape_get_count(parameter->shape), 1);
}

/* The scale or the zero point may be a scalar while the other is a vector along `axis`. */
static Value *dequantize_operand(Builder *b, QuantizedOperand q, int axis)
{
    REQUIRE(b->cx, q.integers && q.scale, "a quantized operand or its scale is missing");
    if (is_per_tensor(q.scale) && (!q.zero_point || is_per_tensor(q.zero_point))) {
        Value *scale = onnx_to_scalar(b, q.scale);
        return BUILD(b, OP_DEQUANTIZE, q.integers, scale, onnx_to_scalar(b, q.zero_point));
    }
    if (is_per_tensor(q.scale))
        q.scale = BUILD(b, OP_EXPAND, q.scale, onnx_build_shape(b, q.zero_point));
    else if (q.zero_point && is_per_tensor(q.zero_point))
        q.zero_point = BUILD(b, OP_EXPAND, q.zero_point, onnx_build_shape(b, q.scale));
    return BUILD_WITH(b, OP_DEQUANTIZE, ATTRS(.axis = axis), q.integers, q.scale, q.zero_point);
}

/* Quantizes the result of a group with the scale in operand `slot` and the zero point after it. */
static Value *quantize_result(Conversion *c, Value *result, int slot, ElemType default_elem)
{
    Builder *b = c->b;
    result->producer->quant_mode = QUANT_INTEGER;
    Value *scale = onnx_to_scalar(b, c->in[slot]), *zero_point = onnx_to_scalar(b, c->in[slot + 1]);
    const Attrs *attrs = ATTRS(.elem = zero_point ? zero_point->elem : default_elem);
    return BUILD_WITH(b, OP_QUANTIZE, attrs, result, scale, zero_point);
}

/* Groups */

/* With count_include_pad, ONNX Runtime 1.32 divides by the whole window even where ceil_mode makes
 * it overhang the padding. So the overhang becomes padding. Returns false if that could add a
 * window which starts in the padding. */
static bool pad_window_overhang(Builder *b, Attrs *attrs)
{
    int count = attrs->strides.count;
    if (!attrs->ceil_mode || !attrs->count_pads || attrs->window.count != count)
        return true;
    int64_t *pads = arena_copy(b->model->arena, attrs->pads.at, 2 * (size_t)count, sizeof *pads);
    for (int i = 0; i < count; i++) {
        int64_t stride = attrs->strides.at[i], window = attrs->window.at[i];
        if (stride < 1 || stride > window || pads[count + i] > window - stride)
            return false;
        pads[count + i] += stride - 1;
    }
    attrs->pads.at = pads;
    attrs->ceil_mode = false;
    return true;
}

Value *onnx_convert_qlinear_unary(Conversion *c)
{
    Value *x = dequantize_operand(c->b, get_quantized_operand(c, 0), 0);
    int rank = get_rank(x);
    Attrs attrs = c->op == OP_AVG_POOL ? onnx_get_window_attrs(c, x) : onnx_read_attrs(c);
    attrs.layout = onnx_get_int(c->node, "channels_last", 0) ? CHANNELS_LAST : CHANNELS_FIRST;
    attrs.keep_dims = true;
    if (!pad_window_overhang(c->b, &attrs))
        return decline(c->b,
                       "it has ceil_mode and count_include_pad, and pads + strides > kernel_shape");
    if (c->op == OP_SOFTMAX) {
        int axis = onnx_get_axis(c, -1, rank);
        attrs.axes =
            onnx_get_int(c->node, "opset", 13) < 13 ? axes_from_range(axis, rank) : AXIS(axis);
    } else {
        attrs.axes =
            attrs.layout == CHANNELS_LAST ? axes_from_range(1, rank - 1) : axes_from_range(2, rank);
    }
    return quantize_result(c, BUILD_WITH(c->b, c->op, &attrs, x), 3, c->in[0]->elem);
}

Value *onnx_convert_qlinear_binary(Conversion *c)
{
    Value *left = dequantize_operand(c->b, get_quantized_operand(c, 0), 0);
    Value *right = dequantize_operand(c->b, get_quantized_operand(c, 3), 0);
    return quantize_result(c, BUILD(c->b, c->op, left, right), 6, c->in[0]->elem);
}

Value *onnx_convert_qlinear_where(Conversion *c)
{
    Value *if_true = dequantize_operand(c->b, get_quantized_operand(c, 1), 0);
    Value *if_false = dequantize_operand(c->b, get_quantized_operand(c, 4), 0);
    return quantize_result(c, BUILD(c->b, OP_SELECT, c->in[0], if_true, if_false), 7,
                           c->in[1]->elem);
}

Value *onnx_convert_qlinear_concat(Conversion *c)
{
    int count = (c->node->in_count - 2) / 3;
    REQUIRE(c->b->cx, count > 0, "expected at least 5 operands, got %d", c->node->in_count);
    Value **parts = NEW_ARRAY(get_scratch(c->b), Value *, count);
    Value **triple = c->node->in + 2;
    for (int i = 0; i < count; i++, triple += 3)
        parts[i] = dequantize_operand(c->b, (QuantizedOperand){triple[0], triple[1], triple[2]}, 0);
    const Attrs *attrs = ATTRS(.axis = onnx_get_axis(c, 0, get_rank(parts[0])));
    return quantize_result(c, build_op(c->b, OP_CONCAT, attrs, parts, count), 0, c->in[2]->elem);
}

/* Convolutions and matmuls */

/* Returns the axis of `weights` to which per-channel parameters apply. */
static int get_weight_channel_axis(const Conversion *c, const Value *weights)
{
    return c->op == OP_CONV || onnx_get_int(c->node, "transB", 0) ? 0 : get_rank(weights) - 1;
}

/* The scale of a bias is the input scale times the weight scale. */
static Value *dequantize_bias(Conversion *c, Value *bias, Value *weight_scale)
{
    if (!bias)
        return NULL;
    Value *scale = BUILD(c->b, OP_MUL, c->in[1], weight_scale);
    return dequantize_operand(c->b, (QuantizedOperand){bias, scale}, get_rank(bias) - 1);
}

static Value *build_conv_or_matmul(Conversion *c, Value *x, Value *weights, Value *bias)
{
    Attrs attrs = c->op == OP_CONV ? onnx_get_window_attrs(c, x) : (Attrs){0};
    attrs.transpose_a = onnx_get_int(c->node, "transA", 0);
    attrs.transpose_b = onnx_get_int(c->node, "transB", 0);
    return BUILD_WITH(c->b, c->op, &attrs, x, weights, bias);
}

Value *onnx_convert_qlinear_conv_or_matmul(Conversion *c)
{
    Value *x = dequantize_operand(c->b, get_quantized_operand(c, 0), get_rank(c->in[0]) - 2);
    Value *weights =
        dequantize_operand(c->b, get_quantized_operand(c, 3), get_weight_channel_axis(c, c->in[3]));
    Value *bias = dequantize_bias(c, c->in[8], c->in[4]);
    return quantize_result(c, build_conv_or_matmul(c, x, weights, bias), 6, c->in[0]->elem);
}

/* `alpha` also scales the bias. Without an output scale, the result is float. */
Value *onnx_convert_qgemm(Conversion *c)
{
    Builder *b = c->b;
    QuantizedOperand right = get_quantized_operand(c, 3);
    REQUIRE(b->cx, right.integers && right.scale, "a quantized operand or its scale is missing");
    right.scale = onnx_build_scale(b, right.scale, onnx_get_float(c->node, "alpha", 1));
    Value *x = dequantize_operand(b, get_quantized_operand(c, 0), 0);
    Value *weights = dequantize_operand(b, right, get_weight_channel_axis(c, right.integers));
    Value *product = build_conv_or_matmul(c, x, weights, dequantize_bias(c, c->in[6], right.scale));
    return c->in[7] ? quantize_result(c, product, 7, c->in[0]->elem) : product;
}

static bool is_only_cast_to_f32(const Value *value)
{
    FOR_USES (use, value) {
        const Node *user = use->node;
        bool casts = user->foreign ? str_is(user->foreign->name, "onnx.Cast") &&
                                         onnx_decode_elem(onnx_get_int(user, "to", 0)) == ELEM_F32
                                   : is_op(user, OP_CAST) && user->attrs->elem == ELEM_F32;
        if (!casts)
            return false;
    }
    return true;
}

/* Returns the type in which to accumulate 8-bit products. More targets support f32, which suffices
 * if it represents every sum exactly, or if the sums are cast to it anyway. */
static ElemType get_accumulator_type(const Conversion *c)
{
    enum { MAX_EXACT_TERMS = (1 << 24) / (255 * 255) };
    const Value *x = c->in[0], *weights = c->in[1];
    Dim terms = c->op == OP_CONV
                    ? shape_multiply_dims(weights->shape, axes_from_range(1, get_rank(weights)))
                    : shape_multiply_dims(x->shape, AXIS(MAX(get_rank(x) - 1, 0)));
    if (dim_is_less_equal(terms, dim_from_int(MAX_EXACT_TERMS)) ||
        is_only_cast_to_f32(c->node->out[0]))
        return ELEM_F32;
    return c->op == OP_CONV ? ELEM_F64 : ELEM_I32;
}

/* Builds x - zero_point. A constant stays 8-bit, as the operand of a dequantize. */
static Value *subtract_zero_point(Builder *b, Value *x, Value *zero_point, int axis, ElemType elem)
{
    if (elem == ELEM_F32 && x->constant && (!zero_point || get_rank(zero_point) <= 1))
        return dequantize_operand(b, (QuantizedOperand){x, build_scalar(b, elem, 1), zero_point},
                                  axis);
    Value *wide = build_cast(b, x, elem);
    if (!zero_point)
        return wide;
    if (get_rank(zero_point) == 1 && !is_per_tensor(zero_point))
        zero_point =
            build_along_axis(b, zero_point, axis_resolve(b->cx, axis, get_rank(x)), get_rank(x));
    return BUILD(b, OP_SUB, wide, build_cast(b, zero_point, elem));
}

Value *onnx_convert_integer_conv_or_matmul(Conversion *c)
{
    Builder *b = c->b;
    ElemType elem = get_accumulator_type(c);
    Value *x = subtract_zero_point(b, c->in[0], c->in[2], get_rank(c->in[0]) - 2, elem);
    Value *weights =
        subtract_zero_point(b, c->in[1], c->in[3], get_weight_channel_axis(c, c->in[1]), elem);
    return build_cast(b, build_conv_or_matmul(c, x, weights, NULL), ELEM_I32);
}

/* Dynamic quantization */

/* Quantizes to the u8 range, from the range of `x` extended to include 0. The results are still
 * floats. */
static QuantizedOperand quantize_by_range(Builder *b, Value *x)
{
    const Attrs *all = ATTRS(.axes = axes_from_range(0, get_rank(x)));
    Value *low = FORMULA_WITH(b, all, "x: min(reduce_min(x), 0)", x);
    Value *scale = FORMULA_WITH(
        b, all, "x, low: span = max(reduce_max(x), 0) - low; select(span == 0, 1, span / 255)", x,
        low);
    Value *zero_point = FORMULA(b, "low, scale: round(clip(-low / scale, 0, 255))", low, scale);
    return (QuantizedOperand){
        FORMULA(b, "x, scale, zero: clip(round(x / scale) + zero, 0, 255)", x, scale, zero_point),
        scale, zero_point};
}

Value *onnx_convert_dynamic_quantize(Conversion *c)
{
    QuantizedOperand q = quantize_by_range(c->b, c->in[0]);
    c->out[1] = q.scale;
    c->out[2] = build_cast(c->b, q.zero_point, ELEM_U8);
    return build_cast(c->b, q.integers, ELEM_U8);
}

static Value *build_scaled_matmul(Builder *b, QuantizedOperand left, QuantizedOperand right,
                                  Value *bias)
{
    Value *x = subtract_zero_point(b, left.integers, left.zero_point, -2, ELEM_F32);
    Value *weights = dequantize_operand(b, right, get_rank(right.integers) - 1);
    Value *product = FORMULA(b, "x, w, scale: matmul(x, w) * scale", x, weights, left.scale);
    return onnx_build_add(b, product, bias);
}

Value *onnx_convert_matmul_to_float(Conversion *c)
{
    return build_scaled_matmul(c->b, (QuantizedOperand){c->in[0], c->in[2], c->in[4]},
                               (QuantizedOperand){c->in[1], c->in[3], c->in[5]}, c->in[6]);
}

Value *onnx_convert_dynamic_matmul(Conversion *c)
{
    return build_scaled_matmul(c->b, quantize_by_range(c->b, c->in[0]), get_quantized_operand(c, 1),
                               c->in[4]);
}

/* Weights in blocks */

/* Unpacks the constant `bytes`, low bits first, and returns the first `columns` elements of each
 * row. */
static Value *unpack_rows(Builder *b, Value *bytes, ElemType elem, int64_t rows, int64_t columns)
{
    if (bytes->elem != ELEM_U8 || !bytes->constant)
        fail(b->cx, NF_UNSUPPORTED, "expected constant u8 weights and zero points, got %s",
             describe_type(b, bytes));
    int64_t count = constant_get_count(bytes->constant) * 8 / elem_info[elem].bits;
    REQUIRE(b->cx, count % rows == 0 && count / rows >= columns,
            "a packed operand has %lld elements; expected %lld rows of at least %lld",
            (long long)count, (long long)rows, (long long)columns);
    Constant *numbers =
        constant_borrow(b->model->arena, elem, count, constant_load(bytes->constant));
    Value *matrix = value_from_constant(
        b->model, numbers, &(Shape){2, {dim_from_int(rows), dim_from_int(count / rows)}});
    return build_slice(b, matrix, 1, 0, columns);
}

/* Multiplies x by the transposed [N, K] weights. The default zero point is 2^(bits - 1). */
Value *onnx_convert_matmul_n_bits(Conversion *c)
{
    enum { X, WEIGHTS, SCALES, ZERO_POINTS, GROUPS, BIAS };
    Builder *b = c->b;
    int rows = onnx_get_count(c->node, "N", 0), depth = onnx_get_count(c->node, "K", 0);
    int block = onnx_get_count(c->node, "block_size", 0), bits = onnx_get_count(c->node, "bits", 4);
    REQUIRE(b->cx, rows && depth && block && get_rank(c->in[X]) > 0,
            "expected positive N, K and block_size and a non-scalar input, got %d, %d, %d and %s",
            rows, depth, block, describe_type(b, c->in[X]));
    if (c->can_pass_through) {
        Shape shape = *c->in[X]->shape;
        shape.dims[shape.rank - 1] = dim_from_int(rows);
        refine_type(b, c->node->out[0], c->in[X]->elem, &shape);
        return NULL;
    }
    if (c->in[GROUPS] || (bits != 4 && bits != 8) || onnx_get_int(c->node, "weight_prepacked", 0))
        fail(b->cx, NF_UNSUPPORTED,
             "expected 4 or 8 bits without g_idx or weight_prepacked, got %d bits", bits);
    ElemType elem = bits == 4 ? ELEM_U4 : ELEM_U8;
    int64_t blocks = (depth - 1) / block + 1;
    Value *scales = BUILD(b, OP_RESHAPE, c->in[SCALES], build_ints(b, INTS(rows, blocks)));
    Value *zero_points = c->in[ZERO_POINTS];
    if (!zero_points) {
        Shape bytes = {2, {dim_from_int(rows), dim_from_int((blocks * bits + 7) / 8)}};
        zero_points = build_splat(b, ELEM_U8, &bytes, bits == 4 ? 0x88 : 0x80);
    }
    zero_points = unpack_rows(b, zero_points, elem, rows, blocks);
    Value *weights =
        BUILD_WITH(b, OP_DEQUANTIZE, ATTRS(.axis = 1, .size = block),
                   unpack_rows(b, c->in[WEIGHTS], elem, rows, depth), scales, zero_points);
    return BUILD_WITH(b, OP_MATMUL, ATTRS(.transpose_b = true), c->in[X], weights, c->in[BIAS]);
}
