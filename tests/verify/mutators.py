"""Change one weight, attribute or operator of a model.

Each `mutate_*` method returns a description of its change, or None if it made none.
"""

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper

MUTATION_KINDS = ["weight", "attribute", "operator"]

# The operators of a group take the same operands.
ONNX_OPERATOR_GROUPS = [
    ["Add", "Sub", "Mul", "Div", "Max", "Min"],
    ["Relu", "Sigmoid", "Tanh", "Erf", "Abs", "Neg", "Sqrt", "Exp", "Softplus", "Identity"],
    ["HardSwish", "HardSigmoid", "LeakyRelu", "Elu"],
    ["Sin", "Cos"],
    ["Floor", "Ceil", "Round"],
    ["MaxPool", "AveragePool"],
    ["GlobalMaxPool", "GlobalAveragePool"],
    ["ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum"],
    ["Softmax", "LogSoftmax"],
    ["ArgMax", "ArgMin"],
    ["Less", "Greater", "Equal"],
    ["And", "Or"],
]
TFLITE_OPERATOR_GROUPS = [
    ["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"],
    ["RELU", "RELU6", "LOGISTIC", "TANH", "HARD_SWISH", "ABS", "NEG", "SQRT", "RSQRT"],
    ["MAX_POOL_2D", "AVERAGE_POOL_2D"],
    ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"],
    ["SOFTMAX", "LOG_SOFTMAX"],
    ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"],
    ["ARG_MAX", "ARG_MIN"],
]
ONNX_STRING_GROUPS = [
    [b"nearest", b"linear"],
    [b"constant", b"reflect", b"edge"],
    [b"half_pixel", b"asymmetric", b"align_corners", b"pytorch_half_pixel"],
    [b"floor", b"ceil", b"round_prefer_floor"],
    [b"SAME_UPPER", b"SAME_LOWER"],
    [b"forward", b"reverse"],
    [b"DCR", b"CRD"],
]
TFLITE_DTYPES = {
    schema.TensorType.FLOAT32: np.float32,
    schema.TensorType.FLOAT16: np.float16,
    schema.TensorType.INT32: np.int32,
    schema.TensorType.INT8: np.int8,
    schema.TensorType.UINT8: np.uint8,
}


def list_alternatives(value, groups):
    return [other for group in groups if value in group for other in group if other != value]


