"""Merged constants keep the precision and the range of the source.

Each case runs on inputs that expose the loss, and compares every column at its own magnitude.
"""

import numpy as np
import pytest
from models import convert_model, make_weights
from onnx.reference import ReferenceEvaluator
from rules.cases import build_model, op
from runtimes import run_model, run_onnx_session

IMAGE = (1, 4, 3, 3)
ROWS = (6, 4)
MASK = np.float32([1, 1, 0])
BIAS = np.float32([0, 1, 2])
half = np.float16


def make_sample(mean, deviation, shape=ROWS, dtype=np.float32):
    return (mean + deviation * np.float64(make_weights(*shape, seed=7))).astype(dtype)


def build_dense(x, gain=1.0, columns=3, dtype=np.float32):
    return x @ (make_weights(4, columns) * gain).astype(dtype) + (
        make_weights(columns) * gain
    ).astype(dtype)


def build_conv(x, gain=1.0, dtype=np.float32):
    return op.Conv(x, (make_weights(4, 4, 1, 1) * gain).astype(dtype))


def build_identity_conv(x, *bias):
    return op.Conv(x, np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1), *bias)


def make_channel_values(number, dtype=np.float32):
    return (number * np.linspace(1, 1.5, 4)).astype(dtype).reshape(4, 1, 1)


def make_filled(number, dtype=np.float32):
    return np.full(4, number, dtype)


def build_batch_norm(x, gain=1.0, mean=0.0, variance=1.0, dtype=np.float32, epsilon=1e-5):
    parameters = [make_filled(number, dtype) for number in (gain, 0, mean, variance)]
    return op.BatchNormalization(x, *parameters, epsilon=epsilon)


def build_scale_chain(x):
    """Every factor is safe alone. The product overflows in one column of unread weights."""
    x = x @ make_weights(4, 2048)
    factors = np.ones(2048, np.float32)
    factors[5] = 1e9
    for _ in range(5):
        x = op.Relu(x * factors)
    return x


def make_case(name, function, x):
    return pytest.param(function, x, id=name)


# fmt: off
FLOAT32_CASES = [
    make_case("mask-absorbs-bias", lambda x: op.Softmax((x - 1.0) * 1e9 + BIAS), MASK),
    make_case("reversed-mask", lambda x: op.Softmax((1.0 - x) * -1e9 + BIAS), MASK),
    make_case("expanded-mask", lambda x: op.Softmax(x * 1e9 - 1e9 + BIAS), MASK),
    make_case("mask-in-two-factors", lambda x: op.Softmax((x - 1.0) * 3e4 * 3e4 + BIAS), MASK),
    make_case("mask-in-a-layer", lambda x: op.Softmax(
        op.Gemm(x, np.eye(3, dtype=np.float32) * 1e9, np.full(3, -1e9, np.float32)) + BIAS),
        MASK[None]),
    make_case("epsilon-in-log", lambda x: op.Log(1.0 - x + 1e-8), MASK),
    make_case("epsilon-in-divisor", lambda x: 3.0 / ((x - 1.0) * 2.0 + 1e-6), MASK),
    make_case("small-second-term", lambda x: x + 3.477 + 3e-5, make_sample(-3.477, 3e-5)),
    make_case("amplified-sum", lambda x: (x - 100.0 + 1.001) * 1e4, make_sample(98.999, 1e-3)),
    make_case("small-std-dense", lambda x: build_dense((x - 122.4) / 1e-3),
        make_sample(122.4, 1e-3)),
    make_case("small-std-conv", lambda x: build_conv((x - 0.5) * 1e4),
        make_sample(0.5, 1e-4, IMAGE)),
    make_case("std-in-the-weights", lambda x: build_dense(x - 37.7, 1e3), make_sample(37.7, 1e-3)),
    make_case("std-behind-the-layer", lambda x: op.Relu((x - 9.1) @ make_weights(4, 3)) * 1e4,
        make_sample(9.1, 1e-4)),
    make_case("small-weights-hide-std", lambda x: build_dense((x - 1.0) / 1e-5, 1e-5),
        make_sample(1, 1e-5)),
    make_case("small-gain-hides-std", lambda x: (x - 1.0) / 1e-5 * 2e-5 @ make_weights(4, 3),
        make_sample(1, 1e-5)),
    make_case("small-std-as-batch-norm", lambda x: (x - 50.0) / make_channel_values(1e-3),
        make_sample(50, 1e-3, IMAGE)),
    make_case("small-std-behind-conv", lambda x: build_identity_conv(x, make_filled(-50)) / 1e-3,
        make_sample(50, 1e-3, IMAGE)),
    make_case("small-std-in-a-ramp", lambda x: op.Clip((x - 100.0) * 300.0, 0.0, 1.0),
        make_sample(100.002, 1e-3)),
    make_case("narrow-ramp", lambda x: op.Clip(x - 100.0, 0.0, 0.003) / 0.003,
        make_sample(100.002, 1e-3)),
    make_case("rounded-gate", lambda x: x * op.Sigmoid(x + 12582912.0 - 12582912.0),
        make_sample(0, 2)),
    make_case("product-before-floor", lambda x: op.Floor(x * 0.1 * 10.0 / 49.0 * 49.0),
        np.arange(200, dtype=np.float32)),
    make_case("branch-cancels", lambda x: build_identity_conv(x, make_filled(-1e6)) + build_conv(x,
        1e-7),
        np.full(IMAGE, 1e6, np.float32)),
    make_case("factors-overflow", lambda x: x * 1e14 * 1e14 * 1e14, make_sample(0, 1e-20)),
    make_case("factors-underflow", lambda x: x * 1e-14 * 1e-14 * 1e-14, make_sample(0, 1e30)),
    make_case("weights-overflow", lambda x: build_conv(x, 1e30) * 1e12,
        make_sample(0, 1e-20, IMAGE)),
    make_case("weights-underflow", lambda x: build_conv(x * 1e-12, 1e-30),
        make_sample(0, 1e30, IMAGE)),
    make_case("unread-weights-overflow", lambda x: x @ (make_weights(4, 2048) * 1e36) * 1e4,
        make_sample(0, 1e-20)),
    make_case("chain-overflows", build_scale_chain, make_sample(0, 1e-20)),
]

