/* The correspondence between the axes of a node's operands and results, derived from the op table.
 *
 * The frame of a node has every axis that an operand or a result has. Each operand and result has
 * an ordered subset of the frame's axes, so a permutation of the frame determines a permutation of
 * each. */
#ifndef NETFOLD_OPS_AXIS_MAP_H
#define NETFOLD_OPS_AXIS_MAP_H

#include "ops/build.h"

typedef struct AxisMap {
    int rank;         /* The rank of the frame. */
    AxisSet operands; /* The axes of the operand with the highest rank. */
    AxisSet results;
    AxisSet active;     /* The axes that the op works along. It is independent along all others. */
    AxisSet anchored;   /* Axes that must keep their distance from the last axis. */
    AxisSet contiguous; /* Axes that must stay adjacent and in order. */
} AxisMap;

/* Fills `map`. Returns false if the axes of `node` cannot be permuted. */
bool get_axis_map(const Node *node, AxisMap *map);

/* Returns whether operand `index` is present and its axes belong to the frame. */
bool is_mapped_operand(const Node *node, int index);

/* Returns the frame axes of a mapped `operand`. */
AxisSet get_mapped_axes(const AxisMap *map, const Value *operand);

bool axis_map_allows(const AxisMap *map, Perm perm);

/* Returns the attributes of `node` with `axes` as its active axes. */
Attrs attrs_replace_axes(const Node *node, AxisSet axes);

/* Returns the per-axis (role V) operand `vector` for the frame transposed by `perm`. Builds a node
 * only if `vector` is computed. */
Value *permute_vector(Builder *b, const Node *node, Value *vector, Perm perm);

/* Returns the permutation that `perm` induces on the subset `axes` of its source axes. */
Perm perm_restrict(Perm perm, AxisSet axes);

#endif