def mutate_array(array, rng):
    """Return a copy with all elements scaled or one element changed, and a description."""
    values = array.astype(np.float64).ravel()
    if rng.random() < 0.5:
        factor = rng.choice([0.8, 1.05, 1.2, -1])
        values *= factor
        description = f"times {factor}"
    else:
        index = rng.randrange(values.size)
        values[index] += rng.choice([-1, 1]) * (np.abs(values).max() or 1)
        description = f"element {index}"
    if array.dtype.kind != "f":
        values = np.clip(np.rint(values), np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    return values.astype(array.dtype).reshape(array.shape), description


def mutate_number(value, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return value * rng.choice([0.5, 2, 100]) or 0.5
    return value + rng.choice([-1, 1])


def walk_graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk_graphs(attribute.g)


class OnnxMutator:
    def __init__(self, content, rng):
        self.model, self.rng = onnx.load_from_string(content), rng
        self.graphs = list(walk_graphs(self.model.graph))
        self.nodes = [node for graph in self.graphs for node in graph.node]

    def serialize(self):
        return self.model.SerializeToString()

    def mutate_weight(self):
        tensors = [(tensor.name, tensor) for graph in self.graphs for tensor in graph.initializer]
        tensors += [
            (node.output[0], node.attribute[0].t)
            for node in self.nodes
            if node.op_type == "Constant" and node.attribute[0].HasField("t")
        ]
        types = onnx.TensorProto
        weight_types = types.FLOAT, types.FLOAT16, types.INT8, types.UINT8, types.INT32
        tensors = [(n, t) for n, t in tensors if t.data_type in weight_types and all(t.dims)]
        if not tensors:
            return None
        name, tensor = self.rng.choice(tensors)
        array, description = mutate_array(numpy_helper.to_array(tensor), self.rng)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        return f"{name} {description}"

    def mutate_attribute(self):
        attributes = [
            (node, attribute)
            for node in self.nodes
            for attribute in node.attribute
            if attribute.type in (attribute.FLOAT, attribute.INT, attribute.STRING)
            or (attribute.ints and attribute.name != "kernel_shape")
        ]
        if not attributes:
            return None
        node, attribute = self.rng.choice(attributes)
        if attribute.type == attribute.FLOAT:
            attribute.f = mutate_number(attribute.f, self.rng)
        elif attribute.type == attribute.INT:
            attribute.i = mutate_number(attribute.i, self.rng)
        elif attribute.type == attribute.STRING:
            choices = list_alternatives(attribute.s, ONNX_STRING_GROUPS)
            attribute.s = self.rng.choice(choices or [attribute.s])
        else:
            # Moving a unit from one entry to another keeps the output shape of most `pads`.
            index = self.rng.randrange(len(attribute.ints))
            attribute.ints[index] += 1
            if attribute.name in ("pads", "perm"):
                attribute.ints[index - len(attribute.ints) // 2] -= 1
        value = onnx.helper.get_attribute_value(attribute)
        return f"{node.op_type} {node.output[0]} {attribute.name}={value}"

    def mutate_operator(self):
        nodes = [n for n in self.nodes if list_alternatives(n.op_type, ONNX_OPERATOR_GROUPS)]
        if not nodes:
            return None
        node = self.rng.choice(nodes)
        original = node.op_type
        node.op_type = self.rng.choice(list_alternatives(original, ONNX_OPERATOR_GROUPS))
        return f"{original} {node.output[0]} to {node.op_type}"


class TfliteMutator:
    OPERATOR_NAMES = {  # noqa: RUF012
        code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
    }

    def __init__(self, content, rng):
        self.model, self.rng = schema.ModelT.InitFromPackedBuf(content), rng
        self.operators = [op for graph in self.model.subgraphs for op in graph.operators]

    def serialize(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def get_name(self, operator):
        code = self.model.operatorCodes[operator.opcodeIndex]
        return self.OPERATOR_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def describe_operator(self, operator):
        return f"{self.get_name(operator)} {self.operators.index(operator)}"

    def mutate_weight(self):
        tensors = [
            tensor
            for graph in self.model.subgraphs
            for tensor in graph.tensors
            if tensor.type in TFLITE_DTYPES and np.ndim(self.model.buffers[tensor.buffer].data)
        ]
        if not tensors:
            return None
        tensor = self.rng.choice(tensors)
        buffer = self.model.buffers[tensor.buffer]
        if not len(buffer.data):
            return None
        array, description = mutate_array(buffer.data.view(TFLITE_DTYPES[tensor.type]), self.rng)
        buffer.data = array.view(np.uint8)
        return f"{tensor.name.decode()[-80:]} {description}"

    def mutate_attribute(self):
        fields = [
            (operator, name, value)
            for operator in self.operators
            if operator.builtinOptions
            for name, value in vars(operator.builtinOptions).items()
            if isinstance(value, int | float)
        ]
        if not fields:
            return None
        operator, name, value = self.rng.choice(fields)
        value = abs(mutate_number(value, self.rng))
        setattr(operator.builtinOptions, name, value)
        return f"{self.describe_operator(operator)} {name}={value}"

    def mutate_operator(self):
        replacements = [
            (operator, name)
            for operator in self.operators
            for name in list_alternatives(self.get_name(operator), TFLITE_OPERATOR_GROUPS)
        ]
        if not replacements:
            return None
        operator, name = self.rng.choice(replacements)
        description = f"{self.describe_operator(operator)} to {name}"
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(
            code.builtinCode, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
        )
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        if not name.endswith("POOL_2D") and not isinstance(
            operator.builtinOptions, schema.ReducerOptionsT
        ):
            operator.builtinOptions, operator.builtinOptionsType = None, schema.BuiltinOptions.NONE
        return description


MUTATORS = {".onnx": OnnxMutator, ".tflite": TfliteMutator}
