"""TensorFlow functions that the other formats lack or express very differently."""

import numpy as np
from tf.graphs import tf

from ..emit.to_tensorflow import NativeOp, resolve_function
from ..generator import register_step
from ..graph import Tensor, op, require
from .layers import draw_boxes, surround_layer

TF = ("tf",)


def call_tf(path, *arguments, **keywords):
    """Adds a node for `tf.<path>(...)`. Arguments may be tensors of the graph."""
    all_arguments = {**dict(enumerate(arguments)), **keywords}
    tensors = {key: x for key, x in all_arguments.items() if isinstance(x, Tensor)}

    def run_function(*operands):
        bound = all_arguments | dict(zip(tensors, operands, strict=True))
        positional = [bound.pop(index) for index in range(len(arguments))]
        return resolve_function(path)(*positional, **bound)

    printed_arguments = {
        key: x
        for key, x in all_arguments.items()
        if key not in tensors and getattr(x, "size", 0) < 9
    }
    return op.native(
        *tensors.values(), operator=NativeOp(f"{path} {printed_arguments}", run_function)
    )


def to_bounded_int(m, x, limit):
    return op.floor_mod(op.cast(x * 8, to=np.int32), limit)


@register_step(formats=TF, weight=3)
def add_unary(m, x):
    if m.draw_bool(0.25):
        return call_tf(m.choose(["acos", "asin", "atanh", "tan", "math.log1p"]), op.tanh(x) * 0.5)
    if m.draw_bool(0.05):
        return call_tf("acosh", op.abs(x) + 2)
    # fmt: off
    return call_tf(m.choose([
        "asinh", "atan", "cosh", "sinh", "math.erfc", "math.expm1", "math.is_inf", "math.is_nan",
        "math.is_finite", "nn.softsign", "nn.selu", "nn.gelu", "nn.silu", "nn.l2_loss",
        "nn.log_softmax", "nn.l2_normalize", "stop_gradient", "ones_like", "zeros_like",
    ]), x)
    # fmt: on


@register_step(formats=TF, weight=2)
def add_binary(m, x):
    names = ["atan2", "not_equal", "squared_difference", "divide_no_nan", "multiply_no_nan"]
    names += ["xdivy", "xlogy", "xlog1py", "floordiv", "floormod"]
    other = m.choose([m.choose_similar(x), m.draw_operand(x), op.abs(m.choose_similar(x)) + 1])
    return call_tf(f"math.{m.choose(names)}", x, other)


@register_step(formats=TF, weight=2)
def add_integer_op(m, x):
    x = op.cast(x * 8, to=m.choose([np.int32, np.int64]))
    if m.draw_bool(0.1):
        return call_tf("bitwise.invert", x)
    if m.draw_bool():
        name = m.choose(["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"])
        return call_tf(f"bitwise.{name}", x, m.choose([0, 1, 3]))
    name = m.choose(["Div", "Mod", "FloorDiv", "TruncateDiv", "TruncateMod"])
    return call_tf(f"raw_ops.{name}", x=x, y=x.dtype.type(m.choose([1, 2, 3, -3])))


@register_step(formats=TF, weight=2)
def add_axis_op(m, x):
    axis, first, second = m.choose_axis(x), m.draw_bool(), m.draw_bool()
    return m.choose(
        [
            lambda: call_tf("argmin", x, axis),
            lambda: call_tf("math.top_k", x, m.choose([1, 2])),
            lambda: call_tf("cumsum", x, axis, first, second),
            lambda: call_tf("math.reduce_euclidean_norm", x, [axis], first),
            lambda: call_tf("reduce_logsumexp", x, [axis], first),
            lambda: call_tf("nn.moments", x, [axis], keepdims=first),
            lambda: call_tf("where", op.greater(x, 0)),
            lambda: call_tf("raw_ops.Bucketize", input=x, boundaries=[-1.0, 0.0, 0.5]),
            lambda: call_tf(
                "searchsorted",
                np.float32([-1, 0, 0, 1]),
                flatten_tensor(m, x),
                m.choose(["left", "right"]),
            ),
            lambda: call_tf(
                "math.bincount",
                to_bounded_int(m, flatten_tensor(m, x), 4),
                minlength=4,
                maxlength=4,
            ),
            lambda: call_tf("unique", to_bounded_int(m, flatten_tensor(m, x), 4)),
        ]
    )()