FLOAT16_CASES = [
    make_case("batch-norm-overflows", lambda x: build_batch_norm(build_conv(x, 60, half), 8, 0, 0,
        half),
        make_sample(0, 1e-3, IMAGE, half)),
    make_case("weights-overflow", lambda x: build_conv(x, 2e3, half) * half(100),
        make_sample(0, 1e-2, IMAGE, half)),
    make_case("weights-underflow", lambda x: build_conv(x * half(0.01), 1e-4, half),
        make_sample(0, 1e4, IMAGE, half)),
    make_case("one-column-underflows", lambda x: x @ half(make_weights(4, 2) * [1,
        1e-4]) * half(0.01),
        make_sample(0, 1e4, dtype=half)),
    make_case("one-large-weight-overflows",
        lambda x: x @ half(make_weights(4, 4099) + 3e4 * (np.arange(4099) == 4000)) * half(4),
        make_sample(0.1, 0.01, dtype=half)),
    make_case("reciprocal-overflows", lambda x: build_conv(x, 1e-2, half) / half(1e-5),
        make_sample(0, 1, IMAGE, half)),
    make_case("factors-overflow", lambda x: x * half(100) * half(100) * half(100),
        make_sample(0, 1e-2, dtype=half)),
    make_case("gain-overflows", lambda x: op.LayerNormalization(x,
        make_filled(6e4, half)) * half(1.2),
        np.full(ROWS, 1, half)),
    make_case("mask-absorbs-bias", lambda x: (x - half(1)) * half(100) + half([0.01, 0.02, 0.03]),
        np.ones(3, half)),
    make_case("small-std", lambda x: build_dense((x - half(2)) / half(0.01), dtype=half),
        make_sample(2, 0.01, dtype=half)),
]
# fmt: on


def run_unoptimized(path, x):
    """The optimizer of ONNX Runtime 1.32 makes some of these merges itself, in the source too."""
    feed = {"x0": x}
    outputs = (
        run_onnx_session(path, feed, False) if path.suffix == ".onnx" else run_model(path, feed)
    )
    (output,) = outputs.values()
    return output


