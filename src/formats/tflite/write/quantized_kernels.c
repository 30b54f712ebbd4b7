/* Integer kernels, and the rules that TFLite has for their types, scales and zero points. */
#include <math.h>

#include "formats/tflite/write/kernel_limits.h"
#include "formats/tflite/write/quantized.h"
#include "ops/window.h"

static bool is_byte(ElemType elem)
{
    return elem == ELEM_I8 || elem == ELEM_U8;
}

static bool has_weights(BuiltinId id)
{
    return builtin_find_operand(&builtins[id], 'W') >= 0;
}

/* Returns whether the weights have zero point 0 as i8, and one scale or one per output channel. */
static bool has_signed_kernel_weights(const Node *node, BuiltinId id)
{
    const Node *weights = find_dequantize(node->in[1]);
    if (id == TFL_BATCH_MATMUL)
        return has_one_scale(weights);
    int channels =
        is_op(node, OP_MATMUL) ? !node->attrs->transpose_b : get_filter_output_axis(node);
    return has_zero_point(weights, get_storage_elem(weights) == ELEM_U8 ? -INT8_MIN : 0) &&
           (has_one_scale(weights) || weights->attrs->axis == channels);
}

ElemType get_kernel_elem(const Node *node, BuiltinId id)
{
    ElemType elem = get_storage_elem(node->in[0]->producer);
    if (!is_byte(elem))
        return elem;
    bool all_unsigned = get_kernel_version(&builtins[id], ELEM_U8, true);
    for (int i = 0; i < node->in_count; i++) {
        KernelRole role = get_kernel_role(node, i);
        const Node *source =
            role == ROLE_DATA || role == ROLE_WEIGHTS ? node->in[i]->producer : NULL;
        all_unsigned &= !source || (get_storage_elem(source) == ELEM_U8 && has_one_scale(source));
    }
    /* Only the unsigned kernels take weights with an offset. */
    bool has_offset = has_weights(id) && !has_signed_kernel_weights(node, id);
    return all_unsigned || has_offset || !get_kernel_version(&builtins[id], ELEM_I8, true)
               ? ELEM_U8
               : ELEM_I8;
}

/* Some kernels' results span a fixed range. The zero points are i8's. */
typedef struct FixedRange {
    BuiltinId id;
    float scale;
    int64_t zero_point;
} FixedRange;

static bool find_fixed_range(BuiltinId id, ElemType elem, FixedRange *range)
{
    static const FixedRange ranges[] = {{TFL_SOFTMAX, 1.0F / 256, -128},
                                        {TFL_LOGISTIC, 1.0F / 256, -128},
                                        {TFL_TANH, 1.0F / 128, 0},
                                        {TFL_L2_NORMALIZATION, 1.0F / 128, 0},
                                        {TFL_LOG_SOFTMAX, 1.0F / 16, 127}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (ranges[i].id != id)
            continue;
        *range = elem == ELEM_I16 ? (FixedRange){id, 1.0F / 32768, 0} : ranges[i];
        range->zero_point -= elem == ELEM_U8 ? INT8_MIN : 0;
        return true;
    }
    return false;
}

static const char *check_data(const Node *parameters, ElemType elem)
{
    ElemType stored_type = get_storage_elem(parameters);
    if (!has_one_scale(parameters) || parameters->in[1]->elem != ELEM_F32 ||
        !(get_quant_scale(parameters, 0) > 0) ||
        (is_byte(elem) ? !is_byte(stored_type) : stored_type != elem))
        return "an integer kernel requires data of one bit width, each with one positive f32 scale";
    return elem == ELEM_I16 && get_zero_point(parameters, 0) ? "i16 data must have zero point 0"
                                                             : NULL;
}

static const char *check_weights(const Node *node, BuiltinId id, ElemType elem)
{
    const Node *weights = find_dequantize(node->in[1]);
    if (id == TFL_BATCH_MATMUL || elem == ELEM_U8)
        return check_data(weights, elem);
    return is_byte(get_storage_elem(weights)) && has_signed_kernel_weights(node, id)
               ? NULL
               : "the weights must be symmetric 8-bit integers, scaled per tensor or per output "
                 "channel";
}

