"""`netfold verify` and `--verify`: what passes, what is detected, and what is reported."""

import numpy as np
import onnx
import pytest
from evaluation import get_verification, save_onnx
from models import make_weights, parse_onnx
from support import ROOT, run_netfold

EXAMPLE = ROOT / "examples" / "classifier.onnx"
NUMBERS = {
    name: np.float32(value)
    for name, value in dict(
        zero=0, half=0.5, one=1, six=6, seven=7, tenth=0.1, ten=10, big=3000
    ).items()
}


def save_pair(directory, ports, first, second, opset=20, **constants):
    """Saves two models with the same interface and constants."""
    return [
        save_onnx(
            directory / f"{name}.onnx", f"g {ports} {{ {body} }}", opset, **NUMBERS, **constants
        )
        for name, body in (("a", first), ("b", second))
    ]


VECTOR = "(float[64] x) => (float[64] y)"
SQUARE = "(float[n,m] x) => (float[?,?] y)"


@pytest.mark.parametrize(
    ("ports", "first", "second"),
    [
        (VECTOR, "y = Gelu(x)", 'y = Gelu<approximate="tanh">(x)'),
        (VECTOR, "y = Clip(x, zero, six)", "y = Clip(x, zero, seven)"),
        (VECTOR, "y = Relu(x)", "y = Identity(x)"),
        (VECTOR, "y = LayerNormalization(x, v)", "y = LayerNormalization<epsilon=0.0>(x, v)"),
        (VECTOR, "y = Sqrt(x)", "a = Abs(x) y = Sqrt(a)"),
        (VECTOR, "y = Add(x, mask)", "t = Tanh(x) y = Add(t, mask)"),
        (VECTOR, "t = Mul(x, ten) y = Floor(t)", "t = Mul(x, ten) y = Round(t)"),
        (SQUARE, "y = Softmax<axis=0>(x)", "y = Softmax<axis=1>(x)"),
        (SQUARE, "y = Identity(x)", "y = Transpose(x)"),
        (SQUARE, "y = Identity(x)", "y = Reshape(x, row)"),
        ("(int32[64] x) => (int32[64] y)", "y = Identity(x)", "y = Abs(x)"),
        ("(int64[64] x) => (int64[64] y)", "y = Add(x, huge)", "y = Sub(huge, x)"),
        ("(int64[512] i) => (float[512] y)", "y = Gather(v, i)", "y = Gather(almost_v, i)"),
        ("(bool c, float[64] x) => (float[64] y)", "y = Where(c, x, v)", "y = Identity(x)"),
        ("(int64 n) => (bool y)", "y = Equal(n, rate)", "y = Less(n, n)"),
        (VECTOR, "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)",
         "a = RandomNormalLike(x) y = Sub(a, a)"),
        ("(float[64] x) => (uint8[64] y)", "y = QuantizeLinear(x, tenth, z128)",
         "y = QuantizeLinear(x, tenth, z127)"),
    ],
)  # fmt: skip
def test_small_fault_is_detected(tmp_path, ports, first, second):
    v = make_weights(64, low=0.5)
    models = save_pair(
        tmp_path, ports, first, second,
        v=v, almost_v=np.append(v[:-1], v[0]), mask=np.float32([-1e9] * 8 + [0] * 56),
        rate=np.array(16000),
        row=np.array([1, -1]), huge=np.array(2**60), z128=np.uint8(128), z127=np.uint8(127),
    )  # fmt: skip
    assert get_verification("verify", *models, status=3)["verdict"] == "different"
    assert get_verification("verify", models[0], models[0])["verdict"] == "same"


LONG = "(float[100000] x) => (float[100000] y)"


@pytest.mark.parametrize(
    ("ports", "first", "second"),
    [
        (VECTOR, "t = Add(x, big) y = Sub(t, big)", "y = Identity(x)"),
        (LONG, "t = Div(x, tenth) u = Mul(t, big) y = Floor(u)",
         "t = Mul(x, big) u = Mul(t, ten) y = Floor(u)"),
        (VECTOR, "h = Cast<to=10>(x) s = Sigmoid(h) t = Mul(h, s) y = Cast<to=1>(t)",
         "s = Sigmoid(x) y = Mul(x, s)"),
    ],
    ids=["cancellation", "threshold", "float16 inside"],
)  # fmt: skip
def test_amplified_rounding_error_passes(tmp_path, ports, first, second):
    models = save_pair(tmp_path, ports, first, second)
    assert get_verification("verify", *models)["verdict"] == "same"
    run_netfold("verify", *models, "--tolerance", "3e-5", status=3)


