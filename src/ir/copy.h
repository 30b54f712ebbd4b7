/* Copying nodes from one graph into another. */
#ifndef NETFOLD_IR_COPY_H
#define NETFOLD_IR_COPY_H

#include "ir/graph.h"

/* Maps the id of each original value to its copy, or to NULL. */
typedef Value **ValueMap;

/* Appends a copy of `node` with its types and bodies, which must be sorted, and records its results
 * in `copies`. A non-constant operand without an entry becomes an input of `graph`. */
Node *node_copy(Graph *graph, const Node *node, ValueMap copies);

/* Removes every output and node, so that the graph uses nothing. */
void graph_clear(Graph *graph);

#endif
