"""The mutation tool runs, and `verify` detects its mutants of the example model."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import NETFOLD, ROOT, run_netfold


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_mutants_of_the_example_are_detected(tmp_path, suffix):
    model = tmp_path / f"model{suffix}"
    run_netfold(ROOT / "examples" / "classifier.onnx", model, "--input-shape", "image:1,3,32,32")
    command = [sys.executable, Path(__file__).with_name("mutation.py"), model, "--count", "3"]
    command += ["--cache", tmp_path / "mutants", "--netfold", NETFOLD, "--min-detected", "1"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
