"""One model on one route: the task given to every tool, and the expected outputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from .cache import load_cached, store_cached
from .environments import RUNTIMES, TENSORFLOW
from .models import Model, get_file_stamps
from .routes import Route


class Tensor(TypedDict):
    shape: list[int]
    dtype: str


@dataclass(frozen=True)
class Job:
    model: Model
    route: Route
    cases: list[str]  # files with inputs and the source model's outputs
    inputs: dict[str, Tensor]  # as in the first case
    outputs: dict[str, Tensor]
    dynamic: list[str]  # names of the inputs with dynamic shapes
    files: list[Path]  # the model and its external data

    def get_input_shapes(self) -> dict[str, list[int]]:
        return {name: tensor["shape"] for name, tensor in self.inputs.items()}

    def get_channels_last_names(self) -> list[str]:
        """Returns the inputs and outputs whose channel axis must move to the last position."""
        images = [
            name
            for name, tensor in (self.inputs | self.outputs).items()
            if len(tensor["shape"]) == 4 and tensor["dtype"].startswith("float")
        ]
        looks_like_image = any(
            name in images and shape[1] <= 4 < shape[3]
            for name, shape in self.get_input_shapes().items()
        )
        is_image = self.model.spec.get("image", looks_like_image)
        return images if self.route.channels_last and is_image else []


def record_source(model: Model, route: Route, directory: Path) -> dict[str, Any]:
    environment = TENSORFLOW if route.source == "tf" else RUNTIMES
    fields = environment.call(
        "reference.record_cases",
        model=model.path,
        spec=model.spec,
        first_only=route.fixes_shapes,
        directory=directory,
    )
    files = [str(model.path)]
    if route.source == "onnx":
        files = RUNTIMES.call("contents.list_files", model=model.path)
    return {**fields, "files": files}


def prepare_job(model: Model, route: Route, directory: Path) -> Job:
    """Runs the source model in its runtime and stores the cases in `directory`, unless cached."""
    key = [str(model.path), get_file_stamps([model.path]), model.spec]
    cache_file = directory / "job.json"
    fields = load_cached(cache_file, key)
    if fields is None:
        directory.mkdir(parents=True, exist_ok=True)
        fields = record_source(model, route, directory)
        store_cached(cache_file, key, fields)
    files = [Path(file) for file in fields.pop("files")]
    return Job(model, route, files=files, **fields)
