/* Decoding the small messages that nodes are made of. */
#include "formats/tf/read/schema.h"

/* A reference to a variable has its type's number plus this. */
enum { REFERENCE_OFFSET = 100 };

static const struct {
    const char *name;
    ElemType elem;
} data_types[] = {
    [1] = {"DT_FLOAT", ELEM_F32},        [2] = {"DT_DOUBLE", ELEM_F64},
    [3] = {"DT_INT32", ELEM_I32},        [4] = {"DT_UINT8", ELEM_U8},
    [5] = {"DT_INT16", ELEM_I16},        [6] = {"DT_INT8", ELEM_I8},
    [7] = {"DT_STRING", ELEM_STRING},    [8] = {"DT_COMPLEX64", ELEM_C64},
    [9] = {"DT_INT64", ELEM_I64},        [10] = {"DT_BOOL", ELEM_BOOL},
    [14] = {"DT_BFLOAT16", ELEM_BF16},   [17] = {"DT_UINT16", ELEM_U16},
    [18] = {"DT_COMPLEX128", ELEM_C128}, [19] = {"DT_HALF", ELEM_F16},
    [22] = {"DT_UINT32", ELEM_U32},      [23] = {"DT_UINT64", ELEM_U64},
};

int tf_get_type_number(Str name)
{
    if (str_ends_with(name, "_REF"))
        name.size -= strlen("_REF");
    for (int number = 0; number < (int)COUNT_OF(data_types); number++)
        if (data_types[number].name && str_is(name, data_types[number].name))
            return number;
    return 0;
}

ElemType tf_decode_elem(uint64_t type_number)
{
    if (type_number > REFERENCE_OFFSET)
        type_number -= REFERENCE_OFFSET;
    bool known = type_number < COUNT_OF(data_types) && data_types[type_number].name;
    return known ? data_types[type_number].elem : ELEM_OPAQUE;
}

Shape tf_decode_shape(Context *cx, Str message)
{
    if (proto_find(cx, message, TensorShapeProto_unknown_rank).scalar)
        return (Shape){.rank = RANK_UNKNOWN};
    Shape shape = {0};
    for (ProtoField dim; proto_next_numbered(cx, &message, TensorShapeProto_dim, &dim);) {
        int64_t size = (int64_t)proto_find(cx, dim.bytes, Dim_size).scalar;
        shape_append(cx, &shape, size < 0 ? DIM_UNKNOWN : dim_from_int(size));
    }
    require_valid_dims(cx, &shape);
    return shape;
}

/* The AttrValue, whose `data` is NULL if there is none. */
static Str find_attr(Context *cx, Str node, const char *name)
{
    Str key = str_from(name);
    for (ProtoField entry; proto_next_numbered(cx, &node, NodeDef_attr, &entry);)
        if (str_is_equal(proto_get_bytes(cx, entry.bytes, AttrEntry_key), key))
            return proto_get_bytes(cx, entry.bytes, AttrEntry_value);
    return (Str){0};
}

ProtoField tf_find_attr_field(Context *cx, Str node, const char *name, uint32_t number)
{
    return proto_find(cx, find_attr(cx, node, name), number);
}

Ints tf_read_attr_list(Arena *arena, Str node, const char *name, uint32_t number)
{
    return proto_get_ints(arena, tf_find_attr_field(arena->cx, node, name, AttrValue_list).bytes,
                          number);
}
