/* Convolutions and pools. They keep TensorFlow's layout and order of weights. */
#include "formats/tf/import/import.h"
#include "ops/data_movement.h"
#include "ops/window.h"

enum { DENSE, DEPTHWISE };

static int64_t *alloc_ints(Builder *b, int count)
{
    return NEW_ARRAY(get_scratch(b), int64_t, count);
}

/* Returns the spatial entries of `list`, which also has batch and channel entries. An empty list
 * means all ones. */
static Ints get_spatial_entries(Builder *b, Ints list, Layout layout, int rank, const char *label)
{
    REQUIRE(b->cx, list.count == 0 || list.count == rank, "expected %d %s, got %d", rank, label,
            list.count);
    if (list.count && (list.at[0] != 1 || list.at[get_channel_axis(layout, rank)] != 1))
        fail(b->cx, NF_UNSUPPORTED,
             "expected %s of 1 for the batch and the channels, got %lld and %lld", label,
             (long long)list.at[0], (long long)list.at[get_channel_axis(layout, rank)]);
    int64_t *entries = alloc_ints(b, rank - 2);
    for (int i = 0; i < rank - 2; i++)
        entries[i] = list.count ? tf_check_size(b, list.at[get_spatial_axis(layout, i)], label) : 1;
    return (Ints){entries, rank - 2};
}

static Ints get_explicit_pads(Conversion *c, Layout layout, int rank)
{
    Builder *b = c->b;
    int spatial = rank - 2;
    int64_t *pads = alloc_ints(b, 2 * spatial);
    Str padding = tf_get_string(c->node, "padding");
    if (str_is(padding, "SAME") || str_is(padding, "VALID"))
        return (Ints){pads, 2 * spatial};
    Ints pairs = tf_get_ints(c->node, "explicit_paddings");
    REQUIRE(b->cx, str_is(padding, "EXPLICIT") && pairs.count == 2 * rank,
            "expected the padding SAME, VALID, or EXPLICIT with %d values, got \"" STR_FMT
            "\" with %d",
            2 * rank, STR_ARG(padding), pairs.count);
    for (int side = 0; side < 2; side++) {
        REQUIRE(b->cx, !pairs.at[side] && !pairs.at[2 * get_channel_axis(layout, rank) + side],
                "explicit_paddings must be 0 for the batch and the channels");
        for (int i = 0; i < spatial; i++)
            pads[side * spatial + i] =
                tf_check_size(b, pairs.at[2 * get_spatial_axis(layout, i) + side], "a padding");
    }
    return (Ints){pads, 2 * spatial};
}

static Attrs get_window_attrs(Conversion *c, const Value *x, Ints strides)
{
    int rank = get_rank(x);
    require_operand_rank(c->b, x, "an input", 3, MAX_RANK);
    Attrs attrs = {.layout = tf_get_layout(c->node), .groups = 1};
    attrs.strides = get_spatial_entries(c->b, strides, attrs.layout, rank, "strides");
    attrs.dilations = get_spatial_entries(c->b, tf_get_ints(c->node, "dilations"), attrs.layout,
                                          rank, "dilations");
    attrs.pads = get_explicit_pads(c, attrs.layout, rank);
    if (str_is(tf_get_string(c->node, "padding"), "SAME"))
        attrs.padding = PADDING_SAME_UPPER;
    return attrs;
}

static int require_constant_dim(Builder *b, Dim size, const char *label)
{
    if (!dim_is_const(size))
        fail(b->cx, NF_UNSUPPORTED, "%s is not known; give it with --input-shape", label);
    return tf_check_size(b, size.offset, label);
}

/* Weights are [spatial..., input channels per group, output channels]; for a transposed convolution
 * these refer to the forward convolution. A depthwise filter is [spatial..., channels, multiplier],
 * which has the same element order. */
static Value *build_grouped_weights(Conversion *c, Value *weights, Dim input_channels, Attrs *attrs)
{
    Builder *b = c->b;
    int rank = attrs->strides.count + 2;
    require_operand_rank(b, weights, "a filter", rank, rank);
    attrs->filter =
        perm_compose(perm_make_move(rank, 0, rank - 1), perm_make_move(rank, 0, rank - 2));
    Shape shape = *weights->shape;
    int per_group = require_constant_dim(b, shape.dims[rank - 2], "the filter's depth");
    if (c->row->argument == DEPTHWISE) {
        attrs->groups = per_group;
        shape.dims[rank - 1] = dim_mul(shape.dims[rank - 2], shape.dims[rank - 1]);
        shape.dims[rank - 2] = dim_from_int(1);
        return build_reshape(b, weights, &shape);
    }
    /* A dynamic channel count is assumed to be one group, which the runtime checks. */
    if (dim_is_const(input_channels) && per_group > 0)
        attrs->groups =
            MAX(tf_check_size(b, input_channels.offset / per_group, "the group count"), 1);
    return weights;
}

