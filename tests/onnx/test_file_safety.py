"""Replacing a model loses no data and exposes none."""

import os
import resource
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from models import parse_onnx
from onnx import helper, numpy_helper
from runtimes import run_model
from support import run_netfold

FEED = {"x": np.ones((1, 32), np.float32)}
# Each graph computes a different value with the other graph's weights.
OLD, NEW = (1, "Relu"), (2, "Sqrt")
OLD_VALUE, NEW_VALUE = 32, 8


def save_model(path, variant, location=None, is_external=True):
    factor, activation = variant
    text = f"g (float[1,32] x) => (float[1,32] y) {{ t = MatMul(x, w) y = {activation}(t) }}"
    model = parse_onnx(text, w=np.full((32, 32), factor, np.float32))
    path.parent.mkdir(exist_ok=True)
    location = location or f"{path.name}.data"
    onnx.save(model, path, save_as_external_data=is_external, location=location)
    return path


def compute_value(path):
    return run_model(path, FEED)["y"].flat[0]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
@pytest.mark.parametrize("old_path", ["store/m.onnx", "old.onnx"])
def test_linked_model_keeps_its_weights(tmp_path, make_link, old_path):
    old = save_model(tmp_path / old_path, OLD, "m.onnx.data")
    make_link(old, tmp_path / "m.onnx")
    run_netfold(save_model(tmp_path / "new.onnx", NEW), tmp_path / "m.onnx")
    assert (compute_value(old), compute_value(tmp_path / "m.onnx")) == (OLD_VALUE, NEW_VALUE)


def test_linked_data_file_is_not_overwritten(tmp_path):
    old = save_model(tmp_path / "store/m.onnx", OLD)
    (tmp_path / "m.onnx.data").symlink_to(tmp_path / "store/m.onnx.data")
    run_netfold(save_model(tmp_path / "new.onnx", NEW), tmp_path / "m.onnx")
    assert (compute_value(old), compute_value(tmp_path / "m.onnx")) == (OLD_VALUE, NEW_VALUE)


@pytest.mark.parametrize("is_external", [False, True])
def test_in_place_conversion_of_cache_snapshot_keeps_blobs(tmp_path, is_external):
    model, blobs = save_model(tmp_path / "a/m.onnx", OLD, is_external=is_external), tmp_path / "b"
    blobs.mkdir()
    for index, path in enumerate(list(model.parent.iterdir())):
        path.symlink_to(path.rename(blobs / str(index)))
    expected = read_files(blobs)
    run_netfold(model, model, "--opset", 19)
    assert read_files(blobs) == expected
    assert not model.is_symlink()
    assert compute_value(model) == OLD_VALUE


@pytest.mark.parametrize("private_name", ["m.onnx", "weights.bin"])
def test_new_weights_keep_restrictive_permissions(tmp_path, private_name):
    model = save_model(tmp_path / "m.onnx", OLD, "weights.bin")
    (tmp_path / private_name).chmod(0o600)
    run_netfold(model, model)
    assert stat.S_IMODE((tmp_path / "m.onnx.data").stat().st_mode) == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_replaced_file_keeps_owner_and_group(tmp_path):
    model = save_model(tmp_path / "m.onnx", OLD)
    os.chown(model, 12, 34)
    run_netfold(model, model)
    assert (model.stat().st_uid, model.stat().st_gid) == (12, 34)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("result", ["m.onnx", "elsewhere/m.onnx"])
