/* The assignment of nodes to engines, partitions and streams. A placement describes the top-level
 * graphs at the time of its creation; a node with bodies is one unit. */
#ifndef NETFOLD_BACKEND_PLACEMENT_H
#define NETFOLD_BACKEND_PLACEMENT_H

#include "backend/backends.h"
#include "backend/memory.h"

typedef ARRAY(int) Indices;

/* Connected nodes that one engine runs as a unit. */
typedef struct Partition {
    Engine *engine;
    Graph *graph;
    Nodes nodes;          /* In order. */
    Indices dependencies; /* Direct dependencies, latest first. */
    int stream;
    Indices waits; /* The dependencies that need an event. */
    bool signals;  /* Some partition waits for it. */
} Partition;

/* The nodes of one op that the CPU runs for one reason. */
typedef struct Fallback {
    Str op;
    const char *reason;
    Nodes nodes;
} Fallback;

typedef struct Placement {
    ARRAY(Partition) partitions; /* In topological order. */
    ARRAY(Fallback *) fallbacks;
    Engines streams;        /* The engine of each stream. */
    int *partition_numbers; /* Indexed by node id, plus 1. */
    uint32_t node_ids;
} Placement;

/* Assigns every node to an engine and forms the partitions, but not yet the streams. */
Placement *placement_new(const Backends *backends);

/* Returns the partition index of `node`, or -1 if it has none. */
int placement_find_partition(const Placement *placement, const Node *node);

/* Returns the remaining nodes of `partition` and the values that cross its boundary. */
Schedule get_partition_schedule(Arena *arena, const Placement *placement,
                                const Partition *partition);

/* Copies a shared dequantize or cast for each user, so that both can be placed on one engine. */
extern const Pass unshare_conversions_pass;

#endif
