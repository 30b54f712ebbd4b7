/* Minimum cuts of a directed network, by Dinic's algorithm. */
#ifndef NETFOLD_PASSES_LAYOUT_MIN_CUT_H
#define NETFOLD_PASSES_LAYOUT_MIN_CUT_H

#include "base/arena.h"

enum { SOURCE, SINK };

typedef struct CutVertex CutVertex;
typedef struct CutEdge CutEdge;

/* Initialize with `FlowNetwork network = {.arena = arena};` and network_reset(). */
typedef struct FlowNetwork {
    Arena *arena;
    ARRAY(CutVertex) vertices;
    ARRAY(CutEdge) edges;
    ARRAY(int) path;
} FlowNetwork;

/* Removes all edges and all vertices except SOURCE and SINK. Keeps the allocations. */
void network_reset(FlowNetwork *network);

/* Adds a vertex and returns its index. */
int network_add_vertex(FlowNetwork *network);

/* Adds `cost` to any cut that has `from` on the source side and `to` on the sink side. */
void network_add_edge(FlowNetwork *network, int from, int to, int64_t cost);

/* Computes the minimum cut that has the fewest vertices on the source side. */
void network_find_min_cut(FlowNetwork *network);

/* Returns whether `vertex` is on the source side of the computed cut. */
bool is_on_source_side(const FlowNetwork *network, int vertex);

#endif
