"""Minimal regression tests for faults that random graphs found."""

import numpy as np
import onnx
import pytest
from lowering.cases import Case
from models import convert_model, count_operators, make_weights
from rules.cases import make_case, make_rule_test, op
from support import run_netfold
from tflite_files import File, Spec, convert_file, f32, make_ints, make_options

QUANTIZATION = {"s": np.float32(0.02), "z": np.uint8(100)}


@pytest.mark.parametrize(
    "body",
    [
        "y = Concat<axis=3>(x, x)",
        "y, y1 = Split<axis=3, num_outputs=2>(x)",
        "y = ReduceMean(x, axes)",
        "y = ReduceMax(x, axes)",
        "y = Softmax(x)",
        "y = MatMul(x, w)",
    ],
)
def test_rank_7_operators_avoid_xnnpack_failures(tmp_path, body):
    constants = {"axes": [3], "w": make_weights(2, 2)}
    Case("float[2,2,2,2,2,2,2] x", body, constants=constants).check_conversion(tmp_path)


@pytest.mark.parametrize(("start", "step"), [(2, 1), (2, -1)])
def test_range_whose_limit_may_precede_its_start(tmp_path, start, step):
    body = "s = Shape(x) n = Squeeze(s) y = Range(start, n, step)"
    sizes = ({"n": 1}, {"n": 5})
    Case(
        "float[n] x", body, constants={"start": start, "step": step}, sizes=sizes
    ).check_conversion(tmp_path)


@pytest.mark.parametrize("to", ["onnx", "tflite"])
@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_backward_slice_with_start_out_of_range(tmp_path, size, to):
    graph, table = File().main, make_options("StridedSlice", endMask=1)
    y = graph.add_op(
        "STRIDED_SLICE", [f32(-1), make_ints(-3), make_ints(0), make_ints(-1)], f32(-1), table
    )
    file = graph.set_outputs(y)
    convert_file(tmp_path, file, to, feed=file.make_feed(size))


def test_range_from_zero_to_dim_needs_no_guard(tmp_path):
    body = "s = Shape(x) n = Squeeze(s) y = Range(start, n, step)"
    result = Case("float[n] x", body, constants={"start": 0, "step": 1}).check_conversion(tmp_path)
    assert "MAXIMUM" not in result.ops


@pytest.mark.parametrize(
    "body",
    [
        "a = DequantizeLinear(x, s, z) p = Sub(a, f) y = QuantizeLinear(p, t, z)",
        """q = QuantizeLinear(v, s, z) a = DequantizeLinear(q, s, z) b = DequantizeLinear(c, s, z)
           p = Mul(a, b) r = QuantizeLinear(p, t, z) d = DequantizeLinear(r, t, z)
           e = Add(d, a) y = QuantizeLinear(e, t, z)""",
    ],
    ids=["float", "quantized"],
)
def test_rank_increasing_constant_between_quantized_tensors(tmp_path, body):
    constants = {
        **QUANTIZATION,
        "t": np.float32(0.0231),
        "c": np.uint8([[150]]),
        "f": np.float32([[0.7]]),
    }
    Case("uint8[n] x, float[n] v", body, constants=constants).check_conversion(tmp_path)


def test_rank_increasing_constant_on_quantized_scalar(tmp_path):
    body = """q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) p = Mul(a, f)
              y = QuantizeLinear(p, t, z)"""
    constants = {**QUANTIZATION, "t": np.float32(0.0231), "f": np.float32([0.7])}
    Case("float x", body, constants=constants).check_conversion(tmp_path)


test_forms = make_rule_test(
    make_case(
        "projections-with-either-layout",
        lambda x: (
            x @ make_weights(4, 2),
            x @ make_weights(4, 3),
            op.Gemm(x, make_weights(5, 4), transB=1),
        ),
        "FULLY_CONNECTED SPLIT_V",
        (3, 4),
        to="tflite",
    ),
    make_case(
        "constant-parts-without-folding",
        lambda x: op.Concat(x, make_weights(2), make_weights(3), axis=0),
        "Concat*2",
        (3,),
        flags=["--only", "merge-concat"],
    ),
)


def test_scalar_gelu_in_opset_without_gelu(tmp_path):
    model = Case("float x", 'y = Gelu<approximate="tanh">(x)').build_model()
    assert "FastGelu" not in convert_model(tmp_path, model, "--target", "ort", "--opset", 17).ops


def test_uint8_reshape_converges_without_uint8_transpose(tmp_path):
    body = """a = DequantizeLinear(x, s, z) b = Unsqueeze(a, axes) c = Concat<axis=1>(b, b)
              y = QuantizeLinear(c, s, z)"""
    source = (
        Case("uint8[6,3] x", body, constants={**QUANTIZATION, "axes": [1]})
        .check_conversion(tmp_path)
        .path
    )
    process = run_netfold(
        source.with_name("source.onnx"), source, "--target", "tflite-micro", status=None
    )
    assert "do not converge" not in process.stderr


