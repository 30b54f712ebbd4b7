"""Quantized groups with extreme scales and zero points load and are correct in LiteRT."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import OpResolverType
from models import count_operators, make_weights, parse_onnx
from runtimes import open_onnx_session, run_tflite
from support import run_netfold

SHAPE = (1, 4, 8, 8)
WEIGHTS = "w = DequantizeLinear<axis=0>(wq, sw) "


def make_layer_weights(*shape):
    return {
        "wq": (make_weights(*shape) * 127).astype(np.int8),
        "sw": make_weights(shape[0], low=0.5) / 64,
    }


def make_indices(*numbers):
    return np.array(numbers, np.int64)


def make_bounds(low, high):
    return {"low": np.float32(low), "high": np.float32(high)}


# Nodes from the floats `x` and `y` to `r`, and their constants.
UNARY = "Abs Relu HardSwish Tanh Sigmoid Softmax LogSoftmax Exp Log Sqrt Elu Gelu Identity"
BINARY = "Add Sub Mul Div Min Max MatMul"
REDUCTIONS = "Sum Mean Prod Max Min"
GROUPS = {name: (f"r = {name}(x)", {}) for name in UNARY.split()}
GROUPS |= {name: (f"r = {name}(x, y)", {}) for name in BINARY.split()}
GROUPS |= {
    f"Reduce{name}": (f"r = Reduce{name}(x, axes)", {"axes": make_indices(3)})
    for name in REDUCTIONS.split()
}
GROUPS |= {
    "Relu6": ("r = Clip(x, low, high)", make_bounds(0, 6)),
    "Relu1": ("r = Clip(x, low, high)", make_bounds(-1, 1)),
    "LeakyRelu": ("r = LeakyRelu<alpha=0.2>(x)", {}),
    "SteepLeakyRelu": ("r = LeakyRelu<alpha=-30.0>(x)", {}),
    "PRelu": ("r = PRelu(x, y)", {}),
    "Rsqrt": ("t = Sqrt(x) r = Reciprocal(t)", {}),
    "SquaredDifference": ("t = Sub(x, y) r = Mul(t, t)", {}),
    "AddRelu6": ("t = Add(x, y) r = Clip(t, low, high)", make_bounds(0, 6)),
    "L2Norm": ("r = LpNormalization(x)", {}),
    "Concat": ("r = Concat<axis=1>(x, y)", {}),
    "GlobalAveragePool": ("r = GlobalAveragePool(x)", {}),
    "AveragePool": ("r = AveragePool<kernel_shape=[2,2]>(x)", {}),
    "MaxPool": ("r = MaxPool<kernel_shape=[2,2]>(x)", {}),
    "Resize": ('r = Resize<mode="linear">(x, , , sizes)', {"sizes": make_indices(1, 4, 12, 16)}),
    "Pad": ("r = Pad(x, pads)", {"pads": make_indices(0, 0, 1, 1, 0, 0, 1, 1)}),
    "Conv": (
        WEIGHTS + "r = Conv(x, w, bias)",
        {**make_layer_weights(3, 4, 2, 2), "bias": make_weights(3)},
    ),
    "Depthwise": (WEIGHTS + "r = Conv<group=4>(x, w)", make_layer_weights(4, 1, 3, 3)),
    "Dense": (WEIGHTS + "t = Transpose(w) r = MatMul(x, t)", make_layer_weights(5, 8)),
    "ConvTranspose": (
        "w = DequantizeLinear<axis=1>(wq, sw) r = ConvTranspose(x, w)",
        make_layer_weights(4, 4, 2, 2),
    ),
}


def build_group(name, dtype, parameters=None):
    """Without `parameters`, the scales and zero points are inputs and `r` is an output too."""
    body, constants = GROUPS[name]
    type_name, sizes = np.dtype(dtype).name, ",".join(map(str, SHAPE))
    inputs, outputs = f"{type_name}[{sizes}] a, {type_name}[{sizes}] b", f"{type_name}[?,?,?,?] q"
    if parameters is None:
        inputs += f", float sa, float sb, float s, {type_name} za, {type_name} zb, {type_name} z"
        outputs += ", float[?,?,?,?] r"
    return parse_onnx(
        f"""g ({inputs}) => ({outputs}) {{ x = DequantizeLinear(a, sa, za)
            y = DequantizeLinear(b, sb, zb) {body} q = QuantizeLinear(r, s, z) }}""",
        opset=21,
        **constants,
        **(parameters or {}),
    )


def draw_feed(rng, dtype):
    """Draws levels of every magnitude, so that some results are unsaturated at any scale."""
    limits = np.iinfo(dtype)
    feed = {}
    for name in "ab":
        zero_point = draw_zero_point(rng, dtype)
        offsets = rng.choice([-1, 1], SHAPE) * 2 ** rng.uniform(-1, limits.bits, SHAPE)
        feed[name] = np.clip(offsets + zero_point, limits.min, limits.max).astype(dtype)
        feed[f"z{name}"] = zero_point
    exponent = rng.uniform(-30, 16) if rng.random() < 0.5 else rng.uniform(-4, 4) + 3 - limits.bits
    feed["sa"] = np.array(2**exponent, np.float32)
    feed["sb"] = np.array(2 ** (exponent + rng.choice([2, 14]) * rng.uniform(-1, 1)), np.float32)
    return feed | {"s": np.array(1, np.float32), "z": draw_zero_point(rng, dtype)}


def draw_zero_point(rng, dtype):
    limits = np.iinfo(dtype)
    if dtype == np.int16 and rng.random() < 0.9:
        return np.array(0, dtype)
    return np.array(
        rng.choice([limits.min, limits.max, *rng.integers(limits.min, limits.max, 3)]), dtype
    )


def check_group(directory, name, dtype, oracle, feed):
    """Converts the group for the parameters in `feed`, and returns the result's operators."""
    levels = {key: feed[key] for key in "ab"}
    parameters = {key: value for key, value in feed.items() if key not in levels}
    source, result = directory / "source.onnx", directory / "result.tflite"
    onnx.save(build_group(name, dtype, parameters), source)
    run_netfold(source, result)
    expected, float_result = oracle.run(None, feed)
    # The 16-bit kernels are approximations, so their tolerance is one 8-bit step.
    tolerance = 256 if dtype == np.int16 else 2
    for resolver in OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES:
        actual = run_tflite(result, levels, experimental_op_resolver_type=resolver)["q"]
        # A NaN has no integer. Without XNNPACK, the 8-bit QUANTIZE of floats overflows int32.
        saturates = dtype == np.int16 or resolver == OpResolverType.AUTO
        is_defined = np.abs(float_result.astype(np.float64) / feed["s"]) < (
            np.inf if saturates else 2**30
        )
        error = np.abs(actual.astype(int) - expected)[is_defined].max(initial=0)
        assert error <= tolerance, f"{error} steps off with {resolver.name} for {parameters}"
    return count_operators(result)


