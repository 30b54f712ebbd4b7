"""Named tensors, and the files that transfer them between environments."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]


@dataclass(frozen=True)
class Case:
    inputs: Tensors
    outputs: Tensors

    def save(self, path: str) -> None:
        names = json.dumps([list(self.inputs), list(self.outputs)])
        np.savez(path, *self.inputs.values(), *self.outputs.values(), names=names)

    @staticmethod
    def load(path: str) -> "Case":
        with np.load(path) as stored:
            inputs, outputs = json.loads(stored["names"].item())
            values = (stored[f"arr_{index}"] for index in range(len(inputs) + len(outputs)))
            return Case({n: next(values) for n in inputs}, {n: next(values) for n in outputs})


def to_channels_last(value: Array) -> Array:
    return np.moveaxis(value, 1, -1).copy()


def save_noise(path: str, shape: list[int]) -> None:
    np.save(path, np.random.default_rng(0).random(shape, np.float32))


def save_inputs(case: str, directory: str) -> dict[str, str]:
    """Write a case's inputs as .npy files, and return their paths by name."""
    paths = {}
    for index, (name, value) in enumerate(Case.load(case).inputs.items()):
        paths[name] = f"{directory}/input{index}.npy"
        np.save(paths[name], value)
    return paths
