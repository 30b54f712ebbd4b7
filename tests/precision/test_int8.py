"""--quantize int8: which ops are quantized, which must not be, and the resulting error."""

import re

import numpy as np
import onnxruntime as ort
import pytest
from ai_edge_litert.interpreter import Interpreter
from lossy import compute_relative_error, convert_lossy, measure_error
from models import count_operators, make_weights, parse_onnx
from runtimes import run_model
from support import run_netfold

FORMATS = ["onnx", "tflite"]


def draw_samples(*shape, count=16, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)


def quantize_model(directory, model, to, data, *flags):
    """Quantizes `model`. `data` maps each input to its calibration samples."""
    for name, rows in data.items():
        np.save(directory / f"{name}.npy", rows)
        flags += ("--calibrate", f"{name}={directory / name}.npy")
    return convert_lossy(directory, model, to, "--quantize", "int8", *flags)


def build_network():
    """Builds a model with the typical operators of a mobile network."""
    graph = """g (float[1,3,12,10] x) => (float[1,7] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)
        r = Clip(a, zero, six)
        d = Conv<pads=[1,1,1,1], group=8>(r, w2, b1)
        h = HardSwish(d)
        s = Add(h, r)
        g = GlobalAveragePool(s)
        e = Conv(g, w3)
        gate = Sigmoid(e)
        m = Mul(s, gate)
        c = Concat<axis=1>(m, r)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
        q = AveragePool<kernel_shape=[2,2]>(p)
        f = Flatten(q)
        y = Gemm<transB=1>(f, w4, b4)
    }"""
    return parse_onnx(
        graph,
        w1=make_weights(8, 3, 3, 3) / 3,
        b1=make_weights(8),
        w2=make_weights(8, 1, 3, 3) / 2,
        w3=make_weights(8, 8, 1, 1),
        w4=make_weights(7, 320) / 8,
        b4=make_weights(7),
        zero=np.float32(0),
        six=np.float32(6),
    )


IMAGES = draw_samples(1, 3, 12, 10)


@pytest.mark.parametrize("to", FORMATS)
def test_network_is_accurate_and_error_is_reported(tmp_path, to):
    source, result, summary = quantize_model(tmp_path, build_network(), to, {"x": IMAGES})
    measured = measure_error(source, result, [{"x": image} for image in IMAGES[::2]])
    reported = float(re.search(r'"y" is off by ([\d.]+)%', summary)[1]) / 100
    assert measured < 0.04
    assert reported / 2 < measured < reported * 2


def test_tflite_result_has_only_integer_intermediates(tmp_path):
    _, result, _ = quantize_model(tmp_path, build_network(), "tflite", {"x": IMAGES})
    tensors = Interpreter(model_path=str(result)).get_tensor_details()
    assert {t["name"] for t in tensors if t["dtype"] == np.float32} == {"x", "y"}
    assert max(len(t["quantization_parameters"]["scales"]) for t in tensors) == 8


def test_onnx_runtime_uses_integer_kernels(tmp_path):
    _, result, _ = quantize_model(tmp_path, build_network(), "onnx", {"x": IMAGES})
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(result, options)
    fused = count_operators(tmp_path / "fused.onnx")
    assert (fused["QLinearConv"], fused["QGemm"], fused["QLinearAdd"]) == (3, 1, 1)


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_ports_have_reported_scales(tmp_path, to, dtype):
    flags = "--input-type", dtype, "--output-type", dtype
    source, result, summary = quantize_model(tmp_path, build_network(), to, {"x": IMAGES}, *flags)
    matches = re.findall(r"with scale (\S+) and zero point (\S+)", summary)
    (x_scale, x_zero), (y_scale, y_zero) = [(float(s), int(z)) for s, z in matches]
    y = run_model(result, {"x": (np.rint(IMAGES[0] / x_scale) + x_zero).astype(dtype)})["y"]
    assert y.dtype == dtype
    dequantized = (y.astype(np.float32) - y_zero) * np.float32(y_scale)
    assert compute_relative_error(run_model(source, {"x": IMAGES[0]})["y"], dequantized) < 0.04
    if to == "tflite":
        port = Interpreter(model_path=str(result)).get_input_details()[0]
        assert port["quantization"] == (pytest.approx(x_scale), x_zero)


def test_ports_of_quantized_source_become_integers(tmp_path):
    source, result, _ = quantize_model(tmp_path, build_network(), "onnx", {"x": IMAGES})
    micro = tmp_path / "micro.tflite"
    run_netfold(result, micro, "--input-type", "int8", "--output-type", "int8")
    tensors = Interpreter(model_path=str(micro)).get_tensor_details()
    assert all(tensor["dtype"] != np.float32 for tensor in tensors)
    assert '"x" cannot be i8' in run_netfold(source, micro, "--input-type", "int8", status=1).stderr


