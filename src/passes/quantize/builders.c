#include "passes/quantize/builders.h"

Value *build_quant_op(Builder *b, OpId op, Value *x, QuantParams params)
{
    Attrs attrs = {.axis = params.axis, .size = params.block_size, .elem = params.type};
    return BUILD_WITH(b, op, &attrs, x, params.scales, params.zero_points);
}

Value *build_per_axis_dequantize(Builder *b, Value *integers, Value *scales, int axis)
{
    Value *zeros = build_splat(b, integers->elem, scales->shape, 0);
    return build_quant_op(b, OP_DEQUANTIZE, integers,
                          (QuantParams){integers->elem, scales, zeros, axis});
}

static Value *build_conversion(Builder *b, OpId op, Value *x, ElemType elem,
                               TensorQuantParams params)
{
    Value *scale = build_scalar(b, ELEM_F32, params.scale);
    return build_quant_op(b, op, x,
                          (QuantParams){elem, scale, build_int(b, elem, params.zero_point)});
}

QuantizedValue build_affine_quantize(Builder *b, Value *x, ElemType elem, TensorQuantParams params)
{
    return (QuantizedValue){build_conversion(b, OP_QUANTIZE, x, elem, params), params};
}

Value *build_affine_dequantize(Builder *b, QuantizedValue quantized)
{
    Value *integers = quantized.integers;
    return build_conversion(b, OP_DEQUANTIZE, integers, integers->elem, quantized.params);
}

QuantizedValue build_requantize(Builder *b, QuantizedValue quantized, ElemType elem,
                                TensorQuantParams params)
{
    if (quantized.integers->elem == elem && quantized.params.scale == params.scale &&
        quantized.params.zero_point == params.zero_point)
        return quantized;
    quantized = build_affine_quantize(b, build_affine_dequantize(b, quantized), elem, params);
    quantized.integers->producer->quant_mode = QUANT_INTEGER;
    return quantized;
}
