"""Runs and compares models with netfold's evaluator."""

import json
from pathlib import Path

import numpy as np
import onnx
from models import parse_onnx
from support import run_netfold


def save_onnx(path, text, opset=17, **constants):
    onnx.save(parse_onnx(text, opset, **constants), path)
    return path


def evaluate_model(model, feed, **options):
    """Returns the outputs of `netfold run` by name."""
    flags = []
    for index, (name, value) in enumerate(feed.items()):
        np.save(path := model.with_name(f"input{index}.npy"), value)
        flags += ["--data", f"{name}={path}"]
    process = run_netfold(
        "run", model, *flags, "--save", model.with_name("out"), "--json", **options
    )
    return {
        port["name"]: np.load(Path(port["file"])) for port in json.loads(process.stdout)["outputs"]
    }


def get_verification(*arguments, status=0):
    return json.loads(run_netfold(*arguments, "--json", status=status).stdout)["verification"]
