/* Element types and TypeProtos, in both directions. */
#ifndef NETFOLD_FORMATS_ONNX_TYPES_H
#define NETFOLD_FORMATS_ONNX_TYPES_H

#include "formats/onnx/schema.h"

/* Returns the ElemType of a DataType: ELEM_OPAQUE for an unknown number, and ELEM_UNKNOWN for 0. */
ElemType onnx_decode_elem(int64_t data_type);

/* Returns the DataType of `elem`, or 0 if ONNX has none. */
int onnx_encode_elem(ElemType elem);

typedef struct DeclaredType {
    ElemType elem;
    Shape shape;
} DeclaredType;

/* Decodes a TypeProto. Symbolic dims become input symbols in `symbols`, or DIM_UNKNOWN if that is
 * NULL. */
DeclaredType onnx_read_type(Context *cx, Str message, DimTable *symbols);

/* Writes a tensor's TypeProto as this field. */
void onnx_write_type(ProtoWriter *out, uint32_t field, ElemType elem, const Shape *shape);

/* Writes the TypeProto `declared` of a port as this field, without the sizes that could mislead a
 * runtime: a negative one where `value` has a known size, and an unproved number on a result that
 * other nodes read, from which ONNX Runtime would fold their shapes. */
void onnx_write_declared_type(ProtoWriter *out, Context *cx, uint32_t field, Str declared,
                              const Value *value);

#endif
