"""Metrics of predicted classes: top-k accuracy and mIoU."""

import math

import numpy as np

from qbench.data.store import Sample
from qbench.metrics.task import Outputs, Task, token_mask
from qbench.metrics.tasks.base import Metric, chance_warning, is_numeric, label_error, mean, rows_for_mean
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

_UNLABELLED_PIXEL = 255  # the convention of Pascal VOC, Cityscapes and ADE20K
_MAX_DECIDED_CLASSES = 256  # a map of class numbers does not say how many there are


def class_numbers(labels: Array, classes: int | None) -> Array:
    """Check that labels are class numbers, and return them as integers. Negative ones mark positions to skip."""
    if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
        odd = labels[labels != np.rint(labels)][0]
        raise QbenchError(f"A sample is labelled {odd:g}, which is no class. For values, use 'rmse'.")
    if classes and labels.max(initial=0) >= classes:
        raise QbenchError(
            f"A sample is labelled {labels.max():g}, but the model has classes 0 to {classes - 1}. "
            "Check that the labels are this model's class numbers."
        )
    return labels.astype(int)


def count_negative(labels: Array) -> int:
    return int((labels < 0).sum()) if is_numeric(labels) else 0


def _labels(name: str, label: Array | None, shape: tuple[int, ...], classes: int | None) -> Array:
    """Return a sample's class numbers in `shape`, from class numbers or one-hot labels."""
    count = math.prod(shape)
    if label is not None and is_numeric(label):
        if label.size == count:
            return class_numbers(label, classes).reshape(shape)
        is_one_hot = label.shape[-1] == classes and np.allclose(label.sum(-1), 1, atol=1e-2)
        if is_one_hot and label.size == count * label.shape[-1]:
            return np.asarray(label.argmax(-1)).reshape(shape)
    raise label_error(name, f"one class number for each prediction, here {count}", label)


def _decided(task: Task, outputs: Outputs) -> Array:
    """Return the class that the model chose at each position."""
    if task.predictions:
        return np.asarray(task.predictions.classes_last(outputs).argmax(-1))
    decided: Array = np.atleast_1d(outputs[task.decisions or ""])
    return decided.astype(int if is_numeric(decided) else str)


def _as_classes(task: Task, values: Array) -> Array:
    """Map −1 to class 0 if the task's two classes are labelled −1 and +1."""
    return np.maximum(values, 0) if task.has_negative_class else values


def _class_count(task: Task, outputs: Outputs) -> int | None:
    return task.predictions.classes_last(outputs).shape[-1] if task.predictions else None


def _is_among_best(scores: Array, labels: Array, k: int) -> Array:
    """Return where the label is among the `k` highest scores. Ties go to the lower class, as with argmax."""
    own = np.take_along_axis(scores, np.maximum(labels, 0)[..., None], -1)
    is_earlier = np.arange(scores.shape[-1]) < labels[..., None]
    ahead = ((scores > own) | ((scores == own) & is_earlier)).sum(-1)
    return np.asarray((ahead < k) & ~np.isnan(own[..., 0]))


