"""Writes a random graph as a TFLite file."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_files import SAME, VALID, File, Spec, Subgraph, get_tensor_type, make_ints, make_options

from ..graph import Body, Node, Tensor, make_constant, op, sort_nodes

# fmt: off
NAMES = {
    "sigmoid": "LOGISTIC", "min": "MINIMUM", "max": "MAXIMUM", "where": "SELECT_V2",
    "expand": "BROADCAST_TO", "find_nonzero": "WHERE",
    **{name: name.upper() for name in [
        "neg", "abs", "relu", "floor", "ceil", "round", "sign", "sqrt", "rsqrt", "square", "exp",
        "log", "sin", "cos", "tanh", "elu", "prelu", "hard_swish", "pow", "less", "less_equal",
        "greater", "greater_equal", "equal", "logical_not", "logical_and", "logical_or", "add_n",
        "floor_mod", "reshape", "gather_nd", "tile", "range", "quantize", "dequantize",
    ]},
}
REDUCTIONS = {"sum": "SUM", "mean": "MEAN"}
CLIPS = {(0, None): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1", (0, 1): "RELU_0_TO_1"}
# fmt: on


def make_spec(x):
    sizes = zip(x.values[0].shape, x.shape, strict=True)
    spec = Spec(tuple(-1 if fixed is None else size for size, fixed in sizes), x.stored_dtype)
    spec.data = None if x.constant is None else x.get_stored_value()
    if quantization := x.quantization:
        spec.scale, spec.zero, spec.axis = quantization.scale, quantization.zero, quantization.axis
    return spec


def make_fused_options(kind, activation, **fields):
    code = getattr(schema.ActivationFunctionType, activation or "NONE")
    return make_options(kind, fusedActivationFunction=code, **fields)


def get_window_fields(strides, pads):
    return {
        "strideH": strides[0],
        "strideW": strides[1],
        "padding": SAME if pads == "same" else VALID,
    }


class Emitter:
    """Emits one subgraph. Each `emit_OP` method returns the operator, its operands and options."""

    def __init__(self, subgraph, body):
        self.subgraph = subgraph
        self.tensor_indices = {x: subgraph.add_input(make_spec(x)) for x in body.inputs}
        self.emit_nodes(body.outputs)
        for tensor, x in ((subgraph.table.tensors[i], x) for x, i in self.tensor_indices.items()):
            tensor.shape = list(x.values[0].shape)
        subgraph.set_outputs(*map(self.get_index, body.outputs))

    def get_index(self, x):
        if not isinstance(x, Tensor):
            return x
        if x not in self.tensor_indices:
            self.tensor_indices[x] = self.subgraph.add_tensor(make_spec(x))
        return self.tensor_indices[x]

    def emit_nodes(self, outputs):
        for node in sort_nodes(outputs):
            if node.results[0] in self.tensor_indices:
                continue
            name, operands, table = NAMES.get(node.op), node.operands, None
            if not name:
                name, operands, table = getattr(self, f"emit_{node.op}")(
                    *operands, **node.attributes
                )
            results = [x.make_parameter() for x in operands] if name == "WHILE" else node.results
            specs = list(map(make_spec, results))
            output_indices = self.subgraph.add_op(
                name, list(map(self.get_index, operands)), specs, table
            )
            self.tensor_indices.update(zip(node.results, output_indices, strict=False))

    def emit_subgraph(self, body):
        return Emitter(Subgraph(self.subgraph.file), body).subgraph.index

    def emit_add(self, *operands, activation=None):
        return "ADD", operands, make_fused_options("Add", activation)

    def emit_sub(self, *operands, activation=None):
        return "SUB", operands, make_fused_options("Sub", activation)

    def emit_mul(self, *operands, activation=None):
        return "MUL", operands, make_fused_options("Mul", activation)

    def emit_div(self, *operands, activation=None):
        return "DIV", operands, make_fused_options("Div", activation)

    def emit_leaky_relu(self, x, alpha):
        return "LEAKY_RELU", [x], make_options("LeakyRelu", alpha=alpha)

    def emit_clip(self, x, low, high):
        if (low, high) in CLIPS and x.dtype.kind == "f":
            return CLIPS[low, high], [x], None
        if high is None:
            return "MAXIMUM", [x, x.dtype.type(low)], None
        lower_clamped = x
        if low is not None:
            # Built directly, because the generator could reject the intermediate value.
            lower_clamped = x.make_parameter()
            lower_clamped.node = Node("max", (x, make_constant(low, x.dtype)), {}, [lower_clamped])
            self.emit_nodes([lower_clamped])
        return "MINIMUM", [lower_clamped, x.dtype.type(high)], None

    def emit_cast(self, x, to):
        return "DEQUANTIZE" if x.dtype == np.float16 else "CAST", [x], None

    def emit_shape(self, x, to):
        return "SHAPE", [x], make_options("Shape", outType=get_tensor_type(to))

    def emit_transpose(self, x, perm):
        return "TRANSPOSE", [x, make_ints(*perm)], None

    def emit_squeeze(self, x, axis):
        return "SQUEEZE", [x], make_options("Squeeze", squeezeDims=[axis])

    def emit_unsqueeze(self, x, axis):
        return "EXPAND_DIMS", [x, np.int32(axis)], None

    def emit_slice(self, x, ranges):
        ranges = [*ranges, *[slice(None)] * (x.rank - len(ranges))]
        starts, stops, steps = zip(*((r.start, r.stop, r.step or 1) for r in ranges), strict=True)
        begin, end = (sum((b is None) << i for i, b in enumerate(bs)) for bs in (starts, stops))
        bounds = [make_ints(*(bound or 0 for bound in item)) for item in (starts, stops, steps)]
        return (
            "STRIDED_SLICE",
            [x, *bounds],
            make_options("StridedSlice", beginMask=begin, endMask=end),
        )

    def emit_slice_between(self, x, starts, ends):
        return (
            "STRIDED_SLICE",
            [x, starts, ends, make_ints(*[1] * x.rank)],
            make_options("StridedSlice"),
        )

    def emit_split(self, x, sizes, axis):
        if len(set(sizes)) == 1:
            return "SPLIT", [np.int32(axis), x], make_options("Split", numSplits=len(sizes))
        return (
            "SPLIT_V",
            [x, make_ints(*sizes), np.int32(axis)],
            make_options("SplitV", numSplits=len(sizes)),
        )

    def emit_unstack(self, x, axis, count):
        return "UNPACK", [x], make_options("Unpack", num=count, axis=axis)

    def emit_concat(self, *parts, axis):
        return "CONCATENATION", parts, make_options("Concatenation", axis=axis)

    def emit_stack(self, *parts, axis):
        return "PACK", parts, make_options("Pack", valuesCount=len(parts), axis=axis)

    def emit_gather(self, x, indices, axis):
        return "GATHER", [x, indices], make_options("Gather", axis=axis)

    def emit_pad(self, x, pads, mode="constant", value=0):
        operands = [x, np.int32(pads)]
        if mode != "constant":
            return "MIRROR_PAD", operands, make_options("MirrorPad", mode=int(mode == "symmetric"))
        return (
            ("PADV2", [*operands, x.dtype.type(value)], None) if value else ("PAD", operands, None)
        )

    def emit_depth_to_space(self, x, block, channels_first):
        return "DEPTH_TO_SPACE", [x], make_options("DepthToSpace", blockSize=block)

    def emit_space_to_depth(self, x, block, channels_first):
        return "SPACE_TO_DEPTH", [x], make_options("SpaceToDepth", blockSize=block)

    def emit_reduce(self, x, reduction, axes, keep_dims):
        name = REDUCTIONS.get(reduction, f"REDUCE_{reduction.upper()}")
        return name, [x, make_ints(*axes)], make_options("Reducer", keepDims=keep_dims)

    def emit_arg_max(self, x, axis, to):
        return (
            "ARG_MAX",
            [x, np.int32(axis)],
            make_options("ArgMax", outputType=get_tensor_type(to)),
        )

    def emit_cumsum(self, x, axis):
        return "CUMSUM", [x, np.int32(axis)], make_options("Cumsum")

    def emit_softmax(self, x, axis):
        return "SOFTMAX", [x], make_options("Softmax", beta=1.0)

    def emit_matmul(self, a, b, flip_a=False, flip_b=False):
        return "BATCH_MATMUL", [a, b], make_options("BatchMatMul", adjX=flip_a, adjY=flip_b)

    def emit_dense(self, x, weights, bias=None, activation=None):
        table = make_fused_options("FullyConnected", activation, keepNumDims=x.rank != 2)
        return "FULLY_CONNECTED", [x, weights, bias], table

    def emit_conv(self, x, filters, bias, groups, strides, dilations, pads, activation=None, **_):
        fields = get_window_fields(strides, pads)
        fields |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
        if groups == 1 or filters.shape[-1] > 1:
            return "CONV_2D", [x, filters, bias], make_fused_options("Conv2D", activation, **fields)
        fields["depthMultiplier"] = filters.shape[0] // groups
        operands = [x, filters.permute_constant([3, 1, 2, 0]), bias]
        return (
            "DEPTHWISE_CONV_2D",
            operands,
            make_fused_options("DepthwiseConv2D", activation, **fields),
        )

    def emit_pool(self, x, reduction, window, strides, pads, activation=None, **_):
        fields = {
            "filterHeight": window[0],
            "filterWidth": window[1],
            **get_window_fields(strides, pads),
        }
        name = {"max": "MAX_POOL_2D", "mean": "AVERAGE_POOL_2D"}[reduction]
        return name, [x], make_fused_options("Pool2D", activation, **fields)

    def emit_branch(self, *operands, then, otherwise):
        first, second = self.emit_subgraph(then), self.emit_subgraph(otherwise)
        return "IF", operands, make_options("If", thenSubgraphIndex=first, elseSubgraphIndex=second)

    def emit_loop(self, count, x, other, body, collects):
        index, carried, invariant = body.inputs
        limit = count.make_parameter()
        state = [carried, index, invariant, limit]
        condition = self.emit_subgraph(Body(state, [op.less(index, limit)]))
        step = self.emit_subgraph(Body(state, [*body.outputs, index + 1, invariant, limit]))
        table = make_options("While", condSubgraphIndex=condition, bodySubgraphIndex=step)
        return "WHILE", [x, make_constant(0, index.dtype), other, count], table


def is_op_supported(name):
    return name in NAMES or hasattr(Emitter, f"emit_{name}")


def write_model(graph, directory):
    file = File()
    emitter = Emitter(file.main, Body(list(graph.inputs.values()), list(graph.outputs.values())))
    for name, x in {**graph.inputs, **graph.outputs}.items():
        file.main.table.tensors[emitter.tensor_indices[x]].name = name
    return file.save(directory)
