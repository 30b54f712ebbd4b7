#include "ir/shape.h"

#include <inttypes.h>

int dim_get_specificity(Dim dim)
{
    if (dim_is_const(dim))
        return 3;
    if (dim_is_unknown(dim))
        return 0;
    return dim_is_global(dim) ? 2 : 1;
}

void require_valid_dims(Context *cx, const Shape *shape)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!dim_is_const(shape->dims[axis]))
            continue;
        int64_t size = shape->dims[axis].offset;
        REQUIRE(cx, size >= 0, "expected a non-negative dimension on axis %d, got %" PRId64, axis,
                size);
        REQUIRE(
            cx, !__builtin_mul_overflow(count, MAX(size, 1), &count) && count <= MAX_ELEMENT_COUNT,
            "the shape %s has more than 2^56 elements", shape_format(&(Arena){.cx = cx}, shape));
    }
}

Shape shape_from_ints(Context *cx, const int64_t *sizes, int64_t rank)
{
    require_rank(cx, rank);
    Shape shape = {.rank = (int)rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = dim_from_int(sizes[axis]);
    return shape;
}

void shape_append(Context *cx, Shape *shape, Dim dim)
{
    require_rank(cx, shape->rank + 1);
    shape->dims[shape->rank++] = dim;
}

Shape shape_from_rank(Context *cx, int64_t rank)
{
    require_rank(cx, rank);
    Shape shape = {.rank = (int)rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = DIM_UNKNOWN;
    return shape;
}

bool shape_is_static(const Shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (!dim_is_const(shape->dims[axis]))
            return false;
    return shape->rank != RANK_UNKNOWN;
}

bool shape_is_global(const Shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (!dim_is_global(shape->dims[axis]))
            return false;
    return shape->rank != RANK_UNKNOWN;
}

bool shape_is_equal(const Shape *a, const Shape *b)
{
    if (a->rank != b->rank || a->rank == RANK_UNKNOWN)
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (!dim_is_equal(a->dims[axis], b->dims[axis]))
            return false;
    return true;
}

Dim shape_multiply_dims(const Shape *shape, AxisSet axes)
{
    Dim product = dim_from_int(1);
    FOR_AXES (axis, axes)
        product = dim_mul(product, shape->dims[axis]);
    return product;
}

Dim shape_get_count(const Shape *shape)
{
    return shape->rank == RANK_UNKNOWN
               ? DIM_UNKNOWN
               : shape_multiply_dims(shape, axes_from_range(0, shape->rank));
}

AxisSet shape_get_unit_axes(const Shape *shape)
{
    AxisSet units = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if (dim_is(shape->dims[axis], 1))
            units |= AXIS(axis);
    return units;
}

AxisSet shape_find_extra_unit_axes(const Shape *longer, const Shape *shorter)
{
    AxisSet extra = 0;
    int matched = 0;
    for (int axis = 0; axis < longer->rank; axis++) {
        if (matched < shorter->rank && dim_is_equal(longer->dims[axis], shorter->dims[matched]))
            matched++;
        else if (dim_is(longer->dims[axis], 1))
            extra |= AXIS(axis);
        else
            return 0;
    }
    return matched == shorter->rank ? extra : 0;
}

Shape shape_permute(const Shape *shape, Perm perm)
{
    assert(shape->rank == perm.rank);
    Shape permuted = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        permuted.dims[axis] = shape->dims[perm.at[axis]];
    return permuted;
}

Shape shape_remove_axes(const Shape *shape, AxisSet axes)
{
    Shape rest = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (!axes_has(axes, axis))
            rest.dims[rest.rank++] = shape->dims[axis];
    return rest;
}

bool shape_broadcasts_into(const Shape *small, const Shape *large)
{
    if (small->rank == RANK_UNKNOWN || small->rank > large->rank)
        return false;
    const Dim *aligned = large->dims + (large->rank - small->rank);
    for (int axis = 0; axis < small->rank; axis++)
        if (!dim_is_equal(dim_broadcast(aligned[axis], small->dims[axis]), aligned[axis]))
            return false;
    return true;
}

void shape_print(Buffer *out, const Shape *shape)
{
    buffer_append(out, shape->rank == RANK_UNKNOWN ? STR("[*") : STR("["));
    for (int axis = 0; axis < shape->rank; axis++) {
        if (axis)
            buffer_append(out, STR(","));
        dim_print(out, shape->dims[axis]);
    }
    buffer_append(out, STR("]"));
}

const char *shape_format(Arena *arena, const Shape *shape)
{
    Buffer out = {.cx = arena->cx};
    shape_print(&out, shape);
    Str text = str_copy(arena, buffer_get_str(&out));
    buffer_release(&out);
    return text.data;
}
