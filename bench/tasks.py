"""The benchmarked netfold commands and options, each with its fastest peer."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from .environments import ONNXSLIM, RUNTIMES, Environment
from .errors import BenchError, extract_error
from .job import Job
from .tools import PEERS, Tool, get_route_flags, get_script_command
from .verify import enable_check

# An accelerator that supports only the expensive operators, to produce many partitions.
PROFILE = "ops conv matmul add\n"
SAMPLE_COUNT = 8


def get_data_path(job: Job, name: str) -> Path:
    return Path(job.cases[0]).with_name(name)


def expand_arguments(template: str, job: Job) -> list[str]:
    """Expands `{model}` to the model's path and `{data}` to the output directory of
    `prepare_files`."""
    data_directory = Path(job.cases[0]).parent
    return [
        argument.format(model=job.model.path, data=data_directory) for argument in template.split()
    ]


def prepare_files(job: Job, program: Path) -> None:
    (shape,) = job.get_input_shapes().values()
    RUNTIMES.call("tensors.save_noise", path=get_data_path(job, "input.npy"), shape=shape)
    RUNTIMES.call(
        "tensors.save_noise", path=get_data_path(job, "samples.npy"), shape=[SAMPLE_COUNT, *shape]
    )
    get_data_path(job, "heavy.profile").write_text(PROFILE)
    for template in (
        "{model} {data}/result.onnx",
        "{model} {data}/model.nf",
        "{model} {data}/whole.onnx --target={data}/heavy.profile --split={data}/pieces",
    ):
        process = subprocess.run(
            [program, *expand_arguments(template, job)], capture_output=True, text=True
        )
        if process.returncode != 0:
            raise BenchError(extract_error(process.stderr))


def create_peer(
    name: str, environment: Environment, prefix: tuple[str, ...], template: str
) -> Tool:
    return Tool(
        name, lambda job, directory: [*prefix, *expand_arguments(template, job)], environment, name
    )


def create_onnx_peer(name: str, template: str) -> Tool:
    return create_peer(name, RUNTIMES, get_script_command("onnx_tools"), template)


def create_inspect_peer(template: str) -> Tool:
    return create_peer("onnxslim", ONNXSLIM, ("onnxslim", "--inspect"), template)


@dataclass(frozen=True)
class Task:
    name: str
    route: str
    template: str
    peer: Tool | None = None  # the fastest peer

    def get_arguments(self, job: Job) -> list[str]:
        return [*expand_arguments(self.template, job), *get_route_flags(job)]


def create_conversion_task(route: str, result: str, peer_name: str = "") -> Task:
    return Task(route, route, f"{{model}} result.{result}", PEERS.get(peer_name))


def create_onnx_task(name: str, template: str, fastest: Tool | None = None) -> Task:
    return Task(name, "onnx-onnx", template, fastest)


TASKS = (
    create_conversion_task("onnx-onnx", "onnx", "onnxruntime"),
    create_conversion_task("ort", "onnx", "ort-transformers"),
    create_conversion_task("onnx-tflite", "tflite", "onnx2tf"),
    Task("onnx-circle", "onnx-tflite", "{model} result.circle"),
    create_conversion_task("tf-tflite", "tflite", "tflite-converter"),
    create_conversion_task("tf-onnx", "onnx", "tf2onnx"),
    create_conversion_task("tflite-onnx", "onnx", "tf2onnx"),
    create_conversion_task("tflite-tflite", "tflite"),
    create_onnx_task("info", "info {model}", create_inspect_peer("{model}")),
    create_onnx_task(
        "diff", "diff {model} {data}/result.onnx", create_inspect_peer("{model} {data}/result.onnx")
    ),
    create_onnx_task(
        "run",
        "run {model} --data={data}/input.npy",
        create_onnx_peer("onnxruntime", "run_model {model} {data}/input.npy"),
    ),
    create_onnx_task(
        "verify",
        "verify {model} {data}/result.onnx --data={data}/input.npy",
        create_onnx_peer(
            "onnxruntime", "compare_models {model} {data}/result.onnx {data}/input.npy"
        ),
    ),
    create_onnx_task("--verify", "{model} result.onnx --verify", enable_check(PEERS["onnxslim"])),
    create_onnx_task(
        "--fp16",
        "{model} result.onnx --fp16",
        create_onnx_peer("onnxruntime", "convert_to_f16 {model} result.onnx"),
    ),
    create_onnx_task(
        "--quantize weights",
        "{model} result.onnx --quantize=weights",
        create_onnx_peer("onnxruntime", "quantize_weights {model} result.onnx"),
    ),
    create_onnx_task(
        "--quantize int8",
        "{model} result.onnx --quantize=int8 --calibrate={data}/samples.npy",
        create_peer(
            "onnxruntime",
            RUNTIMES,
            get_script_command("onnxruntime_quantizer"),
            "{model} result.onnx {data}/samples.npy",
        ),
    ),
    create_onnx_task(
        "--split",
        "{model} result.onnx --target={data}/heavy.profile --split=pieces",
        create_onnx_peer("onnx", "split_model {data}/whole.onnx {data}/pieces/plan.json"),
    ),
    create_onnx_task("--report", "{model} result.onnx --report=report.html"),
    create_onnx_task("to DOT", "{model} result.dot"),
    create_onnx_task(
        "to text",
        "{model} result.nf",
        create_onnx_peer("onnx", "write_text {model} {data}/model.onnxtxt"),
    ),
    create_onnx_task(
        "from text",
        "{data}/model.nf result.onnx",
        create_onnx_peer("onnx", "parse_text {data}/model.onnxtxt result.onnx"),
    ),
)
