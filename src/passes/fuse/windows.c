/* Rules that fold data movement into the attributes of convolutions, pools and resizes. */
#include <math.h>

#include "ops/resize.h"
#include "ops/window.h"
#include "passes/fuse/fuse.h"
#include "passes/simplify/axis_slice.h"

/* Returns whether the implicit padding of `window` is equivalent to the fill value of `pad`. */
static bool is_neutral_fill(const Node *window, const Node *pad)
{
    double fill = 0;
    if (pad->in[2] && !get_uniform_number(pad->in[2], &fill))
        return false;
    if (!is_op(window, OP_MAX_POOL))
        return fill == 0;
    /* A zero fill is neutral too if no element is negative and each window contains an element. */
    return fill == -INFINITY || (fill == 0 && match_producer(pad->in[0], OP_RELU));
}

/* A pool requires an element of its operand in every window. */
static bool can_pad_pool(const Node *pool, const int64_t *window_padding, const int64_t *total)
{
    int count = get_spatial_rank(pool);
    for (int i = 0; i < 2 * count; i++)
        if (total[i] >= pool->attrs->window.at[i % count])
            return false;
    bool counts_all = pool->attrs->count_pads || ints_are_all((Ints){window_padding, 2 * count}, 0);
    return !pool->attrs->ceil_mode && ints_are_all(pool->attrs->dilations, 1) &&
           (is_op(pool, OP_MAX_POOL) || counts_all);
}

/* Builds a copy of `node` with `attrs` that reads the operand of the preceding pad. */
static Value *build_unpadded(Builder *b, const Node *node, const Attrs *attrs)
{
    Value **operands = copy_operands(b, node);
    operands[0] = node->in[0]->producer->in[0];
    return build_copy(b, node, attrs, operands)->out[0];
}

/* conv(pad(x, p), pads) = conv(x, pads + p) */
static Value *fuse_pad(Builder *b, Node *node)
{
    const Node *pad = match_producer(node->in[0], OP_PAD);
    int count = get_spatial_rank(node);
    int64_t window_padding[2 * MAX_RANK], total[2 * MAX_RANK];
    if (!pad || !window_merge_pads(node, pad, total) || !window_get_pads(node, window_padding))
        return NULL;
    if (!is_neutral_fill(node, pad))
        return decline(
            b, "the fill value of the pad differs from the implicit padding value of the window");
    if (!is_op(node, OP_CONV) && !can_pad_pool(node, window_padding, total))
        return decline(
            b,
            "the pool's window size, ceil_mode, dilations or count_pads do not allow these pads");
    /* The pools of ONNX Runtime 1.32 reject an empty spatial axis, even with padding. */
    const Value *x = pad->in[0];
    if (!is_op(node, OP_CONV) &&
        dim_get_lower_bound(
            shape_multiply_dims(x->shape, get_spatial_axes(node->attrs->layout, get_rank(x)))) < 1)
        return decline(b, "the operand of the pad may have an empty spatial axis");

    Attrs attrs = *node->attrs;
    attrs.padding = PADDING_EXPLICIT;
    attrs.pads = (Ints){total, 2 * count};
    attrs.count_pads = true;
    return build_unpadded(b, node, &attrs);
}

/* Returns whether `pad` adds exactly the implicit padding of `window`. */
static bool has_equal_padding(const Node *pad, const Node *window)
{
    const Dim *pads = pad->in[1]->symbolic_data;
    int rank = get_rank(pad->in[0]), index = 0;
    for (int axis = 0; axis < rank; axis++) {
        Dim pad_begin = dim_from_int(0), pad_end = pad_begin;
        if (axes_has(get_spatial_axes(window->attrs->layout, rank), axis))
            window_get_symbolic_pads(window, index++, &pad_begin, &pad_end);
        if (!dim_is_equal(pads[axis], pad_begin) || !dim_is_equal(pads[rank + axis], pad_end))
            return false;
    }
    return true;
}

/* conv(pad(x, p)) = conv(x) with SAME padding, if p equals that padding symbolically */
static Value *fuse_same_pad(Builder *b, Node *node)
{
    const Node *pad = match_producer(node->in[0], OP_PAD);
    if (!pad || !pad->in[1]->is_symbolic || pad->attrs->border != BORDER_CONSTANT ||
        node->attrs->padding != PADDING_EXPLICIT || !ints_are_all(node->attrs->pads, 0) ||
        !is_neutral_fill(node, pad))
        return NULL;
    Attrs attrs = *node->attrs;
    attrs.padding = PADDING_SAME_UPPER;
    const Node *same = build_unpadded(b, node, &attrs)->producer;
    return has_equal_padding(pad, same) ? same->out[0] : NULL;
}