def test_unit_axis_transpose_with_dynamic_dims_above_max_rank(tmp_path):
    model = Case("float[2,1,3,2,2,h,w] x", "y = Transpose<perm=[0,2,3,4,5,6,1]>(x)").build_model()
    assert "TRANSPOSE" not in convert_model(tmp_path, model, to="tflite").ops


def test_unsupported_requantize_reports_the_type(tmp_path):
    body = "a = DequantizeLinear(x, s, z) y = QuantizeLinear(a, t, z)"
    model = Case(
        "uint8[3] x", body, constants={**QUANTIZATION, "t": np.float32(0.05)}
    ).build_model()
    onnx.save(model, source := tmp_path / "source.onnx")
    process = run_netfold(source, tmp_path / "micro.tflite", "--target", "tflite-micro", status=1)
    assert "has no uint8 kernels" in process.stderr


@pytest.mark.parametrize(("to", "expected_op"), [("onnx", "Identity"), ("tflite", "RELU")])
def test_saturated_clamp_is_kept_only_in_source_format(tmp_path, to, expected_op):
    graph, levels = File().main, Spec((8,), np.int8, 0.1, -128)
    file = graph.set_outputs(graph.add_op("RELU", [levels], levels))
    assert list(convert_file(tmp_path, file, to).ops) == [expected_op]


LOOP = """y = Loop(m, , x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
    on = Identity(go) t = Tanh(v) w = Add(t, x) }>"""


@pytest.mark.parametrize(
    "source",
    [
        Case("float[2] x", LOOP, constants={"m": 3}),
        Case("float[n,3] x", "y = Expand(x, sizes)", constants={"sizes": [2, 1, 1]}),
    ],
    ids=["loop-carried values", "two shapes broadcast"],
)
def test_second_run_adds_no_operators(tmp_path, source):
    first = source.check_conversion(tmp_path)
    run_netfold(first.path, second := tmp_path / "again.tflite")
    assert count_operators(second) == first.ops


def convert_to_fixed_point(directory, file):
    """Converts a TFLite file, and asserts that a second run keeps the operators."""
    first = convert_file(directory, file, "tflite")
    run_netfold(first.path, second := directory / "again.tflite")
    assert count_operators(second) == first.ops
    return first


@pytest.mark.parametrize(("shape", "is_early"), [((1, 1, 1), True), ((1, 1), False)])
def test_rank_increasing_identity_constant(tmp_path, shape, is_early):
    graph, result = File().main, f32(*shape[2:], 2, 3)
    y = graph.add_op("MUL", [f32(2, 3), np.ones(shape, np.float32)], result, make_options("Mul"))
    first = convert_to_fixed_point(tmp_path, graph.set_outputs(graph.add_op("TANH", [y], result)))
    assert "MUL" not in first.ops
    assert ("add-axes-early" in first.fired) == is_early


@pytest.mark.parametrize("is_constant", [True, False])
def test_quantize_of_operand_that_folds_to_constant(tmp_path, is_constant):
    graph = File().main
    x = graph.add_operand(make_weights(4) if is_constant else f32(4))
    y = graph.add_op("SELECT_V2", [Spec((4,), bool), x, x], f32(4))
    first = convert_to_fixed_point(
        tmp_path, graph.set_outputs(graph.add_op("QUANTIZE", [y], Spec((4,), np.int8, 0.01)))
    )
    assert ("quantize-constant" in first.fired) == is_constant == ("QUANTIZE" not in first.ops)


def test_slice_of_tensor_with_empty_axis(tmp_path):
    graph = File().main
    y = graph.add_op("SLICE", [f32(0, 4), make_ints(0, 1), make_ints(-1, 2)], f32(0, 2))
    assert convert_to_fixed_point(tmp_path, graph.set_outputs(y)).ops == {"SLICE": 1}


def test_broadcast_to_shape_input(tmp_path):
    graph, result = File().main, tmp_path / "result.tflite"
    y = graph.add_op("BROADCAST_TO", [f32(-1, 3), Spec((2,), np.int32)], f32(-1, 3))
    run_netfold(graph.set_outputs(y).save(tmp_path), result)
    assert count_operators(result) == {"BROADCAST_TO": 1}


def test_lowering_shares_common_subexpressions(tmp_path):
    body = "s = Shape(v) p = Concat<axis=0>(none, s) y = Pad(x, p) y1 = Pad(z, p)"
    source = Case("float[2] x, float[3] z, float[n] v", body, constants={"none": [0]})
    assert source.check_conversion(tmp_path).ops["GATHER"] == 1


@pytest.mark.parametrize(
    ("op", "size", "merges"), [("Add", 1, True), ("Sub", 1, True), ("Sub", 1e4, False)]
)
def test_shifts_around_scale_merge_only_if_accurate(tmp_path, op, size, merges):
    constants = {
        "c": make_weights(3) * np.float32(size),
        "s": make_weights(3, seed=1),
        "d": make_weights(3, seed=2),
    }
    body = f"t = {op}(x, c) u = Mul(t, s) y = Add(u, d)"
    result = Case("float[2,3] x", body, constants=constants).check_conversion(tmp_path)
    assert result.ops.total() == 3 - merges