static Value *convert_conv(Conversion *c)
{
    Value *x = c->in[0];
    Attrs attrs = get_window_attrs(c, x, tf_get_ints(c->node, "strides"));
    Dim channels = get_dim(x, get_channel_axis(attrs.layout, get_rank(x)));
    Value *weights = build_grouped_weights(c, c->in[1], channels, &attrs);
    return BUILD_WITH(c->b, OP_CONV, &attrs, x, weights);
}

/* (x, pads, weights): optimize_for_inference emits this for a convolution of a mirror-padded
 * image. */
static Value *convert_padded_conv(Conversion *c)
{
    Value *weights = c->in[2], *x = tf_build_pad(c, NULL);
    Attrs attrs = get_window_attrs(c, x, tf_get_ints(c->node, "strides"));
    weights = build_grouped_weights(c, weights, get_dim(x, get_rank(x) - 1), &attrs);
    return BUILD_WITH(c->b, OP_CONV, &attrs, x, weights);
}

/* A transposed convolution. TensorFlow defines it as the gradient of a convolution, so it takes the
 * input shape and the padding of that convolution. */

typedef struct TransposedConv {
    Value *x, *weights;
    Value *sizes;    /* The result shape, or only its spatial dims. */
    int first_entry; /* The index of the first spatial dim in `sizes`. */
    Attrs attrs;
} TransposedConv;

/* Returns the result size along spatial axis `index` before the padding is cropped. */
static Dim get_uncropped_size(const TransposedConv *t, int index)
{
    Dim steps = dim_sub(get_dim(t->x, get_spatial_axis(t->attrs.layout, index)), dim_from_int(1));
    Dim gaps = dim_sub(get_dim(t->weights, index), dim_from_int(1));
    return dim_add(dim_add(dim_mul(steps, dim_from_int(t->attrs.strides.at[index])),
                           dim_mul(gaps, dim_from_int(t->attrs.dilations.at[index]))),
                   dim_from_int(1));
}

static bool is_stride_times_input(const TransposedConv *t)
{
    for (int i = 0; i < t->attrs.strides.count; i++) {
        Dim size = get_dim(t->x, get_spatial_axis(t->attrs.layout, i));
        if (!dim_is_equal(get_entry(t->sizes, t->first_entry + i),
                          dim_mul(size, dim_from_int(t->attrs.strides.at[i]))))
            return false;
    }
    return true;
}

/* Sets the padding that yields the requested result size. Returns false if that padding is not
 * constant. */
static bool resolve_padding(Builder *b, TransposedConv *t)
{
    int spatial = t->attrs.strides.count;
    bool same = t->attrs.padding == PADDING_SAME_UPPER;
    int64_t *pads = alloc_ints(b, 2 * spatial), *extra = alloc_ints(b, spatial);
    t->attrs.output_padding = (Ints){extra, spatial};
    if (same && is_stride_times_input(t))
        return true;
    for (int i = 0; i < spatial; i++) {
        Dim surplus = dim_sub(get_uncropped_size(t, i), get_entry(t->sizes, t->first_entry + i));
        if (!dim_is_const(surplus))
            return false;
        pads[i] = same ? MAX(surplus.offset, 0) / 2 : t->attrs.pads.at[i];
        pads[spatial + i] = MAX(surplus.offset - pads[i], 0);
        extra[i] = MAX(pads[i] - surplus.offset, 0);
    }
    t->attrs.padding = PADDING_EXPLICIT;
    t->attrs.pads = (Ints){pads, 2 * spatial};
    return true;
}

