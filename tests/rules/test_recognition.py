"""Activations and norms are recognized in every decomposition, and near misses are not."""

import math

import numpy as np
from models import make_weights
from rules.cases import make_case, make_rule_test, op

ROOT_2, TANH_SCALE = math.sqrt(2), math.sqrt(2 / math.pi)
SLOPES = make_weights(4)
GAIN, BIAS = make_weights(4, seed=1), make_weights(4, seed=2)


def build_relu6(x):
    return op.Clip(x, 0.0, 6.0)


def build_gelu_tanh(x, cubic=0.044715):
    return 0.5 * x * (1.0 + op.Tanh(TANH_SCALE * (x + cubic * x**3.0)))


def build_fast_gelu(x):
    return x * (0.5 + 0.5 * op.Tanh(x * TANH_SCALE * (1.0 + 0.044715 * x * x)))


test_gates = make_rule_test(
    make_case("gelu", lambda x: x * (op.Erf(x / ROOT_2) + 1.0) * 0.5, "Gelu", opset=20),
    make_case(
        "gelu-half-first", lambda x: 0.5 * x * (1.0 + op.Erf(x * (1 / ROOT_2))), "Gelu", opset=20
    ),
    make_case("gelu-as-sum", lambda x: (x * op.Erf(x / ROOT_2) + x) / 2.0, "Gelu", opset=20),
    make_case("gelu-scaled", lambda x: x * (op.Erf(x / ROOT_2) + 1.0) * 0.6, "Gelu Mul", opset=20),
    make_case("gelu-old-opset", lambda x: x * (op.Erf(x / ROOT_2) + 1.0) * 0.5, None),
    make_case("gelu-other-divisor", lambda x: x * (op.Erf(x / 1.4142) + 1.0) * 0.5, None, opset=20),
    make_case(
        "gelu-other-operand", lambda x, y: y * (op.Erf(x / ROOT_2) + 1.0) * 0.5, None, opset=20
    ),
    make_case("gelu-tanh", lambda x: build_gelu_tanh(x), "Gelu", opset=20),
    make_case("gelu-tanh-factored", build_fast_gelu, "Gelu", opset=20),
    make_case("gelu-tanh-other-cubic", lambda x: build_gelu_tanh(x, 0.045), None, opset=20),
    make_case("hard-swish", lambda x: x * build_relu6(x + 3.0) / 6.0, "HardSwish"),
    make_case("hard-swish-inner-scale", lambda x: build_relu6(3.0 + x) * (1 / 6) * x, "HardSwish"),
    make_case("hard-swish-of-gate", lambda x: x * op.HardSigmoid(x, alpha=1 / 6), "HardSwish"),
    make_case("hard-swish-other-gate", lambda x: x * op.HardSigmoid(x), None),
    make_case(
        "hard-swish-tflite", lambda x: x * build_relu6(x + 3.0) / 6.0, "HARD_SWISH", to="tflite"
    ),
    make_case("hard-sigmoid", lambda x: build_relu6(x + 3.0) / 6.0, "HardSigmoid"),
    make_case(
        "hard-sigmoid-min-max", lambda x: op.Max(op.Min(x * 0.2 + 0.5, 1.0), 0.0), "HardSigmoid"
    ),
    make_case("hard-sigmoid-other-floor", lambda x: op.Clip(x + 3.0, 1.0, 6.0) / 6.0, None),
    make_case("softplus", lambda x: op.Log(1.0 + op.Exp(x)), "Softplus"),
    make_case("softplus-other-offset", lambda x: op.Log(2.0 + op.Exp(x)), None),
    make_case("mish", lambda x: x * op.Tanh(op.Log(op.Exp(x) + 1.0)), "Mish", opset=18),
    make_case("mish-other-operand", lambda x, y: y * op.Tanh(op.Softplus(x)), None, opset=18),
    make_case("sigmoid", lambda x: 1.0 / (1.0 + op.Exp(-x)), "Sigmoid"),
    make_case("sigmoid-other-sign", lambda x: 2.0 / (1.0 + op.Exp(x)), None),
)

test_rectifiers = make_rule_test(
    make_case("two-relus", lambda x: op.Relu(x) - SLOPES * op.Relu(-x), "PRelu"),
    make_case("negated-relu", lambda x: op.Relu(x) + SLOPES * -op.Relu(-x), "PRelu"),
    make_case("abs", lambda x: op.Relu(x) + SLOPES * (x - op.Abs(x)) * 0.5, "PRelu"),
    make_case("min-max", lambda x: op.Max(0.0, x) + SLOPES * op.Min(0.0, x), "PRelu"),
    make_case("select", lambda x: op.Where(op.Less(x, 0.0), x * SLOPES, x), "PRelu"),
    make_case("max", lambda x: op.Max(0.2 * x, x), "LeakyRelu"),
    make_case("mixture", lambda x: 0.625 * x + 0.375 * op.Abs(x), "LeakyRelu"),
    make_case("one-slope", lambda x: op.PRelu(x, [0.25]), "LeakyRelu"),
    make_case(
        "other-at-zero",
        lambda x: op.Where(
            op.Greater(y := op.Round(x), 0.0), y, op.Where(op.Less(y, 0.0), y * 0.2, 5.0)
        ),
        None,
    ),
    make_case("steep-max", lambda x: op.Max(x * 2.0, x), None),
    make_case("max-with-any-slopes", lambda x: op.Max(x * (3 * SLOPES), x), None),
    make_case("other-threshold", lambda x: op.Where(op.Less(x, 1.0), x * SLOPES, x), None),
    make_case("slopes-broadcast", lambda x: op.Relu(x) - SLOPES * op.Relu(-x), None, (3, 1)),
)


