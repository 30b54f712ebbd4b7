/* Gathers, scatters and one_hot. */
#include "passes/decompose/decompose.h"

/* A scatter may compare each update with each element up to this many pairs. */
enum { MAX_DENSE_PAIRS = 1 << 24 };

/* Returns the length of the index vectors of a gather_nd or scatter_nd. */
static int get_index_depth(Builder *b, const Node *node)
{
    Dim depth = get_dim(node->in[1], get_rank(node->in[1]) - 1);
    if (!dim_is_const(depth))
        fail(b->cx, NF_UNSUPPORTED, "the last dim of `indices` must be constant; its shape is %s",
             format_value_shape(b, node->in[1]));
    return (int)depth.offset;
}

/* Builds the dims that negative indices are relative to, at least 1 each because they are
 * divisors. */
static Value *build_index_limits(Builder *b, const Node *node)
{
    Value *x = node->in[0];
    ElemType elem = node->in[1]->elem;
    if (node->op->attrs & ATTR_BIT(AXIS))
        return build_dim_scalar(b, dim_max(get_dim(x, node->attrs->axis), dim_from_int(1)), x,
                                elem);
    Dim sizes[MAX_RANK];
    int count = get_index_depth(b, node);
    for (int i = 0; i < count; i++)
        sizes[i] = dim_max(get_dim(x, node->attrs->batch_dims + i), dim_from_int(1));
    return build_cast(b, build_dims(b, sizes, count, x), elem);
}

/* An index that may count from the end is taken modulo the size. */
static Value *unwrap_indices(Builder *b, Node *node)
{
    Attrs attrs = *node->attrs;
    if (!attrs.wraps)
        return NULL;
    attrs.wraps = false;
    Value **operands = copy_operands(b, node), **indices = &operands[!is_op(node, OP_ONE_HOT)];
    if (infer_bounds(*indices).low >= 0)
        return build_copy(b, node, &attrs, operands)->out[0];
    if (is_op(node, OP_ONE_HOT)) {
        Value *depth = build_cast(b, build_reshape(b, node->in[1], &(Shape){0}), operands[0]->elem);
        *indices = FORMULA(b, "i, depth: select(i < 0, i + depth, i)", *indices, depth);
    } else {
        *indices = BUILD(b, OP_MOD, *indices, build_index_limits(b, node));
    }
    return build_copy(b, node, &attrs, operands)->out[0];
}

/* Returns the indices of `node`. Fails if they may count from the end. */
static Value *require_unwrapped_indices(Builder *b, const Node *node)
{
    if (node->attrs->wraps)
        fail(b->cx, NF_UNSUPPORTED, "`indices` must be non-negative, but `wraps` is set");
    return node->in[!is_op(node, OP_ONE_HOT)];
}

/* one_hot(i) = select(i == 0, 1, ..., on, off) */
static Value *convert_one_hot_to_select(Builder *b, Node *node)
{
    int axis = node->attrs->axis;
    Value *indices =
        build_unsqueeze(b, build_cast(b, require_unwrapped_indices(b, node), ELEM_I64), AXIS(axis));
    Value *depth = build_cast(b, build_reshape(b, node->in[1], &(Shape){0}), ELEM_I64);
    Value *classes = build_along_axis(b, build_iota(b, depth), axis, get_rank(indices));
    return FORMULA(b, "off, on, i, class: select(i == class, on, off)", node->in[2], node->in[3],
                   indices, classes);
}

/* The position of each of x's elements along an axis, as a tensor [x's axes..., 1]. */
static Value *build_coordinate(Builder *b, Value *x, int axis)
{
    Value *sizes = build_dims(b, x->shape->dims, get_rank(x), x);
    Value *positions = BUILD(b, OP_EXPAND, build_positions(b, x, axis, x->elem), sizes);
    return build_unsqueeze(b, positions, AXIS(get_rank(x)));
}

/* Builds full coordinates: the index value along `axis`, and its position along the other axes. */
static Value *build_element_coordinates(Builder *b, Value *indices, int axis)
{
    Value *parts[MAX_RANK];
    int rank = get_rank(indices);
    for (int i = 0; i < rank; i++)
        parts[i] =
            i == axis ? build_unsqueeze(b, indices, AXIS(rank)) : build_coordinate(b, indices, i);
    return build_concat(b, parts, rank, rank);
}

