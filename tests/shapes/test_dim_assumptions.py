"""No rewrite assumes, without proof, that dynamic dimensions of one name are equal or are small."""

import numpy as np
import onnx
import pytest
from models import convert_model, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import run_netfold

FORMATS = pytest.mark.parametrize("to", ["onnx", "tflite"])


def build_past_length_model():
    return parse_onnx("""g (int64[batch,sequence] ids, int64[batch,sequence] mask)
                           => (int64[batch,sequence] y) {
        total = Shape<start = 1>(mask) current = Shape<start = 1>(ids)
        past = Sub(total, current) y = Add(ids, past)
    }""")


PAST_FEED = {"ids": np.int64([[7]]), "mask": np.ones((1, 5), np.int64)}


def get_dims(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


@FORMATS
def test_inputs_with_same_dim_name_may_differ(tmp_path, to):
    result = convert_model(tmp_path, build_past_length_model(), to=to, feeds=[PAST_FEED])
    assert run_model(result.path, PAST_FEED)["y"] == 11


@FORMATS
def test_height_and_width_with_same_name_may_differ(tmp_path, to):
    text = """g (float[1,1,dynamic,dynamic] x) => (float[1,2,dynamic,dynamic] y) {
        s = Shape(x) h = Gather(s, two) w = Gather(s, three)
        height = Cast<to = 1>(h) width = Cast<to = 1>(w)
        p = Div(x, height) q = Div(x, width) y = Concat<axis = 1>(p, q)
    }"""
    model = parse_onnx(text, two=2, three=3)
    convert_model(tmp_path, model, to=to, feeds=[{"x": make_weights(1, 1, 2, 3)}])


@pytest.mark.parametrize(
    "flags",
    [
        ["--assume-equal-dims"],
        ["--input-shape", "ids:batch,sequence", "--input-shape", "mask:batch,sequence"],
        ["--dim", "sequence=3"],
    ],
)
def test_options_assert_equal_dims(tmp_path, flags):
    assert "Shape" not in convert_model(tmp_path, build_past_length_model(), *flags).ops


def test_input_shape_asserts_nothing_about_other_inputs(tmp_path):
    flags = ["--input-shape", "ids:1,sequence"]
    result = convert_model(tmp_path, build_past_length_model(), *flags, feeds=[PAST_FEED])
    inputs = onnx.load(result.path).graph.input
    assert [get_dims(port) for port in inputs] == [[1, "sequence"], ["batch", "sequence"]]


def test_inner_tensors_that_become_inputs_may_differ(tmp_path):
    model = parse_onnx("""g (float[n] x) => (int64[1] y) {
        a = Sin(x) b = Cos(x) first = Shape(a) second = Shape(b) y = Sub(first, second) }""")
    source, result = tmp_path / "source.onnx", tmp_path / "result.onnx"
    onnx.save(model, source)
    run_netfold(source, result, "--inputs", "a,b")
    assert run_model(result, {"a": make_weights(5), "b": make_weights(2)})["y"] == 3


def test_text_form_keeps_same_named_symbols_distinct(tmp_path):
    source, text, second, result = (
        tmp_path / name for name in ("a.onnx", "a.nf", "b.nf", "b.onnx")
    )
    onnx.save(build_past_length_model(), source)
    run_netfold(source, text)
    run_netfold(text, second)
    run_netfold(second, result)
    assert "i64[batch:2,sequence:2]" in second.read_text()
    assert run_model(result, PAST_FEED)["y"] == 11


@pytest.mark.parametrize(
    ("node", "is_proof"),
    [
        ("z = Concat<axis = 1>(a, b)", True),
        ("t = Transpose(a) z = MatMul(t, b)", True),
        ("s = Shape(b) z = Reshape<allowzero = 1>(a, s)", True),
        ("z = Add(a, b)", False),
        ("z = Concat<axis = 0>(a, b)", False),
    ],
)
def test_node_may_prove_equal_dims(tmp_path, node, is_proof):
    model = parse_onnx(f"""g (float[n,2] a, float[n,2] b) => (float[?,?] z, int64[2] y) {{
        {node} first = Shape(a) second = Shape(b) y = Sub(first, second) }}""")
    row_counts = [(3, 3)] if is_proof else [(3, 3), (1, 4), (4, 1)]
    feeds = [{"a": make_weights(a, 2), "b": make_weights(b, 2)} for a, b in row_counts]
    assert ("Sub" not in convert_model(tmp_path, model, feeds=feeds).ops) == is_proof


@FORMATS
@pytest.mark.parametrize("rest", [3, -1])
def test_computed_zero_copies_operand_dim(tmp_path, to, rest):
    text = """g (float[n,3] x, float[m] other) => (int64[2] y) {
        count = Shape(other) sizes = Concat<axis = 0>(count, rest)
        r = Reshape(x, sizes) y = Shape(r)
    }"""
    feeds = [{"x": make_weights(4, 3), "other": make_weights(m)} for m in (0, 4)]
    convert_model(tmp_path, parse_onnx(text, rest=[rest]), to=to, feeds=feeds)


HALVED_SIZE = """g (float[n,m] x) => (int64[2] y) {
    s = Shape(x) f = Cast<to = %d>(s) h = Mul(f, half) l = Floor(h) y = Cast<to = 7>(l) }"""


def test_dim_is_rounded_in_float32(tmp_path):
    model = parse_onnx(HALVED_SIZE % onnx.TensorProto.FLOAT, half=np.float32(0.5))
    convert_model(tmp_path, model, feeds=[{"x": np.empty((2**24 + 3, 0), np.float32)}])
    ops = convert_model(tmp_path, model, "--enable", "assume-exact-float-sizes").ops
    assert ops == {"Shape": 1, "Div": 1}


def test_dim_is_exact_in_float64(tmp_path):
    model = parse_onnx(HALVED_SIZE % onnx.TensorProto.DOUBLE, half=np.float64(0.5))
    feeds = [{"x": np.empty((2**24 + 3, 0), np.float32)}]
    assert convert_model(tmp_path, model, feeds=feeds).ops == {"Shape": 1, "Div": 1}


def test_sizes_become_scales_if_asserted_exact(tmp_path):
    text = """g (float[1,1,a,b] x) => (float[1,1,?,?] y) {
        s = Shape(x) t = Mul(s, factors) y = Resize<mode = "linear">(x, , , t) }"""
    model = parse_onnx(text, factors=[1, 1, 2, 2])
    assert convert_model(tmp_path, model, "--enable", "assume-exact-float-sizes").ops == {
        "Resize": 1
    }


@FORMATS
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Identity(product)",
        "y = Div(product, rate)",
        "y = Div(product, constant_rate)",
        "y = Mod(product, constant_rate)",
        "y = Min(product, rate)",
        "square = Mul(s, s) y = Div(square, constant_rate)",
        "narrow = Cast<to = 6>(product) y = Cast<to = 7>(narrow)",
        "q = Div(product, constant_rate) p = Slice(x, zero, q) y = ArgMax(p)",
    ],
)
def test_product_of_dims_may_exceed_32_bits(tmp_path, to, nodes):
    text = f"""g (float[n] x, int64[1] rate) => (int64[1] y) {{
        s = Shape(x) product = Mul(s, factor) {nodes} }}"""
    model = parse_onnx(text, factor=16000, constant_rate=44100, zero=[0])
    feed = {"x": np.arange(160000, dtype=np.float32), "rate": np.int64([44100])}
    convert_model(tmp_path, model, to=to, feeds=[feed])


