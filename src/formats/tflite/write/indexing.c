/* Lowering of the ops that slice, index and generate. */
#include "formats/tflite/write/lower.h"
#include "ops/data_movement.h"
#include "ops/slice_spec.h"

/* Slices */

/* STRIDED_SLICE's operands and masks, with an entry per axis. */
typedef struct StridedSlice {
    int count;
    int64_t begin[MAX_RANK], end[MAX_RANK], step[MAX_RANK];
    AxisSet begin_mask, end_mask, shrink_mask, new_axis_mask;
} StridedSlice;

/* The most entries that every version of the kernel takes once axes are added. */
enum { MAX_SLICE_ENTRIES = 5 };

/* Static dims give non-negative indices, which all kernels interpret in the same way. */
static void set_axis_bounds(StridedSlice *bounds, int axis, Dim size, int64_t start, int64_t end,
                            int64_t step)
{
    if (dim_is(size, 0))
        return;
    AxisSlice slice = axis_slice_from_ints(axis, start, end, step);
    Dim first, length = axis_slice_resolve(&slice, size, &first);
    if (dim_is_const(first) && dim_is_const(length)) {
        int64_t count = length.offset;
        /* XNNPACK treats an empty forward slice as the whole axis, but does not run backward
         * slices. */
        step = count > 1 ? step : count ? 1 : -1;
        start = count ? first.offset : 0;
        end = count ? start + (count - 1) * step + (step > 0 ? 1 : -1) : 0;
        end = end < 0 ? INT64_MIN : end;
    }
    bounds->begin_mask &= ~AXIS(axis);
    if (step > 0 ? end < INT32_MAX : end > -INT32_MAX)
        bounds->end_mask &= ~AXIS(axis);
    bounds->begin[axis] = start;
    bounds->end[axis] = axes_has(bounds->end_mask, axis) ? 0 : end;
    bounds->step[axis] = step;
}

static bool get_constant_bounds(const Node *slice, StridedSlice *bounds)
{
    int64_t starts[MAX_RANK], ends[MAX_RANK], steps[MAX_RANK];
    if (value_get_ints(slice->in[1], starts, MAX_RANK) < 0 ||
        value_get_ints(slice->in[2], ends, MAX_RANK) < 0 ||
        value_get_ints(slice->in[3], steps, MAX_RANK) < 0)
        return false;
    int rank = get_rank(slice->in[0]);
    *bounds = (StridedSlice){rank, .begin_mask = axes_from_range(0, rank),
                             .end_mask = axes_from_range(0, rank)};
    for (int axis = 0, i = 0; axis < rank; axis++) {
        bounds->step[axis] = 1;
        if (axes_has(slice->attrs->axes, axis)) {
            set_axis_bounds(bounds, axis, get_dim(slice->in[0], axis), starts[i], ends[i],
                            steps[i]);
            i++;
        }
    }
    return true;
}

/* SLICE does not clamp, so each range must provably fit its axis or extend to the end. */
static bool is_unit_stride_slice(const Node *slice, const StridedSlice *bounds)
{
    for (int axis = 0; axis < bounds->count; axis++) {
        Dim size = get_dim(slice->in[0], axis), length = get_dim(slice->out[0], axis);
        Dim begin = dim_from_int(bounds->begin[axis]);
        bool inside = dim_is_const(length)
                          ? dim_is_less_equal(dim_add(begin, length), size)
                          : axes_has(bounds->end_mask, axis) && dim_is_less_equal(begin, size);
        if (bounds->step[axis] != 1 || begin.offset < 0 || !inside)
            return false;
    }
    return true;
}

/* With a negative step and a start before the axis, the kernel returns nothing instead of element
 * 0. */
static bool may_start_before_axis(const Node *slice)
{
    const Value *starts = slice->in[1], *steps = slice->in[3];
    int i = 0;
    FOR_AXES (axis, slice->attrs->axes) {
        Dim start = get_entry(starts, i), size = get_dim(slice->in[0], axis);
        bool is_inside =
            dim_is_less_equal(dim_sub(dim_from_int(0), start), dim_max(size, dim_from_int(1)));
        if (dim_get_lower_bound(get_entry(steps, i++)) < 0 && !is_inside &&
            infer_bounds(starts).low < -1)
            return true;
    }
    return false;
}

