"""Helpers for the tables of test cases: operator calls and operand generators."""

from itertools import product

import numpy as np
from tf.graphs import tf


def call_raw(op, *operands, **attributes):
    """Calls `tf.raw_ops.<op>` with positional `operands`."""
    function = getattr(tf.raw_ops, op)
    names = function.__wrapped__.__code__.co_varnames if hasattr(function, "__wrapped__") else ()
    return function(**dict(zip(names, operands, strict=False)), **attributes)


def make_op_cases(ops, *operand_builders, **attributes):
    return {
        op: lambda x, op=op: call_raw(op, *(build(x) for build in operand_builders), **attributes)
        for op in ops.split()
    }


def add_suffix(suffix, cases):
    return {f"{name}-{suffix}": case for name, case in cases.items()}


def make_floats(x):
    return x(2, 3, 5)


def make_positive(x):
    return x.add_positive(3, 1)


def make_integers(x):
    return x.add_ints(2, 3, 5)


def make_divisor(x):
    return x.add_input(np.array([[3], [-2], [5]], "int32"))


def make_bools(x):
    return x(3, 5, dtype="bool")


def make_special_floats(x):
    return x.add_input(np.array([0, 1.5, -2.5, np.inf, -np.inf, np.nan], "float32"))


def make_with_zeros(x):
    return x.add_input(np.array([0, 1.5, 0, 2.5, 0.25], "float32"))


def make_case_product(build, *choices):
    def format_label(choice):
        return "x".join(map(str, choice)) if isinstance(choice, tuple) else choice

    return {
        "-".join([build.__name__, *map(format_label, arguments)]): build(*arguments)
        for arguments in product(*choices)
    }
