#include "formats/onnx/fields.h"

#include <limits.h>

Str read_repeated_field(Arena *arena, Str message, uint32_t number)
{
    ByteRun run = {0};
    for (ProtoField field; proto_next_numbered(arena->cx, &message, number, &field);)
        byte_run_append(arena, &run, field.bytes);
    return run.bytes;
}

static bool is_named(Context *cx, Str attribute, Str name)
{
    ProtoField field;
    return proto_next_numbered(cx, &attribute, ATTRIBUTE_NAME, &field) &&
           str_is_equal(field.bytes, name);
}

Str find_attribute(Context *cx, Str message, uint32_t number, Str name)
{
    for (ProtoField field; proto_next(cx, &message, &field);)
        if (field.number == number && is_named(cx, field.bytes, name))
            return field.bytes;
    return (Str){0};
}

static Context *get_context(const Node *node)
{
    return node->graph->model->cx;
}

Str onnx_get_attribute(const Node *node, const char *name)
{
    return find_attribute(get_context(node), node->foreign->payload, NODE_ATTRIBUTE,
                          str_from(name));
}

/* Some writers leave out a value that is zero or empty, so a missing field means that. */
static bool find_value(const Node *node, const char *name, uint32_t number, uint64_t type,
                       ProtoField *value)
{
    Context *cx = get_context(node);
    Str attribute = onnx_get_attribute(node, name);
    if (!attribute.size)
        return false;
    *value = proto_find(cx, attribute, number);
    REQUIRE(cx, value->number || proto_find(cx, attribute, ATTRIBUTE_TYPE).scalar == type,
            "attribute \"%s\" has the wrong type %d; expected AttributeType %d", name,
            (int)proto_find(cx, attribute, ATTRIBUTE_TYPE).scalar, (int)type);
    return true;
}

int64_t onnx_get_int(const Node *node, const char *name, int64_t default_value)
{
    ProtoField value;
    return find_value(node, name, ATTRIBUTE_I, HOLDS_INT, &value) ? (int64_t)value.scalar
                                                                  : default_value;
}

float onnx_get_float(const Node *node, const char *name, float default_value)
{
    ProtoField value;
    return find_value(node, name, ATTRIBUTE_F, HOLDS_FLOAT, &value) ? proto_get_float(&value)
                                                                    : default_value;
}

Str onnx_get_string(const Node *node, const char *name, const char *default_value)
{
    ProtoField value;
    return find_value(node, name, ATTRIBUTE_S, HOLDS_STRING, &value) ? value.bytes
                                                                     : str_from(default_value);
}

Ints onnx_get_ints(const Node *node, const char *name)
{
    return proto_get_ints(node->graph->model->arena, onnx_get_attribute(node, name),
                          ATTRIBUTE_INTS);
}

float onnx_get_float_item(const Node *node, const char *name, int index, float default_value)
{
    Str all = read_repeated_field(node->graph->model->arena, onnx_get_attribute(node, name),
                                  ATTRIBUTE_FLOATS);
    if ((size_t)index < all.size / sizeof(float))
        memcpy(&default_value, all.data + (size_t)index * sizeof(float), sizeof(float));
    return default_value;
}

Str onnx_get_string_item(const Node *node, const char *name, int index, const char *default_value)
{
    Str attribute = onnx_get_attribute(node, name);
    for (ProtoField field; proto_next(get_context(node), &attribute, &field);)
        if (field.number == ATTRIBUTE_STRINGS && index-- == 0)
            return field.bytes;
    return str_from(default_value);
}

int onnx_get_count(const Node *node, const char *name, int default_value)
{
    int64_t count = onnx_get_int(node, name, default_value);
    REQUIRE(get_context(node), count >= 0 && count <= INT_MAX,
            "attribute \"%s\" is %lld; expected 0 to %d", name, (long long)count, INT_MAX);
    return (int)count;
}

int onnx_find_enum(const Node *node, const char *name, const char *const *words)
{
    Str text = onnx_get_string(node, name, "");
    for (int i = 0; words[i]; i++)
        if (!text.size || str_is(text, words[i]))
            return i;
    return -1;
}

Value *onnx_read_float_vector(Model *model, Str attribute)
{
    Str bytes = read_repeated_field(model->arena, attribute, ATTRIBUTE_FLOATS);
    int64_t count = (int64_t)(bytes.size / sizeof(float));
    return value_from_constant(model, constant_borrow(model->arena, ELEM_F32, count, bytes.data),
                               &(Shape){1, {dim_from_int(count)}});
}

ProtoMark onnx_begin_attribute(ProtoWriter *out, const char *name, int type)
{
    ProtoMark mark = proto_begin(out, NODE_ATTRIBUTE);
    proto_put_bytes(out, ATTRIBUTE_NAME, str_from(name));
    proto_put_int(out, ATTRIBUTE_TYPE, type);
    return mark;
}

void onnx_put_int(ProtoWriter *out, const char *name, int64_t number)
{
    ProtoMark mark = onnx_begin_attribute(out, name, HOLDS_INT);
    proto_put_int(out, ATTRIBUTE_I, number);
    proto_end(out, mark);
}

void onnx_put_float(ProtoWriter *out, const char *name, float number)
{
    ProtoMark mark = onnx_begin_attribute(out, name, HOLDS_FLOAT);
    proto_put_float(out, ATTRIBUTE_F, number);
    proto_end(out, mark);
}

void onnx_put_string(ProtoWriter *out, const char *name, Str text)
{
    ProtoMark mark = onnx_begin_attribute(out, name, HOLDS_STRING);
    proto_put_bytes(out, ATTRIBUTE_S, text);
    proto_end(out, mark);
}

void onnx_put_ints(ProtoWriter *out, const char *name, Ints numbers)
{
    ProtoMark mark = onnx_begin_attribute(out, name, HOLDS_INTS);
    for (int i = 0; i < numbers.count; i++)
        proto_put_int(out, ATTRIBUTE_INTS, numbers.at[i]);
    proto_end(out, mark);
}

void onnx_put_floats(ProtoWriter *out, const char *name, const float *numbers, int count)
{
    ProtoMark mark = onnx_begin_attribute(out, name, HOLDS_FLOATS);
    for (int i = 0; i < count; i++)
        proto_put_float(out, ATTRIBUTE_FLOATS, numbers[i]);
    proto_end(out, mark);
}
