/* Quantization written with ordinary arithmetic nodes. */
#ifndef NETFOLD_OPS_BUILD_QUANTIZATION_H
#define NETFOLD_OPS_BUILD_QUANTIZATION_H

#include "ops/build.h"

/* Returns whether build_quantization_arithmetic() supports the quantize or dequantize `node`. */
bool has_quantization_arithmetic(const Node *node);

/* Builds the result of the quantize or dequantize `node` from casts and f32 arithmetic. Constant
 * parameters are converted in place, so the new nodes do not depend on constant folding. */
Value *build_quantization_arithmetic(Builder *b, const Node *node);

#endif
