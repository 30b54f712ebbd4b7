"""The oracles that check whether a file computes the expected outputs."""

from functools import cache

import numpy as np
from ai_edge_litert.interpreter import OpResolverType
from runtimes import assert_same_outputs, open_onnx_session, run_tflite

from .emit import to_tensorflow


def capture_errors(function):
    """Wraps `function` to return the runtime's exception instead of raising it."""

    def call_guarded(*arguments):
        try:
            return function(*arguments)
        except Exception as error:  # The runtimes' errors have no common base.
            return error

    return call_guarded


def load_onnx_runner(path, optimized):
    get_session = cache(lambda: open_onnx_session(str(path), optimized))

    def run_session(feed):
        names = [port.name for port in get_session().get_outputs()]
        return dict(zip(names, get_session().run(None, feed), strict=True))

    return capture_errors(run_session)


def load_runners(path, outputs):
    """Returns, per runtime configuration, a function from inputs to outputs or an exception."""
    if path.suffix == ".pb":
        return {"TensorFlow": capture_errors(to_tensorflow.load_runner(path, outputs))}
    if path.suffix == ".tflite":
        return {"LiteRT": capture_errors(lambda feed: run_tflite(path, feed))}
    return {
        "unoptimized session": load_onnx_runner(path, optimized=False),
        "default session": load_onnx_runner(path, optimized=True),
    }


@capture_errors
def run_without_xnnpack(path, feed):
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return run_tflite(path, feed, experimental_op_resolver_type=resolver)


@capture_errors
def run_reference_kernels(path, feed):
    return run_tflite(path, feed, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)


def is_identical(first, second):
    return (first.dtype, first.shape, first.tobytes()) == (
        second.dtype,
        second.shape,
        second.tobytes(),
    )


def find_mismatch(outcome, expected, tolerances):
    """Returns a description of how `outcome` differs from `expected`, or None.

    An output downstream of integer kernels may differ by its tolerance; others only by rounding.
    """
    if isinstance(outcome, Exception):
        return f"fails: {outcome}"
    if list(outcome) == list(expected) and all(
        map(is_identical, outcome.values(), expected.values())
    ):
        return None
    actual = dict(outcome)
    for name in tolerances.keys() & actual.keys():
        reference, value = expected[name], actual[name]
        if value.shape != reference.shape:
            return f"differs: {name} has the shape {value.shape}, expected {reference.shape}"
        if tolerances[name] and value.dtype == reference.dtype:
            actual[name] = np.where(
                np.abs(value.astype(float) - reference) <= tolerances[name], reference, value
            )
    try:
        assert_same_outputs(expected, actual)
    except AssertionError as error:
        return f"differs: {error}"
    return None


def get_tolerances(graph):
    """Returns the tolerance of each output, in that output's units."""
    return {
        name: round(y.error_bound / y.quantization.scale)
        if y.quantization
        else y.error_bound * 1.001
        for name, y in graph.outputs.items()
    }
