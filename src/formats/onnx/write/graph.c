/* Encoding a model and its graphs: nodes, initializers and the interface. */
#include "formats/onnx/data_types.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/types.h"
#include "formats/onnx/write/writer.h"

enum {
    /* Smaller tensors stay inside the model, where shape inference can read them. */
    MIN_EXTERNAL_BYTES = 1024,
    /* It also reads longer vectors of indices, such as Split's sizes. */
    MIN_EXTERNAL_INDEX_VECTOR_BYTES = 1 << 20,
    /* Runtimes map tensors from the data file: large ones start on a page. */
    VECTOR_ALIGNMENT = 64,
    PAGE_ALIGNMENT = 4096,
    MIN_PAGE_ALIGNED_BYTES = 16 * PAGE_ALIGNMENT
};

static const char constant_prefix[] = "const_";

/* Fails if the tensor `name` has a type from `type_opset`, and the result's opset is older. A type
 * that the source's opset lacks too is written back unchanged. */
static void require_type_in_opset(const Writer *w, Str name, int type_opset)
{
    int source_opset = str_is(w->model->dialect, "onnx") ? w->model->opset : NEWEST_OPSET;
    if (w->opset < type_opset && type_opset <= source_opset)
        fail(w->model->cx, NF_UNSUPPORTED,
             "the type of tensor \"" STR_FMT
             "\" does not exist in opset %d; give --opset %d or higher",
             STR_ARG(name), w->opset, type_opset);
}

/* Tensors */

static bool is_stored_externally(const Writer *w, const Value *constant)
{
    bool is_index_vector =
        get_rank(constant) == 1 && (constant->elem == ELEM_I64 || constant->elem == ELEM_I32);
    size_t min_bytes = is_index_vector ? MIN_EXTERNAL_INDEX_VECTOR_BYTES : MIN_EXTERNAL_BYTES;
    return w->location.size && constant_get_bytes(constant->constant) >= min_bytes;
}

static void put_entry(Writer *w, const char *key, Str value)
{
    ProtoMark mark = proto_begin(&w->out, TENSOR_EXTERNAL_DATA);
    proto_put_bytes(&w->out, ENTRY_KEY, str_from(key));
    proto_put_bytes(&w->out, ENTRY_VALUE, value);
    proto_end(&w->out, mark);
}

static void write_external(Writer *w, Constant *constant)
{
    size_t size = constant_get_bytes(constant);
    uint64_t alignment = size >= MIN_PAGE_ALIGNED_BYTES ? PAGE_ALIGNMENT : VECTOR_ALIGNMENT;
    size_t gap = (alignment - proto_get_size(&w->data) % alignment) % alignment;
    if (gap)
        memset(buffer_extend(&w->data.metadata, gap), 0, gap);
    put_entry(w, "location", w->location);
    put_entry(w, "offset",
              str_format(w->arena, "%llu", (unsigned long long)proto_get_size(&w->data)));
    put_entry(w, "length", str_format(w->arena, "%zu", size));
    proto_put_int(&w->out, TENSOR_DATA_LOCATION, LOCATION_EXTERNAL);
    proto_splice(&w->data, constant);
}

void onnx_write_tensor(Writer *w, uint32_t field, Str name, const Value *constant)
{
    require_type_in_opset(w, name, onnx_get_data_type_opset(onnx_encode_elem(constant->elem)));
    ProtoMark mark = proto_begin(&w->out, field);
    for (int axis = 0; axis < get_rank(constant); axis++)
        proto_put_int(&w->out, TENSOR_DIMS, get_dim(constant, axis).offset);
    proto_put_int(&w->out, TENSOR_DATA_TYPE, onnx_encode_elem(constant->elem));
    if (name.size)
        proto_put_bytes(&w->out, TENSOR_NAME, name);
    if (is_stored_externally(w, constant))
        write_external(w, constant->constant);
    else
        proto_put_constant(&w->out, TENSOR_RAW_DATA, constant->constant);
    proto_put_raw(&w->out, get_annotation_bytes(constant->annotations, KEY_FIELDS));
    proto_end(&w->out, mark);
}

