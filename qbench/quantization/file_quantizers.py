"""The quantizers that a QDQ file came with. Its float model carries them as metadata."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from qbench.graph.graph import Graph
from qbench.graph.passes.normalize import QUANTIZERS_KEY
from qbench.quantization.qtensor import QParams
from qbench.support.cache import Array


@dataclass(frozen=True, eq=False)
class ConstantParameters:
    """A constant's scales and zero points: one of each, or one for each index along `axis`."""

    scale: Array
    zero_point: Array
    axis: int | None

    @property
    def qparams(self) -> QParams | None:
        """The parameters of an 8- or 16-bit constant that has a single scale, or None for any other."""
        dtype = self.zero_point.dtype
        is_single = self.axis is None and dtype.itemsize <= 2
        return QParams(self.scale.item(), self.zero_point.item(), dtype.name) if is_single else None


@dataclass(frozen=True, eq=False)
class FileQuantizers:
    """The quantization parameters of a QDQ file's activations and constants, by tensor name."""

    activations: Mapping[str, QParams] = field(default_factory=dict)
    constants: Mapping[str, ConstantParameters] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.activations or self.constants)

    def qparams(self, tensor: str) -> QParams | None:
        """Return a tensor's parameters, if the file quantizes it with a single scale."""
        return self.constants[tensor].qparams if tensor in self.constants else self.activations.get(tensor)

    def edited(self, ranges: Mapping[str, tuple[float, float]]) -> Mapping[str, tuple[float, float]]:
        """Return those of a recipe's ranges that the user set, without those that it took from the file."""
        own = {tensor: qparams.range for tensor, qparams in self.activations.items()}
        return {tensor: limits for tensor, limits in ranges.items() if limits != own.get(tensor)}

    def weight(self, tensor: str) -> ConstantParameters | None:
        """Return the parameters of a constant that the file has in 8 bits."""
        found = self.constants.get(tensor)
        return found if found and found.zero_point.itemsize == 1 else None

    def as_metadata(self) -> dict[str, str]:
        constants = {
            name: (own.scale.tolist(), own.zero_point.tolist(), own.zero_point.dtype.name, own.axis)
            for name, own in self.constants.items()
        }
        return {QUANTIZERS_KEY: json.dumps([self.activations, constants])}

    @classmethod
    def of(cls, graph: Graph) -> "FileQuantizers":
        """Read the quantizers from a graph's metadata. They are empty unless the graph came from a QDQ file."""
        activations, constants = json.loads(graph.metadata.get(QUANTIZERS_KEY, "[{}, {}]"))
        return cls(
            {name: QParams(*fields) for name, fields in activations.items()},
            {
                name: ConstantParameters(np.array(scale, np.float32), np.array(zero_point, dtype), axis)
                for name, (scale, zero_point, dtype, axis) in constants.items()
            },
        )
