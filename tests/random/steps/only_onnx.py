"""ONNX operators and attributes that the other formats lack."""

import numpy as np

from ..generator import register_step
from ..graph import make_constant, op, require
from .layers import draw_boxes, surround_layer

ONNX = ("onnx",)


def draw_indices(m, shape, size):
    return make_constant(
        np.floor(m.draw_array(*shape, low=m.choose([0, -size]), high=size)), np.int64
    )


@register_step(formats=ONNX, weight=2)
def add_unary(m, x):
    name, attributes = m.choose(
        [
            *((name, {}) for name in ["Softsign", "Selu", "Celu", "Mish", "HardSwish", "Atan"]),
            *((name, {}) for name in ["Sinh", "Cosh", "Asinh", "ThresholdedRelu", "Dropout"]),
            ("HardSigmoid", {"alpha": m.choose([0.2, 1 / 6])}),
            ("Elu", {"alpha": 0.5}),
            ("Shrink", {"bias": 0.25}),
            ("Gelu", {"approximate": m.choose(["none", "tanh"])}),
            ("LogSoftmax", {"axis": m.choose_axis(x)}),
            ("Hardmax", {"axis": m.choose_axis(x)}),
            ("Flatten", {"axis": m.choose(range(-x.rank, x.rank + 1))}),
            ("LpNormalization", {"axis": m.choose_axis(x), "p": m.choose([1, 2])}),
        ]
    )
    if m.draw_bool(0.1):
        require((y := m.add_onnx_op("PRelu", x, m.draw_operand(x))).shape == x.shape)
        return y
    return m.add_onnx_op(name, x, **attributes)


@register_step("fi", ONNX)
def add_integer_op(m, x):
    dtype = m.choose([np.int32, np.int64, np.uint8, np.int8, np.uint32, np.int16])
    values = op.cast(op.cast(op.abs(x * 4) if m.draw_bool() else x * 4, to=np.int32), to=dtype)
    name, attributes = m.choose(
        [
            *(
                (name, {})
                for name in ["Div", "Add", "Mul", "Max", "Pow", "BitwiseAnd", "BitwiseXor"]
            ),
            ("Mod", {"fmod": m.choose([0, 1])}),
            ("BitShift", {"direction": m.choose(["LEFT", "RIGHT"])}),
        ]
    )
    # The fourth power must fit int32, whose overflow the runtimes treat differently.
    require(name != "Pow" or all(np.abs(value).max(initial=0) < 200 for value in values.values))
    other = np.array(m.choose([1, 2, 3, 4] + [-2, -3] * (name in ("Div", "Mod")))).astype(dtype)
    return op.cast(
        m.add_onnx_op(name, values, other, **attributes), to=m.choose([np.int32, np.int64])
    )


@register_step(formats=ONNX)
def add_reduction(m, x):
    name = "Reduce" + m.choose(["L1", "L2", "LogSumExp", "SumSquare"])
    axes, keep = m.choose_subset(range(x.rank)), m.choose([0, 1])
    if m.opset < 18:
        return m.add_onnx_op(name, x, axes=axes, keepdims=keep)
    if m.draw_bool(0.2):
        return m.add_onnx_op("ReduceSum", x, np.int64([]), noop_with_empty_axes=m.choose([0, 1]))
    return m.add_onnx_op(name, x, axes, keepdims=keep)


@register_step(formats=ONNX)
def add_axis_op(m, x):
    axis, first, second = m.choose_axis(x), m.choose([0, 1]), m.choose([0, 1])
    return m.choose(
        [
            lambda: m.add_onnx_op("ArgMin", x, axis=axis, keepdims=first, select_last_index=second),
            lambda: m.add_onnx_op(
                "TopK", x, [m.choose([1, 2])], axis=axis, largest=first, results=2
            ),
            lambda: m.add_onnx_op("CumSum", x, np.int64(axis), exclusive=first, reverse=second),
            lambda: m.add_onnx_op("Trilu", x, np.int64(m.choose([-1, 0, 1])), upper=first),
            lambda: x * op.cast(m.add_onnx_op("Size", x), to=np.float32) * 0.01,
        ]
    )()


