"""Histograms binned on the top 16 bits of the float32 pattern.

They need no range up front, merge by addition, and count NaN and infinity apart. A bin is 0.4 to 0.8% of
its value wide.
"""

from typing import NamedTuple

import numpy as np

from qbench.support.cache import Array

BINS = 1 << 16
INFINITY, SIGN = 0x7F80, 0x8000
MAX_COUNT = 2**32 - 1


class Histogram(NamedTuple):
    """A tensor's histogram, as its non-empty bins in ascending order."""

    starts: Array
    ends: Array
    counts: Array

    @classmethod
    def from_bins(cls, bins: Array, counts: Array, minimum: float, maximum: float) -> "Histogram":
        """Build a histogram from sorted 16-bit patterns, their counts, and the exact extremes of the finite values."""
        is_finite = is_finite_pattern(bins)
        negative, positive = (np.flatnonzero(is_finite & side) for side in (bins >= SIGN, bins < SIGN))
        order = np.concatenate([negative[::-1], positive])
        bins = bins[order].astype(np.uint32)
        inner, outer = ((bins << 16 | fill).view(np.float32).astype(float) for fill in (0, 0xFFFF))
        outer[inner == 0] = 0
        starts, ends = (pick(inner, outer).clip(minimum, maximum) for pick in (np.minimum, np.maximum))
        return cls(starts, ends, counts[order].astype(float))

    @property
    def centres(self) -> Array:
        return np.asarray((self.starts + self.ends) / 2)

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    def quantile(self, share: float) -> float:
        cumulative = self.counts.cumsum()
        index = min(int(np.searchsorted(cumulative, share * cumulative[-1])), len(cumulative) - 1)
        above = (cumulative[index] - share * cumulative[-1]) / self.counts[index]
        return float(self.ends[index] - above * (self.ends[index] - self.starts[index]))

    def share_outside(self, low: float, high: float) -> float:
        centres = self.centres
        return float(self.counts[(centres < low) | (centres > high)].sum()) / max(self.total, 1)

    def rebinned(self, edges: Array) -> Array:
        """Return the counts between evenly spaced edges, spreading each bin over its width. The rest is left out."""
        cumulative = self.counts.cumsum()
        points = np.column_stack([self.starts, self.ends]).reshape(-1)
        heights = np.column_stack([cumulative - self.counts, cumulative]).reshape(-1)
        # Nudged outwards, so that a spike exactly on the first or last edge is counted.
        nudge = (edges[-1] - edges[0]) * 1e-9
        edges = np.concatenate([edges[:1] - nudge, edges[1:-1], edges[-1:] + nudge])
        return np.asarray(np.diff(np.interp(edges, points, heights, left=0)))

    def without_zeros(self) -> "Histogram":
        keep = (self.starts != 0) | (self.ends != 0)
        return Histogram(self.starts[keep], self.ends[keep], self.counts[keep])

    def clamped(self, low: float, high: float) -> "Histogram":
        return Histogram(self.starts.clip(low, high), self.ends.clip(low, high), self.counts)


def is_finite_pattern(bins: Array) -> Array:
    return np.asarray(bins & INFINITY != INFINITY)


def added(*parts: tuple[Array, Array]) -> tuple[Array, Array]:
    """Merge several pairs of bit patterns and their counts into one pair."""
    bins, places = np.unique(np.concatenate([bins for bins, _ in parts]), return_inverse=True)
    counts = np.zeros(len(bins), np.int64)
    np.add.at(counts, places, np.concatenate([counts for _, counts in parts]))
    return bins, counts


class PatternCounts:
    """Counters for the top 16 bits of float32 values.

    Each pattern has two counters that take turns, since adding to one again and again stalls the CPU. They are narrow,
    to stay in its cache, and are emptied before they can overflow.
    """

    def __init__(self) -> None:
        self._table = np.zeros((BINS, 2), np.uint32)  # only the pages that are touched take memory
        self._counted = 0
        self._earlier: tuple[Array, Array] | None = None

    def table_for(self, count: int) -> Array:
        """Return the counters, emptied first if `count` more values could overflow them."""
        if self._counted + count > MAX_COUNT:
            self._earlier, self._counted = self.result(), 0
            self._table[:] = 0
        self._counted += count
        return self._table

    def result(self) -> tuple[Array, Array]:
        """Return the patterns that were seen, and their counts."""
        bins = np.flatnonzero(self._table.view(np.uint64) > 0).astype(np.uint16)
        recent = bins, self._table[bins, 0].astype(np.int64) + self._table[bins, 1]
        return added(self._earlier, recent) if self._earlier else recent
