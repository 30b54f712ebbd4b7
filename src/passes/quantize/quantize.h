/* Passes that reduce precision for size and speed. Unlike all other passes, they change results by
 * more than rounding error, so they run only when an option enables them. */
#ifndef NETFOLD_PASSES_QUANTIZE_QUANTIZE_H
#define NETFOLD_PASSES_QUANTIZE_QUANTIZE_H

#include "passes/quantize/calibration.h"
#include "rewrite/rule.h"

extern const Pass halve_weights_pass;
extern const Pass quantize_weights_pass;

/* The new types of the main graph's f32 inputs and outputs: ELEM_I8, ELEM_U8, ELEM_I16 (outputs
 * only), or ELEM_UNKNOWN to keep f32. */
typedef struct PortTypes {
    ElemType inputs, outputs;
} PortTypes;

typedef struct QuantizeSettings {
    const Calibration *calibration;
    PortTypes ports;
    /* For error messages: the argument of --outputs that replaces each concatenated output by its
     * parts. It is empty if the source has no names for them. */
    Str separate_outputs;
} QuantizeSettings;

/* Converts the eligible nodes of the main graph to 8-bit quantized groups. Ports stay f32, but
 * those that are to be integers get a quantize or dequantize. Fails if the scale of such an output
 * would erase a slice of it. The pass data is a QuantizeSettings. */
extern const Pass quantize_activations_pass;

/* Removes the quantize and dequantize nodes at the ports, and reports each port's scale and zero
 * point in a note. The pass data is a PortTypes. */
extern const Pass integer_ports_pass;

#endif
