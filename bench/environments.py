"""Virtual environments in the user's cache directory, created on first use.

The peers pin conflicting versions, so each has a separate environment. Delete an environment to
install the newest release of its packages.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from .errors import BenchError, extract_error

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "netfold-bench"
TENSORFLOW_PACKAGE = "tensorflow" if sys.platform == "darwin" else "tensorflow-cpu"


@dataclass(frozen=True)
class Environment:
    name: str
    packages: tuple[str, ...]
    interpreter: str = sys.executable

    def ensure_python(self) -> Path:
        """Returns the interpreter's path. Installs the packages if they are not installed yet."""
        directory = CACHE / "environments" / self.name
        python, stamp = directory / "bin" / "python", directory / "installed.txt"
        requirements = "\n".join(self.packages)
        directory.parent.mkdir(parents=True, exist_ok=True)
        with directory.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (python.exists() and stamp.exists() and stamp.read_text() == requirements):
                self._install(directory)
                stamp.write_text(requirements)
        return python

    def _install(self, directory: Path) -> None:
        if not shutil.which(self.interpreter):
            raise BenchError(f"{self.name} needs {self.interpreter} on PATH")
        print(f"installing {' '.join(self.packages)} in {directory}", file=sys.stderr)
        for command in (
            [self.interpreter, "-m", "venv", "--clear", str(directory)],
            [str(directory / "bin" / "python"), "-m", "pip", "install", "--quiet", *self.packages],
        ):
            process = subprocess.run(command, capture_output=True, text=True)
            if process.returncode != 0:
                raise BenchError(f"cannot install {self.name}: {extract_error(process.stderr)}")

    def get_variables(self) -> dict[str, str]:
        """Returns the environment variables of an activated venv: onnx2tf searches PATH."""
        path = f"{self.ensure_python().parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        return {
            **os.environ,
            "PATH": path,
            "PYTHONPATH": str(ROOT),
            # Without cached bytecode, each run of a peer would include compilation time.
            "PYTHONDONTWRITEBYTECODE": "",
            "TF_CPP_MIN_LOG_LEVEL": "2",
        }

    def get_version(self, package: str) -> str:
        site_directories = [
            str(path) for path in self.ensure_python().parents[1].glob("lib/*/site-packages")
        ]
        return next(iter(metadata.distributions(name=package, path=site_directories))).version

    def call(self, function: str, **arguments: object) -> Any:
        """Calls `module.function` of `workers` in a new process, because runtimes can crash.

        The arguments and the result are serialized as JSON, so paths become strings.
        """
        process = subprocess.run(
            [self.ensure_python(), "-m", "bench.workers", function],
            input=json.dumps(arguments, default=str),
            env=self.get_variables(),
            capture_output=True,
            text=True,
            errors="replace",
        )
        if process.returncode != 0:
            killed = f"{function} was killed by signal {-process.returncode}"
            raise BenchError(killed if process.returncode < 0 else extract_error(process.stderr))
        return json.loads(process.stdout)


RUNTIMES = Environment("runtimes", ("numpy", "onnx", "onnxruntime", "ai-edge-litert"))
TENSORFLOW = Environment("tensorflow", (TENSORFLOW_PACKAGE,))
ONNXSIM = Environment("onnxsim", ("onnxsim", "onnxruntime"))
ONNXSLIM = Environment("onnxslim", ("onnxslim", "onnxruntime"))
ORT_TRANSFORMERS = Environment("ort-transformers", ("onnxruntime", "onnx", "sympy", "torch"))
ONNXSCRIPT = Environment("onnxscript", ("onnxscript",))
# With an older Python, pip silently selects a much older onnx2tf.
ONNX2TF = Environment("onnx2tf", ("onnx2tf",), "python3.12")
TF2ONNX = Environment("tf2onnx", ("tf2onnx", TENSORFLOW_PACKAGE))
