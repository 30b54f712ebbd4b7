/* Lowers core nodes to operators. An OpLowering chooses the builtin for a node and then fills in
 * its operands and options. The target supports a node exactly when the choice succeeds, so
 * legality and lowering cannot disagree. */
#ifndef NETFOLD_FORMATS_TFLITE_WRITE_LOWER_H
#define NETFOLD_FORMATS_TFLITE_WRITE_LOWER_H

#include "formats/tflite/operator.h"
#include "ops/bounds.h"
#include "ops/expect.h"
#include "rewrite/match.h"
#include "rewrite/rule.h"

/* The highest rank that XNNPACK supports. */
enum { XNNPACK_MAX_RANK = 6 };

/* `reason` says why the node is unsupported, or is NULL. With a reason, `id` is the closest
 * builtin, or TFL_NONE. */
typedef struct BuiltinChoice {
    BuiltinId id;
    const char *reason;
} BuiltinChoice;

static inline BuiltinChoice choose_if(bool condition, BuiltinId id, const char *reason)
{
    return (BuiltinChoice){id, condition ? NULL : reason};
}

/* An operator under construction. It starts with the node's operands and default options. */
typedef struct PendingOperator {
    Builder *b;
    const Node *node;
    Operator op;
    Value **in;
    int in_count;
} PendingOperator;

typedef struct OpLowering {
    /* If NULL, the op's direct equivalent in builtins.def is chosen. */
    BuiltinChoice (*choose)(const Node *node);
    /* Optional. May build core nodes that the target supports, to compute parameters. */
    void (*fill)(PendingOperator *pending);
    /* Replaces `fill` if the node needs more than one operator. */
    Value *(*build)(Builder *b, const Node *node);
} OpLowering;

/* Each op has an entry in at most one of these tables. */
extern const OpLowering arithmetic_lowerings[OP_COUNT], window_lowerings[OP_COUNT],
    movement_lowerings[OP_COUNT], index_lowerings[OP_COUNT], control_lowerings[OP_COUNT];

/* Returns the builtin for the core `node`, with a reason if `flavor` does not support it. */
BuiltinChoice choose_builtin(const Node *node, Flavor flavor);

/* Returns the operator for `node`, with float operands unless the node is hybrid. */
PendingOperator prepare_operator(Builder *b, const Node *node);

/* Builds the operator, with results typed like the `count` values. Returns the node that produces
 * them, which is a slice if the operator is guarded against empty operands. */
Node *emit_operator(PendingOperator *pending, Value *const *like, int count);

/* The rule that lowers any supported `node`. */
Value *lower_to_operator(Builder *b, Node *node);

/* Sets the operands, as in set_operands(pending, OPERANDS(x, axis)). */
void set_operands(PendingOperator *pending, Value *const *operands, int count);

/* Returns `parameter` as i32, which kernels require. Folds constants. */

Value *cast_to_i32(Builder *b, Value *parameter);

/* Returns a constant i32 vector of `numbers`, clamped to 32 bits. */
Value *make_i32_vector(Builder *b, const int64_t *numbers, int count);

/* Returns `shape` as a constant with at most one -1, or NULL if that would be ambiguous. */
Value *make_constant_shape(Builder *b, const Shape *shape);

/* Returns whether the result of `expand` has a static shape, or provably that of its shape
 * operand. */
bool has_exact_target_shape(const Node *expand);

/* Builds the shape of the result of `expand`. */
Value *build_expanded_shape(Builder *b, const Node *expand);

/* Returns `value` reshaped to `shape`. Folds constants. */
Value *fold_reshape(Builder *b, Value *value, const Shape *shape);

/* Returns the constant of `weights`, looking through a cast or a dequantize, or NULL. */
Value *get_stored_weights(const Value *weights);

/* Shared by lowerings and fusions */

/* Returns the fused activation that equals `node`, or ACTIVATION_NONE. `node` may be NULL. */
Activation match_activation(const Node *node);

bool is_depthwise(const Node *conv);

/* Returns whether writing `node` as an operator that XNNPACK lacks would split a delegated
 * partition. A model from TensorFlow or TFLite keeps the operators that it is known to run with. */
bool would_interrupt_delegate(const Node *node);

/* Returns the index of the operand of a binary element-wise `node` that has one element but the
 * higher rank, or -1. In quantized models XNNPACK treats such a constant as a scalar, and drops the
 * axes that it adds. */
int find_rank_raising_scalar(const Node *node);

/* Returns the index of the other operand if it must be reshaped for that reason, or -1. */
int find_operand_to_unsqueeze(const Node *node);

/* Returns whether the source of `model` is a TensorFlow, TFLite or Circle file. */
bool comes_from_tensorflow(const Model *model);

BuiltinChoice choose_nms(const Node *node);
Value *build_nms(Builder *b, const Node *node);
Value *lower_range(Builder *b, const Node *node);

/* Builds a copy of `x` from operators that need no further lowering. */
Value *lower_copy(Builder *b, Value *x);

/* Lowers `slice` and the reshape to `result` as one operator. Returns NULL if that is not
 * possible. */
Value *lower_reshaped_slice(Builder *b, const Node *slice, Value *result, bool may_add_axes);

/* Returns the lowest version of the operator whose kernel runs `pending`. */
int get_operator_version(const PendingOperator *pending);

/* Returns why `node` must not be written as the builtin `id` given that older runtimes abort on
 * it, although they accept its version. Returns NULL if it may be. */
const char *check_old_runtime(const Node *node, BuiltinId id);

/* Empty tensors */

/* The axes that are one element longer while an operator runs, so that none of them is empty. */
typedef struct EmptyGuard {
    AxisSet operand_axes[2], result_axes;
    double fill; /* Before quantization. */
} EmptyGuard;

/* Returns why `node` must not be written as the builtin `id` given that its operand may be empty,
 * or NULL if it may be. */
const char *check_empty_operand(const Node *node, BuiltinId id);

/* Returns whether `node` is a softmax along an axis whose size may be 0. */
bool has_possibly_empty_softmax_axis(const Target *target, const Node *node);

/* A pass over core nodes. It enables the guards if a size in `graph` depends on data. */
void find_data_dependent_sizes(Builder *b, Graph *graph);

/* Pads the operands of `pending` along the data-dependent axes that its kernel cannot take empty.
 * `result` has the type of the unguarded operator's first result. */
EmptyGuard pad_empty_operands(PendingOperator *pending, const Value *result);

/* Removes the padding of `guard` from the result of `node`, which has the unguarded type. Returns
 * the node that produces the unpadded result. */
Node *slice_guarded_result(Builder *b, Node *node, const EmptyGuard *guard);

/* For targets */

static inline Flavor get_flavor(const Target *target)
{
    return (Flavor)target->flavor;
}

/* Returns why the core or foreign `node` cannot be written in the target's flavor, or NULL. */
const char *tflite_check_node(const Target *target, const Node *node);

/* The passes, in the order in which they must run. */
extern const Pass tflite_early_pass, tflite_empty_guard_pass, tflite_integer_pass,
    tflite_fusion_pass, tflite_lowering_pass, tflite_cleanup_pass, tflite_quantization_pass;

#endif
