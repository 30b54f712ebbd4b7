/* The parts of simplify_rules, and the value queries that they share with the fusion rules. */
#ifndef NETFOLD_PASSES_SIMPLIFY_SIMPLIFY_H
#define NETFOLD_PASSES_SIMPLIFY_SIMPLIFY_H

#include "rewrite/match.h"
#include "rewrite/rule.h"

extern const RuleSet simplify_no_op_rules;
extern const RuleSet simplify_arithmetic_rules;
extern const RuleSet simplify_clamp_rules;
extern const RuleSet simplify_logic_rules;
extern const RuleSet simplify_broadcast_rules;
extern const RuleSet simplify_slice_rules;
extern const RuleSet simplify_index_rules;
extern const RuleSet simplify_gather_rules;
extern const RuleSet simplify_split_rules;
extern const RuleSet simplify_concat_rules;
extern const RuleSet simplify_scatter_rules;
extern const RuleSet simplify_reduce_rules;

/* Returns `replacement` if it provably has the type of the first result of `node`; otherwise NULL.
 * A rule that drops an operand must check this, because that operand may have broadcast the
 * result. */
Value *filter_same_type(const Node *node, Value *replacement);

/* Returns whether `value` is a constant whose elements all equal one number that is exact as a
 * double, and stores that in `number`. */
bool get_uniform_number(const Value *value, double *number);

/* Returns the source of the elements of `value`, skipping a bounded chain of data movement ops. */
const Value *skip_data_movement(const Value *value);

/* Returns whether `value` is a constant filled with `number`, possibly after data movement. */
bool is_filled_with(const Value *value, double number);

/* Returns `x` broadcast to the result shape of `node`, or NULL if that shape is data-dependent. */
Value *broadcast_to_result(Builder *b, const Node *node, Value *x);

/* Returns whether `constant` is a small constant with all elements in [low, high]. */
bool is_constant_in_range(const Value *constant, double low, double high);

/* Returns whether `constant` is a small constant with all elements above zero. */
bool is_positive_constant(const Value *constant);

/* Returns `x` reshaped to `shape`, or NULL if `shape` is data-dependent. */
Value *try_reshape(Builder *b, Value *x, const Shape *shape);

#endif
