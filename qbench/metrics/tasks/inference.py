"""Inferring a model's task from its outputs and labels, or completing the task that the user gave."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qbench.data.store import Feed, SampleStore, batch_size
from qbench.graph.graph import Graph
from qbench.metrics.outputs.slices import find_slices
from qbench.metrics.outputs.sources import is_class_map, is_squashed
from qbench.metrics.task import Kind, Outputs, Predictions, Task, are_shares, is_float_array, token_input, token_mask
from qbench.metrics.tasks.base import is_numeric
from qbench.metrics.tasks.boxes import find_boxes
from qbench.metrics.tasks.options import Scoring
from qbench.support.cache import Array
from qbench.support.errors import QbenchError, suggestion

_PREDICTION_NAME = re.compile(r"logit|prob|softmax|class|score", re.IGNORECASE)
_EMBEDDING_NAME = re.compile(r"hidden|embed|feature|pool", re.IGNORECASE)
_OTHER_NAME = re.compile(r"hidden|embed|feature|pool|present|past|cache|box|state", re.IGNORECASE)
_CLASS_KINDS = ("classification", "language_model", "segmentation")
_LABEL_VALUES_READ = 2**22
_MAX_LOGIT = 200
_FEEDS_PROBED = 16

_NEEDS: dict[Kind, str] = {
    "classification": "class scores or class numbers",
    "embedding": "a float output",
    "language_model": "scores shaped [batch, tokens, vocabulary]",
    "segmentation": "a map of class scores or class numbers",
    "detection": "boxes and scores in a known layout (see box_layout)",
    "regression": "a float output",
}


def _sums_to_one(values: Array, axis: int) -> bool:
    return bool(values.min() >= 0 and np.allclose(values.sum(axis, dtype=float), 1, atol=1e-2))


def _is_mask(values: Array) -> bool:
    """Return whether nearly all of a map's values are near 0 or 1, unlike those of a grey picture or a depth map."""
    return values.ndim > 3 and bool((np.abs(values - 0.5) > 0.4).mean() > 0.8)


def _is_decisive_map(values: Array, axis: int) -> bool:
    """Return whether a map looks like logits: signed, moderate in size, and mostly with a clear best channel."""
    second, best = np.moveaxis(np.partition(values, -2, axis), axis, 0)[-2:]
    return bool(-_MAX_LOGIT < values.min() < 0 and values.max() < _MAX_LOGIT and np.median(best - second) > 2)


def _is_unit_vector(values: Array, axis: int) -> bool:
    norms = np.square(values, dtype=float).sum(axis)
    return values.shape[axis] > 1 and bool(np.allclose(norms, 1, atol=2e-3)) and not _sums_to_one(values, axis)


def _label_values(samples: SampleStore) -> Array:
    """Return the distinct numbers among all the labels or, where those are large maps, among a spread of them."""
    first = samples.label(0)
    step = 1 + len(samples) * (0 if first is None else first.size) // _LABEL_VALUES_READ
    labels = map(samples.label, range(0, len(samples), step))
    return np.unique(np.concatenate([[], *(np.ravel(a) for a in labels if a is not None and is_numeric(a))]))