/* Writes a TensorProto or SparseTensorProto of the source unchanged, except for its `name`. */
static void write_encoded_tensor(Writer *w, const ProtoField *tensor, bool sparse, Str name)
{
    ProtoMark mark = proto_begin(&w->out, tensor->number);
    Str rest = tensor->bytes;
    for (ProtoField field; proto_next(w->model->cx, &rest, &field);) {
        if (!sparse && field.number == TENSOR_DATA_TYPE)
            require_type_in_opset(w, name, onnx_get_data_type_opset((int64_t)field.scalar));
        if (sparse && field.number == SPARSE_VALUES)
            write_encoded_tensor(w, &field, false, name);
        else if (field.number != TENSOR_NAME)
            proto_put_raw(&w->out, field.encoded);
    }
    if (!sparse)
        proto_put_bytes(&w->out, TENSOR_NAME, name);
    proto_end(&w->out, mark);
}

static void write_encoded_tensors(Writer *w, Str encoded, Str name)
{
    for (ProtoField field; proto_next(w->model->cx, &encoded, &field);)
        write_encoded_tensor(w, &field, field.number == GRAPH_SPARSE_INITIALIZER, name);
}

static Str make_constant_name(Writer *w)
{
    return str_format(w->arena, "%s%lld", constant_prefix, (long long)w->next_constant++);
}

/* A body defines the constants that only it uses. The main graph defines all others. */
static GraphScope *get_defining_scope(Writer *w, const Value *constant)
{
    if (w->current != w->main)
        FOR_USES (use, constant)
            if (use->node->graph != w->current->graph)
                return w->main;
    return w->current;
}

Str onnx_use_value(Writer *w, Value *value)
{
    if (!value)
        return (Str){0};
    if (value->constant && value->id < w->value_count && !w->is_initializer[value->id]) {
        w->is_initializer[value->id] = true;
        GraphScope *scope = get_defining_scope(w, value);
        PUSH(w->arena, scope->initializers, value);
    }
    return value->name;
}

typedef struct Parameter {
    ElemType elem;
    const Shape *shape;
    Str bytes;
} Parameter;

static bool is_parameter(const void *item, const void *key)
{
    const Value *value = item;
    const Parameter *expected = key;
    return value->elem == expected->elem && shape_is_equal(value->shape, expected->shape) &&
           str_is_equal((Str){constant_load(value->constant), expected->bytes.size},
                        expected->bytes);
}

Value *onnx_intern_parameter(Writer *w, ElemType elem, const Shape *shape, const void *data)
{
    int64_t count = shape_get_count(shape).offset;
    Parameter expected = {elem, shape, {data, elem_count_bytes(elem, count)}};
    uint64_t hash = hash_bytes(elem, data, expected.bytes.size);
    Value *value = table_find(&w->current->parameters, hash, is_parameter, &expected);
    if (value)
        return value;
    Arena *arena = w->model->arena;
    void *copy = arena_copy(arena, data, expected.bytes.size, 1);
    value = value_from_constant(w->model, constant_borrow(arena, elem, count, copy), shape);
    value->name = make_constant_name(w);
    table_add(&w->current->parameters, hash, value);
    PUSH(w->arena, w->current->initializers, value);
    return value;
}

/* Nodes */

static void write_attribute_with_bodies(Writer *w, Str attribute, const Node *node, int *next_body)
{
    ProtoMark mark = proto_begin(&w->out, NODE_ATTRIBUTE);
    for (ProtoField field; proto_next(w->model->cx, &attribute, &field);) {
        bool is_body = field.number == ATTRIBUTE_G || field.number == ATTRIBUTE_GRAPHS;
        if (is_body && *next_body < node->body_count)
            onnx_write_graph(w, field.number, node->bodies[(*next_body)++]);
        else
            proto_put_raw(&w->out, field.encoded);
    }
    proto_end(&w->out, mark);
}

