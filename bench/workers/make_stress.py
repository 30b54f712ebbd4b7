"""Synthetic ONNX models that each scale one property."""

import numpy as np

from .make_graph import Graph

MATRIX_DIM = 4096  # dimension of a 64 MiB matrix
SMALL_MATRIX_DIM = 128  # 64 KiB
SHAPE = (2, 3, 4, 5)


def make_weights(path: str, mebibytes: int) -> None:
    """Writes a chain of matrix multiplications with transposed external weights."""
    matrix = (
        np.random.default_rng(0).random((MATRIX_DIM, MATRIX_DIM), np.float32) - 0.5
    ) / MATRIX_DIM**0.5
    graph, x = Graph(), "x"
    for _ in range(max(mebibytes * 2**20 // matrix.nbytes, 1)):
        matrix *= 1.01  # equal matrices would be stored once
        transposed = graph.add_node(
            "Transpose", graph.add_external(matrix, f"{path}.data"), perm=[1, 0]
        )
        x = graph.add_node("Tanh", graph.add_node("MatMul", x, transposed))
    graph.save(path, x, [1, 8, MATRIX_DIM])


def make_tensors(path: str, count: int) -> None:
    """Writes many small layers, each with a separate matrix and bias."""
    graph, x, rng = Graph(), "x", np.random.default_rng(0)
    for _ in range(count // 2):
        matrix, bias = (
            rng.normal(0, 0.1, (SMALL_MATRIX_DIM, SMALL_MATRIX_DIM)),
            rng.random(SMALL_MATRIX_DIM),
        )
        x = graph.add_node(
            "Tanh", graph.add_node("Gemm", x, graph.add_floats(matrix), graph.add_floats(bias))
        )
    graph.save(path, x, [8, SMALL_MATRIX_DIM])


def make_deep(path: str, nodes: int) -> None:
    """Writes a chain of residual blocks, each with cancelling transposes and an identity."""
    graph, x = Graph(), "x"
    while len(graph) < nodes:
        y = graph.add_node("Tanh", graph.add_node("Transpose", x, perm=[0, 2, 3, 1]))
        y = graph.add_node("Identity", graph.add_node("Transpose", y, perm=[0, 3, 1, 2]))
        x = graph.add_node("Sigmoid", graph.add_node("Add", x, y))
    graph.save(path, x, SHAPE)


def make_wide(path: str, nodes: int) -> None:
    """Writes branches that read the input through equal transposes and join in one node."""
    graph = Graph()
    branches: list[str] = []
    while len(graph) < nodes:
        y = graph.add_node("Transpose", "x", perm=[0, 2, 3, 1])
        branches.append(graph.add_node("LeakyRelu", y, alpha=(len(branches) + 1) / nodes))
    total = graph.add_node("Sum", *branches)
    graph.save(path, graph.add_node("Transpose", total, perm=[0, 3, 1, 2]), SHAPE)


def make_constants(path: str, nodes: int) -> None:
    """Writes a chain with foldable constant operands, half of which are duplicates."""
    graph, x = Graph(), "x"
    while len(graph) < nodes:
        distinct = graph.add_floats(np.arange(SHAPE[-1]) + len(graph))
        bias = graph.add_node("Mul", distinct, graph.add_floats(1 / nodes))
        x = graph.add_node("Tanh", graph.add_node("Add", x, bias))
    graph.save(path, x, SHAPE)
