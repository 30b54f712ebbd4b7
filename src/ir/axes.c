#include "ir/axes.h"

#include <inttypes.h>

int axis_resolve(Context *cx, int64_t axis, int rank)
{
    REQUIRE(cx, axis >= -rank && axis < rank,
            "axis %" PRId64 " is outside rank %d; expected an axis in [%d, %d)", axis, rank, -rank,
            rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

void require_rank(Context *cx, int64_t rank)
{
    if (rank > MAX_RANK)
        fail(cx, NF_UNSUPPORTED, "rank %" PRId64 " is above the limit of %d", rank, MAX_RANK);
}

AxisSet axes_resolve(Context *cx, const int64_t *axes, int64_t count, int rank)
{
    require_rank(cx, rank);
    AxisSet set = 0;
    for (int64_t i = 0; i < count; i++)
        set |= AXIS(axis_resolve(cx, axes[i], rank));
    return set;
}

Perm perm_make_identity(int rank)
{
    Perm perm = {.rank = (uint8_t)rank};
    for (int i = 0; i < rank; i++)
        perm.at[i] = (uint8_t)i;
    return perm;
}

bool perm_is_identity(Perm perm)
{
    return perm_is_equal(perm, perm_make_identity(perm.rank));
}

Perm perm_invert(Perm perm)
{
    Perm inverse = {.rank = perm.rank};
    for (int i = 0; i < perm.rank; i++)
        inverse.at[perm.at[i]] = (uint8_t)i;
    return inverse;
}

Perm perm_compose(Perm first, Perm second)
{
    assert(first.rank == second.rank);
    Perm composed = {.rank = first.rank};
    for (int i = 0; i < composed.rank; i++)
        composed.at[i] = first.at[second.at[i]];
    return composed;
}

Perm perm_make_move(int rank, int from, int to)
{
    Perm perm = perm_make_identity(rank);
    int step = from < to ? 1 : -1;
    for (int i = from; i != to; i += step)
        perm.at[i] = (uint8_t)(i + step);
    perm.at[to] = (uint8_t)from;
    return perm;
}

Perm perm_make_swap(int rank, int a, int b)
{
    Perm perm = perm_make_identity(rank);
    perm.at[a] = (uint8_t)b;
    perm.at[b] = (uint8_t)a;
    return perm;
}

AxisSet perm_map_axes(Perm perm, AxisSet operand_axes)
{
    AxisSet moved = 0;
    for (int i = 0; i < perm.rank; i++)
        if (axes_has(operand_axes, perm.at[i]))
            moved |= AXIS(i);
    return moved;
}

Perm perm_resolve(Context *cx, const int64_t *axes, int64_t count)
{
    require_rank(cx, count);
    Perm perm = {.rank = (uint8_t)count};
    AxisSet seen = 0;
    for (int i = 0; i < perm.rank; i++) {
        perm.at[i] = (uint8_t)axis_resolve(cx, axes[i], perm.rank);
        REQUIRE(cx, !axes_has(seen, perm.at[i]),
                "the permutation repeats an axis: entry %d is axis %d again", i, perm.at[i]);
        seen |= AXIS(perm.at[i]);
    }
    return perm;
}