@register_step(formats=ONNX, weight=2)
def add_norm(m, x):
    require(x.rank > 1)
    if m.draw_bool():
        axis = m.choose([x.rank - 1, m.choose_axis(x)])
        require(None not in x.shape[axis:])
        name = m.choose(["LayerNormalization", "RMSNormalization"])
        parameters = [
            m.make_weights(*x.shape[axis:]) for _ in range(m.choose([1, 1 + (name[0] == "L")]))
        ]
        return surround_layer(
            m, x, lambda m, y: m.add_onnx_op(name, y, *parameters, axis=axis, epsilon=0.01)
        )
    require(x.rank > 2 and x.shape[1])
    parameters = [m.make_weights(x.shape[1]) for _ in range(2)]
    return m.choose(
        [
            lambda: m.add_onnx_op("InstanceNormalization", x, *parameters, epsilon=0.01),
            lambda: m.add_onnx_op("GroupNormalization", x, *parameters, epsilon=0.01, num_groups=2),
            lambda: m.add_onnx_op("LRN", x, size=3, alpha=0.5),
        ]
    )()


@register_step(formats=ONNX)
def add_gemm(m, x):
    require(x.rank == 2)
    flip_a, flip_b = m.choose([0, 1]), m.choose([0, 1])
    require(inner := x.shape[1 - flip_a])
    operands = (
        m.make_weights(*[inner, 3][:: -1 if flip_b else 1]),
        m.make_weights(*m.choose([(3,), (1, 3), ()])),
    )
    factors = {"alpha": m.choose([1.0, 0.5]), "beta": m.choose([1.0, 2.0, 0.0])}
    return surround_layer(
        m,
        x,
        lambda m, y: m.add_onnx_op("Gemm", y, *operands, transA=flip_a, transB=flip_b, **factors),
    )


@register_step(formats=ONNX)
def add_einsum(m, x):
    require(1 < x.rank < 5)
    first = "abcd"[: x.rank]
    second = "".join(m.choose([letter, letter, letter.upper()]) for letter in first)
    result = "".join(m.shuffle(m.choose_subset(sorted(set(first + second)))))
    return m.add_onnx_op("Einsum", x, m.choose_similar(x), equation=f"{first},{second}->{result}")


@register_step(formats=ONNX, weight=2)
def add_conv_transpose(m, x):
    require(x.rank in (3, 4, 5) and x.shape[1])
    window, strides = ([m.choose([1, 2, 3]) for _ in x.shape[2:]] for _ in range(2))
    group, width = m.choose([1, 1, x.shape[1]]), m.choose([1, 2])
    attributes = {
        "group": group,
        "strides": strides,
        "dilations": [m.choose([1, 1, 1, 2]) for _ in window],
        "pads": [m.choose(range(size)) for size in window * 2],
        "output_padding": [m.choose(range(stride)) for stride in strides],
    }
    operands = (
        m.make_weights(x.shape[1], width, *window),
        m.choose([None, m.make_weights(width * group)]),
    )
    return surround_layer(
        m, x, lambda m, y: m.add_onnx_op("ConvTranspose", y, *operands, **attributes)
    )


@register_step(formats=ONNX, weight=2)
def add_pool(m, x):
    require(x.rank in (3, 4, 5))
    if m.draw_bool(0.2):
        return m.add_onnx_op(m.choose(["GlobalAveragePool", "GlobalMaxPool"]), x)
    window = [m.choose([1, 2, 3]) for _ in x.shape[2:]]
    require(all(value.shape[2 + i] >= k for value in x.values for i, k in enumerate(window)))
    attributes = {
        "kernel_shape": window,
        "strides": [m.choose([1, 2]) for _ in window],
        "pads": [m.choose(range(size)) for size in window * 2],
        "ceil_mode": m.choose([0, 1]),
    }
    if m.draw_bool():
        return m.add_onnx_op("AveragePool", x, count_include_pad=m.choose([0, 1]), **attributes)
    dilations = [m.choose([1, 1, 2]) for _ in window]
    # ONNX Runtime runs some windows that exceed the padded image, which the standard forbids.
    min_sizes = (
        (np.array(window) - 1) * dilations + 1 - np.reshape(attributes["pads"], (2, -1)).sum(0)
    )
    require(all((value.shape[2:] >= min_sizes).all() for value in x.values))
    return m.add_onnx_op("MaxPool", x, dilations=dilations, **attributes)


