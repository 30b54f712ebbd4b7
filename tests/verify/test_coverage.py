"""`verify` covers the sizes, values and branches of both models, or reports that it did not."""

import numpy as np
import pytest
from evaluation import get_verification, save_onnx
from models import make_weights
from support import run_netfold
from tflite_files import Spec, build_single_op_file, make_options

TFLITE_TANH = 4

CONSTANTS = {
    "zero": np.float32(0),
    "two": np.float32(2),
    "three": np.float32(3),
    "thousand": np.float32(1000),
    "million": np.float32(1e6),
    "negative": np.float32(-5e4),
    "small": np.float32(1e-3),
    "start": np.array([0]),
    "second_axis": np.array([1]),
    "end": np.array([2**62]),
    "eight": np.array([8]),
    "limit": np.array([5000]),
    "huge_limit": np.array([10**9]),
    "count": np.array(777),
    "go": np.array(True),
    "table": make_weights(100),
    "other_table": np.append(make_weights(100)[:-1], np.float32(5)),
}
VECTOR = "(float[4] x) => (float[4] y)"
SEQUENCE = "(float[n] x) => (float[?] y)"
MATRIX = "(float[b,n] x) => (float[b,?] y)"
TWO_OUTPUTS = "(float[4] x) => (float[?] y, float[4] z)"


def save_pair(directory, ports, template, first, second, **constants):
    """Save two models whose bodies are `template` with `first` or `second` in place of `@`."""
    return [
        save_onnx(
            directory / f"{name}.onnx",
            f"g {ports} {{ {template.replace('@', variant)} }}",
            **CONSTANTS | constants,
        )
        for name, variant in (("a", first), ("b", second))
    ]


def format_branch(condition):
    """Return a body in which only the `then` branch depends on `@`."""
    return f"""{condition}
        y = If(p) <then_branch = t () => (float[?] u) {{ o = Add(x, small) u = Mul(o, @) }},
                   else_branch = e () => (float[?] v) {{ v = Neg(x) }}>"""


def format_loop(trip_count):
    """Return a body in which `@` affects the output from the second iteration on."""
    return f"""{trip_count}
        y, unused = Loop(trips, go, x, x)
            <body = b (int64 i, bool c, float[4] a, float[4] h)
                   => (bool d, float[4] next_a, float[4] next_h) {{
                d = Identity(c)
                next_a = Add(a, h)
                next_h = Mul(h, @)
            }}>"""


MAXIMUM = "m = ReduceMax<keepdims=0>(x)"
UNREACHABLE = "t = Tanh(x) m = ReduceMax<keepdims=0>(t) p = Greater(m, two)"

