/* Decoding one NodeProto into a constant, an `if`, a `loop` or a foreign node. */
#include "formats/onnx/operators.h"
#include "formats/onnx/read/reader.h"

/* The data that all nodes of one operator share. */
typedef struct OperatorKind {
    OperatorId id;
    Foreign foreign;
} OperatorKind;

/* Attributes */

/* Returns whether `attribute` has a graph, a reference or external data, and so cannot be copied to
 * the payload. */
static bool needs_rewriting(Context *cx, Str attribute)
{
    for (ProtoField field; proto_next(cx, &attribute, &field);) {
        switch (field.number) {
        case ATTRIBUTE_G:
        case ATTRIBUTE_GRAPHS:
        case ATTRIBUTE_SPARSE_TENSOR:
        case ATTRIBUTE_SPARSE_TENSORS:
            return true;
        case ATTRIBUTE_REF_ATTR_NAME:
            if (field.bytes.size)
                return true;
            break;
        case ATTRIBUTE_T:
        case ATTRIBUTE_TENSORS:
            if (onnx_tensor_is_external(cx, field.bytes))
                return true;
            break;
        default:
            break;
        }
    }
    return false;
}

/* Resolves an attribute reference in a function body to the call's attribute, else the function's
 * default, else an empty string. */
static Str resolve_attribute_reference(Reader *r, const InlinedCall *call, Str name)
{
    REQUIRE(r->cx, call, "attribute \"" STR_FMT "\" is referred to outside a function",
            STR_ARG(name));
    Str attribute = find_attribute(r->cx, call->arguments, NODE_ATTRIBUTE, name);
    if (!attribute.size)
        attribute = find_attribute(r->cx, call->function, FUNCTION_ATTRIBUTE_PROTO, name);
    onnx_consume_budget(r, attribute.size);
    return attribute;
}

static Str rewrite_attribute(Reader *r, const Scope *scope, Str attribute)
{
    Str name = proto_get_bytes(r->cx, attribute, ATTRIBUTE_NAME);
    Str reference = proto_get_bytes(r->cx, attribute, ATTRIBUTE_REF_ATTR_NAME);
    if (reference.size)
        attribute = resolve_attribute_reference(r, scope->call, reference);
    if (!attribute.size)
        return attribute;

    ProtoWriter out = proto_writer_new(r->model->arena);
    ProtoMark mark = proto_begin(&out, NODE_ATTRIBUTE);
    proto_put_bytes(&out, ATTRIBUTE_NAME, name);
    for (ProtoField field; proto_next(r->cx, &attribute, &field);) {
        if (field.number == ATTRIBUTE_G || field.number == ATTRIBUTE_GRAPHS) {
            PUSH(r->scratch, r->node.bodies, field.bytes);
            PUSH(r->scratch, r->node.body_names, name);
            proto_put_bytes(&out, field.number, (Str){0});
        } else if (field.number != ATTRIBUTE_NAME) {
            onnx_embed_external_data(&r->storage, &out, MESSAGE_ATTRIBUTE, field.encoded);
        }
    }
    proto_end(&out, mark);
    return proto_finish(&out);
}

/* Decoding the fields */

static void decode_node_field(Reader *r, const Scope *scope, ProtoField *field)
{
    NodeFields *node = &r->node;
    switch (field->number) {
    case NODE_INPUT:
        PUSH(r->scratch, node->inputs, field->bytes);
        return;
    case NODE_OUTPUT:
        PUSH(r->scratch, node->outputs, field->bytes);
        return;
    case NODE_NAME:
        node->name = field->bytes;
        return;
    case NODE_OP_TYPE:
        node->op_type = field->bytes;
        break;
    case NODE_DOMAIN:
        node->domain = field->bytes;
        if (onnx_is_default_domain(node->domain))
            return;
        break;
    case NODE_OVERLOAD:
        node->overload = field->bytes;
        break;
    case NODE_ATTRIBUTE:
        if (needs_rewriting(r->cx, field->bytes))
            field->encoded = rewrite_attribute(r, scope, field->bytes);
        break;
    default:
        byte_run_append(r->model->arena, &node->others, field->encoded);
        return;
    }
    byte_run_append(r->model->arena, &node->payload, field->encoded);
}

