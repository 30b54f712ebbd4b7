/* Fuses quantized groups (ops/quantized.h) into integer kernels.
 *
 * Building such a group is enough to get an integer kernel. If the group violates the kernel's
 * constraints on types, scales or zero points, requantizing operators are added around the kernel.
 *
 * Data movement needs no group. It runs on the integers, and propagate_quantization() gives its
 * tensors the parameters of their neighbors. */
#ifndef NETFOLD_FORMATS_TFLITE_WRITE_QUANTIZED_H
#define NETFOLD_FORMATS_TFLITE_WRITE_QUANTIZED_H

#include "formats/tflite/write/lower.h"
#include "ops/quantized.h"

/* Returns the parameters of the quantize or dequantize `node`, which must be constant. */
Quantization get_node_quantization(Builder *b, const Node *node);

/* Each sets the quantization of an operand or of the result of `pending`. */
void quantize_operand(PendingOperator *pending, int index, const Quantization *quantization);
void quantize_result(PendingOperator *pending, const Quantization *quantization);

/* The lowering of nodes that belong to no group. A quantize in integer mode requantizes. */
BuiltinChoice choose_quantize(const Node *node);
BuiltinChoice choose_dequantize(const Node *node);
void fill_quantize(PendingOperator *pending);
Value *lower_dequantize(Builder *b, const Node *node);

/* Returns why the integer or hybrid `node` cannot run as the builtin `id`, or NULL if it can. */
const char *check_quantized_kernel(const Node *node, BuiltinId id);

/* Returns the element type of the data of the integer kernel `id`. `node` must be supported. */
ElemType get_kernel_elem(const Node *node, BuiltinId id);

/* The rule that replaces the group around the kernel `node` by one operator. */
Value *fuse_integer_kernel(Builder *b, Node *node);

/* Passes the weights of a hybrid kernel as their integers. */
void use_integer_weights(PendingOperator *pending);

/* Gives the missing bias of an integer kernel its parameters, and returns its type. */
ElemType prepare_integer_bias(PendingOperator *pending);

/* Converts the integers `x` from quantization `from` to type `elem` and quantization `to`. Folds
 * constants. */
Value *requantize_value(Builder *b, Value *x, const Quantization *from, ElemType elem,
                        const Quantization *to);

/* Annotates each value of a lowered graph with its tensor metadata. A value for which operators
 * expect different metadata gets one tensor for each. */
void propagate_quantization(Builder *b, Graph *graph);

#endif
