"""The output is written atomically, and weights are streamed to it without being loaded."""

import os
import resource
import stat
import subprocess
import sys

import numpy as np
import onnx
import pytest
from models import make_weights, parse_onnx
from support import NETFOLD, run_netfold


def save_transpose_model(directory, w):
    rows, columns = w.shape
    text = f"g () => (float[{columns},{rows}] y) {{ t = Transpose(w) y = Mul(t, s) }}"
    onnx.save(parse_onnx(text, w=w, s=make_weights(rows)), directory / "in.onnx")
    return directory / "in.onnx"


@pytest.fixture
def source(tmp_path):
    return save_transpose_model(tmp_path, make_weights(300, 200))


def test_replaced_file_keeps_mode(source):
    out = source.with_name("out.onnx")
    out.write_text("old")
    out.chmod(0o640)
    run_netfold(source, out)
    assert stat.S_IMODE(out.stat().st_mode) == 0o640
    onnx.checker.check_model(out)
    assert sorted(os.listdir(out.parent)) == ["in.onnx", "out.onnx"]


@pytest.mark.parametrize("exists", [False, True])
def test_output_symlink_is_followed(source, exists):
    link, target = source.with_name("out.onnx"), source.parent / "store" / "real.onnx"
    target.parent.mkdir()
    if exists:
        target.write_text("old")
    link.symlink_to("store/real.onnx")
    run_netfold(source, link)
    assert link.is_symlink()
    onnx.checker.check_model(target)


def test_fifo_is_neither_read_nor_replaced(source):
    pipe = source.with_name("pipe.onnx")
    os.mkfifo(pipe)
    assert "not a regular file" in run_netfold(source, pipe, status=1).stderr
    assert "not a regular file" in run_netfold(pipe, source, status=1).stderr
    assert pipe.is_fifo()


def test_failed_write_keeps_existing_file(source):
    out = source.with_name("out.onnx")
    out.write_text("old")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "cannot write" in run_netfold(source, out, status=1, preexec_fn=limit_file_size).stderr
    assert out.read_text() == "old"
    assert sorted(os.listdir(out.parent)) == ["in.onnx", "out.onnx"]


def test_output_does_not_depend_on_thread_count(tmp_path):
    source, results = save_transpose_model(tmp_path, make_weights(1500, 1001)), []
    for threads in ("1", "5"):
        run_netfold(source, tmp_path / "out.onnx", env={"NETFOLD_THREADS": threads})
        results.append((tmp_path / "out.onnx").read_bytes())
    assert results[0] == results[1]


# A direct child would inherit the test process's peak resident size.
PEAK_RSS_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_peak_bytes(*arguments):
    return 1024 * int(
        subprocess.check_output([sys.executable, "-c", PEAK_RSS_SCRIPT, NETFOLD, *arguments])
    )


@pytest.mark.skipif(sys.platform != "linux", reason="resident memory is counted as Linux does")
@pytest.mark.parametrize(("rows", "columns"), [(8001, 8000), (100_003, 640)])
def test_large_transposed_tensor_is_never_resident(tmp_path, rows, columns):
    w = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    w.tofile(tmp_path / "in.data")
    model = parse_onnx(f"g () => (int32[{columns},{rows}] y) {{ y = Transpose(w) }}")
    tensor = model.graph.initializer.add(name="w", dims=w.shape, data_type=onnx.TensorProto.INT32)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="in.data")
    onnx.save(model, tmp_path / "in.onnx")

    assert measure_peak_bytes(tmp_path / "in.onnx", tmp_path / "out.onnx") < 0.8 * w.nbytes
    (result,) = onnx.load(tmp_path / "out.onnx").graph.initializer
    assert np.array_equal(onnx.numpy_helper.to_array(result), w.T)
    for path in tmp_path.iterdir():
        path.unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="resident memory is counted as Linux does")
def test_reading_between_weights_does_not_make_them_resident(tmp_path):
    matrix, layers = make_weights(256, 256), range(256)
    tensors = {f"w{i}": matrix + i for i in layers} | {f"b{i}": matrix[i] for i in layers}
    body = " ".join(f"t{i} = Gemm(x{i}, w{i}, b{i}) x{i + 1} = Tanh(t{i})" for i in layers)
    text = f"g (float[2,256] x0) => (float[2,256] x{len(layers)}) {{ {body} }}"
    onnx.save(parse_onnx(text, **tensors), tmp_path / "0.onnx")
    # Subtracts a small model's peak, because sanitizers add memory.
    baseline = measure_peak_bytes(
        save_transpose_model(tmp_path, make_weights(3, 2)), tmp_path / "out.onnx"
    )
    for source, result in (("0.onnx", "1.tflite"), ("1.tflite", "2.onnx")):
        peak = measure_peak_bytes(tmp_path / source, tmp_path / result)
        assert peak - baseline < 0.7 * len(layers) * matrix.nbytes
    stored = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "2.onnx").graph.initializer)
    sums = sorted(np.sort(tensor, axis=None).sum() for tensor in stored)
    assert sums == sorted(np.sort(tensor, axis=None).sum() for tensor in tensors.values())
    for path in tmp_path.iterdir():
        path.unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="resident memory is counted as Linux does")
def test_evaluator_never_widens_whole_matrix(tmp_path):
    w = np.ones((4096, 4096), np.float16)
    text = "g (float[1,4096] x) => (float[1,4096] y) { wide = Cast<to=1>(w) y = MatMul(x, wide) }"
    onnx.save(parse_onnx(text, w=w), path := tmp_path / "in.onnx")
    peak = measure_peak_bytes("run", path)
    path.unlink()
    baseline = measure_peak_bytes("run", save_transpose_model(tmp_path, make_weights(3, 2)))
    assert peak - baseline < w.nbytes