static void record_domain(Writer *w, Str domain)
{
    void **seen = map_get_slot(&w->seen_domains, domain);
    if (!*seen)
        PUSH(w->arena, w->domains, domain);
    *seen = w;
}

static void write_foreign_node(Writer *w, const Node *node)
{
    Str payload = node->foreign->payload;
    int next_body = 0;
    for (ProtoField field; proto_next(w->model->cx, &payload, &field);) {
        if (field.number == NODE_DOMAIN)
            record_domain(w, field.bytes);
        if (node->body_count && field.number == NODE_ATTRIBUTE)
            write_attribute_with_bodies(w, field.bytes, node, &next_body);
        else
            proto_put_raw(&w->out, field.encoded);
    }
    for (int i = 0; i < node->in_count - node->capture_count; i++)
        proto_put_bytes(&w->out, NODE_INPUT, onnx_use_value(w, node->in[i]));
}

/* ONNX Runtime rejects a graph with duplicate node names. */
static Str make_unique_node_name(Writer *w, const Node *node)
{
    Str name = node->name;
    void **slot = map_get_slot(&w->current->node_names, name);
    while (*slot) {
        name = str_format(w->arena, STR_FMT "_%zu", STR_ARG(name), w->current->node_names.count);
        slot = map_get_slot(&w->current->node_names, name);
    }
    *slot = w;
    return name;
}

static void write_node(Writer *w, const Node *node)
{
    if (node->foreign && str_is(node->foreign->name, STORED_TENSOR)) {
        write_encoded_tensors(w, node->foreign->payload, node->out[0]->name);
        return;
    }
    /* Bodies refer to what they capture by its name alone. */
    for (int i = node->in_count - node->capture_count; i < node->in_count; i++)
        onnx_use_value(w, node->in[i]);
    ProtoMark mark = proto_begin(&w->out, GRAPH_NODE);
    for (int i = 0; i < node->out_count; i++)
        proto_put_bytes(&w->out, NODE_OUTPUT, node->out[i]->name);
    if (node->name.size)
        proto_put_bytes(&w->out, NODE_NAME, make_unique_node_name(w, node));
    if (node->foreign) {
        write_foreign_node(w, node);
    } else {
        w->uses_default_domain = true;
        onnx_write_core_node(w, node);
    }
    proto_put_raw(&w->out, get_annotation_bytes(node->annotations, KEY_FIELDS));
    proto_end(&w->out, mark);
}

/* Types */

/* Returns whether the type that the source declares is still valid for `value`. */
static bool is_declaration_valid(const Writer *w, const DeclaredType *declared, const Value *value)
{
    return value->elem == ELEM_OPAQUE || declared->elem == ELEM_OPAQUE ||
           (!w->model->interface_changed && w->current == w->main &&
            !value_contradicts(value, declared->elem, &declared->shape));
}

/* Writes the inferred type of `value`, completed by the parts of `declared` that cannot be
 * stale. */
static void write_known_type(Writer *w, const Value *value, const DeclaredType *declared)
{
    ElemType elem = value->elem != ELEM_UNKNOWN ? value->elem : declared->elem;
    Shape shape = *value->shape;
    if (shape.rank == RANK_UNKNOWN && declared->shape.rank != RANK_UNKNOWN && w->current == w->main)
        shape = shape_from_rank(w->model->cx, declared->shape.rank);
    if (onnx_encode_elem(elem))
        onnx_write_type(&w->out, INFO_TYPE, elem, &shape);
}

static void write_port(Writer *w, uint32_t field, Str name, const Port *port, const Value *value)
{
    Str type = get_annotation_bytes(port->annotations, KEY_TYPE);
    DeclaredType declared = onnx_read_type(w->model->cx, type, NULL);
    require_type_in_opset(w, name,
                          onnx_encode_elem(value->elem)
                              ? onnx_get_data_type_opset(onnx_encode_elem(value->elem))
                              : onnx_get_type_opset(w->model->cx, type));
    ProtoMark mark = proto_begin(&w->out, field);
    proto_put_bytes(&w->out, INFO_NAME, name);
    if (type.size && is_declaration_valid(w, &declared, value))
        onnx_write_declared_type(&w->out, w->model->cx, INFO_TYPE, type, value);
    else
        write_known_type(w, value, &declared);
    proto_put_raw(&w->out, get_annotation_bytes(port->annotations, KEY_FIELDS));
    proto_end(&w->out, mark);
}

