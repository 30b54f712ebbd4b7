/* Matching of a formula independently of its expression tree.
 *
 * A rule starts at a node that every variant contains, such as the erf of GELU, and declares a few
 * values as variables. The surrounding arithmetic is expanded into a polynomial, which does not
 * depend on operand order, association or the position of constants. */
#ifndef NETFOLD_PASSES_FUSE_POLYNOMIAL_H
#define NETFOLD_PASSES_FUSE_POLYNOMIAL_H

#include "ops/build.h"

enum { MAX_VARIABLES = 3, MAX_TERMS = 6 };

/* coefficient * weight * product(variable[i]^powers[i]) */
typedef struct Term {
    double coefficient;
    int powers[MAX_VARIABLES];
    Value *weight; /* A non-uniform factor that contains no variable, or NULL. */
} Term;

/* A sum of non-zero terms, in which like terms are combined. */
typedef struct Polynomial {
    int count;
    Term terms[MAX_TERMS];
} Polynomial;

/* POLYNOMIAL({1, {1}}, {0.5, {1, 2}}) is x + 0.5*x*y^2. */
#define POLYNOMIAL(...) \
    (&(const Polynomial){(int)COUNT_OF(((const Term[]){__VA_ARGS__})), {__VA_ARGS__}})

typedef enum { ANY_SIGN, NEGATIVE, ZERO, POSITIVE } Sign;

typedef struct Variables {
    Value *values[MAX_VARIABLES];
    Sign sign; /* Assumed sign of the first variable, for relu, abs, min, max and select. */
} Variables;

/* Expands `value` into `polynomial`. Returns false if it exceeds the size limits or is not a
 * polynomial in `variables`. */
bool expand_polynomial(const Variables *variables, Value *value, Polynomial *polynomial);

/* Returns whether polynomial = factor * pattern for a `factor` without variables, and stores it. */
bool find_factor(const Polynomial *polynomial, const Polynomial *pattern, ElemType elem,
                 Term *factor);

/* Calls expand_polynomial() on `value`, then find_factor(). */
bool match_pattern_multiple(const Variables *variables, Value *value, const Polynomial *pattern,
                            Term *factor);

/* Returns whether `value` equals `pattern`. */
bool is_polynomial_equal(const Variables *variables, Value *value, const Polynomial *pattern);

/* Returns whether `value` is 0 under the assumed sign. */
bool is_zero_polynomial(const Variables *variables, Value *value);

/* Returns whether two coefficients differ by at most a few rounding errors of `elem`. */
bool is_close_coefficient(double one, double other, ElemType elem);

/* Returns x * factor, or `x` if the factor is close to 1. Declines the current rule if the merge
 * guard rejects the factor. */
Value *build_multiple(Builder *b, Value *x, const Term *factor);

/* scale * x + offset, computed by `node_count` nodes. */
typedef struct ScalarAffine {
    Value *x;
    double scale, offset;
    int node_count;
} ScalarAffine;

/* Returns `value` as a scalar affine function of an upstream value. Follows single-use arithmetic
 * with uniform constants while the merge guard accepts the scale and the offset. */
ScalarAffine match_scalar_affine(Value *value);

/* Downstream values that may be the root of a pattern, nearest first. */
typedef struct PatternRoots {
    int count;
    Value *values[5];
} PatternRoots;

/* Follows the users of `start` through arithmetic and selects while each value has one use. If
 * `allows_fork` is set, one value may have two. */
PatternRoots find_pattern_roots(const Value *start, bool allows_fork);

/* Replaces `root` by fused * factor, and returns the result for the rule. Returns NULL if `fused`
 * is NULL, and declines if the target runs the decomposed form faster. */
Value *replace_pattern(Builder *b, Value *root, Value *fused, const Term *factor);

/* Calls replace_pattern() on the nearest value downstream of the second variable that is a multiple
 * of `pattern`, which must equal op(x). */
Value *fuse_pattern_multiple(Builder *b, const Variables *variables, const Polynomial *pattern,
                             OpId op, const Attrs *attrs, Value *x);

#endif
