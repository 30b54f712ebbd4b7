"""The one exception that the benchmark reports without a traceback."""

import re


class BenchError(Exception):
    """A tool, a runtime or an input failed. The message is shown to the user."""


def extract_error(output: str) -> str:
    """Returns the last exception message in a program's `output`, or else its last line."""
    lines = re.findall(r"^[\w.]+Error: .*", output, re.MULTILINE) or output.strip().splitlines()
    return lines[-1].strip() if lines else "no message"
