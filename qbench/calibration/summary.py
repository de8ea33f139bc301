"""The cheap statistics of one tensor, gathered a sample at a time."""

import math
import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qbench.calibration.histogram import BINS, SPARE_BINS, Histogram, count_non_finite
from qbench.support.cache import Array


class Channels(NamedTuple):
    axis: int  # 1 or -1
    minimum: Array
    maximum: Array
    mean: Array


@dataclass(frozen=True, eq=False)
class Summary:
    """All but `non_finite` and `shape` describes the finite values alone."""

    minimum: float
    maximum: float
    histogram: Histogram
    non_finite: int
    shape: tuple[int, ...]  # in the largest sample
    channels: Channels | None  # None if their number varies, as the tokens of attention scores do

    @property
    def is_empty(self) -> bool:
        return not self.histogram.counts.size


def in_channels(array: Array, axis: int) -> Array:
    """Shaped (outer, channels, inner). A vector counts as one channel."""
    if array.ndim < 2:
        return np.ascontiguousarray(array).reshape(1, 1, -1)
    return np.ascontiguousarray(array).reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)


class Tally:
    """Builds a summary. Samples may be added from several threads, in any order."""

    def __init__(self, channel_axis: int) -> None:
        self._axis = channel_axis
        self._table = np.zeros(BINS + SPARE_BINS, np.int64)  # only the pages that are touched take memory
        self._lock = threading.Lock()
        self._shape: tuple[int, ...] = (0,)
        self._rows = 0
        self._by_count: dict[int, tuple[Array, Array, Array]] = {}  # minima, maxima and sums

    def add(self, array: Array) -> None:
        from qbench.calibration import loops  # numba is slow to import

        if not array.size:
            return
        shape, values = array.shape, in_channels(array, self._axis)
        count = values.shape[1]
        with self._lock:
            if not loops.count_patterns(values.reshape(-1).view(np.uint32), self._table):
                values = values[np.isfinite(values)].reshape(1, 1, -1)
                count = 0  # kept apart, since the channels are lost
            if count not in self._by_count:
                extremes = np.full((2, max(count, 1)), np.finfo(np.float32).max, np.float32)
                self._by_count[count] = extremes[0], -extremes[1], np.zeros(max(count, 1))
            loops.scan_channels(values, *self._by_count[count])
            self._rows += values.shape[0] * values.shape[2]
            self._shape = max(self._shape, shape, key=lambda sizes: (math.prod(sizes), sizes))

    def summary(self) -> Summary:
        parts = list(self._by_count.values())
        low = min((float(lows.min()) for lows, _, _ in parts), default=0.0)
        high = max((float(highs.max()) for _, highs, _ in parts), default=0.0)
        if low > high:
            low = high = 0.0
        channels = None
        if len(parts) == 1 and 0 not in self._by_count and len(self._shape) > 1:
            # Rounding to float32 hides the order in which the samples were summed.
            channels = Channels(self._axis, *parts[0][:2], (parts[0][2] / self._rows).astype(np.float32))
        histogram = Histogram.from_table(self._table, low, high)
        return Summary(low, high, histogram, count_non_finite(self._table), self._shape, channels)
