"""A scale and shift for each channel of a tensor."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qbench.calibration.summary import Channels
from qbench.support.cache import Array, digest


@dataclass(frozen=True, eq=False)
class Affine:
    """The per-channel transform that equalizes a tensor: it is quantized as (x − offsets) / factors.

    The layers on either side make up for it.
    """

    trailing: int  # how many axes follow the channels
    factors: Array
    offsets: Array | None = None

    @cached_property
    def key(self) -> str:
        return digest(self.trailing, self.factors, self.offsets)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Affine) and self.key == other.key

    def along(self, vector: Array) -> Array:
        """Shape one value per channel so that it broadcasts over the tensor."""
        return vector.reshape(-1, *[1] * self.trailing).astype(np.float32)

    def apply(self, x: Array) -> Array:
        shifted = x if self.offsets is None else x - self.along(self.offsets)
        return np.asarray(shifted / self.along(self.factors))

    def undo(self, x: Array) -> Array:
        scaled = x * self.along(self.factors)
        return np.asarray(scaled if self.offsets is None else scaled + self.along(self.offsets))

    def of_channels(self, channels: Channels) -> Channels:
        """Return the channels' extremes and means as they are after this transform."""
        low, high, mean = replace(self, trailing=0).apply(np.stack(channels[1:]))
        return Channels(channels.axis, np.minimum(low, high), np.maximum(low, high), mean)
