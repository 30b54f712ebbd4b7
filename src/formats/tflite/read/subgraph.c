/* Decodes a subgraph into foreign nodes. A subgraph that operators call is decoded once for each
 * of them, as its body. */
#include "formats/tflite/read/reader.h"

typedef struct TensorSlot {
    Value *value;
    Str metadata;
} TensorSlot;

/* One subgraph while it is read. */
typedef struct Scope {
    Reader *reader;
    Builder b;
    FlatList tensors;
    TensorSlot *slots; /* Indexed by tensor index. */
} Scope;

void tfl_consume_budget(Reader *reader, uint64_t work)
{
    REQUIRE(reader->cx, work <= reader->work_left,
            "it references the same tables so often that reading exceeds %d steps per byte",
            WORK_PER_BYTE);
    reader->work_left -= work;
}

FlatTable tfl_get_item(const FlatList *list, int64_t index, const char *label)
{
    REQUIRE(list->cx, index >= 0 && (uint64_t)index < list->count,
            "it refers to %s %lld, but there are only %zu", label, (long long)index, list->count);
    return flat_list_get_table(list, (size_t)index);
}

/* Returns the bytes stored after the FlatBuffer, or `inline_bytes` if there are none. An offset of
 * 1 is the converter's placeholder. */
static Str get_external_bytes(const Reader *reader, const FlatTable *table, int offset_slot,
                              Str inline_bytes)
{
    uint64_t offset = flat_get_uint(table, offset_slot, 8);
    uint64_t size = flat_get_uint(table, offset_slot + 1, 8);
    Str file = reader->file->bytes;
    if (offset <= 1)
        return inline_bytes;
    REQUIRE(reader->cx, offset <= file.size && size <= file.size - offset,
            "the file is damaged or truncated: a buffer of %llu bytes at offset %llu exceeds its "
            "%zu bytes",
            (unsigned long long)size, (unsigned long long)offset, file.size);
    return (Str){file.data + offset, (size_t)size};
}

Str tfl_get_buffer(const Reader *reader, uint64_t index)
{
    if (!index && !reader->buffers.count)
        return (Str){0};
    FlatTable buffer = tfl_get_item(&reader->buffers, (int64_t)index, "buffer");
    return get_external_bytes(reader, &buffer, BUFFER_OFFSET,
                              flat_get_vector(&buffer, BUFFER_DATA, 1));
}

/* Tensors */

typedef enum { ROLE_INPUT, ROLE_RESULT, ROLE_STORED } Role;

/* Older files do not distinguish a scalar from an unknown rank. The rank of a result is then left
 * to inference. */
static Shape read_shape(const Scope *scope, const FlatTable *tensor, Role role)
{
    Reader *reader = scope->reader;
    Str sizes = flat_get_vector(tensor, TENSOR_SHAPE, 4);
    Str signature = flat_get_vector(tensor, TENSOR_SIGNATURE, 4);
    bool uncertain = role == ROLE_RESULT || (role == ROLE_INPUT && reader->depth > 1);
    if (!sizes.size && uncertain && !flat_get_uint(tensor, TENSOR_HAS_RANK, 1))
        return (Shape){RANK_UNKNOWN};
    Shape shape = shape_from_rank(reader->cx, (int64_t)sizes.size / 4);
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = flat_get_item(sizes, (size_t)axis, 4);
        bool dynamic =
            signature.size == sizes.size && flat_get_item(signature, (size_t)axis, 4) < 0;
        REQUIRE(reader->cx, size >= 0 || (size == -1 && role != ROLE_STORED),
                "axis %d has the negative size %lld", axis, (long long)size);
        if (role == ROLE_STORED || (size >= 0 && !dynamic))
            shape.dims[axis] = dim_from_int(size);
        else if (role == ROLE_INPUT && reader->depth == 1)
            shape.dims[axis] = dim_new_input_symbol(reader->model->dims, (Str){0});
    }
    REQUIRE(reader->cx, !shape_is_static(&shape) || dim_is_const(shape_get_count(&shape)),
            "the element count of shape %s overflows", shape_format(reader->arena, &shape));
    return shape;
}

