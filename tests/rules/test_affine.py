"""Scales, shifts and pads are folded into adjacent layers."""

import numpy as np
import pytest
from models import convert_model, make_weights
from onnx import TensorProto
from rules.cases import build_model, make_case, make_rule_test, op

IMAGE = (2, 4, 6, 6)
TOKENS = ("n", 5, 8)
SAME = {"pads": [1, 1, 1, 1]}


def make_channel_weights(count=6, seed=0, low=-1.0):
    return make_weights(count, 1, 1, seed=seed, low=low)


def build_batch_norm(x, count=6, seed=0):
    gamma, bias, mean = (make_weights(count, seed=seed + index) for index in range(3))
    return op.BatchNormalization(x, gamma, bias, mean, make_weights(count, low=0.1))


def build_conv(x, group=1, count=6, seed=0, **attributes):
    filters = make_weights(count, 4 // group, 3, 3, seed=seed)
    return op.Conv(x, filters, make_weights(count), group=group, **attributes)


def build_conv_transpose(x, group=1):
    return op.ConvTranspose(x, make_weights(4, 6 // group, 2, 3), group=group, strides=[2, 1])


def build_dense(x, columns=6, seed=0):
    return x @ make_weights(8, columns, seed=seed) + make_weights(columns, seed=seed)


def build_shared_filters(x, y):
    filters, bias = make_weights(6, 4, 1, 1), make_weights(6)
    return build_batch_norm(op.Conv(x, filters, bias)), build_batch_norm(
        op.Conv(y, filters, bias), seed=5
    )


def build_attention_scores(x, scale_product):
    parts = op.Split(build_dense(x, 12), axis=2, results=3)
    q, k, v = (op.Reshape(part, [0, 0, 2, 2]) for part in parts)
    q, k = op.Transpose(q, perm=[0, 2, 1, 3]), op.Transpose(k, perm=[0, 2, 3, 1])
    return (q @ k) / 3.0 if scale_product else (q * 0.7) @ (k * 0.7), v


def swap_halves(x):
    left, right = op.Split(build_dense(x), axis=2, results=2)
    return op.Concat(right, left, axis=2) * make_weights(6)


ATTENTION = "MatMul*2 Add Split Reshape Transpose*2"

test_fold_into_producer = make_rule_test(
    make_case("batch-norm", lambda x: build_batch_norm(build_conv(x)), "Conv", IMAGE),
    make_case("grouped", lambda x: build_batch_norm(build_conv(x, group=2)), "Conv", IMAGE),
    make_case(
        "depth-multiplier", lambda x: build_conv(x, 4, 8) * make_channel_weights(8), "Conv", IMAGE
    ),
    make_case(
        "transposed", lambda x: build_batch_norm(build_conv_transpose(x)), "ConvTranspose", IMAGE
    ),
    make_case(
        "transposed-grouped",
        lambda x: build_batch_norm(build_conv_transpose(x, 2)),
        "ConvTranspose",
        IMAGE,
    ),
    make_case(
        "chain",
        lambda x: 2.0 - -(build_conv(x) + make_channel_weights()) / make_channel_weights(low=0.5),
        "Conv",
        IMAGE,
    ),
    make_case(
        "scalar-bias",
        lambda x: op.Conv(x, make_weights(6, 4, 1, 1)) + make_weights(1),
        "Conv",
        IMAGE,
    ),
    make_case("along-the-width", lambda x: build_conv(x, **SAME) + make_weights(6), None, IMAGE),
    make_case(
        "second-user", lambda x: (build_batch_norm(y := build_conv(x)), op.Sin(y)), None, IMAGE
    ),
    make_case("sibling-biases", lambda x: ((y := build_conv(x)) + 1.0, y + 2.0), None, IMAGE),
    make_case("shared-filters", build_shared_filters, "Conv*2", IMAGE, IMAGE),
    make_case(
        "computed-bias",
        lambda x, y: op.Conv(x, make_weights(6, 4, 1, 1), y) + 1.0,
        None,
        IMAGE,
        (6,),
    ),
    make_case("rounding-trick", lambda x: build_conv(x) + 12582912.0 - 12582912.0, None, IMAGE),
    make_case(
        "through-relu",
        lambda x: op.Relu(build_conv(x)) * make_channel_weights(low=0.1),
        "Conv Relu",
        IMAGE,
    ),
    make_case("negative-through-relu", lambda x: op.Relu(build_conv(x)) * -2.0, None, IMAGE),
    make_case("shift-through-relu", lambda x: op.Relu(build_conv(x)) + 2.0, None, IMAGE),
    make_case(
        "through-concat",
        lambda x: build_batch_norm(
            op.Concat(build_conv(x, count=2), build_conv(x, count=4), axis=1)
        ),
        "Conv*2 Concat",
        IMAGE,
    ),
    make_case(
        "shift-through-padded-average",
        lambda x: (
            op.AveragePool(build_conv(x), kernel_shape=[3, 3], count_include_pad=1, **SAME) + 1.0
        ),
        None,
        IMAGE,
    ),
    make_case("gemm", lambda x: build_batch_norm(build_dense(x)), "Gemm", ("n", 8)),
    make_case(
        "gemm-transposed",
        lambda x: op.Gemm(x, make_weights(6, 8), transB=1) * make_weights(6),
        "Gemm",
        (6, 8),
    ),
    make_case("gemm-rows", lambda x: build_dense(x) * make_weights(6, 1), "Gemm Mul", (6, 8)),
    make_case("gemm-residual", lambda x, y: y + x @ make_weights(8, 6), "Gemm", (3, 8), (3, 6)),
    make_case("summand-broadcasts", lambda x, y: y + x @ make_weights(8, 6), None, (1, 8), (3, 6)),
    make_case("layer-scale", lambda x: make_weights(6) * build_dense(x), "MatMul Add", TOKENS),
    make_case(
        "per-head",
        lambda x: op.Reshape(build_dense(x), [0, 0, 2, 3]) * make_weights(2, 1),
        "MatMul Add Reshape",
        TOKENS,
    ),
    make_case(
        "scaled-queries-and-keys", lambda x: build_attention_scores(x, False), ATTENTION, TOKENS
    ),
    make_case("scaled-scores", lambda x: build_attention_scores(x, True), ATTENTION, TOKENS),
    make_case("both-parts-of-a-split", swap_halves, None, TOKENS),
    make_case(
        "layer-norm",
        lambda x: op.LayerNormalization(x, make_weights(8)) * 2.0 + make_weights(8, seed=1),
        "LayerNormalization",
        TOKENS,
    ),
    make_case(
        "two-batch-norms",
        lambda x: build_batch_norm(build_batch_norm(x, 4), 4, 5),
        "BatchNormalization",
        IMAGE,
    ),
    make_case(
        "embedding",
        lambda x: op.Gather(make_weights(5, 8), x) * 3.0,
        "Gather",
        (3,),
        dtype=np.int64,
    ),
    make_case(
        "as-batch-norm-far-from-zero",
        lambda x: (x - (make_channel_weights(4) + 4000)) / 3.0,
        None,
        IMAGE,
    ),
    make_case(
        "as-batch-norm", lambda x: (x - make_channel_weights(4)) / 3.0, "BatchNormalization", IMAGE
    ),
)


def build_scaled_projections(x):
    scaled = op.Sin(x) * make_weights(8) + make_weights(8, seed=1)
    return build_dense(scaled), build_dense(scaled, seed=1)


test_fold_into_consumer = make_rule_test(
    make_case("batch-norm", lambda x: build_conv(build_batch_norm(x, 4)), "Conv", IMAGE),
    make_case("grouped", lambda x: build_conv(build_batch_norm(x, 4), group=2), "Conv", IMAGE),
    make_case(
        "padded-scale", lambda x: build_conv(x * make_channel_weights(4), **SAME), "Conv", IMAGE
    ),
    make_case(
        "padded-shift", lambda x: build_conv(x + make_channel_weights(4), **SAME), None, IMAGE
    ),
    make_case(
        "same-padded-shift", lambda x: build_conv(x + 1.0, auto_pad="SAME_UPPER"), None, IMAGE
    ),
    make_case(
        "transposed-scale",
        lambda x: build_conv_transpose(x * make_channel_weights(4), 2),
        "ConvTranspose",
        IMAGE,
    ),
    make_case("large-shift", lambda x: build_conv(x - 4000.0), None, IMAGE),
    make_case(
        "half-precision-would-overflow",
        lambda x, y: (x * np.float16(100)) @ (y * np.float16(90)),
        None,
        (2, 3),
        (3, 2),
        dtype=np.float16,
    ),
    make_case(
        "gate-joins-the-weights",
        lambda x: build_dense(x * op.Sin(x) * 0.5),
        "SIN MUL FULLY_CONNECTED",
        (3, 8),
        to="tflite",
    ),
    make_case("transposed-shift", lambda x: build_conv_transpose(x + 1.0), None, IMAGE),
    make_case(
        "flattened",
        lambda x: build_dense(op.Flatten(build_batch_norm(x, 2))),
        "Flatten Gemm",
        (3, 2, 2, 2),
    ),
    make_case("projections", build_scaled_projections, "Sin MatMul*2 Add*2", TOKENS),
    make_case(
        "other-user", lambda x: (build_dense(y := x * make_weights(8)), op.Sin(y)), None, TOKENS
    ),
    make_case("along-the-rows", lambda x: build_dense(x * make_weights(5, 1)), None, TOKENS),
    make_case(
        "both-operands", lambda x, y: (x * 0.5) @ (y * 0.3), "Mul MatMul", (2, 3, 4), (2, 4, 5)
    ),
    make_case(
        "gate-stays-whole",
        lambda x: build_dense(x * (op.Erf(x / 2**0.5) + 1.0) * 0.5),
        None,
        TOKENS,
    ),
)


def build_projections(x, count):
    return tuple(build_dense(x, seed=seed) for seed in range(count))


def build_pointwise(x, perm):
    return op.Transpose(op.Transpose(x, perm=[0, 2, 3, 1]) @ make_weights(4, 3), perm=perm)


def build_tied_weights(x, transform):
    table = make_weights(200, 100)
    return op.Gather(table, x) @ transform(table)


def transpose_with_change(table):
    result = table.T.copy()
    result[50, 120] += 1
    return result


test_matmuls = make_rule_test(
    make_case("projections", lambda x: build_projections(x, 3), "MatMul Add Split", TOKENS),
    make_case("many-projections", lambda x: build_projections(x, 20), "Gemm Split", (1, 8)),
    make_case("two-projections", lambda x: build_projections(x, 2), None, TOKENS),
    make_case("along-the-channels", lambda x: build_pointwise(x, [0, 3, 1, 2]), "Conv", IMAGE),
    make_case("into-another-layout", lambda x: build_pointwise(x, [0, 3, 2, 1]), None, IMAGE),
    make_case(
        "almost-tied",
        lambda x: build_tied_weights(x, transpose_with_change),
        None,
        (3,),
        dtype=np.int64,
    ),
)


@pytest.mark.parametrize(("shape", "opset"), [((3,), 17), (("n", "m"), 17), (("n", "m"), 13)])
def test_tied_weights_are_stored_once(tmp_path, shape, opset):
    model = build_model(lambda x: build_tied_weights(x, np.transpose), [shape], opset, np.int64)
    result = convert_model(tmp_path, model)
    assert result.path.stat().st_size < 1.1 * make_weights(200, 100).nbytes


def build_pad(x, fill=None, channels=0, **attributes):
    return op.Pad(x, [0, channels, 1, 0, 0, 0, 1, 1], fill, **attributes)


def build_same_pad(x, window):
    """Pads the rows for a stride of 2 with floating-point arithmetic, as timm does."""
    rows = op.Cast(op.Shape(x)[2:3], to=TensorProto.FLOAT)
    total = op.Clip((op.Ceil(rows / 2.0) - 1.0) * 2.0 + window - rows, 0.0)
    front = op.Floor(total / 2.0)
    pads = op.Concat([0.0, 0.0], front, [1.0, 0.0, 0.0], total - front, [1.0], axis=0)
    return op.Pad(x, op.Cast(pads, to=TensorProto.INT64))


def build_max_pool(x, **attributes):
    return op.MaxPool(x, kernel_shape=[3, 3], **attributes)


def build_average_pool(x, **attributes):
    return op.AveragePool(x, kernel_shape=[3, 3], **attributes)


def build_repeat(x, inner, repeats, outer):
    return op.Reshape(op.Tile(op.Reshape(x, inner), repeats), outer)


test_windows = make_rule_test(
    make_case("pad", lambda x: build_conv(build_pad(x), strides=[2, 1], **SAME), "Conv", IMAGE),
    make_case(
        "pad-and-same",
        lambda x: build_conv(build_pad(x), strides=[2, 2], auto_pad="SAME_LOWER"),
        "Conv",
        IMAGE,
    ),
    make_case("crop", lambda x: build_conv_transpose(x)[:, :, 1:-3], "ConvTranspose", IMAGE),
    make_case("crop-of-channels", lambda x: build_conv_transpose(x)[:, 1:], None, IMAGE),
    make_case("crop-with-a-step", lambda x: build_conv_transpose(x)[:, :, 1::2], None, IMAGE),
    make_case(
        "crop-that-may-leave-nothing",
        lambda x: build_conv_transpose(x)[:, :, 1:-3],
        None,
        (2, 4, "n", 6),
    ),
    make_case("other-fill", lambda x: build_conv(build_pad(x, 1.5)), None, IMAGE),
    make_case("mirror", lambda x: build_conv(build_pad(x, mode="reflect")), None, IMAGE),
    make_case("channels", lambda x: build_conv(build_pad(x, channels=1)), None, (2, 3, 6, 6)),
    make_case("max-pool", lambda x: build_max_pool(build_pad(x, -np.inf)), "MaxPool", IMAGE),
    make_case("max-pool-zeros", lambda x: build_max_pool(build_pad(x)), None, IMAGE),
    make_case(
        "max-pool-after-relu",
        lambda x: build_max_pool(build_pad(op.Relu(x))),
        "MaxPool Relu",
        IMAGE,
    ),
    make_case("average", lambda x: build_average_pool(build_pad(x)), "AveragePool", IMAGE),
    make_case(
        "average-may-be-empty", lambda x: build_average_pool(build_pad(x)), None, (2, 4, "n", 6)
    ),
    make_case(
        "average-own-padding", lambda x: build_average_pool(build_pad(x), **SAME), None, IMAGE
    ),
    make_case(
        "upsampling",
        lambda x: build_repeat(x, [2, 4, 6, 1, 6, 1], [1, 1, 1, 2, 1, 3], [2, 4, 12, 18]),
        "Resize",
        IMAGE,
    ),
    make_case(
        "shared-heads",
        lambda x: build_repeat(x, [2, 4, 1, 6, 6], [1, 1, 3, 1, 1], [2, 12, 6, 6]),
        "Gather",
        IMAGE,
    ),
    make_case(
        "computed-same",
        lambda x: build_conv(build_same_pad(x, 3.0), strides=[2, 1]),
        "Conv",
        (2, 4, "n", 6),
        flags=["--enable", "assume-exact-float-sizes"],
    ),
    make_case(
        "tiling",
        lambda x: build_repeat(x, [2, 4, 6, 1, 6], [1, 1, 1, 2, 1], [2, 4, 6, 12]),
        None,
        IMAGE,
    ),
)


def test_computed_pad_other_than_same_is_not_folded(tmp_path):
    model = build_model(
        lambda x: build_conv(build_same_pad(x, 5.0), strides=[2, 1]),
        [(2, 4, "n", 6)],
        17,
        np.float32,
    )
    assert convert_model(tmp_path, model).ops["Pad"] == 1


def build_branch(x, window, pads=None, size=4, seed=0, **attributes):
    filters = make_weights(size, size // attributes.get("group", 1), *window, seed=seed)
    pads = pads or [dim // 2 for dim in window] * 2
    return op.Conv(x, filters, make_weights(size, seed=seed + 1), pads=pads, **attributes)


def make_branch_pair(first, second, **attributes):
    return lambda x: (
        build_branch(x, first, **attributes) + build_branch(x, second, seed=2, **attributes)
    )


PLANES = (1, 4, "n", 7)

test_parallel_branches = make_rule_test(
    make_case("centre", make_branch_pair((1, 1), (3, 3)), "Conv", PLANES),
    make_case("row", make_branch_pair((3, 5), (1, 3), group=2, strides=[2, 2]), "Conv", PLANES),
    make_case(
        "corner",
        lambda x: build_branch(x, (2, 2), [1, 0, 0, 1]) + build_branch(x, (1, 1)),
        "Conv",
        PLANES,
    ),
    make_case("large", make_branch_pair((3, 3), (1, 1), size=256), "Conv", (1, 256, 3, 3)),
    make_case(
        "to-tflite", make_branch_pair((3, 3), (1, 1)), "CONV_2D TRANSPOSE*2", PLANES, to="tflite"
    ),
    make_case("crossed", make_branch_pair((1, 3), (3, 1)), None, PLANES),
    make_case(
        "other-groups",
        lambda x: build_branch(x, (3, 3)) + build_branch(x, (1, 1), group=2),
        None,
        PLANES,
    ),
    make_case(
        "used",
        lambda x: ((y := build_branch(x, (3, 3))) + build_branch(x, (1, 1)), y),
        None,
        PLANES,
    ),
)
