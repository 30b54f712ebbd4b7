/* The geometry of convolutions and pools. */
#include "ops/window.h"

/* Up to this stride, a dynamic dimension is checked for each of its remainders. */
enum { MAX_STRIDE_CASES = 64 };

Perm get_layout_perm(Layout from, Layout to, int rank)
{
    return perm_make_move(rank, get_channel_axis(from, rank), get_channel_axis(to, rank));
}

static int get_filter_axis(const Node *conv, int unpermuted)
{
    return perm_invert(conv->attrs->filter).at[unpermuted];
}

int get_filter_output_axis(const Node *conv)
{
    return get_filter_axis(conv, is_op(conv, OP_CONV) ? 0 : 1);
}

int get_filter_input_axis(const Node *conv)
{
    return get_filter_axis(conv, is_op(conv, OP_CONV) ? 1 : 0);
}

Dim count_input_channels(const Node *conv)
{
    Dim size = get_dim(conv->in[1], get_filter_input_axis(conv));
    return is_op(conv, OP_CONV) ? dim_mul(size, dim_from_int(conv->attrs->groups)) : size;
}

Dim count_output_channels(const Node *conv)
{
    Dim size = get_dim(conv->in[1], get_filter_output_axis(conv));
    return is_op(conv, OP_CONV) ? size : dim_mul(size, dim_from_int(conv->attrs->groups));
}

bool conv_is_depthwise(const Node *conv)
{
    return conv->attrs->groups > 1 && dim_is(count_input_channels(conv), conv->attrs->groups);
}

Dim window_get_size(const Node *node, int index)
{
    if (node->op->attrs & ATTR_BIT(WINDOW))
        return dim_from_int(node->attrs->window.at[index]);
    return get_dim(node->in[1], get_filter_axis(node, 2 + index));
}

Dim window_get_extent(const Node *node, int index)
{
    Dim gaps = dim_sub(window_get_size(node, index), dim_from_int(1));
    return dim_add(dim_mul(gaps, dim_from_int(node->attrs->dilations.at[index])), dim_from_int(1));
}

static Dim get_input_dim(const Node *node, int index)
{
    return get_dim(node->in[0], get_spatial_axis(node->attrs->layout, index));
}

static int64_t get_output_padding(const Attrs *attrs, int index)
{
    return attrs->output_padding.count ? attrs->output_padding.at[index] : 0;
}

static Dim get_explicit_pad(const Attrs *attrs, int entry)
{
    return dim_from_int(attrs->pads.count ? attrs->pads.at[entry] : 0);
}

/* Returns the output dimension under `attrs`, which may differ from those of `node` only in the
 * padding. */
static Dim compute_output_dim(const Node *node, const Attrs *attrs, int index, Dim size)
{
    Dim one = dim_from_int(1), stride = dim_from_int(attrs->strides.at[index]);
    bool transposed = is_op(node, OP_CONV_TRANSPOSE);
    if (attrs->padding != PADDING_EXPLICIT)
        return transposed ? dim_mul(size, stride) : dim_ceil_div(size, stride);

    Dim pad_begin = get_explicit_pad(attrs, index),
        pad_end = get_explicit_pad(attrs, get_spatial_rank(node) + index);
    Dim overhang = dim_sub(window_get_extent(node, index), dim_add(pad_begin, pad_end));
    if (transposed) {
        Dim last_start = dim_mul(dim_sub(size, one), stride);
        return dim_add(dim_add(last_start, overhang),
                       dim_from_int(get_output_padding(attrs, index)));
    }
    Dim span = dim_sub(size, overhang);
    if (!attrs->ceil_mode)
        return dim_add(dim_floor_div(span, stride), one);
    Dim windows = dim_add(dim_ceil_div(span, stride), one);
    if (dim_is_less_equal(dim_add(pad_end, stride), window_get_extent(node, index)))
        return windows;
    return dim_min(windows, dim_ceil_div(dim_add(size, pad_begin), stride));
}

Dim window_get_output_dim(const Node *node, int index, Dim size)
{
    return compute_output_dim(node, node->attrs, index, size);
}

/* Returns the total SAME padding, which can be negative only for conv_transpose. */
static Dim compute_same_padding(const Node *node, const Attrs *attrs, int index, Dim size)
{
    Dim extent = window_get_extent(node, index), stride = dim_from_int(attrs->strides.at[index]);
    if (is_op(node, OP_CONV_TRANSPOSE))
        return dim_sub(dim_add(extent, dim_from_int(get_output_padding(attrs, index))), stride);
    if (dim_is(extent, 1) || dim_is(stride, 1))
        return dim_sub(extent, dim_from_int(1));
    Dim last_start_to_end =
        dim_add(dim_mod(dim_sub(size, dim_from_int(1)), stride), dim_from_int(1));
    return dim_max(dim_sub(extent, last_start_to_end), dim_from_int(0));
}

