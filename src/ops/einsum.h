/* An einsum's equation, parsed. Labels are numbered from 0, so that they make an AxisSet; each
 * axis under an ellipsis has one too. */
#ifndef NETFOLD_OPS_EINSUM_H
#define NETFOLD_OPS_EINSUM_H

#include "ir/graph.h"

typedef struct Subscripts {
    int rank;
    uint8_t label[MAX_RANK];
    AxisSet labels;
} Subscripts;

/* Returns the subscripts of each operand, followed by those of the result. Fails unless the
 * equation matches the operand ranks and has at most MAX_RANK labels. */
Subscripts *parse_einsum(Arena *arena, const Node *einsum);

/* Returns the labels that the result or an operand after index `operand` uses. */
AxisSet get_live_labels(const Node *einsum, const Subscripts *subscripts, int operand);

#endif
