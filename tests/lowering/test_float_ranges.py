"""A float range keeps the length and the elements that the source runtime computes."""

import numpy as np
import pytest
from models import convert_model, parse_onnx
from runtimes import run_model
from tf.graphs import FORMATS, freeze_graph, tf
from tflite_files import File, build_single_op_file, convert_file, f32


def draw_bounds(count):
    """Returns (start, limit, step) rows whose limit is within rounding error of an element."""
    rng, bounds = np.random.default_rng(0), [(0, 1, 0.01), (1e6, 1e6 + 5, 0.01), (2, 2, 0.3)]
    for _ in range(count):
        start, step = round(rng.uniform(-3, 3), 1), rng.choice([0.1, 0.01, 0.3, -0.07, -0.1])
        bounds.append((start, start + step * rng.integers(1, 3000), step))
    return [[np.array(number, np.float32) for number in row] for row in bounds]


def assert_identical(source, result, feeds):
    for feed in feeds:
        pairs = zip(run_model(source, feed).values(), run_model(result, feed).values(), strict=True)
        for expected, actual in pairs:
            np.testing.assert_array_equal(actual, expected, err_msg=str(feed))


def test_computed_onnx_range_to_tflite(tmp_path):
    model = parse_onnx("g (float a, float b, float c) => (float[n] y) { y = Range(a, b, c) }")
    reversed_bounds = [np.array(number, np.float32) for number in (3, 1, 0.1)]
    feeds = [dict(zip("abc", row, strict=True)) for row in [*draw_bounds(120), reversed_bounds]]
    result = convert_model(tmp_path, model, to="tflite", feeds=[])
    assert_identical(tmp_path / "source.onnx", result.path, feeds)


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("is_step_constant", [False, True])
def test_computed_tflite_range(tmp_path, to, is_step_constant):
    step = np.float32(0.01) if is_step_constant else f32()
    file = build_single_op_file("RANGE", [f32(), f32(), step], f32(-1))
    names = list(file.make_feed())
    rows = [row for row in draw_bounds(80) if not is_step_constant or row[2] == step]
    feeds = [dict(zip(names, row, strict=False)) for row in rows]
    result = convert_file(tmp_path, file, to, feed=feeds[0])
    assert_identical(tmp_path / "source.tflite", result.path, feeds)
    assert to == "onnx" or result.ops == {"RANGE": 1}


@pytest.mark.parametrize("to", FORMATS)
def test_constant_tflite_ranges(tmp_path, to):
    graph = File().main
    x = graph.add_input(f32())
    too_large_to_fold = [np.float32(0), np.float32(10000), np.float32(0.01)]
    ranges = [graph.add_op("RANGE", row, f32(-1)) for row in [*draw_bounds(12), too_large_to_fold]]
    outputs = [graph.add_op("MAXIMUM", [tensor, x], f32(-1)) for tensor in ranges]
    convert_file(tmp_path, graph.set_outputs(*outputs), to)


@pytest.mark.parametrize("to", FORMATS)
def test_constant_onnx_ranges(tmp_path, to):
    for start, limit, step in [(0, 1, 0.01), (0.1, 2.2, 0.3), (0, 10000, 0.01)]:
        bounds = {"a": np.float32(start), "b": np.float32(limit), "c": np.float32(step)}
        text = "g (float x) => (float[n] y) { r = Range(a, b, c) y = Max(r, x) }"
        convert_model(tmp_path, parse_onnx(text, **bounds), to=to)


@pytest.mark.parametrize("to", FORMATS)
def test_tensorflow_ranges(tmp_path, to):
    def build_ranges(x):
        rows = draw_bounds(12)
        return [
            [tf.maximum(tf.range(*row), x()) for row in rows],
            [tf.range(*map(x.add_input, row)) for row in rows],
            [tf.range(start, x.add_input(limit), step) for start, limit, step in rows],
        ]

    freeze_graph(tmp_path, build_ranges).convert(to=to)


def test_exact_range_is_one_operator(tmp_path):
    text = "g (float b) => (float[n] y) { y = Range(a, b, c) }"
    model = parse_onnx(text, a=np.float32(0), c=np.float32(0.5))
    feeds = [{"b": np.array(limit, np.float32)} for limit in (2.6, -1)]
    assert convert_model(tmp_path, model, to="tflite", feeds=feeds).ops == {
        "MAXIMUM": 1,
        "RANGE": 1,
    }


def test_integer_range_with_unknown_step_sign_may_be_empty(tmp_path):
    model = parse_onnx("g (int64 a, int64 b, int64 c) => (int64[n] y) { y = Range(a, b, c) }")
    rows = [(1, 9, 2), (1, 9, -2), (9, 1, 2), (9, 1, -2), (4, 4, 1), (4, 4, -1)]
    feeds = [dict(zip("abc", map(np.array, row), strict=True)) for row in rows]
    convert_model(tmp_path, model, to="tflite", feeds=feeds)
