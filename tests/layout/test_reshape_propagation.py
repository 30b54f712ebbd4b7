"""Which nodes reshapes propagate through, and which block them."""

import pytest
from models import convert_model, make_feed, make_weights, parse_onnx

# Each body computes u from t: [6,4], the flattened input. The rows of u are then split again.
BODIES = {
    "unary": ("u = Tanh(t)", {}, 0),
    "bias": ("u = Sub(c, t)", {"c": make_weights(4)}, 0),
    "a constant per row": ("u = Mul(t, c)", {"c": make_weights(6, 1)}, 0),
    "norm": ("u = LayerNormalization(t, c, c)", {"c": make_weights(4)}, 0),
    "mean": ("m = ReduceMax<axes=[1]>(t) u = Sub(t, m)", {}, 0),
    "softmax": ("u = Softmax(t)", {}, 0),
    "split and concat": ("a, b = Split<axis=1>(t) e = Exp(a) u = Concat<axis=1>(b, e)", {}, 0),
    "product": ("u = MatMul(t, w)", {"w": make_weights(4, 4)}, 0),
    "sum along the merged axis": ("u = CumSum(t, a)", {"a": 0}, 2),
    "product along the merged axis, whose weights take the shape": (
        "u = MatMul(w, t)",
        {"w": make_weights(6, 6)},
        1,
    ),
}


@pytest.mark.parametrize("case", BODIES)
def test_inverse_reshapes_cancel(tmp_path, case):
    body, constants, expected_count = BODIES[case]
    model = parse_onnx(
        f"""g (float[2,3,4] x) => (float[2,3,4] y)
        {{ t = Reshape(x, rows) {body} y = Reshape(u, back) }}""",
        rows=[6, 4],
        back=[2, 3, 4],
        **constants,
    )
    assert convert_model(tmp_path, model).ops["Reshape"] == expected_count


def test_partial_broadcast_of_merged_axes_blocks_reshapes(tmp_path):
    model = parse_onnx(
        """g (float[6,4] x, float[3,1] c) => (float[6,4] y)
        { t = Reshape(x, split) u = Add(t, c) y = Reshape(u, rows) }""",
        rows=[6, 4],
        split=[2, 3, 4],
    )
    assert convert_model(tmp_path, model).ops["Reshape"] == 2


def build_residual_stream(sizes, layers, dense):
    lines = ["whole = Shape(x0)"]
    for i in range(layers):
        lines += [f"n{i} = LayerNormalization(x{i}, gain)", dense.format(i=i)]
        lines += [f"t{i} = Tanh(d{i}) x{i + 1} = Add(x{i}, t{i})"]
    text = f"g (float[{sizes},4] x0) => (float[{sizes},4] x{layers}) {{ {' '.join(lines)} }}"
    return parse_onnx(
        text, gain=make_weights(4), w=make_weights(4, 4), bias=make_weights(4), rows=[-1, 4]
    )


FLATTENED = "r{i} = Reshape(n{i}, rows) g{i} = Gemm(r{i}, w, bias) d{i} = Reshape(g{i}, whole)"
BATCHED = "m{i} = MatMul(n{i}, w) d{i} = Add(m{i}, bias)"


@pytest.mark.parametrize("sizes", ["2,3", "b,s"])
@pytest.mark.parametrize("dense", [FLATTENED, BATCHED])
def test_residual_stream_keeps_one_rank(tmp_path, sizes, dense):
    model = build_residual_stream(sizes, 8, dense)
    feeds = [make_feed(model, b=2), make_feed(model, b=1, s=1)]
    ops = convert_model(tmp_path, model, feeds=feeds).ops
    assert (ops["Reshape"], ops["Gemm"], ops["MatMul"]) == (2, 8, 0)


def test_single_layer_gets_no_reshapes(tmp_path):
    assert convert_model(tmp_path, build_residual_stream("2,3", 1, BATCHED)).ops["Reshape"] == 0
