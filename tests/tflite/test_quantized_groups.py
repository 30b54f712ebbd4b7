"""ONNX in QDQ form becomes integer TFLite that is within a step of ONNX Runtime."""

import numpy as np
import onnx
import pytest
from models import Conversion, count_operators, make_weights, parse_onnx
from runtimes import run_model, run_onnx_session
from support import get_fired_rules, run_netfold
from tflite_files import assert_within_steps, unpack_model

SHAPE = (1, 4, 6, 5)


def convert_group(
    tmp_path, body, dtype=np.int8, *, scale=0.11, zero=5, shape=SHAPE, to="tflite", **constants
):
    """Converts `body` (floats `x`, `y` to `r`) between DQ and Q nodes, and checks the outputs."""
    shift = 128 if dtype == np.uint8 else 0
    elem, sizes = np.dtype(dtype).name, ",".join(map(str, shape))
    second = "y = DequantizeLinear(b, sb, zb)" if "y)" in body else ""
    model = parse_onnx(
        f"""g ({elem}[{sizes}] a{f", {elem}[{sizes}] b" if second else ""}) => ({elem} q) {{
            x = DequantizeLinear(a, sa, za) {second} {body} q = QuantizeLinear(r, s, z) }}""",
        opset=19,
        **{"sa": np.float32(0.05), "sb": np.float32(0.07), "s": np.float32(scale)},
        **{"za": dtype(shift - 9), "zb": dtype(shift + 3), "z": dtype(shift + zero)},
        **constants,
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    source, result = tmp_path / "source.onnx", tmp_path / f"result.{to}"
    onnx.save(model, source)
    process = run_netfold(source, result, "--trace")
    rng = np.random.default_rng(0)
    feed = {
        p.name: (rng.integers(-128, 128, shape) + shift).astype(dtype) for p in model.graph.input
    }
    expected = run_onnx_session(source, feed, optimized=False)
    assert len(np.unique(expected["q"])) > 2
    assert_within_steps(1, expected, run_model(result, feed))
    return Conversion(result, count_operators(result), get_fired_rules(process))


def has_floats(result):
    return any(tensor.type == 0 for tensor in unpack_model(result.path).subgraphs[0].tensors)


def make_layer_constants(*shape, axis=0):
    """Returns the constants from which `format_prologue` computes `w` and `bias`."""
    scales = make_weights(shape[axis], low=0.001, high=0.004)
    return {
        "wq": (make_weights(*shape) * 127).astype(np.int8),
        "sw": scales,
        "bq": (make_weights(shape[axis]) * 4000).astype(np.int32),
        "sbias": np.float32(0.05) * scales,
    }


def format_prologue(axis=0):
    return f"w = DequantizeLinear<axis={axis}>(wq, sw) bias = DequantizeLinear<axis=0>(bq, sbias) "


def make_int64(*numbers):
    return np.array(numbers, np.int64)


W, W1 = format_prologue(), format_prologue(1)
NORM = {
    "g": make_weights(4),
    "h": make_weights(4, seed=1),
    "m": make_weights(4, seed=2),
    "v": make_weights(4, low=0.5),
}
UNIT = {"scale": 1 / 255, "zero": -128}

# fmt: off
CASES = {
    "conv": (W + "r = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w, bias)",
        make_layer_constants(3, 4, 3, 3)),
    "conv-relu": (W + "c = Conv(x, w, bias) r = Relu(c)", make_layer_constants(3, 4, 3, 3)),
    "conv-clip": (W + "c = Conv(x, w, bias) r = Clip(c, lo, hi)",
                  {**make_layer_constants(3, 4, 3, 3), "lo": np.float32(-0.5),
                      "hi": np.float32(2)}),
    "conv-float-bias": (W + "r = Conv(x, w, f)",
        {**make_layer_constants(3, 4, 1, 1), "f": make_weights(3)}),
    "conv-odd-bias": (W + "r = Conv(x, w, bias)",
                      {**make_layer_constants(3, 4, 1, 1), "sbias": np.full(3, 3e-4, np.float32)}),
    "conv-1d": (W + "r = Conv<pads=[2,0]>(x, w, bias)",
        {**make_layer_constants(3, 4, 3), "shape": (1, 4, 9)}),
    "depthwise": (W + "r = Conv<group=4>(x, w, bias)", make_layer_constants(8, 1, 3, 3)),
    "grouped": (W + "r = Conv<group=2>(x, w, bias)", make_layer_constants(6, 2, 3, 3)),
    "transposed": (W1 + "r = ConvTranspose<strides=[2,2], pads=[1,1,0,2]>(x, w, bias)",
                   make_layer_constants(4, 3, 3, 3, axis=1)),
    "grouped-transposed": ("w = DequantizeLinear(wq, sw) r = ConvTranspose<group=2>(x, w)",
                           {"wq": make_layer_constants(4, 3, 2, 2)["wq"], "sw": np.float32(0.004)}),
    "split-weights": (W + "u, p = Split<num_outputs=2>(w) r = Conv(x, u)",
        make_layer_constants(6, 4, 1, 1)),
    "gemm": (W + "r = Gemm<transB=1>(x, w, bias)",
        {**make_layer_constants(7, 20), "shape": (3, 20)}),
    "matmul": (W1 + "r = MatMul(x, w)", make_layer_constants(5, 7, axis=1)),
    "attention": ("t = Transpose<perm=[0,1,3,2]>(y) r = MatMul(x, t)", {"scale": 0.9}),
    "add": ("r = Add(x, y)", {}),
    "mul": ("r = Mul(x, y)", {"scale": 0.4}),
    "divide": ("r = Div(x, c)", {"c": np.float32(1.7)}),
    "max": ("r = Max(x, y)", {}),
    "concat": ("r = Concat<axis=1>(x, y)", {}),
    "relu": ("r = Relu(x)", {}),
    "leaky-relu": ("r = LeakyRelu<alpha=0.2>(x)", {}),
    "hard-swish": ("r = HardSwish(x)", {}),
    "hard-sigmoid": ("r = HardSigmoid(x)", UNIT),
    "erf": ("r = Erf(x)", {"scale": 0.01}),
    "sigmoid": ("r = Sigmoid(x)", UNIT),
    "fine-sigmoid": ("r = Sigmoid(x)", {"scale": 1e-3, "zero": -128}),
    "tanh": ("r = Tanh(x)", {"scale": 0.01}),
    "softmax": ("r = Softmax<axis=1>(x)", UNIT),
    "batch-norm": ("r = BatchNormalization(x, g, h, m, v)", NORM),
    "max-pool": ("r = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", {}),
    "average-pool": ("r = AveragePool<kernel_shape=[2,3]>(x)", {"scale": 0.05}),
    "fine-average-pool": ("r = AveragePool<kernel_shape=[3,3]>(x)", {"scale": 0.01}),
    "global-pool": ("r = GlobalAveragePool(x)", {"scale": 0.01}),
    "nearest": ("r = Resize(x, , k)", {"k": np.array([1, 1, 2, 2], np.float32)}),
    "bilinear": ('r = Resize<mode="linear">(x, , k)', {"k": np.array([1, 1, 2, 2], np.float32)}),
    "pad": ("r = Pad(x, p)", {"p": make_int64(0, 0, 1, 0, 0, 1, 0, 2)}),
    "shuffle": ("t = Reshape(x, k) r = Transpose<perm=[2,0,1]>(t)", {"k": make_int64(4, 3, 10)}),
}
# fmt: on


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("name", CASES)
def test_group_stays_in_integers(tmp_path, name, dtype):
    body, constants = CASES[name]
    assert not has_floats(convert_group(tmp_path, body, dtype, **constants))


def test_weights_with_zero_point_use_unsigned_kernel(tmp_path):
    constants = {
        "wq": make_layer_constants(3, 4, 1, 1)["wq"],
        "sw": np.float32(0.004),
        "zw": np.int8(9),
    }
    assert not has_floats(
        convert_group(tmp_path, "w = DequantizeLinear(wq, sw, zw) r = Conv(x, w)", **constants)
    )


def test_group_without_kernel_is_computed_in_floats(tmp_path):
    constants = {**make_layer_constants(3, 4, 1, 1), "zw": np.array([1, 2, 3], np.int8)}
    body = "w = DequantizeLinear<axis=0>(wq, sw, zw) r = Conv(x, w)"
    assert has_floats(convert_group(tmp_path, body, **constants))


def test_pad_with_unrepresentable_value_stays_in_floats(tmp_path):
    constants = {"p": make_int64(0, 0, 1, 0, 0, 0, 0, 0), "f": np.float32(9)}
    assert (
        "move-into-integers" not in convert_group(tmp_path, "r = Pad(x, p, f)", **constants).fired
    )


REQUANTIZE = "t = QuantizeLinear(c, sa, za) u = DequantizeLinear(t, sa, za) "


def test_unsigned_data_changes_sign_only_at_interface(tmp_path):
    body = W + "c = Conv(x, w, bias) " + REQUANTIZE + "r = Conv(u, w, bias)"
    ops = convert_group(tmp_path, body, np.uint8, **make_layer_constants(4, 4, 1, 1)).ops
    assert ops == {"TRANSPOSE": 2, "QUANTIZE": 2, "CONV_2D": 2}


@pytest.mark.parametrize(("unit", "requantizes"), [(1 / 255, 0), (1 / 400, 1)])
def test_sigmoid_is_requantized_only_if_range_differs(tmp_path, unit, requantizes):
    body = (
        "c = Sigmoid(x) t = QuantizeLinear(c, su, zu) u = DequantizeLinear(t, su, zu) r = Mul(x, u)"
    )
    ops = convert_group(tmp_path, body, su=np.float32(unit), zu=np.int8(-128)).ops
    assert (ops["LOGISTIC"], ops["QUANTIZE"]) == (1, requantizes)


@pytest.mark.parametrize(("zero", "relus"), [(-128, 0), (-127, 1)])
def test_clamp_is_removed_only_if_quantization_implies_it(tmp_path, zero, relus):
    ops = convert_group(tmp_path, "c = Add(x, y) r = Relu(c)", zero=zero, to="onnx").ops
    assert ops["Relu"] == relus


@pytest.mark.parametrize(("scale", "relus"), [(0.05, 0), (0.06, 1)])
def test_relu_is_fused_if_scales_match(tmp_path, scale, relus):
    ops = convert_group(
        tmp_path, f"c = Add(x, y) {REQUANTIZE} r = Relu(u)", scale=scale, zero=-9
    ).ops
    assert (ops["ADD"], ops["RELU"]) == (1, relus)


def test_negative_factor_is_not_folded_into_scale(tmp_path):
    assert "scale-quantized" not in convert_group(tmp_path, "r = Mul(x, c)", c=np.float32(-2)).fired


def test_onnx_keeps_its_qdq_form(tmp_path):
    ops = convert_group(tmp_path, "r = Flatten(x)", scale=0.05, zero=-9, to="onnx").ops
    assert ops.total() == 3