/* Delegates prefer SLICE. They do not run integer slices, for which onert lacks SLICE. */
static BuiltinChoice choose_slice(const Node *node)
{
    ElemType elem = node->in[0]->elem;
    StridedSlice bounds;
    if (may_start_before_axis(node))
        return (BuiltinChoice){TFL_STRIDED_SLICE,
                               "with a negative step, the start must not be below -dim"};
    if (get_constant_bounds(node, &bounds)) {
        bool block = elem != ELEM_I32 && elem != ELEM_I64 && is_unit_stride_slice(node, &bounds);
        return (BuiltinChoice){block ? TFL_SLICE : TFL_STRIDED_SLICE};
    }
    return choose_if(is_constant(node->in[3]) ||
                         node->attrs->axes == axes_from_range(0, get_rank(node->in[0])),
                     TFL_STRIDED_SLICE, "non-constant steps require `axes` to contain every axis");
}

static void set_bounds(PendingOperator *pending, const StridedSlice *bounds)
{
    pending->in[1] = make_i32_vector(pending->b, bounds->begin, bounds->count);
    pending->in[2] = make_i32_vector(pending->b, bounds->end, bounds->count);
    pending->in[3] = make_i32_vector(pending->b, bounds->step, bounds->count);
    set_option(&pending->op, OPTION_BEGIN_MASK, bounds->begin_mask);
    set_option(&pending->op, OPTION_END_MASK, bounds->end_mask);
    set_option(&pending->op, OPTION_SHRINK_MASK, bounds->shrink_mask);
    set_option(&pending->op, OPTION_NEW_AXIS_MASK, bounds->new_axis_mask);
}

/* A bound may be far outside its axis, and must not wrap around when it is narrowed. */
static Value *narrow_bound(Builder *b, Value *bound)
{
    const Node *cast = match_producer(bound, OP_CAST);
    bool fits = bound->elem == ELEM_I32 || (cast && cast->in[0]->elem == ELEM_I32);
    if (!fits && bound->symbolic_data) {
        fits = true;
        for (int64_t i = 0; i < get_dim(bound, 0).offset; i++)
            fits &= dim_fits_int32(bound->symbolic_data[i]);
    }
    if (!fits) {
        bound = BUILD(b, OP_MIN, bound, build_int(b, bound->elem, INT32_MAX));
        bound = BUILD(b, OP_MAX, bound, build_int(b, bound->elem, -INT32_MAX));
    }
    return cast_to_i32(b, bound);
}

/* Returns `bound` with one entry per axis. The masks disable the entries of the unsliced axes. */
static Value *expand_bound_to_rank(Builder *b, const Node *slice, Value *bound)
{
    int rank = get_rank(slice->in[0]);
    int64_t numbers[MAX_RANK], entries[MAX_RANK];
    bool known = value_get_ints(bound, numbers, MAX_RANK) >= 0;
    for (int axis = 0, i = 0; axis < rank; axis++) {
        if (axes_has(slice->attrs->axes, axis))
            entries[axis] = known ? numbers[i++] : i++;
        else
            entries[axis] = known ? 1 : 0;
    }
    if (known)
        return make_i32_vector(b, entries, rank);
    bound = narrow_bound(b, bound);
    return slice->attrs->axes == axes_from_range(0, rank)
               ? bound
               : BUILD(b, OP_GATHER, bound, make_i32_vector(b, entries, rank));
}

static void fill_slice(PendingOperator *pending)
{
    const Node *node = pending->node;
    StridedSlice bounds;
    if (!get_constant_bounds(node, &bounds)) {
        AxisSet unsliced = axes_from_range(0, get_rank(node->in[0])) & ~node->attrs->axes;
        for (int i = 1; i < node->in_count; i++)
            pending->in[i] = expand_bound_to_rank(pending->b, node, node->in[i]);
        set_option(&pending->op, OPTION_BEGIN_MASK, unsliced);
        set_option(&pending->op, OPTION_END_MASK, unsliced);
        return;
    }
    if (pending->op.builtin->id == TFL_SLICE) {
        for (int axis = 0; axis < bounds.count; axis++) {
            Dim length = get_dim(node->out[0], axis);
            bounds.end[axis] = dim_is_const(length) ? length.offset : -1;
        }
        pending->in_count = 3;
    }
    set_bounds(pending, &bounds);
}

