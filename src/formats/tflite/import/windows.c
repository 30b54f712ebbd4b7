/* Converters for convolutions, pools and resizes. */
#include "formats/tflite/import/import.h"
#include "ops/build_sampling.h"
#include "ops/data_movement.h"

enum { HEIGHT = 1, WIDTH = 2 };

/* Returns the options for (depth,) height and width, whose ids are consecutive and end at
 * `width`. */
static Ints get_spatial_option(Conversion *c, OptionId width, int count)
{
    int64_t *numbers = NEW_ARRAY(get_scratch(c->b), int64_t, count);
    for (int i = 0; i < count; i++)
        numbers[i] = tfl_get_option(c, width - (count - 1 - i));
    return (Ints){numbers, count};
}

static Attrs get_window_attrs(Conversion *c, const Value *x)
{
    static const int64_t zeros[2 * MAX_RANK];
    int count = c->id == TFL_CONV_3D || c->id == TFL_CONV_3D_TRANSPOSE ? 3 : 2;
    require_operand_rank(c->b, x, "an input", count + 2, count + 2);
    bool same = tfl_get_option(c, OPTION_PADDING) == OPTION_SAME;
    return (Attrs){.layout = CHANNELS_LAST,
                   .window = get_spatial_option(c, OPTION_WINDOW_W, count),
                   .strides = get_spatial_option(c, OPTION_STRIDE_W, count),
                   .dilations = get_spatial_option(c, OPTION_DILATION_W, count),
                   .padding = same ? PADDING_SAME_UPPER : PADDING_EXPLICIT,
                   .pads = {zeros, 2 * count},
                   .output_padding = {zeros, count},
                   .groups = 1};
}

static Perm get_filter_perm(Conversion *c, const Value *x)
{
    require_operand_rank(c->b, c->in[1], "weights", get_rank(x), get_rank(x));
    if (get_rank(x) == 5)
        return (Perm){5, {2, 3, 4, 1, 0}};
    return perm_make_move(4, c->id == TFL_CONV_2D ? 1 : 0, 3);
}

/* The kernels require a bias, so TFLite's converter supplies zeros. */
static Value *drop_zero_bias(Value *bias)
{
    const Node *dequantize = match_producer(bias, OP_DEQUANTIZE);
    return dequantize && !dequantize->in[2] && is_number(dequantize->in[0], 0) ? NULL : bias;
}

Value *tfl_convert_conv(Conversion *c)
{
    Value *x = c->in[0], *weights = c->in[1];
    Attrs attrs = get_window_attrs(c, x);
    attrs.filter = get_filter_perm(c, x);
    if (get_rank(x) == 4) {
        bool depthwise = c->id == TFL_DEPTHWISE_CONV_2D;
        Dim channels = get_dim(x, 3), per_group = get_dim(weights, depthwise ? 0 : 3);
        if (!dim_is_const(channels) || !dim_is_const(per_group))
            fail(c->b->cx, NF_UNSUPPORTED,
                 "expected static channel dims, got the input %s and the weights %s",
                 describe_type(c->b, x), describe_type(c->b, weights));
        REQUIRE(c->b->cx, per_group.offset > 0 && channels.offset <= INT32_MAX,
                "%lld input channels with %lld per group are out of range",
                (long long)channels.offset, (long long)per_group.offset);
        attrs.groups = (int)(channels.offset / per_group.offset);
    }
    return BUILD_WITH(c->b, OP_CONV, &attrs, x, weights, drop_zero_bias(c->in[2]));
}

/* The kernel takes the result shape, and crops at the start what the forward convolution would
 * pad. */
