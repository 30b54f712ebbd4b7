/* Sets and permutations of axes. Axes in the graph are never negative. */
#ifndef NETFOLD_IR_AXES_H
#define NETFOLD_IR_AXES_H

#include <string.h>

#include "kernels/tensor.h"

typedef uint32_t AxisSet;

#define AXIS(axis) ((AxisSet)1 << (axis))

/* Visits the members in ascending order. */
#define FOR_AXES(axis, set) \
    for (int axis = axes_find_next(set, 0); axis < MAX_RANK; axis = axes_find_next(set, axis + 1))

static inline bool axes_has(AxisSet set, int axis)
{
    return (set >> axis) & 1;
}

/* Returns the axes in [first, end). */
static inline AxisSet axes_from_range(int first, int end)
{
    return first < end ? AXIS(end) - AXIS(first) : 0;
}

static inline int axes_count(AxisSet set)
{
    return __builtin_popcount(set);
}

/* Returns the smallest member that is at least `from`, or MAX_RANK. */
static inline int axes_find_next(AxisSet set, int from)
{
    return __builtin_ctz((set & ~(AXIS(from) - 1)) | AXIS(MAX_RANK));
}

/* Fails with NF_UNSUPPORTED if `rank` exceeds MAX_RANK. */
void require_rank(Context *cx, int64_t rank);

/* Normalize axes from a file, which may be negative. Fail with NF_INVALID outside [-rank, rank). */
int axis_resolve(Context *cx, int64_t axis, int rank);
AxisSet axes_resolve(Context *cx, const int64_t *axes, int64_t count, int rank);

/* Result axis i is operand axis at[i], as in NumPy. Entries past the rank are zero. */
typedef struct Perm {
    uint8_t rank;
    uint8_t at[MAX_RANK];
} Perm;

static inline bool perm_is_equal(Perm a, Perm b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

Perm perm_make_identity(int rank);
bool perm_is_identity(Perm perm);
Perm perm_invert(Perm perm);

/* Returns the transpose by `first` and then by `second`: at[i] = first.at[second.at[i]]. */
Perm perm_compose(Perm first, Perm second);

/* Returns the permutation that moves axis `from` to index `to`. */
Perm perm_make_move(int rank, int from, int to);
Perm perm_make_swap(int rank, int a, int b);

/* Returns the indices that `operand_axes` have in the transposed result. */
AxisSet perm_map_axes(Perm perm, AxisSet operand_axes);

/* Normalizes a permutation from a file. Fails with NF_INVALID if `axes` is not a permutation. */
Perm perm_resolve(Context *cx, const int64_t *axes, int64_t count);

#endif
