"""MODULE.FUNCTION: call it with the JSON arguments on standard input, and print the result."""

import importlib
import json
import os
import sys

from ..errors import BenchError


def main(target: str) -> None:
    # Runtimes log to standard output from native code, which would corrupt the JSON result.
    result_file = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module, function = target.split(".")
    try:
        worker = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        result = worker(**json.load(sys.stdin))
    except Exception as error:
        prefix = "" if isinstance(error, BenchError) else f"{type(error).__name__}: "
        sys.exit(prefix + " ".join(str(error).split()))
    with result_file:
        json.dump(result, result_file)


if __name__ == "__main__":
    main(sys.argv[1])
