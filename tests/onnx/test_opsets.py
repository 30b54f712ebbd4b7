"""Conversion to a newer or older opset with --opset."""

import numpy as np
import onnx
import pytest
from models import convert_model, make_weights, parse_onnx
from onnx.reference import ReferenceEvaluator
from runtimes import run_model
from support import run_netfold

OLD = """g (float[n,4,6] x) => (float[n,2,1,1] y, float[n,4,6] z) {
    a, b = Split<axis = 1, split = [2, 2]>(x)
    s = Softmax<axis = 1>(a)
    m = ReduceMean<axes = [2]>(b)
    p = Mul(s, m)
    r = ReduceSum<axes = [-1]>(p)
    y = Unsqueeze<axes = [3]>(r)
    h = Hardmax<axis = 1>(x)
    z = Dropout<ratio = 0.3>(h)
}"""
NEW = """g (float[n,4,6] x) => (float[n,4,6] y, bool[n,4,6] z, float[n,4,3] last) {
    a = RMSNormalization(x, row)
    b = LayerNormalization(a, row, row)
    c = Gelu(b)
    d = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(c, c, x)
    e = Softmax<axis = 1>(d)
    f = Trilu(e)
    g = HardSwish(f)
    h = GroupNormalization<num_groups = 2>(g, column, column)
    y = Mish(h)
    z = GreaterOrEqual(x, row)
    first, last = Split<axis = 2, num_outputs = 2>(x)
}"""
# The rank of x is unknown, so these nodes cannot become core ops.
UNRANKED = {
    11: "a = Unsqueeze<axes = [0]>(x) b, c = Split<axis = 1>(a) d = ReduceMax<axes = [1]>(c) "
    "e = Squeeze<axes = [1]>(d) f = Softmax<axis = 0>(e) y = Dropout<ratio = 0.1>(f)",
    18: "a = Unsqueeze(x, zero) d = ReduceMax(a, one) "
    "e = Squeeze(d, one) y = Softmax<axis = -1>(e)",
}


def convert_opset(directory, model, opset, **options):
    result = convert_model(directory, model, "--opset", opset, **options)
    assert onnx.load(result.path).opset_import[0].version == opset
    return result.ops


@pytest.mark.parametrize("opset", [12, 13, 17, 18, 21, 25])
def test_upgrade_preserves_outputs(tmp_path, opset):
    convert_opset(tmp_path, parse_onnx(OLD, 11), opset)


@pytest.mark.parametrize("opset", [11, 13, 14, 17, 20, 21])
def test_downgrade_preserves_outputs(tmp_path, opset):
    ops = convert_opset(
        tmp_path, parse_onnx(NEW, 23, row=make_weights(6), column=make_weights(4)), opset
    )
    assert (ops["LayerNormalization"] > 0, "Gelu" in ops) == (opset >= 17, opset >= 20)


def test_newest_opset_is_upper_limit(tmp_path):
    newest = onnx.defs.onnx_opset_version()
    onnx.save(parse_onnx(OLD, 11), tmp_path / "in.onnx")
    run_netfold("in.onnx", "out.onnx", "--opset", newest, "--verify", cwd=tmp_path)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert (
        "from 11 to"
        in run_netfold("in.onnx", "out.onnx", "--opset", newest + 1, status=2, cwd=tmp_path).stderr
    )


@pytest.mark.parametrize(("source", "opset"), [(11, 13), (11, 18), (18, 13), (18, 11)])
def test_foreign_nodes_are_converted_between_opsets(tmp_path, source, opset):
    text = f"""g (float[4,3] in, int64[k] shape) => (float[1,3] y) {{
        x = Reshape(in, shape) {UNRANKED[source]} }}"""
    model = parse_onnx(text, source, zero=np.int64([0]), one=np.int64([1]))
    convert_opset(
        tmp_path, model, opset, feeds=[{"in": make_weights(4, 3), "shape": np.int64([4, 3])}]
    )


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_changed_default_becomes_explicit(tmp_path, mode):
    text = f"""g (float[1,2,6,6] x) => (float[1,2,2,2] y) {{
        y = RoiAlign<mode = "{mode}", output_height = 2, output_width = 2>(x, boxes, batches) }}"""
    convert_opset(
        tmp_path, parse_onnx(text, 11, boxes=np.float32([[1, 1, 4, 5]]), batches=np.int64([0])), 17
    )