/* gather_elements is a gather with all other axes as its batch, if the indices span those. */
static Value *gather_elements_in_batches(Builder *b, Node *node)
{
    Value *x = node->in[0], *indices = require_unwrapped_indices(b, node);
    int last = get_rank(x) - 1, axis = node->attrs->axis;
    Shape batch = shape_remove_axes(x->shape, AXIS(axis)),
          spanned = shape_remove_axes(indices->shape, AXIS(axis));
    if (!shape_is_equal(&batch, &spanned))
        return NULL;
    Perm perm = perm_make_move(last + 1, axis, last);
    x = build_transpose(b, x, perm);
    Value *y =
        keep_if_supported(b, BUILD_WITH(b, OP_GATHER, ATTRS(.axis = last, .batch_dims = last), x,
                                        build_transpose(b, indices, perm)));
    return y ? build_transpose(b, y, perm_invert(perm)) : NULL;
}

/* gather_elements(x, i) = gather(x as a vector, the offset of each element) */
static Value *gather_elements_by_offset(Builder *b, Node *node)
{
    Value *x = node->in[0], *indices = require_unwrapped_indices(b, node), *offsets = NULL;
    int rank = get_rank(x);
    /* The gather axis comes last, so that the sum over the other axes folds. */
    for (int step = 1; step <= rank; step++) {
        int axis = (node->attrs->axis + step) % rank;
        Value *term = step == rank ? indices : build_positions(b, indices, axis, indices->elem);
        Dim stride = shape_multiply_dims(x->shape, axes_from_range(axis + 1, rank));
        term = BUILD(b, OP_MUL, term, build_dim_scalar(b, stride, x, indices->elem));
        offsets = offsets ? BUILD(b, OP_ADD, term, offsets) : term;
    }
    return build_gather(b, build_flat(b, x), offsets, 0);
}

/* A batched gather is a gather_nd with indices of length 1. */
static Value *convert_batched_gather(Builder *b, Node *node)
{
    Value *x = node->in[0];
    int batch = node->attrs->batch_dims, axis = node->attrs->axis;
    if (batch == 0)
        return NULL;
    Value *indices =
        build_unsqueeze(b, require_unwrapped_indices(b, node), AXIS(get_rank(node->in[1])));
    x = build_transpose(b, x, perm_make_move(get_rank(x), axis, batch));
    Value *y = BUILD_WITH(b, OP_GATHER_ND, ATTRS(.batch_dims = batch), x, indices);
    Perm perm = perm_make_identity(get_rank(y));
    for (int i = 0; i < axis - batch; i++)
        perm = perm_compose(perm, perm_make_move(perm.rank, get_rank(node->in[1]) + i, batch + i));
    return build_transpose(b, y, perm);
}

/* Prepends the batch coordinates to each index vector. */
static Value *prepend_batch_coordinates(Builder *b, Node *node)
{
    int batch = node->attrs->batch_dims, last = get_rank(node->in[1]) - 1;
    if (batch == 0)
        return NULL;
    Value *first = build_gather(b, node->in[1], build_int(b, ELEM_I64, 0), last),
          *parts[MAX_RANK + 1];
    for (int axis = 0; axis < batch; axis++)
        parts[axis] = build_coordinate(b, first, axis);
    parts[batch] = require_unwrapped_indices(b, node);
    return BUILD(b, OP_GATHER_ND, node->in[0], build_concat(b, parts, batch + 1, last));
}

static Value *convert_scatter_elements(Builder *b, Node *node)
{
    Value *coordinates = build_element_coordinates(b, node->in[1], node->attrs->axis);
    return BUILD_WITH(b, OP_SCATTER_ND, node->attrs, node->in[0], coordinates, node->in[2]);
}

static Value *try_scatter_into_zeros(Builder *b, Value *like, Value *indices, Value *updates)
{
    Value *zeros = shape_is_static(like->shape) ? build_splat(b, like->elem, like->shape, 0)
                                                : build_filled(b, like->elem, like->shape, 0, like);
    return keep_if_supported(
        b, BUILD_WITH(b, OP_SCATTER_ND, ATTRS(.combine = COMBINE_ADD), zeros, indices, updates));
}

