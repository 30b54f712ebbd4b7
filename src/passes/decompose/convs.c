/* Decompositions of convolutions, and those shared with pools. */
#include "ops/build_slices.h"
#include "ops/window.h"
#include "passes/decompose/decompose.h"

/* The maximum group count for which each group becomes a separate convolution. */
enum { MAX_SPLIT_GROUPS = 512, MAX_TRANSPOSED_SPLIT_GROUPS = 4 };

Attrs get_unpadded_attrs(Builder *b, const Node *node)
{
    Attrs attrs = *node->attrs;
    attrs.padding = PADDING_EXPLICIT;
    attrs.pads = ints_repeat(b, 2 * get_spatial_rank(node), 0);
    attrs.output_padding = ints_repeat(b, get_spatial_rank(node), 0);
    attrs.ceil_mode = attrs.count_pads = false;
    return attrs;
}

Value *build_window_padding(Builder *b, const Node *node, Value *x, Value *fill)
{
    Dim pads[2 * MAX_RANK] = {0};
    for (int index = 0; index < get_spatial_rank(node); index++) {
        int axis = get_spatial_axis(node->attrs->layout, index);
        window_get_symbolic_pads(node, index, &pads[axis], &pads[get_rank(x) + axis]);
    }
    return build_padded(b, x, pads, fill);
}

static Ints prepend_int(Builder *b, int64_t first, Ints rest)
{
    int64_t *numbers = NEW_ARRAY(get_scratch(b), int64_t, rest.count + 1);
    numbers[0] = first;
    for (int i = 0; i < rest.count; i++)
        numbers[i + 1] = rest.at[i];
    return (Ints){numbers, rest.count + 1};
}

/* A 1-D window op is a 2-D one on an image of height 1. */
static Value *convert_window_1d_to_2d(Builder *b, Node *node)
{
    if (get_spatial_rank(node) != 1)
        return NULL;
    Attrs attrs = *node->attrs;
    attrs.window = prepend_int(b, 1, attrs.window);
    attrs.strides = prepend_int(b, 1, attrs.strides);
    attrs.dilations = prepend_int(b, 1, attrs.dilations);
    attrs.output_padding = prepend_int(b, 0, attrs.output_padding);
    const int64_t pads[] = {0, attrs.pads.at[0], 0, attrs.pads.at[1]};
    attrs.pads = (Ints){pads, 4};
    attrs.filter = perm_make_identity(4);

    AxisSet height = AXIS(get_spatial_axis(attrs.layout, 0));
    Value **operands = copy_operands(b, node);
    operands[0] = build_unsqueeze(b, operands[0], height);
    if (node->in_count > 1) {
        Value *weights = build_transpose(b, operands[1], perm_invert(node->attrs->filter));
        operands[1] = build_unsqueeze(b, weights, AXIS(2));
    }
    return build_squeeze(b, build_copy(b, node, &attrs, operands)->out[0], height);
}

/* SAME padding is explicit padding if the dims are known. */
static Value *make_padding_explicit(Builder *b, Node *node)
{
    int count = get_spatial_rank(node);
    int64_t pads[2 * MAX_RANK], extra[MAX_RANK] = {0};
    if (node->attrs->padding == PADDING_EXPLICIT || !window_get_pads(node, pads))
        return NULL;
    Attrs attrs = *node->attrs;
    for (int index = 0; index < attrs.output_padding.count; index++) {
        extra[index] = attrs.output_padding.at[index] - MIN(pads[count + index], 0);
        pads[count + index] = MAX(pads[count + index], 0);
    }
    attrs.padding = PADDING_EXPLICIT;
    attrs.ceil_mode = false;
    attrs.pads = (Ints){pads, 2 * count};
    attrs.output_padding = (Ints){extra, count};
    return keep_if_supported(b, build_copy(b, node, &attrs, node->in)->out[0]);
}

