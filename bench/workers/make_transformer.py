"""A transformer encoder as older exporters write it: shape arithmetic and decomposed norms."""

import numpy as np

from .make_graph import Graph

LAYERS, HEADS = 4, 4


class Encoder(Graph):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.rng = np.random.default_rng(0)

    def add_vector(self, center: float, length: int) -> str:
        return self.add_floats(self.rng.normal(center, 0.1, length))

    def add_dense(self, x: str, inputs: int, outputs: int) -> str:
        matrix = self.add_floats(self.rng.normal(0, inputs**-0.5, (outputs, inputs)))
        product = self.add_node("MatMul", x, self.add_node("Transpose", matrix, perm=[1, 0]))
        return self.add_node("Add", product, self.add_vector(0, outputs))

    def add_norm(self, x: str) -> str:
        x = self.add_node("Sub", x, self.add_node("ReduceMean", x, axes=[-1]))
        variance = self.add_node(
            "ReduceMean", self.add_node("Pow", x, self.add_floats(2)), axes=[-1]
        )
        x = self.add_node(
            "Div", x, self.add_node("Sqrt", self.add_node("Add", variance, self.add_floats(1e-5)))
        )
        return self.add_node(
            "Add",
            self.add_node("Mul", x, self.add_vector(1, self.width)),
            self.add_vector(0, self.width),
        )

    def add_gelu(self, x: str) -> str:
        gate = self.add_node(
            "Add",
            self.add_node("Erf", self.add_node("Div", x, self.add_floats(2**0.5))),
            self.add_floats(1),
        )
        return self.add_node("Mul", self.add_node("Mul", x, gate), self.add_floats(0.5))

    def reshape_features(self, x: str, features: list[int]) -> str:
        dims = [
            self.add_node("Gather", self.add_node("Shape", x), self.add_integers(axis))
            for axis in (0, 1)
        ]
        dims = [self.add_node("Unsqueeze", dim, self.add_integers([0])) for dim in dims]
        return self.add_node(
            "Reshape", x, self.add_node("Concat", *dims, self.add_integers(features), axis=0)
        )

    def split_heads(self, x: str) -> str:
        x = self.reshape_features(
            self.add_dense(x, self.width, self.width), [HEADS, self.width // HEADS]
        )
        return self.add_node("Transpose", x, perm=[0, 2, 1, 3])

    def add_attention(self, x: str) -> str:
        query, key, value = self.split_heads(x), self.split_heads(x), self.split_heads(x)
        scores = self.add_node("MatMul", query, self.add_node("Transpose", key, perm=[0, 1, 3, 2]))
        scores = self.add_node("Div", scores, self.add_floats((self.width // HEADS) ** 0.5))
        x = self.add_node("MatMul", self.add_node("Softmax", scores, axis=-1), value)
        x = self.reshape_features(self.add_node("Transpose", x, perm=[0, 2, 1, 3]), [self.width])
        return self.add_dense(x, self.width, self.width)

    def add_layer(self, x: str) -> str:
        x = self.add_node("Add", x, self.add_attention(self.add_norm(x)))
        hidden = self.add_gelu(self.add_dense(self.add_norm(x), self.width, 4 * self.width))
        return self.add_node("Add", x, self.add_dense(hidden, 4 * self.width, self.width))


def save_model(path: str, width: int = 128) -> None:
    encoder, x = Encoder(width), "x"
    for _ in range(LAYERS):
        x = encoder.add_layer(x)
    encoder.save(path, x, ["batch", "sequence", width])
