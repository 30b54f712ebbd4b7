"""Each limit of docs/limits.md: a model within it converts, and one beyond it gets an error."""

import itertools

import onnx
import pytest
import tflite_files
from large_graphs import format_graph
from models import count_operators, parse_onnx
from onnx import helper
from support import run_netfold


def convert_content(path, content, status):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    result = path.with_name(f"result-{status}.nf")
    process = run_netfold(path, result, status=status)
    assert (result.exists(), process.stderr.count("\n")) == (not status, status)
    return process.stderr


def encode_field(number, content):
    """Encodes a length-delimited field. Protobuf libraries reject nesting as deep as these
    tests'."""
    size, header = len(content), [number << 3 | 2]
    while size > 127:
        size, header = size >> 7, [*header, size & 127 | 128]
    return bytes([*header, size]) + content


def build_nested_text(depth):
    ports = "graph (%c: bool[]) {\n"
    opening = f"%y = if %c, %c captures=1 {{\n{ports}return %c\n}}\n{ports}"
    return format_graph(
        [opening * depth + "%y = not %c" + "\nreturn %y\n}\n}" * depth], "%y", "%c: bool[]"
    )


def build_nested_onnx(depth):
    def encode_leaf(name):
        return encode_field(
            1, helper.make_node("Not", ["c"], [name]).SerializeToString()
        ) + encode_output(name)

    def encode_output(name):
        return encode_field(12, helper.make_tensor_value_info(name, 9, []).SerializeToString())

    body = encode_leaf("y")
    for level in range(depth):
        node = helper.make_node("If", ["c"], [f"y{level}"]).SerializeToString()
        for name, branch in ((b"then_branch", body), (b"else_branch", encode_leaf(f"n{level}"))):
            node += encode_field(
                5, encode_field(1, name) + encode_field(6, branch) + b"\xa0\x01\x05"
            )
        body = encode_field(1, node) + encode_output(f"y{level}")
    body += encode_field(11, helper.make_tensor_value_info("c", 9, []).SerializeToString())
    header = onnx.ModelProto(ir_version=8, opset_import=[helper.make_opsetid("", 17)])
    return header.SerializeToString() + encode_field(7, body)


def build_tflite_calls(depth, calls):
    """Builds subgraphs that each run the next one as both branches, or only as the first."""
    file = tflite_files.File()
    graphs = [file.main, *(tflite_files.Subgraph(file) for _ in range(depth))]
    for index, subgraph in enumerate(graphs):
        flag = value = subgraph.add_input(tflite_files.Spec((), bool))
        if index < depth:
            other = index + 1 if calls == 2 else depth
            table = tflite_files.make_options(
                "If", thenSubgraphIndex=index + 1, elseSubgraphIndex=other
            )
            value = subgraph.add_op("IF", [flag, flag], tflite_files.Spec((), bool), table)
        subgraph.set_outputs(value)
    return file.serialize()


def build_onnx_calls(depth, calls):
    """Builds functions that each call the next one `calls` times."""
    model = parse_onnx("g (float[2] x) => (float[2] y) { y = local.f0(x) }")
    model.opset_import.append(helper.make_opsetid("local", 1))
    names = ["x", *(f"t{i}" for i in range(calls - 1)), "y"]
    for level in range(depth):
        op, domain = ("Tanh", "") if level == depth - 1 else (f"f{level + 1}", "local")
        nodes = [
            helper.make_node(op, [a], [b], domain=domain) for a, b in itertools.pairwise(names)
        ]
        function = helper.make_function(
            "local", f"f{level}", ["x"], ["y"], nodes, model.opset_import
        )
        model.functions.append(function)
    return model.SerializeToString()


TF_TANH = 'node { name: "y" op: "Tanh" input: "x" }'


def format_tf_placeholder(rank=1):
    shape = "dim { size: 1 } " * rank
    return f"""node {{ name: "x" op: "Placeholder"
        attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
        attr {{ key: "shape" value {{ shape {{ {shape} }} }} }} }}"""


def build_tf_calls(depth, calls):
    def format_function(level):
        op = "Tanh" if level == depth - 1 else f"f{level + 1}"
        sources = ["x", *(f"n{i}:y:0" for i in range(calls))]
        nodes = [
            f'node_def {{ name: "n{i}" op: "{op}" input: "{sources[i]}" }}' for i in range(calls)
        ]
        return f"""function {{ signature {{ name: "f{level}"
            input_arg {{ name: "x" type: DT_FLOAT }} output_arg {{ name: "y" type: DT_FLOAT }} }}
            {" ".join(nodes)} ret {{ key: "y" value: "{sources[-1]}" }} }}"""

    library = " ".join(map(format_function, range(depth)))
    call = 'node { name: "y" op: "f0" input: "x" }'
    return f"{format_tf_placeholder()} {call} library {{ {library} }}"