/* Strings, sparse data and unknown types become flat vectors. The metadata keeps their actual type
 * and shape. */
static Value *read_constant(Scope *scope, const FlatTable *tensor, ElemType elem, unsigned *keep)
{
    Reader *reader = scope->reader;
    Str data = tfl_get_buffer(reader, flat_get_uint(tensor, TENSOR_BUFFER, 4));
    Shape shape = read_shape(scope, tensor, ROLE_STORED);
    if (!elem_info[elem].bits || flat_locate_field(tensor, TENSOR_SPARSITY)) {
        *keep |= KEEP_SHAPE | (elem_info[elem].bits ? 0 : KEEP_TYPE);
        elem = elem_info[elem].bits ? elem : ELEM_U8;
        shape = (Shape){1, {dim_from_int((int64_t)data.size * 8 / elem_info[elem].bits)}};
    }
    int64_t count = shape_get_count(&shape).offset;
    REQUIRE(reader->cx, data.size || !count,
            "it is used before any operator writes it, and has no buffer");
    REQUIRE(reader->cx,
            (uint64_t)count / 8 <= data.size && elem_count_bytes(elem, count) <= data.size,
            "its buffer of %zu bytes is too short for %s%s", data.size, elem_get_name(elem),
            shape_format(reader->arena, &shape));
    return value_from_constant(
        reader->model, constant_from_mapping(reader->arena, elem, count, reader->file, data.data),
        &shape);
}

static void check_quantization(Context *cx, const FlatTable *tensor, Str metadata)
{
    Quantization quantization = quantization_decode(cx, metadata);
    Str sizes = flat_get_vector(tensor, TENSOR_SHAPE, 4);
    if (count_scales(&quantization) <= 1)
        return;
    /* Older converters give a depthwise bias the axis of the weights. */
    size_t axis = sizes.size == 4 ? 0 : (size_t)quantization.axis;
    REQUIRE(cx,
            axis < sizes.size / 4 &&
                flat_get_item(sizes, axis, 4) == (int64_t)count_scales(&quantization),
            "its scales do not match its channels: there are %zu scales for axis %zu",
            (size_t)count_scales(&quantization), axis);
}

typedef struct Definition {
    Scope *scope;
    FlatTable tensor;
    TensorSlot *slot;
    Role role;
    Value *result; /* The value to give the type to, for ROLE_RESULT. */
} Definition;

static void read_tensor(void *data)
{
    Definition *definition = data;
    Scope *scope = definition->scope;
    Reader *reader = scope->reader;
    const FlatTable *tensor = &definition->tensor;
    if (flat_get_uint(tensor, TENSOR_EXTERNAL_BUFFER, 1))
        fail(reader->cx, NF_UNSUPPORTED, "compressed and external data are not supported");
    ElemType elem = decode_tensor_type(reader->flavor, flat_get_int(tensor, TENSOR_TYPE, 1, 0));
    unsigned keep = elem == ELEM_OPAQUE ? KEEP_TYPE : 0;
    Str name = flat_get_vector(tensor, TENSOR_NAME, 1);
    Value *value = definition->result;
    if (definition->role == ROLE_STORED) {
        value = read_constant(scope, tensor, elem, &keep);
    } else {
        Shape shape = read_shape(scope, tensor, definition->role);
        if (value)
            value_set_type(reader->model, value, elem, &shape);
        else
            value = graph_add_input(scope->b.graph, name, elem, &shape);
    }
    value->name = name;
    *definition->slot =
        (TensorSlot){value, copy_tensor_metadata(reader->arena, reader->flavor, tensor, keep)};
    tfl_consume_budget(reader, WORK_PER_ITEM + name.size + definition->slot->metadata.size);
    check_quantization(reader->cx, tensor, definition->slot->metadata);
}

static const TensorSlot *define_tensor(Scope *scope, int64_t index, Role role, Value *result)
{
    Context *cx = scope->reader->cx;
    FlatTable tensor = tfl_get_item(&scope->tensors, index, "tensor");
    Str name = flat_get_vector(&tensor, TENSOR_NAME, 1);
    Definition definition = {scope, tensor, &scope->slots[index], role, result};
    REQUIRE(cx, !definition.slot->value, "tensor \"" STR_FMT "\" is given a value twice",
            STR_ARG(name));
    if (call_protected(cx, read_tensor, &definition) != NF_OK)
        rethrow_with_context(cx, "tensor \"" STR_FMT "\"", STR_ARG(name));
    return definition.slot;
}