class _Evidence:
    """Answers questions about a model's task from its graph, first sample, float outputs and labels."""

    def __init__(
        self,
        scoring: Scoring,
        graph: Graph,
        samples: SampleStore,
        probes: Sequence[Outputs],
        run: Callable[[Feed], Outputs],
    ) -> None:
        self.scoring, self.graph, self.samples, self.probes, self.run = scoring, graph, samples, probes, run
        outputs = self.outputs = probes[0]
        self.feed, self.label = samples[0]
        if scoring.output is not None and scoring.output not in outputs:
            raise QbenchError(
                f"The model has no output {scoring.output!r} to score.{suggestion(scoring.output, outputs)}"
            )
        arrays = {name: value for name, value in outputs.items() if scoring.output in (None, name)}
        self.decisions = [name for name, value in arrays.items() if not is_float_array(value)]
        # A ZipMap's columns are not class numbers, so labels are held to the decision that stands beside it.
        maps = [name for name in arrays if self.decisions and is_class_map(graph, name)]
        self.floats = {name: a for name, a in arrays.items() if is_float_array(a) and a.size and name not in maps}
        values = self.label_values = _label_values(samples)
        self.has_classes = bool(values.size and (values == np.rint(values)).all())
        self.has_signs = values.tolist() in ([-1, 1], [-1])
        self.has_two_classes = self.has_signs or (self.has_classes and bool(np.isin(values, (0, 1, 255)).all()))
        self.has_values = bool(values.size) and not self.has_classes

    def class_axis(self, value: Array) -> int:
        """Return the axis along which an output's classes lie, as the user gave it or as its shape suggests."""
        if (axis := self.scoring.class_axis) is not None:
            if not -value.ndim <= axis < value.ndim:
                raise QbenchError(f"class_axis={axis} does not fit an output shaped {list(value.shape)}.")
            return axis
        if value.ndim <= 3:
            return -1
        is_last = self.label is not None and self.label.shape[1:] == value.shape[1:-1] != value.shape[2:]
        is_last |= value.shape[-1] == 1 < value.shape[2] or (value.shape[-1] > 1 and _sums_to_one(value, -1))
        return -1 if is_last else 1

    def binary(self, name: str) -> Predictions:
        """Describe an output as a binary score. Several feeds are run to tell a probability from a logit."""
        values = (self.run(sample.feed)[name] for sample in self.samples[:_FEEDS_PROBED])
        return Predictions(name, None, "logit" not in name.lower() and all(map(are_shares, values)), True)

    def predictions_in(self, name: str, value: Array) -> Predictions | None:
        """Return how to read an output as class scores, or None if it cannot hold any."""
        is_given = self.scoring.kind in _CLASS_KINDS
        is_named = bool(_PREDICTION_NAME.search(name))
        if _OTHER_NAME.search(name) and not is_named and name != self.scoring.output:
            return None
        axis, label = self.class_axis(value), self.label
        if value.size == batch_size(self.feed) or (value.ndim > 1 and value.shape[axis] == 1):
            fits = self.has_two_classes and label is not None and label.size == value.size
            is_mask = _is_mask(value) and is_squashed(self.graph, name) and are_shares(value)
            return self.binary(name) if is_given or fits or is_mask else None
        if not value.ndim or (_is_unit_vector(value, axis) and not is_given):
            return None
        sums_to_one = _sums_to_one(value, axis)
        # Independent scores between 0 and 1, as a Sigmoid gives, are no distribution.
        is_logits = (is_given or is_named or self.labels_fit(value, axis)) and not are_shares(value)
        if sums_to_one or is_logits:
            return Predictions(name, axis, sums_to_one, True)
        may_be = is_given or self.labels_fit(value, axis) or self.may_be_logits(name, value)
        return Predictions(name, axis, False, False) if may_be else None

    def may_be_logits(self, name: str, value: Array) -> bool:
        """Return whether nothing rules out logits: a length that varies, a Sigmoid, or sizes that logits never have."""
        if value.ndim > 3:
            return _is_decisive_map(value, self.class_axis(value))
        if value.ndim < 2 or len({probe[name].shape[-1:] for probe in self.probes}) > 1:
            return False
        axes = range(1 if token_mask(self.feed, value.shape) is None else 2, value.ndim)
        is_mixed = any(find_slices(name, value, axis) for axis in axes)
        return bool(np.median(np.abs(value)) < _MAX_LOGIT) and not is_mixed and not is_squashed(self.graph, name)

    def labels_fit(self, value: Array, axis: int) -> bool:
        """Return whether the labels give a class for each prediction: as numbers, one-hot, or a map of any size."""
        if not self.has_classes or self.label is None:
            return False
        is_one_hot = self.label.shape == value.shape and _sums_to_one(self.label, axis)
        is_map = value.ndim > 3 and self.label.ndim == value.ndim - 1
        return self.label.size * value.shape[axis] == value.size or is_one_hot or is_map

    def predictions(self) -> Predictions | None:
        """Return the output that most surely holds class scores, if any may."""
        found = filter(None, (self.predictions_in(name, value) for name, value in self.floats.items()))
        return max(found, key=lambda p: (p.is_certain, bool(_PREDICTION_NAME.search(p.output))), default=None)

    def predicts_next_token(self, predictions: Predictions) -> bool:
        """Return whether the model is causal: changing the last token leaves the scores before it as they were."""
        value = self.outputs[predictions.output]
        name = token_input(self.feed, value.shape) if value.ndim == 3 else None
        if not name or self.feed[name].max() >= value.shape[2]:
            return False
        if self.label is not None and self.label.shape != value.shape[:2]:
            return False
        mask, tokens = token_mask(self.feed, value.shape), self.feed[name].copy()
        positions = np.arange(value.shape[1]) if mask is None else np.flatnonzero(mask[0])
        if len(positions) < 2:
            return False
        tokens[0, positions[-1]] = int(tokens[0, positions[-1]] == 0)
        changed = self.run({**self.feed, name: tokens})[predictions.output]
        return bool(np.allclose(changed[0, positions[:-1]], value[0, positions[:-1]], 1e-5, 1e-5))

    def class_kind(self, predictions: Predictions) -> Kind | None:
        """Return the kind of task that an output of class scores implies, or None if that is not sure."""
        value = self.outputs[predictions.output]
        if not predictions.is_certain:
            return "classification" if self.labels_fit(value, predictions.axis or -1) else None
        if value.ndim > 3 and predictions.scores(self.outputs).shape[1] > 1:
            return "segmentation"
        return "language_model" if self.predicts_next_token(predictions) else "classification"

    def regressed(self) -> str | None:
        """Return the name of the output whose target values the labels hold, if any."""
        if self.label is None or not is_numeric(self.label) or self.has_two_classes:
            return None
        if self.label.ndim > 1 and self.label.shape[-1] > 1 and _sums_to_one(self.label, -1):  # soft labels
            return None
        fitting = (name for name, value in self.floats.items() if value.size == np.size(self.label))
        return next(fitting, None) if self.has_values or self.label.dtype.kind == "f" else None

    def has_negative_class(self, task: Task) -> bool:
        """Return whether −1 is a class. Where it could as well mark samples to skip, the labels are refused."""
        if -1 not in self.label_values or task.kind not in ("classification", "segmentation"):
            return False
        if not task.predictions:
            decided = (self.run(sample.feed)[task.decisions or ""] for sample in self.samples[:_FEEDS_PROBED])
            return self.has_signs or any(is_numeric(values) and (values == -1).any() for values in decided)
        classes, values = task.predictions.classes_last(self.outputs).shape[-1], self.label_values
        is_scored = self.scoring.metric_name != "none" and not callable(self.scoring.metric)
        if is_scored and classes > 2 and (self.has_signs or values.tolist() == list(range(-1, classes - 1))):
            raise QbenchError(
                f"The labels run from −1 to {values[-1]:g}, but the model has the classes 0 to {classes - 1}. Number "
                "the labels as the model does. To mark samples that have no label, use −100."
            )
        return self.has_signs

    def embedding(self) -> str | None:
        """Return the name of the output that holds an embedding, preferring a pooled one."""
        vectors = ((name, value) for name, value in self.floats.items() if value.ndim > 1)
        names = [name for name, value in vectors if _EMBEDDING_NAME.search(name) or _is_unit_vector(value, -1)]
        return max(names, key=lambda name: "embed" in name.lower() and self.floats[name].ndim == 2, default=None)


