/* The parameters of quantize and dequantize nodes, and the groups that form integer kernels. */
#ifndef NETFOLD_OPS_QUANTIZED_H
#define NETFOLD_OPS_QUANTIZED_H

#include "ir/graph.h"
#include "ops/clamp.h"

/* float = (level - zero_point) * scale */
typedef struct QuantParams {
    ElemType type;               /* The type of the quantized elements. */
    Value *scales, *zero_points; /* `zero_points` is NULL if all are 0. */
    int axis;                    /* Unused if `scales` is a scalar. */
    int block_size;              /* Elements per scale along `axis`; 0 if there are no blocks. */
} QuantParams;

/* Returns the parameters of the quantize or dequantize `node`. */
static inline QuantParams get_quant_params(const Node *node)
{
    ElemType type = is_op(node, OP_QUANTIZE) ? node->attrs->elem : node->in[0]->elem;
    return (QuantParams){type, node->in[1], node->in[2], node->attrs->axis, node->attrs->size};
}

/* Returns whether the levels are integers with constant per-tensor or per-axis parameters. */
bool quant_is_constant(QuantParams params);

/* Returns whether the parameters are constant and have a single scale. */
bool quant_is_per_tensor(QuantParams params);

/* These require constant parameters. Per-tensor parameters are returned for every `index`. */
float quant_get_scale(QuantParams params, int64_t index);
int64_t quant_get_zero_point(QuantParams params, int64_t index);

/* Returns the level of `number` under per-tensor `params`, with saturation. */
int64_t quantize_number(QuantParams params, double number);

/* Shorthands for the parameters of a quantize or dequantize node */

bool has_constant_parameters(const Node *node);
bool has_one_scale(const Node *node);
ElemType get_storage_elem(const Node *node);
float get_quant_scale(const Node *node, int64_t index);
int64_t get_zero_point(const Node *node, int64_t index);

/* Returns whether all zero points equal `zero_point`. */
bool has_zero_point(const Node *node, int64_t zero_point);

/* Returns whether both are per-tensor with equal types, scales and zero points. */
bool has_same_quantization(const Node *a, const Node *b);

/* Groups */

/* Returns the dequantize with constant parameters that produces `value`, or NULL. `value` may be
 * NULL. */
Node *find_dequantize(const Value *value);

/* Returns the only user of `value` if it is a quantize with one constant scale, or else NULL. */
Node *find_quantize(const Value *value);

/* The nodes around the kernel f in quantize(clamp(f(dequantize(q), ...))). */
typedef struct QuantizedGroup {
    Node *dequantize; /* The producer of the first operand, as from find_dequantize(). */
    Node *clamp;      /* Optional. */
    Node *quantize;   /* As from find_quantize(). */
} QuantizedGroup;

/* Sets each member of `group` to the node adjacent to `kernel`, or to NULL if there is none.
 * Returns whether both the dequantize and the quantize exist. Other operands are not checked. */
bool match_quantized_group(const Node *kernel, QuantizedGroup *group);

/* Returns whether `value` is the float result of an integer kernel or its clamp, which is never
 * materialized. */
bool is_kernel_result(const Value *value);

/* The role of an operand of an integer kernel. */
typedef enum { ROLE_PARAMETER, ROLE_DATA, ROLE_WEIGHTS, ROLE_BIAS } KernelRole;
KernelRole get_kernel_role(const Node *node, int index);

/* Returns whether each result element is a copy of an element of a data operand, or the fill value
 * of a pad. Such a node can run directly on quantized integers. */
bool is_copy_only(const Node *node);

/* Returns the number of leading operands whose elements a copy-only `node` copies. */
static inline int count_copied_operands(const Node *node)
{
    return op_is_variadic(node->op) ? node->in_count : 1;
}

#endif
