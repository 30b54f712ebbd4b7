/* Ops that move data, in terms of reshape, transpose, concat, slice and gather. */
#include "ops/window.h"
#include "passes/decompose/decompose.h"

static Value *reshape_to_result(Builder *b, Node *node)
{
    Value *x = node->in[0];
    const Shape *shape = node->out[0]->shape;
    return keep_if_supported(b,
                             BUILD(b, OP_RESHAPE, x, build_dims(b, shape->dims, shape->rank, x)));
}

/* A size of 0 is the operand's size on that axis. */
static Value *copy_zero_sizes(Builder *b, Node *node)
{
    Value *x = node->in[0], *sizes = node->in[1];
    Dim count = get_dim(sizes, 0);
    if (!node->attrs->zero_copies || !dim_is_const(count) || count.offset > MAX_RANK)
        return NULL;
    Dim copied[MAX_RANK] = {0};
    for (int axis = 0; axis < get_rank(x); axis++)
        copied[axis] = get_dim(x, axis);
    Value *operand_dims = build_cast(b, build_dims(b, copied, (int)count.offset, x), sizes->elem);
    return BUILD(b, OP_RESHAPE, x,
                 FORMULA(b, "n, dim: select(n == 0, dim, n)", sizes, operand_dims));
}

/* size(x) = product(shape(x)) */
static Value *convert_size_to_shape_product(Builder *b, Node *node)
{
    return BUILD_WITH(b, OP_REDUCE_PROD, ATTRS(.axes = AXIS(0)),
                      BUILD_WITH(b, OP_SHAPE, node->attrs, node->in[0]));
}

/* stack(a, b) = concat(unsqueeze(a), unsqueeze(b)) */
static Value *convert_stack_to_concat(Builder *b, Node *node)
{
    Value **parts = copy_operands(b, node);
    for (int i = 0; i < node->in_count; i++)
        parts[i] = build_unsqueeze(b, parts[i], AXIS(node->attrs->axis));
    return build_concat(b, parts, node->in_count, node->attrs->axis);
}

/* unstack(x)[i] = gather(x, i) */
static Value *unstack_by_gathering(Builder *b, Node *node)
{
    for (int i = 0; i < node->out_count; i++)
        add_replacement(b, node->out[i],
                        build_gather(b, node->in[0], build_int(b, ELEM_I64, i), node->attrs->axis));
    return signal_rewritten(b);
}

static Value *build_part_size(Builder *b, const Node *split, int part)
{
    Value *x = split->in[0], *sizes = split->in[1];
    if (sizes)
        return build_cast(b, build_slice(b, sizes, 0, part, part + 1), ELEM_I64);
    Dim size = dim_ceil_div(get_dim(x, split->attrs->axis), dim_from_int(split->out_count));
    return build_dims(b, &size, 1, x);
}

/* Each part is a slice. */
static Value *split_into_slices(Builder *b, Node *node)
{
    Value *start = build_ints(b, INTS(0)), *step = build_ints(b, INTS(1));
    for (int i = 0; i < node->out_count; i++) {
        Value *end = BUILD(b, OP_ADD, start, build_part_size(b, node, i));
        add_replacement(b, node->out[i],
                        BUILD_WITH(b, OP_SLICE, ATTRS(.axes = AXIS(node->attrs->axis)), node->in[0],
                                   start, end, step));
        start = end;
    }
    return signal_rewritten(b);
}

/* A negative start is relative to the dim, and is clamped to 0. */
static Value *normalize_slice_starts(Builder *b, Node *node)
{
    Value *x = node->in[0], *starts = node->in[1];
    if (infer_bounds(starts).low >= 0)
        return NULL;
    Shape sliced = shape_remove_axes(x->shape, ~node->attrs->axes);
    Value *sizes = build_cast(b, build_dims(b, sliced.dims, sliced.rank, x), starts->elem);
    starts = FORMULA(b, "start, n: max(select(start < 0, max(start, -2147483647) + n, start), 0)",
                     starts, sizes);
    return keep_if_supported(b, build_with_operand(b, node, 1, starts));
}

/* Blocks */

