"""Compares the latency of several models on a noisy machine.

The models run interleaved in a shuffled order, so that drift and cache state affect all equally.
Noise only adds time, so the result is the first decile of a model's run times.

A large model runs up to 10% slower if it was loaded earlier, even against a copy of itself. The
measurement is therefore done twice, with opposite load orders.
"""

import random
import statistics
import time
from dataclasses import dataclass, field
from typing import Any

from .model_under_test import ModelUnderTest
from .session import Session, open_session
from .tensors import Case, Tensors

MIN_ROUNDS = 6
SECONDS_PER_MODEL = 0.5
# A fast model repeats within its time slice, so that most of its runs have warm caches.
TIME_SLICE_SECONDS = 0.005


@dataclass
class Runner:
    session: Session
    feed: Tensors
    times: list[float] = field(default_factory=list)

    def run_time_slice(self) -> None:
        now = time.perf_counter()
        end = now + TIME_SLICE_SECONDS
        while now < end:
            self.session.run(self.feed)
            start, now = now, time.perf_counter()
            self.times.append(now - start)

    def get_measurements(self) -> dict[str, Any]:
        decile = statistics.quantiles(self.times, n=10, method="inclusive")[0]
        return {"seconds": decile, "pieces": self.session.count_delegated_partitions()}


def create_warm_runner(candidate: ModelUnderTest, inputs: Tensors) -> Runner | str:
    """Returns a runner, or an error message: a runtime's optimizer can reject a valid model."""
    try:
        session = open_session(candidate.model, optimized=True)
        feed = candidate.build_feed(session.inputs, inputs)
        session.run(feed)
    except Exception as error:
        return " ".join(str(error).split())
    return Runner(session, feed)


def time_interleaved(candidates: list[dict[str, Any]], inputs: Tensors) -> list[dict[str, Any]]:
    entries = [create_warm_runner(ModelUnderTest(**candidate), inputs) for candidate in candidates]
    runners = [entry for entry in entries if isinstance(entry, Runner)]
    rng, rounds = random.Random(0), 0
    deadline = time.perf_counter() + SECONDS_PER_MODEL * len(runners)
    while rounds < MIN_ROUNDS or time.perf_counter() < deadline:
        rng.shuffle(runners)
        for runner in runners:
            runner.run_time_slice()
        rounds += 1
    return [
        {"error": entry} if isinstance(entry, str) else entry.get_measurements()
        for entry in entries
    ]


def time_models(candidates: list[dict[str, Any]], case: str) -> list[dict[str, Any]]:
    inputs = Case.load(case).inputs
    results = time_interleaved(candidates, inputs)
    for first, second in zip(
        results, reversed(time_interleaved(candidates[::-1], inputs)), strict=True
    ):
        if "seconds" in first and "seconds" in second:
            first["seconds"] = statistics.geometric_mean([first["seconds"], second["seconds"]])
    return results
