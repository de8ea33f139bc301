"""The compiled loops of calibration, many times as fast as their numpy forms.

None may use fastmath. It lets the compiler reorder sums, and a freshly compiled loop need not order them as a
cached one does, so a recipe would not always give the same bytes.
"""

import numba
import numpy as np

from qbench.calibration.histogram import INFINITY, SIGN
from qbench.support.cache import Array

_U = np.uint64  # an index of this type needs no check for being negative


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _non_finite(table: Array) -> int:
    return int(table[INFINITY:SIGN].sum() + table[SIGN + INFINITY :].sum())


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _count_patterns(values: Array, table: Array) -> bool:
    """Count float32 values by their upper half, in a `PatternCounts` table. Return whether all are finite."""
    halves, counters, before = values.view(np.uint16), table.reshape(-1), _non_finite(table)
    for group in range(values.size // 4):
        at = _U(8 * group)
        a, b, c, d = halves[at + _U(1)], halves[at + _U(3)], halves[at + _U(5)], halves[at + _U(7)]
        counters[2 * a] += 1
        counters[2 * b + 1] += 1
        counters[2 * c] += 1
        counters[2 * d + 1] += 1
    for index in range(values.size // 4 * 4, values.size):
        table[halves[2 * index + 1], 0] += 1
    return bool(_non_finite(table) == before)


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _ordered(bits: np.int32) -> np.int32:
    """Map a float's bits to an integer that sorts as the float does. The mapping is its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _scan_columns(values: Array, least: Array, most: Array, sums: Array) -> None:
    """Update each column's extremes and sum, four rows at a time. The last row pads a short group, with no weight."""
    bits, last = values.view(np.int32), len(values) - 1
    for row in range(0, last + 1, 4):
        second, third, fourth = min(row + 1, last), min(row + 2, last), min(row + 3, last)
        for column in range(values.shape[1]):
            a, b = _ordered(bits[row, column]), _ordered(bits[second, column])
            c, d = _ordered(bits[third, column]), _ordered(bits[fourth, column])
            least[column], most[column] = min(least[column], a, b, c, d), max(most[column], a, b, c, d)
        # Quarters, since the sum of four values of an attention mask would overflow.
        p, q = np.float32(0.25), np.float32(0.25 * (second - row))
        r, s = np.float32(0.25 * (third - second)), np.float32(0.25 * (fourth - third))
        for column in range(values.shape[1]):
            sums[column] += 4.0 * (
                p * values[row, column]
                + q * values[second, column]
                + r * values[third, column]
                + s * values[fourth, column]
            )


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _scan_lines(values: Array, least: Array, most: Array, sums: Array) -> None:
    """Update each channel's extremes and sum, where a channel's values lie in contiguous lines.

    Each line is summed as integers, scaled to its peak, since those give one sum in any order and so vectorize.
    """
    bits = values.view(np.int32)
    for row in range(values.shape[0]):
        for channel in range(values.shape[1]):
            low, high = np.int32(0x7FFFFFFF), np.int32(-0x80000000)
            for position in range(values.shape[2]):
                key = _ordered(bits[row, channel, position])
                low, high = min(low, key), max(high, key)
            least[channel], most[channel] = min(least[channel], low), max(most[channel], high)
            # The power of two that brings the peak to just under 2**30.
            exponent = max(int(high) >> 23, int(~low) >> 23, 30)
            scale, total = np.int32((283 - exponent) << 23).view(np.float32), np.int64(0)
            for position in range(values.shape[2]):
                total += np.int32(values[row, channel, position] * scale)
            # With few digits, these add up exactly in nearly any order of the samples.
            sums[channel] += np.float64(np.float32(total)) / scale


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def scan_channels(values: Array, lows: Array, highs: Array, sums: Array) -> None:
    """Update each channel's minimum, maximum and sum from finite values shaped (outer, channels, inner).

    They are compared as integers, since the compiler does not vectorize the minimum of floats.
    """
    outer, channels, inner = values.shape
    least, most = lows.view(np.int32), highs.view(np.int32)
    for channel in range(channels):
        least[channel], most[channel] = _ordered(least[channel]), _ordered(most[channel])
    if inner == 1:
        _scan_columns(values.reshape(outer, channels), least, most, sums)
    else:
        _scan_lines(values, least, most, sums)
    for channel in range(channels):
        least[channel], most[channel] = _ordered(least[channel]), _ordered(most[channel])


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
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
def count_and_scan(values: Array, table: Array, lows: Array, highs: Array, sums: Array) -> bool:
    """Count values, and scan their channels if all are finite. Return whether they are.

    It is one call, since each one waits to get the GIL back.
    """
    is_finite: bool = _count_patterns(values.reshape(-1), table)
    if is_finite:
        scan_channels(values, lows, highs, sums)
    return is_finite
