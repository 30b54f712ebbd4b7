/* Lowering of quantize and dequantize, and requantization. */
#include "formats/tflite/write/quantized.h"

#include <math.h>

#include "formats/tflite/write/kernel_limits.h"

static const char *check_parameters(const Node *node)
{
    if (!has_constant_parameters(node) || node->in[1]->elem != ELEM_F32)
        return "the scales must be constant f32, per tensor or per channel";
    return get_storage_elem(node) == ELEM_I16 && !(has_one_scale(node) && has_zero_point(node, 0))
               ? "i16 data must have one scale and zero point 0"
               : NULL;
}

Quantization get_node_quantization(Builder *b, const Node *node)
{
    Constant *scales = node->in[1]->constant;
    size_t count = (size_t)constant_get_count(scales);
    int64_t *zero_points = NEW_ARRAY(get_scratch(b), int64_t, count);
    for (size_t i = 0; i < count; i++)
        zero_points[i] = get_zero_point(node, (int64_t)i);
    return (Quantization){{constant_load(scales), count * sizeof(float)},
                          {(const char *)zero_points, count * sizeof *zero_points},
                          count > 1 ? node->attrs->axis : 0};
}

void quantize_operand(PendingOperator *pending, int index, const Quantization *quantization)
{
    Arena *arena = get_scratch(pending->b);
    set_metadata_item(arena, &pending->op.operand_metadata, pending->in_count, index,
                      quantization_encode(arena, quantization));
}

void quantize_result(PendingOperator *pending, const Quantization *quantization)
{
    Arena *arena = get_scratch(pending->b);
    set_metadata_item(arena, &pending->op.result_metadata, 1, 0,
                      quantization_encode(arena, quantization));
}

/* Passes an operand as the integers that it is dequantized from. */
static void use_integer_operand(PendingOperator *pending, int index, const Node *dequantize)
{
    Quantization quantization = get_node_quantization(pending->b, dequantize);
    pending->in[index] = dequantize->in[0];
    quantize_operand(pending, index, &quantization);
}

BuiltinChoice choose_quantize(const Node *node)
{
    const char *reason = check_parameters(node);
    if (!reason && !get_kernel_version(&builtins[TFL_QUANTIZE], node->attrs->elem, true))
        reason = "QUANTIZE requires a result of type u8, i8 or i16";
    return (BuiltinChoice){TFL_QUANTIZE, reason};
}

static bool can_requantize(ElemType from, ElemType to)
{
    return get_kernel_version(&builtins[TFL_QUANTIZE], from, true) &&
           (from == to || from == ELEM_I8 || to == ELEM_I8);
}

/* Returns whether `source` can give a number that is 2^31 or more steps of `quantize`. */
static bool exceeds_int32_steps(const Node *source, const Node *quantize)
{
    return ldexp(get_quant_scale(source, 0), elem_info[get_storage_elem(source)].bits) >=
           0x1p31 * get_quant_scale(quantize, 0);
}

/* The builtin QUANTIZE of LiteRT 2.4 converts to i32 before it saturates, so on x86 a very large
 * number gives the lowest level. XNNPACK saturates correctly, but has no kernel for i16. */
static Value *build_overflow_clamp(Builder *b, const Node *quantize)
{
    enum { BOUND_IN_STEPS = 1 << 16 };
    Value *x = quantize->in[0];
    const Node *source = find_dequantize(x);
    if (comes_from_tensorflow(b->model) || !has_one_scale(quantize) ||
        !(source ? exceeds_int32_steps(source, quantize) : get_storage_elem(quantize) == ELEM_I16))
        return x;
    double bound = BOUND_IN_STEPS * fabsf(get_quant_scale(quantize, 0));
    x = BUILD(b, OP_MIN, x, build_scalar(b, ELEM_F32, bound));
    return has_zero_point(quantize, 0) ? x : BUILD(b, OP_MAX, x, build_scalar(b, ELEM_F32, -bound));
}

void fill_quantize(PendingOperator *pending)
{
    const Node *node = pending->node, *source = find_dequantize(pending->in[0]);
    Quantization quantization = get_node_quantization(pending->b, node);
    pending->in_count = 1;
    quantize_result(pending, &quantization);
    if (source && node->quant_mode == QUANT_INTEGER && has_one_scale(source) &&
        has_one_scale(node) && can_requantize(get_storage_elem(source), get_storage_elem(node)) &&
        !check_kernel_limits(node, TFL_QUANTIZE, get_storage_elem(source), node))
        use_integer_operand(pending, 0, source);
    else
        pending->in[0] = build_overflow_clamp(pending->b, node);
}

