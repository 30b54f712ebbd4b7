/* Maps axes through a reshape, and builds the cheapest equivalent of one. */
#ifndef NETFOLD_PASSES_LAYOUT_RESHAPING_H
#define NETFOLD_PASSES_LAYOUT_RESHAPING_H

#include "rewrite/rule.h"

/* Returns the axes whose dim is not provably 1. */
AxisSet get_non_unit_axes(const Shape *shape);

/* Returns whether `a` and `b` are equal apart from unit axes. */
bool has_same_non_unit_dims(const Shape *a, const Shape *b);

/* The shortest runs of non-unit axes that hold the same elements before and after a reshape. */
typedef struct AxisRuns {
    int count;
    AxisSet from[MAX_RANK], to[MAX_RANK];
} AxisRuns;

/* Computes `runs`. Returns false unless the element counts are provably equal and not the constant
 * 0. */
bool match_axis_runs(const Shape *from, const Shape *to, AxisRuns *runs);

/* Returns whether a reshape from `from` to `to` needs dims that are computed at run time. */
bool reshape_is_computed(const Shape *from, const Shape *to);

/* Reshapes `x` to `shape`. Cannot fail if `shape` is global or has the non-unit dims of `x`. */
Value *build_cheapest_reshape(Builder *b, Value *x, const Shape *shape);

/* Returns the transpose from `from` to `to`, of the same rank, that permutes the non-unit axes by
 * `order`. Unit axes keep their relative order. */
Perm perm_from_non_unit_order(const Shape *from, const Shape *to, Perm order);

#endif