/* Computes the largest possible result, and crops it at run time. */
static Value *crop_to_sizes(Builder *b, const TransposedConv *t)
{
    Attrs attrs = t->attrs;
    int spatial = attrs.strides.count, first = get_spatial_axis(attrs.layout, 0);
    int64_t *extra = alloc_ints(b, spatial);
    for (int i = 0; i < spatial; i++)
        extra[i] = attrs.strides.at[i] - 1;
    attrs.output_padding = (Ints){extra, spatial};
    attrs.padding = PADDING_EXPLICIT;
    attrs.pads.at = alloc_ints(b, 2 * spatial);
    Value *uncropped = BUILD_WITH(b, OP_CONV_TRANSPOSE, &attrs, t->x, t->weights);

    Value *sizes = build_slice(b, build_index_vector(b, t->sizes), 0, t->first_entry,
                               t->first_entry + spatial);
    Value *starts = build_ints(b, (Ints){t->attrs.pads.at, spatial});
    if (t->attrs.padding == PADDING_SAME_UPPER) {
        Value *surplus =
            BUILD(b, OP_SUB, build_shape_slice(b, uncropped, first, first + spatial), sizes);
        surplus = BUILD(b, OP_SUB, surplus, build_ints(b, attrs.output_padding));
        starts = build_with_scalar(b, OP_DIV, build_with_scalar(b, OP_MAX, surplus, 0), 2);
    }
    Value *ends = BUILD(b, OP_ADD, starts, sizes);
    return BUILD_WITH(b, OP_SLICE, ATTRS(.axes = get_spatial_axes(attrs.layout, spatial + 2)),
                      uncropped, starts, ends, tf_fill_like(b, starts, 1));
}

static Value *convert_conv_transpose(Conversion *c)
{
    Builder *b = c->b;
    TransposedConv t = {c->in[2], .sizes = c->in[0]};
    t.attrs = get_window_attrs(c, t.x, tf_get_ints(c->node, "strides"));
    int rank = get_rank(t.x);
    bool has_all = get_rank(t.sizes) == 1 && dim_is(get_dim(t.sizes, 0), rank);
    REQUIRE(b->cx, has_all || (get_rank(t.sizes) == 1 && dim_is(get_dim(t.sizes, 0), rank - 2)),
            "expected input_sizes of shape [%d] or [%d], got %s", rank, rank - 2,
            describe_type(b, t.sizes));
    t.first_entry = has_all ? get_spatial_axis(t.attrs.layout, 0) : 0;
    Dim channels =
        has_all ? get_entry(t.sizes, get_channel_axis(t.attrs.layout, rank)) : DIM_UNKNOWN;
    t.weights = build_grouped_weights(c, c->in[1], channels, &t.attrs);
    if (!resolve_padding(b, &t))
        return crop_to_sizes(b, &t);
    return BUILD_WITH(b, OP_CONV_TRANSPOSE, &t.attrs, t.x, t.weights);
}

/* Training does not requantize a max pool, because the maximum is already a quantization level of
 * x. An explicit requantization keeps the following layers in integers. */
static Value *requantize_like(Builder *b, Value *maximum, const Value *x)
{
    const Node *dequantize = match_producer(x, OP_DEQUANTIZE);
    if (!dequantize || get_rank(dequantize->in[1]) != 0)
        return maximum;
    Value *levels = BUILD_WITH(b, OP_QUANTIZE, ATTRS(.elem = dequantize->in[0]->elem), maximum,
                               dequantize->in[1], dequantize->in[2]);
    return build_with_operand(b, dequantize, 0, levels);
}

/* The second version takes its window and strides as operands. */
static Value *convert_pool(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];

    Ints window =
        c->in[1] ? require_ints(b, c->in[1], "the window") : tf_get_ints(c->node, "ksize");
    Attrs attrs =
        get_window_attrs(c, x,
                         c->in[1] ? require_ints(b, tf_get_operand(c->node, 2), "the strides")
                                  : tf_get_ints(c->node, "strides"));
    attrs.window = get_spatial_entries(b, window, attrs.layout, get_rank(x), "window sizes");
    Value *pooled = BUILD_WITH(b, c->op, &attrs, x);
    return c->op == OP_MAX_POOL ? requantize_like(b, pooled, x) : pooled;
}

