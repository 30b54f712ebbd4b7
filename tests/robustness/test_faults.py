"""After any system failure during a conversion, the source and existing outputs are unchanged."""

import ctypes
import os
import resource
import signal
import subprocess

import pytest
from large_graphs import GRAPHS
from support import NETFOLD, get_build_setting, run_netfold

ALL_OUTPUT_FLAGS = ["--report", "page.html", "--split", "pieces"]
SANITIZED = bool(get_build_setting("NETFOLD_SANITIZE"))


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture
def directory(tmp_path):
    """A directory with a source, and the outputs of an earlier conversion of another model."""
    (tmp_path / "in.nf").write_text(GRAPHS["products"](4))
    run_netfold("in.nf", "out.onnx", *ALL_OUTPUT_FLAGS, cwd=tmp_path)
    (tmp_path / "in.nf").write_text(GRAPHS["constants"](30))
    return tmp_path


def run_expecting_failure(directory, *arguments, **options):
    before = read_files(directory)
    process = run_netfold(*arguments, status=1, cwd=directory, **options)
    assert read_files(directory) == before
    assert (process.stdout, process.stderr.count("\n")) == ("", 1)
    return process.stderr


def make_limit_setter(resource_id, limit):
    return lambda: resource.setrlimit(resource_id, (limit, limit))


@pytest.mark.parametrize(
    ("size", "failing_file"), [(100, "partition-0.onnx"), (20_000, "page.html")]
)
def test_full_disk_at_each_output_file(directory, size, failing_file):
    limit_file_size = make_limit_setter(resource.RLIMIT_FSIZE, size)
    message = run_expecting_failure(
        directory, "in.nf", "out.onnx", *ALL_OUTPUT_FLAGS, preexec_fn=limit_file_size
    )
    assert failing_file in message
    assert "File too large" in message


@pytest.mark.parametrize("result", ["out.onnx", "new.tflite", "new.circle", "in.nf", "new.dot"])
def test_full_disk_in_every_format(directory, result):
    limit_file_size = make_limit_setter(resource.RLIMIT_FSIZE, 100)
    assert f"cannot write {result}" in run_expecting_failure(
        directory, "in.nf", result, preexec_fn=limit_file_size
    )


def test_directory_at_partition_path(directory):
    (directory / "pieces" / "partition-0.tflite").mkdir()
    assert "it is a directory" in run_expecting_failure(
        directory, "in.nf", "out.tflite", *ALL_OUTPUT_FLAGS
    )


def drop_permission_override():
    """Drops CAP_DAC_OVERRIDE, so that the next executed program is subject to permissions as
    root."""
    drop_capability, override_permissions = 24, 1
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(drop_capability, override_permissions)


@pytest.mark.parametrize("locked", [".", "pieces", "out.onnx", "page.html"])
def test_missing_write_permission(directory, locked):
    (directory / locked).chmod(0o555)
    try:
        if (
            subprocess.call(["test", "-w", directory / locked], preexec_fn=drop_permission_override)
            == 0
        ):
            pytest.skip("permissions do not apply to this user")
        message = run_expecting_failure(
            directory, "in.nf", "out.onnx", *ALL_OUTPUT_FLAGS, preexec_fn=drop_permission_override
        )
    finally:
        (directory / locked).chmod(0o755)
    assert "Permission denied" in message


@pytest.mark.skipif(SANITIZED, reason="the sanitizers reserve terabytes")
def test_out_of_memory(directory):
    (directory / "in.nf").write_text(GRAPHS["deep"](60_000))
    limit_memory = make_limit_setter(resource.RLIMIT_AS, 32 << 20)
    assert "out of memory" in run_expecting_failure(
        directory, "in.nf", "out.onnx", *ALL_OUTPUT_FLAGS, preexec_fn=limit_memory
    )


def start_blocked_conversion(directory, *arguments):
    """Starts a conversion that has read its source and then blocks on a full trace pipe."""
    command = [NETFOLD, *arguments, "--trace"]
    process = subprocess.Popen(
        command, cwd=directory, stderr=subprocess.PIPE, stdout=subprocess.PIPE
    )
    process.stderr.readline()
    return process


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: os.truncate(path, 0), b"was truncated"),
        (lambda path: os.truncate(path, path.stat().st_size - 1), b"it changed while"),
        (lambda path: os.utime(path, (0, 0)), b"it changed while"),
    ],
)
def test_source_modified_during_conversion(directory, change, message):
    (directory / "in.nf").write_text(GRAPHS["deep"](4000))
    run_netfold("in.nf", "in.onnx", "--stop-after", 0, cwd=directory)
    before = read_files(directory)
    process = start_blocked_conversion(directory, "in.onnx", "out.onnx", "--report", "page.html")
    change(directory / "in.onnx")
    assert message in process.communicate()[1]
    assert process.returncode == 1
    assert read_files(directory) == before | {
        directory / "in.onnx": (directory / "in.onnx").read_bytes()
    }


SIGNAL_PRELOAD = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
ssize_t pwrite(int file, const void *bytes, size_t size, off_t at)
{
    static int calls;
    ssize_t (*real)(int, const void *, size_t, off_t) = dlsym(RTLD_NEXT, "pwrite");
    if (++calls != atoi(getenv("AT_WRITE")))
        return real(file, bytes, size, at);
    ssize_t written = real(file, bytes, size / 2, at);
    raise(atoi(getenv("SIGNAL")));
    return written;
}
"""


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        (signal.SIGTERM, ALL_OUTPUT_FLAGS),
        (signal.SIGKILL, ["--report", "page.html", "--external-data"]),
    ],
)
def test_signal_during_each_write(directory, tmp_path_factory, number, flags):
    library = tmp_path_factory.mktemp("signaller") / "signaller.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(compiler, input=SIGNAL_PRELOAD, text=True, check=True)
    env = {
        "LD_PRELOAD": library,
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "SIGNAL": f"{number:d}",
    }
    before, command = read_files(directory), [NETFOLD, "in.nf", "out.onnx", "--quiet", *flags]
    for write in range(1, 20):
        status = subprocess.call(command, cwd=directory, env={**env, "AT_WRITE": str(write)})
        if status != -number:
            break
        assert read_files(directory) == before
    assert (status, write > 2) == (0, True)
