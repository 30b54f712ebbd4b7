#include "ops/build_slices.h"

#include "ops/data_movement.h"
#include "ops/formula.h"

/* One bound of a slice along one axis: a number, or else a vector of one element. */
typedef struct Bound {
    int64_t number;
    Value *computed;
} Bound;

typedef struct Slicing {
    AxisSet axes;
    int count;
    Bound starts[MAX_RANK], ends[MAX_RANK], steps[MAX_RANK];
} Slicing;

static Bound get_bound(Builder *b, Value *vector, int index)
{
    Dim known = get_entry(vector, index);
    if (dim_is_const(known))
        return (Bound){known.offset};
    return (Bound){.computed =
                       build_slice(b, build_cast(b, vector, ELEM_I64), 0, index, index + 1)};
}

static bool is_bound_equal(Bound bound, int64_t number)
{
    return !bound.computed && bound.number == number;
}

static Value *build_bound(Builder *b, Bound bound)
{
    return bound.computed ? bound.computed : build_ints(b, INTS(bound.number));
}

static Value *build_bound_vector(Builder *b, const Bound *bounds, int count)
{
    int64_t numbers[MAX_RANK];
    bool computed = false;
    for (int i = 0; i < count; i++) {
        numbers[i] = bounds[i].number;
        computed |= bounds[i].computed != NULL;
    }
    if (!computed)
        return build_ints(b, (Ints){numbers, count});
    Value *parts[MAX_RANK];
    for (int i = 0; i < count; i++)
        parts[i] = build_bound(b, bounds[i]);
    return build_concat(b, parts, count, 0);
}

/* Axes come in ascending order. */
static void slice_axis(Slicing *slicing, int axis, Bound start, Bound end, Bound step)
{
    if (is_bound_equal(start, 0) && is_bound_equal(end, INT64_MAX) && is_bound_equal(step, 1))
        return;
    slicing->axes |= AXIS(axis);
    slicing->starts[slicing->count] = start;
    slicing->ends[slicing->count] = end;
    slicing->steps[slicing->count++] = step;
}

static Value *apply_slicing(Builder *b, Value *x, const Slicing *slicing)
{
    if (!slicing->count)
        return x;
    Value *starts = build_bound_vector(b, slicing->starts, slicing->count);
    Value *ends = build_bound_vector(b, slicing->ends, slicing->count);
    Value *steps = build_bound_vector(b, slicing->steps, slicing->count);
    return BUILD_WITH(b, OP_SLICE, ATTRS(.axes = slicing->axes), x, starts, ends, steps);
}

static int get_vector_length(Builder *b, const Value *vector, const char *description)
{
    REQUIRE(b->cx, get_rank(vector) == 1 && elem_is_integer(vector->elem),
            "%s must be a vector of integers, got %s%s", description, elem_info[vector->elem].name,
            shape_format(b->model->arena, vector->shape));
    if (!dim_is_const(get_dim(vector, 0)) || get_dim(vector, 0).offset > 2 * MAX_RANK)
        fail(b->cx, NF_UNSUPPORTED, "%s must have a static length of at most %d, got shape %s",
             description, 2 * MAX_RANK, shape_format(b->model->arena, vector->shape));
    return (int)get_dim(vector, 0).offset;
}

static void require_vector_length(Builder *b, const Value *vector, int expected,
                                  const char *description)
{
    int length = get_vector_length(b, vector, description);
    REQUIRE(b->cx, length == expected, "%s must have %d entries, got %d", description, expected,
            length);
}

static Bound compute_end(Builder *b, Bound start, Bound size)
{
    int64_t sum;
    if (is_bound_equal(size, -1))
        return (Bound){INT64_MAX};
    if (!start.computed && !size.computed &&
        !__builtin_add_overflow(start.number, size.number, &sum))
        return (Bound){sum};
    Value *from = build_bound(b, start), *length = build_bound(b, size);
    Value *end = BUILD(b, OP_ADD, from, length);
    if (dim_get_lower_bound(get_entry(length, 0)) < 0)
        end = BUILD(b, OP_SELECT, BUILD(b, OP_LESS, length, build_int(b, ELEM_I64, 0)),
                    build_int(b, ELEM_I64, MAX_DYNAMIC_DIM), end);
    return (Bound){.computed = end};
}

