"""Range indices, and constant indices that absorb the adjacent data movement."""

import numpy as np
from models import make_weights
from rules.cases import make_case, make_rule_test, op

ROWS = ("n", 5)
LONG_ROWS = (4, 6, 64)


def get_dim(x, axis):
    return op.Gather(op.Shape(x), axis)


def build_range(x, axis, start=0, step=1):
    return op.Range(start, get_dim(x, axis), step)


def build_coordinates(rows, columns):
    rows = op.Unsqueeze(rows, [1])
    shape = op.Shape(op.Add(rows, columns))
    return op.Concat(
        *(op.Unsqueeze(op.Expand(item, shape), [2]) for item in (rows, columns)), axis=2
    )


def gather_by_offsets(x, columns):
    offsets = op.Unsqueeze(build_range(x, 0), [1]) * get_dim(x, 1) + columns
    return op.Gather(op.Reshape(x, [-1]), offsets)


def assign_columns(x, y, columns):
    return op.ScatterND(x, build_coordinates(build_range(x, 0), columns), y)


def apply_mask(x, compare, bound):
    return op.Where(
        op.And(compare(op.Unsqueeze(build_range(x, 0), [1]), bound), op.Less(x, 0.0)), x, 1.0
    )


RANGE = "Shape Gather Range"

test_ranges = make_rule_test(
    make_case("all-rows", lambda x: op.Sin(op.Gather(x, build_range(x, 0))), "Sin", ROWS),
    make_case("every-other-row", lambda x: op.Gather(x, build_range(x, 0, step=2)), None, ROWS),
    make_case("rows-from-the-end", lambda x: op.Gather(x, build_range(x, 0, start=-1)), None, ROWS),
    make_case("offsets", lambda x: gather_by_offsets(x, np.arange(3)), "Slice", ROWS),
    make_case(
        "offsets-backwards",
        lambda x: gather_by_offsets(x, [2, 1]),
        f"{RANGE} Unsqueeze Mul Add Reshape Gather",
        ROWS,
    ),
    make_case(
        "coordinates",
        lambda x: op.GatherND(x, build_coordinates(build_range(x, 0), [1, 2])),
        "Slice",
        ROWS,
    ),
    make_case(
        "assignment",
        lambda x, y: assign_columns(x, y, [-2, -1]),
        "Slice Concat",
        ROWS,
        ("n", 2),
        flags=["--assume-equal-dims"],
    ),
    make_case("never-negative", lambda x: apply_mask(x, op.GreaterOrEqual, 0), "Less Where", ROWS),
    make_case(
        "below-the-size", lambda x: apply_mask(x, op.Less, get_dim(x, 0)), "Less Where", ROWS
    ),
    make_case(
        "may-be-zero",
        lambda x: apply_mask(x, op.Greater, 0),
        f"{RANGE} Unsqueeze Greater Less And Where",
        ROWS,
    ),
)


def roll_axis(x, axis):
    front = (slice(None),) * axis
    return op.Concat(x[(*front, slice(1, None))], x[(*front, slice(None, 1))], axis=axis)


def gather_constant(x, axis=0):
    return op.Gather(x, [[3, 0, 2], [1, 1, 0]], axis=axis)


test_gathers = make_rule_test(
    make_case(
        "nested", lambda x: op.Gather(gather_constant(x), [-1, 0], axis=1), "Gather", LONG_ROWS
    ),
    make_case(
        "nested-across", lambda x: op.Gather(gather_constant(x), [2, 0], axis=3), None, LONG_ROWS
    ),
    make_case(
        "transposed",
        lambda x: op.Transpose(gather_constant(x, 1), perm=[0, 2, 1, 3]),
        "Gather",
        LONG_ROWS,
    ),
    make_case(
        "transposed-across",
        lambda x: op.Transpose(gather_constant(x, 1), perm=[1, 0, 2, 3]),
        None,
        LONG_ROWS,
    ),
    make_case(
        "reshaped", lambda x: op.Reshape(gather_constant(x, 1), [4, 6, 64]), "Gather", LONG_ROWS
    ),
    make_case(
        "reshaped-across", lambda x: op.Reshape(gather_constant(x, 1), [6, 4, 64]), None, LONG_ROWS
    ),
    make_case("roll", lambda x: roll_axis(x, 1), "Gather", LONG_ROWS),
    make_case("roll-of-short-runs", lambda x: roll_axis(x, 2), "Split Concat", LONG_ROWS),
    make_case(
        "roll-both-ways",
        lambda x: op.Reshape(roll_axis(roll_axis(x, 1), 0), [24, 64]),
        "Reshape Gather",
        LONG_ROWS,
    ),
    make_case(
        "one-index-unsqueezed", lambda x: op.Unsqueeze(op.Gather(x, 2, axis=1), [1]), "Slice"
    ),
    make_case(
        "unsqueezed-elsewhere",
        lambda x: op.Gather(op.Unsqueeze(op.Gather(x, 2, axis=1), [0]), [0, 0]),
        None,
    ),
)


def build_lstm(x, fill):
    state = op.Expand(fill, op.Concat([1], op.Shape(x)[1:2], [2], axis=0))
    return op.LSTM(
        x, make_weights(1, 8, 4), make_weights(1, 8, 2), None, None, state, state, hidden_size=2
    )


test_states = make_rule_test(
    make_case("zeros", lambda x: build_lstm(x, 0.0), "LSTM", (3, "n", 4)),
    make_case(
        "ones", lambda x: build_lstm(x, 1.0), "Shape Concat ConstantOfShape LSTM", (3, "n", 4)
    ),
)
