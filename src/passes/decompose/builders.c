/* Builders shared by the decomposition rules. */
#include "passes/decompose/decompose.h"

const char *format_value_shape(Builder *b, const Value *value)
{
    return shape_format(get_scratch(b), value->shape);
}

Value *keep_if_supported(Builder *b, Value *value)
{
    return target_supports_node(b, value->producer) ? value : NULL;
}

bool needs_layout_conversion(const Builder *b, const Node *node)
{
    return node->attrs->layout != get_target(b)->layout;
}

Value *build_element(Builder *b, Value *vector, int index)
{
    return build_gather(b, vector, build_int(b, ELEM_I64, index), 0);
}

Value *build_positions(Builder *b, Value *x, int axis, ElemType elem)
{
    return build_along_axis(b, build_iota(b, build_axis_size(b, x, axis, elem)), axis, get_rank(x));
}

Value *build_strided_slice(Builder *b, Value *x, int axis, int64_t start, int64_t end, int64_t step)
{
    Value *starts = build_ints(b, INTS(start));
    Value *ends = build_ints(b, INTS(end));
    return BUILD_WITH(b, OP_SLICE, ATTRS(.axes = AXIS(axis)), x, starts, ends,
                      build_ints(b, INTS(step)));
}

Value *build_gather(Builder *b, Value *x, Value *indices, int axis)
{
    return BUILD_WITH(b, OP_GATHER, ATTRS(.axis = axis), x, indices);
}

Value *build_sum(Builder *b, Value *x, AxisSet axes)
{
    return axes ? BUILD_WITH(b, OP_REDUCE_SUM, ATTRS(.axes = axes), x) : x;
}

Value *build_padded(Builder *b, Value *x, const Dim *pads, Value *fill)
{
    for (int i = 0; i < 2 * get_rank(x); i++)
        if (!dim_is(pads[i], 0))
            return BUILD(b, OP_PAD, x, build_dims(b, pads, 2 * get_rank(x), x), fill);
    return x;
}

Value *build_merged_axes(Builder *b, Value *x, int first, int end)
{
    Shape shape = *x->shape;
    shape.rank = first;
    shape_append(b->cx, &shape, shape_multiply_dims(x->shape, axes_from_range(first, end)));
    for (int axis = end; axis < get_rank(x); axis++)
        shape_append(b->cx, &shape, get_dim(x, axis));
    return build_reshape(b, x, &shape);
}

static bool has_dim(const Value *value, Dim dim)
{
    for (int axis = 0; value && axis < get_rank(value); axis++)
        if (dim_is_equal(get_dim(value, axis), dim))
            return true;
    return false;
}

Value *build_reshape_from_sources(Builder *b, Value *x, const Shape *shape, Value *source,
                                  Value *other)
{
    bool needs_source = false;
    for (int axis = 0; axis < shape->rank; axis++)
        needs_source |= !dim_is_global(shape->dims[axis]) && !has_dim(x, shape->dims[axis]);
    if (!needs_source)
        return build_reshape(b, x, shape);
    Value *sizes[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim size = shape->dims[axis];
        Value *dim_source = has_dim(other, size) ? other : source;
        sizes[axis] = build_dims(b, &size, 1, has_dim(x, size) ? x : dim_source);
    }
    return BUILD(b, OP_RESHAPE, x, build_concat(b, sizes, shape->rank, 0));
}
