#include "ops/build_sizes.h"

Value *build_dim_scalar(Builder *b, Dim size, Value *dim_source, ElemType elem)
{
    if (dim_is_const(size))
        return build_int(b, elem, size.offset);
    return build_cast(b, build_squeeze(b, build_dims(b, &size, 1, dim_source), AXIS(0)), elem);
}

Value *build_axis_size(Builder *b, Value *x, int axis, ElemType elem)
{
    return build_dim_scalar(b, get_dim(x, axis), x, elem);
}

Value *build_shape_slice(Builder *b, Value *x, int first, int end)
{
    REQUIRE(b->cx, 0 <= first && first <= end && end <= get_rank(x),
            "axes [%d, %d) are out of range for an operand of rank %d", first, end, get_rank(x));
    return build_dims(b, x->shape->dims + first, end - first, x);
}

Value *build_iota(Builder *b, Value *count)
{
    Value *zero = build_int(b, count->elem, 0);
    return BUILD(b, OP_RANGE, zero, count, build_int(b, count->elem, 1));
}

Value *build_indices(Builder *b, Value *x, int axis, ElemType elem)
{
    REQUIRE(b->cx, axis < get_rank(x), "axis %d is out of range for an operand of rank %d", axis,
            get_rank(x));
    Value *indices = build_iota(b, build_axis_size(b, x, axis, elem));
    value_set_type(b->model, indices, elem, &(Shape){1, {get_dim(x, axis)}});
    return indices;
}

Value *build_flat(Builder *b, Value *x)
{
    return build_reshape(b, x, &(Shape){1, {shape_get_count(x->shape)}});
}

Value *build_filled(Builder *b, ElemType elem, const Shape *shape, double number, Value *dim_source)
{
    Value *sizes = build_dims(b, shape->dims, shape->rank, dim_source);
    return BUILD(b, OP_EXPAND, build_scalar(b, elem, number), sizes);
}

Value *build_index_vector(Builder *b, Value *numbers)
{
    REQUIRE(b->cx, elem_is_integer(numbers->elem), "sizes and indices must be integers, not %s",
            elem_get_name(numbers->elem));
    return build_cast(b, build_flat(b, numbers), ELEM_I64);
}

Ints require_ints(Builder *b, const Value *value, const char *description)
{
    int64_t numbers[MAX_SYMBOLIC_ELEMENTS];
    int count = value_get_ints(value, numbers, MAX_SYMBOLIC_ELEMENTS);
    if (count < 0)
        fail(b->cx, NF_UNSUPPORTED, "%s must be constant, with at most %d integers; got a %s %s%s",
             description, MAX_SYMBOLIC_ELEMENTS, value->constant ? "constant" : "computed",
             elem_get_name(value->elem), shape_format(b->model->arena, value->shape));
    return (Ints){arena_copy(b->model->arena, numbers, (size_t)count, sizeof *numbers), count};
}

int require_axis(Builder *b, const Value *value, int rank)
{
    Ints entries = require_ints(b, value, "the axis");
    REQUIRE(b->cx, entries.count == 1, "the axis must have 1 element, not %d", entries.count);
    return axis_resolve(b->cx, entries.at[0], rank);
}

AxisSet require_axes(Builder *b, const Value *value, int rank)
{
    Ints entries = require_ints(b, value, "the axes");
    return axes_resolve(b->cx, entries.at, entries.count, rank);
}

Perm require_perm(Builder *b, const Value *value)
{
    Ints entries = require_ints(b, value, "the permutation");
    require_rank(b->cx, entries.count);
    int64_t axes[MAX_RANK];
    for (int i = 0; i < entries.count; i++)
        axes[i] = axis_resolve(b->cx, entries.at[i], entries.count);
    return perm_resolve(b->cx, axes, entries.count);
}

bool has_known_unit_axes(const Value *x)
{
    for (int axis = 0; axis < get_rank(x); axis++)
        if (!dim_is(get_dim(x, axis), 1) && !dim_differs(get_dim(x, axis), dim_from_int(1)))
            return false;
    return true;
}

Ints ints_repeat(Builder *b, int count, int64_t number)
{
    int64_t *numbers = NEW_ARRAY(b->model->arena, int64_t, count);
    for (int i = 0; i < count; i++)
        numbers[i] = number;
    return (Ints){numbers, count};
}
