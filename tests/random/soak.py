"""Tests many random graphs, and continues after a fault. See docs/testing.md."""

import argparse
import importlib
import itertools
import json
import math
import multiprocessing
import random
import re
import shutil
import signal
import time
import traceback
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from support import run_netfold

SOURCES = ["onnx"] * 5 + ["tflite"] * 3 + ["tf"] * 2
# A runtime may crash or hang, so graphs run in a child process that is replaced periodically.
GRAPHS_PER_WORKER, GRAPH_TIMEOUT_SECONDS = 1000, 150
DEFAULT_GRAPH_COUNT = 5000
# Matches the paths, shapes, names and details in which messages of one kind differ.
VARIABLE_TEXT = r'\S*/| \(.*?\)|\[.*?\]|"[^"]*"|(Not equal|Arrays are|\(\w+(;| -)|And the|by \{).*'


def run_reproducer(reproducer, directory):
    """Returns the run, and its fault or None. Writes its files to `directory`."""
    from .graph_run import Fault, GraphRun

    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    graph_run = GraphRun(reproducer, directory)
    try:
        graph_run.run()
    except Fault as fault:
        return graph_run, fault
    return graph_run, None


def get_symptom(reproducer, directory):
    graph_run, fault = run_reproducer(reproducer, directory)
    runtime_faults = graph_run.record.xnnpack_faults + graph_run.record.runtime_faults
    return fault.kind if fault else runtime_faults[0].partition(":")[0] if runtime_faults else None


def shrink_reproducer(reproducer, symptom, directory):
    shorter = next(
        (item for item in reproducer.iterate_shorter() if get_symptom(item, directory) == symptom),
        None,
    )
    return shrink_reproducer(shorter, symptom, directory) if shorter else reproducer


def replay_reproducer(reproducer, directory):
    """Shrinks `reproducer` to the smallest graph with the same symptom, and describes it."""
    if symptom := get_symptom(reproducer, directory):
        reproducer = shrink_reproducer(reproducer, symptom, directory)
    graph_run, fault = run_reproducer(reproducer, directory)
    verdict = fault or next(
        iter(graph_run.record.xnnpack_faults + graph_run.record.runtime_faults), "no fault"
    )
    return f"{reproducer} in {directory}\n{graph_run.graph}\n{verdict}\n"


def run_worker(directory, seed, indices, deadline):
    """Runs and logs the graphs with these `indices` in the sequence that `seed` defines."""
    from .reproducers import Reproducer

    with (directory / "log.jsonl").open("a", buffering=1) as log:
        for index in itertools.takewhile(lambda _: time.time() < deadline, indices):
            source = random.Random(f"{seed}:{index}")
            reproducer = Reproducer.draw(source.choice(SOURCES), source)
            (directory / "current").write_text(str(reproducer))
            signal.alarm(GRAPH_TIMEOUT_SECONDS)
            entry = {"reproducer": str(reproducer)}
            try:
                graph_run, fault = run_reproducer(reproducer, directory / "run")
                entry |= asdict(graph_run.record) | {"fault": fault and str(fault)}
            except Exception:
                entry["fault"] = f"in the generator: {traceback.format_exc(-2)}"
            print(json.dumps(entry, default=sorted), file=log)


