"""The layout of inputs and outputs changes only on request."""

import numpy as np
import onnx
import pytest
from models import count_operators, make_feed, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import run_netfold


def save_network(directory, sizes):
    """Saves a convolution and a pool with the spatial dimensions `sizes`."""
    rank = len(sizes.split(","))
    model = parse_onnx(
        f"""g (float[n,3,{sizes}] x) => (float[n,4{",?" * rank}] y)
        {{ c = Conv(x, w) r = Relu(c) y = MaxPool<kernel_shape={[2] * rank}>(r) }}""",
        w=make_weights(4, 3, *[2] * rank),
    )
    onnx.save(model, directory / "source.onnx")
    feed = make_feed(model, h=6)
    return directory / "source.onnx", feed, run_model(directory / "source.onnx", feed)


def to_channels_last(tensors):
    return {name: np.moveaxis(value, 1, -1).copy() for name, value in tensors.items()}


@pytest.mark.parametrize("sizes", ["7", "h,5", "4,h,5"])
def test_hint_names_option_that_removes_transposes(tmp_path, sizes):
    source, feed, expected = save_network(tmp_path, sizes)
    result = tmp_path / "result.tflite"
    summary = run_netfold(source, result).stdout
    assert count_operators(result)["TRANSPOSE"] == 2
    assert_same_outputs(expected, run_model(result, feed))
    assert "--channels-last x,y would remove 2 transposes" in summary

    summary = run_netfold(source, result, "--channels-last", "x,y").stdout
    assert count_operators(result)["TRANSPOSE"] == 0
    assert_same_outputs(to_channels_last(expected), run_model(result, to_channels_last(feed)))
    assert "would remove" not in summary


def test_only_named_port_changes_layout(tmp_path):
    source, feed, expected = save_network(tmp_path, "6,5")
    result = tmp_path / "result.tflite"
    assert "--channels-last y would" in run_netfold(source, result, "--channels-last", "x").stdout
    assert count_operators(result)["TRANSPOSE"] == 1
    assert_same_outputs(expected, run_model(result, to_channels_last(feed)))


def test_channels_first_undoes_channels_last(tmp_path):
    source, feed, expected = save_network(tmp_path, "6,5")
    intermediate, round_trip = tmp_path / "middle.tflite", tmp_path / "back.onnx"
    run_netfold(source, intermediate, "--channels-last", "x,y")
    assert (
        "--channels-first x,y would remove 2 transposes"
        in run_netfold(intermediate, round_trip).stdout
    )
    run_netfold(intermediate, round_trip, "--channels-first", "x,y")
    assert count_operators(round_trip) == count_operators(source)
    assert_same_outputs(expected, run_model(round_trip, feed))