/* scatter_add(x, i, u) = x + scatter_add(0, i, u) */
static Value *add_scattered_updates(Builder *b, Node *node)
{
    if (node->attrs->combine != COMBINE_ADD)
        return NULL;
    Value *sums =
        try_scatter_into_zeros(b, node->in[0], require_unwrapped_indices(b, node), node->in[2]);
    return sums ? BUILD(b, OP_ADD, node->in[0], sums) : NULL;
}

/* A scatter_nd, reshaped to update the rows of a matrix. */
typedef struct RowScatter {
    Value *rows, *updates;
    Value *targets; /* The row of each update. */
} RowScatter;

static Value *build_matrix(Builder *b, Value *x, int row_rank)
{
    return build_merged_axes(b, build_merged_axes(b, x, row_rank, get_rank(x)), 0, row_rank);
}

static RowScatter build_row_scatter(Builder *b, const Node *node)
{
    Value *x = node->in[0];
    int depth = get_index_depth(b, node), last = get_rank(node->in[1]) - 1;
    Dim strides[MAX_RANK];
    for (int axis = 0; axis < depth; axis++)
        strides[axis] = shape_multiply_dims(x->shape, axes_from_range(axis + 1, depth));
    Value *indices =
        build_merged_axes(b, build_cast(b, require_unwrapped_indices(b, node), ELEM_I32), 0, last);
    Value *offsets =
        BUILD(b, OP_MUL, indices, build_cast(b, build_dims(b, strides, depth, x), ELEM_I32));
    RowScatter scatter = {.targets = build_sum(b, offsets, AXIS(1))};
    scatter.rows = build_matrix(b, x, depth);
    scatter.updates = build_matrix(b, node->in[2], last);
    return scatter;
}

/* Gathers each result row from the concatenation of x's rows and the updates. Sorting the targets
 * finds the last update of each row, so at most one offset is added to each row index. */
static Value *scatter_by_gathering(Builder *b, Node *node)
{
    if (node->attrs->combine != COMBINE_REPLACE)
        return NULL;
    RowScatter scatter = build_row_scatter(b, node);
    Value *count = build_axis_size(b, scatter.targets, 0, ELEM_I32);
    Node *sorted =
        build_node(b, OP_TOP_K, ATTRS(.elem = ELEM_I32), OPERANDS(scatter.targets, count), 2);
    Value *targets = sorted->out[0], *sentinel = build_vector(b, ELEM_I32, (int64_t[]){-1}, 1);
    Value *next = build_slice(b, build_concat(b, OPERANDS(targets, sentinel), 0), 0, 1, INT64_MAX);
    Value *rows = build_axis_size(b, scatter.rows, 0, ELEM_I32), *row_indices = build_iota(b, rows);
    Value *offsets =
        FORMULA(b, "row, next, update, rows: select(row == next, 0, update + rows - row)", targets,
                next, sorted->out[1], rows);
    offsets = try_scatter_into_zeros(b, row_indices, build_unsqueeze(b, targets, AXIS(1)), offsets);
    if (!offsets)
        return NULL;
    Value *sources = BUILD(b, OP_ADD, row_indices, offsets);
    Value *y =
        build_gather(b, build_concat(b, OPERANDS(scatter.rows, scatter.updates), 0), sources, 0);
    return build_reshape_from_sources(b, y, node->in[0]->shape, node->in[0], NULL);
}

/* A single update is selected at its target row. */
static Value *scatter_by_selecting(Builder *b, Node *node)
{
    const Value *indices = node->in[1];
    if (node->attrs->combine != COMBINE_REPLACE ||
        !dim_is(shape_get_count(indices->shape), get_index_depth(b, node)))
        return NULL;
    RowScatter scatter = build_row_scatter(b, node);
    Value *rows = build_positions(b, scatter.rows, 0, ELEM_I32);
    Value *y = FORMULA(b, "x, update, target, row: select(target == row, update, x)", scatter.rows,
                       scatter.updates, scatter.targets, rows);
    return build_reshape_from_sources(b, y, node->in[0]->shape, node->in[0], NULL);
}

