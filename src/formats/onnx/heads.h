/* Conversion between the two layouts of attention tensors: tokens [batch, sequence, heads * size]
 * and heads [batch, heads, sequence, size]. */
#ifndef NETFOLD_FORMATS_ONNX_HEADS_H
#define NETFOLD_FORMATS_ONNX_HEADS_H

#include "ops/build.h"

enum { BATCH, HEADS, SEQUENCE, FEATURES, RANK };

Value *onnx_split_heads(Builder *b, Value *tokens, int64_t heads);
Value *onnx_merge_heads(Builder *b, Value *heads);

/* Builds a mask that is true for each row of `bias` with an element above -inf. Its last axis has
 * size 1. */
Value *onnx_build_unmasked_rows(Builder *b, Value *bias);

#endif
