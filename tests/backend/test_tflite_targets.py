"""TFLite Micro, the GPU delegate, and node ordering for low peak memory."""

import json

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from models import convert_model, count_operators, make_feed, make_weights, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import run_netfold


def read_main_graph(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes()).subgraphs[0]


def run_micro(path, feed):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    graph = read_main_graph(path)
    interpreter = runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=1 << 20)
    for index, tensor in enumerate(graph.inputs):
        interpreter.set_input(feed[graph.tensors[tensor].name.decode()], index)
    interpreter.invoke()
    return {
        graph.tensors[tensor].name.decode(): interpreter.get_output(index)
        for index, tensor in enumerate(graph.outputs)
    }


def build_model(body, result="[1,4,6,6]", shape="[1,4,6,6]", opset=20):
    constants = {
        "w": make_weights(4, 4, 3, 3),
        "halves": make_weights(4, 4, 3, 3).astype(np.float16),
        "m": make_weights(6, 6),
        "v": make_weights(6),
        "slope": make_weights(4, 1, 1),
    }
    used = {
        name: value for name, value in constants.items() if f" {name}" in body.replace("(", " ")
    }
    return parse_onnx(f"g (float{shape} x) => (float{result} y) {{ {body} }}", opset, **used)


def format_ints(name, *numbers):
    return f"{name} = Constant<value_ints={list(numbers)}>()"


CONV = "Conv<pads=[1,1,1,1]>"
SHUFFLE = build_model(
    f"""c = {CONV}(x, w)  {format_ints("s", 1, 2, 2, 6, 6)}
    {format_ints("t", 1, 4, 6, 6)}  a = Reshape(c, s)
        b = Transpose<perm=[0,2,1,3,4]>(a)  d = Reshape(b, t)  y = {CONV}(d, w)"""
)
# An anchor-based detector's head, and attention's split into queries, keys and values.
HEAD = build_model(
    f"""c = {CONV}(x, w)  {format_ints("s", 1, 2, 2, 6, 6)}
    {format_ints("t", 1, 72, 2)}  a = Reshape(c, s)
        b = Transpose<perm=[0,1,3,4,2]>(a)  d = Sigmoid(b)
        p, q = Split<axis=4, num_outputs=2>(d)  r = Mul(q, q)  e = Concat<axis=4>(p, r)
        y = Reshape(e, t)""",
    "[1,72,2]",
)
ATTENTION = build_model(
    f"""{format_ints("s", 1, 5, 3, 2, 4)}  {format_ints("axis", 0)}  a = Reshape(x, s)
        b = Transpose<perm=[2,0,3,1,4]>(a)  q5, k5, v5 = Split<num_outputs=3>(b)
        q = Squeeze(q5, axis)  k = Squeeze(k5, axis)  u = Squeeze(v5, axis)
        t = Transpose<perm=[0,1,3,2]>(k)  l = MatMul(q, t)  p = Softmax(l)  y = MatMul(p, u)""",
    "[1,2,5,4]",
    "[1,5,24]",
)
SPLITS = f"""p, q = Split<axis=1, num_outputs=2>(x)  {format_ints("n", 1, 5)}  r = Mul(p, q)
    s, t = Split<axis=2>(r, n)  y = Add(s, t)"""

MICRO_CASES = {
    "gelu": build_model("y = Gelu(x)"),
    "one index": build_model("i = Constant<value_int=-1>() y = Gather<axis=1>(x, i)", "[1,6,6]"),
    "sign": build_model("y = Sign(x)"),
    "unit clip": build_model("y = HardSigmoid(x)"),
    "prelu": build_model("y = PRelu(x, slope)"),
    "norm": build_model("a = MatMul(x, m) y = LayerNormalization(a, v)"),
    "tile": build_model(f"{format_ints('n', 1, 2, 1, 2)} y = Tile(x, n)", "[1,8,6,12]"),
    "splits": build_model(SPLITS, "[1,2,5,6]"),
    "wide concat": build_model(f"a = Sin(x) y = Concat<axis=1>({'a, x, ' * 11}a)", "[1,92,6,6]"),
    "six axes": build_model("y = Transpose(x)", "[2,3,2,3,2,3]", "[3,2,3,2,3,2]"),
    "half weights": build_model(f"f = Cast<to=1>(halves) y = {CONV}(x, f)"),
    "shuffle": SHUFFLE,
    "head": HEAD,
    "attention": ATTENTION,
}


@pytest.mark.parametrize("name", MICRO_CASES)
def test_results_run_in_tflite_micro(tmp_path, name):
    model = MICRO_CASES[name]
    result = convert_model(tmp_path, model, "--target", "tflite-micro", to="tflite")
    feed = make_feed(model)
    assert_same_outputs(run_model(tmp_path / "source.onnx", feed), run_micro(result.path, feed))


