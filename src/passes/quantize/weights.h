/* Finds trained weights and quantizes them to int8. */
#ifndef NETFOLD_PASSES_QUANTIZE_WEIGHTS_H
#define NETFOLD_PASSES_QUANTIZE_WEIGHTS_H

#include "ops/layer.h"
#include "passes/quantize/builders.h"
#include "rewrite/rule.h"

/* A constant operand of a conv, matmul or recurrent layer, or a lookup table. A row holds all
 * elements of one output channel or table entry. */
typedef struct Weights {
    Constant *floats; /* f32 */
    const Shape *shape;
    int row_axis;
    int input_axis; /* The outermost axis within a row. */
} Weights;

/* Returns the data of an f32 constant, or of an f16 or bf16 constant cast to f32; otherwise
 * NULL. */
Constant *get_f32_constant(const Value *value);

/* Returns whether operand `index` of `node` holds unquantized f32 weights, and describes them. */
bool find_weights(const Node *node, int index, Weights *weights);

/* Like find_weights(), for operand 1 of a conv or matmul with one row per output channel. */
bool find_per_channel_weights(const Node *node, Weights *weights);

static inline int64_t get_row_count(const Weights *weights)
{
    return weights->shape->dims[weights->row_axis].offset;
}

typedef void RowVisitor(void *data, int64_t row, const float *values, int64_t count);

/* Calls `visit` for each row in order. Only a few rows are in memory at a time. */
void scan_rows(Context *cx, const Weights *weights, RowVisitor *visit, void *data);

/* Updates each of `maxima` with the maximum magnitude in its slice of a tensor of shape [any,
 * slice_count, stride]. `values` holds `count` of the tensor's elements, starting at index
 * `first`. */
void update_slice_abs_max(float *maxima, int64_t slice_count, int64_t stride, const float *values,
                          int64_t first, int64_t count);

/* Returns the maximum magnitude of each row, in the scratch arena. */
float *compute_row_abs_max(Builder *b, const Weights *weights);

/* Returns the non-zero scale at which the range [-127, 127] spans `abs_max`. */
float get_symmetric_scale(float abs_max);

/* Returns round(weights / scales) as i8, with a scale per row. The constant is lazy and loads no
 * data. */
Value *build_int8_weights(Builder *b, const Weights *weights, const Value *scales);

/* Returns an f32 vector constant with a copy of `numbers`. */
Value *build_f32_vector(Builder *b, const float *numbers, int64_t count);

#endif
