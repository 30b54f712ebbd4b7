"""Generates a graph from a reproducer: one seed for the inputs, and one for each step.

Removing a step's seed usually leaves the other steps unchanged, so failing graphs can be shrunk.
"""

import random
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from .emit import to_onnx, to_tensorflow, to_tflite
from .graph import (
    SAMPLE_COUNT,
    Graph,
    NotApplicableError,
    Quantization,
    Tensor,
    make_constant,
    make_input,
    op,
    require,
    sort_nodes,
    unify_float_types,
)

EMITTERS = {"onnx": to_onnx, "tf": to_tensorflow, "tflite": to_tflite}
MAX_RANKS = {"onnx": 7, "tf": 6, "tflite": 5}
OPSETS = [13, 14, 16, 17, 17, 18, 20, 21, 23]
MAX_ATTEMPTS = 12
# Decimal exponents of constants: twelve orders of magnitude, down to subnormals in float16.
EXPONENT_RANGES = {np.float32: (-6, 6), np.float16: (-7.2, 4.8)}


@dataclass
class Step:
    function: Callable
    kinds: str
    formats: tuple


STEPS = []


def register_step(kinds="f", formats=tuple(EMITTERS), weight=1):
    """Registers a step: a function from a generator and a tensor of one of `kinds` to new
    tensors."""

    def add_to_registry(function):
        STEPS.extend([Step(function, kinds, formats)] * weight)
        return function

    return add_to_registry


