"""Time netfold's evaluator against the model's runtime, and --verify against the peers' checks."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .environments import RUNTIMES
from .errors import BenchError
from .job import Job, prepare_job
from .measure import Command, Limits, measure_command
from .models import find_models
from .options import add_model_directories, create_parser, parse_names
from .report import print_table
from .routes import ROUTES
from .runner import convert_model
from .samples import get_sample_directory
from .tools import PEERS, Tool, create_netfold_tool, format_shape


def get_onnxsim_check_flags(job: Job) -> list[str]:
    shapes = [f"{name}:{format_shape(job.get_input_shapes()[name])}" for name in job.dynamic]
    return ["1", *(["--test-input-shape", *shapes] if shapes else [])]


def save_input_files(job: Job) -> dict[str, str]:
    case = Path(job.cases[0])
    files: dict[str, str] = RUNTIMES.call("tensors.save_inputs", case=case, directory=case.parent)
    return files


def get_onnxslim_check_flags(job: Job) -> list[str]:
    # The random integers that onnxslim generates are not valid indices.
    files = (f"{name}:{path}" for name, path in save_input_files(job).items())
    return ["--model-check", "--model-check-inputs", *files]


# The arguments that make a peer compare its result with the source on one input.
CHECKS: dict[str, Callable[[Job], list[str]]] = {
    "onnxsim": get_onnxsim_check_flags,
    "onnxslim": get_onnxslim_check_flags,
    "onnx2tf": lambda job: ["-cotof"],
}


def enable_check(tool: Tool) -> Tool:
    check = CHECKS[tool.name]
    return replace(
        tool, command=lambda job, directory: [*tool.command(job, directory), *check(job)]
    )


def time_evaluation(
    job: Job, program: Path, limits: Limits, temp_directory: Path
) -> list[list[str]]:
    """Uses one thread. Times netfold's whole process, but only one warm run of the runtime."""
    data = [f"{name}={path}" for name, path in save_input_files(job).items()]
    command: Command = [
        program,
        "run",
        job.model.path,
        "--quiet",
        *(f"--data={path}" for path in data),
    ]
    variables = {**os.environ, "NETFOLD_THREADS": "1"}
    netfold_value = measure_command(
        lambda: command, temp_directory / "run", limits, variables
    ).seconds
    (timing,) = RUNTIMES.call(
        "latency.time_models", candidates=[{"model": job.model.path}], case=job.cases[0]
    )
    if "error" in timing:
        raise BenchError(timing["error"])
    return [format_row(job, "run", "onnxruntime", netfold_value, timing["seconds"])]


def time_checks(
    job: Job, tools: list[Tool], limits: Limits, temp_directory: Path
) -> list[list[str]]:
    netfold_row, *peers = (
        convert_model(tool, job, temp_directory / tool.name, limits) for tool in tools
    )
    if netfold_row.seconds is None:
        raise BenchError(netfold_row.reason)
    for row in peers:
        if row.seconds is None:
            print(f"{row.model}: {row.tool}: {row.reason}", file=sys.stderr)
    return [
        format_row(job, "--verify", row.tool, netfold_row.seconds, row.seconds)
        for row in peers
        if row.seconds
    ]


def format_row(
    job: Job, task: str, peer: str, netfold_value: float, peer_value: float
) -> list[str]:
    cells = (
        f"{netfold_value * 1e3:.0f}",
        f"{peer_value * 1e3:.0f}",
        f"{netfold_value / peer_value:.2f}",
    )
    return [job.model.name, task, peer, *cells]


def main() -> int:
    parser = create_parser("python -m bench.verify", __doc__)
    add = parser.add_argument
    add_model_directories(parser)
    add("--route", choices=["onnx-onnx", "onnx-tflite"], default="onnx-onnx")
    add(
        "--peers",
        type=parse_names,
        metavar="A,B",
        help="default: all that have a check; '' for none",
    )
    options = parser.parse_args()
    route, limits = ROUTES[options.route], Limits(options.runs, options.timeout)
    route_peers = [name for name in route.peers if name in CHECKS]
    peers = route_peers if options.peers is None else options.peers
    if not set(peers) <= set(route_peers):
        parser.error(f"--peers for route {route.name} must be among: {', '.join(route_peers)}")
    tools = [
        create_netfold_tool(options.netfold, ["--verify"]),
        *(enable_check(PEERS[name]) for name in peers),
    ]

    lines = [["model", "netfold", "against", "ours ms", "theirs ms", "ratio"]]
    for path in options.directories or [get_sample_directory(route.source)]:
        for model in find_models(path, route.source):
            with tempfile.TemporaryDirectory(prefix="netfold-bench-") as temp_directory:
                job = prepare_job(model, route, Path(temp_directory))
                lines += time_evaluation(job, options.netfold, limits, Path(temp_directory))
                lines += time_checks(job, tools, limits, Path(temp_directory))
    print_table(lines, text_columns=3)
    if options.json:
        rows = [dict(zip(lines[0], row, strict=True)) for row in lines[1:]]
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