static bool has_dequantize_kernel(ElemType elem)
{
    return elem == ELEM_I4 || get_kernel_version(&builtins[TFL_DEQUANTIZE], elem, false);
}

/* A bias has no kernel, but is small enough to be stored as floats. */
BuiltinChoice choose_dequantize(const Node *node)
{
    const Value *x = node->in[0];
    const char *reason = check_parameters(node);
    bool is_bias = elem_is_computable(x->elem) && is_constant(x) &&
                   get_rank(x) - axes_count(shape_get_unit_axes(x->shape)) <= 1;
    if (!reason && !has_dequantize_kernel(x->elem) && !is_bias)
        reason = "DEQUANTIZE requires an input of type i4, u8, i8 or i16";
    return (BuiltinChoice){TFL_DEQUANTIZE, reason};
}

/* Returns the index of the scale for `element` of the constant `x`. */
static size_t get_element_channel(const Value *x, const Quantization *quantization, int64_t element)
{
    if (count_scales(quantization) == 1)
        return 0;
    int64_t inner =
        shape_multiply_dims(x->shape, axes_from_range(quantization->axis + 1, get_rank(x))).offset;
    return (size_t)(element / inner) % count_scales(quantization);
}

static double *dequantize_constant(Builder *b, const Value *x, const Quantization *quantization)
{
    int64_t count = constant_get_count(x->constant);
    double *floats = NEW_ARRAY(get_scratch(b), double, count);
    convert_elements(floats, ELEM_F64, constant_load(x->constant), x->elem, count);
    for (int64_t i = 0; count_scales(quantization) && i < count; i++) {
        size_t channel = get_element_channel(x, quantization, i);
        floats[i] = (floats[i] - (double)get_channel_zero_point(quantization, channel)) *
                    get_channel_scale(quantization, channel);
    }
    return floats;
}

Value *lower_dequantize(Builder *b, const Node *node)
{
    Value *x = node->in[0];
    if (!has_dequantize_kernel(x->elem)) {
        Quantization quantization = get_node_quantization(b, node);
        return build_constant(b, ELEM_F32, x->shape, dequantize_constant(b, x, &quantization),
                              ELEM_F64);
    }
    PendingOperator pending = {b, node, operator_new(TFL_DEQUANTIZE)};
    set_operands(&pending, &x, 1);
    use_integer_operand(&pending, 0, node);
    return emit_operator(&pending, node->out, 1)->out[0];
}

void use_integer_weights(PendingOperator *pending)
{
    int slot = builtin_find_operand(pending->op.builtin, 'W');
    const Node *source = slot >= 0 ? find_dequantize(pending->in[slot]) : NULL;
    if (!source || (pending->op.builtin->id == TFL_BATCH_MATMUL && !has_one_scale(source)))
        return;
    use_integer_operand(pending, slot, source);
    set_option(&pending->op, OPTION_ASYMMETRIC, true);
}

Value *requantize_value(Builder *b, Value *x, const Quantization *from, ElemType elem,
                        const Quantization *to)
{
    if (x->elem == elem && quantization_is_equal(from, to))
        return x;
    if (!x->constant) {
        x = build_quantize(b, build_dequantize(b, x, from), elem, to);
        x->producer->quant_mode = QUANT_INTEGER;
        return x;
    }
    double *levels = dequantize_constant(b, x, from);
    double low = fmax((double)elem_get_min(elem), -0x1p62),
           high = fmin((double)elem_get_max(elem), 0x1p62);
    for (int64_t i = 0; i < constant_get_count(x->constant); i++) {
        size_t channel = get_element_channel(x, to, i);
        levels[i] = rint(levels[i] / get_channel_scale(to, channel)) +
                    (double)get_channel_zero_point(to, channel);
        if (elem_info[elem].bits > 16 && !(levels[i] >= low && levels[i] <= high))
            fail(b->cx, NF_UNSUPPORTED,
                 "element %lld of the bias quantizes to %g, which is outside the range of %s",
                 (long long)i, levels[i], elem_get_name(elem));
        levels[i] = fmin(fmax(levels[i], low), high);
    }
    Value *constant = build_constant(b, elem, x->shape, levels, ELEM_F64);
    constant->name = x->name;
    return constant;
}
