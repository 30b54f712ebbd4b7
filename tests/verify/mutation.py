"""Measure how many seeded faults `netfold verify` detects in ONNX and TFLite models.

A mutant is a model with one weight, attribute or operator changed. It is kept if it changes an
output of the real runtime by more than 1%. Mutants are cached, so a second run only calls netfold.
"""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from mutators import MUTATION_KINDS, MUTATORS

MIN_OUTPUT_CHANGE = 0.01
MAX_ATTEMPTS_PER_KIND = 8
DYNAMIC_SIZE = 64
FLOAT_RANGES = [(-1, 1), (0, 1), (0, 255)]
VERDICTS = {0: "verified", 1: "not verified", 3: "different"}


class OnnxSession:
    def __init__(self, content):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(content, options)

    def list_inputs(self):
        aliases = {"float": "float32", "double": "float64"}
        for port in self.session.get_inputs():
            element_type = port.type.removeprefix("tensor(").removesuffix(")")
            yield port.name, port.shape, np.dtype(aliases.get(element_type, element_type))

    def run(self, feed):
        return self.session.run(None, feed)


class TfliteSession:
    def __init__(self, content):
        self.interpreter = Interpreter(model_content=content)

    def list_inputs(self):
        for port in self.interpreter.get_input_details():
            yield port["name"], port["shape"].tolist(), np.dtype(port["dtype"])

    def run(self, feed):
        ports = self.interpreter.get_input_details()
        for port in ports:
            self.interpreter.resize_tensor_input(port["index"], feed[port["name"]].shape)
        self.interpreter.allocate_tensors()
        self.interpreter.reset_all_variables()
        for port in ports:
            self.interpreter.set_tensor(port["index"], feed[port["name"]])
        self.interpreter.invoke()
        ports = self.interpreter.get_output_details()
        return [self.interpreter.get_tensor(port["index"]) for port in ports]


SESSIONS = {".onnx": OnnxSession, ".tflite": TfliteSession}


def generate_feed(session, float_range, rng):
    feed = {}
    for name, dims, dtype in session.list_inputs():
        shape = [
            dim if isinstance(dim, int) else DYNAMIC_SIZE if axis else 1
            for axis, dim in enumerate(dims)
        ]
        if dtype.kind == "f":
            values = rng.uniform(*float_range, shape)
        else:
            values = rng.integers(0, 256 if dtype.itemsize == 1 else 2, shape)
        feed[name] = np.asarray(values).astype(dtype)
    return feed


def load_feeds(model_path, session, args):
    paths = sorted(args.samples.glob(f"{model_path.name}.*.npz")) if args.samples else []
    rng = np.random.default_rng(args.seed)
    return [dict(np.load(path)) for path in paths] or [
        generate_feed(session, float_range, rng) for float_range in FLOAT_RANGES
    ]


def has_changed(expected, actual):
    if expected.shape != actual.shape:
        return True
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    bound = MIN_OUTPUT_CHANGE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return not np.allclose(actual, expected, rtol=0, atol=bound, equal_nan=True)


def changes_outputs(suffix, content, cases):
    """Return whether the runtime accepts the mutant and computes other outputs for some feed."""
    try:
        session = SESSIONS[suffix](content)
        return any(any(map(has_changed, expected, session.run(feed))) for feed, expected in cases)
    except Exception:
        return False


def silence_stderr():
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def call_in_subprocess(function, *args):
    """Return None if the call crashes: a runtime does not validate every attribute."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), silence_stderr) as pool:
        try:
            return pool.submit(function, *args).result()
        except BrokenProcessPool:
            return None


def compute_cases(model_path, args):
    session = SESSIONS[model_path.suffix](model_path.read_bytes())
    return [(feed, session.run(feed)) for feed in load_feeds(model_path, session, args)]


def create_mutant(model_path, index, cases, seed):
    """Return the bytes and description of a mutant. `index` selects the kind to try first."""
    rng = random.Random(f"{seed} {model_path.name} {index}")
    original = model_path.read_bytes()
    for attempt in range(MAX_ATTEMPTS_PER_KIND * len(MUTATION_KINDS)):
        kind = MUTATION_KINDS[(index + attempt // MAX_ATTEMPTS_PER_KIND) % len(MUTATION_KINDS)]
        mutator = MUTATORS[model_path.suffix](original, rng)
        if description := getattr(mutator, f"mutate_{kind}")():
            content = mutator.serialize()
            if call_in_subprocess(changes_outputs, model_path.suffix, content, cases):
                return content, {"kind": kind, "description": description}
    return None, None


def list_mutants(model_path, count, args):
    """Yield the path and description of each distinct mutant, creating those not yet cached."""
    cases, descriptions = None, set()
    for index in range(count):
        path = args.cache / f"{model_path.stem}.{args.seed}.{index}{model_path.suffix}"
        record_path = path.with_name(f"{path.name}.json")
        if not record_path.exists():
            cases = cases or call_in_subprocess(compute_cases, model_path, args)
            content, record = create_mutant(model_path, index, cases, args.seed)
            if content:
                path.write_bytes(content)
            record_path.write_text(json.dumps(record))
        record = json.loads(record_path.read_text())
        if record and record["description"] not in descriptions:
            descriptions.add(record["description"])
            yield path, record


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", type=Path, nargs="+", help=".onnx and .tflite files")
    add("--netfold", default=Path(__file__).parents[2] / "build" / "netfold")
    add("--cache", type=Path, required=True, help="directory of the mutants")
    add("--samples", type=Path, help="directory of inputs, named MODEL_FILE_NAME.*.npz")
    add("--count", type=int, default=20, help="mutants per model (default: 20)")
    add("--seed", type=int, default=0)
    add("--min-detected", type=float, default=0.98, help="fraction required for exit status 0")
    return parser.parse_args()


def main():
    args = parse_arguments()
    args.cache.mkdir(parents=True, exist_ok=True)
    verdict_counts, kind_counts = Counter(), Counter()
    for model_path in args.models:
        for path, record in list_mutants(model_path, args.count, args):
            command = [args.netfold, "verify", model_path, path]
            status = subprocess.run(command, capture_output=True).returncode
            verdict = VERDICTS.get(status, f"exit status {status}")
            verdict_counts[verdict] += 1
            kind_counts[record["kind"]] += 1
            if verdict != "different":
                print(f"{verdict}: {path.name}: {record['description']}", flush=True)
    total = verdict_counts.total()
    print(f"{total} mutants {dict(kind_counts)}: {dict(verdict_counts)}")
    return int(not total or verdict_counts["different"] < args.min_detected * total)


if __name__ == "__main__":
    sys.exit(main())
