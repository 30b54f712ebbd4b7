"""The options that change a model's inputs and outputs."""

import numpy as np
import onnx
import pytest
from models import count_operators, make_feed, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import run_netfold

CHAIN = """g (float[n,3,h,6] x, float[n,4,1,1] gain) => (float[n,?] y) {
    c = Conv<pads=[1,1,1,1]>(x, w) r = Relu(c) scaled = Mul(r, gain)
    s = Shape(scaled) n = Slice(s, zero, one) flat = Concat<axis=0>(n, rest)
    y = Reshape(scaled, flat) }"""


@pytest.fixture
def source(tmp_path):
    ints = {"zero": [0], "one": [1], "rest": [-1]}
    onnx.save(parse_onnx(CHAIN, w=make_weights(4, 3, 3, 3), **ints), tmp_path / "in.onnx")
    return tmp_path / "in.onnx"


def convert_with_flags(source, *flags):
    result = source.with_name("out.onnx")
    run_netfold(source, result, *flags)
    onnx.checker.check_model(result, full_check=True)
    return result


def read_ports(path):
    graph = onnx.load(path).graph
    return [
        (port.name, [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim])
        for port in [*graph.input, *graph.output]
    ]


@pytest.mark.parametrize(
    "flags",
    [
        ["--dim", "n=2,h=5"],
        ["--input-shape", "x:2,3,5,6", "--input-shape", "gain:[2, 4, 1, 1]"],
    ],
)
def test_fixed_dims_fold_and_propagate_to_outputs(source, flags):
    result = convert_with_flags(source, *flags)
    assert read_ports(result) == [("x", [2, 3, 5, 6]), ("gain", [2, 4, 1, 1]), ("y", [2, 120])]
    assert "Shape" not in count_operators(result)
    feed = make_feed(onnx.load(result))
    assert_same_outputs(run_model(source, feed), run_model(result, feed))


def test_symbol_makes_dim_dynamic(source):
    result = convert_with_flags(source, "--input-shape", "x:n,3,h,width")
    feed = make_feed(onnx.load(result), width=9)
    assert run_model(result, feed)["y"].shape == (3, 4 * 3 * 9)


def test_extracted_subgraphs_compose_to_original(source):
    feed = make_feed(onnx.load(source))
    first_half = convert_with_flags(source, "--outputs", "r,c")
    assert [name for name, _ in read_ports(first_half)] == ["x", "r", "c"]
    intermediate = run_model(first_half, {"x": feed["x"]})["r"]
    second_result = convert_with_flags(source, "--inputs", "gain,r:0")
    assert read_ports(second_result)[:2] == [("gain", ["n", 4, 1, 1]), ("r", ["n", 4, "h", 6])]
    assert_same_outputs(
        run_model(source, feed), run_model(second_result, {"r": intermediate, "gain": feed["gain"]})
    )


def test_channel_axis_options_change_port_layout(source):
    feed = make_feed(onnx.load(source), h=5)
    expected = run_model(convert_with_flags(source, "--outputs", "r"), {"x": feed["x"]})["r"]
    result = convert_with_flags(source, "--outputs", "r", "--channels-last", "x,r")
    assert read_ports(result) == [("x", ["n", "h", 6, 3]), ("r", ["n", "h", 6, 4])]
    last = run_model(result, {"x": feed["x"].transpose(0, 2, 3, 1)})
    assert_same_outputs({"r": expected.transpose(0, 2, 3, 1)}, last)

    second_result = source.with_name("back.onnx")
    assert (
        "--channels-first x,r would remove 2 transposes"
        in run_netfold(result, second_result).stdout
    )
    run_netfold(result, second_result, "--channels-first", "x,r")
    assert count_operators(second_result) == {"Conv": 1, "Relu": 1}


def test_initializer_inputs_are_kept_unless_frozen(tmp_path):
    text = "g (float[2] x, float[2] k) => (float[2] y) { e = Exp(k) y = Add(x, e) }"
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(parse_onnx(text, k=make_weights(2)), source)
    assert "--freeze-initializers" in run_netfold(source, result).stdout
    feed = {"x": make_weights(2, seed=1), "k": np.ones(2, np.float32)}
    assert_same_outputs(run_model(source, feed), run_model(result, feed))
    run_netfold(source, result, "--freeze-initializers")
    assert count_operators(result) == {"Add": 1}
    assert_same_outputs(run_model(source, {"x": feed["x"]}), run_model(result, {"x": feed["x"]}))


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--input-shape", "1,3,5,6"], 2, 'the inputs are "x", "gain"'),
        (["--input-shape", "x:1,3"], 2, "cannot become [1,3]"),
        (["--input-shape", "x:1x3x5x6"], 2, "neither a size nor a name"),
        (["--input-shape", "x:1,7,5,6"], 1, 'Conv "c"'),
        (["--dim", "m=1"], 2, 'no input has a dimension "m"'),
        (["--outputs", "scald"], 2, 'did you mean "scaled"'),
        (["--outputs", "r,r"], 2, "twice"),
        (["--inputs", "r"], 2, 'also need the input "gain"'),
        (["--channels-last", "y"], 2, "rank of 3 or more"),
    ],
)
def test_options_that_mismatch_model_are_rejected(source, flags, status, message):
    assert (
        message in run_netfold(source, source.with_name("out.onnx"), *flags, status=status).stderr
    )
