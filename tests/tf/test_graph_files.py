"""Frozen graph files: constants, the text format, the interface, corruption and errors."""

import importlib
import re

import numpy as np
import pytest
from runtimes import assert_same_outputs, run_model
from support import ROOT, run_netfold
from tf.graphs import FrozenGraph, freeze_graph, tf


def format_node(name, op, *inputs, **attributes):
    fields = [f'input: "{source}"' for source in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'node {{\n  name: "{name}"\n  op: "{op}"\n  ' + "\n  ".join(fields) + "\n}\n"


def format_dims(*shape):
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def format_placeholder(name, *shape):
    return format_node(
        name, "Placeholder", dtype="type: DT_FLOAT", shape=f"shape {{ {format_dims(*shape)} }}"
    )


def format_constant(name, dtype, shape, content):
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {{ {format_dims(*shape)} }} {content} }}"
    return format_node(name, "Const", dtype=f"type: DT_{dtype}", value=tensor)


def parse_graph_def(text):
    text_format = importlib.import_module("google.protobuf.text_format")
    return text_format.Parse(text, tf.compat.v1.GraphDef())


def get_error(directory, text, *flags, status=1):
    (directory / "graph.pbtxt").write_text(text)
    process = run_netfold(directory / "graph.pbtxt", directory / "out.onnx", *flags, status=status)
    assert not (directory / "out.onnx").exists()
    return process.stderr


CONSTANTS = [
    ("FLOAT", [2, 2], "float_val: 1 float_val: -2.5e-3 float_val: inf float_val: -inf"),
    ("FLOAT", [2, 3], "float_val: [1, 2]"),
    ("FLOAT", [4], "float_val: 7"),
    ("FLOAT", [3], ""),
    ("FLOAT", [], "float_val: 0.5"),
    ("FLOAT", [2], r'tensor_content: "\000\000\200?\000\000\000\300"'),
    ("DOUBLE", [3], "double_val: 0.1 double_val: 1e300"),
    ("HALF", [3], "half_val: 15360 half_val: 49152"),
    ("INT32", [3], "int_val: -2147483648 int_val: 5"),
    ("INT64", [2], "int64_val: -9223372036854775808 int64_val: 9223372036854775807"),
    ("INT16", [2], "int_val: -300"),
    ("INT8", [3], "int_val: -128 int_val: 127"),
    ("UINT8", [2], r'tensor_content: "\xff\n"'),
    ("UINT16", [1], "int_val: 65535"),
    ("UINT32", [1], "uint32_val: 4294967295"),
    ("UINT64", [1], "uint64_val: 18446744073709551615"),
    ("BOOL", [3], "bool_val: false bool_val: true"),
]


@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
def test_every_constant_encoding_is_read(tmp_path, suffix):
    text = "".join(format_constant(f"c{i}", *stored) for i, stored in enumerate(CONSTANTS))
    graph, path = parse_graph_def(text), tmp_path / f"graph{suffix}"
    path.write_bytes(text.encode() if suffix == ".pbtxt" else graph.SerializeToString())
    expected = {item.name: tf.make_ndarray(item.attr["value"].tensor) for item in graph.node}
    FrozenGraph(path, {}, expected).convert()


def build_small_network(x):
    y = tf.nn.conv2d(x("1", 5, 6, 3), x.add_weights(2, 2, 3, 4), 1, "SAME", name="conv")
    with tf.control_dependencies([tf.debugging.assert_all_finite(y, "not finite")]):
        halves = tf.split(tf.nn.leaky_relu(y, 0.3), 2, -1, name="halves")
    return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, h * halves[1]), (0, halves[0]))[1]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return freeze_graph(tmp_path_factory.mktemp("network"), build_small_network)


