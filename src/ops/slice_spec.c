#include "ops/slice_spec.h"

#include "ops/data_movement.h"

AxisSlice axis_slice_from_node(const Node *node, int axis, int index)
{
    return (AxisSlice){axis, get_entry(node->in[1], index), get_entry(node->in[2], index),
                       get_entry(node->in[3], index)};
}

/* A bound as a position that may lie outside the axis. */
typedef struct Position {
    Dim at;
    bool from_end; /* If set, at < size; otherwise at >= 0. */
} Position;

static Position resolve_position(Dim bound, Dim size)
{
    int64_t limit = dim_is_const(size) ? size.offset + 1 : MAX_DYNAMIC_DIM;
    if (dim_is_const(bound) && bound.offset >= limit)
        return (Position){size, false};
    if (dim_is_const(bound) && bound.offset <= -limit)
        return (Position){dim_from_int(-1), true};
    if (dim_is_equal(bound, size) || dim_get_lower_bound(bound) >= 0)
        return (Position){bound, false};
    return (Position){dim_get_upper_bound(bound) < 0 ? dim_add(size, bound) : DIM_UNKNOWN, true};
}

/* Returns the length of [low, high) within the axis. Subtracting before clamping gives x[1:] and
 * x[:-1] the same expression. */
static Dim compute_overlap(Position low, Position high, Dim size)
{
    Dim length = dim_sub(high.at, low.at);
    if (!high.from_end)
        length = dim_min(length, dim_sub(size, low.at));
    if (low.from_end)
        length = dim_min(length, high.from_end ? high.at : dim_min(high.at, size));
    return dim_is_equal(length, size) ? size : dim_max(length, dim_from_int(0));
}

Dim axis_slice_resolve(const AxisSlice *slice, Dim size, Dim *first)
{
    Dim zero = dim_from_int(0), one = dim_from_int(1), step = slice->step;
    if (dim_is_const(step))
        step.offset = MAX(MIN(step.offset, MAX_ELEMENT_COUNT), -MAX_ELEMENT_COUNT);
    Position from = resolve_position(slice->start, size), to = resolve_position(slice->end, size);
    if (from.from_end && dim_get_upper_bound(step) < 0)
        from = (Position){dim_max(from.at, zero), false};

    if (dim_get_lower_bound(step) >= 0) {
        *first = from.from_end ? dim_max(from.at, zero) : from.at;
        return dim_ceil_div(compute_overlap(from, to, size), step);
    }
    if (dim_get_upper_bound(step) >= 0)
        return *first = DIM_UNKNOWN;
    *first = dim_min(from.at, dim_sub(size, one));
    from.at = dim_add(from.at, one);
    to.at = dim_add(to.at, one);
    return dim_ceil_div(compute_overlap(to, from, size), dim_sub(zero, step));
}

/* Matching */

/* Returns whether `slice`, an entry of `node`, selects all of its axis in order. The result
 * dimension may be an opaque symbol from earlier bounds, so the count is also recomputed. */
static bool is_identity(const Node *node, const AxisSlice *slice)
{
    Dim size = get_dim(node->in[0], slice->axis), first;
    Dim count = axis_slice_resolve(slice, size, &first);
    return (dim_is_equal(size, get_dim(node->out[0], slice->axis)) || dim_is_equal(size, count)) &&
           (dim_get_lower_bound(slice->step) > 0 || dim_get_upper_bound(size) <= 1);
}

bool slice_spec_match(const Node *node, SliceSpec *spec)
{
    bool is_global = true;
    int index = 0;
    spec->axes = 0;
    FOR_AXES (axis, node->attrs->axes) {
        AxisSlice slice = axis_slice_from_node(node, axis, index++);
        if (is_identity(node, &slice))
            continue;
        slice_spec_set(spec, slice);
        is_global &=
            dim_is_global(slice.start) && dim_is_global(slice.end) && dim_is_global(slice.step);
    }
    return is_global;
}

/* Composition */

