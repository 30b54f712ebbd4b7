/* Lowering of convolutions, pools and resizes. */
#include <math.h>

#include "formats/tflite/write/lower.h"
#include "ops/build_sampling.h"
#include "ops/resize.h"
#include "ops/window.h"

static BuiltinChoice choose_padded(const Node *node, BuiltinId id)
{
    return choose_if(window_fits_padding(node, PADDING_EXPLICIT) ||
                         window_fits_padding(node, PADDING_SAME_UPPER),
                     id, "the padding is neither VALID nor SAME");
}

/* Sets an option for the width, for the height before it, and for the depth if there is one. */
static void set_spatial(Operator *op, OptionId width, Ints numbers)
{
    for (int back = 0; back < numbers.count; back++)
        set_option(op, width - back, numbers.at[numbers.count - 1 - back]);
}

static void set_window(PendingOperator *pending, bool valid)
{
    const Attrs *attrs = pending->node->attrs;
    set_option(&pending->op, OPTION_PADDING, valid ? OPTION_VALID : OPTION_SAME);
    set_spatial(&pending->op, OPTION_STRIDE_W, attrs->strides);
    set_spatial(&pending->op, OPTION_DILATION_W, attrs->dilations);
    set_spatial(&pending->op, OPTION_WINDOW_W, attrs->window);
}

static void fill_window(PendingOperator *pending)
{
    const Node *node = pending->node;
    set_window(pending, window_fits_padding(node, PADDING_EXPLICIT));
    if (pending->op.builtin->id == TFL_DEPTHWISE_CONV_2D)
        set_option(&pending->op, OPTION_MULTIPLIER,
                   count_output_channels(node).offset / node->attrs->groups);
}

/* With one input channel both operators apply, and the axis order of the weights decides. */
bool is_depthwise(const Node *conv)
{
    return is_op(conv, OP_CONV) && get_spatial_rank(conv) == 2 &&
           (conv_is_depthwise(conv) ||
            (dim_is(count_input_channels(conv), 1) && get_filter_input_axis(conv) == 0));
}

static const char *check_convolution(const Node *node)
{
    int count = get_spatial_rank(node);
    if (count != 2 && count != 3)
        return "convolutions require 2 or 3 spatial axes";
    if (!shape_is_static(node->in[1]->shape))
        return "the weights must have a static shape";
    bool takes_groups = count == 2 && is_op(node, OP_CONV);
    return node->attrs->groups > 1 && !takes_groups
               ? "only 2-D forward convolutions support groups above 1"
               : NULL;
}

static BuiltinChoice choose_conv(const Node *node)
{
    BuiltinId id = get_spatial_rank(node) == 3 ? TFL_CONV_3D
                   : is_depthwise(node)        ? TFL_DEPTHWISE_CONV_2D
                                               : TFL_CONV_2D;
    const char *reason = check_convolution(node);
    return reason ? (BuiltinChoice){id, reason} : choose_padded(node, id);
}

/* The result has stride * n + excess elements along an axis of n. */
static int64_t get_transposed_excess(const Node *node, int index)
{
    return window_get_output_dim(node, index, dim_from_int(0)).offset;
}

/* The kernel takes the result shape, and crops the begin padding of the forward convolution. That
 * convolution must map the result shape to the operand's. */
static bool fits_transposed_padding(const Node *node, bool valid)
{
    for (int index = 0; index < get_spatial_rank(node); index++) {
        Dim pad_begin, pad_end;
        window_get_symbolic_pads(node, index, &pad_begin, &pad_end);
        int64_t stride = node->attrs->strides.at[index],
                excess = get_transposed_excess(node, index);
        int64_t cropped = window_get_size(node, index).offset - stride - excess;
        bool fits = valid
                        ? dim_is(pad_begin, 0) && cropped <= 0 && cropped > -stride
                        : dim_is(pad_begin, MAX(cropped, 0) / 2) && excess <= 0 && excess > -stride;
        if (!fits)
            return false;
    }
    return true;
}

static BuiltinChoice choose_conv_transpose(const Node *node)
{
    BuiltinId id = get_spatial_rank(node) == 3 ? TFL_CONV_3D_TRANSPOSE : TFL_TRANSPOSE_CONV;
    const char *reason = check_convolution(node);
    if (reason || !ints_are_all(node->attrs->dilations, 1))
        return (BuiltinChoice){id,
                               reason ? reason : "transposed convolutions require dilations of 1"};
    return choose_if(fits_transposed_padding(node, true) || fits_transposed_padding(node, false),
                     id, "the padding is neither VALID nor SAME");
}

