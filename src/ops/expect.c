#include "ops/expect.h"

void expect_axis(Inference *inference, const Value *x, int axis)
{
    REQUIRE(inference->cx, axis >= 0 && axis < get_rank(x), "axis %d is out of range for rank %d",
            axis, get_rank(x));
}

void expect_axes(Inference *inference, const Value *x, AxisSet axes)
{
    if (axes)
        expect_axis(inference, x, 31 - __builtin_clz(axes));
}

void expect_rank(Inference *inference, const Value *x, int rank, const char *description)
{
    REQUIRE(inference->cx, get_rank(x) == rank, "%s must have rank %d, not %d", description, rank,
            get_rank(x));
}

void expect_min_rank(Inference *inference, const Value *x, int rank, const char *description)
{
    REQUIRE(inference->cx, get_rank(x) >= rank, "%s must have rank %d or more, not %d", description,
            rank, get_rank(x));
}

void expect_at_least(Inference *inference, int64_t number, int64_t min, const char *description)
{
    REQUIRE(inference->cx, number >= min, "%s must be at least %lld, not %lld", description,
            (long long)min, (long long)number);
}

void expect_groups(Inference *inference, Dim dim, int groups, const char *description)
{
    expect_at_least(inference, groups, 1, "`groups`");
    REQUIRE(inference->cx, !dim_is_const(dim) || dim.offset % groups == 0,
            "%s, %lld, cannot be divided into %d groups", description, (long long)dim.offset,
            groups);
}

void expect_image(Inference *inference, const Value *x)
{
    expect_min_rank(inference, x, 3, "the input");
}

void expect_elem(Inference *inference, const Value *x, ElemType elem, const char *description)
{
    REQUIRE(inference->cx, !x || x->elem == elem, "%s must be %s, not %s", description,
            elem_get_name(elem), elem_get_name(x->elem));
}

void expect_one_element(Inference *inference, const Value *x, const char *description)
{
    REQUIRE(inference->cx, !x || !dim_differs(shape_get_count(x->shape), dim_from_int(1)),
            "%s must have one element, not shape %s", description,
            shape_format(inference->arena, x->shape));
}

void expect_shape(Inference *inference, const Value *x, const Shape *shape, const char *description)
{
    if (!x)
        return;
    bool possible = get_rank(x) == shape->rank;
    for (int axis = 0; possible && axis < shape->rank; axis++)
        possible = !dim_differs(get_dim(x, axis), shape->dims[axis]);
    REQUIRE(inference->cx, possible, "%s must have shape %s, not %s", description,
            shape_format(inference->arena, shape), shape_format(inference->arena, x->shape));
}

void expect_broadcastable(Inference *inference, const Value *x, const Shape *shape,
                          const char *description)
{
    if (!x)
        return;
    int skipped = shape->rank - get_rank(x);
    bool possible = skipped >= 0;
    for (int axis = 0; possible && axis < get_rank(x); axis++)
        possible = !dim_differs(get_dim(x, axis), dim_from_int(1)) ||
                   !dim_differs(get_dim(x, axis), shape->dims[skipped + axis]);
    REQUIRE(inference->cx, possible, "%s of shape %s does not broadcast into %s", description,
            shape_format(inference->arena, x->shape), shape_format(inference->arena, shape));
}

void copy_operand_type(Inference *inference, const Node *node)
{
    inference->out[0].elem = node->in[0]->elem;
    inference->out[0].shape = *node->in[0]->shape;
}
