"""TFLite models in LiteRT with its default delegate, XNNPACK, on one thread."""

from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from .session import Port
from .tensors import Array, Tensors


def make_port(details: dict[str, Any], aliases: dict[int, str]) -> Port:
    shape = tuple(int(dim) if dim >= 0 else None for dim in details["shape_signature"])
    dtype = np.dtype(details["dtype"]).name
    return Port(details["name"], dtype, shape, aliases.get(details["index"], ""))


class LiteRtSession:
    def __init__(self, model: str) -> None:
        self.interpreter = Interpreter(model_path=model, num_threads=1)
        # The public API is a signature runner, but no tensor can be resized while one exists.
        signatures = list(self.interpreter._get_full_signature_list().values())
        signature = signatures[0] if signatures else {}
        keys = [*signature.get("inputs", {}).items(), *signature.get("outputs", {}).items()]
        aliases = {index: key for key, index in keys}
        inputs = self.interpreter.get_input_details()
        outputs = self.interpreter.get_output_details()
        self.inputs = [make_port(details, aliases) for details in inputs]
        self.outputs = [make_port(details, aliases) for details in outputs]
        self.input_indices = {details["name"]: details["index"] for details in inputs}
        self.output_indices = [details["index"] for details in outputs]
        self.shapes = {details["name"]: tuple(details["shape"]) for details in inputs}
        self.allocated = False

    def run(self, feed: Tensors) -> list[Array]:
        for name, value in feed.items():
            if self.shapes[name] != value.shape:
                index = self.input_indices[name]
                self.interpreter.resize_tensor_input(index, value.shape, strict=True)
                self.shapes[name], self.allocated = value.shape, False
        if not self.allocated:
            self.interpreter.allocate_tensors()
            self.allocated = True
        for name, value in feed.items():
            self.interpreter.set_tensor(self.input_indices[name], value)
        self.interpreter.invoke()
        return [self.read_output(index) for index in self.output_indices]

    def read_output(self, index: int) -> Array:
        try:
            return np.asarray(self.interpreter.get_tensor(index))
        except ValueError:
            # An empty tensor has no buffer to read.
            details = next(d for d in self.interpreter.get_output_details() if d["index"] == index)
            if 0 not in details["shape"]:
                raise
            return np.zeros(details["shape"], details["dtype"])

    def count_delegated_partitions(self) -> int | None:
        return sum(op["op_name"] == "DELEGATE" for op in self.interpreter._get_ops_details())
