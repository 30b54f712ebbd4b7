"""`verify` checks slices, labels and intermediate tensors, whose faults a norm would hide."""

import numpy as np
import pytest
from evaluation import get_verification, save_onnx
from models import make_weights
from support import run_netfold

COLUMN_SCALES = np.float32([640, 640, 640, 640, 1e-3])
SLICE_MODELS = {
    "column": ("(float[100,5] x) => (float[100,5] y) { y = Mul(x, w) }", COLUMN_SCALES),
    "row": ("(float[5,100] x) => (float[5,100] y) { y = Mul(x, w) }", COLUMN_SCALES[:, None]),
    "element": ("(float[1,5] x) => (float[1,5] y) { y = Mul(x, w) }", COLUMN_SCALES),
    "matmul": (
        "(float[50,16] x) => (float[50,5] y) { y = MatMul(x, w) }",
        make_weights(16, 5) * COLUMN_SCALES,
    ),
    "channel": (
        "(float[1,3,8,8] x) => (float[1,5,8,8] y) { y = Conv(x, w) }",
        make_weights(5, 3, 1, 1) * COLUMN_SCALES[:, None, None, None],
    ),
}


def save_slice_pair(directory, name, factor):
    text, w = SLICE_MODELS[name]
    changed = np.where(np.abs(w) < 2e-3, w * np.float32(factor), w)
    return save_onnx(directory / "a.onnx", f"g {text}", w=w), save_onnx(
        directory / "b.onnx", f"g {text}", w=changed
    )


@pytest.mark.parametrize("factor", [0, 1.1])
@pytest.mark.parametrize("name", SLICE_MODELS)
def test_fault_in_a_small_slice_is_detected(tmp_path, name, factor):
    first, second = save_slice_pair(tmp_path, name, factor)
    run_netfold("verify", first, second, status=3)
    run_netfold("verify", second, first, status=3)


@pytest.mark.parametrize("name", SLICE_MODELS)
def test_rounding_in_a_small_slice_passes(tmp_path, name):
    run_netfold("verify", *save_slice_pair(tmp_path, name, 1 + 3e-7))


def test_slice_that_is_small_by_cancellation_passes(tmp_path):
    ports = "g (float[100,5] x) => (float[100,5] y)"
    constants = {"w": COLUMN_SCALES, "shift": np.float32([0, 0, 0, 0, 100])}
    shifted = "{ m = Mul(x, w) s = Add(m, shift) y = Sub(s, shift) }"
    first = save_onnx(tmp_path / "a.onnx", ports + shifted, **constants)
    run_netfold(
        "verify", first, save_onnx(tmp_path / "b.onnx", ports + "{ y = Mul(x, w) }", **constants)
    )


def test_erased_slice_is_detected_at_lower_precision(tmp_path):
    process = run_netfold("verify", *save_slice_pair(tmp_path, "column", 0), "--fp16", status=3)
    assert "index 4 of axis 1" in process.stderr
    run_netfold("verify", *save_slice_pair(tmp_path, "column", 1.001), "--fp16")


@pytest.mark.parametrize(("box_scale", "status"), [(640, 3), (1, 0)])
def test_scores_sharing_scale_with_boxes_are_checked_separately(tmp_path, box_scale, status):
    text = """g (float[1,4,16] x) => (float[1,8,16] y) {{
        scores = Sigmoid(x)
        boxes = Mul(scores, size)
        all = Concat<axis=1>(boxes, scores)
        {}
    }}"""
    constants = {"size": np.float32(box_scale), "step": np.float32(box_scale / 255)}
    first = save_onnx(tmp_path / "a.onnx", text.format("y = Identity(all)"), **constants)
    rounded = "q = QuantizeLinear(all, step) y = DequantizeLinear(q, step)"
    second = save_onnx(tmp_path / "b.onnx", text.format(rounded), **constants)
    run_netfold("verify", first, second, "--quantize", "int8", status=status)


