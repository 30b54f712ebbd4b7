"""A format-independent graph, evaluated with NumPy as it is built.

Each tensor holds its value on three input samples. A node is rejected unless it is valid on the
first two. The third sample may have dimensions of 0 and 1, and is dropped where it fails. A node
that is ill conditioned by the error model of `accuracy.py` is also rejected.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .accuracy import MAX_ELEMENTS, get_abs_max, is_accurate, perturb_copies
from .semantics import DATA_MOVEMENT, OP_FUNCTIONS

SAMPLE_COUNT, EDGE_SAMPLE = 3, 2
# Keeps products of integers that come from floats within int32, whose overflow is undefined.
MAX_CAST_TO_INTEGER = 1000


class NotApplicableError(Exception):
    """A step does not apply to this tensor."""


def require(condition):
    if not condition:
        raise NotApplicableError


@dataclass(frozen=True)
class Quantization:
    dtype: type
    scale: float | tuple  # A tuple holds one scale per index of `axis`.
    zero: int = 0
    axis: int = 0

    def broadcast_scales(self, rank):
        scale = np.float32(self.scale)
        return scale.reshape(-1, *[1] * (rank - 1 - self.axis)) if scale.ndim else scale

    def quantize(self, values):
        limits = np.iinfo(self.dtype)
        steps = np.rint(values / self.broadcast_scales(values.ndim)).astype(np.float64) + self.zero
        return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype)

    def round(self, values):
        steps = self.quantize(values).astype(np.float32) - self.zero
        return np.asarray(steps * self.broadcast_scales(values.ndim))


@dataclass(eq=False)
class Node:
    op: str
    operands: tuple
    attributes: dict
    results: list = field(default_factory=list)

    def compute(self, arrays):
        results = OP_FUNCTIONS[self.op](*arrays, **self.attributes)
        return [np.asarray(item) for item in (results if isinstance(results, list) else [results])]


@dataclass(eq=False)
class Tensor:
    """An input, a constant or a result. If it is quantized, `samples` holds dequantized values."""

    samples: list  # Per sample: None, or the value and its two perturbed copies.
    node: Node | None = None
    constant: np.ndarray | None = None
    quantization: Quantization | None = None
    # The error that accumulates if each upstream integer kernel is off by one step.
    error_bound: float = 0
    depth: int = 0

    __array_ufunc__ = None

    @cached_property
    def values(self):
        return [sample[0] for sample in self.samples if sample]

    @cached_property
    def shape(self):
        """The shape, with None for a dimension that differs between samples."""
        sizes = zip(*(value.shape for value in self.values), strict=True)
        return tuple(item[0] if len(set(item)) == 1 else None for item in sizes)

    @property
    def rank(self):
        return self.values[0].ndim

    @property
    def dtype(self):
        return self.values[0].dtype

    @property
    def stored_dtype(self):
        return np.dtype(self.quantization.dtype) if self.quantization else self.dtype

    @property
    def kind(self):
        """f, i or b; q if quantized; d for floats that are accurate only to `error_bound`."""
        return (
            "q"
            if self.quantization
            else "d"
            if self.error_bound
            else self.dtype.kind.replace("u", "i")
        )

    @cached_property
    def as_float16(self):
        """This constant rounded to float16 if it is float32, otherwise itself."""
        if self.dtype != np.float32 or self.quantization:
            return self
        return make_constant(self.constant, np.float16)

    def get_stored_value(self, sample=0):
        value = self.samples[sample][0]
        return self.quantization.quantize(value) if self.quantization else value

    def permute_constant(self, perm):
        """Returns this constant transposed by `perm`."""
        quantization = self.quantization
        quantization = quantization and replace(
            quantization, axis=list(perm).index(quantization.axis)
        )
        return make_constant(self.constant.transpose(perm), quantization=quantization)

    def make_parameter(self):
        """Returns a subgraph input that is initialized with this tensor's values."""
        return Tensor(self.samples, depth=self.depth)

    def __neg__(self):
        return op.neg(self)

    def __getitem__(self, ranges):
        return op.slice(self, ranges=ranges if isinstance(ranges, tuple) else (ranges,))


def overload_operator(method, name):
    setattr(Tensor, f"__{method}__", lambda x, y: apply_op(name, x, y))
    setattr(Tensor, f"__r{method}__", lambda x, y: apply_op(name, y, x))


for method_name in ("add", "sub", "mul", "pow", "matmul"):
    overload_operator(method_name, method_name)
overload_operator("truediv", "div")


def make_constant(value, dtype=None, quantization=None):
    with np.errstate(over="ignore"):
        value = np.array(value, dtype, order="C")
    require(np.isfinite(value).all())
    value = quantization.round(value) if quantization else value
    return Tensor([(value,) * 3] * SAMPLE_COUNT, constant=value, quantization=quantization)


def make_input(values, quantization=None):
    """Returns an input with `values` as its samples."""
    values = [quantization.round(value) for value in values] if quantization else values
    samples = [(value,) * 3 for value in values] + [None] * (SAMPLE_COUNT - len(values))
    return Tensor(samples, quantization=quantization)


