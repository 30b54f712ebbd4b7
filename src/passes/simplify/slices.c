/* Rules that remove full slices and compose slices and gathers with their producers. */
#include "passes/simplify/axis_slice.h"
#include "passes/simplify/simplify.h"

static bool has_symbolic_bounds(const Node *slice)
{
    return slice->in[1]->is_symbolic || slice->in[2]->is_symbolic;
}

/* x[0:n, a:b] = x[:, a:b], and x[0:n] = x. A full axis with constant bounds costs nothing, so it is
 * removed only together with the whole slice. */
static Value *remove_full_axes(Builder *b, Node *node)
{
    SliceSpec spec;
    if (!slice_spec_match(node, &spec) ||
        (spec.axes && (spec.axes == node->attrs->axes || !has_symbolic_bounds(node))))
        return NULL;
    return slice_spec_build(b, node->in[0], &spec);
}

/* slice(slice(x)) = slice(x). With a symbolic bound, the two slices must have disjoint axes. */
static Value *merge_slices(Builder *b, Node *node)
{
    const Node *inner = match_producer(node->in[0], OP_SLICE);
    if (!inner)
        return NULL;
    bool is_symbolic = has_symbolic_bounds(inner) || has_symbolic_bounds(node);
    bool is_candidate =
        is_symbolic ? has_single_use(node->in[0])
                    : has_constant_operands_from(inner, 1) && has_constant_operands_from(node, 1);
    SliceSpec merged, outer;
    if (!is_candidate || !slice_spec_match(inner, &merged) || !slice_spec_match(node, &outer) ||
        (is_symbolic && (merged.axes & outer.axes)))
        return NULL;
    if (!slice_spec_compose(&merged, &outer, inner->in[0]->shape))
        return decline(b, "the merged bounds would depend on a dynamic dimension");
    return slice_spec_build(b, inner->in[0], &merged);
}

/* Limit on the concat operands searched per slice. */
enum { MAX_PARTS = 256 };

/* Returns the one operand of the concat or stack `join` that contains `slice`, and makes `slice`
 * relative to it. Returns NULL if there is none. */
static Value *narrow_to_operand(const Node *join, AxisSlice *slice)
{
    Dim offset = dim_from_int(0);
    for (int i = 0; i < MIN(join->in_count, MAX_PARTS); i++) {
        Dim size = is_op(join, OP_STACK) ? dim_from_int(1) : get_dim(join->in[i], slice->axis);
        Dim next = dim_add(offset, size);
        if (dim_is_less_equal(offset, slice->start) && dim_is_less_equal(slice->end, next)) {
            slice->start = dim_sub(slice->start, offset);
            slice->end = dim_sub(slice->end, offset);
            return join->in[i];
        }
        offset = next;
    }
    return NULL;
}

/* Returns the concat of the operands that make up `slice`, or NULL if a bound is inside an
 * operand. */
static Value *concat_covered_operands(Builder *b, const Node *concat, const AxisSlice *slice)
{
    Dim offset = dim_from_int(0);
    for (int i = 0, first = -1; i < MIN(concat->in_count, MAX_PARTS); i++) {
        first = dim_is_equal(offset, slice->start) ? i : first;
        offset = dim_add(offset, get_dim(concat->in[i], slice->axis));
        if (first >= 0 && dim_is_equal(offset, slice->end))
            return build_concat(b, concat->in + first, i + 1 - first, slice->axis);
    }
    return NULL;
}

/* Returns `value`, a slice of a concat or stack, as computed from the operands of that node, or
 * NULL. Builds at most one node, and none unless `may_build` is set. */
static Value *slice_join_operands(Builder *b, const Value *value, bool may_build)
{
    AxisSlice slice;
    const Value *joined = match_axis_slice(value, &slice);
    if (!joined)
        return NULL;
    const Node *join = joined->producer;
    if (join->attrs->axis != slice.axis || dim_is_equal(slice.start, slice.end))
        return NULL;
    Value *x = narrow_to_operand(join, &slice);
    if (!x) {
        bool may_join = may_build && is_op(join, OP_CONCAT) && !slice.drops_axis;
        return may_join ? concat_covered_operands(b, join, &slice) : NULL;
    }
    if (is_op(join, OP_STACK)) {
        if (slice.drops_axis)
            return x;
        return may_build ? build_unsqueeze(b, x, AXIS(slice.axis)) : NULL;
    }
    bool is_full = axis_slice_is_full(&slice, x);
    if (is_full && !slice.drops_axis)
        return x;
    if (!may_build)
        return NULL;
    return is_full ? build_squeeze(b, x, AXIS(slice.axis)) : build_axis_slice(b, x, &slice);
}

/* concat(x, y)[within y] = y[...] */
static Value *fold_slice_of_concat(Builder *b, Node *node)
{
    if (!match_producer(node->in[0], OP_CONCAT) && !match_producer(node->in[0], OP_STACK))
        return NULL;
    bool changed = false;
    for (int i = 0; i < node->out_count; i++) {
        Value *part = node->out[i]->use_count
                          ? slice_join_operands(b, node->out[i], node->out_count == 1)
                          : NULL;
        if (part)
            add_replacement(b, node->out[i], part);
        changed = changed || part;
    }
    return changed ? signal_rewritten(b) : NULL;
}

