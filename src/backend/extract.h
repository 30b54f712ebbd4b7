/* Extracts partitions as separate graphs. */
#ifndef NETFOLD_BACKEND_EXTRACT_H
#define NETFOLD_BACKEND_EXTRACT_H

#include "backend/placement.h"

/* Returns a copy of each partition, which shares no value with the model or another copy. A tensor
 * has the same name in all copies. Constant model outputs go to the last. Fails with NF_UNSUPPORTED
 * if the model cannot be split. */
Graph **extract_partitions(Model *model, const Placement *placement);

#endif