static void append_entry(StridedSlice *to, const StridedSlice *from, int axis)
{
    int at = to->count++;
    to->begin[at] = from->begin[axis];
    to->end[at] = from->end[axis];
    to->step[at] = from->step[axis];
    to->begin_mask |= axes_has(from->begin_mask, axis) ? AXIS(at) : 0;
    to->end_mask |= axes_has(from->end_mask, axis) ? AXIS(at) : 0;
}

static void append_shrunk_axis(StridedSlice *to, int64_t index)
{
    to->shrink_mask |= AXIS(to->count);
    append_entry(to, &(StridedSlice){.begin = {index}, .end = {index + 1}, .step = {1}}, 0);
}

Value *lower_reshaped_slice(Builder *b, const Node *slice, Value *result, bool may_add_axes)
{
    const Shape *part = slice->out[0]->shape, *shape = result->shape;
    StridedSlice original, bounds = {0};
    if (!get_constant_bounds(slice, &original) || shape->rank == RANK_UNKNOWN ||
        !get_kernel_version(&builtins[TFL_STRIDED_SLICE], result->elem, false))
        return NULL;
    for (int axis = 0, to = 0; axis < part->rank || to < shape->rank;) {
        bool both = axis < part->rank && to < shape->rank;
        if (bounds.count == MAX_SLICE_ENTRIES)
            return NULL;
        if (both && dim_is_equal(part->dims[axis], shape->dims[to])) {
            append_entry(&bounds, &original, axis++);
            to++;
        } else if (axis < part->rank && dim_is(part->dims[axis], 1) && original.step[axis] == 1) {
            append_shrunk_axis(&bounds, original.begin[axis++]);
        } else if (to < shape->rank && dim_is(shape->dims[to], 1) && may_add_axes) {
            bounds.new_axis_mask |= AXIS(bounds.count);
            bounds.step[bounds.count++] = 1;
            to++;
        } else {
            return NULL;
        }
    }
    PendingOperator pending = {b, slice, operator_new(TFL_STRIDED_SLICE)};
    set_operands(&pending, slice->in, slice->in_count);
    set_bounds(&pending, &bounds);
    return emit_operator(&pending, &result, 1)->out[0];
}

/* Indexing */

static BuiltinChoice choose_indexed(const Node *node)
{
    BuiltinId id = get_direct_builtin(node->op->id);
    ElemType indices = node->in[is_op(node, OP_ONE_HOT) ? 0 : 1]->elem;
    if (indices != ELEM_I32 && indices != ELEM_I64)
        return (BuiltinChoice){id, "the indices must be i32 or i64"};
    if (is_op(node, OP_GATHER_ND) && node->attrs->batch_dims)
        return (BuiltinChoice){id, "GATHER_ND requires batch_dims 0"};
    return choose_if(!node->attrs->wraps, id, "the kernel does not support negative indices");
}

static void fill_gather(PendingOperator *pending)
{
    const Node *cast = match_producer(pending->in[1], OP_CAST);
    if (is_constant(pending->in[1]) || (cast && cast->in[0]->elem == ELEM_I32))
        pending->in[1] = cast_to_i32(pending->b, pending->in[1]);
    set_option(&pending->op, OPTION_AXIS, pending->node->attrs->axis);
    set_option(&pending->op, OPTION_BATCH_DIMS, pending->node->attrs->batch_dims);
}

static bool replaces_one_slice(const Node *scatter)
{
    const Value *indices = scatter->in[1];
    Dim depth = get_dim(indices, get_rank(indices) - 1);
    return scatter->attrs->combine == COMBINE_REPLACE && dim_is_const(depth) && depth.offset > 0 &&
           dim_is_equal(shape_get_count(indices->shape), depth);
}

