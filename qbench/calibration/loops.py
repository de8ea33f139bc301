"""The compiled loops of calibration, many times as fast as their numpy forms."""

import numba
import numpy as np

from qbench.calibration.histogram import BINS, INFINITY, SIGN, SPARE_BINS
from qbench.support.cache import Array

_BLOCK, _GLANCE = 256, 16  # the first few values of a block say whether it is rich in zeros


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _non_finite(table: Array) -> int:
    return int(table[INFINITY:SIGN].sum() + table[SIGN + INFINITY : BINS].sum())


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def count_patterns(words: Array, table: Array) -> bool:
    """Count float32 values, given as uint32, by their upper half. Return whether all are finite.

    Adding to one bin again and again stalls the CPU, and after a Relu most values are zero. So zeros take
    turns among the table's spare bins.
    """
    bins, halves, before = np.empty(_BLOCK, np.uint32), words.view(np.uint16), _non_finite(table)
    for start in range(0, words.size, _BLOCK):
        block, zeros = words[start : start + _BLOCK], 0
        for index in range(min(block.size, _GLANCE)):
            zeros += block[index] == 0
        if not zeros:
            upper = halves[2 * start : 2 * (start + _BLOCK)]
            for index in range(block.size):
                table[upper[2 * index + 1]] += 1
            continue
        for index in range(block.size):
            pattern = np.uint32(block[index] >> 16)
            bins[index] = pattern if pattern else np.uint32(BINS + (index & (SPARE_BINS - 1)))
        for index in range(block.size):
            table[bins[index]] += 1
    for spare in range(BINS, BINS + SPARE_BINS):
        table[0] += table[spare]
        table[spare] = 0
    return bool(_non_finite(table) == before)


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _ordered(bits: np.int32) -> np.int32:
    """From a float's bits to an integer that sorts as the float does, and back."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@numba.njit(nogil=True, cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def scan_channels(values: Array, lows: Array, highs: Array, sums: Array) -> None:
    """Update each channel's minimum, maximum and sum from finite values shaped (outer, channels, inner).

    They are compared as integers, since the compiler does not vectorize the minimum of floats.
    """
    outer, channels, inner = values.shape
    bits, least, most = values.view(np.int32), lows.view(np.int32), highs.view(np.int32)
    for channel in range(channels):
        least[channel], most[channel] = _ordered(least[channel]), _ordered(most[channel])
    for row in range(outer):
        if inner == 1:
            line, keys = values[row].reshape(channels), bits[row].reshape(channels)
            for channel in range(channels):
                key = _ordered(keys[channel])
                least[channel], most[channel] = min(least[channel], key), max(most[channel], key)
                sums[channel] += line[channel]
            continue
        for channel in range(channels):
            line, keys = values[row, channel], bits[row, channel]
            low, high, total = least[channel], most[channel], np.float32(0)
            for position in range(inner):
                key = _ordered(keys[position])
                low, high = min(low, key), max(high, key)
                total += line[position]
            least[channel], most[channel] = low, high
            sums[channel] += total
    for channel in range(channels):
        least[channel], most[channel] = _ordered(least[channel]), _ordered(most[channel])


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


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def tally(values: Array, table: Array, lows: Array, highs: Array, sums: Array) -> bool:
    """Count values, and scan their channels if all are finite. Return whether they are.

    It is one call, since each one waits to get the GIL back.
    """
    is_finite: bool = count_patterns(values.reshape(-1).view(np.uint32), table)
    if is_finite:
        scan_channels(values, lows, highs, sums)
    return is_finite
