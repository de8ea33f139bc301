"""The parts of a chart, as plain data, so that matplotlib and the browser draw the same thing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from qbench.support.cache import Array

Ink = Literal["blue", "orange", "red", "grey"]
Scale = Literal["linear", "log", "asinh"]

# Ticks are not left to matplotlib.ticker, whose import would add 60 to 100 ms to the workbench's first view.
_TICKS = 5
_TRANSFORMS: dict[Scale, tuple[Callable[[float], float], Callable[[float], float]]] = {
    "linear": (float, float),
    "log": (math.log, math.exp),
    "asinh": (math.asinh, math.sinh),
}


@dataclass(frozen=True, eq=False)
class Series:
    """A set of points that are drawn in one style. A point that is not finite is left out.

    The kind "steps" is a filled histogram whose `x` holds the bin edges, and "outline" is the same without the fill.
    "spans" draws a bar from `y` to `top` at each `x`, "limits" a vertical line at each `x`, and "rings" circles points.
    """

    kind: Literal["steps", "outline", "line", "dots", "cloud", "rings", "spans", "limits"]
    label: str
    ink: Ink
    x: Array
    y: Array | None = None
    top: Array | None = None


@dataclass(frozen=True)
class Axis:
    """An axis with its range, its scale, and the position and text of each tick."""

    label: str
    low: float
    high: float
    scale: Scale
    ticks: Sequence[tuple[float, str]]


@dataclass(frozen=True, eq=False)
class HoverTargets:
    """The points of a chart that have a tooltip, and the key that a click on each sends.

    Without `y`, each target is a whole column.
    """

    keys: Sequence[str | int]
    tips: Sequence[str]
    x: Array
    y: Array | None = None


@dataclass(frozen=True, eq=False)
class Chart:
    """A chart, ready to draw. `meaning` is a sentence or two that explain how to read it."""

    title: str
    meaning: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    hover: HoverTargets | None = None


def axis(label: str, *series: ArrayLike, scale: Scale = "linear", margin: float = 0.04) -> Axis:
    """Return an axis that spans every finite value of the series, plus a margin."""
    values = np.concatenate([np.ravel(np.asarray(part, float)) for part in series])
    values = values[np.isfinite(values) & ((values > 0) | (scale != "log"))]
    forward, back = _TRANSFORMS[scale]
    low, high = (forward(values.min()), forward(values.max())) if values.size else (0.0, 1.0)
    pad = (high - low) * margin if high - low > 1e-9 * abs(high) else abs(high) / 10 or 0.5
    low, high = back(low - pad), back(high + pad)
    return Axis(label, low, high, scale, _labelled(_ticks(low, high, scale)))


def index_axis(label: str, count: int) -> Axis:
    """Return an axis for the indices from 0 to `count` - 1, with whole numbers as its ticks."""
    ticks = [tick for tick in _round_steps(0, max(count - 1, 1)) if tick.is_integer() and tick < count]
    return Axis(label, -0.5, max(count, 1) - 0.5, "linear", [(tick, f"{tick:,.0f}") for tick in ticks])


def _round_steps(low: float, high: float) -> list[float]:
    """Return evenly spaced ticks whose step is 1, 2 or 5 times a power of ten."""
    least = (high - low) / (_TICKS + 1)
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _decades(low: float, high: float) -> list[float]:
    """Return the powers of ten in a range, thinned out if there are many."""
    if high < low:
        return []
    powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
    return [10.0**power for power in powers[:: len(powers) // (_TICKS + 1) + 1]]


def _ticks(low: float, high: float, scale: Scale) -> list[float]:
    if scale == "log" and high > 100 * low:
        return _decades(low, high)
    if scale == "log" and high > 5 * low:
        marks = (decade * factor for decade in _decades(low / 10, high) for factor in (1, 2, 5))
        return [mark for mark in marks if low <= mark <= high]
    if scale == "asinh" and max(-low, high) > 10:
        return [*(-tick for tick in _decades(1, -low)[::-1]), 0, *_decades(1, high)]
    return _round_steps(low, high)


def _labelled(ticks: Sequence[float]) -> list[tuple[float, str]]:
    def text(value: float) -> str:
        digits, _, power = f"{value:.4e}".partition("e")
        is_plain = not value or -3 <= int(power) <= 3
        return (f"{value:.5g}" if is_plain else f"{float(digits):g}e{int(power)}").replace("-", "−")

    return [(tick, text(tick)) for tick in ticks]
