/* Pattern matching on a node's operands and users. A NULL value is accepted and matches nothing. */
#ifndef NETFOLD_REWRITE_MATCH_H
#define NETFOLD_REWRITE_MATCH_H

#include "ir/graph.h"

/* Returns whether `value` has exactly one use. A graph output counts as a use. */
static inline bool has_single_use(const Value *value)
{
    return value && value->use_count == 1;
}

static inline bool is_constant(const Value *value)
{
    return value && value->constant;
}

/* Returns the producer of `value` if it has this op and is not in a quantized group, else NULL. */
static inline Node *match_producer(const Value *value, OpId op)
{
    Node *producer = value ? value->producer : NULL;
    return producer && is_op(producer, op) && producer->quant_mode == QUANT_NONE ? producer : NULL;
}

/* Like match_producer(), but `value` must have one use, so its producer may be changed or fused. */
static inline Node *match_single_use_producer(const Value *value, OpId op)
{
    return has_single_use(value) ? match_producer(value, op) : NULL;
}

/* Returns the user of `value`, or NULL unless it has exactly one use and is not a graph output. */
Node *get_single_user(const Value *value);

/* Returns the producer of `value` if it is a typed core node without bodies that is not in a
 * quantized group, else NULL. */
Node *get_rewritable_producer(const Value *value);

/* Returns get_single_user() if it meets the same conditions, else NULL. */
Node *get_rewritable_user(const Value *value);

/* Returns the axis along which `operand` varies when it is broadcast to `rank`, or one of these. */
enum { NO_AXIS = -1, SEVERAL_AXES = -2 };
int find_varying_axis(const Value *operand, int rank);

/* Returns whether every present operand has a known rank and element type. */
bool has_typed_operands(const Node *node);

/* Returns whether each operand at index `first` or higher is constant or absent. */
bool has_constant_operands_from(const Node *node, int first);

/* Returns whether `value` is a constant whose elements all equal `number`. */
bool is_number(const Value *value, double number);

/* Like is_number(), within the rounding error of the element type, for numbers such as
 * 1/sqrt(2). */
bool is_close_to(const Value *value, double number);

/* Matches a binary `node`, which may be NULL, that has a constant operand: on either side if the op
 * commutes, else on the right. Stores both operands and returns whether it matched. */
bool match_constant_operand(const Node *node, Value **other, Value **constant);

/* Returns the operand of a binary `node` that is not `known`. Returns NULL if `known` is not an
 * operand or `node` is NULL. */
Value *get_other_operand(const Node *node, const Value *known);

/* Returns whether every operand is a constant, or is computed from constants by a few nodes. */
bool will_fold(const Node *node);

#endif
