"""How many of each class's decisions changed, since an overall agreement hides the loss of a rare class."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qbench.support.cache import Array

CLEAR_CHANGE = math.log(2)  # of the log-odds; a near tie that rounding tips over by less is no lost class
_CHANCE_RATE = 0.04  # of a class's cases, when the 2% of decisions that may change leave one class and join another
_MAX_DENSE_CLASSES = 4096


class WorstClass(NamedTuple):
    """The class whose changed decisions are least likely to be chance."""

    label: object
    changed: float  # the share of its cases
    p_value: float  # Bonferroni-corrected, supposing that the allowed changes fall on all classes alike


class ClassCounts(NamedTuple):
    """Counts of cases and changed cases by class. A case is a decision in which either model chose that class."""

    labels: Array
    counts: Array  # for each label: its cases, those that changed, and the sum of squares of the examples' cases

    @classmethod
    def of_examples(cls, labels: Array, cases: Array, changed: Array) -> "ClassCounts":
        """Total the counts in `cases` and `changed`, which have a row for each example and a column for each label."""
        counts = np.column_stack([cases.sum(0), changed.sum(0), np.square(cases, dtype=float).sum(0)])
        return cls(labels[is_seen := counts[:, 0] > 0], counts[is_seen])

    @classmethod
    def of_decisions(cls, before: Array, after: Array, valid: Array, is_changed: Array) -> "ClassCounts":
        """Count cases from both models' chosen classes. All four arguments are shaped (examples, positions).

        A difference that is not marked in `is_changed` counts as agreement.
        """
        if len(before) == 1 and not is_changed.any():  # most feeds, so it is worth a shortcut
            labels, cases = np.unique(before[valid], return_counts=True)
            return cls(labels, np.column_stack([cases, 0 * cases, cases**2.0]))
        examples = np.broadcast_to(np.arange(len(before))[:, None], before.shape)
        classes = np.concatenate([before[valid], after[is_changed]])
        labels, numbers = _numbered(classes)
        places = np.concatenate([examples[valid], examples[is_changed]]) * len(labels) + numbers
        flags = np.concatenate([is_changed[valid], np.ones(is_changed.sum(), bool)])
        size = len(before) * len(labels)
        cases, changed = (
            np.bincount(part, minlength=size).reshape(len(before), -1) for part in (places, places[flags])
        )
        return cls.of_examples(labels, cases, changed)

    @classmethod
    def merged(cls, parts: Sequence["ClassCounts"]) -> "ClassCounts":
        labels, numbers = np.unique(np.concatenate([part.labels for part in parts]), return_inverse=True)
        columns = np.concatenate([part.counts for part in parts]).T
        return cls(labels, np.column_stack([np.bincount(numbers, column, len(labels)) for column in columns]))

    def worst(self, bound: float) -> WorstClass | None:
        """Return the class that chance explains least, among those with more than `bound` of their cases changed."""
        cases, changed, squares = self.counts.T
        (suspects,) = np.nonzero(changed > bound * cases)
        if not suspects.size:
            return None
        shares = changed[suspects] / cases[suspects]
        # The pixels of one picture are not independent, so this is Kish's effective number of examples.
        examples = cases[suspects] ** 2 / squares[suspects]
        rest = np.maximum(1 - shares, 1e-12)
        surprises = examples * (shares * np.log(shares / _CHANCE_RATE) + rest * np.log(rest / (1 - _CHANCE_RATE)))
        worst = surprises.argmax()  # by Chernoff's bound on the binomial tail
        return WorstClass(self.labels[suspects[worst]], float(shares[worst]), len(cases) * math.exp(-surprises[worst]))


def _numbered(classes: Array) -> tuple[Array, Array]:
    """Return the labels, and each entry's place among them. A large map of class numbers needs no sort."""
    if classes.dtype.kind in "iub" and classes.size and 0 <= classes.min() <= classes.max() < _MAX_DENSE_CLASSES:
        return np.arange(int(classes.max()) + 1), classes.astype(int)
    labels, numbers = np.unique(classes, return_inverse=True)
    return labels, numbers