/* conv_transpose(x, pads)[a:-b] = conv_transpose(x, pads + (a, b)), whose pads crop */
static Value *fuse_crop(Builder *b, Node *node)
{
    const Node *conv = match_single_use_producer(node->in[0], OP_CONV_TRANSPOSE);
    int64_t pads[2 * MAX_RANK];
    AxisSlice slice;
    if (!conv || !match_axis_slice(node->out[0], &slice) || !window_get_pads(conv, pads))
        return NULL;
    int count = get_spatial_rank(conv),
        index = slice.axis - get_spatial_axis(conv->attrs->layout, 0);
    Dim pad_end = dim_sub(get_dim(node->in[0], slice.axis), slice.end);
    if (index < 0 || index >= count || !dim_is_const(slice.start) || !dim_is_const(pad_end) ||
        conv->attrs->padding != PADDING_EXPLICIT ||
        dim_get_lower_bound(get_dim(node->out[0], slice.axis)) < 1)
        return NULL;
    pads[index] += slice.start.offset;
    pads[count + index] += pad_end.offset;
    Attrs attrs = *conv->attrs;
    attrs.pads = (Ints){pads, 2 * count};
    return build_copy(b, conv, &attrs, conv->in)->out[0];
}

/* Returns the pads or crops of `node`, which TensorFlow computes from the input shape, or NULL. */
static const Dim *get_block_pads(const Node *node, int count)
{
    return node->attrs->window.count == count ? node->in[1]->symbolic_data : NULL;
}

/* batch_to_space(conv(space_to_batch(x, p)), c) = conv(x) with the block size as dilation and p - c
 * as padding: the crop c removes what only fills the last block. TensorFlow adds an axis of size 1
 * around a 1-D convolution. */
static Value *fuse_dilation(Builder *b, Node *node)
{
    const Node *squeeze = match_single_use_producer(node->in[0], OP_SQUEEZE);
    const Node *conv = match_single_use_producer((squeeze ? squeeze : node)->in[0], OP_CONV);
    if (!conv || conv->attrs->layout != CHANNELS_LAST)
        return NULL;
    const Node *unsqueeze = squeeze ? match_producer(conv->in[0], OP_UNSQUEEZE) : NULL;
    const Node *blocks = match_producer((unsqueeze ? unsqueeze : conv)->in[0], OP_SPACE_TO_BATCH);
    if (!blocks || (squeeze && (!unsqueeze || squeeze->attrs->axes != AXIS(1) ||
                                unsqueeze->attrs->axes != AXIS(1))))
        return NULL;
    int skipped = squeeze != NULL, spatial = get_spatial_rank(conv), count = spatial - skipped;
    const Dim *added = get_block_pads(blocks, count), *cropped = get_block_pads(node, count);
    if (!added || !cropped || !ints_are_all(conv->attrs->strides, 1) ||
        !window_fits_padding(conv, PADDING_EXPLICIT))
        return NULL;
    int64_t pads[2 * MAX_RANK] = {0}, dilations[MAX_RANK] = {1};
    for (int i = 0; i < 2 * count; i++) {
        int axis = skipped + i % count;
        int64_t block = node->attrs->window.at[i % count];
        Dim pad = dim_sub(added[i], cropped[i]);
        if (block != blocks->attrs->window.at[i % count] || !dim_is_const(pad) || pad.offset < 0 ||
            __builtin_mul_overflow(block, conv->attrs->dilations.at[axis], &dilations[axis]))
            return decline(
                b, "the block sizes differ, or pads minus crops is not a non-negative constant");
        pads[i / count * spatial + axis] = pad.offset;
    }
    Attrs attrs = *conv->attrs;
    attrs.padding = PADDING_EXPLICIT;
    attrs.pads = (Ints){pads, 2 * spatial};
    attrs.dilations = (Ints){dilations, spatial};
    AxisSet unit = squeeze ? AXIS(1) : 0;
    Value *operands[] = {build_unsqueeze(b, blocks->in[0], unit), conv->in[1], conv->in[2]};
    return build_squeeze(b, build_copy(b, conv, &attrs, operands)->out[0], unit);
}

/* Returns the operand of `node` if the node only repeats it along axes of size 1; otherwise
 * NULL. */
