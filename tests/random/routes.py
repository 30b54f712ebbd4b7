"""The conversion routes that a random graph is tested on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


def keep_all_samples(samples):
    return samples


def keep_first_sample(samples):
    return samples[:1]


def move_sample_channels(samples):
    return [
        (feed | {"x0": np.moveaxis(feed["x0"], 1, -1).copy()}, expected)
        for feed, expected in samples
    ]


@dataclass
class Route:
    """Each stage is an output extension with options. The last stage's file is checked."""

    stages: list
    map_samples: Callable = keep_all_samples  # Maps the source's samples to the result's.
    is_lossy: bool = False  # If set, the result need only run and keep its interface.

    def substitute(self, placeholders):
        return replace(self, stages=[stage.format(**placeholders) for stage in self.stages])


MAIN_ROUTES = {"onnx": Route(["onnx"]), "tflite": Route(["tflite"])}
OTHER_ROUTES = {
    "ort": Route(["onnx --target ort"]),
    "ort with every rule": Route(["onnx --target ort --enable ort-skip-every-norm,gather-pieces"]),
    "opset": Route(["onnx --opset {opset}"]),
    "old opset": Route(["onnx --opset {old_opset}"]),
    "circle round trip": Route(["circle", "{own}"]),
    "text form": Route(["nf", "{any}"]),
    "round trip": Route(["{other}", "{own}"]),
    "micro": Route(["tflite --target tflite-micro {shapes}"], keep_first_sample),
    "gpu": Route(["tflite --target tflite-gpu"]),
    "fixed shapes": Route(["{any} {shapes}"], keep_first_sample),
    "channels last": Route(["{any} --channels-last x0"], move_sample_channels),
    "compressed weights": Route(["{any} {compression}"], is_lossy=True),
    "int8": Route(["{any} --quantize int8 {calibration}"], keep_first_sample, is_lossy=True),
}


def choose_routes(random, feed, own_format, directory, count):
    """Returns the main routes and `count` others by name, for a graph in `own_format`."""
    for name, value in feed.items():
        np.save(directory / f"{name}.npy", value)
    placeholders = {
        "own": own_format,
        "other": "tflite" if own_format == "onnx" else "onnx",
        "any": random.choice(list(MAIN_ROUTES)),
        "opset": random.choice([14, 15, 17, 18, 19, 21, 23, 24]),
        "old_opset": random.choice([11, 12, 13]),
        "compression": random.choice(["--fp16", "--quantize weights"]),
        "shapes": " ".join(
            f"--input-shape {name}:{','.join(map(str, x.shape))}" for name, x in feed.items()
        ),
        "calibration": " ".join(f"--calibrate {name}={name}.npy" for name in feed),
    }
    has_image = "x0" in feed and feed["x0"].ndim > 2
    names = [name for name in OTHER_ROUTES if has_image or name != "channels last"]
    return MAIN_ROUTES | {
        name: OTHER_ROUTES[name].substitute(placeholders) for name in random.sample(names, count)
    }
