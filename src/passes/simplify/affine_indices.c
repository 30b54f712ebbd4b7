#include "passes/simplify/affine_indices.h"

#include "passes/layout/reshaping.h"
#include "passes/simplify/axis_slice.h"
#include "passes/simplify/simplify.h"

/* Limits on the nodes visited and on the constants inspected. */
enum { MAX_VISITS = 24, MAX_CONSTANT_ELEMENTS = 1 << 20, LAZY_READ_COUNT = 64 };

static AffineIndices make_uniform(const Shape *shape, Dim number)
{
    return (AffineIndices){.shape = *shape, .offset = number};
}

static bool is_uniform(const AffineIndices *affine)
{
    for (int axis = 0; axis < affine->shape.rank; axis++)
        if (!dim_is(affine->steps[axis], 0))
            return false;
    return true;
}

static Dim get_extremum(const AffineIndices *affine, bool is_maximum)
{
    Dim sum = affine->offset, zero = dim_from_int(0);
    for (int axis = 0; axis < affine->shape.rank; axis++) {
        Dim step = affine->steps[axis], last = dim_sub(affine->shape.dims[axis], dim_from_int(1));
        bool is_increasing = dim_is_less_equal(zero, step);
        if (!is_increasing && !dim_is_less_equal(step, zero))
            return DIM_UNKNOWN;
        if (is_increasing == is_maximum)
            sum = dim_add(sum, dim_mul(step, last));
    }
    return sum;
}

Dim affine_indices_get_min(const AffineIndices *affine)
{
    return get_extremum(affine, false);
}

Dim affine_indices_get_max(const AffineIndices *affine)
{
    return get_extremum(affine, true);
}

/* Fits an affine function over `shape` to the elements first, first + spacing, ... of
 * `constant`. */
static bool fit_constant(Constant *constant, int64_t first, int64_t spacing, const Shape *shape,
                         AffineIndices *affine)
{
    int64_t count = constant_get_count(constant) / spacing, stride = spacing;
    if (count == 0 || constant_get_count(constant) > MAX_CONSTANT_ELEMENTS)
        return false;
    *affine = make_uniform(shape, dim_from_int(constant_get_int(constant, first)));
    for (int axis = shape->rank - 1; axis >= 0; stride *= shape->dims[axis--].offset)
        if (!dim_is(shape->dims[axis], 1))
            affine->steps[axis] =
                dim_sub(dim_from_int(constant_get_int(constant, first + stride)), affine->offset);
    /* Per axis: the current index, and the expected element with all later indices 0. */
    int64_t index[MAX_RANK] = {0};
    Dim row_start[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++)
        row_start[axis] = affine->offset;
    for (int64_t i = 1; i < count; i++) {
        /* The remaining elements probably fit too, and lazy reads of single elements are slow. */
        if (i == LAZY_READ_COUNT)
            constant_load(constant);
        int axis = shape->rank - 1;
        while (++index[axis] == shape->dims[axis].offset)
            index[axis--] = 0;
        Dim expected = dim_add(row_start[axis], affine->steps[axis]);
        if (!dim_is(expected, constant_get_int(constant, first + i * spacing)))
            return false;
        while (axis < shape->rank)
            row_start[axis++] = expected;
    }
    return true;
}

/* An axis with a non-zero step must provably have the full dimension; otherwise it might be 1 and
 * be repeated. */
static bool broadcast_affine(AffineIndices *affine, const Shape *shape)
{
    AffineIndices result = make_uniform(shape, affine->offset);
    int added = shape->rank - affine->shape.rank;
    for (int axis = 0; axis < affine->shape.rank; axis++) {
        if (!dim_is(affine->steps[axis], 0) &&
            !dim_is_equal(affine->shape.dims[axis], shape->dims[added + axis]))
            return false;
        result.steps[added + axis] = affine->steps[axis];
    }
    *affine = result;
    return true;
}

static bool reshape_affine_indices(AffineIndices *affine, const Shape *shape)
{
    AffineIndices reshaped = make_uniform(shape, affine->offset);
    if (!is_uniform(affine)) {
        if (!has_same_non_unit_dims(&affine->shape, shape))
            return false;
        AxisSet targets = get_non_unit_axes(shape);
        FOR_AXES (axis, get_non_unit_axes(&affine->shape)) {
            reshaped.steps[axes_find_next(targets, 0)] = affine->steps[axis];
            targets &= targets - 1;
        }
    }
    *affine = reshaped;
    return true;
}

/* Computes affine = affine op other for add, sub, and mul with one uniform operand. */
static bool combine_affine(OpId op, AffineIndices *affine, AffineIndices other)
{
    if (op == OP_MUL && !is_uniform(&other)) {
        if (!is_uniform(affine))
            return false;
        AffineIndices factor = *affine;
        *affine = other;
        other = factor;
    }
    Dim (*combine)(Dim, Dim) = op == OP_ADD ? dim_add : op == OP_SUB ? dim_sub : dim_mul;
    for (int axis = 0; axis < affine->shape.rank; axis++)
        affine->steps[axis] =
            combine(affine->steps[axis], op == OP_MUL ? other.offset : other.steps[axis]);
    affine->offset = combine(affine->offset, other.offset);
    return true;
}

static bool match_affine_value(const Value *value, AffineIndices *affine, int *visits_left);

