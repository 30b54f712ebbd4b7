"""Runs the program under test."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NETFOLD = Path(os.environ.get("NETFOLD", ROOT / "build" / "netfold"))


def run_netfold(*arguments, status=0, env=None, **options):
    """Runs the command with graph validation after every pass. Asserts `status` unless None."""
    process = subprocess.run(
        [NETFOLD, *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
        env={**os.environ, "NETFOLD_CHECK": "1", **(env or {})},
        **options,
    )
    assert status in (None, process.returncode), process.stdout + process.stderr
    return process


def get_fired_rules(process):
    """Returns the names of the rewrites that a run with --trace applied, in order."""
    lines = (line.split() for line in process.stderr.splitlines())
    return [text[2] for text in lines if text[:1] == ["rewrite"]]


def get_build_setting(name):
    """Returns the CMake cache variable `name` of the build under test."""
    cache = (NETFOLD.parent / "CMakeCache.txt").read_text()
    return re.search(rf"^{name}:\w+=(.*)$", cache, re.MULTILINE)[1]


def run_shell(command, status=0, **options):
    """Runs an argument list or a bash script, asserts its exit status and returns its output."""
    arguments = ["bash", "-euo", "pipefail", "-c", command] if isinstance(command, str) else command
    process = subprocess.run(arguments, capture_output=True, text=True, timeout=120, **options)
    assert process.returncode == status, f"{command}\n{process.stdout}{process.stderr}"
    return process.stdout
