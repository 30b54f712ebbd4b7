/* The writer's state, shared by its parts: files, graphs and nodes. */
#ifndef NETFOLD_FORMATS_ONNX_WRITE_WRITER_H
#define NETFOLD_FORMATS_ONNX_WRITE_WRITER_H

#include "formats/format.h"
#include "formats/onnx/schema.h"

#define DATA_SUFFIX ".data"

/* The state of one graph while its nodes are written. */
typedef struct GraphScope {
    const Graph *graph;
    Values initializers;
    Table parameters; /* Constants created by the writer, for reuse. */
    Table node_names;
} GraphScope;

typedef struct Writer {
    Model *model;
    Arena *arena;
    int opset;
    ProtoWriter out;
    Str location;     /* The data file's name, or empty to embed all weights. */
    ProtoWriter data; /* The contents of the data file. */
    GraphScope *main, *current;
    bool *is_initializer; /* Indexed by value id: whether a constant is among some graph's
                             initializers. */
    uint32_t value_count;
    int64_t next_constant; /* No value is named const_N for this N or a higher one. */
    Strs domains;          /* The non-default domains of the foreign nodes. */
    Table seen_domains;
    bool records_types, uses_default_domain;
} Writer;

/* Implements Format.write. Fails if the model has several top-level graphs. */
void onnx_write(Model *model, const Target *target, Destination *destination);

/* Fills `out` and `data`. The model's values must have been named. */
void onnx_encode_model(Writer *w);

/* Each writes its argument as field number `field` of the open message. */
void onnx_write_graph(Writer *w, uint32_t field, const Graph *graph);
void onnx_write_tensor(Writer *w, uint32_t field, Str name, const Value *constant);

/* Returns the name of `value`, or an empty one for NULL. A constant becomes an initializer on first
 * use. */
Str onnx_use_value(Writer *w, Value *value);

/* Returns a shared initializer with a copy of `data`, for an operand that the writer adds, such as
 * axes. */
Value *onnx_intern_parameter(Writer *w, ElemType elem, const Shape *shape, const void *data);

/* Writes the attributes of the convolution or pool `node`. */
void onnx_put_window(ProtoWriter *out, const Node *node);

/* Writes the NodeProto fields of the core `node`, except for its results and name. */
void onnx_write_core_node(Writer *w, const Node *node);

#endif
