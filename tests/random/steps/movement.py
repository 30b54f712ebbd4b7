"""Data movement steps, and the shape arithmetic that exporters emit for them."""

import math

import numpy as np

from ..generator import register_step
from ..graph import apply_op, make_constant, op, require
from .arithmetic import COMPARISONS, add_constant_op, add_unary

ANY = "fibqd"


def index_axis(axis, part):
    return (*[slice(None)] * axis, part)


def build_reshape(m, x, sizes):
    sizes = list(sizes)
    if sizes and m.draw_bool(0.3):
        sizes[m.choose(range(len(sizes)))] = -1
    return op.reshape(x, m.make_shape(sizes))


def maybe_add_elementwise(m, x):
    return m.choose([add_unary, add_constant_op])(m, x) if x.kind == "f" and m.draw_bool() else x


@register_step(ANY, weight=4)
def add_transpose(m, x):
    require(x.rank > 1)
    return op.transpose(x, perm=m.shuffle(range(x.rank)))


@register_step(ANY, weight=2)
def change_unit_axis(m, x):
    if m.draw_bool():
        return op.unsqueeze(x, axis=m.maybe_negate_axis(m.choose(range(x.rank + 1)), x.rank + 1))
    return op.squeeze(x, axis=m.choose(axis for axis, size in enumerate(x.shape) if size == 1))


