"""Cases where a decomposition must not fire: the target supports the node, or another rule
applies."""

import numpy as np
import pytest
from lowering.cases import Case
from lowering.test_control import make_recurrent_case
from models import make_weights

MATRIX, IMAGE, VOLUME = "float[3,4] x", "float[1,4,6,6] x", "float[1,2,4,5,6] x"
INDEXED = "float[3,4] x, int32[3,2] i, float[3,2] u"
CHANNELS = {"g": make_weights(4), "b": make_weights(4, seed=1), "v": make_weights(4, low=1, high=2)}


def make_case(inputs, body, rules, **constants):
    return Case(inputs, body, rules=rules, constants=constants)


def set_rules(rules, base):
    base.rules = rules
    return base


TFLITE_CASES = {
    "softmax": make_case(MATRIX, "y = Softmax(x)", "-decompose-softmax -normalize-last-axes"),
    "inner softmax": make_case(MATRIX, "y = Softmax<axis=0>(x)", "-decompose-softmax"),
    "matrices": make_case(
        "float[2,3,4] x, float[2,5,4] z",
        "t = Transpose<perm=[0,2,1]>(z) y = MatMul(x, t)",
        "-multiply-vectors-as-matrices -transpose-matmul-operands -merge-rows",
    ),
    "rows": make_case("float[2,3,4] x", "y = MatMul(x, k)", "-merge-rows", k=make_weights(4, 5)),
    "plane": make_case(
        IMAGE,
        "y = MaxPool<kernel_shape=[2,2]>(x)",
        "-slide-in-two-dimensions -pool-planes-then-depth -pool-dilated-taps",
    ),
    "padded plane": make_case(
        IMAGE,
        "y = MaxPool<kernel_shape=[3,3], pads=[2,2,0,0]>(x)",
        "pad-before-max-pool -pool-planes-then-depth -pool-dilated-taps -spell-out-padding",
    ),
    "same padding": make_case(
        IMAGE,
        'y = Conv<auto_pad="SAME_UPPER">(x, k)',
        "-spell-out-padding",
        k=make_weights(2, 4, 2, 2),
    ),
    "convolved volume": make_case(
        VOLUME, "y = Conv(x, k)", "-slide-in-two-dimensions", k=make_weights(3, 2, 2, 2, 2)
    ),
    "blocks": make_case(
        IMAGE, "y = DepthToSpace<blocksize=2>(x)", "-reorder-block-channels -decompose-blocks"
    ),
    "blocks by channel": make_case(
        IMAGE,
        'y = DepthToSpace<blocksize=2, mode="CRD">(x)',
        "reorder-block-channels -decompose-blocks",
    ),
    "resize": make_case(
        IMAGE,
        'y = Resize<mode="linear">(x, , s)',
        "-resize-from-half-pixels -sample-by-gathering",
        s=np.float32([1, 1, 2, 2]),
    ),
    "groups": make_case(
        IMAGE,
        "y = GroupNormalization<num_groups=2>(x, g, b)",
        "decompose-group-norm -group-norm-as-instance-norm",
        g=CHANNELS["g"],
        b=CHANNELS["b"],
    ),
    "one shape": make_case(
        f"{MATRIX}, float[3,4] z",
        "y = Pow(x, k) y1 = Sum(x, z, x)",
        "-cast-exponent -broadcast-operands -widen-type",
        k=np.float32(3),
    ),
    "reductions": make_case(
        "bool[3,4] x", "y = ReduceMax(x)", "-decompose-all-any -reduce-no-axes"
    ),
    "search": make_case(MATRIX, "y = ArgMax<axis=1, keepdims=0>(x)", "-cast-result"),
    "cast": make_case(MATRIX, "y = Cast<to=6>(x)", "-cast-in-two-steps"),
    "selection": make_case(
        "bool[4] c, int32[4] x, int32[4] z", "y = Where(c, x, z)", "-select-by-multiplying"
    ),
    "right shift": make_case(
        "uint32[4] x",
        'y = BitShift<direction="RIGHT">(x, k)',
        "-shift-by-multiplying",
        k=np.uint32(1),
    ),
    "copies": make_case(
        f"{MATRIX}, float[3,4] z",
        "y = Tile(x, r) y1 = Concat<axis=0>(x, z, x) y2 = Gather(z, k)",
        "-tile-by-joining -concat-in-halves -gather-by-slicing",
        r=[2, 1],
        k=1,
    ),
    "elements in batches": make_case(
        "float[3,4] x, int32[3,2] i",
        "y = GatherElements<axis=1>(x, i)",
        "gather-elements-in-batches -gather-elements-by-offset",
    ),
    "one slice": make_case(
        "float[3,4] x, int64[1,1] i, float[1,4] u",
        "y = ScatterND(x, i, u)",
        "-scatter-densely -add-scattered-updates -address-batch-axes",
    ),
    "whole sequences": set_rules("-recur-in-steps", make_recurrent_case("LSTM", results="y")),
    "a low rank": make_case(VOLUME, "y = Transpose<perm=[4,2,0,3,1]>(x)", "-lower-transpose-rank"),
    "quantizing": make_case(
        MATRIX,
        "y = QuantizeLinear(x, s, z)",
        "-quantize-in-arithmetic",
        s=np.float32(0.125),
        z=np.int8(1),
    ),
}

