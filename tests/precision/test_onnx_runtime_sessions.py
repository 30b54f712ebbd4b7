"""Quantized ONNX results load and are exact in ONNX Runtime, whatever the session's options."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from lossy import compute_relative_error, convert_lossy
from models import count_operators, make_weights, parse_onnx
from runtimes import run_model, run_onnx_session
from support import run_netfold
from tflite_files import (
    File,
    Spec,
    assert_within_steps,
    build_single_op_file,
    make_ints,
    make_options,
    make_quantized_constant,
)

TARGETS = [(), ("--target", "ort")]


def run_optimized(path, feed, x64_precision):
    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    settings.add_session_config_entry("session.x64quantprecision", str(int(x64_precision)))
    session = ort.InferenceSession(path, settings)
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def run_sessions(path, feed):
    """Returns the outputs without optimizations, with the defaults, and with
    `x64quantprecision`."""
    optimized = [run_optimized(path, feed, x64_precision) for x64_precision in (False, True)]
    return [run_onnx_session(path, feed, optimized=False), *optimized]


def get_weight_types(path):
    """Returns the element types of the initializers of rank 2 or more, in order."""
    tensors = onnx.load(path).graph.initializer
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in tensors if len(tensor.dims) > 1]
    return [array.dtype.name for array in arrays]


def make_levels(*shape, limit=127, seed=0):
    return np.rint(make_weights(*shape, seed=seed) * limit).astype(np.int8)


def convert_tflite(directory, file, *flags):
    """Converts `file` to ONNX, and asserts that every session is within a step of LiteRT."""
    source, result, feed = file.save(directory), directory / "result.onnx", file.make_feed()
    run_netfold(source, result, *flags)
    for actual in run_sessions(result, feed):
        assert_within_steps(1, run_model(source, feed), actual)
    return result


@pytest.mark.parametrize("flags", TARGETS)
def test_calibrated_layers_do_not_saturate(tmp_path, flags):
    graph = """g (float[1,16,4,4] x) => (float[1,8] y) {
        a = Conv(x, w) b = Conv<group=16>(a, d) c = Conv<group=16>(b, e)
        f = Flatten(c) y = MatMul(f, v) }"""
    taps = {name: make_weights(16, 1, 2, 2, seed=seed) for seed, name in enumerate("de")}
    model = parse_onnx(
        graph, w=np.sign(make_weights(16, 16, 1, 1)), v=np.sign(make_weights(64, 8)), **taps
    )
    samples = make_weights(8, 1, 16, 4, 4)
    np.save(tmp_path / "x.npy", samples)
    flags += "--quantize", "int8", "--calibrate", tmp_path / "x.npy"
    source, result, _ = convert_lossy(tmp_path, model, "onnx", *flags)
    for actual in run_sessions(result, {"x": samples[0]}):
        assert compute_relative_error(run_model(source, {"x": samples[0]})["y"], actual["y"]) < 0.04
    assert get_weight_types(result) == ["uint8", "int8", "int8", "uint8"]


@pytest.mark.parametrize(("limit", "expected_type"), [(127, "uint8"), (64, "int8")])
def test_only_weights_that_can_saturate_become_unsigned(tmp_path, limit, expected_type):
    operands = [
        Spec((1, 4, 4, 32), np.int8, 0.01),
        make_quantized_constant(make_levels(8, 1, 1, 32, limit=limit), np.full(8, 0.01)),
        make_quantized_constant(np.zeros(8, np.int32), np.full(8, 1e-4)),
    ]
    table = make_options("Conv2D", strideW=1, strideH=1)
    file = build_single_op_file("CONV_2D", operands, Spec((1, 4, 4, 8), np.int8, 0.08), table)
    assert get_weight_types(convert_tflite(tmp_path, file)) == [expected_type]


def test_signed_input_as_second_operand_does_not_saturate(tmp_path):
    operands = [Spec((2, 4, 32), np.int8, 0.01, 3), Spec((2, 32, 5), np.int8, 0.01, -4)]
    table = make_options("BatchMatMul")
    convert_tflite(
        tmp_path,
        build_single_op_file("BATCH_MATMUL", operands, Spec((2, 4, 5), np.int8, 0.08), table),
    )


def test_float_layer_between_quantized_tensors_keeps_float_weights(tmp_path):
    graph = File().main
    x = graph.add_op("DEQUANTIZE", [Spec((1, 4, 4, 32), np.int8, 0.01)], Spec((1, 4, 4, 32)))
    operands = [x, np.sign(make_weights(8, 1, 1, 32)), make_weights(8)]
    y = graph.add_op(
        "CONV_2D", operands, Spec((1, 4, 4, 8)), make_options("Conv2D", strideW=1, strideH=1)
    )
    convert_tflite(
        tmp_path, graph.set_outputs(graph.add_op("QUANTIZE", [y], Spec((1, 4, 4, 8), np.int8, 0.1)))
    )


@pytest.mark.parametrize("zero_point", [0, 5])
@pytest.mark.parametrize("opset", [19, 21])
def test_signed_data_may_be_reshaped_as_floats(tmp_path, opset, zero_point):
    graph = File().main
    x = graph.add_op("DEQUANTIZE", [Spec((2, 3, 16), np.int8, 0.01, zero_point)], Spec((2, 3, 16)))
    y = graph.add_op(
        "BATCH_MATMUL", [x, make_weights(16, 4)], Spec((2, 3, 4)), make_options("BatchMatMul")
    )
    y = graph.add_op("ADD", [y, make_weights(4)], Spec((2, 3, 4)), make_options("Add"))
    rows = graph.add_op("RESHAPE", [x, make_ints(6, 16)], Spec((6, 16)))
    result = convert_tflite(tmp_path, graph.set_outputs(y, rows), "--opset", opset)
    assert ("DequantizeLinear" in count_operators(result)) == (opset < 21 or zero_point == 0)


TWO_LAYERS = {
    "dequantize": """g (uint8[4,16] x) => (uint8[4,16] y) {
        a = DequantizeLinear(x, s, z) u = DequantizeLinear(w, sw, zw) h = MatMul(a, u)
        q = QuantizeLinear(h, sh, z) b = DequantizeLinear(q, sh, z)
        v = DequantizeLinear(w2, sw, zw2) k = MatMul(b, v) y = QuantizeLinear(k, sy, z) }""",
    "operator": """g (uint8[4,16] x) => (uint8[4,16] y) {
        q = QLinearMatMul(x, s, z, w, sw, zw, sh, z)
        y = QLinearMatMul(q, sh, z, w2, sw, zw2, sy, z) }""",
}


@pytest.mark.parametrize("second_seed", [0, 1], ids=["equal-weights", "equal-zero-points"])
@pytest.mark.parametrize("form", TWO_LAYERS)
def test_equal_signed_constants_of_an_onnx_source_stay_separate(tmp_path, form, second_seed):
    scales = {"s": 1 / 128, "sw": 0.01, "sh": 0.1, "sy": 0.4}
    model = parse_onnx(
        TWO_LAYERS[form],
        **{name: np.float32(scale) for name, scale in scales.items()},
        **{"w": make_levels(16, 16), "w2": make_levels(16, 16, seed=second_seed)},
        **{"z": np.uint8(128), "zw": np.int8(0), "zw2": np.int8(0)},
    )
    source, result, _ = convert_lossy(tmp_path, model, "onnx")
    feed = {"x": make_levels(4, 16).view(np.uint8)}
    for expected, actual in zip(
        run_sessions(source, feed), run_sessions(result, feed), strict=True
    ):
        assert_within_steps(0, expected, actual)
    assert get_weight_types(result) == ["int8", "int8"]


def build_branches(then_weights, else_weights):
    return f"""y = If(flag) <
        then_branch = a () => (float[2,64] p) {{ p = MatMul(x, {then_weights}) }},
        else_branch = b () => (float[2,64] q) {{ r = Relu(x) q = MatMul(r, {else_weights}) }}>"""


@pytest.mark.parametrize(
    "body",
    [
        build_branches("w", "w"),
        build_branches("w", "v"),
        "h = MatMul(x, w) r = Relu(h) y = MatMul(r, w)",
        "h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)",
    ],
    ids=["shared-by-branches", "one-per-branch", "shared-by-layers", "one-per-layer"],
)
def test_quantized_weights_load_however_they_are_shared(tmp_path, body):
    graph = f"g (bool flag, float[2,64] x) => (float[2,64] y) {{ {body} }}"
    model = parse_onnx(graph, w=make_weights(64, 64), v=make_weights(64, 64, seed=1))
    source, result, _ = convert_lossy(tmp_path, model, "onnx", "--quantize", "weights")
    assert result.stat().st_size < 64 * 64 * (2 if "v)" in body else 1) + 2000
    for flag in False, True:
        feed = {"flag": np.array(flag), "x": make_weights(2, 64)}
        for actual in run_sessions(result, feed):
            assert compute_relative_error(run_model(source, feed)["y"], actual["y"]) < 0.02


def test_tied_embedding_table_is_stored_once(tmp_path):
    graph = """g (int64[2] ids) => (float[2,2048] y) {
        rows = Gather(table, ids) w = Transpose(table) y = MatMul(rows, w) }"""
    model = parse_onnx(graph, table=make_weights(2048, 64))
    source, result, _ = convert_lossy(tmp_path, model, "onnx", "--quantize", "weights")
    assert result.stat().st_size < 1.3 * 2048 * 64
    feed = {"ids": np.array([3, 200])}
    for actual in run_sessions(result, feed):
        assert compute_relative_error(run_model(source, feed)["y"], actual["y"]) < 0.02


@pytest.mark.parametrize("second_scale", [0.0218, 0.0138])
def test_consecutive_quantizations_are_not_merged(tmp_path, second_scale):
    (tmp_path / "m.nf").write_text(f"""graph (%x: f32[64]) {{
        %s: f32[] = const 0.0138
        %t: f32[] = const {second_scale}
        %z: i8[] = const -52
        %a = quantize %x, %s, %z elem=i8
        %b = dequantize %a, %s, %z
        %c = quantize %b, %t, %z elem=i8
        %y = dequantize %c, %t, %z
        return %y
    }}""")
    run_netfold(tmp_path / "m.nf", tmp_path / "m.onnx")
    expected = x = make_weights(64)
    for scale in np.float32([0.0138, second_scale]):
        expected = np.rint(expected / scale) * scale
    for actual in run_sessions(tmp_path / "m.onnx", {"x": x}):
        np.testing.assert_allclose(actual["y"], expected, atol=1e-6)
    assert count_operators(tmp_path / "m.onnx")["DequantizeLinear"] == 1


@pytest.mark.parametrize(("zero_point", "expected_type"), [(59, "uint8"), (0, "int8")])
def test_fixed_shapes_do_not_make_a_quantized_source_saturate(tmp_path, zero_point, expected_type):
    graph = """g (int8[n,8,8] x) => (int8[n,8,4] y) {
        a = DequantizeLinear(x, s, z) v = DequantizeLinear(w, s) c = DequantizeLinear(b, u)
        p = MatMul(a, v) q = Add(p, c) y = QuantizeLinear(q, r, z) }"""
    scales = {"s": np.float32(0.01), "u": np.float32(1e-4), "r": np.float32(0.04)}
    constants = {"w": make_levels(8, 4), "b": np.arange(4, dtype=np.int32) * 999}
    source, result = tmp_path / "source.onnx", tmp_path / "result.onnx"
    onnx.save(parse_onnx(graph, z=np.int8(zero_point), **constants, **scales), source)
    run_netfold(source, result, "--dim", "n=4")
    assert get_weight_types(result) == [expected_type]
    if zero_point:
        feed = {"x": make_levels(4, 8, 8)}
        for actual in run_sessions(result, feed):
            assert_within_steps(1, run_onnx_session(source, feed, optimized=False), actual)
