"""Test cases for the convolutions, pools and resizes. Each group becomes one graph."""

import numpy as np
from tf.cases import call_raw, make_case_product, make_op_cases
from tf.graphs import attach_reference, tf


def apply_in_layout(layout, image, apply):
    """Applies an operator in `layout`. On a CPU, TensorFlow runs many of them only in NHWC."""

    def expand_spatial(entries, rest=1):
        return [rest, rest, *entries] if layout == "NCHW" else [rest, *entries, rest]

    last = apply(image, "NHWC", lambda entries, rest=1: [rest, *entries, rest])
    if layout == "NHWC":
        return last
    first = apply(tf.transpose(image, [0, 3, 1, 2]), layout, expand_spatial)
    return attach_reference(first, tf.transpose(last, [0, 3, 1, 2]))


def get_padding_attributes(padding, expand_spatial):
    if padding != "EXPLICIT":
        return {"padding": padding}
    pairs = expand_spatial([[1, 0], [0, 1]], [0, 0])
    return {"padding": padding, "explicit_paddings": [n for pair in pairs for n in pair]}


def make_conv_case(op, weights, layout, padding, strides, dilations, size=(9, 12)):
    def build_case(x):
        filters = x.add_weights(*weights)
        return apply_in_layout(
            layout,
            x(2, *size, 4),
            lambda image, data_format, expand_spatial: call_raw(
                op,
                image,
                filters,
                strides=expand_spatial(strides),
                dilations=expand_spatial(dilations),
                data_format=data_format,
                **get_padding_attributes(padding, expand_spatial),
            ),
        )

    return build_case


def make_dilated_depthwise_case(padding):
    """TensorFlow's CPU kernel ignores the dilation, so the Python wrapper is the reference."""

    def build_case(x):
        image, filters = x(2, 9, 12, 4), x.add_weights(3, 2, 4, 2)
        return attach_reference(
            call_raw(
                "DepthwiseConv2dNative", image, filters, [1] * 4, padding, dilations=[1, 2, 3, 1]
            ),
            tf.nn.depthwise_conv2d(image, filters, [1] * 4, padding, dilations=[2, 3]),
        )

    return build_case


def make_conv_transpose_case(layout, padding, window, strides, size):
    def build_case(x):
        filters = x.add_weights(*window, 3, 4)
        extent = [1, 1] if padding == "SAME" else window
        extra_padding = 1 if padding == "EXPLICIT" else 0
        output_size = [
            (n + extra_padding - k) // s + 1 for n, k, s in zip(size, extent, strides, strict=True)
        ]
        return apply_in_layout(
            layout,
            x(2, *output_size, 4),
            lambda image, data_format, expand_spatial: call_raw(
                "Conv2DBackpropInput",
                [2, 3, *size] if data_format == "NCHW" else [2, *size, 3],
                filters,
                image,
                strides=expand_spatial(strides),
                data_format=data_format,
                **get_padding_attributes(padding, expand_spatial),
            ),
        )

    return build_case


def make_pool_case(op, layout, padding, window, strides, size=(9, 12)):
    return lambda x: apply_in_layout(
        layout,
        x(2, *size, 4, low=-3, high=1),
        lambda image, data_format, expand_spatial: call_raw(
            op,
            image,
            expand_spatial(window),
            expand_spatial(strides),
            data_format=data_format,
            **get_padding_attributes(padding, expand_spatial),
        ),
    )


LAYOUTS, PADDINGS = ["NHWC", "NCHW"], ["SAME", "VALID", "EXPLICIT"]
ONES = (1, 1)

CONVOLUTIONS = {
    **make_case_product(
        make_conv_case,
        ["Conv2D"],
        [(3, 2, 4, 5)],
        LAYOUTS,
        PADDINGS,
        [ONES, (2, 3)],
        [ONES, (3, 2)],
    ),
    **make_case_product(
        make_conv_case,
        ["Conv2D"],
        [(3, 2, 2, 6), (1, 1, 4, 3)],
        ["NHWC"],
        ["SAME"],
        [(2, 1)],
        [ONES],
    ),
    **make_case_product(
        make_conv_case,
        ["DepthwiseConv2dNative"],
        [(3, 2, 4, 1), (2, 3, 4, 3)],
        LAYOUTS,
        PADDINGS,
        [ONES, (2, 2)],
        [ONES],
    ),
    **make_case_product(
        make_conv_case,
        ["Conv2D", "DepthwiseConv2dNative"],
        [(3, 2, 4, 2)],
        ["NHWC"],
        PADDINGS,
        [(2, 2)],
        [ONES],
        [("9", "12")],
    ),
    **make_case_product(make_dilated_depthwise_case, ["SAME", "VALID"]),
    **make_case_product(
        make_conv_transpose_case,
        LAYOUTS,
        PADDINGS,
        [(3, 4), (2, 2)],
        [ONES, (2, 3)],
        [(8, 12), (9, 11)],
    ),
    "transposed-dynamic": lambda x: tf.nn.conv2d_transpose(
        image := x("2", "4", "5", 4),
        x.add_weights(3, 3, 2, 4),
        tf.shape(image) * [1, 2, 2, 0] + [0, 0, 0, 2],
        2,
    ),
    "transposed-depthwise": lambda x: call_raw(
        "DepthwiseConv2dNativeBackpropInput",
        [1, 8, 9, 3],
        x.add_weights(3, 2, 3, 2),
        x(1, 4, 5, 6),
        [1, 2, 2, 1],
        "SAME",
    ),
    "atrous": lambda x: [
        tf.nn.atrous_conv2d(x(2, 9, 12, 4), x.add_weights(3, 2, 4, 5), 2, p) for p in PADDINGS[:2]
    ],
    "mirrored": lambda x: call_raw(
        "FusedPadConv2D",
        x(1, 5, 6, 2),
        [[0, 0], [1, 2], [2, 0], [0, 0]],
        x.add_weights(2, 3, 2, 4),
        "REFLECT",
        [1, 2, 1, 1],
        "VALID",
    ),
    "conv1d": lambda x: tf.nn.conv1d(x(2, 11, 4), x.add_weights(3, 4, 5), 2, "SAME"),
    "conv3d": lambda x: [
        tf.nn.conv3d(x(1, 5, 6, 7, 2), x.add_weights(2, 3, 2, 2, 3), [1, 2, 1, 3, 1], p)
        for p in PADDINGS[:2]
    ],
    "conv3d-transposed": lambda x: tf.nn.conv3d_transpose(
        x(1, 2, 3, 4, 2), x.add_weights(2, 3, 2, 3, 2), [1, 4, 6, 8, 3], 2
    ),
    "computed-filter": lambda x: tf.nn.conv2d(x(1, 5, 6, 2), x(2, 3, 2, 4), 1, "SAME"),
}