static bool match_affine_slice(const Value *value, AffineIndices *affine, int *visits_left)
{
    AxisSlice slice;
    const Value *x = match_axis_slice(value, &slice);
    if (!x || !match_affine_value(x, affine, visits_left))
        return false;
    affine->offset = dim_add(affine->offset, dim_mul(affine->steps[slice.axis], slice.start));
    affine->shape.dims[slice.axis] =
        slice.drops_axis ? dim_from_int(1) : get_dim(value, slice.axis);
    return reshape_affine_indices(affine, value->shape);
}

static bool match_affine_result(const Node *node, const Value *result, AffineIndices *affine,
                                int *visits_left)
{
    const Shape *shape = result->shape;
    if (has_trait(node, RESHAPES))
        return match_affine_value(node->in[0], affine, visits_left) &&
               reshape_affine_indices(affine, shape);
    AffineIndices other;
    switch (node->op->id) {
    case OP_RANGE:
        if (!node->in[0]->symbolic_data || !node->in[2]->symbolic_data)
            return false;
        *affine =
            (AffineIndices){*shape, *node->in[0]->symbolic_data, {*node->in[2]->symbolic_data}};
        return true;
    case OP_CAST:
    case OP_EXPAND:
        return match_affine_value(node->in[0], affine, visits_left) &&
               broadcast_affine(affine, shape);
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
        return match_affine_value(node->in[0], affine, visits_left) &&
               broadcast_affine(affine, shape) &&
               match_affine_value(node->in[1], &other, visits_left) &&
               broadcast_affine(&other, shape) && combine_affine(node->op->id, affine, other);
    default:
        return match_affine_slice(result, affine, visits_left);
    }
}

static bool is_in_type_range(const AffineIndices *affine, ElemType elem)
{
    return dim_get_lower_bound(affine_indices_get_min(affine)) > elem_get_min(elem) &&
           dim_get_upper_bound(affine_indices_get_max(affine)) < elem_get_max(elem);
}

static bool match_affine_value(const Value *value, AffineIndices *affine, int *visits_left)
{
    if ((value->elem != ELEM_I32 && value->elem != ELEM_I64) || --*visits_left < 0)
        return false;
    if (value->constant)
        return fit_constant(value->constant, 0, 1, value->shape, affine);
    const Node *node = get_rewritable_producer(value);
    if (value->symbolic_data && dim_is(shape_get_count(value->shape), 1))
        *affine = make_uniform(value->shape, *value->symbolic_data);
    else if (!node || !match_affine_result(node, value, affine, visits_left))
        return false;
    FOR_AXES (axis, shape_get_unit_axes(value->shape))
        affine->steps[axis] = dim_from_int(0);
    return is_in_type_range(affine, value->elem);
}

bool match_affine_indices(const Value *value, AffineIndices *affine)
{
    return match_affine_value(value, affine, &(int){MAX_VISITS});
}

/* Matches indices[..., column], where `indices` is a constant, a stack or a concat. */
static bool match_column(const Value *indices, int64_t column, AffineIndices *affine)
{
    int last = get_rank(indices) - 1;
    Shape rows = shape_remove_axes(indices->shape, AXIS(last));
    const Node *stack = match_producer(indices, OP_STACK),
               *concat = match_producer(indices, OP_CONCAT);
    if (stack && stack->attrs->axis == last)
        return match_affine_indices(stack->in[column], affine) && broadcast_affine(affine, &rows);
    for (int i = 0; concat && concat->attrs->axis == last; i++) {
        indices = concat->in[i];
        Dim width = get_dim(indices, last);
        if (!dim_is_const(width))
            return false;
        if (column < width.offset)
            break;
        column -= width.offset;
    }
    Shape column_shape = shape_remove_axes(indices->shape, AXIS(last));
    int64_t width = get_dim(indices, last).offset;
    bool found = indices->constant
                     ? fit_constant(indices->constant, column, width, &column_shape, affine)
                     : width == 1 && match_affine_indices(indices, affine) &&
                           reshape_affine_indices(affine, &column_shape);
    return found && broadcast_affine(affine, &rows);
}

bool match_slice_coordinates(const Value *x, const Value *indices, SliceSpec *spec)
{
    int last = get_rank(indices) - 1;
    if (!dim_is_const(get_dim(indices, last)))
        return false;
    spec->axes = 0;
    /* Each non-unit leading axis of `indices` must be enumerated by one column, in order. */
    AxisSet unmatched_axes = get_non_unit_axes(indices->shape) & ~AXIS(last);
    for (int column = 0; column < get_dim(indices, last).offset; column++) {
        AffineIndices affine;
        if (!match_column(indices, column, &affine))
            return false;
        Dim count = dim_from_int(1), start = affine.offset;
        int axis = axes_find_next(unmatched_axes, 0);
        if (unmatched_axes && dim_is(affine.steps[axis], 1)) {
            count = affine.shape.dims[axis];
            affine.steps[axis] = dim_from_int(0);
            unmatched_axes &= ~AXIS(axis);
        }
        if (dim_get_upper_bound(dim_add(start, count)) <= 0)
            start = dim_add(start, get_dim(x, column));
        if (!is_uniform(&affine) || dim_get_lower_bound(start) < 0)
            return false;
        slice_spec_set(spec, (AxisSlice){column, start, dim_add(start, count), dim_from_int(1)});
    }
    return !unmatched_axes;
}
