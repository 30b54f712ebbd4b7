"""Models whose weights are repeated numeric fields instead of raw bytes.

They are encoded here, because protobuf libraries write only one of the packed and unpacked forms.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto

from .make_graph import Graph

MATRIX_DIM = 1024  # dimension of a 4 MiB float matrix
SHAPE = [8, MATRIX_DIM]
FIXED32, BYTES = 5, 2  # wire types

Matrix = NDArray[np.float32]


def encode_varint(number: int) -> bytes:
    return (
        bytes([number])
        if number < 128
        else bytes([number % 128 + 128]) + encode_varint(number >> 7)
    )


def encode_field(number: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return encode_varint(number << 3 | BYTES) + encode_varint(len(content)) + content


def encode_integer(number: int, value: int) -> bytes:
    return encode_varint(number << 3) + encode_varint(value)


def encode_packed_floats(matrix: Matrix) -> bytes:
    return encode_field(TensorProto.FLOAT_DATA_FIELD_NUMBER, matrix.tobytes())


def encode_unpacked_floats(matrix: Matrix) -> bytes:
    entries = np.empty(matrix.size, [("tag", np.uint8), ("value", np.float32)])
    entries["tag"], entries["value"] = TensorProto.FLOAT_DATA_FIELD_NUMBER << 3 | FIXED32, matrix
    return entries.tobytes()


def encode_repeated(name: str, values: NDArray[Any]) -> bytes:
    return bytes(TensorProto(**{name: values.tolist()}).SerializeToString())


LISTS: dict[str, tuple[int, Callable[[Matrix], bytes]]] = {
    "float_data": (TensorProto.FLOAT, encode_packed_floats),
    "unpacked": (TensorProto.FLOAT, encode_unpacked_floats),
    "int32_data": (
        TensorProto.FLOAT16,
        lambda matrix: encode_repeated("int32_data", matrix.astype(np.float16).view(np.uint16)),
    ),
    "int64_data": (
        TensorProto.INT64,
        lambda matrix: encode_repeated("int64_data", (matrix * 1e6).astype(np.int64)),
    ),
}


def generate_matrices(mebibytes: int) -> Iterator[Matrix]:
    rng = np.random.default_rng(0)
    for _ in range(max(mebibytes // 4, 1)):
        yield (rng.random(MATRIX_DIM * MATRIX_DIM, np.float32) - 0.5) / MATRIX_DIM**0.5


def make_onnx(path: str, mebibytes: int, kind: str) -> None:
    """Gathers rows from each table and then casts them, so the tables keep their type."""
    elem_type, encode = LISTS[kind]
    graph, x, tensors = Graph(), "x", []
    for index, matrix in enumerate(generate_matrices(mebibytes)):
        header = TensorProto(
            name=f"table{index}", data_type=elem_type, dims=[MATRIX_DIM, MATRIX_DIM]
        )
        tensor = header.SerializeToString(), encode(matrix)
        tensors.append(encode_field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, *tensor))
        rows = graph.add_node(
            "Gather", header.name, graph.add_node("ArgMax", x, axis=1, keepdims=0)
        )
        x = graph.add_node("Add", x, graph.add_node("Cast", rows, to=TensorProto.FLOAT))
    graph.save(path, x, SHAPE)
    content = encode_field(
        onnx.ModelProto.GRAPH_FIELD_NUMBER, graph.model.graph.SerializeToString(), *tensors
    )
    graph.model.ClearField("graph")
    Path(path).write_bytes(graph.model.SerializeToString() + content)


def make_tensorflow(path: str, mebibytes: int) -> None:
    """Writes a GraphDef of matrix multiplications with weights in `float_val`."""

    def encode_node(name: str, op: str, *inputs: str, **attributes: bytes) -> bytes:
        entries = (
            encode_field(5, encode_field(1, k.encode()), encode_field(2, v))
            for k, v in attributes.items()
        )
        edges = (encode_field(3, source.encode()) for source in inputs)
        return encode_field(
            1, encode_field(1, name.encode()), encode_field(2, op.encode()), *edges, *entries
        )

    def encode_shape(number: int, dims: list[int]) -> bytes:
        return encode_field(number, *(encode_field(2, encode_integer(1, dim)) for dim in dims))

    floats = encode_integer(6, 1)
    with Path(path).open("wb") as file:
        file.write(encode_node("x0", "Placeholder", dtype=floats, shape=encode_shape(7, SHAPE)))
        for i, matrix in enumerate(generate_matrices(mebibytes)):
            tensor = encode_field(
                8,
                encode_integer(1, 1),
                encode_shape(2, [MATRIX_DIM, MATRIX_DIM]),
                encode_field(5, matrix.tobytes()),
            )
            file.write(encode_node(f"w{i}", "Const", dtype=floats, value=tensor))
            file.write(encode_node(f"product{i}", "MatMul", f"x{i}", f"w{i}", T=floats))
            file.write(encode_node(f"x{i + 1}", "Tanh", f"product{i}", T=floats))
