"""Branches, loops and recurrent layers."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from lowering.cases import Case, make_case_test
from models import count_operators, make_feed, make_weights
from runtimes import assert_same_outputs, run_model
from support import run_netfold

BOTH_CONDITIONS = [{"c": True}, {"c": False}]
TRIP_COUNTS = [{"m": count} for count in (4, 1, 0, -2)]


def format_if(first, second):
    return (
        f"If<then_branch = t () => (a) {{ {first} }}, else_branch = e () => (b) {{ {second} }}>(c)"
    )


def format_loop(operands, state, body, results="on, next, part"):
    return f"Loop<body = step (int64 i, bool go, {state}) => ({results}) {{ {body} }}>({operands})"


ACCUMULATE = "on = Identity(go) k = Cast<to=1>(i) s = Mul(x, k) next = Add(v, s) part = Neg(next)"

test_branches = make_case_test(
    {
        "captures": Case(
            "bool c, float[n,3] x, float[3] z",
            "y = " + format_if("a = Add(x, z)", "b = Neg(x)"),
            "IF ADD NEG",
            feed=BOTH_CONDITIONS,
        ),
        "an input and a constant": Case(
            "bool c, float[2,3] x",
            "y = " + format_if("a = Identity(x)", "b = Identity(k)"),
            constants={"k": make_weights(2, 3)},
            feed=BOTH_CONDITIONS,
        ),
        "two shapes": Case(
            "bool[1] c, float[2,3] x",
            "r = " + format_if("a = Concat<axis=0>(x, x)", "b = Relu(x)") + " y = Abs(r)",
            feed=[{"c": [True]}, {"c": [False]}],
        ),
        "a layer in each": Case(
            "bool c, float[1,2,5,5] x",
            "y = " + format_if("a = Conv(x, k)", "p = Relu(x) b = Conv(p, k)"),
            constants={"k": make_weights(3, 2, 3, 3)},
            feed=BOTH_CONDITIONS,
        ),
    }
)

test_loops = make_case_test(
    {
        "counted": Case(
            "float[2,3] x",
            "y, y1 = " + format_loop("m, , x", "float[2,3] v", ACCUMULATE),
            rules="loop-as-while",
            constants={"m": 5},
        ),
        "counted by an input": Case(
            "int64 m, float[2,3] x",
            "y, y1 = " + format_loop("m, , x", "float[2,3] v", ACCUMULATE),
            feed=TRIP_COUNTS,
        ),
        "of dynamic parts": Case(
            "float[n,3] x",
            "y, y1 = " + format_loop("m, , x", "float[n,3] v", ACCUMULATE),
            constants={"m": 3},
        ),
        "until a test fails": Case(
            "bool c, float x",
            "y, y1 = "
            + format_loop(
                ", c, x", "float v", "next = Add(v, v) on = Less(next, top) part = Neg(v)"
            ),
            constants={"top": np.float32(100)},
            feed=[{"c": True, "x": 3}, {"c": False, "x": 3}],
        ),
        "a limit and a test": Case(
            "int64 m, float[1] x",
            "y, y1 = "
            + format_loop(
                "m, c, x", "float[1] v", "next = Add(v, v) on = Less(next, top) part = Neg(v)"
            ),
            constants={"top": np.float32(100), "c": True},
            feed=[{"m": 3, "x": [3]}, {"m": 2**62, "x": [3]}],
        ),
        "a plain while": Case(
            "bool c, float x",
            "y = "
            + format_loop(", c, x", "float v", "next = Add(v, v) on = Less(next, top)", "on, next"),
            "WHILE ADD LESS",
            "-loop-as-while",
            constants={"top": np.float32(100)},
            feed={"c": True, "x": 3},
        ),
        "a growing state": Case(
            "int64 m, float[1,2] x",
            "y = "
            + format_loop(
                "m, , x",
                "float[?,2] v",
                "on = Identity(go) next = Concat<axis=0>(v, x)",
                "on, next",
            ),
            feed=TRIP_COUNTS,
        ),
        "a state that starts empty": Case(
            "int64 m, float[1,2] x, float[n,2] s",
            "y = "
            + format_loop(
                "m, , s",
                "float[?,2] v",
                "on = Identity(go) next = Concat<axis=0>(v, x)",
                "on, next",
            ),
            feed=TRIP_COUNTS,
            sizes=({"n": 0}, {"n": 2}),
        ),
        "data-dependent scan outputs": Case(
            "float[4] x",
            "y, y1 = "
            + format_loop(
                "m, , x", "float[4] v", "on = Identity(go) next = Add(v, v) part = NonZero(v)"
            ),
            constants={"m": 3},
            feed={"x": [1, 0, 2, 3]},
        ),
        "nested": Case(
            "float[3] x",
            "y, y1 = "
            + format_loop(
                "m, , x",
                "float[3] v",
                "on = Identity(go) part = Abs(v)"
                " next = Loop<body = inner (int64 j, bool g, float[3] u)"
                " => (h, t) { h = Identity(g) t = Add(u, x) }>(i, , v)",
            ),
            constants={"m": 4},
        ),
        "scan": Case(
            "float[3] s, float[h,3] x",
            "y, y1 = Scan<num_scan_inputs=1, body = step (float[3] v, float[3] e) => (next, part)"
            " { next = Add(v, e) part = Mul(next, e) }>(s, x)",
        ),
    }
)

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def make_recurrent_case(
    kind, direction="forward", steps=5, batch=2, optional_operands="", results="y", extra=""
):
    """`optional_operands` has a letter for each of bias, lengths, state and cell."""
    direction_count, size = 1 + (direction == "bidirectional"), 4
    rows = GATES[kind] * size
    optional = {"l": f"int32[{batch}] l"} | {
        s: f"float[{direction_count},{batch},{size}] {s}" for s in "sc"
    }
    inputs = [
        f"float[{steps},{batch},3] x",
        *(optional[key] for key in optional_operands if key != "b"),
    ]
    operands = ", ".join(key if key in optional_operands else "" for key in "blsc").rstrip(", ")
    return Case(
        ", ".join(inputs),
        f'{results} = {kind}<hidden_size={size}, direction="{direction}"{extra}>'
        f"(x, p, q{operands and ', '}{operands})",
        constants={
            "p": make_weights(direction_count, rows, 3),
            "q": make_weights(direction_count, rows, size),
            "b": make_weights(direction_count, 2 * rows),
        },
        feed=[{"l": [steps, 2]}, {"l": [0, 1]}] if "l" in optional_operands and steps != 1 else {},
    )


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "extra"), [("LSTM", ""), ("GRU", ""), ("GRU", ", linear_before_reset=1"), ("RNN", "")]
)
@pytest.mark.parametrize(
    ("steps", "batch", "optional_operands"),
    [(5, 2, "bls"), ("h", "n", "b"), (1, 2, "bs"), (3, 1, "")],
)
def test_recurrent_layer_is_decomposed(
    tmp_path, kind, extra, direction, steps, batch, optional_operands
):
    results = "y, y1, y2" if kind == "LSTM" else "y, y1"
    optional_operands += "c" if kind == "LSTM" and "s" in optional_operands else ""
    ops = (
        make_recurrent_case(kind, direction, steps, batch, optional_operands, results, extra)
        .check_conversion(tmp_path)
        .ops
    )
    assert ops["WHILE"] == (steps != 1)
    assert not ops["UNIDIRECTIONAL_SEQUENCE_LSTM"]


def test_fused_lstm_with_squeezed_direction_axis(tmp_path):
    case = make_recurrent_case("LSTM", results="r")
    case.body += " y = Squeeze(r, a)"
    case.constants["a"] = [1]
    case.ops = "FILL*2 UNIDIRECTIONAL_SEQUENCE_LSTM RESHAPE"
    case.rules = "fuse-reshapes -recur-forwards"
    case.check_conversion(tmp_path)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("steps", "optional_operands"), [(5, ""), (5, "bsc"), ("h", "b"), ("h", "bsc")]
)
def test_fused_lstm_resets_state_on_every_call(tmp_path, direction, steps, optional_operands):
    case = make_recurrent_case(
        "LSTM", direction, steps, optional_operands=optional_operands, results="y, y1"
    )
    result = case.check_conversion(tmp_path)
    assert result.ops["UNIDIRECTIONAL_SEQUENCE_LSTM"] == 1 + (direction == "bidirectional")
    assert not result.ops["WHILE"]
    assert "recur-forwards" in result.fired
    assert_state_is_reset(tmp_path, result)


@pytest.mark.parametrize(
    ("steps", "batch", "optional_operands"),
    [(5, 1, ""), (5, 2, "bsc"), ("h", 3, "b"), ("h", 1, "bs")],
)
def test_bidirectional_lstm_is_one_operator(tmp_path, steps, batch, optional_operands):
    result = make_recurrent_case(
        "LSTM", "bidirectional", steps, batch, optional_operands, results="y"
    ).check_conversion(tmp_path)
    assert result.ops["BIDIRECTIONAL_SEQUENCE_LSTM"] == 1
    assert result.ops["TRANSPOSE"] == (batch > 1)
    assert_state_is_reset(tmp_path, result)


def assert_state_is_reset(tmp_path, result):
    feed = make_feed(onnx.load(tmp_path / "source.onnx"))
    interpreter = Interpreter(model_path=str(result.path))
    for port in interpreter.get_input_details():
        interpreter.resize_tensor_input(port["index"], feed[port["name"]].shape)
    interpreter.allocate_tensors()
    for _ in range(3):
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], feed[port["name"]])
        interpreter.invoke()
        ports = interpreter.get_output_details()
        outputs = {port["name"]: interpreter.get_tensor(port["index"]) for port in ports}
        assert_same_outputs(run_model(tmp_path / "source.onnx", feed), outputs)


def test_second_run_keeps_lstm_states_separate(tmp_path):
    case = Case(
        "float[4,1,3] x",
        'y = LSTM<hidden_size=5, direction="bidirectional">(x, w, r)',
        constants={"w": make_weights(2, 20, 3), "r": make_weights(2, 20, 5)},
    )
    first, second = case.check_conversion(tmp_path), tmp_path / "again.tflite"
    run_netfold(first.path, second)
    assert count_operators(second)["FILL"] == first.ops["FILL"] == 4
    feed = {"x": make_weights(4, 1, 3)}
    assert_same_outputs(run_model(tmp_path / "source.onnx", feed), run_model(second, feed))
