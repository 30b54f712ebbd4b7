"""Channels-first models in TFLite, whose layers are channels-last."""

import numpy as np
import pytest
from models import convert_model, make_weights, parse_onnx

IMAGE = "float[1,4,6,8] x"
CONVOLVE = "c = Conv<pads=[1,1,1,1]>(x, w) r = Relu(c)"

# name: (output shape, nodes after r: [1,8,6,8], constants, expected inner transposes)
NETWORKS = {
    "residual": ("1,8,6,8", "d = Conv(r, v) y = Add(d, r)", {"v": make_weights(8, 8, 1, 1)}, 0),
    "squeeze and excite": (
        "1,8,6,8",
        "p = GlobalAveragePool(r) d = Conv(p, v) s = Sigmoid(d) y = Mul(r, s)",
        {"v": make_weights(8, 8, 1, 1)},
        0,
    ),
    "upsample and join": (
        "1,16,6,8",
        "p = MaxPool<kernel_shape=[2,2],strides=[2,2]>(r) u = Resize(p, , s)"
        " y = Concat<axis=1>(u, r)",
        {"s": np.float32([1, 1, 2, 2])},
        0,
    ),
    "pixel shuffle": ("1,2,12,16", 'y = DepthToSpace<blocksize=2,mode="CRD">(r)', {}, 0),
    "channel shuffle": (
        "1,8,6,8",
        "a = Reshape(r, s) t = Transpose<perm=[0,2,1,3,4]>(a) b = Reshape(t, z) y = Add(b, r)",
        {"s": [1, 2, 4, 6, 8], "z": [1, 8, 6, 8]},
        1,
    ),
    "dense head": ("1,5", "f = Flatten(r) y = MatMul(f, v)", {"v": make_weights(384, 5)}, 0),
    "detection head": (
        "1,96,4",
        "t = Transpose<perm=[0,2,3,1]>(r) y = Reshape(t, s)",
        {"s": [1, 96, 4]},
        0,
    ),
}


@pytest.mark.parametrize("case", NETWORKS)
def test_only_inputs_and_outputs_are_transposed(tmp_path, case):
    shape, body, constants, inner_count = NETWORKS[case]
    model = parse_onnx(
        f"g ({IMAGE}) => (float[{shape}] y) {{ {CONVOLVE} {body} }}",
        w=make_weights(8, 4, 3, 3),
        **constants,
    )
    ops = convert_model(tmp_path, model, to="tflite").ops
    is_image_output = shape.count(",") == 3
    assert ops["TRANSPOSE"] <= 1 + inner_count + is_image_output
    assert ops["RELU"] == 0


@pytest.mark.parametrize(
    ("perm", "count"), [([0, 1, 5, 6, 7, 2, 3, 4], 1), ([7, 6, 5, 4, 3, 2, 1, 0], 2)]
)
def test_high_rank_transpose_is_merged_or_split(tmp_path, perm, count):
    model = parse_onnx(
        f"""g (float[2,3,2,2,3,2,2,3] x) => (float[?,?,?,?,?,?,?,?] y)
        {{ y = Transpose<perm={perm}>(x) }}"""
    )
    assert convert_model(tmp_path, model, to="tflite").ops["TRANSPOSE"] == count
