"""What the ONNX reader parses, and that everything else round-trips unchanged."""

import numpy as np
import onnx
import onnx.parser
import pytest
from models import convert_model, make_weights, parse_onnx
from onnx import TensorProto, helper, numpy_helper
from support import run_netfold

NUMERIC_TYPES = [
    number
    for number in TensorProto.DataType.values()
    if number not in (TensorProto.UNDEFINED, TensorProto.STRING)
]


def run_round_trip(directory, model, *flags):
    onnx.save(model, directory / "in.onnx")
    run_netfold(directory / "in.onnx", directory / "out.onnx", *flags)
    return onnx.load(directory / "out.onnx")


def build_initializer_model(tensors):
    """Builds a model that passes `tensors` as initializers to an unknown operator."""
    node = helper.make_node("Hold", [t.name for t in tensors], ["y"], domain="example")
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1])
    imports = [helper.make_opsetid("", 25), helper.make_opsetid("example", 1)]
    graph = helper.make_graph([node], "g", [], [output], tensors)
    return helper.make_model(graph, opset_imports=imports)


def get_initializers(model):
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    return [tensors[name] for name in model.graph.node[-1].input]


def test_every_element_type_in_both_encodings(tmp_path):
    tensors = [helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b"\xff\0"])]
    for number in NUMERIC_TYPES:
        values = np.array([1, -2, 0, 1, 1]).astype(helper.tensor_dtype_to_np_dtype(number))
        tensors.append(numpy_helper.from_array(values, f"raw{number}"))
        tensors.append(helper.make_tensor(f"typed{number}", number, [1, 5], values))
        tensors.append(helper.make_tensor(f"empty{number}", number, [0, 2], values[:0]))
    written = get_initializers(run_round_trip(tmp_path, build_initializer_model(tensors)))
    assert written[0].string_data == tensors[0].string_data
    for expected, actual in zip(tensors[1:], written[1:], strict=True):
        assert (actual.data_type, actual.dims) == (expected.data_type, expected.dims)
        assert (
            numpy_helper.to_array(actual).tobytes() == numpy_helper.to_array(expected).tobytes()
        ), expected