static BuiltinChoice choose_scatter(const Node *node)
{
    if (replaces_one_slice(node))
        return (BuiltinChoice){TFL_DYNAMIC_UPDATE_SLICE, choose_indexed(node).reason};
    const Node *expand = match_producer(node->in[0], OP_EXPAND);
    if (node->attrs->combine != COMBINE_ADD || !is_number(expand ? expand->in[0] : node->in[0], 0))
        return (BuiltinChoice){TFL_SCATTER_ND,
                               "SCATTER_ND supports only addition into a tensor of zeros"};
    return choose_indexed(node);
}

/* DYNAMIC_UPDATE_SLICE takes an update of x's rank, and a start along every axis. */
static void fill_update(PendingOperator *pending)
{
    Builder *b = pending->b;
    Value *x = pending->in[0], *start = cast_to_i32(b, pending->in[1]), *update = pending->in[2];
    int rank = get_rank(x), depth = (int)shape_get_count(start->shape).offset;
    if (get_rank(update) > rank)
        update = build_squeeze(b, update, axes_from_range(0, get_rank(update) - rank));
    update = build_to_rank(b, update, rank);
    start = fold_reshape(b, start, SHAPE(dim_from_int(depth)));
    if (depth < rank) {
        Value *zeros = make_i32_vector(b, (int64_t[MAX_RANK]){0}, rank - depth);
        start = build_concat(b, OPERANDS(start, zeros), 0);
    }
    set_operands(pending, OPERANDS(x, update, start));
}

static void fill_scatter(PendingOperator *pending)
{
    if (pending->op.builtin->id == TFL_DYNAMIC_UPDATE_SLICE) {
        fill_update(pending);
        return;
    }
    Builder *b = pending->b;
    Value *zeros = pending->in[0], *indices = cast_to_i32(b, pending->in[1]);
    const Node *expand = match_producer(zeros, OP_EXPAND);
    Value *sizes = expand ? build_expanded_shape(b, expand) : make_constant_shape(b, zeros->shape);
    set_operands(pending, OPERANDS(indices, pending->in[2], sizes));
}

static void fill_one_hot(PendingOperator *pending)
{
    Value **in = pending->in;
    set_operands(pending, OPERANDS(in[0], cast_to_i32(pending->b, in[1]), in[3], in[2]));
    set_option(&pending->op, OPTION_AXIS, pending->node->attrs->axis);
}

/* Generators */

static void fill_shape(PendingOperator *pending)
{
    set_option(&pending->op, OPTION_RESULT_TYPE,
               encode_tensor_type(FLAVOR_TFLITE, pending->node->attrs->elem));
}

static BuiltinChoice choose_non_zero(const Node *node)
{
    return choose_if(get_rank(node->in[0]) > 0, TFL_WHERE,
                     "WHERE requires an input of rank 1 or more");
}

static BuiltinChoice choose_random(const Node *node)
{
    return choose_if(node->attrs->elem == ELEM_F32, get_direct_builtin(node->op->id),
                     "the random operators support only f32 results");
}

static void fill_random(PendingOperator *pending)
{
    pending->in[0] = cast_to_i32(pending->b, pending->in[0]);
}

const OpLowering index_lowerings[OP_COUNT] = {
    [OP_SLICE] = {choose_slice, fill_slice},
    [OP_GATHER] = {choose_indexed, fill_gather},
    [OP_GATHER_ND] = {choose_indexed, fill_gather},
    [OP_SCATTER_ND] = {choose_scatter, fill_scatter},
    [OP_ONE_HOT] = {choose_indexed, fill_one_hot},
    [OP_SHAPE] = {.fill = fill_shape},
    [OP_RANGE] = {.build = lower_range},
    [OP_NON_ZERO] = {choose_non_zero},
    [OP_RANDOM_UNIFORM] = {choose_random, fill_random},
    [OP_RANDOM_NORMAL] = {choose_random, fill_random},
    [OP_NMS] = {choose_nms, .build = build_nms},
};
