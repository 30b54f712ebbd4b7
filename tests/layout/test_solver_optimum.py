"""Compares the layout solver with exhaustive search, on small random graphs."""

import itertools
import math
import random
from dataclasses import dataclass

import onnx
import pytest
from models import convert_model, parse_onnx

IDENTITY, CHANNELS_LAST, REVERSED = (0, 1, 2), (1, 2, 0), (2, 1, 0)


@dataclass
class Step:
    op: str  # Empty for an input.
    operands: list
    shape: list  # In the identity layout.
    axis: int = 0


def draw_step(rng, steps):
    first = rng.randrange(max(0, len(steps) - 4), len(steps))
    shape, axis = list(steps[first].shape), rng.randrange(3)
    op = rng.choice(["Tanh", "Sub", "Sub", "Concat", "Slice"])
    if op == "Slice" and shape[axis] > 2:
        shape[axis] -= 1
        return Step(op, [first], shape, axis)
    if op in ("Tanh", "Slice"):
        return Step("Tanh", [first], shape)
    second = rng.choice([i for i, step in enumerate(steps) if step.shape == shape])
    if op == "Concat":
        shape[axis] *= 2
    return Step(op, [first, second], shape, axis)


class Problem:
    """Layout-agnostic steps, between inputs and outputs whose layouts are fixed."""

    def __init__(self, seed, layouts, size):
        rng = random.Random(seed)
        self.steps = [Step("", [], [3, 4, 5]) for _ in range(3)]
        for _ in range(size):
            self.steps.append(draw_step(rng, self.steps))
        used = {operand for step in self.steps for operand in step.operands}
        output_indices = [
            i for i in range(3, len(self.steps)) if i not in used or rng.random() < 0.3
        ]
        self.outputs = [(i, rng.choice(layouts)) for i in output_indices]
        self.start = [rng.choice(layouts) for _ in self.steps]
        self.choices = [
            self.start[:3] + list(rest) for rest in itertools.product(layouts, repeat=size)
        ]

    def list_transposes(self, assignment):
        required = {
            (i, assignment[index]) for index, step in enumerate(self.steps) for i in step.operands
        }
        return sorted((i, to) for i, to in required | set(self.outputs) if to != assignment[i])

    def compute_cost(self, assignment):
        element_counts = [
            math.prod(self.steps[i].shape) for i, _ in self.list_transposes(assignment)
        ]
        return sum(element_counts), len(element_counts)

    def build_model(self):
        def get_name(i, layout):
            return f"v{i}_" + "".join(map(str, layout))

        def format_port(i, layout):
            return f"float{[self.steps[i].shape[axis] for axis in layout]} {get_name(i, layout)}"

        lines, constants = [], {"zero": [0], "last": [-1]}
        for index, (step, layout) in enumerate(zip(self.steps, self.start, strict=True)):
            axis = layout.index(step.axis)
            operands = ", ".join(get_name(i, layout) for i in step.operands)
            if step.op == "Slice":
                constants[f"axis{axis}"] = [axis]
                operands += f", zero, last, axis{axis}"
            if step.op:
                attributes = f"<axis={axis}>" if step.op == "Concat" else ""
                lines.append(f"{get_name(index, layout)} = {step.op}{attributes}({operands})")
            for to in (to for i, to in self.list_transposes(self.start) if i == index):
                perm = [layout.index(axis) for axis in to]
                lines.append(
                    f"{get_name(index, to)} = Transpose<perm={perm}>({get_name(index, layout)})"
                )
        inputs = ", ".join(format_port(i, self.start[i]) for i in range(3))
        outputs = ", ".join(format_port(*output) for output in self.outputs)
        return parse_onnx(f"g ({inputs}) => ({outputs}) {{ {' '.join(lines)} }}", **constants)


def compute_solver_cost(directory, problem):
    result = convert_model(directory, problem.build_model(), "--only", "solve-layout")
    graph = onnx.shape_inference.infer_shapes(onnx.load(result.path)).graph
    sizes = {
        value.name: math.prod(dim.dim_value for dim in value.type.tensor_type.shape.dim)
        for value in [*graph.value_info, *graph.output]
    }
    element_counts = [sizes[node.output[0]] for node in graph.node if node.op_type == "Transpose"]
    return sum(element_counts), len(element_counts)


@pytest.mark.parametrize("seed", range(60))
def test_two_layouts_reach_optimum(tmp_path, seed):
    problem = Problem(seed, [IDENTITY, CHANNELS_LAST], size=9)
    assert compute_solver_cost(tmp_path, problem) == min(map(problem.compute_cost, problem.choices))


@pytest.mark.parametrize("seed", range(30))
def test_three_layouts_stay_within_alpha_expansion_bound(tmp_path, seed):
    problem = Problem(seed, [IDENTITY, CHANNELS_LAST, REVERSED], size=6)
    cost = compute_solver_cost(tmp_path, problem)
    assert cost <= problem.compute_cost(problem.start)
    assert cost[0] <= 2 * min(map(problem.compute_cost, problem.choices))[0]
