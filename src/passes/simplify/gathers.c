/* Rules that fold adjacent data movement into the constant indices of a gather, so that the data is
 * copied once. */
#include <stdlib.h>

#include "passes/simplify/axis_slice.h"
#include "passes/simplify/simplify.h"

enum { MAX_INDICES = 1 << 16 };

/* A gather is as fast as a concat only if each index selects at least this many contiguous
 * bytes. */
enum { MIN_RUN_BYTES = 256 };

static const Node *match_constant_gather(const Node *node)
{
    bool is_match = node && is_op(node, OP_GATHER) && !node->attrs->batch_dims &&
                    is_constant(node->in[1]) && !is_constant(node->in[0]) &&
                    constant_get_count(node->in[1]->constant) <= MAX_INDICES;
    return is_match ? node : NULL;
}

static const Node *match_producer_gather(const Node *node)
{
    return match_constant_gather(match_single_use_producer(node->in[0], OP_GATHER));
}

/* Returns the result axes of `gather` that come from its indices. */
static AxisSet get_index_axes(const Node *gather)
{
    return axes_from_range(gather->attrs->axis, gather->attrs->axis + get_rank(gather->in[1]));
}

static Value *rebuild_gather(Builder *b, const Node *gather, Value *x, Value *indices)
{
    int64_t growth =
        (int64_t)elem_count_bytes(indices->elem, shape_get_count(indices->shape).offset);
    if (shape_get_count(indices->shape).offset > MAX_INDICES || !fits_constant_budget(b, growth))
        return decline(b, "the merged indices would exceed the constant size budget");
    return build_copy(b, gather, NULL, (Value *const[]){x, indices})->out[0];
}

/* gather(gather(x, i), j) = gather(x, gather(i, j)) if j indexes an axis that comes from i */
static Value *merge_nested_gathers(Builder *b, Node *node)
{
    const Node *inner = match_constant_gather(node) ? match_producer_gather(node) : NULL;
    if (!inner || !axes_has(get_index_axes(inner), node->attrs->axis))
        return NULL;
    Attrs attrs = *node->attrs;
    attrs.axis -= inner->attrs->axis;
    return rebuild_gather(b, inner, inner->in[0],
                          BUILD_WITH(b, OP_GATHER, &attrs, inner->in[1], node->in[1]));
}

/* x[i][:, j] = reshape(x)[i * columns + j] for adjacent axes */
static Value *merge_adjacent_axis_gathers(Builder *b, Node *node)
{
    const Node *inner = match_constant_gather(node) ? match_producer_gather(node) : NULL;
    if (!inner || get_rank(inner->in[1]) != 1 || get_rank(node->in[1]) != 1 ||
        abs(inner->attrs->axis - node->attrs->axis) != 1)
        return NULL;
    const Node *major = inner->attrs->axis < node->attrs->axis ? inner : node;
    const Node *minor = major == inner ? node : inner;
    Value *x = inner->in[0];
    int axis = major->attrs->axis;
    Dim rows = get_dim(x, axis), columns = get_dim(x, axis + 1), count = dim_mul(rows, columns);
    if (!dim_is_const(count) || count.offset > INT32_MAX || axis + 2 == get_rank(x) ||
        !is_constant_in_range(major->in[1], 0, (double)rows.offset - 1) ||
        !is_constant_in_range(minor->in[1], 0, (double)columns.offset - 1))
        return NULL;
    Shape merged = shape_remove_axes(x->shape, AXIS(axis));
    merged.dims[axis] = count;
    x = try_reshape(b, x, &merged);
    Value *starts = build_unsqueeze(b, build_cast(b, major->in[1], ELEM_I32), AXIS(1));
    starts = BUILD(b, OP_MUL, starts, build_int(b, ELEM_I32, columns.offset));
    Value *indices = BUILD(b, OP_ADD, starts, build_cast(b, minor->in[1], ELEM_I32));
    return x ? rebuild_gather(b, major, x, indices) : NULL;
}

