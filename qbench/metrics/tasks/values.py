"""Metrics of outputs that are plain values: embeddings and regressions."""

import numpy as np

from qbench.data.store import Sample
from qbench.metrics.task import Outputs, token_mask
from qbench.metrics.tasks.base import (
    MAX_ERROR_RISE,
    Metric,
    is_numeric,
    label_error,
    mean,
    no_default_limit,
    rows_for_mean,
)
from qbench.support.cache import Array

_FEWEST_TO_JUDGE_FIT = 16
_NEGLIGIBLE_ERROR = 0.01  # of the labels' spread; a model that is almost perfect may lose this much


def _vectors(values: Array) -> Array:
    """Reshape an output to (examples, positions, features). Only a sequence has several positions."""
    values = np.atleast_1d(np.asarray(values, float))
    return values if values.ndim == 3 else values.reshape(len(values), 1, -1)


def cosine(output: str) -> Metric:
    """Return the metric of mean cosine similarity between an output and the float model's."""

    def measure(outputs: Outputs, sample: Sample, reference: Outputs) -> Array:
        before, after = (_vectors(np.atleast_2d(side[output])) for side in (reference, outputs))
        product, own, other = (
            np.einsum("bpf,bpf->bp", a, b) for a, b in ((before, after), (before, before), (after, after))
        )
        with np.errstate(all="ignore"):  # a zero vector has no direction, and equals only another
            cosines = np.where(own * other > 0, product / np.sqrt(own * other), own == other)
        return rows_for_mean(np.nan_to_num(cosines), token_mask(sample.feed, reference[output].shape))

    # A total of its own keeps an exact model's ones from being taken for counts of right answers.
    return Metric(
        "cosine", measure, lambda sums: mean(sums), against_float=True, reads=[output], allowance=no_default_limit
    )


def regression_error(name: str, output: str, is_labelled: bool) -> Metric:
    """Return the metric "RMSE" or "MAE", against the labels or, without them, against the float model.

    Each example's row holds the sums of its loss, valid values, squared errors, labels and squared labels.
    """

    def measure(outputs: Outputs, sample: Sample, reference: Outputs) -> Array:
        values, label = _vectors(outputs[output]), sample.label if is_labelled else reference[output]
        if label is None or not is_numeric(label) or label.size != values.size:
            raise label_error(name, f"a number for each value of {output!r}, {list(outputs[output].shape)}", label)
        truth = label.reshape(values.shape).astype(float)
        mask = token_mask(sample.feed, outputs[output].shape)
        valid = np.isfinite(truth) & (True if mask is None else mask[..., None])
        with np.errstate(all="ignore"):
            squares = (values - truth) ** 2
            columns = squares if name == "RMSE" else np.sqrt(squares), valid, squares, truth, truth**2
        return np.column_stack([np.where(valid, column, 0).sum((1, 2)) for column in columns])

    def total(sums: Array) -> Array:
        return np.sqrt(np.maximum(mean(sums), 0)) if name == "RMSE" else mean(sums)

    def warning(rows: Array) -> str:
        _, count, errors, labels, squares = rows.sum(0)
        spread = squares - labels**2 / count
        if len(rows) < _FEWEST_TO_JUDGE_FIT or not 0 < spread <= errors:
            return ""
        return (
            f"The float model scores near chance on these labels: RMSE {np.sqrt(errors / count):.3g}, where "
            f"their mean gives {np.sqrt(spread / count):.3g}. Check the preprocessing and the labels' units."
        )

    def allowance(score: float, rows: Array) -> float:
        _, count, _, labels, squares = rows.sum(0)
        return float(
            max(MAX_ERROR_RISE * score, _NEGLIGIBLE_ERROR * np.sqrt(max(squares - labels**2 / count, 0) / count))
        )

    return Metric(
        name,
        measure,
        total,
        higher_is_better=False,
        against_float=not is_labelled,
        warning=warning,
        reads=[output],
        allowance=allowance if is_labelled else no_default_limit,
        skips="not a number",
        count_skipped=lambda label: int((~np.isfinite(label)).sum()),
    )