/* A tensor that nothing has defined yet is a variable or a constant. */
static const TensorSlot *use_tensor(Scope *scope, int64_t index)
{
    FlatTable tensor = tfl_get_item(&scope->tensors, index, "tensor");
    if (scope->slots[index].value)
        return &scope->slots[index];
    if (!flat_get_uint(&tensor, TENSOR_VARIABLE, 1))
        return define_tensor(scope, index, ROLE_STORED, NULL);
    Arena *arena = scope->reader->arena;
    Operator op = operator_new(TFL_VARIABLE);
    op.is_lowered = false;
    set_metadata_item(arena, &op.result_metadata, 1, 0,
                      copy_tensor_metadata(arena, scope->reader->flavor, &tensor, 0));
    Node *variable = build_foreign(&scope->b, operator_pack(arena, &op), NULL, 0, 1);
    return define_tensor(scope, index, ROLE_RESULT, variable->out[0]);
}

/* Operators */

static int64_t read_code_number(const Reader *reader, const FlatTable *code)
{
    int64_t narrow = flat_get_int(code, CODE_BYTE, 1, 0),
            wide = flat_get_int(code, CODE_WIDE, 4, 0);
    /* Older Circle files have only the byte, and it may be negative. */
    return reader->flavor == FLAVOR_CIRCLE && narrow < 0 ? narrow
           : wide < 0                                    ? wide
                                                         : MAX(narrow, wide);
}

static FlatTable get_operator_code(const Reader *reader, const FlatTable *table)
{
    int64_t index = (int64_t)flat_get_uint(table, OPERATOR_CODE, 4);
    return tfl_get_item(&reader->codes, index, "operator code");
}

static Operator decode_operator(Reader *reader, const FlatTable *table)
{
    FlatTable code = get_operator_code(reader, table);
    int64_t number = read_code_number(reader, &code);
    Operator op = {find_builtin_by_code(number), (int)flat_get_int(&code, CODE_VERSION, 4, 1)};
    if (!op.builtin || op.builtin->id == TFL_VARIABLE)
        fail(reader->cx, NF_UNSUPPORTED, "operator code %lld is unknown to this version of netfold",
             (long long)number);
    if (op.builtin->id == TFL_CUSTOM)
        op.custom_name = flat_get_vector(&code, CODE_CUSTOM_NAME, 1);
    operator_read_options(&op, table);
    op.custom_options =
        get_external_bytes(reader, table, OPERATOR_CUSTOM_OFFSET, op.custom_options);
    if (str_starts_with(op.custom_name, "Flex"))
        PUSH(reader->arena, reader->flex_options, op.custom_options);
    return op;
}

typedef struct Bodies {
    Reader *reader;
    ARRAY(Graph *) graphs;
} Bodies;

static void read_body(void *data, int32_t *index)
{
    Bodies *bodies = data;
    PUSH(bodies->reader->arena, bodies->graphs, tfl_read_graph(bodies->reader, *index));
    *index = 0;
}

static bool changes_state(const Graph *graph)
{
    FOR_NODES (node, graph)
        if (node->foreign->effect == EFFECT_STATE)
            return true;
    return false;
}

/* A custom operator may keep state in a resource, or exist only for its side effects. */
static bool accesses_state(const Node *node, const Operator *op)
{
    bool custom = op->builtin->id == TFL_CUSTOM, found = custom && !node->out_count;
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i];
        FlatTable metadata =
            flat_get_root(node->graph->model->cx, get_metadata_item(&op->operand_metadata, i));
        found |= flat_get_uint(&metadata, TENSOR_VARIABLE, 1) ||
                 (custom && operand && operand->elem == ELEM_OPAQUE);
    }
    for (int i = 0; i < node->body_count; i++)
        found |= changes_state(node->bodies[i]);
    return found;
}

