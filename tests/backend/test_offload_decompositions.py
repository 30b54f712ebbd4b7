"""Decompositions that only an accelerator needs, with and without support for the op."""

import numpy as np
import pytest
from models import convert_model, make_weights, parse_onnx

IMAGE = "g (float[1,4,6,6] x)"

# rule: (model, the profile line that makes the rule unnecessary, the other profile lines)
CASES = {
    "decompose-mean": (
        parse_onnx(f"{IMAGE} => (float[1,1,6,6] y) {{ y = ReduceMean(x, a) }}", 18, a=[1]),
        "ops reduce_mean",
        "ops reduce_sum div mul",
    ),
    "spell-out-padding": (
        parse_onnx(
            f'{IMAGE} => (float[1,2,6,6] y) {{ y = Conv<auto_pad="SAME_UPPER">(x, w) }}',
            w=make_weights(2, 4, 2, 2),
        ),
        "ops conv",
        "op conv padding=explicit",
    ),
    "decompose-to-reshape": (
        parse_onnx(
            f"{IMAGE} => (float[4,6,6] y) {{ r = Relu(x) s = Squeeze(r, a) y = Softmax(s) }}", a=[0]
        ),
        "ops squeeze",
        "ops reshape relu softmax",
    ),
    "decompose-blocks": (
        parse_onnx(f"{IMAGE} => (float[1,16,3,3] y) {{ y = SpaceToDepth<blocksize=2>(x) }}"),
        "ops space_to_depth",
        "ops reshape transpose",
    ),
    "cast-in-two-steps": (
        parse_onnx("g (int8[5] x) => (float[5] y) { y = Cast<to=1>(x) }"),
        "ops cast",
        "op cast types=[i8,i32]\nop cast types=[i32,f32]",
    ),
}


@pytest.mark.parametrize("has_op", [False, True])
@pytest.mark.parametrize("rule", CASES)
def test_only_unsupported_ops_are_decomposed(tmp_path, rule, has_op):
    model, op_line, other_lines = CASES[rule]
    profile = tmp_path / "chip.profile"
    profile.write_text(f"{other_lines}\n{op_line if has_op else ''}\n")
    # The trace names only the offload pass, so disable the rule to show that it was used.
    assert ("offload" in convert_model(tmp_path, model, "--target", profile).fired) != has_op
    assert (
        "offload"
        not in convert_model(tmp_path, model, "--target", profile, "--disable", rule).fired
    )


@pytest.mark.parametrize(("target", "widens"), [("tflite-micro", True), ("tflite", False)])
def test_float16_weights_are_widened_only_if_required(tmp_path, target, widens):
    text = f"{IMAGE} => (float[1,32,4,4] y) {{ f = Cast<to=1>(h) y = Conv(x, f) }}"
    model = parse_onnx(text, h=make_weights(32, 4, 3, 3).astype(np.float16))
    result = convert_model(tmp_path, model, "--target", target, to="tflite")
    assert ("store-weights-wide" in result.fired) == widens
