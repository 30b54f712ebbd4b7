/* Decomposes nodes so that accelerators support them. */
#ifndef NETFOLD_BACKEND_OFFLOAD_H
#define NETFOLD_BACKEND_OFFLOAD_H

#include "backend/backends.h"

/* Returns a target that supports the nodes that both `target` and an accelerator support. */
const Target *create_accelerated_target(const Backends *backends, const Target *target);

/* With an accelerated target, decomposes each unsupported node if all resulting nodes are
 * supported. Its data is the RuleSet of decompositions. */
extern const Pass offload_pass;

#endif
