"""The rounding error model that decides whether a random graph is well conditioned.

Each value has two perturbed copies, to which every inexact node adds opposite errors. Their
distance from the value estimates the forward error of the source graph, and must stay well below
the tolerance of `runtimes.assert_same`. A large constant is therefore admitted exactly where the
source is accurate with it, and a rewrite that absorbs, cancels or overflows there is detected.
"""

from dataclasses import dataclass

import numpy as np

from .semantics import ARITHMETIC, EXACT

MAX_ELEMENTS = 4096
SIGNS = np.random.default_rng(0).choice(np.int8([-1, 1]), 2 * MAX_ELEMENTS)
CONTRACTIONS = {"matmul", "dense", "conv"}
AGGREGATIONS = {"reduce", "pool", "cumsum", "add_n"}
RELATIVE_FUNCTIONS = {"div", "sqrt", "rsqrt", "reciprocal"}


@dataclass(frozen=True)
class Precision:
    rounding: float  # Relative error of one node.
    min_error: float  # Absolute error of one node, from underflow.
    max_error: float  # Accumulated error, relative to the tensor's largest magnitude.
    max_magnitude: float
    exact_step: float  # Multiples of `exact_step` below `exact_limit` add without rounding.
    exact_limit: float


SINGLE = Precision(3e-7, 1e-30, 6e-6, 1e15, 2**-8, 2**15)
HALF = Precision(5e-4, 6e-8, 2e-3, 6e4, 2**-4, 2**6)
PRECISIONS = {np.dtype(np.float32): SINGLE, np.dtype(np.float16): HALF}


def get_abs_max(value):
    return float(np.abs(value).max(initial=0))


def is_exact(op, operands, value):
    """Returns whether every evaluation order of `op` on `operands` gives exactly `value`."""
    precision = PRECISIONS.get(value.dtype)
    if not precision or op in EXACT:
        return True
    if op == "mul" and any(((item == 0) | (np.abs(item) == 1)).all() for item in operands):
        return True
    return op in ARITHMETIC and all(
        get_abs_max(item) < precision.exact_limit and not (item % precision.exact_step).any()
        for item in [value, *operands]
    )


def get_error_scale(node, operands, value):
    """Returns the magnitude, per element or overall, that scales the rounding error of `value`."""
    abs_max, magnitudes = get_abs_max(value), [get_abs_max(item) for item in operands]
    if node.op in ("add", "sub"):
        # Where the larger operand is 0, as in a mask, the smaller one keeps its precision.
        return np.clip(np.abs(value), min(abs_max, *magnitudes), None)
    if node.op in ("mul", "div") and node.operands[1].constant is not None:
        factors = np.abs(operands[1], dtype=np.float64) ** (1 if node.op == "mul" else -1)
        return np.minimum(abs_max, magnitudes[0] * factors)
    if node.op in CONTRACTIONS:
        return max(abs_max, magnitudes[0] * magnitudes[1] / 4)
    if node.op in AGGREGATIONS:
        return max(abs_max, magnitudes[0] / 2)
    if node.op in ARITHMETIC or node.op in RELATIVE_FUNCTIONS:
        return abs_max
    # Runtimes approximate functions to an absolute error, and reduce or center their arguments.
    is_float_operand = operands[0].dtype.kind == "f"
    return max(abs_max, 0.5, magnitudes[0] / 16 * (is_float_operand and node.op != "softmax"))


def perturb_copies(node, depth, operands, value, upper, lower):
    """Returns `value` and its two copies, with the rounding error of `node` added to the copies."""
    if is_exact(node.op, operands, value):
        return value, upper, lower
    if not upper.shape == value.shape == lower.shape:
        raise ValueError("the result's shape depends on rounding")
    precision, start = PRECISIONS[value.dtype], depth * 61 % MAX_ELEMENTS
    error = np.float64(get_error_scale(node, operands, value)) * precision.rounding
    error = np.where(error > 0, np.maximum(error, precision.min_error), 0)
    error = error * SIGNS[start : start + value.size].reshape(value.shape)
    return value, np.asarray(upper + error, value.dtype), np.asarray(lower - error, value.dtype)


def is_accurate(value, *copies):
    """Returns whether `value` is in its type's range and its perturbed `copies` are close to it."""
    copies = [copy for copy in copies if copy is not value]
    if any(copy.shape != value.shape for copy in copies):
        return False
    if value.dtype.kind != "f":
        return all((copy == value).all() for copy in copies)
    precision, abs_max = PRECISIONS.get(value.dtype, SINGLE), get_abs_max(value)
    return abs_max <= precision.max_magnitude and all(
        get_abs_max(np.float64(copy) - value) <= precision.max_error * abs_max for copy in copies
    )
