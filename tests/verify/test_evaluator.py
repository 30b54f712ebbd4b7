"""Compares `netfold run` with the real runtimes."""

import numpy as np
import onnx
import pytest
from evaluation import evaluate_model, save_onnx
from models import make_feed, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import run_netfold


def format_graph(inputs, calls):
    """Returns a graph with an untyped output per call. The prefix `2:` requests two outputs."""
    lines, outputs = [], []
    for call in calls:
        count, call = (int(call[0]), call[2:]) if call[0].isdigit() else (1, call)
        names = [f"y{len(outputs) + index}" for index in range(count)]
        lines.append(f"{', '.join(names)} = {call}")
        outputs += names
    return f"g ({inputs}) => ({', '.join(outputs)}) {{ {chr(10).join(lines)} }}"


def check_evaluation(directory, inputs, calls, opset=19, **constants):
    model = onnx.shape_inference.infer_shapes(
        parse_onnx(format_graph(inputs, calls), opset, **constants)
    )
    onnx.save(model, path := directory / "model.onnx")
    feed = make_feed(model)
    assert_same_outputs(run_model(path, feed), evaluate_model(path, feed))
    return path, feed


def make_ints(*numbers):
    return np.array(numbers, np.int64)


def draw_convolutions(rank, count, seed):
    """Returns calls with random geometry on an `x` of 12 channels, and their constants."""
    rng, calls, constants = np.random.default_rng(seed), [], {}
    for index in range(count):
        groups, multiple = [1, 1, 3, 12, 12][index % 5], int(rng.choice([1, 1, 2, 7]))
        transposed = index % 3 == 2
        channels = (12, multiple) if transposed else (groups * multiple, 12 // groups)
        constants[f"w{index}"] = make_weights(*channels, *rng.integers(1, 4, rank), seed=index)
        constants[f"b{index}"] = make_weights(groups * multiple)
        lists = {
            "strides": rng.integers(1, 5, rank),
            "dilations": rng.integers(1, 3, rank),
            "pads": rng.integers(0, 3, 2 * rank),
        }
        geometry = ", ".join(f"{name}={numbers.tolist()}" for name, numbers in lists.items())
        name, bias = "ConvTranspose" if transposed else "Conv", f", b{index}" * (index % 2)
        calls.append(f"{name}<group={groups}, {geometry}>(x, w{index}{bias})")
    return calls, constants


@pytest.mark.parametrize("sizes", ["17", "9,11", "6,7,8"])
def test_convolutions(tmp_path, sizes):
    calls, constants = draw_convolutions(sizes.count(",") + 1, 45, seed=len(sizes))
    check_evaluation(tmp_path, f"float[2,12,{sizes}] x", calls, **constants)


def test_channels_last_layers_agree_with_litert(tmp_path):
    calls, constants = draw_convolutions(2, 15, seed=1)
    calls += ["MaxPool<kernel_shape=[3,2], strides=[2,2]>(x)", "AveragePool<kernel_shape=[2,3]>(x)"]
    source, feed = check_evaluation(tmp_path, "float[2,12,9,11] x", calls, **constants)
    run_netfold(source, result := tmp_path / "model.tflite")
    assert_same_outputs(run_model(result, feed), evaluate_model(result, feed))


def test_large_matmuls_are_bit_identical_for_any_thread_count(tmp_path):
    calls = [
        "Conv<pads=[1,1,1,1]>(x, dense)",
        "Conv(x, pointwise)",
        "Conv<group=2, strides=[2,1]>(x, grouped)",
        "Conv<group=48, pads=[2,2,2,2]>(x, depthwise)",
        "ConvTranspose<strides=[2,2]>(x, dense)",
        "MatMul(x, matrix)",
        "MatMul(x, matrices)",
        "Softmax(x)",
    ]
    shapes = {
        "dense": (48, 48, 3, 3), "pointwise": (70, 48, 1, 1), "grouped": (20, 24, 3, 3),
        "depthwise": (48, 1, 5, 5), "matrix": (53, 131), "matrices": (48, 53, 37),
    }  # fmt: skip
    constants = {name: make_weights(*shape) for name, shape in shapes.items()}
    path, feed = check_evaluation(tmp_path, "float[2,48,47,53] x", calls, **constants)
    one, five = (evaluate_model(path, feed, env={"NETFOLD_THREADS": count}) for count in "15")
    for name, value in one.items():
        assert value.tobytes() == five[name].tobytes(), name


def test_pools_and_sampling(tmp_path):
    calls = [
        f"{pool}<kernel_shape=[3,2], {attributes}>(x)"
        for pool in ("MaxPool", "AveragePool")
        for attributes in ("strides=[2,3], ceil_mode=1", "pads=[1,0,2,1]", "dilations=[2,2]",
                     'auto_pad="SAME_LOWER", strides=[2,2]')
    ]  # fmt: skip
    calls += ["AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"]
    calls += [
        f'Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}">(x, , {target})'
        for mode in ("nearest", "linear", "cubic")
        for coordinates in ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
        for target in ("scales", ", sizes")
    ]
    calls += [
        f'GridSample<mode="{mode}", padding_mode="{border}", align_corners={corners}>(x, grid)'
        for mode in ("nearest", "linear", "cubic")
        for border in ("zeros", "border", "reflection")
        for corners in (0, 1)
    ]
    scales, sizes = np.float32([1, 1, 2, 0.75]), make_ints(2, 3, 5, 13)
    grid = make_weights(2, 4, 5, 2, low=-1.3, high=1.3)
    check_evaluation(tmp_path, "float[2,3,7,8] x", calls, 20, scales=scales, sizes=sizes, grid=grid)


@pytest.mark.parametrize(("type_", "dtype"), [("float", "f4"), ("double", "f8"), ("float16", "f2")])
def test_norms_and_reductions(tmp_path, type_, dtype):
    calls = [f"Reduce{name}(x, axes)" for name in ("Sum", "Mean", "Max", "Min", "LogSumExp")]
    calls += ["Softmax<axis=1>(x)", "LogSoftmax(x)", "LayerNormalization(x, v5, v5)"]
    calls += ["BatchNormalization(x, v3, v3, v3, v3)", "MatMul(x, v5)", "ArgMax<axis=2>(x)"]
    calls += ["2:TopK<axis=1>(x, k)", 'Einsum<equation="abcd,aecd->abe">(x, x)']
    vectors = {f"v{size}": make_weights(size, low=0.5).astype(dtype) for size in (3, 5)}
    check_evaluation(
        tmp_path, f"{type_}[2,3,4,5] x", calls, axes=make_ints(0, 2), k=make_ints(2), **vectors
    )


@pytest.mark.parametrize("type_", ["float", "int32", "uint8", "bool"])
def test_data_movement(tmp_path, type_):
    calls = [
        "Transpose<perm=[2,0,3,1]>(x)", "Concat<axis=2>(x, x)", "2:Split<axis=3, num_outputs=2>(x)",
        "Slice(x, starts, ends, axes, steps)", "Tile(x, repeats)", "Gather<axis=2>(x, picks)",
        "GatherND(x, picks)", "GatherElements<axis=3>(x, elements)", "NonZero(x)",
        'Pad<mode="reflect">(x, pads)', 'Pad<mode="edge">(x, pads)', "Pad(x, pads)",
        "ReverseSequence<batch_axis=0, time_axis=1>(x, lengths)",
    ]  # fmt: skip
    check_evaluation(
        tmp_path, f"{type_}[2,3,4,5] x", calls,
        starts=make_ints(-1, 1), ends=make_ints(-9, 5), axes=make_ints(2, 3),
            steps=make_ints(-2, 3),
        repeats=make_ints(1, 2, 1, 3), picks=make_ints([1, -1], [0, 2]),
            elements=make_ints([[[4, -2]]]),
        pads=make_ints(0, 1, 2, 0, 0, 0, 1, 3), lengths=make_ints(2, 3),
    )  # fmt: skip


@pytest.mark.parametrize(
    "type_",
    [
        "INT4",
        "UINT4",
        "INT8",
        "UINT16",
        "FLOAT8E4M3FN",
        "FLOAT8E4M3FNUZ",
        "FLOAT8E5M2",
        "FLOAT8E5M2FNUZ",
    ],
)
def test_quantized_types(tmp_path, type_):
    text = """g (float[n] x) => (float[n] y) {
        q = QuantizeLinear(x, scale, zero)
        y = DequantizeLinear(q, scale, zero)
    }"""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, type_))
    path = save_onnx(
        tmp_path / "model.onnx", text, 21, scale=np.float32(0.5), zero=np.zeros((), dtype)
    )
    sizes = np.outer(2.0 ** np.arange(-21, 18), 1 + np.arange(32) / 32).ravel()
    feed = {"x": np.float32([0, *sizes, *-sizes])}
    np.testing.assert_array_equal(evaluate_model(path, feed)["y"], run_model(path, feed)["y"])


