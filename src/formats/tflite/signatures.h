/* Reading the names that a signature gives to the ports of a subgraph. */
#ifndef NETFOLD_FORMATS_TFLITE_SIGNATURES_H
#define NETFOLD_FORMATS_TFLITE_SIGNATURES_H

#include "formats/tflite/file.h"

/* The vectors of tensor indices of an operator. */
typedef struct TensorPair {
    Str inputs, outputs;
} TensorPair;

typedef ARRAY(TensorPair) TensorPairs;

/* Annotates a graph that was read from a subgraph with `signature`. `inputs` and `outputs` are the
 * tensor indices of its ports, and `conversions` are its QUANTIZE and DEQUANTIZE operators. A name
 * that belongs to no port is dropped with a note. */
void signature_annotate_graph(Graph *graph, const FlatTable *signature, Str inputs, Str outputs,
                              TensorPairs conversions);

#endif
