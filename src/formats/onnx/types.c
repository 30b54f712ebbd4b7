#include "formats/onnx/types.h"

/* Indexed by TensorProto.DataType. */
static const ElemType data_types[] = {
    ELEM_UNKNOWN,    ELEM_F32,    ELEM_U8,         ELEM_I8,   ELEM_U16,  ELEM_I16,
    ELEM_I32,        ELEM_I64,    ELEM_STRING,     ELEM_BOOL, ELEM_F16,  ELEM_F64,
    ELEM_U32,        ELEM_U64,    ELEM_C64,        ELEM_C128, ELEM_BF16, ELEM_F8E4M3FN,
    ELEM_F8E4M3FNUZ, ELEM_F8E5M2, ELEM_F8E5M2FNUZ, ELEM_U4,   ELEM_I4,   ELEM_F4E2M1,
    ELEM_F8E8M0,     ELEM_U2,     ELEM_I2,
};

ElemType onnx_decode_elem(int64_t data_type)
{
    return (uint64_t)data_type < COUNT_OF(data_types) ? data_types[data_type] : ELEM_OPAQUE;
}

int onnx_encode_elem(ElemType elem)
{
    for (size_t i = 0; i < COUNT_OF(data_types); i++)
        if (data_types[i] == elem)
            return (int)i;
    return 0;
}

/* Exporters use these for any size that they do not know, so two of them need not be equal. */
static bool is_unknown_dim_name(Str name)
{
    return str_is(name, "?") || str_is(name, "None") || str_is(name, "-1");
}

static Dim read_dim(Context *cx, Str message, DimTable *symbols)
{
    int64_t size = -1;
    Str name = {0};
    for (ProtoField field; proto_next(cx, &message, &field);) {
        if (field.number == SIZE_DIM_VALUE)
            size = (int64_t)field.scalar;
        else if (field.number == SIZE_DIM_PARAM && !is_unknown_dim_name(field.bytes))
            name = field.bytes;
    }
    if (size >= 0)
        return dim_from_int(size);
    return symbols ? dim_new_input_symbol(symbols, name) : DIM_UNKNOWN;
}

DeclaredType onnx_read_type(Context *cx, Str message, DimTable *symbols)
{
    DeclaredType type = {.shape.rank = RANK_UNKNOWN};
    Str tensor = {0};
    for (ProtoField field; proto_next(cx, &message, &field);) {
        if (field.number == TYPE_TENSOR_TYPE)
            tensor = field.bytes;
        else if (field.number != TYPE_DENOTATION)
            type.elem = ELEM_OPAQUE;
    }
    for (ProtoField field; proto_next(cx, &tensor, &field);) {
        if (field.number == ARRAY_ELEM_TYPE) {
            type.elem = onnx_decode_elem((int64_t)field.scalar);
        } else if (field.number == ARRAY_SHAPE) {
            type.shape.rank = 0;
            for (ProtoField dim; proto_next_numbered(cx, &field.bytes, SHAPE_DIM, &dim);)
                shape_append(cx, &type.shape, read_dim(cx, dim.bytes, symbols));
        }
    }
    if (type.elem == ELEM_OPAQUE)
        type.shape.rank = RANK_UNKNOWN;
    return type;
}

static void write_dim(ProtoWriter *out, Dim dim)
{
    ProtoMark mark = proto_begin(out, SHAPE_DIM);
    if (dim_is_const(dim))
        proto_put_int(out, SIZE_DIM_VALUE, dim.offset);
    else if (!dim_is_unknown(dim) && dim_get_name(dim).size)
        proto_put_bytes(out, SIZE_DIM_PARAM, dim_get_name(dim));
    proto_end(out, mark);
}

void onnx_write_type(ProtoWriter *out, uint32_t field, ElemType elem, const Shape *shape)
{
    ProtoMark type = proto_begin(out, field);
    ProtoMark tensor = proto_begin(out, TYPE_TENSOR_TYPE);
    proto_put_int(out, ARRAY_ELEM_TYPE, onnx_encode_elem(elem));
    if (shape->rank != RANK_UNKNOWN) {
        ProtoMark dims = proto_begin(out, ARRAY_SHAPE);
        for (int axis = 0; axis < shape->rank; axis++)
            write_dim(out, shape->dims[axis]);
        proto_end(out, dims);
    }
    proto_end(out, tensor);
    proto_end(out, type);
}

/* Copies a Dimension, unless its number is negative, or is not `known` while `must_be_proved`. */
static void write_declared_dim(ProtoWriter *out, Context *cx, const ProtoField *declared, Dim known,
                               bool must_be_proved)
{
    Str rest = declared->bytes;
    for (ProtoField field; proto_next_numbered(cx, &rest, SIZE_DIM_VALUE, &field);) {
        int64_t size = (int64_t)field.scalar;
        if (size < 0 ? dim_is_const(known) : must_be_proved && !dim_is(known, size)) {
            write_dim(out, known);
            return;
        }
    }
    proto_put_raw(out, declared->encoded);
}

/* `path` lists the field numbers from `message` down to a Dimension, and ends in 0. */
static void write_declared_fields(ProtoWriter *out, Context *cx, Str message, const uint32_t *path,
                                  const Shape *known, bool must_be_proved)
{
    int axis = 0;
    for (ProtoField field; proto_next(cx, &message, &field);) {
        if (field.number != path[0]) {
            proto_put_raw(out, field.encoded);
        } else if (!path[1]) {
            Dim size = axis < known->rank ? known->dims[axis++] : DIM_UNKNOWN;
            write_declared_dim(out, cx, &field, size, must_be_proved);
        } else {
            ProtoMark mark = proto_begin(out, field.number);
            write_declared_fields(out, cx, field.bytes, path + 1, known, must_be_proved);
            proto_end(out, mark);
        }
    }
}

void onnx_write_declared_type(ProtoWriter *out, Context *cx, uint32_t field, Str declared,
                              const Value *value)
{
    static const uint32_t path[] = {TYPE_TENSOR_TYPE, ARRAY_SHAPE, SHAPE_DIM, 0};
    bool has_consumer = false;
    FOR_USES (use, value)
        has_consumer |= value->producer && !is_op(use->node, OP_RETURN);
    ProtoMark mark = proto_begin(out, field);
    write_declared_fields(out, cx, declared, path, value->shape, has_consumer);
    proto_end(out, mark);
}
