"""--target ort: each fusion from several decompositions, negative cases, and reading the result."""

import numpy as np
import onnx
import pytest
from models import convert_model, make_feed, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import run_netfold


def convert_for_ort(directory, model, *flags, feeds=None):
    """Converts for `ort`, checks with ONNX Runtime and --verify, and returns the operators."""
    return convert_model(directory, model, "--target", "ort", "--verify", *flags, feeds=feeds).ops


def make_ints(*numbers):
    return np.int64(numbers)


def build_attention(scores, inputs="", guard="w = Identity(p)"):
    """Builds self-attention, in which `scores` computes `z` from the product `qk`."""
    size, heads = 8, 2
    width = size * heads
    text = f"""g (float[b,s,{width}] x {inputs}) => (float[b,s,{width}] y) {{
        q0 = MatMul(x, wq) q1 = Add(q0, bias) q2 = Reshape(q1, apart)
        k0 = MatMul(x, wk) k1 = Add(k0, bias) k2 = Reshape(k1, apart)
        v0 = MatMul(x, wv) v1 = Add(v0, bias) v2 = Reshape(v1, apart)
        q = Transpose<perm = [0,2,1,3]>(q2)
        k = Transpose<perm = [0,2,3,1]>(k2)
        v = Transpose<perm = [0,2,1,3]>(v2)
        qk = MatMul(q, k)
        {scores}
        p = Softmax<axis = -1>(z)
        {guard}
        o = MatMul(w, v)
        t = Transpose<perm = [0,2,1,3]>(o)
        y = Reshape(t, joined)
    }}"""
    matrices = {f"w{n}": make_weights(width, width, seed=ord(n)) / size for n in "qkv"}
    numbers = {"two": 2, "zero": 0, "lowest": -3e38, "never": -np.inf, "mild": -4}
    numbers = {name: np.float32(number) for name, number in numbers.items()}
    shapes = {"apart": make_ints(0, 0, heads, size), "joined": make_ints(0, 0, width)}
    return parse_onnx(text, bias=make_weights(width), **matrices, **numbers, **shapes)


@pytest.mark.parametrize(
    ("inputs", "scores"),
    [
        ("", "z = Div(qk, two)"),
        (", float[b,1,1,s] m", "a = Mul(qk, two) z = Add(m, a)"),
        (", float[s,s] m, float[2,1,s] n", "a = Add(qk, m) c = Div(a, two) z = Add(c, n)"),
        (", bool[b,1,s,s] m", "z = Where(m, qk, lowest)"),
        (", bool[s] m, float[s,s] n", "a = Add(qk, n) z = Where(m, lowest, a)"),
    ],
)
def test_attention_is_fused(tmp_path, inputs, scores):
    model = build_attention(scores, inputs=inputs)
    sizes = [(2, 5), (1, 1), (0, 3), (2, 0)]
    ops = convert_for_ort(tmp_path, model, feeds=[make_feed(model, b=b, s=s) for b, s in sizes])
    assert ops["MultiHeadAttention"] == 1
    assert not ops["Softmax"] + ops["Transpose"]


def test_attention_broadcasts_inputs_whose_axes_share_a_name(tmp_path):
    model = build_attention("z = Add(qk, m)", inputs=", float[b,1,s,s] m")
    shapes = [((1, 5), (3, 1, 5, 5)), ((3, 5), (1, 1, 1, 1)), ((2, 1), (2, 1, 4, 1))]
    feeds = [{"x": make_weights(*x, 16), "m": make_weights(*mask)} for x, mask in shapes]
    assert convert_for_ort(tmp_path, model, feeds=feeds)["MultiHeadAttention"] == 1


def test_attention_fails_on_caches_of_unequal_length(tmp_path):
    model = parse_onnx(
        """g (float[1,2,1,4] q, float[1,2,past,4] k, float[1,2,past,4] v,
                             float[1,1,1,past] m) => (float[1,2,1,4] y) {
        keys = Concat<axis = 2>(k, q) values = Concat<axis = 2>(v, q)
        bias = Pad(m, pads) kt = Transpose<perm = [0,1,3,2]>(keys)
        qk = MatMul(q, kt) z = Add(qk, bias) p = Softmax(z) y = MatMul(p, values)
    }""",
        pads=make_ints(0, 0, 0, 0, 0, 0, 0, 1),
    )
    result = convert_model(tmp_path, model, "--target", "ort")
    assert result.ops["MultiHeadAttention"] == 1
    for name, shape in [("k", (1, 2, 0, 4)), ("m", (1, 1, 1, 0))]:
        with pytest.raises(Exception, match="MultiHeadAttention"):
            run_model(result.path, make_feed(model) | {name: make_weights(*shape)})


