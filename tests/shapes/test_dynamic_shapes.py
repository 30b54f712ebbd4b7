"""Shape arithmetic in dynamic models: what is removed, what is kept, and dimensions of 0 and 1."""

import re

import numpy as np
import pytest
from models import convert_model, make_feed, make_weights, parse_onnx

SIZES = "s = Shape(x) d0 = Gather(s, k0) d1 = Gather(s, k1)"
ALL_DIMS = [(0, 0), (0, 2), (2, 0), (1, 1), (1, 5), (3, 7)]
NONZERO_DIMS = [(1, 1), (1, 5), (4, 1), (3, 7)]


def build_model(signature, lines, opset=17, **constants):
    """Defines constants by name: `k3` is the vector [3], and `km1` is [-1]."""
    for name, minus, digits in re.findall(r"\b(k(m?)(\d+))\b", lines):
        constants[name] = np.array([-int(digits) if minus else int(digits)])
    return parse_onnx(f"g {signature} {{ {lines} }}", opset, **constants)


CASES = {
    "sizes that stay on their axes become zeros": (
        "(float[a,b,6] x) => (float[a,b,2,3] y)",
        f"{SIZES} t = Concat<axis=0>(d0, d1, k2, k3) y = Reshape(x, t)",
        ALL_DIMS,
        {"Reshape": 1},
    ),
    "one size among constants becomes -1": (
        "(float[a,b,6] x) => (float[3,?,2] y)",
        f"{SIZES} n = Mul(d0, d1) t = Concat<axis=0>(k3, n, k2) y = Reshape<allowzero=1>(x, t)",
        ALL_DIMS,
        {"Reshape": 1},
    ),
    "no -1 stands beside a size that may be 0": (
        "(float[a,b,6] x) => (float[a,?,3] y)",
        f"{SIZES} n = Mul(d1, k2) t = Concat<axis=0>(d0, n, k3) y = Reshape<allowzero=1>(x, t)",
        ALL_DIMS,
        None,
    ),
    "a -1 elsewhere shows that it is not": (
        "(float[a,b,6] x) => (float[a,?,3] y, float[a,?] z)",
        f"{SIZES} n = Mul(d1, k2) t = Concat<axis=0>(d0, n, k3) y = Reshape<allowzero=1>(x, t) "
        "r = Relu(x) u = Concat<axis=0>(d0, km1) z = Reshape(r, u)",
        [(1, 0), *NONZERO_DIMS],
        None,
    ),
    "swapped sizes are read once": (
        "(float[a,b] x) => (float[b,a] y, float[b,a] z)",
        f"{SIZES} t = Concat<axis=0>(d1, d0) y = Reshape<allowzero=1>(x, t) r = Softmax(x) "
        "s2 = Shape(r) e0 = Gather(s2, k0) e1 = Gather(s2, k1) u = Concat<axis=0>(e1, e0) "
        "z = Reshape<allowzero=1>(r, u)",
        ALL_DIMS,
        {"Shape": 1, "Gather": 1, "Reshape": 2, "Softmax": 1},
    ),
    "expand keeps the sizes that its operand has": (
        "(float[a,b,1] x) => (float[a,b,4] y)",
        f"{SIZES} t = Concat<axis=0>(d0, d1, k4) e = Equal(t, km1) w = Where(e, k1, t) "
        "y = Expand(x, w)",
        ALL_DIMS,
        {"Expand": 1},
    ),
    "a slice counts from the end": (
        "(float[a,b] x) => (float[a,?] y)",
        f"{SIZES} c = Concat<axis=1>(x, x) r = Softmax(c) p = Pad(r, pads) "
        "n = Mul(d1, k2) e = Add(n, k1) y = Slice(p, k1, e, k1)",
        [(1, 1), (3, 7)],
        None,
    ),
    "a bound that may be negative is not one from the end": (
        "(float[a,b] x) => (float[a,?] y)",
        f"{SIZES} e = Sub(d1, k3) y = Slice(x, k0, e, k1)",
        [*ALL_DIMS, (2, 2)],
        None,
    ),
    "a size is read from a tensor that has it": (
        "(float[a,1,b] x) => (float[a,1,?] y, int64[3] z)",
        "y = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(x) r = Neg(y) z = Shape(r)",
        NONZERO_DIMS,
        {"MaxPool": 1, "Shape": 1},
    ),
    "halving in floating point may round": (
        "(float[a,b] x) => (int64[2] y)",
        "s = Shape(x) f = Cast<to=1>(s) h = Mul(f, half) l = Floor(h) y = Cast<to=7>(l)",
        ALL_DIMS,
        {"Shape": 1, "Cast": 2, "Mul": 1, "Floor": 1},
    ),
    "so may a tenth": (
        "(float[a,b] x) => (int64[2] y)",
        "s = Shape(x) f = Cast<to=1>(s) h = Mul(f, tenth) l = Ceil(h) y = Cast<to=7>(l)",
        [(10, 30), (50, 90)],
        {"Shape": 1, "Cast": 2, "Mul": 1, "Ceil": 1},
    ),
    "a size that depends on the data is left to reshape": (
        "(float[a,b] x) => (int64[1,?,2] y)",
        "r = Relu(x) n = NonZero(r) s = Shape(n) d = Gather(s, k1) t = Concat<axis=0>(k1, d, k2) "
        "y = Reshape<allowzero=1>(n, t)",
        NONZERO_DIMS,
        {"Relu": 1, "NonZero": 1, "Reshape": 1},
    ),
    "a broadcast size may be either operand's": (
        "(float[a,1] x, float[b,1] z) => (int64[2] y)",
        "t = Add(x, z) y = Shape(t)",
        [(0, 1), (1, 0), (1, 4), (4, 1), (3, 3)],
        None,
    ),
    "a table's slice has the length that it is added to": (
        "(float[a,b] x) => (float[a,b] y, int64[1] z)",
        f"{SIZES} p = Slice(table, k0, d1) y = Add(x, p) l = Shape(p) z = Sub(l, d1)",
        ALL_DIMS,
        None,
    ),
    "doubled sizes may be too large for scales": (
        "(float[1,1,a,b] x) => (float[1,1,?,?] y)",
        's = Shape(x) t = Mul(s, twice) y = Resize<mode="linear">(x, , , t)',
        NONZERO_DIMS,
        {"Shape": 1, "Mul": 1, "Concat": 1, "Resize": 1},
    ),
}

