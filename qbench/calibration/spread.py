"""A histogram for each channel, from which that of any rescaling of the channels follows with no rerun."""

import threading

import numpy as np

from qbench.calibration.affine import Affine
from qbench.calibration.histogram import BINS, Histogram
from qbench.calibration.summary import Channels, in_channels
from qbench.support.cache import Array

_BINS_PER_CHANNEL = 96
_REACH = 2.5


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
        """Each channel's values and their counts, shaped (channels, bins)."""
        places = np.arange(_BINS_PER_CHANNEL) + 0.5
        return (self._channels.minimum[:, None] + self._steps[:, None] * places).astype(np.float32), self._counts

    def extremes(self) -> tuple[Array, Array]:
        """Where each channel's values are likely to end: the fewer were seen, the further past those."""
        _, low, high, mean = self._channels
        seen = self._counts.sum(1) - self._counts.max(1)  # a Relu's zeros say nothing of its tail
        reach = _REACH / np.log(seen + 3)
        return np.maximum(low - reach * (mean - low), low.min()), np.minimum(high + reach * (high - mean), high.max())

    def histogram(self, affine: Affine, low: float, high: float) -> Histogram:
        """Of the values clamped to `low`..`high`, and then put through the affine."""
        values, counts = self.points()
        values = np.column_stack([values, *self.extremes()])
        counts = np.column_stack([counts, np.ones((len(counts), 2))])
        offsets = 0 if affine.offsets is None else affine.offsets[:, None]
        values = ((values.clip(low, high) - offsets) / affine.factors[:, None]).astype(np.float32)
        table = np.bincount(values.reshape(-1).view(np.uint32) >> 16, counts.reshape(-1), BINS)
        return Histogram.from_table(table, float(values.min()), float(values.max()))
