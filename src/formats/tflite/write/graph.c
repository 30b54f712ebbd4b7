/* Encoding one subgraph: a tensor for each value, and an operator for each node. */
#include "formats/tflite/write/writer.h"

typedef struct Subgraph {
    Writer *writer;
    ARRAY(FlatRef) tensors;
    Values assigned; /* Those with an entry in writer->tensors. */
    Table constants; /* Equal ones share a tensor. */
} Subgraph;

/* The fields of a tensor to write. */
typedef struct TensorParts {
    Str name, metadata;
    Str default_shape;
    const Value *value; /* NULL if the metadata holds the type and the shape. */
} TensorParts;

static FlatRef add_numbers(Writer *writer, const int32_t *numbers, size_t count)
{
    return flat_add_vector(&writer->out, (Str){count ? (const char *)numbers : "", 4 * count}, 4);
}

/* Until it is resized, a dynamic dimension has size 1 unless the source gave another. */
static void add_shape(Writer *writer, const TensorParts *parts, FlatField *fields)
{
    const Shape *shape = parts->value->shape;
    size_t rank = (size_t)MAX(shape->rank, 0);
    int32_t sizes[MAX_RANK], signature[MAX_RANK];
    for (size_t axis = 0; axis < rank; axis++) {
        Dim dim = shape->dims[axis];
        if (dim_is_const(dim) && dim.offset > INT32_MAX)
            fail(writer->cx, NF_UNSUPPORTED,
                 "dimension %zu of \"" STR_FMT "\" is %lld, which needs more than 32 bits", axis,
                 STR_ARG(parts->name), (long long)dim.offset);
        signature[axis] = sizes[axis] = dim_is_const(dim) ? (int32_t)dim.offset : -1;
        if (sizes[axis] < 0)
            sizes[axis] = parts->default_shape.size == 4 * rank
                              ? (int32_t)flat_get_item(parts->default_shape, axis, 4)
                              : 1;
    }
    fields[TENSOR_SHAPE] = flat_reference(add_numbers(writer, sizes, rank));
    if (rank && !shape_is_static(shape))
        fields[TENSOR_SIGNATURE] = flat_reference(add_numbers(writer, signature, rank));
    fields[TENSOR_HAS_RANK] = flat_nonzero_scalar(1, shape->rank != RANK_UNKNOWN);
}

static FlatRef intern_metadata(Writer *writer, Str metadata)
{
    FlatRef **slot = (FlatRef **)map_get_slot(&writer->metadata_refs, metadata);
    if (!*slot) {
        *slot = NEW(writer->arena, FlatRef);
        **slot = flat_add_buffer(&writer->out, metadata);
    }
    return **slot;
}

static void add_tensor_metadata(Writer *writer, const FlatTable *metadata, FlatField *fields)
{
    static const int references[] = {TENSOR_SHAPE, TENSOR_QUANTIZATION, TENSOR_SPARSITY,
                                     TENSOR_VARIANTS};
    for (size_t i = 0; i < COUNT_OF(references); i++) {
        int slot = references[i];
        size_t field = flat_locate_field(metadata, slot);
        if (field)
            fields[slot] = flat_reference(intern_metadata(writer, metadata->file) - field -
                                          flat_get_uint(metadata, slot, 4));
    }
    fields[TENSOR_VARIABLE] = flat_nonzero_scalar(1, flat_get_int(metadata, TENSOR_VARIABLE, 1, 0));
}

/* A type code from the metadata may differ between the two flavors. */
static int64_t get_type_code(const Writer *writer, const TensorParts *parts,
                             const FlatTable *metadata)
{
    int64_t type = flat_get_int(metadata, TENSOR_TYPE, 1, NO_TENSOR_TYPE);
    if (type == NO_TENSOR_TYPE && parts->value)
        type = encode_tensor_type(writer->flavor, parts->value->elem);
    else if (!is_shared_tensor_type(type) && get_source_flavor(writer->model) != writer->flavor)
        type = NO_TENSOR_TYPE;
    if (type == NO_TENSOR_TYPE)
        fail(writer->cx, NF_UNSUPPORTED,
             "tensor \"" STR_FMT "\" has the type %s, which the format lacks", STR_ARG(parts->name),
             elem_get_name(parts->value ? parts->value->elem : ELEM_OPAQUE));
    return type;
}

