"""Rules whose patterns or results ONNX cannot express, so their graphs use the text form."""

import numpy as np
import pytest
from models import make_weights
from runtimes import assert_same_outputs, run_model
from support import get_fired_rules, run_netfold

CONSTANTS = """
%one: f32[] = const 1
%filters: f32[2,2,2,2] = const [1,2,3,4,5,6,7,8,-1,-2,-3,-4,-5,-6,-7,-8]
%none: i64[4] = const 0
%rows: i64[4] = const [1,0,1,0]
"""
WINDOW = "strides=[1,1] dilations=[1,1] pads=[0,0,0,0] layout=channels_last"
CONV = f"filter=[2,3,1,0] groups=1 {WINDOW}"


def format_dilated_conv(cropped):
    return (
        f"%a = space_to_batch %x, %none window=[2,2]; %b = conv %a, %filters {CONV};"
        f"%y = batch_to_space %b, {cropped} window=[2,2]"
    )


def format_conv_pool(pool):
    return f"%a = conv %x, %filters {CONV}; %b = {pool} %a window=[2,2] {WINDOW}; %y = relu %b"


@pytest.mark.parametrize(
    ("rule", "fires", "nodes"),
    [
        ("remove-identity", True, "%a = identity %x; %y = sin %a"),
        ("remove-identity", False, "%y = sin %x"),
        ("add-pair", True, "%y = add_n %x, %x"),
        ("add-pair", False, "%y = add_n %x, %x, %x"),
        ("stack-as-reshape", True, "%y = stack %x axis=1"),
        ("stack-as-reshape", False, "%y = stack %x, %x axis=1"),
        ("fuse-swish", True, "%a = sigmoid %x; %y = mul %x, %a"),
        ("fuse-swish", False, "%a = add %x, %one; %b = sigmoid %a; %y = mul %x, %b"),
        ("fuse-dilation", True, format_dilated_conv("%none")),
        ("fuse-dilation", False, format_dilated_conv("%rows")),
        ("hoist-relu", True, format_conv_pool("max_pool")),
        ("hoist-relu", False, format_conv_pool("avg_pool")),
    ],
)
def test_rule_fires_as_expected(tmp_path, rule, fires, nodes):
    source, optimized = tmp_path / "source.nf", tmp_path / "optimized.nf"
    body = CONSTANTS + nodes.replace(";", "\n")
    source.write_text(
        f'netfold 1\ngraph g(%x: f32[1,6,8,2] as "x") {{{body}\nreturn %y as "y"\n}}\n'
    )
    target = ["--target", "onnx"] if rule == "hoist-relu" else []
    assert (rule in get_fired_rules(run_netfold(source, optimized, "--trace", *target))) == fires

    run_netfold(source, tmp_path / "plain.onnx", "--stop-after", 0)
    run_netfold(optimized, tmp_path / "optimized.onnx")
    feed = {"x": np.float32(4) * make_weights(1, 6, 8, 2)}
    assert_same_outputs(
        run_model(tmp_path / "plain.onnx", feed), run_model(tmp_path / "optimized.onnx", feed)
    )