Value *tfl_convert_conv_transpose(Conversion *c)
{
    Value *sizes = c->in[0], *weights = c->in[1], *x = c->in[2];
    Attrs attrs = get_window_attrs(c, x);
    attrs.filter = get_filter_perm(c, x);
    int count = attrs.strides.count;
    const Dim *result_dims =
        sizes->symbolic_data && dim_is(shape_get_count(sizes->shape), get_rank(x))
            ? sizes->symbolic_data
            : NULL;
    int64_t pads[2 * MAX_RANK], output_padding[MAX_RANK];
    for (int i = 0; i < count; i++) {
        Dim stride = dim_from_int(attrs.strides.at[i]), one = dim_from_int(1);
        Dim taps = get_dim(weights, count == 2 ? i + 1 : i);
        Dim extent = dim_add(dim_mul(dim_sub(taps, one), dim_from_int(attrs.dilations.at[i])), one);
        Dim size = result_dims ? result_dims[i + 1] : DIM_UNKNOWN, pad_begin = dim_from_int(0);
        if (attrs.padding == PADDING_SAME_UPPER) {
            Dim reach = dim_add(dim_mul(dim_sub(dim_ceil_div(size, stride), one), stride), extent);
            pad_begin =
                dim_floor_div(dim_max(dim_sub(reach, size), dim_from_int(0)), dim_from_int(2));
        }
        Dim full = dim_add(dim_mul(dim_sub(get_dim(x, i + 1), one), stride), extent);
        Dim pad_end = dim_sub(dim_sub(full, pad_begin), size);
        if (!dim_is_const(pad_begin) || !dim_is_const(pad_end))
            fail(c->b->cx, NF_UNSUPPORTED,
                 "output_shape does not give constant pads on axis %d of the input %s", i + 1,
                 describe_type(c->b, x));
        pads[i] = pad_begin.offset;
        pads[count + i] = MAX(pad_end.offset, 0);
        output_padding[i] = MAX(-pad_end.offset, 0);
    }
    attrs.padding = PADDING_EXPLICIT;
    attrs.pads = (Ints){pads, 2 * count};
    attrs.output_padding = (Ints){output_padding, count};
    return BUILD_WITH(c->b, OP_CONV_TRANSPOSE, &attrs, x, weights, drop_zero_bias(c->in[3]));
}

Value *tfl_convert_pool(Conversion *c)
{
    Attrs attrs = get_window_attrs(c, c->in[0]);
    return BUILD_WITH(c->b, c->op, &attrs, c->in[0]);
}

Value *tfl_convert_l2_pool(Conversion *c)
{
    c->in[0] = convert_square(c);
    return BUILD(c->b, OP_SQRT, tfl_convert_pool(c));
}

/* Returns the scales if they are known integers, and otherwise NULL. They avoid arithmetic on
 * dynamic dims. */
static Value *build_integer_scales(Builder *b, const Value *x, const Value *sizes)
{
    int64_t scales[] = {1, 1, 1, 1};
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        Dim ratio;
        if (!sizes->symbolic_data || dim_is(get_dim(x, axis), 0) ||
            !dim_divide_exactly(sizes->symbolic_data[axis - HEIGHT], get_dim(x, axis), &ratio) ||
            !dim_is_const(ratio) || ratio.offset < 1 || ratio.offset > INT16_MAX)
            return NULL;
        scales[axis] = ratio.offset;
    }
    return build_vector(b, ELEM_F32, scales, COUNT_OF(scales));
}

Value *tfl_convert_resize(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *sizes = c->in[1];
    REQUIRE(b->cx, get_rank(x) == 4 && get_rank(sizes) == 1 && dim_is(get_dim(sizes, 0), 2),
            "expected an input of rank 4 and `size` of shape [2], got %s and %s",
            describe_type(b, x), describe_type(b, sizes));
    bool aligned = tfl_get_option(c, OPTION_ALIGN_CORNERS),
         half = tfl_get_option(c, OPTION_HALF_PIXEL);
    if (aligned && half)
        return decline(b,
                       "align_corners and half_pixel_centers are both set; expected at most one");
    bool nearest = c->id == TFL_RESIZE_NEAREST_NEIGHBOR;
    Attrs attrs = get_resize_attrs(nearest ? SAMPLING_NEAREST : SAMPLING_LINEAR, aligned, half);
    if (nearest && !(has_same_nearest_indices(&attrs, get_dim(x, HEIGHT), get_entry(sizes, 0)) &&
                     has_same_nearest_indices(&attrs, get_dim(x, WIDTH), get_entry(sizes, 1))))
        return c->can_pass_through ? tfl_pass_through(c)
                                   : build_resize_by_gather(b, x, sizes, &attrs);
    Value *scales = shape_is_static(x->shape) ? NULL : build_integer_scales(b, x, sizes);
    if (scales)
        return BUILD_WITH(b, OP_RESIZE, &attrs, x, scales);
    /* The core takes all four dims, which would have to be computed and then sliced again. */
    if (c->can_pass_through && !sizes->constant && !dim_is_global(get_dim(x, 0)))
        return tfl_pass_through(c);
    Dim result_dims[] = {get_dim(x, 0), get_entry(sizes, 0), get_entry(sizes, 1), get_dim(x, 3)};
    if (dim_is_global(result_dims[HEIGHT]) && dim_is_global(result_dims[WIDTH]))
        return BUILD_WITH(b, OP_RESIZE, &attrs, x, NULL, build_dims(b, result_dims, 4, x));
    Value *parts[3] = {build_dims(b, result_dims, 1, x)};
    parts[1] = build_cast(b, sizes, ELEM_I64);
    parts[2] = build_dims(b, result_dims + 3, 1, x);
    Value *all = build_concat(b, parts, COUNT_OF(parts), 0);
    return BUILD_WITH(b, OP_RESIZE, &attrs, x, NULL, all);
}