Value *build_slice_by_size(Builder *b, Value *x, Value *starts, Value *sizes)
{
    require_vector_length(b, starts, get_rank(x), "starts");
    require_vector_length(b, sizes, get_rank(x), "sizes");
    Slicing slicing = {0};
    for (int axis = 0; axis < get_rank(x); axis++) {
        Bound start = get_bound(b, starts, axis);
        slice_axis(&slicing, axis, start, compute_end(b, start, get_bound(b, sizes, axis)),
                   (Bound){1});
    }
    return apply_slicing(b, x, &slicing);
}

typedef struct Indexing {
    Builder *b;
    Value *x;
    Subscript subscript;
    Slicing slicing;
    AxisSet dropped, added;            /* Axes of the operand, and of the result. */
    Value *computed_indices[MAX_RANK]; /* Per axis, a single index that is computed. */
} Indexing;

static void add_single_index(Indexing *indexing, int entry, int axis)
{
    const Subscript *subscript = &indexing->subscript;
    bool is_masked = subscript->masks_single_index && subscript->no_start >> entry & 1;
    Bound at = is_masked ? (Bound){0} : get_bound(indexing->b, subscript->starts, entry);
    indexing->computed_indices[axis] = at.computed;
    if (at.computed)
        return;
    indexing->dropped |= AXIS(axis);
    Bound end = {at.number == -1 || at.number == INT64_MAX ? INT64_MAX : at.number + 1};
    slice_axis(&indexing->slicing, axis, at, end, (Bound){1});
}

/* With a negative step, a start before the axis selects nothing here. In the core op it selects the
 * first element, unless the slice also ends there. */
static Bound clamp_backward_end(Builder *b, Value *x, int axis, Bound start, Bound end)
{
    Dim size = get_dim(x, axis);
    Dim first = start.computed ? get_entry(start.computed, 0)
                               : dim_from_int(MAX(start.number, -MAX_DYNAMIC_DIM));
    Dim distance = dim_sub(dim_from_int(0), first);
    if (dim_is_less_equal(distance, dim_from_int(1)) || dim_is_less_equal(distance, size))
        return end;
    if (dim_is_less_equal(dim_add(size, dim_from_int(1)), distance))
        return (Bound){0};
    Value *zero = build_ints(b, INTS(0));
    Value *sizes = BUILD_WITH(b, OP_SHAPE, ATTRS(.elem = ELEM_I64), x);
    Value *position =
        BUILD(b, OP_ADD, build_slice(b, sizes, 0, axis, axis + 1), build_bound(b, start));
    end.number = MAX(end.number, -MAX_DYNAMIC_DIM);
    return (Bound){.computed = BUILD(b, OP_SELECT, BUILD(b, OP_LESS, position, zero), zero,
                                     build_bound(b, end))};
}

/* Adds `offset` to the index that `start` has once it is counted from the front and clamped. */
static Bound resolve_relative_end(Builder *b, Value *x, int axis, Bound start, Bound offset,
                                  bool backwards)
{
    Dim size = get_dim(x, axis);
    if (dim_is_const(size) && !start.computed && !offset.computed) {
        int64_t first = start.number < 0 ? start.number + size.offset : start.number;
        first = MIN(MAX(first, -backwards), size.offset - backwards);
        return (Bound){first + MIN(offset.number, MAX_DYNAMIC_DIM)};
    }
    Value *length = build_dims(b, &size, 1, x), *from = build_bound(b, start);
    Value *lowest = build_ints(b, INTS(-backwards));
    Value *first = FORMULA(b, "i, n, lowest: min(max(select(i < 0, i + n, i), lowest), n + lowest)",
                           from, length, lowest);
    return (Bound){.computed = BUILD(b, OP_ADD, first, build_bound(b, offset))};
}

