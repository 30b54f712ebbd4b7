#include "formats/onnx/read/tensors.h"

#include <errno.h>

#include "base/path.h"
#include "codecs/protobuf_list.h"
#include "formats/format.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/types.h"

/* More than any file holds, and small enough that a count of bits cannot overflow. */
static const int64_t max_element_count = (int64_t)1 << 52;

typedef struct MappedBytes {
    Str bytes;
    const Mapping *mapping;
} MappedBytes;

/* External data */

static bool has_parent_component(Str location)
{
    while (location.size)
        if (str_is(str_take_until(&location, '/'), ".."))
            return true;
    return false;
}

static bool is_within_directory_of(Arena *arena, const char *real_path, const char *file_path)
{
    char directory[MAX_PATH_BYTES];
    if (!os_resolve_path(path_join_sibling(arena, file_path, STR(".")), directory))
        return false;
    size_t size = strlen(directory);
    return strncmp(real_path, directory, size) == 0 && (real_path[size] == '/' || size == 1);
}

/* Prevents a model from copying arbitrary files into the result. Symbolic links may resolve only
 * into the model's directory or, as in download caches, the directory that the model file itself
 * resolves to. */
static const Mapping *map_data_file(Storage *storage, Str location)
{
    Arena *arena = storage->model->arena;
    Context *cx = arena->cx;
    if (!storage->path)
        fail(cx, NF_UNSUPPORTED, "a model with external data must be read from a file");
    REQUIRE(cx, location.size && !memchr(location.data, 0, location.size),
            "the `location` of external data is empty or contains a null byte");
    const char *path = path_join_sibling(arena, storage->path, location);
    char real_data[MAX_PATH_BYTES], real_model[MAX_PATH_BYTES];
    bool inside = location.data[0] != '/' && !has_parent_component(location);
    if (inside && !os_resolve_path(path, real_data))
        fail(cx, NF_IO, "cannot open its data file %s: %s", path, strerror(errno));
    inside = inside && (is_within_directory_of(arena, real_data, storage->path) ||
                        (os_resolve_path(storage->path, real_model) &&
                         is_within_directory_of(arena, real_data, real_model)));
    REQUIRE(cx, inside, "its data file \"" STR_FMT "\" is outside the model's directory",
            STR_ARG(location));

    return map_source(storage->model, path);
}

static int64_t read_position(Context *cx, Str text)
{
    int64_t number = 0;
    REQUIRE(cx, str_parse_int(text, &number) && number >= 0,
            "external data has the offset or length \"" STR_FMT
            "\"; expected a non-negative integer",
            STR_ARG(text));
    return number;
}

/* `length` is the size to take if the tensor gives none, or -1 for the rest of the file. */
static MappedBytes get_external_bytes(Storage *storage, Str message, int64_t length)
{
    Context *cx = storage->model->cx;
    Str location = {0};
    int64_t offset = 0;
    for (ProtoField field; proto_next_numbered(cx, &message, TENSOR_EXTERNAL_DATA, &field);) {
        Str key = proto_get_bytes(cx, field.bytes, ENTRY_KEY);
        Str value = proto_get_bytes(cx, field.bytes, ENTRY_VALUE);
        if (str_is(key, "location"))
            location = value;
        else if (str_is(key, "offset"))
            offset = read_position(cx, value);
        else if (str_is(key, "length") && !str_is(value, "0"))
            length = read_position(cx, value);
    }
    REQUIRE(cx, storage->file,
            "a tensor in an attribute must have inline data, but data_location is EXTERNAL");
    void **slot = map_get_slot(&storage->data_files, location);
    if (!*slot)
        *slot = (void *)map_data_file(storage, location);

    const Mapping *mapping = *slot;
    int64_t remaining = (int64_t)mapping->bytes.size - offset;
    REQUIRE(cx, remaining >= MAX(length, 0),
            "its data file %s is truncated: it has only %zu bytes, but a tensor needs %lld at "
            "offset %lld",
            mapping->path, mapping->bytes.size, (long long)MAX(length, 0), (long long)offset);
    return (MappedBytes){{mapping->bytes.data + offset, (size_t)(length < 0 ? remaining : length)},
                         mapping};
}

bool onnx_tensor_is_external(Context *cx, Str message)
{
    return proto_find(cx, message, TENSOR_DATA_LOCATION).scalar == LOCATION_EXTERNAL;
}

/* Data inside the message */

