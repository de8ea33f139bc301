"""Per-channel histograms, from which the histogram of an equalized tensor follows without another run."""

import threading
from typing import NamedTuple

import numpy as np

from qbench.calibration.affine import Affine
from qbench.calibration.histogram import BINS, Histogram
from qbench.calibration.summary import Channels, in_channels
from qbench.support.cache import Array

_BINS_PER_CHANNEL = 96
# Volatility is how far a channel's extremes in different examples lie apart, over their size. These are its usual
# values in a network's first and last layers, and in features so sparse that any channel may be the next to peak.
_DENSE_VOLATILITY, _SPARSE_VOLATILITY = (0.25, 0.6), (0.6, 0.75)
_RECORDS = 6  # how many examples' extremes are kept for each channel
_MAX_PARTS = 16  # that a batch is split into, to tell its examples apart


def _bin_widths(channels: Channels) -> Array:
    return np.asarray((channels.maximum.astype(float) - channels.minimum) / _BINS_PER_CHANNEL)


def _largest(*records: Array) -> Array:
    return np.sort(np.concatenate(records, axis=1), axis=1)[:, -_RECORDS:]


class ChannelCounts(NamedTuple):
    """Per-channel bin counts and most extreme values, as arrays that can be stored and merged."""

    counts: Array  # (channels, bins), in the narrowest type that holds them
    records: Array  # (2, examples, channels): negated minima, then maxima, each in ascending order

    def merged(self, other: "ChannelCounts") -> "ChannelCounts":
        return _narrowed(self.counts.astype(np.int64) + other.counts.astype(np.int64), self.records, other.records)


def _narrowed(counts: Array, *records: Array) -> ChannelCounts:
    return ChannelCounts(counts.astype(np.min_scalar_type(counts.max(initial=0))), _largest(*records))


class ChannelObserver:
    """Counts a tensor's values into per-channel bins. Samples may be added from several threads, in any order."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self._densities = (1 / np.maximum(_bin_widths(channels), 1e-30)).astype(np.float32)
        self._counts = np.zeros((len(channels.mean), _BINS_PER_CHANNEL), np.int64)
        self._records: Array = np.zeros((2, 0, len(channels.mean)), np.float32)
        self._lock = threading.Lock()

    def add(self, array: Array) -> None:
        from qbench.calibration import loops  # numba is slow to import

        if not array.size:
            return
        values = in_channels(array, self._channels.axis)
        parts = np.array_split(values, min(len(array), _MAX_PARTS))
        lows, highs = (np.tile(start, (len(parts), 1)) for start in (self._channels.maximum, self._channels.minimum))
        for part, low, high in zip(parts, lows, highs, strict=True):
            loops.scan_channels(part, low, high, np.zeros(len(low)))
        with self._lock:
            loops.count_by_channel(values, self._channels.minimum, self._densities, self._counts)
            self._records = np.concatenate([self._records, [-lows, highs]], axis=1)
            if self._records.shape[1] > 4 * _RECORDS:
                self._records = _largest(self._records)

    def result(self) -> ChannelCounts:
        return _narrowed(self._counts, self._records)


class ChannelHistograms:
    """A histogram for each channel of a tensor, with the gain that the next layers apply to that channel."""

    def __init__(self, channels: Channels, gains: Array, counted: ChannelCounts) -> None:
        self._channels, self.gains = channels, gains
        self._counts, self._records = counted

    def points(self) -> tuple[Array, Array]:
        """Return each channel's bin centres and counts, both shaped (channels, bins)."""
        places = np.arange(_BINS_PER_CHANNEL) + 0.5
        values = self._channels.minimum[:, None] + _bin_widths(self._channels)[:, None] * places
        return values.astype(np.float32), self._counts.astype(np.int64)

    def extremes(self) -> tuple[Array, Array]:
        """Estimate each channel's minimum and maximum on unseen samples, within the tensor's own range.

        The further apart a channel's most extreme values lie, the further the next may be. Where that holds across a
        tensor, as for features that few classes excite, even a channel that stayed quiet may peak.
        """
        ends = []
        for records, centre in zip(self._records, (-1, 1), strict=True):
            best, gap = records[-1], records[-1] - records[0]
            reach = np.maximum(best - centre * self._channels.mean, 1e-30)
            volatility = float(np.mean((gap / np.maximum(reach, gap))[gap > 0])) if gap.any() else 0
            typical, wide, widest = np.quantile(reach * self.gains, (0.5, 0.9, 1))
            unseen = volatility**2 * typical + np.interp(volatility, _DENSE_VOLATILITY, (0, 1)) ** 2 * wide
            unseen += np.interp(volatility, _SPARSE_VOLATILITY, (0, 1)) * widest
            ends.append(np.minimum(best + gap + unseen / self.gains, best.max()))
        return -ends[0], ends[1]

    def histogram(self, affine: Affine, low: float, high: float) -> Histogram:
        """Return the whole tensor's histogram, with its values clamped to `low`..`high` and then equalized."""
        values, counts = self.points()
        values = np.column_stack([values, *self.extremes()])
        counts = np.column_stack([counts, np.ones((len(counts), 2))])
        offsets = 0 if affine.offsets is None else affine.offsets[:, None]
        values = ((values.clip(low, high) - offsets) / affine.factors[:, None]).astype(np.float32)
        table = np.bincount(values.reshape(-1).view(np.uint32) >> 16, counts.reshape(-1), BINS)
        bins = np.flatnonzero(table > 0)
        return Histogram.from_bins(bins, table[bins], float(values.min()), float(values.max()))
