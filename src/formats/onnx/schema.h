/* The numbers of ONNX's protobuf fields, and the keys under which netfold keeps what only the
 * writer needs. A test compares the numbers with the onnx package. */
#ifndef NETFOLD_FORMATS_ONNX_SCHEMA_H
#define NETFOLD_FORMATS_ONNX_SCHEMA_H

#include "codecs/protobuf_writer.h"
#include "ir/graph.h"

enum {
    /* Nodes are understood and written in these opsets; in others they pass through. */
    OLDEST_OPSET = 7,
    NEWEST_OPSET = 29,
    OLDEST_CHOSEN_OPSET = 11,
    DEFAULT_OPSET = 17,
    /* The newest opset that ONNX Runtime 1.32 loads. */
    NEWEST_RUNTIME_OPSET = 28,
    /* From this IR version on an initializer need not be an input, and is a default if it is. */
    IR_WITH_DEFAULTS = 4
};

/* clang-format off */
enum { /* ModelProto */
    MODEL_IR_VERSION = 1, MODEL_PRODUCER_NAME = 2, MODEL_PRODUCER_VERSION = 3, MODEL_DOC_STRING = 6,
    MODEL_GRAPH = 7, MODEL_OPSET_IMPORT = 8, MODEL_METADATA_PROPS = 14, MODEL_TRAINING_INFO = 20,
    MODEL_FUNCTIONS = 25
};
enum { /* OperatorSetIdProto */
    IMPORT_DOMAIN = 1, IMPORT_VERSION = 2
};
enum { /* FunctionProto */
    FUNCTION_NAME = 1, FUNCTION_INPUT = 4, FUNCTION_OUTPUT = 5, FUNCTION_NODE = 7,
    FUNCTION_OPSET_IMPORT = 9, FUNCTION_DOMAIN = 10, FUNCTION_ATTRIBUTE_PROTO = 11,
    FUNCTION_OVERLOAD = 13
};
enum { /* GraphProto */
    GRAPH_NODE = 1, GRAPH_NAME = 2, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12,
    GRAPH_VALUE_INFO = 13, GRAPH_SPARSE_INITIALIZER = 15
};
enum { /* NodeProto */
    NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_NAME = 3, NODE_OP_TYPE = 4, NODE_ATTRIBUTE = 5,
    NODE_DOMAIN = 7, NODE_OVERLOAD = 8
};
enum { /* AttributeProto */
    ATTRIBUTE_NAME = 1, ATTRIBUTE_F = 2, ATTRIBUTE_I = 3, ATTRIBUTE_S = 4, ATTRIBUTE_T = 5,
    ATTRIBUTE_G = 6, ATTRIBUTE_FLOATS = 7, ATTRIBUTE_INTS = 8, ATTRIBUTE_STRINGS = 9,
    ATTRIBUTE_TENSORS = 10, ATTRIBUTE_GRAPHS = 11, ATTRIBUTE_TYPE = 20,
    ATTRIBUTE_REF_ATTR_NAME = 21, ATTRIBUTE_SPARSE_TENSOR = 22, ATTRIBUTE_SPARSE_TENSORS = 23
};
enum { /* AttributeProto.AttributeType */
    HOLDS_FLOAT = 1, HOLDS_INT = 2, HOLDS_STRING = 3, HOLDS_TENSOR = 4, HOLDS_GRAPH = 5,
    HOLDS_FLOATS = 6, HOLDS_INTS = 7
};
enum { /* TensorProto */
    TENSOR_DIMS = 1, TENSOR_DATA_TYPE = 2, TENSOR_FLOAT_DATA = 4,
    TENSOR_INT32_DATA = 5, TENSOR_INT64_DATA = 7, TENSOR_NAME = 8,
    TENSOR_RAW_DATA = 9, TENSOR_DOUBLE_DATA = 10, TENSOR_UINT64_DATA = 11,
    TENSOR_EXTERNAL_DATA = 13, TENSOR_DATA_LOCATION = 14
};
enum { /* TensorProto.DataLocation */
    LOCATION_EXTERNAL = 1
};
enum { /* SparseTensorProto */
    SPARSE_VALUES = 1, SPARSE_INDICES = 2, SPARSE_DIMS = 3
};
enum { /* StringStringEntryProto */
    ENTRY_KEY = 1, ENTRY_VALUE = 2
};
enum { /* ValueInfoProto */
    INFO_NAME = 1, INFO_TYPE = 2
};
enum { /* TypeProto */
    TYPE_TENSOR_TYPE = 1, TYPE_SEQUENCE_TYPE = 4, TYPE_DENOTATION = 6, TYPE_OPTIONAL_TYPE = 9
};
enum { /* TypeProto.Sequence */
    CONTAINER_ELEM_TYPE = 1
};
enum { /* TypeProto.Tensor */
    ARRAY_ELEM_TYPE = 1, ARRAY_SHAPE = 2
};
enum { /* TensorShapeProto */
    SHAPE_DIM = 1
};
enum { /* TensorShapeProto.Dimension */
    SIZE_DIM_VALUE = 1, SIZE_DIM_PARAM = 2
};
/* clang-format on */

/* On anything: the fields of its message that netfold has no use for, to be written back. */
#define KEY_FIELDS STR("onnx.fields")
/* On a port or a value: the TypeProto that the file records. */
#define KEY_TYPE STR("onnx.type")
/* On an input: the graph's field with a default that is no dense numeric tensor. */
#define KEY_DEFAULT STR("onnx.default")
/* On the model: the IR version in decimal, and the fields of functions that are still called. */
#define KEY_IR_VERSION STR("onnx.ir_version")
#define KEY_FUNCTIONS STR("onnx.functions")
/* On the model, empty: the source had external data; it recorded the types of inner values. */
#define KEY_EXTERNAL STR("onnx.external_data")
#define KEY_VALUE_INFO STR("onnx.value_info")

/* The foreign node that stands for an initializer which is no dense numeric tensor. Its payload is
 * the graph's field. Any other's payload is its NodeProto's op_type, domain, overload and
 * attributes, with nested graphs left empty. */
#define STORED_TENSOR "onnx.initializer"

/* ONNX Runtime's own operators, and how their foreign nodes' names start. */
#define CONTRIB_DOMAIN "com.microsoft"
#define CONTRIB_PREFIX "onnx." CONTRIB_DOMAIN "."

/* Returns the bytes of the annotation `key`, or an empty string. */
static inline Str get_annotation_bytes(const Annotation *list, Str key)
{
    const Annotation *found = list ? annotation_find(list, key) : NULL;
    return found ? found->bytes : (Str){0};
}

#endif
