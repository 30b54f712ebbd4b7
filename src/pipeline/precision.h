/* The options that trade accuracy for size: --fp16, --quantize and the types of ports. */
#ifndef NETFOLD_PIPELINE_PRECISION_H
#define NETFOLD_PIPELINE_PRECISION_H

#include "pipeline/compilation.h"

/* Fails with NF_USAGE if the precision options are invalid or conflict. Call it before loading. */
void check_precision_options(Context *cx, const Options *options);

/* Applies the precision options to a legalized model and reports the error in notes. Returns
 * whether the model changed; it must then be legalized again. */
bool reduce_precision(Compilation *compilation);

/* Sets `separate_outputs` of `compilation`. It must run before the graph is optimized, while values
 * have the source's names. */
void list_separate_outputs(Compilation *compilation);

#endif
