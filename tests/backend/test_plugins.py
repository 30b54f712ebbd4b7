"""Plug-ins: the lifecycle, their errors, and the example."""

import json
from pathlib import Path

import onnx
import onnx.parser
import pytest
from models import count_operators, make_feed, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import ROOT, get_build_setting, get_fired_rules, run_netfold, run_shell

HOOKS = ["initialize", "prepare", "original", "insert_conversions", "fused", "whole", "stream"]


def build_probe(path, *definitions):
    source = Path(__file__).with_name("probe_plugin.c")
    compiler = [get_build_setting("CMAKE_C_COMPILER"), "-shared", "-fPIC", f"-I{ROOT / 'include'}"]
    run_shell([*compiler, *(f"-D{text}" for text in definitions), source, "-o", path])
    return path


@pytest.fixture(scope="module")
def probe_flags(tmp_path_factory):
    """The flags that load the plug-ins `a`, which has the lower cost, and `bb`."""
    directory = tmp_path_factory.mktemp("probes")
    paths = [build_probe(directory / f"{name}.so", f'NAME="{name}"') for name in ["bb", "a"]]
    return [argument for path in paths for argument in ["--plugin", path]]


@pytest.fixture
def files(tmp_path):
    text = "g (float[4] x) => (float[4] y) { a = Mul(x, w) b = Abs(a) c = Sin(b) y = Relu(c) }"
    onnx.save(parse_onnx(text, w=make_weights(4)), tmp_path / "in.onnx")
    return [tmp_path / "in.onnx", tmp_path / "out.onnx"]


def get_called_hooks(process):
    return [line[5:] for line in process.stderr.splitlines() if line.startswith("hook ")]


def test_hooks_are_called_in_order(files, probe_flags):
    process = run_netfold(*files, *probe_flags, "--trace")
    assert get_called_hooks(process) == [
        *(f"{hook} {name}" for hook in HOOKS[:4] for name in ["a", "bb"]),
        *["fused a", "fused a", "whole a", "whole bb", "stream a", "stream a"],
        *["finalize bb", "finalize a"],
    ]
    assert "a: 1 nodes, 32 bytes live, 16 bytes of weights" in process.stdout


@pytest.mark.parametrize("hook", [*HOOKS, "finalize"])
def test_failing_hook_is_named_and_plugins_are_finalized(files, probe_flags, hook):
    name = "a" if hook in ["fused", "stream"] else "bb"
    process = run_netfold(
        *files, *probe_flags, "--trace", "--target-option", f"{name}.fail={hook}", status=1
    )
    assert f"the back end {name} failed in its {hook} hook: as requested" in process.stderr
    finalized = [line for line in get_called_hooks(process) if line.startswith("finalize")]
    assert finalized == ["finalize bb", "finalize a"][hook == "initialize" :]
    assert not files[1].exists()


def test_unused_target_option_is_an_error(files, probe_flags):
    process = run_netfold(*files, *probe_flags, "--trace", "--target-option", "a.fial=x", status=2)
    assert 'did you mean "a.fail"?' in process.stderr
    assert get_called_hooks(process) == [
        "initialize a",
        "initialize bb",
        "finalize bb",
        "finalize a",
    ]
    assert (
        "KEY=VALUE"
        in run_netfold(*files, *probe_flags, "--target-option", "a.fail", status=2).stderr
    )
    run_netfold(*files, "--target-option", "a.fail=x", status=2)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("CHANGE=version=7", "built for version 7"),
        ("CHANGE=host_size=9999", "built for a newer netfold"),
        ("CHANGE=rejects=0", "no `rejects` function"),
        ('NAME="onnx"', "the name of a format"),
        ("netfold_backend=other", "does not export netfold_backend()"),
    ],
)
def test_invalid_plugin_is_rejected(files, tmp_path, definition, message):
    plugin = build_probe(tmp_path / "probe.so", definition)
    process = run_netfold(*files, "--plugin", plugin, "--trace", status=1)
    assert message in process.stderr
    assert str(plugin) in process.stderr
    assert not get_called_hooks(process)


def test_only_the_named_file_is_loaded(files, probe_flags, tmp_path):
    env = {"LD_LIBRARY_PATH": str(probe_flags[1].parent)}
    process = run_netfold(*files, "--plugin", "a.so", env=env, cwd=tmp_path, status=1)
    assert "cannot load the plug-in a.so: No such file" in process.stderr
    run_netfold(*files, "--plugin", "a.so", "--target", "a", cwd=probe_flags[1].parent)
    assert "cannot load" in run_netfold(*files, "--plugin", files[0], status=1).stderr
    assert "two back ends" in run_netfold(*files, *probe_flags, *probe_flags, status=2).stderr


def test_graph_scope_plugin_gets_no_partitions(files, tmp_path):
    plugin = build_probe(tmp_path / "probe.so", "CHANGE=scope=NF_SCOPE_GRAPH")
    process = run_netfold(*files, "--plugin", plugin, "--trace", "--json")
    assert "placement" not in json.loads(process.stdout)
    called = [line.split()[0] for line in get_called_hooks(process)]
    assert called == [*HOOKS[:4], "whole", "finalize"]


