#include "ops/sliding_window.h"

#include "ops/expect.h"
#include "ops/window.h"

static void expect_list(Inference *inference, Ints list, int count, int64_t min,
                        const char *description)
{
    REQUIRE(inference->cx, list.count == count, "%s must have %d entries, not %d", description,
            count, list.count);
    for (int i = 0; i < count; i++)
        REQUIRE(inference->cx, list.at[i] >= min && list.at[i] <= INT32_MAX,
                "entry %d of %s must be in [%lld, 2^31), not %lld", i, description, (long long)min,
                (long long)list.at[i]);
}

void infer_windows(Inference *inference, const Node *node)
{
    const Attrs *attrs = node->attrs;
    int count = get_spatial_rank(node);
    expect_list(inference, attrs->strides, count, 1, "`strides`");
    expect_list(inference, attrs->dilations, count, 1, "`dilations`");
    expect_list(inference, attrs->pads, 2 * count, 0, "`pads`");
    if (node->op->attrs & ATTR_BIT(WINDOW))
        expect_list(inference, attrs->window, count, 1, "`window`");
    if (node->op->attrs & ATTR_BIT(OUTPUT_PADDING))
        expect_list(inference, attrs->output_padding, count, 0, "`output_padding`");
    REQUIRE(inference->cx, attrs->padding == PADDING_EXPLICIT || ints_are_all(attrs->pads, 0),
            "`pads` must be all 0 if `padding` is SAME");

    copy_operand_type(inference, node);
    for (int index = 0; index < count; index++) {
        Dim *size = &inference->out->shape.dims[get_spatial_axis(attrs->layout, index)];
        Dim result = window_get_output_dim(node, index, *size);
        REQUIRE(inference->cx, dim_get_upper_bound(window_get_size(node, index)) > 0,
                "the window size on spatial axis %d must be positive, not 0", index);
        REQUIRE(inference->cx, dim_get_upper_bound(result) > 0 || dim_is(*size, 0),
                "no window fits along spatial axis %d: the window extent is %s, and the input "
                "dimension is %s",
                index, format_dim(inference->arena, window_get_extent(node, index)),
                format_dim(inference->arena, *size));
        *size = result;
    }
}

WindowAxis make_window_axis(const Attrs *attrs, int index, int64_t input_size, int64_t windows,
                            int64_t taps)
{
    WindowAxis axis = {input_size, windows, taps, attrs->strides.at[index],
                       attrs->dilations.at[index]};
    if (attrs->padding == PADDING_EXPLICIT) {
        axis.pad_begin = attrs->pads.at[index];
        axis.pad_end = attrs->pads.at[attrs->strides.count + index];
        return axis;
    }
    int64_t extra = attrs->output_padding.count ? attrs->output_padding.at[index] : 0;
    int64_t total = MAX(get_tap_position(&axis, windows - 1, taps - 1) + 1 + extra - input_size, 0);
    axis.pad_begin = (total + (attrs->padding == PADDING_SAME_LOWER)) / 2;
    axis.pad_end = total - axis.pad_begin;
    return axis;
}
