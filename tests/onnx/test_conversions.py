"""Operators that pass through to ONNX, and become core ops for any other use.

ONNX Runtime runs the source, and `netfold run` evaluates the core ops.
"""

import numpy as np
import onnx
import pytest
from models import convert_model, make_feed, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import run_netfold


def evaluate_outputs(source, feed, names):
    directory = source.parent
    for name, value in feed.items():
        np.save(directory / f"{name}.npy", value)
    data = [argument for name in feed for argument in ("--data", f"{name}={directory / name}.npy")]
    run_netfold("run", source, *data, "--save", directory / "outputs")
    return {name: np.load(directory / "outputs" / f"{name}.npy") for name in names}


def check_evaluation(directory, text, opset=17, feed=None, **constants):
    model = parse_onnx(text, opset, **constants)
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, directory / "source.onnx")
    feed = make_feed(model) | (feed or {})
    expected = run_model(directory / "source.onnx", feed)
    assert_same_outputs(expected, evaluate_outputs(directory / "source.onnx", feed, expected))


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("LSTM", ""),
        ("LSTM", "clip = 0.4,"),
        ("LSTM", "input_forget = 1,"),
        (
            "LSTM",
            'activations = ["HardSigmoid", "Relu", "Softsign", "Sigmoid", "LeakyRelu", "Tanh"],'
            "activation_alpha = [0.3, 0.2], activation_beta = [0.4],",
        ),
        ("GRU", "clip = 0.4,"),
        ("GRU", 'linear_before_reset = 1, activations = ["Sigmoid", "Relu", "Tanh", "Tanh"],'),
        ("RNN", 'activations = ["Relu", "Sigmoid"],'),
    ],
)
def test_recurrent_layers_with_rare_attributes(tmp_path, operator, attributes):
    rows = 2 * {"LSTM": 4, "GRU": 3, "RNN": 1}[operator]
    extras = (", float[2,n,2] c", ", c", ", , p") if operator == "LSTM" else ("", "", "")
    text = f"""g (float[t,n,5] x, int32[n] lengths, float[2,n,2] h0)
               => (float[t,2,n,2] y, float[2,n,2] h {extras[0]}) {{
        y, h {extras[1]} = {operator}<{attributes} hidden_size = 2, direction = "bidirectional">
                         (x, w, r, b, lengths, h0 {extras[2]})
    }}"""
    arrays = {
        "w": make_weights(2, rows, 5),
        "r": make_weights(2, rows, 2),
        "b": make_weights(2, 2 * rows),
    }
    check_evaluation(
        tmp_path, text, feed={"lengths": np.int32([3, 0, 2])}, p=make_weights(2, 6), **arrays
    )


SCAN = """g (float[2] start, float[2,n] a, float[n,2] b, float[2] outer)
          => (float[2] total, float[2,n] sums, float[n,2] rows) {
    total, sums, rows = Scan<num_scan_inputs = 2, scan_input_axes = [-1, 0],
        scan_input_directions = [1, 0], scan_output_axes = [1, 0], scan_output_directions = [0, 1],
        body = step (float[2] sum, float[2] p, float[2] q)
               => (float[2] next, float[2] u, float[2] v) {
            m = Mul(sum, q) next = Add(m, p) u = Sub(next, outer) v = Identity(q)
        }>(start, a, b)
}"""


def test_scan_is_converted(tmp_path):
    check_evaluation(tmp_path, SCAN)
    convert_model(tmp_path, parse_onnx(SCAN), to="tflite")


def test_sequences_of_known_length_become_tensors(tmp_path):
    model = parse_onnx(
        """g (float[n,3] x) => (float[n] y, float[n,3] z, int64 count) {
        parts = SplitToSequence<axis = 1, keepdims = 0>(x)
        y = SequenceAt(parts, last)
        e = Exp(y)
        more = SequenceInsert(parts, e, one)
        fewer = SequenceErase(more)
        z = ConcatFromSequence<axis = -1, new_axis = 1>(fewer)
        count = SequenceLength(more)
    }""",
        last=np.int64(-1),
        one=np.int64(1),
    )
    assert not [name for name in convert_model(tmp_path, model).ops if "Sequence" in name]


def test_sequence_of_unknown_length_passes_through(tmp_path):
    text = "g (float[n,3] x) => (float[1,3] y) { s = SplitToSequence(x) y = SequenceAt(s, last) }"
    assert convert_model(tmp_path, parse_onnx(text, last=np.int64(-1))).ops["SequenceAt"] == 1