def test_unpacked_repeated_floats(tmp_path):
    tensor = numpy_helper.from_array(np.float32([1, 2, 3]), "w")
    unpacked = b"\x25" + tensor.raw_data[:4] + b"\x25" + tensor.raw_data[4:8]
    tensor.raw_data += b"\0"  # Three tags need one byte more than a tag and a length.
    encoded = build_initializer_model([tensor]).SerializeToString()
    packed = b"\x4a\x0d" + tensor.raw_data
    assert packed in encoded
    (tmp_path / "in.onnx").write_bytes(encoded.replace(packed, unpacked + b"\x25" + packed[10:14]))
    run_netfold(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert numpy_helper.to_array(
        get_initializers(onnx.load(tmp_path / "out.onnx"))[0]
    ).tolist() == [1, 2, 3]


def test_every_kind_of_constant_node(tmp_path):
    model = parse_onnx("""g (float[2] x) => (float[2] y, int64[2] n, string[1] s) {
        a = Constant<value_float = 2.0>()
        b = Constant<value_floats = [1.0, 3.0]>()
        c = Constant<value_int = 4>()
        d = Constant<value_ints = [5, -6]>()
        s = Constant<value_strings = ["text"]>()
        e = Mul(a, b)
        y = Add(x, e)
        n = Add(c, d)
    }""")
    assert convert_model(tmp_path, model).ops == {"Add": 1}


def test_sparse_initializer(tmp_path):
    model = build_initializer_model([])
    model.graph.node[0].input.append("w")
    list_messages = (
        numpy_helper.from_array(np.float32([5]), "w"),
        numpy_helper.from_array(np.int64([1])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*list_messages, [3]))
    assert (
        run_round_trip(tmp_path, model).graph.sparse_initializer == model.graph.sparse_initializer
    )


@pytest.mark.parametrize("opset", [7, 8, 9, 10])
def test_old_opsets_are_optimized_and_kept(tmp_path, opset):
    text = """g (float[1,2,5,5] x) => (float[1,3,5,5] y) {
        p = Pad<pads = [0,0,1,1,0,0,1,1]>(x)
        c = Conv(p, w)
        n = BatchNormalization(c, v, v, v, v)
        d = Dropout(n)
        y = Clip<min = -0.5, max = 2.0>(d)
    }"""
    result = convert_model(
        tmp_path, parse_onnx(text, opset, w=make_weights(3, 2, 3, 3), v=make_weights(3, low=0.5))
    )
    assert result.ops == {"Conv": 1, "Clip": 1}
    assert onnx.load(result.path).opset_import[0].version == opset


def test_future_opset_passes_through(tmp_path):
    model = parse_onnx("g (float[2] x) => (float[2] y) { a = Neg(x) y = Neg(a) }", opset=99)
    result = run_round_trip(tmp_path, model)
    assert [node.op_type for node in result.graph.node] == ["Neg", "Neg"]
    assert result.opset_import[0].version == 99


def test_unsorted_nodes(tmp_path):
    model = parse_onnx("g (float[2] x) => (float[2] y) { y = Add(a, b) b = Exp(a) a = Sin(x) }")
    assert convert_model(tmp_path, model).ops.total() == 3


def test_metadata_and_unknown_fields_are_kept(tmp_path):
    model = parse_onnx("g (float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.float32([3]))
    graph = model.graph
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    graph.node[0].name = "scale"
    graph.node[0].ClearField("domain")
    graph.input[0].type.denotation = "AUDIO"
    unknown_field = b"\xc2\x3e\x03new"

    def list_messages(m):
        return (
            m,
            m.graph,
            m.graph.node[0],
            m.graph.input[0],
            m.graph.output[0],
            m.graph.initializer[0],
        )

    for index, part in enumerate(list_messages(model)):
        part.doc_string = f"about {index}"
        part.metadata_props.add(key="key", value=str(index))
        part.MergeFromString(unknown_field)
    assert list_messages(run_round_trip(tmp_path, model))[1:] == list_messages(model)[1:]
    result = onnx.load(tmp_path / "out.onnx")
    assert result.metadata_props == model.metadata_props
    assert (result.producer_name, result.domain, result.model_version) == (
        "maker",
        "org.example",
        7,
    )
    assert result.SerializeToString().count(unknown_field) == 6


def test_graph_around_unknown_operator_is_optimized(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17, "example": 2]>
    g (float[2] x) => (float[2] y) <float[2] c> {
        a = Neg(x)
        b = Neg(a)
        c, unused = example.Magic<level = 3, names = ["p", "q"], table = float[1] {1.5}>(b, "", b)
        d = Neg(c)
        e = Neg(d)
        y = Exp(e)
    }""")
    result = run_round_trip(tmp_path, model)
    magic, last = result.graph.node
    assert (magic.attribute, magic.input) == (model.graph.node[2].attribute, ["x", "", "x"])
    assert (len(magic.output), last.op_type) == (2, "Exp")
    assert result.opset_import == model.opset_import


def test_bodies_capture_outer_names_and_are_optimized(tmp_path):
    model = parse_onnx(
        """g (float[3,2] x, bool flag, int64 n) => (float[2] y, float[3,2] z) {
        start = ReduceMax<axes = [0], keepdims = 0>(x)
        total, z = Scan<num_scan_inputs = 1, body = step (float[2] sum, float[2] row)
                                                    => (float[2] next, float[2] out) {
            same = Identity(row)
            next = Add(sum, same)
            out = Mul(next, w)
        }>(start, x)
        y = Loop<body = turn (int64 i, bool go, float[2] v) => (bool on, float[2] r) {
            on = Identity(go)
            r = If<then_branch = yes () => (float[2] t) { a = Neg(v) b = Neg(a) t = Add(b, start) },
                   else_branch = no () => (float[2] t) { t = Mul(v, w) }>(flag)
        }>(n, "", total)
    }""",
        w=make_weights(2),
    )
    feeds = [
        {"x": make_weights(3, 2), "flag": np.array(flag), "n": np.array(n)}
        for flag, n in [(True, 2), (False, 3), (True, 0)]
    ]
    ops = convert_model(tmp_path, model, feeds=feeds).ops
    assert (ops["Scan"], ops["Loop"], ops["If"], ops["Neg"]) == (1, 1, 1, 0)


FUNCTIONS = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
    g (float[2,3] x) => (float[2,3] y) { a = local.Outer<slope = 0.3>(x) y = local.Leak(a) }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Outer <slope> (p) => (q) { a = Neg(p) b = Neg(a) q = local.Leak<alpha: float = @slope>(b) }
    <domain: "local", opset_import: ["": 18]>
    Leak <alpha: float = 0.6> (p) => (q) { s = Sin(p) q = LeakyRelu<alpha: float = @alpha>(s) }
"""


def test_local_functions_are_inlined_with_their_attributes(tmp_path):
    result = convert_model(tmp_path, onnx.parser.parse_model(FUNCTIONS))
    assert result.ops == {"Sin": 2, "LeakyRelu": 2}
    assert not onnx.load(result.path).functions


def test_function_of_another_opset_is_kept(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[2,3] x) => (float[2,1] y) { y = local.Mean(x) }
        <domain: "local", opset_import: ["": 13]>
        Mean (p) => (q) { q = ReduceMean<axes = [1]>(p) }""")
    result = run_round_trip(tmp_path, model)
    assert (result.functions, result.graph.node) == (model.functions, model.graph.node)


def serialize_model(text, **constants):
    return parse_onnx(
        f"g (float[2] x) => (float[2] y) {{ {text} }}", **constants
    ).SerializeToString()


def serialize_short_tensor():
    model = onnx.load_from_string(serialize_model("y = Add(x, w)", w=make_weights(2)))
    model.graph.initializer[0].raw_data = b"\0" * 7
    return model.SerializeToString()


BAD_MODELS = {
    "empty": lambda: b"",
    "truncated": lambda: serialize_model("y = Add(x, w)", w=make_weights(2))[:-30],
    "web page": lambda: b"<!DOCTYPE html><html>Sign in</html>\n",
    "no graph": lambda: onnx.ModelProto(ir_version=8).SerializeToString(),
    "Git LFS": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "cycle": lambda: serialize_model("a = Add(x, y) y = Neg(a)"),
    "nothing defines it": lambda: serialize_model("y = Add(x, ghost)"),
    "defined twice": lambda: serialize_model("y = Neg(x) y = Abs(x)"),
    "holds 7 bytes": serialize_short_tensor,
    "axis 4": lambda: serialize_model("y = Softmax<axis = 4>(x)"),
    "wrong type": lambda: serialize_model("y = Softmax<axis = 0.5>(x)"),
    "lacks operand 2": lambda: serialize_model("y = Add(x)"),
    "calls itself": lambda: onnx.parser.parse_model(
        FUNCTIONS.replace("Sin", "local.Outer")
    ).SerializeToString(),
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_invalid_input_reports_cause_and_writes_nothing(tmp_path, cause):
    (tmp_path / "in.onnx").write_bytes(BAD_MODELS[cause]())
    (tmp_path / "out.onnx").write_text("old")
    (message,) = run_netfold("in.onnx", "out.onnx", status=1, cwd=tmp_path).stderr.splitlines()
    assert "in.onnx" in message
    assert cause in message
    assert (tmp_path / "out.onnx").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2
