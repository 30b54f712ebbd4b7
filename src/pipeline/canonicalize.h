/* The first stage of a compilation, which evaluation and `info` also use. */
#ifndef NETFOLD_PIPELINE_CANONICALIZE_H
#define NETFOLD_PIPELINE_CANONICALIZE_H

#include "pipeline/compilation.h"

/* Applies the interface options and converts foreign nodes to core ops. */
void canonicalize_model(Compilation *compilation);

#endif
