/* The writer's state, shared by write.c, which lays out the file, and graph.c. */
#ifndef NETFOLD_FORMATS_TFLITE_WRITE_WRITER_H
#define NETFOLD_FORMATS_TFLITE_WRITE_WRITER_H

#include "formats/tflite/file.h"

/* An entry of the file's operator codes. */
typedef struct OperatorCode {
    const Builtin *builtin;
    int version;
    Str custom_name;
    int32_t index;
} OperatorCode;

typedef struct Writer {
    Context *cx;
    Arena *arena; /* Lasts until the file is written. */
    Model *model;
    Flavor flavor;
    FlatBuilder out;
    ARRAY(Graph *) graphs; /* The top-level graphs, then the bodies. */
    int32_t *first_body;   /* Indexed by node id: the index of its first body. */
    uint32_t *buffers;     /* Indexed by value id. */
    int32_t
        *tensors; /* Indexed by value id: one more than its index in the subgraph being written. */
    ARRAY(OperatorCode *) codes;
    Table known_codes;
    Table metadata_refs; /* Maps tensor metadata to its position in the file. */
} Writer;

/* Adds `graph`, and sets *ports to the tensor indices of its inputs and then of its outputs. */
FlatRef add_subgraph(Writer *writer, const Graph *graph, int32_t **ports);

#endif
