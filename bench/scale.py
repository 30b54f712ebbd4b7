"""Time netfold on synthetic models with huge weights, and with very many nodes."""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from .environments import CACHE, RUNTIMES
from .errors import BenchError
from .measure import Command, Cost, Limits, measure_command
from .models import get_total_size
from .options import create_parser, parse_names, parse_positive_int
from .report import format_markdown_table, format_number

GRAPHS = ("deep", "wide", "constants")
LISTS = ("float_data", "unpacked", "int32_data", "int64_data")
CASES = ("weights", "llama", "tensors", *LISTS, "float_val", *GRAPHS)
FORMATS = ("onnx", "tflite")
GROWTH_FACTOR = 10


@dataclass(frozen=True)
class Result:
    model: str
    size: int
    costs: dict[str, Cost]  # keyed by "cp" and by netfold's output format


def get_generators(
    case: str, options: argparse.Namespace
) -> dict[str, tuple[str, dict[str, object]]]:
    """Returns the worker function and its arguments for each model of `case`."""
    if case in GRAPHS:
        counts = options.nodes, GROWTH_FACTOR * options.nodes
        return {f"{case}, {n:,} nodes": (f"make_stress.make_{case}", {"nodes": n}) for n in counts}
    list_arguments: dict[str, object] = {"mebibytes": options.list_mebibytes}
    others: dict[str, tuple[str, dict[str, object]]] = {
        "weights": ("make_stress.make_weights", {"mebibytes": options.mebibytes}),
        "llama": ("make_llama.save_model", {"layers": options.layers}),
        "tensors": ("make_stress.make_tensors", {"count": options.tensors}),
        "float_val": ("make_lists.make_tensorflow", list_arguments),
    }
    return {case: others.get(case, ("make_lists.make_onnx", {**list_arguments, "kind": case}))}


def time_case(case: str, options: argparse.Namespace) -> list[Result]:
    results = []
    for name, (worker, arguments) in get_generators(case, options).items():
        # Avoid the system's temporary directory, which is often a tmpfs.
        with tempfile.TemporaryDirectory(dir=CACHE) as temp_directory:
            model = Path(temp_directory, "model.pb" if case == "float_val" else "model.onnx")
            RUNTIMES.call(worker, path=model, **arguments)
            os.sync()  # Keeps the model's write-back out of the measured time.
            files = list(Path(temp_directory).iterdir())
            commands: dict[str, Command] = {"cp": ["cp", *files, "."]}
            commands |= {
                output_format: [options.netfold, model, f"result.{output_format}"]
                for output_format in options.formats
            }
            costs = {
                key: time_command(c, Path(temp_directory), options) for key, c in commands.items()
            }
            results.append(Result(name, get_total_size(files), costs))
    return results


def time_command(command: Command, temp_directory: Path, options: argparse.Namespace) -> Cost:
    return measure_command(
        lambda: command, temp_directory / "out", Limits(options.runs, options.timeout)
    )


def print_results(results: list[Result], formats: list[str]) -> None:
    lines = [["Model", "MB", "`cp`, ms"]]
    for output_format in formats:
        lines[0] += [f"To `.{output_format}`, ms", "Over `cp`", "Memory, MiB"]
    for result in results:
        copy_seconds = result.costs["cp"].seconds
        values = [result.size / 1e6, copy_seconds * 1e3]
        for cost in (result.costs[output_format] for output_format in formats):
            values += [cost.seconds * 1e3, cost.seconds / copy_seconds, cost.peak_bytes / 2**20]
        lines.append([result.model, *map(format_number, values)])
    print(format_markdown_table(lines))


def main() -> int:
    parser = create_parser("python -m bench.scale", __doc__)
    add = parser.add_argument
    add(
        "--cases",
        type=parse_names,
        default=CASES,
        metavar="A,B",
        help=f"default: {','.join(CASES)}",
    )
    add("--formats", type=parse_names, default=FORMATS, metavar="A,B", help="default: onnx,tflite")
    for name, default, description in (
        ("--mebibytes", 4096, "weight size of case `weights`"),
        ("--layers", 32, "layer count of case `llama`"),
        ("--tensors", 10_000, "tensor count of case `tensors`"),
        ("--list-mebibytes", 256, "float32 size of the weights in the list cases"),
        ("--nodes", 30_000, "node count of the smaller graphs"),
    ):
        add(
            name,
            type=parse_positive_int,
            default=default,
            metavar="N",
            help=f"{description} (default: {default})",
        )
    options = parser.parse_args()
    if not set(options.cases) <= set(CASES):
        parser.error(f"--cases must be among: {', '.join(CASES)}")

    results, status = [], 0
    CACHE.mkdir(parents=True, exist_ok=True)
    for case in options.cases:
        try:
            results += time_case(case, options)
        except BenchError as error:
            print(f"{case}: {error}", file=sys.stderr)
            status = 1
    print_results(results, options.formats)
    if options.json:
        options.json.write_text(json.dumps(results, default=asdict, indent=1) + "\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