static Value *match_repetition(const Node *node)
{
    if (!node || !(is_op(node, OP_TILE) || is_op(node, OP_EXPAND) || is_op(node, OP_CONCAT)))
        return NULL;
    Value *x = node->in[0];
    for (int i = 1; is_op(node, OP_CONCAT) && i < node->in_count; i++)
        if (node->in[i] != x)
            return NULL;
    bool broadcasts = get_rank(x) == get_rank(node->out[0]) &&
                      shape_broadcasts_into(x->shape, node->out[0]->shape);
    return broadcasts ? x : NULL;
}

/* Stores the factor by which each axis of `source` grows when `before` is broadcast to `after` and
 * each repeated axis is merged into the preceding one. */
static bool find_repeats(const Shape *source, const Shape *before, const Shape *after,
                         int64_t *repeats)
{
    int axis = -1;
    for (int i = 0; i < source->rank; i++)
        repeats[i] = 1;
    for (int i = 0; i < before->rank; i++) {
        bool repeated = !dim_is_equal(before->dims[i], after->dims[i]);
        if (!repeated && axis + 1 < source->rank &&
            dim_is_equal(before->dims[i], source->dims[axis + 1])) {
            axis++;
            continue;
        }
        if (!dim_is(before->dims[i], 1))
            return false;
        if (repeated &&
            (axis < 0 || !dim_is_const(after->dims[i]) ||
             __builtin_mul_overflow(repeats[axis], after->dims[i].offset, &repeats[axis])))
            return false;
    }
    return axis == source->rank - 1;
}

static Value *build_nearest_resize(Builder *b, Value *x, const int64_t *repeats)
{
    Shape vector = {1, {dim_from_int(get_rank(x))}};
    Value *scales = build_constant(b, ELEM_F32, &vector, repeats, ELEM_I64);
    const Attrs *attrs = ATTRS(.sampling = SAMPLING_NEAREST, .coordinates = COORDINATES_ASYMMETRIC,
                               .rounding = ROUND_FLOOR);
    return BUILD_WITH(b, OP_RESIZE, attrs, x, scales);
}

/* Returns whether `repeats` upsamples an image, in either layout, by factors small enough for
 * runtimes to divide by exactly. */
static bool is_image_upsampling(const int64_t *repeats, int rank)
{
    if (rank != 4 || repeats[0] != 1 || (repeats[1] != 1 && repeats[3] != 1))
        return false;
    for (int axis = 1; axis < rank; axis++)
        if (repeats[axis] < 1 || repeats[axis] > 32)
            return false;
    return true;
}

enum { MAX_PLANES = 256 };

/* A gather repeats whole planes, such as the heads of grouped attention, faster than a resize. A
 * result that is reshaped again may be image rows whose columns are repeated next, which one resize
 * handles. */
static bool is_plane_repetition(const Builder *b, const Node *reshape, const int64_t *repeats)
{
    const Node *user = get_rewritable_user(reshape->out[0]);
    Dim planes = get_dim(reshape->out[0], 1);
    return get_target(b)->layout == CHANNELS_FIRST && repeats[2] == 1 && repeats[3] == 1 &&
           dim_is_const(planes) && planes.offset <= MAX_PLANES &&
           !(user && has_trait(user, RESHAPES));
}

static Value *build_repeated_planes(Builder *b, Value *x, int64_t count, int64_t repeats)
{
    int64_t indices[MAX_PLANES];
    for (int64_t i = 0; i < count; i++)
        indices[i] = i / repeats;
    return BUILD_WITH(b, OP_GATHER, ATTRS(.axis = 1), x, build_vector(b, ELEM_I32, indices, count));
}

/* Reshapes `x` to the rank-4 image, or returns NULL. Needed if the reshape that produced the image
 * was merged with the one that inserts the repeated axes. */
static Value *restore_image_shape(Builder *b, Value *x, const Shape *before, const Shape *after)
{
    Shape image =
        shape_remove_axes(before, shape_get_unit_axes(before) & ~shape_get_unit_axes(after));
    return image.rank == 4 ? build_reshape(b, x, &image) : NULL;
}

