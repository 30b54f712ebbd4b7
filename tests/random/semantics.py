"""The NumPy semantics of each op of a random graph: a second oracle for the source's runtime."""

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

ACTIVATIONS = {None: (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6)}
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "prod": np.prod}
REDUCTIONS |= {"any": np.any, "all": np.all}


def compute_erf(x):
    return np.array([math.erf(item) for item in x.flat], x.dtype).reshape(x.shape)


def fuse_activation(function):
    """Adds TFLite's fused activation to `function`."""

    def compute_op(*operands, activation=None, **attributes):
        result = function(*operands, **attributes)
        return np.clip(result, *ACTIVATIONS[activation]) if activation else result

    return compute_op


def adapt_layout(function):
    """Adapts the channels-last `function` to either layout."""

    def compute_op(x, *operands, channels_first, **attributes):
        if not channels_first:
            return function(x, *operands, **attributes)
        return np.moveaxis(function(np.moveaxis(x, 1, -1), *operands, **attributes), -1, 1)

    return compute_op


def compute_reduce(x, reduction, axes, keep_dims):
    if not x.size and reduction != "sum":
        raise ValueError("the formats disagree on empty reductions")
    return REDUCTIONS[reduction](x, tuple(axes), keepdims=keep_dims).astype(x.dtype)


def compute_softmax(x, axis):
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


def compute_matmul(a, b, flip_a=False, flip_b=False):
    return (a.swapaxes(-1, -2) if flip_a else a) @ (b.swapaxes(-1, -2) if flip_b else b)


def compute_pad(x, pads, mode="constant", value=0):
    if mode == "constant":
        return np.pad(x, pads, constant_values=value)
    if any(max(pair) >= size for pair, size in zip(pads, x.shape, strict=True)):
        raise ValueError(f"{mode} pads {pads} must be smaller than the shape {x.shape}")
    return np.pad(x, pads, mode)


def compute_unstack(x, axis, count):
    if x.shape[axis] != count:
        raise ValueError(f"count is {count}, but axis {axis} has {x.shape[axis]} elements")
    return list(np.moveaxis(x, axis, 0))


def compute_gather(x, indices, axis):
    """NumPy does not check indices into an empty tensor, so check them on a range."""
    return np.take(x, np.arange(x.shape[axis])[indices], axis)


def compute_scatter_nd(x, indices, updates):
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


