"""The command line: its output, its rule switches and its errors."""

import json
import shutil

import numpy as np
import onnx
import pytest
from models import convert_model, count_operators, make_feed, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import ROOT, get_fired_rules, run_netfold

EXAMPLE = ROOT / "examples" / "classifier.onnx"
DUPLICATES = """g (float[2,3] x) => (float[2,3] y) {
    a = Sin(x) b = Sin(x) unused = Cos(x) y = Div(a, b) }"""


def test_summary_counts_match_files(tmp_path):
    result = tmp_path / "out.onnx"
    summary = json.loads(run_netfold(EXAMPLE, result, "--json").stdout)
    for side, path in (("before", EXAMPLE), ("after", result)):
        assert summary[side]["by_operator"] == count_operators(path)
        assert summary[side]["bytes"] == path.stat().st_size
    rows = [line.split()[:3] for line in run_netfold(EXAMPLE, result).stdout.splitlines()]
    assert [
        "operators",
        *(str(count_operators(path).total()) for path in (EXAMPLE, result)),
    ] in rows


def test_quiet_prints_nothing(tmp_path):
    process = run_netfold(EXAMPLE, tmp_path / "OUT.ONNX", "--quiet")
    assert process.stdout + process.stderr == ""


def test_input_can_be_overwritten_in_place(tmp_path):
    path = tmp_path / "model.onnx"
    shutil.copy(EXAMPLE, path)
    run_netfold(path, path)
    feed = make_feed(onnx.load(EXAMPLE))
    assert_same_outputs(run_model(EXAMPLE, feed), run_model(path, feed))
    assert list(tmp_path.iterdir()) == [path]


def test_every_stop_after_value_gives_correct_model(tmp_path):
    feed = make_feed(onnx.load(EXAMPLE))
    expected, result = run_model(EXAMPLE, feed), tmp_path / "out.onnx"

    def count_numbered_rewrites(process):
        arguments = (line.split() for line in process.stderr.splitlines())
        return sum(line[0] == "rewrite" and line[1] != "-" for line in arguments)

    total = count_numbered_rewrites(run_netfold(EXAMPLE, result, "--trace"))
    assert total > 20
    for stop in range(0, total, 3):
        assert (
            count_numbered_rewrites(run_netfold(EXAMPLE, result, "--trace", "--stop-after", stop))
            == stop
        )
        assert_same_outputs(expected, run_model(result, feed))


@pytest.mark.parametrize(
    ("flags", "env", "expected"),
    [
        ([], {}, {"Sin": 1, "Div": 1}),
        (["--disable", "cse"], {}, {"Sin": 2, "Div": 1}),
        (["--disable", "cse, dce"], {}, {"Sin": 2, "Cos": 1, "Div": 1}),
        (["--only", "fold-constants"], {}, {"Sin": 2, "Div": 1}),
        (["--only=cse"], {}, {"Sin": 1, "Div": 1}),
        ([], {"NETFOLD_DISABLE": "cse"}, {"Sin": 2, "Div": 1}),
        (["--enable", "cse"], {"NETFOLD_DISABLE": "cse"}, {"Sin": 1, "Div": 1}),
    ],
)
def test_rule_switches_select_rules(tmp_path, flags, env, expected):
    onnx.save(parse_onnx(DUPLICATES), tmp_path / "in.onnx")
    run_netfold(tmp_path / "in.onnx", tmp_path / "out.onnx", *flags, env=env)
    assert count_operators(tmp_path / "out.onnx") == expected


def test_cse_distinguishes_attributes_operand_order_and_random_ops(tmp_path):
    model = parse_onnx("""g (float[2,3] x, float[2,3] z) => (float[2,3] y) {
        a = Add(x, z) b = Add(z, x) c = Sub(x, z) d = Sub(z, x)
        e = Softmax<axis=0>(x) f = Softmax<axis=1>(x) y = Sum(a, b, c, d, e, f) }""")
    ops = convert_model(tmp_path, model, "--only", "cse").ops
    assert ops == {"Add": 1, "Sub": 2, "Softmax": 2, "Sum": 1}
    model = parse_onnx("""g (float[2] x) => (float[2] y) {
        a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b) }""")
    assert convert_model(tmp_path, model, feeds=[]).ops["RandomNormalLike"] == 2


