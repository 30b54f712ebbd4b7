/* Building nodes from a formula, so that a decomposition reads as its equation and the node order
 * does not depend on the compiler.
 *
 * FORMULA(b, "x, mean: d = x - mean; d / sqrt(reduce_mean(d * d) + epsilon)", x, mean)
 *
 * The text lists the operand names, any definitions, and the result. It may use + - * / < > == !=,
 * the core ops by name, polynomial(t, c0, c1, ...), `pi`, `inf`, and the attributes alpha, beta,
 * gamma and epsilon. Literals after the operands of an op are its alpha and beta. A literal takes
 * the type of the other operand of its op, or else of the formula's first operand. A malformed
 * formula fails an assertion. */
#ifndef NETFOLD_OPS_FORMULA_H
#define NETFOLD_OPS_FORMULA_H

#include "ops/build.h"

/* Builds the formula `text`. Each node takes the attributes of its op from `attrs`, which may be
 * NULL. */
Value *build_formula(Builder *b, const Attrs *attrs, const char *text, Value *const *operands,
                     int count);

#define FORMULA(b, text, ...) build_formula(b, NULL, text, OPERANDS(__VA_ARGS__))
#define FORMULA_WITH(b, attrs, text, ...) build_formula(b, attrs, text, OPERANDS(__VA_ARGS__))

/* Builds op(x, number), with `number` as a scalar of the type of `x`. */
Value *build_with_scalar(Builder *b, OpId op, Value *x, double number);

#endif
