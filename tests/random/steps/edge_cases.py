"""Rare operator forms, types and ranks, each of which triggers a rule that no other step does."""

import numpy as np

from ..generator import register_step
from ..graph import make_constant, op, require
from .only_onnx import ONNX
from .only_tensorflow import TF, call_tf, to_bounded_int


@register_step()
def add_gated_update(m, x):
    """Adds the state update of a GRU cell. The candidate is bounded only if it is a tanh."""
    update, state = op.sigmoid(x), m.choose_similar(x)
    candidate = m.choose([op.tanh, op.tanh, op.relu])(m.choose_similar(x))
    return update * state + (1 - m.choose([update, update, op.sigmoid(state)])) * candidate


@register_step()
def add_tied_layers(m, x):
    require(x.rank > 1 and x.shape[-1])
    table = m.draw_array(160, x.shape[-1]) / 4
    return op.tanh(x @ make_constant(table.T)) @ make_constant(table + m.choose([0, 0, 0.01]))


@register_step(formats=(*ONNX, *TF))
def add_half_weights(m, x):
    require(x.rank > 1 and x.shape[-1])
    stored = op.cast(make_constant(m.draw_array(160, x.shape[-1]), np.float16), to=np.float32)
    return x @ op.transpose(stored[: m.choose([3, 160])], perm=[1, 0])


@register_step(formats=(*ONNX, *TF))
def add_pad_at_high_rank(m, x):
    while x.rank < m.choose([5, 6]):
        x = op.stack(x, op.neg(x), axis=m.choose(range(x.rank + 1)))
    pads = [(m.choose([0, 1]), m.choose([0, 0, 1])) for _ in x.shape]
    return op.pad(x, pads=pads, value=m.choose([0, 0.5]))


@register_step(formats=ONNX)
def add_same_padded_window(m, x):
    require(x.rank in (3, 4) and x.shape[1])
    window = [m.choose([2, 3]) for _ in x.shape[2:]]
    attributes = {
        "auto_pad": m.choose(["SAME_LOWER", "SAME_UPPER"]),
        "strides": [m.choose([1, 2]) for _ in window],
    }
    return m.choose(
        [
            lambda: m.add_onnx_op("Conv", x, m.make_weights(2, x.shape[1], *window), **attributes),
            lambda: m.add_onnx_op(
                "ConvTranspose", x, m.make_weights(x.shape[1], 2, *window), **attributes
            ),
            lambda: m.add_onnx_op("MaxPool", x, kernel_shape=window, **attributes),
            lambda: m.add_onnx_op("AveragePool", x, kernel_shape=window, **attributes),
        ]
    )()


@register_step(formats=ONNX, weight=2)
def add_rare_onnx_op(m, x):
    def quantize_with_computed_scale():
        scale = op.cast(op.greater(op.reshape(x, m.make_indices([-1]))[:1], 0), to=np.float32) + 0.3
        scale = op.reshape(scale, m.make_indices([]))
        return m.add_onnx_op("DequantizeLinear", m.add_onnx_op("QuantizeLinear", x, scale), scale)

    def shift_right():
        dtype = m.choose([np.uint8, np.uint32])
        operands = (
            op.cast(to_bounded_int(m, y, limit), to=dtype)
            for y, limit in ((x, 99), (m.choose_similar(x), 7))
        )
        return op.cast(m.add_onnx_op("BitShift", *operands, direction="RIGHT"), to=np.int32)

    def resize_to_own_dims():
        require(x.rank == 4)
        sizes = m.get_dims(x)
        mode = {"coordinate_transformation_mode": "pytorch_half_pixel", "mode": "linear"}
        return m.add_onnx_op(
            "Resize", x, None, None, m.make_shape([*sizes[:2], *sizes[:1:-1]]), **mode
        )

    def cast_twice(first, second):
        return op.cast(
            op.cast(op.cast(to_bounded_int(m, x, 9), to=first), to=second), to=np.float32
        )

    types = [np.uint16, np.uint32, np.float16, np.float64, np.int8, np.bool_]
    return m.choose(
        [
            lambda: m.add_onnx_op(
                m.choose(["Sum", "Mean", "Max"]), x, m.draw_operand(x), m.choose_similar(x)
            ),
            lambda: m.add_onnx_op(
                "Pow", op.sign(x), to_bounded_int(m, m.choose_similar(x), 3) + 2**24
            ),
            lambda: m.add_onnx_op("ReduceMean", to_bounded_int(m, x, 9), keepdims=m.choose([0, 1])),
            lambda: cast_twice(m.choose(types), m.choose(types)),
            quantize_with_computed_scale,
            shift_right,
            resize_to_own_dims,
        ]
    )()


@register_step(formats=TF, weight=2)
def add_rare_tensorflow_op(m, x):
    def reverse_inner_sequence():
        require(x.rank > 2 and x.shape[-1])
        lengths = np.int32([m.choose([0, 1, 2]) for _ in range(x.shape[-1])])
        return call_tf("reverse_sequence", x, lengths, m.choose([0, 1]), x.rank - 1)

    def resize_to_computed_size():
        require(x.rank == 4)
        size = to_bounded_int(m, op.reshape(x, m.make_indices([-1]))[:2], 2) * 0 + m.make_indices(
            [7, 3]
        )
        name = m.choose(["ResizeBilinear", "ResizeNearestNeighbor"])
        return call_tf(
            f"raw_ops.{name}", images=x, size=size + op.cast(m.get_dim(x, 0), to=np.int32)
        )

    return m.choose(
        [
            lambda: call_tf(
                "raw_ops.RightShift",
                x=to_bounded_int(m, x, 99) - 9,
                y=to_bounded_int(m, m.choose_similar(x), 40),
            ),
            lambda: call_tf(
                "raw_ops.Mean",
                input=to_bounded_int(m, x, 9) - 4,
                axis=m.choose_subset(range(x.rank)),
            ),
            lambda: call_tf(
                f"raw_ops.{m.choose(['Sum', 'EuclideanNorm'])}", input=x, axis=np.int32([])
            ),
            lambda: op.cast(call_tf("argmax", x, m.choose_axis(x), "int16"), to=np.int32),
            reverse_inner_sequence,
            resize_to_computed_size,
        ]
    )()
