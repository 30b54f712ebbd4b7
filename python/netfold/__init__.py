"""Optimize and convert neural networks.

    netfold.convert("model.onnx", "model.tflite", input_shape={"image": [1, 3, 224, 224]})

Keyword options are those of the command line, with `_` for `-`. A flag takes True, and a repeatable
option takes a list or a mapping. `progress` and `trace` also take a function.
"""

from __future__ import annotations

import ctypes
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Union, overload

from ._job import Job, to_c_string
from ._library import PREFIX, Bytes, Tensors, library
from .errors import (
    CancelledError,
    Error,
    FileError,
    InternalError,
    InvalidModelError,
    MismatchError,
    OutOfMemoryError,
    UnsupportedError,
    UsageError,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = [
    "PREFIX",
    "CancelledError",
    "Error",
    "FileError",
    "InternalError",
    "InvalidModelError",
    "MismatchError",
    "OutOfMemoryError",
    "UnsupportedError",
    "UsageError",
    "convert",
    "info",
    "optimize",
    "run",
    "verify",
]

__version__: str = library.nf_version().decode()


class Message(Protocol):
    """The part of onnx.ModelProto that is used, so that onnx need not be installed."""

    def SerializeToString(self) -> bytes: ...


_Message = TypeVar("_Message", bound=Message)
Path = Union[str, "os.PathLike[str]"]
Model = Union[Path, bytes, bytearray, memoryview, Message]
Inputs = Mapping[str, "ArrayLike"]


def _to_sample_list(samples: Iterable[Inputs]) -> list[Inputs]:
    return [samples] if isinstance(samples, Mapping) else list(samples)


def _create_job(options: Mapping[str, Any], samples: Iterable[Inputs] = ()) -> Job:
    job = Job(options)
    for sample in _to_sample_list(samples):
        from ._tensors import to_tensors

        job.check_status(library.nf_add_sample(job.handle, to_tensors(sample)))
    return job


def _get_summary(job: Job) -> dict[str, Any]:
    """Returns the job's summary, and warns if the result could not be verified."""
    summary = dict(job.get_output())
    if summary.get("verification", {}).get("verdict") == "unknown":
        warnings.warn(summary["verification"]["summary"], stacklevel=3)
    return summary


def convert(
    source: Model, destination: Path, *, samples: Iterable[Inputs] = (), **options: Any
) -> dict[str, Any]:
    """Optimize a model and write it in the format of the destination's extension.

    Returns the summary that `--json` prints. `samples` are inputs to verify or calibrate on.
    """
    job = _create_job(options, samples)
    job.call(library.nf_convert_model, job.wrap_model(source), to_c_string(os.fspath(destination)))
    return _get_summary(job)


@overload
def optimize(
    model: _Message, format: None = None, *, samples: Iterable[Inputs] = (), **options: Any
) -> _Message: ...
@overload
def optimize(
    model: Model, format: str | None = None, *, samples: Iterable[Inputs] = (), **options: Any
) -> bytes: ...
def optimize(
    model: Any, format: str | None = None, *, samples: Iterable[Inputs] = (), **options: Any
) -> Any:
    """Optimize a model in memory, keeping its format or converting to "onnx", "tflite" or "circle".

    Returns a new onnx.ModelProto if `model` is one and `format` is None, and bytes otherwise.
    """
    job = _create_job(options, samples)
    buffers = job.capture_result()
    job.call(
        library.nf_convert_memory, job.wrap_model(model), format and to_c_string(format), Bytes()
    )
    _get_summary(job)
    (content,) = buffers
    return model.FromString(content) if format is None and hasattr(model, "FromString") else content


def info(model: Model, **options: Any) -> dict[str, Any]:
    """Return the model's inputs and outputs, operator counts, parameters, MACs and peak memory."""
    job = Job(options)
    job.call(library.nf_info, job.wrap_model(model))
    return dict(job.get_output())


def run(model: Model, inputs: Inputs | None = None, **options: Any) -> dict[str, NDArray[Any]]:
    """Return the outputs by name from netfold's evaluator. Inputs are random by default."""
    from ._tensors import to_arrays

    job, outputs = _create_job(options, [inputs] if inputs else []), Tensors()
    job.call(library.nf_run, job.wrap_model(model), ctypes.byref(outputs))
    return to_arrays(outputs)


def verify(
    first: Model,
    second: Model,
    samples: Iterable[Inputs] = (),
    *,
    runtimes: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Raise MismatchError unless two models, of any formats, compute the same outputs.

    Returns the measured errors. Without `samples` the inputs are random. With `runtimes` the models
    run in ONNX Runtime, LiteRT or TensorFlow instead of netfold's evaluator.
    """
    if runtimes:
        from ._runtimes import verify_in_runtimes

        return verify_in_runtimes([first, second], _to_sample_list(samples), options)
    job = _create_job(options, samples)
    job.call(library.nf_verify, job.wrap_model(first), job.wrap_model(second))
    return dict(job.get_output()["verification"])
