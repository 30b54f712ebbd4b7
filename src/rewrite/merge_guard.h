/* The guard that every rule calls before it merges constants or moves a scale or a shift.
 *
 * Error model. Let u be the unit roundoff of the element type that computes the result. Activations
 * are unknown, and any tensor of the source may be one whose values vary by about 1.
 *
 * - A shift t that is added at another point of a computation leaves an absolute error of u * |t|,
 *   however small the sum is. So |t| is bounded per type, which covers cancellation and absorption.
 * - A product of constants adds only a relative error of u, unless it overflows or underflows.
 *
 * The guard measures the merged constants, which include all earlier merges, and the gain of the
 * nodes downstream, which later merges would fold in. So a chain of merges has the bound of one.
 *
 * A `Value` parameter is a constant, or arithmetic on constants that the rule has just built. The
 * predicates return false for any other value, and for one that holds an infinity or a NaN. */
#ifndef NETFOLD_REWRITE_MERGE_GUARD_H
#define NETFOLD_REWRITE_MERGE_GUARD_H

#include "ops/build.h"

/* What the source adds a shift to. */
typedef enum ShiftOperand {
    /* Any tensor. The source computes x - c exactly where x is close to c, so all error is new. */
    EXACT_OPERAND,
    /* A product or a layer's result. The source has a rounding error of the same order. */
    ROUNDED_OPERAND
} ShiftOperand;

/* Returns whether a shift of `magnitude` may be reassociated in the float type `elem`. */
bool is_safe_shift(ElemType elem, double magnitude, ShiftOperand operand);

/* Returns whether `elem` holds `number` without overflow and to its full precision. */
bool is_representable(ElemType elem, double number);

/* Returns whether an intermediate activation of type `elem` may be removed or reordered if it
 * differs from the result by `factor`. */
bool is_safe_gain(ElemType elem, double factor);

/* Returns whether `shift` may be added at another point in the computation of `result`, which
 * may be NULL for a ROUNDED_OPERAND. */
bool can_move_shift(Builder *b, Value *shift, const Value *result, ShiftOperand operand);

/* Returns whether `shift * weights`, which is `products`, may be summed into a bias of the layer
 * that computes `result`. Samples large `products` and does not read them. */
bool can_distribute_shift(Builder *b, Value *products, const Value *result);

/* Returns whether `result` = (x + first) + second may be computed as x + (first + second). Either
 * sum may be a difference; `merged` is the add or sub of the two constants. */
bool can_merge_shifts(Builder *b, Value *merged, Value *second, const Value *result,
                      ShiftOperand operand);

/* Returns whether the layers with these weights may become one layer with their sum. */
bool can_add_weights(Builder *b, Value *first, Value *second);

/* Returns whether `merged`, the result of a mul, a div or a narrowing cast, neither overflows nor
 * loses a row or a column to underflow. Reads all of a float16 constant. A large constant of a
 * wider type is sampled, and read only if its estimated magnitude is outside [2^-32, 2^32]. */
bool can_merge_factors(Builder *b, Value *merged);

/* Returns whether the constant of `scaling`, a mul or a div, may merge with one downstream. It may
 * not where it alone shows that a shift upstream is unsafe, as the divisor of (x - 1) / 1e-5 does.
 */
bool can_move_scale(Builder *b, const Node *scaling);

/* Like can_move_scale(), for a merge with an element-wise factor, which also requires a safe gain.
 * An inexact product is kept before a discontinuity, where its rounding decides the result, as in
 * floor(x/7*7). */
bool can_remove_intermediate(Builder *b, const Node *scaling);

/* Returns whether an activation that the source does not scale may be multiplied by `factor`. */
bool can_scale_activation(Builder *b, Value *factor);

/* Returns whether a batch_norm may multiply its operand and its mean by its scale separately. */
bool can_separate_mean(Builder *b, const Node *batch_norm, ShiftOperand operand);

/* Declines the current rule, by failing with NF_UNSUPPORTED, unless `is_safe`. */
void require_safe_merge(Builder *b, bool is_safe);

#endif