def extract_windows(x, window, strides, dilations, pads, fill):
    """Returns the windows of `x`, with shape [batch, *positions, channels, *window]."""
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    if pads == "same":
        lengths = zip(x.shape[1:-1], spans, strides, strict=True)
        totals = [max(span - (size % stride or stride), 0) for size, span, stride in lengths]
        pads = [(total // 2, total - total // 2) for total in totals]
    if 0 in x.shape[1:]:
        raise ValueError(f"the image of shape {x.shape} is empty")
    x = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill) if np.any(pads) else x
    views = sliding_window_view(x, spans, tuple(range(1, x.ndim - 1)))
    return views[tuple(slice(None, None, step) for step in (1, *strides, 1, *dilations))]


def compute_conv(x, filters, bias=0, *, groups, strides, dilations, pads):
    """`filters` has shape [out, *window, in]."""
    taps = extract_windows(x, filters.shape[1:-1], strides, dilations, pads, 0)
    positions, size = taps.shape[: x.ndim - 1], filters[0].size
    rows = np.moveaxis(filters, -1, 1).reshape(groups, -1, size)
    result = np.einsum("pgk,gok->pgo", taps.reshape(-1, groups, size), rows)
    return result.reshape(*positions, len(filters)) + bias


def compute_pool(x, reduction, window, strides, pads):
    taps = extract_windows(x, window, strides, [1] * len(window), pads, np.nan)
    return {"max": np.nanmax, "mean": np.nanmean}[reduction](taps, tuple(range(x.ndim, taps.ndim)))


def compute_depth_to_space(x, block):
    n, h, w, c = x.shape
    blocks = x.reshape(n, h, w, block, block, -1).swapaxes(2, 3)
    return blocks.reshape(n, h * block, w * block, c // block**2)


def compute_space_to_depth(x, block):
    n, h, w, c = x.shape
    blocks = x.reshape(n, h // block, block, w // block, block, c).swapaxes(2, 3)
    return blocks.reshape(n, h // block, w // block, c * block**2)


def compute_loop(count, x, other, body, collects):
    """`body` takes the iteration number, the loop-carried value and `other`."""
    collected = []
    for index in range(count):
        (x,) = body(np.asarray(index, count.dtype), x, other)
        collected.append(x)
    return [x, np.stack(collected)] if collects else x


# Data movement ops, which apply to quantized data unchanged.
DATA_MOVEMENT = {
    "identity": lambda x: x,
    "transpose": lambda x, perm: x.transpose(perm),
    "reshape": lambda x, shape: x.reshape(shape),
    "squeeze": lambda x, axis: np.moveaxis(x, axis, 0).squeeze(0),
    "unsqueeze": lambda x, axis: np.expand_dims(x, axis),
    "slice": lambda x, ranges: x[ranges],
    "slice_between": lambda x, starts, ends: x[tuple(map(slice, starts, ends))],
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "unstack": compute_unstack,
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "gather": compute_gather,
    "gather_nd": lambda x, indices: x[tuple(np.moveaxis(indices, -1, 0))],
    "scatter_nd": compute_scatter_nd,
    "expand": lambda x, shape: np.broadcast_to(x, shape),
    "tile": lambda x, repeats: np.tile(x, repeats),
    "pad": compute_pad,
    "depth_to_space": adapt_layout(compute_depth_to_space),
    "space_to_depth": adapt_layout(compute_space_to_depth),
}

EXACT = DATA_MOVEMENT | {
    "neg": np.negative,
    "abs": np.abs,
    "relu": lambda x: np.maximum(x, 0),
    "clip": lambda x, low, high: np.clip(x, low, high),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "equal": np.equal,
    "logical_not": np.logical_not,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "floor_mod": np.mod,
    "where": np.where,
    "cast": lambda x, to: x.astype(to),
    "shape": lambda x, to: np.array(x.shape, to),
    "range": lambda start, end, step: np.arange(start, end, step, dtype=end.dtype),
    "arg_max": lambda x, axis, to: x.argmax(axis).astype(to),
    "find_nonzero": np.argwhere,
    "dequantize": lambda x: x,
}

ARITHMETIC = {
    "add": fuse_activation(np.add),
    "sub": fuse_activation(np.subtract),
    "mul": fuse_activation(np.multiply),
    "add_n": lambda *terms: functools.reduce(np.add, terms),
    "square": np.square,
    "matmul": compute_matmul,
    "dense": fuse_activation(lambda x, weights, bias=0: x @ weights.T + bias),
    "conv": fuse_activation(adapt_layout(compute_conv)),
    "cumsum": lambda x, axis: x.cumsum(axis, x.dtype),
}

OP_FUNCTIONS = EXACT | ARITHMETIC
OP_FUNCTIONS |= {
    "div": fuse_activation(np.divide),
    "pow": np.power,
    "reciprocal": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": compute_erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "leaky_relu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "prelu": lambda x, slopes: np.where(x < 0, slopes * x, x),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "softmax": compute_softmax,
    "reduce": compute_reduce,
    "pool": fuse_activation(adapt_layout(compute_pool)),
    "quantize": lambda x: x,
    "branch": lambda condition, *operands, then, otherwise: (then if condition else otherwise)(
        *operands
    ),
    "loop": compute_loop,
    # A format-specific operator, which that format's runtime computes.
    "native": lambda *operands, operator: operator.compute(*operands),
}
