"""Accuracy against cost, for the recipes that were tried."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from qbench.analysis.comparison import Comparison
from qbench.plots.chart import Chart, Layer, Scale, Spots, axis
from qbench.quantization.recipe import Recipe
from qbench.session.tried import Tried
from qbench.support.errors import QbenchError

Cost = Literal["size", "latency"]


class Accuracy(NamedTuple):
    label: str
    read: Callable[[Comparison], float | None]
    higher_is_better: bool = True
    factor: float = 1
    scale: Scale = "linear"


def accuracies(comparison: Comparison) -> dict[str, Accuracy]:
    """The figures that a model and its data have, the steadiest first."""
    known = {
        "KL": Accuracy("KL (nats), lower is better", lambda c: c.kl, False, scale="log"),
        "SQNR": Accuracy("SQNR (dB)", lambda c: c.sqnr_db),
        "agreement": Accuracy("agreement (%)", lambda c: c.agreement, factor=100),
    }
    if metric := comparison.measure:
        label, factor = (f"{metric.name} (%)", 100) if metric.is_share else (metric.name, 1)
        known[metric.name] = Accuracy(label, lambda c: c.metric, metric.higher_is_better, factor)
    return {name: accuracy for name, accuracy in known.items() if accuracy.read(comparison) is not None}


def index_of(recipe: Recipe, tried: Sequence[Tried]) -> int | None:
    return next((index for index, trial in enumerate(tried) if trial.recipe == recipe), None)


def _cost(trial: Tried, cost: Cost) -> float:
    if cost == "size":
        return trial.comparison.size_bytes / 1e6
    # A share of float's time stays comparable between timings taken minutes apart; milliseconds do not.
    return 100 / trial.latency.speedup if trial.latency else math.nan


def tradeoff(
    tried: Sequence[Tried], cost: Cost = "size", figure: str | None = None, current: int | None = None
) -> Chart:
    """`figure` is one of `accuracies`, and `current` the index of the recipe to mark."""
    known = accuracies(tried[0].comparison) if tried else {}
    if not known:
        raise QbenchError("No recipe has been scored yet. Open the model with data, and compare or tune it.")
    if cost not in ("size", "latency") or (figure and figure not in known):
        raise QbenchError(f"The chart shows {' or '.join(known)} against size or latency.")
    accuracy = known[figure or next(iter(known))]
    x = np.array([_cost(trial, cost) for trial in tried])
    y = accuracy.factor * np.array([accuracy.read(trial.comparison) for trial in tried], float)
    y_axis = axis(accuracy.label, y, scale=accuracy.scale, margin=0.1)
    x_axis = axis("file size (MB)" if cost == "size" else "latency (% of float)", x, margin=0.08)
    shown = y.clip(y_axis.low, y_axis.high)  # an exact recipe goes on the edge

    loss = -shown if accuracy.higher_is_better else shown
    order = np.array([i for i in np.lexsort((loss, x)) if np.isfinite(x[i] + loss[i])], int)
    best = order[loss[order] < np.minimum.accumulate(np.append(np.inf, loss[order]))[:-1]]
    searched = np.array([trial.by_search for trial in tried])
    layers = [Layer("line", "best so far", "grey", x[best], shown[best])] if len(best) > 1 else []
    if not searched.all():
        layers.append(Layer("dots", "your edits", "blue", x[~searched], shown[~searched]))
    if searched.any():
        layers.append(Layer("dots", "auto-tune", "orange", x[searched], shown[searched]))
    if current is not None:
        layers.append(Layer("rings", "current", "red", x[[current]], shown[[current]]))
    unit = "MB" if cost == "size" else "% of float's time"
    tips = [
        f"{i + 1}. {trial.label}\n{y[i]:.3g} at {x[i]:.3g} {unit}, on {trial.comparison.samples} samples"
        for i, trial in enumerate(tried)
    ]
    meaning = "Each point is a recipe that was measured. The line joins those that no other beats on both axes."
    return Chart("Recipes tried", meaning, x_axis, y_axis, layers, Spots(range(len(tried)), tips, x, shown))