def test_operator_missing_from_opset_is_rejected(tmp_path):
    text = "g (int32[2] x) => (int32[2] y) { y = BitwiseAnd(x, mask) }"
    onnx.save(parse_onnx(text, 18, mask=np.int32([5, 6])), tmp_path / "in.onnx")
    process = run_netfold("in.onnx", "out.onnx", "--opset", 17, status=1, cwd=tmp_path)
    assert "needs opset 18" in process.stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    "text",
    [
        "g (float[5] x) => (float[5] y) { d = Cos(x) y = Mod(x, d) }",
        """g (float[1,1,2] x) => (float[1,1,1] y) {
            y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x) }""",
    ],
)
def test_newer_semantics_are_decomposed_for_old_opset(tmp_path, text):
    convert_opset(tmp_path, parse_onnx(text, 28), 13)


def get_error(directory, model, opset):
    onnx.save(model, directory / "in.onnx")
    process = run_netfold("in.onnx", "out.onnx", "--opset", opset, status=1, cwd=directory)
    assert not (directory / "out.onnx").exists()
    return process.stderr


def test_hamming_window_keeps_its_coefficients_in_opset_29(tmp_path):
    model = parse_onnx("g (int64 n) => (float[k] y) { y = HammingWindow(n) }")
    onnx.save(model, tmp_path / "in.onnx")
    run_netfold("in.onnx", "out.onnx", "--opset", 29, cwd=tmp_path)
    [actual] = ReferenceEvaluator(str(tmp_path / "out.onnx")).run(None, {"n": np.array(8)})
    np.testing.assert_allclose(actual, (25 - 21 * np.cos(np.arange(8) * np.pi / 4)) / 46, atol=1e-6)


@pytest.mark.parametrize(
    ("body", "operator", "first_without_kernel"),
    [
        ("y = RoiAlign<output_width = 2, sampling_ratio = 2>(x, box, batch)", "RoiAlign", 22),
        ("y = GlobalLpPool(x)", "GlobalLpPool", 22),
        ("m = Mul(x, large) y = ReduceLogSumExp(m)", "ReduceLogSumExp", 28),
    ],
)
def test_operator_without_kernel_is_decomposed(tmp_path, body, operator, first_without_kernel):
    constants = {
        "box": np.float32([[0, 0, 4, 4]]),
        "batch": np.int64([0]),
        "large": np.float32(1000),
    }
    model = parse_onnx(f"g (float[1,2,6,6] x) => (float[a,b,c,d] y) {{ {body} }}", **constants)
    assert operator in convert_opset(tmp_path, model, first_without_kernel - 1)
    assert operator not in convert_opset(tmp_path, model, first_without_kernel)


@pytest.mark.parametrize(
    ("body", "first_without_kernel"),
    [
        ("y = RandomNormalLike(x)", 22),
        ("y = Bernoulli(x)", 22),
        ("o = Optional(x) y = OptionalGetElement(o)", 28),
        ("q = QuantizeLinear(x, step) y = DequantizeLinear(q, step)", 28),
    ],
)
def test_operator_without_kernel_or_decomposition_is_rejected(tmp_path, body, first_without_kernel):
    model = parse_onnx(f"g (float[4] x) => (float[4] y) {{ {body} }}", step=np.float32(0.25))
    assert "no kernel" in get_error(tmp_path, model, first_without_kernel)
    convert_opset(tmp_path, model, first_without_kernel - 1, feeds=[])
    run_model(tmp_path / "result.onnx", {"x": make_weights(4, low=0)})


