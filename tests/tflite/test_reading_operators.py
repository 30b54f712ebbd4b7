"""Each operator with a core equivalent converts to ONNX and TFLite, and matches LiteRT."""

import numpy as np
import pytest
from models import make_weights
from tflite_files import (
    SAME,
    VALID,
    Spec,
    build_single_op_file,
    convert_file,
    f32,
    make_ints,
    make_options,
)

X, IMAGE, VOLUME = f32(2, 3, 4), f32(1, 7, 6, 4), f32(1, 4, 5, 6, 2)
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


def i32(*shape):
    return Spec(shape, np.int32)


def bools(*shape):
    return Spec(shape, bool)


def make_scalar(value):
    return np.asarray(value, np.float32 if isinstance(value, float) else np.int32)


def make_window_options(kind, padding, strides, **fields):
    return make_options(kind, padding=padding, strideH=strides[0], strideW=strides[1], **fields)


def make_pool_options(padding, **fields):
    return make_window_options("Pool2D", padding, (2, 1), filterHeight=3, filterWidth=2, **fields)


def make_strided_slice_case(begin, end, step, result, **masks):
    operands = [X, make_ints(*begin), make_ints(*end), make_ints(*step)]
    return "STRIDED_SLICE", operands, result, make_options("StridedSlice", **masks)


def make_transpose_conv_case(padding, stride, result):
    operands = [make_ints(*result), make_weights(3, 3, 2, 4), IMAGE, make_weights(3)]
    return (
        "TRANSPOSE_CONV",
        operands,
        f32(*result),
        make_window_options("TransposeConv", padding, (stride, 2)),
    )


def make_resize_case(kind, sizes, **mode):
    name = {"Bilinear": "RESIZE_BILINEAR", "NearestNeighbor": "RESIZE_NEAREST_NEIGHBOR"}[kind]
    return (
        name,
        [IMAGE, make_ints(*sizes)],
        f32(1, *sizes, 4),
        make_options(f"Resize{kind}", **mode),
    )


BOXES = np.array([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, 2, 1, 3], [0, 0, 1, 0.5]], np.float32)
NMS = [BOXES, f32(4), make_scalar(4), make_scalar(0.5), make_scalar(-2.5)]
UNARY = "NEG ABS SIGN FLOOR CEIL ROUND EXP SIN COS TANH LOGISTIC RELU RELU6 RELU_N1_TO_1 "
UNARY += "RELU_0_TO_1 ELU HARD_SWISH SQUARE LOG_SOFTMAX ZEROS_LIKE SQRT RSQRT"
BINARY = "ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD MINIMUM MAXIMUM SQUARED_DIFFERENCE"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
REDUCTIONS = "SUM MEAN REDUCE_PROD REDUCE_MIN REDUCE_MAX"

