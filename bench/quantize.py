"""Quantize to int8 with netfold and with the format's reference tool; compare errors and times.

Each model has one input. NAME.npy in the same directory holds one real sample per row. The even
rows are for calibration, and the odd rows measure the error against the float model.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from .environments import RUNTIMES, TENSORFLOW
from .errors import BenchError
from .job import prepare_job
from .measure import Limits
from .models import Model, find_models
from .options import create_parser
from .report import print_table
from .routes import ROUTES, Route
from .runner import convert_model
from .tools import PEERS, Tool, create_netfold_tool, get_script_command, make_command_builder

QUANTIZERS = {
    "onnx-onnx": Tool(
        "onnxruntime", make_command_builder(*get_script_command("onnxruntime_quantizer")), RUNTIMES
    ),
    "tf-tflite": PEERS["tflite-converter"],
}


def append_argument(tool: Tool, argument: Path) -> Tool:
    return replace(tool, command=lambda job, directory: [*tool.command(job, directory), argument])


def compare_quantizers(
    model: Model, route: Route, program: Path, limits: Limits, temp_directory: Path
) -> list[list[str]]:
    job = prepare_job(model, route, temp_directory)
    calibration = temp_directory / "calibration.npy"
    cases = (TENSORFLOW if route.source == "tf" else RUNTIMES).call(
        "accuracy.split_samples",
        model=model.path,
        spec=model.spec,
        samples=model.path.with_suffix(".npy"),
        calibration=calibration,
    )
    netfold_tool = create_netfold_tool(
        program, ["--quantize", "int8", "--calibrate", str(calibration)]
    )
    lines = []
    for tool in (netfold_tool, append_argument(QUANTIZERS[route.name], calibration)):
        row = convert_model(tool, job, temp_directory / tool.name, limits)
        if row.seconds is None:
            lines.append([model.name, tool.name, "-", "-", row.reason])
            continue
        result = tool.find_result(job, temp_directory / tool.name)
        error = RUNTIMES.call("accuracy.measure_error", model=result, cases=cases)
        cells = f"{row.seconds * 1e3:.0f}", str(result.stat().st_size), f"{error:.2%}"
        lines.append([model.name, tool.name, *cells])
    return lines


def main() -> None:
    parser = create_parser("python -m bench.quantize", __doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="or a model")
    parser.add_argument("--route", choices=QUANTIZERS, default="onnx-onnx")
    options = parser.parse_args()
    route, limits = ROUTES[options.route], Limits(options.runs, options.timeout)
    lines = [["model", "tool", "time ms", "bytes", "error"]]
    for model in find_models(options.directory, route.source):
        with tempfile.TemporaryDirectory(prefix="netfold-bench-") as temp_directory:
            lines += compare_quantizers(model, route, options.netfold, limits, Path(temp_directory))
    print_table(lines, text_columns=2)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
