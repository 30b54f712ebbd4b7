/* Builders for quantize and dequantize nodes. */
#ifndef NETFOLD_PASSES_QUANTIZE_BUILDERS_H
#define NETFOLD_PASSES_QUANTIZE_BUILDERS_H

#include "ops/build.h"
#include "ops/quantized.h"

/* Builds `op`, which is OP_QUANTIZE or OP_DEQUANTIZE, on `x` with `params`. */
Value *build_quant_op(Builder *b, OpId op, Value *x, QuantParams params);

/* Builds the dequantize of `integers` with `scales` along `axis` and zero points 0. */
Value *build_per_axis_dequantize(Builder *b, Value *integers, Value *scales, int axis);

/* Per-tensor parameters as numbers, before any node holds them. */
typedef struct TensorQuantParams {
    float scale;
    int zero_point;
} TensorQuantParams;

typedef struct QuantizedValue {
    Value *integers;
    TensorQuantParams params;
} QuantizedValue;

/* Builds the quantize of `x` to type `elem` with `params`. */
QuantizedValue build_affine_quantize(Builder *b, Value *x, ElemType elem, TensorQuantParams params);

/* Builds the dequantize of `quantized`. */
Value *build_affine_dequantize(Builder *b, QuantizedValue quantized);

/* Converts `quantized` to type `elem` with `params`. Builds nothing if it already has both. */
QuantizedValue build_requantize(Builder *b, QuantizedValue quantized, ElemType elem,
                                TensorQuantParams params);

#endif