/* Splits `axis` into two axes: the window, and the element in the window. */
static Value *unfold_axis(Builder *b, Value *x, int axis, int64_t window, const Attrs *attrs)
{
    int64_t stride = attrs->strides.at[axis - 1], rate = attrs->dilations.at[axis - 1];
    REQUIRE(b->cx, window > 0 && stride > 0 && rate > 0,
            "expected a positive size, stride and rate, got %lld, %lld and %lld", (long long)window,
            (long long)stride, (long long)rate);
    Dim count;
    if (stride == window && rate == 1 &&
        dim_divide_exactly(get_dim(x, axis), dim_from_int(window), &count)) {
        Shape tiled = shape_insert_axis(b->cx, x->shape, axis, count);
        tiled.dims[axis + 1] = dim_from_int(window);
        return build_reshape(b, x, &tiled);
    }
    Dim extent = dim_from_int((window - 1) * rate + 1), size = get_dim(x, axis);
    Dim last = dim_sub(size, extent);
    if (attrs->padding == PADDING_SAME_UPPER) {
        last = dim_mul(dim_sub(dim_ceil_div(size, dim_from_int(stride)), dim_from_int(1)),
                       dim_from_int(stride));
        Dim total = dim_max(dim_sub(dim_add(last, extent), size), dim_from_int(0));
        Dim pads[2 * MAX_RANK] = {0};
        pads[axis] = dim_floor_div(total, dim_from_int(2));
        pads[get_rank(x) + axis] = dim_sub(total, pads[axis]);
        x = BUILD(b, OP_PAD, x, build_dims(b, pads, 2 * get_rank(x), x));
    }
    Dim end = dim_add(last, dim_from_int(1));
    Value *zero = build_int(b, ELEM_I64, 0), *step = build_int(b, ELEM_I64, stride);
    Value *starts =
        BUILD(b, OP_RANGE, zero, build_squeeze(b, build_dims(b, &end, 1, x), AXIS(0)), step);
    Value *taps = BUILD(b, OP_RANGE, zero, build_int(b, ELEM_I64, extent.offset),
                        build_int(b, ELEM_I64, rate));
    return BUILD_WITH(b, OP_GATHER, ATTRS(.axis = axis), x,
                      BUILD(b, OP_ADD, build_unsqueeze(b, starts, AXIS(1)), taps));
}

static Value *merge_last_axes(Builder *b, Value *x)
{
    Shape shape = *x->shape;
    shape.rank--;
    shape.dims[shape.rank - 1] = dim_mul(shape.dims[shape.rank - 1], shape.dims[shape.rank]);
    return build_reshape(b, x, &shape);
}

static Value *convert_image_patches(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];
    require_operand_rank(b, x, "an input", 4, 4);
    Attrs attrs = get_window_attrs(c, x, tf_get_ints(c->node, "strides"));
    attrs.dilations =
        get_spatial_entries(b, tf_get_ints(c->node, "rates"), attrs.layout, 4, "rates");
    Ints window =
        get_spatial_entries(b, tf_get_ints(c->node, "ksizes"), attrs.layout, 4, "window sizes");
    x = merge_last_axes(b, unfold_axis(b, x, 2, window.at[1], &attrs));
    x = unfold_axis(b, x, 1, window.at[0], &attrs);
    return merge_last_axes(b, build_transpose(b, x, perm_make_swap(5, 2, 3)));
}

static const Rule rules[] = {
    IMPORT("Conv2D", "conv2d", 2, convert_conv, 0),
    IMPORT("FusedPadConv2D", "conv2d", 3, convert_padded_conv, 0),
    IMPORT("Conv3D", "conv3d", 2, convert_conv, 0),
    IMPORT("DepthwiseConv2dNative", "depthwise-conv2d", 2, convert_conv, 0, .argument = DEPTHWISE),
    IMPORT("Conv2DBackpropInput", "conv2d-backprop-input", 3, convert_conv_transpose, 0),
    IMPORT("Conv3DBackpropInputV2", "conv3d-backprop-input", 3, convert_conv_transpose, 0),
    IMPORT("DepthwiseConv2dNativeBackpropInput", "depthwise-conv2d-backprop-input", 3,
           convert_conv_transpose, 0, .argument = DEPTHWISE),
    IMPORT("AvgPool", "avg-pool", 1, convert_pool, 0, OP_AVG_POOL),
    IMPORT("AvgPool3D", "avg-pool", 1, convert_pool, 0, OP_AVG_POOL),
    IMPORT("MaxPool", "max-pool", 1, convert_pool, 0, OP_MAX_POOL),
    IMPORT("MaxPool3D", "max-pool", 1, convert_pool, 0, OP_MAX_POOL),
    IMPORT("MaxPoolV2", "max-pool", 1, convert_pool, 0, OP_MAX_POOL),
    IMPORT("ExtractImagePatches", "extract-image-patches", 1, convert_image_patches, 0),
};

const RuleSet tf_window_rules = {"canon-tf-windows", RULE_CANONICALIZE, RULES(rules)};
