"""Which nodes transposes propagate through, and which block them."""

import numpy as np
import pytest
from models import convert_model, make_feed, make_weights, parse_onnx

TO_LAST, TO_FIRST = "Transpose<perm=[0,2,3,1]>", "Transpose<perm=[0,3,1,2]>"
BYTES = np.arange(1, 6, dtype=np.int8)

# Each body computes u from t: [n,3,4,5], a transposed input. The second entry transposes u back.
PROPAGATING_OPS = {
    "unary": ("u = Tanh(t)", TO_FIRST, {}),
    "vector operand": ("u = Mul(t, c)", TO_FIRST, {"c": make_weights(5)}),
    "matrix operand": ("u = Sub(c, t)", TO_FIRST, {"c": make_weights(4, 5)}),
    "select": ("p = Less(t, c) u = Where(p, t, c)", TO_FIRST, {"c": make_weights(3, 1, 1)}),
    "branches that meet": ("a = Relu(t) b = Exp(t) u = Add(a, b)", TO_FIRST, {}),
    "one operand twice": ("u = Concat<axis=1>(t, t)", TO_FIRST, {}),
    "split": ("a, b = Split<axis=2>(t) u = Sub(a, b)", TO_FIRST, {}),
    "slice": ("u = Slice(t, s, e, a)", TO_FIRST, {"s": [1, 0], "e": [3, 2], "a": [1, 3]}),
    "pad": ('u = Pad<mode="reflect">(t, p)', TO_FIRST, {"p": [0, 1, 2, 0, 0, 2, 1, 0]}),
    "tile": ("u = Tile(t, r)", TO_FIRST, {"r": [1, 2, 1, 3]}),
    "gather": ("u = Gather<axis=2>(t, i)", TO_FIRST, {"i": [3, 0, 0]}),
    "gather one": ("u = Gather<axis=1>(t, i)", "Transpose<perm=[0,2,1]>", {"i": 2}),
    "gather a matrix": (
        "u = Gather<axis=1>(t, i)",
        "Transpose<perm=[0,4,1,2,3]>",
        {"i": [[0, 2, 1], [1, 1, 0]]},
    ),
    "reduce": ("m = ReduceMean<axes=[1,2]>(t) u = Sub(t, m)", TO_FIRST, {}),
    "reduce and drop": ("u = ReduceMax<axes=[2],keepdims=0>(t)", "Transpose<perm=[0,2,1]>", {}),
    "arg max": ("i = ArgMax<axis=3>(t) f = Cast<to=1>(i) u = Add(t, f)", TO_FIRST, {}),
    "cumsum": ("u = CumSum(t, a)", TO_FIRST, {"a": 3}),
    "top k": ("u, i = TopK<axis=1>(t, k)", TO_FIRST, {"k": [2]}),
    "softmax": ("u = Softmax<axis=2>(t)", TO_FIRST, {}),
    "resize": (
        'u = Resize<mode="linear">(t, , s)',
        TO_FIRST,
        {"s": np.float32([1, 2, 3, 1])},
    ),
    "quantize per axis": (
        "q = QuantizeLinear<axis=3>(t, s, z) u = DequantizeLinear<axis=3>(q, s, z)",
        TO_FIRST,
        {"s": make_weights(5, low=0.02, high=0.05), "z": BYTES},
    ),
    "merging reshape": ("u = Reshape(t, s)", "Transpose<perm=[0,2,1]>", {"s": [0, 12, 5]}),
    "splitting reshape": (
        "r = Reshape(t, s) u = ReduceSum<keepdims=0>(r, a)",
        TO_FIRST,
        {"s": [0, 3, 2, 2, 5], "a": [3]},
    ),
}


@pytest.mark.parametrize("batch", ["2", "1", "n"])
@pytest.mark.parametrize("case", PROPAGATING_OPS)
def test_inverse_transposes_cancel_across_op(tmp_path, case, batch):
    body, inverse, constants = PROPAGATING_OPS[case]
    rank = inverse.count(",") + 1
    model = parse_onnx(
        f"""g (float[{batch},5,3,4] x) => (float[{",".join("?" * rank)}] y)
        {{ t = {TO_LAST}(x) {body} y = {inverse}(u) }}""",
        **constants,
    )
    assert convert_model(tmp_path, model).ops["Transpose"] == 0


