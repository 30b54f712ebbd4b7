/* The encoders of convolutions, pools and resampling ops. */
#include "ops/window.h"
#include "formats/onnx/write/encoder.h"

/* Convolutions and pools */

/* ONNX Runtime computes SAME padding wrongly with dilation, and in pools whose stride exceeds the
 * window. */
static const char *check_window(const Target *target, const Node *node)
{
    (void)target;
    const Attrs *attrs = node->attrs;
    int count = get_spatial_rank(node);
    bool pools = is_op(node, OP_MAX_POOL) || is_op(node, OP_AVG_POOL);
    int64_t pads[2 * MAX_RANK];
    bool known = window_get_pads(node, pads);
    if (!known && (is_op(node, OP_CONV_TRANSPOSE) || !ints_are_all(attrs->dilations, 1)))
        return "SAME padding with dilation or in ConvTranspose requires static spatial dims";
    if (pools && count > 3)
        return "ONNX Runtime supports pooling over at most 3 spatial axes";
    for (int i = 0; pools && i < count; i++)
        if (known ? MAX(pads[i], pads[count + i]) >= attrs->window.at[i]
                  : attrs->strides.at[i] > attrs->window.at[i])
            return "ONNX Runtime requires a pool's pads, and its SAME strides, to fit within the "
                   "window";
    return NULL;
}

static const char *check_pool(const Target *target, const Node *node)
{
    bool is_max = is_op(node, OP_MAX_POOL), is_dilated = !ints_are_all(node->attrs->dilations, 1);
    const char *reason =
        pick_reason(check_opset(target, is_max && node->in[0]->elem == ELEM_F64, 8),
                    check_opset(target, is_dilated, is_max ? 10 : 19));
    return pick_reason(reason, pick_reason(check_opset(target, node->attrs->ceil_mode, 10),
                                           check_window(target, node)));
}

/* Writes explicit padding if it is known, since runtimes disagree on SAME. */
static void put_padding(ProtoWriter *out, const Node *node)
{
    int count = get_spatial_rank(node);
    int64_t pads[2 * MAX_RANK], extra[MAX_RANK];
    if (!window_get_pads(node, pads)) {
        onnx_put_c_string(out, "auto_pad", onnx_paddings[node->attrs->padding]);
        return;
    }
    if (is_op(node, OP_CONV_TRANSPOSE)) {
        bool is_explicit = node->attrs->padding == PADDING_EXPLICIT;
        for (int i = 0; i < count; i++) {
            extra[i] =
                (is_explicit ? node->attrs->output_padding.at[i] : 0) - MIN(pads[count + i], 0);
            pads[count + i] = MAX(pads[count + i], 0);
        }
        if (!ints_are_all((Ints){extra, count}, 0))
            onnx_put_ints(out, "output_padding", (Ints){extra, count});
    }
    onnx_put_ints(out, "pads", (Ints){pads, 2 * count});
}

/* Before opset 22 the checker counts a last window that runtimes omit. */
static bool needs_ceil_mode(const Node *node)
{
    if (!node->attrs->ceil_mode || node->attrs->padding != PADDING_EXPLICIT)
        return false;
    Attrs attrs = *node->attrs;
    attrs.ceil_mode = false;
    Node floored = {.op = node->op, .attrs = &attrs, .in = node->in, .in_count = node->in_count};
    for (int i = 0; i < get_spatial_rank(node); i++)
        if (!dim_is_equal(window_get_output_dim(&floored, i, get_dim(node->in[0], 2 + i)),
                          get_dim(node->out[0], 2 + i)))
            return true;
    return false;
}

void onnx_put_window(ProtoWriter *out, const Node *node)
{
    bool convolves = is_op(node, OP_CONV) || is_op(node, OP_CONV_TRANSPOSE), sized = true;
    int64_t window[MAX_RANK];
    int count = get_spatial_rank(node);
    for (int i = 0; i < count; i++) {
        sized &= dim_is_const(window_get_size(node, i));
        window[i] = window_get_size(node, i).offset;
    }
    if (sized)
        onnx_put_ints(out, "kernel_shape", (Ints){window, count});
    onnx_put_ints(out, "strides", node->attrs->strides);
    if (convolves || !ints_are_all(node->attrs->dilations, 1))
        onnx_put_ints(out, "dilations", node->attrs->dilations);
    if (convolves)
        onnx_put_int(out, "group", node->attrs->groups);
    put_padding(out, node);
    onnx_put_flag(out, "ceil_mode", needs_ceil_mode(node));
    onnx_put_flag(out, "count_include_pad", node->attrs->count_pads);
}

static void encode_window(Encoding *e)
{
    onnx_put_window(e->out, e->node);
}

const OpEncoder onnx_conv_encoder = {check_window, encode_window};
const OpEncoder onnx_pool_encoder = {check_pool, encode_window};

/* Resampling */

AxisSet onnx_get_unresized_axes(const Node *resize)
{
    const Value *x = resize->in[0], *scales = resize->in[1];
    AxisSet unresized = 0;
    for (int axis = 0; axis < get_rank(x); axis++)
        if (scales ? scales->constant && constant_get_float(scales->constant, axis) == 1
                   : dim_is_equal(get_dim(x, axis), get_dim(resize->out[0], axis)))
            unresized |= AXIS(axis);
    return unresized;
}

