"""Blocks of several layers, which rules reorder or merge."""

import math

from ..generator import register_step
from ..graph import op, require
from .arithmetic import add_constant_op
from .layers import build_conv, build_dense, draw_window
from .movement import build_reshape, index_axis


def add_conv(m, x, outputs, window=1, groups=1, pads="same"):
    require(x.rank == 4 and (channels := x.shape[m.get_channel_axis(x)]))
    filters = m.draw_array(outputs, window, window, channels // groups) / window
    attributes = {"strides": [1, 1], "dilations": [1, 1], "channels_first": m.channels_first}
    return op.conv(x, filters, m.make_weights(outputs), groups=groups, pads=pads, **attributes)


def shuffle_channels(m, x):
    axis, sizes = m.get_channel_axis(x), m.get_dims(x)
    groups = m.choose([2, 2, 4])
    grouped = build_reshape(
        m, x, [*sizes[:axis], groups, x.shape[axis] // groups, *sizes[axis + 1 :]]
    )
    perm = [*range(axis), axis + 1, axis, *range(axis + 2, x.rank + 1)]
    return build_reshape(m, op.transpose(grouped, perm=perm), sizes)


@register_step(weight=2)
def add_shuffle_units(m, x):
    """Adds ShuffleNet units, in which half of the channels bypass the layers, with variations."""
    y, extra_outputs = add_conv(m, x, 8), []
    axis = m.get_channel_axis(y)
    for _ in range(m.choose([1, 2, 3])):
        split_index = m.choose([4, 4, 4, 2])
        bypass, z = (
            y[index_axis(axis, slice(None, split_index))],
            y[index_axis(axis, slice(split_index, None))],
        )
        z = add_conv(m, z, 8 - split_index, 3, 8 - split_index) if m.draw_bool() else z
        z = m.choose([op.relu, op.tanh, lambda z: add_constant_op(m, z)])(
            add_conv(m, z, 8 - split_index)
        )
        require(z.shape[axis] == 8 - split_index and z.rank == 4)
        y = shuffle_channels(m, op.concat(*m.shuffle([bypass, z]), axis=axis))
        y = m.choose([y, y, y, op.relu(y), y * m.make_weights(*[8, 1, 1][: 4 - axis])])
        extra_outputs += [m.choose([y, z])] if m.draw_bool(0.1) else []
    return [*extra_outputs, build_conv(m, y)]


@register_step()
def add_parallel_convolutions(m, x):
    pads = m.choose(["same", "same", [(0, 0)] * 2])
    return add_conv(m, x, 2, m.choose([1, 2, 3]), pads=pads) + add_conv(
        m, x, 2, m.choose([1, 3]), pads=pads
    )


@register_step()
def add_large_depthwise(m, x):
    require(x.rank == 4 and (channels := x.shape[m.get_channel_axis(x)]))
    return add_conv(m, x, channels, m.choose([6, 7, 9]), channels)


@register_step()
def add_pooled_convolution(m, x):
    y = add_conv(m, x, 3, m.choose([1, 1, 1, 2]))
    window, attributes = draw_window(m, y)
    return op.pool(y, reduction=m.choose(["mean", "mean", "max"]), window=window, **attributes)


@register_step(weight=2)
def add_row_selection(m, x):
    require(x.rank > 1)
    y = op.tanh(build_dense(m, x))
    y = m.choose(
        [lambda: y + build_dense(m, m.choose_similar(x)), lambda: add_constant_op(m, y), lambda: y]
    )()
    if m.draw_bool(0.3):
        y = y - op.reduce(
            y, reduction="mean", axes=[m.choose([y.rank - 1, m.choose_axis(y)])], keep_dims=True
        )
    axis = m.choose_axis(y)
    if m.draw_bool():
        return op.gather(y, m.make_indices(m.choose([0, 1, [1, 0]])), axis=axis)
    return y[index_axis(axis, m.choose([slice(0, 1), slice(-1, None), slice(None, None, 2)]))]


@register_step()
def add_grouped_heads(m, x):
    """Adds grouped-query attention scores: each head of `x` is shared by two query heads."""
    require(x.rank == 4 and x.shape[1] and math.prod(x.values[0].shape) < 500)
    batch, heads, *rest = m.get_dims(x)
    axis = m.choose([2, 2, 2, 1])
    sizes = [batch, heads, *rest]
    repeated = op.expand(
        op.unsqueeze(x, axis=axis), m.make_shape([*sizes[:axis], 2, *sizes[axis:]])
    )
    keys = build_reshape(m, repeated, [batch, 2 * x.shape[1], *rest])
    return op.matmul(op.concat(op.sin(x), m.choose_similar(x), axis=1), keys, flip_b=True)
