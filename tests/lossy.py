"""Lossy conversions, and their error in the real runtimes."""

import numpy as np
import onnx
from runtimes import run_model, run_onnx_session
from support import run_netfold


def convert_lossy(directory, model, to, *flags):
    """Returns the source path, the result path, and the printed summary."""
    source, result = directory / "source.onnx", directory / f"result.{to}"
    onnx.save(model, source)
    process = run_netfold(source, result, *flags)
    if to == "onnx":
        onnx.checker.check_model(result, full_check=True)
    return source, result, process.stdout


def compute_relative_error(expected, actual, axis=None):
    """Returns |actual - expected| / |expected|; with `axis`, the maximum over the channels."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    errors, norms = (np.sum(np.square(part), axis=axis) for part in (actual - expected, expected))
    return float(np.max(np.sqrt(errors / norms)))


def measure_error(source, result, feeds, axis=None):
    """Returns the maximum error over outputs and `feeds`, with and without ORT's optimizations."""
    errors = []
    for feed in feeds:
        expected = run_model(source, feed)
        if result.suffix == ".onnx":
            sessions = [run_onnx_session(result, feed, optimized) for optimized in (False, True)]
        else:
            sessions = [run_model(result, feed)]
        for actual in sessions:
            assert list(actual) == list(expected)
            errors += [
                compute_relative_error(expected[name], actual[name], axis) for name in expected
            ]
    return max(errors)
