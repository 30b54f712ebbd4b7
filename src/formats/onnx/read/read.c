/* Decoding a ModelProto and its graphs. */
#include "formats/onnx/read/reader.h"
#include "formats/onnx/types.h"
#include "ir/loop.h"

/* Inlining may create this many bytes of nodes, plus four times the file size. */
static const int64_t base_inlining_budget = (int64_t)64 << 20;

/* The decoded fields of a GraphProto. */
typedef struct GraphFields {
    Strs nodes, inputs, outputs, value_infos;
    ARRAY(ProtoField) initializers;
} GraphFields;

/* The decoded fields of a ValueInfoProto. */
typedef struct ValueInfo {
    Str name, type;
    ByteRun others;
} ValueInfo;

typedef struct GraphState {
    OpenGraph open;
    Scope *scope;
    GraphFields fields;
} GraphState;

static void finish_graph(Reader *r, GraphState *state);

static GraphFields decode_graph_fields(Reader *r, Graph *graph, Str message)
{
    GraphFields fields = {0};
    ByteRun others = {0};
    for (ProtoField field; proto_next(r->cx, &message, &field);) {
        if (field.number == GRAPH_NODE)
            PUSH(r->scratch, fields.nodes, field.bytes);
        else if (field.number == GRAPH_INITIALIZER || field.number == GRAPH_SPARSE_INITIALIZER)
            PUSH(r->scratch, fields.initializers, field);
        else if (field.number == GRAPH_VALUE_INFO)
            PUSH(r->scratch, fields.value_infos, field.bytes);
        else if (field.number == GRAPH_INPUT)
            PUSH(r->scratch, fields.inputs, field.bytes);
        else if (field.number == GRAPH_OUTPUT)
            PUSH(r->scratch, fields.outputs, field.bytes);
        else if (field.number == GRAPH_NAME)
            graph->name = field.bytes;
        else
            byte_run_append(r->model->arena, &others, field.encoded);
    }
    if (others.bytes.size)
        annotation_add(r->model, &graph->annotations, KEY_FIELDS, others.bytes);
    return fields;
}

static ValueInfo read_value_info(Reader *r, Str message)
{
    ValueInfo info = {0};
    for (ProtoField field; proto_next(r->cx, &message, &field);) {
        if (field.number == INFO_NAME)
            info.name = field.bytes;
        else if (field.number == INFO_TYPE)
            info.type = field.bytes;
        else
            byte_run_append(r->model->arena, &info.others, field.encoded);
    }
    return info;
}

static void annotate_port(Reader *r, Port *port, const ValueInfo *info)
{
    if (info->type.size)
        annotation_add(r->model, &port->annotations, KEY_TYPE, info->type);
    if (info->others.bytes.size)
        annotation_add(r->model, &port->annotations, KEY_FIELDS, info->others.bytes);
}

/* Recorded types may be stale, so they are only stored, for results whose type cannot be
 * inferred. */
static void record_type(Reader *r, Value *value, Str type)
{
    if (value && value->producer && type.size && !value->annotations)
        annotation_add(r->model, &value->annotations, KEY_TYPE, type);
}

/* Initializers and inputs */

/* A foreign node for a tensor that netfold cannot hold as a constant. */
static Value *add_stored_tensor(Reader *r, Graph *graph, const ProtoField *field,
                                const StoredTensor *tensor)
{
    ProtoWriter out = proto_writer_new(r->model->arena);
    onnx_embed_external_data(&r->storage, &out, MESSAGE_GRAPH, field->encoded);
    Builder b = builder_new(graph);
    Value *value =
        build_foreign(&b, (Foreign){STR(STORED_TENSOR), proto_finish(&out)}, NULL, 0, 1)->out[0];
    value_set_type(r->model, value, tensor->elem,
                   tensor->elem == ELEM_OPAQUE ? NULL : &tensor->shape);
    value->name = tensor->name;
    return value;
}

static void read_initializer(Reader *r, Scope *scope, const ProtoField *field)
{
    StoredTensor tensor = field->number == GRAPH_INITIALIZER
                              ? onnx_read_tensor(&r->storage, field->bytes)
                              : onnx_read_sparse_type(&r->storage, field->bytes);
    REQUIRE(r->cx, tensor.name.size, "an initializer has no name");
    /* If names repeat, the last initializer wins, as in ONNX Runtime. */
    *map_get_slot(&scope->values, tensor.name) =
        tensor.value ? tensor.value : add_stored_tensor(r, scope->open->graph, field, &tensor);
}

