"""Placement, partitions, streams and --split, with the real runtimes as oracles."""

import json
import random

import numpy as np
import onnx
import pytest
from models import count_operators, make_feed, make_weights, parse_onnx
from plans import assert_valid_plan, read_plan, run_in_order, run_on_streams
from runtimes import assert_same_outputs, run_model
from support import get_fired_rules, run_netfold

UNARY = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Sin": "sin", "Abs": "abs"}
BINARY = {"Add": "add", "Mul": "mul", "Max": "max", "Sub": "sub"}

BRANCHES = """g (float[2,4] x) => (float[2,4] y) {
    a = Relu(x)  s = Sin(a)  t = Cos(a)  b = Tanh(s)  c = Sigmoid(t)  d = Sin(c)  y = Add(b, d) }"""


def write_profile(directory, text, name="chip"):
    path = directory / f"{name}.profile"
    path.write_text(f"name {name}\n{text}\n")
    return path


def split_model(directory, model, *flags, to="onnx", feed=None):
    """Runs --split, checks the partitions and the full result, and returns the placement."""
    source, result, partitions = (
        directory / "source.onnx",
        directory / f"result.{to}",
        directory / "pieces",
    )
    onnx.save(model, source)
    process = run_netfold(source, result, "--split", partitions, "--json", *flags)
    feed = feed or make_feed(model)
    expected = run_model(source, feed)
    assert_valid_plan(read_plan(partitions))
    assert_same_outputs(expected, run_model(result, feed))
    assert_same_outputs(expected, run_in_order(partitions, feed))
    assert_same_outputs(expected, run_on_streams(partitions, feed))
    return json.loads(process.stdout)["placement"]


def get_engines(placement):
    return [partition["engine"] for partition in placement["partitions"]]


def draw_model(rng):
    values, lines = ["x", "z"], []
    for index in range(rng.randint(4, 24)):
        op = rng.choice([*UNARY, *BINARY])
        operands = rng.sample(values[-6:], 2 if op in BINARY else 1)
        lines.append(f"v{index} = {op}({', '.join(operands)})")
        values.append(f"v{index}")
    outputs = sorted({values[-1], *rng.sample(values[2:], 3)})
    ports = ", ".join(f"float[n,3] {name}" for name in outputs)
    return parse_onnx(f"g (float[n,3] x, float[n,3] z) => ({ports}) {{ {' '.join(lines)} }}")


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs_run_by_partition(tmp_path, seed):
    rng, ops, flags = random.Random(seed), [*UNARY.values(), *BINARY.values()], []
    for name in ["first", "second"][: rng.randint(1, 2)]:
        text = f"streams {rng.randint(1, 3)}\nops {' '.join(rng.sample(ops, rng.randint(1, 6)))}"
        flags += ["--target", write_profile(tmp_path, text, name)]
    split_model(tmp_path, draw_model(rng), *flags, to="tflite" if seed % 3 == 0 else "onnx")


def test_independent_branches_get_separate_streams(tmp_path):
    chip = write_profile(tmp_path, "ops relu tanh sigmoid add")
    placement = split_model(tmp_path, parse_onnx(BRANCHES), "--target", chip)
    partitions = placement["partitions"]
    assert get_engines(placement) == ["chip", "cpu", "cpu", "chip", "cpu", "chip"]
    assert partitions[1]["stream"] != partitions[2]["stream"]
    assert partitions[5]["nodes"] == 2, "the tanh must be scheduled with the add"
    assert [(row["op"], len(row["nodes"])) for row in placement["fallbacks"]] == [
        ("sin", 2),
        ("cos", 1),
    ]


def test_node_is_placed_on_cheapest_supporting_engine(tmp_path):
    expensive = write_profile(tmp_path, "cost 5\nops relu sin", "expensive")
    cheap = write_profile(tmp_path, "cost 2\nops relu", "cheap")
    model = parse_onnx("g (float[4] x) => (float[4] y) { a = Relu(x) b = Sin(a) y = Cos(b) }")
    placement = split_model(tmp_path, model, "--target", expensive, "--target", cheap)
    assert get_engines(placement) == ["cheap", "expensive", "cpu"]
    reason = "the profile does not list it"
    assert placement["fallbacks"] == [
        {"op": "cos", "reason": f"cheap: {reason}; expensive: {reason}", "nodes": ["y"]}
    ]


def test_summary_reports_placement_and_fallback_reasons(tmp_path):
    onnx.save(parse_onnx(BRANCHES), tmp_path / "in.onnx")
    chip = write_profile(tmp_path, "ops relu tanh sigmoid add")
    process = run_netfold(tmp_path / "in.onnx", tmp_path / "out.onnx", "--target", chip)
    rows = [line.split(maxsplit=2) for line in process.stdout.splitlines()]
    assert ["sin", "2", "the profile does not list it"] in rows
    assert [row[1] for row in rows if row[:1] == ["chip"]] == ["4"]


SWISH = "g (float[2,4] x) => (float[2,4] y) { y = HardSwish(x) }"


def test_node_is_decomposed_if_all_parts_are_supported(tmp_path):
    chip = write_profile(tmp_path, "ops add mul clip")
    placement = split_model(tmp_path, parse_onnx(SWISH), "--target", chip)
    assert get_engines(placement) == ["chip"]
    assert "HardSwish" not in count_operators(tmp_path / "result.onnx")


def test_node_is_not_decomposed_if_a_part_is_unsupported(tmp_path):
    placement = split_model(
        tmp_path, parse_onnx(SWISH), "--target", write_profile(tmp_path, "ops add mul")
    )
    assert get_engines(placement) == ["cpu"]
    assert count_operators(tmp_path / "result.onnx") == {"HardSwish": 1}


