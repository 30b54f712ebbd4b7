"""Time every command and option through each interface, against cp and the fastest peer."""

import json
import os
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from .environments import CACHE, ROOT, RUNTIMES
from .errors import BenchError
from .job import Job, prepare_job
from .measure import Command, Cost, Limits, compile_program, measure_command
from .models import Model, get_total_size
from .options import create_parser, parse_names
from .report import format_markdown_table, format_number
from .routes import ROUTES
from .samples import get_large_sample_directory, get_sample_directory
from .tasks import TASKS, Task, prepare_files
from .tools import COPY, Tool

# The directory getter for each size, and the representative model of each format or target.
SIZES = {
    "small": (get_sample_directory, "cnn.onnx"),
    "large": (get_large_sample_directory, "transformer.onnx"),
}
OTHER_MODELS = {"tf": "mobile_frozen.pb", "tflite": "mobile.tflite", "ort": "transformer.onnx"}
CALLS = ("C", "C, memory", "Python", "Python, bytes")


@dataclass
class Result:
    task: str
    model: str
    size: int
    costs: dict[str, Cost]  # keyed by "command", the entries of CALLS, "cp" and "peer", if run
    peer: str = ""


@dataclass(frozen=True)
class Sweep:
    program: Path
    limits: Limits
    with_peers: bool
    temp_directory: Path

    def get_clients(self, task: Task) -> dict[str, Command]:
        """Returns the client commands, linked to the library in the program's directory."""
        build = self.program.parent
        link = f"-I{ROOT / 'include'}", f"-L{build}", f"-Wl,-rpath,{build}", "-lnetfold"
        c_client = compile_program("clients/client.c", *link)
        python_client = RUNTIMES.ensure_python(), "-m", "bench.clients.client"
        commands: list[Command] = [[c_client, "path"], [c_client, "memory"]]
        if task.name != "diff":
            commands += [[*python_client, "path"], [*python_client, "memory"]]
        return dict(zip(CALLS, commands, strict=False))

    def time_netfold(self, prefix: Command, task: Task, job: Job) -> Cost:
        library = "libnetfold.dylib" if sys.platform == "darwin" else "libnetfold.so"
        variables = RUNTIMES.get_variables() | {
            "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'python'}",
            "NETFOLD_LIBRARY": str(self.program.with_name(library)),
            "OPENBLAS_NUM_THREADS": "1",  # Stops NumPy's idle threads from spinning.
        }
        command, is_call = [*prefix, *task.get_arguments(job)], prefix != [self.program]
        return measure_command(
            lambda: command, self.temp_directory / "out", self.limits, variables, is_call
        )

    def time_peer(self, tool: Tool, job: Job) -> Cost:
        directory = self.temp_directory / "out"
        variables = tool.environment.get_variables() if tool.environment else None
        return measure_command(
            lambda: tool.command(job, directory), directory, self.limits, variables
        )

    def time_task(self, task: Task, job: Job) -> Result:
        os.sync()  # Keeps the previous task's write-back out of the measured time.
        prefixes = {"command": [self.program], **self.get_clients(task)}
        costs = {
            interface: self.time_netfold(prefix, task, job)
            for interface, prefix in prefixes.items()
        }
        costs["cp"] = self.time_peer(COPY, job)
        result = Result(task.name, job.model.path.name, get_total_size(job.files), costs)
        if task.peer and self.with_peers:
            result.peer = f"{task.peer.name} {task.peer.get_version()}"
            try:
                costs["peer"] = self.time_peer(task.peer, job)
            except BenchError as error:
                print(f"{task.name}: {result.peer}: {error}", file=sys.stderr)
        return result

    def time_tasks(self, tasks: list[Task], size: str) -> list[Result]:
        get_directory, onnx_model = SIZES[size]
        jobs: dict[str, Job] = {}
        results = []
        for task in tasks:
            if task.route not in jobs:
                route = ROUTES[task.route]
                name = OTHER_MODELS.get(route.variant or route.source, onnx_model)
                path = get_directory(route.source) / name
                job_directory = self.temp_directory / size / route.name
                jobs[task.route] = prepare_job(Model(path.stem, path, {}), route, job_directory)
                if task.route == "onnx-onnx":
                    prepare_files(jobs[task.route], self.program)
            results.append(self.time_task(task, jobs[task.route]))
        return results


def format_row(result: Result) -> list[str]:
    costs, netfold_cost = result.costs, result.costs["command"]
    times = [
        format_number(costs[interface].seconds * 1e3) if interface in costs else "-"
        for interface in CALLS
    ]
    peer_cells = [f"{result.peer} fails" if result.peer else "-", "-", "-"]
    if peer := costs.get("peer"):
        ratios = peer.seconds / netfold_cost.seconds, peer.peak_bytes / netfold_cost.peak_bytes
        peer_cells = [result.peer, *(f"{format_number(ratio)}x" for ratio in ratios)]
    netfold_values = result.size / 1e6, netfold_cost.peak_bytes / 2**20, netfold_cost.seconds * 1e3
    over_cp = f"{format_number(netfold_cost.seconds / costs['cp'].seconds)}x"
    return [f"`{result.task}`", *map(format_number, netfold_values), *times, over_cp, *peer_cells]


def format_section(size: str, results: list[Result]) -> str:
    header = ["Task", "Model, MB", "Memory, MiB", "Command, ms", *CALLS, "Over `cp`"]
    header += ["Peer", "Its time over ours", "Its memory"]
    table = format_markdown_table([header, *map(format_row, results)])
    return f"### {size.capitalize()} models\n\n{table}\n"


def main() -> None:
    parser = create_parser("python -m bench.sweep", __doc__)
    add = parser.add_argument
    task_names = [task.name for task in TASKS]
    add(
        "--tasks",
        type=parse_names,
        default=task_names,
        metavar="A,B",
        help=f"default: {','.join(task_names)}",
    )
    add(
        "--sizes", type=parse_names, default=list(SIZES), metavar="A,B", help="default: small,large"
    )
    add("--no-peers", action="store_true", help="time only netfold and cp")
    options = parser.parse_args()
    if unknown := {*options.tasks} - {*task_names} | {*options.sizes} - {*SIZES}:
        parser.error(f"unknown --tasks or --sizes: {', '.join(sorted(unknown))}")

    tasks = [task for task in TASKS if task.name in options.tasks]
    limits, results = Limits(options.runs, options.timeout), {}
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as temp_directory:
        sweep = Sweep(options.netfold, limits, not options.no_peers, Path(temp_directory))
        for size in options.sizes:
            results[size] = sweep.time_tasks(tasks, size)
            print(format_section(size, results[size]), flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, default=asdict, indent=1) + "\n")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
