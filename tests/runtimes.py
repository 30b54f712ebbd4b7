"""The test oracles: the deployment runtimes."""

import re
from pathlib import Path

import numpy as np

# Integer kernels round differently from the float operators between Q and DQ that they replace.
MAX_INTEGER_KERNEL_ERROR = 0.03


class DefaultSessionError(AssertionError):
    """A model that runs without optimizations fails or computes other values with them."""


def open_onnx_session(model, optimized=False):
    """`model` is a path or bytes. `optimized` selects ONNX Runtime's default optimizations."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_onnx_session(path, feed, optimized):
    """Returns the outputs by name from one session, with or without optimizations."""
    session = open_onnx_session(str(path), optimized)
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_sessions_agree(path, unoptimized, optimized):
    """Compares the outputs of both sessions, as far as the operators in `path` determine them."""
    content = Path(path).read_bytes()
    is_random = re.search(rb"Random(Uniform|Normal)|Bernoulli|Multinomial", content)
    if not is_random and not re.search(rb"(Q|Deq)uantizeLinear", content):
        assert_same_outputs(unoptimized, optimized)
        return
    for name, expected in unoptimized.items():
        actual = optimized[name]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        if not is_random:
            error = np.abs(np.float64(actual) - expected)
            if expected.dtype.kind != "f":
                error = np.maximum(error - 1, 0)
            limit = MAX_INTEGER_KERNEL_ERROR * np.linalg.norm(np.float64(expected))
            assert np.linalg.norm(error) <= limit, name


def run_onnx(path, feed):
    """Returns the outputs without optimizations, and asserts that a default session agrees."""
    outputs = run_onnx_session(path, feed, optimized=False)
    try:
        assert_sessions_agree(path, outputs, run_onnx_session(path, feed, optimized=True))
    except Exception as error:
        raise DefaultSessionError(f"{path} in a default session: {error}") from error
    return outputs


def run_tflite(path, feed, **options):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(path), **options)
    indices = {port["name"]: port["index"] for port in interpreter.get_input_details()}
    for name, value in feed.items():
        interpreter.resize_tensor_input(indices[name], value.shape, strict=True)
    interpreter.allocate_tensors()
    for name, value in feed.items():
        interpreter.set_tensor(indices[name], value)
    interpreter.invoke()

    def read_output(port):
        if 0 in port["shape"]:
            return np.empty(port["shape"], port["dtype"])
        return interpreter.get_tensor(port["index"])

    return {port["name"]: read_output(port) for port in interpreter.get_output_details()}


def run_model(path, feed):
    """Returns the model's outputs by name, from the runtime of its format."""
    return {".onnx": run_onnx, ".tflite": run_tflite}[path.suffix](path, feed)


def assert_equivalent(source, result, feed):
    """Asserts that both files compute the same, in each session that runs `source` correctly."""
    try:
        expected = run_model(source, feed)
    except DefaultSessionError:
        expected = run_onnx_session(source, feed, optimized=False)
        if result.suffix == ".onnx":
            assert_same_outputs(expected, run_onnx_session(result, feed, optimized=False))
            return
    assert_same_outputs(expected, run_model(result, feed))


def assert_same_outputs(expected, actual):
    """Asserts equal names, order, types and shapes, equal integers, and floats within rounding."""
    assert list(actual) == list(expected)
    for name, reference in expected.items():
        reference, value = np.asarray(reference), np.asarray(actual[name])
        assert (value.dtype, value.shape) == (reference.dtype, reference.shape), name
        if reference.dtype.kind != "f":
            np.testing.assert_array_equal(value, reference, err_msg=name)
            continue
        tolerance = 4e-3 if reference.dtype == np.float16 else 2e-5
        scale = float(np.abs(reference[np.isfinite(reference)]).max(initial=0))
        np.testing.assert_allclose(
            value, reference, rtol=tolerance, atol=tolerance * scale, err_msg=name
        )
