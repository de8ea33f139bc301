"""The perplexity of a language model."""

import numpy as np

from qbench.data.store import Sample
from qbench.metrics.task import Outputs, Predictions, token_input, token_mask
from qbench.metrics.tasks.base import Metric, is_numeric, label_error, mean, rows_for_mean
from qbench.metrics.tasks.classes import class_numbers, count_negative
from qbench.metrics.tasks.softmax import log_totals
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

_CHANCE_PERPLEXITY = 1000  # even word frequencies alone do about this well


def _targets(sample: Sample, shape: tuple[int, ...]) -> Array:
    """Return the token that each position should predict, or a negative number for a position to skip."""
    label, name = sample.label, token_input(sample.feed, shape)
    mask = token_mask(sample.feed, shape)
    if label is not None and (not is_numeric(label) or label.shape != shape[:2]):
        raise label_error("Perplexity", f"no labels, or a token for each of {list(shape[:2])} positions", label)
    if label is None and not name:
        raise QbenchError("Perplexity needs an input_ids input, or labels with the token for each position.")
    targets = class_numbers(sample.feed[name or ""] if label is None else label, shape[2])
    targets = targets if mask is None else np.where(mask, targets, -1)
    # Labels that repeat the input, as Hugging Face's do, still have to be shifted.
    if name and (targets == sample.feed[name])[targets >= 0].all():
        targets = np.pad(targets[:, 1:], [(0, 0), (0, 1)], constant_values=-1)
    return targets if mask is None else np.where(mask, targets, -1)


def _total(sums: Array) -> Array:
    return np.asarray(np.exp(mean(sums)))


def perplexity(predictions: Predictions, example: Outputs) -> Metric:
    """Return the perplexity metric. `example` is the float model's outputs for one sample."""
    vocabulary = predictions.scores(example).shape[2]

    def measure(outputs: Outputs, sample: Sample, _: Outputs) -> Array:
        logits = predictions.logits(predictions.scores(outputs))
        targets = _targets(sample, logits.shape)
        own = np.take_along_axis(logits, np.maximum(targets, 0)[..., None], -1)[..., 0]
        return rows_for_mean(log_totals(logits) - own, targets >= 0)

    def warning(rows: Array) -> str:
        if not rows[:, 1].any():
            return "No sample has two tokens, so there is no next token to measure perplexity on."
        value = float(_total(rows.sum(0)))
        if min(value, vocabulary) <= _CHANCE_PERPLEXITY:
            return ""
        return f"The float model scores near chance: its perplexity is {value:,.0f}. Check the tokenizer."

    return Metric(
        "perplexity",
        measure,
        _total,
        higher_is_better=False,
        warning=warning,
        reads=[predictions.output],
        skips="negative",
        count_skipped=count_negative,
    )
