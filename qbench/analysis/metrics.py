"""Measures of how well a model does its task. Each streams: a few numbers per example are all it keeps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qbench.analysis.task import Outputs, Predictions, Task, token_mask
from qbench.data.store import Sample
from qbench.support.cache import Array
from qbench.support.errors import QbenchError, suggestion

MetricChoice = str | Callable[[Any, Any], Any] | None


def mean(sums: Array) -> Array:
    return np.asarray(sums[..., 0] / sums[..., 1])


@dataclass(frozen=True)
class Metric:
    name: str
    measure: Callable[[Outputs, Sample], Array]  # a row of numbers for each example
    total: Callable[[Array], Array] = mean  # from the sum of those rows
    higher_is_better: bool = True
    is_share: bool = False  # from 0 to 1, and shown in percent


def _needs_predictions(name: str, task: Task) -> Predictions:
    if not task.predictions:
        raise QbenchError(
            f"The metric {name!r} needs an output with class scores, and this model shows none."
        )
    return task.predictions


def _labels(sample: Sample, shape: tuple[int, ...], classes: int | None) -> Array:
    labels = sample.label
    if (
        labels is not None
        and classes
        and labels.shape[-1:] == (classes,)
        and labels.size == np.prod(shape) * classes
    ):
        labels = labels.argmax(-1)  # one-hot
    if labels is None or labels.size != np.prod(shape) or labels.dtype.kind not in "iubf":
        found = "none" if labels is None else f"{labels.dtype} labels shaped {labels.shape}"
        raise QbenchError(
            f"Accuracy needs one class number for each of {shape} predictions, but a sample has {found}."
        )
    if classes and (labels.max(initial=0) >= classes or (labels != np.rint(labels)).any()):
        raise QbenchError(
            f"A sample is labelled {labels.max()}, but the model's classes are numbered 0 to {classes - 1}. "
            "Check that the labels are this model's class numbers."
        )
    return labels.reshape(shape).astype(int)


def _counted(values: Array, valid: Array) -> Array:
    return np.column_stack([np.where(valid, values, 0).sum(1), valid.sum(1)]).astype(float)


def _top(k: int, task: Task) -> Metric:
    if k == 1 and (output := task.decisions):

        def decided(outputs: Outputs, sample: Sample) -> Array:
            decisions = np.atleast_1d(outputs[output])
            decisions = decisions.reshape(len(decisions), -1)
            labels = _labels(sample, decisions.shape, None)
            return _counted(decisions == labels, labels >= 0)

        return Metric("top-1", decided, is_share=True)
    predictions = _needs_predictions(f"top{k}", task)

    def measure(outputs: Outputs, sample: Sample) -> Array:
        scores = predictions.scores(outputs)
        labels = _labels(sample, scores.shape[:2], scores.shape[2])
        best = scores.argmax(-1)[..., None] if k == 1 else np.argsort(-scores, kind="stable")[..., :k]
        mask = token_mask(sample.feed, scores.shape)
        return _counted((best == labels[..., None]).any(-1), (labels >= 0) & (True if mask is None else mask))

    return Metric(f"top-{k}", measure, is_share=True)


def _token_input(sample: Sample, shape: tuple[int, ...]) -> Array | None:
    names = [
        name for name, array in sample.feed.items() if array.dtype.kind == "i" and array.shape == shape[:2]
    ]
    return next((sample.feed[name] for name in names if "input_ids" in name or len(sample.feed) == 1), None)


def _perplexity(task: Task) -> Metric:
    predictions = _needs_predictions("perplexity", task)

    def measure(outputs: Outputs, sample: Sample) -> Array:
        scores = predictions.scores(outputs)
        tokens = _token_input(sample, scores.shape)
        if tokens is None or tokens.max(initial=0) >= scores.shape[2]:
            raise QbenchError(
                "Perplexity needs an input_ids input, and a score for each token of the vocabulary."
            )
        logs = predictions.log_probabilities(scores[:, :-1])
        mask = token_mask(sample.feed, scores.shape)
        valid = np.ones(logs.shape[:2], bool) if mask is None else mask[:, 1:] & mask[:, :-1]
        return _counted(-np.take_along_axis(logs, tokens[:, 1:, None], -1)[..., 0], valid)

    return Metric("perplexity", measure, lambda sums: np.exp(mean(sums)), higher_is_better=False)


def _custom(function: Callable[[Any, Any], Any]) -> Metric:
    name = getattr(function, "__name__", "metric").replace("<lambda>", "metric")

    def measure(outputs: Outputs, sample: Sample) -> Array:
        try:
            values = np.asarray(function(dict(outputs), sample.label), float).reshape(-1)
        except Exception as error:
            raise QbenchError(
                f"The metric {name} failed: {type(error).__name__}: {error}. It is called as "
                "metric(outputs by name, the feed's labels), and gives one number, or one for each example."
            ) from error
        return np.column_stack([values, np.ones(len(values))])

    return Metric(name, measure)


_BY_NAME: dict[str, Callable[[Task], Metric]] = {
    "top1": lambda task: _top(1, task),
    "top5": lambda task: _top(5, task),
    "perplexity": _perplexity,
}


def choose_metric(choice: MetricChoice, task: Task, sample: Sample) -> Metric | None:
    """With no choice made, labelled samples are scored by top-1."""
    if callable(choice):
        return _custom(choice)
    if choice is None:
        has_classes = task.decisions or (task.predictions and task.predictions.is_certain)
        is_labelled = sample.label is not None and sample.label.dtype.kind in "iubf"
        return _top(1, task) if has_classes and is_labelled else None
    name = str(choice).lower().replace("-", "")
    if name not in _BY_NAME:
        raise QbenchError(
            f"There is no metric {choice!r}.{suggestion(name, _BY_NAME)} Use {', '.join(_BY_NAME)}, or a function."
        )
    return _BY_NAME[name](task)