static const char *check_operands(const Node *node, BuiltinId id)
{
    if (get_kernel_role(node, 0) != ROLE_DATA ||
        (is_op(node, OP_CLIP) && (builtins[id].flags & KEEPS_SCALE)))
        return "the operator has no integer kernel";
    for (int i = 0; i < node->in_count; i++) {
        KernelRole role = get_kernel_role(node, i);
        if (role == ROLE_BIAS ? !get_stored_weights(node->in[i])
                              : role != ROLE_PARAMETER && !find_dequantize(node->in[i]))
            return "an operand of the integer kernel is not quantized";
    }
    int number = find_rank_raising_scalar(node);
    if (number >= 0 && get_stored_weights(node->in[number]))
        return "a one-element constant must not have a higher rank than the other operand";
    ElemType elem = get_kernel_elem(node, id);
    if (!get_kernel_version(&builtins[id], elem, true))
        return "the operator has no integer kernel";
    const char *reason = has_weights(id) ? check_weights(node, id, elem) : NULL;
    for (int i = 0; !reason && i < node->in_count; i++)
        if (get_kernel_role(node, i) == ROLE_DATA)
            reason = check_data(node->in[i]->producer, elem);
    return reason;
}

static const char *check_hybrid_kernel(const Node *node, BuiltinId id)
{
    const Node *weights = has_weights(id) ? find_dequantize(node->in[1]) : NULL;
    return weights && get_storage_elem(weights) == ELEM_I8 && has_zero_point(weights, 0) &&
                   has_signed_kernel_weights(node, id) &&
                   get_kernel_version(&builtins[id], ELEM_I8, true)
               ? NULL
               : "a hybrid kernel requires symmetric i8 weights, scaled per tensor or per output "
                 "channel";
}

/* These kernels round their result with the operand's scale. */
static bool averages_levels(BuiltinId id)
{
    return id == TFL_AVERAGE_POOL_2D || id == TFL_RESIZE_BILINEAR;
}

/* Returns whether `quantize` represents numbers more than one of its steps below `range`. Of the
 * functions with a fixed range, only log_softmax has such results. */
static bool extends_below_range(const Node *quantize, ElemType elem, const FixedRange *range)
{
    int64_t second_level =
        elem_get_min(get_storage_elem(quantize)) + 1 - get_zero_point(quantize, 0);
    return (double)second_level * get_quant_scale(quantize, 0) <
           (double)(elem_get_min(elem) - range->zero_point) * range->scale;
}

const char *check_quantized_kernel(const Node *node, BuiltinId id)
{
    if (is_op(node, OP_QUANTIZE) || is_op(node, OP_DEQUANTIZE))
        return NULL;
    if (node->quant_mode == QUANT_HYBRID)
        return check_hybrid_kernel(node, id);
    if (is_constant_clamp(node) && !find_dequantize(node->in[0]))
        return match_activation(node) == ACTIVATION_NONE
                   ? "a fused activation must have the bounds [0, inf], [0, 6] or [-1, 1]"
                   : NULL;
    const char *reason = check_operands(node, id);
    QuantizedGroup group;
    if (reason || !match_quantized_group(node, &group))
        return reason;
    const Node *end = group.quantize;
    ElemType elem = get_kernel_elem(node, id);
    FixedRange range;
    if (!find_fixed_range(id, elem, &range))
        range.scale = averages_levels(id) ? get_quant_scale(group.dequantize, 0) : 0;
    else if (id == TFL_LOG_SOFTMAX && extends_below_range(end, elem, &range))
        return "the kernel's result saturates at -15.94, above the minimum of the quantize";
    if (get_quant_scale(end, 0) < range.scale / 2)
        return "the kernel's result scale is more than twice the scale of the quantize";
    reason = check_data(end, elem);
    return reason ? reason : check_kernel_limits(node, id, elem, end);
}

/* Building the kernel */

static Quantization get_operand_quantization(const PendingOperator *pending, char role)
{
    int index = builtin_find_operand(pending->op.builtin, role);
    return quantization_decode(pending->b->cx,
                               get_metadata_item(&pending->op.operand_metadata, index));
}

