"""Circle files parse with circle-schema, run in onert, and convert to and from TFLite."""

import flatbuffers
import numpy as np
import onnx
import pytest
from circle_schema.v0_10 import circle
from models import make_feed, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import run_netfold
from tflite_files import (
    SAME,
    File,
    Spec,
    assert_within_steps,
    f32,
    make_ints,
    make_options,
    make_quantized_constant,
)

CODES = circle.BuiltinOperator.BuiltinOperator


def parse_circle(path):
    content = path.read_bytes()
    assert circle.Model.Model.ModelBufferHasIdentifier(content, 0)
    return circle.Model.ModelT.InitFromPackedBuf(content)


def list_opcodes(path):
    model = parse_circle(path)
    return [model.operatorCodes[op.opcodeIndex].builtinCode for op in model.subgraphs[0].operators]


def run_onert(path, feed, names):
    infer = pytest.importorskip("onert").infer
    return dict(zip(names, infer.session(str(path)).infer(list(feed.values())), strict=True))


def build_classifier(dtype):
    def make_spec(*shape):
        return Spec(shape, dtype, None if dtype == np.float32 else 0.05, 120)

    def make_parameters(*shape):
        if dtype == np.float32:
            return make_weights(*shape), make_weights(shape[0])
        bias = (make_weights(shape[0]) * 999).astype(np.int32)
        return make_quantized_constant(
            (make_weights(*shape) * 127 + 128).astype(np.uint8), 0.002, 128
        ), make_quantized_constant(bias, 0.0001)

    graph = File().main
    table = make_options("Conv2D", padding=SAME, strideH=2, strideW=2, fusedActivationFunction=1)
    x = graph.add_input(f32(1, 6, 4, 3))
    if dtype != np.float32:
        x = graph.add_op("QUANTIZE", [x], make_spec(1, 6, 4, 3))
    x = graph.add_op("CONV_2D", [x, *make_parameters(4, 3, 3, 3)], make_spec(1, 3, 2, 4), table)
    x = graph.add_op("ADD", [x, x], make_spec(1, 3, 2, 4), make_options("Add"))
    x = graph.add_op("MEAN", [x, make_ints(1, 2)], make_spec(1, 4), make_options("Reducer"))
    return graph.set_outputs(
        x if dtype == np.float32 else graph.add_op("DEQUANTIZE", [x], f32(1, 4))
    )


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_tflite_circle_round_trip(tmp_path, dtype):
    file = build_classifier(dtype)
    source, circle_path, round_trip = (
        file.save(tmp_path),
        tmp_path / "x.circle",
        tmp_path / "back.tflite",
    )
    run_netfold(source, circle_path)
    run_netfold(circle_path, round_trip)
    assert {CODES.CONV_2D, CODES.MEAN} < set(list_opcodes(circle_path))
    expected = run_model(source, file.make_feed())
    assert_same_outputs(expected, run_model(round_trip, file.make_feed()))
    assert_within_steps(
        1e-5 if dtype == np.float32 else 0.051,
        expected,
        run_onert(circle_path, file.make_feed(), expected),
    )


@pytest.mark.parametrize(
    ("node", "code"),
    [
        ("InstanceNormalization<epsilon=0.1>(x, g, b)", CODES.INSTANCE_NORM),
        ("RMSNormalization<epsilon=0.1>(x, g)", CODES.RMS_NORM),
    ],
)
@pytest.mark.parametrize("to", ["onnx", "tflite"])
def test_circle_norm_operators_are_read(tmp_path, node, code, to):
    text = f"g (float[2,4,3,4] x) => (float[2,4,3,4] y) {{ y = {node} }}"
    model = parse_onnx(text, opset=23, g=make_weights(4), b=make_weights(4, seed=1))
    source, circle_path, round_trip = (
        tmp_path / "x.onnx",
        tmp_path / "x.circle",
        tmp_path / f"back.{to}",
    )
    onnx.save(model, source)
    run_netfold(source, circle_path)
    assert code in list_opcodes(circle_path)
    run_netfold(circle_path, round_trip)
    assert_same_outputs(
        run_model(source, make_feed(model)), run_model(round_trip, make_feed(model))
    )


def save_circle_file(tmp_path, code, operands, shape):
    """Writes a file with the Circle operator `code`, by replacing the opcode of an ADD_N."""
    graph = File().main
    source = graph.set_outputs(graph.add_op("ADD_N", operands, f32(*shape))).save(tmp_path)
    model = circle.Model.ModelT.InitFromPackedBuf(source.read_bytes())
    model.operatorCodes[0].builtinCode = model.operatorCodes[0].deprecatedBuiltinCode = code
    builder, path = flatbuffers.Builder(), tmp_path / "source.circle"
    builder.Finish(model.Pack(builder), b"CIR0")
    path.write_bytes(builder.Output())
    return path


def test_rope_is_converted_to_tflite(tmp_path):
    x, sines, cosines = (
        make_weights(1, 2, 3, 6),
        make_weights(1, 1, 1, 6),
        make_weights(1, 1, 1, 6, seed=1),
    )
    source = save_circle_file(tmp_path, CODES.ROPE, [f32(*x.shape), sines, cosines], x.shape)
    run_netfold(source, tmp_path / "result.tflite")
    rotated = np.concatenate([-x[..., 3:], x[..., :3]], -1)
    expected = {"t0_3": x * cosines + rotated * sines}
    assert_same_outputs(expected, run_model(tmp_path / "result.tflite", {"t0_0": x}))


def test_circle_only_operator_passes_through_only_to_circle(tmp_path):
    source = save_circle_file(tmp_path, CODES.BCQ_GATHER, [f32(3), f32(3)], (3,))
    run_netfold(source, tmp_path / "result.circle")
    assert list_opcodes(tmp_path / "result.circle") == [CODES.BCQ_GATHER]
    assert "BCQ_GATHER" in run_netfold(source, tmp_path / "result.tflite", status=1).stderr
