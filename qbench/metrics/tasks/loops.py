"""Compiled loops for logits over a large vocabulary. They read each row from memory once.

They assume finite values. Any other value makes the sums of squares not finite, which the caller checks.
"""

import math

import numba
import numpy as np

from qbench.support.cache import Array

_BLOCK = 2048  # float32 sums stay accurate over this many values
_F = np.float32


@numba.njit(nogil=True, cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def _exp(x: np.float32) -> np.float32:
    """Return exp(x) for x <= 0, to 2 parts in 10 million.

    Unlike `math.exp`, it compiles to vector instructions, which makes the loops here about four times as fast.
    """
    power = (x if x > _F(-80) else _F(-80)) * _F(math.log2(math.e))
    whole = np.floor(power + _F(0.5))
    r = (power - whole) * _F(math.log(2))
    tail = _F(1 / 6) + r * (_F(1 / 24) + r * (_F(1 / 120) + r * _F(1 / 720)))
    series = _F(1) + r * (_F(1) + r * (_F(0.5) + r * tail))
    return _F(series * np.int32((np.int32(whole) + 127) << 23).view(np.float32))


@numba.njit(nogil=True, cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def _argmax(row: Array) -> int:
    """Return the index of the maximum. It finds the best block first, since tracking an index does not vectorize."""
    best, best_start = row[0], 0
    for start in range(0, len(row), _BLOCK):
        block, high = row[start : start + _BLOCK], best
        for index in range(len(block)):
            high = block[index] if block[index] > high else high
        if high > best:
            best, best_start = high, start
    while best_start < len(row) - 1 and row[best_start] != best:
        best_start += 1
    return best_start


@numba.njit(nogil=True, cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def compare_rows(before: Array, after: Array, results: Array) -> None:
    """For each pair of rows, write KL, the two best classes, and the sums of squares of signal and error."""
    for row in range(len(before)):
        best, other_best = _argmax(before[row]), _argmax(after[row])
        peak, other_peak = before[row, best], after[row, other_best]
        sums = results[row]
        sums[:] = 0
        for start in range(0, before.shape[1], _BLOCK):
            ps, qs = before[row, start : start + _BLOCK], after[row, start : start + _BLOCK]
            gap = total = other_total = signal = noise = _F(0)
            for index in range(len(ps)):
                p, q = ps[index], qs[index]
                weight = _exp(p - peak)
                gap += weight * ((p - peak) - (q - other_peak))
                total += weight
                other_total += _exp(q - other_peak)
                signal += p * p
                noise += (p - q) * (p - q)
            for column, value in enumerate((gap, total, other_total, signal, noise)):
                sums[column] += value
        sums[0] = sums[0] / sums[1] + math.log(sums[2] / sums[1])
        sums[1], sums[2] = best, other_best


@numba.njit(nogil=True, cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def total_rows(logits: Array, results: Array) -> None:
    """For each row, write the log of the sum of its exponentials, and its sum of squares."""
    for row in range(len(logits)):
        peak, total, signal = logits[row, _argmax(logits[row])], 0.0, 0.0
        for start in range(0, logits.shape[1], _BLOCK):
            block, block_total, block_signal = logits[row, start : start + _BLOCK], _F(0), _F(0)
            for index in range(len(block)):
                block_total += _exp(block[index] - peak)
                block_signal += block[index] * block[index]
            total, signal = total + float(block_total), signal + float(block_signal)
        results[row, 0], results[row, 1] = peak + math.log(total), signal
