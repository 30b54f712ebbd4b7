"""Core ops with no ONNX equivalent. One target has a kernel where the other decomposes the op, so
ONNX Runtime and LiteRT check each other."""

import onnx
import pytest
from models import make_feed
from runtimes import assert_same_outputs, run_model
from support import get_fired_rules, run_netfold

X = "%x: f32[2,4,6,3]"
TWO_INPUTS = f"{X}, %z: f32[2,4,6,3]"
PADS = "%a: i64[4] = const [1,0,1,2]"

# name: (inputs, nodes, the rules that fire for ONNX, those that fire for TFLite)
GRAPHS = {
    "space to batch": (
        X,
        f"{PADS}; %y = space_to_batch %x, %a window=[3,2]",
        "decompose-space-to-batch",
        "",
    ),
    "batch to space": (
        "%x: f32[12,2,3,2]",
        f"{PADS}; %y = batch_to_space %x, %a window=[3,2]",
        "decompose-batch-to-space",
        "",
    ),
    "stack": (TWO_INPUTS, "%y = stack %x, %z axis=1", "decompose-stack", ""),
    "unstack": (X, "%p, %q = unstack %x axis=0; %y = sub %p, %q", "decompose-unstack", ""),
    "gather in batches": (
        f"{X}, %i: i32[2,5]",
        "%y = gather %x, %i axis=2 batch_dims=1",
        "decompose-batched-gather",
        "",
    ),
    "all": ("%x: bool[8,2]", "%y = reduce_all %x axes=[1]", "decompose-all-any", ""),
    "sequences": (
        f"{X}, %n: i64[4]",
        "%k: i64[] = const 2; %m = add %n, %k; %y = reverse_sequence %x, %m axis=2 batch_dims=1",
        "reverse-leading-axes",
        "",
    ),
    "flags": (
        TWO_INPUTS,
        "%y = matmul %x, %z transpose_a=true",
        "transpose-matmul-operands",
        "",
    ),
    "angle": (TWO_INPUTS, "%y = atan2 %x, %z", "decompose-function", ""),
    "floored quotient": (
        "%x: i32[9]",
        "%k: i32[] = const -7; %d: i32[] = const 2; %s = add %x, %k; %y = floor_div %s, %d",
        "decompose-function",
        "",
    ),
    "tails": (
        X,
        "%p = erfc %x; %q = expm1 %p; %y = log1p %q",
        "decompose-function",
        "decompose-function",
    ),
    "softmax over two axes": (
        X,
        "%y = softmax %x axes=[1,3]",
        "normalize-last-axes",
        "normalize-last-axes",
    ),
    "even window of channels": (
        X,
        "%y = lrn %x layout=channels_last size=2 alpha=0.3 beta=0.75 gamma=1",
        "decompose-lrn",
        "decompose-lrn",
    ),
    "angles that broadcast": (f"{X}, %z: f32[3]", "%y = atan2 %x, %z", "", "broadcast-operands"),
    "many summands": (f"{TWO_INPUTS}, %v: f32[3]", "%y = add_n %x, %z, %v", "", "decompose-add-n"),
    "narrow indices": (X, "%y = arg_max %x axis=1 elem=i16", "", "cast-result"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_onnx_runtime_and_litert_agree(tmp_path, name):
    inputs, nodes, *rules = GRAPHS[name]
    source = tmp_path / "source.nf"
    source.write_text(
        "\n".join(["netfold 1", f"graph g({inputs}) {{", *nodes.split("; "), "return %y", "}"])
    )
    results = [tmp_path / "result.onnx", tmp_path / "result.tflite"]
    for result, target_rule, other_rule in zip(results, rules, reversed(rules), strict=True):
        names = get_fired_rules(run_netfold(source, result, "--trace"))
        assert target_rule in names if target_rule else other_rule not in names
    feed = make_feed(onnx.load(results[0]))
    assert_same_outputs(run_model(results[0], feed), run_model(results[1], feed))