static void add_index_range(Indexing *indexing, int entry, int axis)
{
    Builder *b = indexing->b;
    const Subscript *subscript = &indexing->subscript;
    bool no_start = subscript->no_start >> entry & 1, no_end = subscript->no_end >> entry & 1;
    Bound step = get_bound(b, subscript->steps, entry);
    if (step.computed && (no_start || no_end || subscript->has_relative_ends) &&
        dim_get_lower_bound(get_entry(step.computed, 0)) < 0)
        fail(b->cx, NF_UNSUPPORTED,
             "the step of slice entry %d must have a known sign, because a bound is omitted or "
             "relative",
             entry);
    bool backwards = step.number < 0;
    Bound start = no_start ? (Bound){backwards ? -1 : 0} : get_bound(b, subscript->starts, entry);
    Bound end =
        no_end ? (Bound){backwards ? INT64_MIN : INT64_MAX} : get_bound(b, subscript->ends, entry);
    if (subscript->has_relative_ends && !no_end)
        end = resolve_relative_end(b, indexing->x, axis, start, end, backwards);
    if (backwards)
        end = clamp_backward_end(b, indexing->x, axis, start, end);
    slice_axis(&indexing->slicing, axis, start, end, step);
}

static void read_entries(Indexing *indexing, int entries, int rank)
{
    Context *cx = indexing->b->cx;
    const Subscript *subscript = &indexing->subscript;
    int spanned = rank - entries + __builtin_popcountll(subscript->ellipsis | subscript->new_axis);
    int ellipsis_count = __builtin_popcountll(subscript->ellipsis);
    REQUIRE(cx, ellipsis_count <= 1, "expected at most one ellipsis, got %d", ellipsis_count);
    REQUIRE(cx, spanned >= 0, "expected at most %d indices for an operand of rank %d, got %d", rank,
            rank, rank - spanned);
    for (int entry = 0, axis = 0, result_axis = 0; entry < entries; entry++) {
        if (subscript->ellipsis >> entry & 1) {
            axis += spanned;
            result_axis += spanned;
        } else if (subscript->new_axis >> entry & 1) {
            require_rank(cx, result_axis + 1);
            indexing->added |= AXIS(result_axis++);
        } else if (subscript->single >> entry & 1) {
            add_single_index(indexing, entry, axis++);
        } else {
            add_index_range(indexing, entry, axis++);
            result_axis++;
        }
    }
}

Value *build_subscript(Builder *b, Value *x, Subscript subscript)
{
    int entries = get_vector_length(b, subscript.steps, "steps"), rank = get_rank(x);
    require_vector_length(b, subscript.starts, entries, "starts");
    require_vector_length(b, subscript.ends, entries, "ends");
    subscript.ellipsis &= (UINT64_C(1) << entries) - 1;
    subscript.new_axis &= (UINT64_C(1) << entries) - 1;
    Indexing indexing = {b, x, subscript};
    read_entries(&indexing, entries, rank);

    Value *part = apply_slicing(b, x, &indexing.slicing);
    x = build_squeeze(b, part, indexing.dropped);
    for (int axis = rank; axis--;) {
        if (!indexing.computed_indices[axis])
            continue;
        Attrs attrs = {.axis = axes_count(axes_from_range(0, axis) & ~indexing.dropped),
                       .wraps = true};
        x = BUILD_WITH(b, OP_GATHER, &attrs, x,
                       build_squeeze(b, indexing.computed_indices[axis], AXIS(0)));
    }
    x = build_unsqueeze(b, x, indexing.added);
    /* Use one reshape for both, so that no rule merges the squeeze into the slice. */
    int dynamic = 0;
    for (int axis = 0; axis < get_rank(x); axis++)
        dynamic += !dim_is_const(get_dim(x, axis));
    bool only_reshapes = dynamic <= 1 && shape_is_global(x->shape) &&
                         dim_is_equal(shape_get_count(part->shape), shape_get_count(x->shape));
    return only_reshapes && indexing.dropped && indexing.added ? build_reshape(b, part, x->shape)
                                                               : x;
}

Value *build_reverse(Builder *b, Value *x, AxisSet axes)
{
    Slicing slicing = {0};
    FOR_AXES (axis, axes)
        slice_axis(&slicing, axis, (Bound){-1}, (Bound){INT64_MIN}, (Bound){-1});
    return apply_slicing(b, x, &slicing);
}

Value *build_rotation(Builder *b, Value *x, int axis, Value *first)
{
    Bound cut = get_bound(b, first, 0);
    Slicing tail = {0}, head = {0};
    slice_axis(&tail, axis, cut, (Bound){INT64_MAX}, (Bound){1});
    slice_axis(&head, axis, (Bound){0}, cut, (Bound){1});
    Value *front = apply_slicing(b, x, &tail);
    return BUILD_WITH(b, OP_CONCAT, ATTRS(.axis = axis), front, apply_slicing(b, x, &head));
}
