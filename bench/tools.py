"""The command lines of netfold and each peer. Each command runs in a separate empty directory."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import environments
from .environments import Environment
from .errors import BenchError
from .job import Job
from .measure import Command


def get_result_name(job: Job) -> str:
    return f"result.{job.route.target}"


@dataclass(frozen=True)
class Tool:
    name: str
    command: Callable[[Job, Path], Command]
    environment: Environment | None = None
    package: str = ""  # the package that provides the tool's version
    result: Callable[[Job], str] = get_result_name  # relative to the tool's directory

    def get_version(self) -> str | None:
        return self.environment.get_version(self.package) if self.environment else None

    def find_result(self, job: Job, directory: Path) -> Path:
        path = directory / self.result(job)
        if not path.exists():
            raise BenchError(f"did not write {path.name}")
        return path


def format_shape(shape: list[int]) -> str:
    return ",".join(map(str, shape))


def get_route_flags(job: Job) -> list[str]:
    spec = job.model.spec
    flags = list(spec.get("flags", [])) if job.route.source == job.route.target else []
    if job.route.variant:
        flags.append(f"--target={job.route.variant}")
    flags += [f"--{side}={','.join(spec[side])}" for side in ("inputs", "outputs") if side in spec]
    if job.route.fixes_shapes:
        flags += [
            f"--input-shape={name}:{format_shape(shape)}"
            for name, shape in job.get_input_shapes().items()
        ]
    if names := job.get_channels_last_names():
        flags.append(f"--channels-last={','.join(names)}")
    return flags


def create_netfold_tool(program: Path, extra_flags: list[str]) -> Tool:
    def build_command(job: Job, directory: Path) -> Command:
        return [program, job.model.path, get_result_name(job), *extra_flags, *get_route_flags(job)]

    return Tool("netfold", build_command)


def build_copy_command(job: Job, directory: Path) -> Command:
    return ["cp", "-RL", *job.files, "."]


def make_command_builder(*prefix: str) -> Callable[[Job, Path], Command]:
    return lambda job, directory: [*prefix, job.model.path, get_result_name(job)]


def get_script_command(name: str) -> tuple[str, ...]:
    """Returns the command prefix of the wrapper script `name` in `peers`."""
    return "python", "-m", f"bench.peers.{name}"


def build_tflite_converter_command(job: Job, directory: Path) -> Command:
    interface = json.dumps(job.get_input_shapes()), json.dumps(list(job.outputs))
    return [
        *get_script_command("tflite_converter"),
        job.model.path,
        get_result_name(job),
        *interface,
    ]


def build_ort_transformers_command(job: Job, directory: Path) -> Command:
    settings = json.dumps(job.model.spec.get("transformer", {}))
    return [
        *get_script_command("onnxruntime_transformers"),
        job.model.path,
        get_result_name(job),
        settings,
    ]


def build_onnx2tf_command(job: Job, directory: Path) -> Command:
    # onnx2tf overwrites its input, and downloads sample images unless they are in its directory.
    for file in job.files:
        (shutil.copytree if file.is_dir() else shutil.copyfile)(file, directory / file.name)
    samples = directory / "calibration_image_sample_data_20x128x128x3_float32.npy"
    environments.RUNTIMES.call("tensors.save_noise", path=samples, shape=[20, 128, 128, 3])
    fixed_shapes = [
        f"{name}:{format_shape(shape)}" for name, shape in job.get_input_shapes().items() if shape
    ]
    flags = ["--overwrite_input_shape", *fixed_shapes] if job.dynamic else []
    return ["onnx2tf", "-i", job.model.path.name, "-o", "out", "--verbosity", "error", *flags]


def get_onnx2tf_result(job: Job) -> str:
    return f"out/{job.model.path.stem}_float32.tflite"


def build_tf2onnx_command(job: Job, directory: Path) -> Command:
    path = job.model.path
    prefix = ["python", "-m", "tf2onnx.convert", "--opset", "17", "--output", get_result_name(job)]
    if job.route.source == "tflite":
        return [*prefix, "--tflite", path]
    if path.is_dir():
        return [*prefix, "--saved-model", path]
    inputs = [
        name + (f"[{format_shape(shape)}]" if shape else "")
        for name, shape in job.get_input_shapes().items()
    ]
    interface = ["--inputs", ",".join(inputs), "--outputs", ",".join(job.outputs)]
    return [*prefix, "--graphdef", path, *interface]


COPY = Tool("cp", build_copy_command, result=lambda job: job.model.path.name)
PEERS = {
    tool.name: tool
    for tool in (
        COPY,
        Tool("onnxsim", make_command_builder("onnxsim"), environments.ONNXSIM, "onnxsim"),
        Tool("onnxslim", make_command_builder("onnxslim"), environments.ONNXSLIM, "onnxslim"),
        Tool(
            "onnxscript",
            make_command_builder(*get_script_command("onnxscript_optimizer")),
            environments.ONNXSCRIPT,
            "onnxscript",
        ),
        Tool(
            "onnxruntime",
            make_command_builder(*get_script_command("onnxruntime_offline")),
            environments.RUNTIMES,
            "onnxruntime",
        ),
        Tool(
            "ort-transformers",
            build_ort_transformers_command,
            environments.ORT_TRANSFORMERS,
            "onnxruntime",
        ),
        Tool(
            "tflite-converter",
            build_tflite_converter_command,
            environments.TENSORFLOW,
            environments.TENSORFLOW_PACKAGE,
        ),
        Tool("onnx2tf", build_onnx2tf_command, environments.ONNX2TF, "onnx2tf", get_onnx2tf_result),
        Tool("tf2onnx", build_tf2onnx_command, environments.TF2ONNX, "tf2onnx"),
    )
}