def top(k: int, task: Task, example: Outputs) -> Metric:
    """Return the top-k accuracy metric. `example` is the float model's outputs for one sample."""
    name, classes, predictions = f"top-{k}", _class_count(task, example), task.predictions
    if k > 1 and (classes or 0) <= k:
        raise QbenchError(
            f"{name} needs scores for more than {k} classes, and this model has {classes or 'none'}. Use top1."
        )

    def measure(outputs: Outputs, sample: Sample, _: Outputs) -> Array:
        if not predictions:
            decided = _decided(task, outputs)
            decided = decided.reshape(len(decided), -1)
            if not is_numeric(decided):
                if sample.label is None or is_numeric(sample.label) or sample.label.size != decided.size:
                    raise label_error(name, "a class name for each prediction, as the model gives", sample.label)
                return rows_for_mean(decided == sample.label.astype(str).reshape(decided.shape))
            labels = _labels(name, sample.label, decided.shape, None)
            if task.has_negative_class:  # the model may say −1 or 0 for it, unless the labels have both
                return rows_for_mean(
                    (decided == labels) | ((labels == -1) & (decided == 0) & (task.labelled_classes == 2))
                )
            return rows_for_mean(decided == labels, labels >= 0)
        scores = predictions.scores(outputs)
        labels = _as_classes(task, _labels(name, sample.label, scores.shape[:2], scores.shape[2]))
        is_right = scores.argmax(-1) == labels if k == 1 else _is_among_best(scores, labels, k)
        mask = token_mask(sample.feed, scores.shape)
        return rows_for_mean(is_right, (labels >= 0) & (True if mask is None else mask))

    chance = k / (classes or task.labelled_classes or math.inf)
    return Metric(
        name,
        measure,
        is_share=True,
        warning=chance_warning(name, mean, chance),
        reads=[task.output or ""],
        chance=chance,
        skips="negative",
        count_skipped=lambda label: 0 if task.has_negative_class else count_negative(label),
    )


def _map(values: Array) -> Array:
    """Drop the channel axis of size one that masks often have, first or last."""
    if values.ndim > 3 and 1 in (values.shape[1], values.shape[-1]):
        return values.squeeze(1 if values.shape[1] == 1 else -1)
    return values


def _stretched(decided: Array, shape: tuple[int, ...]) -> Array:
    """Resize a class map to the labels' shape by nearest neighbour, since many models predict at a lower resolution."""
    for axis, (size, wanted) in enumerate(zip(decided.shape, shape, strict=True)):
        if size != wanted:
            decided = decided.take((2 * np.arange(wanted) + 1) * size // (2 * wanted), axis)
    return decided


def _mean_iou(sums: Array) -> Array:
    overlaps, unions = np.split(sums, 2, -1)
    return np.asarray((overlaps / np.maximum(unions, 1)).sum(-1) / (unions > 0).sum(-1))


def mean_iou(task: Task, example: Outputs, is_labelled: bool) -> Metric:
    """Return the mIoU metric, against the labels or, without them, against the float model's class maps."""
    classes = _class_count(task, example) or _MAX_DECIDED_CLASSES

    def truth_of(label: Array | None, decided: Array) -> Array:
        if label is None or not is_numeric(label) or _map(label).ndim != decided.ndim:
            raise label_error("mIoU", f"a map of class numbers, like the model's {list(decided.shape)}", label)
        label = _as_classes(task, _map(label))
        if task.predictions and task.predictions.axis is None:  # a mask picture is white where it is on
            label = label != 0 if np.isin(label, (0, 255)).all() else label
        is_skipped = (label == _UNLABELLED_PIXEL) & (classes <= _MAX_DECIDED_CLASSES)
        return np.where(is_skipped, -1, class_numbers(np.where(is_skipped, 0, label), classes))

    def row(found: Array, truth: Array) -> Array:
        found, truth = found[truth >= 0].clip(0, classes - 1), truth[truth >= 0].clip(0, classes - 1)
        overlaps, *areas = (np.bincount(a, minlength=classes) for a in (truth[found == truth], found, truth))
        return np.concatenate([overlaps, areas[0] + areas[1] - overlaps], dtype=float)

    def measure(outputs: Outputs, sample: Sample, reference: Outputs) -> Array:
        decided = _map(_decided(task, outputs))
        truth = truth_of(sample.label, decided) if is_labelled else _map(_decided(task, reference))
        return np.stack(list(map(row, _stretched(decided, truth.shape), truth)))

    def count_skipped(label: Array) -> int:
        return int((truth_of(label, _map(label)) < 0).sum())

    chance = 1 / (2 * classes - 1)
    return Metric(
        "mIoU",
        measure,
        _mean_iou,
        is_share=True,
        against_float=not is_labelled,
        warning=chance_warning("mIoU", _mean_iou, chance),
        reads=[task.output or ""],
        chance=chance,
        skips="255 or negative",
        count_skipped=count_skipped,
    )