static int32_t add_tensor(Subgraph *subgraph, const TensorParts *parts)
{
    Writer *writer = subgraph->writer;
    FlatTable metadata = flat_get_root(writer->cx, parts->metadata);
    FlatField fields[TENSOR_VARIANTS + 1] = {0};
    fields[TENSOR_TYPE] = flat_nonzero_scalar(1, get_type_code(writer, parts, &metadata));
    fields[TENSOR_NAME] = flat_reference(flat_add_string(&writer->out, parts->name));
    add_tensor_metadata(writer, &metadata, fields);
    if (parts->value && !fields[TENSOR_SHAPE].size)
        add_shape(writer, parts, fields);
    if (parts->value)
        fields[TENSOR_BUFFER] = flat_nonzero_scalar(4, writer->buffers[parts->value->id]);
    PUSH(writer->arena, subgraph->tensors, flat_add_table(&writer->out, fields, COUNT_OF(fields)));
    return (int32_t)subgraph->tensors.count - 1;
}

static int32_t assign_tensor(Subgraph *subgraph, const Value *value, int32_t index)
{
    subgraph->writer->tensors[value->id] = index + 1;
    PUSH(subgraph->writer->arena, subgraph->assigned, (Value *)value);
    return index;
}

typedef struct ConstantKey {
    const Writer *writer;
    const Value *value;
} ConstantKey;

static bool is_same_tensor(const void *item, const void *key)
{
    const Value *a = item, *b = ((const ConstantKey *)key)->value;
    const uint32_t *buffers = ((const ConstantKey *)key)->writer->buffers;
    return buffers[a->id] == buffers[b->id] && a->elem == b->elem && a->shape == b->shape &&
           str_is_equal(find_tensor_metadata(a->annotations), find_tensor_metadata(b->annotations));
}

static int32_t intern_tensor(Subgraph *subgraph, const Value *value)
{
    Writer *writer = subgraph->writer;
    if (!value || (value->is_omitted && !value->uses))
        return -1;
    if (writer->tensors[value->id])
        return writer->tensors[value->id] - 1;
    Str metadata = find_tensor_metadata(value->annotations);
    if (value->constant) {
        uint64_t hash = hash_bytes(writer->buffers[value->id], metadata.data, metadata.size);
        const Value *duplicate =
            table_find(&subgraph->constants, hash, is_same_tensor, &(ConstantKey){writer, value});
        if (duplicate)
            return assign_tensor(subgraph, value, writer->tensors[duplicate->id] - 1);
        table_add(&subgraph->constants, hash, (Value *)value);
    }
    return assign_tensor(
        subgraph, value,
        add_tensor(subgraph, &(TensorParts){value->name, metadata, .value = value}));
}

/* A constant gets a tensor for each port, so that it can have the port's name. */
static int32_t intern_port_tensor(Subgraph *subgraph, const Port *port, const Value *value)
{
    if (!value->constant && subgraph->writer->tensors[value->id])
        return intern_tensor(subgraph, value);
    const Annotation *shape = annotation_find(port->annotations, DEFAULT_SHAPE_KEY);
    Str metadata = find_tensor_metadata(port->annotations);
    TensorParts parts = {port->name.size ? port->name : value->name,
                         metadata.size ? metadata : find_tensor_metadata(value->annotations),
                         shape ? shape->bytes : (Str){0}, value};
    int32_t index = add_tensor(subgraph, &parts);
    return value->constant ? index : assign_tensor(subgraph, value, index);
}

static FlatField add_tensor_indices(Subgraph *subgraph, Value *const *values, int count)
{
    int32_t *indices = NEW_ARRAY(subgraph->writer->arena, int32_t, count);
    for (int i = 0; i < count; i++)
        indices[i] = intern_tensor(subgraph, values[i]);
    return flat_reference(add_numbers(subgraph->writer, indices, (size_t)count));
}

static FlatField add_intermediates(Subgraph *subgraph, const Strs *metadata)
{
    if (!metadata->count)
        return (FlatField){0};
    int32_t *indices = NEW_ARRAY(subgraph->writer->arena, int32_t, metadata->count);
    for (size_t i = 0; i < metadata->count; i++)
        indices[i] = add_tensor(subgraph, &(TensorParts){STR("intermediate"), metadata->items[i]});
    return flat_reference(add_numbers(subgraph->writer, indices, metadata->count));
}

static bool is_same_code(const void *item, const void *key)
{
    const OperatorCode *a = item, *b = key;
    return a->builtin == b->builtin && a->version == b->version &&
           str_is_equal(a->custom_name, b->custom_name);
}

static int32_t intern_code(Writer *writer, const Operator *op)
{
    OperatorCode key = {op->builtin, op->version, op->custom_name, (int32_t)writer->codes.count};
    uint64_t hash = hash_bytes(hash_mix(op->builtin->id, (uint64_t)op->version),
                               op->custom_name.data, op->custom_name.size);
    OperatorCode *code = table_find(&writer->known_codes, hash, is_same_code, &key);
    if (!code) {
        code = arena_copy(writer->arena, &key, 1, sizeof key);
        table_add(&writer->known_codes, hash, code);
        PUSH(writer->arena, writer->codes, code);
    }
    return code->index;
}

