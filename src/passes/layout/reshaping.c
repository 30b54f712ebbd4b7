/* Maps axes through a reshape, and builds the cheapest equivalent of one. */
#include "passes/layout/reshaping.h"

AxisSet get_non_unit_axes(const Shape *shape)
{
    return axes_from_range(0, shape->rank) & ~shape_get_unit_axes(shape);
}

bool has_same_non_unit_dims(const Shape *a, const Shape *b)
{
    AxisSet rest = get_non_unit_axes(b);
    AxisSet non_unit = get_non_unit_axes(a);
    if (axes_count(non_unit) != axes_count(rest))
        return false;
    FOR_AXES (axis, non_unit) {
        if (!dim_is_equal(a->dims[axis], b->dims[axes_find_next(rest, 0)]))
            return false;
        rest &= rest - 1;
    }
    return true;
}

/* Computes, for each non-unit axis, the product of the dims up to and including it. */
static void compute_prefix_products(const Shape *shape, AxisSet non_unit, Dim *products)
{
    Dim product = dim_from_int(1);
    FOR_AXES (axis, non_unit)
        product = products[axis] = dim_mul(product, shape->dims[axis]);
}

bool match_axis_runs(const Shape *from, const Shape *to, AxisRuns *runs)
{
    AxisSet from_rest = get_non_unit_axes(from), to_rest = get_non_unit_axes(to);
    Dim from_products[MAX_RANK], to_products[MAX_RANK];
    compute_prefix_products(from, from_rest, from_products);
    compute_prefix_products(to, to_rest, to_products);
    runs->count = 0;
    FOR_AXES (i, from_rest) {
        if (dim_is(from_products[i], 0))
            return false;
        FOR_AXES (j, to_rest) {
            if (!dim_is_equal(from_products[i], to_products[j]))
                continue;
            runs->from[runs->count] = from_rest & axes_from_range(0, i + 1);
            runs->to[runs->count] = to_rest & axes_from_range(0, j + 1);
            from_rest &= ~runs->from[runs->count];
            to_rest &= ~runs->to[runs->count++];
            break;
        }
    }
    return !from_rest && !to_rest;
}

static int count_dynamic_axes(const Shape *shape)
{
    int count = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        count += !dim_is_const(shape->dims[axis]);
    return count;
}

/* A constant shape operand can infer one dim, or copy dims from the same axes of the operand. */
bool reshape_is_computed(const Shape *from, const Shape *to)
{
    if (count_dynamic_axes(to) <= 1 || shape_find_extra_unit_axes(from, to) ||
        shape_find_extra_unit_axes(to, from))
        return false;
    if (!shape_is_global(to))
        return true;
    for (int axis = 0; axis < to->rank; axis++) {
        bool copied = axis < from->rank && dim_is_equal(from->dims[axis], to->dims[axis]);
        if (!copied && !dim_is_const(to->dims[axis]))
            return true;
    }
    return false;
}

Value *build_cheapest_reshape(Builder *b, Value *x, const Shape *shape)
{
    const Shape *from = x->shape;
    if (shape_is_equal(from, shape))
        return x;
    if (shape_is_static(shape) || !has_same_non_unit_dims(from, shape))
        return build_reshape(b, x, shape);
    if (shape_find_extra_unit_axes(from, shape))
        return build_squeeze(b, x, shape_find_extra_unit_axes(from, shape));
    if (shape_find_extra_unit_axes(shape, from))
        return build_unsqueeze(b, x, shape_find_extra_unit_axes(shape, from));
    if (!reshape_is_computed(from, shape))
        return build_reshape(b, x, shape);
    if (from->rank == shape->rank) {
        Perm unchanged = perm_make_identity(axes_count(get_non_unit_axes(from)));
        return build_transpose(b, x, perm_from_non_unit_order(from, shape, unchanged));
    }
    if (shape_is_global(shape))
        return build_reshape(b, x, shape);
    return build_unsqueeze(b, build_squeeze(b, x, shape_get_unit_axes(from)),
                           shape_get_unit_axes(shape));
}

Perm perm_from_non_unit_order(const Shape *from, const Shape *to, Perm order)
{
    uint8_t non_unit[MAX_RANK] = {0};
    int count = 0;
    AxisSet units = shape_get_unit_axes(from);
    for (int axis = 0; axis < from->rank; axis++)
        if (!axes_has(units, axis))
            non_unit[count++] = (uint8_t)axis;

    Perm perm = {.rank = (uint8_t)to->rank};
    for (int axis = 0, next = 0; axis < to->rank; axis++) {
        if (dim_is(to->dims[axis], 1)) {
            perm.at[axis] = (uint8_t)axes_find_next(units, 0);
            units &= units - 1;
        } else {
            perm.at[axis] = non_unit[order.at[next++]];
        }
    }
    return perm;
}
