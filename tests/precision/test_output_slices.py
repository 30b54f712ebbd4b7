"""A per-tensor scale must not erase a slice of an output, such as scores next to boxes."""

import re

import numpy as np
import onnx
import pytest
from lossy import compute_relative_error
from models import make_weights, parse_onnx
from runtimes import run_model
from support import run_netfold

pytestmark = pytest.mark.parametrize("to", ["onnx", "tflite"])

SAMPLES = np.random.default_rng(0).normal(size=(8, 1, 8, 16)).astype(np.float32)
CHANNEL_GAINS = np.array([300, 300, 300, 300, 1, 1, 1, 1], np.float32)


def build_detector(size=640):
    graph = """g (float[1,8,16] x) => (float[1,16,8] y) {
        b = Conv(x, w) u = Sigmoid(b) boxes = Mul(u, size)
        c = Conv(x, v) scores = Sigmoid(c)
        joined = Concat<axis=1>(boxes, scores)
        y = Transpose<perm=[0,2,1]>(joined) }"""
    return parse_onnx(
        graph, w=make_weights(4, 8, 1), v=make_weights(4, 8, 1, seed=1), size=np.float32(size)
    )


def build_layer(outputs="float[1,16,8] y", tail="y = Transpose<perm=[0,2,1]>(c)", **constants):
    """Builds a convolution whose first four channels are 300 times as large as the others."""
    graph = f"g (float[1,8,16] x) => ({outputs}) {{ c = Conv(x, w) {tail} }}"
    return parse_onnx(graph, w=make_weights(8, 8, 1) * CHANNEL_GAINS[:, None, None], **constants)


def quantize_model(directory, model, to, *flags, status=0):
    onnx.save(model, directory / "source.onnx")
    np.save(directory / "x.npy", SAMPLES)
    flags += "--quantize", "int8", "--calibrate", directory / "x.npy"
    return run_netfold(directory / "source.onnx", directory / f"result.{to}", *flags, status=status)


def run_dequantized(directory, to, summary):
    """Returns the result's outputs for the first sample, dequantized with the scales in
    `summary`."""
    outputs = run_model(directory / f"result.{to}", {"x": SAMPLES[0]})
    pattern = r'output "(\w+)" is \w+, with scale (\S+) and zero point (\S+)'
    for name, scale, zero_point in re.findall(pattern, summary):
        outputs[name] = (outputs[name].astype(np.float32) - int(zero_point)) * np.float32(scale)
    return outputs


def run_source(directory):
    return run_model(directory / "source.onnx", {"x": SAMPLES[0]})


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_erased_scores_are_an_error_even_with_quiet(tmp_path, to, dtype):
    flags = "--output-type", dtype, "--quiet"
    message = quantize_model(tmp_path, build_detector(), to, *flags, status=1).stderr
    assert 'output "y"' in message and "erases a slice" in message
    assert "--outputs boxes,scores " in message and "--output-type int16" in message
    assert not (tmp_path / f"result.{to}").exists()


def test_separate_outputs_keep_the_scores(tmp_path, to):
    flags = "--output-type", "int8", "--outputs", "boxes,scores"
    summary = quantize_model(tmp_path, build_detector(), to, *flags).stdout
    actual, expected = run_dequantized(tmp_path, to, summary), run_source(tmp_path)["y"]
    joined = np.concatenate([actual["boxes"], actual["scores"]], 1).transpose(0, 2, 1)
    assert compute_relative_error(expected, joined, axis=1) < 0.03


@pytest.mark.parametrize("build", [build_detector, build_layer])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_wider_outputs_keep_every_channel(tmp_path, to, dtype, build):
    summary = quantize_model(tmp_path, build(), to, "--output-type", dtype, "--verify").stdout
    assert run_model(tmp_path / f"result.{to}", {"x": SAMPLES[0]})["y"].dtype == dtype
    actual = run_dequantized(tmp_path, to, summary)["y"]
    assert compute_relative_error(run_source(tmp_path)["y"], actual, axis=1) < 0.05


def test_error_suggests_only_options_that_work(tmp_path, to):
    message = quantize_model(tmp_path, build_layer(), to, "--output-type", "int8", status=1).stderr
    assert "--output-type int16" in message and "--outputs" not in message
    for dtype in "int8", "int16":
        message = quantize_model(
            tmp_path, build_detector(1e5), to, "--output-type", dtype, status=1
        ).stderr
        assert "--outputs boxes,scores " in message and "--output-type int16" not in message


def test_outputs_that_are_split_from_one_layer_get_separate_scales(tmp_path, to):
    model = build_layer(
        "float[1,4,16] large, float[1,4,16] small", "large, small = Split<axis=1>(c)"
    )
    summary = quantize_model(tmp_path, model, to, "--output-type", "int8").stdout
    actual, expected = run_dequantized(tmp_path, to, summary), run_source(tmp_path)
    assert (
        max(compute_relative_error(expected[name], actual[name], axis=2) for name in expected)
        < 0.05
    )


def test_slices_of_similar_magnitude_share_a_scale(tmp_path, to):
    summary = quantize_model(tmp_path, build_detector(2), to, "--output-type", "int8").stdout
    actual = run_dequantized(tmp_path, to, summary)["y"]
    assert compute_relative_error(run_source(tmp_path)["y"], actual, axis=1) < 0.03


def test_rare_class_is_reported_but_not_rejected(tmp_path, to):
    graph = (
        "g (float[1,8,16] x) => (float[1,8,4] y) { m = MatMul(x, w) z = Add(m, b) y = Softmax(z) }"
    )
    model = parse_onnx(graph, w=make_weights(16, 4) / 8, b=np.array([0, 0, 0, -9], np.float32))
    summary = quantize_model(tmp_path, model, to, "--output-type", "int8").stdout
    assert re.search(r'index 3 on axis 2 of "y".* is off by 100%', summary)


def test_an_8_bit_output_widens_to_int16_without_rounding(tmp_path, to):
    model = build_detector(2)
    quantize_model(tmp_path, model, to)
    expected = run_dequantized(tmp_path, to, "")["y"]
    summary = quantize_model(tmp_path, model, to, "--output-type", "int16").stdout
    np.testing.assert_allclose(run_dequantized(tmp_path, to, summary)["y"], expected, atol=1e-6)


def test_log_probabilities_below_the_range_of_the_kernel_stay_float(tmp_path, to):
    graph = "g (float[1,8,16] x) => (float[1,8,12] y) { z = MatMul(x, w) y = LogSoftmax(z) }"
    quantize_model(tmp_path, parse_onnx(graph, w=make_weights(16, 12) * 4), to)
    expected = run_source(tmp_path)["y"]
    assert expected.min() < -25
    assert compute_relative_error(expected, run_dequantized(tmp_path, to, "")["y"]) < 0.03


def test_int16_outputs_need_opset_21_in_onnx(tmp_path, to):
    summary = quantize_model(tmp_path, build_detector(), to, "--output-type", "int16").stdout
    assert ("the opset is raised to 21" in summary) == (to == "onnx")
    flags = "--output-type", "int16", "--opset", "17"
    assert (
        "needs opset 21"
        in quantize_model(tmp_path, build_detector(), "onnx", *flags, status=2).stderr
    )
