"""The Python package, with the library of the build under test."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import support
from models import make_feed, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import ROOT, get_build_setting, run_shell

if get_build_setting("NETFOLD_SANITIZE"):
    pytest.skip("Python cannot load a sanitized library", allow_module_level=True)

import netfold

EXAMPLE = ROOT / "examples" / "classifier.onnx"
SINE = parse_onnx("g (float[n,3] x) => (float[n,3] y) { y = Sin(x) }")
COSINE = parse_onnx("g (float[n,3] x) => (float[n,3] y) { y = Cos(x) }")


def test_every_source_type_matches_command_output(tmp_path):
    result = tmp_path / "out.tflite"
    output = support.run_netfold(EXAMPLE, result, "--json", "--channels-last", "image").stdout
    expected, content = result.read_bytes(), EXAMPLE.read_bytes()
    for source in (EXAMPLE, str(EXAMPLE), content, bytearray(content), onnx.load(EXAMPLE)):
        result.unlink()
        assert netfold.convert(source, result, channels_last=["image"]) == json.loads(output)
        assert result.read_bytes() == expected
        assert netfold.optimize(source, "tflite", channels_last="image") == expected


def test_optimize_returns_new_model_proto():
    model = onnx.load(EXAMPLE)
    result = netfold.optimize(model)
    assert len(result.graph.node) < len(model.graph.node)
    assert model == onnx.load(EXAMPLE)
    assert result == onnx.load_from_string(netfold.optimize(EXAMPLE))


@pytest.mark.parametrize(
    "options",
    [
        {"input_shape": {"x": (2, 3)}},
        {"input_shape": [2, 3]},
        {"input_shape": np.array([2, 3])},
        {"input_shape": "x:2,3"},
        {"input_shape": ["x:2,3"]},
        {"dim": {"n": 2}, "opset": None, "external_data": False},
    ],
)
def test_options_take_python_values(options):
    assert netfold.info(SINE, **options)["outputs"][0]["shape"] == [2, 3]


def test_equal_dimensions_can_be_asserted():
    text = "g (float[n,n] x) => (float[n,n] y) { s = Shape(x) t = Transpose(x) y = Expand(t, s) }"
    for is_asserted, node_count in [(False, 3), (True, 1)]:
        result = netfold.optimize(parse_onnx(text), assume_equal_dims=is_asserted)
        assert len(result.graph.node) == node_count


def test_zero_is_a_value_and_none_a_dynamic_dim():
    assert netfold.optimize(EXAMPLE, stop_after=0) != netfold.optimize(EXAMPLE)
    assert isinstance(netfold.info(SINE, input_shape=[None, 3])["inputs"][0]["shape"][0], str)


@pytest.mark.parametrize(
    ("source", "options", "flags", "error_class"),
    [
        ("missing.onnx", {}, [], netfold.FileError),
        (ROOT / "LICENSE", {}, [], netfold.InvalidModelError),
        (EXAMPLE, {"opsett": 13}, ["--opsett=13"], netfold.UsageError),
        (EXAMPLE, {"fp61": False}, ["--fp61"], netfold.UsageError),
        (EXAMPLE, {"disable": ["csee"]}, ["--disable=csee"], netfold.UsageError),
    ],
)
def test_error_messages_match_command(tmp_path, source, options, flags, error_class):
    status = 2 if error_class is netfold.UsageError else 1
    output = support.run_netfold(source, tmp_path / "out.onnx", *flags, status=status).stderr
    with pytest.raises(error_class) as caught:
        netfold.convert(source, tmp_path / "out.onnx", **options)
    assert f"netfold: {caught.value}\n" == output
    assert not list(tmp_path.iterdir())


def test_path_with_nul_byte_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="NUL byte"):
        netfold.convert(EXAMPLE, f"{tmp_path}/out.onnx\0.tflite")


def test_each_status_has_its_exception():
    statuses = re.findall(r"^    NF_(\w+)", (ROOT / "include/netfold/status.h").read_text(), re.M)
    assert len(netfold._library.ERROR_CLASSES) == len(statuses) - 1
    assert netfold._library.ERROR_CLASSES[statuses.index("CANCELLED") - 1] is netfold.CancelledError


def test_run_agrees_with_the_runtime():
    feed = make_feed(onnx.load(EXAMPLE))
    assert_same_outputs(run_model(EXAMPLE, feed), netfold.run(EXAMPLE, feed))


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=np.float32).reshape(3, 2).T,
        np.arange(6, dtype=">f4").reshape(2, 3),
        np.zeros((0, 3), np.float32),
    ],
    ids=["strided", "big-endian", "empty"],
)
def test_run_accepts_any_array_layout(array):
    assert_same_outputs({"y": np.sin(array)}, netfold.run(SINE, {"x": array}))


def test_run_keeps_scalars_and_integers():
    model = parse_onnx("g (int64 x) => (int64 y, bool z) { y = Neg(x) z = Less(y, x) }")
    assert_same_outputs(
        {"y": np.int64(-(2**60) - 1), "z": True}, netfold.run(model, {"x": 2**60 + 1})
    )


@pytest.mark.parametrize("runtimes", [False, True])
def test_verify_distinguishes_equal_and_different_models(runtimes):
    converted = netfold.optimize(EXAMPLE, "tflite")
    assert netfold.verify(EXAMPLE, converted, runtimes=runtimes)["verdict"] == "same"
    with pytest.raises(netfold.MismatchError, match='"y"') as caught:
        netfold.verify(SINE, netfold.optimize(COSINE, "tflite"), runtimes=runtimes)
    assert caught.value.figures["verdict"] == "different"
    crossing = {"x": np.full((1, 3), np.pi / 4, np.float32)}
    assert netfold.verify(SINE, COSINE, [crossing], runtimes=runtimes)["verdict"] == "same"


def test_runtimes_verify_ops_that_evaluator_lacks():
    def build_model(mode):
        result = parse_onnx(
            f'g (float[4] x) => (float[4] y) {{ y = ai.onnx.ml.Normalizer<norm="{mode}">(x) }}'
        )
        result.opset_import.add(domain="ai.onnx.ml", version=1)
        return result

    with pytest.raises(netfold.UnsupportedError):
        netfold.run(build_model("L1"))
    with pytest.warns(UserWarning, match="not verified"):
        optimized = netfold.optimize(build_model("L1"), verify=True, quiet=True)
    same = netfold.verify(build_model("L1"), optimized, runtimes=True)
    assert same["verdict"] == "same"
    with pytest.raises(netfold.MismatchError):
        netfold.verify(build_model("L1"), build_model("L2"), runtimes=True)


def test_verify_runs_tensorflow_models(tmp_path):
    import tensorflow as tf

    module = tf.Module()
    module.sine = tf.function(
        lambda x: {"y": tf.sin(x)}, input_signature=[tf.TensorSpec([None, 3], name="x")]
    )
    tf.saved_model.save(module, tmp_path / "saved", signatures=module.sine)
    with tf.Graph().as_default() as graph:
        tf.sin(tf.compat.v1.placeholder(tf.float32, [None, 3], "x"), name="y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (tmp_path / "graph.pbtxt").write_text(str(graph.as_graph_def()))
    for name in ("saved", "graph.pb", "graph.pbtxt"):
        assert netfold.verify(tmp_path / name, SINE, runtimes=True)["verdict"] == "same"


def test_samples_calibrate_and_verify(tmp_path):
    samples = [make_feed(onnx.load(EXAMPLE), batch=1) for _ in range(2)]
    result = tmp_path / "out.tflite"
    summary = netfold.convert(EXAMPLE, result, quantize="int8", samples=samples, verify=True)
    assert summary["after"]["bytes"] < summary["before"]["bytes"] / 2
    assert summary["verification"]["samples"] == 2
    with pytest.raises(netfold.MismatchError) as caught:
        netfold.optimize(EXAMPLE, fp16=True, verify=True, tolerance=1e-12)
    assert caught.value.figures["verdict"] == "different"


def test_calls_run_concurrently():
    with ThreadPoolExecutor(4) as pool:
        results = set(pool.map(netfold.optimize, [EXAMPLE] * 8, ["tflite"] * 8))
    assert results == {netfold.optimize(EXAMPLE, "tflite")}


def test_callbacks_observe_and_cancel(tmp_path):
    lines, stages = [], []
    netfold.optimize(EXAMPLE, trace=lines.append, progress=lambda *step: stages.append(step[0]))
    assert "phase optimize" in lines and "writing" in stages
    with pytest.raises(netfold.CancelledError):
        netfold.convert(
            EXAMPLE, tmp_path / "out.onnx", progress=lambda stage, *_: stage != "writing"
        )
    with pytest.raises(ZeroDivisionError):
        netfold.convert(EXAMPLE, tmp_path / "out.onnx", trace=lambda _: 1 / 0)
    assert not list(tmp_path.iterdir())


def test_other_threads_run_during_call_and_sigint_cancels_it(tmp_path):
    """The loop would run for hours, and there is no callback in which to handle the signal."""
    onnx.save(
        parse_onnx(
            """g (float[1] x, int64 n) => (float[1] y) { y = Loop(n, "", x) <body = b
            (int64 i, bool c, float[1] a) => (bool d, float[1] z)
            { d = Identity(c) z = Sin(a) }> }"""
        ),
        tmp_path / "loop.onnx",
    )
    script = """if True:
        import os, signal, threading, numpy, netfold
        signal.signal(signal.SIGINT, signal.default_int_handler)
        feed = {"x": numpy.ones(1, "f"), "n": 10**12}
        try:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            netfold.run("loop.onnx", feed)
        except KeyboardInterrupt:
            print("interrupted")"""
    env = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    assert run_shell([sys.executable, "-c", script], cwd=tmp_path, env=env) == "interrupted\n"


def test_converting_needs_no_other_package(tmp_path):
    script = f"import netfold; netfold.convert({str(EXAMPLE)!r}, 'out.tflite')"
    env = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    run_shell([sys.executable, "-S", "-c", script], cwd=tmp_path, env=env)
    assert (tmp_path / "out.tflite").exists()


def test_each_item_of_a_name_list_is_one_name():
    text = 'g (float[2] x) => (float[2] y) { "a,b" = Sin(x) a = Cos("a,b") y = Exp(a) }'
    graph = netfold.optimize(parse_onnx(text), inputs=["a,b"], outputs="a,y").graph
    assert [port.name for port in (*graph.input, *graph.output)] == ["a,b", "a", "y"]