static void compute_pads(const Node *node, const Attrs *attrs, int index, Dim size, Dim *pad_begin,
                         Dim *pad_end)
{
    if (attrs->padding == PADDING_EXPLICIT) {
        *pad_begin = get_explicit_pad(attrs, index);
        *pad_end = get_explicit_pad(attrs, get_spatial_rank(node) + index);
        return;
    }
    Dim total = compute_same_padding(node, attrs, index, size);
    Dim shared = dim_max(total, dim_from_int(0));
    *pad_begin = attrs->padding == PADDING_SAME_UPPER ? dim_floor_div(shared, dim_from_int(2))
                                                      : dim_ceil_div(shared, dim_from_int(2));
    *pad_end = dim_sub(total, *pad_begin);
}

void window_get_symbolic_pads(const Node *node, int index, Dim *pad_begin, Dim *pad_end)
{
    compute_pads(node, node->attrs, index, get_input_dim(node, index), pad_begin, pad_end);
}

bool window_get_pads(const Node *node, int64_t *pads)
{
    int count = get_spatial_rank(node);
    for (int index = 0; index < count; index++) {
        Dim pad_begin, pad_end;
        window_get_symbolic_pads(node, index, &pad_begin, &pad_end);
        if (!dim_is_const(pad_begin) || !dim_is_const(pad_end))
            return false;
        pads[index] = pad_begin.offset;
        pads[count + index] = pad_end.offset;
    }
    return true;
}

/* Returns whether the windows under `other` have the same start and count. */
static bool has_same_windows(const Node *node, const Attrs *other, int index, Dim size)
{
    const Attrs *attrs = node->attrs;
    Dim pad_begin, pad_end, other_begin, other_end;
    compute_pads(node, attrs, index, size, &pad_begin, &pad_end);
    compute_pads(node, other, index, size, &other_begin, &other_end);
    if (attrs->count_pads && !dim_is_less_equal(other_end, pad_end))
        return false;
    return dim_is_equal(pad_begin, other_begin) &&
           dim_is_equal(compute_output_dim(node, attrs, index, size),
                        compute_output_dim(node, other, index, size));
}

/* Both window counts grow by 1 when the dimension grows by one stride, so one dimension per
 * remainder suffices. */
static bool has_same_windows_at_any_size(const Node *node, const Attrs *other, int index)
{
    Dim size = get_input_dim(node, index), extent = window_get_extent(node, index);
    int64_t stride = node->attrs->strides.at[index];
    if (has_same_windows(node, other, index, size))
        return true;
    if (dim_is_const(size) || !dim_is_const(extent) || stride > MAX_STRIDE_CASES)
        return false;
    Dim known = dim_mod(size, dim_from_int(stride)), base = dim_mul(extent, dim_from_int(stride));
    for (int64_t remainder = 0; remainder < stride; remainder++)
        if (!dim_differs(known, dim_from_int(remainder)) &&
            !has_same_windows(node, other, index, dim_add(base, dim_from_int(remainder))))
            return false;
    return true;
}

bool window_fits_padding(const Node *node, Padding padding)
{
    Attrs other = {.strides = node->attrs->strides, .padding = padding};
    for (int index = 0; index < get_spatial_rank(node); index++)
        if (!has_same_windows_at_any_size(node, &other, index))
            return false;
    return true;
}

bool window_merge_pads(const Node *node, const Node *pad, int64_t *pads)
{
    int rank = get_rank(node->in[0]), count = get_spatial_rank(node);
    Layout layout = node->attrs->layout;
    int64_t extra_pads[2 * MAX_RANK];
    if (pad->attrs->border != BORDER_CONSTANT ||
        value_get_ints(pad->in[1], extra_pads, 2 * MAX_RANK) != 2 * rank ||
        !window_get_pads(node, pads))
        return false;
    for (int i = 0; i < 2 * rank; i++)
        if (extra_pads[i] < 0 || extra_pads[i] > INT32_MAX ||
            (extra_pads[i] && !axes_has(get_spatial_axes(layout, rank), i % rank)))
            return false;
    for (int i = 0; i < 2 * count; i++)
        pads[i] += extra_pads[i / count * rank + get_spatial_axis(layout, i % count)];
    return true;
}
