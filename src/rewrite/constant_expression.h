/* Evaluates arithmetic on constants before the rule that built it is committed. */
#ifndef NETFOLD_REWRITE_CONSTANT_EXPRESSION_H
#define NETFOLD_REWRITE_CONSTANT_EXPRESSION_H

#include "ops/build.h"

/* Returns the constant that `value` will fold to, or NULL if it depends on a non-constant. The
 * graph does not change. An op that folds lazily reads no data; any other op reads its operands. */
Value *evaluate_constant_expression(Builder *b, Value *value);

#endif