/* reshape(tile(reshape(x, [n, h, 1, w, 1, c]))) = resize(x, nearest) */
static Value *fuse_upsampling(Builder *b, Node *node)
{
    if (!has_single_use(node->in[0]) || get_rank(node->out[0]) != 4)
        return NULL;
    Value *unsqueezed = match_repetition(get_rewritable_producer(node->in[0]));
    for (int i = 0; i < 2 && match_repetition(get_rewritable_producer(unsqueezed)); i++)
        unsqueezed = match_repetition(unsqueezed->producer);
    const Node *reshape = get_rewritable_producer(unsqueezed);
    if (!reshape || !has_trait(reshape, RESHAPES) || !elem_is_float(unsqueezed->elem))
        return NULL;
    Value *x = reshape->in[0];
    int64_t repeats[MAX_RANK];
    if (get_rank(x) != 4 || !find_repeats(x->shape, unsqueezed->shape, node->in[0]->shape, repeats))
        x = restore_image_shape(b, x, unsqueezed->shape, node->in[0]->shape);
    if (!x || !find_repeats(x->shape, unsqueezed->shape, node->in[0]->shape, repeats) ||
        !is_image_upsampling(repeats, get_rank(x)))
        return NULL;
    if (is_plane_repetition(b, node, repeats))
        return filter_same_type(
            node, build_repeated_planes(b, x, get_dim(node->out[0], 1).offset, repeats[1]));
    return filter_same_type(node, build_nearest_resize(b, x, repeats));
}

/* Repeating rows and then columns is one resize. */
static Value *merge_upsamplings(Builder *b, Node *node)
{
    const Node *inner = match_single_use_producer(node->in[0], OP_RESIZE);
    int64_t first[MAX_RANK], repeats[MAX_RANK];
    if (!inner || !get_resize_repeats(inner, first) || !get_resize_repeats(node, repeats))
        return NULL;
    int rank = get_rank(node->in[0]);
    for (int axis = 0; axis < rank; axis++)
        repeats[axis] *= first[axis];
    return is_image_upsampling(repeats, rank) ? build_nearest_resize(b, inner->in[0], repeats)
                                              : NULL;
}

/* If `value` repeats the planes of some x, optionally times a scalar, returns x times that scalar;
 * otherwise NULL. */
static Value *match_repeated_planes(Builder *b, Value *value)
{
    Value *factor = NULL;
    const Node *scaling = match_single_use_producer(value, OP_MUL);
    if (scaling && (!match_constant_operand(scaling, &value, &factor) ||
                    find_varying_axis(factor, 4) != NO_AXIS))
        return NULL;
    const Node *resize = match_single_use_producer(value, OP_RESIZE);
    int64_t repeats[MAX_RANK];
    if (!resize || get_rank(value) != 4 || !get_resize_repeats(resize, repeats) ||
        get_resized_axes(resize) != AXIS(1))
        return NULL;
    return factor ? BUILD(b, OP_MUL, resize->in[0], factor) : resize->in[0];
}

/* Attention heads that share keys or values become additional rows of one matmul, which avoids the
 * copies. */
static Value *multiply_in_groups(Builder *b, Node *node)
{
    Value *heads = node->in[0];
    if (get_rank(heads) != 4 || get_rank(node->in[1]) != 4 || node->attrs->transpose_a ||
        node->in[2] || !dim_is_const(get_dim(heads, 1)) ||
        !dim_is_equal(get_dim(heads, 1), get_dim(node->in[1], 1)))
        return NULL;
    Value *shared = match_repeated_planes(b, node->in[1]);
    Shape grouped = *heads->shape;
    if (!shared || !dim_divide_exactly(shape_multiply_dims(&grouped, AXIS(1) | AXIS(2)),
                                       get_dim(shared, 1), &grouped.dims[2]))
        return NULL;
    grouped.dims[1] = get_dim(shared, 1);
    heads = try_reshape(b, heads, &grouped);
    if (!heads)
        return NULL;
    return try_reshape(b, BUILD_WITH(b, OP_MATMUL, node->attrs, heads, shared),
                       node->out[0]->shape);
}

#define UPSAMPLING "fuse-upsampling", "Recognize nearest upsampling that is written as repetition"

static const Rule rules[] = {
    {"fuse-pad", "Fuse a pad into a convolution or pool", fuse_pad,
     .ops = {OP_CONV, OP_MAX_POOL, OP_AVG_POOL}},
    {"fuse-pad", "Fuse a pad into a convolution or pool", fuse_same_pad, .ops = {OP_CONV}},
    {"fuse-crop", "Fuse a slice into the preceding transposed convolution", fuse_crop,
     .ops = {OP_SLICE}},
    {"fuse-dilation", "Fuse space_to_batch, conv and batch_to_space into a dilated convolution",
     fuse_dilation, .ops = {OP_BATCH_TO_SPACE}},
    {UPSAMPLING, fuse_upsampling, .ops = {OP_RESHAPE}},
    {UPSAMPLING, merge_upsamplings, .ops = {OP_RESIZE}},
    {"multiply-in-groups", "Multiply grouped heads by their shared matrix instead of repeating it",
     multiply_in_groups, .ops = {OP_MATMUL}},
};

const RuleSet fuse_window_rules = {.name = "fuse-windows", RULES(rules)};
