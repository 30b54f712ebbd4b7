"""Test cases for rules: a model as a Python expression, and the expected operators of the
result."""

import itertools
from collections import Counter

import numpy as np
import onnx
import pytest
from models import convert_model, make_feed
from onnx import helper


class Expression:
    """One result of an ONNX node, or an input if it has no operator."""

    __array_ufunc__ = None

    def __init__(self, operator=None, operands=(), attributes=None, results=1):
        self.operator, self.operands, self.attributes = operator, operands, attributes
        self.results = [self] if results == 1 else [Expression() for _ in range(results)]
        self.node = self
        for result in self.results:
            result.node = self

    def __neg__(self):
        return op.Neg(self)

    def __getitem__(self, ranges):
        ranges = ranges if isinstance(ranges, tuple) else (ranges,)
        sliced_axes = {axis: part for axis, part in enumerate(ranges) if part != slice(None)}
        steps = [part.step or 1 for part in sliced_axes.values()]
        first = [0 if step > 0 else -1 for step in steps]
        last = [2**63 - 1 if step > 0 else -(2**63) for step in steps]
        starts = [
            a if p.start is None else p.start
            for p, a in zip(sliced_axes.values(), first, strict=True)
        ]
        ends = [
            z if p.stop is None else p.stop for p, z in zip(sliced_axes.values(), last, strict=True)
        ]
        return op.Slice(self, starts, ends, list(sliced_axes), steps)


def overload_operator(method, operator):
    setattr(Expression, f"__{method}__", lambda x, y: Expression(operator, (x, y), {}))
    setattr(Expression, f"__r{method}__", lambda x, y: Expression(operator, (y, x), {}))


for method_name in ("add", "sub", "mul", "pow"):
    overload_operator(method_name, method_name.title())
overload_operator("truediv", "Div")
overload_operator("matmul", "MatMul")


class Operators:
    """Creates nodes, as in op.Relu(x). Python floats become float32 constants, and integers
    int64."""

    def __getattr__(self, operator):
        def build_node(*operands, results=1, **attributes):
            node = Expression(operator, operands, attributes, results)
            return node if results == 1 else node.results

        return build_node


op = Operators()


def to_array(constant):
    array = np.asarray(constant)
    is_python_float = array.dtype == np.float64 and not isinstance(
        constant, np.ndarray | np.generic
    )
    return array.astype(np.float32) if is_python_float else array


def build_model(function, shapes, opset, dtype):
    inputs = [Expression() for _ in shapes]
    names = {id(value): f"x{index}" for index, value in enumerate(inputs)}
    name_generator = (f"v{index}" for index in itertools.count())
    nodes, constants = [], []

    def emit_value(value):
        if value is None:
            return ""
        if id(value) in names:
            return names[id(value)]
        if not isinstance(value, Expression):
            names[id(value)] = next(name_generator)
            constants.append(onnx.numpy_helper.from_array(to_array(value), names[id(value)]))
            return names[id(value)]
        node = value.node
        operands = [emit_value(operand) for operand in node.operands]
        names.update((id(result), next(name_generator)) for result in node.results)
        results = [names[id(result)] for result in node.results]
        nodes.append(helper.make_node(node.operator, operands, results, **node.attributes))
        return names[id(value)]

    outputs = function(*inputs)
    outputs = [
        emit_value(value) for value in (outputs if isinstance(outputs, tuple) else [outputs])
    ]
    elem = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        "case",
        [helper.make_tensor_value_info(f"x{i}", elem, shape) for i, shape in enumerate(shapes)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        constants,
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    return onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)


def make_case(
    name, function, expected_ops, *shapes, opset=17, dtype=np.float32, to="onnx", flags=()
):
    """`expected_ops` lists the result's operators, as in "Conv Relu*2"; None means unchanged."""
    shapes = shapes or [(2, 3, 4)] * function.__code__.co_argcount
    return pytest.param(function, expected_ops, shapes, opset, dtype, to, flags, id=name)


def make_rule_test(*rows):
    """Returns a test that checks the outputs and the operators of each case in `rows`."""

    @pytest.mark.parametrize(
        ("function", "expected_ops", "shapes", "opset", "dtype", "to", "flags"), rows
    )
    def test_case(tmp_path, function, expected_ops, shapes, opset, dtype, to, flags):
        model = build_model(function, shapes, opset, dtype)
        is_dynamic = any("n" in shape for shape in shapes)
        feeds = [make_feed(model, n=size) for size in ((1, 2, 7) if is_dynamic else (1,))]
        result = convert_model(tmp_path, model, *flags, to=to, feeds=feeds)
        expected = Counter(node.op_type for node in model.graph.node if expected_ops is None)
        for entry in (expected_ops or "").split():
            name, _, count = entry.partition("*")
            expected[name] += int(count or 1)
        assert result.ops == expected, (dict(result.ops), result.fired)

    return test_case