def build_shaped_text(sizes):
    return format_graph(["%y = tanh %x"], "%y", f"%x: f32{list(sizes)}")


def build_shaped_onnx(sizes):
    ports = f"(float{list(sizes)} x) => (float{list(sizes)} y)"
    return parse_onnx(f"g {ports} {{ y = Tanh(x) }}").SerializeToString()


def build_shaped_tflite(sizes):
    spec = tflite_files.f32(*sizes)
    return tflite_files.build_single_op_file("TANH", [spec], spec).serialize()


LIMITS = {
    "nesting.nf": (build_nested_text, 62, 5000, "nest"),
    "nesting.onnx": (build_nested_onnx, 62, 500, "nest"),
    "nesting.tflite": (lambda depth: build_tflite_calls(depth, 1), 62, 100, "nest"),
    "calls.onnx": (lambda depth: build_onnx_calls(depth, 1), 64, 65, "64 deep"),
    "calls.pbtxt": (lambda depth: build_tf_calls(depth, 1), 100, 101, "100 calls deep"),
    "expansion.onnx": (lambda depth: build_onnx_calls(depth, 2), 8, 40, "expand"),
    "expansion.pbtxt": (lambda depth: build_tf_calls(depth, 2), 8, 40, "expand"),
    "expansion.tflite": (lambda depth: build_tflite_calls(depth, 2), 8, 40, "same tables"),
    "rank.nf": (lambda rank: build_shaped_text([1] * rank), 16, 17, "16"),
    "rank.onnx": (lambda rank: build_shaped_onnx([1] * rank), 16, 17, "16"),
    "rank.tflite": (lambda rank: build_shaped_tflite([1] * rank), 16, 17, "16"),
    "rank.pbtxt": (lambda rank: format_tf_placeholder(rank) + TF_TANH, 16, 17, "16"),
    "elements.nf": (lambda size: build_shaped_text([size] * 2), 1 << 28, 1 << 29, "2^56"),
    "elements.onnx": (lambda size: build_shaped_onnx([size] * 2), 1 << 28, 1 << 29, "2^56"),
    "elements.tflite": (lambda size: build_shaped_tflite([size] * 2), 1 << 28, 1 << 29, "2^56"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limit_is_enforced_at_boundary(tmp_path, name):
    build, within, beyond, cause = LIMITS[name]
    convert_content(tmp_path / name, build(within), 0)
    assert cause in convert_content(tmp_path / name, build(beyond), 1).split(name, 1)[1]


def test_too_many_nodes(tmp_path):
    node = encode_field(1, helper.make_node("Op", [], [], domain="d").SerializeToString())
    model = onnx.ModelProto(ir_version=8).SerializeToString()
    model += encode_field(8, helper.make_opsetid("", 17).SerializeToString())
    model += encode_field(7, node * 2_000_001)
    assert "limit of 2000000" in convert_content(tmp_path / "many.onnx", model, 1)


def fold_text(directory, lines, returned="%y"):
    (directory / "in.nf").write_text(format_graph(lines, returned, ""))
    run_netfold(directory / "in.nf", directory / "out.onnx")
    assert (directory / "out.onnx").stat().st_size < 100_000
    return count_operators(directory / "out.onnx")


@pytest.mark.parametrize(("dim", "expected_count"), [(5, 0), (1000, 1), (100_000_000, 1)])
def test_folding_does_not_grow_the_file(tmp_path, dim, expected_count):
    lines = [
        "%k: f32[2] = const [1,2]",
        f"%s: i64[3] = const [{dim},{dim},2]",
        "%y = expand %k, %s",
    ]
    assert fold_text(tmp_path, lines)["Expand"] == expected_count


@pytest.mark.parametrize(("trip_count", "expected_count"), [(100, 0), (10**15, 1)])
def test_folding_stops_at_work_limit(tmp_path, trip_count, expected_count):
    lines = [
        f"%n: i64[] = const {trip_count}",
        "%start: f32[4000] = const 1\n%end = loop %n, _, %start {",
        "graph (%i: i64[], %c: bool[], %x: f32[4000]) {\n%next = neg %x\nreturn %c, %next\n}\n}",
        "%y = reduce_sum %end axes=[0]",
    ]
    assert fold_text(tmp_path, lines)["Loop"] == expected_count


def test_text_form_node_limit_is_checked_before_parsing(tmp_path):
    (tmp_path / "many.nf").write_text(format_graph(["%a = no_such_op"] * 2_000_001, "%a"))
    process = run_netfold(tmp_path / "many.nf", tmp_path / "out.onnx", status=1)
    assert "limit of 2000000" in process.stderr