/* conv(x, pads) = conv(pad(x)) */
static Value *pad_before_conv(Builder *b, Node *node)
{
    if (needs_layout_conversion(b, node))
        return NULL;
    Attrs attrs = get_unpadded_attrs(b, node);
    Value **operands = copy_operands(b, node);
    operands[0] = build_window_padding(b, node, operands[0], NULL);
    return keep_if_supported(b, build_copy(b, node, &attrs, operands)->out[0]);
}

/* conv_transpose(x, pads) = slice(conv_transpose(x)) */
static Value *crop_after_conv_transpose(Builder *b, Node *node)
{
    int rank = get_rank(node->in[0]), count = get_spatial_rank(node);
    int64_t pads[2 * MAX_RANK], extra[MAX_RANK];
    if (needs_layout_conversion(b, node) || !window_get_pads(node, pads))
        return NULL;
    Dim crops[2 * MAX_RANK] = {0};
    for (int index = 0; index < count; index++) {
        int axis = get_spatial_axis(node->attrs->layout, index);
        int64_t surplus = node->attrs->output_padding.at[index] - pads[count + index];
        extra[index] = MAX(surplus, 0);
        crops[axis] = dim_from_int(-pads[index]);
        crops[rank + axis] = dim_from_int(MIN(surplus, 0));
    }
    Attrs attrs = get_unpadded_attrs(b, node);
    attrs.output_padding = (Ints){extra, count};
    Value *y = keep_if_supported(b, build_copy(b, node, &attrs, node->in)->out[0]);
    return y ? build_padded(b, y, crops, NULL) : NULL;
}

static Value *const *build_equal_parts(Builder *b, Value *x, int axis, int count)
{
    return build_node(b, OP_SPLIT, ATTRS(.axis = axis), OPERANDS(x), count)->out;
}

/* A grouped convolution is the concatenation of one per group. */
static Value *split_conv_groups(Builder *b, Node *node)
{
    int groups = node->attrs->groups;
    if (groups == 1 ||
        groups > (is_op(node, OP_CONV) ? MAX_SPLIT_GROUPS : MAX_TRANSPOSED_SPLIT_GROUPS) ||
        needs_layout_conversion(b, node))
        return NULL;
    int axis = get_channel_axis(node->attrs->layout, get_rank(node->in[0]));
    Value *const *inputs = build_equal_parts(b, node->in[0], axis, groups);
    Value *const *weights =
        build_equal_parts(b, node->in[1], perm_invert(node->attrs->filter).at[0], groups);
    Value *const *biases = node->in[2] ? build_equal_parts(b, node->in[2], 0, groups) : NULL;

    Attrs attrs = get_unpadded_attrs(b, node);
    attrs.groups = 1;
    if (!target_supports_op(b, node->op->id, &attrs, OPERANDS(inputs[0], weights[0])))
        return NULL;
    attrs = *node->attrs;
    attrs.groups = 1;
    Value **parts = NEW_ARRAY(get_scratch(b), Value *, groups);
    for (int i = 0; i < groups; i++)
        parts[i] =
            BUILD_WITH(b, node->op->id, &attrs, inputs[i], weights[i], biases ? biases[i] : NULL);
    return build_concat(b, parts, groups, axis);
}

/* Inserts `stride` - 1 zeros after each element along `axis`. */
static Value *build_zero_dilated(Builder *b, Value *x, int axis, int64_t stride)
{
    if (stride == 1)
        return x;
    Dim pads[2 * MAX_RANK] = {0};
    x = build_unsqueeze(b, x, AXIS(axis + 1));
    pads[get_rank(x) + axis + 1] = dim_from_int(stride - 1);
    return build_merged_axes(b, build_padded(b, x, pads, NULL), axis, axis + 2);
}