# name: (graph, constants, expected operator counts)
GRAPHS = {
    "another user of the transpose keeps its data": (
        f"g (float[2,5,3,4] x) => (float[2,3,4,5] t, float[2,5,3,4] y)"
        f"{{ t = {TO_LAST}(x) r = Relu(t) y = {TO_FIRST}(r) }}",
        {},
        {"Transpose": 1, "Relu": 1},
    ),
    "siblings that are both outputs": (
        f"g (float[2,5,3,4] x) => (float[2,3,4,5] a, float[2,3,4,5] b)"
        f"{{ a = {TO_LAST}(x) b = {TO_LAST}(x) }}",
        {},
        {"Transpose": 1},
    ),
    "one transpose does not become two": (
        f"g (float[2,5,3,4] a, float[2,5,3,4] b) => (float[2,3,4,5] y)"
        f"{{ s = Add(a, b) y = {TO_LAST}(s) }}",
        {},
        {"Transpose": 1},
    ),
    "transposes sink below a concat": (
        f"g (float[2,5,3,4] a, float[2,6,3,4] b) => (float[2,3,4,11] y)"
        f"{{ s = {TO_LAST}(a) t = {TO_LAST}(b) y = Concat<axis=3>(s, t) }}",
        {},
        {"Transpose": 1},
    ),
    "cancelling keeps the second result of a split": (
        f"g (float[2,6,3,4] x) => (float[2,3,3,4] y)"
        f"{{ a, b = Split<axis=1>(x) t = {TO_LAST}(b) u = {TO_FIRST}(t) y = Sub(u, a) }}",
        {},
        {"Transpose": 0},
    ),
    "a square added to its own transpose": (
        "g (float[4,4] x) => (float[4,4] y)"
        "{ a = Exp(x) t = Transpose(a) s = Sub(a, t) y = Transpose(s) }",
        {},
        {"Transpose": 1},
    ),
    "a computed vector is reshaped": (
        f"g (float[2,5,3,4] x, float[5] v) => (float[2,5,3,4] y)"
        f"{{ t = {TO_LAST}(x) u = Mul(t, v) y = {TO_FIRST}(u) }}",
        {},
        {"Transpose": 0},
    ),
    "computed amounts are reordered": (
        f"g (float[2,5,3,4] x, int64[8] p) => (float[?,?,?,?] y)"
        f"{{ t = {TO_LAST}(x) u = Pad(t, p) y = {TO_FIRST}(u) }}",
        {},
        {"Transpose": 0},
    ),
    "a norm stays on the last axis": (
        f"g (float[2,5,3,4] x) => (float[2,5,3,4] y)"
        f"{{ t = {TO_LAST}(x) u = LayerNormalization(t, c) y = {TO_FIRST}(u) }}",
        {"c": make_weights(5)},
        {"Transpose": 2},
    ),
    "a reshape that merges swapped axes": (
        "g (float[2,3,4] x) => (float[12,2] y)"
        "{ t = Transpose<perm=[0,2,1]>(x) r = Reshape(t, s) e = Exp(r) y = Transpose(e) }",
        {"s": [2, 12]},
        {"Transpose": 1},
    ),
    "rows of a product": (
        "g (float[2,3,4] x) => (float[2,3,5] y)"
        "{ t = Transpose<perm=[1,0,2]>(x) m = MatMul(t, w) y = Transpose<perm=[1,0,2]>(m) }",
        {"w": make_weights(4, 5)},
        {"Transpose": 0},
    ),
    "dequantized weights": (
        "g (float[2,3,4] x) => (float[2,3,5] y)"
        "{ d = DequantizeLinear<axis=0>(q, s) w = Transpose(d) y = MatMul(x, w) }",
        {"q": np.arange(20, dtype=np.int8).reshape(5, 4), "s": make_weights(5, low=0.1)},
        {"Transpose": 0, "DequantizeLinear": 1},
    ),
    "inside a branch": (
        f"""g (bool c, float[2,5,3,4] x) => (float[2,5,3,4] y) {{
        y = If(c) <then_branch = a () => (float[2,5,3,4] z)
                   {{ t = {TO_LAST}(x) u = Exp(t) z = {TO_FIRST}(u) }},
                   else_branch = b () => (float[2,5,3,4] w)
                   {{ s = {TO_LAST}(x) v = Sin(s) w = {TO_FIRST}(v) }}> }}""",
        {},
        {"Transpose": 0},
    ),
}


@pytest.mark.parametrize("case", GRAPHS)
def test_expected_transposes_remain(tmp_path, case):
    text, constants, expected = GRAPHS[case]
    ops = convert_model(tmp_path, parse_onnx(text, **constants)).ops
    assert {name: ops[name] for name in expected} == expected


def test_region_is_one_rewrite_and_equal_cost_is_none(tmp_path):
    start = f"t = {TO_LAST}(x) a = Exp(t) b = Sin(a) c = Mul(a, b)"
    cheaper = f"g (float[2,5,3,4] x) => (float[2,5,3,4] y) {{ {start} y = {TO_FIRST}(c) }}"
    equal_cost = f"g (float[2,5,3,4] x) => (float[2,3,4,5] c) {{ {start} }}"
    assert convert_model(tmp_path, parse_onnx(cheaper)).fired.count("solve-layout") == 1
    assert "solve-layout" not in convert_model(tmp_path, parse_onnx(equal_cost)).fired


def test_dynamic_dims_may_be_empty_or_broadcast(tmp_path):
    model = parse_onnx(
        f"""g (float[n,5,h,4] a, float[n,5,k,4] b) => (float[n,5,?,4] y)
        {{ s = {TO_LAST}(a) t = {TO_LAST}(b) u = Add(s, t) y = {TO_FIRST}(u) }}"""
    )
    feeds = [make_feed(model, **sizes) for sizes in ({"h": 1}, {"k": 1}, {"n": 0})]
    assert convert_model(tmp_path, model, feeds=feeds).ops == {"Add": 1}
