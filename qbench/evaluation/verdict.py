"""Whether figures are within their limits, and how sure that is."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from qbench.evaluation.formatting import limit_text
from qbench.evaluation.limits import Limit
from qbench.metrics.intervals import examples_needed

CLEAR_MISS_FACTOR = 4  # times a limit; a sample or two give an interval that would excuse anything
_MAX_NAMED = 3
_HEADLINES = ("size", "metric", "kl")  # the figures that a comparison shows at its top


class Verdict(NamedTuple):
    """The outcome of checking a model's figures against its budget.

    `inconclusive` means that the figures are within the budget, but do not prove it. `text` names the output and the
    figure that decided, and `checks` holds all the checks, the worst first.
    """

    status: Literal["met", "missed", "inconclusive", "unmeasured"]
    text: str
    share_of_limit: float  # the worst figure as a share of its limit
    is_clear_miss: bool = False  # by more than sampling error
    checks: tuple[Limit, ...] = ()

    @property
    def missed(self) -> bool:
        return self.status == "missed"


UNMEASURED = Verdict("unmeasured", "accuracy not measured", 0)


def _named(limits: Sequence[Limit]) -> str:
    """Describe the first few limits in words. Of an output's several SQNRs, only the first is named."""
    distinct = {(limit.outputs, limit.unit == " dB" or limit.check): limit for limit in reversed(limits)}
    named = [limit_text(limit) for limit in limits if limit in distinct.values()]
    others = len(named) - _MAX_NAMED
    return "; ".join([*named[:_MAX_NAMED], *[f"and {others} more"] * (others > 0)])


def judge(limits: Sequence[Limit], examples: int, caveat: str = "") -> Verdict:
    """Return the verdict on a set of limits that were measured on `examples` examples.

    A `caveat` is a reason why figures within their limits prove nothing, and makes a pass inconclusive.
    """
    if not limits:
        return UNMEASURED
    # An output of one column has one figure under two bounds.
    checks = tuple({limit.label: limit for limit in sorted(limits, key=lambda limit: limit.severity)}.values())
    checks = tuple(sorted(checks, key=lambda limit: -limit.severity))
    share = checks[0].severity
    if missed := [limit for limit in checks if limit.status == "missed"]:
        is_close = missed[0].severity < CLEAR_MISS_FACTOR and all(limit.share_of_limit.low <= 1 for limit in missed)
        outcome = "missed, within sampling error" if is_close else "missed"
        missed.sort(key=lambda limit: limit.check not in _HEADLINES)
        return Verdict("missed", f"{outcome}: {_named(missed)}", share, not is_close, checks)
    unsure = [limit for limit in checks if limit.status == "inconclusive"]
    # The user's own limits are named beside the one that came nearest to failing.
    nearest = [limit for limit in checks if limit.is_given or limit is checks[0]]
    nearest = list({limit.check: limit for limit in reversed(nearest)}.values())[::-1]
    figures = _named(unsure or nearest)
    if caveat:
        return Verdict("inconclusive", f"inconclusive, since {caveat}: {figures}", share, False, checks)
    if unsure:
        counts = [examples_needed(limit.share_of_limit, 1, examples) for limit in unsure]
        needed = f"about {max(filter(None, counts)):,}" if all(counts) else "more"
        return Verdict("inconclusive", f"inconclusive, {needed} samples needed: {figures}", share, False, checks)
    count = f"; all {len(checks)} checks pass" if len(checks) > len(nearest) else ""
    return Verdict("met", f"met: {figures}{count}", share, False, checks)
