"""Decomposed functions that rules recognize, sometimes with one deliberate deviation."""

import math

from ..generator import register_step
from ..graph import op, require
from .layers import build_dense
from .movement import build_reshape


class PatternBuilder:
    """Builds one formula. Each part may become a near miss, and inner values may become outputs."""

    def __init__(self, m, x):
        self.m, self.x, self.inner = m, x, []
        self.mutation_rate = m.choose([0, 0, 0.25])

    def vary_number(self, value):
        return (
            value * self.m.choose([1.01, -1, 2]) if self.m.draw_bool(self.mutation_rate) else value
        )

    def vary_operand(self):
        return self.m.choose_similar(self.x) if self.m.draw_bool(self.mutation_rate) else self.x

    def vary_axes(self, axes):
        return [self.m.choose_axis(self.x)] if self.m.draw_bool(self.mutation_rate) else axes

    def maybe_expose(self, y):
        self.inner += [y] if self.m.draw_bool(self.mutation_rate) else []
        return y

    def build_product(self, *factors):
        return math.prod((order := self.m.shuffle(factors))[1:], start=order[0])

    def build_mean(self, y, axes):
        return op.reduce(y, reduction="mean", axes=self.vary_axes(axes), keep_dims=True)

    def build_square(self, y):
        return self.m.choose([op.square, lambda y: y * y, lambda y: y**2])(y)

    def divide_by_root(self, y, variance):
        variance = variance + self.m.choose([1e-3, 0.1, 1e-5])
        if self.m.draw_bool():
            return y / op.sqrt(variance)
        return y * self.m.choose([op.rsqrt, lambda v: 1 / op.sqrt(v), lambda v: v**-0.5])(variance)


@register_step(weight=4)
def add_gated_activation(m, x):
    x = build_dense(m, x) if m.draw_bool(0.2) else x
    s = PatternBuilder(m, x)
    n, o = s.vary_number, s.vary_operand

    def build_tanh_gelu():
        cubic = m.choose([lambda: o() ** 3, lambda: o() * x * x])() * n(0.044715)
        return [
            x,
            n(0.5),
            n(1) + s.maybe_expose(op.tanh(n(math.sqrt(2 / math.pi)) * (o() + cubic))),
        ]

    factors = m.choose(
        [
            lambda: [x, n(0.5), s.maybe_expose(op.erf(o() / n(math.sqrt(2)))) + n(1)],
            build_tanh_gelu,
            lambda: [
                x,
                s.maybe_expose(op.sigmoid(o() * m.choose([1, 1.702]) if m.draw_bool() else o())),
            ],
            lambda: [x, op.tanh(s.maybe_expose(op.log(op.exp(o()) + n(1))))],
            lambda: [op.log(n(1) + op.exp(x))],
            lambda: [n(1) / (n(1) + s.maybe_expose(op.exp(-x)))],
            lambda: [s.maybe_expose(op.clip(o() + n(3), low=0, high=6)), n(1 / 6), x][
                : m.choose([2, 3])
            ],
            lambda: [op.max(op.min(x * n(0.2) + n(0.5), n(1)), 0)],
            lambda: [s.build_square(s.maybe_expose(x - m.choose_similar(x)))],
        ]
    )()
    return [*s.inner, s.build_product(*factors)]


@register_step(weight=2)
def add_rectifier(m, x):
    o, slopes = PatternBuilder(m, x).vary_operand, m.draw_operand(x)
    return m.choose(
        [
            lambda: op.relu(x) - slopes * op.relu(-o()),
            lambda: op.relu(x) + slopes * (o() - op.abs(x)) * 0.5,
            lambda: op.max(x, 0) + slopes * op.min(o(), 0),
            lambda: op.where(op.less(o(), 0), x * slopes, x),
            lambda: op.max(x * slopes, o()),
            lambda: x * 0.625 + op.abs(o()) * m.choose([0.375, 0.5]),
        ]
    )()


@register_step()
def add_decomposed_softmax(m, x):
    s, axes = PatternBuilder(m, x), [m.choose_axis(x)]
    if m.draw_bool():
        x = x - op.reduce(s.vary_operand(), reduction="max", axes=s.vary_axes(axes), keep_dims=True)
    exponentials = s.maybe_expose(op.exp(x))
    total = op.reduce(
        exponentials, reduction="sum", axes=axes, keep_dims=not m.draw_bool(s.mutation_rate)
    )
    return [*s.inner, exponentials / total if m.draw_bool(0.7) else x - op.log(total)]


