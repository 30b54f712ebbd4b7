"""Patterns that other optimizers have miscompiled: exo, moco-tf, Arm NN and nnc."""

import itertools

import numpy as np
from models import convert_model, make_weights, parse_onnx
from onnx import TensorProto
from rules.cases import make_case, make_rule_test, op
from rules.test_recognition import build_moments_norm

IMAGE = (2, 4, 5, 6)
COUNT = np.arange(24).reshape(2, 3, 4)
GAIN, BIAS = make_weights(4, 1, 1), make_weights(4, 1, 1, seed=1)


def build_conv(x, bias=None, seed=0):
    return op.Conv(x, make_weights(4, 4, 1, 1, seed=seed), bias)


def build_transpose(x, *perm):
    return op.Transpose(x, perm=perm)


def build_shared_shape(x, y):
    target = [2, -1]
    return op.Reshape(x, target), op.Reshape(y, target)


def build_shared_bias(x):
    bias = make_weights(4)
    return build_conv(x, bias) + BIAS, build_conv(x, bias, seed=1)


def add_integers(x, constant):
    return op.Cast(x, to=TensorProto.INT64) + constant


test_folding = make_rule_test(
    make_case(
        "reshape-of-integers",
        lambda x: add_integers(x, op.Reshape(COUNT.ravel(), [2, 3, 4])),
        "Cast Add",
    ),
    make_case(
        "transpose-of-integers",
        lambda x: add_integers(x, build_transpose(COUNT.T.copy(), 2, 1, 0)),
        "Cast Add",
    ),
    make_case(
        "strided-slice",
        lambda x: add_integers(x, op.Slice(COUNT, [-1, -4], [-4, 4], [1, 2], [-1, 2])),
        "Cast Add",
        (2, 3, 2),
    ),
    make_case("scalar-result", lambda x: x * op.ReduceSum(make_weights(3), keepdims=0), "Mul"),
    make_case("shared-wildcard", build_shared_shape, "Reshape*2", (4, 3), (2, 5, 2)),
)

test_biases = make_rule_test(
    make_case(
        "other-user-of-product", lambda x: ((y := build_conv(x)) + BIAS, op.Sin(y)), None, IMAGE
    ),
    make_case(
        "two-biases-of-one-product", lambda x: ((y := build_conv(x)) + BIAS, y + GAIN), None, IMAGE
    ),
    make_case("shared-bias", build_shared_bias, "Conv*2", IMAGE),
    make_case("dense", lambda x: x @ make_weights(4, 3) - make_weights(3), "Gemm", (2, 4)),
    make_case("computed-bias", lambda x, y: build_conv(x, y) + BIAS, None, IMAGE, (4,)),
    make_case(
        "vector-meets-the-width",
        lambda x: build_conv(x) * make_weights(4) + make_weights(4),
        None,
        (2, 4, 4, 4),
    ),
    make_case(
        "one-factor", lambda x: build_conv(x, make_weights(4)) * make_weights(1), "Conv", IMAGE
    ),
    make_case(
        "depth-multiplier",
        lambda x: op.Conv(x, make_weights(12, 1, 3, 3), group=4) * make_weights(12, 1, 1),
        "Conv",
        IMAGE,
    ),
    make_case(
        "constants-broadcast", lambda x: x * make_weights(4, 4) * make_weights(4), "Mul", (4, 4)
    ),
    make_case("distributed", lambda x: (build_conv(x) + BIAS) * GAIN, "Conv", IMAGE),
)


def build_norm_with_inner_relu(x):
    center = op.ReduceMean(x, axes=[2, 3])
    deviation = x - center
    scale = op.Reciprocal(op.Sqrt(op.ReduceMean(deviation * deviation, axes=[2, 3]) + 1e-3)) * GAIN
    return op.Relu(x * scale) + (BIAS - center * scale)


def build_norm(x, gain=GAIN, bias=BIAS, axes=(2, 3)):
    return build_moments_norm(x, gain, bias, axes)


