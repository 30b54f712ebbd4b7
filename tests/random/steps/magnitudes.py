"""Constants that are far from 1, where the source is accurate but a merged form may not be.

Each step ends near magnitude 1, so that a lost term is large compared with the output.
"""

import numpy as np

from ..generator import register_step
from ..graph import make_constant, op, require
from .layers import add_batch_norm, build_conv, build_dense, build_pool
from .movement import add_transpose
from .patterns import add_norm


def apply_linear_layer(m, x):
    def apply_mean(m, y):
        return op.reduce(y, reduction="mean", axes=[m.choose_axis(y)], keep_dims=True)

    def apply_scale_shift(m, y):
        return y * m.draw_operand(y) + m.draw_operand(y)

    layers = [build_dense, build_dense, apply_mean, apply_scale_shift, apply_scale_shift]
    if x.rank > 2:
        layers += [build_conv, build_conv, build_pool, add_batch_norm, add_transpose]
    return m.choose(layers)(m, x)


def apply_factor(m, x, factor):
    """Multiplies `x` by the array `factor`, or divides it by the reciprocal."""
    return (
        x * make_constant(factor, np.float32)
        if m.draw_bool()
        else x / make_constant(1 / factor, np.float32)
    )


@register_step(weight=2)
def add_mask(m, x):
    """An additive mask, which is exactly 0 where `x` must keep its precision."""
    keep = m.add_input_like(x, lambda values: np.float32(values > -1))
    if m.draw_bool(0.3):
        keep = op.cast(op.greater(keep, 0.5), to=x.dtype.type)
    large = m.choose([100, 1e4, 3e4] if x.dtype == np.float16 else [1e3, 1e4, 1e6, 1e9, 1e12])
    mask = m.choose(
        [
            lambda: (keep - 1) * large,
            lambda: (1 - keep) * -large,
            lambda: keep * large - large,
            lambda: op.where(op.greater(keep, 0.5), make_constant(0, x.dtype), -large),
        ]
    )()
    for term in m.choose(
        [[m.draw_operand(x)], [x], [m.draw_operand(x), x], [x, m.draw_operand(x)]]
    ):
        mask = op.add(*m.shuffle([mask, term]))
    if x.rank and m.draw_bool():
        return op.softmax(op.concat(mask, x, axis=x.rank - 1), axis=-1)
    return m.choose([op.relu, lambda y: op.max(y, -2)])(mask)


@register_step(weight=3)
def standardize_input(m, x):
    """(x - mean) / std before a layer, on an input whose mean is far larger than its deviation."""
    shape, max_ratio = m.draw_broadcast_shape(x), 2.5 if x.dtype == np.float16 else 6
    require(np.broadcast_shapes(shape, x.values[0].shape) == x.values[0].shape)
    mean = m.draw_array(*shape, low=0.5) * m.draw_magnitude() * m.choose([1, -1])
    std = np.abs(mean) * 10 ** -m.random.uniform(0, max_ratio)
    raw = m.add_input_like(x, lambda values: mean + std * values)
    centered = m.choose([lambda: raw - mean, lambda: raw + -mean, lambda: mean - raw])()
    return apply_linear_layer(m, apply_factor(m, centered, 1 / std))


@register_step(weight=3)
def scale_around_layer(m, x):
    """Factors before, inside and after a layer, whose partial products leave the usual range."""
    first, second = m.draw_magnitude(), m.draw_magnitude()
    y = apply_factor(m, x, np.float64(first))
    with m.scale_weights(second):
        y = m.choose([apply_linear_layer, build_dense, lambda m, z: z * m.make_weights(1)])(m, y)
    for factor in m.shuffle([first, second]):
        y = apply_factor(m, y, np.float64(1 / factor))
    return y


@register_step()
def scale_input(m, x):
    """An input of extreme magnitude, which a factor and the weights scale back to about 1."""
    first, second = m.draw_magnitude(), m.draw_magnitude()
    y = m.add_input_like(x, lambda values: values * first)
    y = apply_factor(m, y, np.float64(second / first))
    with m.scale_weights(1 / second):
        return apply_linear_layer(m, y)


@register_step(weight=2)
def scale_channels(m, x):
    """Each channel gets its own magnitude and a shift of that size, and is scaled back."""
    shape = m.draw_broadcast_shape(x)
    factors = np.reshape([m.draw_magnitude() for _ in range(int(np.prod(shape)))], shape)
    y = apply_factor(m, x, factors) + make_constant(m.draw_array(*shape) * factors, np.float32)
    y = apply_factor(m, op.relu(y) if m.draw_bool(0.3) else y, 1 / factors)
    return apply_linear_layer(m, y) if m.draw_bool() else y


@register_step()
def cancel_offset(m, x):
    """An input near -offset, whose sum with the offset is exact, followed by a small term."""
    offset = np.float32(m.draw_magnitude())
    deviation = offset * 10 ** -m.random.uniform(1, 2 if x.dtype == np.float16 else 5)
    y = m.add_input_like(x, lambda values: values * deviation - offset) + offset
    y = y + make_constant(m.draw_array(*m.draw_broadcast_shape(x)) * deviation, np.float32)
    return apply_factor(m, y, np.float64(1 / deviation))


@register_step()
def normalize_scaled(m, x):
    """A decomposed norm whose variance is far from 1, so its epsilon dominates or vanishes."""
    return add_norm(m, x * m.draw_magnitude())