# fmt: off
CASES = [
    *[(name, [X], X) for name in UNARY.split()],
    *[(name, [X, f32(3, 1)], X) for name in BINARY.split()],
    *[(name, [i32(2, 3), i32(3)], bools(2, 3)) for name in COMPARISONS.split()],
    *[(name, [X, make_ints(-1, 0, 2)], f32(3),
        make_options("Reducer")) for name in REDUCTIONS.split()],
    *[(name, [i32(2, 3), make_ints(-2, 2, 3)], i32(2, 3)) for name in ("DIV", "FLOOR_DIV",
        "FLOOR_MOD")],
    *[(name, [bools(2, 3), bools(3)], bools(2, 3)) for name in ("LOGICAL_AND",
        "LOGICAL_OR")],
    *[(name, [bools(2, 3), make_ints(1)], bools(2, 1),
        make_options("Reducer", keepDims=True))
      for name in ("REDUCE_ALL", "REDUCE_ANY")],
    *[(f"UNSORTED_SEGMENT_{name}", [f32(4, 2), make_ints(2, -1, 0, 2), make_scalar(4)], f32(4, 2))
      for name in ("SUM", "PROD", "MIN", "MAX")],
    *[make_resize_case(kind, sizes, **mode) for kind in ("Bilinear", "NearestNeighbor")
      for sizes in ((14, 12), (10, 5))
      for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True})],
    ("RESIZE_NEAREST_NEIGHBOR", [f32(1, 49, 14, 1), make_ints(7, 46)], f32(1, 7, 46, 1)),
    ("RESIZE_BILINEAR", [f32(-1, 3, 2, 1), make_ints(7, 4)], f32(-1, 7, 4, 1)),
    ("ADD", [X, X], X, make_options("Add", fusedActivationFunction=RELU_N1_TO_1)),
    ("ADD_N", [X, X, X], X),
    ("POW", [make_weights(4, low=0.5), X], X),
    ("ATAN2", [X, X], X),
    ("PRELU", [X, make_weights(1, 4)], X),
    ("LEAKY_RELU", [X], X, make_options("LeakyRelu", alpha=0.3)),
    ("GELU", [X], X, make_options("Gelu")),
    ("GELU", [X], X, make_options("Gelu", approximate=True)),
    ("LOGICAL_NOT", [bools(3)], bools(3)),
    ("CAST", [X], i32(2, 3, 4)),
    ("FAKE_QUANT", [X], X, make_options("FakeQuant", min=-1.1, max=2.0, numBits=4)),
    ("BUCKETIZE", [X], i32(2, 3, 4), make_options("Bucketize", boundaries=[-1.0, 0.0, 2.0])),
    ("SELECT", [bools(2), X, X], X),
    ("SELECT_V2", [bools(4), X, f32(3, 1)], X),
    ("ARG_MAX", [X, make_scalar(1)], i32(2, 4), make_options("ArgMax", outputType=2)),
    ("ARG_MIN", [X, make_ints(-1)], Spec((2, 3), np.int64), make_options("ArgMin", outputType=4)),
    ("CUMSUM", [X, make_scalar(1)], X, make_options("Cumsum", exclusive=True, reverse=True)),
    ("TOPK_V2", [X, make_scalar(2)], [f32(2, 3, 2), i32(2, 3, 2)]),
    ("SOFTMAX", [X], X, make_options("Softmax", beta=1.0)),
    ("SOFTMAX", [X], X, make_options("Softmax", beta=0.4)),
    ("L2_NORMALIZATION", [X], X, make_options("L2Norm")),
    ("LOCAL_RESPONSE_NORMALIZATION", [IMAGE], IMAGE,
     make_options("LocalResponseNormalization", radius=1, bias=2.0, alpha=0.3, beta=0.7)),
    ("FULLY_CONNECTED", [X, make_weights(5, 12), make_weights(5)], f32(2, 5),
     make_options("FullyConnected", fusedActivationFunction=RELU)),
    ("FULLY_CONNECTED", [X, make_weights(5, 4), None], f32(2, 3, 5),
     make_options("FullyConnected", keepNumDims=True)),
    ("FULLY_CONNECTED", [f32(-1, 2, 4), make_weights(5, 4), None], f32(-1, 5),
     make_options("FullyConnected")),
    ("BATCH_MATMUL", [X, f32(5, 3)], f32(2, 4, 5),
        make_options("BatchMatMul", adjX=True, adjY=True)),
    ("CONV_2D", [IMAGE, make_weights(5, 3, 2, 4), make_weights(5)], f32(1, 4, 3, 5),
     make_window_options("Conv2D", SAME, (2, 2), fusedActivationFunction=RELU6)),
    ("CONV_2D", [IMAGE, make_weights(6, 3, 2, 2), make_weights(6)], f32(1, 3, 5, 6),
     make_window_options("Conv2D", VALID, (1, 1), dilationHFactor=2)),
    ("CONV_2D", [f32(1, -1, -1, 4), make_weights(5, 3, 2, 4), make_weights(5)], f32(1, -1, -1, 5),
     make_window_options("Conv2D", SAME, (2, 1))),
    ("DEPTHWISE_CONV_2D", [IMAGE, make_weights(1, 3, 2, 8), make_weights(8)], f32(1, 7, 6, 8),
     make_window_options("DepthwiseConv2D", SAME, (1, 1), depthMultiplier=2, dilationWFactor=2)),
    ("CONV_3D", [VOLUME, make_weights(2, 3, 1, 2, 3)], f32(1, 2, 5, 2, 3),
     make_window_options("Conv3D", SAME, (1, 3), strideD=2)),
    ("CONV_3D_TRANSPOSE", [make_ints(1, 8, 5, 12, 3), make_weights(2, 3, 3, 3, 2), VOLUME],
     f32(1, 8, 5, 12, 3), make_window_options("Conv3D", SAME, (1, 2), strideD=2)),
    make_transpose_conv_case(SAME, 2, (1, 14, 12, 3)),
    make_transpose_conv_case(SAME, 3, (1, 19, 11, 3)),
    make_transpose_conv_case(VALID, 2, (1, 16, 12, 3)),
    ("MAX_POOL_2D", [IMAGE], f32(1, 4, 6, 4),
        make_pool_options(SAME, fusedActivationFunction=RELU)),
    ("AVERAGE_POOL_2D", [IMAGE], f32(1, 4, 6, 4), make_pool_options(SAME)),
    ("L2_POOL_2D", [IMAGE], f32(1, 3, 5, 4), make_pool_options(VALID)),
    ("RESHAPE", [X, make_ints(-1, 8)], f32(3, 8)),
    ("RESHAPE", [X], f32(4, 6), make_options("Reshape", newShape=[4, -1])),
    ("SQUEEZE", [f32(1, 3, 1)], f32(3), make_options("Squeeze")),
    ("SQUEEZE", [f32(1, 3, 1)], f32(1, 3), make_options("Squeeze", squeezeDims=[-1])),
    ("EXPAND_DIMS", [X, make_scalar(-2)], f32(2, 3, 1, 4)),
    ("TRANSPOSE", [X, make_ints(2, 0, 1)], f32(4, 2, 3)),
    ("DEPTH_TO_SPACE", [f32(1, 3, 2, 8)], f32(1, 6, 4, 2),
        make_options("DepthToSpace", blockSize=2)),
    ("SPACE_TO_DEPTH", [f32(1, 6, 4, 2)], f32(1, 3, 2, 8),
        make_options("SpaceToDepth", blockSize=2)),
    ("SPACE_TO_BATCH_ND", [IMAGE, make_ints(2, 3), make_ints([1, 0], [1, 2])], f32(6, 4, 3, 4)),
    ("BATCH_TO_SPACE_ND", [f32(6, 4, 3, 1), make_ints(2, 3), make_ints([1, 0], [1, 2])],
        f32(1, 7, 6, 1)),
    ("BROADCAST_TO", [f32(3, 1), make_ints(2, 3, 4)], X),
    ("BROADCAST_ARGS", [make_ints(3, 1), make_ints(2, 1, 4)], i32(3)),
    ("FILL", [make_ints(2, 3), f32()], f32(2, 3)),
    ("TILE", [X, make_ints(1, 2, 1)], f32(2, 6, 4)),
    ("CONCATENATION", [X, f32(2, 1, 4)], f32(2, 4, 4), make_options("Concatenation", axis=-2)),
    ("PACK", [X, X], f32(2, 3, 4, 2), make_options("Pack", valuesCount=2, axis=-1)),
    ("UNPACK", [X], [f32(2, 4)] * 3, make_options("Unpack", num=3, axis=1)),
    ("SPLIT", [make_scalar(-1), X], [f32(2, 3, 2)] * 2, make_options("Split", numSplits=2)),
    ("SPLIT_V", [X, make_ints(-1, 1), make_scalar(2)], [f32(2, 3, 3), f32(2, 3, 1)],
     make_options("SplitV", numSplits=2)),
    ("SLICE", [X, make_ints(1, 0, 1), make_ints(1, -1, 2)], f32(1, 3, 2)),
    ("SLICE", [f32(5, 4), i32(2), make_ints(2, -1)], f32(2, -1)),
    make_strided_slice_case((0, -1, 1), (0, 0, 9), (1, -1, 2), f32(2, 2, 2), endMask=1),
    make_strided_slice_case((1, 0), (2, 2), (1, 1), f32(2, 4), shrinkAxisMask=1),
    make_strided_slice_case((0, 0, 1), (0, 0, 3), (1, 1, 1), f32(1, 2, 3, 2), newAxisMask=1,
        ellipsisMask=2),
    make_strided_slice_case((1, 1, 1), (1, 2, 2), (1, 1, 1), f32(1, 2, 2), offset=True),
    ("REVERSE_V2", [X, make_ints(1)], X),
    ("REVERSE_SEQUENCE", [X, make_ints(1, 3)], X, make_options("ReverseSequence", seqDim=2)),
    ("PAD", [X, make_ints([0, 1], [2, 0], [1, 3])], f32(3, 5, 8)),
    ("PAD", [f32(2, 3), i32(2, 2)], f32(-1, -1)),
    ("PADV2", [X, make_ints([0, 1], [2, 0], [0, 0]), make_scalar(1.5)], f32(3, 5, 4)),
    ("MIRROR_PAD", [X, make_ints([0, 1], [2, 0], [0, 0])], f32(3, 5, 4),
        make_options("MirrorPad", mode=0)),
    ("MIRROR_PAD", [X, make_ints([0, 1], [2, 0], [0, 0])], f32(3, 5, 4),
        make_options("MirrorPad", mode=1)),
    ("GATHER", [X, i32(5)], f32(2, 3, 5), make_options("Gather", axis=-1)),
    ("GATHER", [X, i32(2, 5)], f32(2, 5, 4), make_options("Gather", axis=1, batchDims=1)),
    ("GATHER_ND", [f32(3, 3, 2), i32(5, 2)], f32(5, 2)),
    ("EMBEDDING_LOOKUP", [i32(5), make_weights(3, 4)], f32(5, 4)),
    ("SCATTER_ND", [i32(5, 1), f32(5, 2), make_ints(4, 2)], f32(4, 2)),
    ("SPARSE_TO_DENSE", [make_ints([0, 1], [2, 0]), make_ints(3, 2), f32(2), make_scalar(7.0)],
        f32(3, 2),
     make_options("SparseToDense")),
    ("DYNAMIC_UPDATE_SLICE", [f32(2, 3, 4), f32(2, 2, 4), i32(3)], X),
    ("SEGMENT_SUM", [f32(4, 2), make_ints(0, 0, 1, 2)], f32(3, 2)),
    ("MATRIX_DIAG", [f32(2, 3)], f32(2, 3, 3)),
    ("MATRIX_SET_DIAG", [X, f32(2, 3)], X),
    ("MATRIX_SET_DIAG", [f32(4, 3), f32(3)], f32(4, 3)),
    ("ONE_HOT", [i32(5), make_scalar(2), make_scalar(3.0), make_scalar(-1.0)], f32(2, 5),
        make_options("OneHot")),
    ("SHAPE", [f32(-1, 2)], i32(2), make_options("Shape", outType=2)),
    ("RANK", [X], i32()),
    ("RANGE", [i32(), make_scalar(9), make_scalar(2)], i32(-1)),
    ("WHERE", [bools(3, 4)], Spec((-1, 2), np.int64)),
    ("NON_MAX_SUPPRESSION_V4", NMS, [i32(4), i32()]),
    ("NON_MAX_SUPPRESSION_V5", [*NMS, make_scalar(0.0)], [i32(4), f32(4), i32()]),
    ("STABLEHLO_MULTIPLY", [X, X], X),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_operator_matches_litert(tmp_path, case):
    file = build_single_op_file(*case)
    feed = file.make_feed()
    if case[0] in ("SQRT", "RSQRT"):
        feed = {name: np.abs(value) for name, value in feed.items()}
    convert_file(tmp_path, file, "onnx", feed=feed)
    assert convert_file(tmp_path, file, "tflite", feed=feed).ops.total() <= 1


def test_nan_falls_in_the_last_bucket(tmp_path):
    buckets = make_options("Bucketize", boundaries=[-1.0, 2.0])
    file = build_single_op_file("BUCKETIZE", [f32(2)], i32(2), buckets)
    convert_file(
        tmp_path, file, "onnx", feed=dict.fromkeys(file.make_feed(), np.float32([np.nan, 0]))
    )


def test_diagonal_of_a_wide_dynamic_matrix(tmp_path):
    file = build_single_op_file("MATRIX_SET_DIAG", [f32(-1, -1), f32(-1)], f32(-1, -1))
    matrix, diagonal = file.make_feed()
    convert_file(
        tmp_path, file, "onnx", feed={matrix: make_weights(2, 4), diagonal: make_weights(2)}
    )