def flatten_tensor(m, x):
    return op.reshape(x, m.make_indices([-1]))


@register_step("fi", TF, weight=3)
def add_data_movement(m, x):
    axis = m.choose_axis(x)
    index = [
        m.choose([slice(None), slice(1, None), slice(None, None, -1), 0, -1, None]) for _ in x.shape
    ]
    index[m.choose_axis(x) : m.choose_axis(x)] = [...] if m.draw_bool(0.3) else []
    return m.choose(
        [
            lambda: call_tf("reverse", x, m.choose_subset(range(x.rank))),
            lambda: call_tf("roll", x, m.choose([1, -1, 5]), axis),
            lambda: call_tf("repeat", x, 2, axis),
            lambda: call_tf(
                "slice",
                x,
                [m.choose([0, 1]) for _ in x.shape],
                [m.choose([-1, 1]) for _ in x.shape],
            ),
            lambda: op.native(x, operator=NativeOp(str(index), lambda y: y[tuple(index)])),
            lambda: op.native(x, operator=NativeOp(str(index), lambda y: y[tuple(index)])),
            lambda: call_tf("linalg.band_part", x, m.choose([-1, 0, 1]), m.choose([-1, 0, 1])),
            lambda: call_tf(m.choose(["linalg.diag", "linalg.diag_part"]), x),
            lambda: x * op.cast(call_tf(m.choose(["size", "rank"]), x), to=x.dtype.type),
            lambda: x + call_tf("fill", op.shape(x, to=np.int32), x.dtype.type(m.choose([0, 2]))),
        ]
    )()


@register_step(formats=TF, weight=2)
def add_indexing(m, x):
    require(x.rank > 1 and (rows := x.shape[0]))
    ids = np.int32([m.choose(range(rows)) for _ in range(rows)])
    distinct = np.int32(m.shuffle(range(rows)))[:, None]
    reduction = m.choose(["sum", "max", "min", "prod"])
    return m.choose(
        [
            lambda: call_tf("one_hot", to_bounded_int(m, x, 4) - 1, 3, axis=m.choose([-1, 0, 1])),
            lambda: call_tf("gather", x, ids[:, None] % (x.shape[1] or 1), batch_dims=1),
            lambda: call_tf("scatter_nd", ids[:, None], x, op.shape(x, to=np.int32)),
            lambda: call_tf(
                f"tensor_scatter_nd_{m.choose(['add', 'sub', 'max'])}", x, ids[:, None], op.cos(x)
            ),
            lambda: call_tf("tensor_scatter_nd_update", x, distinct, op.cos(x)),
            lambda: call_tf(f"math.unsorted_segment_{reduction}", x, ids, rows),
            lambda: call_tf(f"math.segment_{reduction}", x, np.sort(ids)),
            lambda: call_tf("reverse_sequence", x, ids % 3, seq_axis=1),
            lambda: call_tf(
                "einsum",
                m.choose(["a...b,a...b->ab", "...ab,...cb->...ca"]),
                x,
                m.choose_similar(x),
            ),
        ]
    )()