LABEL_MODELS = {
    "classes": ("(float[10,4] x) => (int64[4] y)", "y = {}<keepdims=0>(s)", "ArgMax", "ArgMin"),
    "one class": ("(float[10] x) => (int64 y)", "y = {}<keepdims=0>(s)", "ArgMax", "ArgMin"),
    "narrowed classes": (
        "(float[10,64] x) => (uint8[1,64] y)", "i = {}(s) y = Cast<to=2>(i)", "ArgMax", "ArgMin",
    ),
    "top indices": (
        "(float[50] x) => (int64[5] y)", "v, y = TopK<largest={}>(s, five)", "1", "0",
    ),
    "flags": ("(float[64] x) => (bool[64] y)", "y = {}(s, half)", "Less", "Greater"),
    "pixels": (
        "(float[64] x) => (int32[64] y)", "t = {}(s) u = Mul(t, level) y = Cast<to=6>(u)",
        "Tanh", "Cos",
    ),
}  # fmt: skip


@pytest.mark.parametrize("flags", ["--fp16", "--quantize int8"])
@pytest.mark.parametrize("name", LABEL_MODELS)
def test_integer_outputs_are_bounded_at_lower_precision(tmp_path, name, flags):
    ports, template, correct_variant, faulty_variant = LABEL_MODELS[name]
    constants = {"five": [5], "half": np.float32(0.5), "level": np.float32(255)}

    def save_variant(file_name, prologue, variant):
        text = f"g {ports} {{ {prologue} {template.format(variant)} }}"
        return save_onnx(tmp_path / file_name, text, **constants)

    rounding = "h = Cast<to=10>(x) s = Cast<to=1>(h)"
    source = save_variant("source.onnx", "s = Identity(x)", correct_variant)
    rounded = save_variant("rounded.onnx", rounding, correct_variant)
    assert get_verification("verify", source, rounded, *flags.split())["verdict"] == "close"
    run_netfold(
        "verify",
        source,
        save_variant("wrong.onnx", rounding, faulty_variant),
        *flags.split(),
        status=3,
    )


LAYER_COUNT, WIDTH = 12, 128


def save_quantized_encoder(path, faulty_layer=None, reorders=False):
    """Save dynamically quantized layers, in which one rounding error changes all later steps."""
    lines, constants = [], {"third": np.float32(1 / 3)}
    for i in range(LAYER_COUNT):
        constants[f"w{i}"] = (make_weights(WIDTH, WIDTH, seed=i) * 127).astype(np.int8)
        constants[f"g{i}"] = make_weights(WIDTH, low=0.5, seed=i) + np.float32(
            0.1 * (i == faulty_layer)
        )
        scaling = (
            f"u{i} = Mul(f{i}, s{i}) m{i} = Mul(u{i}, third)"
            if reorders
            else f"t{i} = Mul(s{i}, third) m{i} = Mul(f{i}, t{i})"
        )
        lines.append(f"""
            q{i}, s{i}, z{i} = DynamicQuantizeLinear(x{i})
            p{i} = MatMulInteger(q{i}, w{i}, z{i})
            f{i} = Cast<to=1>(p{i})
            {scaling}
            r{i} = Relu(m{i})
            x{i + 1} = LayerNormalization(r{i}, g{i})""")
    ports = f"(float[256,{WIDTH}] x0) => (float[256,{WIDTH}] x{LAYER_COUNT})"
    return save_onnx(path, f"g {ports} {{ {''.join(lines)} }}", **constants)


def test_rounding_in_quantized_layers_is_verified_layer_by_layer(tmp_path):
    first = save_quantized_encoder(tmp_path / "a.onnx")
    result = get_verification(
        "verify", first, save_quantized_encoder(tmp_path / "b.onnx", None, True)
    )
    assert result["verdict"] == "same"
    assert result["outputs"][0]["relative"] > 0.01


@pytest.mark.parametrize("layer", [3, LAYER_COUNT - 1])
def test_fault_below_the_noise_of_quantized_layers_is_detected(tmp_path, layer):
    first = save_quantized_encoder(tmp_path / "a.onnx")
    run_netfold("verify", first, save_quantized_encoder(tmp_path / "b.onnx", layer, True), status=3)
