"""Converts one random graph on each of its routes and checks the results."""

import math
import random
import re
import subprocess
from dataclasses import dataclass, field

import onnx
from models import count_operators
from support import get_fired_rules, run_netfold

from .generator import EMITTERS
from .oracles import (
    find_mismatch,
    get_tolerances,
    load_runners,
    run_reference_kernels,
    run_without_xnnpack,
)
from .routes import MAIN_ROUTES, Route, choose_routes

OTHER_ROUTES_PER_GRAPH = 3
UNSUPPORTED_MESSAGE = re.compile(r"cannot be converted for|cannot evaluate this operator")


class Fault(AssertionError):
    def __init__(self, kind, route, detail):
        super().__init__(f"{kind} on the route '{route}': {detail}")
        self.kind = kind


class UnsupportedError(Exception):
    pass


@dataclass
class Record:
    """The observations that do not end a run."""

    checked: list = field(default_factory=list)
    fired: set = field(default_factory=set)
    unsupported: list = field(default_factory=list)
    runtime_faults: list = field(default_factory=list)
    xnnpack_faults: list = field(default_factory=list)
    second_run_changes: list = field(default_factory=list)


class GraphRun:
    def __init__(self, reproducer, directory):
        self.format, self.directory, self.record = reproducer.source, directory.resolve(), Record()
        self.graph, self.random = reproducer.build_graph(), random.Random(reproducer.seed)
        self.tolerances = get_tolerances(self.graph)
        self.samples, self.excluded_runners, self.accepted_results = [], set(), set()

    def read_source(self):
        """Keeps the samples on which the source's runtime agrees with NumPy.

        A runtime configuration that computes the source incorrectly is not used on results.
        """
        self.source = EMITTERS[self.format].write_model(self.graph, self.directory)
        (_, run), *others = load_runners(self.source, self.graph.outputs).items()
        for feed, expected in self.graph.iterate_samples():
            if mismatch := find_mismatch(outcome := run(feed), expected, self.tolerances):
                self.record.runtime_faults.append(f"{self.format} source {mismatch}")
                continue
            self.samples.append((feed, outcome))
            for name, run_other in others:
                if mismatch := find_mismatch(run_other(feed), outcome, self.tolerances):
                    self.record.runtime_faults.append(
                        f"{self.format} source in a {name} {mismatch}"
                    )
                    self.excluded_runners.add(name)

    def run_stage(self, label, source, stage, name):
        """Runs one stage. Returns the result's path and the rules that fired."""
        extension, *options = stage.split()
        result = self.directory / f"{name}.{extension}"
        if source.suffix == ".pb":
            options += ["--inputs", ",".join(self.graph.inputs)] * bool(self.graph.inputs)
            options += ["--outputs", ",".join(self.graph.outputs)]
        try:
            process = run_netfold(
                source, result, "--trace", *options, status=None, cwd=self.directory
            )
        except subprocess.TimeoutExpired as error:
            raise Fault("hang", label, stage) from error
        if process.returncode:
            message = process.stderr[process.stderr.find("netfold:") :]
            may_be_unsupported = source.suffix != result.suffix or options
            if (
                process.returncode == 1
                and UNSUPPORTED_MESSAGE.search(message)
                and may_be_unsupported
            ):
                raise UnsupportedError(message)
            raise Fault("error", label, f"status {process.returncode} ({stage}): {message}")
        self.record.fired.update(rules := get_fired_rules(process))
        return result, rules

    def has_exact_integers(self, path, feed, actual, expected):
        """Returns whether the outputs match exactly, with the default or the reference kernels.

        A rewrite may move an operator between XNNPACK and a built-in kernel with other rounding.
        """
        if not find_mismatch(actual, expected, {}):
            return True
        expected = run_reference_kernels(self.source, feed)
        is_valid = not isinstance(expected, Exception)
        return is_valid and not find_mismatch(run_reference_kernels(path, feed), expected, {})

    def is_xnnpack_fault(self, path, feed, expected, tolerances):
        """Returns whether a converted file is wrong only under XNNPACK, on an empty input.

        In LiteRT 2.4, XNNPACK's convolutions, pools and matmuls mishandle empty tensors.
        """
        return (
            path.suffix == ".tflite" != self.source.suffix
            and not all(value.size for value in feed.values())
            and not find_mismatch(run_without_xnnpack(path, feed), expected, tolerances)
        )

    def check_result(self, label, route, path):
        key = (path.read_bytes(), route.map_samples, route.is_lossy)
        if key in self.accepted_results:
            return
        if path.suffix == ".onnx":
            try:
                onnx.checker.check_model(path, full_check=True)
            except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
                raise Fault("invalid file", label, error) from error
        tolerances = dict.fromkeys(self.tolerances, math.inf) if route.is_lossy else self.tolerances
        is_exact = self.format == "tflite" and route is MAIN_ROUTES["tflite"]
        for name, run in load_runners(path, self.graph.outputs).items():
            for feed, expected in route.map_samples(self.samples) * (
                name not in self.excluded_runners
            ):
                mismatch = find_mismatch(outcome := run(feed), expected, tolerances)
                if (
                    is_exact
                    and not mismatch
                    and not self.has_exact_integers(path, feed, outcome, expected)
                ):
                    mismatch = "differs: the integer kernels are not exact"
                if mismatch and self.is_xnnpack_fault(path, feed, expected, tolerances):
                    self.record.xnnpack_faults.append(f"{label}: {mismatch}")
                elif mismatch:
                    sizes = [value.shape for value in feed.values()]
                    location = f"({'; '.join(route.stages)}; {path.name} at {sizes})"
                    raise Fault(
                        f"{name} {mismatch.partition(':')[0]}", label, f"{mismatch}\n{location}"
                    )
        self.accepted_results.add(key)

    def run_route(self, name, route):
        """Returns the last stage's file and fired rules, or None if the model is unsupported."""
        label, path = f"{self.format}: {name}", self.source
        try:
            for index, stage in enumerate(route.stages):
                path, rules = self.run_stage(
                    label, path, stage, f"{name.replace(' ', '-')}-{index}"
                )
        except UnsupportedError as error:
            self.record.unsupported.append((label, str(error)))
            return None
        self.check_result(label, route, path)
        self.record.checked.append(label)
        return path, rules

    def convert_again(self, path, options):
        """Converts `path` to its own format. Returns the result and a description of its change."""
        label, stage = f"{self.format}: second run", " ".join([path.suffix[1:], *options])
        second, rules = self.run_stage(label, path, stage, f"{path.stem}-again")
        if second.read_bytes() == path.read_bytes():
            return second, None
        before, after = count_operators(path), count_operators(second)
        change = f"{path.name}: {dict(before - after)} became {dict(after - before)}"
        return second, f"{change} by {sorted(set(rules))}" if before != after else None

    def check_fixed_point(self, route, path):
        """Checks that a second run with the same format and target changes nothing.

        A change of format or precision also changes what the file proves about dimensions and which
        rules apply. The next run may then replace operators, but adds none and keeps the outputs.
        """
        label = f"{self.format}: second run"
        options = re.findall(r"--(?:target|enable) \S+", route.stages[-1])
        formats = [self.format, *(stage.split()[0] for stage in route.stages)]
        second, change = self.convert_again(path, options)
        if change and (formats[-2] != formats[-1] or route.is_lossy):
            self.check_result(label, route, second)
            if count_operators(second).total() <= count_operators(path).total():
                self.record.second_run_changes.append(change)
                _, change = self.convert_again(second, options)
        if change:
            raise Fault("no fixed point", label, change)
        self.record.checked.append(label)

    def run(self):
        if self.graph.outputs:
            self.read_source()
        if not self.samples:
            return self.record
        choose, own_format = self.random.choice, "onnx" if self.format == "tf" else self.format
        routes = choose_routes(
            self.random, self.samples[0][0], own_format, self.directory, OTHER_ROUTES_PER_GRAPH
        )
        results = {name: self.run_route(name, route) for name, route in routes.items()}
        extension = choose(list(MAIN_ROUTES))
        if rules := results[extension] and results[extension][1]:
            self.run_route("one rule", Route([f"{extension} --only {choose(sorted(set(rules)))}"]))
            self.run_route(
                "stopped", Route([f"{extension} --stop-after {choose(range(len(rules)))}"])
            )
        for name, result in results.items():
            if result:
                self.check_fixed_point(routes[name], result[0])
        return self.record
