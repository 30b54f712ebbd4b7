"""FUNCTION FILE...: the onnx and ONNX Runtime equivalents of netfold's other commands and options.

Each function imports only what it needs, because import time is measured.
"""

import json
import sys
from pathlib import Path
from typing import Any


def run_model(source: str, data: str) -> Any:
    import numpy as np
    import onnxruntime

    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: np.load(data)})


def compare_models(first: str, second: str, data: str) -> None:
    import numpy as np

    for expected, actual in zip(run_model(first, data), run_model(second, data), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def convert_to_f16(source: str, result: str) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), result)


def quantize_weights(source: str, result: str) -> None:
    from onnxruntime.quantization import quantize_dynamic

    from .onnxruntime_offline import optimize_model

    # `quantize_dynamic` skips weights that are not initializers, so fold constants first.
    optimize_model(source, "prepared.onnx")
    quantize_dynamic("prepared.onnx", result, per_channel=True)


def split_model(source: str, plan: str) -> None:
    """Extracts the partitions that netfold's `plan` lists."""
    import onnx

    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(onnx.load(source)))
    for partition in json.loads(Path(plan).read_text())["partitions"]:
        names = ([tensor["name"] for tensor in partition[side]] for side in ("inputs", "outputs"))
        onnx.save(extractor.extract_model(*names), partition["file"])


def write_text(source: str, result: str) -> None:
    import onnx

    Path(result).write_text(onnx.printer.to_text(onnx.load(source)))


def parse_text(source: str, result: str) -> None:
    import onnx

    onnx.save(onnx.parser.parse_model(Path(source).read_text()), result)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