@pytest.mark.parametrize(
    "body",
    [
        "y = Hardmax<axis = 1>(x)",
        "y = MeanVarianceNormalization<axes = [1, 2]>(x)",
        "y = LpPool<kernel_shape = [2], pads = [1, 0], p = 3>(x)",
        "y = GlobalLpPool(x)",
        "e = EyeLike<k = 1>(w) y = MatMul(x, e)",
        "y = Compress<axis = 1>(x, flags)",
        "y = CenterCropPad<axes = [1, 2]>(x, sizes)",
        "u = Unsqueeze(x, last) f = DFT<onesided = 1>(u, five) y = Flatten<axis = 1>(f)",
        "u = Reshape(x, pairs) f = DFT<inverse = 1>(u) y = Flatten<axis = 1>(f)",
        "h = HannWindow(five) u = Reshape(x, signal) y = STFT(u, two, h)",
        "y = Attention<q_num_heads = 4, kv_num_heads = 4, is_causal = 1, softcap = 2.0>(x, x, x)",
        "y = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, qkv, biases, lengths)",
        "y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, biases, padding)",
        "y = com.microsoft.RotaryEmbedding<interleaved = 1, num_heads = 1,"
        "rotary_embedding_dim = 4>(x, two, cache, cache)",
        "y = com.microsoft.FusedMatMul<transA = 1, alpha = 0.5>(x, x)",
        "y = com.microsoft.QuickGelu(x)",
        "y = SimplifiedLayerNormalization<epsilon = 0.5>(x, row)",
        "e, n = com.microsoft.EmbedLayerNormalization(padding, padding, w, w, w, row, row, padding)"
        "y = com.microsoft.Attention<num_heads = 2>(e, qkv, biases, n)",
        "y = com.microsoft.MatMulNBits<K = 8, N = 4, block_size = 16>(x, blocks, scales)",
        "y = com.microsoft.MatMulNBits<K = 8, N = 4, block_size = 16>(x, blocks, scales, zeros)",
        "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, bytes, scales, zeros, scales)",
    ],
)
def test_composite_operators_match_runtime(tmp_path, body):
    constants = {
        "w": make_weights(8, 8),
        "flags": np.array([True, False, True]),
        "sizes": np.int64([6, 5]),
        "last": np.int64([-1]),
        "pairs": np.int64([0, -1, 2]),
        "signal": np.int64([0, -1, 1]),
        "two": np.int64(2),
        "five": np.int64(5),
        "qkv": make_weights(8, 24),
        "biases": make_weights(24),
        "lengths": np.int32([3, 2]),
        "padding": np.int32([[1, 0, 1], [0, 1, 1]]),
        "cache": make_weights(9, 2),
        "bytes": make_weights(8, 4, low=0, high=255).astype(np.uint8),
        "blocks": make_weights(4, 1, 8, low=0, high=255).astype(np.uint8),
        "row": make_weights(8),
        "scales": make_weights(4, low=0.1),
        "zeros": np.uint8([1, 100, 128, 200]),
    }
    opset = 23 if "= Attention" in body else 19
    check_evaluation(
        tmp_path, f"g (float[2,3,8] x) => (float[] y) {{ {body} }}", opset, **constants
    )


@pytest.mark.parametrize("depth", [4, 600])
def test_integer_matmul_and_conv_are_exact(tmp_path, depth):
    text = f"""g (uint8[1,{depth},2,{depth}] x, uint8 z) => (int32[] y, int32[] c) {{
        y = MatMulInteger(x, w, z, zeros)
        c = ConvInteger<pads = [0,1,0,0]>(x, taps, z)
    }}"""

    def make_large_bytes(*shape):
        return make_weights(*shape, low=230, high=255).astype(np.uint8)

    feed = {"x": make_large_bytes(1, depth, 2, depth), "z": np.array(3, np.uint8)}
    check_evaluation(
        tmp_path,
        text,
        feed=feed,
        w=make_large_bytes(depth, 2),
        zeros=np.uint8([1, 7]),
        taps=make_large_bytes(1, depth, 2, 2),
    )


NETWORK = """g (float[1,3,8,8] x) => (float[1,5] y) {
    c = Conv<pads = [1,1,1,1]>(x, w, b)
    l = LeakyRelu<alpha = 0.2>(c)
    s = Sigmoid(c)
    m = Mul(l, s)
    a = Add(m, c)
    j = Concat<axis = 1>(a, l)
    p = AveragePool<kernel_shape = [2,2], strides = [2,2]>(j)
    g = GlobalAveragePool(p)
    f = Flatten(g)
    h = MatMul(f, square)
    d = Gemm<transB = 1>(h, dense, offsets)
    y = Softmax(d)
}"""


@pytest.mark.parametrize("quant_format", ["QOperator", "QDQ", "dynamic"])
def test_models_quantized_by_onnx_runtime(tmp_path, quant_format):
    from onnxruntime import quantization

    arrays = {"w": make_weights(4, 3, 3, 3), "b": make_weights(4), "square": make_weights(8, 8) / 2}
    model = parse_onnx(NETWORK, dense=make_weights(5, 8) / 2, offsets=make_weights(5), **arrays)
    source, feed = tmp_path / "quantized.onnx", make_feed(model)

    class CalibrationReader(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self):
            return next(self.feeds, None)

    unsigned = quantization.QuantType.QUInt8
    if quant_format == "dynamic":
        quantization.quantize_dynamic(model, source, weight_type=unsigned)
    else:
        options = {"per_channel": True, "reduce_range": True, "activation_type": unsigned}
        quantization.quantize_static(
            model, source, CalibrationReader(), quantization.QuantFormat[quant_format], **options
        )
    expected = run_model(source, feed)
    run_netfold(source, tmp_path / "result.onnx", "--verify")
    assert_same_outputs(expected, run_model(tmp_path / "result.onnx", feed))
    run_netfold(source, tmp_path / "result.tflite")
    for actual in (
        evaluate_outputs(source, feed, expected),
        run_model(tmp_path / "result.tflite", feed),
    ):
        np.testing.assert_allclose(actual["y"], expected["y"], atol=2 / 255)


@pytest.mark.parametrize(
    ("opset", "attributes", "edge"),
    [(17, "", 4 / 46), (29, "", 0.08), (29, ", alpha = 0.75, beta = 0.25", 0.5)],
)
def test_hamming_window_by_opset(tmp_path, opset, attributes, edge):
    text = f"g () => (float[3] y) {{ y = HammingWindow<periodic = 0 {attributes}>(size) }}"
    onnx.save(parse_onnx(text, opset, size=np.int64(3)), tmp_path / "in.onnx")
    window = evaluate_outputs(tmp_path / "in.onnx", {}, ["y"])["y"]
    np.testing.assert_allclose(window, [edge, 1, edge], atol=1e-6)
