#include "passes/simplify/axis_slice.h"

#include "passes/simplify/simplify.h"

/* Limits on the indices and the split results that are inspected. */
enum { MAX_INDICES = 1 << 16, MAX_PARTS = 256 };

bool match_progression(const Value *indices, int64_t *first, int64_t *step)
{
    int64_t count = is_constant(indices) ? constant_get_count(indices->constant) : 0;
    if (count < 1 || count > MAX_INDICES)
        return false;
    int64_t previous = *first = constant_get_int(indices->constant, 0);
    *step = 1;
    for (int64_t i = 1; i < count; i++) {
        int64_t index = constant_get_int(indices->constant, i), difference;
        if (__builtin_sub_overflow(index, previous, &difference) || difference < 1 ||
            (i > 1 && difference != *step))
            return false;
        *step = difference;
        previous = index;
    }
    return (*first < 0) == (previous < 0);
}

/* Returns the first index of a slice with a positive step, or DIM_UNKNOWN. */
static Dim resolve_start(Dim start, Dim size)
{
    if (dim_get_lower_bound(start) >= 0)
        return dim_min(start, size);
    return dim_get_upper_bound(start) < 0 ? dim_max(dim_add(start, size), dim_from_int(0))
                                          : DIM_UNKNOWN;
}

static bool match_slice_op(const Node *node, AxisSlice *slice)
{
    const Dim *starts = node->in[1]->symbolic_data;
    if (!starts || !is_number(node->in[3], 1))
        return false;
    int index = 0;
    slice->axis = NO_AXIS;
    FOR_AXES (axis, node->attrs->axes) {
        Dim start = starts[index++], size = get_dim(node->in[0], axis);
        if (dim_is_equal(size, get_dim(node->out[0], axis)))
            continue;
        if (slice->axis != NO_AXIS)
            return false;
        slice->axis = axis;
        slice->start = resolve_start(start, size);
    }
    return slice->axis != NO_AXIS;
}

static bool match_gather_op(const Node *gather, AxisSlice *slice)
{
    int64_t first, step;
    if (gather->attrs->batch_dims || get_rank(gather->in[1]) > 1 ||
        !match_progression(gather->in[1], &first, &step) || step != 1)
        return false;
    Dim size = get_dim(gather->in[0], slice->axis);
    slice->drops_axis = get_rank(gather->in[1]) == 0;
    slice->start = first < 0 ? dim_add(size, dim_from_int(first)) : dim_from_int(first);
    return true;
}

static bool match_split_op(const Node *split, int part, AxisSlice *slice)
{
    if (split->out_count > MAX_PARTS)
        return false;
    for (int i = 0; i < part; i++)
        slice->start = dim_add(slice->start, get_dim(split->out[i], slice->axis));
    return true;
}

static bool match_start(const Value *value, AxisSlice *slice)
{
    const Node *node = get_rewritable_producer(value);
    if (!node || !has_trait(node, MOVES_DATA))
        return false;
    *slice = (AxisSlice){.axis = node->attrs->axis, .step = dim_from_int(1)};
    switch (node->op->id) {
    case OP_SLICE:
        return match_slice_op(node, slice);
    case OP_GATHER:
        return match_gather_op(node, slice);
    case OP_SPLIT:
        return match_split_op(node, value->index, slice);
    case OP_UNSTACK:
        slice->start = dim_from_int(value->index);
        slice->drops_axis = true;
        return true;
    default:
        return false;
    }
}

Value *match_axis_slice(const Value *value, AxisSlice *slice)
{
    if (!match_start(value, slice))
        return NULL;
    Value *x = value->producer->in[0];
    slice->end =
        dim_add(slice->start, slice->drops_axis ? dim_from_int(1) : get_dim(value, slice->axis));
    /* An out-of-range gather fails at run time, so it must not be rewritten into a slice, which
     * clamps. */
    if (dim_is_unknown(slice->end) || dim_get_upper_bound(slice->start) < 0 ||
        dim_is_less_equal(dim_add(get_dim(x, slice->axis), dim_from_int(1)), slice->end))
        return NULL;
    return x;
}

Value *build_axis_slice(Builder *b, Value *x, const AxisSlice *slice)
{
    if (slice->drops_axis) {
        if (!dim_is_const(slice->start))
            return NULL;
        Value *index = build_int(b, ELEM_I64, slice->start.offset);
        return BUILD_WITH(b, OP_GATHER, ATTRS(.axis = slice->axis), x, index);
    }
    if (axis_slice_is_full(slice, x))
        return x;
    bool is_suffix = dim_is_equal(slice->end, get_dim(x, slice->axis));
    if (!dim_is_const(slice->start) || !(is_suffix || dim_is_const(slice->end)))
        return NULL;
    int64_t end = dim_is_const(slice->end) ? slice->end.offset : INT64_MAX;
    return build_slice(b, x, slice->axis, slice->start.offset, end);
}
