"""Builds small ONNX models and converts them, with the real runtimes as oracles."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from runtimes import assert_equivalent
from support import get_fired_rules, run_netfold


def make_weights(*shape, low=-1.0, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def parse_onnx(text, opset=17, **constants):
    """Returns the model of a graph in ONNX's text syntax, with `constants` as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def make_feed(model, **sizes):
    """Returns inputs for an ONNX model. `sizes` sets symbolic dimensions by name; the default is
    3."""
    rng = np.random.default_rng(0)
    feed = {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [
            dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param, 3)
            for dim in tensor.shape.dim
        ]
        values = rng.uniform(-2, 2, shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        feed[port.name] = np.asarray(values).astype(dtype)
    return feed


def count_operators(path):
    """Counts the operators of an ONNX or TFLite file by name, including nested graphs."""
    if path.suffix == ".onnx":

        def walk_op_types(graph):
            for node in graph.node:
                yield node.op_type
                for attribute in node.attribute:
                    yield from walk_op_types(attribute.g)

        graph = onnx.load(path, load_external_data=False).graph
        return Counter(name for name in walk_op_types(graph) if name != "Constant")

    from ai_edge_litert import schema_py_generated as schema

    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    # The accessors read only the operator codes; unpacking the whole model is ten times slower.
    model = schema.Model.GetRootAs(path.read_bytes())
    codes = [
        max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        for code in map(model.OperatorCodes, range(model.OperatorCodesLength()))
    ]
    return Counter(
        names[codes[graph.Operators(index).OpcodeIndex()]]
        for graph in map(model.Subgraphs, range(model.SubgraphsLength()))
        for index in range(graph.OperatorsLength())
    )


@dataclass
class Conversion:
    path: Path
    ops: Counter
    fired: list


def convert_model(directory, model, *flags, to="onnx", feeds=None):
    """Converts an ONNX model and asserts that the result computes the same outputs on every
    feed."""
    source, result = directory / "source.onnx", directory / f"result.{to}"
    onnx.save(model, source)
    process = run_netfold(source, result, "--trace", *flags)
    if to == "onnx":
        onnx.checker.check_model(result, full_check=True)
    for feed in [make_feed(model)] if feeds is None else feeds:
        assert_equivalent(source, result, feed)
    return Conversion(result, count_operators(result), get_fired_rules(process))