def _inferred_task(evidence: _Evidence) -> Task:
    """Infer the task from the evidence alone. Its kind is None where that is not safe."""
    predictions = evidence.predictions()
    certain = predictions if predictions and predictions.is_certain else None
    if boxes := find_boxes(evidence.outputs, None, evidence.scoring.output):
        return Task("detection", boxes.boxes, certain if boxes.layout == "detr" else None, boxes=boxes)
    if not (certain and certain.are_probabilities) and (name := evidence.regressed()):
        return Task("regression", name)
    if not certain and (name := evidence.embedding()):
        return Task("embedding", name)
    has_labels = evidence.has_classes or (evidence.label is not None and not is_numeric(evidence.label))
    if predictions and (certain or not (has_labels and evidence.decisions)):
        return Task(evidence.class_kind(predictions), predictions.output, predictions)
    if not evidence.decisions:
        return Task()
    name = evidence.decisions[0]
    kind: Kind = "segmentation" if np.ndim(evidence.outputs[name]) > 2 else "classification"
    fits = has_labels and is_numeric(evidence.label) == is_numeric(evidence.outputs[name])
    return Task(kind if fits else None, name, decisions=name)


def _given_task(kind: Kind, evidence: _Evidence) -> Task | None:
    """Find the outputs for a kind of task that the user gave. Return None if the model has none that suit it."""
    if kind == "detection":
        boxes = find_boxes(evidence.outputs, evidence.scoring.box_layout, evidence.scoring.output)
        scores = boxes and boxes.layout == "detr" and boxes.scores
        predictions = Predictions(scores, -1, False, True) if scores else None
        return boxes and Task(kind, boxes.boxes, predictions, boxes=boxes)
    if kind not in _CLASS_KINDS:
        name = evidence.embedding() if kind == "embedding" else evidence.regressed()
        return Task(kind, name or next(iter(evidence.floats))) if evidence.floats else None
    if predictions := evidence.predictions():
        task = Task(kind, predictions.output, predictions)
    elif evidence.decisions and kind != "language_model":
        task = Task(kind, evidence.decisions[0], decisions=evidence.decisions[0])
    else:
        return None
    return task if kind == "classification" or np.ndim(evidence.outputs[task.output or ""]) > 2 else None