def test_recurrent_layers(tmp_path):
    calls, constants = [], {"lengths": np.int32([5, 2, 4])}
    for name, results, gates, attributes in [
        ("LSTM", 3, 4, ""), ("RNN", 2, 1, ""),
        ("GRU", 2, 3, ""), ("GRU", 2, 3, ", linear_before_reset=1"),
    ]:  # fmt: skip
        shapes = {"w": (2, gates * 6, 4), "r": (2, gates * 6, 6), "b": (2, gates * 12)}
        constants |= {f"{key}{gates}": make_weights(*shape) for key, shape in shapes.items()}
        operands = f"x, w{gates}, r{gates}, b{gates}, lengths"
        calls.append(
            f'{results}:{name}<hidden_size=6, direction="bidirectional"{attributes}>({operands})'
        )
    check_evaluation(tmp_path, "float[5,3,4] x", calls, **constants)


def test_nested_graphs(tmp_path):
    path = save_onnx(
        tmp_path / "model.onnx",
        """g (float[3] x, int64 n) => (float[3] last, float[?,3] all) {
            last, all = Loop(n, , x) <body = b (int64 i, bool c, float[3] v)
                    => (bool d, float[3] w, float[3] s) {
                d = Identity(c)
                total = ReduceSum<keepdims=0>(v)
                positive = Greater(total, zero)
                w = If(positive) <then_branch = t () => (float[3] a) { a = Sub(v, x) },
                                  else_branch = e () => (float[3] z) { z = Exp(v) }>
                s = Mul(w, x)
            }>
        }""",
        zero=np.float32(0),
    )
    for count in (1, 5):
        feed = {"x": np.float32([1, -0.5, 2]), "n": np.array(count)}
        assert_same_outputs(run_model(path, feed), evaluate_model(path, feed))