@register_step(formats=TF, weight=3)
def add_image_op(m, x):
    require(x.rank == 4 and (channels := x.shape[3]))
    size = m.make_shape([m.choose([item * 2, 3, 5, 23]) for item in m.get_dims(x)[1:3]])
    corners = m.choose([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    parameters = [m.draw_array(channels, low=0.5) for _ in range(4)]
    padding, stride = m.choose(["SAME", "VALID"]), m.choose([1, 2])

    def build_conv_transpose(m, y):
        batch, height, width, _ = m.get_dims(y)
        extra = max(3 - stride, 0) * (padding == "VALID")
        shape = m.make_shape([batch, height * stride + extra, width * stride + extra, 2])
        return call_tf(
            "nn.conv2d_transpose", y, m.draw_array(3, 3, 2, channels), shape, stride, padding
        )

    def build_batch_norm(y):
        return tf.compat.v1.nn.fused_batch_norm(y, *parameters, is_training=False)[0]

    return m.choose(
        [
            lambda: call_tf("raw_ops.ResizeBilinear", images=x, size=size, **corners),
            lambda: call_tf("raw_ops.ResizeNearestNeighbor", images=x, size=size, **corners),
            lambda: surround_layer(m, x, build_conv_transpose),
            lambda: op.native(x, operator=NativeOp("fused_batch_norm", build_batch_norm)),
            lambda: call_tf("nn.local_response_normalization", x, 1, 1.0, 0.5),
            lambda: call_tf("nn.atrous_conv2d", x, m.draw_array(2, 3, channels, 2), 2, padding),
            lambda: call_tf("space_to_batch", x, [2, 2], [[0, m.choose([0, 1])], [1, 1]]),
            lambda: call_tf("batch_to_space", x, [2, 1], [[0, 1], [0, 0]]),
            lambda: call_tf(
                "image.extract_patches", x, [1, 2, 2, 1], [1, stride, 1, 1], [1] * 4, padding
            ),
            lambda: call_tf("image.crop_and_resize", x, draw_boxes(m, 2) * 1.1, [0, 0], [2, 3]),
        ]
    )()


@register_step(formats=TF)
def add_fake_quantize(m, x):
    low, high, narrow = (
        m.choose([0, m.random.uniform(-2, 0)]),
        m.random.uniform(1, 6),
        m.draw_bool(),
    )
    return call_tf("quantization.fake_quant_with_min_max_args", x, low, high, 8, narrow)


@register_step(formats=TF, weight=2)
def add_rare_op(m, x):
    shape, vector = op.shape(x, to=np.int32), flatten_tensor(m, x)
    order = np.int32(m.shuffle(range(4)))
    return m.choose(
        [
            lambda: call_tf("raw_ops.ZerosLike", x=x) + m.choose_similar(x),
            lambda: call_tf("raw_ops.ApproximateEqual", x=x, y=m.choose_similar(x), tolerance=0.3),
            lambda: call_tf("raw_ops.Rank", input=x),
            lambda: call_tf("raw_ops.PlaceholderWithDefault", input=x, shape=x.shape),
            lambda: call_tf("raw_ops.BroadcastArgs", s0=shape, s1=np.int32([2] + [1] * x.rank)),
            lambda: call_tf(
                "raw_ops.LinSpace", start=-1.0, stop=2.0, num=m.get_dim(x, m.choose_axis(x))
            ),
            lambda: call_tf("math.invert_permutation", call_tf("math.top_k", vector[:4], 4)[1]),
            lambda: (
                call_tf("raw_ops.ListDiff", x=m.make_indices(order), y=np.int32([1, 2]))[0]
                + to_bounded_int(m, vector[:2], 3)
            ),
            lambda: call_tf(
                "raw_ops.SparseToDense",
                sparse_indices=np.sort(order[:2]),
                output_shape=[4],
                sparse_values=vector[:2],
                default_value=0.5,
            ),
            lambda: call_tf("linalg.set_diag", x, op.cos(call_tf("linalg.diag_part", x))),
            lambda: call_tf(
                "quantization.quantize_and_dequantize_v2",
                x,
                *m.draw_array(2, low=1, high=3) * np.float32([-1, 1]),
                range_given=True,
            ),
            lambda: op.native(
                vector[:4], operator=NativeOp("spectrum", lambda y: tf.abs(tf.signal.rfft(y, [4])))
            ),
            lambda: call_tf(
                "image.non_max_suppression", draw_boxes(m, 4), vector[:4] + m.draw_array(4), 3, 0.2
            ),
        ]
    )()


@register_step(formats=TF)
def add_conv_gradient(m, x):
    """Adds the input gradient of a convolution."""
    require(x.rank in (4, 5) and x.shape[-1])
    sizes, padding = m.get_dims(x), m.choose(["SAME", "VALID"])
    sizes[1:-1] = [size * 2 for size in sizes[1:-1]]
    if x.rank == 5:
        return call_tf(
            "nn.conv3d_transpose",
            x,
            m.draw_array(2, 2, 2, 1, x.shape[-1]),
            m.make_shape([*sizes[:-1], 1]),
            2,
            padding,
        )
    filters = m.draw_array(2, 2, x.shape[-1], 1)
    return call_tf(
        "nn.depthwise_conv2d_backprop_input", m.make_shape(sizes), filters, x, [1, 2, 2, 1], padding
    )
