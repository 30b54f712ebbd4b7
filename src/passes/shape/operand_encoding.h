/* Equivalent encodings of an operand that holds dimensions or bounds. */
#ifndef NETFOLD_PASSES_SHAPE_OPERAND_ENCODING_H
#define NETFOLD_PASSES_SHAPE_OPERAND_ENCODING_H

#include "rewrite/rule.h"

typedef struct ShapeEncoding {
    int count;
    Dim entries[MAX_RANK];
    bool zero_copies; /* For a reshape: the attribute that `entries` requires. */
} ShapeEncoding;

enum { INFINITE_COST = 1 << 20 };

/* Returns the cost of computing `entries`, or at least INFINITE_COST if that is not possible. */
typedef int EncodingCost(const Dim *entries, int count, void *data);

/* Finds the cheapest encoding of `operand` with which `node` gives the same result for every input
 * that the source accepts. Returns false if the operand has no alternative encodings, or if all
 * have infinite cost. */
bool find_cheapest_encoding(Builder *b, const Node *node, int operand, EncodingCost *cost,
                            void *data, ShapeEncoding *cheapest);

#endif