static Quantization get_required_bias_quantization(const PendingOperator *pending)
{
    Quantization data = get_operand_quantization(pending, 'D');
    Quantization weights = get_operand_quantization(pending, 'W');
    return get_bias_quantization(get_scratch(pending->b), &data, &weights);
}

ElemType prepare_integer_bias(PendingOperator *pending)
{
    Quantization quantization = get_required_bias_quantization(pending);
    quantize_operand(pending, builtin_find_operand(pending->op.builtin, 'B'), &quantization);
    return pending->in[0]->elem == ELEM_I16 ? ELEM_I64 : ELEM_I32;
}

static bool is_nearly_equal(const Quantization *actual, const Quantization *required)
{
    for (size_t i = 0; i < MAX(count_scales(required), count_scales(actual)); i++)
        if (!count_scales(actual) ||
            fabsf(get_channel_scale(actual, i) - get_channel_scale(required, i)) >
                1e-6F * get_channel_scale(required, i))
            return false;
    return is_symmetric(actual);
}

/* Kernels add the bias to their accumulator without rescaling. */
static void use_integer_bias(PendingOperator *pending, int slot, ElemType elem)
{
    Builder *b = pending->b;
    const Value *float_value = pending->node->in[2];
    Value *bias = fold_reshape(b, get_stored_weights(float_value), pending->in[slot]->shape);
    Quantization actual = find_dequantize(float_value)
                              ? get_node_quantization(b, float_value->producer)
                              : (Quantization){0};
    Quantization required = get_required_bias_quantization(pending);
    ElemType summed = elem == ELEM_I16 ? ELEM_I64 : ELEM_I32;
    actual.axis = 0;
    if (!is_nearly_equal(&actual, &required) || (bias->elem != ELEM_I32 && bias->elem != summed))
        bias = requantize_value(b, bias, &actual, summed, &required);
    if (bias->elem != summed)
        set_option(&pending->op, OPTION_BIAS_TYPE, encode_tensor_type(FLAVOR_TFLITE, bias->elem));
    pending->in[slot] = bias;
    quantize_operand(pending, slot, &required);
}

/* Returns the quantization of `parameters`, shifted to the type `elem` of the same width. */
static Quantization get_quantization_as(Builder *b, const Node *parameters, ElemType elem)
{
    Quantization levels = get_node_quantization(b, parameters);
    size_t count = count_scales(&levels);
    int64_t *zero_points = NEW_ARRAY(get_scratch(b), int64_t, count);
    for (size_t i = 0; i < count; i++)
        zero_points[i] = get_channel_zero_point(&levels, i) + elem_get_min(elem) -
                         elem_get_min(get_storage_elem(parameters));
    levels.zero_points.data = (const char *)zero_points;
    return levels;
}

/* `common` is the quantization that all operands must have, or NULL. */
static void use_integer_operands(PendingOperator *pending, ElemType elem,
                                 const Quantization *common)
{
    Builder *b = pending->b;
    const Builtin *builtin = pending->op.builtin;
    for (int i = 0; i < pending->in_count; i++) {
        char role = builtin_get_role(builtin, i);
        if (!pending->in[i] || role == 'P')
            continue;
        if (role == 'B') {
            use_integer_bias(pending, i, elem);
            continue;
        }
        const Node *source = find_dequantize(pending->in[i]);
        if (!source || (builtin->id == TFL_BATCH_MATMUL && !has_one_scale(source)))
            fail(b->cx, NF_UNSUPPORTED,
                 "operand %d of the integer kernel %s is not quantized with a supported scale",
                 i + 1, builtin_get_name(builtin));
        ElemType stored =
            role == 'W' && is_byte(get_storage_elem(source)) && !is_byte(elem) ? ELEM_I8 : elem;
        Quantization actual = get_node_quantization(b, source);
        Quantization required = common ? *common : get_quantization_as(b, source, stored);
        pending->in[i] = requantize_value(b, source->in[0], &actual, stored, &required);
        quantize_operand(pending, i, &required);
    }
}

