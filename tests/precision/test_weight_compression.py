"""--fp16 and --quantize weights: smaller weights, the same interface, nearly the same results."""

import numpy as np
import onnx
import pytest
from lossy import convert_lossy, measure_error
from models import count_operators, make_feed, make_weights, parse_onnx
from support import run_netfold

FORMATS = ["onnx", "tflite"]


def build_dense(w):
    graph = "g (float[n,64] x) => (float[n,96] y) { y = MatMul(x, w) }"
    return parse_onnx(graph, w=w)


def build_language_model():
    """Builds a model whose embedding table is tied to the last layer's weights."""
    graph = """g (int64[1,5] ids) => (float[1,5,3000] y) {
        e = Gather(table, ids)
        h = MatMul(e, w)
        t = Tanh(h)
        back = Transpose(table)
        y = MatMul(t, back)
    }"""
    rows = make_weights(3000, 64) * np.geomspace(0.01, 1, 3000, dtype=np.float32)[:, None]
    return parse_onnx(graph, table=rows, w=make_weights(64, 64))


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize(
    ("flags", "size_ratio", "max_error"),
    [(["--fp16"], 0.56, 1e-3), (["--quantize", "weights"], 0.34, 2e-2)],
)
def test_weights_are_compressed_and_tied_weights_stay_tied(
    tmp_path, to, flags, size_ratio, max_error
):
    model = build_language_model()
    source, result, _ = convert_lossy(tmp_path, model, to, *flags)
    assert result.stat().st_size < size_ratio * source.stat().st_size
    assert 0 < measure_error(source, result, [{"ids": np.array([[0, 1, 2, 150, 299]])}]) < max_error


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("magnitude", [1e5, 1e-7])
def test_weights_outside_float16_range_stay_float32(tmp_path, to, magnitude):
    model = build_dense(make_weights(64, 96) * np.float32(magnitude))
    source, result, summary = convert_lossy(tmp_path, model, to, "--fp16")
    assert sum(count_operators(result).values()) == 1
    assert "no float32 weights" in summary
    assert measure_error(source, result, [make_feed(model)]) < 1e-5


@pytest.mark.parametrize("to", FORMATS)
def test_scales_are_per_channel(tmp_path, to):
    model = build_dense(make_weights(64, 96) * np.geomspace(1e-4, 1, 96, dtype=np.float32))
    source, result, _ = convert_lossy(tmp_path, model, to, "--quantize", "weights")
    assert measure_error(source, result, [make_feed(model, n=16)], axis=0) < 2e-2


def test_non_finite_weights_are_not_quantized(tmp_path):
    w = make_weights(64, 96)
    w[3, 4] = np.inf
    _, result, _ = convert_lossy(tmp_path, build_dense(w), "onnx", "--quantize", "weights")
    assert count_operators(result) == {"MatMul": 1}


def test_the_error_is_reported_without_data(tmp_path):
    _, _, summary = convert_lossy(
        tmp_path, build_dense(make_weights(64, 96)), "onnx", "--quantize", "weights"
    )
    assert '"y" is off by 0.' in summary
    assert "random inputs" in summary


def test_old_opset_is_raised_for_per_channel_scales(tmp_path):
    model = build_dense(make_weights(64, 96))
    model.opset_import[0].version = 11
    source, result, summary = convert_lossy(tmp_path, model, "onnx", "--quantize", "weights")
    assert onnx.load(result).opset_import[0].version == 13
    assert "opset is raised" in summary
    process = run_netfold(source, result, "--quantize", "weights", "--opset", 12, status=2)
    assert "needs opset 13" in process.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--quantize", "int4"], "int8 or weights"),
        (["--quantize", "int8"], "add --calibrate"),
        (["--calibrate", "x.npy"], "--calibrate has no effect"),
        (["--quantize", "weights", "--fp16"], "give one"),
        (["--input-type", "int16"], "int8, uint8 or float32"),
    ],
)
def test_invalid_options_are_rejected_before_reading(tmp_path, flags, message):
    process = run_netfold(tmp_path / "missing.onnx", tmp_path / "out.onnx", *flags, status=2)
    assert message in process.stderr


@pytest.mark.parametrize("transposed", [0, 1])
def test_scales_of_multi_chunk_weights(tmp_path, transposed):
    w = make_weights(1001, 1003)
    inputs, outputs = w.T.shape if transposed else w.shape
    graph = f"""g (float[n,{inputs}] x) => (float[n,{outputs}] y) {{
        y = Gemm<transB={transposed}>(x, w)
    }}"""
    model = parse_onnx(graph, w=w)
    _, result, _ = convert_lossy(tmp_path, model, "onnx", "--quantize", "weights")
    stored = map(onnx.numpy_helper.to_array, onnx.load(result).graph.initializer)
    (scales,) = (tensor for tensor in stored if tensor.dtype == np.float32)
    np.testing.assert_array_equal(scales, np.abs(w).max(axis=transposed) / np.float32(127))
