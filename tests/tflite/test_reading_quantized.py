"""Quantized TFLite stays quantized in TFLite, and uses ONNX Runtime's integer kernels in ONNX."""

import numpy as np
import onnxruntime as ort
import pytest
from ai_edge_litert import schema_py_generated as schema
from models import count_operators, make_weights
from tflite_files import (
    SAME,
    File,
    Spec,
    build_single_op_file,
    convert_file,
    f32,
    make_ints,
    make_options,
    make_quantized_constant,
    unpack_model,
)

NONE, RELU, RELU6 = 0, 1, 3
SHAPE = (1, 5, 6, 4)


def make_levels(dtype, *shape):
    return (make_weights(*shape) * 127 + (128 if dtype == np.uint8 else 0)).astype(dtype)


def make_spec(dtype, shape=SHAPE, scale=0.05, zero=-7):
    if dtype == np.int16:
        return Spec(shape, dtype, scale / 256)
    return Spec(shape, dtype, scale, zero + (128 if dtype == np.uint8 else 0))


def make_parameters(dtype, x, shape, axis):
    """Returns weights and a bias, as the TFLite converter quantizes them for `dtype`."""
    count = shape[axis]
    if dtype == np.uint8:
        w = make_quantized_constant(make_levels(dtype, *shape), 0.002, 120)
    else:
        w = make_quantized_constant(
            make_levels(np.int8, *shape), make_weights(count, low=0.001, high=0.003), axis=axis
        )
    bias_type = np.int64 if dtype == np.int16 else np.int32
    return w, make_quantized_constant(
        (make_weights(count) * 3000).astype(bias_type), np.float32(x.scale) * w.scale
    )


def make_conv_options(activation=NONE, kind="Conv2D", **fields):
    return make_options(
        kind, padding=SAME, strideH=1, strideW=1, fusedActivationFunction=activation, **fields
    )


def iterate_cases(dtype):
    x, y = make_spec(dtype), make_spec(dtype, scale=0.08, zero=11)
    unit = (
        Spec(SHAPE, dtype, 1 / 32768)
        if dtype == np.int16
        else make_spec(dtype, SHAPE, 1 / 256, -128)
    )
    pool = make_options("Pool2D", padding=SAME, strideH=1, strideW=1, filterHeight=2, filterWidth=3)
    depthwise = make_conv_options(RELU6, "DepthwiseConv2D", depthMultiplier=1)
    w, bias = make_parameters(dtype, x, (4, 3, 3, 4), 0)
    yield "CONV_2D", [x, w, bias], y, make_conv_options(RELU)
    yield "DEPTHWISE_CONV_2D", [x, *make_parameters(dtype, x, (1, 3, 3, 4), 3)], y, depthwise
    yield (
        "TRANSPOSE_CONV",
        [make_ints(*SHAPE), w, x, bias],
        y,
        make_conv_options(kind="TransposeConv"),
    )
    rows = make_spec(dtype, (5, 3), 0.08)
    yield (
        "FULLY_CONNECTED",
        [x, *make_parameters(dtype, x, (3, 24), 0)],
        rows,
        make_options("FullyConnected"),
    )
    yield "ADD", [x, y], y, make_options("Add", fusedActivationFunction=RELU, potScaleInt16=False)
    yield "SUB", [x, y], y, make_options("Sub", potScaleInt16=False)
    yield "MUL", [x, y], make_spec(dtype, scale=0.3), make_options("Mul")
    yield "MAXIMUM", [x, x], x
    yield "LESS", [x, x], Spec(SHAPE, bool)
    yield "LOGISTIC", [x], unit
    yield "RELU", [x], y
    yield "MAX_POOL_2D", [x], x, pool
    yield "AVERAGE_POOL_2D", [x], x, pool
    yield "MEAN", [x, make_ints(1, 2)], make_spec(dtype, (1, 4), 0.02), make_options("Reducer")
    yield "PAD", [x, make_ints([0, 0], [1, 0], [0, 2], [0, 0])], make_spec(dtype, (1, 6, 8, 4))
    yield "TRANSPOSE", [x, make_ints(0, 3, 1, 2)], make_spec(dtype, (1, 4, 5, 6))
    yield "RESIZE_NEAREST_NEIGHBOR", [x, make_ints(10, 12)], make_spec(dtype, (1, 10, 12, 4))
    yield "CONCATENATION", [x, y if dtype == np.uint8 else x], make_spec(dtype, (2, 5, 6, 4))
    yield "QUANTIZE", [x], make_spec(np.int8, scale=0.07)
    yield "QUANTIZE", [f32(*SHAPE)], x
    yield "DEQUANTIZE", [x], f32(*SHAPE)
    if dtype != np.int16:
        yield "SOFTMAX", [x], unit, make_options("Softmax", beta=0.5)
        yield (
            "ARG_MAX",
            [x, make_ints(3)],
            Spec(SHAPE[:3], np.int32),
            make_options("ArgMax", outputType=2),
        )


CASES = [
    pytest.param(case, id=f"{case[0]}-{dtype.__name__}")
    for dtype in (np.int8, np.uint8, np.int16)
    for case in iterate_cases(dtype)
]


