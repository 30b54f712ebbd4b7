"""Slices, pads, gathers, scatters and reshapes."""

import numpy as np
import pytest
from lowering.cases import Case, make_case_test
from models import convert_model

X = "float[n,4,5] x"
END = 2**63 - 1


def make_case(text, ops=None, rules="", inputs=X, feed=None, **constants):
    return Case(inputs, text, ops, rules, constants, feed or {})


def make_pad_case(mode, pads, ops=None, rules=""):
    return make_case(f'y = Pad<mode="{mode}">(x, p)', ops, rules, p=pads)


test_pads = make_case_test(
    {
        "zeros": make_pad_case("constant", [0, 1, 2, 1, 0, 0], "PAD", "-crop-apart"),
        "crop": make_pad_case("constant", [0, -1, 2, 0, 0, -2], rules="crop-apart"),
        "reflect": make_pad_case("reflect", [0, 3, 1, 0, 0, 2], "MIRROR_PAD", "-pad-by-gathering"),
        "thin edge": make_pad_case("edge", [0, 1, 1, 0, 1, 0], "MIRROR_PAD", "swap-thin-border"),
        "edge": make_pad_case(
            "edge", [2, 0, 3, 0, 0, 1], rules="pad-by-gathering -swap-thin-border"
        ),
        "wrap": make_pad_case("wrap", [0, 2, 0, 0, 3, 1], rules="pad-by-gathering"),
        "a crop that reaches into the padding": make_pad_case("constant", [0, -5, 0, 0, 2, 0]),
        "computed": make_case(
            "y = Pad(x, p, v)",
            rules="crop-apart",
            inputs=f"{X}, int64[6] p, float v",
            feed=[{"p": [0, 1, -2, 1, -1, 3]}, {"p": [0, 0, 0, 0, -4, 0]}],
        ),
    }
)

INDICES = {"i": [[-1, 0, 2], [3, -4, 1]]}

test_indexing = make_case_test(
    {
        "negative indices": make_case(
            "y = Gather<axis=1>(x, i)",
            "FLOOR_MOD GATHER",
            "unwrap-indices",
            f"{X}, int64[2,3] i",
            INDICES,
        ),
        "constant indices": make_case("y = Gather<axis=2>(x, i)", "GATHER", i=[[-1, 0, 2]]),
        "indices that cannot be negative": make_case(
            "i = ArgMax<axis=2, keepdims=0>(x) y = Gather<axis=2>(x, i)", "ARG_MAX GATHER"
        ),
        "elements": make_case(
            "y = GatherElements<axis=1>(x, i)",
            rules="gather-elements-in-batches",
            inputs="float[2,4] x, int64[2,3] i",
            feed=INDICES,
        ),
        "some elements": make_case(
            "y = GatherElements(x, i)",
            rules="gather-elements-by-offset",
            inputs="float[4,w] x, int64[2,3] i",
            feed=INDICES,
        ),
        "in batches": make_case(
            "y = GatherND<batch_dims=1>(x, i)",
            rules="address-batch-axes",
            inputs="float[n,4,5] x, int64[n,3,1] i",
        ),
        "one hot": make_case(
            "y = OneHot<axis=1>(i, d, v)",
            None,
            "",
            "int64[2,3] i",
            INDICES,
            d=4,
            v=np.float32([2, 5]),
        ),
        "one slice replaced": make_case(
            "y = ScatterND(x, i, u)",
            rules="-scatter-by-gathering -scatter-by-selecting",
            inputs="float[4,h,5] x, int64[1,2] i, float[1,5] u",
            feed={"i": [[-1, 2]]},
        ),
        "rows replaced": make_case(
            "y = ScatterND(x, i, u)",
            rules="scatter-by-gathering",
            inputs="float[h,5] x, int64[3,1] i, float[3,5] u",
            feed={"i": [[4], [-1], [0]]},
        ),
        "rows added": make_case(
            'y = ScatterND<reduction="add">(x, i, u)',
            rules="add-scattered-updates",
            inputs="float[h,5] x, int64[3,1] i, float[3,5] u",
        ),
        "greatest elements": make_case(
            'y = ScatterElements<axis=1, reduction="max">(x, i, u)',
            rules="decompose-scatter-elements scatter-densely",
            inputs="float[2,4] x, int64[2,3] i, float[2,3] u",
        ),
        "lower triangle": make_case("y = Trilu<upper=0>(x)", "SELECT_V2", "decompose-trilu"),
        "computed diagonal": make_case(
            "y = Trilu(x, k)",
            inputs="float[h,w] x, int64 k",
            feed=[{"k": -2}, {"k": 30}, {"k": END}],
        ),
        "sequences": make_case(
            "y = ReverseSequence(x, l)", inputs="float[4,2,3] x, int64[2] l", feed={"l": [3, 1]}
        ),
    }
)