@pytest.mark.parametrize("to", FORMATS)
def test_mask_works_although_unused_in_calibration(tmp_path, to):
    graph = """g (float[1,6,32] x, int32[1,1,6] mask) => (float[1,6,32] y) {
        q = MatMul(x, w)
        k = Transpose<perm=[0,2,1]>(x)
        scores = MatMul(q, k)
        keep = Cast<to=1>(mask)
        drop = Sub(one, keep)
        penalty = Mul(drop, huge)
        masked = Add(scores, penalty)
        p = Softmax(masked)
        y = MatMul(p, x)
    }"""
    model = parse_onnx(graph, w=make_weights(32, 32) / 16, one=np.float32(1), huge=np.float32(-1e9))
    x = draw_samples(1, 6, 32)
    data = {"x": x, "mask": np.ones((16, 1, 1, 6), np.int32)}
    source, result, _ = quantize_model(tmp_path, model, to, data)
    mask = np.array([[[1, 1, 1, 0, 0, 0]]], np.int32)
    assert measure_error(source, result, [{"x": x[0], "mask": mask}]) < 0.05


@pytest.mark.parametrize("to", FORMATS)
def test_small_log_operands_are_not_quantized(tmp_path, to):
    graph = """g (float[4,32] x) => (float[4,16] y) {
        bands = MatMul(x, filters)
        floored = Add(bands, tiny)
        level = Log(floored)
        y = MatMul(level, w)
    }"""
    filters = make_weights(32, 24, low=0)
    model = parse_onnx(graph, filters=filters, tiny=np.float32(1e-6), w=make_weights(24, 16))
    x = np.abs(draw_samples(4, 32)) * np.array([1, 1e-2, 1e-3, 1e-4], np.float32)[:, None]
    source, result, _ = quantize_model(tmp_path, model, to, {"x": x})
    assert measure_error(source, result, [{"x": x[0]}]) < 0.05


@pytest.mark.parametrize("to", FORMATS)
def test_scores_do_not_share_scale_with_boxes(tmp_path, to):
    graph = """g (float[20,32] x) => (float[20,48] y) {
        boxes = MatMul(x, wide)
        logits = MatMul(x, w)
        scores = Sigmoid(logits)
        y = Concat<axis=1>(boxes, scores)
    }"""
    model = parse_onnx(graph, wide=make_weights(32, 24) * 100, w=make_weights(32, 24, seed=1) / 4)
    x = draw_samples(20, 32)
    source, result, _ = quantize_model(tmp_path, model, to, {"x": x})
    assert measure_error(source, result, [{"x": x[0]}], axis=0) < 0.05


@pytest.mark.parametrize("to", FORMATS)
def test_small_scores_keep_precision(tmp_path, to):
    graph = "g (float[8,32] x) => (float[8,24] y) { z = Gemm(x, w, b) \n y = Sigmoid(z) }"
    model = parse_onnx(graph, w=make_weights(32, 24) / 8, b=np.full(24, -5, np.float32))
    x = draw_samples(8, 32)
    source, result, _ = quantize_model(tmp_path, model, to, {"x": x})
    assert measure_error(source, result, [{"x": x[0]}]) < 0.02


@pytest.mark.parametrize("to", FORMATS)
def test_near_zero_channel_keeps_bias(tmp_path, to):
    w = make_weights(32, 24)
    w[:, 5] = 1e-12
    graph = "g (float[8,32] x) => (float[8,24] y) { y = Gemm(x, w, b) }"
    model = parse_onnx(graph, w=w, b=np.full(24, 9, np.float32))
    x = draw_samples(8, 32)
    source, result, _ = quantize_model(tmp_path, model, to, {"x": x})
    assert measure_error(source, result, [{"x": x[0]}], axis=0) < 0.02


def test_bias_corrects_mean_rounding_error(tmp_path):
    """Every small weight rounds to zero, and the inputs are far from zero on average."""
    w = np.full((256, 8), 0.003, np.float32)
    w[0] = 1
    graph = "g (float[8,256] x) => (float[8,8] y) { y = Gemm(x, w, b) }"
    model = parse_onnx(graph, w=w, b=make_weights(8))
    x = 1 + draw_samples(8, 256) / 8
    source, result, _ = quantize_model(tmp_path, model, "tflite", {"x": x})
    assert measure_error(source, result, [{"x": x[0]}]) < 0.02


def test_non_finite_sample_error_names_input(tmp_path):
    images = IMAGES.copy()
    images[3, 0, 1, 2, 3] = np.nan
    np.save(tmp_path / "bad.npy", images)
    source, result, _ = convert_lossy(tmp_path, build_network(), "onnx")
    flags = "--quantize", "int8", "--calibrate", tmp_path / "bad.npy"
    assert '"x" is not finite' in run_netfold(source, result, *flags, status=1).stderr


def test_cubic_resize_may_exceed_operand_range(tmp_path):
    graph = """g (float[1,4,3,3] x) => (float[1,4,6,6] y) {
        a = Conv(x, w)
        b = Resize<mode="cubic">(a, , scales)
        y = Conv(b, w)
    }"""
    model = parse_onnx(graph, w=make_weights(4, 4, 1, 1), scales=np.float32([1, 1, 2, 2]))
    x = draw_samples(1, 4, 3, 3, count=1)
    source, result, _ = quantize_model(tmp_path, model, "onnx", {"x": x})
    assert measure_error(source, result, [{"x": x[0]}]) < 0.02