static uint32_t get_list_field(ElemType elem)
{
    return elem == ELEM_F32 || elem == ELEM_C64    ? TENSOR_FLOAT_DATA
           : elem == ELEM_F64 || elem == ELEM_C128 ? TENSOR_DOUBLE_DATA
           : elem == ELEM_U32 || elem == ELEM_U64  ? TENSOR_UINT64_DATA
           : elem == ELEM_I64                      ? TENSOR_INT64_DATA
                                                   : TENSOR_INT32_DATA;
}

/* Tensors */

static void append_dims(Context *cx, Shape *shape, Str packed)
{
    while (packed.size)
        shape_append(cx, shape, dim_from_int((int64_t)proto_read_varint(cx, &packed)));
}

static int64_t count_elements(Context *cx, const StoredTensor *tensor)
{
    int64_t nonempty = 1;
    bool empty = false;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        int64_t size = tensor->shape.dims[axis].offset;
        REQUIRE(
            cx,
            size >= 0 && !__builtin_mul_overflow(nonempty, MAX(size, 1), &nonempty) &&
                nonempty <= max_element_count,
            "tensor \"" STR_FMT
            "\" has the dim %lld on axis %d; expected non-negative dims and at most 2^52 elements",
            STR_ARG(tensor->name), (long long)size, axis);
        empty |= size == 0;
    }
    return empty ? 0 : nonempty;
}

StoredTensor onnx_read_tensor(Storage *storage, Str message)
{
    Model *model = storage->model;
    Context *cx = model->cx;
    StoredTensor tensor = {0};
    Str raw = {0}, rest = message;
    ByteRun others = {0};
    ProtoList lists[TENSOR_UINT64_DATA + 1] = {0};
    const Mapping *file = mapping_if_contains(storage->file, message.data);
    bool external = false;
    for (ProtoField field; proto_next(cx, &rest, &field);) {
        if (field.number == TENSOR_DIMS)
            append_dims(cx, &tensor.shape, field.bytes);
        else if (field.number == TENSOR_DATA_TYPE)
            tensor.elem = onnx_decode_elem((int64_t)field.scalar);
        else if (field.number == TENSOR_NAME)
            tensor.name = field.bytes;
        else if (field.number == TENSOR_RAW_DATA)
            raw = field.bytes;
        else if (field.number == TENSOR_DATA_LOCATION)
            external = field.scalar == LOCATION_EXTERNAL;
        else if (field.number <= TENSOR_UINT64_DATA)
            proto_list_add(model->arena, &lists[field.number], file, &field, &rest);
        else if (field.number != TENSOR_EXTERNAL_DATA)
            byte_run_append(model->arena, &others, field.encoded);
    }
    REQUIRE(cx, tensor.elem != ELEM_UNKNOWN, "tensor \"" STR_FMT "\" has no element type",
            STR_ARG(tensor.name));
    int64_t count = count_elements(cx, &tensor);
    if (!elem_info[tensor.elem].bits)
        return tensor;

    size_t size = elem_count_bytes(tensor.elem, count);
    MappedBytes data =
        external ? get_external_bytes(storage, message, (int64_t)size) : (MappedBytes){raw, file};
    Constant *constant = NULL;
    if (!external && !raw.size) {
        constant = proto_list_to_constant(model->arena, &lists[get_list_field(tensor.elem)], file,
                                          tensor.elem);
        data.bytes.size = constant_get_bytes(constant);
    }
    REQUIRE(cx, data.bytes.size == size,
            "tensor \"" STR_FMT "\" holds %zu bytes, but its shape needs %zu", STR_ARG(tensor.name),
            data.bytes.size, size);
    if (!constant)
        constant =
            constant_from_mapping(model->arena, tensor.elem, count, data.mapping, data.bytes.data);
    else if (constant_get_count(constant) >
             count) /* The last byte of a packed type is partly used. */
        constant = constant_borrow(model->arena, tensor.elem, count, constant_load(constant));
    tensor.value = value_from_constant(model, constant, &tensor.shape);
    tensor.value->name = tensor.name;
    if (others.bytes.size)
        annotation_add(model, &tensor.value->annotations, KEY_FIELDS, others.bytes);
    return tensor;
}

