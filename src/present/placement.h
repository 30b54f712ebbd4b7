/* Prints the placement of a compilation. */
#ifndef NETFOLD_PRESENT_PLACEMENT_H
#define NETFOLD_PRESENT_PLACEMENT_H

#include "pipeline/pipeline.h"

/* Prints the engines, partitions and CPU fallbacks as text or as the JSON member "placement". Does
 * nothing without a placement. */
void print_placement(const Compilation *compilation);

/* Appends the scheduling members of `partition` to an open JSON object. */
void json_put_partition(Buffer *out, const Placement *placement, const Partition *partition);

#endif
