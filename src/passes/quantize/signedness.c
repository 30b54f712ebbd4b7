/* Converts 8-bit data to the signedness that the target's kernels prefer. Shifting every level and
 * zero point by 128 changes no dequantized value, so the whole graph is converted at once.
 *
 * Graph inputs and outputs keep their types, so an adjacent kernel needs a conversion. That costs
 * two passes over the data, which only a conv or matmul recovers; other kernels there are
 * unchanged. */
#include "ops/layer.h"
#include "passes/quantize/group_rules.h"

/* The replacement of a value of the old type. */
typedef struct ConvertedValue {
    Value *value;
    const Node *quantize; /* The old value's quantize, if it has one. */
    Value *restored;      /* Converted back, for users that require the old type. */
} ConvertedValue;

typedef struct SignChange {
    Builder *b;
    ElemType from, to;

    ConvertedValue *converted; /* Indexed by value id. */
    uint32_t value_count;
} SignChange;

static ConvertedValue *get_converted(const SignChange *change, const Value *value)
{
    ConvertedValue *converted =
        value && value->id < change->value_count ? &change->converted[value->id] : NULL;
    return converted && converted->value ? converted : NULL;
}

static int64_t get_level_offset(const SignChange *change)
{
    return elem_get_min(change->to) - elem_get_min(change->from);
}

static Value *shift_constant(const SignChange *change, Value *constant)
{
    Builder *b = change->b;
    Value *widened = build_cast(b, constant, ELEM_I32);
    return build_cast(
        b, BUILD(b, OP_ADD, widened, build_int(b, ELEM_I32, get_level_offset(change))), change->to);
}

/* Builds a quantize or dequantize for type `elem`, equivalent to the per-tensor node `parameters`.
 * If that is NULL, the old type has scale 1 and zero point 0. */
static Value *build_shifted_conversion(const SignChange *change, OpId op, Value *x,
                                       const Node *parameters, ElemType elem)
{
    Builder *b = change->b;
    int64_t zero_point = elem == change->to ? get_level_offset(change) : 0;
    Value *scale = parameters
                       ? build_scalar(b, parameters->in[1]->elem, get_quant_scale(parameters, 0))
                       : build_scalar(b, ELEM_F32, 1);
    zero_point += parameters ? get_zero_point(parameters, 0) : 0;
    return build_quant_op(b, op, x, (QuantParams){elem, scale, build_int(b, elem, zero_point)});
}

static Value *build_sign_conversion(const SignChange *change, Value *x, const Node *parameters)
{
    Value *dequantized = build_shifted_conversion(change, OP_DEQUANTIZE, x, parameters, x->elem);
    x = build_shifted_conversion(change, OP_QUANTIZE, dequantized, parameters,
                                 x->elem == change->to ? change->from : change->to);
    x->producer->quant_mode = QUANT_INTEGER;
    return x;
}

static bool is_conv_or_matmul_result(const Node *quantize)
{
    const Node *kernel = is_kernel_result(quantize->in[0]) ? quantize->in[0]->producer : NULL;
    if (is_constant_clamp(kernel))
        kernel = kernel->in[0]->producer;
    return kernel && is_conv_or_matmul(kernel);
}

static bool convert_quantize(SignChange *change, const Node *node)
{
    if (!has_one_scale(node) || (value_is_output(node->out[0]) && !is_conv_or_matmul_result(node)))
        return false;
    Value *converted = build_shifted_conversion(change, OP_QUANTIZE, node->in[0], node, change->to);
    converted->producer->quant_mode = node->quant_mode;
    converted->name = node->out[0]->name;
    change->converted[node->out[0]->id] = (ConvertedValue){converted, node};
    return true;
}

/* Converts a node whose result elements are selected from its operands. */
static bool convert_selection(SignChange *change, const Node *node)
{
    Builder *b = change->b;
    Value **operands = copy_operands(b, node);
    const Node *parameters = NULL;
    if (is_op(node, OP_PAD) && node->attrs->border == BORDER_CONSTANT && !operands[2])
        operands[2] = build_int(b, change->from, 0);
    for (int i = 0; i < node->in_count; i++) {
        if (!operands[i] || operands[i]->elem != change->from)
            continue;
        const ConvertedValue *converted = get_converted(change, operands[i]);
        if (!converted && !operands[i]->constant)
            return false;
        parameters = converted ? converted->quantize : parameters;
        operands[i] = converted ? converted->value : shift_constant(change, operands[i]);
    }
    const Node *copy = build_copy(b, node, NULL, operands);
    for (int i = 0; i < node->out_count; i++) {
        value_set_type(b->model, copy->out[i], change->to, node->out[i]->shape);
        change->converted[node->out[i]->id] = (ConvertedValue){copy->out[i], parameters};
    }
    return true;
}

