"""The interface common to the runtimes. Each runtime is imported only when a model needs it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from .tensors import Array, Tensors


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str = ""
    shape: tuple[int | None, ...] | None = None  # None if dynamic
    alias: str = ""  # its key in a TFLite signature

    def has_name(self, name: str) -> bool:
        """In TensorFlow, `x` is short for `x:0`."""
        return name.removesuffix(":0") in (self.name.removesuffix(":0"), self.alias)

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(self.shape) == len(shape) and all(
            declared in (None, dim) for declared, dim in pairs
        )


class Session(Protocol):
    inputs: list[Port]
    outputs: list[Port]

    def run(self, feed: Tensors) -> list[Array]:
        """Returns the outputs in order, for inputs keyed by port name."""

    def count_delegated_partitions(self) -> int | None:
        """After a run, returns the number of delegated partitions, or None without a delegate."""


def open_session(
    model: str,
    optimized: bool = False,
    inputs: list[str] | None = None,
    outputs: list[str] | None = None,
) -> Session:
    """`optimized` applies to ONNX Runtime; `inputs` and `outputs` select a GraphDef's subgraph."""
    path = Path(model)
    if path.suffix == ".onnx":
        from .session_onnx import OnnxSession

        return OnnxSession(model, optimized)
    if path.suffix == ".tflite":
        from .session_litert import LiteRtSession

        return LiteRtSession(model)
    from .session_tensorflow import GraphSession, SavedModelSession

    return SavedModelSession(model) if path.is_dir() else GraphSession(path, inputs, outputs)
