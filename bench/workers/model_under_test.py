"""Adapts a source model's tensors to the interface of a converted model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import BenchError
from .session import Port
from .tensors import Array, Tensors, to_channels_last


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.removesuffix(":0").removeprefix("serving_default_"))


@dataclass(frozen=True)
class ModelUnderTest:
    """A converted model. A peer's result may change the interface in ways that netfold's may
    not."""

    model: str
    channels_last: Sequence[str] = ()
    any_names: bool = False  # ports may be renamed, or matched by position
    any_layout: bool = False  # ports may be channels-last or not, and float32 for float16

    def find_ports(self, ports: list[Port], names: list[str]) -> list[int]:
        """Returns the index in `ports` of each of the source model's `names`."""
        indices = []
        for position, name in enumerate(names):
            matches = [i for i, port in enumerate(ports) if port.has_name(name)]
            if not matches and self.any_names:
                matches = [
                    i
                    for i, port in enumerate(ports)
                    if normalize_name(port.name) == normalize_name(name)
                ]
                matches += [position] if len(ports) == len(names) else []
            if not matches:
                raise BenchError(f"{name} is not among {[port.name for port in ports]}")
            indices.append(matches[0])
        return indices

    def get_layouts(self, name: str, value: Array) -> list[Array]:
        """Returns the permitted layouts of the source tensor `value`, the most likely first."""
        if self.any_layout and value.ndim > 2:
            return [to_channels_last(value), value]
        return [to_channels_last(value) if name in self.channels_last else value]

    def build_feed(self, ports: list[Port], inputs: Tensors) -> Tensors:
        feed = {}
        for name, index in zip(inputs, self.find_ports(ports, list(inputs)), strict=True):
            port, layouts = ports[index], self.get_layouts(name, inputs[name])
            value = next(
                (layout for layout in layouts if port.accepts_shape(layout.shape)), layouts[0]
            )
            feed[port.name] = value.astype(port.dtype) if self.any_layout else value
        return feed
