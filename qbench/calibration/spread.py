"""A histogram for each channel, from which that of any rescaling of the channels follows with no rerun."""

import threading

import numpy as np

from qbench.calibration.affine import Affine
from qbench.calibration.histogram import BINS, Histogram
from qbench.calibration.summary import Channels, in_channels
from qbench.support.cache import Array

_BINS_PER_CHANNEL = 96


class Spread:
    """Samples may be added from several threads, in any order."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self._steps = (channels.maximum.astype(float) - channels.minimum) / _BINS_PER_CHANNEL
        self._densities = (1 / np.maximum(self._steps, 1e-30)).astype(np.float32)
        self._counts = np.zeros((len(self._steps), _BINS_PER_CHANNEL), np.int64)
        self._lock = threading.Lock()

    def add(self, array: Array) -> None:
        from qbench.calibration import loops  # numba is slow to import

        if array.size:
            with self._lock:
                values = in_channels(array, self._channels.axis)
                loops.count_by_channel(values, self._channels.minimum, self._densities, self._counts)

    def points(self) -> tuple[Array, Array]:
        """Each channel's values and their counts, shaped (channels, bins). The outer bins sit at the extremes."""
        places = np.arange(_BINS_PER_CHANNEL) + 0.5
        places[[0, -1]] = 0, _BINS_PER_CHANNEL
        return (self._channels.minimum[:, None] + self._steps[:, None] * places).astype(
            np.float32
        ), self._counts

    def histogram(self, affine: Affine, low: float, high: float) -> Histogram:
        """Of the values clamped to `low`..`high`, and then put through the affine."""
        values, counts = self.points()
        offsets = 0 if affine.offsets is None else affine.offsets[:, None]
        values = ((values.clip(low, high) - offsets) / affine.factors[:, None]).astype(np.float32)
        table = np.bincount(values.reshape(-1).view(np.uint32) >> 16, counts.reshape(-1), BINS)
        return Histogram.from_table(table, float(values.min()), float(values.max()))
