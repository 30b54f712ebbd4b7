/* Ops that permute axes or factors of them: transpose, and the moves of blocks of pixels into and
 * out of the channels or the batch. */
#include <inttypes.h>

#include "ops/data_movement.h"
#include "ops/families.h"
#include "ops/pixel_blocks.h"
#include "ops/window.h"

static void infer_transpose(Inference *inference, const Node *node)
{
    const Value *x = node->in[0];
    Perm perm = node->attrs->perm;
    REQUIRE(inference->cx, perm.rank == get_rank(x),
            "the permutation has %d axes, but the operand has %d", perm.rank, get_rank(x));
    inference->out[0] = (ResultType){.elem = x->elem, .shape = shape_permute(x->shape, perm)};
    track_elements(inference, node, FIRST_OPERAND);
}

static View make_transpose_view(const Node *node, const Tensor *in, const Tensor *out)
{
    (void)out;
    return transpose_tensor_view(in, node->attrs->perm);
}

VIEW_FAMILY(transpose);

static Dim count_blocks(Inference *inference, Dim size, Dim block)
{
    Dim remainder = dim_mod(size, block);
    REQUIRE(inference->cx, !dim_is_const(remainder) || remainder.offset == 0,
            "dimension %s is not a multiple of the block factor %" PRId64,
            format_dim(inference->arena, size), block.offset);
    return dim_floor_div(size, block);
}

/* Depth and space */

static void infer_pixel_blocks(Inference *inference, const Node *node, bool to_space)
{
    const Value *x = node->in[0];
    expect_rank(inference, x, 4, "the operand");
    expect_at_least(inference, node->attrs->size, 1, "the block size");
    Dim side = dim_from_int(node->attrs->size);
    Shape shape = *x->shape;
    for (int axis = 1; axis < 4; axis++) {
        bool is_channel = axis == get_channel_axis(node->attrs->layout, 4);
        Dim factor = is_channel ? dim_mul(side, side) : side;
        shape.dims[axis] = is_channel == to_space
                               ? count_blocks(inference, shape.dims[axis], factor)
                               : dim_mul(shape.dims[axis], factor);
    }
    inference->out[0] = (ResultType){.elem = x->elem, .shape = shape};
}

static void infer_depth_to_space(Inference *inference, const Node *node)
{
    infer_pixel_blocks(inference, node, true);
}

static void infer_space_to_depth(Inference *inference, const Node *node)
{
    infer_pixel_blocks(inference, node, false);
}

PixelBlocks factor_pixel_blocks(const Attrs *attrs, const Shape *depth_shape)
{
    enum { BATCH, CHANNEL, Y, X, ROW, COLUMN, FACTORS };
    static const Perm depth_orders[][2] = {
        [CHANNELS_FIRST] = {{FACTORS, {BATCH, ROW, COLUMN, CHANNEL, Y, X}},
                            {FACTORS, {BATCH, CHANNEL, ROW, COLUMN, Y, X}}},
        [CHANNELS_LAST] = {{FACTORS, {BATCH, Y, X, ROW, COLUMN, CHANNEL}},
                           {FACTORS, {BATCH, Y, X, CHANNEL, ROW, COLUMN}}}};
    static const Perm space_orders[] = {
        [CHANNELS_FIRST] = {FACTORS, {BATCH, CHANNEL, Y, ROW, X, COLUMN}},
        [CHANNELS_LAST] = {FACTORS, {BATCH, Y, ROW, X, COLUMN, CHANNEL}}};
    Layout layout = attrs->layout;
    Dim side = dim_from_int(attrs->size);
    Shape sizes = {FACTORS,
                   {[BATCH] = depth_shape->dims[0],
                    [CHANNEL] = dim_floor_div(depth_shape->dims[get_channel_axis(layout, 4)],
                                              dim_mul(side, side)),
                    [Y] = depth_shape->dims[get_spatial_axis(layout, 0)],
                    [X] = depth_shape->dims[get_spatial_axis(layout, 1)],
                    [ROW] = side,
                    [COLUMN] = side}};
    Perm order = depth_orders[layout][attrs->channel_major];
    return (PixelBlocks){shape_permute(&sizes, order),
                         perm_compose(perm_invert(order), space_orders[layout])};
}

