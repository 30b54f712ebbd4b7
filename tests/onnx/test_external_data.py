"""Weights in an external data file."""

import os
import signal
import subprocess

import numpy as np
import onnx
import pytest
from models import make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import NETFOLD, run_netfold

FEED = {"x": make_weights(1, 32)}


def build_model():
    """Optimization changes this model's weights, so old and new data files cannot be mixed."""
    text = "g (float[1,32] x) => (float[1,32] y) { t = Transpose(w) y = MatMul(x, t) }"
    return parse_onnx(text, w=make_weights(32, 32))


def save_model(path, location):
    onnx.save(build_model(), path, save_as_external_data=True, location=location)
    return run_model(path, FEED)


def edit_data_reference(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_external_data_is_written_on_request_or_if_source_has_it(tmp_path):
    onnx.save(build_model(), tmp_path / "a.onnx")
    run_netfold("a.onnx", "b.onnx", "--external-data", cwd=tmp_path)
    run_netfold("b.onnx", "c.onnx", cwd=tmp_path)
    assert list_names(tmp_path) == ["a.onnx", "b.onnx", "b.onnx.data", "c.onnx", "c.onnx.data"]
    assert_same_outputs(run_model(tmp_path / "a.onnx", FEED), run_model(tmp_path / "c.onnx", FEED))


@pytest.mark.parametrize("location", ["weights.bin", "model.onnx.data"])
def test_input_can_be_overwritten_in_place(tmp_path, location):
    model = tmp_path / "model.onnx"
    expected = save_model(model, location)
    old_weights = (tmp_path / location).read_bytes()
    for _ in range(3):
        run_netfold(model, model)
        assert_same_outputs(expected, run_model(model, FEED))
    assert (tmp_path / location).read_bytes() == old_weights or location == "model.onnx.data"
    assert list_names(tmp_path) == sorted({"model.onnx", "model.onnx.data", location})


def test_source_weights_are_not_overwritten(tmp_path):
    expected = save_model(tmp_path / "in.onnx", "out.onnx.data")
    run_netfold("in.onnx", "out.onnx", cwd=tmp_path)
    assert_same_outputs(expected, run_model(tmp_path / "in.onnx", FEED))
    assert_same_outputs(expected, run_model(tmp_path / "out.onnx", FEED))


@pytest.mark.parametrize("name", ["out.onnx", "out.tflite"])
def test_output_must_not_be_source_data_file(tmp_path, name):
    expected = save_model(tmp_path / "in.onnx", name)
    assert "external data file" in run_netfold("in.onnx", name, status=1, cwd=tmp_path).stderr
    assert_same_outputs(expected, run_model(tmp_path / "in.onnx", FEED))


@pytest.mark.parametrize("escape", ["parent", "absolute", "link", "linked directory"])
def test_data_outside_model_directory_is_rejected(tmp_path, escape):
    directory = tmp_path / "model"
    directory.mkdir()
    save_model(directory / "in.onnx", "w.bin")
    outside = (directory / "w.bin").rename(tmp_path / "model.bin")
    (directory / "link").symlink_to(outside)
    (directory / "up").symlink_to(tmp_path)
    locations = {"parent": "../model.bin", "absolute": outside, "link": "link"}
    edit_data_reference(directory / "in.onnx", location=locations.get(escape, "up/model.bin"))
    process = run_netfold(directory / "in.onnx", tmp_path / "out.onnx", status=1)
    assert "outside the model's directory" in process.stderr
    assert list_names(tmp_path) == ["model", "model.bin"]


def test_model_and_data_symlinked_into_one_directory(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    expected = save_model(snapshot / "in.onnx", "w.bin")
    for number, path in enumerate(list(snapshot.iterdir())):
        path.symlink_to(path.rename(blobs / str(number)))
    run_netfold(snapshot / "in.onnx", tmp_path / "out.onnx")
    assert_same_outputs(expected, run_model(tmp_path / "out.onnx", FEED))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "gone.bin"}, "gone.bin"),
        ({"offset": 8}, "truncated"),
        ({"offset": -1}, "offset"),
        ({"length": 16}, "holds 16 bytes"),
    ],
)
def test_invalid_references_are_rejected(tmp_path, entries, cause):
    save_model(tmp_path / "in.onnx", "w.bin")
    edit_data_reference(tmp_path / "in.onnx", **entries)
    assert cause in run_netfold("in.onnx", "out.onnx", status=1, cwd=tmp_path).stderr
    assert list_names(tmp_path) == ["in.onnx", "w.bin"]


def test_offsets_past_4_gb(tmp_path):
    expected = save_model(tmp_path / "in.onnx", "w.bin")
    offset, data = 5 * 2**30 + 1, (tmp_path / "w.bin").read_bytes()
    with (tmp_path / "w.bin").open("wb") as sparse:
        sparse.seek(offset)
        sparse.write(data)
    edit_data_reference(tmp_path / "in.onnx", offset=offset)
    run_netfold("in.onnx", "out.onnx", cwd=tmp_path)
    assert_same_outputs(expected, run_model(tmp_path / "out.onnx", FEED))


KILL_PRELOAD = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
static void step(void) { static int n; if (++n == atoi(getenv("KILL_AT"))) raise(SIGKILL); }
#define WRAP(name, parameters, arguments) int name parameters \\
    { step(); return ((int (*) parameters)dlsym(RTLD_NEXT, #name)) arguments; }
WRAP(unlink, (const char *a), (a))
WRAP(link, (const char *a, const char *b), (a, b))
WRAP(rename, (const char *a, const char *b), (a, b))
WRAP(linkat, (int a, const char *b, int c, const char *d, int e), (a, b, c, d, e))
WRAP(renameat2, (int a, const char *b, int c, const char *d, unsigned e), (a, b, c, d, e))
"""


def test_kill_never_leaves_graph_with_mismatched_weights(tmp_path):
    """Kills the program before each successive change to the directory."""
    library = tmp_path / "killer.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(compiler, input=KILL_PRELOAD, text=True, check=True)
    environment = {**os.environ, "LD_PRELOAD": library, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    for step in range(1, 30):
        model = tmp_path / str(step) / "model.onnx"
        model.parent.mkdir()
        expected = save_model(model, "model.onnx.data")
        command = [NETFOLD, model, model, "--quiet"]
        status = subprocess.run(command, env={**environment, "KILL_AT": str(step)}).returncode
        np.testing.assert_allclose(run_model(model, FEED)["y"], expected["y"], atol=1e-5)
        if status != -signal.SIGKILL:
            break
    assert (status, step > 3) == (0, True)
