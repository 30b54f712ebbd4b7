/* Calls the back ends' hooks. An error message names the back end and the hook. */
#ifndef NETFOLD_BACKEND_HOOKS_H
#define NETFOLD_BACKEND_HOOKS_H

#include "backend/placement.h"

/* Initializes all back ends. They are finalized at the latest when the context is freed. */
void backends_initialize(Backends *backends);

/* Finalizes the back ends in reverse order. */
void backends_finalize(Backends *backends);

typedef enum { HOOK_PREPARE, HOOK_ORIGINAL, HOOK_CONVERSIONS, HOOK_FUSED, HOOK_WHOLE } GraphHook;

/* Returns whether the model changed. Only HOOK_FUSED uses `placement`, which can be NULL. */
bool run_graph_hook(Backends *backends, GraphHook hook, const Placement *placement);

/* Calls the `stream` hook of each accelerator once for each of its partitions. */
void run_stream_hook(Backends *backends, const Placement *placement);

#endif
