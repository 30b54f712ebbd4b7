"""Signatures, called subgraphs, versions and quantization tags stay valid for the runtime."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from circle_schema.v0_10 import circle
from models import convert_model, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import run_netfold
from tflite_files import File, Spec, convert_file, f32, make_options, unpack_model


def add_signature(file, key, inputs, outputs):
    def build_aliases(indices):
        return [schema.TensorMapT(name, index) for name, index in indices.items()]

    signature = schema.SignatureDefT(build_aliases(inputs), build_aliases(outputs), key)
    file.model.signatureDefs = [*(file.model.signatureDefs or []), signature]


def build_int8_model():
    """Tensors 0 and 3 are the ports, and 1 and 2 their quantized forms."""
    graph = File().main
    x = graph.add_op("QUANTIZE", [f32(1, 4)], Spec((1, 4), np.int8, 0.05))
    y = graph.add_op("LOGISTIC", [x], Spec((1, 4), np.int8, 1 / 256, -128))
    return graph.set_outputs(graph.add_op("DEQUANTIZE", [y], f32(1, 4)))


def test_signature_on_quantized_tensors_moves_to_the_ports(tmp_path):
    file = build_int8_model()
    add_signature(file, "serve", {"image": 1}, {"scores": 2})
    convert_file(tmp_path, file, "onnx", steps=1 / 256)
    model = unpack_model(convert_file(tmp_path, file, "tflite").path)
    signature, graph = model.signatureDefs[0], model.subgraphs[0]
    aliases = {alias.name: alias.tensorIndex for alias in signature.inputs + signature.outputs}
    assert aliases == {b"image": graph.inputs[0], b"scores": graph.outputs[0]}


def test_dropped_names_and_signatures_are_reported(tmp_path):
    file = build_int8_model()
    add_signature(file, "serve", {"image": 0}, {"scores": 3, "hidden": 1})
    add_signature(file, "other", {"image": 0}, {"scores": 3})
    process = run_netfold(file.save(tmp_path), tmp_path / "out.tflite", "--signature", "serve")
    assert 'dropped "hidden"' in process.stdout + process.stderr
    assert 'dropped the signature "other"' in process.stdout + process.stderr


def test_subgraphs_that_flex_operators_call_are_kept(tmp_path):
    file = File()
    graphs = {"main": file.main}
    graphs |= {name: type(file.main)(file) for name in ("unused", "inner" * 30, "outer")}
    callees = {"main": "outer", "outer": "inner" * 30}
    for name, graph in graphs.items():
        graph.table.name = name
        if name not in callees:
            graph.set_outputs(graph.add_op("NEG", [f32(2)], f32(2)))
            continue
        graph.set_outputs(graph.add_op("CUSTOM", [f32(2)], f32(2), custom="FlexPartitionedCall"))
        callee = callees[name].encode()
        size = bytes([len(callee)] if len(callee) < 128 else [len(callee), 1])
        graph.table.operators[0].customOptions = list(b"\x0a\x01f\x52\x0a" + size + callee + b"\0")
    run_netfold(file.save(tmp_path), tmp_path / "out.tflite")
    names = [graph.name.decode() for graph in unpack_model(tmp_path / "out.tflite").subgraphs]
    assert names == ["main", "outer", "inner" * 30]


@pytest.mark.parametrize(
    ("high", "declared", "expected"),
    [(1, b"1.14.0", b"2.10.0"), (1, b"2.9.0", b"2.10.0"), (1, b"2.13.0", b"2.13.0"),
     (2, b"1.14.0", b"1.14.0")],
)  # fmt: skip
def test_min_runtime_version_covers_new_operators(tmp_path, high, declared, expected):
    """A clamp to [0, 1] becomes RELU_0_TO_1."""
    graph = File().main
    x = graph.add_op("MAXIMUM", [f32(3), np.float32(0)], f32(3))
    file = graph.set_outputs(graph.add_op("MINIMUM", [x, np.float32(high)], f32(3)))
    content = file.add_buffer(declared.ljust(16, b"\0"))
    file.model.metadata = [schema.MetadataT("min_runtime_version", content)]
    model = unpack_model(convert_file(tmp_path, file, "tflite").path)
    assert bytes(model.buffers[model.metadata[0].buffer].data) == expected.ljust(16, b"\0")


@pytest.mark.parametrize("other", ["2,1,2,1,2", "2", "n,3,2,3,1"])
@pytest.mark.parametrize(
    ("operator", "operand_type", "result_type"),
    [("Less", "float", "bool"), ("And", "bool", "bool"), ("Mul", "int32", "int32")],
)
def test_old_kernels_broadcast_up_to_rank_4(tmp_path, operator, operand_type, result_type, other):
    shape = f"[{'n' if 'n' in other else 2},3,2,3,2]"
    inputs = f"{operand_type}{shape} a, {operand_type}[{other}] b"
    text = f"g ({inputs}) => ({result_type}{shape} y) {{ y = {operator}(a, b) }}"
    graph = unpack_model(convert_model(tmp_path, parse_onnx(text), to="tflite").path).subgraphs[0]
    for op in graph.operators:
        shapes = [tuple(graph.tensors[index].shape) for index in op.inputs]
        is_binary = len(shapes) == 2 and len(shapes[1]) > 1
        assert not is_binary or len(shapes[0]) <= 4 or shapes[0] == shapes[1]


def test_delegated_broadcast_keeps_its_rank(tmp_path):
    text = "g (float[2,3,2,3,2] a, float[2,1,2,1,2] b) => (float[2,3,2,3,2] y) { y = Mul(a, b) }"
    assert convert_model(tmp_path, parse_onnx(text), to="tflite").ops == {"MUL": 1}


def test_circle_uses_separate_tag_for_blockwise_quantization(tmp_path):
    graph = File().main
    scales = graph.add_tensor(make_weights(8, 2, low=0.01, high=0.02).astype(np.float16))
    matrix = graph.add_tensor(
        Spec((8, 64), data=make_weights(8, 32, low=0, high=255).astype(np.uint8))
    )
    graph.table.tensors[matrix].type = schema.TensorType.INT4
    graph.table.tensors[matrix].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales, -1, 32),
    )
    operands = [f32(2, 64), matrix, make_weights(8)]
    file = graph.set_outputs(
        graph.add_op("FULLY_CONNECTED", operands, f32(2, 8), make_options("FullyConnected"))
    )
    source, result, round_trip = (
        file.save(tmp_path),
        tmp_path / "x.circle",
        tmp_path / "back.tflite",
    )
    run_netfold(source, result)
    run_netfold(result, round_trip)
    assert_same_outputs(
        run_model(source, file.make_feed()), run_model(round_trip, file.make_feed())
    )

    tags = circle.QuantizationDetails.QuantizationDetails
    model = circle.Model.ModelT.InitFromPackedBuf(result.read_bytes())
    (parameters,) = [t.quantization for t in model.subgraphs[0].tensors if t.quantization]
    assert parameters.detailsType == tags.BlockwiseQuantization
    parameters.detailsType = tags.MXQuantization
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"CIR0")
    result.write_bytes(builder.Output())
    assert "MX quantization" in run_netfold(result, round_trip, status=1).stderr
