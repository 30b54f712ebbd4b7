"""Each com.microsoft operator that netfold reads, against ONNX Runtime's kernel.

Inputs are written in place: `f[2,3]` is a random float input, `p[4]` a positive scale, `u[2,3]` and
`s[2,3]` are uint8 and int8, and a `c` before any of them makes it a constant.
"""

import re

import numpy as np
import onnx
import pytest
from evaluation import evaluate_model
from models import make_weights, parse_onnx
from runtimes import assert_equivalent, assert_same_outputs, run_onnx_session
from support import ROOT, run_netfold

RANGES = {
    "f": (np.float32, -2, 2),
    "p": (np.float32, 0.02, 0.05),
    "u": (np.uint8, 64, 192),
    "s": (np.int8, -60, 60),
    "i": (np.int32, -900, 900),
}
CONSTANTS = {
    "lengths": np.int32([3, 2]),
    "zero_length": np.int32([0, 2]),
    "ends_starts": np.int32([3, 2, 1, 0]),
    "key_mask": np.int32([[1, 0, 1], [0, 1, 1]]),
    "odd_mask": np.int32([[2, -1, 1], [0, 0, 0]]),
    "long_mask": np.int32([[0, 0, 1, 1, 1], [1, 1, 0, 1, 1]]),
    "column_mask": np.int32([[0], [1]]),
    "full_mask": np.int32([np.eye(3), 1 - np.eye(3)]),
    "tokens": np.int32([[4, 0, 2], [1, 3, 3]]),
    "token_row": np.int32([[2, 0, 1]]),
    "positions": np.int64([[4, 0, 2], [1, 3, 3]]),
    "start": np.int64([2]),
    "flags": np.array([[True, False, True], [False, False, True]]),
    "groups": np.int32([1, 0] * 16),
}
MHA = "MultiHeadAttention<num_heads = 2"
QKV = "f[2,3,8], f[2,3,8], f[2,3,8]"
CROSS = "f[2,3,8], f[2,5,8], f[2,5,8]"
PAST = "f[2,2,2,4], f[2,2,2,4]"
PROJECTED = "f[2,3,8], cf[8,24], cf[24]"
TABLES = "cf[5,8], cf[5,8], cf[5,8], cf[8], cf[8]"
UINT8, INT8 = "cp[], cu[]", "cp[], cs[]"
FACTORS = "f[2,3], cf[3,4]"
POOL = "QLinearAveragePool<kernel_shape = [2]"
SIGNAL = f"u[1,2,5], {UINT8}, {UINT8}"
N_BITS = "MatMulNBits<K = 32, N = 3, block_size = 16"

