"""Regression tests: a second run must not change the result."""

import numpy as np
import onnx
import pytest
from lowering.cases import Case
from models import convert_model, count_operators, make_weights, parse_onnx
from runtimes import run_model
from support import run_netfold

LOOP = """y1 = Loop(m, , v) <body = b (int64 i, bool go, float[2] u) => (bool on, float[2] w) {
    on = Identity(go) w = Tanh(u) }>"""


def convert_twice(directory, model, extension, *flags, first_flags=()):
    """Returns the operators of the result, after asserting that a second run keeps them."""
    source, first, second = (directory / name for name in ("m.onnx", "first", "second"))
    first, second = first.with_suffix(extension), second.with_suffix(extension)
    onnx.save(model, source)
    run_netfold(source, first, *flags, *first_flags)
    run_netfold(first, second, *flags)
    assert count_operators(second) == count_operators(first)
    return count_operators(first)


def test_unused_input_with_moved_channels_gets_no_transpose(tmp_path):
    model = parse_onnx("g (float[1,2,3,4] unused, float[2] x) => (float[2] y) { y = Neg(x) }")
    flags = ["--channels-last", "unused"]
    assert convert_twice(tmp_path, model, ".onnx", first_flags=flags) == {"Neg": 1}


def test_lowering_a_loop_keeps_offloaded_nodes_decomposed(tmp_path):
    body = f"y = Transpose<perm=[0,4,1,2,3]>(x) {LOOP}"
    model = Case("float[1,4,2,3,5] x, float[2] v", body, constants={"m": 3}).build_model()
    assert convert_twice(tmp_path, model, ".tflite", "--target", "tflite-gpu")["RESHAPE"] == 2


def test_function_of_every_stacked_part_is_applied_once(tmp_path):
    body = """a = Sigmoid(x) b = Sigmoid(v) p = Unsqueeze(a, axes) q = Unsqueeze(b, axes)
              y = Concat<axis=0>(p, q)"""
    source = Case("float[n,3] x, float[n,3] v", body, constants={"axes": [0]})
    assert source.check_conversion(tmp_path).ops["LOGISTIC"] == 1


@pytest.mark.parametrize("flags", [[], ["--only", "cse"]])
def test_shift_by_a_deeply_computed_amount_converges(tmp_path, flags):
    chain = " ".join(f"n{i + 1} = {['Add', 'Sub'][i % 2]}(n{i}, x)" for i in range(30))
    model = parse_onnx(f"""g (int32[4] x, int32[4] n0) => (int32[4] y) {{ {chain}
        p = Cast<to=12>(x) q = Cast<to=12>(n30) s = BitShift<direction="RIGHT">(p, q)
        y = Cast<to=6>(s) }}""")
    feed = {"x": np.int32([1000, 7, 99, 2**20]), "n0": np.int32([3, 0, 6, 19])}
    result = convert_model(tmp_path, model, *flags, to="tflite", feeds=[feed])
    assert result.fired.count("shift-within-width") == 1


@pytest.mark.parametrize(("end_input", "needs_sizes"), [("x", False), ("v", True)])
def test_slice_drops_full_range_axes(tmp_path, end_input, needs_sizes):
    body = f"""s = Shape({end_input}) front = Slice(s, zero, four) ends = Concat<axis=0>(front, two)
               y = Slice(x, starts, ends)"""
    constants = {"zero": [0], "four": [4], "two": [2], "starts": [0] * 5}
    model = Case("float[1,n,3,2,9] x, float[1,m,3,2,9] v", body, constants=constants).build_model()
    result = convert_model(tmp_path, model)
    assert "remove-full-slice" in result.fired
    assert ("Shape" in result.ops) == needs_sizes


@pytest.mark.parametrize(("axis", "slice_count"), [(1, 1), (0, 2)])
def test_slices_of_different_axes_merge_with_a_run_time_bound(tmp_path, axis, slice_count):
    body = "end = Shape(v) front = Slice(x, zero, end) y = Slice(front, one, three, axes)"
    constants = {"zero": [0], "one": [1], "three": [3], "axes": [axis]}
    model = Case("float[n,4] x, float[m] v", body, constants=constants).build_model()
    feed = {"x": np.arange(20, dtype=np.float32).reshape(5, 4), "v": np.zeros(2, np.float32)}
    assert convert_model(tmp_path, model, feeds=[feed]).ops["Slice"] == slice_count


def test_second_run_keeps_empty_matmul_guard(tmp_path):
    model = parse_onnx(
        """g (float[4,8,2,1] x, bool[8] keep) => (float[4,?,3,1] y) {
        found = NonZero(keep) rows = Squeeze(found, axes) kept = Gather<axis=1>(x, rows)
        y = MatMul(w, kept) }""",
        axes=[0],
        w=make_weights(3, 2),
    )
    assert convert_twice(tmp_path, model, ".tflite")["PAD"] == 1
    feed = {"x": make_weights(4, 8, 2, 1), "keep": np.zeros(8, bool)}
    assert run_model(tmp_path / "second.tflite", feed)["y"].shape == (4, 0, 3, 1)


def test_offloading_a_high_rank_float16_cast_converges(tmp_path):
    model = parse_onnx("""g (float16[2,2,2,2,2] x, int64[5] sizes) => (float[?,?,?,?,?] y) {
        r = Reshape<allowzero=1>(x, sizes) y = Cast<to=1>(r) }""")
    feed = {"x": np.float16(make_weights(2, 2, 2, 2, 2)), "sizes": np.int64([1, 4, 2, 2, 2])}
    result = convert_model(tmp_path, model, "--target", "tflite-gpu", to="tflite", feeds=[feed])
    assert "CAST" in result.ops