static void set_default(Reader *r, Port *port, Value *initializer)
{
    Node *stored = initializer->producer;
    if (stored) {
        annotation_add(r->model, &port->annotations, KEY_DEFAULT, stored->foreign->payload);
        node_erase(stored);
    } else {
        port->default_value = initializer;
    }
}

/* The declared input shapes of a body may be stale, so only the element types are used. */
static void read_input(Reader *r, Scope *scope, Str message)
{
    Graph *graph = scope->open->graph;
    ValueInfo info = read_value_info(r, message);
    REQUIRE(r->cx, info.name.size, "an input has no name");
    void **slot = map_get_slot(&scope->values, info.name);
    Value *initializer = *slot;
    REQUIRE(r->cx, !initializer || initializer->constant || initializer->producer,
            "input \"" STR_FMT "\" is declared twice", STR_ARG(info.name));
    if (initializer && r->ir_version < IR_WITH_DEFAULTS)
        return;

    bool is_body = scope->outer != NULL;
    DeclaredType type = onnx_read_type(r->cx, info.type, is_body ? NULL : r->model->dims);
    *slot = graph_add_input(graph, info.name, type.elem, is_body ? NULL : &type.shape);
    Port *port = &graph->inputs.items[graph->inputs.count - 1];
    annotate_port(r, port, &info);
    if (initializer && !is_body)
        set_default(r, port, initializer);
}

/* Graphs */

static GraphState *begin_graph(Reader *r, Scope *outer, Str message)
{
    GraphState *state = NEW(r->scratch, GraphState);
    state->open.graph = graph_new(r->model);
    state->open.depth = outer ? outer->open->depth + 1 : 1;
    if (state->open.depth >= MAX_NESTING)
        fail(r->cx, NF_UNSUPPORTED, "graphs nest %d deep or more", MAX_NESTING);
    Scope *scope = onnx_scope_new(r, &state->open, outer, outer ? outer->call : NULL);
    GraphFields fields = decode_graph_fields(r, state->open.graph, message);
    table_reserve(&scope->values,
                  fields.nodes.count + fields.initializers.count + fields.inputs.count);
    FOR_EACH (field, fields.initializers)
        read_initializer(r, scope, field);
    FOR_EACH (input, fields.inputs)
        read_input(r, scope, *input);
    state->scope = scope;
    state->fields = fields;
    return state;
}

/* Runtimes pass a Loop's counter and condition as scalars, or as vectors if declared so. */
static void keep_declared_ranks(Reader *r, Graph *body)
{
    for (size_t i = 0; i < MIN(body->inputs.count, LOOP_CARRIED); i++) {
        const Port *port = &body->inputs.items[i];
        DeclaredType type =
            onnx_read_type(r->cx, get_annotation_bytes(port->annotations, KEY_TYPE), NULL);
        if (type.shape.rank == 1)
            value_refine(r->model, port->value, ELEM_UNKNOWN, &(Shape){1, {dim_from_int(1)}});
    }
}

/* Captures are the last inputs of every body, so the declared inputs of all bodies are added
 * first. */
static void read_bodies(Reader *r, const PendingBodies *late)
{
    size_t count = late->messages.count;
    GraphState **states = NEW_ARRAY(r->scratch, GraphState *, count);
    Graph **bodies = NEW_ARRAY(r->scratch, Graph *, count);
    for (size_t i = 0; i < count; i++) {
        states[i] = begin_graph(r, late->scope, late->messages.items[i]);
        bodies[i] = states[i]->open.graph;
    }
    if (is_op(late->node, OP_LOOP))
        keep_declared_ranks(r, bodies[0]);
    node_set_bodies(late->node, bodies, (int)count, 0);
    for (size_t i = 0; i < count; i++)
        finish_graph(r, states[i]);
}

static void read_output(Reader *r, Scope *scope, Str message)
{
    ValueInfo info = read_value_info(r, message);
    Value *value = onnx_resolve_name(r, scope, info.name);
    REQUIRE(r->cx, value, "output \"" STR_FMT "\" has no value", STR_ARG(info.name));
    annotate_port(r, graph_add_output(scope->open->graph, info.name, value), &info);
    record_type(r, value, info.type);
}

