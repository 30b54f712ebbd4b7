"""Element-wise operators on constants fold to what ONNX Runtime computes."""

import numpy as np
import onnx
import pytest
from models import convert_model, make_weights, parse_onnx

NAMES = {np.dtype(kind): name for kind, name in [("f4", "float"), ("f8", "double")]}


def format_type(array):
    """Returns the type of `array` in ONNX's text syntax."""
    return f"{NAMES.get(array.dtype, array.dtype.name)}{list(array.shape) or ''}"


def assert_folds(directory, call, result, opset=21, **constants):
    model = parse_onnx(f"g () => ({format_type(result)} y) {{ y = {call} }}", opset, **constants)
    assert not convert_model(directory, model).ops


UNBOUNDED_OPS = """Neg Abs Sign Floor Ceil Round Reciprocal Exp Sin Cos Tan Atan Sinh Cosh
    Tanh Asinh Erf Sigmoid Softplus Softsign Relu LeakyRelu ThresholdedRelu Elu Selu
    Celu<alpha=2.0> HardSigmoid HardSwish Mish Gelu Gelu<approximate="tanh"> Shrink<bias=0.25>"""
DOMAINS = {"Sqrt": (0, 9), "Log": (0.1, 9), "Acosh": (1, 9)} | {
    op: (-0.9, 0.9) for op in ("Asin", "Acos", "Atanh")
}


@pytest.mark.parametrize("op", [*UNBOUNDED_OPS.split(), *DOMAINS])
def test_unary_op_folds(tmp_path, op):
    low, high = DOMAINS.get(op, (-4, 4))
    a = make_weights(5, 37, low=low, high=high)
    assert_folds(tmp_path, f"{op}(a)", a, a=a)


@pytest.mark.parametrize("op", ["Relu", "Exp", "Tanh", "Abs", "Round", "Floor", "IsNaN", "IsInf"])
def test_special_floats_fold(tmp_path, op):
    a = np.float32([np.inf, -np.inf, np.nan, 0.5, 1.5, -2.5, -0.0])
    assert_folds(tmp_path, f"{op}(a)", a > 0 if op.startswith("Is") else a, a=a)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "i8"])
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Min", "Max", "Mod<fmod=1>", "Less"])
def test_binary_broadcasts(tmp_path, op, dtype):
    a = (make_weights(3, 1, 5) * 50).astype(dtype)
    b = np.array([[-7], [3], [2], [-1]], dtype)
    assert_folds(tmp_path, f"{op}(a, b)", a < b if op == "Less" else a + b, a=a, b=b)


@pytest.mark.parametrize(
    ("op", "dtype", "a", "b"),
    [
        ("Mod", "i4", [7, -7, 7, -7, 0], [3, 3, -3, -3, -3]),
        ("Add", "i4", [2**31 - 1, 5], [1, 5]),
        ("Mul", "i8", [2**62 + 1, -3], [4, 5]),
        ("Sub", "u1", [0, 200], [1, 100]),
        ("Max", "u8", [2**63 + 1, 2], [1, 3]),
        ("Pow", "i8", [3, -2, 0], [4, 5, 0]),
        ('BitShift<direction="LEFT">', "u1", [255, 3], [4, 1]),
        ('BitShift<direction="RIGHT">', "u8", [2**63, 3], [62, 1]),
        ("BitwiseXor", "i2", [-1, 3], [5, 6]),
        ("Xor", "?", [0, 1, 1], [1, 1, 0]),
        ("Min", "f4", [np.nan, 1, 2], [0, np.nan, 3]),
    ],
)
def test_binary_edge_cases_fold(tmp_path, op, dtype, a, b):
    a, b = np.array(a, dtype), np.array(b, dtype)
    assert_folds(tmp_path, f"{op}(a, b)", a, a=a, b=b)


def test_power_of_mixed_types(tmp_path):
    a = np.int32([4, 9, 10])
    assert_folds(tmp_path, "Pow(a, b)", a, a=a, b=np.float32(0.5))


@pytest.mark.parametrize("source", ["?", "u1", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("target", ["?", "i1", "u8", "f2", "f8"])
def test_cast_folds(tmp_path, source, target):
    a = np.array([0, 0.4, 1, 2.7, 99.99]).astype(source)
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))
    assert_folds(tmp_path, f"Cast<to={to}>(a)", a.astype(target), a=a)


@pytest.mark.parametrize("bounds", ["low, high", "low", ", high", "high, low"])
@pytest.mark.parametrize("dtype", ["f4", "i1", "u8"])
def test_clip_folds(tmp_path, bounds, dtype):
    a = np.arange(9).astype(dtype)
    assert_folds(tmp_path, f"Clip(a, {bounds})", a, a=a, low=a[2], high=a[6])


def test_select_folds_in_parallel(tmp_path):
    a, condition = make_weights(700, 900), make_weights(700, 1) > 0
    assert_folds(tmp_path, "Where(c, a, b)", a, c=condition, a=a, b=make_weights(900))


@pytest.mark.parametrize(
    ("attributes", "shape"), [("", ()), ("<axis=1>", (5,)), ("<axis=1, block_size=2>", (2, 3, 3))]
)
def test_quantize_and_dequantize(tmp_path, attributes, shape):
    scale = np.abs(make_weights(*shape)) / 50 + np.float32(1e-3)
    parameters = {"s": scale, "z": (make_weights(*shape, seed=1) * 9).astype("i1")}
    a = make_weights(2, 5, 3)
    q = (a * 100).astype("i1")
    assert_folds(tmp_path, f"QuantizeLinear{attributes}(a, s, z)", q, a=a, **parameters)
    assert_folds(tmp_path, f"DequantizeLinear{attributes}(q, s, z)", a, q=q, **parameters)
