/* Groups the vertices of an acyclic graph by colour, so that the groups also form an acyclic
 * graph. */
#ifndef NETFOLD_BACKEND_CLUSTERS_H
#define NETFOLD_BACKEND_CLUSTERS_H

#include "base/arena.h"

/* `from` is always less than `to`. */
typedef struct Edge {
    int from, to;
} Edge;

typedef struct ColouredGraph {
    ARRAY(const void *) colours; /* One per vertex. */
    ARRAY(Edge) edges;           /* In ascending order of `to`. */
} ColouredGraph;

/* Stores each vertex's cluster number in `cluster_ids` and returns the cluster count. Clusters are
 * connected, have one colour and are numbered in topological order. Adjacent clusters of one colour
 * stay separate only if merging would create a cycle, or if the near-linear work budget is
 * exhausted. */
int find_clusters(Arena *arena, const ColouredGraph *graph, int *cluster_ids);

#endif
