/* The layers that multiply their first operand by weights, and add a bias. */
#ifndef NETFOLD_OPS_LAYER_H
#define NETFOLD_OPS_LAYER_H

#include "ir/graph.h"

static inline bool is_conv_or_matmul(const Node *node)
{
    return is_op(node, OP_CONV) || is_op(node, OP_CONV_TRANSPOSE) || is_op(node, OP_MATMUL);
}

/* Returns the axis that a matmul sums over in `operand` (0 or 1), which has rank `rank`. */
static inline int find_contracted_axis(const Attrs *attrs, int operand, int rank)
{
    bool is_last = operand == 0 ? !attrs->transpose_a : attrs->transpose_b;
    return is_last || rank == 1 ? rank - 1 : rank - 2;
}

static inline int get_contracted_axis(const Node *matmul, int operand)
{
    return find_contracted_axis(matmul->attrs, operand, get_rank(matmul->in[operand]));
}

/* Returns the one of the last two axes of `operand` that is not contracted. */
static inline int get_free_axis(const Node *matmul, int operand)
{
    return 2 * get_rank(matmul->in[operand]) - 3 - get_contracted_axis(matmul, operand);
}

#endif