@pytest.mark.parametrize("mask_heads", [1, 2])
def test_fully_masked_query_gives_zeros(tmp_path, mask_heads):
    model = build_attention(
        "a = Where(m, zero, never) z = Add(qk, a)",
        inputs=f", bool[b,{mask_heads},s,s] m",
        guard="n = IsNaN(p) w = Where(n, zero, p)",
    )
    feed = make_feed(model)
    feed["m"][0, 0, 1] = False
    ops = convert_for_ort(tmp_path, model, feeds=[feed])
    assert (ops["MultiHeadAttention"], ops["IsNaN"]) == (1, 0)


@pytest.mark.parametrize(
    ("scores", "guard"),
    [
        ("z = Where(m, qk, mild)", "w = Identity(p)"),
        ("z = Tanh(qk)", "w = Identity(p)"),
        ("z = Identity(qk)", "w = Where(m, p, zero)"),
    ],
)
def test_other_arithmetic_is_not_fused_as_attention(tmp_path, scores, guard):
    assert (
        convert_for_ort(tmp_path, build_attention(scores, inputs=", bool[s,s] m", guard=guard))[
            "Softmax"
        ]
        == 1
    )


@pytest.mark.parametrize("scores", ["Add(qk, m)", "Identity(qk)"])
def test_cross_attention_without_heads(tmp_path, scores):
    model = parse_onnx(f"""g (float[b,s,4] q, float[b,t,4] k, float[b,t,6] v, float[b,1,t] m)
                           => (float[b,s,6] y) {{
        kt = Transpose<perm = [0,2,1]>(k)
        qk = MatMul(q, kt) z = {scores} p = Softmax(z) y = MatMul(p, v)
    }}""")
    feeds = [make_feed(model, b=2, s=3, t=t) for t in (5, 1, 0)]
    assert convert_for_ort(tmp_path, model, feeds=feeds)["MultiHeadAttention"] == 1


