"""Chains of reshapes and transposes, and the layers that absorb them."""

import itertools
import math
import random

import numpy as np
import pytest
from models import convert_model, make_feed, make_weights, parse_onnx


def build_chain(shape, steps, before="", after="", **constants):
    """Builds a chain of `steps`: a list is a reshape, a tuple a transpose, a string any other
    op."""
    lines, value = [before], "v" if before else "x"
    for index, step in enumerate(steps):
        if isinstance(step, tuple):
            lines.append(f"s{index} = Transpose<perm={list(step)}>({value})")
        elif isinstance(step, list):
            constants[f"shape{index}"] = step
            lines.append(f"s{index} = Reshape({value}, shape{index})")
        else:
            lines.append(f"s{index} = {step}({value})")
        value = f"s{index}"
    lines.append(f"y = {after.format(value) if after else f'Neg({value})'}")
    shaped = [step for step in steps if not isinstance(step, str)]
    result = ",".join("?" * len(shaped[-1]))
    inputs = ",".join(map(str, shape))
    text = f"g (float[{inputs}] x) => (float[{result}] y) {{ {' '.join(lines)} }}"
    return parse_onnx(text, **constants)


def count_movement_ops(ops):
    op_types = ("Transpose", "Reshape", "DepthToSpace", "SpaceToDepth", "Gather")
    return {op_type: ops[op_type] for op_type in op_types if ops[op_type]}


PIXEL_SHUFFLE = [[2, 3, 2, 2, 4, 5], (0, 1, 4, 2, 5, 3), [2, 3, 8, 10]]

CHAINS = {
    "round trip": ([2, 3, 4], [[6, 4], (1, 0), [4, 2, 3], (1, 2, 0)], {}),
    "reshapes": ([2, 3, 4], [[6, 4], [24], [4, 6]], {"Reshape": 1}),
    "unit axes": ([2, 1, 3, 1], [(1, 0, 3, 2)], {"Reshape": 1}),
    "equivalent to one transpose": ([2, 3, 4], [[6, 4], (1, 0), [4, 2, 3]], {"Transpose": 1}),
    "reshape first": ([24], [[2, 12], (1, 0), [3, 4, 2]], {"Reshape": 1, "Transpose": 1}),
    "no common factors": ([2, 3], [(1, 0), [2, 3], (1, 0)], {"Reshape": 1, "Transpose": 2}),
    "pixel shuffle": ([2, 12, 4, 5], PIXEL_SHUFFLE, {"DepthToSpace": 1}),
    "depth to space": (
        [2, 12, 4, 5],
        [[2, 2, 2, 3, 4, 5], (0, 3, 4, 1, 5, 2), [2, 3, 8, 10]],
        {"DepthToSpace": 1},
    ),
    "space to depth": (
        [2, 3, 8, 10],
        [[2, 3, 4, 2, 5, 2], (0, 3, 5, 1, 2, 4), [2, 12, 4, 5]],
        {"SpaceToDepth": 1},
    ),
    "blocks with rows and columns swapped": (
        [2, 12, 4, 5],
        [[2, 3, 2, 2, 4, 5], (0, 1, 4, 3, 5, 2), [2, 3, 8, 10]],
        {"Reshape": 2, "Transpose": 1},
    ),
    "blocks undone": (
        [2, 3, 8, 10],
        [(0, 1, 2, 3), "SpaceToDepth<blocksize=2>", "DepthToSpace<blocksize=2>"],
        {},
    ),
    "channel shuffle": (
        [2, 6, 4, 5],
        [[2, 2, 3, 4, 5], (0, 2, 1, 3, 4), [2, 6, 4, 5]],
        {"Gather": 1},
    ),
    "shuffle of short runs": (
        [20, 6, 2],
        [[20, 2, 3, 2], (0, 2, 1, 3), [20, 6, 2]],
        {"Reshape": 2, "Transpose": 1},
    ),
    "dynamic round trip": (
        ["n", "s", 6],
        [[0, 0, 2, 3], (0, 2, 1, 3), (0, 2, 1, 3), [0, 0, 6]],
        {},
    ),
}


@pytest.mark.parametrize("case", CHAINS)
def test_chain_is_simplified(tmp_path, case):
    shape, steps, expected = CHAINS[case]
    assert count_movement_ops(convert_model(tmp_path, build_chain(shape, steps)).ops) == expected


def test_every_pair_of_permutations_composes(tmp_path):
    pairs = list(itertools.product(itertools.permutations(range(4)), repeat=2))
    body = " ".join(
        f"t{i} = Transpose<perm={list(p)}>(x{i}) y{i} = Transpose<perm={list(q)}>(t{i})"
        for i, (p, q) in enumerate(pairs)
    )
    inputs = ", ".join(f"float[2,3,4,5] x{i}" for i in range(len(pairs)))
    outputs = ", ".join(f"float[?,?,?,?] y{i}" for i in range(len(pairs)))
    result = convert_model(tmp_path, parse_onnx(f"g ({inputs}) => ({outputs}) {{ {body} }}"))
    assert result.ops["Transpose"] == len(pairs) - 24