/* Inserts zeros on both spatial axes with a channel pad and a depth_to_space, or returns NULL. */
static Value *build_zero_dilated_image(Builder *b, const Node *node)
{
    Value *x = node->in[0];
    const Attrs *attrs = node->attrs;
    int64_t stride = attrs->strides.at[0];
    if (get_spatial_rank(node) != 2 || stride == 1 || !ints_are_all(attrs->strides, stride))
        return NULL;
    int axis = get_channel_axis(attrs->layout, 4);
    Dim pads[8] = {0};
    pads[4 + axis] = dim_mul(get_dim(x, axis), dim_from_int(stride * stride - 1));
    return BUILD_WITH(b, OP_DEPTH_TO_SPACE, ATTRS(.layout = attrs->layout, .size = (int)stride),
                      build_padded(b, x, pads, NULL));
}

/* From [groups * in, out, taps...] to [groups * out, in, reversed taps...]. */
static Value *build_flipped_weights(Builder *b, const Node *node)
{
    Value *weights = build_transpose(b, node->in[1], perm_invert(node->attrs->filter));
    Dim groups = dim_from_int(node->attrs->groups);
    Shape split = *SHAPE(groups, dim_floor_div(get_dim(weights, 0), groups));
    for (int axis = 1; axis < get_rank(weights); axis++)
        shape_append(b->cx, &split, get_dim(weights, axis));
    weights =
        build_transpose(b, build_reshape(b, weights, &split), perm_make_swap(split.rank, 1, 2));
    weights = build_merged_axes(b, weights, 0, 2);
    return build_reverse(b, weights, axes_from_range(2, get_rank(weights)));
}

/* conv_transpose(x, w) = conv(pad(x with zeros between its elements), flipped w) */
static Value *convert_conv_transpose_to_conv(Builder *b, Node *node)
{
    if (needs_layout_conversion(b, node))
        return NULL;
    const Attrs *original = node->attrs;
    Value *image = build_zero_dilated_image(b, node), *x = image ? image : node->in[0];
    int rank = get_rank(x);
    Dim pads[2 * MAX_RANK] = {0};
    for (int index = 0; index < get_spatial_rank(node); index++) {
        int axis = get_spatial_axis(original->layout, index);
        int64_t stride = original->strides.at[index];
        if (!image)
            x = build_zero_dilated(b, x, axis, stride);
        Dim pad_begin, pad_end, extent = window_get_extent(node, index);
        window_get_symbolic_pads(node, index, &pad_begin, &pad_end);
        pads[axis] = dim_sub(extent, dim_add(pad_begin, dim_from_int(1)));
        pads[rank + axis] = dim_add(dim_sub(extent, pad_end),
                                    dim_from_int(original->output_padding.at[index] - stride));
    }
    x = build_padded(b, x, pads, NULL);
    Attrs attrs = get_unpadded_attrs(b, node);
    attrs.strides = ints_repeat(b, get_spatial_rank(node), 1);
    attrs.filter = perm_make_identity(rank);
    return BUILD_WITH(b, OP_CONV, &attrs, x, build_flipped_weights(b, node), node->in[2]);
}

#define WINDOW_OPS OP_CONV, OP_CONV_TRANSPOSE, OP_MAX_POOL, OP_AVG_POOL

static const Rule rules[] = {
    {"spell-out-padding", "Replace SAME padding by explicit padding", make_padding_explicit,
     .ops = {WINDOW_OPS}},
    {"pad-before-conv", "Pad a convolution's input with a separate operator", pad_before_conv,
     .ops = {OP_CONV}},
    {"crop-after-conv-transpose", "Crop a transposed convolution's result with a separate operator",
     crop_after_conv_transpose, .ops = {OP_CONV_TRANSPOSE}},
    {"slide-in-two-dimensions", "Give 1-D convolutions and pools a height of 1",
     convert_window_1d_to_2d, .ops = {WINDOW_OPS}},
    {"convolve-each-group", "Convolve each group separately", split_conv_groups,
     .ops = {OP_CONV, OP_CONV_TRANSPOSE}},
    {"conv-transpose-as-conv", "Convolve the input with zeros between its elements",
     convert_conv_transpose_to_conv, .ops = {OP_CONV_TRANSPOSE}},
};

const RuleSet decompose_conv_rules = {"decompose-convolutions", RULE_DECOMPOSE, RULES(rules)};
