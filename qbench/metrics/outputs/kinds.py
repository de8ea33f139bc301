"""How each output is judged, and the figures that one feed adds for it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qbench.data.store import Feed
from qbench.graph.graph import Graph
from qbench.metrics.outputs.columns import Columns
from qbench.metrics.outputs.decisions import CLEAR_CHANGE, ClassCounts
from qbench.metrics.outputs.slices import find_slices
from qbench.metrics.outputs.sources import is_class_map, is_squashed
from qbench.metrics.task import Outputs, Predictions, Slice, is_float_array, token_mask
from qbench.metrics.tasks.softmax import Divergence, diverge
from qbench.support.cache import Array

_TAG_NAME = re.compile(r"logit|mask|tag|label", re.IGNORECASE)
_MAX_TAGS = 4096  # more are a vocabulary
_MAX_TAG_LOGIT = 50


class Choices(NamedTuple):
    """How the two models' choices of a class compare, on one feed."""

    rows: Array  # for each example: the summed KL, the choices that agree, and the number of choices
    predicted: Array | None = None  # the float and the quantized model's class, where there is one per example
    classes: ClassCounts | None = None
    power: tuple[float, float] | None = None  # the sums of squares of the output and its error, where they came free


@dataclass(frozen=True, eq=False)
class Output:
    """How one output of the float model is judged. A guess about a float output only ever adds checks."""

    name: str
    columns: Columns | None = None  # of a float output
    slices: tuple[Slice, ...] = ()
    predictions: Predictions | None = None
    is_decision: bool = False  # an integer, a string or a ZipMap
    may_be_tag_logits: bool = False

    @classmethod
    def fitted(
        cls, name: str, graph: Graph, probes: Sequence[Outputs], feed: Feed, predictions: Predictions | None
    ) -> "Output":
        """Infer how to judge an output from `probes`: the float outputs for `feed`, then for feeds of other shapes."""
        value = probes[0][name]
        if not is_float_array(value):
            return cls(name, is_decision=True)
        certain = predictions if predictions and predictions.is_certain else None
        is_probability = is_squashed(graph, name) or bool(certain and certain.are_probabilities)
        columns = Columns.fitted([probe[name] for probe in probes], feed, certain and certain.axis, is_probability)
        is_sliced = len(columns.axes) == 1 and not certain
        slices = find_slices(name, value, columns.axes[0], columns.are_probabilities) if is_sliced else []
        may_be_logits = not is_probability and (bool(_TAG_NAME.search(name)) or _are_mostly_off(value))
        return cls(name, columns, tuple(slices), predictions, is_class_map(graph, name), may_be_logits)

    @property
    def is_distribution(self) -> bool:
        """Whether the values are known to be probabilities of classes, whose error KL measures in full."""
        return bool(self.predictions and self.predictions.is_certain and self.predictions.are_probabilities)

    def choices(self, feed: Feed, reference: Outputs, outputs: Outputs) -> Choices | None:
        """Compare the classes that the two models choose, if this output chooses any."""
        predictions, before, after = self.predictions, reference[self.name], outputs[self.name]
        if not predictions and self.columns:
            return None
        if before.shape != after.shape or not before.size:
            count = 1 if predictions else max(before.size, after.size, 1)
            return Choices(np.array([[0, before.shape == after.shape, count]], float))
        if predictions:
            before, after = (predictions.logits(predictions.scores(side)) for side in (reference, outputs))
            found, mask = diverge(before, after), token_mask(feed, before.shape)
        else:
            before, after = (values.reshape(len(values), -1) for values in np.atleast_1d(before, after))
            found, mask = Divergence(np.zeros(before.shape), before, after), token_mask(feed, (*before.shape, 1))

        valid = np.ones(found.kl.shape, bool) if mask is None else mask
        is_changed = valid & (found.before != found.after)
        columns = np.where(valid, np.maximum(found.kl, 0), 0), valid & ~is_changed, valid
        rows = np.column_stack([column.sum(1, dtype=float) for column in columns])
        if predictions and not self.is_decision and is_changed.any():
            places = np.nonzero(is_changed)
            old, new = (*places, found.before[places]), (*places, found.after[places])
            with np.errstate(all="ignore"):
                is_changed[places] = ~((before[old] - before[new]) - (after[old] - after[new]) <= CLEAR_CHANGE)
        predicted = np.hstack([found.before, found.after]) if valid.shape[1] == 1 else None
        classes = ClassCounts.of_decisions(found.before, found.after, valid, is_changed)
        if found.power is None or (predictions and predictions.are_probabilities):
            return Choices(rows, predicted, classes)
        return Choices(rows, predicted, classes, tuple(found.power[valid].sum(0)))

    def tags(self, before: Array, after: Array, examples: int) -> ClassCounts | None:
        """Count the changed decisions in columns that may be yes-or-no tags, given the arrays of `Columns.tables`."""
        assert self.columns
        is_tag = self.columns.are_probabilities | self.may_be_tag_logits
        if self.is_distribution or len(is_tag) > _MAX_TAGS or not is_tag.any():
            return None
        threshold = 0 if self.may_be_tag_logits else 0.5
        was_on, is_on = before > threshold, after > threshold
        is_changed = was_on != is_on
        old, new = before[is_changed].astype(float), after[is_changed].astype(float)
        with np.errstate(all="ignore"):
            move = old - new if self.may_be_tag_logits else np.log(old * (1 - new) / (new * (1 - old)))
        is_changed[is_changed] = ~(np.abs(move) <= CLEAR_CHANGE)
        examples = examples if before.size % (examples * len(is_tag)) == 0 and len(before) % examples == 0 else 1
        cases, changed = (
            flags.reshape(examples, -1, *flags.shape[1:]).sum((1, 3))[:, is_tag]
            for flags in (was_on | is_changed, is_changed)
        )
        return ClassCounts.of_examples(np.flatnonzero(is_tag), cases, changed)


def _are_mostly_off(values: Array) -> bool:
    """Return whether values look like multi-label logits: moderate in size, and mostly well below zero."""
    return bool(values.size and np.median(values) < -1 and np.abs(values).max() < _MAX_TAG_LOGIT)