def build_standardization(s, axes):
    x, m = s.x, s.m
    center = s.maybe_expose(s.build_mean(x, axes))
    deviation = s.maybe_expose(s.vary_operand() - center)
    if m.draw_bool(0.2):
        variance = s.build_mean(s.build_square(deviation), axes) - s.build_square(
            s.build_mean(deviation, axes)
        )
        return s.divide_by_root(deviation, variance)
    if m.draw_bool(0.2):
        return s.divide_by_root(deviation, s.build_mean(x * x, axes) - center * center)
    return s.divide_by_root(
        deviation, s.build_mean(s.build_square(m.choose([deviation, x - center])), axes)
    )


@register_step(weight=4)
def add_norm(m, x):
    x = x + m.choose_similar(x) if m.draw_bool(0.2) else x
    s = PatternBuilder(m, x)
    spatial = [axis for axis in range(1, x.rank) if axis != m.get_channel_axis(x)]
    axes = m.choose(
        [[-1], [-1], [m.choose_axis(x)], list(range(m.choose_axis(x), x.rank)), spatial or [0]]
    )
    if m.draw_bool(0.6):
        y = build_standardization(s, axes)
    elif m.draw_bool(0.7):
        y = s.divide_by_root(s.vary_operand(), s.build_mean(s.build_square(x), axes))
    else:
        total = op.reduce(s.build_square(x), reduction="sum", axes=axes, keep_dims=True)
        y = s.vary_operand() * op.rsqrt(op.max(total, m.choose([1e-12, 1e-12, 1.5])))
    y = y * m.draw_operand(y) if m.draw_bool(0.7) else y
    return [*s.inner, y + m.draw_operand(y) if m.draw_bool() else y]


@register_step()
def add_group_norm(m, x):
    require(x.rank > 2 and (channels := x.shape[axis := m.get_channel_axis(x)]))
    sizes = m.get_dims(x)
    grouped = build_reshape(m, x, [*sizes[:axis], 2, channels // 2, *sizes[axis + 1 :]])
    y = build_standardization(
        PatternBuilder(m, grouped), [a for a in range(1, x.rank + 1) if a != axis]
    )
    return build_reshape(m, y, sizes) * m.draw_operand(x) + m.draw_operand(x)


def apply_rotary(m, x):
    """Applies rotary position embedding to `x` of shape [batch, heads, sequence, size]."""
    half, angles = x.shape[-1] // 2, m.draw_array(8, x.shape[-1] // 2) * 3
    require(half)
    tables = [op.concat(f(angles), f(angles), axis=1) for f in (op.cos, op.sin)]
    ends = m.make_shape([m.get_dims(x)[2], 2 * half])
    cos, sin = (op.slice_between(table, m.make_indices([0, 0]), ends) for table in tables)
    return x * cos + op.concat(-x[:, :, :, half:], x[:, :, :, :half], axis=3) * sin


@register_step(weight=2)
def add_attention(m, x):
    require(x.rank == 3 and x.shape[2])
    (batch, length, _), heads, size = m.get_dims(x), m.choose([1, 2]), m.choose([2, 4])

    def project_heads(y):
        y = op.dense(
            y,
            m.draw_array(heads * size, x.shape[2]) / 2,
            *[m.make_weights(heads * size)] * m.draw_bool(),
        )
        return op.transpose(build_reshape(m, y, [batch, length, heads, size]), perm=[0, 2, 1, 3])

    q, k, v = project_heads(x), project_heads(m.choose_similar(x)), project_heads(x)
    q, k = (apply_rotary(m, q), apply_rotary(m, k)) if m.draw_bool(0.3) else (q, k)
    scores = op.matmul(q * 0.5 if m.draw_bool(0.3) else q, k, flip_b=True) / m.choose([2, 1, 3])
    if m.draw_bool():
        positions = op.range(m.make_indices(0), m.get_dim(x, 1), 1)
        future = op.less(op.unsqueeze(positions, axis=1), positions)
        scores = scores + op.cast(future, to=x.dtype.type) * -4
    scores = scores + m.draw_operand(scores) if m.draw_bool(0.3) else scores
    context = op.softmax(scores, axis=-1 if m.format == "tflite" or m.draw_bool(0.9) else 2) @ v
    require(context.rank == 4)
    return build_reshape(m, op.transpose(context, perm=[0, 2, 1, 3]), [batch, length, heads * size])