@pytest.mark.parametrize("quantize", ["int8", "weights"])
def test_quantized_results_run_in_tflite_micro(tmp_path, quantize):
    model = build_model(f"a = {CONV}(x, w)  b = Relu(a)  c = Sqrt(b)  y = {CONV}(c, w)")
    source, result, feed = tmp_path / "in.onnx", tmp_path / "out.tflite", make_feed(model)
    onnx.save(model, source)
    np.save(tmp_path / "x.npy", feed["x"])
    samples = ["--calibrate", tmp_path / "x.npy"] * (quantize == "int8")
    run_netfold(source, result, "--target", "tflite-micro", "--quantize", quantize, *samples)
    expected = run_model(source, feed)["y"]
    error = np.abs(run_micro(result, feed)["y"] - expected).max()
    assert error < 0.05 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (build_model("y = Relu(x)", "[n]", "[n]"), 'the input "x" is [n]; give --input-shape'),
        (
            build_model("a = NonZero(x) y = Cast<to=1>(a)", "[4,?]"),
            "non_zero (TFLite Micro has no such",
        ),
        # An explicit pad does not make this pool supported, and must not cause a rewrite cycle.
        (
            build_model(
                """p = Greater(x, v)  n = NonZero(p)  last = Constant<value_int=3>()
                   i = Gather(n, last)  c = Gather<axis=3>(x, i)
                   y = MaxPool<kernel_shape=[3,3], pads=[2,0,0,0]>(c)""",
                "[1,4,6,?]",
            ),
            "max_pool (TFLite Micro needs fixed sizes",
        ),
    ],
)
def test_op_unsupported_by_tflite_micro_is_an_error(tmp_path, model, message):
    onnx.save(model, tmp_path / "in.onnx")
    files = [tmp_path / "in.onnx", tmp_path / "out.tflite"]
    assert message in run_netfold(*files, "--target", "tflite-micro", status=1).stderr


def place_on_gpu(directory, model):
    result = convert_model(directory, model, "--target", "tflite-gpu", to="tflite")
    process = run_netfold(
        directory / "source.onnx", result.path, "--target", "tflite-gpu", "--json"
    )
    return result.path, json.loads(process.stdout)["placement"]


@pytest.mark.parametrize("name", ["shuffle", "head", "attention", "unit clip", "norm", "one index"])
def test_gpu_runs_entire_model_at_rank_4(tmp_path, name):
    path, placement = place_on_gpu(tmp_path, MICRO_CASES[name])
    assert placement["fallbacks"] == []
    assert max(len(tensor.shape) for tensor in read_main_graph(path).tensors) <= 4


def test_dynamic_batch_is_placed_on_gpu(tmp_path):
    body = f"a = {CONV}(x, w)  {format_ints('s', 0, 144)}  y = Reshape(a, s)"
    assert place_on_gpu(tmp_path, build_model(body, "[n,144]", "[n,4,6,6]"))[1]["fallbacks"] == []


def test_op_unsupported_by_gpu_falls_back(tmp_path):
    body = f"a = {CONV}(x, w)  b = ArgMax<axis=3>(a)  y = Cast<to=1>(b)"
    path, placement = place_on_gpu(tmp_path, build_model(body, "[1,4,6,1]"))
    reasons = {row["op"]: row["reason"] for row in placement["fallbacks"]}
    assert reasons["arg_max"] == "the GPU delegate has no such operator"
    assert count_operators(path)["ARG_MAX"] == 1


def compute_peak_bytes(path):
    """Returns the peak size of the live f32 tensors, computed from the file's operator order."""
    graph, last = read_main_graph(path), {}
    first = dict.fromkeys(graph.inputs, 0)
    for step, op in enumerate(graph.operators):
        first.update(dict.fromkeys(op.outputs, step))
        last.update(dict.fromkeys([*op.inputs, *op.outputs], step))
    last.update(dict.fromkeys(graph.outputs, len(graph.operators)))
    return max(
        sum(4 * np.prod(graph.tensors[t].shape) for t in first if first[t] <= step <= last[t])
        for step in range(len(graph.operators))
    )


def test_branches_are_scheduled_depth_first(tmp_path):
    steps = ["a{0} = MatMul(x, up{0})", "b{0} = Tanh(a{0})", "c{0} = MatMul(b{0}, down)"]
    body = " ".join(step.format(branch) for step in steps for branch in range(4))
    model = parse_onnx(
        f"g (float[1,4] x) => (float[1,16] y) {{ {body} y = Concat<axis=1>(c0, c1, c2, c3) }}",
        down=make_weights(100, 4),
        **{f"up{branch}": make_weights(4, 100, seed=branch) for branch in range(4)},
    )
    micro = [tmp_path, model, "--target", "tflite-micro"]
    assert (
        compute_peak_bytes(convert_model(*micro, "--disable", "order-for-memory", to="tflite").path)
        == 4 * 500
    )
    assert compute_peak_bytes(convert_model(*micro, to="tflite").path) == 4 * (200 + 3 * 4)
    flags = ["--json", "--disable", "merge-projections"]
    process = run_netfold(tmp_path / "source.onnx", tmp_path / "out.circle", *flags)
    assert json.loads(process.stdout)["rewrites"]["order-for-memory"] == 1
