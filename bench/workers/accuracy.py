"""The error of a quantized model against its float source, on held-out samples."""

from pathlib import Path
from typing import Any

import numpy as np

from .model_under_test import ModelUnderTest
from .session import open_session
from .tensors import Case


def split_samples(model: str, spec: dict[str, Any], samples: str, calibration: str) -> list[str]:
    """Save the even samples for calibration, and a case file for each odd one."""
    rows = np.load(samples)
    np.save(calibration, rows[::2])
    session = open_session(model, False, spec.get("inputs"), spec.get("outputs"))
    names, cases = [port.name for port in session.outputs], []
    for index, row in enumerate(rows[1::2]):
        inputs = {session.inputs[0].name: row}
        cases.append(str(Path(calibration).with_name(f"held{index}.npz")))
        Case(inputs, dict(zip(names, session.run(inputs), strict=True))).save(cases[-1])
    return cases


def measure_error(model: str, cases: list[str]) -> float:
    """Returns the error norm divided by the norm of the expected values, averaged over outputs."""
    session, candidate = open_session(model, optimized=True), ModelUnderTest(model, any_names=True)
    squares = []
    for case in map(Case.load, cases):
        results = session.run(candidate.build_feed(session.inputs, case.inputs))
        indices = candidate.find_ports(session.outputs, list(case.outputs))
        pairs = zip(case.outputs.values(), (results[index] for index in indices), strict=True)
        squares.append(
            [(np.sum((actual - expected) ** 2), np.sum(expected**2)) for expected, actual in pairs]
        )
    errors, norms = np.array(squares, np.float64).sum(axis=0).T
    return float(np.mean(np.sqrt(errors / norms)))