def draw_shape(rng, primes):
    sizes = [1] * rng.randint(1, 5)
    for prime in primes:
        sizes[rng.randrange(len(sizes))] *= prime
    return sizes


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_preserve_values_and_never_grow(tmp_path, seed):
    rng = random.Random(seed)
    primes = [2, 2, 2, 2, 3, 3] if seed % 2 else [2] * 7
    shape = current = draw_shape(rng, primes)
    steps = []
    for _ in range(rng.randint(1, 4)):
        current = draw_shape(rng, primes)
        steps += [current, tuple(rng.sample(range(len(current)), len(current)))]
        if rng.random() < 0.3:
            steps.append("Sin")
    assert math.prod(current) == math.prod(shape)
    assert convert_model(tmp_path, build_chain(shape, steps)).ops.total() <= len(steps) + 1


def test_shared_transpose_is_not_duplicated(tmp_path):
    model = parse_onnx(
        """g (float[2,3,4] x) => (float[4,6] t, float[4,2,3] y)
        { r = Reshape(x, a) t = Transpose(r) y = Reshape(t, b) }""",
        a=[6, 4],
        b=[4, 2, 3],
    )
    assert convert_model(tmp_path, model).ops["Transpose"] == 1


def test_reshapes_to_computed_shapes_merge_unless_zeros_copy(tmp_path):
    for allow_zero, target, count in [(1, [4, 6], 1), (0, [0, 4], 2)]:
        model = parse_onnx(
            f"""g (float[2,3,4] x, int64[2] s) => (float[?,?] y)
            {{ r = Reshape(x, a) y = Reshape<allowzero={allow_zero}>(r, s) }}""",
            a=[6, 4],
        )
        feeds = [make_feed(model) | {"s": np.array(target)}]
        assert convert_model(tmp_path, model, feeds=feeds).ops == {"Reshape": count}


FLATTEN_LAST = [(0, 2, 3, 1), [2, 60]]
SHUFFLE = [[2, 2, 3, 2, 2], (0, 2, 1, 3, 4), [2, 6, 2, 2]]

LAYERS = {
    "flatten into a dense layer": (
        build_chain([2, 3, 4, 5], FLATTEN_LAST, after="MatMul({}, w)", w=make_weights(60, 7)),
        {"Reshape": 1},
    ),
    "flatten into transposed weights": (
        build_chain(
            [2, 3, 4, 5], FLATTEN_LAST, after="Gemm<transB=1>({}, w)", w=make_weights(7, 60)
        ),
        {"Reshape": 1},
    ),
    "flatten into quantized weights": (
        build_chain(
            [2, 3, 4, 5],
            FLATTEN_LAST,
            before="v = Exp(x) w = DequantizeLinear<axis=0>(q, s)",
            after="MatMul({}, w)",
            q=(make_weights(60, 7) * 100).astype(np.int8),
            s=make_weights(60, low=0.1),
        ),
        {"Reshape": 1},
    ),
    "flatten that mixes the rows": (
        build_chain(
            [2, 3, 4, 5], [(2, 0, 3, 1), [8, 15]], after="MatMul({}, w)", w=make_weights(15, 7)
        ),
        {"Reshape": 1, "Transpose": 1},
    ),
    "shuffle before a convolution": (
        build_chain([2, 6, 2, 2], SHUFFLE, after="Conv({}, w)", w=make_weights(4, 6, 1, 1)),
        {},
    ),
    "shuffle before a grouped convolution": (
        build_chain(
            [2, 6, 2, 2], SHUFFLE, after="Conv<group=2>({}, w)", w=make_weights(4, 3, 1, 1)
        ),
        {"Reshape": 2, "Transpose": 1},
    ),
    "shuffle after a convolution": (
        build_chain(
            [2, 4, 2, 2],
            SHUFFLE,
            before="c = Conv(x, w, b) v = Relu(c)",
            w=make_weights(6, 4, 1, 1),
            b=make_weights(6),
        ),
        {},
    ),
    "flag": (build_chain([4, 3], [(1, 0)], after="MatMul({}, x)"), {}),
    "swapped factors": (build_chain([4, 4], [(1, 0)], before="e = Exp(x) v = MatMul(e, x)"), {}),
    "no flags above rank 2": (
        build_chain([2, 4, 3], [(0, 2, 1)], after="MatMul({}, x)"),
        {"Transpose": 1},
    ),
}


@pytest.mark.parametrize("case", LAYERS)
def test_layer_absorbs_data_movement(tmp_path, case):
    model, expected = LAYERS[case]
    assert count_movement_ops(convert_model(tmp_path, model).ops) == expected
