"""Finds the models in a directory, with their settings from its optional models.json."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import BenchError

FORMATS = {".onnx": "onnx", ".tflite": "tflite", ".pb": "tf"}


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    spec: dict[str, Any]


def detect_format(path: Path) -> str | None:
    if path.is_dir():
        return "tf" if (path / "saved_model.pb").exists() else None
    return FORMATS.get(path.suffix)


def read_specs(directory: Path) -> dict[str, dict[str, Any]]:
    specs_path = directory / "models.json"
    try:
        return dict(json.loads(specs_path.read_text())) if specs_path.exists() else {}
    except (ValueError, TypeError) as error:
        raise BenchError(f"{specs_path}: {error}") from None


def find_models(location: Path, model_format: str) -> list[Model]:
    """Returns the models of `model_format` directly in `location`, or `location` if it is one."""
    if not location.exists():
        raise BenchError(f"{location} does not exist")
    location = location.absolute()
    is_directory = location.is_dir() and not detect_format(location)
    specs = read_specs(location if is_directory else location.parent)
    return [
        Model(path.stem, path, specs.get(path.name, specs.get(path.stem, {})))
        for path in (sorted(location.iterdir()) if is_directory else [location])
        if detect_format(path) == model_format
    ]


def list_files(paths: list[Path]) -> list[Path]:
    entries = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path])]
    return sorted(file for file in entries if file.is_file())


def get_total_size(paths: list[Path]) -> int:
    return sum(file.stat().st_size for file in list_files(paths))


def get_file_stamps(paths: list[Path]) -> list[list[int]]:
    """Returns the size and modification time of each file, for use as a cache key."""
    return [[status.st_size, status.st_mtime_ns] for status in map(Path.stat, list_files(paths))]


def compute_digest(paths: list[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in list_files(paths))).hexdigest()