def test_provably_small_dims_are_divided_in_32_bits(tmp_path):
    text = """g (float[h,w,3] x) => (int64[1] y) {
        count = Size(x) padded = Add(count, six) y = Div(padded, seven) }"""
    ops = convert_model(tmp_path, parse_onnx(text, six=[6], seven=[7]), to="tflite").ops
    assert ops["DIV"] == 1
    assert not ops["ROUND"]


@FORMATS
@pytest.mark.parametrize(
    ("step", "shape"),
    [
        ("s = Gather(x, i)", (4, 1, 3)),
        ("j = Squeeze(i, axes) s = Gather(x, j)", (4, 3)),
        ("s = Cast<to = 1>(c)", (4, 1)),
    ],
)
def test_loop_keeps_declared_rank_of_counter_and_condition(tmp_path, to, step, shape):
    unknown = ",".join("?" * (len(shape) - 1))
    text = f"""g (float[4,3] x) => (float[?,{unknown}] y, float[4,3] z) {{
        z = Neg(x)
        y = Loop(count, start)
            <body = b (int64[1] i, bool[1] c) => (bool[1] d, float[{unknown}] s) {{
            d = Identity(c) {step} }}>
    }}"""
    result = convert_model(tmp_path, parse_onnx(text, count=4, start=[True], axes=[0]), to=to)
    assert run_model(result.path, {"x": make_weights(4, 3)})["y"].shape == shape