@pytest.mark.parametrize(
    ("misuse", "status", "message"),
    [
        ("build", 1, "prepare hook: the graph can be changed only inside a rule"),
        ("rule", 1, 'no rule "no-such-rule"'),
        ("late", 1, "only by a hook that comes before the streams"),
        ("attribute", 0, 'softmax has no attribute "axis"; did you mean "axes"?'),
        ("operands", 0, "decline a-abs"),
    ],
)
def test_plugin_api_misuse_is_reported(files, probe_flags, misuse, status, message):
    flags = ["--trace", "--target-option", f"a.misuse={misuse}"]
    assert message in run_netfold(*files, *probe_flags, *flags, status=status).stderr


def test_plugin_rules_behave_like_builtin_rules(files, probe_flags):
    faulty_rule_arguments = [*files, *probe_flags, "--target-option", "a.misuse=wrong"]
    assert "a-abs" in get_fired_rules(run_netfold(*faulty_rule_arguments, "--trace"))
    for flags in [["--disable", "a-abs"], ["--disable", "a"], ["--stop-after", "0"]]:
        assert "a-abs" not in get_fired_rules(
            run_netfold(*faulty_rule_arguments, "--trace", *flags)
        )
    assert "a-abs" in run_netfold(*faulty_rule_arguments, "--verify", status=3).stderr
    run_netfold(*faulty_rule_arguments, "--verify", env={"NETFOLD_DISABLE": "a-abs"})
    assert "a-abs" in run_netfold("passes", *probe_flags).stdout
    targets = json.loads(run_netfold("targets", "--json", *probe_flags).stdout)
    assert {"onnx", "tflite-micro", "tflite-gpu", "a", "bb"} <= {row["name"] for row in targets}


@pytest.fixture(scope="module")
def npu(installed, tmp_path_factory):
    """The example plug-in, built out of tree against the installed header."""
    directory = tmp_path_factory.mktemp("npu")
    script = f"cp -r '{ROOT}/plugins/npu' source; cmake -S source -B build; cmake --build build"
    flags = f"{installed.env['CFLAGS']} -Wall -Wextra -Werror"
    run_shell(script, cwd=directory, env={**installed.env, "CFLAGS": flags})
    return directory / "build" / "npu.so"


# ONNX definitions of the accelerator's kernels.
KERNELS = [
    "Load (x) => (y) { y = Identity(x) }",
    "Store (x) => (y) { y = Identity(x) }",
    "Lookup <options> (x) => (y) { y = Tanh(x) }",
    "AddRelu (a, b) => (y) { sum = Add(a, b) y = Relu(sum) }",
]

NETWORK = """g (float[n,3,8,8] x) => (float[n,3,8,8] y) {
    a = Conv<pads=[1,1,1,1]>(x, w)  b = LeakyRelu<alpha=0.1>(a)  c = Tanh(b)
    d = Sin(c)  e = Add(d, b)  y = Relu(e) }"""


def test_example_plugin_uses_every_hook(npu, tmp_path):
    model = parse_onnx(NETWORK, w=make_weights(3, 3, 3, 3))
    source, result, commands = tmp_path / "in.onnx", tmp_path / "out.onnx", tmp_path / "commands"
    onnx.save(model, source)
    assert "give --input-shape" in run_netfold(source, result, "--plugin", npu, status=1).stderr

    flags = ["--plugin", npu, "--dim", "n=1", "--target-option", f"commands={commands}"]
    process = run_netfold(source, result, *flags, "--trace")
    assert {line.split()[0] for line in get_called_hooks(process)} == {*HOOKS, "finalize"}
    assert "npu: 3072 bytes cross the bus" in process.stdout
    assert commands.read_text().split("partition ")[2].splitlines() == [
        "2 on stream 0",
        "  wait 1",
        "  reserve 2304",
        "  run npu.Load",
        "  run npu.AddRelu",
        "  run npu.Store",
    ]
    npu_ops = {"Load": 2, "Store": 2, "Lookup": 1, "AddRelu": 1}
    assert count_operators(result) == {"Conv": 1, "Mul": 1, "Max": 1, "Sin": 1, **npu_ops}

    compiled = onnx.load(result)
    onnx.checker.check_model(compiled)
    assert [a.s for n in compiled.graph.node for a in n.attribute if n.domain] == [b"tanh"]
    header = '<domain: "npu", opset_import: ["": 17]>'
    compiled.functions.extend(onnx.parser.parse_function(header + text) for text in KERNELS)
    onnx.save(compiled, result)
    feed = make_feed(model, n=1)
    assert_same_outputs(run_model(source, feed), run_model(result, feed))

    run_netfold(source, tmp_path / "out.tflite", *flags, "--split", tmp_path / "pieces")
    assert count_operators(tmp_path / "out.tflite")["CUSTOM"] >= sum(npu_ops.values())
    assert b"npu.AddRelu" in (tmp_path / "out.tflite").read_bytes()
    small = run_netfold(source, result, *flags, "--target-option", "memory_kib=1")
    assert "do not fit in the chip's memory" in small.stdout
