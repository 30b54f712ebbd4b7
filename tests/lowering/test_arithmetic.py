"""Lowering of functions, integers, reductions, norms, matmuls and 16-bit floats."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from lowering.cases import Case, make_case_test
from models import make_weights
from runtimes import assert_same_outputs, run_model, run_tflite
from support import run_netfold

MAGNITUDES = np.float32([1e-6, 1e-3, 0.03, 0.3, 0.5, 0.9, 0.999, 1.001, 1.5, 3, 8, 20, 80])
UNBOUNDED_SAMPLES = np.concatenate([-MAGNITUDES, [0], MAGNITUDES])
UNIT_INTERVAL_SAMPLES = UNBOUNDED_SAMPLES[np.abs(UNBOUNDED_SAMPLES) < 1]

DOMAINS = dict.fromkeys(["Asin", "Acos", "Atanh"], UNIT_INTERVAL_SAMPLES) | {
    "Acosh": 1 + MAGNITUDES,
    "Reciprocal": MAGNITUDES,
}
FUNCTIONS = ["Erf", "Tan", "Atan", "Sinh", "Cosh", "Asinh", "Softsign", "Softplus", "Mish", "Round"]


@pytest.mark.parametrize("function", [*DOMAINS, *FUNCTIONS])
def test_functions_keep_relative_accuracy(tmp_path, function):
    x = np.float32(DOMAINS.get(function, UNBOUNDED_SAMPLES))
    result = Case(f"float[{x.size}] x", f"y = {function}(x)", feed={"x": x}).check_conversion(
        tmp_path
    )
    # XNNPACK's logarithm is less accurate near 1.
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(result.path), experimental_op_resolver_type=resolver)
    actual = interpreter.get_signature_runner()(x=x)["y"]
    expected = run_model(tmp_path / "source.onnx", {"x": x})["y"]
    np.testing.assert_allclose(actual, expected, rtol=5e-6, atol=1e-30)


@pytest.mark.parametrize("function", ["Asinh", "Acosh"])
def test_inverse_hyperbolic_functions_do_not_overflow(tmp_path, function):
    x = np.float32([2, 1e17, 1e19, 3e38, np.inf])
    Case("float[5] x", f"y = {function}(x)", feed={"x": x}).check_conversion(tmp_path)


@pytest.mark.parametrize("function", ["Sin", "Cos", "Tan"])
def test_large_angles_are_accurate_on_builtin_kernels(tmp_path, function):
    """XNNPACK's SIN and COS are inaccurate for these arguments."""
    result = Case("float[4] x", f"y = {function}(x)").check_conversion(tmp_path)
    feed = {"x": np.float32([1e9, -1e19, 1e30, 3e38])}
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    actual = run_tflite(result.path, feed, experimental_op_resolver_type=resolver)
    assert_same_outputs(run_model(tmp_path / "source.onnx", feed), actual)


@pytest.mark.parametrize("elem", ["int32", "int64"])
def test_large_exponent_keeps_parity(tmp_path, elem):
    e = [2**24 + 1, -(2**24) - 1, 2**31 - 1, 2**24 + 2, -3, -1, 0, 2**24 + 1]
    feed = {"x": [-1, -1, -1, -1, -2, -0.5, 0, -0.5], "e": e}
    Case(f"float[8] x, {elem}[8] e", "y = Pow(x, e)", feed=feed).check_conversion(tmp_path)


def test_small_exponent_is_only_cast(tmp_path):
    Case(
        "float[3] x", "y = Pow(x, e)", "POW", constants={"e": np.int64([3, -5, 4])}
    ).check_conversion(tmp_path)


def test_exponent_type_wider_than_integer_base(tmp_path):
    feed = {"x": [0, -1, -1, 3], "e": [2**32, 2**31 + 1, 2**40, 5]}
    Case("int32[4] x, int64[4] e", "y = Pow(x, e)", feed=feed).check_conversion(tmp_path)


@pytest.mark.parametrize("shapes", [("2,h", "w,3"), ("2,h", "4,3"), ("2,4", "w,3")])
def test_einsum_broadcasts_dynamic_contracted_axis(tmp_path, shapes):
    case = make_einsum_case("ij,jk->ik", *shapes)
    case.sizes = ({"h": 1, "w": 4}, {"h": 4, "w": 1}, {"h": 4, "w": 4})
    case.check_conversion(tmp_path)