SUPPORTED = f"""
y = {MHA}, scale = 0.3>({CROSS}, cf[24])
y = {MHA}>(f[2,3,8], f[2,5,8], f[2,5,6], cf[22])
y = {MHA}>(f[2,3,8], f[2,2,5,4], f[2,2,5,4], cf[24])
y = {MHA}, unidirectional = 1>({QKV})
y = {MHA}, unidirectional = 1>({CROSS})
y = {MHA}, unidirectional = 1>(f[2,5,8], f[2,3,8], f[2,3,8])
y = {MHA}, unidirectional = 1>(f[2,1,8], f[2,5,8], f[2,5,8])
y = {MHA}, unidirectional = 1>(f[2,3,8], f[2,2,5,4], f[2,2,5,4])
y = {MHA}, unidirectional = 2>({QKV})
y = {MHA}, unidirectional = 1>({QKV}, , key_mask)
y = {MHA}, unidirectional = 1>({QKV}, , key_mask, f[2,2,3,3])
y = {MHA}, unidirectional = 1, mask_filter_value = -1.0>({QKV}, , key_mask)
y = {MHA}, unidirectional = 1, mask_filter_value = -1.0>({QKV})
y = {MHA}, unidirectional = 1, mask_filter_value = -1.0>({QKV}, , full_mask)
y = {MHA}, mask_filter_value = -1.0>({QKV}, , odd_mask)
y = {MHA}, mask_filter_value = -1.0>({QKV}, , zero_length)
y = {MHA}>({QKV}, , lengths, f[1,2,3,3])
y = {MHA}>({QKV}, , full_mask, f[2,1,3,3])
y, y1, y2 = {MHA}>({QKV}, cf[24])
y, y1, y2 = {MHA}>({CROSS}, cf[24], , , {PAST})
y, y1, y2 = {MHA}, unidirectional = 1>({QKV}, , long_mask, , {PAST})
y, y1, y2 = {MHA}, unidirectional = 1>({CROSS}, , , , {PAST})
y, y1, y2 = {MHA}, unidirectional = 1>(f[2,1,8], f[2,3,8], f[2,3,8], , , , {PAST})
y, unused, unused1 = {MHA}>({QKV}, , , , {PAST})
y, y1, y2 = {MHA}>(f[2,3,8], f[2,2,5,4], f[2,2,5,4])
y = Attention<num_heads = 2, scale = 0.1>({PROJECTED}, key_mask)
y = Attention<num_heads = 2, unidirectional = 1>({PROJECTED}, odd_mask, , f[1,2,3,3])
y = Attention<num_heads = 2, unidirectional = 2>({PROJECTED})
y = Attention<num_heads = 2, mask_filter_value = -1.0>({PROJECTED}, column_mask)
y = Attention<num_heads = 2, unidirectional = 1, mask_filter_value = -1.0>({PROJECTED}, lengths)
y = Attention<num_heads = 2>({PROJECTED}, full_mask)
y = Attention<num_heads = 2, qkv_hidden_sizes = [10, 10, 4]>({PROJECTED})
y, y1 = Attention<num_heads = 2, unidirectional = 1>({PROJECTED}, long_mask, f[2,2,2,2,4])
y, y1 = Attention<num_heads = 2>({PROJECTED})
y = RotaryEmbedding(f[2,3,8], positions, cf[5,2], cf[5,2])
y = RotaryEmbedding<interleaved = 1>(f[2,2,3,4], start, cf[5,2], cf[5,2])
y = RotaryEmbedding<interleaved = 2>(f[2,2,3,4], start, cf[5,2], cf[5,2])
y = RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(f[2,3,16], positions, cf[5,2], cf[5,2])
y = RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(f[2,3,16], positions, cf[5,4], cf[5,4])
y = RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(f[2,2,3,8], start, cf[5,4], cf[5,4])
y = RotaryEmbedding<num_heads = 1>(f[2,2,3,4], positions, cf[5,2], cf[5,2])
y = Gelu(f[2,3])
y = BiasGelu(f[2,3], cf[3])
y = FastGelu(f[2,3], cf[3])
y = QuickGelu(f[2,3])
y = QuickGelu<alpha = -0.5>(f[2,3])
y = FusedConv<activation = "Relu", pads = [1,0,0,1]>(f[1,2,3,3], cf[2,2,2,2], cf[2], f[1,2,3,3])
y = FusedConv(f[1,2,3,3], cf[2,2,2,2], , f[1,2,2,2])
y = FusedConv<activation = "LeakyRelu", activation_params = [0.3]>(f[1,2,3], cf[2,2,2])
y = FusedConv<activation = "Clip", activation_params = [-0.3, 1.0]>(f[1,2,3], cf[2,2,2])
y = FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.1]>(f[1,2,3], cf[2,2,2])
y = FusedConv<activation = "Tanh", group = 2, auto_pad = "SAME_LOWER">(f[1,2,3], cf[2,1,2])
y = FusedGemm<activation = "Sigmoid", alpha = 0.5, beta = 2.0, transA = 1>(f[3,2], cf[3,4], cf[4])
y = FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1>(f[2,3], cf[4,3])
y = FusedGemm<activation = "HardSigmoid", activation_alpha = 0.3, activation_beta = 0.1>({FACTORS})
y = FusedGemm<activation = "Selu", activation_alpha = 0.3, activation_gamma = 2.0>(f[2,3], cf[3,4])
y = FusedGemm<activation = "Softplus">(f[2,3], cf[3,4])
y = FusedMatMul<transA = 1, transB = 1, alpha = 0.5>(f[2,3,4], f[5,3])
y = FusedMatMul<transA = 1, transB = 1>(f[3], f[3])
y = FusedMatMul<transBatchA = 1, transBatchB = 1>(f[4,2,3,5], f[5,2,3,6])
y = FusedMatMul<transBatchA = 1, transA = 1>(f[4,2,3,5], f[2,3,4,6])
y = FusedMatMul<transBatchB = 1, transB = 1>(f[2,3,4,5], f[6,2,3,5])
y, , , y1 = SkipLayerNormalization<epsilon = 0.5>(f[2,3,8], f[2,3,8], cf[8], cf[8], cf[8])
y = SkipLayerNormalization(f[2,3,8], f[3,8], cf[8])
y = SkipLayerNormalization(f[2,3,8], f[1,3,8], cf[8], , cf[8])
y, , , y1 = SkipSimplifiedLayerNormalization<epsilon = 0.5>(f[3,8], f[3,8], cf[8], cf[8])
y = SimplifiedLayerNormalization<axis = 1, epsilon = 0.5>(f[2,3,8], cf[3,8])
y = SimplifiedLayerNormalization(f[2,3,8], cf[8])
y, y1, y2 = EmbedLayerNormalization<epsilon = 0.5>(tokens, key_mask, {TABLES}, key_mask, tokens)
y, y1 = EmbedLayerNormalization(tokens, key_mask, {TABLES}, odd_mask, token_row)
y, y1 = EmbedLayerNormalization<mask_index_type = 0>(tokens, key_mask, {TABLES}, key_mask)
y, y1 = EmbedLayerNormalization(tokens, , cf[5,8], cf[5,8], , cf[8], cf[8])
y = QuantizeLinear(f[2,3], {INT8})
y = QuantizeLinear<axis = 0>(f[3,3], cp[3], cu[3])
y = QuantizeLinear(f[3,3], cp[3], cu[3])
y = DequantizeLinear(u[3,3], cp[3], cu[3])
y = DequantizeLinear<axis = -2>(s[3,3], cp[3])
y = QLinearAdd(u[2,3], {UINT8}, u[3], {UINT8}, {UINT8})
y = QLinearMul(s[2,3], {INT8}, s[2,1], {INT8}, {INT8})
y = QLinearSigmoid(s[2,3], {INT8}, {INT8})
y = QLinearLeakyRelu(u[2,3], {UINT8}, {UINT8})
y = QLinearLeakyRelu<alpha = 0.5>(s[2,3], cp[], , {INT8})
y = QLinearSoftmax<axis = 1, opset = 11>(u[2,3,2], {UINT8}, {UINT8})
y = QLinearSoftmax<axis = 1, opset = 13>(s[2,3,2], {INT8}, {INT8})
y = QLinearSoftmax<opset = 11>(u[2,3,2], {UINT8}, {UINT8})
y = QLinearSoftmax<opset = 13>(u[2,3,2], {UINT8}, {UINT8})
y = QLinearAveragePool<kernel_shape = [2,2], pads = [1,0,0,1]>(u[1,2,4,4], {UINT8}, {UINT8})
y = {POOL}, pads = [1,1], count_include_pad = 1>({SIGNAL})
y = {POOL}, strides = [2], ceil_mode = 1>({SIGNAL})
y = {POOL}, strides = [2], ceil_mode = 1, count_include_pad = 1>({SIGNAL})
y = QLinearAveragePool<kernel_shape = [2,3], channels_last = 1>(s[1,4,4,2], {INT8}, {INT8})
y = {POOL}, auto_pad = "SAME_LOWER">({SIGNAL})
y = QLinearGlobalAveragePool<channels_last = 1>(u[1,4,3,2], {UINT8}, {UINT8})
y = QLinearGlobalAveragePool(s[1,2,3], {INT8}, {INT8})
y = QLinearConcat<axis = -1>({UINT8}, u[2,3], {UINT8}, u[2,1], {UINT8})
y = QLinearWhere(flags, u[2,3], {UINT8}, u[3], {UINT8}, {UINT8})
y = QGemm<alpha = 0.5, transB = 1>(u[2,3], {UINT8}, cs[4,3], cp[4], cs[4], ci[4])
y = QGemm<transA = 1>(u[3,2], {UINT8}, cu[3,4], {UINT8}, ci[2,1], {UINT8})
y = MatMulIntegerToFloat(u[2,2,3], cs[3,4], p[], cp[4], u[], cs[4], cf[4])
y = MatMulIntegerToFloat(u[4,3], cs[3,4], p[4], cp[])
y = MatMulIntegerToFloat(u[4,3], cs[3,4], p[4,1], cp[4])
y = DynamicQuantizeMatMul(f[2,2,3], cs[3,4], cp[4], cs[4], cf[4])
y = DynamicQuantizeMatMul(f[2,3], cu[3,4], cp[])
y = {N_BITS}>(f[2,2,32], cu[3,2,8], cp[6], cu[3], , cf[3])
y = {N_BITS}, bits = 8>(f[2,32], cu[3,2,16], cp[3,2], cu[3,2])
y = {N_BITS}, bits = 8>(f[2,32], cu[3,2,16], cp[3,2])
y = MatMulNBits<K = 40, N = 3, block_size = 16>(f[2,40], cu[3,3,8], cp[9], cu[6])
"""
UNSUPPORTED = f"""
y = Attention<num_heads = 2, mask_filter_value = -1.0>({PROJECTED}, ends_starts)
y = RotaryEmbedding<scale = 2.0>(f[2,3,8], positions, cf[5,2], cf[5,2])
y = QGemm(u[4,3], {UINT8}, cs[3,4], cp[4], cs[4], ci[4,1])
y = QGemm(u[4,3], {UINT8}, cs[3,4], cp[4], cs[4], ci[])
y = MatMulIntegerToFloat(u[2,4,3], cs[2,3,4], p[], cp[2,1,4], u[], cs[2,1,4])
y = {N_BITS}, bits = 2>(f[2,32], cu[3,2,4], cp[6])
y = {N_BITS}>(f[2,32], cu[3,2,8], cp[6], cf[6])
y = {N_BITS}>(f[2,32], cu[3,2,8], cp[6], , groups)
y, y1 = SkipLayerNormalization(f[2,3,8], f[2,3,8], cf[8])
"""


