"""Patterns that earlier converters miscompiled or rejected."""

import numpy as np
from tf.cases import call_raw
from tf.graphs import attach_reference, tf


def build_conv(x, channels=4):
    return tf.nn.conv2d(x(1, 5, 6, 3), x.add_weights(2, 2, 3, channels), 1, "SAME")


def build_instance_norm(x, gamma, beta, axes=(1, 2), image=None, inner=tf.identity):
    image = x(2, 5, 6, 3) if image is None else image
    mean = tf.reduce_mean(image, axes, keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(image, mean), axes, keepdims=True)
    gain = inner(tf.math.rsqrt(variance + 1e-3) * gamma)
    return image * gain + (beta - mean * gain)


def build_shared_bias_target(x):
    y = build_conv(x)
    return y, y + x.add_weights(4), y - x.add_weights(4)


def build_shared_bias_constant(x):
    bias = x.add_weights(4)
    return tf.nn.bias_add(build_conv(x), bias) + x.add_weights(4), tf.nn.bias_add(
        build_conv(x), bias
    )


def build_shared_activation_target(x):
    y = build_conv(x) * 9
    return y, tf.nn.relu(y), tf.nn.relu6(y)


def build_shared_wildcard(x):
    shape = tf.constant([-1, 2])
    return tf.reshape(x(2, 3), shape), tf.reshape(x(4, 5), shape)


def build_vector_after_channels_first(x):
    """The vector broadcasts along the width, which here equals the channel count."""
    image, filters, vector = x(1, 5, 4, 3), x.add_weights(1, 1, 3, 4), x.add_weights(4)
    first = tf.nn.conv2d(tf.transpose(image, [0, 3, 1, 2]), filters, 1, "SAME", "NCHW")
    last = tf.transpose(tf.nn.conv2d(image, filters, 1, "SAME"), [0, 3, 1, 2])
    return attach_reference(first * vector + vector, last * vector + vector)


def build_shared_inner_concat(x):
    inner = tf.concat([x(2, 1), x(2, 2)], 1)
    return inner, tf.concat([tf.tanh(inner), x(2, 3), inner], 1)


REGRESSIONS = {
    "integer_constants_move": lambda x: [
        x.add_ints(3, 2, dtype=dtype) + move(tf.constant([[1, 2, 3], [4, 5, 6]], dtype))
        for dtype in ["int32", "int64"]
        for move in [lambda c: tf.reshape(c, [3, 2]), lambda c: tf.transpose(c, np.int64([1, 0]))]
    ],
    "shared_bias_target": build_shared_bias_target,
    "shared_bias_constant": build_shared_bias_constant,
    "bias_of_a_matrix": lambda x: (
        tf.nn.bias_add(x(2, 3) @ x.add_weights(3, 4), x.add_weights(4)) + 1
    ),
    "computed_bias": lambda x: tf.nn.bias_add(build_conv(x), x(4)) + x.add_weights(4),
    "bias_subtracted_from": lambda x: x.add_weights(4) - build_conv(x),
    "bias_shapes": lambda x: [
        build_conv(x) + x.add_weights(*s) for s in [(), (1,), (1, 1, 1, 4), (6, 1)]
    ],
    "norm_with_inner_activation": lambda x: build_instance_norm(
        x, x.add_weights(3), x.add_weights(3), inner=tf.nn.relu
    ),
    "norm_with_scalars": lambda x: build_instance_norm(x, 1.5, 0.5),
    "norm_with_higher_rank": lambda x: build_instance_norm(
        x, x.add_weights(1, 1, 1, 1, 3), x.add_weights(3)
    ),
    "shared_activation_target": build_shared_activation_target,
    "activation_after_concat": lambda x: tf.nn.relu(tf.concat([x(2, 3), x(2, 1)], 1)),
    "ones_that_broadcast": lambda x: tf.ones([2, 3]) / tf.sqrt(x.add_positive(3)),
    "activation_inside_square": lambda x: tf.square(tf.nn.relu(x(2, 3) - x(3))),
    "shared_inner_concat": build_shared_inner_concat,
    "scalars_stay_scalars": lambda x: [x() + tf.constant(2.0), tf.reduce_sum([1.0, 2.0]) * x()],
    "wide_transposed_stride": lambda x: [
        tf.nn.conv2d_transpose(x(1, 3, 4, 2), x.add_weights(1, 2, 3, 2), [1, 9, 12, 3], 3, padding)
        for padding in ["SAME", "VALID"]
    ],
    "depthwise_multiplier_scale": lambda x: (
        tf.nn.depthwise_conv2d(x(1, 5, 6, 3), x.add_weights(2, 2, 3, 2), [1] * 4, "SAME")
        * x.add_weights(6)
    ),
    "scale_of_length_one": lambda x: build_conv(x) * x.add_weights(1),
    "vector_after_channels_first": build_vector_after_channels_first,
    "shared_wildcard": build_shared_wildcard,
    "constant_slices": lambda x: [
        x(1) * x.add_weights(4, 5, 3)[index]
        for index in [np.s_[1], np.s_[::-2, -3:, 1], np.s_[:, 1::2]]
    ],
    "constant_pack": lambda x: x(2) * tf.stack([x.add_weights(3), x.add_weights(3)], -1),
    "padding_is_not_zeros": lambda x: [
        pool(tf.pad(x(1, 4, 5, 2, high=-1), [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 1, "VALID")
        for pool in [tf.nn.max_pool2d, tf.nn.avg_pool2d]
    ],
    "literal_zero_size": lambda x: tf.concat([call_raw("Reshape", x(0, 3), [3, 0]), x(3, 2)], 1),
}

GROUPS = {"regressions": REGRESSIONS}
