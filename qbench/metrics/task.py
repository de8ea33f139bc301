"""What a model's outputs mean: which one holds predictions, and which parts must be judged apart."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from qbench.data.store import Feed
from qbench.support.cache import Array

Outputs = Mapping[str, Any]
Kind = Literal["classification", "embedding", "language_model", "segmentation", "detection", "regression"]
BoxLayout = Literal["corners", "detr", "detr_sigmoid", "yolov5", "yolov8", "rows"]


class Predictions(NamedTuple):
    """An output that holds class scores, and how to read them."""

    output: str
    axis: int | None  # of the classes; None where each value is the score of class 1 against class 0
    are_probabilities: bool
    is_certain: bool  # if not, the output may as well be an embedding, for which KL says little

    def classes_last(self, outputs: Outputs) -> Array:
        """Return the output with its classes along the last axis. A binary score becomes two classes."""
        values = np.asarray(outputs[self.output], np.float32)
        if self.axis is not None:
            return np.atleast_2d(values if self.axis in (-1, values.ndim - 1) else np.moveaxis(values, self.axis, -1))
        values = np.atleast_1d(values)
        # With the two classes far apart in memory, sums over them run as whole-array operations.
        return np.moveaxis(np.stack([1 - values if self.are_probabilities else np.zeros_like(values), values]), 0, -1)

    def scores(self, outputs: Outputs) -> Array:
        """Return the class scores, shaped (examples, positions, classes)."""
        values = self.classes_last(outputs)
        return values.reshape(len(values), math.prod(values.shape[1:-1]), values.shape[-1])

    def logits(self, scores: Array) -> Array:
        return np.log(np.maximum(scores, 1e-8)) if self.are_probabilities else scores


class Boxes(NamedTuple):
    """The outputs that hold a detector's results. A packed layout has everything in `boxes`."""

    layout: BoxLayout
    boxes: str
    scores: str | None = None
    classes: str | None = None


class Slice(NamedTuple):
    """A range along one axis of an output, which gets an SQNR of its own."""

    output: str
    axis: int
    start: int
    end: int

    def of(self, outputs: Outputs) -> Array:
        return np.asarray(outputs[self.output][(*[slice(None)] * self.axis, slice(self.start, self.end))])

    def __str__(self) -> str:
        return f"{self.output}[{':, ' * self.axis}{self.start}:{self.end}]"


@dataclass(frozen=True)
class Task:
    """What a model does, and which of its outputs hold the results."""

    kind: Kind | None = None  # None where it could not be told safely
    output: str | None = None  # that the metric reads
    predictions: Predictions | None = None
    decisions: str | None = None  # an integer or string output, such as an ArgMax, where there are no scores
    boxes: Boxes | None = None
    labelled_classes: int = 0  # how many classes the labels show, where they show several
    has_negative_class: bool = False  # whether a label of −1 is a class, and not a mark to skip
    is_inferred: bool = True

    def describe(self) -> str:
        if not self.kind:
            assumed = self.predictions and not self.predictions.is_certain and self.predictions.output
            return f"unknown; KL takes {assumed!r} for class scores" if assumed else "unknown"
        layout = f" in the {self.boxes.layout} layout" if self.boxes else ""
        return f"{self.kind.replace('_', ' ')}, from {self.output!r}{layout}{' (inferred)' * self.is_inferred}"


def is_float_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def are_shares(values: Array) -> bool:
    """Return whether all the values lie between 0 and 1."""
    return bool(((values >= 0) & (values <= 1)).all())


def token_mask(feed: Feed, shape: tuple[int, ...]) -> Array | None:
    """Return which (example, token) positions of an output are not padding, or None if no input says."""
    if len(shape) != 3 or not shape[1]:
        return None
    # In a model that has both halves, the outputs are the decoder's.
    needed = "decoder" if "decoder_input_ids" in feed else ""
    for name, mask in feed.items():
        name = name.lower()
        if "mask" not in name or "encoder" in name or needed not in name or mask.shape[:-1] != shape[:1]:
            continue
        cached = mask.shape[1] - shape[1]  # a decoder's mask also covers its cached tokens
        fits = cached == 0 or any(array.ndim > 3 and cached in array.shape[1:] for array in feed.values())
        if fits and ((mask == 0) | (mask == 1)).all():
            return np.asarray(mask[:, cached:] != 0)
    return None


def without_padding(feed: Feed, *arrays: Array) -> tuple[Array, ...]:
    """Return arrays of one shape without the positions that the feed's attention mask marks as padding."""
    mask = token_mask(feed, arrays[0].shape)
    if mask is None or mask.all() or any(array.shape != arrays[0].shape for array in arrays):
        return arrays
    return tuple(array[mask] for array in arrays)


def token_input(feed: Feed, shape: tuple[int, ...]) -> str | None:
    """Return the name of the input that holds the token at each (example, token) position of an output."""
    names = [name for name, array in feed.items() if array.dtype.kind == "i" and array.shape == shape[:2]]
    return next((name for name in names if "input_ids" in name or name == "tokens" or len(feed) == 1), None)