/* A channel-major depth_to_space is a block-major one on reordered channels. */
static Value *reorder_block_channels(Builder *b, Node *node)
{
    Attrs attrs = *node->attrs;
    Value *x = node->in[0];
    if (!attrs.channel_major || needs_layout_conversion(b, node))
        return NULL;
    attrs.channel_major = false;
    int axis = get_channel_axis(attrs.layout, 4);
    Dim block = dim_from_int((int64_t)attrs.size * attrs.size);
    Value *order = build_iota(b, build_axis_size(b, x, axis, ELEM_I64));
    order = build_reshape_from_sources(
        b, order, SHAPE(dim_floor_div(get_dim(x, axis), block), block), x, NULL);
    order = build_merged_axes(b, build_transpose(b, order, perm_make_swap(2, 0, 1)), 0, 2);
    return BUILD_WITH(b, OP_DEPTH_TO_SPACE, &attrs, build_gather(b, x, order, axis));
}

/* Splits x's axes, reorders the parts and merges them into a shape. */
static Value *build_shuffled(Builder *b, Value *x, const Shape *split, Perm perm,
                             const Shape *shape)
{
    return build_reshape_from_sources(b, build_transpose(b, build_reshape(b, x, split), perm),
                                      shape, x, NULL);
}

/* [batch, h, size, w, size, c] and [batch, h, w, size, size, c] differ by one swap. */
static Value *regroup_blocks(Builder *b, Node *node)
{
    if (node->attrs->channel_major)
        return NULL;
    Perm perm = get_layout_perm(node->attrs->layout, CHANNELS_LAST, 4);
    Value *x = build_transpose(b, node->in[0], perm);
    Shape result = shape_permute(node->out[0]->shape, perm);
    bool is_to_depth = is_op(node, OP_SPACE_TO_DEPTH);
    const Dim *depth_dims = is_to_depth ? result.dims : x->shape->dims;
    Dim size = dim_from_int(node->attrs->size), run = dim_floor_div(depth_dims[3], size);
    Dim rows = dim_mul(depth_dims[0], depth_dims[1]);
    Shape split = is_to_depth ? *SHAPE(rows, size, depth_dims[2], run)
                              : *SHAPE(rows, depth_dims[2], size, run);
    return build_transpose(b, build_shuffled(b, x, &split, perm_make_swap(4, 1, 2), &result),
                           perm_invert(perm));
}

/* Expands the pads of a space_to_batch or batch_to_space to all axes. */
static Value *build_full_rank_pads(Builder *b, const Node *node)
{
    int count = node->attrs->window.count, rank = get_rank(node->in[0]);
    Value *pads = build_reshape(b, node->in[1], SHAPE(dim_from_int(2), dim_from_int(count)));
    Dim around[] = {dim_from_int(0), dim_from_int(1), dim_from_int(0),
                    dim_from_int(rank - 1 - count)};
    return build_merged_axes(b, build_padded(b, pads, around, NULL), 0, 2);
}

/* [batch, n0, w0, n1, w1, ..., rest] transposed by this is [w0, w1, ..., batch, n0, n1, ..., rest].
 * `coarse` has the n and the rest; `split` receives the former shape. */
static Perm get_block_offset_perm(Builder *b, Ints window, Dim batch, const Shape *coarse,
                                  Shape *split)
{
    *split = *SHAPE(batch);
    for (int axis = 1; axis < coarse->rank; axis++) {
        shape_append(b->cx, split, coarse->dims[axis]);
        if (axis <= window.count)
            shape_append(b->cx, split, dim_from_int(window.at[axis - 1]));
    }
    Perm perm = perm_make_identity(split->rank);
    for (int i = 0; i < window.count; i++)
        perm = perm_compose(perm, perm_make_move(split->rank, 2 * i + 2, i));
    return perm;
}

static Value *expand_space_to_batch(Builder *b, Node *node)
{
    Ints window = node->attrs->window;
    Value *x = BUILD(b, OP_PAD, node->in[0], build_full_rank_pads(b, node));
    Shape coarse = *x->shape, split;
    for (int i = 0; i < window.count; i++) {
        coarse.dims[1 + i] = dim_floor_div(coarse.dims[1 + i], dim_from_int(window.at[i]));
        coarse.dims[0] = dim_mul(coarse.dims[0], dim_from_int(window.at[i]));
    }
    Perm perm = get_block_offset_perm(b, window, get_dim(x, 0), &coarse, &split);
    return build_shuffled(b, x, &split, perm, &coarse);
}

