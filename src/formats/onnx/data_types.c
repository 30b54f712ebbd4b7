#include "formats/onnx/data_types.h"

int onnx_get_data_type_opset(int64_t data_type)
{
    /* Data types are numbered in the order of their introduction. */
    static const struct {
        int last_data_type, opset;
    } ranges[] = {{15, 1}, {16, 13}, {20, 19}, {22, 21}, {23, 23}, {24, 24}, {26, 25}, {28, 28}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (data_type <= ranges[i].last_data_type)
            return ranges[i].opset;
    return NEWEST_OPSET + 1;
}

int onnx_get_type_opset(Context *cx, Str type)
{
    int opset = 1;
    for (ProtoField field; proto_next(cx, &type, &field);) {
        if (field.number == TYPE_TENSOR_TYPE) {
            int64_t data_type = (int64_t)proto_find(cx, field.bytes, ARRAY_ELEM_TYPE).scalar;
            return MAX(opset, onnx_get_data_type_opset(data_type));
        }
        if (field.number == TYPE_SEQUENCE_TYPE || field.number == TYPE_OPTIONAL_TYPE) {
            opset =
                MAX(opset, field.number == TYPE_OPTIONAL_TYPE ? OPTIONAL_OPSET : SEQUENCE_OPSET);
            type = proto_get_bytes(cx, field.bytes, CONTAINER_ELEM_TYPE);
        }
    }
    return opset;
}
