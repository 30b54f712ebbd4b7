/* The scales for which the integer kernels of LiteRT load and compute the right result. */
#ifndef NETFOLD_FORMATS_TFLITE_WRITE_KERNEL_LIMITS_H
#define NETFOLD_FORMATS_TFLITE_WRITE_KERNEL_LIMITS_H

#include "formats/tflite/schema.h"
#include "ir/graph.h"

/* Returns why `node` cannot run as the integer kernel `id` on data of type `elem`, or NULL if it
 * can. Its data and weights must come from dequantize nodes with fixed parameters, and `quantize`
 * gives the scale of its result. */
const char *check_kernel_limits(const Node *node, BuiltinId id, ElemType elem,
                                const Node *quantize);

#endif