/* Returns whether no runtime can infer the result types of `node`. */
static bool needs_types(const Node *node)
{
    return node->foreign && node->foreign->effect != EFFECT_NONE;
}

/* Dynamic dims are named only if needs_types(). Given equal names, ONNX Runtime fuses an addition
 * and a layer norm into a kernel that is several times slower on a CPU. */
static void write_value_infos(Writer *w, const Node *node)
{
    if (node->foreign && !node->in_count && str_is(node->foreign->name, STORED_TENSOR))
        return;
    for (int i = 0; i < node->out_count; i++) {
        const Value *value = node->out[i];
        if (!value->name.size || !onnx_encode_elem(value->elem) || value_is_output(value))
            continue;
        Shape shape = *value->shape;
        for (int axis = 0; axis < shape.rank && !needs_types(node); axis++)
            if (!dim_is_const(shape.dims[axis]))
                shape.dims[axis] = DIM_UNKNOWN;
        ProtoMark mark = proto_begin(&w->out, GRAPH_VALUE_INFO);
        proto_put_bytes(&w->out, INFO_NAME, value->name);
        onnx_write_type(&w->out, INFO_TYPE, value->elem, &shape);
        proto_end(&w->out, mark);
    }
}

/* Graphs */

static void write_inputs(Writer *w, const Graph *graph)
{
    size_t captures = graph->owner ? (size_t)graph->owner->capture_count : 0;
    for (size_t i = 0; i < graph->inputs.count - captures; i++) {
        const Port *port = &graph->inputs.items[i];
        write_port(w, GRAPH_INPUT, port->value->name, port, port->value);
        if (port->default_value)
            onnx_write_tensor(w, GRAPH_INITIALIZER, port->name, port->default_value);
        write_encoded_tensors(w, get_annotation_bytes(port->annotations, KEY_DEFAULT), port->name);
    }
}

/* A constant output is an initializer of its own graph that no other output shares. */
static void write_outputs(Writer *w, const Graph *graph)
{
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const Port *port = &graph->outputs.items[i];
        Value *value = graph_get_output(graph, i);
        Str name = graph->owner ? value->name : port->name;
        if (value->constant && graph->owner)
            name = make_constant_name(w);
        if (value->constant && !str_is_equal(name, value->name))
            onnx_write_tensor(w, GRAPH_INITIALIZER, name, value);
        else
            onnx_use_value(w, value);
        write_port(w, GRAPH_OUTPUT, name, port, value);
    }
}

void onnx_write_graph(Writer *w, uint32_t field, const Graph *graph)
{
    GraphScope scope = {graph, .parameters.arena = w->arena, .node_names.arena = w->arena};
    GraphScope *outer = w->current;
    w->current = &scope;
    if (!outer)
        w->main = &scope;
    if (graph->first && graph->first->name.size)
        table_reserve(&scope.node_names, graph->node_count);

    ProtoMark mark = proto_begin(&w->out, field);
    FOR_NODES (node, graph)
        write_node(w, node);
    proto_put_bytes(&w->out, GRAPH_NAME, graph->name.size ? graph->name : STR("graph"));
    write_inputs(w, graph);
    write_outputs(w, graph);
    FOR_NODES (node, graph)
        if (w->records_types || needs_types(node))
            write_value_infos(w, node);
    proto_put_raw(&w->out, get_annotation_bytes(graph->annotations, KEY_FIELDS));
    FOR_EACH (constant, scope.initializers)
        onnx_write_tensor(w, GRAPH_INITIALIZER, (*constant)->name, *constant);
    proto_end(&w->out, mark);
    w->current = outer;
}

/* The model */

