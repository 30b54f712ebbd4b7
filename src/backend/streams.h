/* Assigns partitions to streams. */
#ifndef NETFOLD_BACKEND_STREAMS_H
#define NETFOLD_BACKEND_STREAMS_H

#include "backend/placement.h"

/* Computes each partition's `stream`, `waits` and `signals` from its `dependencies`. */
void assign_streams(Arena *arena, Placement *placement);

#endif