static Value *expand_batch_to_space(Builder *b, Node *node)
{
    Ints window = node->attrs->window;
    Value *x = node->in[0];
    Shape fine = *x->shape, split;
    for (int i = 0; i < window.count; i++)
        fine.dims[1 + i] = dim_mul(fine.dims[1 + i], dim_from_int(window.at[i]));
    fine.dims[0] = get_dim(node->out[0], 0);
    Perm perm = get_block_offset_perm(b, window, fine.dims[0], x->shape, &split);
    split = shape_permute(&split, perm);
    x = build_shuffled(b, x, &split, perm_invert(perm), &fine);
    return BUILD(b, OP_PAD, x, BUILD(b, OP_NEG, build_full_rank_pads(b, node)));
}

/* Padding */

static Dim get_pad_entry(const Node *pad, int entry)
{
    return pad->in[1]->symbolic_data ? pad->in[1]->symbolic_data[entry] : DIM_UNKNOWN;
}

/* Applies the negative entries of `*pads` to `x` as a slice, and sets them to 0. */
static Value *build_cropped(Builder *b, Value *x, Value **pads)
{
    int rank = get_rank(x);
    if (infer_bounds(*pads).low >= 0)
        return x;
    Value *all = build_cast(b, *pads, ELEM_I64);
    Value *starts = FORMULA(b, "begin: max(-begin, 0)", build_slice(b, all, 0, 0, rank));
    Value *ends = FORMULA(b, "end: select(end < 0, end, 2147483647)",
                          build_slice(b, all, 0, rank, 2 * (int64_t)rank));
    *pads = FORMULA(b, "n: max(n, 0)", all);
    return BUILD_WITH(b, OP_SLICE, ATTRS(.axes = axes_from_range(0, rank)), x, starts, ends,
                      build_ints(b, ints_repeat(b, rank, 1)));
}

/* A constant border is added first, because a crop may extend through x into it. If the pad is
 * unsupported for another reason, another rule must fix that first. */
static Value *separate_crop(Builder *b, Node *node)
{
    Value *x = node->in[0], *pads = node->in[1], *crops = pads;
    if (infer_bounds(pads).low >= 0)
        return NULL;
    bool pads_first = node->attrs->border == BORDER_CONSTANT;
    if (pads_first)
        pads = FORMULA(b, "n: max(n, 0)", pads);
    else
        x = build_cropped(b, x, &pads);
    Value *y = BUILD_WITH(b, OP_PAD, node->attrs, x, pads, node->in[2]);
    if (!will_fold(pads->producer) && !target_supports_node(b, y->producer))
        return NULL;
    return pads_first ? build_cropped(b, y, &crops) : y;
}

Value *build_border_indices(Builder *b, Value *indices, Value *size, Border border)
{
    static const char *const formulas[] = {
        [BORDER_REFLECT] =
            "i, n: period = max(n * 2 - 2, 1); m = mod(i, period); min(m, period - m)",
        [BORDER_SYMMETRIC] =
            "i, n: period = max(n * 2, 1); m = mod(i, period); min(m, period - 1 - m)",
        [BORDER_EDGE] = "i, n: max(min(i, n - 1), 0)",
        [BORDER_WRAP] = "i, n: mod(i, max(n, 1))",
    };
    return FORMULA(b, formulas[border], indices, size);
}

/* One element of edge padding is the same as of symmetric padding. */
static Value *swap_unit_border_mode(Builder *b, Node *node)
{
    Border border = node->attrs->border;
    if ((border != BORDER_EDGE && border != BORDER_SYMMETRIC) || infer_bounds(node->in[1]).high > 1)
        return NULL;
    Attrs attrs = {.border = border == BORDER_EDGE ? BORDER_SYMMETRIC : BORDER_EDGE};
    return keep_if_supported(b, build_copy(b, node, &attrs, node->in)->out[0]);
}

/* A border that repeats x's elements is a gather along each padded axis. */
static Value *pad_by_gathering(Builder *b, Node *node)
{
    if (node->attrs->border == BORDER_CONSTANT)
        return NULL;
    Value *pads = build_cast(b, node->in[1], ELEM_I64);
    Value *x = build_cropped(b, node->in[0], &pads);
    for (int axis = 0, rank = get_rank(x); axis < rank; axis++) {
        if (dim_is(get_pad_entry(node, axis), 0) && dim_is(get_pad_entry(node, rank + axis), 0))
            continue;
        Value *size = build_axis_size(b, x, axis, ELEM_I64),
              *pad_begin = build_element(b, pads, axis);
        Value *indices = FORMULA(b, "n, begin, end: range(-begin, n + end, 1)", size, pad_begin,
                                 build_element(b, pads, rank + axis));
        x = build_gather(b, x, build_border_indices(b, indices, size, node->attrs->border), axis);
    }
    return x;
}