def test_equal_weights_are_stored_once(tmp_path):
    original = np.arange(3000, dtype=np.float32)
    modified = original.copy()
    modified[1234] = 0
    model = parse_onnx(
        """g (float[3000] x, float[3000] z) => (float[3000] p, float[3000] q, float[3000] r) {
        p = Add(x, a) q = Mul(z, b) r = Sub(z, c) }""",
        a=original,
        b=original,
        c=modified,
    )
    assert len(onnx.load(convert_model(tmp_path, model).path).graph.initializer) == 2


def test_passes_lists_every_rule_that_fires(tmp_path):
    entries = json.loads(run_netfold("passes", "--json").stdout)
    assert all(row["summary"] for row in entries)
    for suffix in ("onnx", "tflite"):
        process = run_netfold(EXAMPLE, tmp_path / f"out.{suffix}", "--trace")
        assert set(get_fired_rules(process)) <= {row["name"] for row in entries}


def test_info_counts_parameters_macs_and_memory(tmp_path):
    model = parse_onnx(
        "g (float[n,3,8,8] x) => (float[n,4,6,6] y) { c = Conv(x, w) y = Relu(c) }",
        w=np.ones((4, 3, 3, 3), np.float32),
    )
    onnx.save(model, tmp_path / "m.onnx")
    info = json.loads(run_netfold("info", tmp_path / "m.onnx", "--json", "--dim", "n=2").stdout)
    assert info["parameters"] == 108
    assert info["macs"] == 2 * 36 * 108
    assert info["peak_activation_bytes"] == 4 * 2 * (192 + 144)
    assert info["outputs"] == [{"name": "y", "type": "f32", "shape": [2, 4, 6, 6]}]
    assert "f32[n,3,8,8]" in run_netfold("diff", tmp_path / "m.onnx", EXAMPLE).stdout


@pytest.mark.parametrize(
    "character", ["\u202e", "\u2066", "\u2028", "\u200f", "\x9b", "\U000e0041"]
)
def test_format_characters_are_escaped(tmp_path, character):
    model, name = parse_onnx("g (float[2] x) => (float[2] y) { y = Relu(x) }"), f"é{character}b"
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    onnx.save(model, tmp_path / "m.onnx")
    for command in (["info"], ["run"], ["info", "--json"], ["info", "--outputs", "éb"]):
        process = run_netfold(*command, "m.onnx", cwd=tmp_path, status=None)
        assert character not in process.stdout + process.stderr
        assert "é" in process.stdout + process.stderr
    description = json.loads(run_netfold("info", "m.onnx", "--json", cwd=tmp_path).stdout)
    assert description["outputs"][0]["name"] == name


def test_comma_in_name_is_escaped_with_backslash(tmp_path):
    text = 'g (float[2] x) => (float[2] y) { "a,b" = Sin(x) a = Cos("a,b") y = Exp(a) }'
    onnx.save(parse_onnx(text), tmp_path / "m.onnx")
    run_netfold("m.onnx", "cut.onnx", "--inputs", r"a\,b", "--outputs", "a,y", cwd=tmp_path)
    graph = onnx.load(tmp_path / "cut.onnx").graph
    assert [port.name for port in (*graph.input, *graph.output)] == ["a,b", "a", "y"]


