/* Decomposes pools into 2-D pools without padding or dilation. */
#include "ops/window.h"
#include "passes/decompose/decompose.h"

/* A dilated window becomes an operator or two per tap. */
enum { MAX_SLICED_TAPS = 256 };

/* Returns `pad_end` plus the padding that replaces ceil_mode. */
static Dim get_ceil_mode_pad_end(const Node *node, int index, Dim pad_end)
{
    const Attrs *attrs = node->attrs;
    if (!attrs->ceil_mode || attrs->padding != PADDING_EXPLICIT)
        return pad_end;
    Dim stride = dim_from_int(attrs->strides.at[index]), one = dim_from_int(1);
    return dim_sub(dim_min(dim_add(pad_end, stride), window_get_extent(node, index)), one);
}

/* Pads `x` so that an unpadded pool has the windows of `node`. With `only_ceiling`, adds only the
 * padding for ceil_mode. */
static Value *build_pool_padding(Builder *b, const Node *node, Value *x, Value *fill,
                                 bool only_ceiling)
{
    Dim pads[2 * MAX_RANK] = {0};
    for (int index = 0; index < get_spatial_rank(node); index++) {
        int axis = get_spatial_axis(node->attrs->layout, index);
        Dim pad_begin, pad_end;
        window_get_symbolic_pads(node, index, &pad_begin, &pad_end);
        Dim total_end = get_ceil_mode_pad_end(node, index, pad_end);
        /* Omit padding that no window reads, which may save the operator. */
        Dim last_start = dim_mul(dim_sub(get_dim(node->out[0], axis), dim_from_int(1)),
                                 dim_from_int(node->attrs->strides.at[index]));
        Dim needed = dim_sub(dim_add(last_start, window_get_extent(node, index)),
                             dim_add(pad_begin, get_dim(node->in[0], axis)));
        if (dim_is_const(needed))
            total_end = dim_min(total_end, dim_max(needed, pad_end));
        pads[axis] = only_ceiling ? dim_from_int(0) : pad_begin;
        pads[get_rank(x) + axis] = only_ceiling ? dim_sub(total_end, pad_end) : total_end;
    }
    return build_padded(b, x, pads, fill);
}

static Value *build_unpadded_pool(Builder *b, const Node *node, Value *x)
{
    Attrs attrs = get_unpadded_attrs(b, node);
    return build_copy(b, node, &attrs, &x)->out[0];
}

static bool is_unpadded(const Node *node)
{
    const Attrs *attrs = node->attrs;
    return attrs->padding == PADDING_EXPLICIT && ints_are_all(attrs->pads, 0) && !attrs->ceil_mode;
}

/* max_pool(x, pads) = max_pool(pad(x, minimum value)). If x is non-negative the fill is 0, which
 * more accelerators support. */
static Value *pad_before_max_pool(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (is_unpadded(node) || needs_layout_conversion(b, node))
        return NULL;
    Value *fill = infer_bounds(x).low < 0 ? build_limit(b, x->elem, false) : NULL;
    return build_unpadded_pool(b, node, build_pool_padding(b, node, x, fill, false));
}

/* avg_pool(x, pads) = avg_pool(pad(x)) / the fraction of each window that is counted */
static Value *pad_before_avg_pool(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (is_unpadded(node) || needs_layout_conversion(b, node))
        return NULL;
    Value *y = build_unpadded_pool(b, node, build_pool_padding(b, node, x, NULL, false));
    Shape plane = *x->shape;
    plane.dims[0] = plane.dims[get_channel_axis(node->attrs->layout, plane.rank)] = dim_from_int(1);
    Value *counted = build_filled(b, x->elem, &plane, 1, x);
    if (node->attrs->count_pads)
        counted = build_window_padding(b, node, counted, build_scalar(b, x->elem, 1));
    Value *padded = build_pool_padding(b, node, counted, NULL, node->attrs->count_pads);
    return padded == counted ? y : BUILD(b, OP_DIV, y, build_unpadded_pool(b, node, padded));
}

static Ints slice_ints(Ints list, int first, int end)
{
    return (Ints){list.at + first, end - first};
}