def compute_sample(node, index, depth, quantization):
    operands = [x.samples[index] for x in node.operands]
    require(all(operands))
    arrays = [item[0] for item in operands]
    try:
        with np.errstate(all="raise", under="ignore"):
            values = node.compute(arrays)
            require(all(value.size <= MAX_ELEMENTS for value in values))
            copies = [values] * 2
            if any(item[1] is not item[0] for item in operands):
                copies = [
                    node.compute([item[copy_index] for item in operands]) for copy_index in (1, 2)
                ]
            results = [
                perturb_copies(node, depth, arrays, *item)
                for item in zip(values, *copies, strict=True)
            ]
    except (ValueError, IndexError, ArithmeticError) as error:
        raise NotApplicableError from error
    if node.op == "native":
        # NumPy cannot confirm what a runtime computes from no elements, or an empty first sample.
        has_empty_operand = not all(array.size for array in arrays)
        require(all((value.size == 0) == has_empty_operand for value in values))
    if node.op == "cast" and arrays[0].dtype.kind == "f" and values[0].dtype.kind in "iu":
        require(get_abs_max(arrays[0]) <= MAX_CAST_TO_INTEGER)
    if quantization:
        results = [tuple(map(quantization.round, item)) for item in results]
    require(all(is_accurate(*item) for item in results))
    return results


def unify_float_types(operands):
    """Returns `operands` with float16 constants if another operand is a float16 variable."""
    if not any(x.dtype == np.float16 and x.constant is None for x in operands):
        return operands
    operands = tuple(x.as_float16 if x.constant is not None else x for x in operands)
    require(not any(x.dtype == np.float32 for x in operands))
    return operands


def apply_op(name, *operands, quantization=None, **attributes):
    """Returns the result, or list of results, of a new node. Scalars take an operand's type."""
    dtypes = [x.dtype for x in operands if isinstance(x, Tensor)]
    operands = tuple(
        x if isinstance(x, Tensor) else make_constant(x, getattr(x, "dtype", dtypes and dtypes[-1]))
        for x in operands
    )
    operands = operands if name == "native" else unify_float_types(operands)
    node, depth = Node(name, operands, attributes), 1 + max(x.depth for x in operands)
    samples = [compute_sample(node, index, depth, quantization) for index in range(EDGE_SAMPLE)]
    try:
        samples.append(compute_sample(node, EDGE_SAMPLE, depth, quantization))
    except NotApplicableError:
        samples.append([None] * len(samples[0]))
    quantization = operands[0].quantization if name in DATA_MOVEMENT else quantization
    error_bound = max(x.error_bound for x in operands) if name != "shape" else 0
    for item in zip(*samples, strict=True):
        require(len({sample[0].ndim for sample in item if sample}) == 1)
        node.results.append(Tensor(list(item), node, None, quantization, error_bound, depth))
    return list(node.results) if len(node.results) > 1 else node.results[0]


class Operators:
    """Creates nodes by attribute access, as in `op.relu(x)`."""

    def __getattr__(self, name):
        return lambda *operands, **attributes: apply_op(name, *operands, **attributes)


op = Operators()


def sort_nodes(tensors):
    """Returns the nodes that `tensors` depend on, in topological order."""
    ordered = {}

    def visit_node(node):
        if node and node not in ordered:
            for operand in node.operands:
                visit_node(operand.node)
            ordered[node] = None

    for tensor in tensors:
        visit_node(tensor.node)
    return list(ordered)


@dataclass
class Body:
    """A subgraph. Calling it computes its results."""

    inputs: list
    outputs: list

    def __call__(self, *arrays):
        values = dict(zip(self.inputs, arrays, strict=True))
        for node in sort_nodes(self.outputs):
            results = node.compute([values.get(x, x.constant) for x in node.operands])
            values.update(zip(node.results, results, strict=True))
        return [values.get(x, x.constant) for x in self.outputs]


@dataclass
class Graph:
    inputs: dict
    outputs: dict
    symbols: dict  # The declared shape of each input, with names for dynamic dimensions.
    opset: int
    has_frames: bool  # Whether TensorFlow uses v1 control flow (Switch, Merge and frames).

    def iterate_samples(self):
        """Yields each feed with its expected outputs."""
        for index in range(SAMPLE_COUNT):
            if all(x.samples[index] for x in [*self.inputs.values(), *self.outputs.values()]):
                yield tuple(
                    {name: x.get_stored_value(index) for name, x in ports.items()}
                    for ports in (self.inputs, self.outputs)
                )

    def __str__(self):
        names = {x: name for name, x in {**self.inputs, **self.outputs}.items()}

        def format_tensor(x):
            if x.constant is None:
                return names.setdefault(x, f"t{len(names)}")
            if x.constant.size <= 6:
                return str(x.constant.tolist())
            return f"weights{x.shape}<={get_abs_max(x.constant):.3g}"

        lines = [f"{name}: {x.stored_dtype}{self.symbols[name]}" for name, x in self.inputs.items()]
        for node in sort_nodes(self.outputs.values()):
            attributes = {k: v for k, v in node.attributes.items() if not isinstance(v, Body)}
            call = ", ".join(
                [*map(format_tensor, node.operands), *(f"{k}={v}" for k, v in attributes.items())]
            )
            first = node.results[0]
            kind = f"{first.stored_dtype}{list(first.shape)}"
            kind += f" scale={first.quantization.scale:.3g}" if first.quantization else ""
            lines.append(
                f"{', '.join(map(format_tensor, node.results))}: {kind} = {node.op}({call})"
            )
        return "\n".join(lines)
