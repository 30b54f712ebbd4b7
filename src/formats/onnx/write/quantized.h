/* The forms of quantized operators that ONNX Runtime loads and computes exactly. */
#ifndef NETFOLD_FORMATS_ONNX_WRITE_QUANTIZED_H
#define NETFOLD_FORMATS_ONNX_WRITE_QUANTIZED_H

#include "rewrite/rule.h"

/* Rewrites dequantize nodes into equivalent forms that the graph optimizer of ONNX Runtime handles
 * correctly. It duplicates constants, so no pass that merges them may follow. */
extern const Pass onnx_quantized_lowering_pass;

#endif
