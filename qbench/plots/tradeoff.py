"""The chart of accuracy against size or latency, for the recipes that were tried."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from qbench.evaluation.comparison import Comparison
from qbench.plots.chart import Chart, HoverTargets, Ink, Scale, Series, axis
from qbench.recipe.recipe import Recipe
from qbench.support.cache import Array
from qbench.support.errors import QbenchError
from qbench.tuning.trials import Trial

Cost = Literal["size", "latency"]


class Accuracy(NamedTuple):
    """A measure of accuracy for the vertical axis: how to read it from a comparison, and how to draw it."""

    label: str
    read: Callable[[Comparison], float | None]
    higher_is_better: bool = True
    factor: float = 1
    scale: Scale = "linear"
    is_steady: bool = False  # whether a few samples give about the figure that all would


def accuracies(comparison: Comparison) -> dict[str, Accuracy]:
    """Return the measures of accuracy that a comparison has, by name, with the least noisy first."""
    known = {
        "KL": Accuracy("KL (nats), lower is better", lambda c: c.kl, False, scale="log", is_steady=True),
        "SQNR": Accuracy("SQNR (dB)", lambda c: c.sqnr_db, is_steady=True),
        "agreement": Accuracy("agreement (%)", lambda c: c.agreement, factor=100),
    }
    if metric := comparison.measure:
        label, factor = (f"{metric.name} (%)", 100) if metric.is_share else (metric.name, 1)
        known[metric.name] = Accuracy(label, lambda c: c.metric, metric.higher_is_better, factor)
    return {name: accuracy for name, accuracy in known.items() if accuracy.read(comparison) is not None}


def index_of(recipe: Recipe, tried: Sequence[Trial]) -> int | None:
    """Return the position of a recipe among those tried, or None."""
    return next((index for index, trial in enumerate(tried) if trial.recipe == recipe), None)


def _cost(trial: Trial, cost: Cost) -> float:
    if cost == "size":
        return trial.comparison.size_bytes / 1e6
    # A share of float's time stays comparable between timings taken minutes apart; milliseconds do not.
    return 100 / trial.latency.speedup if trial.latency else math.nan


def _float_score(tried: Sequence[Trial], figure: str | None) -> float:
    """Return the float model's score on all the samples if the figure is the task's metric, or else NaN."""
    finals = (trial.comparison for trial in tried if trial.comparison.is_final)
    return next((c.float_metric for c in finals if c.metric_name == figure and c.float_metric is not None), math.nan)


def tradeoff(
    tried: Sequence[Trial], cost: Cost = "size", figure: str | None = None, current: int | None = None
) -> Chart:
    """Return a chart of each tried recipe's accuracy against its cost, with the Pareto front.

    `figure` is a name from `accuracies`, and `current` the index of the recipe to mark. A recipe that was scored on
    only some of the samples is never on the front, and is drawn only for KL and SQNR, which need few samples.
    """
    known = accuracies(tried[0].comparison) if tried else {}
    if not known:
        raise QbenchError("No recipe has been scored yet. Open the model with data, and compare or tune it.")
    if cost not in ("size", "latency") or (figure and figure not in known):
        raise QbenchError(f"The chart shows {' or '.join(known)} against size or latency.")
    accuracy = known[figure or next(iter(known))]
    x = np.array([_cost(trial, cost) for trial in tried])
    y = accuracy.factor * np.array([accuracy.read(trial.comparison) for trial in tried], float)
    is_final = np.array([trial.comparison.is_final for trial in tried])
    y[~is_final & (not accuracy.is_steady)] = math.nan
    baseline = _float_score(tried, figure) * accuracy.factor
    y_axis = axis(accuracy.label, y, baseline, scale=accuracy.scale, margin=0.1)
    x_axis = axis("file size (MB)" if cost == "size" else "latency (% of float)", x, margin=0.08)
    shown = y.clip(y_axis.low, y_axis.high)  # an exact recipe goes on the edge

    loss = -shown if accuracy.higher_is_better else shown
    order = np.array([i for i in np.lexsort((loss, x)) if is_final[i] and np.isfinite(x[i] + loss[i])], int)
    best = order[loss[order] < np.minimum.accumulate(np.append(np.inf, loss[order]))[:-1]]
    searched = np.array([trial.by_search for trial in tried])
    series = [Series("line", "best so far", "grey", x[best], shown[best])] if len(best) > 1 else []
    if math.isfinite(baseline):
        series.append(Series("line", "float model", "red", np.array([x_axis.low, x_axis.high]), np.full(2, baseline)))
    groups: list[tuple[str, Ink, Array]] = [
        ("your edits", "blue", is_final & ~searched),
        ("auto-tune", "orange", is_final & searched),
        ("partly scored", "grey", ~is_final & accuracy.is_steady),
    ]
    series += [
        Series("dots", label, ink, x[members], shown[members]) for label, ink, members in groups if members.any()
    ]
    if current is not None:
        series.append(Series("rings", "current", "red", x[[current]], shown[[current]]))
    unit = "MB" if cost == "size" else "% of float's time"
    tips = [
        f"{i + 1}. {trial.label}\n{y[i]:.3g} at {x[i]:.3g} {unit}, on {trial.comparison.samples} samples"
        for i, trial in enumerate(tried)
    ]
    meaning = (
        "Each point is a recipe that was measured. Of those that were scored on all the samples, "
        "the grey line joins the ones that no other beats on both axes."
    )
    return Chart("Recipes tried", meaning, x_axis, y_axis, series, HoverTargets(range(len(tried)), tips, x, shown))
