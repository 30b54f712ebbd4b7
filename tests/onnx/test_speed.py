"""Where ONNX Runtime is faster with an equivalent graph, that graph is written."""

import numpy as np
import onnx
import pytest
from models import convert_model, make_weights, parse_onnx
from rules.cases import make_case, make_rule_test, op

IMAGE = (1, 8, 16, 16)
SLOPES = make_weights(8, 1, 1, low=0.05, high=0.95)
BLEND = "Mul*2 Relu Add"
ORT = ("--target", "ort")


def build_prelu(x, slopes=SLOPES):
    return op.Relu(x) - slopes * op.Relu(-x)


def build_softmax(x, axis):
    return (exponentials := op.Exp(x)) / op.ReduceSum(exponentials, [axis])


test_slow_kernels_are_not_formed = make_rule_test(
    make_case("prelu", build_prelu, BLEND, IMAGE),
    make_case("prelu-dynamic", build_prelu, BLEND, ("n", 8, 1, 1)),
    make_case("prelu-of-few", build_prelu, "PRelu", (1, 8, 2, 2)),
    make_case("prelu-steep", lambda x: build_prelu(x, SLOPES * 100), None, IMAGE),
    make_case("prelu-for-tflite", build_prelu, "PRELU", IMAGE, to="tflite"),
    make_case("prelu-of-source", lambda x: op.PRelu(x, SLOPES), None, IMAGE),
    make_case("prelu-for-ort", lambda x: op.PRelu(x, SLOPES), BLEND, IMAGE, flags=ORT),
    make_case("prelu-steep-for-ort", lambda x: op.PRelu(x, SLOPES * 100), None, IMAGE, flags=ORT),
    make_case("prelu-negative-for-ort", lambda x: op.PRelu(x, -SLOPES), None, IMAGE, flags=ORT),
    make_case("leaky-relu", lambda x: build_prelu(x, 0.25), "LeakyRelu", IMAGE),
    make_case("softplus", lambda x: op.Log(op.Exp(x) + 1.0), None, IMAGE),
    make_case("log-sum-exp", lambda x: op.Log(op.ReduceSum(op.Exp(x), [3])), None, IMAGE),
    make_case("softmax-of-channels", lambda x: build_softmax(x, 1), None, IMAGE),
    make_case("softmax-of-rows", lambda x: build_softmax(x, 3), "Softmax", IMAGE),
)


def wrap_channels_last(layer):
    return lambda x: op.Transpose(layer(op.Transpose(x, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2])


test_layouts_avoid_slow_kernels = make_rule_test(
    make_case("l2", wrap_channels_last(op.LpNormalization), None, IMAGE),
    make_case("l2-of-few", wrap_channels_last(op.LpNormalization), "LpNormalization", (1, 8, 2, 2)),
    make_case("top-k", wrap_channels_last(lambda x: op.TopK(x, [3], results=2)[0]), None, IMAGE),
    make_case(
        "gather", wrap_channels_last(lambda x: op.Gather(x, [3, 1, 7, 1] * 4, axis=2)), None, IMAGE
    ),
    make_case(
        "gather-few", wrap_channels_last(lambda x: op.Gather(x, [3, 1, 7], axis=2)), "Gather", IMAGE
    ),
    make_case("other", wrap_channels_last(lambda x: op.CumSum(x, np.int64(3))), "CumSum", IMAGE),
)


def build_attention(x, order=(0, 2, 1, 3), combine=op.MatMul):
    q, k, v = op.Split(x, [2, 2, 2], axis=2, results=3)
    scores = combine(op.Transpose(q, perm=order), op.Transpose(k, perm=[0, 2, 3, 1]))
    return op.Softmax(scores) @ op.Transpose(v, perm=[0, 2, 1, 3])


HEADS = ("n", 4, 6, 4)

test_parts_are_transposed_together = make_rule_test(
    make_case("heads", build_attention, "Transpose*2 Split MatMul*2 Softmax", HEADS),
    make_case("no-product", lambda x: build_attention(x, combine=op.Pow), None, HEADS),
    make_case("other-order", lambda x: build_attention(x, order=(1, 2, 0, 3)), None, (4, 4, 6, 4)),
)


def test_only_interface_has_symbolic_dim_names(tmp_path):
    model = parse_onnx("g (float[n, 4] x) => (float[n, 4] y) { a = Exp(x) y = Sin(a) }")
    result = convert_model(tmp_path, onnx.shape_inference.infer_shapes(model))
    graph = onnx.load(result.path).graph
    sizes = [
        [dim.dim_value or dim.dim_param for dim in value.type.tensor_type.shape.dim]
        for value in [*graph.value_info, *graph.output]
    ]
    assert sizes == [["", 4], ["n", 4]]


@pytest.mark.parametrize(("flags", "inner"), [((), np.int8), (ORT, np.uint8)])
def test_signed_groups_become_unsigned_only_for_ort(tmp_path, flags, inner):
    text = """g (float[1,4,5,5] x) => (float[1,4,5,5] y) {
        q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
        w = DequantizeLinear(levels, fine) c = Conv(d, w)
        r = QuantizeLinear(c, step, zero) e = DequantizeLinear(r, step, zero)
        s = Add(d, e) t = QuantizeLinear(s, step, zero) y = DequantizeLinear(t, step, zero)
    }"""
    scales = {"step": np.float32(1 / 32), "fine": np.float32(1 / 128)}
    levels = (make_weights(4, 4, 1, 1) * 60).astype(np.int8)
    model = parse_onnx(text, levels=levels, zero=np.int8(-3), **scales)
    graph = onnx.load(convert_model(tmp_path, model, *flags).path).graph
    types = {tensor.name: onnx.numpy_helper.to_array(tensor).dtype for tensor in graph.initializer}
    quantizers = [node for node in graph.node if node.op_type == "QuantizeLinear"]
    assert [types[node.input[2]] for node in quantizers] == [inner] * 3