static void append_block_parameters(Scope *scope, Node *node, const Operator *op)
{
    Context *cx = scope->reader->cx;
    for (size_t i = 0; i < op->operand_metadata.count; i++) {
        FlatTable blocks = get_blocks_table(cx, op->operand_metadata.items[i]);
        for (int slot = BLOCKS_SCALES; blocks.position && slot <= BLOCKS_ZERO_POINTS; slot++) {
            int64_t index = flat_get_int(&blocks, slot, 4, 0);
            const TensorSlot *parameter = index < 0 ? &(TensorSlot){0} : use_tensor(scope, index);
            if (!node->in[i]->constant || parameter->metadata.size)
                fail(cx, NF_UNSUPPORTED,
                     "operand %zu is quantized in blocks, which requires a constant with "
                     "unquantized scales",
                     i + 1);
            node_append_operand(node, parameter->value);
        }
    }
}

static void read_operands_and_results(Scope *scope, Node *node, Operator *op,
                                      const FlatTable *table)
{
    Arena *arena = scope->reader->arena;
    Str inputs = flat_get_vector(table, OPERATOR_INPUTS, 4);
    Str outputs = flat_get_vector(table, OPERATOR_OUTPUTS, 4);
    Str intermediates = flat_get_vector(table, OPERATOR_INTERMEDIATES, 4);
    for (int i = 0; i < node->in_count; i++) {
        int64_t index = flat_get_item(inputs, (size_t)i, 4);
        const TensorSlot *slot = index == -1 ? &(TensorSlot){0} : use_tensor(scope, index);
        tfl_consume_budget(scope->reader, slot->metadata.size);
        node_set_operand(node, i, slot->value);
        set_metadata_item(arena, &op->operand_metadata, node->in_count, i, slot->metadata);
    }
    for (int i = 0; i < node->out_count; i++) {
        int64_t index = flat_get_item(outputs, (size_t)i, 4);
        node->out[i]->is_omitted = index == -1;
        if (index != -1)
            set_metadata_item(arena, &op->result_metadata, node->out_count, i,
                              define_tensor(scope, index, ROLE_RESULT, node->out[i])->metadata);
    }
    for (size_t i = 0; i < intermediates.size / 4; i++) {
        FlatTable tensor =
            tfl_get_item(&scope->tensors, flat_get_item(intermediates, i, 4), "tensor");
        Str metadata =
            copy_tensor_metadata(arena, scope->reader->flavor, &tensor, KEEP_SHAPE | KEEP_TYPE);
        tfl_consume_budget(scope->reader, metadata.size);
        PUSH(arena, op->intermediates, metadata);
    }
}

static void read_operator(Scope *scope, const FlatTable *table)
{
    Reader *reader = scope->reader;
    Operator op = decode_operator(reader, table);
    size_t in_count = flat_get_vector(table, OPERATOR_INPUTS, 4).size / 4;
    size_t out_count = flat_get_vector(table, OPERATOR_OUTPUTS, 4).size / 4;
    tfl_consume_budget(reader, WORK_PER_ITEM * (1 + in_count + out_count));
    REQUIRE(reader->cx, MAX(in_count, out_count) <= INT32_MAX,
            "an operator has %zu tensors; expected at most %d", MAX(in_count, out_count),
            INT32_MAX);
    Node *node =
        node_new(scope->b.graph, NULL, &core_ops[OP_FOREIGN], NULL,
                 NEW_ARRAY(reader->arena, Value *, in_count), (int)in_count, (int)out_count);
    scope->b.before = node;
    read_operands_and_results(scope, node, &op, table);
    append_block_parameters(scope, node, &op);
    scope->b.before = NULL;

    Bodies bodies = {reader};
    operator_visit_subgraphs(reader->arena, &op, read_body, &bodies);
    if (bodies.graphs.count)
        node_set_bodies(node, bodies.graphs.items, (int)bodies.graphs.count, 0);
    Foreign foreign = operator_pack(reader->arena, &op);
    tfl_consume_budget(reader, foreign.payload.size);
    if (accesses_state(node, &op))
        foreign.effect = EFFECT_STATE;
    else if (node->body_count && foreign.effect == EFFECT_NONE)
        foreign.effect = EFFECT_UNKNOWN;
    node->foreign = arena_copy(reader->arena, &foreign, 1, sizeof foreign);
}