class GraphGenerator:
    def __init__(self, source, seed):
        self.format, self.random = source, random.Random(seed)
        self.opset, self.has_frames = self.choose(OPSETS), self.draw_bool(0.4)
        self.channels_first = source == "onnx"
        self.index_type = np.int64 if source == "onnx" else np.int32
        self.tensors, self.constants, self.inputs, self.symbols = [], [], {}, {}
        self.nesting, self.weight_scale = 0, None
        self.float_type = np.float16 if source == "onnx" and self.draw_bool(0.25) else np.float32
        self.has_wide_range = self.draw_bool()

    def choose(self, choices):
        choices = list(choices)
        require(choices)
        return self.random.choice(choices)

    def draw_bool(self, probability=0.5):
        return self.random.random() < probability

    def choose_subset(self, choices):
        choices = list(choices)
        return sorted(self.random.sample(choices, self.choose(range(1, len(choices) + 1))))

    def shuffle(self, items):
        items = list(items)
        return self.random.sample(items, len(items))

    def choose_axis(self, x):
        return self.choose(range(x.rank))

    def choose_static_axis(self, x, min_dim=1):
        return self.choose(axis for axis, size in enumerate(x.shape) if (size or 0) >= min_dim)

    def maybe_negate_axis(self, axis, rank):
        return axis - rank if self.draw_bool(0.3) else axis

    def draw_array(self, *shape, low=-1.0, high=1.0):
        rng = np.random.default_rng(self.random.getrandbits(32))
        return rng.uniform(low, high, shape).astype(np.float32)

    def draw_magnitude(self):
        """Returns a positive number whose logarithm is uniform over the float type's range."""
        return 10 ** self.random.uniform(*EXPONENT_RANGES[self.float_type])

    def draw_constant_magnitude(self):
        """Returns 1, or for half of the constants of a wide-range graph any magnitude."""
        return self.draw_magnitude() if self.has_wide_range and self.draw_bool() else 1

    @contextmanager
    def scale_weights(self, scale):
        """Within the context, `make_weights` returns new constants of the magnitude `scale`."""
        self.weight_scale = scale
        try:
            yield
        finally:
            self.weight_scale = None

    def make_weights(self, *shape):
        """Returns a weight constant, sometimes one that an earlier layer uses."""
        if self.weight_scale:
            return make_constant(self.draw_array(*shape) * self.weight_scale)
        candidates = [item for item in self.constants if item.shape == shape]
        if candidates and self.draw_bool(0.3):
            return self.choose(candidates)
        self.constants.append(
            make_constant(self.draw_array(*shape) * self.draw_constant_magnitude())
        )
        return self.constants[-1]

    def draw_broadcast_shape(self, x):
        """Returns a shape that usually broadcasts to that of `x`, such as a scalar or a vector."""
        fixed = [size or 1 for size in x.shape]
        if not x.rank or self.draw_bool(0.4):
            return [1] * self.choose([0, 0, 0, 1, x.rank, x.rank + 1])
        if self.draw_bool(0.8):
            axis = self.choose([self.get_channel_axis(x), x.rank - 1, self.choose_axis(x)])
            return [fixed[axis]] + [1] * (x.rank - 1 - axis)
        return [self.choose([1, size if x.shape[i] != 1 else 2]) for i, size in enumerate(fixed)]

    def draw_operand(self, x):
        """Returns a constant operand for `x`, often an identity element or another special
        value."""
        shape = self.draw_broadcast_shape(x)
        if x.kind != "f":
            return make_constant(
                self.draw_array(*shape, low=self.choose([0, -4]), high=5).astype(int), x.dtype
            )
        if self.draw_bool(0.4):
            return make_constant(np.full(shape, self.choose([0, 1, 1, -1, 2, 0.5, 6]), np.float32))
        if self.draw_bool(0.3):
            return self.make_weights(*shape)
        factor = self.choose([1, 1, -1]) * self.draw_constant_magnitude()
        return make_constant(self.draw_array(*shape, low=0.5, high=2) * factor)

    def choose_similar(self, x):
        """Returns a tensor of the type and shape of `x`, preferably not `x` itself."""

        def get_key(y):
            return y.shape, y.values[0].shape, y.dtype, y.quantization, y.kind

        others = [y for y in self.tensors if y is not x and get_key(y) == get_key(x)]
        return self.choose(others) if others and self.draw_bool(0.85) else x

    def get_channel_axis(self, x):
        return min(1, x.rank - 1) if self.channels_first else x.rank - 1

    def make_indices(self, value):
        return make_constant(value, self.index_type)

    def get_dim(self, x, axis):
        return op.gather(op.shape(x, to=self.index_type), self.make_indices(axis), axis=0)

    def make_shape(self, sizes):
        """Returns a shape vector from numbers and scalar tensors."""
        if not any(isinstance(size, Tensor) for size in sizes):
            return self.make_indices(sizes)
        return op.stack(
            *(s if isinstance(s, Tensor) else self.make_indices(s) for s in sizes), axis=0
        )

    def get_dims(self, x):
        """Returns the dimensions of `x`: numbers if static, or tensors computed at run time."""
        is_traced = self.draw_bool(0.2)
        return [
            self.get_dim(x, i) if is_traced or size is None else size
            for i, size in enumerate(x.shape)
        ]

    def add_onnx_op(self, name, *operands, results=1, **attributes):
        """Adds an ONNX operator. Lists become int64 constants, and None is an omitted operand."""
        require(self.format == "onnx")
        tensors = [
            x if isinstance(x, Tensor) else make_constant(x) for x in operands if x is not None
        ]
        if name not in ("Resize", "NonMaxSuppression"):  # Their parameters are always float32.
            tensors = unify_float_types(tensors)
        present, dtypes = [x is not None for x in operands], [x.dtype for x in tensors]
        native = to_onnx.NativeOp(name, attributes, results, present, dtypes, self.opset)
        return op.native(*tensors, operator=native)

    def draw_quantization(self, low, high, dtype):
        low, high = min(low, 0), max(high, -low / 20, 0) or 0.1
        scale = float(np.float32((high - low) / 255 * self.random.uniform(0.9, 1.2)))
        return Quantization(dtype, scale, min(round(-low / scale), 255) + int(np.iinfo(dtype).min))

    def add_input(self, values, shape):
        """Returns a new input with `values` on the samples. It is dropped if no output uses it."""
        require(not self.nesting)
        name, x = f"extra{len(self.inputs)}", make_input(values)
        self.inputs[name], self.symbols[name] = x, list(shape)
        return x

    def add_input_like(self, x, transform):
        """Returns a new input of the type and shape of `x`: `transform` of numbers in [-2, 2]."""
        values = [transform(self.draw_array(*value.shape, low=-2, high=2)) for value in x.values]
        return self.add_input([make_constant(value, x.dtype).constant for value in values], x.shape)

    def add_inputs(self, is_quantized):
        dynamic = self.choose([[], [], ["n"], ["n", "m"]])
        shape = [
            self.choose([1, 2, 3, 4, 4, 6, 8]) for _ in range(self.choose([1, 2, 3, 3, 4, 4, 4]))
        ]
        for name in dynamic:
            shape[self.choose([0, self.choose(range(len(shape)))])] = name
        if self.draw_bool(0.01):
            shape[0] = 0
        samples = {
            name: [*self.random.sample([2, 3, 4, 5, 6, 8], 2), self.choose([0, 1])]
            for name in dynamic
        }
        quantization, magnitude = None, self.draw_constant_magnitude() if is_quantized else 1
        if is_quantized and self.draw_bool():
            high = self.choose([1, 2]) * magnitude
            quantization = self.draw_quantization(
                -2 * magnitude, high, self.choose([np.int8, np.int8, np.uint8])
            )
        # ONNX Runtime accepts different sizes for axes of one name.
        aliases = {"m": "n"} if self.format == "onnx" and self.draw_bool(0.3) else {}
        for index in range(self.choose([1, 1, 2])):
            input_shape = [1 if index and self.draw_bool(0.15) else size for size in shape]
            values = [
                self.draw_array(
                    *(samples[s][k] if s in samples else s for s in input_shape), low=-2, high=2
                )
                for k in range(SAMPLE_COUNT)
            ]
            # Multiples of 1/8 produce ties, and keep sums exact so that they can be compared.
            values = [np.rint(value * 8) / 8 for value in values] if self.draw_bool(0.7) else values
            values = [np.asarray(value * magnitude, self.float_type) for value in values]
            self.inputs[f"x{index}"] = make_input(values, quantization)
            self.symbols[f"x{index}"] = [aliases.get(size, size) for size in input_shape]
        self.tensors = list(self.inputs.values())

    def try_step(self, steps, x):
        """Applies one of `steps` to `x`. Returns the results, or [] if the step does not apply."""
        try:
            results = self.choose(item for item in steps if x.kind in item.kinds).function(self, x)
        except NotApplicableError:
            return []
        results = [y for y in (results if isinstance(results, list) else [results]) if y.node]
        is_supported = all(
            EMITTERS[self.format].is_op_supported(node.op)
            and node.results[0].rank <= MAX_RANKS[self.format]
            for node in sort_nodes(results)
        )
        return [y for y in results if y not in self.tensors] if is_supported else []

    def apply_next_step(self, steps):
        for attempt in range(MAX_ATTEMPTS):
            x = self.tensors[-1] if self.draw_bool(0.8) else self.choose(self.tensors)
            if results := self.try_step(steps if attempt < MAX_ATTEMPTS - 3 else self.steps, x):
                self.tensors += results
                return

    def get_module_steps(self, module):
        return [item for item in self.steps if item.function.__module__.endswith(module)]

    def generate_graph(self, steps, seeds):
        self.steps = [item for item in steps if self.format in item.formats]
        is_quantized = self.format != "tf" and self.float_type == np.float32 and self.draw_bool(0.2)
        # With a small subset of steps, each pair of them is adjacent more often.
        step_subset = self.random.sample(self.steps, 6)
        if is_quantized:
            step_subset += self.get_module_steps("quantized")
        elif self.has_wide_range:
            step_subset += self.random.sample(self.get_module_steps("magnitudes"), 3)
        if self.draw_bool(0.15):
            step_subset += self.get_module_steps("selection")[:2]
        self.add_inputs(is_quantized)
        extra_outputs = []
        for seed in seeds:
            self.random.seed(seed)
            self.apply_next_step(step_subset)
            extra_outputs += self.tensors[-1:] if self.draw_bool(0.12) else []
        consumed = {x for node in sort_nodes(self.tensors) for x in node.operands}
        outputs = [x for x in self.tensors if x.node and (x in extra_outputs or x not in consumed)]
        used = {x for node in sort_nodes(outputs) for x in node.operands}
        inputs = {
            name: x
            for name, x in self.inputs.items()
            if x in used or (self.format != "tf" and not name.startswith("extra"))
        }
        return Graph(
            inputs,
            {f"y{i}": x for i, x in enumerate(outputs)},
            self.symbols,
            self.opset,
            self.has_frames,
        )
