"""Operands and options are interpreted as LiteRT's kernels interpret them."""

import numpy as np
import pytest
from models import make_weights
from tflite_files import (
    File,
    Spec,
    build_single_op_file,
    convert_file,
    f32,
    make_ints,
    make_options,
    make_quantized_constant,
)

FORMATS = ["onnx", "tflite"]


def add_strided_slice(graph, rng, x, rank, has_computed_bounds):
    """Adds a random slice of a tensor whose dimensions are all 3. Returns its result and feed."""
    steps = rng.choice([1, 1, 2, -1, -2], rank).astype(np.int32)
    begin, end = rng.integers(-5, 6, (2, rank), np.int32)
    is_single = (rng.random(rank) < 0.3) & (np.arange(rank) > 0)
    steps[is_single], begin[is_single] = 1, rng.integers(-3, 3)
    table = make_options(
        "StridedSlice",
        beginMask=int(rng.integers(8)),
        endMask=int(rng.integers(8) & rng.integers(8)),
        shrinkAxisMask=int(is_single @ 2 ** np.arange(rank)),
        offset=bool(rng.integers(3)),
    )
    if table.offset:
        # The kernel computes its result shape from the offsets only, so they must be in range.
        table.endMask = 0
        is_masked = table.beginMask >> np.arange(rank) & 1
        first = np.clip(begin + 3 * (begin < 0), -1 * (steps < 0), 3 - (steps < 0))
        first = np.where(is_masked, 2 * (steps < 0), first)
        last = np.where(steps > 0, np.minimum(first + abs(end), 3), np.maximum(first - abs(end), 0))
        end = np.int32(np.where(first < 0, 0, last - first))
    bounds, feed = [begin, end], {}
    # LiteRT 2.4 crashes on computed offsets.
    for i in range(2 - table.offset if has_computed_bounds else 0):
        tensor = graph.add_input(Spec((rank,), np.int32))
        feed[graph.table.tensors[tensor].name], bounds[i] = bounds[i], tensor
    result = Spec((-1,) * int(rank - is_single.sum()), np.int32)
    return graph.add_op("STRIDED_SLICE", [x, *bounds, steps], result, table), feed


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("kind", ["static", "dynamic-shape", "computed-bounds"])
def test_strided_slice_offsets_and_masks(tmp_path, kind, to):
    graph, rng = File().main, np.random.default_rng(0)
    x = graph.add_input(Spec((-1, -1, 3) if kind == "dynamic-shape" else (3, 3, 3), np.int32))
    feed, results = {"t0_0": np.arange(27, dtype=np.int32).reshape(3, 3, 3)}, []
    for _ in range(60):
        result, inputs = add_strided_slice(graph, rng, x, 3, kind == "computed-bounds")
        results.append(result)
        feed |= inputs
    convert_file(tmp_path, graph.set_outputs(*results), to, feed=feed)


STRIDES = {"strideH": 1, "strideW": 1}
IMAGE, VOLUME = f32(1, 4, 4, 4), f32(1, 4, 4, 4, 4)
LAYERS = {
    "FULLY_CONNECTED": ([f32(4, 4), make_weights(4, 4)], f32(4, 4), make_options("FullyConnected")),
    "CONV_2D": ([IMAGE, make_weights(4, 3, 3, 4)], IMAGE, make_options("Conv2D", **STRIDES)),
    "CONV_3D": (
        [VOLUME, make_weights(1, 1, 1, 4, 4)],
        VOLUME,
        make_options("Conv3D", strideD=1, **STRIDES),
    ),
    "TRANSPOSE_CONV": (
        [make_ints(1, 4, 4, 4), make_weights(4, 3, 3, 4), IMAGE],
        IMAGE,
        make_options("TransposeConv", **STRIDES),
    ),
}


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize(
    ("name", "shape"),
    [*((name, (4, 1)) for name in LAYERS), ("TRANSPOSE_CONV", (1, 1, 1, 4))],
)
def test_bias_of_any_shape_is_a_vector(tmp_path, name, shape, to):
    operands, result, table = LAYERS[name]
    convert_file(
        tmp_path, build_single_op_file(name, [*operands, make_weights(*shape)], result, table), to
    )


@pytest.mark.parametrize("to", FORMATS)
def test_quantized_column_bias(tmp_path, to):
    data = Spec((4, 4), np.int8, 0.1)
    matrix = make_quantized_constant((make_weights(4, 4) * 60).astype(np.int8), 0.01)
    bias = make_quantized_constant(make_ints(900, -900, 0, 3000).reshape(4, 1), 0.001)
    file = build_single_op_file(
        "FULLY_CONNECTED", [data, matrix, bias], data, make_options("FullyConnected")
    )
    convert_file(tmp_path, file, to, steps=1)
