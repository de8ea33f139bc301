"""The task's metric as a check: its figures, its default limit, and whether a limit on it can stand for the others."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qbench.evaluation.limits import Limit, Status
from qbench.evaluation.scoring import Score, Scorer, Scores
from qbench.evaluation.verdict import CLEAR_MISS_FACTOR
from qbench.metrics.intervals import Interval, paired_shares
from qbench.metrics.tasks.base import Metric

# A sound metric may miss this much of an output's loss, since near ties and wrong answers change too. Past that,
# it should get worse by at least half of what is lost.
_UNSEEN_LOSS, _LOSS_PER_DROP = 0.35, 2
_MIN_MINORITY = 5  # fewer cases outside the commonest class are too few to measure a loss against


def metric_figures(
    feeds: Sequence[Score], metric: Metric, outputs: tuple[str, ...], is_exact: bool
) -> tuple[dict[str, Any], Limit | None]:
    """Return a comparison's fields for the metric, and its default limit on the `outputs` that it reads."""
    before = np.concatenate([score.float_metric for score in feeds])
    after = np.concatenate([score.metric for score in feeds])
    float_metric, value, change = metric.compare(before, after)
    if change.low == change.high == 0 and (metric.is_share or not is_exact):
        # No example's score moved, but some may yet, as when no prediction has flipped.
        unmoved = np.zeros(len(before))
        scale = 1 if metric.is_share else max(abs(float_metric), 1)
        change = Interval(*(scale * x for x in paired_shares(unmoved, unmoved)))
    drop = change.negated() if metric.higher_is_better else change
    with np.errstate(all="ignore"):
        warning, beats_chance = metric.warning(before), metric.beats_chance(before)
        bound = metric.tolerance(float_metric, before)
    is_labelled = math.isfinite(bound) and not metric.against_float
    # Rounding does not make a model clearly better, unless the labels are wrong.
    is_informative = (
        math.isfinite(float_metric) and beats_chance and not warning and not (is_labelled and drop.high < -bound)
    )
    figures = {"measure": metric.traits, "float_metric": float_metric, "metric": value, "change": change}
    figures |= {"warning": warning, "is_metric_informative": is_informative}
    if not math.isfinite(float_metric):
        return figures, None
    finding: Status = "met"
    if not drop.value <= bound and not warning:
        finding = "missed" if not drop.low <= 0 else "inconclusive" if drop.value > CLEAR_MISS_FACTOR * bound else "met"
    label = f"{metric.name} {'drop' if metric.higher_is_better else 'rise'} of {' and '.join(outputs[:3])}"
    return figures, Limit(label, drop, bound, " points" if metric.is_share else "", "metric", outputs, finding)


def _share_lost(scores: Scores, scorer: Scorer, name: str) -> float:
    """Return how much of an output is lost, without labels: 0 if it is intact, and about 1 if it has become constant.

    It is 0 where no simple figure says so, as for a list of boxes, whose order may change freely.
    """
    output, feeds = scorer.outputs[name], scores.feeds
    if name in feeds[0].divergences:
        rows = np.concatenate([score.divergences[name] for score in feeds])
        if not (output.predictions or (rows[:, 2] == 1).all()):
            return 0
        _, agreeing, changeable = rows.sum(0)
        changed = changeable - agreeing
        predicted = [score.predicted for score in feeds if score.predicted is not None]
        if name == next(iter(feeds[0].divergences)) and len(predicted) == len(feeds):
            changeable -= np.unique(np.concatenate(predicted)[:, 0], return_counts=True)[1].max()
        return float(changed / max(changeable, _MIN_MINORITY))
    sums, examples = scores.columns.get(name), sum(score.examples for score in feeds)
    if not output.columns or sums is None or sums[0].max() > examples:
        return 0
    return float(10 ** (-output.columns.variation(sums, 0).whole.value / 10))


def why_metric_is_not_enough(scores: Scores, scorer: Scorer, drop: Limit, float_metric: float) -> str:
    """Return a note on why a limit on the metric cannot show that its outputs are intact, or "" if it can."""
    metric, consequence = scorer.metric, "so a max_drop replaces none of the default checks."
    assert metric
    if not metric.reads and len(scorer.outputs) > 1:
        return f"The metric {metric.name} takes no output by name, {consequence}"
    if metric.against_float or scorer.task.kind == "detection":
        return ""
    relative_drop = max(drop.figure.value, 0) / abs(float_metric) if float_metric else 0
    for name in drop.outputs:
        if _share_lost(scores, scorer, name) > _UNSEEN_LOSS + _LOSS_PER_DROP * relative_drop:
            return f"The output {name} has changed far more than {metric.name} shows, {consequence} Check the labels."
    return ""
