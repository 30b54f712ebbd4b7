"""A float16 language model with the dimensions of Llama 2 7B, as PyTorch exports it."""

import numpy as np
from onnx import TensorProto

from .make_graph import Graph

VOCABULARY, WIDTH, HIDDEN, HEADS = 32_000, 4096, 11_008, 32
HEAD_DIM = WIDTH // HEADS
HALF, FLOAT, END = TensorProto.FLOAT16, TensorProto.FLOAT, 2**63 - 1


class Llama(Graph):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.data_path = f"{path}.data"
        self.rng = np.random.default_rng(0)
        self.noise = self.rng.normal(0, 0.02, 2**20).astype(np.float16)

    def add_weight(self, *shape: int) -> str:
        """Uses a random offset into one noise buffer; billions of new values would take minutes."""
        noise = np.roll(self.noise, self.rng.integers(self.noise.size))
        return self.add_external(np.resize(noise, shape), self.data_path)

    def add_f16_scalar(self, value: float) -> str:
        return self.add_node("Cast", self.add_floats(value), to=HALF)

    def get_dim(self, x: str, axis: int) -> str:
        return self.add_node("Gather", self.add_node("Shape", x), self.add_integers(axis), axis=0)

    def unsqueeze(self, x: str, *axes: int) -> str:
        return self.add_node("Unsqueeze", x, self.add_integers(axes))

    def reshape(self, x: str, *features: int) -> str:
        dims = [self.unsqueeze(self.get_dim(x, axis), 0) for axis in (0, 1)]
        return self.add_node(
            "Reshape", x, self.add_node("Concat", *dims, self.add_integers(features), axis=0)
        )

    def add_linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.add_node("MatMul", x, self.add_weight(inputs, outputs))

    def add_norm(self, x: str) -> str:
        x = self.add_node("Cast", x, to=FLOAT)
        square = self.add_node("ReduceMean", self.add_node("Pow", x, self.add_floats(2)), axes=[-1])
        root = self.add_node("Sqrt", self.add_node("Add", square, self.add_floats(1e-5)))
        x = self.add_node("Mul", x, self.add_node("Div", self.add_floats(1), root))
        return self.add_node("Mul", self.add_weight(WIDTH), self.add_node("Cast", x, to=HALF))

    def add_rotary_tables(self, positions: str) -> list[str]:
        frequencies = self.add_floats(
            1e4 ** -(np.arange(0, HEAD_DIM, 2).reshape(1, -1, 1) / HEAD_DIM)
        )
        steps = self.add_node("Cast", self.unsqueeze(positions, 1), to=FLOAT)
        angles = self.add_node(
            "Transpose", self.add_node("MatMul", frequencies, steps), perm=[0, 2, 1]
        )
        angles = self.add_node("Concat", angles, angles, axis=-1)
        return [
            self.add_node("Cast", self.add_node(op_type, angles), to=HALF)
            for op_type in ("Cos", "Sin")
        ]

    def apply_rotary(self, x: str, cos: str, sin: str) -> str:
        middle = self.unsqueeze(self.add_node("Div", self.get_dim(x, 3), self.add_integers(2)), 0)
        first = self.add_node("Slice", x, self.add_integers([0]), middle, self.add_integers([3]))
        second = self.add_node("Slice", x, middle, self.add_integers([END]), self.add_integers([3]))
        rotated = self.add_node("Concat", self.add_node("Neg", second), first, axis=-1)
        cos_term = self.add_node("Mul", x, self.unsqueeze(cos, 1))
        return self.add_node("Add", cos_term, self.add_node("Mul", rotated, self.unsqueeze(sin, 1)))

    def add_mask(self, present: str, tokens: str) -> str:
        zero, one, total = self.add_integers(0), self.add_integers(1), self.get_dim(present, 1)
        rows = self.add_node(
            "Range", self.add_node("Sub", total, self.get_dim(tokens, 1)), total, one
        )
        columns = self.add_node("Range", zero, total, one)
        causal = self.add_node("LessOrEqual", self.unsqueeze(columns, 0), self.unsqueeze(rows, 1))
        present = self.add_node("Cast", self.unsqueeze(present, 1, 2), to=TensorProto.BOOL)
        return self.add_node(
            "Where",
            self.add_node("And", causal, present),
            self.add_f16_scalar(0),
            self.add_f16_scalar(-np.inf),
        )

    def split_heads(self, x: str) -> str:
        x = self.reshape(self.add_linear(x, WIDTH, WIDTH), -1, HEAD_DIM)
        return self.add_node("Transpose", x, perm=[0, 2, 1, 3])

    def append_to_cache(self, x: str, name: str) -> str:
        past = self.add_input(f"past.{name}", HALF, ["batch", HEADS, "past", HEAD_DIM])
        x = self.add_node("Concat", past, x, axis=-2)
        self.add_output(f"present.{name}", x, HALF, ["batch", HEADS, "total", HEAD_DIM])
        return x

    def add_attention(self, x: str, layer: int, tables: list[str], mask: str) -> str:
        query = self.add_node(
            "Mul",
            self.apply_rotary(self.split_heads(x), *tables),
            self.add_f16_scalar(HEAD_DIM**-0.25),
        )
        key = self.append_to_cache(self.apply_rotary(self.split_heads(x), *tables), f"{layer}.key")
        key = self.add_node(
            "Mul",
            self.add_node("Transpose", key, perm=[0, 1, 3, 2]),
            self.add_f16_scalar(HEAD_DIM**-0.25),
        )
        scores = self.add_node(
            "Softmax", self.add_node("Add", self.add_node("MatMul", query, key), mask), axis=-1
        )
        x = self.add_node(
            "MatMul", scores, self.append_to_cache(self.split_heads(x), f"{layer}.value")
        )
        x = self.reshape(self.add_node("Transpose", x, perm=[0, 2, 1, 3]), -1)
        return self.add_linear(x, WIDTH, WIDTH)

    def add_feed_forward(self, x: str) -> str:
        gate = self.add_linear(x, WIDTH, HIDDEN)
        gate = self.add_node("Mul", gate, self.add_node("Sigmoid", gate))
        return self.add_linear(
            self.add_node("Mul", gate, self.add_linear(x, WIDTH, HIDDEN)), HIDDEN, WIDTH
        )


def save_model(path: str, layers: int) -> None:
    llama = Llama(path)
    tokens = llama.add_input("input_ids", TensorProto.INT64, ["batch", "sequence"])
    present = llama.add_input("attention_mask", TensorProto.INT64, ["batch", "total"])
    positions = llama.add_input("position_ids", TensorProto.INT64, ["batch", "sequence"])
    x = llama.add_node("Gather", llama.add_weight(VOCABULARY, WIDTH), tokens)
    tables, mask = llama.add_rotary_tables(positions), llama.add_mask(present, tokens)
    for layer in range(layers):
        x = llama.add_node("Add", x, llama.add_attention(llama.add_norm(x), layer, tables, mask))
        x = llama.add_node("Add", x, llama.add_feed_forward(llama.add_norm(x)))
    logits = llama.add_linear(llama.add_norm(x), WIDTH, VOCABULARY)
    llama.add_output("logits", logits, HALF, ["batch", "sequence", VOCABULARY])
    llama.write(path)
