"""Frozen graphs and SavedModels in TensorFlow."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from .session import Port
from .tensors import Array, Tensors


def make_port(name: str, tensor: Any) -> Port:
    shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    return Port(name, tensor.dtype.name, shape)


def find_unused_results(operations: list[Any]) -> list[str]:
    return [
        operation.name
        for operation in operations
        if operation.outputs
        and operation.type not in ("Const", "Placeholder")
        and not any(tensor.consumers() for tensor in operation.outputs)
    ]


class GraphSession:
    def __init__(self, model: Path, inputs: list[str] | None, outputs: list[str] | None) -> None:
        graph = tf.Graph()
        with graph.as_default():
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(model.read_bytes()), name="")
        operations = graph.get_operations()

        def make_ports(names: list[str]) -> list[Port]:
            names = [name if ":" in name else f"{name}:0" for name in names]
            return [make_port(name, graph.get_tensor_by_name(name)) for name in names]

        self.inputs = make_ports(
            inputs or [op.name for op in operations if op.type == "Placeholder"]
        )
        self.outputs = make_ports(outputs or find_unused_results(operations))
        self.session = tf.compat.v1.Session(graph=graph)

    def run(self, feed: Tensors) -> list[Array]:
        values = self.session.run([output.name for output in self.outputs], feed)
        return [np.asarray(value) for value in values]

    def count_delegated_partitions(self) -> int | None:
        return None


class SavedModelSession:
    """Loads only the graph: with Keras 3, `tf.saved_model.load` fails on old optimizers."""

    def __init__(self, model: str) -> None:
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            loaded = tf.compat.v1.saved_model.load(self.session, ["serve"], model)
        signature = loaded.signature_def["serving_default"]
        tensor = self.session.graph.get_tensor_by_name
        self.input_tensors = {
            key: tensor(info.name) for key, info in sorted(signature.inputs.items())
        }
        self.output_tensors = {
            key: tensor(info.name) for key, info in sorted(signature.outputs.items())
        }
        self.inputs = [make_port(*item) for item in self.input_tensors.items()]
        self.outputs = [make_port(*item) for item in self.output_tensors.items()]

    def run(self, feed: Tensors) -> list[Array]:
        values = self.session.run(
            self.output_tensors, {self.input_tensors[key]: feed[key] for key in feed}
        )
        return [np.asarray(values[output.name]) for output in self.outputs]

    def count_delegated_partitions(self) -> int | None:
        return None
