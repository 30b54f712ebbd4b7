/* Opset imports and local functions. A call is inlined while it is read, unless the function's
 * nodes would mean something else in the model's opsets. */
#include "formats/onnx/operators.h"
#include "formats/onnx/read/reader.h"

enum { MAX_CALL_DEPTH = 64, MIN_NODE_COST = 128 };

typedef struct Function {
    Str message, domain, overload;
    enum { UNDECIDED, INLINED, KEPT } treatment;
    struct Function *next_overload;
} Function;

void onnx_consume_budget(Reader *r, size_t bytes)
{
    r->inlining_budget -= (int64_t)bytes;
    if (r->inlining_budget < 0)
        fail(r->cx, NF_UNSUPPORTED,
             "its local functions expand beyond the inlining size limit, or form a cycle");
}

static Str get_import_domain(Context *cx, Str import)
{
    Str domain = proto_get_bytes(cx, import, IMPORT_DOMAIN);
    return onnx_is_default_domain(domain) ? STR("") : domain;
}

static int get_import_version(Context *cx, Str import)
{
    uint64_t version = proto_find(cx, import, IMPORT_VERSION).scalar;
    REQUIRE(cx, version <= INT32_MAX, "an opset version is %llu; expected at most %d",
            (unsigned long long)version, INT32_MAX);
    return (int)version;
}

void onnx_add_import(Reader *r, const ProtoField *field)
{
    Str domain = get_import_domain(r->cx, field->bytes);
    *map_get_slot(&r->imports, domain) = arena_copy(r->scratch, &field->bytes, 1, sizeof(Str));
    if (!domain.size) {
        r->model->opset = get_import_version(r->cx, field->bytes);
        return;
    }
    ProtoWriter out = proto_writer_new(r->model->arena);
    proto_put_bytes(&out, MODEL_OPSET_IMPORT, field->bytes);
    byte_run_append(r->model->arena, &r->model_fields, proto_finish(&out));
}

void onnx_add_function(Reader *r, Str message)
{
    Function *function = NEW(r->scratch, Function);
    void **slot = map_get_slot(&r->functions, proto_get_bytes(r->cx, message, FUNCTION_NAME));
    *function = (Function){.message = message,
                           .domain = proto_get_bytes(r->cx, message, FUNCTION_DOMAIN),
                           .overload = proto_get_bytes(r->cx, message, FUNCTION_OVERLOAD),
                           .next_overload = *slot};
    *slot = function;
}

static Function *find_callee(Reader *r, const NodeFields *node)
{
    if (onnx_is_default_domain(node->domain) && onnx_find_operator(node->op_type, r->model->opset))
        return NULL;
    Function *function = map_get(&r->functions, node->op_type);
    for (; function; function = function->next_overload) {
        onnx_consume_budget(r, 1);
        if (str_is_equal(function->domain, node->domain) &&
            str_is_equal(function->overload, node->overload))
            break;
    }
    return function;
}

/* Returns whether the default-domain nodes of `function` have the same semantics in the model's
 * opset. Nodes with nested graphs count as incompatible. */
static bool are_nodes_opset_compatible(Reader *r, Str function, int opset)
{
    for (ProtoField field; proto_next(r->cx, &function, &field);) {
        if (field.number != FUNCTION_NODE ||
            !onnx_is_default_domain(proto_get_bytes(r->cx, field.bytes, NODE_DOMAIN)))
            continue;
        Str op_type = proto_get_bytes(r->cx, field.bytes, NODE_OP_TYPE);
        OperatorId id = onnx_find_operator(op_type, opset);
        bool nests = id == ONNX_If || id == ONNX_Loop || id == ONNX_Scan || id == ONNX_SequenceMap;
        if (nests || !onnx_operator_is_compatible(id, opset, r->model->opset))
            return false;
    }
    return true;
}

/* Adds the function's missing imports to the model. Returns whether the others are compatible. */
static bool merge_imports(Reader *r, Str function)
{
    bool is_compatible = true;
    Str rest = function;
    for (ProtoField field; proto_next_numbered(r->cx, &rest, FUNCTION_OPSET_IMPORT, &field);) {
        Str domain = get_import_domain(r->cx, field.bytes);
        int version = get_import_version(r->cx, field.bytes);
        const Str *known = map_get(&r->imports, domain);
        if (!known)
            onnx_add_import(r, &field);
        else if (get_import_version(r->cx, *known) != version)
            is_compatible =
                is_compatible && !domain.size && are_nodes_opset_compatible(r, function, version);
    }
    return is_compatible;
}

static Strs copy_names(Arena *arena, Strs names)
{
    return (Strs){arena_copy(arena, names.items, names.count, sizeof(Str)), names.count,
                  names.count};
}

static void bind_inputs(Reader *r, Scope *caller, Scope *callee, const NodeFields *node)
{
    Str rest = callee->call->function;
    size_t index = 0;
    for (ProtoField field; proto_next_numbered(r->cx, &rest, FUNCTION_INPUT, &field);) {
        Str actual = index < node->inputs.count ? node->inputs.items[index] : (Str){0};
        onnx_add_alias(r, callee, field.bytes, caller, actual);
        index++;
    }
}

static void bind_outputs(Reader *r, Scope *caller, Scope *callee, Strs outputs, uint32_t first_id)
{
    Str rest = callee->call->function;
    size_t index = 0;
    for (ProtoField field; index < outputs.count && proto_next(r->cx, &rest, &field);) {
        Str actual = field.number == FUNCTION_OUTPUT ? outputs.items[index++] : (Str){0};
        if (!actual.size)
            continue;
        onnx_add_alias(r, caller, actual, callee, field.bytes);
        Value *value = map_get(&callee->values, field.bytes);
        if (value && value->id >= first_id)
            value->name = actual;
    }
}

bool onnx_inline_call(Reader *r, Scope *scope)
{
    const NodeFields *node = &r->node;
    Function *function = find_callee(r, node);
    if (!function)
        return false;
    if (function->treatment == UNDECIDED)
        function->treatment = merge_imports(r, function->message) ? INLINED : KEPT;
    /* A graph that is passed as an attribute would see the function's names, not the caller's. */
    if (function->treatment == KEPT || node->bodies.count) {
        r->keeps_calls = true;
        return false;
    }

    InlinedCall *call = NEW(r->scratch, InlinedCall);
    *call = (InlinedCall){function->message, node->payload.bytes,
                          scope->call ? scope->call->depth + 1 : 1};
    REQUIRE(r->cx, call->depth <= MAX_CALL_DEPTH,
            "function \"" STR_FMT "\" calls itself, or calls nest more than %d deep",
            STR_ARG(node->op_type), MAX_CALL_DEPTH);
    Scope *callee = onnx_scope_new(r, scope->open, NULL, call);
    bind_inputs(r, scope, callee, node);
    Strs outputs = copy_names(r->scratch, node->outputs);
    uint32_t first_id = r->model->value_ids;
    Str rest = function->message;
    for (ProtoField field; proto_next(r->cx, &rest, &field);) {
        onnx_consume_budget(r, MAX(field.bytes.size, MIN_NODE_COST));
        if (field.number == FUNCTION_NODE)
            onnx_read_node(r, callee, field.bytes);
    }
    bind_outputs(r, scope, callee, outputs, first_id);
    return true;
}
