"""Builds graphs with TensorFlow, which computes the expected outputs of every conversion."""

import importlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from models import Conversion, count_operators
from runtimes import assert_same_outputs, run_model
from support import get_fired_rules, run_netfold

FORMATS = ["onnx", "tflite"]


class LazyModule:
    """A module that is imported on first use, because the import takes seconds."""

    def __init__(self, name):
        self.name = name

    def __getattr__(self, attribute):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
        return getattr(importlib.import_module(self.name), attribute)


tf = LazyModule("tensorflow")
keras = LazyModule("keras")


class Inputs:
    """Creates placeholders and their feed. A dimension given as a string, such as "5", is
    dynamic."""

    def __init__(self):
        self.feed = {}
        self.random = np.random.default_rng(0)

    def add_input(self, value, shape=None):
        value = np.asarray(value)
        name = f"x{len(self.feed)}"
        self.feed[name] = value
        return tf.compat.v1.placeholder(value.dtype, value.shape if shape is None else shape, name)

    def __call__(self, *shape, low=-2, high=2, dtype="float32"):
        value = self.random.uniform(low, high, [int(size) for size in shape])
        value = value > 0 if dtype == "bool" else value.astype(dtype)
        return self.add_input(value, [None if isinstance(size, str) else size for size in shape])

    def add_ints(self, *shape, low=-9, high=9, dtype="int32"):
        return self(*shape, low=low, high=high, dtype=dtype)

    def add_positive(self, *shape):
        return self(*shape, low=0.2)

    def add_weights(self, *shape, low=-1, high=1):
        return tf.constant(self.random.uniform(low, high, shape), tf.float32)


@dataclass
class TfModel:
    path: Path
    feed: dict
    expected: dict

    def convert(self, *flags, to="onnx"):
        """Converts the model and asserts that the result computes TensorFlow's outputs."""
        result = self.path.with_name(f"result.{to}")
        process = run_netfold(self.path, result, "--trace", *flags)
        if to == "onnx":
            onnx.checker.check_model(result, full_check=True)
        assert_same_outputs(self.expected, run_model(result, self.feed))
        return Conversion(result, count_operators(result), get_fired_rules(process))


@dataclass
class FrozenGraph(TfModel):
    def convert(self, *flags, to="onnx"):
        return super().convert("--outputs", ",".join(self.expected), *flags, to=to)

    def drop_outputs(self, prefixes):
        """Returns the model without the outputs that start with `prefixes`, and their inputs."""
        retained = {name: v for name, v in self.expected.items() if not name.startswith(prefixes)}
        graph = tf.compat.v1.GraphDef.FromString(self.path.read_bytes())
        sources = {node.name: node.input for node in graph.node}
        needed, worklist = set(), list(retained)
        while worklist:
            name = worklist.pop().lstrip("^").split(":")[0]
            worklist += [] if name in needed else sources[name]
            needed.add(name)
        return FrozenGraph(self.path, {n: v for n, v in self.feed.items() if n in needed}, retained)


def create_session(graph):
    """Returns a session with graph optimization disabled, which is also faster to start."""
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=1, inter_op_parallelism_threads=1
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = -1
    return tf.compat.v1.Session(graph=graph, config=config)


def freeze_graph(directory, cases):
    """Writes one GraphDef of all `cases`, each a function from Inputs to one or more tensors.

    If TensorFlow cannot run them on a CPU, the case returns attach_reference(tensors, equivalents).
    """
    x, references = Inputs(), {}
    with tf.Graph().as_default() as graph:
        for name, case in (cases if isinstance(cases, dict) else {"y": cases}).items():
            results = case(x)
            results, reference = (
                results if isinstance(results, OutputWithReference) else (results, results)
            )
            pairs = zip(tf.nest.flatten(results), tf.nest.flatten(reference), strict=True)
            for index, (output, equivalent) in enumerate(pairs):
                references[tf.identity(output, f"{name}.{index}").op.name] = equivalent
    with create_session(graph) as tf_session:
        expected = tf_session.run(references, {f"{name}:0": v for name, v in x.feed.items()})
    path = directory / "frozen.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return FrozenGraph(path, x.feed, {name: expected[name] for name in references})


class OutputWithReference(tuple):
    pass


def attach_reference(output, reference):
    return OutputWithReference((output, reference))
