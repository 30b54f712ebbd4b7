/* conv and conv_transpose. */
#include "kernels/gemm.h"
#include "ops/data_movement.h"
#include "ops/expect.h"
#include "ops/families.h"
#include "ops/rows.h"
#include "ops/sliding_window.h"
#include "ops/window.h"

static void infer_conv(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *weights = node->in[1], *bias = node->in[2];
    const Attrs *attrs = node->attrs;
    expect_image(inference, x);
    expect_rank(inference, weights, get_rank(x), "the weights");
    expect_elem(inference, weights, x->elem, "the weights");
    expect_elem(inference, bias, x->elem, "the bias");
    REQUIRE(inference->cx, attrs->filter.rank == get_rank(x),
            "`filter` has %d axes, but the input has rank %d", attrs->filter.rank, get_rank(x));
    Dim grouped = get_dim(weights, perm_invert(attrs->filter).at[0]);
    expect_groups(inference, grouped, attrs->groups, "the grouped dimension of the weights");

    int axis = get_channel_axis(attrs->layout, get_rank(x));
    unify_dims(inference, get_dim(x, axis), count_input_channels(node),
               "the channel counts of the input and the weights");
    expect_shape(inference, bias, SHAPE(count_output_channels(node)), "the bias");
    infer_windows(inference, node);
    inference->out->shape.dims[axis] = count_output_channels(node);
}

static Images get_images(const Tensor *tensor, Perm perm)
{
    return (Images){tensor->data, transpose_tensor_view(tensor, perm)};
}

/* Returns whether the input is already its im2col matrix. */
static bool is_pointwise(const Convolution *conv)
{
    for (int index = 0; index < conv->x.view.rank - 2; index++) {
        const WindowAxis *slide = &conv->axes[index];
        if (slide->tap_count != 1 || slide->stride != 1 || slide->pad_begin ||
            slide->extent != slide->window_count)
            return false;
    }
    return conv->groups == 1;
}

static void eval_pointwise_conv(Evaluation *ev, const Convolution *conv, Layout layout,
                                const Tensor *in, Tensor *out)
{
    const View *weights = &conv->weights.view;
    int64_t outputs = weights->shape[0], inputs = weights->shape[1];
    int64_t pixels = tensor_count_axes(out, get_spatial_axes(layout, out->rank));
    if (layout == CHANNELS_LAST)
        gemm(ev->cx,
             &(Gemm){out->elem, out->shape[0] * pixels, outputs, inputs, .a = {in->data, inputs, 1},
                     .b = {conv->weights.data, weights->strides[1], weights->strides[0]},
                     .c = out->data, .c_stride = outputs, .start = {conv->bias, 0, 1}});
    for (int64_t sample = 0; layout == CHANNELS_FIRST && sample < out->shape[0]; sample++)
        gemm(ev->cx, &(Gemm){out->elem, outputs, pixels, inputs,
                             .a = {conv->weights.data, weights->strides[0], weights->strides[1]},
                             .b = {tensor_get_address(in, sample * inputs * pixels), pixels, 1},
                             .c = tensor_get_address(out, sample * outputs * pixels),
                             .c_stride = pixels, .start = {conv->bias, 1, 0}});
}

static void eval_conv(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    if (tensor_get_count(out) == 0)
        return;
    const Attrs *attrs = node->attrs;
    Perm perm = get_layout_perm(attrs->layout, CHANNELS_FIRST, in->rank);
    Convolution conv = {out->elem,
                        get_images(in, perm),
                        get_images(out, perm),
                        get_images(&in[1], perm_invert(attrs->filter)),
                        in[2].data,
                        attrs->groups};
    bool transposed = is_op(node, OP_CONV_TRANSPOSE);
    const View *wide = transposed ? &conv.y.view : &conv.x.view;
    const View *narrow = transposed ? &conv.x.view : &conv.y.view;
    for (int axis = 2; axis < in->rank; axis++)
        conv.axes[axis - 2] = make_window_axis(attrs, axis - 2, wide->shape[axis],
                                               narrow->shape[axis], conv.weights.view.shape[axis]);
    if (transposed)
        convolve_transposed(ev->scratch, &conv);
    else if (is_pointwise(&conv))
        eval_pointwise_conv(ev, &conv, attrs->layout, in, out);
    else
        convolve(ev->scratch, &conv);
}

const Family conv_family = {infer_conv, eval_conv, .unaligned = 1 << 1};
const Family conv_transpose_family = {infer_conv, eval_conv, .unaligned = 1 << 1};