/* As node_describe(), for the node that is being read. */
static const char *describe_node(Reader *r)
{
    Str name = r->node.name;
    FOR_EACH (output, r->node.outputs)
        name = name.size ? name : *output;
    return name.size ? str_format(r->scratch, "\"" STR_FMT "\"", STR_ARG(name)).data
                     : str_format(r->scratch, "#%u", r->model->node_ids).data;
}

static void decode_node_fields(Reader *r, const Scope *scope, Str message)
{
    NodeFields *node = &r->node;
    *node = (NodeFields){.inputs = node->inputs, .outputs = node->outputs};
    node->inputs.count = node->outputs.count = 0;
    for (ProtoField field; proto_next(r->cx, &message, &field);)
        decode_node_field(r, scope, &field);
    REQUIRE(r->cx, node->op_type.size, "node %s has no operator", describe_node(r));
    REQUIRE(r->cx, node->inputs.count + node->outputs.count < INT32_MAX / 4,
            "node %s has %zu operands and results; expected fewer than %d", describe_node(r),
            node->inputs.count + node->outputs.count, INT32_MAX / 4);
}

static OperatorKind get_operator_kind(Reader *r, const NodeFields *node)
{
    Arena *arena = r->model->arena;
    if (!onnx_is_default_domain(node->domain)) {
        Str name = str_format(arena, "onnx." STR_FMT "." STR_FMT, STR_ARG(node->domain),
                              STR_ARG(node->op_type));
        return (OperatorKind){ONNX_NONE, {.name = name, .effect = EFFECT_UNKNOWN}};
    }
    void **slot = map_get_slot(&r->operators, node->op_type);
    if (!*slot) {
        REQUIRE(r->cx, r->model->opset, "it imports no opset for operator \"" STR_FMT "\"",
                STR_ARG(node->op_type));
        REQUIRE(r->cx, !str_is(node->op_type, &STORED_TENSOR[sizeof "onnx"]),
                "\"" STR_FMT "\" is not an operator", STR_ARG(node->op_type));
        OperatorKind *kind = *slot = NEW(r->scratch, OperatorKind);
        kind->id = onnx_find_operator(node->op_type, r->model->opset);
        /* ONNX Runtime has put one operator of its own in the default domain. */
        const char *prefix =
            str_is(node->op_type, "SimplifiedLayerNormalization") ? CONTRIB_PREFIX : "onnx.";
        kind->foreign.name = str_format(arena, "%s" STR_FMT, prefix, STR_ARG(node->op_type));
        kind->foreign.effect =
            kind->id && !onnx_operator_is_random(kind->id) ? EFFECT_NONE : EFFECT_UNKNOWN;
    }
    return *(OperatorKind *)*slot;
}

/* Constants */

/* Returns the value of a Constant node's attribute, or NULL for strings and sparse tensors. */
static Value *decode_constant_attribute(Reader *r, Str attribute)
{
    Builder b = {.cx = r->cx, .model = r->model};
    Str name = proto_get_bytes(r->cx, attribute, ATTRIBUTE_NAME);
    if (str_is(name, "value"))
        return onnx_read_tensor(&r->storage, proto_get_bytes(r->cx, attribute, ATTRIBUTE_T)).value;
    if (str_is(name, "value_int"))
        return build_int(&b, ELEM_I64, (int64_t)proto_find(r->cx, attribute, ATTRIBUTE_I).scalar);
    if (str_is(name, "value_ints"))
        return build_ints(&b, proto_get_ints(r->scratch, attribute, ATTRIBUTE_INTS));
    if (str_is(name, "value_floats"))
        return onnx_read_float_vector(r->model, attribute);
    ProtoField number = proto_find(r->cx, attribute, ATTRIBUTE_F);
    return str_is(name, "value_float") ? build_scalar(&b, ELEM_F32, proto_get_float(&number))
                                       : NULL;
}