@pytest.mark.parametrize("mask", ["1,1,s,t", "b,6,s,t"])
@pytest.mark.parametrize("kv_heads", [1, 2])
def test_shared_keys_are_not_repeated(tmp_path, kv_heads, mask):
    text = f"""g (float[b,6,s,4] q, float[b,{kv_heads},t,4] k, float[b,{kv_heads},t,4] v,
                  float[{mask}] m) => (float[b,6,s,4] y) {{
        k1 = Unsqueeze(k, axis) k2 = Expand(k1, times) k3 = Reshape(k2, shape)
        v1 = Unsqueeze(v, axis) v2 = Expand(v1, times) v3 = Reshape(v2, shape)
        kt = Transpose<perm = [0,1,3,2]>(k3)
        qk = MatMul(q, kt) z = Add(qk, m) p = Softmax(z)
        n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v3)
    }}"""
    model = parse_onnx(
        text,
        zero=np.float32(0),
        axis=make_ints(2),
        times=make_ints(6 // kv_heads, 1, 1),
        shape=make_ints(0, 6, -1, 4),
    )
    ops = convert_for_ort(tmp_path, model, feeds=[make_feed(model, b=2, s=3, t=5)])
    assert (ops["MultiHeadAttention"], ops["Resize"], ops["Softmax"]) == (1, 0, 0)


@pytest.mark.parametrize(("order", "gathers"), [((0, 0, 1, 1), 0), ((0, 1, 0, 1), 2)])
def test_heads_repeated_by_gather(tmp_path, order, gathers):
    text = """g (float[1,4,3,4] q, float[1,2,t,4] k, float[1,2,t,4] v) => (float[1,4,3,4] y) {
        keys = Gather<axis = 1>(k, order) values = Gather<axis = 1>(v, order)
        kt = Transpose<perm = [0,1,3,2]>(keys)
        qk = MatMul(q, kt) p = Softmax(qk) y = MatMul(p, values)
    }"""
    assert (
        convert_for_ort(tmp_path, parse_onnx(text, order=make_ints(*order)))["MultiHeadAttention"]
        == 1
    )
    nodes = onnx.load(tmp_path / "result.onnx").graph.node
    assert (
        sum(node.input[0] in "kv" and node.op_type != "MultiHeadAttention" for node in nodes)
        == gathers
    )


ROTATE_HALF = """all = Concat<axis = -1>(a, {second}) c = Cos(all) s = Sin(all)
    low = Slice(x, start, middle, last) high = Slice(x, middle, end, last)
    minus = Neg(high) turned = Concat<axis = -1>(minus, low)
    straight = Mul(x, c) crossed = Mul(s, turned) y = Add(straight, crossed)"""
HALVES = """c = Cos(a) s = Sin(a) low, high = Split<axis = -1>(x)
    lc = Mul(low, c) hs = Mul(high, s) hc = Mul(c, high) ls = Mul(low, s)
    first = {combine}(lc, hs) second = Add(ls, hc) y = Concat<axis = -1>(first, second)"""


def build_rotary(body, x="b,2,n,8", angles="b,1,n,4"):
    text = (
        f"g (float[{x}] x, float[{angles}] a, float[{angles}] other) => (float[{x}] y) {{ {body} }}"
    )
    return parse_onnx(
        text, start=make_ints(0), middle=make_ints(4), end=make_ints(8), last=make_ints(-1)
    )


@pytest.mark.parametrize("body", [ROTATE_HALF.format(second="a"), HALVES.format(combine="Sub")])
@pytest.mark.parametrize(
    ("x", "angles"), [("b,2,n,8", "b,1,n,4"), ("b,2,n,8", "n,4"), ("b,n,2,8", "1,n,1,4")]
)
def test_rotary_embedding_is_fused(tmp_path, body, x, angles):
    model = build_rotary(body, x, angles)
    feeds = [make_feed(model, b=b, n=n) for b, n in [(3, 5), (1, 1), (2, 0), (0, 2)]]
    assert convert_for_ort(tmp_path, model, feeds=feeds)["RotaryEmbedding"] == 1


def test_rotary_embedding_broadcasts_its_operand_and_its_angles(tmp_path):
    model = build_rotary(HALVES.format(combine="Sub"), angles="rows,1,tokens,4")
    model.graph.output[0].type.tensor_type.shape.dim[0].Clear()
    model.graph.output[0].type.tensor_type.shape.dim[2].Clear()
    feeds = [make_feed(model, b=1, n=1), make_feed(model, rows=1, tokens=1)]
    assert convert_for_ort(tmp_path, model, feeds=feeds)["RotaryEmbedding"] == 1


@pytest.mark.parametrize(
    "model",
    [
        build_rotary(ROTATE_HALF.format(second="other")),
        build_rotary(HALVES.format(combine="Add")),
        build_rotary(HALVES.format(combine="Sub"), angles="b,2,n,4"),
    ],
)
def test_other_half_mixing_is_not_fused_as_rotary_embedding(tmp_path, model):
    assert "RotaryEmbedding" not in convert_for_ort(tmp_path, model)


RMS = "p = Mul(t, t) m = ReduceMean<axes = [-1]>(p) e = Add(m, eps) r = Sqrt(e) d = Div(t, r)"
LAYER = "u = ReduceMean<axes = [-1]>(t) c = Sub(t, u) " + RMS.replace("(t, t", "(c, c").replace(
    "(t, r", "(c, r"
)


def build_norm(norm, before="t = Add(x, skip)", shape="b,3,8", after="y = Mul(d, gain)", opset=13):
    text = f"""g (float[{shape}] x, float[{shape}] skip) => (float[{shape}] y) {{
        {before} {norm} {after} }}"""
    return parse_onnx(
        text, opset, eps=np.float32(0.25), gain=make_weights(8), bias=make_weights(8, seed=1)
    )


def test_rms_norm_fuses_bias_and_residual_and_outputs_sum(tmp_path):
    model = build_norm(
        RMS, "a = Add(x, bias) t = Add(skip, a)", after="n = Mul(d, gain) y = Max(n, t)"
    )
    ops = convert_for_ort(tmp_path, model, "--opset", 13, "--assume-equal-dims")
    assert ops == {"SkipSimplifiedLayerNormalization": 1, "Max": 1}


@pytest.mark.parametrize("shape", ["b,8", "b,2,n,8"])
def test_rms_norm_without_residual_is_fused(tmp_path, shape):
    ops = convert_for_ort(tmp_path, build_norm(RMS, "t = Sin(x)", shape), "--opset", 13)
    assert (ops["SkipSimplifiedLayerNormalization"], ops["Sqrt"]) == (1, 0)


@pytest.mark.parametrize(
    ("flags", "expected", "opset"),
    [
        ([], {"Add": 1, "LayerNormalization": 1}, 17),
        (["--enable", "ort-skip-every-norm"], {"SkipLayerNormalization": 1}, 17),
        (["--opset", 13], {"SkipLayerNormalization": 1}, 13),
    ],
)
def test_layer_norm_fusion_depends_on_options(tmp_path, flags, expected, opset):
    assert convert_for_ort(tmp_path, build_norm(LAYER), "--assume-equal-dims", *flags) == expected
    assert onnx.load(tmp_path / "result.onnx").opset_import[0].version == opset


def test_broadcast_residual_is_not_fused(tmp_path):
    before = "one = ReduceMax<axes = [1]>(skip) t = Add(x, one)"
    assert convert_for_ort(tmp_path, build_norm(RMS, before), "--opset", 13)["Add"] == 1


@pytest.mark.parametrize(
    ("before", "norm"),
    [
        ("t = Sin(x)", "RMSNormalization"),
        ("g = GlobalLpPool(x) t = Mul(x, g)", "SkipSimplifiedLayerNormalization"),
    ],
)
def test_opset_is_raised_for_rms_norm_if_all_kernels_exist(tmp_path, before, norm):
    assert convert_for_ort(tmp_path, build_norm(RMS, before))[norm] == 1


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Add(x, row) y = Gelu(a)", {"BiasGelu": 1}),
        ('a = Add(x, row) y = Gelu<approximate = "tanh">(a)', {"FastGelu": 1}),
        ("a = Add(x, column) y = Gelu(a)", {"Add": 1, "Gelu": 1}),
        ("a = Sigmoid(x) y = Mul(a, x)", {"QuickGelu": 1}),
        ("a = Gemm<transB = 1>(x, w, row) y = LeakyRelu<alpha = 0.3>(a)", {"FusedGemm": 1}),
    ],
)
def test_activations_are_fused(tmp_path, body, expected):
    text = f"g (float[4,4] x) => (float[4,4] y) {{ {body} }}"
    model = parse_onnx(
        text, 20, row=make_weights(4), column=make_weights(4, 1), w=make_weights(4, 4)
    )
    assert convert_for_ort(tmp_path, model) == expected