@pytest.mark.parametrize("case", CASES)
def test_quantized_operator_matches_litert(tmp_path, case):
    file = build_single_op_file(*case)
    assert convert_file(tmp_path, file, "tflite", steps=0).ops == {case[0]: 1}
    # LiteRT's 16-bit sigmoid interpolates a table.
    coarse = case[0] == "LOGISTIC" and case[2].dtype == np.int16
    convert_file(tmp_path, file, "onnx", steps=4 if coarse else 1)


def build_residual_network(dtype):
    graph = File().main
    x, wide = make_spec(dtype), make_spec(dtype, scale=0.1)
    first = graph.add_op(
        "CONV_2D", [x, *make_parameters(dtype, x, (4, 3, 3, 4), 0)], x, make_conv_options(RELU)
    )
    padded = graph.add_op(
        "PAD", [first, make_ints([0, 0], [1, 1], [1, 1], [0, 0])], make_spec(dtype, (1, 7, 8, 4))
    )
    valid = make_options("Conv2D", padding=1, strideH=1, strideW=1)
    second = graph.add_op(
        "CONV_2D", [padded, *make_parameters(dtype, x, (4, 3, 3, 4), 0)], x, valid
    )
    total = graph.add_op("ADD", [first, second], wide, make_options("Add"))
    dense = [total, *make_parameters(dtype, wide, (3, 120), 0)]
    result = make_spec(dtype, (1, 3), 0.2)
    return graph.set_outputs(
        graph.add_op("FULLY_CONNECTED", dense, result, make_options("FullyConnected"))
    )


def count_ort_optimized_ops(path):
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(path.with_name("fused.onnx"))
    ort.InferenceSession(path, settings)
    return count_operators(path.with_name("fused.onnx"))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_onnx_runtime_uses_integer_kernels(tmp_path, dtype):
    result = convert_file(tmp_path, build_residual_network(dtype), "onnx", steps=1)
    assert "Pad" not in result.ops
    fused = count_ort_optimized_ops(result.path)
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (2, 1, 1)


def test_single_conv_uses_integer_kernel(tmp_path):
    x = make_spec(np.int8)
    operands = [x, *make_parameters(np.int8, x, (4, 3, 3, 4), 0)]
    file = build_single_op_file("CONV_2D", operands, x, make_conv_options())
    result = convert_file(tmp_path, file, "onnx", steps=1)
    assert count_ort_optimized_ops(result.path)["QLinearConv"] == 1


@pytest.mark.parametrize(("max_bias", "integer_biases"), [(2**21, 0), (2**31 - 2**20, 1)])
def test_bias_is_stored_as_floats_if_integers_are_recoverable(tmp_path, max_bias, integer_biases):
    x = make_spec(np.uint8)
    w, bias = make_parameters(np.uint8, x, (4, 3, 3, 4), 0)
    bias = make_quantized_constant(np.array([max_bias, -max_bias, 7, 0], np.int32), bias.scale)
    file = build_single_op_file("CONV_2D", [x, w, bias], x, make_conv_options())
    result = convert_file(tmp_path, file, "onnx", steps=1)
    assert result.ops["DequantizeLinear"] == 2 + integer_biases
    assert count_ort_optimized_ops(result.path)["QLinearConv"] == 1


def test_other_kernels_keep_port_types(tmp_path):
    x = make_spec(np.int8)
    file = build_single_op_file("LOGISTIC", [x], make_spec(np.int8, SHAPE, 1 / 256, -128))
    assert convert_file(tmp_path, file, "onnx", steps=1).ops.total() == 3


@pytest.mark.parametrize(
    ("scale", "activation", "add_count"), [(0.13, NONE, 2), (0.1, RELU, 2), (0.1, NONE, 1)]
)
def test_equal_kernels_merge_only_if_their_groups_are_equal(tmp_path, scale, activation, add_count):
    graph = File().main
    operands = [
        graph.add_input(make_spec(np.int8)),
        graph.add_input(make_spec(np.int8, scale=0.07)),
    ]
    one = graph.add_op("ADD", operands, make_spec(np.int8, scale=0.1), make_options("Add"))
    table = make_options("Add", fusedActivationFunction=activation)
    other = graph.add_op("ADD", operands, make_spec(np.int8, scale=scale), table)
    product = graph.add_op("MUL", [one, other], make_spec(np.int8, scale=0.9), make_options("Mul"))
    result = convert_file(tmp_path, graph.set_outputs(product), "tflite", steps=0)
    assert result.ops == {"ADD": add_count, "MUL": 1}


def test_pad_with_nonzero_value_is_not_fused_into_conv(tmp_path):
    graph, x = File().main, make_spec(np.int8)
    operands = [
        x,
        make_ints([0, 0], [1, 0], [0, 0], [0, 0]),
        make_quantized_constant(np.asarray(9, np.int8), 0.05, -7),
    ]
    y = make_spec(np.int8, (1, 6, 6, 4))
    operands = [graph.add_op("PADV2", operands, y), *make_parameters(np.int8, x, (4, 3, 3, 4), 0)]
    file = graph.set_outputs(graph.add_op("CONV_2D", operands, y, make_conv_options()))
    assert "Pad" in convert_file(tmp_path, file, "onnx", steps=1).ops
    assert "PADV2" in convert_file(tmp_path, file, "tflite", steps=0).ops


