"""Benchmark netfold and its peers on a directory of models. See bench/README.md."""

import argparse
import json
import os
import platform
import shlex
import sys
import tempfile
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

from .environments import RUNTIMES
from .errors import BenchError
from .job import prepare_job
from .measure import Limits
from .models import Model, find_models, get_total_size
from .options import add_model_directories, create_parser, parse_names
from .report import print_model, print_summary
from .routes import ROUTES, Route
from .runner import SOURCE, Row, run_job
from .samples import get_sample_directory
from .summary import summarize_rows
from .tools import PEERS, Tool, create_netfold_tool

STAGES = ("prepare", "time", "check")


def parse_options() -> argparse.Namespace:
    parser = create_parser("python -m bench", __doc__)
    add = parser.add_argument
    add_model_directories(parser)
    add("--route", choices=ROUTES, default="onnx-onnx", help="default: onnx-onnx")
    add("--peers", type=parse_names, metavar="A,B", help="default: all of the route's; '' for none")
    add("--flags", type=shlex.split, default=[], help="for netfold: --flags='--disable A'")
    add("--latency", action="store_true", help="also time each result in its runtime")
    add("--keep", type=Path, metavar="DIR", help="store the results here; reuse the peers'")
    add("--stage", choices=STAGES, help="run only this stage; requires --keep")
    options = parser.parse_args()
    if options.stage and not options.keep:
        parser.error("--stage requires --keep")
    route_peers = ROUTES[options.route].peers
    if options.peers is None:
        options.peers = route_peers
    if not set(options.peers) <= set(route_peers):
        parser.error(f"--peers for route {options.route} must be among: {', '.join(route_peers)}")
    return options


def collect_models(paths: list[Path], route: Route) -> list[Model]:
    paths = paths or [get_sample_directory(route.source)]
    models, name_counts = [], Counter[str]()
    for path in paths:
        for model in find_models(path, route.source):
            name_counts[model.name] += 1
            suffix = f"~{name_counts[model.name]}" if name_counts[model.name] > 1 else ""
            models.append(replace(model, name=model.name + suffix))
    if not models:
        raise BenchError(f"no {route.source} models in {', '.join(map(str, paths))}")
    return models


def run_model(model: Model, tools: list[Tool], options: argparse.Namespace) -> list[Row]:
    limits = Limits(options.runs, options.timeout)
    with tempfile.TemporaryDirectory(prefix="netfold-bench-") as temp_directory:
        directory = Path(options.keep or temp_directory).absolute() / options.route / model.name
        try:
            job = prepare_job(model, ROUTES[options.route], directory)
        except BenchError as error:
            return [Row(model.name, SOURCE, "failed", str(error))]
        if options.stage == "prepare":
            return [Row(model.name, SOURCE, size=get_total_size(job.files))]
        return run_job(job, tools, limits, directory, options.stage, options.latency)


def main() -> int:
    options = parse_options()
    models = collect_models(options.directories, ROUTES[options.route])
    tools = [
        create_netfold_tool(options.netfold, options.flags),
        *(PEERS[name] for name in options.peers),
    ]
    versions = {
        package: RUNTIMES.get_version(package) for package in ("onnxruntime", "ai-edge-litert")
    }
    versions |= {tool.name: version for tool in tools if (version := tool.get_version())}
    machine = f"{platform.platform()}, {os.cpu_count()} cores"
    print(f"{options.route} on {machine}")
    print(", ".join(f"{name} {version}" for name, version in versions.items()), end="\n\n")

    rows: list[Row] = []
    for model in models:
        model_rows = run_model(model, tools, options)
        print_model(model_rows)
        rows += model_rows
    ratios = summarize_rows(rows)
    print_summary(rows, ratios)
    if options.json:
        document = {
            "route": options.route,
            "machine": machine,
            "versions": versions,
            "rows": [asdict(row) for row in rows],
            "ratios": [asdict(ratio) for ratio in ratios],
        }
        options.json.write_text(json.dumps(document, indent=1) + "\n")
    netfold_rows = [row for row in rows if row.tool in ("netfold", SOURCE)]
    return 1 if any(row.status in ("wrong", "failed") for row in netfold_rows) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