def test_external_tensors_in_a_function_that_is_not_inlined(tmp_path, result, is_nested):
    table = numpy_helper.from_array(np.full((32, 32), 2, np.float32), "table")
    nodes = [helper.make_node("Constant", [], ["c"], value=table)]
    if is_nested:
        port = helper.make_tensor_value_info("c", onnx.TensorProto.FLOAT, [32, 32])
        branch = helper.make_graph(nodes, "branch", [], [port])
        nodes = [
            helper.make_node("Constant", [], ["on"], value=numpy_helper.from_array(np.array(True))),
            helper.make_node("If", ["on"], ["d"], then_branch=branch, else_branch=branch),
        ]
    nodes.append(helper.make_node("MatMul", ["a", nodes[-1].output[0]], ["b"]))
    text = "g (float[1,32] x) => (float[1,32] y) { t = local.F(x) y = MatMul(t, w) }"
    model = parse_onnx(text, w=np.eye(32, dtype=np.float32))
    function = helper.make_function("local", "F", ["a"], ["b"], nodes, model.opset_import, ["body"])
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("local", 1))
    body = onnx.parser.parse_graph("b () => (float k) { k = Constant<value_float=1.0>() }")
    model.graph.node[0].attribute.append(helper.make_attribute("body", body))
    source = tmp_path / "m.onnx"
    onnx.save(
        model, source, save_as_external_data=True, convert_attribute=True, location="m.onnx.data"
    )
    (tmp_path / "elsewhere").mkdir()
    run_netfold(source, tmp_path / result)
    assert onnx.load(tmp_path / result).functions
    assert compute_value(tmp_path / result) == 64


def build_preload(directory, code):
    """Returns an environment in which the command uses the system calls that `code` defines."""
    library = directory / "preload.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(compiler, input=PRELUDE + code, text=True, check=True)
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}


PRELUDE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>
#define CALL(name, ...) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)
"""
SLOW_RENAME = "int rename(const char *a, const char *b) { usleep(20000); return CALL(rename,a,b); }"
LOGGED_CALLS = """
int rename(const char *a, const char *b) { puts("rename"); return CALL(rename, a, b); }
int fsync(int file) { puts("flush"); return CALL(fsync, file); }
"""
NO_HARD_LINKS = """
int linkat(int a, const char *b, int c, const char *d, int e) { errno = EPERM; return -1; }
int access(const char *path, int mode) { return path[1] == 'p' ? -1 : CALL(access, path, mode); }
"""


def test_concurrent_writers_leave_one_consistent_model(tmp_path):
    environment = build_preload(tmp_path, SLOW_RENAME)
    sources = [save_model(tmp_path / f"{i}.onnx", v) for i, v in enumerate([OLD, NEW, OLD, NEW])]
    result = tmp_path / "out" / "m.onnx"
    result.parent.mkdir()
    for _ in range(3):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda source: run_netfold(source, result, env=environment), sources))
        assert compute_value(result) in (OLD_VALUE, NEW_VALUE)
        assert sorted(os.listdir(result.parent)) == ["m.onnx", "m.onnx.data"]


def test_only_in_place_conversion_calls_fsync(tmp_path):
    environment = build_preload(tmp_path, LOGGED_CALLS)
    model = save_model(tmp_path / "m.onnx", OLD, is_external=False)
    calls = run_netfold(model, tmp_path / "other.onnx", "--quiet", env=environment).stdout.split()
    assert calls == ["rename"]
    calls = run_netfold(model, model, "--quiet", env=environment).stdout.split()
    assert (calls[0], calls[-2:]) == ("flush", ["rename", "flush"])


def test_file_system_without_hard_links(tmp_path):
    environment = build_preload(tmp_path, NO_HARD_LINKS)
    model = save_model(tmp_path / "out/m.onnx", OLD)
    run_netfold(save_model(tmp_path / "new.onnx", NEW), model, "--verify", env=environment)
    assert compute_value(model) == NEW_VALUE
    assert sorted(os.listdir(model.parent)) == ["m.onnx", "m.onnx.data"]


def test_more_outputs_than_file_handles(tmp_path):
    names = [f"%y{i}" for i in range(100)]
    nodes = "".join(f"  {name} = neg %x\n" for name in names)
    (tmp_path / "m.nf").write_text(f"graph (%x: f32[2]) {{\n{nodes}  return {', '.join(names)}\n}}")

    def limit_handles():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    run_netfold("run", "m.nf", "--save", "out", cwd=tmp_path, preexec_fn=limit_handles)
    assert len(os.listdir(tmp_path / "out")) == len(names)


def test_report_contains_no_directory_name(tmp_path):
    source = save_model(tmp_path / "confidential/m.onnx", OLD)
    run_netfold(source, source.with_name("o.onnx"), "--report", tmp_path / "r.html", "--verify")
    assert "confidential" not in (tmp_path / "r.html").read_text()
