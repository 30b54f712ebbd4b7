"""The contents of a TFLite file other than its operators, and the errors for corrupt files."""

import io
import mmap
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from models import make_weights
from runtimes import assert_same_outputs, run_model
from support import run_netfold
from tflite_files import (
    File,
    Spec,
    Subgraph,
    build_single_op_file,
    convert_file,
    f32,
    make_ints,
    make_options,
    make_quantized_constant,
    unpack_model,
)


def add_signature(graph, key, inputs, outputs):
    def build_aliases(names, tensors):
        return [
            schema.TensorMapT(name, tensor) for name, tensor in zip(names, tensors, strict=True)
        ]

    table = graph.table
    signature = schema.SignatureDefT(
        build_aliases(inputs, table.inputs), build_aliases(outputs, table.outputs)
    )
    signature.signatureKey, signature.subgraphIndex = key, graph.index
    graph.file.model.signatureDefs = [*(graph.file.model.signatureDefs or []), signature]


def build_two_signatures():
    file = File()
    for graph, name in ((file.main, "ADD"), (Subgraph(file), "MUL")):
        graph.set_outputs(graph.add_op(name, [f32(-1, 65), make_weights(65)], f32(-1, 65)))
        add_signature(graph, name.lower(), ["x"], ["y"])
    return file


def test_signatures_and_dynamic_dims_are_preserved(tmp_path):
    path = convert_file(tmp_path, build_two_signatures(), "tflite").path
    interpreter, x = Interpreter(str(path)), make_weights(4, 65)
    assert_same_outputs({"y": x + make_weights(65)}, interpreter.get_signature_runner("add")(x=x))
    assert_same_outputs({"y": x * make_weights(65)}, interpreter.get_signature_runner("mul")(x=x))
    assert path.read_bytes().count(make_weights(65).tobytes()) == 1


def test_other_format_requires_one_signature(tmp_path):
    source, result = build_two_signatures().save(tmp_path), tmp_path / "result.onnx"
    assert "--signature" in run_netfold(source, result, status=1).stderr
    run_netfold(source, result, "--signature", "mul")
    assert_same_outputs(
        {"t1_2": make_weights(1, 65) * make_weights(65)},
        run_model(result, {"t1_0": make_weights(1, 65)}),
    )
    assert "add, mul" in run_netfold(source, result, "--signature", "sub", status=2).stderr


def test_buffers_are_aligned(tmp_path):
    graph = File().main
    parts = [np.arange(size, dtype=np.int8) + size for size in (21, 35, 47)]
    results = [
        graph.add_op("GATHER", [p, Spec((1,), np.int32)], Spec((1,), np.int8)) for p in parts
    ]
    content = convert_file(tmp_path, graph.set_outputs(*results), "tflite").path.read_bytes()
    assert [content.index(part.tobytes()) % 16 for part in parts] == [0, 0, 0]


@pytest.mark.parametrize("to", ["tflite", "circle"])
def test_metadata_and_associated_files_are_preserved(tmp_path, to):
    file = build_single_op_file("SIN", [f32(3)], f32(3))
    file.model.description = "a description"
    file.model.metadata = [
        schema.MetadataT(name, file.add_buffer(b"content\0of " + name.encode()))
        for name in ("TFLITE_METADATA", "OfflineMemoryAllocation")
    ]
    source, result = file.save(tmp_path), tmp_path / f"result.{to}"
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    process = run_netfold(source, result)
    model = unpack_model(result)
    retained = {entry.name: model.buffers[entry.buffer].data.tobytes() for entry in model.metadata}
    assert retained == {b"TFLITE_METADATA": b"content\0of TFLITE_METADATA"}
    assert "OfflineMemoryAllocation" in process.stdout + process.stderr
    assert model.description == b"a description"
    assert zipfile.ZipFile(io.BytesIO(result.read_bytes())).read("labels.txt") == b"cat\ndog\n"


def test_custom_operator_is_kept_while_rest_is_optimized(tmp_path):
    graph = File().main
    double_negation = graph.add_op("NEG", [graph.add_op("NEG", [f32(3)], f32(3))], f32(3))
    file = graph.set_outputs(
        graph.add_op("CUSTOM", [double_negation], Spec((7,), np.int8, 0.5, 3), custom="Mine")
    )
    graph.table.operators[-1].customOptions = [1, 2, 3]
    source, result = file.save(tmp_path), tmp_path / "result.tflite"
    run_netfold(source, result)
    model = unpack_model(result)
    (operator,) = model.subgraphs[0].operators
    assert model.operatorCodes[operator.opcodeIndex].customCode == b"Mine"
    assert list(operator.customOptions) == [1, 2, 3]
    assert model.subgraphs[0].tensors[operator.outputs[0]].quantization.zeroPoint == [3]
    assert "Mine" in run_netfold(source, tmp_path / "result.onnx", status=1).stderr


def test_strings_pass_through(tmp_path):
    graph = File().main
    strings = np.frombuffer(make_ints(2, 16, 18, 21).tobytes() + b"noyes", np.uint8)
    table = graph.add_tensor(Spec((2,), data=strings))
    result = graph.add_op("GATHER", [table, Spec((3,), np.int32)], f32(3), make_options("Gather"))
    for index in (table, result):
        graph.table.tensors[index].type = schema.TensorType.STRING
    convert_file(tmp_path, graph.set_outputs(result), "tflite", feed={"t0_1": make_ints(1, 0, 1)})