static void finish_graph(Reader *r, GraphState *state)
{
    Scope *scope = state->scope;
    FOR_EACH (node, state->fields.nodes)
        onnx_read_node(r, scope, *node);
    FOR_EACH (late, state->open.operands)
        node_set_operand(late->node, late->index, onnx_resolve_name(r, late->scope, late->name));
    FOR_EACH (output, state->fields.outputs)
        read_output(r, scope, *output);
    FOR_EACH (message, state->fields.value_infos) {
        ValueInfo info = read_value_info(r, *message);
        record_type(r, map_get(&scope->values, info.name), info.type);
        r->has_value_info = true;
    }
    FOR_EACH (late, state->open.bodies)
        read_bodies(r, late);
}

/* The model */

/* Returns the main graph's field, and collects those of the functions. */
static ProtoField decode_model_fields(Reader *r, Str message, ByteRun *functions)
{
    ProtoField graph = {0};
    bool has_training_info = false;
    for (ProtoField field; proto_next(r->cx, &message, &field);) {
        if (field.number == MODEL_GRAPH) {
            graph = field;
        } else if (field.number == MODEL_IR_VERSION) {
            r->ir_version = (int64_t)field.scalar;
        } else if (field.number == MODEL_OPSET_IMPORT) {
            onnx_add_import(r, &field);
        } else if (field.number == MODEL_FUNCTIONS) {
            onnx_add_function(r, field.bytes);
            byte_run_append(r->model->arena, functions, field.encoded);
        } else if (field.number == MODEL_TRAINING_INFO) {
            has_training_info = true;
        } else {
            byte_run_append(r->model->arena, &r->model_fields, field.encoded);
        }
    }
    REQUIRE(r->cx, graph.wire == WIRE_BYTES && r->ir_version > 0,
            "it is not an ONNX model: it has no %s", r->ir_version > 0 ? "graph" : "IR version");
    if (has_training_info)
        add_note(r->cx, "dropped the training graphs, because they refer to the original weights");
    return graph;
}

static void annotate_model(Reader *r, Str functions)
{
    Model *model = r->model;
    annotation_add(model, &model->annotations, KEY_IR_VERSION,
                   str_format(model->arena, "%lld", (long long)r->ir_version));
    annotation_add(model, &model->annotations, KEY_FIELDS, r->model_fields.bytes);
    if (r->keeps_calls) {
        ProtoWriter out = proto_writer_new(model->arena);
        onnx_embed_external_data(&r->storage, &out, MESSAGE_MODEL, functions);
        annotation_add(model, &model->annotations, KEY_FUNCTIONS, proto_finish(&out));
    }
    if (r->storage.data_files.count)
        annotation_add(model, &model->annotations, KEY_EXTERNAL, (Str){0});
    if (r->has_value_info)
        annotation_add(model, &model->annotations, KEY_VALUE_INFO, (Str){0});
}

void onnx_read(Model *model, const Source *source)
{
    const Mapping *file = proto_map_metadata(model->arena, source->container.file);
    Arena scratch = {.cx = model->cx};
    Table empty = {.arena = &scratch};
    Reader r = {.cx = model->cx,
                .model = model,
                .scratch = &scratch,
                .storage = {model, file, source->container.path, empty},
                .imports = empty,
                .functions = empty,
                .operators = empty,
                .inlining_budget = base_inlining_budget + 4 * (int64_t)file->bytes.size};
    model->dialect = STR("onnx");

    ByteRun functions = {0};
    ProtoField graph = decode_model_fields(&r, file->bytes, &functions);
    /* Before IR version 3 there were no imports, and only one opset. */
    if (r.ir_version < 3 && !model->opset)
        model->opset = 1;
    REQUIRE(r.cx, model->opset || r.imports.count, "it imports no opset, so it may be truncated");
    GraphState *state = begin_graph(&r, NULL, graph.bytes);
    PUSH(model->arena, model->graphs, state->open.graph);
    finish_graph(&r, state);
    annotate_model(&r, functions.bytes);
    if (model->opset > NEWEST_OPSET)
        add_note(r.cx,
                 "opset %d is newer than netfold knows (%d), so its operators are not converted",
                 model->opset, NEWEST_OPSET);
    arena_release(&scratch);
}
