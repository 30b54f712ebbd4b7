"""Integer kernels. Each may be off by one step, and `error_bound` bounds the accumulated error."""

from dataclasses import replace

import numpy as np

from ..accuracy import get_abs_max
from ..generator import register_step
from ..graph import Quantization, apply_op, make_constant, op, require, sort_nodes
from .arithmetic import draw_activation
from .layers import draw_conv_geometry, draw_window, pad_image

FORMATS = ("onnx", "tflite")
MAX_ERROR_STEPS = 12


def choose_quantization(m, x, dtype):
    low = min(float(value.min(initial=0)) for value in x.values)
    high = max(float(value.max(initial=0)) for value in x.values)
    # A scale far from the values' range saturates them, or rounds them all to the zero point.
    factor = 10 ** m.random.uniform(-3, 4) if m.has_wide_range and m.draw_bool(0.25) else 1
    return m.draw_quantization(low * factor, high * factor, dtype)


def build_kernel(m, name, *operands, gain=1.0, quantization=None, **attributes):
    """Adds an integer kernel. `gain` bounds how much it amplifies the error of its operands."""
    unquantized = apply_op(name, *operands, **attributes)
    quantization = quantization or choose_quantization(
        m, unquantized, operands[0].quantization.dtype
    )
    steps = (
        np.ceil(gain * sum(x.error_bound for x in unquantized.node.operands) / quantization.scale)
        + 1
    )
    require(steps <= MAX_ERROR_STEPS)
    samples = [sample and (quantization.round(sample[0]),) * 3 for sample in unquantized.samples]
    result = replace(
        unquantized,
        samples=samples,
        quantization=quantization,
        error_bound=float(steps * quantization.scale),
    )
    result.node.results = [result]
    return result


@register_step("f", FORMATS, weight=2)
def add_quantize(m, x):
    require(not m.nesting and x.dtype == np.float32)
    quantization = choose_quantization(m, x, m.choose([np.int8, np.int8, np.uint8]))
    # A float op between two quantized tensors may be fused into an integer kernel.
    if any(node.op == "dequantize" for node in sort_nodes([x])):
        return build_kernel(m, "quantize", x, quantization=quantization)
    return op.quantize(x, quantization=quantization)


@register_step("q", FORMATS)
def add_dequantize(m, x):
    return op.dequantize(x)


@register_step("q", FORMATS)
def add_requantize(m, x):
    return build_kernel(
        m, "quantize", x, quantization=choose_quantization(m, x, m.choose([np.int8, np.uint8]))
    )


def build_layer(m, name, x, shape, **attributes):
    magnitude = m.draw_constant_magnitude()
    unquantized = m.draw_array(*shape) * magnitude
    if x.quantization.dtype == np.uint8 and (m.format == "tflite" or m.draw_bool()):
        quantization = m.draw_quantization(-magnitude, magnitude, np.uint8)
    elif m.draw_bool():
        # Pruning leaves channels with tiny scales.
        unquantized[0] *= min(1, m.draw_constant_magnitude())
        quantization = Quantization(np.int8, tuple(get_abs_max(row) / 127 for row in unquantized))
    else:
        quantization = Quantization(np.int8, get_abs_max(unquantized) / 127)
    weights = make_constant(unquantized, quantization=quantization)
    scale = (np.float32(quantization.scale) * np.float32(x.quantization.scale)).tolist()
    scale = tuple(scale) if isinstance(scale, list) else scale
    float_bias = np.float32(m.draw_array(shape[0]) * scale * 10**4)
    bias = make_constant(float_bias, quantization=Quantization(np.int32, scale))
    gain = max(float(np.abs(row).sum()) for row in weights.constant)
    return build_kernel(m, name, x, weights, bias, gain=gain, **attributes, **draw_activation(m))


@register_step("q", FORMATS, weight=2)
def add_conv(m, x):
    x = pad_image(m, x) if m.draw_bool(0.3) else x
    shape, attributes = draw_conv_geometry(m, x)
    return build_layer(m, "conv", x, shape, **attributes)