/* shape(x) * factors + terms */
static Value *build_affine_shape(Builder *b, Value *x, const int64_t *factors, const int64_t *terms)
{
    int rank = get_rank(x);
    Value *sizes = BUILD_WITH(b, OP_SHAPE, ATTRS(.elem = ELEM_I32), x);
    sizes = BUILD(b, OP_MUL, sizes, make_i32_vector(b, factors, rank));
    return ints_are_all((Ints){terms, rank}, 0)
               ? sizes
               : BUILD(b, OP_ADD, sizes, make_i32_vector(b, terms, rank));
}

static Value *build_transposed_shape(Builder *b, const Node *node)
{
    const Value *result = node->out[0];
    int rank = get_rank(result);
    int64_t factors[MAX_RANK] = {0}, terms[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        if (dim_is_const(get_dim(result, axis))) {
            terms[axis] = get_dim(result, axis).offset;
        } else {
            factors[axis] = axis ? node->attrs->strides.at[axis - 1] : 1;
            terms[axis] = axis ? get_transposed_excess(node, axis - 1) : 0;
        }
    }
    return shape_is_static(result->shape) ? make_i32_vector(b, terms, rank)
                                          : build_affine_shape(b, node->in[0], factors, terms);
}

static void fill_conv_transpose(PendingOperator *pending)
{
    const Node *node = pending->node;
    Value *shape = build_transposed_shape(pending->b, node);
    set_operands(pending, OPERANDS(shape, node->in[1], node->in[0], node->in[2]));
    set_window(pending, fits_transposed_padding(node, true));
}

static BuiltinChoice choose_pool(const Node *node)
{
    BuiltinId id = get_direct_builtin(node->op->id);
    if (get_spatial_rank(node) != 2 || !ints_are_all(node->attrs->dilations, 1))
        return (BuiltinChoice){id, "pools require 2 spatial axes and dilations of 1"};
    if (node->attrs->count_pads) {
        int64_t pads[2 * MAX_RANK];
        if (!window_get_pads(node, pads) || !ints_are_all((Ints){pads, 4}, 0))
            return (BuiltinChoice){id, "AVERAGE_POOL_2D does not support `count_pads`"};
    }
    return choose_padded(node, id);
}

/* Resizes */

typedef struct ResizeMode {
    Coordinates coordinates;
    Rounding rounding; /* For nearest sampling. */
    OptionId option;
} ResizeMode;

enum { MODE_COUNT = 3 };

/* In order of preference. The half-pixel positions are furthest from ties. */
static const ResizeMode nearest_modes[MODE_COUNT] = {
    {COORDINATES_TF_HALF_PIXEL, ROUND_FLOOR, OPTION_HALF_PIXEL},
    {COORDINATES_ASYMMETRIC, ROUND_FLOOR, OPTION_UNUSED},
    {COORDINATES_ALIGN_CORNERS, ROUND_HALF_UP, OPTION_ALIGN_CORNERS},
};

static const ResizeMode linear_modes[MODE_COUNT] = {
    {COORDINATES_HALF_PIXEL, .option = OPTION_HALF_PIXEL},
    {COORDINATES_ASYMMETRIC, .option = OPTION_UNUSED},
    {COORDINATES_ALIGN_CORNERS, .option = OPTION_ALIGN_CORNERS},
};

enum { HEIGHT = 1, WIDTH = 2, MAX_COMPARED_SAMPLES = 1 << 16, TYPICAL_SIZE = 3 };

/* The kernels take the ratio of the sizes as the scale. */
static bool is_scale_size_ratio(const Node *node, int axis)
{
    float scale;
    if (!node->in[1])
        return true;
    if (!get_resize_scale(node, axis, &scale))
        return false;
    Dim from = get_dim(node->in[0], axis), to = get_dim(node->out[0], axis);
    return dim_is_const(from) && dim_is_const(to) ? (float)to.offset / (float)from.offset == scale
                                                  : scale == floorf(scale) && scale <= INT16_MAX;
}

static bool is_mode(const Node *node, const ResizeMode *mode)
{
    const Attrs *attrs = node->attrs;
    bool nearest = attrs->sampling == SAMPLING_NEAREST;
    bool same =
        attrs->coordinates == mode->coordinates && (!nearest || attrs->rounding == mode->rounding);
    return same && is_scale_size_ratio(node, HEIGHT) && is_scale_size_ratio(node, WIDTH);
}

static double get_sampled_position(const Attrs *attrs, int64_t from, int64_t to, float scale,
                                   int64_t i)
{
    Taps taps = compute_resize_taps(attrs, from, to, scale, i);
    double position = 0;
    for (int tap = 0; tap < taps.count; tap++)
        position += taps.weight[tap] * (double)taps.index[tap];
    return position;
}

/* Returns whether `mode` samples the same positions along `axis`. At an integer scale the pattern
 * repeats, so a small size represents a dynamic one. */