CONSTANTS = {
    "pads": np.array([0, 0, 0, 2]),
    "half": np.float32(0.5),
    "tenth": np.float32(0.1),
    "table": make_weights(8),
    "twice": np.array([1, 1, 2, 2]),
}


def convert_case(directory, name, **options):
    signature, lines, sizes, _ = CASES[name]
    used = {key: value for key, value in CONSTANTS.items() if key in lines}
    model = build_model(signature, lines, **used)
    feeds = [make_feed(model, a=a, b=b) for a, b in sizes]
    return convert_model(directory, model, feeds=feeds, **options)


@pytest.mark.parametrize("name", CASES)
def test_shape_arithmetic_is_simplified(tmp_path, name):
    result = convert_case(tmp_path, name)
    assert CASES[name][3] in (None, result.ops)


@pytest.mark.parametrize(
    ("name", "op", "is_kept"),
    [
        ("no -1 stands beside a size that may be 0", "Shape", True),
        ("a -1 elsewhere shows that it is not", "Shape", False),
        ("a slice counts from the end", "Shape", False),
        ("a bound that may be negative is not one from the end", "Shape", True),
        ("a table's slice has the length that it is added to", "Sub", False),
    ],
)
def test_arithmetic_is_kept_only_where_needed(tmp_path, name, op, is_kept):
    assert (op in convert_case(tmp_path, name).ops) == is_kept


def test_branch_adds_no_dim_constraints(tmp_path):
    model = build_model(
        "(float[a,b] x) => (float[?,?] y)",
        """s = Shape(x) d0 = Gather(s, k0) c = Greater(d0, k0)
        y = If(c) <then_branch = t () => (float[?,?] p) {
                       n = Concat<axis=0>(d0, km1) r = Reshape(x, n) p = Neg(r) },
                   else_branch = e () => (float[?,?] q) { q = Concat<axis=1>(x, x) }>""",
    )
    feeds = [make_feed(model, a=a) for a in (0, 2)]
    assert convert_model(tmp_path, model, feeds=feeds).ops["If"] == 1


def test_shared_shape_is_resolved_per_reshape(tmp_path):
    model = build_model(
        "(float[2,6] x, float[4,6] z) => (float[4,3] y, float[8,3] w)",
        "t = Concat<axis=0>(km1, k3) y = Reshape(x, t) w = Reshape(z, t)",
    )
    assert convert_model(tmp_path, model).ops == {"Reshape": 2}


def test_static_part_of_shape_folds(tmp_path):
    model = build_model(
        "(float[a,5] x) => (int32[1] y)", "s = Shape(x) d = Slice(s, k1, k2) y = Cast<to=6>(d)"
    )
    assert set(convert_model(tmp_path, model).ops) <= {"Identity"}


def test_old_opset_gets_no_reshape_that_fails_on_empty_tensor(tmp_path):
    layers = " ".join(
        f"p{i} = MatMul(v{i}, w) s{i} = Add(p{i}, c) v{i + 1} = Sin(s{i})" for i in range(6)
    )
    model = parse_onnx(
        f"g (float[a,b,4] v0) => (float[a,b,4] v6) {{ {layers} }}",
        11,
        w=make_weights(4, 4),
        c=make_weights(4),
    )
    convert_model(
        tmp_path, model, feeds=[make_feed(model, a=a, b=b) for a, b in [(2, 3), (2, 0), (0, 3)]]
    )


def test_unit_axis_transpose_with_data_dependent_dim_converges(tmp_path):
    model = parse_onnx(
        """g (float[2,1,3] x, int64 n) => (float[?,1,2,3] y) {
            i = Range(zero, n, one) u = Unsqueeze(x, first) g = Gather(u, i)
            y = Transpose<perm=[0,2,1,3]>(g) }""",
        zero=np.array(0),
        one=np.array(1),
        first=np.array([0]),
    )
    convert_model(tmp_path, model, feeds=[{**make_feed(model), "n": np.array(n)} for n in (0, 1)])


def test_inferred_dim_with_allowzero_adds_no_constraint(tmp_path):
    model = parse_onnx(
        """g (float[a,b,4] x) => (float[?,?] y, int64[1] rows) {
            s = Shape<end=1>(x) t = Concat<axis=0>(s, open) y = Reshape<allowzero=1>(x, t)
            rows = Min(s, one) }""",
        open=np.array([-1]),
        one=np.array([1]),
    )
    convert_model(tmp_path, model, feeds=[make_feed(model, a=a, b=3) for a in (0, 2)])