/* Graphs */

static void annotate_port(Scope *scope, Port *port, int64_t index)
{
    Model *model = scope->reader->model;
    FlatTable tensor = flat_list_get_table(&scope->tensors, (size_t)index);
    if (!port->name.size)
        port->name = str_format(model->arena, "tensor_%lld", (long long)index);
    if (get_blocks_table(model->cx, scope->slots[index].metadata).position)
        fail(model->cx, NF_UNSUPPORTED,
             "input or output \"" STR_FMT "\" is quantized in blocks, which only weights may be",
             STR_ARG(port->name));
    if (scope->slots[index].metadata.size)
        annotation_add(model, &port->annotations, TENSOR_METADATA_KEY,
                       scope->slots[index].metadata);
    if (port->value && !shape_is_static(port->value->shape) &&
        flat_locate_field(&tensor, TENSOR_SIGNATURE))
        annotation_add(model, &port->annotations, DEFAULT_SHAPE_KEY,
                       flat_get_vector(&tensor, TENSOR_SHAPE, 4));
}

Graph *tfl_read_graph(Reader *reader, int64_t index)
{
    REQUIRE(reader->cx, ++reader->depth <= MAX_NESTING, "its subgraphs nest more than %d deep",
            MAX_NESTING);
    FlatTable table = tfl_get_item(&reader->subgraphs, index, "subgraph");
    if (reader->flavor == FLAVOR_CIRCLE && flat_get_uint(&table, SUBGRAPH_CIRCLE_LAYOUT, 1) == 1)
        fail(reader->cx, NF_UNSUPPORTED, "channels-first Circle subgraphs are not supported");
    Graph *graph = graph_new(reader->model);
    graph->name = flat_get_vector(&table, SUBGRAPH_NAME, 1);
    Scope scope = {reader, builder_new(graph), flat_get_list(&table, SUBGRAPH_TENSORS)};
    Str inputs = flat_get_vector(&table, SUBGRAPH_INPUTS, 4);
    Str outputs = flat_get_vector(&table, SUBGRAPH_OUTPUTS, 4);
    tfl_consume_budget(reader, WORK_PER_ITEM * (1 + scope.tensors.count + outputs.size / 4));
    scope.slots = NEW_ARRAY(reader->arena, TensorSlot, scope.tensors.count);

    for (size_t i = 0; i < inputs.size / 4; i++) {
        define_tensor(&scope, flat_get_item(inputs, i, 4), ROLE_INPUT, NULL);
        annotate_port(&scope, &graph->inputs.items[i], flat_get_item(inputs, i, 4));
    }
    FlatList operators = flat_get_list(&table, SUBGRAPH_OPERATORS);
    for (size_t i = 0; i < operators.count; i++) {
        FlatTable entry = flat_list_get_table(&operators, i);
        read_operator(&scope, &entry);
    }
    for (size_t i = 0; i < outputs.size / 4; i++) {
        Value *value = use_tensor(&scope, flat_get_item(outputs, i, 4))->value;
        annotate_port(&scope, graph_add_output(graph, value->name, value),
                      flat_get_item(outputs, i, 4));
    }
    reader->depth--;
    return graph;
}

TensorPairs tfl_find_conversions(Reader *reader, const FlatTable *subgraph)
{
    TensorPairs conversions = {0};
    FlatList operators = flat_get_list(subgraph, SUBGRAPH_OPERATORS);
    tfl_consume_budget(reader, operators.count);
    for (size_t i = 0; i < operators.count; i++) {
        FlatTable table = flat_list_get_table(&operators, i),
                  code = get_operator_code(reader, &table);
        int64_t number = read_code_number(reader, &code);
        if (number != builtins[TFL_QUANTIZE].code && number != builtins[TFL_DEQUANTIZE].code)
            continue;
        TensorPair pair = {flat_get_vector(&table, OPERATOR_INPUTS, 4),
                           flat_get_vector(&table, OPERATOR_OUTPUTS, 4)};
        PUSH(reader->arena, conversions, pair);
    }
    return conversions;
}