test_instance_norm = make_rule_test(
    make_case(
        "inner-activation",
        build_norm_with_inner_relu,
        "GlobalAveragePool*2 Sub*2 Mul*3 Add*2 Sqrt Div Relu",
        IMAGE,
    ),
    make_case(
        "scalar-parameters", lambda x: build_norm(x, 1.5, 0.5), "InstanceNormalization", IMAGE
    ),
    make_case(
        "gain-adds-an-axis",
        lambda x: build_norm(x, GAIN[None, None]),
        "InstanceNormalization Mul Add",
        IMAGE,
    ),
    make_case(
        "negative-axes", lambda x: build_norm(x, axes=(-2, -1)), "InstanceNormalization", IMAGE
    ),
    make_case(
        "of-a-product", lambda x, y: build_norm(x * y), "Mul InstanceNormalization", IMAGE, IMAGE
    ),
)

test_fused_activations = make_rule_test(
    make_case(
        "other-user", lambda x, y: (op.Relu(s := x + y), op.Sin(s)), "ADD RELU SIN", to="tflite"
    ),
    make_case(
        "two-clamps",
        lambda x, y: (op.Relu(s := x + y), op.Clip(s, 0.0, 6.0)),
        "ADD RELU RELU6",
        to="tflite",
    ),
    make_case(
        "concat", lambda x, y: op.Relu(op.Concat(x, y, axis=1)), "CONCATENATION RELU", to="tflite"
    ),
)


def build_relu_and_other_user(x):
    transposed = build_transpose(x, 0, 2, 1)
    return build_transpose(op.Relu(transposed), 0, 2, 1), op.Sin(transposed)


def build_second_result(x):
    first, second = op.Split(x, axis=2, results=2)
    return op.Cos(first), op.Sin(build_transpose(build_transpose(second, 1, 2, 0), 2, 0, 1))


def concat_and_transpose(parts, axis=1):
    return build_transpose(op.Concat(*parts, axis=axis), 2, 0, 1)


test_movement = make_rule_test(
    make_case(
        "sibling-transposes",
        lambda x: build_transpose(x, 1, 2, 0) * build_transpose(x, 1, 2, 0),
        "Transpose Mul",
    ),
    make_case(
        "sibling-reshapes", lambda x: op.Reshape(x, [6, -1]) * op.Reshape(x, [-1, 4]), "Reshape Mul"
    ),
    make_case(
        "siblings-are-outputs",
        lambda x: (build_transpose(x, 1, 2, 0), build_transpose(x, 1, 2, 0)),
        "Transpose Identity",
    ),
    make_case("inverse-of-a-second-result", build_second_result, "Split Cos Sin"),
    make_case(
        "lower-rank-operand",
        lambda x: build_transpose(build_transpose(x, 1, 2, 0) + make_weights(2), 2, 0, 1),
        "Add",
    ),
    make_case("transpose-as-reshape", lambda x: build_transpose(x, 1, 0, 2), "Reshape", (3, 1, 4)),
    make_case("reshapes", lambda x: op.Reshape(op.Reshape(x, [6, 4]), [0, 2, 2]), "Reshape"),
    make_case(
        "inner-reshape-is-used",
        lambda x: (op.Reshape(y := op.Reshape(x, [6, 4]), [24]), y),
        "Reshape*2",
    ),
    make_case("transpose-has-another-user", build_relu_and_other_user, "Relu Sin Transpose"),
    make_case(
        "concat",
        lambda x, y: concat_and_transpose(
            [build_transpose(x, 1, 2, 0), build_transpose(y, 1, 2, 0)]
        ),
        "Concat",
    ),
    make_case(
        "one-transpose-joined-twice",
        lambda x: concat_and_transpose([build_transpose(x, 1, 2, 0)] * 2),
        "Concat",
    ),
)


def test_every_pair_of_transposes_composes(tmp_path):
    perms = list(itertools.permutations(range(4)))
    pairs = list(itertools.product(perms, perms))
    outputs = ", ".join(f"float[?,?,?,?] y{i}" for i in range(len(pairs)))
    nodes = " ".join(
        f"t{i} = Transpose<perm={list(p)}>(x) u{i} = Transpose<perm={list(q)}>(t{i}) "
        f"y{i} = Sin(u{i})"
        for i, (p, q) in enumerate(pairs)
    )
    result = convert_model(
        tmp_path, parse_onnx(f"g (float[2,3,4,5] x) => ({outputs}) {{ {nodes} }}")
    )
    assert result.ops["Transpose"] < len(perms)


def test_unused_input_is_kept(tmp_path):
    model = parse_onnx(
        "g (float[2] x, float[3] unused) => (float[2] y) { dead = Cos(unused) y = Sin(x) }"
    )
    assert convert_model(tmp_path, model).ops == {"Sin": 1}
