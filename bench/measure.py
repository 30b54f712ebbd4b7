"""Wall time and peak resident memory of a whole process."""

import functools
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .environments import CACHE
from .errors import BenchError, extract_error

Command = Sequence[str | Path]

# No further run starts once a command's total time exceeds this, so slow tools run once.
REPEAT_SECONDS = 1.0


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Limits:
    runs: int
    timeout: float


@functools.cache
def compile_program(name: str, *flags: str) -> Path:
    """Compiles the C file `name` of this package, if not cached, and returns the program's path."""
    source = Path(__file__).parent / name
    digest = hashlib.sha256(source.read_bytes() + " ".join(flags).encode()).hexdigest()
    program = CACHE / f"{source.stem}-{digest[:12]}"
    if not program.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        temp_path = program.with_suffix(f".{os.getpid()}")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        if subprocess.run([*compiler, "-O2", "-o", temp_path, source, *flags]).returncode != 0:
            raise BenchError(f"cannot compile {source}")
        temp_path.replace(program)
    return program


def run_once(
    command: Command, cwd: Path, variables: dict[str, str] | None, timeout: float, self_timed: bool
) -> Cost:
    with (
        tempfile.NamedTemporaryFile("r") as report,
        subprocess.Popen(
            [compile_program("launcher.c"), report.name, *command],
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise BenchError(f"timed out after {timeout:g} s") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        if process.returncode != 0:
            raise BenchError(f"exit status {process.returncode}: {extract_error(errors or output)}")
        seconds, peak_bytes = report.read().split()
    return Cost(float(output if self_timed else seconds), int(peak_bytes))


def measure_command(
    build_command: Callable[[], Command],
    directory: Path,
    limits: Limits,
    variables: dict[str, str] | None = None,
    self_timed: bool = False,
) -> Cost:
    """Returns the minimum time and maximum memory of up to `limits.runs` runs in `directory`.

    Before each run, untimed, `directory` is emptied and `build_command` is called. A `self_timed`
    command prints its own time in seconds.
    """
    costs: list[Cost] = []
    while len(costs) < limits.runs and sum(cost.seconds for cost in costs) < REPEAT_SECONDS:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        costs.append(run_once(build_command(), directory, variables, limits.timeout, self_timed))
    return Cost(min(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))
