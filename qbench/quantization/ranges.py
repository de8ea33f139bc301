"""Choosing the range of an activation from its histogram. A method knows nothing of operators."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qbench.calibration.histogram import Histogram
from qbench.quantization.operators import Bounds
from qbench.support.cache import Array


class RangeRequest(NamedTuple):
    """What a range is chosen for: the number of quantization levels, symmetry, and the percentile to keep."""

    levels: int
    symmetric: bool
    percentile: float


def _minmax(histogram: Histogram, _: RangeRequest) -> Bounds:
    return float(histogram.starts[0]), float(histogram.ends[-1])


def _percentile(histogram: Histogram, request: RangeRequest) -> Bounds:
    return histogram.quantile(1 - request.percentile / 100), histogram.quantile(request.percentile / 100)


def squared_error(histogram: Histogram, low: Array, high: Array, levels: int) -> Array:
    """Return the summed squared error of quantizing to each of many ranges, from running sums over the bins."""
    values, counts = histogram.centres, histogram.counts
    sums = [np.concatenate([[0], (counts * values**power).cumsum()]) for power in range(3)]

    def moments(start: Array | float, end: Array | float) -> list[Array]:
        first, last = np.searchsorted(values, start), np.searchsorted(values, end, side="right")
        return [total[last] - total[first] for total in sums]

    def distance_to(point: Array, count: Array, linear: Array, square: Array) -> Array:
        return np.asarray(np.maximum(square - 2 * point * linear + point**2 * count, 0))

    step = (high - low) / (levels - 1)
    below, above = moments(-np.inf, low - step / 2), moments(high + step / 2, np.inf)
    small = moments(-step / 2, step / 2)  # these round to zero, so their error is their own size
    rounded = sums[0][-1] - below[0] - above[0] - small[0]
    return np.asarray(distance_to(low, *below) + distance_to(high, *above) + small[2] + rounded * step**2 / 12)


def _mse(histogram: Histogram, request: RangeRequest) -> Bounds:
    minimum, maximum = _minmax(histogram, request)
    shares = np.geomspace(1, 1 / 64, 73)
    if request.symmetric:
        high = shares * max(-minimum, maximum)
        low = -high
    else:
        lows, highs = np.unique(shares * min(minimum, 0)), np.unique(shares * max(maximum, 0))
        low, high = (ends.reshape(-1) for ends in np.meshgrid(lows, highs))
    best = squared_error(histogram, low, high, request.levels).argmin()
    return float(low[best]), float(high[best])


def _entropy(histogram: Histogram, request: RangeRequest) -> Bounds:
    """Return the range whose quantized distribution has the least KL divergence from the clipped one."""
    minimum, maximum = _minmax(histogram, request)
    values = histogram.without_zeros()  # a Relu's spike at zero is exact in every range
    levels, fine = min(request.levels, 256), 8
    best, least = (minimum, maximum), np.inf
    for share in np.geomspace(1, 1 / 16, 49) if values.counts.size else ():
        bound = share * max(-minimum, maximum)
        low, high = (
            (-bound, bound) if request.symmetric else (max(min(minimum, 0), -bound), min(max(maximum, 0), bound))
        )
        edges = np.linspace(low, high, levels * fine + 1)
        clipped = values.clamped(low, high).rebinned(edges).reshape(levels, fine)
        inside = values.rebinned(edges).reshape(levels, fine)
        used = clipped > 0
        if inside.sum() < values.total / 2:
            break
        # Each level spreads its count evenly over those of its fine bins that hold anything.
        spread = (inside.sum(1) / np.maximum(used.sum(1), 1))[:, None] * used
        p, q = clipped[used] / clipped.sum(), np.maximum(spread[used] / spread.sum(), 1e-12)
        # Less what chance alone gives, which would otherwise favour ranges with few bins in use.
        divergence = float(p @ np.log(p / q)) - (used.sum() - used.any(1).sum()) / (2 * values.total)
        if divergence < least:
            best, least = (float(low), float(high)), divergence
    return best


METHODS: dict[str, Callable[[Histogram, RangeRequest], Bounds]] = {
    "minmax": _minmax,
    "percentile": _percentile,
    "mse": _mse,
    "entropy": _entropy,
}


def choose_range(histogram: Histogram, method: str, request: RangeRequest) -> Bounds:
    """Return the range that one of `METHODS` chooses for a histogram."""
    if not histogram.counts.size or histogram.starts[0] == histogram.ends[-1] == 0:
        return 0.0, 0.0
    low, high = METHODS[method](histogram, request)
    # In a sparse tensor a method may clip everything but the zeros.
    return (low, high) if low < 0 or high > 0 else _minmax(histogram, request)