@register_step(formats=ONNX, weight=2)
def add_resize(m, x):
    require(x.rank in (3, 4, 5))
    modes = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    attributes = {
        "mode": m.choose(["nearest", "nearest", "linear", "linear", "cubic"]),
        "coordinate_transformation_mode": m.choose(modes),
        "nearest_mode": m.choose(["floor", "round_prefer_floor", "round_prefer_ceil", "ceil"]),
    }
    if m.draw_bool():
        scales = np.float32([1, 1, *(m.choose([1, 2, 2, 0.5, 1.5]) for _ in x.shape[2:])])
        return m.add_onnx_op("Resize", x, None, scales, **attributes)
    sizes = m.get_dims(x)
    sizes[2:] = [m.choose([size * 2, size * 2, 1, 5]) for size in sizes[2:]]
    return m.add_onnx_op("Resize", x, None, None, m.make_shape(sizes), **attributes)


@register_step(formats=ONNX)
def add_spatial_sampling(m, x):
    require(x.rank == 4 and x.shape[0])
    if m.draw_bool(0.3):
        return m.add_onnx_op("DepthToSpace", x, blocksize=2, mode="CRD")
    attributes = {"align_corners": m.choose([0, 1]), "padding_mode": m.choose(["zeros", "border"])}
    return m.add_onnx_op("GridSample", x, m.draw_array(x.shape[0], 2, 3, 2) * 1.2, **attributes)


@register_step(formats=ONNX, weight=2)
def add_element_indexing(m, x):
    axis = m.choose_static_axis(x)
    if m.draw_bool(0.3):
        positions = op.unsqueeze(op.arg_max(m.choose_similar(x), axis=axis, to=np.int64), axis=axis)
        indices = positions - x.shape[axis] if m.draw_bool(0.3) else positions
    else:
        shape = [
            1 if item == axis else m.choose([size or 1, 1]) for item, size in enumerate(x.shape)
        ]
        indices = draw_indices(m, shape, x.shape[axis])
    gathered = m.add_onnx_op("GatherElements", x, indices, axis=axis)
    if m.draw_bool(0.2):
        return m.add_onnx_op(
            "OneHot", indices, np.int64(x.shape[axis]), np.float32([0, 2]), axis=m.choose_axis(x)
        )
    if m.draw_bool():
        return gathered
    reduction = {"reduction": m.choose(["add", "mul", "max"])} if m.draw_bool() else {}
    return m.add_onnx_op("ScatterElements", x, indices, op.cos(gathered), axis=axis, **reduction)


@register_step(formats=ONNX)
def add_row_indexing(m, x):
    require(x.rank > 1 and x.shape[0])
    if m.draw_bool(0.3):
        require(x.shape[1])
        return m.add_onnx_op(
            "GatherND", x, draw_indices(m, [x.shape[0], 2, 1], x.shape[1]), batch_dims=1
        )
    if m.draw_bool(0.3):
        require(x.shape[1])
        lengths = [m.choose(range(1, x.shape[1] + 1)) for _ in range(x.shape[0])]
        return m.add_onnx_op("ReverseSequence", x, lengths, batch_axis=0, time_axis=1)
    indices = np.int64(m.shuffle(range(x.shape[0]))[: m.choose([1, 2, 3])])[:, None]
    reduction = {"reduction": m.choose(["add", "mul", "max"])} if m.draw_bool() else {}
    return m.add_onnx_op("ScatterND", x, indices, op.cos(op.gather_nd(x, indices)), **reduction)


@register_step(formats=ONNX)
def add_crop_and_pad(m, x):
    pads = [m.choose([0, 0, 0, 1, 2, -1]) for _ in range(2 * x.rank)]
    require(pads and all(min(value.shape) > 2 for value in x.values))
    return m.add_onnx_op("Pad", x, pads, mode=m.choose(["constant", "constant", "edge", "wrap"]))


