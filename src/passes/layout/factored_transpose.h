/* The normal form of data movement. Reshapes preserve the element order, so any chain of reshapes
 * and transposes is one transpose of factors of the element count. */
#ifndef NETFOLD_PASSES_LAYOUT_FACTORED_TRANSPOSE_H
#define NETFOLD_PASSES_LAYOUT_FACTORED_TRANSPOSE_H

#include "ir/graph.h"

/* A reshape to `factors`, then a transpose. No factor is 1 and no two adjacent factors stay
 * adjacent, so equivalent transforms have equal fields. The identity is all zeros. */
typedef struct FactoredTranspose {
    Shape factors;
    Perm perm;
} FactoredTranspose;

static inline bool factored_is_identity(const FactoredTranspose *transform)
{
    return transform->perm.rank == 0;
}

bool factored_is_equal(const FactoredTranspose *a, const FactoredTranspose *b);

/* Returns the normal form of transposing a tensor of `shape` by `perm`. */
FactoredTranspose factor_transpose(const Shape *shape, Perm perm);
FactoredTranspose factored_invert(const FactoredTranspose *transform);

/* Computes `first` followed by `second`. Returns false if their shapes have no common
 * factorization, as with 2x3 and 3x2. */
bool factored_compose(const FactoredTranspose *first, const FactoredTranspose *second,
                      FactoredTranspose *composed);

/* Computes the normal form and the result shape of depth_to_space with `attrs` on `depth_shape`.
 * Returns false if the channel count is not provably a multiple of the block area. */
bool factor_depth_to_space(const Shape *depth_shape, const Attrs *attrs,
                           FactoredTranspose *transform, Shape *space_shape);

/* Computes the normal form of `node`. Returns false unless it only permutes the elements of its
 * first operand. */
bool factor_node(const Node *node, FactoredTranspose *transform);

/* A factored transpose, refined so that the factors `of_axis` form one axis of its operand. */
typedef struct AxisFactors {
    Shape factors;
    Perm perm;
    AxisSet of_axis;
} AxisFactors;

/* Refines `transform` at `axis` of `operand`. Returns false for the identity, or if that is
 * impossible. */
bool factor_axis(const FactoredTranspose *transform, const Shape *operand, int axis,
                 AxisFactors *found);

#endif
