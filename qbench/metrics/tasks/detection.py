"""The share of boxes that match, between a detector and its labels or its float model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qbench.data.store import Sample
from qbench.metrics.task import Boxes, Outputs
from qbench.metrics.tasks.base import Metric, chance_warning, label_error
from qbench.metrics.tasks.boxes import Detections, decode, overlaps
from qbench.support.cache import Array

_NAME = "matched boxes"
_ANY_CLASS = -1


def _labelled(entry: Any) -> Detections:
    """Read one picture's label as boxes. Raise ValueError, TypeError or KeyError if it has another form."""
    if isinstance(entry, Mapping):
        corners = np.asarray(entry["boxes"], float).reshape(-1, 4)
        entry = np.column_stack([corners, entry["labels"]]) if "labels" in entry else corners
    rows = np.asarray(entry, float)
    rows = np.atleast_2d(rows) if rows.size else np.empty((0, 4))
    if rows.ndim != 2 or rows.shape[1] not in (4, 5):
        raise ValueError("not rows of boxes")
    rows = rows[(rows[:, 2:4] > rows[:, :2]).all(1) & (rows[:, 4:] >= 0).all(1)]  # the others are padding
    return Detections(rows[:, :4], rows[:, 4] if rows.shape[1] == 5 else np.full(len(rows), _ANY_CLASS))


def _truths(label: Array | None, pictures: int) -> list[Detections]:
    error = label_error("Detection", "rows of [x1, y1, x2, y2, class] for each picture", label)
    if label is None or len(label) != pictures:
        raise error
    try:
        return list(map(_labelled, label))
    except (ValueError, TypeError, KeyError) as cause:
        raise error from cause


def _count_matches(found: Detections, truth: Detections, min_iou: float) -> int:
    """Count greedy matches: each box, best first, takes the unmatched true box of its class that it overlaps most."""
    is_alike = (found.classes[:, None] == truth.classes) | (truth.classes == _ANY_CLASS)
    with np.errstate(all="ignore"):
        table = np.nan_to_num(overlaps(found.corners, truth.corners)) * is_alike
    count = 0
    for row in table if table.size else ():
        if row[best := row.argmax()] >= min_iou:
            table[:, best] = 0
            count += 1
    return count


def _f1(sums: Array) -> Array:
    return np.where(sums[..., 1] > 0, sums[..., 0] / np.maximum(sums[..., 1], 1), 1)


def matched_boxes(where: Boxes, is_labelled: bool, min_score: float, min_iou: float) -> Metric:
    """Return the F1 metric of boxes, against the labels or, without them, against the float model's boxes."""

    def row(found: Detections, truth: Detections) -> tuple[int, int]:
        return 2 * _count_matches(found, truth, min_iou), len(found.classes) + len(truth.classes)

    def measure(outputs: Outputs, sample: Sample, reference: Outputs) -> Array:
        pictures = decode(where, outputs, min_score)
        truths = _truths(sample.label, len(pictures)) if is_labelled else decode(where, reference, min_score)
        return np.array(list(map(row, pictures, truths)), float)

    def warning(rows: Array) -> str:
        if rows[:, 1].any():
            return chance_warning(_NAME, _f1, 0)(rows)
        return (
            f"The float model finds no box with a score of {min_score:g} or more, so nothing can match. "
            "Check the preprocessing, or lower min_score."
        )

    reads = list(filter(None, [where.boxes, where.scores, where.classes]))
    return Metric(
        _NAME, measure, _f1, is_share=True, against_float=not is_labelled, warning=warning, reads=reads, chance=0
    )
