/* Decoding TensorProtos, wherever they keep their data. */
#ifndef NETFOLD_FORMATS_ONNX_READ_TENSORS_H
#define NETFOLD_FORMATS_ONNX_READ_TENSORS_H

#include "formats/onnx/schema.h"

/* The files that may hold tensor data. If only `model` is set, the data must be inline. */
typedef struct Storage {
    Model *model;
    const Mapping *file;
    const char *path; /* The model's; NULL if it is in memory. */
    Table data_files; /* Mappings by location. */
} Storage;

typedef struct StoredTensor {
    Str name;
    ElemType elem;
    Shape shape;
    Value *value; /* A named constant; NULL for strings and unknown types. */
} StoredTensor;

/* Decodes a TensorProto without copying its data. Fails with NF_INVALID if the data does not match
 * the shape. */
StoredTensor onnx_read_tensor(Storage *storage, Str message);

/* Returns the name, element type and dense shape of a SparseTensorProto. */
StoredTensor onnx_read_sparse_type(Storage *storage, Str message);

/* Returns whether the TensorProto `message` has its data in another file. */
bool onnx_tensor_is_external(Context *cx, Str message);

typedef enum {
    MESSAGE_MODEL,
    MESSAGE_FUNCTION,
    MESSAGE_GRAPH,
    MESSAGE_NODE,
    MESSAGE_ATTRIBUTE,
    MESSAGE_TENSOR,
    MESSAGE_SPARSE_TENSOR,
} MessageType;

/* Copies encoded `fields` of a `parent` message to `out`. Every tensor in them, at any depth, gets
 * its external data embedded, so that the copy does not refer to the source's data files. */
void onnx_embed_external_data(Storage *storage, ProtoWriter *out, MessageType parent, Str fields);

#endif
