"""path|memory [VERB] FILE... [--OPTION[=VALUE]]...: time one call of the Python package.

With `memory` the models are read beforehand, and a result is returned as bytes.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import netfold
import numpy  # noqa: F401  Callers that run a model have already imported NumPy.

COMMANDS: dict[str, Callable[..., Any]] = {
    "info": netfold.info,
    "run": netfold.run,
    "verify": netfold.verify,
}


def build_call(positionals: list[str], in_memory: bool) -> Callable[..., Any]:
    def load_model(path: str) -> str | bytes:
        return Path(path).read_bytes() if in_memory else path

    if positionals[0] in COMMANDS:
        return partial(COMMANDS[positionals[0]], *map(load_model, positionals[1:]))
    source, result = positionals
    if in_memory:
        return partial(netfold.optimize, load_model(source), Path(result).suffix[1:])
    return partial(netfold.convert, source, result)


def main(mode: str, *arguments: str) -> None:
    pairs = (argument[2:].partition("=") for argument in arguments if argument.startswith("--"))
    options = {name: value or True for name, _, value in pairs}
    call = build_call(
        [argument for argument in arguments if not argument.startswith("--")], mode == "memory"
    )
    start = time.perf_counter()
    call(**options)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
