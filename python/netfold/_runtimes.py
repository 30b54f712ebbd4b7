"""Runs models in the deployment runtimes. Each runtime is an optional dependency."""

from __future__ import annotations

import ctypes
import importlib
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ._job import Job, to_path_or_bytes
from ._library import Tensors, library
from ._tensors import to_arrays, to_tensors
from .errors import UnsupportedError, UsageError

# Each runtime approximates functions such as the sigmoid differently.
TOLERANCE = 1e-3

Arrays = dict[str, Any]
Session = Callable[[Arrays], Arrays]


def _import_runtime(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"runtimes=True requires {module}: pip install {package}") from error


def _open_onnx(source: str | bytes, description: Any) -> Session:
    ort = _import_runtime("onnxruntime", "onnxruntime")
    options = ort.SessionOptions()
    options.log_severity_level = 3
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs)))


def _open_tflite(source: str | bytes, description: Any) -> Session:
    litert = _import_runtime("ai_edge_litert.interpreter", "ai-edge-litert")
    interpreter = litert.Interpreter(
        **{"model_path" if isinstance(source, str) else "model_content": source}
    )
    if description["signature"] and len(interpreter.get_signature_list()) > 1:
        raise UnsupportedError("runtimes=True cannot choose among a TFLite file's signatures")

    def map_indices(side: str, details: Any) -> dict[str, int]:
        return {port["name"]: detail["index"] for port, detail in zip(description[side], details)}

    input_indices = map_indices("inputs", interpreter.get_input_details())
    output_indices = map_indices("outputs", interpreter.get_output_details())

    def run_session(inputs: Arrays) -> Arrays:
        for name, array in inputs.items():
            interpreter.resize_tensor_input(input_indices[name], array.shape)
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        for name, array in inputs.items():
            interpreter.set_tensor(input_indices[name], array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in output_indices.items()}

    return run_session


def _open_saved_model(tf: Any, directory: str, signature: str) -> Session:
    loaded = tf.saved_model.load(directory)

    def run_session(inputs: Arrays) -> Arrays:
        feed = {name: tf.constant(array) for name, array in inputs.items()}
        return {name: value.numpy() for name, value in loaded.signatures[signature](**feed).items()}

    return run_session


def _open_tensorflow(source: str | bytes, description: Any) -> Session:
    tf = _import_runtime("tensorflow", "tensorflow")
    if isinstance(source, str) and Path(source).is_dir():
        return _open_saved_model(tf, source, description["signature"] or "serving_default")
    definition = tf.compat.v1.GraphDef()
    if isinstance(source, str) and source.lower().endswith(".pbtxt"):
        text_format = _import_runtime("google.protobuf.text_format", "tensorflow")
        text_format.Parse(Path(source).read_text("utf-8-sig"), definition)
    else:
        definition.ParseFromString(Path(source).read_bytes() if isinstance(source, str) else source)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")

    def to_tensor_name(name: str) -> str:
        return name if ":" in name else f"{name}:0"

    def run_session(inputs: Arrays) -> Arrays:
        fetches = {port["name"]: to_tensor_name(port["name"]) for port in description["outputs"]}
        with tf.compat.v1.Session(graph=graph) as session:
            return dict(
                session.run(fetches, {to_tensor_name(name): x for name, x in inputs.items()})
            )

    return run_session


def _open_session(source: str | bytes, options: Mapping[str, Any]) -> Session:
    job = Job(options)
    job.call(library.nf_info, job.wrap_model(source))
    description = {**job.get_output(), "signature": options.get("signature")}
    openers = {"onnx": _open_onnx, "tflite": _open_tflite, "tf": _open_tensorflow}
    if description["format"] not in openers:
        raise UnsupportedError(f"there is no Python runtime for {description['format']} models")
    return openers[description["format"]](source, description)


def _open_candidate(source: str | bytes, signature: str | None) -> Session:
    """Falls back to the default signature: conversion need not preserve the signature's name."""
    try:
        return _open_session(source, {"signature": signature})
    except UsageError:
        return _open_session(source, {})


def verify_in_runtimes(
    models: list[Any], samples: list[Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """The library generates inputs and compares outputs. Returns the worst sample's errors."""
    for name in ("channels_last", "channels_first", "data"):
        if options.get(name):
            raise UsageError(f"{name} requires netfold's evaluator, not runtimes=True")
    first, second = map(to_path_or_bytes, models)
    sessions = [_open_session(first, options), _open_candidate(second, options.get("signature"))]
    set_options = {name: value for name, value in options.items() if value is not None}
    job = Job({"tolerance": TOLERANCE, "freeze_initializers": True, **set_options})
    if not samples:
        inputs = Tensors()
        job.call(library.nf_random_inputs, job.wrap_model(first), ctypes.byref(inputs))
        samples = [to_arrays(inputs)]

    element_counts: Counter[str] = Counter()

    def compare_sample(sample: Any) -> dict[str, Any]:
        arrays = {name: np.asarray(value) for name, value in sample.items()}
        expected, actual = (session(arrays) for session in sessions)
        element_counts.update({name: np.size(array) for name, array in expected.items()})
        job.call(library.nf_compare, to_tensors(expected), to_tensors(actual))
        return dict(job.get_output()["verification"])

    worst = max(
        map(compare_sample, samples),
        key=lambda errors: max((output["relative"] for output in errors["outputs"]), default=0),
    )
    for name, count in element_counts.items():
        if count == 0:
            raise UnsupportedError(
                f'not verified: "{name}" was empty in every sample; give samples that fill it'
            )
    return worst