def test_einsum_does_not_broadcast_equal_dims(tmp_path):
    case = make_einsum_case("ij,jk->ik", "2,h", "h,3")
    case.flags = ["--assume-equal-dims"]
    assert case.check_conversion(tmp_path).ops == {"BATCH_MATMUL": 1}


def make_unary_case(text, ops=None, rules="", inputs="float[n,4,5] x", **constants):
    return Case(inputs, f"y = {text}", ops, rules, constants)


test_activations = make_case_test(
    {
        "gelu": make_unary_case("Gelu(x)", "GELU", "-decompose-function"),
        "tanh gelu": make_unary_case('Gelu<approximate="tanh">(x)', "GELU"),
        "elu": make_unary_case("Elu(x)", "ELU", "-decompose-function"),
        "elu with alpha": make_unary_case(
            "Elu<alpha=0.3>(x)", "ELU LEAKY_RELU", "decompose-function"
        ),
        "selu": make_unary_case("Selu(x)"),
        "celu": make_unary_case("Celu<alpha=2.0>(x)"),
        "hard sigmoid": make_unary_case("HardSigmoid(x)"),
        "shrink": make_unary_case("Shrink<lambd=0.5, bias=0.2>(x)"),
        "thresholded": make_unary_case("ThresholdedRelu(x)"),
        "relu6": make_unary_case(
            "Clip(x, a, b)", "RELU6", "-decompose-clip", a=np.float32(0), b=np.float32(6)
        ),
        "clip": make_unary_case(
            "Clip(x, a, b)",
            "MAXIMUM MINIMUM",
            "decompose-clip",
            a=np.float32(-1),
            b=np.float32(0.5),
        ),
        "prelu": make_unary_case("PRelu(x, s)", "PRELU", s=make_weights(4, 1)),
        "sum": make_unary_case(
            "Sum(x, k, j)", "ADD*2", inputs="float[2,3] x, float[3] k, float[2,1] j"
        ),
        "integer exponent": make_unary_case(
            "Pow(x, e)", rules="cast-exponent", inputs="float[5] x, int32[5] e"
        ),
        "nan": Case("float[3] x", "y = IsNaN(x) y1 = IsInf(x)", feed={"x": [np.nan, -np.inf, 1]}),
    }
)

INT64_MAX = 2**63 - 1
DIVIDENDS = [
    INT64_MAX,
    -INT64_MAX - 1,
    INT64_MAX,
    7,
    -7,
    7,
    -7,
    0,
    2**53 + 1,
    INT64_MAX - 1,
    -(3**39),
    10**18 + 7,
    5,
]
DIVISORS = [1, 1, -1, 2, 2, -2, -2, 5, 3, INT64_MAX, 7, -(10**9) - 9, -INT64_MAX - 1]


def make_binary_case(text, elem, a, b, ops=None, rules="", opset=21):
    inputs = f"{elem}[{len(a)}] a, {elem}[{len(b)}] b"
    return Case(inputs, f"y = {text}(a, b)", ops, rules, feed={"a": a, "b": b}, opset=opset)


SIGNED = [7, -7, 7, -7, 6], [2, 2, -2, -2, 3]

test_integers = make_case_test(
    {
        "i64 sum": make_binary_case(
            "Add", "int64", [2**40, -1], [1, 2**62], "ADD", "-narrow-integers"
        ),
        "i64 quotient": make_binary_case(
            "Div", "int64", DIVIDENDS, DIVISORS, rules="divide-by-estimates"
        ),
        "i64 quotient that is small": Case(
            "float[3,9] x",
            "i = ArgMax<axis=1, keepdims=0>(x) y = Div(i, k)",
            rules="narrow-integers -divide-by-estimates",
            constants={"k": 2},
        ),
        "u32 quotient": make_binary_case("Div", "uint32", [2**32 - 1, 9], [2, 2**31 + 1]),
        "i32 quotient": make_binary_case("Div", "int32", *SIGNED, "DIV"),
        "modulus": make_binary_case("Mod", "int64", *SIGNED, "FLOOR_MOD"),
        "remainder": make_binary_case("Mod<fmod=1>", "int32", *SIGNED),
        "float remainder": make_binary_case("Mod<fmod=1>", "float", *SIGNED),
        "bytes wrap": make_binary_case("Mul", "uint8", [200, 3], [2, 5], rules="widen-type"),
        "and": make_binary_case("BitwiseAnd", "int32", [-1, 12, -(2**31), 77], [5, 10, -3, -78]),
        "or": make_binary_case("BitwiseOr", "uint8", [255, 12, 128], [5, 10, 3]),
        "left shift": make_binary_case(
            'BitShift<direction="LEFT">',
            "uint32",
            [1, 3, 2**32 - 1],
            [31, 0, 4],
            rules="shift-by-multiplying",
        ),
        "right shift": make_binary_case(
            'BitShift<direction="RIGHT">',
            "uint32",
            [2**32 - 1, 2**31, 2**31],
            [1, 31, 32],
            rules="shift-within-width",
        ),
        "right shift by a constant": Case(
            "uint8[3] a",
            'y = BitShift<direction="RIGHT">(a, k)',
            "RIGHT_SHIFT",
            "-shift-within-width",
            {"k": np.uint8([1])},
            {"a": [255, 3, 0]},
        ),
        "computed scale": Case(
            "float[2,3] x, float[3] s, int8[3] z",
            "y = QuantizeLinear<axis=1>(x, s, z) y1 = DequantizeLinear<axis=1>(y, s, z)",
            rules="quantize-in-arithmetic",
            feed={"s": [0.001, 0.1, 0.5], "z": [0, -5, 9]},
        ),
    }
)