@register_step(formats=ONNX)
def add_zero_dim_reshape(m, x):
    require(x.rank > 1)
    return m.add_onnx_op(
        "Reshape", x, [0] * m.choose(range(1, x.rank)) + m.choose([[-1], [-1, 1], [2, -1]])
    )


@register_step(formats=ONNX, weight=2)
def add_recurrent_layer(m, x):
    require(x.rank == 3 and x.shape[2])
    (name, gates), hidden = m.choose([("LSTM", 4), ("GRU", 3), ("RNN", 1)]), m.choose([1, 3])
    direction = m.choose(["forward", "reverse", "bidirectional"])
    direction_count, state = 1 + (direction == "bidirectional"), None
    if m.draw_bool():
        first = m.choose([m.make_weights(direction_count, 1, hidden), make_constant(0, np.float32)])
        state = op.expand(first, m.make_shape([direction_count, m.get_dims(x)[1], hidden]))
    weights = [
        m.make_weights(direction_count, gates * hidden, size) for size in (x.shape[2], hidden)
    ]
    bias = m.choose([None, m.make_weights(direction_count, 2 * gates * hidden)])
    attributes = {"linear_before_reset": m.choose([0, 1])} if name == "GRU" else {}
    attributes |= {"hidden_size": hidden, "direction": direction, "results": 2 + (name == "LSTM")}
    return m.add_onnx_op(name, x, *weights, bias, None, state, **attributes)[m.choose([0, 1]) :][
        : m.choose([1, 3])
    ]


@register_step(formats=ONNX, weight=2)
def add_type_conversion(m, x):
    def cast_through(dtype):
        return op.cast(op.cast(x, to=dtype), to=m.choose([np.float32, np.float32, np.int32]))

    def compute_in_f64():
        wide = op.cast(x, to=np.float64)
        return op.cast(
            m.choose([op.abs, op.relu, lambda y: y * 2, lambda y: y + y])(wide), to=np.float32
        )

    def quantize_dynamically():
        levels, scale, zero = m.add_onnx_op("DynamicQuantizeLinear", op.sin(x), results=3)
        return m.add_onnx_op("DequantizeLinear", levels, scale, zero)

    return m.choose(
        [
            lambda: cast_through(m.choose([np.float16, np.float64, np.int8, np.int16, np.bool_])),
            lambda: m.add_onnx_op("Pow", x, np.int64(m.choose([2, 3]))),
            lambda: m.add_onnx_op(
                "Pow", x, op.cast(op.greater(m.choose_similar(x), 0), to=np.int64) + 1
            ),
            lambda: m.add_onnx_op("CastLike", op.greater(x, 0), x),
            lambda: m.add_onnx_op("NonZero", op.greater(x, 0)),
            compute_in_f64,
            quantize_dynamically,
        ]
    )()


@register_step(formats=ONNX)
def add_nms(m, x):
    count = m.choose([1, 2])
    scores = op.reshape(
        op.reshape(x, m.make_indices([-1]))[: 4 * count], m.make_indices([1, count, 4])
    )
    operands = draw_boxes(m, 4)[None], scores + m.draw_array(count, 4), [3], np.float32([0.2])
    return m.add_onnx_op("NonMaxSuppression", *operands, center_point_box=m.choose([0, 1]))


@register_step(formats=ONNX)
def add_attention(m, x):
    require(x.rank == 4 and m.opset >= 23)
    return m.add_onnx_op(
        "Attention", x, m.choose_similar(x), m.choose_similar(x), is_causal=m.choose([0, 1])
    )


@register_step(formats=ONNX)
def add_one_hot_matmul(m, x):
    indices = op.floor_mod(op.cast(x * 4, to=np.int64), 5) - m.choose([0, 0, 1, 5])
    depth = m.choose([4, 5])
    return m.add_onnx_op(
        "OneHot", indices, np.int64(depth), np.float32([0, m.choose([1, 1, 2])])
    ) @ m.make_weights(depth, 2)