/* transpose(gather(x, i)) = gather(x, transpose(i)), where only the axes of i move */
static Value *transpose_indices(Builder *b, Node *node)
{
    const Node *gather = match_producer_gather(node);
    Perm perm = node->attrs->perm, index_perm = {0};
    if (!gather)
        return NULL;
    for (int axis = 0; axis < perm.rank; axis++) {
        if (axes_has(get_index_axes(gather), axis))
            index_perm.at[index_perm.rank++] = (uint8_t)(perm.at[axis] - gather->attrs->axis);
        else if (perm.at[axis] != axis)
            return NULL;
    }
    return rebuild_gather(b, gather, gather->in[0], build_transpose(b, gather->in[1], index_perm));
}

/* reshape(gather(x, i)) = gather(x, reshape(i)), where only the axes of i change */
static Value *reshape_indices(Builder *b, Node *node)
{
    const Node *gather = match_producer_gather(node);
    if (!gather || !value_is_typed(node->out[0]))
        return NULL;
    const Value *result = node->out[0];
    int axis = gather->attrs->axis, rank = get_rank(result) - get_rank(gather->in[0]) + 1;
    Shape index_shape = shape_remove_axes(result->shape, ~axes_from_range(axis, axis + rank));
    if (rank < 0 || !shape_is_static(&index_shape) ||
        !dim_is(shape_get_count(&index_shape), constant_get_count(gather->in[1]->constant)))
        return NULL;
    Value *indices = value_from_constant(b->model, gather->in[1]->constant, &index_shape);
    return filter_same_type(node, build_with_operand(b, gather, 1, indices));
}

/* concat(x[a:], x[:a]) = gather(x, i). Exporters write a roll in this form. */
static Value *convert_slices_to_gather(Builder *b, Node *node)
{
    int axis = node->attrs->axis;
    const Value *result = node->out[0];
    Dim count = get_dim(result, axis);
    Dim run = shape_multiply_dims(result->shape, axes_from_range(axis + 1, get_rank(result)));
    AxisSlice slice;
    Value *x = match_axis_slice(node->in[0], &slice);
    if (!dim_is_const(count) || count.offset > MAX_INDICES || !x ||
        dim_estimate(run) < MIN_RUN_BYTES / MAX(elem_info[result->elem].bits / 8, 1) ||
        !fits_constant_budget(b, (int64_t)elem_count_bytes(ELEM_I32, count.offset)))
        return NULL;
    ARRAY(int64_t) indices = {0};
    for (int i = 0; i < node->in_count; i++) {
        if (!has_single_use(node->in[i]) || match_axis_slice(node->in[i], &slice) != x ||
            slice.drops_axis || slice.axis != axis || !axis_slice_is_static(&slice) ||
            slice.end.offset > INT32_MAX)
            return NULL;
        for (int64_t index = slice.start.offset; index < slice.end.offset; index++)
            PUSH(get_scratch(b), indices, index);
    }
    return BUILD_WITH(b, OP_GATHER, ATTRS(.axis = axis), x,
                      build_vector(b, ELEM_I32, indices.items, (int64_t)indices.count));
}

#define MERGE \
    "merge-gathers", "Fold a gather, reshape or transpose into the constant indices of a gather"

static const Rule rules[] = {
    {MERGE, merge_nested_gathers, .ops = {OP_GATHER}},
    {MERGE, merge_adjacent_axis_gathers, .ops = {OP_GATHER}},
    {MERGE, transpose_indices, .ops = {OP_TRANSPOSE}},
    {MERGE, reshape_indices, .traits = RESHAPES},
    {"gather-pieces", "Turn a concat of large slices of one value into a gather",
     convert_slices_to_gather, .ops = {OP_CONCAT}, .flags = OFF_BY_DEFAULT},
};

const RuleSet simplify_gather_rules = {.name = "simplify-gathers", RULES(rules)};