TIES = {"x": [[1, 3, 3, 0], [2, 2, 1, 1]]}

test_reductions = make_case_test(
    {
        "mean": make_unary_case("ReduceMean(x, a)", "MEAN", "-decompose-mean", a=[0, 2]),
        "l1": make_unary_case("ReduceL1<keepdims=0>(x, a)", "ABS SUM", a=[1]),
        "l2": make_unary_case("ReduceL2(x)", "SQUARE SUM SQRT"),
        "log sum exp": Case(
            "float[2,2] x",
            "y = ReduceLogSumExp(x, a)",
            rules="decompose-log-sum-exp",
            constants={"a": [1]},
            feed={"x": [[500, 501], [-500, -400]]},
        ),
        "first maximum": Case(
            "float[2,4] x",
            "y = ArgMax<axis=1, keepdims=0>(x)",
            "ARG_MAX",
            "-find-last-extreme -restore-searched-axis",
            feed=TIES,
        ),
        "last minimum": Case(
            "float[2,4] x",
            "y = ArgMin<axis=1, select_last_index=1>(x)",
            rules="find-last-extreme restore-searched-axis",
            feed=TIES,
        ),
        "largest": Case("float[2,4] x", "y, y1 = TopK(x, k)", "TOPK_V2 CAST", "", {"k": [3]}, TIES),
        "smallest along an inner axis": Case(
            "float[n,4,5] x, int64[1] k",
            "y, y1 = TopK<axis=1, largest=0>(x, k)",
            rules="decompose-top-k",
            feed={"k": [2]},
        ),
        "cumulative sum": make_unary_case("CumSum<exclusive=1, reverse=1>(x, a)", "CUMSUM", a=-2),
    }
)

BOXES = {
    "b": [[[0, 0, 1, 1], [0, 0.5, 1, 1.5], [0, 0, 1, 1], [5, 5, 6, 6], [1, 2, 0, 1.5]]],
    "s": [[[0.9, 0.8, 0.7, 0.6, 0.1], [0.2, 0.3, 0.4, 0.5, 0.6]]],
}


@pytest.mark.parametrize("is_centered", [0, 1])
@pytest.mark.parametrize("overlap", [0, 0.2, 0.5, 1])
@pytest.mark.parametrize("is_input", [False, True])
def test_non_maximum_suppression(tmp_path, is_centered, overlap, is_input):
    parameters = {"m": [4], "o": np.float32([overlap]), "t": np.float32([0.2])}
    Case(
        "float[1,5,4] b, float[1,2,5] s" + ", int64[1] m, float[1] o, float[1] t" * is_input,
        f"y = NonMaxSuppression<center_point_box={is_centered}>(b, s, m, o, t)",
        rules=f"suppress-each-class {'' if is_centered else '-'}suppress-by-corners",
        constants={} if is_input else parameters,
        feed=BOXES | (parameters if is_input else {}),
    ).check_conversion(tmp_path)


IMAGES = "float[n,6,h,5] x"
SCALED = {"g": make_weights(6), "b": make_weights(6, seed=1)}

