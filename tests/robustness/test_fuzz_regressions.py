"""Regression tests for faults that fuzzing found."""

import subprocess

import onnx
import pytest
import tflite_files
from large_graphs import format_graph
from models import count_operators, parse_onnx
from support import NETFOLD, get_fired_rules, run_netfold

MISMATCHED_BODIES = {
    "a body has 1 outputs, not 2": """g (float[3] x, int64 n) => (float[3] y) {
        y = Loop(n, "", x) <body = outer (int64 i, bool go, float[3] v) => (bool go, float[3] w) {
            w = Loop(i, "", v) <body = inner (int64 j, bool on, float[3] u) => (bool on) {}>
        }> }""",
    "a body has 2 outputs, not 1": """g (float[3] x, bool c) => (float[3] y) {
        y = If(c) <then_branch = a () => (float[3] p) { p = Neg(x) },
                   else_branch = b () => (float[3] q) {
            q = If(c) <then_branch = d () => (float[3] r, float[3] s) { r = Abs(x) s = Neg(x) },
                       else_branch = e () => (float[3] t) { t = Abs(x) }> }> }""",
}


@pytest.mark.parametrize("message", MISMATCHED_BODIES)
def test_mismatched_body_is_rejected_at_any_depth(tmp_path, message):
    onnx.save(parse_onnx(MISMATCHED_BODIES[message]), tmp_path / "in.onnx")
    assert message in run_netfold(tmp_path / "in.onnx", tmp_path / "out.tflite", status=1).stderr


def convert_text(directory, text, to, status=0):
    (directory / "in.nf").write_text(text)
    return run_netfold(directory / "in.nf", directory / f"out.{to}", "--trace", status=status)


def test_rules_converge_on_constant_too_large_to_fold(tmp_path):
    lines = [
        "%x: f32[2] = const [1,2]",
        "%k: i64[2] = const [0,65536]",
        "%y = pad %x, %k border=edge",
    ]
    assert (
        len(get_fired_rules(convert_text(tmp_path, format_graph(lines, "%y", ""), "tflite"))) < 100
    )


def test_large_norm_gets_no_scale_of_ones(tmp_path):
    text = format_graph(
        ["%y = layer_norm %x axes=[1] epsilon=0.001"], "%y", "%x: f32[2,20000000000]"
    )
    convert_text(tmp_path, text, "onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 1000


def test_trip_count_too_large_for_dynamic_axis(tmp_path):
    lines = [
        "%n: i64[] = const 4294967296\n%y = loop %n, _, %x captures=1 {",
        "graph (%i: i64[], %c: bool[], %v: f32[3]) {\n%w = tanh %v\nreturn %c, %w\n}\n}",
    ]
    process = convert_text(tmp_path, format_graph(lines, "%y", "%x: f32[3]"), "tflite", status=1)
    assert "too large to become dynamic" in process.stderr


@pytest.mark.parametrize(
    ("sizes", "message"),
    [([1 << 40], "limit of 256 MiB"), ([1 << 25] * 3, "beyond the limit for a file of its size")],
)
def test_small_file_with_huge_splat_constants_is_rejected(tmp_path, sizes, message):
    lines = [f"%k{i}: f32[{size}] = const {i}" for i, size in enumerate(sizes)]
    returned = ", ".join(f"%k{i}" for i in range(len(sizes)))
    assert (
        message
        in convert_text(tmp_path, format_graph(lines, returned, ""), "onnx", status=1).stderr
    )


def test_wrong_declared_type_is_reported(tmp_path):
    lines = [
        "%n: i64[] = const 1\n%y: f32[5,3] = loop %n, _, %x captures=1 {",
        "graph (%i: i64[], %c: bool[], %v: f32[3]) {",
        "%on = identity %c\n%w = tanh %v\nreturn %on, %w\n}\n}",
    ]
    (tmp_path / "in.nf").write_text(format_graph(lines, "%y", "%x: f32[3]"))
    process = subprocess.run([NETFOLD, "in.nf", "out.tflite"], cwd=tmp_path, capture_output=True)
    assert process.returncode == 1
    assert b"is the declared type wrong" in process.stderr


@pytest.mark.parametrize("operands", [[], [None]])
@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "RESHAPE"])
def test_passthrough_operator_with_missing_operand(tmp_path, name, operands):
    file = tflite_files.File()
    condition = file.main.add_input(tflite_files.Spec((), bool))
    body = tflite_files.Subgraph(file)
    body.set_outputs(body.add_op(name, operands, tflite_files.f32(2, 3)))
    table = tflite_files.make_options("If", thenSubgraphIndex=1, elseSubgraphIndex=1)
    file.main.set_outputs(file.main.add_op("IF", [condition], tflite_files.f32(2, 3), table))
    run_netfold(file.save(tmp_path), tmp_path / "out.tflite")
    assert count_operators(tmp_path / "out.tflite")[name] > 0


def test_max_pool_of_strings_is_rejected(tmp_path):
    window = "window=[3,2] strides=[2,3] dilations=[1,1] pads=[2,0,0,1] layout=channels_last"
    text = format_graph([f"%y = max_pool %x {window}"], "%y", "%x: string[1,9,12,4]")
    assert "max_pool" in convert_text(tmp_path, text, "tflite", status=1).stderr.splitlines()[-1]


def test_attribute_outside_integer_range_is_rejected(tmp_path):
    lrn = "%y = lrn %x alpha=0.3 beta=0.5 gamma=1e38 size=3 layout=channels_last"
    process = convert_text(
        tmp_path, format_graph([lrn], "%y", "%x: u8[1,2,3,7]"), "tflite", status=1
    )
    assert "1e+38 is out of range for type" in process.stderr