/* trilu(x, k) = select(column - row <= k, x, 0), or >= for the upper triangle */
static Value *convert_trilu_to_select(Builder *b, Node *node)
{
    Value *x = node->in[0];
    Value *rows = build_positions(b, x, get_rank(x) - 2, ELEM_I64);
    Value *columns = build_positions(b, x, get_rank(x) - 1, ELEM_I64);
    if (node->in[1]) {
        Value *diagonal = build_cast(b, build_reshape(b, node->in[1], &(Shape){0}), ELEM_I64);
        /* The sum must not wrap around. */
        if (infer_bounds(diagonal).high > MAX_DYNAMIC_DIM)
            diagonal = BUILD(b, OP_MIN, diagonal, build_int(b, ELEM_I64, MAX_DYNAMIC_DIM));
        rows = BUILD(b, OP_ADD, rows, diagonal);
    }
    return FORMULA(
        b, node->attrs->upper ? "x, i, j: select(j < i, 0, x)" : "x, i, j: select(j > i, 0, x)", x,
        rows, columns);
}

/* Transposes the batch and sequence axes to the front. */
static Value *reverse_leading_axes(Builder *b, Node *node)
{
    int rank = get_rank(node->in[0]), axis = node->attrs->axis, batch = node->attrs->batch_dims;
    Perm perm = perm_compose(perm_make_move(rank, batch, 0),
                             perm_make_move(rank, axis + (axis < batch), 1));
    Value *y = keep_if_supported(b, BUILD_WITH(b, OP_REVERSE_SEQUENCE, ATTRS(.axis = 1),
                                               build_transpose(b, node->in[0], perm), node->in[1]));
    return y ? build_transpose(b, y, perm_invert(perm)) : NULL;
}

static const Rule rules[] = {
    {"decompose-to-reshape", "Write squeeze, unsqueeze and flatten as a reshape", reshape_to_result,
     .ops = {OP_SQUEEZE, OP_UNSQUEEZE, OP_FLATTEN}},
    {"copy-zero-sizes", "Fill in the sizes that a reshape copies", copy_zero_sizes,
     .ops = {OP_RESHAPE}},
    {"decompose-size", "Multiply the entries of the shape", convert_size_to_shape_product,
     .ops = {OP_SIZE}},
    {"decompose-stack", "Concatenate along a new axis", convert_stack_to_concat, .ops = {OP_STACK}},
    {"decompose-unstack", "Gather each part", unstack_by_gathering, .ops = {OP_UNSTACK}},
    {"decompose-split", "Slice out each part", split_into_slices, .ops = {OP_SPLIT}},
    {"start-from-front", "Convert a slice's negative starts to non-negative ones",
     normalize_slice_starts, .ops = {OP_SLICE}},
    {"reorder-block-channels", "Put the channels in the order that depth_to_space requires",
     reorder_block_channels, .ops = {OP_DEPTH_TO_SPACE}},
    {"decompose-blocks", "Move blocks between space and depth with a transpose", regroup_blocks,
     .ops = {OP_DEPTH_TO_SPACE, OP_SPACE_TO_DEPTH}},
    {"decompose-space-to-batch", "Pad, and transpose blocks into the batch", expand_space_to_batch,
     .ops = {OP_SPACE_TO_BATCH}},
    {"decompose-batch-to-space", "Transpose blocks out of the batch, and crop",
     expand_batch_to_space, .ops = {OP_BATCH_TO_SPACE}},
    {"crop-apart", "Replace negative padding by a separate slice", separate_crop, .ops = {OP_PAD}},
    {"swap-thin-border", "Exchange edge and symmetric padding of one element",
     swap_unit_border_mode, .ops = {OP_PAD}},
    {"pad-by-gathering", "Gather a border from the elements that it repeats", pad_by_gathering,
     .ops = {OP_PAD}},
    {"decompose-trilu", "Select a triangle by comparing positions", convert_trilu_to_select,
     .ops = {OP_TRILU}},
    {"reverse-leading-axes", "Reverse sequences along the first two axes", reverse_leading_axes,
     .ops = {OP_REVERSE_SEQUENCE}},
};

const RuleSet decompose_movement_rules = {"decompose-movement", RULE_DECOMPOSE, RULES(rules)};
