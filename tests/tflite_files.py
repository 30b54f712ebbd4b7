"""Builds small TFLite files with the official schema classes, and checks their conversion."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from models import Conversion, count_operators
from runtimes import assert_same_outputs, run_model
from support import get_fired_rules, run_netfold

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def get_tensor_type(dtype):
    return getattr(schema.TensorType, np.dtype(dtype).name.upper())


def make_ints(*numbers):
    return np.array(numbers, np.int32)


def make_options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


@dataclass
class Spec:
    """The specification of a tensor: an input, a result, or with `data` a constant."""

    shape: tuple
    dtype: type = np.float32
    scale: object = None
    zero: object = 0
    axis: int = 0
    data: object = None
    variable: bool = False
    sparsity: object = None


def f32(*shape):
    return Spec(shape)


def make_quantized_constant(data, scale, zero=0, axis=0):
    return Spec(data.shape, data.dtype, scale, zero, axis, data)


class Subgraph:
    def __init__(self, file):
        self.file, self.table = file, schema.SubGraphT()
        self.table.tensors, self.table.operators = [], []
        self.table.inputs, self.table.outputs = [], []
        self.index = len(file.model.subgraphs)
        file.model.subgraphs.append(self.table)

    def add_tensor(self, spec):
        if not isinstance(spec, Spec):
            data = np.asarray(spec)
            spec = Spec(data.shape, data.dtype, data=data)
        tensor = schema.TensorT()
        tensor.name = f"t{self.index}_{len(self.table.tensors)}"
        tensor.shape = [abs(size) for size in spec.shape]
        tensor.shapeSignature = list(spec.shape) if -1 in spec.shape else None
        tensor.type, tensor.hasRank = get_tensor_type(spec.dtype), True
        tensor.isVariable, tensor.sparsity = spec.variable, spec.sparsity
        if spec.data is not None:
            tensor.buffer = self.file.add_buffer(spec.data.tobytes())
        if spec.scale is not None:
            tensor.quantization = parameters = schema.QuantizationParametersT()
            parameters.scale = np.atleast_1d(spec.scale).astype(np.float32)
            parameters.zeroPoint = np.full(len(parameters.scale), spec.zero, np.int64)
            parameters.quantizedDimension = spec.axis
        self.table.tensors.append(tensor)
        return len(self.table.tensors) - 1

    def add_input(self, spec):
        self.table.inputs.append(self.add_tensor(spec))
        return self.table.inputs[-1]

    def add_operand(self, operand):
        """Returns a tensor index: `operand` itself, -1 for None, else a new input or constant."""
        if operand is None or type(operand) is int:
            return -1 if operand is None else operand
        is_input = isinstance(operand, Spec) and operand.data is None and not operand.variable
        return self.add_input(operand) if is_input else self.add_tensor(operand)

    def add_op(self, name, operands, results, table=None, custom=None):
        operator = schema.OperatorT()
        operator.opcodeIndex = self.file.add_code(name, custom)
        operator.inputs = [self.add_operand(operand) for operand in operands]
        has_multiple_results = isinstance(results, list)
        operator.outputs = [
            self.add_tensor(spec) for spec in (results if has_multiple_results else [results])
        ]
        if table:
            kind = type(table).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, kind):
                operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
                operator.builtinOptions = table
            else:
                operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
                operator.builtinOptions2 = table
        self.table.operators.append(operator)
        return operator.outputs if has_multiple_results else operator.outputs[0]

    def set_outputs(self, *tensors):
        self.table.outputs = list(tensors)
        return self.file


class File:
    def __init__(self):
        self.model = model = schema.ModelT()
        model.version, model.subgraphs, model.operatorCodes = 3, [], []
        model.buffers = [schema.BufferT()]
        self.main = Subgraph(self)

    def add_buffer(self, content):
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(content, np.uint8)
        return len(self.model.buffers) - 1

    def add_code(self, name, custom):
        code = schema.OperatorCodeT()
        code.builtinCode, code.customCode = getattr(schema.BuiltinOperator, name), custom
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1
        self.model.operatorCodes.append(code)
        return len(self.model.operatorCodes) - 1

    def serialize(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, directory):
        path = directory / "source.tflite"
        path.write_bytes(self.serialize())
        return path

    def make_feed(self, dynamic=3):
        rng = np.random.default_rng(0)
        dtypes = {code: name.lower() for name, code in vars(schema.TensorType).items()
                  if name.isupper()}  # fmt: skip
        feed = {}
        for tensor in (self.main.table.tensors[index] for index in self.main.table.inputs):
            shape = [
                dynamic if size < 0 else size for size in tensor.shapeSignature or tensor.shape
            ]
            dtype = np.dtype(dtypes[tensor.type])
            if dtype.kind == "f":
                values = rng.uniform(-3, 3, shape)
            elif dtype.kind != "b" and dtype.itemsize <= 2:
                values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape)
            else:
                values = rng.integers(0, 2 if dtype.kind == "b" else 3, shape)
            feed[tensor.name] = np.asarray(values).astype(dtype)
        return feed


def build_single_op_file(name, operands, results, table=None):
    graph = File().main
    outputs = graph.add_op(name, operands, results, table)
    return graph.set_outputs(*(outputs if isinstance(outputs, list) else [outputs]))


def unpack_model(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes())


def assert_within_steps(steps, expected, actual):
    assert list(actual) == list(expected)
    for name, reference in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (reference.dtype, reference.shape)
        assert np.abs(actual[name].astype(float) - reference).max() <= steps, name


def convert_file(directory, file, to, *flags, steps=None, feed=None):
    """Converts `file` and asserts equal outputs, or a difference of at most `steps` if given."""
    source, result = file.save(directory), directory / f"result.{to}"
    process = run_netfold(source, result, "--trace", *flags)
    if to == "onnx":
        onnx.checker.check_model(result, full_check=True)
    feed = file.make_feed() if feed is None else feed
    if steps is None:
        assert_same_outputs(run_model(source, feed), run_model(result, feed))
    else:
        assert_within_steps(steps, run_model(source, feed), run_model(result, feed))
    return Conversion(result, count_operators(result), get_fired_rules(process))
