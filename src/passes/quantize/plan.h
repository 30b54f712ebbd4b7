/* Selects the nodes of a calibrated graph that run on 8-bit integers, and their value ranges. */
#ifndef NETFOLD_PASSES_QUANTIZE_PLAN_H
#define NETFOLD_PASSES_QUANTIZE_PLAN_H

#include "passes/quantize/builders.h"
#include "passes/quantize/quantize.h"

/* How one node is quantized. */
typedef enum QuantPolicy {
    POLICY_FLOAT,
    POLICY_RESCALE,    /* The result has its own scale. */
    POLICY_KEEP_SCALE, /* The node computes, but the target's kernel keeps the operand's scale. */
    POLICY_SELECT,     /* Selects operand elements or bounds, so it commutes with rounding. */
    POLICY_COPY,       /* Moves data only, and runs directly on the integers. */
} QuantPolicy;

/* Only activations are quantized. */
typedef enum ValueKind {
    VALUE_AUXILIARY, /* Independent of float inputs and weights: a dim, an index, a mask. */
    VALUE_UNBOUNDED, /* Not bounded by calibration: masked scores, reciprocals. */
    VALUE_ACTIVATION
} ValueKind;

typedef struct ValuePlan {
    ValueKind kind;
    bool is_zero_sensitive; /* It reaches a logarithm or a divisor, so must not round to zero. */
    bool is_required;       /* A user benefits from its quantized form. */
    Range range;            /* The range that the integers must span. */
} ValuePlan;

typedef struct QuantizationPlan {
    QuantPolicy *policies; /* Indexed by node id. */
    ValuePlan *values;     /* Indexed by value id. */
} QuantizationPlan;

/* Returns the plan for the graph of `b`, allocated in the scratch arena. */
QuantizationPlan plan_quantization(Builder *b, const Calibration *calibration, PortTypes ports);

/* Returns whether operand `index` is f32 data, which an integer kernel reads as 8-bit integers. */
bool is_data_operand(const Node *node, int index);

/* Returns whether `node` has exactly one data operand. */
bool has_single_data_operand(const Node *node);

/* Returns whether `node` is to be quantized even if all its operands are floats. */
bool requires_integers(const QuantizationPlan *plan, const Node *node);

/* Stores the result parameters that kernels require for an op with a bounded range, such as
 * sigmoid. Returns false, leaving `params` unchanged, for other ops. */
bool get_fixed_params(const Node *node, TensorQuantParams *params);

/* Returns the parameters with which i8 data spans `range`. */
TensorQuantParams get_int8_params(Range range);

/* Returns the parameters with which i16 data spans `range`. Kernels require zero point 0. */
TensorQuantParams get_int16_params(Range range);

#endif
