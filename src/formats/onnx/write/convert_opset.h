/* Converts a node that passes through to another opset. */
#ifndef NETFOLD_FORMATS_ONNX_WRITE_CONVERT_OPSET_H
#define NETFOLD_FORMATS_ONNX_WRITE_CONVERT_OPSET_H

#include "rewrite/rule.h"

/* The unsupported reasons for onnx_operator_loses_kernel() and onnx_operator_loses_integers(). */
extern const char onnx_missing_kernel_reason[], onnx_removed_type_reason[];

/* Returns why the foreign `node` cannot be written in `opset`, or NULL if it can. */
const char *onnx_check_opset_conversion(const Node *node, int opset);

/* The lowering rule that rewrites a foreign `node` of the source for the target's opset. */
Value *onnx_convert_opset(Builder *b, Node *node);

#endif