@register_step("q", FORMATS)
def add_dense(m, x):
    require(x.rank > 1 and x.shape[-1])
    return build_layer(m, "dense", x, (m.choose([1, 3, 4]), x.shape[-1]))


@register_step("q", FORMATS)
def add_pool(m, x):
    window, attributes = draw_window(m, x)
    quantization = x.quantization if m.format == "tflite" or m.draw_bool() else None
    return build_kernel(
        m,
        "pool",
        x,
        reduction=m.choose(["max", "mean"]),
        window=window,
        quantization=quantization,
        **attributes,
    )


@register_step("q", FORMATS, weight=2)
def add_binary(m, x):
    dtype = x.quantization.dtype
    if m.draw_bool():
        other = m.choose(y for y in m.tensors if y.quantization and y.quantization.dtype == dtype)
    else:
        magnitude = m.draw_constant_magnitude()
        unquantized = m.draw_array(*m.draw_broadcast_shape(x)) * magnitude
        other = make_constant(
            unquantized, quantization=m.draw_quantization(-magnitude, magnitude, dtype)
        )
    name = m.choose(["add", "sub", "mul"])
    gain = (
        max(get_abs_max(v) + y.error_bound for y in (x, other) for v in y.values)
        if name == "mul"
        else 1
    )
    return build_kernel(m, name, x, other, gain=gain, **draw_activation(m))


@register_step("q", FORMATS, weight=2)
def add_unary(m, x):
    dtype = x.quantization.dtype
    minimum = int(np.iinfo(dtype).min)
    unit_range = Quantization(dtype, 1 / 256, minimum)
    ranges = {
        "sigmoid": unit_range,
        "softmax": unit_range,
        "tanh": Quantization(dtype, 1 / 128, minimum + 128),
    }
    name = m.choose(
        [*ranges, "relu", "relu", "clip", "leaky_relu", "reduce"] + ["sin"] * (m.format == "onnx")
    )
    attributes = {
        "softmax": {"axis": -1},
        "clip": {"low": 0, "high": 6},
        "leaky_relu": {"alpha": 0.25},
        "reduce": {
            "reduction": "mean",
            "axes": m.choose_subset(range(x.rank)),
            "keep_dims": m.draw_bool(),
        },
    }
    quantization = ranges.get(name, x.quantization if m.draw_bool(0.3) else None)
    quantization = None if m.format == "onnx" and m.draw_bool() else quantization
    return build_kernel(m, name, x, quantization=quantization, **attributes.get(name, {}))


@register_step("q", ("onnx",))
def add_float_constant(m, x):
    factor = m.choose([0.5, 3.0, -2.0]) * m.draw_constant_magnitude()
    name = m.choose(["mul", "div", "add"])
    return build_kernel(
        m, name, x, factor, gain={"mul": abs(factor), "div": 1 / abs(factor)}.get(name, 1)
    )


@register_step("q", ("onnx",))
def add_batch_norm(m, x):
    require(x.rank == 4 and x.shape[1])
    parameters = [m.draw_array(x.shape[1], low=0.8, high=1.2) for _ in range(4)]
    unquantized = m.add_onnx_op("BatchNormalization", x, *parameters).node
    return build_kernel(
        m, unquantized.op, *unquantized.operands, gain=1.5, **unquantized.attributes
    )


@register_step("q", ("onnx",))
def add_concat(m, x):
    other = m.choose(y for y in m.tensors if y.quantization)
    return build_kernel(m, "concat", x, other, axis=m.choose_axis(x))


@register_step("f", ("onnx",))
def add_quantized_weights(m, x):
    require(x.rank > 1 and x.shape[-1])
    unquantized = m.draw_array(3, x.shape[-1])
    quantization = Quantization(
        np.int8, tuple(get_abs_max(row) / 127 for row in unquantized) if m.draw_bool() else 1 / 127
    )
    return op.dense(x, make_constant(unquantized, quantization=quantization))