static void reserve_name(Writer *w, Str name)
{
    size_t prefix_size = sizeof constant_prefix - 1;
    int64_t number;
    if (name.size > prefix_size && name.data[0] == constant_prefix[0] &&
        str_starts_with(name, constant_prefix) &&
        str_parse_int((Str){name.data + prefix_size, name.size - prefix_size}, &number) &&
        number < INT64_MAX / 2)
        w->next_constant = MAX(w->next_constant, number + 1);
}

static void scan_graph(Graph *graph, void *data)
{
    Writer *w = data;
    FOR_EACH (port, graph->inputs)
        reserve_name(w, port->value->name);
    FOR_EACH (port, graph->outputs)
        reserve_name(w, port->name);
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->in_count; i++)
            if (node->in[i] && node->in[i]->constant)
                reserve_name(w, node->in[i]->name);
        for (int i = 0; i < node->out_count; i++)
            reserve_name(w, node->out[i]->name);
        /* Before opset 22 the standard's shape inference counts a window that runtimes omit, so its
         * checker would reject the true shapes. */
        if (node->attrs->ceil_mode && w->opset < 22)
            w->records_types = false;
    }
}

static int64_t get_ir_version(const Writer *w)
{
    /* The first opset of each IR version from 5 on. */
    static const int first_opsets[] = {10, 11, 12, 15, 19, 21, 23, 24, 25, 28};
    int64_t version = IR_WITH_DEFAULTS;
    if (w->opset == w->model->opset || !w->uses_default_domain)
        if (str_parse_int(get_annotation_bytes(w->model->annotations, KEY_IR_VERSION), &version))
            return MAX(version, IR_WITH_DEFAULTS);
    for (size_t i = 0; i < COUNT_OF(first_opsets); i++)
        version += w->opset >= first_opsets[i];
    return version;
}

static void write_import(Writer *w, Str domain, int version)
{
    ProtoMark mark = proto_begin(&w->out, MODEL_OPSET_IMPORT);
    proto_put_bytes(&w->out, IMPORT_DOMAIN, domain);
    proto_put_int(&w->out, IMPORT_VERSION, version);
    proto_end(&w->out, mark);
}

/* The source's imports of other domains are among its fields. */
static void write_new_imports(Writer *w)
{
    Context *cx = w->model->cx;
    Str fields = get_annotation_bytes(w->model->annotations, KEY_FIELDS);
    if (w->uses_default_domain)
        write_import(w, (Str){0}, w->opset);
    for (ProtoField field; proto_next_numbered(cx, &fields, MODEL_OPSET_IMPORT, &field);)
        *map_get_slot(&w->seen_domains, proto_get_bytes(cx, field.bytes, IMPORT_DOMAIN)) = NULL;
    FOR_EACH (domain, w->domains)
        if (map_get(&w->seen_domains, *domain))
            write_import(w, *domain, 1);
}

void onnx_encode_model(Writer *w)
{
    Model *model = w->model;
    const Annotation *fields = annotation_find(model->annotations, KEY_FIELDS);
    w->seen_domains.arena = w->arena;
    w->value_count = model->value_ids;
    Arena table = {.cx = model->cx}; /* Sized by the whole model, even for a partition. */
    w->is_initializer = NEW_ARRAY(&table, bool, w->value_count);
    w->records_types = annotation_find(model->annotations, KEY_VALUE_INFO) != NULL;
    w->uses_default_domain = !fields || model->opset;
    visit_graphs(model, scan_graph, w);

    proto_put_int(&w->out, MODEL_IR_VERSION, get_ir_version(w));
    if (!fields) {
        proto_put_bytes(&w->out, MODEL_PRODUCER_NAME, STR("netfold"));
        proto_put_bytes(&w->out, MODEL_PRODUCER_VERSION, STR(NETFOLD_VERSION));
    }
    onnx_write_graph(w, MODEL_GRAPH, model->graphs.items[0]);
    write_new_imports(w);
    proto_put_raw(&w->out, get_annotation_bytes(model->annotations, KEY_FIELDS));
    proto_put_raw(&w->out, get_annotation_bytes(model->annotations, KEY_FUNCTIONS));
    arena_release(&table);
}
