"""Element-wise arithmetic, logic and reductions."""

import numpy as np

from ..generator import register_step
from ..graph import apply_op, make_constant, op, require

COMPARISONS = ["less", "less_equal", "greater", "greater_equal", "equal"]


def draw_activation(m):
    return (
        {"activation": m.choose(["RELU", "RELU6"])}
        if m.format == "tflite" and m.draw_bool(0.3)
        else {}
    )


@register_step(weight=3)
def add_unary(m, x):
    common = ["relu", "relu", "neg", "neg", "abs", "sigmoid", "tanh", "square", "identity"]
    rare = ["exp", "sin", "cos", "erf", "softplus", "elu", "floor", "ceil", "round", "sign"]
    if m.draw_bool(0.1):
        return op.leaky_relu(x, alpha=m.choose([0.1, 0.25, 1.0, 1.5, -0.5]))
    return apply_op(m.choose(m.choose([common, common, rare])), x)


@register_step()
def add_positive_domain_op(m, x):
    positive = m.choose([op.abs, op.square, op.sigmoid])(x) + 0.5
    if m.draw_bool():
        return positive ** m.choose([0.5, -0.5, -1, 1, 2, 3, 0, 1.5, -2])
    y = apply_op(m.choose(["sqrt", "rsqrt", "log", "reciprocal"]), positive)
    return m.choose(
        [
            lambda: y,
            lambda: m.choose_similar(x) * y,
            lambda: m.choose_similar(x) * (1 / y),
            lambda: 1 / y,
        ]
    )()


@register_step("fi", weight=5)
def add_constant_op(m, x):
    for _ in range(m.choose([1, 1, 2, 3])):
        name = m.choose(
            ["add", "add", "sub", "mul", "mul", "min", "max"] + ["div"] * (x.kind == "f")
        )
        pair = [x, m.draw_operand(x)]
        fused = draw_activation(m) if name not in ("min", "max") and x.kind == "f" else {}
        x = apply_op(name, *(pair if m.draw_bool(0.7) else pair[::-1]), **fused)
    return x


@register_step("fi", weight=3)
def add_binary(m, x):
    other = (
        m.choose_similar(x)
        if m.draw_bool(0.7)
        else m.choose(y for y in m.tensors if y.kind == x.kind)
    )
    require(other.dtype == x.dtype)
    if x.kind == "f" and m.draw_bool(0.15):
        return op.add_n(x, *(m.choose_similar(x) for _ in range(m.choose([1, 2, 3]))))
    return apply_op(m.choose(["add", "add", "sub", "mul", "max", "min"]), *m.shuffle([x, other]))


@register_step(weight=2)
def add_clamp(m, x):
    for _ in range(m.choose([1, 1, 2])):
        bounds = [(0, 6), (0, None), (None, 1), (-1, 1), (0, 1), (-0.5, 0.25), (1, 3), (-9, 9)]
        low, high = m.choose(bounds)
        x = op.clip(x, low=low, high=high)
    return x


@register_step("fi")
def add_comparison(m, x):
    return apply_op(
        m.choose(COMPARISONS), *m.shuffle([x, m.choose([m.choose_similar, m.draw_operand])(x)])
    )


@register_step("b", weight=2)
def add_logical_op(m, x):
    if m.draw_bool(0.3):
        return op.logical_not(op.logical_not(x) if m.draw_bool() else x)
    other = m.choose(
        [
            m.choose_similar(x),
            op.logical_not(x),
            make_constant(m.draw_array(*m.draw_broadcast_shape(x)) > 0),
        ]
    )
    return apply_op(m.choose(["logical_and", "logical_or", "equal"]), *m.shuffle([x, other]))


@register_step("fi", weight=2)
def add_select(m, x):
    condition = add_comparison(m, m.choose_similar(x))
    condition = add_logical_op(m, condition) if m.draw_bool(0.4) else condition
    if m.draw_bool(0.25):
        return add_constant_op(m, op.cast(condition, to=x.dtype.type))
    branches = [
        m.choose([x, m.choose_similar(x), m.draw_operand(x), m.draw_operand(x)]) for _ in range(2)
    ]
    chosen = op.where(condition, *branches)
    return m.choose([chosen, op.where(condition, chosen, x), chosen * 2])


@register_step("fib")
def add_cast(m, x):
    x = x * 4 if x.kind == "f" and m.draw_bool() else x
    for _ in range(m.choose([1, 2])):
        x = op.cast(x, to=m.choose([np.float32, m.float_type, np.int32, np.int64, np.bool_]))
    return x


@register_step("fi")
def add_integer_arithmetic(m, x):
    integers = op.cast(x * 4, to=m.choose([np.int32, np.int64]))
    integers = op.floor_mod(integers, m.choose([1, 2, 3, -3])) if m.draw_bool() else integers
    integers = m.choose([op.neg, lambda y: y * y, lambda y: y])(add_constant_op(m, integers))
    return op.cast(integers, to=m.float_type) if m.draw_bool() else integers


@register_step("fib", weight=3)
def add_reduction(m, x):
    reductions = {"f": ["sum", "mean", "mean", "max", "min", "prod"], "i": ["sum", "max", "min"]}
    reduction = m.choose(reductions.get(x.kind, ["any", "all"]))
    if x.kind == "f" and m.draw_bool(0.3):
        x = m.choose([op.square, op.abs, op.exp])(x)
    for _ in range(m.choose([1, 1, 2])):
        axes = [m.choose_axis(x)] if m.draw_bool() else m.choose_subset(range(x.rank))
        x = op.reduce(
            x,
            reduction=reduction,
            axes=[m.maybe_negate_axis(a, x.rank) for a in axes],
            keep_dims=m.draw_bool(),
        )
    if x.kind == "f" and m.draw_bool(0.3):
        return m.choose([op.sqrt, op.log, lambda y: y / m.choose([2, 3, 4])])(x)
    if m.draw_bool(0.3):
        return m.choose([op.squeeze, op.unsqueeze])(x, axis=axes[0])
    return x


@register_step()
def add_cumsum_or_arg_max(m, x):
    axis = m.choose_axis(x)
    return op.cumsum(x, axis=axis) if m.draw_bool() else op.arg_max(x, axis=axis, to=m.index_type)