def test_ports_keep_their_scales(tmp_path):
    file = build_residual_network(np.int8)
    graph = unpack_model(convert_file(tmp_path, file, "tflite", steps=0).path).subgraphs[0]
    ports = [graph.tensors[index].quantization for index in (*graph.inputs, *graph.outputs)]
    actual = [(port.scale[0], port.zeroPoint[0]) for port in ports]
    assert actual == [(np.float32(0.05), -7), (np.float32(0.2), -7)]


@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_weights_stay_integers(tmp_path, asymmetric):
    table = make_options("FullyConnected", asymmetricQuantizeInputs=asymmetric)
    w = make_quantized_constant(make_levels(np.int8, 64, 256), 0.001)
    file = build_single_op_file(
        "FULLY_CONNECTED", [f32(2, 256), w, make_weights(64)], f32(2, 64), table
    )
    converted = convert_file(tmp_path, file, "tflite", steps=0)
    assert (
        unpack_model(converted.path).subgraphs[0].operators[0].builtinOptions.__dict__
        == table.__dict__
    )
    # The kernel rounds its input to 8 bits, and ONNX Runtime does not.
    path = convert_file(tmp_path, file, "onnx", steps=0.06).path
    assert path.stat().st_size < 1.1 * 64 * 256
    assert count_ort_optimized_ops(path) == {"MatMulNBits": 1}


def test_legacy_dynamic_range_weights_are_always_signed(tmp_path):
    w = make_quantized_constant(make_levels(np.int8, 4, 16).view(np.uint8), 0.001)
    file = build_single_op_file(
        "FULLY_CONNECTED", [f32(2, 16), w, None], f32(2, 4), make_options("FullyConnected")
    )
    convert_file(tmp_path, file, "onnx", steps=0.01)


@pytest.mark.parametrize("case", list(iterate_cases(np.int8))[:2], ids=lambda case: case[0])
def test_four_bit_weights(tmp_path, case):
    file = build_single_op_file(*case)
    file.main.table.tensors[1].type = schema.TensorType.INT4
    assert convert_file(tmp_path, file, "tflite", steps=0).ops == {case[0]: 1}
    convert_file(tmp_path, file, "onnx", steps=1)


def test_four_bit_weights_in_blocks(tmp_path):
    graph, nibbles = File().main, make_levels(np.uint8, 8, 32)
    graph.add_tensor(f32(1))  # Unused, so that the other tensors are renumbered.
    scales = graph.add_tensor(make_weights(8, 2, low=0.01, high=0.02).astype(np.float16))
    w = graph.add_tensor(Spec((8, 64), data=nibbles))
    graph.table.tensors[w].type = schema.TensorType.INT4
    graph.table.tensors[w].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales, -1, 32),
    )
    y = graph.add_op(
        "FULLY_CONNECTED",
        [f32(2, 64), w, make_weights(8)],
        f32(2, 8),
        make_options("FullyConnected"),
    )
    convert_file(tmp_path, graph.set_outputs(y), "tflite", steps=0)
    convert_file(tmp_path, graph.file, "onnx", steps=0.03)


def test_quantized_embeddings_are_looked_up_before_they_are_dequantized(tmp_path):
    table = make_quantized_constant(make_levels(np.int8, 3, 4), [0.1, 0.2, 0.3])
    file = build_single_op_file("EMBEDDING_LOOKUP", [Spec((5,), np.int32), table], f32(5, 4))
    assert convert_file(tmp_path, file, "onnx").ops == {"Gather": 2, "DequantizeLinear": 1}


def test_floats_between_explicit_operators_stay_floats(tmp_path):
    graph = File().main
    floats = graph.add_op("DEQUANTIZE", [make_spec(np.int8)], f32(*SHAPE))
    result = graph.add_op(
        "QUANTIZE", [graph.add_op("EXP", [floats], f32(*SHAPE))], make_spec(np.int8)
    )
    conversion = convert_file(tmp_path, graph.set_outputs(result), "tflite", steps=0)
    assert conversion.ops == {"DEQUANTIZE": 1, "EXP": 1, "QUANTIZE": 1}


@pytest.mark.parametrize("axis", [0, 3])
def test_unsigned_weights_keep_their_kernel(tmp_path, axis):
    """Whether XNNPACK runs the operator depends on the axis, and the kernels round differently."""
    x = make_spec(np.uint8, (4, 16, 16, 4))
    w, bias = make_parameters(np.uint8, x, (1, 3, 3, 4), 3)
    w.axis = axis
    table = make_conv_options(kind="DepthwiseConv2D", depthMultiplier=1)
    file = build_single_op_file(
        "DEPTHWISE_CONV_2D", [x, w, bias], make_spec(np.uint8, x.shape, 0.013), table
    )
    convert_file(tmp_path, file, "tflite", steps=0)