def test_loop_limit_may_exceed_32_bits(tmp_path):
    text = """g (int64 limit, int64 start) => (int64 y) {
        y = Loop(limit, , start) <body = b (int64 i, bool c, int64 sum) => (bool d, int64 next) {
            step = Mul(i, large) next = Add(sum, step) d = Less(i, three) }>
    }"""
    feeds = [{"limit": np.array(limit), "start": np.array(1)} for limit in (2**32 + 1, 2, -(2**32))]
    convert_model(tmp_path, parse_onnx(text, large=2**31, three=3), to="tflite", feeds=feeds)


def test_declared_dims_after_unknown_operator_are_ignored(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>
        g (float[4] x) => (int64[1] y) <float[4] u> {
            u, indices, counts = com.microsoft.Unique(x) y = Shape(u) }""")
    source, result = tmp_path / "source.onnx", tmp_path / "result.onnx"
    onnx.save(model, source)
    run_netfold(source, result)
    assert_same_outputs({"y": np.int64([2])}, run_model(result, {"x": np.float32([1, 2, 1, 2])}))


def test_declared_minus_one_becomes_inferred_dim(tmp_path):
    text = """g (float[1,8] x) => (float[1,-1,4] y) {
        s = Shape<end = 1>(x) sizes = Concat<axis = 0>(s, rest) y = Reshape(x, sizes) }"""
    result = convert_model(tmp_path, parse_onnx(text, rest=[-1, 4]))
    assert get_dims(onnx.load(result.path).graph.output[0]) == [1, 2, 4]


def test_stale_output_dim_is_not_used_in_shape_arithmetic(tmp_path):
    text = """g (float[n] x) => (int64[1,2] found, int64[2] y) {
        found = NonZero(x) again = NonZero(x) y = Shape(again) }"""
    source, result = tmp_path / "source.onnx", tmp_path / "result.onnx"
    onnx.save(parse_onnx(text), source)
    run_netfold(source, result)
    assert run_model(result, {"x": np.float32([1, 2, 3])})["y"].tolist() == [1, 3]


def test_reshape_to_square_does_not_equate_unrelated_dims(tmp_path):
    text = """g (float[h,w] x, float[n] z) => (float[?,?] y, int64[2] s) {
        p = Pad(x, pads) side = Shape(z) square = Concat<axis = 0>(side, side)
        grown = Add(square, twos) y = Reshape(p, grown) sizes = Shape(x) s = Max(sizes, side)
    }"""
    model = parse_onnx(text, pads=np.int64([1, 1, 1, 1]), twos=np.int64([2, 2]))
    convert_model(tmp_path, model, feeds=[{"x": make_weights(2, 7), "z": make_weights(4)}])