test_shapes = make_case_test(
    {
        "zeros copy sizes": make_case(
            "y = Reshape(x, s)", None, "copy-zero-sizes", f"{X}, int64[4] s", {"s": [0, 0, -1, 1]}
        ),
        "zeros that are known": make_case(
            "y = Reshape(x, s)", "RESHAPE", "-copy-zero-sizes", s=[0, 20]
        ),
        "expand both ways": make_case(
            "y = Expand(x, s)", inputs="float[n,1] x, int64[3] s", feed={"s": [2, 1, 4]}
        ),
        "an empty slice": make_case("y = Slice(x, s, s, a)", s=[0], a=[1]),
        "backwards from before the axis": make_case(
            "y = Slice(x, s, e, a, t)", rules="start-from-front", s=[-2], e=[-END], a=[0], t=[-1]
        ),
        "backwards from the end": make_case(
            "y = Slice(x, t, e, a, t)",
            "STRIDED_SLICE",
            "-start-from-front",
            e=[-END],
            a=[0],
            t=[-1],
        ),
        "dense connections": make_case(
            "a = Abs(x) b = Neg(x) c = Exp(x) y = Concat<axis=2>(x, a) y1 = Concat<axis=2>(x, a, b)"
            " y2 = Concat<axis=2>(x, a, b, c)",
            "ABS NEG EXP CONCATENATION*3",
            "extend-concat",
        ),
        "the same parts otherwise": make_case(
            "a = Abs(x) b = Neg(x) y = Concat<axis=1>(x, a) y1 = Concat<axis=2>(b, a)"
            " y2 = Concat<axis=2>(x, a, b)",
            rules="-extend-concat",
        ),
        "integers are picked with one operator": make_case(
            "s = Slice(x, a, e) y = Squeeze(s, d)",
            "STRIDED_SLICE",
            "fuse-slice-squeeze",
            "int32[2,3] x",
            a=[1, 1],
            e=[2, 3],
            d=[0],
        ),
        "floats with those that XNNPACK has": make_case(
            "s = Slice(x, a, e) y = Squeeze(s, d)",
            "SLICE RESHAPE",
            "-fuse-slice-squeeze",
            "float[2,3] x",
            a=[1, 1],
            e=[2, 3],
            d=[0],
        ),
        "tile": make_case("y = Tile(x, r)", "TILE", r=[2, 1, 3]),
        "uneven split": make_case(
            "y, y1 = Split<axis=2, num_outputs=2>(x)", "SPLIT_V", "-decompose-split"
        ),
        "split of an unknown size": make_case(
            "y, y1 = Split<num_outputs=2>(x)", None, "decompose-split", "float[h,2] x"
        ),
        "one row": make_case("y = Gather<axis=1>(x, i)", i=-1),
        "size": make_case("y = Size(x)"),
        "range": make_case(
            "y = Range(a, b, c)", "MINIMUM RANGE", "", "int64 a, int64 b", {"a": 9, "b": -3}, c=-2
        ),
        "non-zero": make_case("r = Relu(x) y = NonZero(r)"),
        "pixel shuffle": make_case(
            'y = DepthToSpace<blocksize=2, mode="CRD">(x)',
            rules="reorder-block-channels",
            inputs="float[n,8,h,3] x",
        ),
        "space to depth": make_case("y = SpaceToDepth<blocksize=2>(x)", inputs="float[n,3,4,6] x"),
        "an empty cache": Case(
            "float[1,n,4] c, float[1,2,4] x, float[1,3,4] q",
            "y = Concat<axis=1>(c, x) t = Transpose<perm=[0,2,1]>(y) y1 = MatMul(q, t)",
            sizes=({"n": 0}, {"n": 5}),
        ),
    }
)


def test_wrap_pad_with_computed_pads_converts_to_opset_11(tmp_path):
    case = make_case(
        'y = Pad<mode="wrap">(x, p)', inputs=f"{X}, int64[6] p", feed={"p": [0, 1, 2, 0, 3, 0]}
    )
    model = case.build_model()
    assert (
        "pad-by-gathering"
        in convert_model(tmp_path, model, "--opset", 11, feeds=case.make_feeds(model)).fired
    )


def draw_slice_case(rng):
    axes = rng.permutation(3)[: rng.integers(1, 4)]
    bounds = [0, 1, 2, 5, -1, -2, -5, 30, -30, END, -END]
    parameters = {
        "s": rng.choice(bounds, axes.size),
        "e": rng.choice(bounds, axes.size),
        "t": rng.choice([1, 1, 2, -1, -3], axes.size),
    }
    # ONNX Runtime treats INT64_MAX as the end of a backward slice like INT64_MIN.
    parameters["e"][(parameters["e"] == END) & (parameters["t"] < 0)] = -END
    input_names = [name for name in "se" if rng.random() < 0.3]
    inputs = f"float[{rng.choice([6, 'h'])},4,{rng.choice([1, 'w'])}] x"
    return Case(
        ", ".join([inputs, *(f"int64[{axes.size}] {name}" for name in input_names)]),
        "y = Slice(x, s, e, a, t)",
        constants={"a": axes} | {k: v for k, v in parameters.items() if k not in input_names},
        feed={name: parameters[name] for name in input_names},
    )


@pytest.mark.parametrize("seed", range(16))
def test_random_slices(tmp_path, seed):
    draw_slice_case(np.random.default_rng(seed)).check_conversion(tmp_path)


@pytest.mark.parametrize(
    "body",
    ["y = GatherElements(x, i)", "y = ScatterND(x, i, x)", "y = GatherND<batch_dims=1>(x, i)"],
)
def test_negative_indices_are_unsupported_without_unwrapping(tmp_path, body):
    case = Case("float[2,1] x, int64[2,1] i", body)
    assert "cannot be converted" in case.get_error(tmp_path, "--disable", "unwrap-indices")