def log_crash(directory):
    """Attributes a crash to the newest file. A crash on the source is a runtime fault."""
    files = sorted((directory / "run").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    message = f"the runtime crashed or hung on {files[-1].name if files else 'one operator'}"
    attribution = (
        {"fault": message} if len(files) > 1 else {"fault": None, "runtime_faults": [message]}
    )
    with (directory / "log.jsonl").open("a") as log:
        print(
            json.dumps({"reproducer": (directory / "current").read_text(), **attribution}), file=log
        )


def count_entries(directory):
    return (directory / "log.jsonl").read_bytes().count(b"\n")


def run_soak(directory, seed, graph_count, seconds):
    """Replaces the log with that of `graph_count` graphs, or of as many as run in `seconds`."""
    # Imported once for all workers. TensorFlow starts no threads until it is used.
    for module in ("tensorflow", "onnxruntime", ".reproducers", ".graph_run"):
        importlib.import_module(module, __package__)
    (directory / "log.jsonl").write_text("")
    deadline = time.time() + seconds
    while (start := count_entries(directory)) < graph_count and time.time() < deadline:
        arguments = (
            directory,
            seed,
            range(start, min(start + GRAPHS_PER_WORKER, graph_count)),
            deadline,
        )
        worker = multiprocessing.get_context("fork").Process(target=run_worker, args=arguments)
        worker.start()
        worker.join()
        if worker.exitcode:
            log_crash(directory)


def print_groups(title, rows):
    """Prints `rows` of (message, reproducer), grouping messages that differ only in numbers."""
    groups = {}
    for message, reproducer in rows:
        text = re.sub(VARIABLE_TEXT, "", " ".join(message.split()))
        groups.setdefault(re.sub(r"\b\w?\d+\b", "N", text)[:200], []).append(reproducer)
    print(f"\n{title}")
    for message, reproducers in sorted(groups.items(), key=lambda group: -len(group[1])):
        print(f"{len(reproducers):7} {message}\n        {min(reproducers, key=len)}")


def print_summary(directory, allow_xnnpack_faults):
    """Returns whether there was no fault."""
    entries = list(map(json.loads, (directory / "log.jsonl").read_text().splitlines()))

    def collect_entries(key):
        return [(item, entry["reproducer"]) for entry in entries for item in entry.get(key, [])]

    print(f"{len(entries)} graphs\n\nchecked refused route")
    unsupported_counts = Counter(route for (route, _), _ in collect_entries("unsupported"))
    for route, count in sorted(Counter(route for route, _ in collect_entries("checked")).items()):
        print(f"{count:7} {unsupported_counts[route]:7} {route}")
    rules = [rule["name"] for rule in json.loads(run_netfold("passes", "--json").stdout)]
    fired = {rule for rule, _ in collect_entries("fired")}
    unfired = [rule for rule in rules if rule not in fired]
    print(
        f"\n{len(rules) - len(unfired)} of {len(rules)} rules fired; unfired: {' '.join(unfired)}"
    )
    causes = [
        (f"{re.search(r'for (.*):', message)[1]}: {op}: {reason}", reproducer)
        for (route, message), reproducer in collect_entries("unsupported")
        if not route.endswith(("one rule", "stopped"))
        for op, reason in re.findall(r"^  (\S+) \((.*)\):", message, re.MULTILINE)[:1]
    ]
    print_groups("Unsupported models, by the first node", causes)
    print_groups(
        "Source models that fail or compute wrong outputs in their runtime",
        collect_entries("runtime_faults"),
    )
    changed = {reproducer for _, reproducer in collect_entries("second_run_changes")}
    print(f"\nAfter a change of format, a second run replaced operators in {len(changed)} graphs")
    faults = [(entry["fault"], entry["reproducer"]) for entry in entries if entry["fault"]]
    print_groups("Faults", faults)
    xnnpack_faults = [
        (mismatch.split(": ", 2)[2], reproducer)
        for mismatch, reproducer in collect_entries("xnnpack_faults")
    ]
    print_groups(
        "Faults of XNNPACK on empty inputs, which the built-in kernels run", xnnpack_faults
    )
    return not faults and (allow_xnnpack_faults or not xnnpack_faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="output directory for the log and the files")
    parser.add_argument("--graphs", type=int, default=DEFAULT_GRAPH_COUNT, help="number of graphs")
    parser.add_argument("--minutes", type=float, default=math.inf, help="time limit")
    parser.add_argument("--seed", type=int, default=0, help="selects the sequence of graphs")
    parser.add_argument("--summary", action="store_true", help="only summarize the existing log")
    parser.add_argument(
        "--allow-xnnpack-faults",
        action="store_true",
        help="exit with 0 if all faults are XNNPACK's on empty inputs",
    )
    parser.add_argument("--replay", nargs="+", metavar="REPRODUCER", help="shrink and print these")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    if options.replay:
        from .reproducers import Reproducer

        for index, reproducer in enumerate(options.replay):
            print(
                replay_reproducer(
                    Reproducer.parse(reproducer), options.directory / f"replay{index}"
                )
            )
        return 0
    if not options.summary:
        run_soak(options.directory, options.seed, options.graphs, options.minutes * 60)
    return 0 if print_summary(options.directory, options.allow_xnnpack_faults) else 1


if __name__ == "__main__":
    raise SystemExit(main())