def test_disabled_offload_pass_decomposes_nothing(tmp_path):
    onnx.save(parse_onnx(SWISH), tmp_path / "in.onnx")
    flags = ["--target", write_profile(tmp_path, "ops add mul clip"), "--trace"]
    assert "offload" in get_fired_rules(
        run_netfold(tmp_path / "in.onnx", tmp_path / "out.onnx", *flags)
    )
    run_netfold(tmp_path / "in.onnx", tmp_path / "out.onnx", *flags, "--disable", "offload")
    assert count_operators(tmp_path / "out.onnx") == {"HardSwish": 1}


CONVOLUTIONS = """g (float[1,3,8,8] x) => (float[1,3,8,8] y) {
    a = Conv<pads=[1,1,1,1]>(x, w)  r = Relu(a)  b = Tanh(r)
    c = Conv<pads=[1,1,1,1]>(b, w)  y = Add(c, r) }"""


@pytest.mark.parametrize("to", ["onnx", "tflite"])
def test_shared_weights_are_stored_in_each_partition(tmp_path, to):
    chip = write_profile(tmp_path, "ops conv relu add transpose")
    model = parse_onnx(CONVOLUTIONS, w=make_weights(3, 3, 3, 3))
    assert get_engines(split_model(tmp_path, model, "--target", chip, to=to)) == [
        "chip",
        "cpu",
        "chip",
    ]


def test_quantized_groups_are_placed_as_a_unit(tmp_path):
    model = parse_onnx(CONVOLUTIONS, w=make_weights(3, 3, 3, 3))
    source, quantized, partitions = (
        tmp_path / "in.onnx",
        tmp_path / "in.tflite",
        tmp_path / "pieces",
    )
    onnx.save(model, source)
    feed = make_feed(model)
    np.save(tmp_path / "x.npy", feed["x"])
    run_netfold(source, quantized, "--quantize", "int8", "--calibrate", tmp_path / "x.npy")
    chip = write_profile(tmp_path, "types i8\nops conv relu add")
    run_netfold(quantized, tmp_path / "out.tflite", "--target", chip, "--split", partitions)

    on_chip = [
        count_operators(partitions / partition["file"])
        for partition in read_plan(partitions)["partitions"]
        if partition["engine"] == "chip"
    ]
    assert on_chip == [{"CONV_2D": 1}, {"CONV_2D": 1, "ADD": 1}]
    assert count_operators(tmp_path / "out.tflite") == count_operators(quantized)
    np.testing.assert_array_equal(
        run_in_order(partitions, feed)["y"], run_model(quantized, feed)["y"]
    )


@pytest.mark.parametrize(("ops", "engine"), [("matmul", "cpu"), ("matmul cast", "chip")])
def test_compressed_weights_are_placed_with_their_layer(tmp_path, ops, engine):
    text = "g (float[1,64] x) => (float[1,64] y) { w = Cast<to=1>(h) y = MatMul(x, w) }"
    model = parse_onnx(text, h=make_weights(64, 64).astype(np.float16))
    chip = write_profile(tmp_path, f"ops {ops}")
    assert get_engines(split_model(tmp_path, model, "--target", chip)) == [engine]


def test_control_flow_and_passthrough_outputs_are_preserved(tmp_path):
    text = """g (float[3] x, bool c) => (float[3] y, float[3] same, float[3] fixed) {
        a = Relu(x)  same = Identity(x)  fixed = Identity(w)
        b = If(c) <then_branch = t () => (float[3] p) { p = Mul(a, w) },
                   else_branch = e () => (float[3] q) { q = Sin(a) }>
        y = Relu(b) }"""
    chip = write_profile(tmp_path, "ops relu mul if")
    placement = split_model(tmp_path, parse_onnx(text, w=make_weights(3)), "--target", chip)
    reasons = {row["op"]: row["reason"] for row in placement["fallbacks"]}
    assert reasons["if"] == "a node in a nested graph is not supported"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_new_split_replaces_only_old_split_files(tmp_path):
    split_model(
        tmp_path, parse_onnx(BRANCHES), "--target", write_profile(tmp_path, "ops relu tanh sigmoid")
    )
    (tmp_path / "pieces" / "partition-notes.txt").write_text("mine")
    split_model(tmp_path, parse_onnx(BRANCHES))
    names = {"plan.json", "partition-0.onnx", "partition-notes.txt"}
    assert set(read_files(tmp_path / "pieces")) == names


def test_failure_leaves_directory_unchanged(tmp_path):
    split_model(
        tmp_path, parse_onnx(BRANCHES), "--target", write_profile(tmp_path, "ops relu tanh sigmoid")
    )
    source, partitions = tmp_path / "source.onnx", tmp_path / "pieces"
    before = read_files(partitions)
    missing_path = tmp_path / "missing" / "out.onnx"
    run_netfold(source, missing_path, "--split", partitions, status=1)
    process = run_netfold(
        partitions / "partition-1.onnx", tmp_path / "out.onnx", "--split", partitions, status=1
    )
    assert "would replace the source" in process.stderr
    run_netfold(source, partitions / "partition-0.onnx", "--split", partitions, status=2)
    assert read_files(partitions) == before
    run_netfold(source, missing_path, "--split", tmp_path / "new", status=1)
    assert not (tmp_path / "new").exists()


def test_foreign_plan_file_is_not_overwritten(tmp_path):
    onnx.save(parse_onnx(BRANCHES), tmp_path / "in.onnx")
    (tmp_path / "plan.json").write_text("{}")
    process = run_netfold(
        tmp_path / "in.onnx", tmp_path / "out.onnx", "--split", tmp_path, status=1
    )
    assert "not a netfold plan" in process.stderr
    assert set(read_files(tmp_path)) == {"in.onnx", "plan.json"}