def build_mean(x, axes=(-1,)):
    return op.ReduceMean(x, axes=axes)


def subtract_max(x, axis=1):
    return x - op.ReduceMax(x, axes=[axis])


test_softmax = make_rule_test(
    make_case("plain", lambda x: (e := op.Exp(x)) / op.ReduceSum(e, [1]), "Softmax"),
    make_case(
        "shifted", lambda x: (e := op.Exp(subtract_max(x))) / op.ReduceSum(e, [1]), "Softmax"
    ),
    make_case("shifted-across", lambda x: op.Softmax(subtract_max(x), axis=2), None),
    make_case(
        "misaligned", lambda x: (e := op.Exp(x)) / op.ReduceSum(e, [1], keepdims=0), None, (3, 3)
    ),
    make_case("log-of-a-shared-softmax", lambda x: (op.Log(y := op.Softmax(x)), y), None),
    make_case("log", lambda x: op.Log(op.Softmax(x)), "LogSoftmax"),
    make_case(
        "log-sum",
        lambda x: (s := subtract_max(x)) - op.Log(op.ReduceSum(op.Exp(s), [1])),
        "LogSoftmax",
    ),
)


def standardize_tensor(x, axes=(-1,), variance_axes=None):
    deviation = x - build_mean(x, axes)
    return deviation / op.Sqrt(build_mean(deviation**2.0, variance_axes or axes) + 1e-3)


def build_moments_norm(x, gain, bias, axes):
    """Builds the decomposition of tf.nn.moments and tf.nn.batch_normalization."""
    center = build_mean(x, axes)
    deviation = x - center
    scale = op.Reciprocal(op.Sqrt(build_mean(deviation * deviation, axes) + 1e-3)) * gain
    return x * scale + (bias - center * scale)


def build_one_pass_norm(x):
    center = op.ReduceSum(x, [2]) * 0.25
    variance = op.Max(0.0, op.ReduceSum(x * x, [2]) * 0.25 - center * center)
    return (x - center) * (op.Reciprocal(op.Sqrt(variance + 1e-3)) * GAIN) + BIAS


def build_rms_norm(x):
    return GAIN * (x * (1.0 / op.Sqrt(op.ReduceMean(x**2.0, [-1]) + 1e-3)))


def build_grouped_norm(x, groups):
    ones, zeros = np.ones(groups, np.float32), np.zeros(groups, np.float32)
    norm = op.InstanceNormalization(op.Reshape(x, [0, groups, -1]), ones, zeros)
    return op.Reshape(norm, [2, 4, 3, 5]) * GAIN[:, None, None] + BIAS[:, None, None]


IMAGE = (2, 4, 3, 5)

test_norms = make_rule_test(
    make_case(
        "layer", lambda x: standardize_tensor(x) * GAIN + BIAS, "LayerNormalization", ("n", 3, 4)
    ),
    make_case(
        "layer-two-axes", lambda x: standardize_tensor(x, (0, 1)), "LayerNormalization", (3, 4)
    ),
    make_case(
        "layer-moments", lambda x: build_moments_norm(x, GAIN, BIAS, [2]), "LayerNormalization"
    ),
    make_case("layer-one-pass", build_one_pass_norm, "LayerNormalization"),
    make_case(
        "layer-old-opset", lambda x: standardize_tensor(x) * GAIN + BIAS, None, (2, 4), opset=14
    ),
    make_case("layer-other-axes", lambda x: standardize_tensor(x, (2,), (1,)), None),
    make_case(
        "instance",
        lambda x: build_moments_norm(x, GAIN[:, None, None], BIAS[:, None, None], [2, 3]),
        "InstanceNormalization",
        IMAGE,
    ),
    make_case(
        "instance-of-any-length",
        lambda x: standardize_tensor(op.Conv(x, make_weights(2, 3, 1))),
        "Conv InstanceNormalization",
        (2, 3, "n"),
    ),
    make_case("instance-that-may-be-empty", lambda x: standardize_tensor(x), None, (2, 3, "n")),
    make_case(
        "rms-of-another",
        lambda x, y: y / op.Sqrt(op.ReduceMean(x**2.0, [-1]) + 1e-3),
        None,
        opset=23,
    ),
    make_case(
        "l2", lambda x: x / op.Max(op.ReduceL2(x, axes=[2]), 1e-6), "L2_NORMALIZATION", to="tflite"
    ),
    make_case("l2-with-a-floor", lambda x: x / op.Max(op.ReduceL2(x, axes=[2]), 1.5), None),
    make_case("rms", build_rms_norm, "RMSNormalization", opset=23),
    make_case("rms-old-opset", build_rms_norm, "Pow ReduceMean Add Sqrt Div Mul", opset=18),
    make_case("groups-of-one", lambda x: build_grouped_norm(x, 4), "InstanceNormalization", IMAGE),
    make_case(
        "groups-that-the-runtime-would-expand-again",
        lambda x: build_grouped_norm(x, 2),
        "Reshape*2 InstanceNormalization BatchNormalization",
        IMAGE,
        opset=21,
    ),
    make_case("rsqrt", lambda x: 1.0 / op.Sqrt(op.Exp(x)), "EXP RSQRT", to="tflite"),
    make_case(
        "rsqrt-broadcasts",
        lambda x: np.ones((3, 4), np.float32) / op.Sqrt(op.Exp(x)),
        "EXP RSQRT MUL",
        (1, 4),
        to="tflite",
    ),
    make_case("squared-difference", lambda x, y: (x - y) ** 2.0, "SQUARED_DIFFERENCE", to="tflite"),
    make_case(
        "rectified-difference", lambda x, y: op.Relu(x - y) ** 2.0, "SUB SQUARE", to="tflite"
    ),
)