def save_case(path, line):
    """Writes the model of one line of a table to `path`, and returns its feed."""
    feed = {}
    constants = {
        name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", line)
    }

    def declare_operand(match):
        index = len(feed) + len(constants)
        dtype, low, high = RANGES[match[2]]
        shape = [int(size) for size in match[3].split(",") if size]
        value = make_weights(*shape, low=low, high=high, seed=index).astype(dtype)
        (constants if match[1] else feed)[f"x{index}"] = value
        return f"x{index}"

    body = re.sub(r"\b(c?)([fpusi])\[([\d,]*)\]", declare_operand, line)
    if "= SimplifiedLayerNormalization" not in body:
        body = body.replace(" = ", " = com.microsoft.", 1)
    outputs = ", ".join(re.findall(r"\by\d?\b", body))
    model = parse_onnx(f"g () => ({outputs}) {{ {body} }}", **constants)
    model.opset_import.add(domain="com.microsoft", version=1)
    for name, value in feed.items():
        data_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, data_type, value.shape))
    onnx.save(model, path)
    return feed


@pytest.mark.parametrize("line", SUPPORTED.strip().splitlines())
def test_conversion_matches_kernel(tmp_path, line):
    source, result = tmp_path / "source.onnx", tmp_path / "result.onnx"
    feed = save_case(source, line)
    expected = run_onnx_session(source, feed, optimized=False)
    run_netfold(source, result)
    assert_equivalent(source, result, feed)
    for name, actual in evaluate_model(source, feed).items():
        if actual.itemsize == 1:  # Integer kernels may round a step away from the float result.
            np.testing.assert_allclose(np.int32(actual), np.int32(expected[name]), atol=1)
        else:
            assert_same_outputs({name: expected[name]}, {name: actual})


@pytest.mark.parametrize("line", UNSUPPORTED.strip().splitlines())
def test_unsupported_variant_passes_through_or_is_rejected(tmp_path, line):
    source, result = tmp_path / "source.onnx", tmp_path / "result.onnx"
    feed = save_case(source, line)
    run_netfold(source, result)
    assert_equivalent(source, result, feed)
    assert "cannot be converted" in run_netfold(source, tmp_path / "result.tflite", status=1).stderr


@pytest.mark.parametrize("outputs", ["y", "y, y1", "y, , y1"])
def test_past_without_present_is_rejected(tmp_path, outputs):
    save_case(tmp_path / "source.onnx", f"{outputs} = {MHA}>({CROSS}, , , , {PAST})")
    process = run_netfold(tmp_path / "source.onnx", tmp_path / "result.tflite", status=1)
    assert "lacks the output present_key or present_value" in process.stderr


def test_every_operator_has_a_case():
    table = (ROOT / "src" / "formats" / "onnx" / "import" / "operators.def").read_text()
    assert set(re.findall(r"^CONTRIB\((\w+)", table, re.M)) == set(
        re.findall(r"^[\w, ]+ = (\w+)", SUPPORTED, re.M)
    )