ONNX_CASES = {
    "norms": make_case(
        IMAGE,
        """y = BatchNormalization(x, g, b, b, v) y1 = InstanceNormalization(x, g, b)
        y2 = GroupNormalization<num_groups=2>(x, g, b) y3 = LayerNormalization(x, s)
        y4 = LpNormalization(x)""",
        "-decompose-batch-norm -decompose-instance-norm -decompose-group-norm"
        " -decompose-layer-norm -decompose-l2-normalize",
        s=make_weights(6),
        **CHANNELS,
    ),
    "indexing": make_case(
        INDEXED,
        """y = ScatterElements<axis=1>(x, k, u) y1 = GatherElements<axis=1>(x, i) y2 = Trilu(x)
        y3, y4 = TopK<axis=0, largest=0>(x, n)""",
        "-decompose-scatter-elements -gather-elements-in-batches -decompose-trilu -decompose-top-k",
        k=[[0, 1], [2, 3], [3, 0]],
        n=[2],
    ),
    "three terms": make_case(
        f"{MATRIX}, float[4,2] z",
        'y = Einsum<equation="ij,jk,lk->il">(x, z, z)',
        "-decompose-einsum",
    ),
    "a line": make_case(
        "float[1,4,9] x",
        "y = MaxPool<kernel_shape=[2], dilations=[2]>(x)",
        "-slide-in-two-dimensions -pool-dilated-taps",
    ),
    "a volume": make_case(
        VOLUME, "y = AveragePool<kernel_shape=[2,2,2]>(x)", "-pool-planes-then-depth"
    ),
    "samples": make_case(
        f"{IMAGE}, float[1,2,3,2] z", "y = GridSample(x, z)", "-sample-by-gathering"
    ),
    "boxes": make_case(
        "float[1,5,4] x, float[1,2,5] s",
        "y = NonMaxSuppression<center_point_box=1>(x, s, n)",
        "-suppress-by-corners -suppress-each-class",
        n=[3],
    ),
}


@pytest.mark.parametrize("name", TFLITE_CASES)
def test_decompositions_do_not_fire_for_tflite(tmp_path, name):
    TFLITE_CASES[name].check_conversion(tmp_path)


@pytest.mark.parametrize("name", ONNX_CASES)
def test_decompositions_do_not_fire_for_onnx(tmp_path, name):
    ONNX_CASES[name].check_conversion(tmp_path, to="onnx")
