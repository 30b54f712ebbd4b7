"""Results that a default ONNX Runtime session or the ONNX checker would otherwise reject."""

import numpy as np
import onnx
import pytest
from models import convert_model, make_feed, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model, run_onnx_session
from support import run_netfold


def convert_source_with_defect(directory, model, *flags):
    """Converts a `model` that may itself fail in a default session. The result must not."""
    result = convert_model(directory, model, *flags)
    feed = make_feed(model)
    expected = run_onnx_session(directory / "source.onnx", feed, optimized=False)
    assert_same_outputs(expected, run_model(result.path, feed))
    return result


@pytest.mark.parametrize("target", ["onnx", "ort"])
@pytest.mark.parametrize("size", ["1,8,8,3", "n,h,w,3"])
@pytest.mark.parametrize(
    ("mode", "perm", "scales", "is_rewritten"),
    [
        ("cubic", [0, 3, 1, 2], [1, 1, 0.5, 0.5], True),
        ("cubic", [0, 3, 1, 2], [1, 1, 2, 2], True),
        ("linear", [0, 3, 1, 2], [1, 1, 0.5, 0.5], False),
        ("nearest", [0, 3, 1, 2], [1, 1, 0.5, 0.5], False),
    ],
)
def test_resize_between_transposes(tmp_path, target, size, mode, perm, scales, is_rewritten):
    text = f"""g (float[{size}] x) => (float[a,b,c,d] y) {{
        t = Transpose<perm = {perm}>(x)
        r = Resize<mode = "{mode}">(t, , scales)
        y = Transpose<perm = {np.argsort(perm).tolist()}>(r) }}"""
    model = parse_onnx(text, scales=np.float32(scales))
    result = convert_source_with_defect(tmp_path, model, "--target", target)
    assert ("onnx-resize-axes" in result.fired) == is_rewritten
    assert result.ops["Transpose"] <= 2


@pytest.mark.parametrize(
    ("mode", "perm", "sizes"),
    [
        ("cubic", [0, 3, 1, 2], [2, 3, 4, 5]),
        ("linear", [0, 2, 3, 1], [2, 8, 5, 4]),
        ("linear", [0, 3, 1, 2], [2, 5, 4, 8]),
    ],
)
def test_resize_after_indirect_transpose(tmp_path, mode, perm, sizes):
    text = f"""g (float[2,6,8,3] x) => (float[a,b,c,d] y) {{
        t = Transpose<perm = {perm}>(x)
        e = Relu(t)
        r = Resize<mode = "{mode}">(e, , , sizes)
        y = Transpose<perm = {np.argsort(perm).tolist()}>(r) }}"""
    flags = ("--only", "onnx-sliced-shape")
    result = convert_source_with_defect(tmp_path, parse_onnx(text, sizes=np.int64(sizes)), *flags)
    assert "onnx-resize-axes" in result.fired


@pytest.mark.parametrize(("size", "is_rewritten"), [("5", True), ("n", False)])
def test_int32_range_up_to_dim(tmp_path, size, is_rewritten):
    (tmp_path / "in.nf").write_text(f"""netfold 1
graph (%x: f32[{size}]) {{
  %zero: i32[] = const 0
  %one: i32[] = const 1
  %shape = shape %x elem=i32
  %size = gather %shape, %zero
  %y = range %zero, %size, %one
  return %y
}}""")
    process = run_netfold(
        "in.nf", "out.onnx", "--only", "onnx-sliced-shape", "--trace", cwd=tmp_path
    )
    assert ("onnx-wide-range" in process.stderr) == is_rewritten
    assert_same_outputs(
        {"y": np.int32(range(5))}, run_model(tmp_path / "out.onnx", {"x": make_weights(5)})
    )