def draw_case(rng, dtype, oracle):
    """Draws a feed whose result scale is up to 2^24 times finer or coarser than needed."""
    feed = draw_feed(rng, dtype)
    float_result = oracle.run(["r"], feed)[0]
    abs_max = float(np.abs(float_result[np.isfinite(float_result)]).max(initial=0)) or 1
    scale = abs_max / np.iinfo(dtype).max * 2 ** (rng.choice([3, 10, 24]) * rng.uniform(-1, 1))
    return feed | {"s": np.array(np.clip(scale, 1e-30, 1e30), np.float32)}


def create_oracle(name, dtype):
    return open_onnx_session(build_group(name, dtype).SerializeToString(), optimized=False)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("name", GROUPS)
def test_random_scales_and_zero_points(tmp_path, name, dtype):
    rng, oracle = np.random.default_rng(list(name.encode())), create_oracle(name, dtype)
    for _ in range(4):
        check_group(tmp_path, name, dtype, oracle, draw_case(rng, dtype, oracle))


@pytest.mark.parametrize(
    ("name", "dtype", "kernel", "inside", "outside"),
    [
        ("HardSwish", np.int8, "HARD_SWISH", {"s": 0.05}, {"sa": 0.5, "s": 0.001}),
        ("LogSoftmax", np.int8, "LOG_SOFTMAX", {"s": 1 / 16, "z": 127}, {"s": 1 / 8, "z": 127}),
        ("Add", np.int8, "ADD", {"s": 0.2}, {"s": 1e-7}),
        ("Mul", np.int16, "MUL", {"s": 400}, {"s": 0.001}),
        ("Depthwise", np.int8, "DEPTHWISE_CONV_2D", {"s": 0.5}, {"s": 1e-6}),
        ("Relu", np.int16, "RELU", {"s": 0.1}, {"s": 0.1, "za": 100, "z": -7}),
    ],
)
def test_kernel_is_used_only_within_its_limits(tmp_path, name, dtype, kernel, inside, outside):
    oracle = create_oracle(name, dtype)
    defaults = {"sa": 0.125, "sb": 0.125, "za": 0, "zb": 0, "z": 0}
    for changes, expects_kernel in (inside, True), (outside, False):
        feed = draw_feed(np.random.default_rng(0), dtype)
        feed |= {key: np.array(v, feed[key].dtype) for key, v in (defaults | changes).items()}
        ops = check_group(tmp_path, name, dtype, oracle, feed)
        assert (kernel in ops and not {"DEQUANTIZE", "CAST"} & set(ops)) == expects_kernel
