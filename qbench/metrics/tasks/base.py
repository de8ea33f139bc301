"""The definition of a metric, and the helpers that the built-in metrics share."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qbench.data.store import Sample
from qbench.metrics.intervals import Interval, jackknife, paired_shares, share
from qbench.metrics.task import Outputs
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

_FEWEST_TO_JUDGE_CHANCE = 16
_ABOVE_CHANCE = 0.02
# By default, a score may fall by 2 points or 2%, and an error may rise by 5%. Where the float model's own results
# stand in for labels, every near tie that tips over counts as a loss, and none as a gain.
MAX_SCORE_DROP, MAX_ERROR_RISE, _MAX_MISMATCH = 0.02, 0.05, 0.1


def mean(sums: Array) -> Array:
    """Return the mean from totals whose last axis holds a sum and a count."""
    return np.asarray(sums[..., 0] / sums[..., 1])


class Paired(NamedTuple):
    """A metric's value for the float and the quantized model, and the change between them."""

    before: float
    after: float
    change: Interval


class MetricTraits(NamedTuple):
    """What it takes to read a metric's figures, without the functions that compute them."""

    name: str
    higher_is_better: bool
    is_share: bool
    against_float: bool


@dataclass(frozen=True)
class Metric:
    """A measure of a task: `measure` gives a row of numbers for each example, and `total` scores their sum."""

    name: str
    # A row of numbers for each example, from the outputs to score, the sample, and the float model's outputs.
    measure: Callable[[Outputs, Sample, Outputs], Array]
    total: Callable[[Array], Array] = mean  # from the sum of those rows
    higher_is_better: bool = True
    is_share: bool = False  # from 0 to 1, and shown in percent
    against_float: bool = False  # the float model's own outputs stand in for labels
    warning: Callable[[Array], str] = lambda _: ""  # what is suspect in the float model's rows, if anything
    reads: Collection[str] = ()  # the outputs that it measures
    chance: float | None = None  # of a share, what guessing gives
    # The change that the default budget allows, from the float model's score and rows, if not the usual one.
    allowance: Callable[[float, Array], float] | None = None
    skips: str = ""  # which labels it does not count, in words
    count_skipped: Callable[[Array], int] = lambda _: 0

    def tolerance(self, score: float, rows: Array) -> float:
        """Return by how much the float model's score may get worse under the default budget."""
        if self.allowance:
            return self.allowance(score, rows)
        if self.is_share:
            return _MAX_MISMATCH if self.against_float else MAX_SCORE_DROP
        return abs(score) * (MAX_SCORE_DROP if self.higher_is_better else MAX_ERROR_RISE)

    def beats_chance(self, rows: Array) -> bool:
        """Return whether these rows are surely better than guessing, as far as the metric has a level for that."""
        if self.chance is None or self.against_float:
            return True
        value = float(self.total(rows.sum(0)))
        return 0 <= value <= 1 and share(value * len(rows), len(rows)).low > self.chance + _ABOVE_CHANCE

    @property
    def traits(self) -> MetricTraits:
        return MetricTraits(self.name, self.higher_is_better, self.is_share, self.against_float)

    def compare(self, before: Array, after: Array) -> Paired:
        """Return both models' scores and the change with its interval, from their rows for the same examples."""
        width, both = before.shape[1], np.hstack([before, after])
        if self.total is mean and (both[:, 1::2] == 1).all() and np.isin(both, (0, 1)).all():
            change = paired_shares(before[:, 0], after[:, 0])
        else:
            change = jackknife(both, lambda sums: self.total(sums[..., width:]) - self.total(sums[..., :width]))
        with np.errstate(all="ignore"):
            return Paired(float(self.total(before.sum(0))), float(self.total(after.sum(0))), change)


def no_default_limit(*_: object) -> float:
    """Return an infinite allowance, for a metric that the default budget leaves out."""
    return math.inf


def rows_for_mean(values: Array, valid: Array | None = None) -> Array:
    """Return each example's sum and count of its `valid` values. Both arrays are shaped (examples, positions)."""
    valid = np.ones(values.shape, bool) if valid is None else valid
    return np.column_stack([np.where(valid, values, 0).sum(1, dtype=float), valid.sum(1)])


def chance_warning(name: str, total: Callable[[Array], Array], chance: float) -> Callable[[Array], str]:
    """Return a function that warns if a score is not surely above chance, and surely nearer to it than to 100%."""

    def warning(rows: Array) -> str:
        value = float(total(rows.sum(0)))
        if len(rows) < _FEWEST_TO_JUDGE_CHANCE or not 0 <= value <= 1:
            return ""
        _, low, high = share(value * len(rows), len(rows))
        if low > chance + _ABOVE_CHANCE or high >= (1 + chance) / 2:
            return ""
        return (
            f"The float model scores near chance on these labels: {name} {value:.1%}, where guessing gives "
            f"about {chance:.1%}. Check the preprocessing, and that the labels are this model's."
        )

    return warning


def label_error(metric: str, wanted: str, label: Array | None) -> QbenchError:
    """Return the error to raise for a label that a metric cannot use."""
    found = "no label" if label is None else f"{label.dtype} labels shaped {list(label.shape)}"
    return QbenchError(
        f"{metric} needs {wanted}, but a sample has {found}. "
        "Correct the labels, or choose another metric (metric='none' ignores them)."
    )


def is_numeric(label: Array | None) -> bool:
    return label is not None and label.dtype.kind in "iubf"
