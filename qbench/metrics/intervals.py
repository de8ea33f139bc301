"""95% confidence intervals. Each example is one independent draw, however many tokens or pixels it has."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qbench.support.cache import Array

Z = 1.959964
_MAX_NEEDED = 10**6  # examples; a larger estimate is no more than a guess


class Interval(NamedTuple):
    """A measured value with the ends of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def negated(self) -> "Interval":
        return Interval(0.0 - self.value, 0.0 - self.high, 0.0 - self.low)  # a plain minus would give -0

    def clipped(self, low: float, high: float) -> "Interval":
        return Interval(self.value, max(self.low, low), min(self.high, high))


def share(successes: float, count: int) -> Interval:
    """Return a share of successes with Wilson's interval, which stays wide even when every example succeeds."""
    value, pull = float(successes) / count, Z**2 / count
    centre = (value + pull / 2) / (1 + pull)
    half = math.sqrt(value * (1 - value) * pull + pull**2 / 4) / (1 + pull)
    return Interval(value, max(centre - half, 0), min(centre + half, 1))


def paired_shares(before: Array, after: Array) -> Interval:
    """Return the change in a share of successes, with Bonett and Price's interval, which never has zero width."""
    count = len(before)
    gained, lost = float((after > before).sum()), float((after < before).sum())
    centre = (gained - lost) / (count + 2)
    half = Z * math.sqrt(((gained + lost + 2) / (count + 2) - centre**2) / (count + 2))
    return Interval((gained - lost) / count, max(centre - half, -1), min(centre + half, 1))


def jackknife(rows: Array, statistic: Callable[[Array], Array]) -> Interval:
    """Return a statistic of the rows' sums with its jackknife interval. It must accept any leading axes."""
    count, sums = len(rows), rows.sum(0)
    with np.errstate(all="ignore"):
        value = float(statistic(sums))
        if not math.isfinite(value):
            return Interval(value, value, value)
        error = math.sqrt((count - 1) * np.var(statistic(sums - rows))) if count > 1 else math.inf
    half = _student(count - 1) * error if math.isfinite(error) else math.inf
    return Interval(value, value - half, value + half)


def skewed_mean(rows: Array) -> Interval:
    """Return the mean of rows of (sum, count), with an interval corrected for skew by Hall's (1992) method."""
    count = len(rows)
    plain = jackknife(rows, lambda total: total[..., 0] / total[..., 1])
    if not plain.low < plain.high or not math.isfinite(plain.high):
        return plain
    residuals = rows[:, 0] - plain.value * rows[:, 1]
    residuals /= np.abs(residuals).max() or 1
    skew = max(float((residuals**3).mean() / ((residuals**2).mean() ** 1.5 or 1)) / math.sqrt(count), 1e-6)
    point = _student(count - 1)
    error = (plain.high - plain.value) / point
    low, high = (plain.value - error * 3 / skew * (math.cbrt(1 + skew * (t - skew / 6)) - 1) for t in (point, -point))
    return Interval(plain.value, low, high)


def _student(freedom: int) -> float:
    """Return the 97.5% quantile of Student's t by its series in 1/n. Importing scipy.special would take 0.15 s."""
    if freedom <= 3:
        return (12.706, 4.303, 3.182)[freedom - 1]
    return Z + 2.3723 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3 + 1.59 / freedom**4


def examples_needed(interval: Interval, limit: float, count: int) -> int | None:
    """Estimate how many examples would bring the interval's top under `limit`, or None if no likely number would."""
    if not interval.value < limit or not math.isfinite(interval.high):
        return None
    ratio = (interval.high - interval.value) / (limit - interval.value)
    # With no failures seen, an interval shrinks with the count, not with its root.
    needed = math.ceil(count * min(ratio, _MAX_NEEDED) ** (2 if interval.value else 1))
    if needed > _MAX_NEEDED:
        return None
    unit = int(10 ** max(len(str(needed)) - 2, 0))
    return -(-needed // unit) * unit