static Value *build_identity_element(Builder *b, ElemType elem, Combine combine)
{
    if (combine == COMBINE_ADD || combine == COMBINE_MUL)
        return build_int(b, elem, combine == COMBINE_MUL);
    return build_limit(b, elem, combine == COMBINE_MIN);
}

/* Combines every update with every row, using the identity element for non-target rows. */
static Value *scatter_densely(Builder *b, Node *node)
{
    static const char *const formulas[] = {
        [COMBINE_ADD] = "x, updates: x + reduce_sum(updates)",
        [COMBINE_MUL] = "x, updates: x * reduce_prod(updates)",
        [COMBINE_MIN] = "x, updates: min(x, reduce_min(updates))",
        [COMBINE_MAX] = "x, updates: max(x, reduce_max(updates))",
    };
    Value *x = node->in[0];
    Combine combine = node->attrs->combine;
    if (combine == COMBINE_REPLACE)
        return NULL;
    RowScatter scatter = build_row_scatter(b, node);
    Dim pairs = dim_mul(get_dim(scatter.targets, 0), shape_get_count(x->shape));
    if (dim_get_upper_bound(pairs) > MAX_DENSE_PAIRS)
        return DECLINE(b,
                       "a scatter without a kernel is limited to %d pairs of update and element; "
                       "the data has shape %s and `indices` %s",
                       MAX_DENSE_PAIRS, format_value_shape(b, x),
                       format_value_shape(b, node->in[1]));
    Value *targets = build_unsqueeze(b, scatter.targets, axes_from_range(1, 3));
    Value *rows = build_positions(b, scatter.rows, 0, ELEM_I32);
    Value *updates = build_unsqueeze(b, scatter.updates, AXIS(1));
    updates = FORMULA(b, "update, neutral, target, row: select(target == row, update, neutral)",
                      updates, build_identity_element(b, x->elem, combine), targets, rows);
    Value *y = FORMULA_WITH(b, ATTRS(.axes = AXIS(0)), formulas[combine], scatter.rows, updates);
    return build_reshape(b, y, x->shape);
}

static const Rule rules[] = {
    {"unwrap-indices", "Convert negative indices to non-negative ones", unwrap_indices,
     .ops = {OP_GATHER, OP_GATHER_ELEMENTS, OP_GATHER_ND, OP_SCATTER_ELEMENTS, OP_SCATTER_ND,
             OP_ONE_HOT}},
    {"decompose-one-hot", "Compare the indices with every class", convert_one_hot_to_select,
     .ops = {OP_ONE_HOT}},
    {"gather-elements-in-batches", "Gather elements with the other axes as a batch",
     gather_elements_in_batches, .ops = {OP_GATHER_ELEMENTS}},
    {"gather-elements-by-offset", "Gather elements from the flattened tensor",
     gather_elements_by_offset, .ops = {OP_GATHER_ELEMENTS}},
    {"decompose-batched-gather", "Gather in batches with gather_nd", convert_batched_gather,
     .ops = {OP_GATHER}},
    {"address-batch-axes", "Put the batch's coordinates into the indices",
     prepend_batch_coordinates, .ops = {OP_GATHER_ND}},
    {"decompose-scatter-elements", "Scatter elements by their full coordinates",
     convert_scatter_elements, .ops = {OP_SCATTER_ELEMENTS}},
    {"add-scattered-updates", "Scatter into zeros, and add", add_scattered_updates,
     .ops = {OP_SCATTER_ND}},
    {"scatter-by-selecting", "Select a single update at its target row", scatter_by_selecting,
     .ops = {OP_SCATTER_ND}},
    {"scatter-by-gathering", "Gather each row from the data or from its last update",
     scatter_by_gathering, .ops = {OP_SCATTER_ND}},
    {"scatter-densely", "Combine every update with every row", scatter_densely,
     .ops = {OP_SCATTER_ND}},
};

const RuleSet decompose_index_rules = {"decompose-indexing", RULE_DECOMPOSE, RULES(rules)};
