"""Matmuls, convolutions and pools, with the ops that surround them in real models."""

import numpy as np

from ..generator import register_step
from ..graph import make_constant, op, require
from .arithmetic import add_clamp, add_constant_op, add_unary, draw_activation
from .movement import build_reshape, shuffle_axis


def draw_boxes(m, count):
    return np.concatenate(
        [m.draw_array(count, 2, low=0, high=0.5), m.draw_array(count, 2, low=0.5)], 1
    )


def surround_layer(m, x, layer):
    x = m.choose([add_constant_op, add_constant_op, shuffle_axis])(m, x) if m.draw_bool(0.25) else x
    y = layer(m, x)
    for _ in range(m.choose([0, 1, 1, 2])):
        y = m.choose([add_constant_op, add_constant_op, add_unary, add_clamp, add_batch_norm])(m, y)
    return y


def make_layer_weights(m, *shape):
    if m.draw_bool(0.08) and m.format != "tf" and len(shape) == 2:
        return op.cast(make_constant(m.draw_array(*shape), np.float16), to=np.float32)
    return m.make_weights(*shape)


def build_dense(m, x):
    require(x.rank and x.shape[-1])
    width = m.choose([1, 2, 4, x.shape[-1]])
    if m.draw_bool() and x.rank > 1:
        return x @ make_layer_weights(m, x.shape[-1], width)
    bias = [m.make_weights(width)] if m.draw_bool(0.7) else []
    return op.dense(x, m.make_weights(width, x.shape[-1]), *bias, **draw_activation(m))


@register_step(weight=3)
def add_dense(m, x):
    return surround_layer(m, x, build_dense)


@register_step()
def add_projections(m, x):
    return [build_dense(m, x) for _ in range(3)]


@register_step()
def add_tied_weights(m, x):
    """Adds an embedding lookup, and a matmul with a transposed copy of the table."""
    table = m.draw_array(64, 32)
    indices = op.floor_mod(
        op.cast(op.reshape(x, m.make_indices([-1]))[:3] * 8, to=m.index_type), 64
    )
    return op.tanh(op.gather(table, indices, axis=0)) @ table.T


@register_step(weight=2)
def add_matmul(m, x):
    require(x.rank > 1)
    if m.draw_bool(0.3):
        require(x.shape[-2])
        y = m.make_weights(m.choose([1, 3]), x.shape[-2]) @ x
    else:
        flip = m.draw_bool()
        other = add_constant_op(m, m.choose_similar(x)) if m.draw_bool(0.3) else m.choose_similar(x)
        y = op.matmul(x, other, flip_a=flip, flip_b=not flip)
    if m.draw_bool(0.3):
        return op.transpose(y, perm=[*range(y.rank - 2), y.rank - 1, y.rank - 2])
    return y + op.tanh(m.choose_similar(y)) if m.draw_bool(0.3) else y


def draw_window(m, x):
    """Returns a random window and the other attributes of a convolution or pool of `x`."""
    require(x.rank == 4 or (x.rank in (3, 5) and m.format != "tflite"))
    window = [m.choose([1, 1, 2, 3, 3]) for _ in x.shape[2:]]
    strides = [m.choose([1, 1, 2])] * len(window)
    pads = m.choose(["same", [(0, 0)] * len(window)])
    if m.format == "onnx" and m.draw_bool(0.7):
        strides = [m.choose([1, 1, 2, 3]) for _ in window]
        pads = [(m.choose(range(size)), m.choose(range(size))) for size in window]
    return window, {"strides": strides, "pads": pads, "channels_first": m.channels_first}


def draw_conv_geometry(m, x):
    """Returns a random filter shape and the attributes of a convolution of `x`."""
    window, attributes = draw_window(m, x)
    channels = x.shape[m.get_channel_axis(x)]
    require(channels)
    groups = m.choose([1, 1, channels, 2 if channels % 2 == 0 and x.rank == 4 else 1])
    groups = groups if m.format != "tf" or (groups == channels and x.rank == 4) else 1
    may_dilate = max(attributes["strides"]) == 1 and (m.format, attributes["pads"]) != (
        "onnx",
        "same",
    )
    dilations = [m.choose([1, 1, 2]) if may_dilate else 1] * len(window)
    shape = (
        groups * m.choose([1, 2, 4] if groups == 1 else [1, 1, 2]),
        *window,
        channels // groups,
    )
    return shape, {"groups": groups, "dilations": dilations, **attributes}


def pad_image(m, x):
    require(x.rank > 2)
    pads = [(m.choose([0, 1]), m.choose([0, 1, 2])) for _ in x.shape[2:]]
    pads.insert(0 if m.channels_first else len(pads), (0, 0))
    return op.pad(x, pads=[(0, 0), *pads], value=m.choose([0, 0, 0, -3]) * (x.kind == "f"))


def build_conv(m, x):
    x = pad_image(m, x) if m.draw_bool(0.2) else x
    shape, attributes = draw_conv_geometry(m, x)
    bias = [m.make_weights(shape[0])] if m.format == "tflite" or m.draw_bool(0.7) else []
    return op.conv(x, m.make_weights(*shape), *bias, **attributes, **draw_activation(m))


def build_pool(m, x):
    x = op.relu(x) if m.draw_bool(0.3) else x
    x = pad_image(m, x) if m.draw_bool(0.3) else x
    window, attributes = draw_window(m, x)
    return op.pool(
        x, reduction=m.choose(["max", "mean"]), window=window, **attributes, **draw_activation(m)
    )


@register_step(weight=4)
def add_conv(m, x):
    return surround_layer(m, x, build_conv)


@register_step(weight=2)
def add_pool(m, x):
    return surround_layer(m, x, build_pool)


@register_step(weight=2)
def add_transposed_layer(m, x):
    require(x.rank > 2)
    last, first = [0, *range(2, x.rank), 1], [0, x.rank - 1, *range(1, x.rank - 1)]
    perm, inverse_perm = m.shuffle([first, last])
    y = m.choose([add_conv, add_conv, add_pool, add_dense])(m, op.transpose(x, perm=perm))
    require(y.rank == x.rank)
    return op.transpose(y, perm=inverse_perm)


@register_step()
def add_classifier(m, x):
    require(x.rank > 2 and None not in x.shape[1:])
    return add_dense(m, build_reshape(m, x, [m.get_dims(x)[0], int(np.prod(x.shape[1:]))]))


@register_step()
def add_batch_norm(m, x):
    require(x.rank > 1 and (channels := x.shape[m.get_channel_axis(x)]))
    gamma, bias, mean = (m.make_weights(channels) for _ in range(3))
    variance = make_constant(m.draw_array(channels, low=0.5, high=2))
    if m.format == "onnx":
        return m.add_onnx_op("BatchNormalization", x, gamma, bias, mean, variance, epsilon=1e-3)
    scale = op.rsqrt(variance + 1e-3) * gamma
    return x * scale + (bias - mean * scale)


@register_step()
def add_softmax(m, x):
    require(x.rank)
    y = op.softmax(x, axis=-1 if m.format == "tflite" else m.choose_axis(x))
    return op.log(y) if m.draw_bool(0.2) else y
