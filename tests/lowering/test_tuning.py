"""Rewrites that make a model faster in XNNPACK."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from lowering.cases import Case, make_case_test
from models import count_operators, make_weights
from runtimes import assert_same_outputs, run_model
from support import get_fired_rules, run_netfold

FINITE = ("--enable", "xnnpack-finite-data")


def make_case(shape, body, rules, **constants):
    return Case(f"float[{shape}] x", body, rules=rules, constants=constants, flags=FINITE)


def make_depthwise_case(height, width, rules, attributes="", pads=None, outputs=3):
    pads = pads or [height // 2, width // 2] * 2
    body = f"c = Conv<group=3, pads={pads}{attributes}>(x, w, b) y = Relu(c)"
    return make_case(
        "n,3,h,w", body, rules, w=make_weights(outputs, 1, height, width), b=make_weights(outputs)
    )


def make_few_channel_case(outputs, attributes, rules, width=48, kernel_width=5, height=200):
    body = f"c = Conv<{attributes}>(x, w, b) y = Relu(c)"
    constants = {"w": make_weights(outputs, 8, 5, kernel_width) / 8, "b": make_weights(outputs)}
    return make_case(f"2,8,{height},{width}", body, rules, **constants)


def make_conv_transpose_case(kernel_shape, attributes, rules):
    body = f"c = ConvTranspose<{attributes}>(x, w, b) y = Relu(c)"
    return make_case("2,4,7,8", body, rules, w=make_weights(4, 3, *kernel_shape), b=make_weights(3))


def make_scale_case(shape, rules):
    body = "m = Mul(x, s) a = Add(m, t) y = Relu(a)"
    return make_case("2,3,4,5", body, rules, s=make_weights(*shape), t=make_weights(5, seed=1))


def make_pad_case(shape, pads, rules):
    return make_case(shape, "y = Pad(x, p, v)", rules, p=pads, v=np.float32(3))


def make_mirror_pad_case(shape, pads, rules):
    return make_case(shape, 'y = Pad<mode="reflect">(x, p)', rules, p=pads)


def make_concat_case(shape, rules):
    body = "a = Neg(x) b = Abs(x) c = Sin(x) y = Concat<axis=3>(a, x, b, c)"
    return make_case(shape, body, rules)


SPLIT, WIDEN, BLOCKS = "split-depthwise-taps", "widen-convolution", "upsample-by-blocks"
SHUFFLE = np.arange(12).reshape(3, 4).T.ravel()

CASES = {
    "7x7 depthwise": make_depthwise_case(7, 7, SPLIT),
    "9x9 depthwise": make_depthwise_case(9, 9, SPLIT),
    "1x31 depthwise": make_depthwise_case(1, 31, SPLIT),
    "dilated depthwise": make_depthwise_case(7, 5, SPLIT, ", dilations=[2,3]", [6, 6, 6, 6]),
    "depthwise of even height": make_depthwise_case(4, 7, SPLIT, pads=[1, 3, 2, 3]),
    "5x5 depthwise": make_depthwise_case(5, 5, f"-{SPLIT}"),
    "11x11 depthwise": make_depthwise_case(11, 11, f"-{SPLIT}"),
    "strided depthwise": make_depthwise_case(7, 7, f"-{SPLIT}", ", strides=[2,2]"),
    "causal depthwise": make_depthwise_case(7, 7, f"-{SPLIT}", pads=[6, 6, 0, 0]),
    "depthwise with a multiplier": make_depthwise_case(7, 7, f"-{SPLIT}", outputs=6),
    "one channel": make_few_channel_case(1, "pads=[2,2,2,2]", f"{WIDEN} fuse-activation"),
    "three channels, valid": make_few_channel_case(3, "strides=[1,1]", WIDEN, width=52),
    "few channels, strided": make_few_channel_case(
        2, 'strides=[2,2], auto_pad="SAME_UPPER"', WIDEN, kernel_width=9
    ),
    "few channels, a remainder": make_few_channel_case(
        2, "strides=[1,2]", WIDEN, width=56, kernel_width=9
    ),
    "few channels, padded apart": make_few_channel_case(2, "pads=[0,4,0,0]", WIDEN),
    "a long row": make_few_channel_case(1, "pads=[2,2,2,2]", WIDEN, width=4001, height=1),
    "a long row, strided": make_few_channel_case(
        2, "strides=[1,2]", WIDEN, width=4006, kernel_width=9, height=5
    ),
    "little work": make_few_channel_case(1, "pads=[2,2,2,2]", f"-{WIDEN}", height=2),
    "many channels": make_few_channel_case(12, "pads=[2,2,2,2]", f"-{WIDEN}"),
    "a prime width": make_few_channel_case(1, "pads=[2,2,2,2]", f"-{WIDEN}", width=47),
    "few channels, dilated": make_few_channel_case(1, "dilations=[1,2]", f"-{WIDEN}"),
    "blocks of 2": make_conv_transpose_case((2, 2), "strides=[2,2]", f"{BLOCKS} fuse-activation"),
    "blocks of 3": make_conv_transpose_case((3, 3), "strides=[3,3]", BLOCKS),
    "overlap": make_conv_transpose_case((4, 4), "strides=[2,2], pads=[1,1,1,1]", f"-{BLOCKS}"),
    "oblong blocks": make_conv_transpose_case((2, 3), "strides=[2,3]", f"-{BLOCKS}"),
    "blocks and a margin": make_conv_transpose_case(
        (2, 2), "strides=[2,2], output_padding=[1,1]", f"-{BLOCKS}"
    ),
    "scaled channels": make_scale_case((5,), "scale-by-convolving fuse-activation"),
    "scaled rows": make_scale_case((4, 1), "-scale-by-convolving"),
    "short runs": make_pad_case("2,50,60,3", [0, 1, 2, 0, 1, 0, 3, 0], "pad-longer-runs"),
    "padded runs": make_pad_case("2,50,60,3", [0, 1, 2, 1, 1, 0, 3, 0], "-pad-longer-runs"),
    "long runs": make_pad_case("2,50,60,8", [0, 1, 2, 0, 1, 0, 3, 0], "-pad-longer-runs"),
    "planes": make_concat_case("1,70,60,1", "interleave-planes"),
    "planes of a batch": make_concat_case("2,70,60,1", "-interleave-planes"),
    "pairs of planes": make_concat_case("1,70,60,2", "-interleave-planes"),
    "a mirror": make_mirror_pad_case("1,70,60,8", [0, 2, 59, 0, 0, 3, 1, 0], "mirror-by-gathering"),
    "mirrored channels": make_mirror_pad_case(
        "1,70,60,8", [0, 2, 0, 1, 0, 3, 0, 0], "-mirror-by-gathering"
    ),
    "a small mirror": make_mirror_pad_case(
        "1,7,6,8", [0, 2, 1, 0, 0, 3, 1, 0], "-mirror-by-gathering"
    ),
    "two classes": make_case("1,4100,2", "y = Softmax(x)", "softmax-of-pairs"),
    "three classes": make_case("1,4100,3", "y = Softmax(x)", "-softmax-of-pairs"),
    "a few pairs": make_case("1,9,2", "y = Softmax(x)", "-softmax-of-pairs"),
    "a shuffle": make_case(
        "n,5,12", "y = Gather<axis=2>(x, i)", "shuffle-by-transposing", i=SHUFFLE
    ),
    "another order": make_case(
        "n,5,12",
        "y = Gather<axis=2>(x, i)",
        "-shuffle-by-transposing",
        i=[*SHUFFLE[:10], *SHUFFLE[:9:-1]],
    ),
    "a computed bias": Case(
        "float[1,4] x, float[3] b",
        "y = Gemm(x, w, b)",
        "FULLY_CONNECTED ADD",
        constants={"w": make_weights(4, 3)},
    ),
}

test_tuning = make_case_test(CASES)


@pytest.mark.parametrize("name", ["7x7 depthwise", "one channel", "scaled channels"])
def test_nan_does_not_spread_by_default(tmp_path, name):
    case = replace(CASES[name], rules="", flags=(), sizes=({"n": 1, "h": 24, "w": 24},))
    (feed,) = case.make_feeds(case.build_model())
    feed["x"][0, 1, 2, 3] = feed["x"].flat[feed["x"].size // 3] = np.nan
    # Runtimes differ on the relu of NaN.
    replace(case, body=case.body.replace("Relu", "Identity"), feed=feed).check_conversion(tmp_path)


@pytest.mark.parametrize("target", ["tflite-micro", "tflite-gpu", "circle"])
def test_other_runtimes_get_no_xnnpack_tuning(tmp_path, target):
    source, result = tmp_path / "source.onnx", tmp_path / f"result.{target.split('-')[0]}"
    onnx.save(CASES["blocks of 2"].build_model(), source)
    process = run_netfold(source, result, "--target", target, "--trace")
    assert BLOCKS not in get_fired_rules(process)


def test_tflite_source_gains_operators_only_on_request(tmp_path):
    source, untuned, result = (tmp_path / name for name in ("a.onnx", "b.tflite", "c.tflite"))
    onnx.save(CASES["blocks of 2"].build_model(), source)
    run_netfold(source, untuned, "--disable", "tune-for-xnnpack")
    for flags, count in ([], 0), (["--enable", "xnnpack-more-operators"], 1):
        run_netfold(untuned, result, *flags)
        assert count_operators(result)["DEPTH_TO_SPACE"] == count


def convert_text(directory, nodes, *flags):
    """Converts `nodes` in the text form. Returns the result's outputs and the fired rules."""
    lines = ["netfold 1", "graph g(%x: f32[70,60,8]) {", *nodes.split("; "), "return %y", "}"]
    (directory / "source.nf").write_text("\n".join(lines))
    names = get_fired_rules(
        run_netfold(directory / "source.nf", directory / "result.tflite", "--trace", *flags)
    )
    return run_model(directory / "result.tflite", {"x": make_weights(70, 60, 8)}), names


STACK = "%n = neg %x; %s = stack %x, %n axis=1"
SIZES = "%z: i64[2] = const [350,192]"


@pytest.mark.parametrize(
    ("nodes", "rule", "fires"),
    [
        (f"{STACK}; {SIZES}; %y = reshape %s, %z", "stack-by-joining", True),
        (f"{STACK}; %y = abs %s", "stack-by-joining", False),
        (
            "%p: i64[6] = const [3,1,0,2,60,0]; %y = pad %x, %p border=symmetric",
            "mirror-by-gathering",
            True,
        ),
    ],
)
def test_tuned_and_untuned_results_agree(tmp_path, nodes, rule, fires):
    untuned, _ = convert_text(tmp_path, nodes, "--disable", "tune-for-xnnpack")
    tuned, names = convert_text(tmp_path, nodes)
    assert_same_outputs(untuned, tuned)
    assert (rule in names) == fires
