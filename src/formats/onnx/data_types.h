/* The first opset in which each type exists. */
#ifndef NETFOLD_FORMATS_ONNX_DATA_TYPES_H
#define NETFOLD_FORMATS_ONNX_DATA_TYPES_H

#include "formats/onnx/schema.h"

enum { SEQUENCE_OPSET = 11, OPTIONAL_OPSET = 15 };

/* Returns the first opset with an operator for `data_type`, a TensorProto.DataType. A value that
 * netfold does not know gives NEWEST_OPSET + 1. */
int onnx_get_data_type_opset(int64_t data_type);

/* Returns the first opset that has the encoded TypeProto `type` and all types nested in it. */
int onnx_get_type_opset(Context *cx, Str type);

#endif
