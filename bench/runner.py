"""Runs the tools on one job, then checks and times their results."""

import os
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from .cache import load_cached, store_cached
from .environments import RUNTIMES
from .errors import BenchError
from .job import Job
from .measure import Limits, measure_command
from .models import get_file_stamps, get_total_size
from .tools import COPY, Tool

SOURCE = "source"


@dataclass
class Row:
    """One tool's measurements on one model. `status` is right, wrong, failed, or - if unchecked."""

    model: str
    tool: str
    status: str = "-"
    reason: str = ""
    operators: int | None = None
    transposes: int | None = None
    size: int | None = None
    seconds: float | None = None
    peak_bytes: int | None = None
    latency: float | None = None
    pieces: int | None = None


def convert_model(tool: Tool, job: Job, directory: Path, limits: Limits) -> Row:
    row = Row(job.model.name, tool.name)
    variables = tool.environment.get_variables() if tool.environment else None
    try:
        cost = measure_command(lambda: tool.command(job, directory), directory, limits, variables)
        tool.find_result(job, directory)
    except BenchError as error:
        return replace(row, status="failed", reason=str(error))
    return replace(row, seconds=cost.seconds, peak_bytes=cost.peak_bytes)


def convert_or_reuse(tool: Tool, job: Job, directory: Path, limits: Limits, reuse: bool) -> Row:
    """With `reuse`, returns the cached result for the same tool version and source, if any."""
    key = [tool.get_version(), get_file_stamps(job.files), job.model.spec]
    cache_file = directory.with_suffix(".json")
    if reuse and (stored := load_cached(cache_file, key)):
        return Row(**stored)
    row = convert_model(tool, job, directory, limits)
    store_cached(cache_file, key, asdict(row))
    if tool is COPY:
        shutil.rmtree(directory)
    return row


def add_counts(row: Row, model: Path) -> None:
    counts = RUNTIMES.call("contents.count_contents", model=model)
    row.operators, row.transposes, row.size = (
        counts["operators"],
        counts["transposes"],
        counts["size"],
    )


def check_result(row: Row, job: Job, candidate: dict[str, Any]) -> None:
    coarse = 0 if job.route.source == job.route.target else job.model.spec.get("coarse", 0)
    try:
        add_counts(row, candidate["model"])
        RUNTIMES.call("compare.check_model", candidate=candidate, cases=job.cases, coarse=coarse)
        row.status = "right"
    except BenchError as error:
        row.status, row.reason = "wrong", str(error)


def add_latency(job: Job, entries: list[tuple[Row, dict[str, Any]]]) -> None:
    candidates = [candidate for _, candidate in entries]
    try:
        timings = RUNTIMES.call("latency.time_models", candidates=candidates, case=job.cases[0])
    except BenchError as error:
        timings = [{"error": str(error)}] * len(candidates)
    for (row, _), timing in zip(entries, timings, strict=True):
        row.latency, row.pieces = timing.get("seconds"), timing.get("pieces")
        if "error" in timing:
            row.reason = f"no latency: {timing['error']}"


def check_results(job: Job, results: list[tuple[Tool, Row]], directory: Path, latency: bool) -> Row:
    """Completes the rows of `results`, and returns a row for the source model."""
    source = Row(job.model.name, SOURCE, size=get_total_size(job.files))
    entries: list[tuple[Row, dict[str, Any]]] = []
    if job.route.source != "tf":
        add_counts(source, job.model.path)
        entries.append((source, {"model": job.model.path}))

    for tool, row in results:
        if row.status == "failed" or tool is COPY:
            continue
        is_peer = tool.environment is not None
        candidate = {
            "model": directory / tool.name / tool.result(job),
            "channels_last": job.get_channels_last_names(),
            "any_names": is_peer,
            "any_layout": is_peer and job.route.channels_last,
        }
        check_result(row, job, candidate)
        if row.status == "right":
            entries.append((row, candidate))

    if latency and entries:
        add_latency(job, entries)
    return source


def run_job(
    job: Job, tools: list[Tool], limits: Limits, directory: Path, stage: str | None, latency: bool
) -> list[Row]:
    if stage == "time":
        os.sync()  # Keeps the previous model's write-back out of the measured time.
    results = []
    for tool in tools:
        reuse = stage == "check" or (stage is None and tool.environment is not None)
        results.append((tool, convert_or_reuse(tool, job, directory / tool.name, limits, reuse)))
    rows = [row for _, row in results]
    return rows if stage == "time" else [check_results(job, results, directory, latency), *rows]