static Dim get_direction(Dim step)
{
    return dim_from_int(step.offset < 0 ? -1 : 1);
}

/* Returns the index that element `position` of the normalized `slice` has in the operand. */
static Dim get_operand_index(const AxisSlice *slice, Dim position)
{
    return dim_add(dim_mul(position, slice->step), slice->start);
}

AxisSlice axis_slice_compose(const AxisSlice *inner, const AxisSlice *outer)
{
    Dim step = dim_mul(inner->step, outer->step);
    Dim last = get_operand_index(inner, dim_sub(outer->end, get_direction(outer->step)));
    return (AxisSlice){outer->axis, get_operand_index(inner, outer->start),
                       dim_add(last, get_direction(step)), step, outer->drops_axis};
}

/* Normalizes `slice` for an axis of `*size`, and replaces `*size` by the result dimension. Returns
 * false if the axis is dynamic or the result is empty. */
static bool normalize_slice(AxisSlice *slice, Dim *size)
{
    if (!dim_is_const(*size))
        return false;
    Dim first;
    *size = axis_slice_resolve(slice, *size, &first);
    slice->start = first;
    slice->end = dim_add(get_operand_index(slice, dim_sub(*size, dim_from_int(1))),
                         get_direction(slice->step));
    return size->offset > 0;
}

/* Composes two slices without knowing the dimension, which is possible for most bounds if both have
 * step 1 and a non-negative start. */
static bool compose_unnormalized(AxisSlice *inner, const AxisSlice *outer)
{
    int64_t offset = inner->start.offset, start = outer->start.offset;
    int64_t inner_end = inner->end.offset, end = outer->end.offset;
    if (!dim_is(inner->step, 1) || !dim_is(outer->step, 1) || offset < 0 || start < 0 ||
        offset >= MAX_DYNAMIC_DIM || start >= MAX_DYNAMIC_DIM)
        return false;
    if (end >= MAX_DYNAMIC_DIM)
        end = inner_end;
    else if (end >= 0 && inner_end >= 0)
        end = MIN(inner_end, offset + end);
    else if (end < 0 && inner_end < 0 && end > INT32_MIN && inner_end > INT32_MIN)
        end += inner_end;
    else if (end >= 0 || inner_end < MAX_DYNAMIC_DIM)
        return false;
    *inner = axis_slice_from_ints(inner->axis, offset + start, end, 1);
    return true;
}

static bool compose_on_axis(AxisSlice *inner, const AxisSlice *outer, Dim size)
{
    AxisSlice first = *inner, second = *outer;
    if (!normalize_slice(&first, &size) || !normalize_slice(&second, &size))
        return compose_unnormalized(inner, outer);
    *inner = axis_slice_compose(&first, &second);
    /* The op would count an end of -1 from the back. */
    if (dim_is(inner->end, -1))
        inner->end = dim_from_int(INT64_MIN);
    return dim_is_const(inner->step);
}

bool slice_spec_compose(SliceSpec *inner, const SliceSpec *outer, const Shape *shape)
{
    FOR_AXES (axis, outer->axes) {
        if (!axes_has(inner->axes, axis))
            slice_spec_set(inner, outer->at[axis]);
        else if (!compose_on_axis(&inner->at[axis], &outer->at[axis], shape->dims[axis]))
            return false;
    }
    return true;
}

/* Building */

Value *slice_spec_build(Builder *b, Value *x, const SliceSpec *spec)
{
    if (!spec->axes)
        return x;
    Dim parameters[3][MAX_RANK];
    int count = 0;
    FOR_AXES (axis, spec->axes) {
        parameters[0][count] = spec->at[axis].start;
        parameters[1][count] = spec->at[axis].end;
        parameters[2][count++] = spec->at[axis].step;
    }
    Value *operands[4] = {x};
    for (int i = 0; i < 3; i++)
        operands[i + 1] = build_dims(b, parameters[i], count, NULL);
    return build_op(b, OP_SLICE, ATTRS(.axes = spec->axes), operands, 4);
}