def test_mismatch_reports_element_and_first_tensor(tmp_path):
    body = "a = Tanh(x) b = Mul(a, %s) c = Exp(b) y = Neg(c)"
    models = save_pair(tmp_path, VECTOR, body % "six", body % "seven")
    np.save(tmp_path / "x.npy", np.eye(64, dtype=np.float32)[5] * 100)
    process = run_netfold("verify", *models, "--data", tmp_path / "x.npy", status=3)
    assert '"y"[5] is -1096.63' in process.stderr
    assert 'the first tensor that differs is "b"' in process.stderr
    assert "differs" in process.stdout
    assert "verified" not in process.stdout
    run_netfold("verify", *models, "--tolerance", "2")
    assert "needs a number" in run_netfold("verify", *models, "--tolerance", "low", status=2).stderr


def test_ports_are_matched_by_name_then_by_position(tmp_path):
    def save_model(name, inputs, call):
        return save_onnx(
            tmp_path / f"{name}.onnx", f"g ({inputs}) => (float[2] y) {{ y = {call} }}"
        )

    first = save_model("first", "float[2] a, float[2] b", "Sub(a, b)")
    run_netfold("verify", first, save_model("reordered", "float[2] b, float[2] a", "Sub(a, b)"))
    run_netfold("verify", first, save_model("renamed", "float[2] p, float[2] q", "Sub(p, q)"))
    process = run_netfold("verify", first, save_model("fewer", "float[2] a", "Neg(a)"), status=3)
    assert 'the second model has no input "b"' in process.stderr


def test_input_dims_are_searched_until_valid(tmp_path):
    text = """g (float[n,3,h,w] x) => (float[n,3,h,w] y) {
        small = MaxPool<kernel_shape=[16,16], strides=[16,16]>(x)
        large = Resize(small, , scales)
        y = Add(x, large)
    }"""
    source = save_onnx(tmp_path / "a.onnx", text, scales=np.float32([1, 1, 16, 16]))
    assert get_verification("verify", source, source)["sizes"] > 1
    run_netfold(source, fixed := tmp_path / "b.onnx", "--input-shape", "x:1,3,48,16")
    assert get_verification("verify", source, fixed)["outputs"][0]["type"] == "f32[1,3,48,16]"

    text = """g (float[b,new] x, float[b,total] mask, float[b,past] cache) => (float[?,total] y) {
        all = Concat<axis=1>(cache, x)
        y = Concat<axis=0>(all, mask)
    }"""
    decoder = save_onnx(tmp_path / "decoder.onnx", text)
    assert get_verification("verify", decoder, decoder)["sizes"] > 1

    fixed_size_model = save_onnx(
        tmp_path / "c.onnx", "g (float[n] x) => (float[37] y) { y = Reshape(x, s) }", s=[37]
    )
    assert (
        "give some with --data"
        in run_netfold("verify", fixed_size_model, fixed_size_model, status=1).stderr
    )
    assert (
        get_verification("verify", fixed_size_model, fixed_size_model, "--dim", "n=37")["verdict"]
        == "same"
    )


def test_non_terminating_loop_is_aborted(tmp_path):
    text = """g (float[1] x) => (float[?] y) {
        y = Loop(, go, x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
            d = Identity(c)
            wide = Expand(v, huge)
            w = ReduceMax<axes=[0], keepdims=0>(wide)
        }>
    }"""
    source = save_onnx(tmp_path / "a.onnx", text, go=np.array(True), huge=[2**30, 1])
    assert (
        "the loop exceeds its work limit" in run_netfold("verify", source, source, status=1).stderr
    )


