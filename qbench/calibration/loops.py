"""The compiled loops of calibration, about five times as fast as their numpy forms."""

import numba
import numpy as np

from qbench.support.cache import Array

_EXPONENT = 0x7F80


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def count_patterns(halves: Array, table: Array) -> bool:
    """Count float32 values, given as pairs of uint16, by their upper half. Return whether all are finite."""
    worst = 0
    for index in range(halves.size // 2):
        pattern = halves[2 * index + 1]
        table[pattern] += 1
        worst = max(worst, pattern & _EXPONENT)
    return worst != _EXPONENT


@numba.njit(nogil=True, cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def scan_channels(values: Array, lows: Array, highs: Array, sums: Array) -> None:
    """Update each channel's minimum, maximum and sum from finite values shaped (outer, channels, inner)."""
    outer, channels, inner = values.shape
    if inner == 1:
        rows = values.reshape(outer, channels)
        for row in range(outer):
            for channel in range(channels):
                value = rows[row, channel]
                lows[channel] = value if value < lows[channel] else lows[channel]
                highs[channel] = value if value > highs[channel] else highs[channel]
                sums[channel] += value
        return
    for row in range(outer):
        for channel in range(channels):
            low, high, total = lows[channel], highs[channel], np.float32(0)
            for position in range(inner):
                value = values[row, channel, position]
                low = value if value < low else low
                high = value if value > high else high
                total += value
            lows[channel], highs[channel] = low, high
            sums[channel] += total


@numba.njit(nogil=True, cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def count_by_channel(values: Array, starts: Array, densities: Array, table: Array) -> None:
    """Count finite values shaped (outer, channels, inner) into each channel's own evenly spaced bins."""
    outer, channels, inner = values.shape
    last = table.shape[1] - 1
    for row in range(outer):
        for channel in range(channels):
            start, density, counts = starts[channel], densities[channel], table[channel]
            for position in range(inner):
                counts[min(max(int((values[row, channel, position] - start) * density), 0), last)] += 1