static bool is_equivalent_sampling(const Node *node, const ResizeMode *mode, int axis)
{
    Dim size = get_dim(node->in[0], axis), result = get_dim(node->out[0], axis);
    float scale;
    if (!get_resize_scale(node, axis, &scale))
        return false;
    int64_t from = size.offset, to = result.offset;
    if (!dim_is_const(size) || !dim_is_const(result)) {
        if (scale != floorf(scale) || scale > INT16_MAX ||
            mode->coordinates == COORDINATES_ALIGN_CORNERS ||
            node->attrs->coordinates == COORDINATES_ALIGN_CORNERS)
            return false;
        from = TYPICAL_SIZE;
        to = from * (int64_t)scale;
    }
    Attrs other = *node->attrs;
    other.coordinates = mode->coordinates;
    other.rounding = mode->rounding;
    for (int64_t i = 0; i < to; i++)
        if (i == MAX_COMPARED_SAMPLES ||
            get_sampled_position(node->attrs, from, to, scale, i) !=
                get_sampled_position(&other, from, to, (float)to / (float)from, i))
            return false;
    return true;
}

/* The kernel rounds positions differently, which at some sizes selects a neighboring element. */
static bool is_equivalent_nearest(const Node *node, const ResizeMode *mode, int axis)
{
    Attrs kernel = {.coordinates = mode->coordinates, .rounding = mode->rounding};
    return has_same_nearest_indices(&kernel, get_dim(node->in[0], axis),
                                    get_dim(node->out[0], axis)) &&
           ((is_mode(node, mode) && !node->in[1]) || is_equivalent_sampling(node, mode, axis));
}

static const ResizeMode *find_resize_mode(const Node *node)
{
    bool nearest = node->attrs->sampling == SAMPLING_NEAREST;
    const ResizeMode *modes = nearest ? nearest_modes : linear_modes, *end = modes + MODE_COUNT;
    for (int exactly = 1; exactly >= 0; exactly--) {
        for (const ResizeMode *mode = modes; mode < end; mode++) {
            if (exactly && !is_mode(node, mode))
                continue;
            bool fits = true;
            for (int axis = HEIGHT; axis <= WIDTH; axis++)
                fits &= nearest ? is_equivalent_nearest(node, mode, axis)
                                : exactly || is_equivalent_sampling(node, mode, axis);
            if (fits)
                return mode;
        }
    }
    return NULL;
}

static BuiltinChoice choose_resize(const Node *node)
{
    Sampling sampling = node->attrs->sampling;
    BuiltinId id = sampling == SAMPLING_NEAREST ? TFL_RESIZE_NEAREST_NEIGHBOR : TFL_RESIZE_BILINEAR;
    if (sampling == SAMPLING_CUBIC)
        return (BuiltinChoice){id, "`sampling` must be nearest or linear, not cubic"};
    if (get_rank(node->in[0]) != 4 || (get_resized_axes(node) & ~(AXIS(HEIGHT) | AXIS(WIDTH))))
        return (BuiltinChoice){id,
                               "the resize kernels require rank 4, and resize only axes 1 and 2"};
    return choose_if(find_resize_mode(node), id,
                     "no resize kernel has an equivalent coordinate mode and rounding");
}

static Value *build_resized_sizes(Builder *b, const Node *node)
{
    int64_t factors[4] = {0}, terms[4] = {0};
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        Dim size = get_dim(node->out[0], axis);
        float scale;
        if (dim_is_const(size))
            terms[axis] = size.offset;
        else if (node->in[1] && get_resize_scale(node, axis, &scale))
            factors[axis] = (int64_t)scale;
        else
            return build_slice(b, cast_to_i32(b, node->in[2]), 0, HEIGHT, WIDTH + 1);
    }
    if (ints_are_all((Ints){factors, 4}, 0))
        return make_i32_vector(b, terms + HEIGHT, 2);
    return build_slice(b, build_affine_shape(b, node->in[0], factors, terms), 0, HEIGHT, WIDTH + 1);
}

static void fill_resize(PendingOperator *pending)
{
    const ResizeMode *mode = find_resize_mode(pending->node);
    set_operands(pending, OPERANDS(pending->in[0], build_resized_sizes(pending->b, pending->node)));
    if (mode->option != OPTION_UNUSED)
        set_option(&pending->op, mode->option, true);
}

const OpLowering window_lowerings[OP_COUNT] = {
    [OP_CONV] = {choose_conv, fill_window},
    [OP_CONV_TRANSPOSE] = {choose_conv_transpose, fill_conv_transpose},
    [OP_MAX_POOL] = {choose_pool, fill_window},
    [OP_AVG_POOL] = {choose_pool, fill_window},
    [OP_RESIZE] = {choose_resize, fill_resize},
};
