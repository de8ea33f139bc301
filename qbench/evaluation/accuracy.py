"""Turning the scores of single feeds into a comparison's figures, each with its interval and default limit."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from qbench.evaluation import limits
from qbench.evaluation.limits import Limit, Status
from qbench.evaluation.metric_checks import metric_figures, why_metric_is_not_enough
from qbench.evaluation.scoring import Scorer, Scores, decibels
from qbench.metrics.intervals import Interval, jackknife, share, skewed_mean
from qbench.metrics.tasks import mean
from qbench.support.cache import Array

# A class has surely been damaged if chance would do as much to one of the classes once in 20 times. It may have
# been, if chance would do so once in 10 times.
_SURE_P_VALUE, _SUSPECT_P_VALUE = 0.05, 0.1


def _sqnr(powers: Array) -> Interval:
    """Return the SQNR in decibels, from each feed's signal and noise power.

    The interval is computed on noise over signal. In decibels, it would be endless if one feed held all the noise.
    """
    if not powers[:, 1].any():
        return Interval(math.inf, math.inf, math.inf)
    ratio = skewed_mean(powers[:, ::-1])
    return Interval(*(float(decibels(1, x)) for x in (ratio.value, ratio.high, ratio.low)))


def _agreement(rows: Array) -> Interval:
    """Return the share of equal predictions, from each example's row of KL, equal choices and all choices."""
    is_single = bool((rows[:, 2] == 1).all())
    agreement = share(rows[:, 1].sum(), len(rows)) if is_single else jackknife(rows[:, 1:], mean)
    if agreement.low == agreement.high:
        agreement = share(agreement.value * len(rows), len(rows))
    return agreement.clipped(0, 1)


def _totalled_limits(scores: Scores, scorer: Scorer, sqnrs: Mapping[str, Interval]) -> Iterator[Limit]:
    """Yield the limits on single columns and classes, whose scores are kept only as totals."""
    for name, sums in scores.columns.items():
        output = scorer.outputs[name]
        assert output.columns
        plain = sqnrs[name]
        whole, worst, index = output.columns.variation(sums, plain.value - plain.low if plain.low < plain.value else 0)
        bounds = limits.DEFAULT_MIN_VARIATION_DB
        if output.is_distribution or not output.columns.has_own_units:
            bounds = limits.DEFAULT_MIN_VECTOR_VARIATION_DB
        if output.is_distribution and output.predictions and output.predictions.axis is None:
            bounds = bounds[1], bounds[1]  # a mask is one class's column
        yield Limit(f"centred SQNR of {name}", whole, bounds[0], " dB", "variation", (name,))
        yield Limit(f"centred SQNR of {name}{index}", worst, bounds[1], " dB", "column", (name,))
    bound = limits.DEFAULT_MAX_CLASS_CHANGED
    for (name, noun), counts in scores.classes().items():
        if (found := counts.worst(bound)) and found.p_value < _SUSPECT_P_VALUE:
            finding: Status = "missed" if found.p_value < _SURE_P_VALUE else "inconclusive"
            figure = Interval(found.changed, found.changed if finding == "missed" else 0, 1)
            yield Limit(
                f"changed cases of {noun} {found.label} in {name}", figure, bound, "%", "class", (name,), finding
            )


def accuracy(scores: Scores, scorer: Scorer, ignored: Collection[str] = (), is_final: bool = True) -> dict[str, Any]:
    """Return the fields of a comparison that come from its samples. The `ignored` outputs get no limits.

    A warning about the float model's score waits until `is_final`, since the first samples of a sorted set may all be
    hard.
    """
    feeds, outputs = scores.feeds, scorer.outputs
    powers = np.stack([score.power for score in feeds])
    sqnrs = {part: _sqnr(powers[:, index]) for index, part in enumerate(scorer.parts)}
    divergences = {name: np.concatenate([score.divergences[name] for score in feeds]) for name in feeds[0].divergences}
    divergences = {name: rows for name, rows in divergences.items() if rows[:, 2].any()}
    agreements = {name: _agreement(rows) for name, rows in divergences.items()}
    kls = {
        name: skewed_mean(rows[:, ::2]).clipped(0, np.inf)
        for name, rows in divergences.items()
        if outputs[name].predictions
    }
    is_exact = bool(sqnrs) and not powers[..., 1].any()

    measured = [Limit(f"KL of {name}", kl, limits.DEFAULT_MAX_KL, "", "kl", (name,)) for name, kl in kls.items()]
    for part, name in scorer.parts.items():
        bound = -math.inf if outputs[name].is_distribution else limits.DEFAULT_MIN_SQNR_DB
        measured.append(Limit(f"SQNR of {part}", sqnrs[part], bound, " dB", "sqnr", (name,)))
    for name, agreement in agreements.items():
        if outputs[name].is_decision:
            changed = Interval(*(1 + x for x in agreement.negated()))
            changed = Interval(0, 0, 0) if is_exact and not changed.value else changed
            label = f"changed decisions of {name}"
            measured.append(Limit(label, changed, limits.DEFAULT_MAX_CHANGED, "%", "decisions", (name,)))
    for name in dict.fromkeys(name for score in feeds for name in score.reshaped):
        changed = share(sum(name in score.reshaped for score in feeds), len(feeds))
        measured.append(Limit(f"changed shapes of {name}", changed, limits.DEFAULT_MAX_CHANGED, "%", "shape", (name,)))
    measured += _totalled_limits(scores, scorer, sqnrs)

    predictions = scorer.task.predictions
    judged = [name for name in scorer.float_outputs if name not in ignored]
    guessed = bool(predictions and not predictions.is_certain)
    found: dict[str, Any] = {
        "scores": tuple(feeds),
        "task": scorer.task.kind,
        "outputs": sqnrs,
        "sqnr_interval": min((sqnrs[name] for name in judged), default=None),
        "kl_interval": next(iter(kls.values()), None),
        "agreement_interval": next(iter(agreements.values()), None),
        "judged_by_kl": (predictions.output,) if predictions and not guessed else (),
        # Of a model's only float output, a limit on KL says that it holds class scores.
        "guessed_scores": (predictions.output,) if predictions and guessed and len(judged) > 1 else (),
        "ignored": tuple(name for name in outputs if name in ignored),
    }
    notes = [f"Task: {scorer.task.describe()}"]
    if scorer.metric:
        read = tuple(name for name in scorer.metric_outputs if name not in ignored)
        figures, limit = metric_figures(feeds, scorer.metric, read, is_exact)
        found |= figures if is_final and read else figures | {"warning": ""}
        if limit and read:
            measured.append(limit)
            if note := why_metric_is_not_enough(scores, scorer, limit, figures["float_metric"]):
                found["is_metric_enough"] = False
                notes.append(note)
        if skipped := sum(score.skipped_labels for score in feeds):
            notes.append(f"{scorer.metric.name} skips {skipped:,} of the labels, which are {scorer.metric.skips}.")
    if found["ignored"]:
        notes.append(f"Left out of the verdict: {', '.join(found['ignored'])}.")
    found["measured"] = tuple(limit for limit in measured if not set(limit.outputs) <= set(ignored))
    return found | {"notes": tuple(filter(None, [found.get("warning"), *notes]))}
