/* The metadata "min_runtime_version": the oldest release of TensorFlow Lite that runs the file. */
#ifndef NETFOLD_FORMATS_TFLITE_WRITE_RUNTIME_VERSION_H
#define NETFOLD_FORMATS_TFLITE_WRITE_RUNTIME_VERSION_H

#include "ir/graph.h"

/* Raises that entry of a lowered model, if it has one, to the release that its new operators need.
 */
void update_min_runtime_version(Model *model);

#endif
