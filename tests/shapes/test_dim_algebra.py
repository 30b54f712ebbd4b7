"""Random arithmetic on dimensions is folded and rebuilt, and must match ONNX Runtime."""

import itertools
import random

import numpy as np
import pytest
from models import convert_model, make_feed, parse_onnx
from runtimes import run_model

EXTREME_BOUNDS = [2**63 - 1, -(2**63), 2**31 - 1]


class Program:
    """The nodes of a graph over x[a,b,c], with their constants."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.constants = ["sizes = Shape(x)"], {}
        self.sizes = [
            self.add_node("Gather", "sizes", self.add_constant(axis)) for axis in range(3)
        ]

    def add_constant(self, *numbers):
        name = f"k{len(self.constants)}"
        self.constants[name] = np.array(numbers, np.int64)
        return name

    def add_node(self, op, *operands):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {op}({', '.join(operands)})")
        return name

    def draw_expression(self, depth):
        if depth == 0:
            return self.random.choice(self.sizes)
        left = self.draw_expression(depth - 1)
        op = self.random.choice(["Add", "Add", "Sub", "Mul", "Div", "Div", "Mod", "Min", "Max"])
        if self.random.random() < 0.6:
            return self.add_node(
                op, left, self.add_constant(self.random.choice([1, 2, 2, 3, 4, 6, -2]))
            )
        right = self.draw_expression(self.random.randrange(depth))
        if op in ("Div", "Mod"):
            right = self.add_node("Max", right, self.add_constant(1))
        return self.add_node(op, left, right)

    def draw_bound(self):
        if self.random.random() < 0.7:
            return self.add_constant(self.random.choice([*range(-4, 5), *EXTREME_BOUNDS]))
        return self.draw_expression(self.random.randrange(2))

    def check_conversion(self, directory, results):
        outputs = ", ".join(f"int64[?] {name}" for name in results)
        text = f"g (float[a,b,c] x) => ({outputs}) {{ {' '.join(self.lines)} }}"
        model = parse_onnx(text, **self.constants)
        sizes = [*itertools.product([0, 1, 4], repeat=3), (2, 7, 3), (13, 2, 5), (6, 9, 23)]
        feeds = [make_feed(model, a=a, b=b, c=c) for a, b, c in sizes]
        return convert_model(directory, model, feeds=feeds)


@pytest.mark.parametrize("seed", range(8))
def test_random_arithmetic_is_preserved(tmp_path, seed):
    program = Program(seed)
    results = []
    for _ in range(30):
        entries = [program.draw_expression(program.random.randint(1, 4)) for _ in range(3)]
        results.append(program.add_node("Concat<axis=0>", *entries))
    assert "fold-sizes" in program.check_conversion(tmp_path, results).fired


@pytest.mark.parametrize("seed", range(4))
def test_random_comparisons_are_preserved(tmp_path, seed):
    program = Program(seed)
    results = []
    for _ in range(100):
        op = program.random.choice(["Equal", "Less", "LessOrEqual"])
        comparison = program.add_node(op, program.draw_expression(3), program.draw_expression(1))
        results.append(program.add_node("Cast<to=7>", comparison))
    assert "fold-sizes" in program.check_conversion(tmp_path, results).fired


@pytest.mark.parametrize("seed", range(6))
def test_slice_dims_are_preserved(tmp_path, seed):
    program = Program(seed)
    results = []
    for _ in range(40):
        x = "x"
        for _ in range(2):
            step = program.random.choice([1, 1, 1, 2, 3, -1, -2])
            start, end = program.draw_bound(), program.draw_bound()
            # With a negative step, ONNX Runtime treats the largest integers as the start of the
            # axis.
            if step < 0 and program.constants.get(end, [0])[0] > 4:
                end = program.add_constant(EXTREME_BOUNDS[1])
            axis = program.add_constant(program.random.randrange(2))
            x = program.add_node("Slice", x, start, end, axis, program.add_constant(step))
        results.append(program.add_node("Shape", x))
    assert "fold-sizes" in program.check_conversion(tmp_path, results).fired


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("p = Mul(n, k2) q = Add(p, k3) r = Div(q, k2) y = Sub(r, n)", 1),
        ("p = Div(n, k2) q = Div(p, k3) r = Div(n, k6) y = Sub(q, r)", 0),
        ("p = Mod(n, k3) q = Div(n, k3) r = Mul(q, k3) s = Add(p, r) y = Sub(s, n)", 0),
        ("p = Mod(n, k2) y = Div(p, k2)", 0),
        ("p = Div(n, k2) q = Min(p, n) y = Sub(q, p)", 0),
        ("p = Max(n, k3) y = Min(p, k2)", 2),
        ("p = Mul(n, n) q = Sub(p, k1) r = Add(n, k1) s = Div(q, r) y = Sub(n, s)", 1),
    ],
)
def test_algebraic_identities_fold(tmp_path, lines, expected):
    constants = {f"k{k}": np.array([k]) for k in (1, 2, 3, 6) if f"k{k}" in lines}
    model = parse_onnx(f"g (float[a] x) => (int64[1] y) {{ n = Shape(x) {lines} }}", **constants)
    result = convert_model(tmp_path, model, feeds=[make_feed(model, a=a) for a in range(8)])
    assert set(result.ops) <= {"Identity"}
    assert run_model(result.path, make_feed(model))["y"] == [expected]
