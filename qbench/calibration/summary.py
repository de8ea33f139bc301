"""The cheap statistics of one tensor, gathered a sample at a time."""

import math
import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qbench.calibration.histogram import Histogram, PatternCounts, added, is_finite_pattern
from qbench.support.cache import Array


class Channels(NamedTuple):
    """The minimum, maximum and mean of each channel of a tensor."""

    axis: int  # 1 or -1
    minimum: Array
    maximum: Array
    mean: Array


@dataclass(frozen=True, eq=False)
class Summary:
    """One tensor's calibration statistics. All but `non_finite` and `shape` describe its finite values alone."""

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
    """Return an array as a read-only one shaped (outer, channels, inner). A vector counts as one channel."""
    outer, channels = (math.prod(array.shape[:axis]), array.shape[axis]) if array.ndim > 1 else (1, 1)
    values = np.ascontiguousarray(array).reshape(outer, channels, -1)
    values.flags.writeable = False  # numba would compile a second version for writable arrays
    return values


class Totals(NamedTuple):
    """What a summary is made from, as arrays that can be stored, and merged with those of other samples."""

    bins: Array
    counts: Array
    extremes: Array  # the wrong way round while no finite value has been seen
    shape: Array
    rows: Array  # the number of values in each channel
    # These three are empty if the number of channels varies, or if not all values are finite.
    lows: Array
    highs: Array
    sums: Array

    def merged(self, other: "Totals") -> "Totals":
        if not self.bins.size or not other.bins.size:
            return self if self.bins.size else other
        bins, counts = added((self.bins, self.counts), (other.bins, other.counts))
        extremes = np.array([min(self.extremes[0], other.extremes[0]), max(self.extremes[1], other.extremes[1])])
        shape = np.array(_larger(tuple(self.shape), tuple(other.shape)), np.int64)
        channels = _NO_CHANNELS
        if len(self.lows) == len(other.lows):
            channels = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs), self.sums + other.sums
        return Totals(bins, counts, extremes, shape, np.asarray(self.rows + other.rows), *channels)

    def summary(self, channel_axis: int) -> Summary:
        low, high = self.extremes.tolist() if self.extremes[0] <= self.extremes[1] else (0.0, 0.0)
        channels = None
        if self.lows.size and len(self.shape) > 1:
            # Rounding to float32 hides the order in which the samples were summed.
            channels = Channels(channel_axis, self.lows, self.highs, (self.sums / self.rows).astype(np.float32))
        histogram = Histogram.from_bins(self.bins, self.counts, low, high)
        non_finite = int(self.counts[~is_finite_pattern(self.bins)].sum())
        return Summary(low, high, histogram, non_finite, tuple(self.shape.tolist()), channels)


_NO_CHANNELS: tuple[Array, Array, Array] = np.zeros(0, np.float32), np.zeros(0, np.float32), np.zeros(0)


def _larger(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    return max(shapes, key=lambda sizes: (math.prod(sizes), sizes))


class Observer:
    """Gathers one tensor's histogram and channel extremes. Samples may be added from any thread, in any order."""

    def __init__(self, channel_axis: int) -> None:
        self._axis = channel_axis
        self._counts = PatternCounts()
        self._lock = threading.Lock()
        self._shape: tuple[int, ...] = (0,)
        self._rows = 0
        self._by_count: dict[int, tuple[Array, Array, Array]] = {}  # minima, maxima and sums

    def _channels(self, count: int) -> tuple[Array, Array, Array]:
        if count not in self._by_count:
            extremes = np.full((2, max(count, 1)), np.finfo(np.float32).max, np.float32)
            self._by_count[count] = extremes[0], -extremes[1], np.zeros(max(count, 1))
        return self._by_count[count]

    def add(self, array: Array) -> None:
        from qbench.calibration import loops  # numba is slow to import

        if not array.size:
            return
        shape, values = array.shape, in_channels(array, self._axis)
        with self._lock:
            table = self._counts.table_for(values.size)
            if not loops.count_and_scan(values, table, *self._channels(values.shape[1])):
                values = in_channels(values[np.isfinite(values)], self._axis)
                loops.scan_channels(values, *self._channels(0))  # kept apart, since the channels are lost
            self._rows += values.shape[0] * values.shape[2]
            if shape != self._shape:
                self._shape = _larger(self._shape, shape)

    def result(self) -> Totals:
        parts = list(self._by_count.values())
        low = min((float(lows.min()) for lows, _, _ in parts), default=math.inf)
        high = max((float(highs.max()) for _, highs, _ in parts), default=-math.inf)
        channels = parts[0] if len(parts) == 1 and 0 not in self._by_count else _NO_CHANNELS
        shape, rows = np.array(self._shape, np.int64), np.array(self._rows)
        return Totals(*self._counts.result(), np.array([low, high]), shape, rows, *channels)