def check_conversion(directory, function, x, to):
    model = build_model(function, [x.shape], 17, x.dtype)
    result = convert_model(directory, model, to=to, feeds=[])
    expected = run_unoptimized(directory / "source.onnx", x)
    actual = run_unoptimized(result.path, x)
    assert np.isfinite(expected).all()
    expected, actual = np.atleast_2d(np.float64(expected), np.float64(actual))
    column_max = np.abs(expected).reshape(-1, expected.shape[-1]).max(axis=0)
    tolerance = 4e-3 if x.dtype == half else 5e-5
    assert (np.abs(actual - expected) <= tolerance * column_max).all(), result.fired
    return result


@pytest.mark.parametrize("to", ["onnx", "tflite"])
@pytest.mark.parametrize(("function", "x"), FLOAT32_CASES + FLOAT16_CASES)
def test_unsafe_merge_is_declined(tmp_path, function, x, to):
    check_conversion(tmp_path, function, x, to)


def test_decomposed_float16_norm_does_not_overflow(tmp_path):
    """ONNX Runtime computes float16 in float32 on a CPU. The reference rounds every result."""
    x = make_sample(0, 1e3, dtype=half)
    model = build_model(lambda x: op.LayerNormalization(x, make_filled(1, half)), [ROWS], 17, half)
    result = convert_model(tmp_path, model, "--opset", "13", feeds=[{"x0": x}])
    (actual,) = ReferenceEvaluator(str(result.path)).run(None, {"x0": x})
    deviations = np.float64(x) - np.float64(x).mean(axis=1, keepdims=True)
    np.testing.assert_allclose(actual, deviations / deviations.std(axis=1)[:, None], atol=2e-3)


@pytest.mark.parametrize(
    "function",
    [lambda x: x, build_identity_conv],
    ids=["alone", "behind-conv"],
)
def test_batch_norm_subtracts_large_mean_first(tmp_path, function):
    """ONNX Runtime distributes the scale itself, so the reference is the definition."""
    x = make_sample(1000, 1e-2, IMAGE)
    model = build_model(
        lambda x: build_batch_norm(function(x), mean=1000, variance=1e-4, epsilon=0.0),
        [IMAGE],
        17,
        np.float32,
    )
    (actual,) = run_model(
        convert_model(tmp_path, model, to="tflite", feeds=[]).path, {"x0": x}
    ).values()
    np.testing.assert_allclose(actual, (np.float64(x) - 1000) / 1e-2, atol=1e-5)


def normalize_image(x, dtype):
    return (x - make_channel_values(0.4, dtype)) / make_channel_values(0.229, dtype)


DEAD_CHANNEL = np.float32([1, 1e-42, 0, 2]).reshape(4, 1, 1)

# fmt: off
SAFE_CASES = [
    make_case("bytes", lambda x: build_conv((x - 127.5) / 127.5), make_sample(127.5, 127, IMAGE)),
    make_case("mean-only", lambda x: build_conv(x - 123.7, 0.1), make_sample(127.5, 127, IMAGE)),
    make_case("mean-and-std", lambda x: build_conv(normalize_image(x / 255.0, np.float32)),
        make_sample(127.5, 127, IMAGE)),
    make_case("dead-channel", lambda x: build_conv(x) * DEAD_CHANNEL, make_sample(0, 1, IMAGE)),
    make_case("zero-variance", lambda x: build_batch_norm(build_conv(x), 1, 2, 0),
        make_sample(0, 1, IMAGE)),
    make_case("extreme-factors-cancel", lambda x: build_conv(x, 1e-20) * 1e20,
        make_sample(0, 1, IMAGE)),
    make_case("exact-sum-before-root", lambda x: op.Sqrt(x + 1.0 + 2.0), make_sample(0, 1)),
    make_case("exact-product-before-floor", lambda x: op.Floor(x * 0.25 * 3.0), make_sample(0, 9)),
    make_case("float16-batch-norm", lambda x: build_batch_norm(build_conv(x, 1, half), 2, 0.5, 0.3,
        half),
        make_sample(0, 1, IMAGE, half)),
    make_case("float16-bytes", lambda x: build_conv(x / half(255), 1, half),
        make_sample(127.5, 127, IMAGE, half)),
]
# fmt: on


@pytest.mark.parametrize(("function", "x"), SAFE_CASES)
def test_safe_merge_is_applied(tmp_path, function, x):
    result = check_conversion(tmp_path, function, x, "onnx")
    assert result.ops.total() - result.ops["Sqrt"] - result.ops["Floor"] == 1, result.ops