def test_swish_is_decomposed_after_opset_24(tmp_path):
    model = parse_onnx("g (float[4] x) => (float[4] y) { y = Swish(x) }", 24)
    assert convert_opset(tmp_path, model, 25) == {"Sigmoid": 1, "Mul": 1}


@pytest.mark.parametrize("operator", ["ReduceLogSum", "ReduceLogSumExp"])
@pytest.mark.parametrize("operand", ["x", "unranked"])
def test_removed_type_is_rejected(tmp_path, operator, operand):
    text = f"""g (int32[4,6] x, int64[k] shape) => (int32 y) {{
        unranked = Reshape(x, shape) y = {operator}<keepdims = 0>({operand}) }}"""
    assert "lower --opset" in get_error(tmp_path, parse_onnx(text), 28)
    assert operator in convert_opset(tmp_path, parse_onnx(text), 27, feeds=[])


BRANCHES = "then_branch = t () => (a) { a = %s }, else_branch = e () => (b) { b = %s }"


@pytest.mark.parametrize(
    ("text", "first_opset"),
    [
        ("(float6e2m3[4] x) => (float[4] y) { y = Cast<to = 1>(x) }", 28),
        ("(float[4] x) => (float[4] y) { s = Cast<to = 27>(x) y = Cast<to = 1>(s) }", 28),
        ("(float[4] x, int2[4] unused) => (float[4] y) { y = Relu(x) }", 25),
        ("(float[4] x, seq(bfloat16[4]) unused) => (float[4] y) { y = Relu(x) }", 13),
        ("(float[4] x, optional(float[4]) unused) => (float[4] y) { y = Relu(x) }", 15),
        ("() => (int4[2] y) { y = Constant<value = int4[2] {1}>() }", 21),
        ("(float8e5m2[2,2] x) => (float8e5m2[2,2] y) { y = Identity(x) }", 19),
        ("(seq(float[4]) x) => (seq(float[4]) y) { y = Identity(x) }", 14),
        (
            "(bool c, bfloat16[4] x, bfloat16[4] z) => (bfloat16[4] y) { y = If<%s>(c) }"
            % (BRANCHES % ("Identity(x)", "Identity(z)")),
            16,
        ),
        (
            "(bool c, float[4] x) => (seq(float[4]) y) { y = If<%s>(c) }"
            % (BRANCHES % ("SequenceConstruct(x)", "SequenceConstruct(x, x)")),
            13,
        ),
    ],
)
def test_type_missing_from_opset_is_rejected(tmp_path, text, first_opset):
    model = parse_onnx(f"g {text}", 28)
    model.ir_version = onnx.IR_VERSION
    assert "opset" in get_error(tmp_path, model, first_opset - 1)
    convert_opset(tmp_path, model, first_opset, feeds=[])


@pytest.mark.parametrize("opset", [11, 13, 14])
def test_reshape_keeps_zero_dim(tmp_path, opset):
    text = """g (float[a,b] x, int64[3] sizes) => (float[c,d,e] y) {
        y = Reshape<allowzero = 1>(x, sizes) }"""
    shapes = [((4, 6), [2, 3, 4]), ((4, 6), [2, -1, 3]), ((0, 6), [3, 2, 0]), ((4, 0), [0, 0, 5])]
    feeds = [{"x": make_weights(*shape), "sizes": np.int64(sizes)} for shape, sizes in shapes]
    assert ("Expand" in convert_opset(tmp_path, parse_onnx(text), opset, feeds=feeds)) == (
        opset < 14
    )


def test_reshape_whose_zeros_copy_correctly_stays_one_operator(tmp_path):
    text = """g (float[n,6] x) => (float[n,2,3] y) {
        n = Shape<end = 1>(x) sizes = Concat<axis = 0>(n, rest)
        y = Reshape<allowzero = 1>(x, sizes) }"""
    feeds = [{"x": make_weights(size, 6)} for size in (0, 2)]
    model = parse_onnx(text, rest=np.int64([2, 3]))
    assert convert_opset(tmp_path, model, 13, feeds=feeds) == {"Reshape": 1}
