"""A concise builder for ONNX graphs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """Methods take and return tensor names."""

    def __init__(self) -> None:
        self.model = onnx.ModelProto(ir_version=8, opset_import=[helper.make_opsetid("", 17)])
        self.model.graph.name = "graph"

    def __len__(self) -> int:
        return len(self.model.graph.node)

    def add_node(self, elem_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self)}"
        self.model.graph.node.append(helper.make_node(elem_type, inputs, [name], **attributes))
        return name

    def add_initializer(self, tensor: TensorProto) -> str:
        tensor.name = f"w{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(tensor)
        return tensor.name

    def add_floats(self, values: ArrayLike) -> str:
        return self.add_initializer(numpy_helper.from_array(np.asarray(values, np.float32)))

    def add_integers(self, values: ArrayLike) -> str:
        return self.add_node(
            "Constant", value=numpy_helper.from_array(np.asarray(values, np.int64))
        )

    def add_external(self, values: NDArray[Any], data_path: str) -> str:
        """Appends `values` to the external data file `data_path`."""
        elem_type = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = TensorProto(
            data_type=elem_type, dims=values.shape, data_location=TensorProto.EXTERNAL
        )
        with Path(data_path).open("ab") as file:
            entries = {
                "location": Path(data_path).name,
                "offset": file.tell(),
                "length": values.nbytes,
            }
            file.write(values.data)
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        return self.add_initializer(tensor)

    def add_input(self, name: str, elem_type: int, shape: Sequence[int | str]) -> str:
        self.model.graph.input.append(helper.make_tensor_value_info(name, elem_type, shape))
        return name

    def add_output(
        self, name: str, result: str, elem_type: int, shape: Sequence[int | str]
    ) -> None:
        self.model.graph.node.append(helper.make_node("Identity", [result], [name]))
        self.model.graph.output.append(helper.make_tensor_value_info(name, elem_type, shape))

    def write(self, path: str) -> None:
        onnx.save(self.model, path)

    def save(self, path: str, result: str, shape: Sequence[int | str]) -> None:
        """Saves the model with the float input `x` and the output `result`, both of `shape`."""
        self.add_input("x", TensorProto.FLOAT, shape)
        self.add_output("y", result, TensorProto.FLOAT, shape)
        self.write(path)