/* ONNX Runtime interpolates only over the spatial axes of images and volumes. */
static bool interpolates_images(const Node *node)
{
    const Value *x = node->in[0], *scales_or_sizes = node->in[1] ? node->in[1] : node->in[2];
    AxisSet unresized = onnx_get_unresized_axes(node);
    bool linear = node->attrs->sampling == SAMPLING_LINEAR;
    if (get_rank(x) == 2 || (linear && get_rank(x) == 3) ||
        (!unresized && !is_model_constant(scales_or_sizes)))
        return true;
    if (!axes_has(unresized, 0))
        return false;
    if (get_rank(x) == 4)
        return axes_has(unresized, 1) || (linear && axes_has(unresized, 3));
    return linear && get_rank(x) == 5 && axes_has(unresized, 1);
}

static bool is_upsampling(const Node *node)
{
    const Attrs *attrs = node->attrs;
    const Value *scales = node->in[1];
    if (!scales || !scales->constant || attrs->coordinates != COORDINATES_ASYMMETRIC ||
        attrs->sampling == SAMPLING_CUBIC ||
        (attrs->sampling == SAMPLING_NEAREST && attrs->rounding != ROUND_FLOOR))
        return false;
    for (int axis = 0; axis < get_rank(node->in[0]); axis++)
        if (constant_get_float(scales->constant, axis) < 1)
            return false;
    return true;
}

static OperatorId select_upsample(int opset, const Node *node)
{
    (void)node;
    return opset < 10 ? ONNX_Upsample : ONNX_NONE;
}

static const char *check_resize(const Target *target, const Node *node)
{
    const Attrs *attrs = node->attrs;
    bool nearest = attrs->sampling == SAMPLING_NEAREST;
    if (!nearest && !interpolates_images(node))
        return "ONNX Runtime does not interpolate along these axes";
    if (attrs->coordinates == COORDINATES_TF_HALF_PIXEL && target->opset >= 13 &&
        !(nearest && attrs->rounding == ROUND_FLOOR))
        return "opset 13 removed the coordinate mode tf_half_pixel_for_nn";
    return pick_reason(
        check_opset(target, attrs->coordinates == COORDINATES_HALF_PIXEL_SYMMETRIC, 19),
        check_opset(target, target->opset < 11 && !is_upsampling(node), 11));
}

static void encode_upsampling(Encoding *e)
{
    if (e->opset >= 9)
        return;
    float scales[MAX_RANK];
    for (int axis = 0; axis < get_rank(e->in[0]); axis++)
        scales[axis] = (float)constant_get_float(e->in[1]->constant, axis);
    onnx_put_floats(e->out, "scales", scales, get_rank(e->in[0]));
    e->in[1] = NULL;
}

static void encode_resize(Encoding *e)
{
    Attrs attrs = *e->attrs;
    onnx_put_c_string(e->out, "mode", onnx_samplings[attrs.sampling]);
    if (e->opset < 11) {
        encode_upsampling(e);
        return;
    }
    /* floor(t) is t - 1/2 rounded half up. */
    if (attrs.coordinates == COORDINATES_TF_HALF_PIXEL && e->opset >= 13) {
        attrs.coordinates = COORDINATES_HALF_PIXEL;
        attrs.rounding = ROUND_HALF_UP;
    }
    onnx_put_c_string(e->out, "coordinate_transformation_mode",
                      onnx_coordinates[attrs.coordinates]);
    if (attrs.sampling == SAMPLING_NEAREST)
        onnx_put_c_string(e->out, "nearest_mode", onnx_roundings[attrs.rounding]);
    if (attrs.sampling == SAMPLING_CUBIC) {
        onnx_put_float(e->out, "cubic_coeff_a", attrs.alpha);
        onnx_put_flag(e->out, "exclude_outside", attrs.exclusive);
    }
    Value *empty = e->opset < 13 ? onnx_make_filled_parameter(e, ELEM_F32, &(Shape){1}, 0) : NULL;
    e->in[3] = e->in[2];
    e->in[2] = e->in[1] ? e->in[1] : empty;
    e->in[1] = empty;
}

static const char *check_grid_sample(const Target *target, const Node *node)
{
    if (!*onnx_grid_borders[node->attrs->border])
        return "GridSample supports only constant, reflect and edge borders";
    return check_opset(target, get_rank(node->in[0]) != 4, 20);
}

static void encode_grid_sample(Encoding *e)
{
    onnx_put_c_string(e->out, "mode",
                      (e->opset < 20 ? onnx_old_samplings : onnx_samplings)[e->attrs->sampling]);
    onnx_put_c_string(e->out, "padding_mode", onnx_grid_borders[e->attrs->border]);
    onnx_put_flag(e->out, "align_corners", e->attrs->coordinates == COORDINATES_ALIGN_CORNERS);
}

const OpEncoder onnx_resize_encoder = {check_resize, encode_resize, select_upsample};
const OpEncoder onnx_grid_sample_encoder = {check_grid_sample, encode_grid_sample};
