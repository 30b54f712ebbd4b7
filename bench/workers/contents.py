"""The operator counts and files of an ONNX or TFLite model."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from ai_edge_litert import schema_py_generated as tflite

from ..models import get_total_size


def walk_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from walk_nodes(graph.node)


def walk_model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from walk_nodes(model.graph.node)
    for function in model.functions:
        yield from walk_nodes(function.node)


def find_onnx_files(path: Path, model: onnx.ModelProto) -> list[Path]:
    tensors = list(model.graph.initializer)
    for node in walk_model_nodes(model):
        for attribute in node.attribute:
            tensors += [attribute.t, *attribute.g.initializer]
    locations = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    return [path, *sorted({path.parent / Path(location).parts[0] for location in locations})]


def list_files(model: str) -> list[str]:
    """Returns the ONNX file, then the sibling files and directories with its external data."""
    parsed = onnx.load(model, load_external_data=False)
    return [str(file) for file in find_onnx_files(Path(model), parsed)]


def iterate_tflite_opcodes(path: Path) -> Iterator[int]:
    model = tflite.Model.GetRootAs(path.read_bytes())
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            code = model.OperatorCodes(operator.OpcodeIndex())
            yield max(code.BuiltinCode(), code.DeprecatedBuiltinCode())


def count_contents(model: str) -> dict[str, int]:
    """Counts include subgraphs and functions, and exclude constants."""
    path = Path(model)
    if path.suffix == ".onnx":
        parsed = onnx.load(path, load_external_data=False)
        op_types = [node.op_type for node in walk_model_nodes(parsed) if node.op_type != "Constant"]
        operators, transposes = len(op_types), op_types.count("Transpose")
        size = get_total_size(find_onnx_files(path, parsed))
    else:
        codes = list(iterate_tflite_opcodes(path))
        operators, transposes = len(codes), codes.count(tflite.BuiltinOperator.TRANSPOSE)
        size = path.stat().st_size
    return {"operators": operators, "transposes": transposes, "size": size}
