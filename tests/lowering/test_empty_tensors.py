"""A TFLite result runs in LiteRT's default configuration when a size is 0."""

import numpy as np
import pytest
from models import convert_model, make_feed, make_weights, parse_onnx

CONSTANTS = {
    **{f"i{index}": np.int64(index) for index in range(4)},
    "threshold": np.float32(0),
    "reflection": np.int64([0, 0, 1, 1, 0, 0, 1, 1]),
    "last": np.int64([1]),
    "rows": np.int64([[1], [0]]),
    "w": make_weights(4, 4, 3, 3),
    "up": make_weights(4, 2, 2, 2),
    "scale": np.float32(1 / 64),
    "zero": np.int8(5),
}
UNSTACK = (
    "a = Gather<axis=1>(d, i0) b = Gather<axis=1>(d, i1) c = Gather<axis=1>(d, i2)"
    " e = Gather<axis=1>(d, i3) f = Sub(c, a) h = Sub(e, b) y = Mul(f, h)"
)
QUANTIZED = "{0}q = QuantizeLinear({0}, scale, zero) {1} = DequantizeLinear({0}q, scale, zero) "

# The shape of one detection, the result's rank, and the nodes from the detections `d` to `y`.
HEADS = {
    "unstack": ("4", 1, UNSTACK),
    "max-pool": ("4,4,4", 4, "y = MaxPool<kernel_shape=[2,2]>(d)"),
    "average-pool": ("4,4,4", 4, "p = AveragePool<kernel_shape=[2,2]>(d) y = Relu(p)"),
    "convolutions": ("4,4,4", 4, "c = Conv(d, w) y = ConvTranspose<strides=[2,2]>(c, up)"),
    "dynamic-image": ("4,h,w", 4, "y = Conv(d, w)"),
    "depth-to-space": ("4,2,2", 4, "y = DepthToSpace<blocksize=2>(d)"),
    "space-to-depth": ("2,2,2", 4, "y = SpaceToDepth<blocksize=2>(d)"),
    "reflection": ("2,3,3", 4, 'y = Pad<mode="reflect">(d, reflection)'),
    "softmax": ("3", 2, "t = Transpose(d) y = Softmax(t)"),
    "log-softmax": ("3", 2, "t = Transpose(d) y = LogSoftmax(t)"),
    "attention": ("3", 2, "t = Transpose(d) s = MatMul(d, t) p = Softmax(s) y = MatMul(p, d)"),
    "inner-size": ("3", 2, "t = Transpose(d) y = MatMul(t, d)"),
    "broadcast-batch": ("3,3", 3, "m = Gather(x, i0) y = MatMul(d, m)"),
    "gather-nd": ("3", 2, "t = Transpose(d) y = GatherND(t, rows)"),
    "quantized-pool": (
        "4,4,4",
        4,
        QUANTIZED.format("d", "r")
        + "p = AveragePool<kernel_shape=[1,1],strides=[2,2]>(r) "
        + QUANTIZED.format("p", "y"),
    ),
}


def build_model(inputs, rank, nodes):
    sizes = ",".join(f"y{axis}" for axis in range(rank))
    return parse_onnx(f"g ({inputs}) => (float[{sizes}] y) {{ {nodes} }}", **CONSTANTS)


@pytest.mark.parametrize("name", HEADS)
def test_head_runs_without_detections(tmp_path, name):
    shape, rank, nodes = HEADS[name]
    select = "k = Greater(scores, threshold) z = NonZero(k) j = Gather(z, i0) d = Gather(x, j) "
    model = build_model(f"float[3,{shape}] x, float[3] scores", rank, select + nodes)
    feed = make_feed(model, h=5, w=6)
    scores = np.float32([[-1, -1, -1], [-1, 1, -1], [1, 1, 1]])
    convert_model(tmp_path, model, to="tflite", feeds=[{**feed, "scores": row} for row in scores])


@pytest.mark.parametrize(
    ("shape", "rank", "nodes", "operator"),
    [
        ("{},4", 1, UNSTACK, "UNPACK"),
        ("{},4,4,4", 4, "y = ConvTranspose<strides=[2,2]>(d, up)", "DEPTH_TO_SPACE"),
        ("2,{}", 2, "y = LogSoftmax(d)", "LOG_SOFTMAX"),
        ("2,{}", 2, "e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)", "SOFTMAX"),
    ],
)
def test_operator_is_used_only_if_operand_cannot_be_empty(tmp_path, shape, rank, nodes, operator):
    dynamic = build_model(f"float[{shape.format('n')}] d", rank, nodes)
    feeds = [make_feed(dynamic, n=size) for size in (0, 2)]
    assert operator not in convert_model(tmp_path, dynamic, to="tflite", feeds=feeds).ops
    static = build_model(f"float[{shape.format(3)}] d", rank, nodes)
    assert operator in convert_model(tmp_path, static, to="tflite").ops


@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("shape", "is_guarded"), [("n,m", True), ("n,3", False), ("2,m", False)])
def test_arg_max_and_arg_min_of_empty_axis(tmp_path, operator, shape, is_guarded):
    nodes = f"i = {operator}<axis=1,keepdims=0>(d) y = Cast<to=1>(i)"
    model = build_model(f"float[{shape}] d", 1, nodes)
    feeds = [make_feed(model, n=n, m=m) for n, m in [(2, 4), (0, 0 if is_guarded else 1)]]
    assert ("PADV2" in convert_model(tmp_path, model, to="tflite", feeds=feeds).ops) == is_guarded


def test_statically_empty_matmul(tmp_path):
    nodes = "e = Slice(d, last, last) t = Transpose(e) y = MatMul(e, t)"
    convert_model(tmp_path, build_model("float[2,3] d", 2, nodes), to="tflite")


def test_statically_empty_input(tmp_path):
    convert_model(
        tmp_path, build_model("float[0,4,4,4] d", *HEADS["average-pool"][1:]), to="tflite"
    )


def test_input_dims_get_no_guards(tmp_path):
    model = build_model("float[n,3] d", *HEADS["attention"][1:])
    assert convert_model(tmp_path, model, to="tflite").ops == {"BATCH_MATMUL": 2, "SOFTMAX": 1}