def infer_task(
    scoring: Scoring, graph: Graph, samples: SampleStore, probes: Sequence[Outputs], run: Callable[[Feed], Outputs]
) -> tuple[Task, dict[str, Predictions]]:
    """Return the task, and all the outputs that hold class scores, by name.

    `probes` are the float model's outputs for the first sample, and then for samples of other shapes. `run` runs
    that model on any feed.
    """
    evidence, kind, outputs = _Evidence(scoring, graph, samples, probes, run), scoring.kind, probes[0]
    task = _given_task(kind, evidence) if kind else _inferred_task(evidence)
    if not task:
        shapes = ", ".join(f"{name!r} {list(np.shape(value))}" for name, value in outputs.items())
        raise QbenchError(
            f"Scoring this model for {kind} needs {_NEEDS[kind or 'classification']}, but its outputs are "
            f"{shapes}. Choose another metric, or name the output with qbench.Scoring(output=...)."
        )
    count = len(evidence.label_values) if evidence.has_classes else 0
    task = replace(
        task,
        labelled_classes=count * (count > 1),
        has_negative_class=evidence.has_negative_class(task),
        is_inferred=not kind,
    )
    # What the user says, and the labels, are about the task's own outputs.
    evidence.scoring, evidence.label, own = Scoring(), None, (task.output, *(task.boxes or ()))
    others = (
        evidence.predictions_in(name, value)
        for name, value in outputs.items()
        if name not in own and is_float_array(value) and value.size
    )
    found = filter(None, [task.predictions, *(other for other in others if other and other.is_certain)])
    return task, {predictions.output: predictions for predictions in found}