TEXT_FORMS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "comments": lambda text: ("\n# café\n\n" + text.replace("{\n", "{ # note\n\n")).encode(),
    "tabs": lambda text: text.replace("  ", "\t").rstrip().encode(),
    "one-line": lambda text: re.sub(r"\n *", " ", text).encode(),
    "angles": lambda text: re.sub(r"(?m)^( *)}$", r"\1>", text.replace(" {\n", ": <\n")).encode(),
}


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_and_binary_give_same_result(tmp_path, network, form):
    text = str(tf.compat.v1.GraphDef.FromString(network.path.read_bytes()))
    (tmp_path / "GRAPH.PBTXT").write_bytes(TEXT_FORMS[form](text))
    run_netfold(tmp_path / "GRAPH.PBTXT", tmp_path / "text.onnx")
    run_netfold(network.path, tmp_path / "binary.onnx")
    assert (tmp_path / "text.onnx").read_bytes() == (tmp_path / "binary.onnx").read_bytes()


def test_utf16_text_is_reported(tmp_path):
    (tmp_path / "graph.pbtxt").write_text(format_placeholder("x", 2), "utf-16")
    assert "UTF-16" in run_netfold(tmp_path / "graph.pbtxt", tmp_path / "out.onnx", status=1).stderr


def test_interface_is_inferred_and_keeps_unused_inputs(tmp_path):
    text = (
        format_placeholder("x", 2) + format_placeholder("unused", 3) + format_node("y", "Neg", "x")
    )
    (tmp_path / "graph.pbtxt").write_text(text + format_node("init", "NoOp"))
    run_netfold(tmp_path / "graph.pbtxt", tmp_path / "out.tflite")
    feed = {"x": np.float32([1, 2]), "unused": np.zeros(3, "f")}
    assert_same_outputs({"y": -feed["x"]}, run_model(tmp_path / "out.tflite", feed))


def test_inner_tensors_become_the_interface(tmp_path, network):
    run_netfold(network.path, tmp_path / "out.onnx", "--inputs", "conv:0", "--outputs", "halves:1")
    y = np.random.default_rng(0).normal(size=(2, 5, 6, 4)).astype("f")
    expected = {"halves:1": np.maximum(y, y * np.float32(0.3))[..., 2:]}
    assert_same_outputs(expected, run_model(tmp_path / "out.onnx", {"conv": y}))


def test_truncated_file_gets_one_message(tmp_path, network):
    content, path, out = network.path.read_bytes(), tmp_path / "damaged.pb", tmp_path / "out.onnx"
    out.write_bytes(b"earlier")
    for size in [0, 1, 40, len(content) // 2, len(content) - 1]:
        path.write_bytes(content[:size])
        message = run_netfold(path, out, status=1).stderr
        assert message.startswith(f"netfold: {path}") and message.count("\n") == 1
        assert out.read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_node("y", "Neg", "x"), '"x", which no node produces'),
        (format_placeholder("x", 2) * 2, 'two nodes are named "x"'),
        (
            format_node("a", "Neg", "b")
            + format_node("b", "Neg", "a")
            + format_node("y", "Neg", "a"),
            "cycle",
        ),
        (
            format_constant("c", "FLOAT", [2], 'tensor_content: "abc"')
            + format_node("y", "Neg", "c"),
            "3 bytes",
        ),
        (format_placeholder("x", 2) + format_node("y", "Neg", "x:1"), '"x:1"'),
        (format_placeholder("x", 2) + format_node("y", "Reshape", "x"), "operand 2 is missing"),
        (
            format_placeholder("x", 2, 3)
            + format_constant("p", "INT32", [2], "int_val: 0")
            + format_node("y", "Transpose", "x", "p"),
            "permutation",
        ),
        (
            format_placeholder("x", 2)
            + format_node(
                "y", "PartitionedCall", "x", Tout="list { type: DT_FLOAT }", f='func { name: "g" }'
            ),
            'function "g"',
        ),
        (format_placeholder("x", 2)[:-3], "line"),
    ],
)
def test_invalid_graph_reports_cause(tmp_path, text, cause):
    assert cause in get_error(tmp_path, text)