POOLS = {
    **make_case_product(make_pool_case, ["MaxPool"], LAYOUTS, PADDINGS, [(3, 2)], [ONES, (2, 3)]),
    **make_case_product(
        make_pool_case, ["AvgPool", "MaxPoolV2"], LAYOUTS, PADDINGS[:2], [(3, 2)], [ONES, (2, 3)]
    ),
    **make_case_product(
        make_pool_case,
        ["AvgPool", "MaxPool"],
        ["NHWC"],
        ["SAME"],
        [(3, 2)],
        [(2, 2)],
        [("9", "12")],
    ),
    **make_op_cases(
        "AvgPool3D MaxPool3D",
        lambda x: x(1, 5, 6, 7, 2),
        ksize=[1, 2, 3, 2, 1],
        strides=[1, 2, 1, 3, 1],
        padding="SAME",
    ),
    "patches": lambda x: [
        tf.image.extract_patches(
            x(2, *size, 3), [1, *window, 1], [1, *strides, 1], [1, *rates, 1], padding
        )
        for size in [(6, 8), ("7", "8")]
        for window, strides, rates, padding in [
            ((3, 2), (3, 2), ONES, "VALID"),
            ((3, 2), (2, 1), ONES, "SAME"),
            ((2, 2), ONES, (2, 3), "VALID"),
        ]
    ],
}


def make_boxes(x):
    corners = x(12, 2, low=0, high=1)
    return tf.concat([corners, corners + x(12, 2, low=0.3, high=0.6)], 1)


MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]

IMAGES = {
    **{
        f"{op}-{size[0]}-{aligned}-{centered}": lambda x, op=op, size=size, a=aligned, c=centered: (
            call_raw(op, x(2, 4, 6, 3), size, align_corners=a, half_pixel_centers=c)
        )
        for op in ["ResizeBilinear", "ResizeNearestNeighbor"]
        for size in [(8, 12), (7, 5), (1, 13)]
        for aligned, centered in [(False, False), (True, False), (False, True)]
    },
    "resize-computed": lambda x: [
        call_raw("ResizeBilinear", x(1, "4", "9", 3), x.add_input(np.int32([7, 5])), **mode)
        for mode in MODES
    ],
    "resize-borders": lambda x: [
        call_raw("ResizeNearestNeighbor", x(1, *size, 1), [7, 46], **mode)
        for size in [(49, 14), ("49", "14")]
        for mode in MODES
    ],
    "resize-bicubic": lambda x: tf.image.resize(x(1, 4, 6, 3), (8, 12), "bicubic"),
    "crops": lambda x: [
        tf.image.crop_and_resize(
            x(2, 7, 9, 3), x(4, 4, low=-0.1, high=1.1), [0, 1, 1, 0], (3, 5), method, 0.5
        )
        for method in ["bilinear", "nearest"]
    ],
    "nms": lambda x: [
        call_raw("NonMaxSuppressionV2", make_boxes(x), x(12), 5, 0.3),
        call_raw("NonMaxSuppressionV3", make_boxes(x), x(12), 9, 0.3, 0.0),
        *call_raw(
            "NonMaxSuppressionV4", make_boxes(x), x(12), 11, 0.3, 0.0, pad_to_max_output_size=True
        ),
        *call_raw("NonMaxSuppressionV5", make_boxes(x), x(12), 9, 0.3, 0.0, 0.0),
    ],
    "blocks": lambda x: [
        tf.nn.depth_to_space(x(2, 3, 5, 12), 2),
        tf.nn.space_to_depth(x(2, 6, 9, 2), 3),
        tf.space_to_batch(x(2, 5, 7, 3), [2, 3], [[1, 0], [0, 2]]),
        tf.batch_to_space(x(12, 3, 4, 2), [2, 3], [[1, 0], [0, 2]]),
        call_raw("SpaceToBatch", x(1, 4, 6, 3), [[0, 0], [1, 1]], block_size=2),
        call_raw("BatchToSpace", x(4, 2, 3, 3), [[0, 1], [1, 1]], block_size=2),
    ],
}

GROUPS = {"convolutions": CONVOLUTIONS, "pools": POOLS, "images": IMAGES}