/* x[a:b][c:d] = x[a+c:a+d], where either slice may be a split or a gather */
static Value *merge_axis_slices(Builder *b, Node *node)
{
    AxisSlice outer, inner;
    if (!has_single_use(node->in[0]) || !match_axis_slice(node->in[0], &inner) ||
        inner.drops_axis || !match_axis_slice(node->out[0], &outer) || inner.axis != outer.axis ||
        node->in[0]->producer->out_count > 1)
        return NULL;
    AxisSlice merged = axis_slice_compose(&inner, &outer);
    return build_axis_slice(b, node->in[0]->producer->in[0], &merged);
}

/* pad(x)[the range of x] = x, or a slice of x on the unpadded axes */
static Value *fold_slice_of_pad(Builder *b, Node *node)
{
    const Node *pad = match_producer(node->in[0], OP_PAD);
    int64_t pads[2 * MAX_RANK];
    SliceSpec spec;
    if (!pad || value_get_ints(pad->in[1], pads, 2 * MAX_RANK) < 0 ||
        !has_constant_operands_from(node, 1) || !slice_spec_match(node, &spec))
        return NULL;
    int rank = get_rank(node->in[0]);
    for (int axis = 0; axis < rank; axis++) {
        int64_t pad_begin = pads[axis];
        if (!pad_begin && !pads[rank + axis])
            continue;
        Dim size = get_dim(pad->in[0], axis), count = get_dim(node->out[0], axis);
        if (!axes_has(spec.axes, axis) || !dim_is(spec.at[axis].step, 1) || pad_begin < 0 ||
            !dim_is(spec.at[axis].start, pad_begin) || !dim_is_equal(count, size))
            return NULL;
        spec.axes &= ~AXIS(axis);
    }
    return slice_spec_build(b, pad->in[0], &spec);
}

/* gather(x, [a, a+s, a+2s...]) = x[a::s] */
static Value *convert_gather_to_slice(Builder *b, Node *node)
{
    Value *x = node->in[0], *indices = node->in[1];
    int axis = node->attrs->axis;
    int64_t first, step;
    if (node->attrs->batch_dims || !match_progression(indices, &first, &step))
        return NULL;
    int64_t count = constant_get_count(indices->constant);
    int64_t last = constant_get_int(indices->constant, count - 1);
    Dim size = get_dim(x, axis);
    if (dim_is(size, count) && step == 1 && (first == 0 || last == -1))
        return get_rank(indices) == 0 ? build_squeeze(b, x, AXIS(axis))
                                      : try_reshape(b, x, node->out[0]->shape);
    if (get_rank(indices) != 1 || !dim_is_const(size) || first < -size.offset ||
        last >= size.offset)
        return NULL;
    int64_t start = first < 0 ? first + size.offset : first;
    SliceSpec spec = {0};
    slice_spec_set(&spec, axis_slice_from_ints(axis, start, start + (last - first) + 1, step));
    return slice_spec_build(b, x, &spec);
}

/* squeeze(x[i:i+1]) = gather(x, i) */
static Value *convert_squeezed_slice_to_gather(Builder *b, Node *node)
{
    AxisSlice slice;
    if (!match_single_use_producer(node->in[0], OP_SLICE) ||
        !match_axis_slice(node->in[0], &slice) || !dim_is(get_dim(node->in[0], slice.axis), 1))
        return NULL;
    Shape dropped = shape_remove_axes(node->in[0]->shape, AXIS(slice.axis));
    slice.drops_axis = true;
    return shape_is_equal(&dropped, node->out[0]->shape)
               ? build_axis_slice(b, node->in[0]->producer->in[0], &slice)
               : NULL;
}

#define MERGE "merge-slices", "Merge two consecutive slices"

static const Rule rules[] = {
    {"remove-full-slice", "Remove a slice, or those of its axes, that select all elements",
     remove_full_axes, .ops = {OP_SLICE}},
    {MERGE, merge_slices, .ops = {OP_SLICE}},
    {MERGE, merge_axis_slices, .ops = {OP_SLICE, OP_GATHER}},
    {"slice-of-concat", "Read a slice of a concat from the concat's operands", fold_slice_of_concat,
     .ops = {OP_SLICE, OP_GATHER, OP_SPLIT, OP_UNSTACK}},
    {"slice-of-pad", "Cancel a pad against the slice that undoes it", fold_slice_of_pad,
     .ops = {OP_SLICE}},
    {"gather-as-slice", "Replace a gather of evenly spaced indices by a slice",
     convert_gather_to_slice, .ops = {OP_GATHER}},
    {"gather-one-index", "Replace a slice of one index and a squeeze by a gather",
     convert_squeezed_slice_to_gather, .traits = RESHAPES},
};

const RuleSet simplify_slice_rules = {.name = "simplify-slices", RULES(rules)};
