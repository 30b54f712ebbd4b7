"""Measurements cached between runs. An entry is valid only while its key is unchanged."""

import json
from pathlib import Path
from typing import Any


def store_cached(cache_file: Path, key: list[Any], value: dict[str, Any]) -> None:
    cache_file.write_text(json.dumps({"key": key, "value": value}))


def load_cached(cache_file: Path, key: list[Any]) -> dict[str, Any] | None:
    stored = json.loads(cache_file.read_text()) if cache_file.exists() else {}
    return dict(stored["value"]) if stored.get("key") == key else None
