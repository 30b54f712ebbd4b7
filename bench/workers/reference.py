"""Generates seeded inputs for a source model and records its outputs."""

from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BenchError
from .session import Port, open_session
from .tensors import Array, Case, Tensors

# The value of a dynamic dimension after the first; divisible by the strides of common networks.
DYNAMIC_DIM_VALUE = 64


def make_default_feed(port: Port) -> dict[str, Any]:
    """Returns a default `feeds` entry for `port`. 0 and 1 are valid as indices and as masks."""
    if port.shape is None:
        raise BenchError(f"the rank of {port.name} is unknown; specify feeds in models.json")
    shape = [
        dim if dim is not None else DYNAMIC_DIM_VALUE if axis else 1
        for axis, dim in enumerate(port.shape)
    ]
    low, high = {"uint8": (0, 255), "int8": (-128, 127)}.get(port.dtype, (0, 1))
    if port.dtype.startswith("float"):
        low = -1
    return {"shape": shape, "dtype": port.dtype, "low": low, "high": high}


def generate_tensor(rng: np.random.Generator, entry: dict[str, Any]) -> Array:
    dtype, low, high = np.dtype(entry["dtype"]), entry["low"], entry["high"]
    if dtype.kind == "f":
        return np.array(rng.uniform(low, high, entry["shape"]), dtype)
    return np.array(rng.integers(low, high + 1, entry["shape"]), dtype)


def describe_tensors(tensors: Tensors) -> dict[str, Any]:
    return {name: {"shape": t.shape, "dtype": t.dtype.name} for name, t in tensors.items()}


def record_cases(
    model: str, spec: dict[str, Any], first_only: bool, directory: str
) -> dict[str, Any]:
    """Write a case file for each feed. Returns the fields of a `Job`."""
    interface = {side: spec.get(side) for side in ("inputs", "outputs")}
    session = open_session(model, False, **interface)
    feeds = spec.get("feeds") or [{port.name: make_default_feed(port) for port in session.inputs}]
    rng = np.random.default_rng(0)
    cases: dict[str, Case] = {}
    for index, feed in enumerate(feeds[:1] if first_only else feeds):
        if index:
            session = open_session(model, False, **interface)  # a model may hold state
        inputs = {
            next((p.name for p in session.inputs if p.has_name(name)), name): generate_tensor(
                rng, entry
            )
            for name, entry in feed.items()
        }
        names = [port.name for port in session.outputs]
        case = Case(inputs, dict(zip(names, session.run(inputs), strict=True)))
        path = str(Path(directory) / f"case{index}.npz")
        case.save(path)
        cases[path] = case
    first = next(iter(cases.values()))
    return {
        "cases": list(cases),
        "inputs": describe_tensors(first.inputs),
        "outputs": describe_tensors(first.outputs),
        "dynamic": [p.name for p in session.inputs if p.shape is None or None in p.shape],
    }
