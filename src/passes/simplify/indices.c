/* Rules for affine indices: gathers become slices, and comparisons are folded by their bounds. */
#include "passes/layout/reshaping.h"
#include "passes/simplify/affine_indices.h"
#include "passes/simplify/simplify.h"

/* Returns x[spec], reshaped to the result of `node`. Returns NULL unless `spec` is provably within
 * `x`, because a slice clamps where a gather fails. */
static Value *build_bounded_slice(Builder *b, const Node *node, Value *x, SliceSpec spec)
{
    AxisSet axes = spec.axes;
    FOR_AXES (axis, axes) {
        const AxisSlice *slice = &spec.at[axis];
        if (axis_slice_is_full(slice, x))
            spec.axes &= ~AXIS(axis);
        else if (!dim_is_less_equal(slice->end, get_dim(x, axis)) || !dim_is_global(slice->start) ||
                 !dim_is_global(slice->end))
            return NULL;
    }
    x = slice_spec_build(b, x, &spec);
    const Shape *shape = node->out[0]->shape;
    return has_same_non_unit_dims(x->shape, shape) ? build_cheapest_reshape(b, x, shape) : NULL;
}

/* gather_nd(x, stack(meshgrid(range(a, b), range(c, d)))) = x[a:b, c:d] */
static Value *convert_gather_nd_to_slice(Builder *b, Node *node)
{
    SliceSpec spec;
    if (node->attrs->batch_dims || is_constant(node->in[1]) ||
        !match_slice_coordinates(node->in[0], node->in[1], &spec))
        return NULL;
    return build_bounded_slice(b, node, node->in[0], spec);
}

/* gather(x, range(a, b)) = x[a:b], and gather(flatten(x), i * columns + j) = x[:rows, :n] */
static Value *convert_range_gather_to_slice(Builder *b, Node *node)
{
    Value *x = node->in[0], *indices = node->in[1];
    int axis = node->attrs->axis;
    AffineIndices affine;
    if (node->attrs->batch_dims || !indices->producer || !has_single_use(indices) ||
        !get_non_unit_axes(indices->shape) || !match_affine_indices(indices, &affine))
        return NULL;
    /* Splits the gathered axis into one axis per non-unit axis of the indices. */
    Shape viewed = shape_remove_axes(x->shape, axes_from_range(axis, get_rank(x)));
    SliceSpec spec = {0};
    Dim span = get_dim(x, axis), size;
    FOR_AXES (index_axis, get_non_unit_axes(indices->shape)) {
        if (!dim_divide_exactly(span, affine.steps[index_axis], &size) ||
            dim_get_lower_bound(size) < 0)
            return NULL;
        shape_append(b->cx, &viewed, size);
        span = affine.steps[index_axis];
        Dim end = dim_add(affine.offset, get_dim(indices, index_axis));
        slice_spec_set(&spec, (AxisSlice){viewed.rank - 1, affine.offset, end, dim_from_int(1)});
    }
    if (!dim_is(span, 1) || dim_get_lower_bound(affine.offset) < 0 ||
        (axes_count(spec.axes) > 1 && !dim_is(affine.offset, 0)))
        return NULL;
    for (int later = axis + 1; later < get_rank(x); later++)
        shape_append(b->cx, &viewed, get_dim(x, later));
    return build_bounded_slice(b, node, build_reshape(b, x, &viewed), spec);
}

/* (range(n) >= 0) = true */
static Value *fold_range_comparison(Builder *b, Node *node)
{
    bool less = is_op(node, OP_LESS) || is_op(node, OP_LESS_EQUAL);
    bool strict = is_op(node, OP_LESS) || is_op(node, OP_GREATER);
    AffineIndices low, high;
    if (!match_affine_indices(node->in[!less], &low) ||
        !match_affine_indices(node->in[less], &high))
        return NULL;
    bool always = dim_is_less_equal(dim_add(affine_indices_get_max(&low), dim_from_int(strict)),
                                    affine_indices_get_min(&high));
    bool never = dim_is_less_equal(dim_add(affine_indices_get_max(&high), dim_from_int(!strict)),
                                   affine_indices_get_min(&low));
    return always || never ? broadcast_to_result(b, node, build_int(b, ELEM_BOOL, always)) : NULL;
}

#define SLICE "slice-by-ranges", "Replace a gather whose indices are run-time ranges by a slice"

static const Rule rules[] = {
    {SLICE, convert_gather_nd_to_slice, .ops = {OP_GATHER_ND}},
    {SLICE, convert_range_gather_to_slice, .ops = {OP_GATHER}},
    {"decide-comparison", "Fold a comparison of ranges by their bounds", fold_range_comparison,
     .ops = {OP_LESS, OP_LESS_EQUAL, OP_GREATER, OP_GREATER_EQUAL}},
};

const RuleSet simplify_index_rules = {.name = "simplify-indices", RULES(rules)};