def test_error_lists_all_unsupported_ops_and_suggests_outputs(tmp_path):
    chain = ["Sin", "Cos", "Exp", "Tanh", "Lgamma", "Digamma", "Lgamma"]
    text = format_placeholder("n0", 2) + "".join(
        format_node(f"n{i + 1}", op, f"n{i}") for i, op in enumerate(chain)
    )
    message = get_error(tmp_path, text)
    assert all(
        part in message for part in ["Lgamma", '"n5"', "Digamma", '"n6"', '"n7"', "--outputs n4"]
    )


def test_users_of_unsupported_op_are_not_reported(tmp_path):
    chain = enumerate(["Lgamma", "Sin", "Cos", "Exp"])
    text = format_placeholder("n0", 2) + "".join(
        format_node(f"n{i + 1}", op, f"n{i}") for i, op in chain
    )
    message = get_error(tmp_path, text)
    assert "Lgamma" in message and "--inputs n1" in message and "Sin" not in message


def test_disabled_canonicalizer_leaves_nodes_unconverted(tmp_path):
    text = (
        format_placeholder("x", 2) + format_node("r", "Relu6", "x") + format_node("y", "Tanh", "r")
    )
    assert "tf.Tanh" in get_error(tmp_path, text, "--disable", "canon-tanh")
    assert "tf.Relu6" in get_error(tmp_path, text, "--disable", "canon-relu6")


def test_placeholder_shape_is_required_and_validated(tmp_path):
    unranked = format_node("x", "Placeholder", dtype="type: DT_FLOAT") + format_node(
        "y", "Softmax", "x"
    )
    assert "--input-shape" in get_error(tmp_path, unranked)
    ranked = format_placeholder("x", 2, 3) + format_node("y", "Softmax", "x")
    assert '"x"' in get_error(tmp_path, ranked, "--input-shape", "x:2,3,4", status=2)


def build_rank_changing_loop(x):
    invariants = tf.TensorShape([]), tf.TensorShape(None)
    return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, h[None]), (0, x(2)), invariants)[
        1
    ]


def build_ragged_list(x):
    return tf.TensorArray("float", 2, infer_shape=False).write(0, x(2)).write(1, x(3)).read(0)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (build_rank_changing_loop, "changes the rank"),
        (build_ragged_list, "may differ in shape"),
        (lambda x: tf.nn.max_pool(x(1, 2, 3, 4), [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), "channels"),
    ],
)
def test_inexpressible_graph_is_rejected(tmp_path, case, cause):
    path = freeze_graph(tmp_path, case).path
    assert cause in run_netfold(path, tmp_path / "out.onnx", "--outputs", "y.0", status=1).stderr


def test_field_numbers_match_tensorflow():
    messages = {}

    def collect_messages(message):
        if message and messages.setdefault(message.full_name, message) is message:
            for field in message.fields:
                if field.message_type and field.message_type.full_name not in messages:
                    collect_messages(field.message_type)

    for module in ["saved_model", "tensor_bundle"]:
        file = importlib.import_module(f"tensorflow.core.protobuf.{module}_pb2").DESCRIPTOR
        for message in file.message_types_by_name.values():
            collect_messages(message)
    expected = {(m.name, f.name, str(f.number)) for m in messages.values() for f in m.fields}
    source = ROOT / "src/formats/tf/read"
    actual = re.findall(r"(?m)^FIELD\((\w+), +(\w+), +(\d+),", (source / "schema.def").read_text())
    assert actual and set(actual) <= expected

    data_type = importlib.import_module("tensorflow.core.framework.types_pb2").DataType
    types = re.findall(r'\[(\d+)\] = {"(DT_\w+)"', (source / "schema.c").read_text())
    assert types and all(data_type.Value(name) == int(number) for number, name in types)