/* Returns whether both ends of the range of `kernel` are within one step of those of `quantize`. */
static bool spans_same_range(const Node *quantize, ElemType elem, const Quantization *kernel)
{
    ElemType stored_type = get_storage_elem(quantize);
    double step = get_quant_scale(quantize, 0), zero = (double)get_zero_point(quantize, 0);
    double other_step = get_channel_scale(kernel, 0),
           other_zero = (double)get_channel_zero_point(kernel, 0);
    double low = ((double)elem_get_min(elem) - other_zero) * other_step;
    double high = ((double)elem_get_max(elem) - other_zero) * other_step;
    return fabs(low - ((double)elem_get_min(stored_type) - zero) * step) <= 1.001 * step &&
           fabs(high - ((double)elem_get_max(stored_type) - zero) * step) <= 1.001 * step;
}

static bool is_only_dequantized(const Node *quantize)
{
    FOR_USES (use, quantize->out[0])
        if (use->index || !find_dequantize(use->node->out_count ? use->node->out[0] : NULL) ||
            !has_same_quantization(quantize, use->node))
            return false;
    return true;
}

/* Replaces `quantize` by `result`, which has the quantization `actual`. Users read it without
 * requantization if that changes only rounding. */
static Value *replace_quantize(Builder *b, const Node *quantize, Value *result,
                               const Quantization *actual)
{
    Quantization required = get_node_quantization(b, quantize);
    bool same =
        result->elem == get_storage_elem(quantize) && quantization_is_equal(actual, &required);
    if (!same && is_only_dequantized(quantize) &&
        spans_same_range(quantize, result->elem, actual)) {
        Value *float_value = build_dequantize(b, result, actual);
        FOR_USES (use, quantize->out[0])
            add_replacement(b, use->node->out[0], float_value);
    } else {
        add_replacement(b, quantize->out[0],
                        requantize_value(b, result, actual, get_storage_elem(quantize), &required));
    }
    return signal_rewritten(b);
}

/* quantize(clamp(f(dequantize(a), dequantize(b)...))) = F(a, b...) */
Value *fuse_integer_kernel(Builder *b, Node *node)
{
    if (node->quant_mode != QUANT_INTEGER || is_op(node, OP_QUANTIZE) || node->out_count != 1 ||
        !find_dequantize(node->in[0]))
        return NULL;
    QuantizedGroup group;
    match_quantized_group(node, &group);
    const Node *clamp = group.clamp, *end = group.quantize;
    if (!end && elem_is_float(node->out[0]->elem))
        return decline(b, "the float result has no quantize");
    PendingOperator pending = prepare_operator(b, node);
    const Builtin *builtin = pending.op.builtin;
    ElemType elem = get_kernel_elem(node, builtin->id);
    set_option(&pending.op, OPTION_POWER_OF_TWO_SCALES, elem != ELEM_I16);
    if (!end) {
        use_integer_operands(&pending, elem, NULL);
        return emit_operator(&pending, node->out, 1)->out[0];
    }
    if (clamp && (!(builtin->flags & FUSES) || match_activation(clamp) == ACTIVATION_NONE))
        return decline(b, "the kernel cannot apply the clamp");
    set_option(&pending.op, OPTION_ACTIVATION, match_activation(clamp));

    bool keeps_scale =
        (builtin->flags & KEEPS_SCALE) && !(builtin->id == TFL_CONCATENATION && elem == ELEM_U8);
    bool has_one_operand = node->in_count == 1 || get_kernel_role(node, 1) == ROLE_PARAMETER;
    Quantization result =
        get_quantization_as(b, keeps_scale && has_one_operand ? group.dequantize : end, elem);
    FixedRange range;
    if (find_fixed_range(builtin->id, elem, &range))
        result = (Quantization){{(const char *)&range.scale, sizeof range.scale},
                                {(const char *)&range.zero_point, sizeof range.zero_point}};
    use_integer_operands(&pending, elem, keeps_scale ? &result : NULL);
    quantize_result(&pending, &result);
    Value like = *node->out[0];
    like.elem = elem;
    return replace_quantize(b, end, emit_operator(&pending, OPERANDS(&like))->out[0], &result);
}