/* Rebuilds a `node` with an 8-bit operand and another result type on `converted`, or returns
 * NULL. */
static Value *convert_consumer(const SignChange *change, const Node *node, Value *converted)
{
    Builder *b = change->b;
    if (is_op(node, OP_DEQUANTIZE) && has_one_scale(node))
        return build_shifted_conversion(change, OP_DEQUANTIZE, converted, node, change->to);
    if (is_op(node, OP_CAST) && node->attrs->elem == ELEM_I32)
        return BUILD(b, OP_ADD, build_cast(b, converted, ELEM_I32),
                     build_int(b, ELEM_I32, -get_level_offset(change)));
    bool is_offset_invariant =
        is_op(node, OP_ARG_MAX) || is_op(node, OP_ARG_MIN) || is_op(node, OP_SHAPE);
    return is_offset_invariant ? build_with_operand(b, node, 0, converted) : NULL;
}

/* Returns whether `node` was replaced and is now dead. */
static bool convert_node(SignChange *change, const Node *node)
{
    if (node->foreign || node->body_count || !node->in_count || !node->out_count)
        return false;
    if (node->out[0]->elem == change->from && is_op(node, OP_QUANTIZE))
        return convert_quantize(change, node);
    if (node->out[0]->elem == change->from)
        return (is_copy_only(node) || is_op(node, OP_MAX_POOL) || is_op(node, OP_CLIP)) &&
               convert_selection(change, node);
    const ConvertedValue *converted = get_converted(change, node->in[0]);
    Value *result = converted ? convert_consumer(change, node, converted->value) : NULL;
    if (result) {
        result->name = node->out[0]->name;
        value_replace_uses(node->out[0], result);
    }
    return result;
}

/* Converts the data operands that no quantize of this graph produces: constants and inputs. */
static void convert_kernel_operands(const SignChange *change, Node *node)
{
    for (int i = 0; i < node->in_count; i++) {
        const Node *source =
            get_kernel_role(node, i) == ROLE_DATA ? find_dequantize(node->in[i]) : NULL;
        if (!source || get_storage_elem(source) != change->from || !has_one_scale(source))
            continue;
        Value *x = source->in[0];
        if (!x->constant && !is_conv_or_matmul(node))
            continue;
        x = x->constant ? shift_constant(change, x) : build_sign_conversion(change, x, source);
        node_set_operand(node, i,
                         build_shifted_conversion(change, OP_DEQUANTIZE, x, source, change->to));
    }
}

static void restore_operand_types(const SignChange *change, Node *node)
{
    for (int i = 0; i < node->in_count; i++) {
        ConvertedValue *converted = get_converted(change, node->in[i]);
        if (converted && !converted->restored)
            converted->restored =
                build_sign_conversion(change, converted->value, converted->quantize);
        if (converted)
            node_set_operand(node, i, converted->restored);
    }
}

/* Returns the data type of an integer kernel, or ELEM_UNKNOWN for any other node. */
static ElemType get_kernel_data_type(const Node *node)
{
    bool is_kernel = node->quant_mode == QUANT_INTEGER && !is_op(node, OP_QUANTIZE);
    const Node *source = is_kernel && node->in_count ? find_dequantize(node->in[0]) : NULL;
    return source ? get_storage_elem(source) : ELEM_UNKNOWN;
}

static void choose_signedness(Builder *b, Graph *graph)
{
    const Target *target = get_target(b);
    SignChange change = {b};

    FOR_NODES (node, graph) {
        ElemType elem = target->get_kernel_elem ? get_kernel_data_type(node) : ELEM_UNKNOWN;

        if (!change.to && elem_info[elem].bits == 8 &&
            target->get_kernel_elem(target, node) != elem)
            change = (SignChange){b, elem, elem == ELEM_I8 ? ELEM_U8 : ELEM_I8};
    }
    if (!change.to || !begin_in_place_rewrite(b, graph->sink))
        return;

    change.value_count = b->model->value_ids;
    change.converted = NEW_ARRAY(get_scratch(b), ConvertedValue, change.value_count);
    FOR_NODES (node, graph) {
        b->before = node;
        if (convert_node(&change, node))
            continue;
        restore_operand_types(&change, node);
        if (get_kernel_data_type(node) != ELEM_UNKNOWN)
            convert_kernel_operands(&change, node);
    }
    b->before = NULL;
    restore_operand_types(&change, graph->sink);
}

const Pass choose_signs_pass = {"choose-signs",
                                "Make 8-bit data signed or unsigned, as the kernels require",
                                .run = choose_signedness};
