"""The sample models that are measured when no directory is given."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from .environments import CACHE, ROOT, RUNTIMES, TENSORFLOW
from .models import compute_digest

EXAMPLE = ROOT / "examples" / "make_example.py"


def ensure_generated(name: str, generate: Callable[[Path], object]) -> Path:
    """Generates a directory on first use, and again after the model generators change."""
    digest = compute_digest([EXAMPLE, *(ROOT / "bench" / "workers").glob("make_*.py")])
    directory = CACHE / "samples" / name
    stamp = directory / "complete"
    if not stamp.exists() or stamp.read_text() != digest:
        directory.mkdir(parents=True, exist_ok=True)
        generate(directory)
        stamp.write_text(digest)
    return directory


def make_onnx(directory: Path) -> None:
    size = ["--width", "64", "--size", "128"]
    subprocess.run([RUNTIMES.ensure_python(), EXAMPLE, directory / "cnn.onnx", *size], check=True)
    RUNTIMES.call("make_transformer.save_model", path=directory / "transformer.onnx")


def get_sample_directory(source_format: str) -> Path:
    if source_format == "onnx":
        return ensure_generated("onnx", make_onnx)
    return ensure_generated(
        "tensorflow",
        lambda directory: TENSORFLOW.call("make_tensorflow.save_models", directory=directory),
    )


def make_large_onnx(directory: Path) -> None:
    RUNTIMES.call("make_transformer.save_model", path=directory / "transformer.onnx", width=768)


def make_large_tensorflow(directory: Path) -> None:
    TENSORFLOW.call("make_tensorflow.save_models", directory=directory, scale=32)


def get_large_sample_directory(source_format: str) -> Path:
    """Returns a directory of models of about 110 MB."""
    if source_format == "onnx":
        return ensure_generated("large-onnx", make_large_onnx)
    return ensure_generated("large-tensorflow", make_large_tensorflow)