test_norms = make_case_test(
    {
        "softmax": make_unary_case("Softmax(x)", "SOFTMAX", "-normalize-last-axes"),
        "softmax inside": make_unary_case("LogSoftmax<axis=1>(x)", rules="normalize-last-axes"),
        "layer": make_unary_case(
            "LayerNormalization<axis=1>(x, g, b)",
            rules="decompose-layer-norm",
            g=make_weights(4, 5),
            b=make_weights(4, 5, seed=1),
        ),
        "rms": Case(
            IMAGES, "y = RMSNormalization(x, g)", constants={"g": make_weights(5)}, opset=23
        ),
        "instance": make_unary_case(
            "InstanceNormalization(x, g, b)", None, "decompose-instance-norm", IMAGES, **SCALED
        ),
        "group": make_unary_case(
            "GroupNormalization<num_groups=2>(x, g, b)",
            None,
            "decompose-group-norm",
            IMAGES,
            **SCALED,
        ),
        "batch": make_unary_case(
            "BatchNormalization(x, g, b, b, v)",
            "MUL ADD",
            "decompose-batch-norm",
            IMAGES,
            v=make_weights(6, low=0.1),
            **SCALED,
        ),
        "length": make_unary_case("LpNormalization<axis=1>(x)", rules="decompose-l2-normalize"),
        "local response": make_unary_case(
            "LRN<size=3, alpha=0.5>(x)", None, "-decompose-lrn", IMAGES
        ),
    }
)


def make_einsum_case(equation, *shapes):
    inputs = ", ".join(f"float[{shape}] {name}" for name, shape in zip("abc", shapes, strict=False))
    return Case(
        inputs,
        f'y = Einsum<equation="{equation}">({", ".join("abc"[: len(shapes)])})',
        rules="decompose-einsum",
    )


test_matmuls = make_case_test(
    {
        "linear layer": Case(
            "float[n,4,5] x",
            "p = MatMul(x, k) s = Add(p, b) y = Relu(s)",
            "FULLY_CONNECTED",
            "-split-matmul-bias",
            {"k": make_weights(5, 3), "b": make_weights(3)},
        ),
        "flattened into a layer": Case(
            "float[2,4,5] x",
            "f = Flatten(x) y = Gemm<transB=1>(f, k, b)",
            "FULLY_CONNECTED",
            "fuse-flatten",
            {"k": make_weights(3, 20), "b": make_weights(3)},
        ),
        "a bias that is no vector": make_unary_case(
            "Gemm<transA=1>(x, k, b)",
            None,
            "split-matmul-bias",
            "float[4,2] x, float[4,3] k, float[2,3] b",
        ),
        "batches that broadcast": make_unary_case(
            "MatMul(x, k)", "BATCH_MATMUL", "-merge-batch-axes", "float[n,1,4,5] x, float[3,5,2] k"
        ),
        "many batch axes": make_unary_case(
            "MatMul(x, k)", None, "merge-batch-axes", "float[n,2,1,2,4,5] x, float[3,1,5,2] k"
        ),
        "vectors": make_unary_case(
            "MatMul(x, k)", None, "multiply-vectors-as-matrices", "float[5] x, float[n,5,2] k"
        ),
        "one-hot rows": Case(
            "int32[5,1] i",
            "e = Equal(i, c) h = Cast<to=1>(e) y = Gemm(h, k, b)",
            "RESHAPE MAXIMUM MINIMUM ADD GATHER",
            "product-as-lookup",
            {"c": np.int32([0, 1, 2]), "k": make_weights(3, 4), "b": make_weights(4)},
            {"i": [[2], [0], [-1], [3], [2**31 - 1]]},
        ),
        "classes in another order": Case(
            "int32[5,1] i",
            "e = Equal(i, c) h = Cast<to=1>(e) y = MatMul(h, k)",
            rules="-product-as-lookup",
            constants={"c": np.int32([0, 2, 1]), "k": make_weights(3, 4)},
        ),
        "attention scores": make_einsum_case("bqhd,bkhd->bhqk", "n,3,2,4", "n,h,2,4"),
        "three factors": make_einsum_case("ij,jk,kl->li", "2,3", "3,4", "4,5"),
        "diagonal": make_einsum_case("...ii->...i", "n,3,3"),
        "outer": make_einsum_case("i,j->ji", "n", "4"),
    }
)

RANK_7_INPUT = "float[2,3,2,2,3,2,2] x"

