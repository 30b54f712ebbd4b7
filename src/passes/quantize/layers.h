/* Quantization of the weights and bias of a conv, conv_transpose or matmul. */
#ifndef NETFOLD_PASSES_QUANTIZE_LAYERS_H
#define NETFOLD_PASSES_QUANTIZE_LAYERS_H

#include "passes/quantize/weights.h"

/* Replaces the weights and bias of `layer` with dequantized integers that have a scale per output
 * channel. `means` holds the mean of each input channel, or is NULL. */
void quantize_layer_parameters(Builder *b, Node *layer, const Weights *weights, float input_scale,
                               const float *means);

#endif