StoredTensor onnx_read_sparse_type(Storage *storage, Str message)
{
    Arena *arena = storage->model->arena;
    StoredTensor values =
        onnx_read_tensor(storage, proto_get_bytes(arena->cx, message, SPARSE_VALUES));
    StoredTensor dense = {.name = values.name, .elem = values.elem};
    append_dims(arena->cx, &dense.shape, read_repeated_field(arena, message, SPARSE_DIMS));
    count_elements(arena->cx, &dense);
    return dense;
}

static void embed_tensor(Storage *storage, ProtoWriter *out, uint32_t field, Str message)
{
    Context *cx = storage->model->cx;
    ProtoMark mark = proto_begin(out, field);
    Str rest = message;
    for (ProtoField part; proto_next(cx, &rest, &part);)
        if (part.number != TENSOR_EXTERNAL_DATA && part.number != TENSOR_DATA_LOCATION)
            proto_put_raw(out, part.encoded);
    if (onnx_tensor_is_external(cx, message)) {
        const Value *value = onnx_read_tensor(storage, message).value;
        int64_t length = value ? (int64_t)constant_get_bytes(value->constant) : -1;
        proto_put_bytes(out, TENSOR_RAW_DATA, get_external_bytes(storage, message, length).bytes);
    }
    proto_end(out, mark);
}

/* The fields that lead from a message to the tensors inside it. */
static const struct {
    MessageType parent;
    uint32_t field;
    MessageType child;
} nested_messages[] = {
    {MESSAGE_FUNCTION, FUNCTION_NODE, MESSAGE_NODE},
    {MESSAGE_FUNCTION, FUNCTION_ATTRIBUTE_PROTO, MESSAGE_ATTRIBUTE},
    {MESSAGE_GRAPH, GRAPH_NODE, MESSAGE_NODE},
    {MESSAGE_GRAPH, GRAPH_INITIALIZER, MESSAGE_TENSOR},
    {MESSAGE_GRAPH, GRAPH_SPARSE_INITIALIZER, MESSAGE_SPARSE_TENSOR},
    {MESSAGE_NODE, NODE_ATTRIBUTE, MESSAGE_ATTRIBUTE},
    {MESSAGE_ATTRIBUTE, ATTRIBUTE_T, MESSAGE_TENSOR},
    {MESSAGE_ATTRIBUTE, ATTRIBUTE_TENSORS, MESSAGE_TENSOR},
    {MESSAGE_ATTRIBUTE, ATTRIBUTE_G, MESSAGE_GRAPH},
    {MESSAGE_ATTRIBUTE, ATTRIBUTE_GRAPHS, MESSAGE_GRAPH},
    {MESSAGE_ATTRIBUTE, ATTRIBUTE_SPARSE_TENSOR, MESSAGE_SPARSE_TENSOR},
    {MESSAGE_ATTRIBUTE, ATTRIBUTE_SPARSE_TENSORS, MESSAGE_SPARSE_TENSOR},
    {MESSAGE_SPARSE_TENSOR, SPARSE_VALUES, MESSAGE_TENSOR},
    {MESSAGE_SPARSE_TENSOR, SPARSE_INDICES, MESSAGE_TENSOR},
    {MESSAGE_MODEL, MODEL_FUNCTIONS, MESSAGE_FUNCTION},
};

static void embed_field(Storage *storage, ProtoWriter *out, MessageType parent,
                        const ProtoField *field, int graph_depth)
{
    size_t row = 0;
    while (row < COUNT_OF(nested_messages) &&
           (nested_messages[row].parent != parent || nested_messages[row].field != field->number))
        row++;
    if (row == COUNT_OF(nested_messages)) {
        proto_put_raw(out, field->encoded);
        return;
    }
    MessageType type = nested_messages[row].child;
    if (type == MESSAGE_TENSOR) {
        embed_tensor(storage, out, field->number, field->bytes);
        return;
    }
    Context *cx = storage->model->cx;
    graph_depth += type == MESSAGE_GRAPH;
    if (graph_depth >= MAX_NESTING)
        fail(cx, NF_UNSUPPORTED, "graphs nest %d deep or more", MAX_NESTING);
    ProtoMark mark = proto_begin(out, field->number);
    Str rest = field->bytes;
    for (ProtoField inner; proto_next(cx, &rest, &inner);)
        embed_field(storage, out, type, &inner, graph_depth);
    proto_end(out, mark);
}

void onnx_embed_external_data(Storage *storage, ProtoWriter *out, MessageType parent, Str fields)
{
    for (ProtoField field; proto_next(storage->model->cx, &fields, &field);)
        embed_field(storage, out, parent, &field, 0);
}
