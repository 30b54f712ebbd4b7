"""What folds, and what does not because the file would grow or the result could change."""

import numpy as np
import onnx
import pytest
from models import convert_model, count_operators, make_feed, make_weights, parse_onnx
from support import run_netfold

MASK = """
    size = Constant<value_ints=[2048, 2048]>()
    ones = ConstantOfShape<value=float[1] {1}>(size)
    mask = Trilu(ones)
"""


def test_large_mask_is_not_stored(tmp_path):
    model = parse_onnx(f"g (float[1,2048] x) => (float[1,2048] y) {{ {MASK} y = MatMul(x, mask) }}")
    assert convert_model(tmp_path, model).path.stat().st_size < 2000


def test_small_slice_of_large_mask_folds(tmp_path):
    text = f"g () => (float[3,5] y) {{ {MASK} y = Slice(mask, starts, ends) }}"
    assert not convert_model(tmp_path, parse_onnx(text, starts=[1, 0], ends=[4, 5])).ops


def test_tied_weights_are_stored_once(tmp_path):
    w = make_weights(1024, 1024)
    text = """g (float[1024,1024] x) => (float[1024,1024] y, float[1024,1024] z) {
        t = Transpose(w)
        y = Add(x, t)
        z = Mul(x, w)
    }"""
    assert convert_model(tmp_path, parse_onnx(text, w=w)).path.stat().st_size < 1.01 * w.nbytes


def test_users_of_tied_weight_fold_in_one_sweep(tmp_path):
    steps = "".join(
        f"m{i} = MatMul(x{i}, w)\ns{i} = Mul(m{i}, k)\nx{i + 1} = Tanh(s{i})\n" for i in range(40)
    )
    text = f"g (float[2,64] x0) => (float[2,64] x40) {{ {steps} }}"
    result = convert_model(
        tmp_path, parse_onnx(text, w=make_weights(64, 64) / 8, k=make_weights(64))
    )
    assert result.ops == {"MatMul": 40, "Tanh": 40}
    trace = run_netfold("source.onnx", "traced.onnx", "--trace", cwd=tmp_path).stderr
    assert trace.count("pass rules changed") == 2  # One is the canonicalization.


def test_disjoint_slices_of_weights_fold(tmp_path):
    text = """g (float[512,2048] x) => (float[512,2048] y, float[512,2048] z) {
        top = Slice(w, start, middle)
        bottom = Slice(w, middle, end)
        y = Add(x, top)
        z = Mul(x, bottom)
    }"""
    model = parse_onnx(text, w=make_weights(1024, 2048), start=[0], middle=[512], end=[1024])
    assert convert_model(tmp_path, model).ops == {"Add": 1, "Mul": 1}


@pytest.mark.parametrize("dtype", ["f2", "i1"])
def test_cast_of_compressed_weights_is_not_folded(tmp_path, dtype):
    w = (make_weights(40, 30) * 99).astype(dtype)
    text = "g (float[2,40] x) => (float[2,30] y) { wide = Cast<to=1>(w) y = MatMul(x, wide) }"
    result = convert_model(tmp_path, parse_onnx(text, w=w))
    assert result.ops["Cast"] == 1
    assert result.path.stat().st_size < w.nbytes + 500


def test_compressed_weights_fold_through_float32(tmp_path):
    text = """g () => (float16[40,30] y) {
        wide = Cast<to=1>(w)
        scaled = Mul(wide, s)
        y = Cast<to=10>(scaled)
    }"""
    assert not convert_model(
        tmp_path, parse_onnx(text, w=make_weights(40, 30).astype("f2"), s=make_weights(30))
    ).ops


def test_small_quantized_operand_is_not_dequantized(tmp_path):
    text = """g (float[2,4] x) => (float[2,3] y) {
        q = QuantizeLinear(w, s, z)
        d = DequantizeLinear(q, s, z)
        y = MatMul(x, d)
    }"""
    model = parse_onnx(text, w=make_weights(4, 3), s=np.float32(0.01), z=np.int8(0))
    assert convert_model(tmp_path, model).ops == {"DequantizeLinear": 1, "MatMul": 1}


def test_split_quantized_operand_is_not_dequantized(tmp_path):
    text = """g (float[2,4] x) => (float[2,3] y) {
        d = DequantizeLinear(q, s)
        unused, part = Split<axis=1>(d)
        y = MatMul(x, part)
    }"""
    model = parse_onnx(text, q=(make_weights(4, 6) * 100).astype(np.int8), s=np.float32(0.01))
    assert convert_model(tmp_path, model).ops["DequantizeLinear"] == 1


@pytest.mark.parametrize(
    ("kept_op", "nodes"),
    [
        ("Div", "q = Div(one, zero) y = Cast<to=1>(q)"),
        ("RandomUniform", "r = RandomUniform<shape=[1]>() y = Exp(r)"),
        ("Gather", "i = Add(one, one) y = Gather(x, i)"),
        (
            "Loop",
            """y = Loop(forever, , x) <body = b (int64 i, bool c, float[1] v)
               => (bool d, float[1] w) { d = Identity(c) w = Cos(v) }>""",
        ),
    ],
)
def test_unfoldable_op_is_kept(tmp_path, kept_op, nodes):
    constants = {"one": [1], "zero": [0], "forever": 2**62, "x": make_weights(1)}
    onnx.save(parse_onnx(f"g () => (float[1] y) {{ {nodes} }}", **constants), tmp_path / "in.onnx")
    run_netfold(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert count_operators(tmp_path / "out.onnx")[kept_op] == 1


def test_constant_loop_folds(tmp_path):
    text = """g () => (float[3] y, float[4,3] all) {
        y, all = Loop(count, , x) <body = b (int64 i, bool c, float[3] v)
                                            => (bool d, float[3] w, float[3] each) {
            d = Identity(c)
            w = Mul(v, x)
            each = Neg(w)
        }>
    }"""
    assert not convert_model(tmp_path, parse_onnx(text, count=4, x=make_weights(3))).ops


def test_long_chain_of_constant_expressions_folds(tmp_path):
    steps = " ".join(f"t{i} = Transpose(v{i}) v{i + 1} = Add(t{i}, b)" for i in range(200))
    text = f"g () => (float[20,20] v200) {{ {steps} }}"
    assert not convert_model(
        tmp_path, parse_onnx(text, v0=make_weights(20, 20), b=make_weights(20))
    ).ops


@pytest.mark.parametrize(
    "nodes",
    [
        "d = Sub(n, k) y = Div(d, two)",
        "d = Sub(n, k) y = Mod(d, two)",
        "d = Neg(n) y = Div(d, two)",
        "c = Less(n, k) y = Where(c, two, n)",
        "c = Equal(n, zero) y = Cast<to=7>(c)",
        "c = Cast<to=9>(n) y = Cast<to=7>(c)",
        "c = Cast<to=3>(n) y = Cast<to=7>(c)",
        "d = Sub(n, k) c = Cast<to=12>(d) y = Cast<to=7>(c)",
        "d = Sub(k, n) y = Abs(d)",
    ],
)
def test_dim_arithmetic_is_correct_for_every_value(tmp_path, nodes):
    text = f"g (float[size] x) => (int64[1] y) {{ n = Shape(x) {nodes} }}"
    model = parse_onnx(text, zero=[0], two=[2], k=[5])
    convert_model(
        tmp_path, model, feeds=[make_feed(model, size=size) for size in (0, 1, 2, 5, 300)]
    )
