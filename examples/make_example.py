"""Make classifier.onnx: an image classifier with the redundant nodes that exporters emit.

Its weights are random and seeded. Requires numpy and onnx.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

CLASSES = 10


class Network:
    """Collects nodes and weights. Methods take and return tensor names."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.rng = np.random.default_rng(0)
        self.name_counts: Counter[str] = Counter()

    def make_name(self, prefix: str) -> str:
        self.name_counts[prefix] += 1
        return f"{prefix}_{self.name_counts[prefix]}"

    def add_node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = self.make_name(op_type)
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def add_integers(self, values: int | list[int]) -> str:
        return self.add_node("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def add_weight(self, prefix: str, values: NDArray[np.float64]) -> str:
        name = self.make_name(prefix)
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def add_uniform_vector(self, prefix: str, center: float, length: int) -> str:
        return self.add_weight(prefix, self.rng.uniform(center - 0.25, center + 0.25, length))

    def add_conv_norm(
        self, x: str, inputs: int, outputs: int, kernel: int, stride: int = 1, group: int = 1
    ) -> str:
        if padding := kernel // 2:
            x = self.add_node(
                "Pad", x, self.add_integers([0, 0, padding, padding] * 2), mode="constant"
            )
        shape = (outputs, inputs // group, kernel, kernel)
        deviation = np.sqrt(2 / np.prod(shape[1:]))
        filters = self.add_weight("conv.weight", self.rng.normal(0, deviation, shape))
        x = self.add_node(
            "Conv", x, filters, kernel_shape=shape[2:], strides=[stride] * 2, group=group
        )
        centers = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
        statistics = [
            self.add_uniform_vector(f"norm.{key}", center, outputs)
            for key, center in centers.items()
        ]
        return self.add_node("BatchNormalization", x, *statistics, epsilon=1e-5)

    def add_downsample(self, x: str, inputs: int, outputs: int) -> str:
        return self.add_node("Relu", self.add_conv_norm(x, inputs, outputs, 3, stride=2))

    def add_depthwise_residual(self, x: str, channels: int) -> str:
        y = self.add_node("Relu", self.add_conv_norm(x, channels, channels, 3, group=channels))
        y = self.add_conv_norm(y, channels, channels, 1)
        return self.add_node("Relu", self.add_node("Add", y, self.add_node("Identity", x)))

    def add_channels_last_gate(self, x: str, channels: int) -> str:
        x = self.add_node("Transpose", x, perm=[0, 2, 3, 1])
        x = self.add_node("Mul", x, self.add_uniform_vector("gate.scale", 1, channels))
        x = self.add_node("Mul", x, self.add_node("Sigmoid", x))
        return self.add_node("Transpose", x, perm=[0, 3, 1, 2])

    def add_flatten(self, x: str) -> str:
        """Adds the nodes that `x.view(x.size(0), -1)` is exported as."""
        batch = self.add_node("Gather", self.add_node("Shape", x), self.add_integers(0), axis=0)
        batch = self.add_node("Unsqueeze", batch, self.add_integers([0]))
        return self.add_node(
            "Reshape", x, self.add_node("Concat", batch, self.add_integers([-1]), axis=0)
        )

    def add_dense(self, x: str, inputs: int, outputs: int) -> str:
        matrix = self.add_weight(
            "dense.weight", self.rng.normal(0, inputs**-0.5, (inputs, outputs))
        )
        return self.add_node(
            "Add",
            self.add_node("MatMul", x, matrix),
            self.add_uniform_vector("dense.bias", 0, outputs),
        )


def build_classifier(width: int, size: int) -> onnx.ModelProto:
    net = Network()
    x = net.add_downsample("image", 3, width)
    x = net.add_depthwise_residual(x, width)
    x = net.add_downsample(x, width, 2 * width)
    x = net.add_depthwise_residual(x, 2 * width)
    x = net.add_channels_last_gate(x, 2 * width)
    x = net.add_downsample(x, 2 * width, 4 * width)
    x = net.add_flatten(net.add_node("GlobalAveragePool", x))
    x = net.add_dense(net.add_node("Dropout", x), 4 * width, CLASSES)
    net.nodes.append(helper.make_node("Softmax", [x], ["probabilities"], "Softmax_1", axis=1))

    graph = helper.make_graph(
        net.nodes,
        "classifier",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, size, size])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", CLASSES])],
        net.weights,
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets, producer_name="example")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_output = Path(__file__).with_name("classifier.onnx")
    parser.add_argument("output", nargs="?", type=Path, default=default_output)
    parser.add_argument("--width", type=int, default=16, help="channels of the first block")
    parser.add_argument("--size", type=int, default=64, help="height and width of the image")
    options = parser.parse_args()
    model = build_classifier(options.width, options.size)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, options.output)


if __name__ == "__main__":
    main()