@pytest.mark.parametrize(
    ("case", "version"),
    [
        (("TRANSPOSE", [f32(2, 3, 4), make_ints(2, 1, 0)], f32(4, 3, 2)), 1),
        (("TRANSPOSE", [f32(2, 3, 4, 5, 6), make_ints(4, 3, 2, 1, 0)], f32(6, 5, 4, 3, 2)), 4),
        (("ADD", [Spec((3,), np.int8, 0.1)] * 2, Spec((3,), np.int8, 0.2)), 2),
    ],
)
def test_operator_versions_match_operands(tmp_path, case, version):
    path = convert_file(tmp_path, build_single_op_file(*case), "tflite").path
    assert [code.version for code in unpack_model(path).operatorCodes] == [version]


def test_weights_above_2_gb_are_stored_after_flatbuffer(tmp_path):
    rows, row = 1 << 21 | 5, make_weights(256)
    file = build_single_op_file(
        "GATHER", [Spec((rows, 256), data=row), Spec((1,), np.int32)], f32(1, 256)
    )
    buffer = file.model.buffers[1]
    buffer.data, buffer.offset, buffer.size = None, 4096, rows * row.nbytes
    source, result = file.save(tmp_path), tmp_path / "result.tflite"
    with source.open("r+b") as sparse:
        for row_index in (0, rows - 1):
            sparse.seek(buffer.offset + row_index * row.nbytes)
            sparse.write(row.tobytes())
    try:
        run_netfold(source, result)
        with (
            result.open("rb") as stream,
            mmap.mmap(stream.fileno(), 4096, prot=mmap.PROT_READ) as m,
        ):
            assert schema.Model.GetRootAs(m[:]).Buffers(1).Offset() % 16 == 0
        assert_same_outputs({"t0_2": row[None]}, run_model(result, {"t0_1": make_ints(rows - 1)}))
    finally:
        result.unlink(missing_ok=True)


def build_small_model():
    graph = File().main
    x = Spec((1, 4, 4, 2), np.int8, 0.1)
    w, bias = (
        make_quantized_constant(np.ones((2, 1, 1, 2), np.int8), [0.1, 0.2]),
        make_quantized_constant(make_ints(1, 2), [0.01, 0.02]),
    )
    y = graph.add_op("CONV_2D", [x, w, bias], x, make_options("Conv2D", strideH=1, strideW=1))
    return graph.set_outputs(graph.add_op("RESHAPE", [y, make_ints(-1)], Spec((32,), np.int8, 0.1)))


def corrupt_tensor(index, **fields):
    return lambda model: vars(model.subgraphs[0].tensors[index]).update(fields)


def corrupt_operator(index, **fields):
    return lambda model: vars(model.subgraphs[0].operators[index]).update(fields)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (corrupt_tensor(1, buffer=99), "buffer 99"),
        (corrupt_tensor(1, shape=[2, 3, 3, 2]), "too short"),
        (corrupt_tensor(1, shape=[1, 1, 2, 2]), "scales do not match"),
        (corrupt_tensor(0, shape=[1, -4, 4, 2]), "negative"),
        (corrupt_operator(0, inputs=[0, 77, 2]), "tensor 77"),
        (corrupt_operator(0, inputs=[0]), "operand 2 is missing"),
        (corrupt_operator(0, opcodeIndex=9), "operator code 9"),
        (corrupt_operator(1, outputs=[3]), "given a value twice"),
        (corrupt_operator(0, builtinOptions=make_options("Conv2D")), "stride"),
        (lambda model: vars(model.operatorCodes[0]).update(builtinCode=999), "999 is unknown"),
        (lambda model: model.subgraphs.clear(), "no subgraph"),
    ],
)
def test_corrupt_file_gets_one_message(tmp_path, corrupt, message):
    file, result = build_small_model(), tmp_path / "result.tflite"
    corrupt(file.model)
    result.write_bytes(b"as it was")
    (line,) = run_netfold(file.save(tmp_path), result, status=1).stderr.splitlines()
    assert "source.tflite" in line
    assert message in line
    assert result.read_bytes() == b"as it was"


def test_truncated_file_is_rejected(tmp_path):
    content, source = build_small_model().serialize(), tmp_path / "source.tflite"
    for size in range(9, len(content) - 8, 37):
        source.write_bytes(content[:size])
        assert "truncated" in run_netfold(source, tmp_path / "result.onnx", status=1).stderr


def test_channels_first_permutes_default_shape(tmp_path):
    file = build_single_op_file("ABS", [f32(2, 5, 6, 3)], f32(2, 5, 6, 3))
    for tensor in file.main.table.tensors:
        tensor.shapeSignature = [-1, -1, -1, 3]
    result, name = tmp_path / "result.tflite", file.main.table.tensors[0].name
    run_netfold(file.save(tmp_path), result, "--channels-first", name)
    graph = unpack_model(result).subgraphs[0]
    moved = graph.tensors[graph.inputs[0]]
    assert (list(moved.shape), list(moved.shapeSignature)) == ([2, 3, 5, 6], [-1, 3, -1, -1])


def test_channels_first_moves_quantized_axis(tmp_path):
    x = Spec((1, 2, 4, 3), np.int8, [0.1, 0.2, 0.4], [0, 0, 0], axis=3)
    file = build_single_op_file("DEQUANTIZE", [x], f32(*x.shape))
    source, result, feed = file.save(tmp_path), tmp_path / "result.tflite", file.make_feed()
    run_netfold(source, result, "--channels-first", *feed)
    moved = {name: np.moveaxis(value, 3, 1).copy() for name, value in feed.items()}
    assert_same_outputs(run_model(source, feed), run_model(result, moved))
