/* Errors that explain why a model cannot be converted for its target. */
#ifndef NETFOLD_PIPELINE_UNSUPPORTED_OPS_H
#define NETFOLD_PIPELINE_UNSUPPORTED_OPS_H

#include "pipeline/compilation.h"

/* Fails with one message that lists every node that the target does not support. */
void require_supported_nodes(const Compilation *compilation);

/* Fails if an input has a dynamic dimension. The message names the options that fix it. */
void require_static_inputs(const Compilation *compilation);

#endif
