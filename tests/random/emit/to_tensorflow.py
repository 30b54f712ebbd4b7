"""Writes a random graph as a frozen GraphDef."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from tf.graphs import create_session, tf

from ..graph import sort_nodes

# fmt: off
NAMES = {
    "neg": "negative", "sub": "subtract", "mul": "multiply", "div": "realdiv", "min": "minimum",
    "max": "maximum", "floor_mod": "math.floormod", "unsqueeze": "expand_dims",
    "expand": "broadcast_to", "scatter_nd": "tensor_scatter_nd_update", "find_nonzero": "where",
    **{name: f"nn.{name}" for name in ["relu", "elu", "leaky_relu", "softmax"]},
    **{name: f"math.{name}" for name in ["ceil", "reciprocal", "rsqrt", "log", "erf", "softplus"]},
    **{name: name for name in [
        "identity", "abs", "floor", "round", "sign", "sqrt", "square", "exp", "sin", "cos", "tanh",
        "sigmoid", "add", "pow", "less", "less_equal", "greater", "greater_equal", "equal", "where",
        "logical_not", "logical_and", "logical_or", "transpose", "reshape", "squeeze",
        "gather", "gather_nd", "tile", "range", "cumsum",
    ]},
}
# fmt: on


@dataclass
class NativeOp:
    """A TensorFlow function, which both runs eagerly and builds graphs."""

    name: str
    function: Callable = field(repr=False)

    def compute(self, *arrays):
        if not all(array.size for array in arrays):
            raise ValueError("some kernels crash on empty tensors")
        try:
            results = self.function(*map(tf.constant, arrays))
        except (tf.errors.OpError, TypeError) as error:
            raise ValueError from error
        return [np.asarray(item) for item in tf.nest.flatten(results)]


def build_clip(x, low, high):
    if (low, high) == (0, 6) and x.dtype.is_floating:
        return tf.nn.relu6(x)
    if None in (low, high):
        return tf.minimum(x, high) if low is None else tf.maximum(x, low)
    return tf.raw_ops.ClipByValue(t=x, clip_value_min=low, clip_value_max=high)


def get_padding_mode(pads):
    return "SAME" if pads == "same" else "VALID"


def build_conv(x, filters, *bias, groups, strides, dilations, pads, channels_first):
    rank, weights = len(filters.shape), tf.get_static_value(filters)
    weights = weights.transpose(*range(1, rank), 0)
    if groups > 1 and weights.shape[-2] == 1 and rank == 4:
        weights = weights.reshape(*weights.shape[:2], groups, -1)
        y = tf.nn.depthwise_conv2d(
            x, weights, [1, *strides, 1], get_padding_mode(pads), dilations=dilations
        )
    else:
        y = tf.nn.convolution(x, weights, strides, get_padding_mode(pads), dilations=dilations)
    return tf.nn.bias_add(y, *bias) if bias else y


def build_pool(x, reduction, window, strides, pads, channels_first):
    return (tf.nn.max_pool if reduction == "max" else tf.nn.avg_pool)(
        x, window, strides, get_padding_mode(pads)
    )


def build_dense(x, weights, *bias):
    y = (
        tf.matmul(x, weights, transpose_b=True)
        if len(x.shape) > 1
        else tf.linalg.matvec(weights, x)
    )
    return y + bias[0] if bias else y


def build_branch(condition, *operands, then, otherwise):
    return tf.cond(
        condition, lambda: call_body(then, *operands), lambda: call_body(otherwise, *operands)
    )


def build_loop(count, x, other, body, collects):
    def run_iteration(index, carried, collected):
        result = tf.ensure_shape(call_body(body, index, carried, other)[0], x.shape)
        return index + 1, result, collected.write(index, result) if collects else collected

    collected = tf.TensorArray(x.dtype, count) if collects else 0
    _, last, collected = tf.while_loop(
        lambda index, *_: index < count, run_iteration, (0, x, collected)
    )
    return [last, collected.stack()] if collects else last


OPS = {
    "clip": build_clip,
    "conv": build_conv,
    "pool": build_pool,
    "dense": build_dense,
    "branch": build_branch,
    "loop": build_loop,
    "native": lambda *operands, operator: operator.function(*operands),
    "unstack": lambda x, axis, count: tf.unstack(x, count, axis),
    "add_n": lambda *terms: tf.add_n(terms),
    "cast": lambda x, to: tf.cast(x, to),
    "shape": lambda x, to: tf.raw_ops.Shape(input=x, out_type=to),
    "slice": lambda x, ranges: x[ranges],
    "slice_between": lambda x, starts, ends: tf.strided_slice(x, starts, ends),
    "split": lambda x, sizes, axis: tf.split(x, sizes if len(set(sizes)) > 1 else len(sizes), axis),
    "concat": lambda *parts, axis: tf.concat(parts, axis),
    "stack": lambda *parts, axis: tf.stack(parts, axis),
    "pad": lambda x, pads, mode="constant", value=0: tf.pad(x, pads, mode, value),
    "depth_to_space": lambda x, block, channels_first: tf.nn.depth_to_space(x, block),
    "space_to_depth": lambda x, block, channels_first: tf.nn.space_to_depth(x, block),
    "reduce": lambda x, reduction, axes, keep_dims: getattr(tf, f"reduce_{reduction}")(
        x, axes, keep_dims
    ),
    "arg_max": lambda x, axis, to: tf.argmax(x, axis, to),
    "matmul": lambda a, b, flip_a=False, flip_b=False: tf.matmul(a, b, flip_a, flip_b),
}


def resolve_function(path):
    function = tf
    for name in path.split("."):
        function = getattr(function, name)
    return function


def translate_nodes(outputs, tensors):
    def get_value(x):
        if x not in tensors:
            tensors[x] = tf.constant(x.constant)
        return tensors[x]

    for node in sort_nodes(outputs):
        build = OPS.get(node.op) or resolve_function(NAMES[node.op])
        results = build(*map(get_value, node.operands), **node.attributes)
        for x, result in zip(node.results, tf.nest.flatten(results), strict=True):
            result.set_shape([None] * x.rank)
            tensors[x] = result
    return list(map(get_value, outputs))


def call_body(body, *operands):
    return translate_nodes(body.outputs, dict(zip(body.inputs, operands, strict=True)))


def is_op_supported(name):
    return name in NAMES or name in OPS


@contextmanager
def select_control_flow(has_frames):
    if has_frames:
        tf.compat.v1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf.compat.v1.enable_control_flow_v2()


def write_model(graph, directory):
    with select_control_flow(graph.has_frames), tf.Graph().as_default() as tf_graph:
        tensors = {
            x: tf.compat.v1.placeholder(x.dtype, x.shape, name) for name, x in graph.inputs.items()
        }
        for name, y in zip(
            graph.outputs, translate_nodes(graph.outputs.values(), tensors), strict=True
        ):
            tf.identity(y, name)
    (path := directory / "source.pb").write_bytes(tf_graph.as_graph_def().SerializeToString())
    return path


def load_runner(path, outputs):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
    tf_session, fetches = create_session(graph), {name: f"{name}:0" for name in outputs}
    return lambda feed: tf_session.run(fetches, {f"{name}:0": x for name, x in feed.items()})
