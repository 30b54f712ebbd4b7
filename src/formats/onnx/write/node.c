/* Checks and encodes a core node by the row of its op in op_mappings.def. */
#include "formats/onnx/write/convert_opset.h"
#include "formats/onnx/write/encoder.h"

const OpEncoder onnx_plain_encoder = {0};

static const OpEncoder *const encoders[OP_COUNT] = {
#define WRITE(op, operator, encoder, ...) [OP_##op] = &onnx_##encoder##_encoder,
#include "formats/onnx/op_mappings.def"
};

OperatorId onnx_select_operator(int opset, const Node *node)
{
    const OpEncoder *encoder = encoders[node->op->id];
    OperatorId id = encoder && encoder->select ? encoder->select(opset, node) : ONNX_NONE;
    return id ? id : onnx_op_mappings[node->op->id].id;
}

/* Checking */

static const char *check_mapped_attrs(const Target *target, const Node *node)
{
    FOR_MAPPED_ATTRS (it, node->op->id)
        if (target->opset < it->since && attr_get_number(node->attrs, it->attr) != 0)
            return check_opset(target, true, it->since);
    return NULL;
}

const char *onnx_check_node(const Target *target, const Node *node)
{
    OpId op = node->op->id;
    const OnnxTarget *onnx = target->state;
    if (op == OP_FOREIGN)
        return onnx->source_opset ? onnx_check_opset_conversion(node, target->opset) : NULL;
    if (op == OP_RETURN)
        return NULL;
    if (op == OP_IDENTITY || op == OP_IF || op == OP_LOOP)
        return onnx_check_types(target, node);
    if (target->opset < OLDEST_OPSET || target->opset > NEWEST_OPSET)
        return "the opset is outside the range that netfold writes";
    if (!onnx_op_mappings[op].id)
        return "ONNX has no such operator";
    if ((node->op->attrs & ATTR_BIT(AXES)) && !node->attrs->axes &&
        (get_rank(node->in[0]) > 0 || !has_trait(node, REDUCES)))
        return "ONNX cannot represent an empty `axes` attribute";
    OperatorId id = onnx_select_operator(target->opset, node);
    int source_opset = onnx->source_kernels[op] ? onnx->source_opset : 0;
    if (onnx_operator_loses_kernel(id, source_opset, target->opset))
        return onnx_missing_kernel_reason;
    const char *reason = pick_reason(check_opset(target, true, onnx_operators[id].since),
                                     onnx_check_types(target, node));
    if (!reason && encoders[op]->check)
        reason = encoders[op]->check(target, node);
    return pick_reason(reason, check_mapped_attrs(target, node));
}

/* Encoding */

Ints onnx_list_axes(AxisSet axes, int64_t *list)
{
    int count = 0;
    FOR_AXES (axis, axes)
        list[count++] = axis;
    return (Ints){list, count};
}

Value *onnx_make_filled_parameter(Encoding *e, ElemType elem, const Shape *shape, double number)
{
    int64_t count = shape_get_count(shape).offset;
    char *data = arena_alloc(e->w->arena, elem_count_bytes(elem, count), 1);
    for (int64_t i = 0; i < count && number != 0; i++)
        convert_elements(data + elem_count_bytes(elem, i), elem, &number, ELEM_F64, 1);
    return onnx_intern_parameter(e->w, elem, shape, data);
}

Value *onnx_make_vector_parameter(Encoding *e, ElemType elem, Ints numbers)
{
    void *data = arena_alloc(e->w->arena, elem_count_bytes(elem, numbers.count), 1);
    convert_elements(data, elem, numbers.at, ELEM_I64, numbers.count);
    return onnx_intern_parameter(e->w, elem, &(Shape){1, {dim_from_int(numbers.count)}}, data);
}

void onnx_put_list(Encoding *e, const char *name, Ints numbers, int slot, int operand_since)
{
    if (e->opset < operand_since)
        onnx_put_ints(e->out, name, numbers);
    else
        e->in[slot] = onnx_make_vector_parameter(e, ELEM_I64, numbers);
}

void onnx_move_operand_to_ints(Encoding *e, int slot, const char *name)
{
    int count = (int)constant_get_count(e->in[slot]->constant);
    int64_t *numbers = NEW_ARRAY(e->w->arena, int64_t, count);
    onnx_put_ints(e->out, name, (Ints){numbers, value_get_ints(e->in[slot], numbers, count)});
    e->in[slot] = NULL;
}

void onnx_move_operand_to_float(Encoding *e, int slot, const char *name)
{
    if (e->in[slot])
        onnx_put_float(e->out, name, (float)constant_get_float(e->in[slot]->constant, 0));
    e->in[slot] = NULL;
}

static void put_mapped_attrs(Encoding *e)
{
    FOR_MAPPED_ATTRS (it, e->node->op->id) {
        if (it->attr == ATTR_EQUATION) {
            onnx_put_string(e->out, it->name, e->attrs->equation);
            continue;
        }
        double number = attr_get_number(e->attrs, it->attr);
        if (e->opset < it->since || (it->optional && number == it->default_value))
            continue;
        if (it->enum_names)
            onnx_put_c_string(e->out, it->name, it->enum_names[(int)number]);
        else if (attr_info[it->attr].kind == ATTR_KIND_FLOAT)
            onnx_put_float(e->out, it->name, (float)number);
        else
            onnx_put_int(e->out, it->name, (int64_t)number);
    }
}

void onnx_write_core_node(Writer *w, const Node *node)
{
    Encoding e = {w, &w->out, node, node->attrs, onnx_select_operator(w->opset, node), w->opset};
    int operand_count = node->in_count - node->capture_count;
    memcpy(e.in, node->in, (size_t)MIN(operand_count, MAX_FIXED_OPERANDS) * sizeof(Value *));
    proto_put_bytes(e.out, NODE_OP_TYPE, onnx_operators[e.id].name);
    put_mapped_attrs(&e);
    if (encoders[node->op->id]->encode)
        encoders[node->op->id]->encode(&e);

    Value *const *operands = operand_count > MAX_FIXED_OPERANDS ? node->in : e.in;
    int count = MAX(operand_count, MAX_FIXED_OPERANDS), min_count = is_op(node, OP_LOOP) ? 2 : 0;
    while (count > min_count && !operands[count - 1])
        count--;
    for (int i = 0; i < count; i++)
        proto_put_bytes(e.out, NODE_INPUT, onnx_use_value(w, operands[i]));
}