def test_operator_with_run_time_axes(tmp_path):
    text = """g (float[2,3] x, int64[1] axes) => (float[?] y) {
        sum = ReduceSum<keepdims=0>(x, axes)
        y = Softmax(sum)
    }"""
    path = save_onnx(tmp_path / "model.onnx", text)
    for axis in (0, 1):
        feed = {"x": make_weights(2, 3), "axes": make_ints(axis)}
        assert_same_outputs(run_model(path, feed), evaluate_model(path, feed))


def test_random_operators_follow_their_distribution_and_the_seed(tmp_path):
    text = """g () => (float[4000] u, float[4000] n) {
        u = RandomUniform<shape=[4000], low=2.0, high=4.0>()
        n = RandomNormal<shape=[4000], mean=1.0, scale=3.0>()
    }"""
    path = save_onnx(tmp_path / "model.onnx", text)
    u, n = evaluate_model(path, {}).values()
    assert 2 <= u.min() < 2.01 < 3.99 < u.max() <= 4
    assert (n.mean(), n.std()) == pytest.approx((1, 3), abs=0.15)
    first, second, other = (run_netfold("run", path, "--seed", seed).stdout for seed in (1, 1, 2))
    assert first == second != other


def test_out_of_range_index_error_names_node(tmp_path):
    text = "g (int64[1] i) => (float[1] y) { y = Gather(table, i) }"
    path = save_onnx(tmp_path / "model.onnx", text, table=make_weights(4))
    np.save(tmp_path / "i.npy", make_ints(4))
    assert 'gather "y"' in run_netfold("run", path, "--data", tmp_path / "i.npy", status=1).stderr


def test_large_weights_are_read_and_widened_in_chunks(tmp_path):
    rng = np.random.default_rng(0)
    calls = [
        "MatMul(x, wide)",
        "Gemm<transB=1>(z, wide, bias)",
        "Gather(wide, picks)",
        "Cast<to=1>(halves)",
        "Gemm(x, y3, long_bias)",
        "Gather(y3, picks)",
        "DequantizeLinear<axis=1>(bytes, long_bias)",
        "MatMul(x, y6)",
        "DequantizeLinear<axis=0, block_size=50>(bytes, block_scales, block_zeros)",
        "Gemm<transB=1>(z, y8, column)",
    ]
    constants = {
        "wide": make_weights(700, 1100) / 30,
        "halves": (make_weights(700, 1100, seed=1) / 30).astype(np.float16),
        "bytes": rng.integers(-3, 4, (700, 1100), np.int8),
        "bias": make_weights(700),
        "long_bias": make_weights(1100) / 30,
        "column": make_weights(3, 1),
        "picks": make_ints(699, 0, -2, 5),
        "block_scales": make_weights(14, 1100) / 30,
        "block_zeros": rng.integers(-2, 3, (14, 1100), np.int8),
    }
    check_evaluation(tmp_path, "float[3,700] x, float[3,1100] z", calls, opset=21, **constants)