@pytest.mark.parametrize(
    ("after", "fuses"),
    [
        ("y = Relu(c)", True),
        ("y = Clip(c, , high)", True),
        ("y = LeakyRelu<alpha = 0.3>(c)", True),
        ("y = HardSigmoid<alpha = 0.3, beta = 0.4>(c)", True),
        ("y = Clip(c, bound)", False),
        ("r = Relu(c) y = Pow(r, c)", False),
    ],
)
def test_conv_activation_is_fused(tmp_path, after, fuses):
    text = f"""g (float[1,4,6,6] x, float bound) => (float[1,4,3,3] y) {{
        c = Conv<pads = [1,0,0,1], strides = [2,2], group = 2>(x, w, b) {after} }}"""
    model = parse_onnx(text, w=make_weights(4, 2, 3, 3), b=make_weights(4), high=np.float32(0.5))
    assert convert_for_ort(tmp_path, model)["FusedConv"] == fuses


def test_result_can_be_reoptimized_and_converted(tmp_path):
    model = build_attention("z = Add(qk, m)", inputs=", float[s,s] m")
    ops, feed = convert_for_ort(tmp_path, model), make_feed(model)
    expected = run_model(tmp_path / "source.onnx", feed)
    assert convert_model(tmp_path, onnx.load(tmp_path / "result.onnx")).ops == ops
    run_netfold("result.onnx", "fused.tflite", cwd=tmp_path)
    run_netfold("fused.tflite", "again.onnx", "--target", "ort", cwd=tmp_path)
    for name in "fused.tflite", "again.onnx":
        assert_same_outputs(expected, run_model(tmp_path / name, feed))
