/* The stages of a compilation: canonicalize, optimize, legalize, place, lower. */
#ifndef NETFOLD_PIPELINE_PIPELINE_H
#define NETFOLD_PIPELINE_PIPELINE_H

#include "pipeline/compilation.h"

/* Runs all stages. The format can then write the model. */
void compile_model(Compilation *compilation);

/* Lowers the partition that temporarily replaces the model's graph. */
void lower_partition(Compilation *compilation);

#endif