@register_step(ANY, weight=4)
def add_reshape(m, x):
    sizes = m.get_dims(x)
    if m.draw_bool(0.45):
        axis = m.choose_static_axis(x)
        first = m.choose(d for d in range(1, x.shape[axis] + 1) if x.shape[axis] % d == 0)
        sizes[axis : axis + 1] = [first, x.shape[axis] // first]
    elif m.draw_bool(0.8):
        axis = m.choose(range(x.rank - 1))
        sizes[axis : axis + 2] = [sizes[axis] * sizes[axis + 1]]
    else:
        sizes = m.shuffle(sizes)
    return build_reshape(m, x, sizes)


@register_step(ANY)
def shuffle_axis(m, x):
    """Splits an axis in two, transposes the two axes and merges them again."""
    axis, sizes = m.choose_static_axis(x, 4), m.get_dims(x)
    parts = build_reshape(m, x, [*sizes[:axis], 2, x.shape[axis] // 2, *sizes[axis + 1 :]])
    perm = [*range(axis), axis + 1, axis, *range(axis + 2, x.rank + 1)]
    return build_reshape(m, op.transpose(parts, perm=perm), sizes)


@register_step(ANY, weight=3)
def add_slice(m, x):
    bounds = [None, None, None, 0, 1, 2, 3, -1, -2, 50, -50]
    for _ in range(m.choose([1, 1, 2])):
        part = slice(m.choose(bounds), m.choose(bounds), m.choose([1, 1, 1, 2, -1, -2]))
        x = x[index_axis(m.choose_axis(x), part)]
    require(x.values[0].size or m.draw_bool(0.05))
    return x


@register_step(ANY)
def add_dynamic_slice(m, x):
    axis, ends = m.choose_axis(x), m.get_dims(x)
    size, starts = m.get_dim(x, axis), [0] * x.rank
    other = m.get_dim(y := m.choose(m.tensors), m.choose_axis(y))
    bounds = [0, 1, size - 1, size, size - 2, other, op.min(size, other), size + 1, -other]
    starts[axis], ends[axis] = m.choose([0, m.choose(bounds)]), m.choose(bounds)
    result = op.slice_between(x, m.make_shape(starts), m.make_shape(ends))
    require(result.values[0].size)
    return result


@register_step(ANY, weight=3)
def add_split(m, x):
    axis = m.choose_static_axis(x, 2)
    edges = [0, *m.choose_subset(range(1, x.shape[axis]))[:3], x.shape[axis]]
    if m.draw_bool():
        parts = op.split(x, sizes=np.diff(edges).tolist(), axis=m.maybe_negate_axis(axis, x.rank))
    else:
        parts = [x[index_axis(axis, part)] for part in map(slice, edges, edges[1:])]
    if m.draw_bool(0.2) and (last := parts[-1].shape[axis] or 0) > 1:
        parts[-1:] = op.split(parts[-1], sizes=[1, last - 1], axis=axis)
    parts = m.shuffle(parts) if m.draw_bool(0.3) else parts
    if m.draw_bool():
        return op.concat(*(maybe_add_elementwise(m, part) for part in parts), axis=axis)
    if m.draw_bool(0.3):
        return [op.unsqueeze(part, axis=0) for part in parts]
    return parts[m.choose([0, 0, 1, -1]) :]


@register_step(ANY)
def split_heads(m, x):
    """Splits one tensor into attention operands, before or after the reshape into heads."""
    axis, sizes = m.choose_static_axis(x, 4), m.get_dims(x)
    half = x.shape[axis] // 2
    if m.draw_bool():
        pair = build_reshape(m, x, [*sizes[:axis], 2, half, *sizes[axis + 1 :]])
        return op.unstack(pair, axis=axis, count=2)
    shape = m.make_shape(
        [*sizes[:axis], *m.choose([(2, half // 2), (half, 1)]), *sizes[axis + 1 :]]
    )
    return [op.reshape(part, shape) for part in op.split(x, sizes=[half, half], axis=axis)]


@register_step(ANY)
def add_unstack(m, x):
    axis = m.choose_static_axis(x)
    require(x.shape[axis] <= 4)
    parts = op.unstack(x, axis=axis, count=x.shape[axis])
    parts = parts if isinstance(parts, list) else [parts]
    return (
        op.stack(*(maybe_add_elementwise(m, p) for p in parts), axis=m.choose_axis(x))
        if m.draw_bool()
        else parts
    )


@register_step(ANY, weight=3)
def add_concat(m, x):
    parts = [x, *(m.choose_similar(x) for _ in range(m.choose([0, 1, 1, 1, 2, 2, 11])))]
    if x.kind == "f" and m.draw_bool(0.4):
        shift = m.draw_operand(x)
        function = m.choose([op.relu, op.sigmoid, lambda y: y * shift, lambda y: y + shift])
        parts = list(map(function, parts))
    if m.draw_bool(0.25) and x.kind != "b":
        return op.stack(*parts, axis=m.choose(range(x.rank + 1)))
    if x.kind == "f" and None not in x.shape and m.draw_bool(0.3):
        parts += [m.make_weights(*x.shape) for _ in range(m.choose([1, 2]))]
    axis = m.choose_axis(x)
    joined = op.concat(*m.shuffle(parts), axis=m.maybe_negate_axis(axis, x.rank))
    if m.draw_bool(0.2):
        return [joined, op.concat(joined, m.choose_similar(x), axis=axis)][m.choose([0, 1]) :]
    if m.draw_bool(0.3):
        size = x.values[0].shape[axis]
        return joined[
            index_axis(axis, m.choose([slice(size), slice(size, None), slice(1, size + 1)]))
        ]
    return joined


@register_step(ANY, weight=2)
def add_gather(m, x):
    for _ in range(m.choose([1, 1, 2])):
        axis, shape = m.choose_axis(x), m.choose([(), (), (1,), (2,), (3,), (2, 2)])
        size = x.shape[axis] or 2
        low = -size if m.format == "onnx" and m.draw_bool(0.3) else 0
        indices = [m.choose(range(low, size)) for _ in range(math.prod(shape))]
        indices = sorted(indices) if m.draw_bool() else indices
        x = op.gather(x, m.make_indices(np.reshape(indices, shape)), axis=axis)
    return op.unsqueeze(x, axis=axis) if not shape and m.draw_bool(0.3) else x


@register_step()
def add_lookup(m, x):
    rows = m.choose([2, 5])
    indices = op.floor_mod(op.cast(x * 4, to=m.index_type), rows)
    embeddings = op.gather(m.make_weights(rows, m.choose([1, 3])), indices, axis=0)
    return m.choose([add_constant_op, add_transpose, maybe_add_elementwise])(m, embeddings)


def build_axis_range(m, x, axis, start=0):
    """Returns the indices of `axis` from `start`, shaped to broadcast along that axis."""
    indices = op.range(m.make_indices(start), m.get_dim(x, axis), 1)
    for _ in range(x.rank - 1 - axis):
        indices = op.unsqueeze(indices, axis=1)
    return indices


@register_step(ANY)
def add_gather_range(m, x):
    axis = m.choose_axis(x)
    indices = op.range(m.make_indices(m.choose([0, 1])), m.get_dim(x, axis), m.choose([1, 1, 2]))
    require(indices.values[0].size)
    return op.gather(x, indices, axis=axis)


@register_step()
def add_mask(m, x):
    bound = m.choose(
        [0, 1, -1, m.get_dim(x, m.choose_axis(x)), build_axis_range(m, x, m.choose_axis(x))]
    )
    return op.where(
        apply_op(m.choose(COMPARISONS), build_axis_range(m, x, m.choose_axis(x)), bound), x, 0.5
    )


@register_step(formats=("onnx", "tf"))
def add_slice_assignment(m, x):
    """x[..., start:] = f(y[..., start:]), as PyTorch exports it."""
    axis = m.choose_static_axis(x, 2)
    start = m.choose(range(x.shape[axis]))
    rows = op.shape(x[index_axis(axis, slice(start, None))], to=m.index_type)[: axis + 1]
    columns = []
    for item in range(axis + 1):
        column = op.range(m.make_indices(start * (item == axis)), m.get_dim(x, item), 1)
        column = op.reshape(column, m.make_indices([-1] + [1] * (axis - item)))
        columns.append(op.expand(column, rows))
    indices = op.stack(*columns, axis=axis + 1)
    y = op.scatter_nd(x, indices, op.cos(op.gather_nd(m.choose_similar(x), indices)))
    return y[index_axis(axis, m.choose([slice(start, None), slice(1)]))] if m.draw_bool(0.3) else y


@register_step(ANY, weight=2)
def add_tile_or_expand(m, x):
    for _ in range(m.choose([1, 1, 2])):
        if m.draw_bool(0.4):
            require(x.rank)
            x = op.tile(x, m.make_indices([m.choose([1, 1, 2, 3]) for _ in x.shape]))
        else:
            sizes = [
                m.choose([1, 2]) if f == 1 else s
                for f, s in zip(x.shape, m.get_dims(x), strict=True)
            ]
            x = op.expand(x, m.make_shape([*m.choose([[], [], [1], [2]]), *sizes] or [1]))
    return maybe_add_elementwise(m, x)


@register_step()
def add_fill(m, x):
    seed = m.choose(
        [
            make_constant(m.choose([0, 1]), np.float32),
            op.reduce(x, reduction="max", axes=[m.choose_axis(x)], keep_dims=True),
        ]
    )
    other = m.choose([x, op.reduce(x, reduction="sum", axes=[m.choose_axis(x)], keep_dims=True)])
    return m.choose([op.add, op.mul])(other, op.expand(seed, op.shape(x, to=m.index_type)))


@register_step()
def add_dim_arithmetic(m, x):
    size = m.get_dim(x, m.choose_axis(x))
    size = m.choose(
        [size, size * 2 - size, size + 1, op.max(size, 1), op.floor_mod(size * 2 + 1, 2)]
    )
    float_size = op.cast(size, to=m.float_type)
    if m.draw_bool():
        return m.choose([op.mul, op.div, op.add])(x, float_size)
    half = op.cast(
        m.choose([op.floor, op.ceil])(float_size * m.choose([0.5, 2, 1.5])), to=m.index_type
    )
    return op.slice_between(
        x, m.make_shape([0] * x.rank), m.make_shape([*m.get_dims(x)[:-1], half])
    )


@register_step("fiq", weight=2)
def add_pad(m, x):
    mirror_modes = ["reflect", "edge" if m.format == "onnx" else "symmetric"]
    for _ in range(m.choose([1, 1, 2])):
        pads = [(0, 0)] * x.rank
        for axis in m.choose_subset(range(x.rank))[: m.choose([2, 2, 7])]:
            pads[axis] = m.choose([0, 1]), m.choose([0, 1, 2])
        if m.draw_bool(0.3):
            x = op.pad(x, pads=pads, mode=m.choose(mirror_modes))
        else:
            x = op.pad(x, pads=pads, value=m.choose([0, 0, 2]) if x.kind != "q" else 0)
    if m.draw_bool(0.25):
        return x[tuple(slice(m.choose([a, a, 1]), -b or None) for a, b in pads)]
    return x


@register_step(ANY)
def add_block_rearrangement(m, x):
    require(x.rank == 4 and x.kind in "fq")
    name = m.choose(["depth_to_space", "space_to_depth"])
    return apply_op(name, x, block=2, channels_first=m.channels_first)


@register_step("fq")
def add_upsample(m, x):
    require(x.rank == 4)
    for axis in (2, 3) if m.channels_first else (1, 2):
        sizes = m.get_dims(x)
        repeats = m.make_indices([2 if item == axis + 1 else 1 for item in range(5)])
        sizes[axis] = sizes[axis] * 2
        x = build_reshape(m, op.tile(op.unsqueeze(x, axis=axis + 1), repeats), sizes)
    return x
