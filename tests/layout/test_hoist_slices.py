"""Pools, slices and gathers that are hoisted above their producers."""

import pytest
from models import convert_model, make_weights, parse_onnx

POOLS = {
    "plain": ("", "kernel_shape=[2,2], strides=[2,2]", 1, True),
    "partial windows": ("", "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]", 1, True),
    "counted padding": (
        "",
        "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1",
        1,
        False,
    ),
    "no smaller": ("", "kernel_shape=[2,2]", 1, False),
    "a wide window": ("", "kernel_shape=[2,2], strides=[2,2]", 3, False),
    "a padded layer": ("<pads=[1,1,1,1]>", "kernel_shape=[2,2], strides=[2,2]", 1, False),
    "a strided layer": ("<strides=[2,2]>", "kernel_shape=[2,2], strides=[2,2]", 1, False),
}


@pytest.mark.parametrize("name", POOLS)
def test_pool_before_conv(tmp_path, name):
    conv, pool, kernel_size, fires = POOLS[name]
    body = f"a = Conv{conv}(x, w, b) y = AveragePool<{pool}>(a)"
    text = f"g (float[n,4,8,10] x) => (float[?,?,?,?] y) {{ {body} }}"
    result = convert_model(
        tmp_path,
        parse_onnx(text, w=make_weights(3, 4, kernel_size, kernel_size), b=make_weights(3)),
    )
    assert ("pool-before-conv" in result.fired) == fires


BLOCK = """a = MatMul(x, w) r = Add(a, z) l = LayerNormalization(r, scale) h = MatMul(l, v)
    t = Tanh(h) p = Add(t, positions) s = Add(p, r)"""
FIRST_ROW = "y = Gather<axis=1>(s, zero)"

SELECTIONS = {
    "a token": (f"{BLOCK} {FIRST_ROW}", 2, True),
    "the last token": (f"{BLOCK} y = Slice(s, last, end, one)", 3, True),
    "listed tokens": (f"{BLOCK} y = Gather<axis=1>(s, listed)", 3, True),
    "a sample": (f"{BLOCK} y = Gather(s, zero)", 2, True),
    "a channel": (f"{BLOCK} y = Gather<axis=2>(s, zero)", 2, False),
    "most tokens": (f"{BLOCK} y = Slice(s, one, end, one)", 3, False),
    "most tokens of a head": ("s = MatMul(x, w) y = Slice(s, one, end, one)", 3, True),
    "a mean per sample": (
        f"m = ReduceMean<axes=[1]>(z) a = MatMul(x, w) s = Sub(a, m) {FIRST_ROW}",
        2,
        True,
    ),
    "all rows are used": (
        "s = MatMul(x, w) g = Gather<axis=1>(s, zero) m = ReduceMax<axes=[1], keepdims=0>(s)"
        " y = Add(g, m)",
        2,
        False,
    ),
    "no product": (f"s = Add(x, z) {FIRST_ROW}", 2, False),
    "rows are mixed": (f"a = MatMul(x, w) s = Softmax<axis=1>(a) {FIRST_ROW}", 2, False),
    "rows are summed": (
        f"a = MatMul(x, w) m = ReduceMean<axes=[1]>(a) s = Sub(a, m) {FIRST_ROW}",
        2,
        False,
    ),
    "three entries": (
        f"c = Softmax<axis=1>(x) a = MatMul(x, w) b = Mul(a, z) s = Add(b, c) {FIRST_ROW}",
        2,
        False,
    ),
}


@pytest.mark.parametrize("to", ["onnx", "tflite"])
@pytest.mark.parametrize("name", SELECTIONS)
def test_pick_rows_early(tmp_path, to, name):
    body, rank, fires = SELECTIONS[name]
    text = f"g (float[2,7,4] x, float[2,7,4] z) => (float[{','.join('?' * rank)}] y) {{ {body} }}"
    constants = {"w": make_weights(4, 4), "v": make_weights(4, 4, seed=1), "scale": make_weights(4)}
    constants |= {"positions": make_weights(7, 4), "zero": 0, "one": [1], "last": [-1], "end": [99]}
    result = convert_model(tmp_path, parse_onnx(text, listed=[5, 2], **constants), to=to)
    assert ("pick-rows-early" in result.fired) == fires