REACHABLE_FAULTS = {
    "slice above 8": (SEQUENCE, "y = Slice(x, start, @)", "end", "eight"),
    "slice above 5000": (MATRIX, "y = Slice(x, start, @, second_axis)", "end", "limit"),
    "slice of a derived size": (
        SEQUENCE,
        "p = Concat<axis=0>(x, x) y = Slice(p, start, @)", "end", "limit",
    ),
    "minimum of a size": (
        SEQUENCE,
        "s = Shape(x) e = Min(s, @) y = Slice(x, start, e)", "end", "limit",
    ),
    "last row of a table": (
        SEQUENCE,
        "s = Shape(x) rows = Slice(@, start, s) y = Add(x, rows)", "table", "other_table",
    ),
    "branch at one size": (
        SEQUENCE, format_branch("s = Size(x) p = Equal(s, count)"), "two", "three",
    ),
    "branch on a size as a float": (
        SEQUENCE,
        format_branch("s = Size(x) f = Cast<to=1>(s) p = Greater(f, thousand)"), "two", "three",
    ),
    "branch on a large value": (
        VECTOR, format_branch(f"{MAXIMUM} p = Greater(m, thousand)"), "two", "three",
    ),
    "branch on a negative value": (
        VECTOR, format_branch(f"{MAXIMUM} p = Less(m, negative)"), "two", "three",
    ),
    "branch on a scaled value": (
        VECTOR,
        format_branch(f"{MAXIMUM} s = Mul(m, small) p = Greater(s, million)"), "two", "three",
    ),
    "branch on all zeros": (
        VECTOR,
        format_branch("m = ReduceL1<keepdims=0>(x) p = Equal(m, zero)"), "two", "three",
    ),
    "negative index": (
        "(int64[4] x) => (float[4] y)",
        """p = Less(x, start) w = Add(x, @) i = Where(p, w, x)
           y = Gather(table, i)""", "eight", "second_axis",
    ),
    "branch on an integer": (
        "(float[4] x, int64 k) => (float[4] y)",
        format_branch("p = Greater(k, count)"), "two", "three",
    ),
    "second iteration": (
        VECTOR,
        format_loop(f"{MAXIMUM} q = Div(m, thousand) c2 = Min(q, three) trips = Cast<to=7>(c2)"),
        "two", "three",
    ),
    "selected operand": (
        VECTOR, "p = Greater(x, million) t = Mul(x, @) y = Where(p, t, x)", "two", "three",
    ),
    "bias beside a mask": (
        VECTOR,
        "s = Sub(x, three) m = Mul(s, million) b = Add(m, @) y = Sigmoid(b)", "small", "zero",
    ),
    "upper bound": (VECTOR, "y = @", "Identity(x)", "Min(x, million)"),
    "shifted relu": (
        VECTOR, "s = Sub(x, million) r = Relu(s) t = Mul(r, @) y = Add(x, t)", "two", "three",
    ),
    "strict comparison": (
        "(float[4] x) => (bool[4] y)", "y = @(x, thousand)", "Less", "LessOrEqual",
    ),
    "mostly empty output": (
        TWO_OUTPUTS,
        "p = Greater(x, thousand) v = @(x) y = Compress(v, p) z = Relu(x)", "Abs", "Neg",
    ),
    "optional float input": (
        "(float[4] x, float zero) => (float[4] y)", "y = @(x, zero)", "Sub", "Add",
    ),
    "optional integer input": (
        "(int64[4] x, int64[1] start) => (int64[4] y)", "y = @(x, start)", "Sub", "Add",
    ),
    "optional flag": (
        "(float[4] x, bool go) => (float[4] y)", format_branch("p = Not(go)"), "two", "three",
    ),
    "axes that share a name": (
        "(float[n,n] x) => (float[?,?] y)",
        "s = Shape<@>(x) f = Cast<to=1>(s) y = Mul(x, f)", "end=1", "start=1",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", REACHABLE_FAULTS)
def test_fault_outside_the_usual_samples_is_detected(tmp_path, name):
    first, second = save_pair(tmp_path, *REACHABLE_FAULTS[name])
    assert get_verification("verify", first, second, status=3)["verdict"] == "different"
    assert get_verification("verify", second, first, status=3)["verdict"] == "different"
    assert get_verification("verify", first, first)["verdict"] == "same"


UNREACHABLE_FAULTS = {
    "never took its `then` branch": (VECTOR, format_branch(UNREACHABLE), "two", "three"),
    "never ran its body": (
        VECTOR, format_loop(f"{UNREACHABLE} trips = Cast<to=7>(p)"), "two", "three",
    ),
    "never ran a second iteration": (
        VECTOR,
        format_loop(f"{MAXIMUM} p = Greater(m, zero) trips = Cast<to=7>(p)"), "two", "three",
    ),
    "never had a true condition": (
        VECTOR, f"{UNREACHABLE} u = Mul(x, @) y = Where(p, u, x)", "two", "three",
    ),
    '"y" was empty in every sample': (
        TWO_OUTPUTS,
        "t = Tanh(x) p = Greater(t, two) v = @(x) y = Compress(v, p) z = Relu(x)", "Abs", "Neg",
    ),
    "was always empty": (
        VECTOR,
        """t = Tanh(x) p = Greater(t, two) v = @(x) c = Compress(v, p)
           s = ReduceSum<keepdims=0>(c) y = Add(x, s)""", "Abs", "Neg",
    ),
    '"y" had the same value in every sample': (
        TWO_OUTPUTS, "t = Tanh(x) s = Sub(t, @) y = Relu(s) z = Abs(x)", "two", "three",
    ),
    "had the same value in every sample": (
        SEQUENCE, "t = Tanh(x) s = Sub(t, @) y = Relu(s)", "two", "three",
    ),
    "no outputs": ("(float[4] x) => ()", "y = @(x)", "Abs", "Neg"),
    "limit at size 1000000000": (SEQUENCE, "y = Slice(x, start, @)", "end", "huge_limit"),
}  # fmt: skip


@pytest.mark.parametrize("reason", UNREACHABLE_FAULTS)
def test_unexercised_part_is_not_verified(tmp_path, reason):
    result = get_verification("verify", *save_pair(tmp_path, *UNREACHABLE_FAULTS[reason]), status=1)
    assert result["verdict"] == "unknown"
    assert reason in result["summary"]


def test_optional_input_that_accepts_no_random_value_is_not_verified(tmp_path):
    text = "g (float[777] x, int64[1] s) => (float[777] y) { y = Reshape<allowzero=1>(x, s) }"
    model = save_onnx(tmp_path / "a.onnx", text, s=[777])
    assert "only had its default" in run_netfold("verify", model, model, status=1).stderr
    run_netfold("verify", model, model, "--freeze-initializers")


def test_limit_that_no_input_can_reach_is_ignored(tmp_path):
    ports = "(float[n,2048] x) => (float[?,2048] y)"
    run_netfold(
        "verify", *save_pair(tmp_path, ports, "y = Slice(x, start, @)", "end", "huge_limit")
    )


def test_second_model_that_can_never_run_is_different(tmp_path):
    models = save_pair(tmp_path, VECTOR, "y = Add(x, @)", "two", "table")
    assert "cannot run" in run_netfold("verify", *models, status=3).stderr
    run_netfold("verify", models[1], models[1], status=1)
    models[1].write_bytes(models[0].read_bytes()[:50])
    run_netfold("verify", *models, status=1)


def test_optional_input_that_one_model_lacks_is_not_verified(tmp_path):
    text = "g (float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }"
    source = save_onnx(tmp_path / "source.onnx", text, w=make_weights(4))
    frozen, flag = tmp_path / "frozen.onnx", "--freeze-initializers"
    assert get_verification(source, frozen, flag, "--verify")["verdict"] == "same"
    assert 'lacks the optional input "w"' in run_netfold("verify", source, frozen, status=1).stderr
    for result in ("result.onnx", "result.tflite"):
        assert get_verification(source, tmp_path / result, "--verify")["verdict"] == "same"


def test_different_defaults_are_detected(tmp_path):
    text = "g (float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }"
    models = [
        save_onnx(tmp_path / f"{seed}.onnx", text, w=make_weights(4, seed=seed)) for seed in (0, 1)
    ]
    run_netfold("verify", *models, status=3)


def test_given_data_must_exercise_both_branches(tmp_path):
    body = format_branch(f"{MAXIMUM} p = Greater(m, thousand)")
    models = save_pair(tmp_path, VECTOR, body, "two", "two")
    np.save(data := tmp_path / "x.npy", make_weights(3, 4))
    assert "`then` branch" in run_netfold("verify", *models, "--data", data, status=1).stderr
    np.save(data, make_weights(3, 4, low=0.5) * [[1], [1], [5000]])
    assert get_verification("verify", *models, "--data", data)["samples"] == 3


def test_repeated_sample_does_not_make_an_output_constant(tmp_path):
    np.save(data := tmp_path / "x.npy", np.ones((2, 4)))
    run_netfold("verify", *save_pair(tmp_path, VECTOR, "y = @(x)", "Neg", "Neg"), "--data", data)


def test_dead_branch_and_constant_output_need_no_samples(tmp_path):
    body = format_branch("s = Size(x) p = Equal(s, count)") + " z = Neg(table)"
    ports = "(float[4] x) => (float[4] y, float[100] z)"
    result = get_verification("verify", *save_pair(tmp_path, ports, body, "two", "three"))
    assert [output["constant"] for output in result["outputs"]] == [False, True]


def test_conversion_with_an_unexercised_branch_is_kept(tmp_path):
    source, _ = save_pair(tmp_path, VECTOR, format_branch(UNREACHABLE), "two", "two")
    process = run_netfold(source, result := tmp_path / "result.onnx", "--verify", "--quiet")
    assert process.stdout.startswith("not verified:")
    assert result.exists()


def test_axes_that_share_a_name_but_are_never_equal_get_samples(tmp_path):
    text = """g (float[1,n] x, float[1,n] cache, float[1,n] mask) => (float[2,?] y) {
        all = Concat<axis=1>(cache, x)
        y = Concat<axis=0>(all, mask)
    }"""
    model = save_onnx(tmp_path / "a.onnx", text)
    assert get_verification("verify", model, model)["verdict"] == "same"


def test_model_with_state_is_not_verified(tmp_path):
    """On its first run the state is zero, so the state weights have no effect."""
    paths = [tmp_path / "a.tflite", tmp_path / "b.tflite"]
    for seed, path in enumerate(paths):
        operands = [Spec((1, 1, 3)), make_weights(4, 3), make_weights(4, 4, seed=seed)]
        operands += [make_weights(4), Spec((1, 4), variable=True)]
        table = make_options("SequenceRNN", fusedActivationFunction=TFLITE_TANH)
        file = build_single_op_file("UNIDIRECTIONAL_SEQUENCE_RNN", operands, Spec((1, 1, 4)), table)
        path.write_bytes(file.serialize())
    assert "keeps state" in run_netfold("verify", *paths, status=1).stderr
