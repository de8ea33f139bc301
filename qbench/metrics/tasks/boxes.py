"""Recognizing and decoding the usual layouts of a detector's outputs."""

import re
from typing import NamedTuple

import numpy as np

from qbench.metrics.task import Boxes, BoxLayout, Outputs, are_shares, is_float_array
from qbench.support.cache import Array

_SUPPRESSED_IOU = 0.5
_MAX_CANDIDATES = 1000  # a collapsed model may find a box at every anchor


class Detections(NamedTuple):
    """The boxes in one picture, best first."""

    corners: Array  # x1, y1, x2, y2
    classes: Array


def overlaps(some: Array, others: Array) -> Array:
    """Return the intersection over union of each box in `some` with each box in `others`."""
    sides = np.minimum(some[:, None, 2:], others[:, 2:]) - np.maximum(some[:, None, :2], others[:, :2])
    shared = sides.clip(0).prod(-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).clip(0).prod(-1) for boxes in (some, others)]
    union = areas[0][:, None] + areas[1] - shared
    is_same = (some[:, None] == others).all(-1)  # even a box with no area matches itself
    return np.where(is_same, 1, shared / np.maximum(union, 1e-12))


def _named(outputs: Outputs, pattern: str) -> str | None:
    return next((name for name in outputs if re.search(pattern, name, re.IGNORECASE)), None)


def _packed_layout(values: Array) -> BoxLayout | None:
    """Recognize an output that packs pixel coordinates and then scores, with more anchors than columns."""
    if not is_float_array(values) or values.ndim != 3 or min(values.shape[1:]) < 5:
        return None
    is_by_column = values.shape[1] < values.shape[2]
    rows = values.swapaxes(1, 2) if is_by_column else values
    if (rows[..., :4].max((0, 1)) <= 2).any() or not are_shares(rows[..., 4]):
        return None
    if not is_by_column and rows.shape[2] == 6 and (rows[..., 5] == np.rint(rows[..., 5])).all():
        return "rows"
    return None if not are_shares(rows[..., 4:]) else "yolov8" if is_by_column else "yolov5"


def find_boxes(outputs: Outputs, layout: BoxLayout | None, output: str | None) -> Boxes | None:
    """Return the outputs that hold detections, if `layout` is given or their names and values make it clear."""
    floats = {name: value for name, value in outputs.items() if is_float_array(value)}
    if layout in ("yolov5", "yolov8", "rows"):
        name = output or next(iter(floats), "")
        shape = floats[name].shape if name in floats else ()
        columns = shape[1 if layout == "yolov8" else -1] if len(shape) in (2, 3) else 0
        return Boxes(layout, name) if columns >= (6 if layout == "rows" else 5) else None

    fours = {name: value for name, value in floats.items() if value.ndim in (2, 3) and value.shape[-1] == 4}
    boxes = output if output in fours else _named(fours, "box")
    scores = _named({name: None for name in floats if name != boxes}, "score|conf|logit|prob")
    if boxes and scores:
        values, leading = floats[scores], floats[boxes].shape[:-1]
        if values.size == np.prod(leading):
            classes = _named({n: v for n, v in outputs.items() if np.size(v) == values.size}, "label|class")
            return Boxes("corners", boxes, scores, classes) if are_shares(values) or layout else None
        if values.shape[:-1] != leading:
            return None
        if not layout and not are_shares(values):
            # With a softmax, most queries choose the last class, "no object".
            layout = "detr" if (values.argmax(-1) == values.shape[-1] - 1).mean() > 0.5 else "detr_sigmoid"
        return Boxes(layout or "corners", boxes, scores)
    packed = ((_packed_layout(floats[name]), name) for name in floats if output in (None, name))
    return None if layout else next((Boxes(found, name) for found, name in packed if found), None)


def _from_centres(boxes: Array) -> Array:
    return np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


def _candidates(where: Boxes, outputs: Outputs) -> tuple[Array, Array, Array | None]:
    """Return corners, scores and, if the model chose them, classes, each shaped (pictures, boxes, ...)."""
    rows = np.asarray(outputs[where.boxes], np.float32)
    rows = rows if rows.ndim == 3 else rows[None]
    if where.layout == "rows":
        return rows[..., :4], rows[..., 4:5], rows[..., 5]
    if where.layout == "yolov8":
        rows = rows.swapaxes(1, 2)
        return _from_centres(rows[..., :4]), rows[..., 4:], None
    if where.layout == "yolov5":
        scores = rows[..., 4:5] * rows[..., 5:] if rows.shape[2] > 5 else rows[..., 4:]
        return _from_centres(rows[..., :4]), scores, None

    scores = np.asarray(outputs[where.scores or ""], np.float32)
    scores = scores.reshape(*rows.shape[:2], -1 if scores.size else 1)
    if where.layout == "corners":
        return rows, scores, outputs[where.classes].reshape(rows.shape[:2]) if where.classes else None
    if where.layout == "detr_sigmoid":
        return _from_centres(rows), 1 / (1 + np.exp(-scores)), None
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return _from_centres(rows), (weights / weights.sum(-1, keepdims=True))[..., :-1], None


def _suppressed(found: Detections) -> Detections:
    """Apply non-maximum suppression: drop each box that mostly overlaps a better one of its class."""
    clashes = (overlaps(found.corners, found.corners) > _SUPPRESSED_IOU) & (found.classes[:, None] == found.classes)
    is_kept = np.ones(len(clashes), bool)
    for index in range(len(clashes)):
        if is_kept[index]:
            is_kept[index + 1 :] &= ~clashes[index, index + 1 :]
    return Detections(found.corners[is_kept], found.classes[is_kept])


def decode(where: Boxes, outputs: Outputs, min_score: float) -> list[Detections]:
    """Return each picture's boxes that reach `min_score`, after non-maximum suppression if the layout needs it."""
    with np.errstate(all="ignore"):
        corners, scores, chosen = _candidates(where, outputs)
        is_per_anchor = where.layout.startswith("yolo") or (where.layout == "corners" and scores.shape[2] > 1)
        classes = scores.argmax(-1) if chosen is None else np.rint(chosen).astype(int)
        pictures = []
        for picture, best in enumerate(scores.max(-1)):
            kept = np.flatnonzero(best >= min_score)
            kept = kept[np.argsort(-best[kept], kind="stable")[:_MAX_CANDIDATES]]
            found = Detections(corners[picture, kept], classes[picture, kept])
            pictures.append(_suppressed(found) if is_per_anchor else found)
    return pictures
