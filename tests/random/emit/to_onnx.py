"""Writes a random graph as an ONNX file."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx
from onnx import helper
from runtimes import open_onnx_session

from ..graph import Tensor, sort_nodes

# fmt: off
NAMES = {
    "less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual", "logical_not": "Not",
    "logical_and": "And", "logical_or": "Or", "floor_mod": "Mod", "add_n": "Sum", "prelu": "PRelu",
    "gather_nd": "GatherND", "scatter_nd": "ScatterND", "slice_between": "Slice",
    **{name: name.title().replace("_", "") for name in [
        "identity", "neg", "abs", "relu", "floor", "ceil", "round", "sign", "reciprocal", "sqrt",
        "exp", "log", "sin", "cos", "tanh", "erf", "sigmoid", "softplus", "elu", "leaky_relu",
        "hard_swish", "add", "sub", "mul", "div", "pow", "min", "max", "less", "greater", "equal",
        "where", "transpose", "concat", "gather", "expand", "tile", "range", "softmax",
    ]},
}
ACCEPT_EMPTY = {
    "Softsign", "Selu", "Celu", "Mish", "HardSwish", "HardSigmoid", "Atan", "Sinh", "Cosh", "Asinh",
    "ThresholdedRelu", "Dropout", "Elu", "Shrink", "Gelu", "LogSoftmax", "Hardmax", "Flatten",
    "PRelu", "Div", "Add", "Mul", "Max", "Pow", "Sum", "Mean", "Mod", "BitwiseAnd", "BitwiseXor",
    "BitShift", "CastLike", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ArgMin", "TopK", "CumSum",
    "Trilu", "LayerNormalization", "BatchNormalization", "Gemm", "Resize", "GatherElements",
    "ScatterElements", "OneHot", "Pad", "AveragePool", "MaxPool", "ConvTranspose",
}
# fmt: on


def get_elem_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def make_model(graph, opset):
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def make_checker_context(opset):
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = 10, {"": opset}
    return context


@dataclass
class NativeOp:
    """An ONNX-specific operator. `present` holds, per operand, whether it is specified."""

    name: str
    attributes: dict
    results: int
    present: list = field(repr=False)
    dtypes: list = field(repr=False)
    opset: int = field(repr=False)

    def fill_operand_slots(self, names):
        names = iter(names)
        return [next(names) if is_present else "" for is_present in self.present]

    @cached_property
    def session(self):
        input_names = [f"x{index}" for index in range(len(self.dtypes))]
        output_names = [f"y{index}" for index in range(self.results)]
        graph = helper.make_graph(
            [
                helper.make_node(
                    self.name, self.fill_operand_slots(input_names), output_names, **self.attributes
                )
            ],
            "native",
            list(
                map(
                    helper.make_tensor_value_info,
                    input_names,
                    map(get_elem_type, self.dtypes),
                    [None] * 99,
                )
            ),
            [onnx.ValueInfoProto(name=name) for name in output_names],
        )
        onnx.checker.check_node(graph.node[0], make_checker_context(self.opset))
        return open_onnx_session(make_model(graph, self.opset).SerializeToString())

    def compute(self, *arrays):
        if self.name not in ACCEPT_EMPTY and not all(array.size for array in arrays):
            raise ValueError(f"{self.name} may crash on an empty tensor")
        try:
            return self.session.run(None, {f"x{i}": array for i, array in enumerate(arrays)})
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise ValueError from error


class Emitter:
    """Emits one graph. Each `emit_OP` method takes the op's tensors and returns the result
    names."""

    def __init__(self, opset, tensor_names, name_generator):
        self.opset, self.tensor_names, self.name_generator = opset, tensor_names, name_generator
        self.nodes, self.constants = [], []

    def get_stored_value(self, x):
        if x not in self.tensor_names:
            self.tensor_names[x] = self.get_name(x.get_stored_value())
        return self.tensor_names[x]

    def get_name(self, x):
        if isinstance(x, Tensor):
            return self.convert_quantization(
                "DequantizeLinear", self.get_stored_value(x), x.quantization
            )
        if x is None or isinstance(x, str):
            return x or ""
        self.constants.append(
            onnx.numpy_helper.from_array(np.asarray(x), next(self.name_generator))
        )
        return self.constants[-1].name

    def convert_quantization(self, operator, name, quantization):
        if not quantization:
            return name
        scale = np.float32(quantization.scale)
        axis = {"axis": quantization.axis} if scale.ndim else {}
        return self.add_node(
            operator,
            name,
            scale,
            np.full(scale.shape, quantization.zero, quantization.dtype),
            **axis,
        )

    def add_node(self, operator, *operands, results=1, **attributes):
        operands, names = (
            list(map(self.get_name, operands)),
            list(itertools.islice(self.name_generator, results)),
        )
        self.nodes.append(helper.make_node(operator, operands, names, **attributes))
        return names if results > 1 else names[0]

    def emit_nodes(self, outputs):
        for node in sort_nodes(outputs):
            if node.op in NAMES:
                results = self.add_node(NAMES[node.op], *node.operands, **node.attributes)
            else:
                results = getattr(self, f"emit_{node.op}")(*node.operands, **node.attributes)
            for x, name in zip(
                node.results, results if isinstance(results, list) else [results], strict=True
            ):
                self.tensor_names[x] = self.convert_quantization(
                    "QuantizeLinear", name, x.quantization
                )
        return [self.get_stored_value(x) for x in outputs]

    def make_graph(self, inputs, outputs):
        return helper.make_graph(
            self.nodes, next(self.name_generator), inputs, outputs, self.constants
        )

    def emit_quantize(self, x):
        return self.get_name(x)

    emit_dequantize = emit_quantize

    def emit_native(self, *operands, operator):
        operand_names = operator.fill_operand_slots(operands)
        return self.add_node(
            operator.name, *operand_names, results=operator.results, **operator.attributes
        )

    def emit_rsqrt(self, x):
        return self.add_node("Reciprocal", self.add_node("Sqrt", x))

    def emit_square(self, x):
        return self.add_node("Mul", x, x)

    def emit_clip(self, x, low, high):
        return self.add_node(
            "Clip", x, *(None if b is None else x.dtype.type(b) for b in (low, high))
        )

    def emit_cast(self, x, to):
        return self.add_node("Cast", x, to=get_elem_type(to))

    def emit_shape(self, x, to):
        return self.add_node("Shape", x)

    def emit_reshape(self, x, shape):
        is_literal = shape.constant is None and not any(-1 in item for item in shape.values)
        return self.add_node(
            "Reshape", x, shape, allowzero=1 if is_literal and self.opset > 13 else None
        )

    def emit_squeeze(self, x, axis):
        return self.add_node("Squeeze", x, [axis])

    def emit_unsqueeze(self, x, axis):
        return self.add_node("Unsqueeze", x, [axis])

    def emit_slice(self, x, ranges):
        rows = []
        for axis, part in enumerate(ranges):
            step = part.step or 1
            start, stop = (0, 2**63 - 1) if step > 0 else (-1, -(2**63))
            start = start if part.start is None else part.start
            if part != slice(None) or axis == len(ranges) - 1:
                rows.append((start, stop if part.stop is None else part.stop, axis, step))
        return self.add_node("Slice", x, *zip(*rows, strict=True))

    def emit_split(self, x, sizes, axis):
        return self.add_node("Split", x, sizes, axis=axis, results=len(sizes))

    def emit_unstack(self, x, axis, count):
        return [self.add_node("Gather", x, index, axis=axis) for index in range(count)]

    def emit_stack(self, *parts, axis):
        return self.add_node(
            "Concat", *(self.emit_unsqueeze(part, axis) for part in parts), axis=axis
        )

    def emit_pad(self, x, pads, mode="constant", value=0):
        fill = x.dtype.type(value) if value else None
        return self.add_node("Pad", x, np.transpose(pads).ravel(), fill, mode=mode)

    def emit_depth_to_space(self, x, block, channels_first):
        return self.add_node("DepthToSpace", x, blocksize=block)

    def emit_space_to_depth(self, x, block, channels_first):
        return self.add_node("SpaceToDepth", x, blocksize=block)

    def emit_reduce(self, x, reduction, axes, keep_dims):
        if reduction in ("any", "all"):
            numbers = self.emit_cast(x, np.int32)
            return self.emit_cast(
                self.emit_reduce(numbers, {"any": "max", "all": "min"}[reduction], axes, keep_dims),
                bool,
            )
        if reduction == "sum" or self.opset >= 18:
            return self.add_node(f"Reduce{reduction.title()}", x, axes, keepdims=int(keep_dims))
        return self.add_node(f"Reduce{reduction.title()}", x, axes=axes, keepdims=int(keep_dims))

    def emit_find_nonzero(self, x):
        return self.add_node("Transpose", self.add_node("NonZero", x), perm=[1, 0])

    def emit_arg_max(self, x, axis, to):
        return self.add_node("ArgMax", x, axis=axis, keepdims=0)

    def emit_cumsum(self, x, axis):
        return self.add_node("CumSum", x, axis)

    def emit_matmul(self, a, b, flip_a=False, flip_b=False):
        def transpose_if(x, flip):
            perm = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
            return self.add_node("Transpose", x, perm=perm) if flip else x

        if (flip_a or flip_b) and a.rank == b.rank == 2:
            return self.add_node("Gemm", a, b, transA=int(flip_a), transB=int(flip_b))
        return self.add_node("MatMul", transpose_if(a, flip_a), transpose_if(b, flip_b))

    def emit_dense(self, x, weights, *bias):
        if x.rank == 2:
            return self.add_node("Gemm", x, weights, *bias, transB=1)
        product = self.add_node("MatMul", x, weights.permute_constant([1, 0]))
        return self.add_node("Add", product, *bias) if bias else product

    def emit_window_op(self, operator, *operands, pads, **attributes):
        if pads == "same":
            return self.add_node(operator, *operands, auto_pad="SAME_UPPER", **attributes)
        return self.add_node(
            operator, *operands, pads=np.transpose(pads).ravel().tolist(), **attributes
        )

    def emit_conv(self, x, filters, *bias, groups, channels_first, **attributes):
        filters = filters.permute_constant([0, x.rank - 1, *range(1, x.rank - 1)])
        return self.emit_window_op("Conv", x, filters, *bias, group=groups, **attributes)

    def emit_pool(self, x, reduction, window, channels_first, **attributes):
        operator = {"max": "MaxPool", "mean": "AveragePool"}[reduction]
        return self.emit_window_op(operator, x, kernel_shape=window, **attributes)

    def emit_subgraph(self, body, names):
        inner = Emitter(self.opset, dict(zip(body.inputs, names, strict=True)), self.name_generator)
        return inner, [inner.add_node("Identity", name) for name in inner.emit_nodes(body.outputs)]

    def emit_branch(self, condition, *operands, then, otherwise):
        graphs = {}
        for key, body in (("then_branch", then), ("else_branch", otherwise)):
            inner, names = self.emit_subgraph(body, list(map(self.get_name, operands)))
            graphs[key] = inner.make_graph([], list(map(make_value_info, names, body.outputs)))
        return self.add_node("If", condition, results=len(then.outputs), **graphs)

    def emit_loop(self, count, x, other, body, collects):
        index, condition, carried = itertools.islice(self.name_generator, 3)
        inner, (result,) = self.emit_subgraph(body, [index, carried, self.get_name(other)])
        flags = [
            helper.make_tensor_value_info(name, get_elem_type(bool), [])
            for name in (condition, inner.add_node("Identity", condition))
        ]
        outputs = [
            make_value_info(result, x),
            *([make_value_info(inner.add_node("Identity", result), x)] if collects else []),
        ]
        graph = inner.make_graph(
            [make_value_info(index, count), flags[0], make_value_info(carried, x)],
            [flags[1], *outputs],
        )
        return self.add_node("Loop", count, np.True_, x, body=graph, results=len(outputs))


def make_value_info(name, x, shape=None):
    return helper.make_tensor_value_info(
        name, get_elem_type(x.stored_dtype), shape or [None] * x.rank
    )


def is_op_supported(name):
    return name in NAMES or hasattr(Emitter, f"emit_{name}")


def write_model(graph, directory):
    name_generator = (f"v{index}" for index in itertools.count())
    emitter = Emitter(graph.opset, {x: name for name, x in graph.inputs.items()}, name_generator)
    renamed = dict(zip(emitter.emit_nodes(graph.outputs.values()), graph.outputs, strict=True))
    main_graph = emitter.make_graph(
        [make_value_info(name, x, graph.symbols[name]) for name, x in graph.inputs.items()],
        [make_value_info(name, x) for name, x in graph.outputs.items()],
    )
    rename_tensors(main_graph, renamed)
    onnx.save(make_model(main_graph, graph.opset), path := directory / "source.onnx")
    return path


def rename_tensors(graph, names):
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            rename_tensors(attribute.g, names)