@pytest.mark.parametrize(("operand", "is_rewritten"), [("twice", True), ("x", False)])
@pytest.mark.parametrize("order", ["y, z", "z, y"])
def test_scale_shared_by_two_matmuls(tmp_path, operand, is_rewritten, order):
    first, second = order.split(", ")
    text = f"""g (float[2,6,6] x, float[2,6,6] w) => (float[2,6,6] y, float[2,6,6] z) {{
        once = Div(x, three)
        twice = Mul(once, three)
        inner = MatMul({operand}, w)
        {first} = Relu(inner)
        {second} = MatMul({first}, once) }}"""
    model = parse_onnx(text, three=np.float32(3))
    result = convert_source_with_defect(tmp_path, model, "--only", "onnx-sliced-shape")
    assert ("onnx-shared-scale" in result.fired) == is_rewritten


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_ports_of_unknown_rank_pass_the_checker(tmp_path, shape):
    (tmp_path / "in.pbtxt").write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "Identity" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
        versions { producer: 1000 }""")
    run_netfold("in.pbtxt", "out.onnx", "--outputs", "y", cwd=tmp_path)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    x = np.asarray(make_weights(*shape))
    assert_same_outputs({"y": x}, run_model(tmp_path / "out.onnx", {"x": x}))


def test_unknown_rank_input_keeps_tensor_type(tmp_path):
    onnx.save(parse_onnx("g (float[] x) => (float[] y) { y = Relu(x) }"), tmp_path / "in.onnx")
    run_netfold("in.onnx", "out.onnx", cwd=tmp_path)
    assert onnx.load(tmp_path / "out.onnx").graph.input[0].type.HasField("tensor_type")


def test_split_sizes_are_not_stored_externally(tmp_path):
    sizes = np.int64([1, 2] * 64)
    names = [f"y{index}" for index in range(len(sizes))]
    ports = ", ".join(f"float[{size}] {name}" for size, name in zip(sizes, names, strict=True))
    text = f"""g (float[256] x) => ({ports}) {{
        m = MatMul(x, w) {", ".join(names)} = Split(m, sizes) }}"""
    result = convert_model(
        tmp_path, parse_onnx(text, sizes=sizes, w=make_weights(256, 192)), "--external-data"
    )
    tensors = onnx.load(result.path, load_external_data=False).graph.initializer
    assert [tensor.dims for tensor in tensors if tensor.external_data] == [[256, 192]]


def test_stack_of_empty_tensors_in_opset_13(tmp_path):
    text = """g (float[0,n] x, float[0,n] z) => (float[0,2,n] y) {
        a = Unsqueeze(x, one) b = Unsqueeze(z, one) y = Concat<axis = 1>(a, b) }"""
    convert_model(tmp_path, parse_onnx(text, 13, one=np.int64([1])))


def test_computed_reshape_keeps_allowzero(tmp_path):
    text = """g (float[n,6] x) => (float[n,2,3] y) {
        s = Shape(x) g = Gather(s, zero) n = Unsqueeze(g, first)
        w = Shape<start = 1>(x) third = Div(w, two)
        sizes = Concat<axis = 0>(n, two, third) y = Reshape<allowzero = 1>(x, sizes) }"""
    model = parse_onnx(text, zero=np.int64(0), first=np.int64([0]), two=np.int64([2]))
    result = convert_model(
        tmp_path, model, "--only", "onnx-sliced-shape", feeds=[{"x": make_weights(0, 6)}]
    )
    [reshape] = [node for node in onnx.load(result.path).graph.node if node.op_type == "Reshape"]
    assert onnx.helper.get_node_attr_value(reshape, "allowzero") == 1


@pytest.mark.parametrize(
    ("dtype", "dividend", "is_rewritten"),
    [("int64", 1, True), ("uint32", 1, True), ("int64", 2, False)],
)
def test_integer_reciprocal_before_mul(tmp_path, dtype, dividend, is_rewritten):
    text = f"g ({dtype}[3] x, {dtype}[3] z) => ({dtype}[3] y) {{ d = Div(c, x) y = Mul(z, d) }}"
    feed = {"x": np.array([1, 2, 3], dtype), "z": np.array([6, 6, 6], dtype)}
    result = convert_model(tmp_path, parse_onnx(text, c=np.array(dividend, dtype)), feeds=[feed])
    assert ("onnx-integer-reciprocal" in result.fired) == is_rewritten
    assert_same_outputs({"y": feed["z"] * (dividend // feed["x"])}, run_model(result.path, feed))


@pytest.mark.parametrize(
    ("shape", "result_shape", "bias", "is_rewritten"),
    [("n", "n", [3], True), ("n", "1,n", [[3]], True), ("n,4", "n,4", [3], False)],
)
def test_decomposed_norm_with_scalar_parameters(tmp_path, shape, result_shape, bias, is_rewritten):
    text = f"""g (float[{shape}] x) => (float[{result_shape}] y) {{
        mean = ReduceMean<axes = [-1]>(x) centered = Sub(x, mean)
        square = Pow(centered, two) variance = ReduceMean<axes = [-1]>(square)
        padded = Add(variance, epsilon) deviation = Sqrt(padded)
        normalized = Div(centered, deviation) scaled = Mul(normalized, two)
        y = Add(bias, scaled) }}"""
    model = parse_onnx(text, two=np.float32(2), epsilon=np.float32(1e-5), bias=np.float32(bias))
    result = convert_source_with_defect(tmp_path, model, "--only", "onnx-sliced-shape")
    assert ("onnx-norm-parameters" in result.fired) == is_rewritten
    assert result.ops["Unsqueeze"] == (shape != result_shape)