/* Decodes the attribute in the file rather than its rewritten copy where possible, so that external
 * data stays mapped. */
static bool read_constant(Reader *r, Scope *scope, Str message)
{
    Str attribute = proto_get_bytes(r->cx, message, NODE_ATTRIBUTE);
    if (proto_find(r->cx, attribute, ATTRIBUTE_REF_ATTR_NAME).bytes.size)
        attribute = proto_get_bytes(r->cx, r->node.payload.bytes, NODE_ATTRIBUTE);
    Value *value = r->node.outputs.count == 1 ? decode_constant_attribute(r, attribute) : NULL;
    if (!value)
        return false;
    value->name = r->node.outputs.items[0];
    if (value->name.size)
        onnx_define_name(r, scope, value->name, value);
    return true;
}

/* Nodes */

/* If and Loop become core ops directly. The bodies of an If are ordered (then, else). */
static OpId select_core_op(Reader *r, OperatorId id)
{
    NodeFields *node = &r->node;
    if (id != ONNX_If && id != ONNX_Loop)
        return OP_FOREIGN;
    REQUIRE(r->cx,
            id == ONNX_If ? node->bodies.count == 2 && node->inputs.count == 1
                          : node->bodies.count == 1,
            STR_FMT " %s has %zu graphs and %zu operands; expected %s", STR_ARG(node->op_type),
            describe_node(r), node->bodies.count, node->inputs.count,
            id == ONNX_If ? "2 graphs and 1 operand" : "1 graph");
    if (id == ONNX_If && !str_is(node->body_names.items[0], "then_branch")) {
        Str otherwise = node->bodies.items[0];
        node->bodies.items[0] = node->bodies.items[1];
        node->bodies.items[1] = otherwise;
    }
    return id == ONNX_If ? OP_IF : OP_LOOP;
}

static void link_operands(Reader *r, Scope *scope, Node *node)
{
    for (int i = 0; i < (int)r->node.inputs.count; i++) {
        Str name = r->node.inputs.items[i];
        Value *value = name.size ? map_get(&scope->values, name) : NULL;
        node_set_operand(node, i, value);
        if (name.size && !value)
            PUSH(r->scratch, scope->open->operands, (PendingOperand){scope, node, i, name});
    }
}

static void define_results(Reader *r, Scope *scope, Node *node)
{
    for (int i = 0; i < node->out_count; i++) {
        Value *result = node->out[i];
        result->name = r->node.outputs.items[i];
        if (result->name.size)
            onnx_define_name(r, scope, result->name, result);
        else
            result->is_omitted = is_op(node, OP_FOREIGN);
    }
}

void onnx_read_node(Reader *r, Scope *scope, Str message)
{
    const NodeFields *fields = &r->node;
    decode_node_fields(r, scope, message);
    if (r->functions.count && onnx_inline_call(r, scope))
        return;
    OperatorKind kind = get_operator_kind(r, fields);
    if (kind.id == ONNX_Constant && read_constant(r, scope, message))
        return;

    Node *node = node_new(scope->open->graph, NULL, &core_ops[select_core_op(r, kind.id)], NULL,
                          NULL, (int)fields->inputs.count, (int)fields->outputs.count);
    node->name = fields->name;
    if (is_op(node, OP_FOREIGN)) {
        kind.foreign.payload = fields->payload.bytes;
        if (fields->bodies.count) /* They may hold random operators. */
            kind.foreign.effect = EFFECT_UNKNOWN;
        node->foreign = arena_copy(r->model->arena, &kind.foreign, 1, sizeof(Foreign));
    }
    if (fields->others.bytes.size)
        annotation_add(r->model, &node->annotations, KEY_FIELDS, fields->others.bytes);
    if (fields->bodies.count)
        PUSH(r->scratch, scope->open->bodies, (PendingBodies){scope, node, fields->bodies});
    link_operands(r, scope, node);
    define_results(r, scope, node);
}
