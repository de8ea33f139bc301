"""Whether a comparison is within a budget, and how sure that is."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, NamedTuple

from qbench.analysis.intervals import Interval, examples_needed
from qbench.analysis.wording import three_digits
from qbench.quantization.recipe import Budget
from qbench.support.errors import QbenchError

if TYPE_CHECKING:
    from qbench.analysis.comparison import Comparison

DEFAULT_MAX_KL = 0.03
DEFAULT_MIN_SQNR_DB = 20.0  # an error of a tenth of the signal; for an embedding, a cosine of 0.995
DEFAULT_MAX_CHANGED = 0.02  # of the decisions, for a model with no float output
_BEYOND_DOUBT = 4  # times a limit; a sample or two give an interval that would excuse anything


class Limit(NamedTuple):
    """A figure that must be at most `bound`, or at least, if it is in decibels."""

    label: str
    figure: Interval
    bound: float
    unit: Literal["", " dB", " MB", " points"] = ""

    @property
    def load(self) -> Interval:
        """The figure as a share of what is allowed, so that 1 is the limit."""
        if self.unit == " dB":
            value, high, low = (10 ** min((self.bound - x) / 10, 99) for x in self.figure)
            return Interval(value, low, high)
        if not self.bound:
            return Interval(*(1 + x for x in self.figure))
        return Interval(*(x / self.bound for x in self.figure))

    def __str__(self) -> str:
        if self.figure.value == math.inf and self.unit == " dB":
            return f"{self.label} exact"
        factor, relation = 100 if self.unit == " points" else 1, "least" if self.unit == " dB" else "most"
        value = three_digits(self.figure.value * factor)
        return f"{self.label} {value}{self.unit} (at {relation} {self.bound * factor:g})"


class Verdict(NamedTuple):
    """`inconclusive` means that the figures are within the budget, but an interval is not."""

    status: Literal["met", "missed", "inconclusive", "unmeasured"]
    text: str
    load: float  # the worst figure as a share of its limit
    is_clear_miss: bool = False  # by more than sampling error

    @property
    def missed(self) -> bool:
        return self.status == "missed"


UNMEASURED = Verdict("unmeasured", "accuracy not measured", 0)


def _sqnr_limits(comparison: Comparison, bound: float, skipped: tuple[str, ...] = ()) -> list[Limit]:
    outputs = {name: figure for name, figure in comparison.outputs.items() if name not in skipped}
    if not outputs:
        return []
    worst = min(outputs, key=lambda name: outputs[name])
    return [Limit(f"SQNR of {worst}" if len(comparison.outputs) > 1 else "SQNR", outputs[worst], bound, " dB")]


def default_limits(comparison: Comparison) -> list[Limit]:
    """KL for predictions; SQNR for the worst other output or slice; agreement if there is nothing else."""
    limits = [Limit("KL", comparison.kl_interval, DEFAULT_MAX_KL)] if comparison.kl_interval else []
    limits += _sqnr_limits(comparison, DEFAULT_MIN_SQNR_DB, comparison.judged_by_kl)
    if not limits and (agreement := comparison.agreement_interval):
        changed = Interval(*(1 + x for x in agreement.negated()))
        limits.append(Limit("changed decisions", changed, DEFAULT_MAX_CHANGED, " points"))
    return limits


def check_budget(budget: Budget, has_metric: bool, has_predictions: bool, has_floats: bool) -> None:
    if budget.max_drop is not None and not has_metric:
        raise QbenchError("max_drop needs labelled samples or a metric. Add labels, or use max_kl or min_sqnr_db.")
    if budget.max_kl is not None and not has_predictions:
        raise QbenchError("max_kl needs an output with class scores, and this model shows none. Use min_sqnr_db.")
    if budget.min_sqnr_db is not None and not has_floats:
        raise QbenchError("min_sqnr_db needs a float output, and this model has none. Use max_drop.")


def accuracy_limits(comparison: Comparison, budget: Budget | None) -> list[Limit]:
    """The budget's. One that says nothing of accuracy does not waive it, and gets the default."""
    if budget is None or not budget.limits_accuracy or not comparison.samples:
        return default_limits(comparison)
    check_budget(budget, bool(comparison.drop), bool(comparison.kl_interval), bool(comparison.outputs))
    limits = []
    if budget.max_drop is not None and comparison.drop and comparison.measure:
        unit: Literal["", " points"] = " points" if comparison.measure.is_share else ""
        limits.append(Limit(f"{comparison.metric_name} drop", comparison.drop, budget.max_drop, unit))
    if budget.max_kl is not None and comparison.kl_interval:
        limits.append(Limit("KL", comparison.kl_interval, budget.max_kl))
    return limits + (_sqnr_limits(comparison, budget.min_sqnr_db) if budget.min_sqnr_db is not None else [])


def limits_of(comparison: Comparison, budget: Budget | None) -> list[Limit]:
    size = Interval(*[comparison.size_bytes / 1e6] * 3)
    limits = [Limit("size", size, budget.max_size_mb, " MB")] if budget and budget.max_size_mb else []
    return limits + accuracy_limits(comparison, budget)


def judge(limits: list[Limit], examples: int, held_out: bool = True) -> Verdict:
    if not limits:
        return UNMEASURED
    load = max(math.inf if math.isnan(limit.load.value) else limit.load.value for limit in limits)
    if missed := [limit for limit in limits if not limit.load.value <= 1]:
        is_close = load < _BEYOND_DOUBT and all(limit.load.low <= 1 for limit in missed)
        outcome = "missed, within sampling error" if is_close else "missed"
        return Verdict("missed", f"{outcome}: {'; '.join(map(str, missed))}", load, not is_close)
    figures = "; ".join(map(str, limits))
    if unsure := [limit for limit in limits if limit.load.high > 1]:
        counts = [examples_needed(limit.load, 1, examples) for limit in unsure]
        needed = f"about {max(filter(None, counts)):,}" if all(counts) else "more"
        return Verdict("inconclusive", f"inconclusive, {needed} samples needed: {figures}", load)
    if not held_out:
        return Verdict("inconclusive", f"inconclusive, since these samples also calibrated: {figures}", load)
    return Verdict("met", f"met: {figures}", load)
