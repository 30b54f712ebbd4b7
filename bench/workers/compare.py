"""Compares a converted model's outputs in the real runtime with those of its source."""

from typing import Any

import numpy as np

from ..errors import BenchError
from .model_under_test import ModelUnderTest
from .session import open_session
from .tensors import Array, Case

# Allowed error, relative to an element's magnitude plus a quarter of the tensor's RMS.
TOLERANCE = 1e-3
HALF_TOLERANCE = 1e-2
# The fraction of elements whose error may exceed `coarse` in low-precision arithmetic.
MAX_OUTLIER_FRACTION = 0.01


def is_close(expected: Array, actual: Array, coarse: float) -> bool:
    if expected.size == 0 or (expected.dtype.kind != "f" and not coarse):
        return bool(np.array_equal(expected, actual))
    tolerance = HALF_TOLERANCE if expected.dtype == np.float16 else TOLERANCE
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return False
    if not finite.any():
        return True
    reference = expected[finite].astype(np.float64)
    error = np.abs(actual[finite] - reference)
    if coarse:
        # The RMS test rejects a constant output when nearly all expected values are equal.
        has_few_outliers = np.mean(error > coarse * np.ptp(reference)) <= MAX_OUTLIER_FRACTION
        return bool(has_few_outliers and compute_rms(error) <= 5 * coarse * np.std(reference))
    return bool(np.all(error <= tolerance * (np.abs(reference) + compute_rms(reference) / 4)))


def compute_rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def check_case(candidate: ModelUnderTest, case: Case, coarse: float) -> None:
    session = open_session(candidate.model)
    results = session.run(candidate.build_feed(session.inputs, case.inputs))
    if len(results) != len(case.outputs):
        raise BenchError(f"{len(results)} outputs instead of {len(case.outputs)}")
    indices = candidate.find_ports(session.outputs, list(case.outputs))
    for (name, expected), index in zip(case.outputs.items(), indices, strict=True):
        actual, layouts = results[index], candidate.get_layouts(name, expected)
        if actual.dtype != expected.dtype and not candidate.any_layout:
            raise BenchError(f"{name} is {actual.dtype} instead of {expected.dtype}")
        matching = [layout for layout in layouts if layout.shape == actual.shape]
        if not matching:
            raise BenchError(f"{name} has shape {actual.shape} instead of {layouts[0].shape}")
        if not any(is_close(layout, actual, coarse) for layout in matching):
            error = np.max(np.abs(actual.astype(np.float64) - matching[0]))
            raise BenchError(f"{name} has a maximum absolute error of {error:.3g}")


def check_model(candidate: dict[str, Any], cases: list[str], coarse: float) -> None:
    """Raises BenchError unless the model computes the expected outputs for every case."""
    for path in cases:
        check_case(ModelUnderTest(**candidate), Case.load(path), coarse)