static View make_pixel_block_view(const Attrs *attrs, const Tensor *depth_tensor, bool to_space)
{
    Shape shape = {4};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = dim_from_int(depth_tensor->shape[axis]);
    PixelBlocks blocks = factor_pixel_blocks(attrs, &shape);
    Shape from = to_space ? blocks.factors : shape_permute(&blocks.factors, blocks.to_space);
    Tensor source = tensor_describe(depth_tensor->elem, &from);
    return transpose_tensor_view(&source,
                                 to_space ? blocks.to_space : perm_invert(blocks.to_space));
}

static View make_depth_to_space_view(const Node *node, const Tensor *in, const Tensor *out)
{
    (void)out;
    return make_pixel_block_view(node->attrs, in, true);
}

static View make_space_to_depth_view(const Node *node, const Tensor *in, const Tensor *out)
{
    (void)in;
    return make_pixel_block_view(node->attrs, out, false);
}

VIEW_FAMILY(depth_to_space);
VIEW_FAMILY(space_to_depth);

/* Batch and space */

static void infer_batch_blocks(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *pads = node->in[1];
    Ints window = node->attrs->window;
    REQUIRE(inference->cx, window.count < get_rank(x),
            "`window` has %d entries, too many for an input of shape %s", window.count,
            shape_format(inference->arena, x->shape));
    require_entries(inference, pads, 2 * (int64_t)window.count, "the pads or crops");
    bool to_batch = is_op(node, OP_SPACE_TO_BATCH);
    Shape shape = *x->shape;
    Dim offsets = dim_from_int(1);
    for (int i = 0; i < window.count; i++) {
        Dim block = dim_from_int(window.at[i]), *size = &shape.dims[i + 1];
        Dim pad_begin = get_entry(pads, i), pad_end = get_entry(pads, window.count + i);
        offsets = dim_mul(offsets, block);
        REQUIRE(inference->cx, block.offset > 0 && dim_is_const(offsets),
                "block size %" PRId64 " of spatial axis %d is not positive, or overflows the batch",
                block.offset, i);
        REQUIRE(inference->cx,
                dim_get_upper_bound(pad_begin) >= 0 && dim_get_upper_bound(pad_end) >= 0,
                "the pads or crops of spatial axis %d must not be negative, but are %s and %s", i,
                format_dim(inference->arena, pad_begin), format_dim(inference->arena, pad_end));
        Dim margin = dim_add(pad_begin, pad_end);
        *size = to_batch ? count_blocks(inference, dim_add(*size, margin), block)
                         : dim_sub(dim_mul(*size, block), margin);
    }
    shape.dims[0] = to_batch ? dim_mul(shape.dims[0], offsets)
                             : count_blocks(inference, shape.dims[0], offsets);
    inference->out[0] = (ResultType){.elem = x->elem, .shape = shape};
}

/* Iterates over the pixels of the spatial tensor, each of which maps to one pixel of the batched
 * tensor. */
static void eval_batch_blocks(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    REQUIRE(ev->cx, out->data,
            "the pads or crops overflow the result shape for an input of type %s",
            tensor_format_type(ev->scratch, in));
    bool to_batch = is_op(node, OP_SPACE_TO_BATCH);
    const Tensor *spatial = to_batch ? in : out, *batched = to_batch ? out : in;
    Ints window = node->attrs->window;
    int rank = window.count + 1;
    size_t run = get_element_bytes(ev->cx, in) * (size_t)tensor_count_range(in, rank, in->rank);
    memset(out->data, 0, elem_count_bytes(out->elem, tensor_get_count(out)));

    int64_t index[MAX_RANK] = {0}, pixels = run ? tensor_count_range(spatial, 0, rank) : 0;
    for (int64_t pixel = 0; pixel < pixels; pixel++, advance_index(index, spatial->shape, rank)) {
        int64_t offset = 0, block = 0;
        for (int i = 0; i < window.count; i++) {
            int64_t padded = index[i + 1] + tensor_get_int(&in[1], i);
            offset = offset * window.at[i] + padded % window.at[i];
            block = block * batched->shape[i + 1] + padded / window.at[i];
        }
        int64_t batched_pixel =
            (offset * spatial->shape[0] + index[0]) * tensor_count_range(batched, 1, rank) + block;
        memcpy((char *)out->data + (size_t)(to_batch ? batched_pixel : pixel) * run,
               (const char *)in->data + (size_t)(to_batch ? pixel : batched_pixel) * run, run);
    }
}

const Family space_to_batch_family = {
    .infer = infer_batch_blocks, .eval = eval_batch_blocks, .exact_types = true};
const Family batch_to_space_family = {
    .infer = infer_batch_blocks, .eval = eval_batch_blocks, .exact_types = true};