static void assign_body_index(void *data, int32_t *index)
{
    int32_t *next = data;
    *index = (*next)++;
}

/* Points each operand that is quantized in blocks at the tensors of its parameters. Returns how
 * many operands are the operator's own. */
static int link_block_parameters(Subgraph *subgraph, const Node *node, const Operator *op)
{
    Writer *writer = subgraph->writer;
    int operand_count = (int)op->operand_metadata.count, next = operand_count;
    for (int i = 0; i < operand_count && next + 1 < node->in_count; i++) {
        Str metadata = op->operand_metadata.items[i];
        FlatTable blocks = get_blocks_table(writer->cx, metadata);
        if (!blocks.position)
            continue;
        char *renumbered = arena_copy(writer->arena, metadata.data, metadata.size, 1);
        for (int slot = BLOCKS_SCALES; slot <= BLOCKS_ZERO_POINTS; slot++) {
            int32_t tensor = intern_tensor(subgraph, node->in[next++]);
            memcpy(renumbered + flat_locate_field(&blocks, slot), &tensor, sizeof tensor);
        }
        FlatTable root = flat_get_root(writer->cx, metadata);
        FlatTable quantization = flat_get_table(&root, TENSOR_QUANTIZATION);
        renumbered[flat_locate_field(&quantization, QUANTIZATION_SCHEME_TAG)] =
            (char)get_blocks_tag(writer->flavor);
        node->in[i]->annotations = NULL;
        annotation_add(writer->model, &node->in[i]->annotations, TENSOR_METADATA_KEY,
                       (Str){renumbered, metadata.size});
    }
    return next == operand_count ? node->in_count : operand_count;
}

static FlatRef add_operator(Subgraph *subgraph, const Node *node)
{
    Writer *writer = subgraph->writer;
    Operator op = operator_unpack(writer->arena, node);
    int32_t next_body = writer->first_body[node->id];
    operator_visit_subgraphs(writer->arena, &op, assign_body_index, &next_body);
    FlatField fields[OPERATOR_SLOTS] = {flat_nonzero_scalar(4, intern_code(writer, &op))};
    fields[OPERATOR_INPUTS] =
        add_tensor_indices(subgraph, node->in, link_block_parameters(subgraph, node, &op));
    fields[OPERATOR_OUTPUTS] = add_tensor_indices(subgraph, node->out, node->out_count);
    fields[OPERATOR_INTERMEDIATES] = add_intermediates(subgraph, &op.intermediates);
    operator_add_options(&writer->out, &op, fields);
    return flat_add_table(&writer->out, fields, OPERATOR_SLOTS);
}

FlatRef add_subgraph(Writer *writer, const Graph *graph, int32_t **ports)
{
    FlatBuilder *out = &writer->out;
    Subgraph subgraph = {writer, .constants.arena = writer->arena};
    int32_t *inputs = NEW_ARRAY(writer->arena, int32_t, graph->inputs.count + graph->outputs.count);
    int32_t *outputs = inputs + graph->inputs.count;
    *ports = inputs;
    for (size_t i = 0; i < graph->inputs.count; i++)
        inputs[i] =
            intern_port_tensor(&subgraph, &graph->inputs.items[i], graph->inputs.items[i].value);
    for (size_t i = 0; i < graph->outputs.count; i++)
        outputs[i] =
            intern_port_tensor(&subgraph, &graph->outputs.items[i], graph_get_output(graph, i));

    ARRAY(FlatRef) operators = {0};
    FOR_NODES (node, graph)
        if (get_node_builtin(node) != TFL_VARIABLE)
            PUSH(writer->arena, operators, add_operator(&subgraph, node));
    FOR_EACH (value, subgraph.assigned)
        writer->tensors[(*value)->id] = 0;

    FlatRef parts[SUBGRAPH_NAME + 1];
    parts[SUBGRAPH_OPERATORS] = flat_add_list(out, operators.items, operators.count);
    parts[SUBGRAPH_TENSORS] = flat_add_list(out, subgraph.tensors.items, subgraph.tensors.count);
    parts[SUBGRAPH_INPUTS] = add_numbers(writer, inputs, graph->inputs.count);
    parts[SUBGRAPH_OUTPUTS] = add_numbers(writer, outputs, graph->outputs.count);
    parts[SUBGRAPH_NAME] =
        flat_add_string(out, graph->name.size || graph->owner ? graph->name : STR("main"));
    FlatField fields[COUNT_OF(parts)];
    for (size_t slot = 0; slot < COUNT_OF(parts); slot++)
        fields[slot] = flat_reference(parts[slot]);
    return flat_add_table(out, fields, COUNT_OF(fields));
}
