"""IN OUT SAMPLES: ONNX Runtime's static quantizer, per channel, after its basic optimizer."""

import sys
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from .onnxruntime_offline import optimize_model

PER_CHANNEL_OPSET = 13


class CalibrationReader:
    def __init__(self, name: str, path: str) -> None:
        self.feeds = ({name: sample} for sample in np.load(path))

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)


if __name__ == "__main__":
    source, result, samples = sys.argv[1:]
    model = onnx.load(source)
    if any(not entry.domain and entry.version < PER_CHANNEL_OPSET for entry in model.opset_import):
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    onnx.save(model, "source.onnx")
    optimize_model("source.onnx", "prepared.onnx")
    reader = CalibrationReader(model.graph.input[0].name, samples)
    quantization.quantize_static("prepared.onnx", result, reader, per_channel=True)
