"""The checks that a quantized model's outputs must pass, by default and under a user's budget."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from qbench.metrics.intervals import Interval
from qbench.recipe.recipe import Budget

DEFAULT_MAX_KL = 0.03
DEFAULT_MIN_SQNR_DB = 20.0  # an error of a tenth of the signal; for an embedding, a cosine of 0.995
# Against the variation, for a whole output and for its worst column. Class probabilities, and long vectors, are
# mostly entries that no decision rests on: a ResNet-50 that keeps its accuracy can have 15 dB and 12 dB.
DEFAULT_MIN_VARIATION_DB = 20.0, 14.0
DEFAULT_MIN_VECTOR_VARIATION_DB = 12.0, 9.0
DEFAULT_MAX_CHANGED = 0.02  # of an output's decisions, or of its shapes
DEFAULT_MAX_CLASS_CHANGED = 0.1  # of one class's cases

Check = Literal["size", "metric", "kl", "sqnr", "variation", "column", "decisions", "class", "shape"]
Status = Literal["met", "inconclusive", "missed"]


class Limit(NamedTuple):
    """One check: a figure that must be at most `bound` or, if it is in decibels, at least `bound`."""

    label: str
    figure: Interval
    bound: float
    unit: Literal["", " dB", " MB", " points", "%"] = ""
    check: Check = "metric"
    outputs: tuple[str, ...] = ()  # that the figure measures
    # A few hundred samples cannot prove that a metric or a rare class is intact. Such a check looks for proof of
    # damage instead, and this is what it found.
    finding: Status | None = None
    is_given: bool = False  # by the user's budget

    @property
    def share_of_limit(self) -> Interval:
        """The figure as a share of what is allowed, so that 1 is the limit."""
        if self.unit == " dB":
            value, high, low = (10 ** min((self.bound - x) / 10, 99) for x in self.figure)
            return Interval(value, low, high)
        if not self.bound:
            return Interval(*(1 + x for x in self.figure))
        return Interval(*(x / self.bound for x in self.figure))

    @property
    def status(self) -> Status:
        """The `finding` of a statistical test if there is one, or else where the figure's interval lies."""
        share = self.share_of_limit
        return self.finding or ("missed" if not share.value <= 1 else "inconclusive" if share.high > 1 else "met")

    @property
    def severity(self) -> float:
        """The share of the limit by which checks are ranked. It is 0 for a test that found no proof of damage."""
        share = self.share_of_limit.value
        return 0 if self.finding == "met" else math.inf if math.isnan(share) else share


def within_budget(
    measured: Sequence[Limit], budget: Budget | None, guessed_scores: Sequence[str] = (), trusts_metric: bool = True
) -> list[Limit]:
    """Return the limits on accuracy that apply, from every figure that was `measured`, with its default bound.

    A limit of the budget's replaces the default ones for the outputs that it measures. A KL of `guessed_scores`,
    and a metric that is not trusted, do not show that an output is intact, so they replace nothing.
    """
    budget = budget or Budget()
    bounds = {"metric": budget.max_drop, "kl": budget.max_kl, "sqnr": budget.min_sqnr_db}
    given = [
        limit._replace(bound=bound, finding=None, is_given=True)
        for limit in measured
        if (bound := bounds.get(limit.check)) is not None
    ]
    # By how many decibels the budget is looser than the default, for each output whose default limits it replaces.
    slacks: dict[str, float] = {}
    for limit in given:
        if limit.check == "sqnr":
            slack = max(DEFAULT_MIN_SQNR_DB - limit.bound, 0)
        elif limit.check == "kl" and limit.outputs[0] not in guessed_scores:
            # KL grows with the power of the error, and a little faster in the worst column.
            slack = 0 if limit.bound <= DEFAULT_MAX_KL else 10 * math.log10(limit.bound / DEFAULT_MAX_KL) + 3
        elif limit.check == "metric" and trusts_metric:
            slack = math.inf
        else:
            continue
        slacks |= {name: max(slack, slacks.get(name, 0)) for name in limit.outputs}

    kept = []
    for limit in measured:
        slack = max(slacks.get(name, 0) for name in limit.outputs)
        # Asking for less error must not let through what a mean KL or a pooled SQNR hides.
        stays = not slack and limit.check in ("class", "decisions")
        if limit.check == "column":
            kept.append(limit._replace(bound=limit.bound - slack))
        elif bounds.get(limit.check) is None and (stays or not slacks.keys() >= set(limit.outputs)):
            kept.append(limit)
    return given + [limit for limit in kept if math.isfinite(limit.bound)]
