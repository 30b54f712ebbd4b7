/* Converts TFLite operators to core ops.
 *
 * A converter receives dequantized operands. The fused activation and the quantize are added to its
 * result, so the last node that it builds must be the kernel. It declines, or fails with
 * NF_UNSUPPORTED, if the core cannot express the operator. */
#ifndef NETFOLD_FORMATS_TFLITE_IMPORT_IMPORT_H
#define NETFOLD_FORMATS_TFLITE_IMPORT_IMPORT_H

#include "formats/import.h"
#include "formats/tflite/operator.h"
#include "ops/build_sizes.h"
#include "ops/formula.h"
#include "rewrite/match.h"

#define IMPORT(name, operand_count, convert, ...) Converter convert;
#include "formats/tflite/import/operators.def"
#undef IMPORT

/* Returns the decoded payload of the node that is being converted. */
static inline const Operator *tfl_get_operator(const Conversion *c)
{
    return c->decoded;
}

/* These return an option of that operator, or the schema's default. */
static inline int64_t tfl_get_option(const Conversion *c, OptionId id)
{
    return get_option(c->decoded, id);
}

static inline float tfl_get_float_option(const Conversion *c, OptionId id)
{
    return get_float_option(c->decoded, id);
}

/* Declines, because the core ops would not be written back as the same operator. Returns NULL. */
Value *tfl_pass_through(Conversion *c);

/* Returns operand `index`, dequantized if it is quantized. */
Value *tfl_dequantize_operand(Conversion *c, int index);

/* Quantizes a float value with the parameters of result `index`, if that is quantized. */
Value *tfl_quantize_result(Conversion *c, int index, Value *dequantized);

/* Applies the fused `activation` to `x`. Fails with NF_UNSUPPORTED if it has no core op. */
Value *tfl_build_activation(Builder *b, Value *x, int64_t activation);

/* Returns the dense form of the sparse constant `stored`. */
Value *tfl_densify_constant(Builder *b, const Value *stored, Str metadata);

#endif