test_high_ranks = make_case_test(
    {
        "broadcast": make_unary_case("Mul(x, k)", inputs=f"{RANK_7_INPUT}, float[3,1,2,1,2,1] k"),
        "pad": make_unary_case(
            "Pad(x, p)", None, "merge-neighbouring-axes", RANK_7_INPUT, p=[0, 0, 1] + [0] * 11
        ),
        "pad everywhere": make_unary_case(
            "Pad(x, p)", None, "pad-one-axis", RANK_7_INPUT, p=[1, 0] * 7
        ),
        "low enough": make_unary_case("Pad(x, p)", "PAD", "-pad-one-axis", p=[1, 0] * 3),
    }
)


def test_float16_is_widened_once_and_weights_stay_float16(tmp_path):
    kernel = np.float16(make_weights(16, 16, 3, 3) / 8)
    result = Case(
        "float16[1,16,6,6] x",
        "a = Conv<pads=[1,1,1,1]>(x, k) r = Relu(a) p, q = Split<axis=1, num_outputs=2>(r)"
        " j = Concat<axis=1>(q, p) y = Conv(j, v)",
        constants={"k": kernel, "v": kernel[::-1].copy()},
    ).check_conversion(tmp_path)
    assert (result.ops["CAST"], result.ops["DEQUANTIZE"], result.ops["RELU"]) == (2, 2, 0)
    assert result.path.stat().st_size < 3 * kernel.nbytes


def test_explicit_float16_rounding_is_preserved(tmp_path):
    body = "h = Cast<to=10>(x) y = Cast<to=1>(h) f = Floor(h) y1 = Cast<to=1>(f)"
    feed = {"x": np.float32([0.9999, 1e6, 1 / 3])}
    onnx.save(Case("float[3] x", body).build_model(), tmp_path / "source.onnx")
    run_netfold(tmp_path / "source.onnx", tmp_path / "result.tflite")
    outputs = run_model(tmp_path / "result.tflite", feed)
    assert outputs["y"].tolist() == [1, np.inf, np.float16(1 / 3)]
    assert outputs["y1"].tolist() == [1, np.inf, 0]


def test_float16_weights_of_recurrent_layer(tmp_path):
    constants = {
        "p": np.float16(make_weights(1, 96, 20) / 4),
        "q": np.float16(make_weights(1, 96, 32) / 4),
    }
    case = Case("float16[3,1,20] x", "y = GRU<hidden_size=32>(x, p, q)", constants=constants)
    result = case.check_conversion(tmp_path)
    assert "move-narrow-weights" in result.fired
    assert result.ops["DEQUANTIZE"] == 3


def test_bfloat16_is_computed_in_float32(tmp_path):
    """ONNX Runtime has no bfloat16 kernels for these ops. The values are exact in bfloat16."""
    matrix = np.round(make_weights(64, 32) * 2)
    stored = matrix.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    body = "h = Cast<to=16>(x) p = MatMul(h, k) r = Relu(p) y = Cast<to=1>(r)"
    onnx.save(
        Case("float[2,64] x", body, constants={"k": stored}).build_model(), tmp_path / "in.onnx"
    )
    run_netfold(tmp_path / "in.onnx", tmp_path / "out.tflite")
    x = np.round(make_weights(2, 64))
    np.testing.assert_array_equal(
        run_model(tmp_path / "out.tflite", {"x": x})["y"], (x @ matrix).clip(0)
    )
    assert (tmp_path / "out.tflite").stat().st_size < matrix.nbytes


@pytest.mark.parametrize(
    ("case", "fragments"),
    [
        (Case("double[3] x", "y = Exp(x)"), ["exp", "element type"]),
        (Case("int32[3] x, float[3] e", "y = Pow(x, e)"), ["pow", "floating-point exponent"]),
        (
            Case("float[n,5,4] b, float[n,2,5] s", "y = NonMaxSuppression(b, s)"),
            ["nms", "must be fixed"],
        ),
    ],
)
def test_unsupported_op_error_names_node_and_reason(tmp_path, case, fragments):
    message = case.get_error(tmp_path)
    assert all(fragment in message for fragment in [*fragments, '"y"'])


def test_double_quantization_is_exact(tmp_path):
    body = """a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z)
        c = QuantizeLinear(b, t, z) y = DequantizeLinear(c, t, z)"""
    scales = {"s": np.float32(0.0211213), "t": np.float32(0.0140955), "z": np.int8(0)}
    Case("float[500] x", body, "QUANTIZE*2 DEQUANTIZE*2", constants=scales).check_conversion(
        tmp_path
    )