/* Builds `node` for its spatial axes [first, end), which are all the spatial axes of `x`. */
static Value *build_partial_pool(Builder *b, const Node *node, Value *x, int first, int end)
{
    Attrs attrs = *node->attrs;
    int count = end - first;
    int64_t pads[2 * MAX_RANK];
    for (int i = 0; i < 2 * count; i++)
        pads[i] = attrs.pads.at[i / count * get_spatial_rank(node) + first + i % count];
    attrs.pads = (Ints){pads, 2 * count};
    attrs.window = slice_ints(attrs.window, first, end);
    attrs.strides = slice_ints(attrs.strides, first, end);
    attrs.dilations = slice_ints(attrs.dilations, first, end);
    attrs.layout = CHANNELS_LAST;
    return build_copy(b, node, &attrs, &x)->out[0];
}

/* Pools are separable: first within each plane, and then across the planes. */
static Value *pool_planes_then_depth(Builder *b, Node *node)
{
    int rank = get_rank(node->in[0]);
    if (get_spatial_rank(node) < 3 || needs_layout_conversion(b, node))
        return NULL;
    Perm perm = get_layout_perm(node->attrs->layout, CHANNELS_LAST, rank);
    Value *x = build_transpose(b, node->in[0], perm);
    Value *planes = build_partial_pool(b, node, build_merged_axes(b, x, 0, 2), 1, rank - 2);
    Dim plane = shape_multiply_dims(planes->shape, axes_from_range(1, rank - 1));
    Value *y =
        build_reshape_from_sources(b, planes, SHAPE(get_dim(x, 0), get_dim(x, 1), plane), x, NULL);
    y = build_partial_pool(b, node, y, 0, 1);
    Shape shape = shape_permute(node->out[0]->shape, perm);
    return build_transpose(b, build_reshape_from_sources(b, y, &shape, x, planes),
                           perm_invert(perm));
}

/* Each tap of a dilated window is a strided slice. */
static Value *pool_dilated_taps(Builder *b, Node *node)
{
    const Attrs *attrs = node->attrs;
    if (ints_are_all(attrs->dilations, 1) || !is_unpadded(node))
        return NULL;
    Value *x = node->in[0];
    double taps = 1;
    for (int index = 0; index < get_spatial_rank(node); index++) {
        int64_t size = attrs->window.at[index], dilation = attrs->dilations.at[index];
        if (size > MAX_SLICED_TAPS)
            return DECLINE(b, "the dilated `window` has size %lld, above the maximum %d",
                           (long long)size, MAX_SLICED_TAPS);
        Value *total = NULL;
        for (int64_t tap = 0; tap < size; tap++) {
            int64_t end = tap + 1 < size ? (tap + 1 - size) * dilation : INT64_MAX;
            Value *part = build_strided_slice(b, x, get_spatial_axis(attrs->layout, index),
                                              tap * dilation, end, attrs->strides.at[index]);
            total =
                total ? BUILD(b, is_op(node, OP_MAX_POOL) ? OP_MAX : OP_ADD, total, part) : part;
        }
        x = total;
        taps *= (double)size;
    }
    return is_op(node, OP_MAX_POOL) ? x : BUILD(b, OP_DIV, x, build_scalar(b, x->elem, taps));
}

static const Rule rules[] = {
    {"pool-planes-then-depth", "Pool a volume plane by plane, and then across",
     pool_planes_then_depth, .ops = {OP_MAX_POOL, OP_AVG_POOL}},
    {"pad-before-max-pool", "Pad a max pool's input with the minimum value", pad_before_max_pool,
     .ops = {OP_MAX_POOL}},
    {"pad-before-avg-pool", "Pad an average pool's input, and correct the divisor",
     pad_before_avg_pool, .ops = {OP_AVG_POOL}},
    {"pool-dilated-taps", "Combine the taps of a dilated pool as slices", pool_dilated_taps,
     .ops = {OP_MAX_POOL, OP_AVG_POOL}},
};

const RuleSet decompose_pool_rules = {"decompose-pools", RULE_DECOMPOSE, RULES(rules)};