def save_custom_op_model(path, before, typed=True):
    text = f"g (float[8] x) => (float[8] y) {{ a = {before}(x) b = org.example.Op(a) y = Tanh(b) }}"
    model = parse_onnx(text)
    model.opset_import.append(onnx.helper.make_opsetid("org.example", 1))
    if typed:
        model.graph.value_info.append(onnx.helper.make_tensor_value_info("b", 1, [8]))
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("typed", [True, False])
def test_unevaluable_model_is_never_verified(tmp_path, typed):
    source = save_custom_op_model(tmp_path / "a.onnx", "Exp", typed)
    assert "not verified" in run_netfold("verify", source, source, status=1).stderr
    process = run_netfold(source, tmp_path / "b.onnx", "--verify", "--quiet")
    assert process.stdout.startswith("not verified:")
    assert "org.example.Op" in process.stdout
    assert get_verification(source, tmp_path / "b.onnx", "--verify")["verdict"] == "unknown"


def test_fault_next_to_unknown_operator_is_detected(tmp_path):
    first = save_custom_op_model(tmp_path / "a.onnx", "Exp")
    second = save_custom_op_model(tmp_path / "b.onnx", "Sigmoid")
    assert get_verification("verify", first, second, status=3)["first_difference"] == "a"


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("out.onnx", "--external-data"),
        ("out.nf", ""),
        ("out.tflite", "--channels-last image"),
        ("out.circle", "--input-shape image:3,3,32,48"),
    ],
)
def test_verification_does_not_change_output_bytes(tmp_path, name, flags):
    def read_files():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    result = tmp_path / name
    assert get_verification(EXAMPLE, result, "--verify", *flags.split())["verdict"] == "same"
    checked = read_files()
    run_netfold(EXAMPLE, result, *flags.split())
    assert read_files() == checked
    run_netfold(EXAMPLE, result, "--verify", *flags.split())
    assert read_files() == checked


def test_subgraph_selection_applies_to_source(tmp_path):
    source = save_onnx(tmp_path / "a.onnx", f"g {VECTOR} {{ a = Exp(x) b = Sin(a) y = Neg(b) }}")
    verification = get_verification(
        source, tmp_path / "b.tflite", "--verify", "--inputs", "a", "--outputs", "b"
    )
    assert (verification["verdict"], verification["outputs"][0]["name"]) == ("same", "b")


@pytest.mark.parametrize("flags", ["", "--external-data"])
def test_failure_keeps_old_result_and_names_rule(tmp_path, flags):
    """With zero tolerance, the first rule that changes rounding is reported."""
    result = tmp_path / "out.onnx"
    run_netfold(EXAMPLE, result, "--stop-after", "0", *flags.split())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command = EXAMPLE, result, "--verify", "--tolerance", "0", *flags.split()
    process = run_netfold(*command, status=3)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

    text = process.stderr.partition("rewrite ")[2].replace(",", "").split()
    number, rule = int(text[0]), text[1]
    assert f"--disable {rule}" in process.stderr
    assert get_verification(*command, "--stop-after", number, status=3)["culprit"] == rule
    run_netfold(*command, "--stop-after", number - 1)


@pytest.mark.parametrize(
    "flags",
    ["--fp16", "--quantize weights", "--quantize int8 --input-type uint8 --output-type int8"],
)
def test_lower_precision_has_separate_tolerance(tmp_path, flags):
    np.save(data := tmp_path / "images.npy", make_weights(2, 1, 3, 64, 64))
    flags = flags.split() + (["--calibrate", data] if "--quantize" in flags else [])
    result, shape = tmp_path / "out.tflite", ["--input-shape", "image:1,3,64,64"]
    verification = get_verification(EXAMPLE, result, "--verify", *shape, *flags)
    assert verification["verdict"] == "close"
    assert 1e-5 < verification["outputs"][0]["overall"] < verification["outputs"][0]["allowed"]
    run_netfold(EXAMPLE, result, "--verify", *shape, *flags, "--tolerance", "1e-5", status=3)
    run_netfold("verify", EXAMPLE, result, status=3)
    run_netfold("verify", EXAMPLE, result, *flags)


def test_unreadable_output_format_is_a_usage_error(tmp_path):
    assert "read back" in run_netfold(EXAMPLE, tmp_path / "out.dot", "--verify", status=2).stderr
    assert not list(tmp_path.iterdir())
