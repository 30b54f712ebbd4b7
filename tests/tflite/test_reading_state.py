"""Subgraphs, recurrent layers, and sparse or float16 weights."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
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
)

TANH, RELU = 4, 1
COUNT, FLAG = Spec((), np.int32), Spec((), bool)


def build_counting_loop():
    file = File()
    condition, step = Subgraph(file), Subgraph(file)
    count = condition.add_input(COUNT)
    condition.add_input(f32(-1, 3))
    condition.set_outputs(condition.add_op("LESS", [count, np.int32(4)], FLAG))
    count, rows = step.add_op("ADD", [COUNT, np.int32(1)], COUNT), step.add_input(f32(-1, 3))
    extended_rows = step.add_op(
        "CONCATENATION", [rows, step.add_op("SIN", [rows], f32(-1, 3))], f32(-1, 3)
    )
    step.set_outputs(count, extended_rows)
    table = make_options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    return file.main.set_outputs(
        *file.main.add_op("WHILE", [COUNT, f32(2, 3)], [COUNT, f32(-1, 3)], table)
    )


@pytest.mark.parametrize("to", ["onnx", "tflite"])
@pytest.mark.parametrize("start", [1, 7])
def test_while_matches_litert(tmp_path, to, start):
    feed = {"t0_0": np.asarray(start, np.int32), "t0_1": make_weights(2, 3)}
    convert_file(tmp_path, build_counting_loop(), to, feed=feed)


def build_if(condition):
    file = File()
    for name in ("SIN", "COS"):
        branch = Subgraph(file)
        branch.set_outputs(branch.add_op(name, [f32(3)], f32(3)))
    table = make_options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    return file.main.set_outputs(file.main.add_op("IF", [condition, f32(3)], f32(3), table))


@pytest.mark.parametrize("to", ["onnx", "tflite"])
@pytest.mark.parametrize("condition", [False, True])
def test_if_matches_litert(tmp_path, to, condition):
    feed = {"t0_0": np.asarray(condition), "t0_1": make_weights(3)}
    convert_file(tmp_path, build_if(FLAG), to, feed=feed)
    assert convert_file(tmp_path, build_if(np.asarray(condition)), to).ops.total() == 1


def test_composite_uses_its_decomposition(tmp_path):
    file = File()
    inner = Subgraph(file)
    inner.set_outputs(inner.add_op("MUL", [f32(3), make_weights(3)], f32(3)))
    table = make_options("StableHLOComposite", name="scale", decompositionSubgraphIndex=1)
    table.compositeAttributes = np.zeros(3, np.uint8)
    file.main.set_outputs(file.main.add_op("STABLEHLO_COMPOSITE", [f32(3)], f32(3), table))
    assert convert_file(tmp_path, file, "onnx").ops == {"Mul": 1}
    assert convert_file(tmp_path, file, "tflite").ops["STABLEHLO_COMPOSITE"] == 1


FEATURES, UNITS, BATCH, STEPS = 3, 4, 2, 5


def make_state_spec(width):
    return Spec((BATCH, width), variable=True)


def make_lstm_weights(seed, coupled=False, peepholes=False, projection=0):
    def make_gate_weights(*shape, first):
        return [
            None if coupled and not i else make_weights(*shape, seed=first + i) for i in range(4)
        ]

    peephole_weights = make_gate_weights(UNITS, first=seed + 8)[:3] if peepholes else [None] * 3
    last = [make_weights(projection, UNITS), make_weights(projection)] if projection else [None] * 2
    of_state = make_gate_weights(UNITS, projection or UNITS, first=seed + 4)
    return (
        make_gate_weights(UNITS, FEATURES, first=seed)
        + of_state
        + peephole_weights
        + make_gate_weights(UNITS, first=seed)
        + last
    )


def make_sequence_spec(time_major, width):
    return f32(STEPS, BATCH, width) if time_major else f32(BATCH, STEPS, width)


def build_lstm(time_major=False, activation=TANH, clip=0.0, norms=False, **kind):
    width = kind.get("projection") or UNITS
    scales = [make_weights(UNITS, seed=20 + i) if norms else None for i in range(4)]
    operands = [make_sequence_spec(time_major, FEATURES), *make_lstm_weights(0, **kind)]
    operands += [make_state_spec(width), make_state_spec(UNITS), *scales]
    table = make_options(
        "UnidirectionalSequenceLSTM",
        fusedActivationFunction=activation,
        cellClip=clip,
        projClip=clip,
        timeMajor=time_major,
    )
    name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    return build_single_op_file(name, operands, make_sequence_spec(time_major, width), table)


def build_bidirectional_lstm(merges, clip=0.0):
    operands = [make_sequence_spec(True, FEATURES), *make_lstm_weights(0), *make_lstm_weights(30)]
    operands += [make_state_spec(UNITS)] * 4 + [None] * 9
    results = (
        [make_sequence_spec(True, 2 * UNITS)] if merges else [make_sequence_spec(True, UNITS)] * 2
    )
    table = make_options(
        "BidirectionalSequenceLSTM",
        fusedActivationFunction=TANH,
        mergeOutputs=merges,
        cellClip=clip,
    )
    return build_single_op_file("BIDIRECTIONAL_SEQUENCE_LSTM", operands, results, table)


def build_rnn(activation, directions=1):
    operands = [make_sequence_spec(False, FEATURES)]
    for seed in range(directions):
        operands += [make_weights(UNITS, *shape, seed=seed) for shape in ([FEATURES], [UNITS], [])]
        operands.append(make_state_spec(UNITS))
    results = [make_sequence_spec(False, UNITS)] * directions
    if directions == 1:
        table = make_options("SequenceRNN", fusedActivationFunction=activation)
        return build_single_op_file("UNIDIRECTIONAL_SEQUENCE_RNN", operands, results, table)
    table = make_options("BidirectionalSequenceRNN", fusedActivationFunction=activation)
    return build_single_op_file("BIDIRECTIONAL_SEQUENCE_RNN", operands + [None] * 3, results, table)


@pytest.mark.parametrize(
    ("file", "operator"),
    [
        (build_lstm(), "LSTM"),
        (build_lstm(time_major=True, clip=10.0), "LSTM"),
        (build_lstm(clip=0.3), "Loop"),
        (build_lstm(activation=RELU), "Loop"),
        (build_lstm(coupled=True, peepholes=True), "Loop"),
        (build_lstm(peepholes=True, projection=2, clip=0.5, norms=True), "Loop"),
        (build_bidirectional_lstm(merges=True), "LSTM"),
        (build_bidirectional_lstm(merges=False, clip=0.3), "Loop"),
        (build_rnn(TANH), "RNN"),
        (build_rnn(RELU), "Loop"),
        (build_rnn(TANH, directions=2), "RNN"),
    ],
)
def test_recurrent_layer(tmp_path, file, operator):
    assert operator in convert_file(tmp_path, file, "onnx").ops
    assert convert_file(tmp_path, file, "tflite").ops.total() == 1


def test_integer_lstm(tmp_path):
    def quantize_array(array, scale, dtype):
        return make_quantized_constant(np.rint(array / scale).astype(dtype), scale)

    step, float_weights = 1 / 127, make_lstm_weights(0)
    x, y = Spec((BATCH, STEPS, FEATURES), np.int8, 0.02), Spec((BATCH, STEPS, UNITS), np.int8, step)
    operands = [x, *(quantize_array(w, step, np.int8) for w in float_weights[:8]), None, None, None]
    operands += [
        *(quantize_array(bias, step * x.scale, np.int32) for bias in float_weights[11:15]),
        None,
        None,
    ]
    operands += [Spec((BATCH, UNITS), np.int8, step, variable=True)]
    operands += [Spec((BATCH, UNITS), np.int16, 2**-11, variable=True), *[None] * 4]
    table = make_options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    file = build_single_op_file("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, y, table)
    inner = [file.main.add_tensor(Spec((0,), np.int8, step)) for _ in range(5)]
    file.main.table.operators[0].intermediates = inner
    convert_file(tmp_path, file, "tflite", steps=0)
    convert_file(tmp_path, file, "onnx", steps=2)


def test_quantization_preserves_loops_and_stateful_ops(tmp_path):
    for name, file in (
        ("WHILE", build_counting_loop()),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", build_lstm()),
    ):
        feed, flags = file.make_feed(), ["--quantize", "int8"]
        for port, tensor in feed.items():
            np.save(tmp_path / f"{port}.npy", tensor)
            flags += ["--calibrate", f"{port}={tmp_path / port}.npy"]
        assert convert_file(tmp_path, file, "tflite", *flags, feed=feed).ops[name] == 1


def test_loss_of_state_between_runs_is_reported(tmp_path):
    process = run_netfold(build_lstm().save(tmp_path), tmp_path / "result.onnx")
    assert "start each run from zeros" in process.stdout + process.stderr


def test_variables_keep_their_content_between_runs(tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    graph = File().main
    handle = graph.add_op("VAR_HANDLE", [], f32(), make_options("VarHandle", sharedName="total"))
    graph.table.tensors[handle].type = schema.TensorType.RESOURCE
    start = Subgraph(graph.file)
    init_handle = start.add_op(
        "VAR_HANDLE", [], f32(), make_options("VarHandle", sharedName="total")
    )
    start.table.tensors[init_handle].type = schema.TensorType.RESOURCE
    start.add_op("ASSIGN_VARIABLE", [init_handle, np.zeros(2, np.float32)], [])
    graph.add_op("CALL_ONCE", [], [], make_options("CallOnce", initSubgraphIndex=1))
    total = graph.add_op("ADD", [graph.add_op("READ_VARIABLE", [handle], f32(2)), f32(2)], f32(2))
    graph.add_op("ASSIGN_VARIABLE", [handle, total], [])
    file = graph.set_outputs(graph.add_op("READ_VARIABLE", [handle], f32(2)))

    runner = Interpreter(str(convert_file(tmp_path, file, "tflite").path)).get_signature_runner()
    (name,) = file.make_feed()
    totals = [next(iter(runner(**{name: np.ones(2, np.float32)}).values()))[0] for _ in range(3)]
    assert totals == [1, 2, 3]
    process = run_netfold(file.save(tmp_path), tmp_path / "result.onnx", status=1)
    assert "READ_VARIABLE" in process.stderr


def make_sparse_dimension(size=0, segments=None, indices=None):
    level = schema.DimensionMetadataT()
    level.format, level.denseSize = segments is not None, size
    for field, numbers in (("arraySegments", segments), ("arrayIndices", indices)):
        if numbers is not None:
            vector = schema.Uint8VectorT()
            vector.values = numbers
            setattr(level, field, vector)
            setattr(level, f"{field}Type", schema.SparseIndexVector.Uint8Vector)
    return level


def build_sparse_weights(indices=(0, 2, 1)):
    """Builds a 4 x 6 matrix of 2 x 2 blocks, three of which are stored."""
    sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2, 3], [0, 1]
    blocks = make_sparse_dimension(segments=[0, 2, 3], indices=list(indices))
    sparsity.dimMetadata = [
        make_sparse_dimension(2),
        blocks,
        make_sparse_dimension(2),
        make_sparse_dimension(2),
    ]
    graph = File().main
    dense = graph.add_op(
        "DENSIFY", [Spec((4, 6), data=make_weights(12), sparsity=sparsity)], f32(4, 6)
    )
    return graph.set_outputs(graph.add_op("ADD", [f32(4, 6), dense], f32(4, 6)))


def test_sparse_weights(tmp_path):
    assert convert_file(tmp_path, build_sparse_weights(), "onnx").ops == {"Add": 1}
    assert convert_file(tmp_path, build_sparse_weights(), "tflite").ops["DENSIFY"] == 1
    corrupt = build_sparse_weights((0, 3, 1)).save(tmp_path)
    assert "sparse tensor is damaged" in run_netfold(corrupt, tmp_path / "x.onnx", status=1).stderr


def test_float16_weights(tmp_path):
    graph = File().main
    wide = graph.add_op("DEQUANTIZE", [make_weights(40, 50).astype(np.float16)], f32(40, 50))
    table = make_options("FullyConnected")
    file = graph.set_outputs(
        graph.add_op("FULLY_CONNECTED", [f32(1, 50), wide, None], f32(1, 40), table)
    )
    assert convert_file(tmp_path, file, "tflite").ops["DEQUANTIZE"] == 1
    assert "Cast" not in convert_file(tmp_path, file, "onnx").ops
    assert "Cast" in convert_file(tmp_path, file, "onnx", "--disable", "widen-half-weights").ops


def test_static_input_shape_can_be_overridden(tmp_path):
    graph = File().main
    rows = graph.add_op("MATRIX_DIAG", [f32(2, 3)], f32(2, 3, 3))
    file = graph.set_outputs(graph.add_op("RESHAPE", [rows, make_ints(-1, 9)], f32(2, 9)))
    result = tmp_path / "result.tflite"
    run_netfold(file.save(tmp_path), result, "--input-shape", "t0_0:5,3")
    x = make_weights(5, 3)
    expected = np.stack([np.diag(row).ravel() for row in x])
    assert_same_outputs({"t0_3": expected}, run_model(result, {"t0_0": x}))
