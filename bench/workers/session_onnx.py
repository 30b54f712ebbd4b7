"""ONNX models in ONNX Runtime, on one thread."""

from typing import Any

import numpy as np
import onnxruntime

from .session import Port
from .tensors import Array, Tensors

NUMPY_NAMES = {"float": "float32", "double": "float64"}


def make_port(argument: Any) -> Port:
    elem_type = argument.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(dim if isinstance(dim, int) and dim >= 0 else None for dim in argument.shape)
    return Port(argument.name, NUMPY_NAMES.get(elem_type, elem_type), shape)


class OnnxSession:
    def __init__(self, model: str, optimized: bool) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        if not optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs = [make_port(argument) for argument in self.session.get_inputs()]
        self.outputs = [make_port(argument) for argument in self.session.get_outputs()]

    def run(self, feed: Tensors) -> list[Array]:
        return [np.asarray(value) for value in self.session.run(None, feed)]

    def count_delegated_partitions(self) -> int | None:
        return None