def test_control_characters_in_names_are_escaped(tmp_path):
    model = parse_onnx("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "a\x1b[2J\r\u009bb"
    onnx.save(model, tmp_path / "m.onnx")
    printed = run_netfold("info", tmp_path / "m.onnx").stdout
    error = run_netfold("info", tmp_path / "m.onnx", "--input-shape", "z:1", status=2).stderr
    for text in (printed, error):
        assert r"a\x1b[2J\x0d\xc2\x9bb" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "netfold IN OUT"),
        ([EXAMPLE], "usage: netfold IN OUT"),
        ([EXAMPLE, "out.pb"], "must end in one of .onnx"),
        ([EXAMPLE, "out.onnx", "--inptus", "x"], 'did you mean "inputs"'),
        ([EXAMPLE, "out.onnx", "--disable", "fold-constant"], 'did you mean "fold-constants"'),
        ([EXAMPLE, "out.onnx", "--stop-after", "soon"], "expects an integer"),
        ([EXAMPLE, "out.onnx", "--opset"], "needs a value"),
    ],
)
def test_invalid_command_line_is_rejected(tmp_path, arguments, message):
    assert message in run_netfold(*arguments, status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><p>Sign in", "web page"),
        (b"just some words\n", "in.onnx: "),
        (EXAMPLE.read_bytes()[:5000], "truncated"),
    ],
    ids=["missing", "empty", "lfs", "html", "prose", "truncated"],
)
def test_invalid_input_leaves_output_unchanged(tmp_path, content, message):
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    if content is not None:
        source.write_bytes(content)
    result.write_text("old")
    error = run_netfold(source, result, status=1).stderr
    assert message in error
    assert error.count("\n") == 1
    assert result.read_text() == "old"
    assert set(tmp_path.iterdir()) <= {source, result}


@pytest.mark.parametrize(
    ("result", "flags", "applies_to"),
    [
        ("a.tflite", ["--opset", "17"], "ONNX output"),
        ("a.nf", ["--opset", "17"], "ONNX output"),
        ("a.circle", ["--external-data"], "ONNX output"),
        ("a.onnx", ["--elide-weights"], ".nf output"),
        ("a.onnx", ["--tolerance", "1e-3"], "--verify"),
        ("a.onnx", ["--calibrate", "x.npy"], "--verify or --quantize"),
        ("a.onnx", ["--save", "x.npy"], "`run`"),
    ],
)
def test_unused_option_fails_conversion(tmp_path, result, flags, applies_to):
    process = run_netfold(ROOT / "examples/classifier.onnx", tmp_path / result, *flags, status=2)
    assert process.stderr.endswith(f"{flags[0]} has no effect here; it is for {applies_to}\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "models"), [("info", 1), ("run", 1), ("verify", 2), ("ops", 0)]
)
def test_other_commands_note_unused_option(command, models):
    arguments = [command, *[ROOT / "examples/classifier.onnx"] * models]
    assert "note: --opset has no effect" in run_netfold(*arguments, "--opset", "17").stdout
    assert "no effect" not in run_netfold(*arguments).stdout


def test_option_validity_depends_on_target_and_source(tmp_path):
    source, result = ROOT / "examples/classifier.onnx", tmp_path / "a.nf"
    run_netfold(source, result, "--target", "ort", "--opset", "18")
    assert (
        "ONNX has no signatures" in run_netfold(source, result, "--signature", "a", status=2).stderr
    )


@pytest.mark.parametrize("result", ["out.onnx", "out.tflite"])
def test_no_disabled_pass_crashes_the_conversion(tmp_path, result):
    entries = json.loads(run_netfold("passes", "--json").stdout)
    for name in {entry["group"] or entry["name"] for entry in entries}:
        process = run_netfold(EXAMPLE, tmp_path / result, "--disable", name, status=None)
        assert process.returncode in (0, 1) or "cannot be disabled" in process.stderr, name


def test_error_locates_unnamed_node(tmp_path):
    model = parse_onnx("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node.insert(0, onnx.helper.make_node("Print", ["x"], ["", "t"], domain="custom"))
    model.graph.node[1].input[0] = "t"
    model.opset_import.append(onnx.helper.make_opsetid("custom", 1))
    onnx.save(model, tmp_path / "m.onnx")
    assert ': "t"' in run_netfold("m.onnx", "m.tflite", cwd=tmp_path, status=1).stderr
