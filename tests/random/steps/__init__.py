"""The steps that extend a random graph. Importing a module registers its steps."""

from ..generator import STEPS
from . import (
    arithmetic,
    blocks,
    cells,
    control,
    edge_cases,
    layers,
    magnitudes,
    movement,
    only_onnx,
    only_tensorflow,
    patterns,
    quantized,
    selection,
)

__all__ = [
    "STEPS",
    "arithmetic",
    "blocks",
    "cells",
    "control",
    "edge_cases",
    "layers",
    "magnitudes",
    "movement",
    "only_onnx",
    "only_tensorflow",
    "patterns",
    "quantized",
    "selection",
]
