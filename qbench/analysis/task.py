"""What a model's outputs mean: which one holds predictions, and which parts must be judged apart."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from qbench.data.store import Feed, Sample
from qbench.support.cache import Array

Outputs = Mapping[str, Any]

_PREDICTION_NAME = re.compile(r"logit|prob|softmax|class|score", re.IGNORECASE)
_OTHER_NAME = re.compile(r"hidden|embed|feature|pool|present|past|cache|box|state", re.IGNORECASE)
_SLICE_GAP = 8  # how much smaller one part of an output must be than the rest, to be judged apart
_MAX_SLICES = 4
_MAX_SLICED_AXIS = 512


class Predictions(NamedTuple):
    output: str
    axis: int  # of the classes
    are_probabilities: bool
    is_certain: bool  # if not, the output may as well be an embedding, for which KL says little

    def scores(self, outputs: Outputs) -> Array:
        """Shaped (examples, positions, classes)."""
        values = np.moveaxis(np.atleast_2d(outputs[self.output]), self.axis, -1)
        return values.reshape(len(values), -1, values.shape[-1]).astype(np.float32, copy=False)

    def log_probabilities(self, scores: Array) -> Array:
        if self.are_probabilities:
            scores = np.log(np.maximum(scores, 1e-8))
        shifted = scores - scores.max(-1, keepdims=True)
        shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
        return np.asarray(shifted)


class Slice(NamedTuple):
    output: str
    axis: int
    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.output}[{':, ' * self.axis}{self.start}:{self.end}]"


@dataclass(frozen=True)
class Task:
    predictions: Predictions | None = None
    decisions: str | None = None  # an integer output, such as an ArgMax, where there are no scores
    slices: tuple[Slice, ...] = field(default=())

    def describe(self) -> str:
        if not self.predictions:
            return f"decisions in {self.decisions!r}" if self.decisions else "values"
        return f"class scores in {self.predictions.output!r}{'' if self.predictions.is_certain else ' (assumed)'}"


def is_float_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def token_mask(feed: Feed, shape: tuple[int, ...]) -> Array | None:
    """Which of an output's (example, token) positions are not padding, if an input says so."""
    for name, array in feed.items():
        if "mask" in name.lower() and array.ndim == 2 and len(shape) == 3 and len(array) == shape[0]:
            # A decoder's mask also covers its cached tokens.
            is_binary = bool(((array == 0) | (array == 1)).all())
            return array[:, -shape[1] :] != 0 if is_binary and array.shape[1] >= shape[1] > 0 else None
    return None


def infer_task(outputs: Outputs, sample: Sample) -> Task:
    """Judge from the float model's outputs for one sample."""
    floats = {name: value for name, value in outputs.items() if is_float_array(value)}
    slices = tuple(part for name, value in floats.items() for part in _slices(name, value))
    has_classes = sample.label is not None and sample.label.dtype.kind in "iu"
    found = []
    for name, value in floats.items():
        is_named = bool(_PREDICTION_NAME.search(name))
        axis = 1 if value.ndim > 3 else -1
        if (
            not value.size
            or not value.ndim
            or value.shape[axis] < 2
            or (_OTHER_NAME.search(name) and not is_named)
        ):
            continue
        sums_to_one = bool(value.min() >= 0 and np.allclose(value.sum(axis, dtype=float), 1, atol=1e-2))
        is_flat = value.size == len(np.atleast_2d(value)) * value.shape[axis]
        # Independent scores between 0 and 1, as a Sigmoid gives, are no distribution.
        is_logits = (is_named or (has_classes and is_flat)) and not 0 <= value.min() <= value.max() <= 1
        if sums_to_one or is_logits or (value.ndim in (2, 3) and all(s.output != name for s in slices)):
            found.append(Predictions(name, axis, sums_to_one, sums_to_one or is_logits))
    predictions = max(found, key=lambda candidate: candidate.is_certain, default=None)
    if predictions and predictions.is_certain:
        slices = tuple(part for part in slices if part.output != predictions.output)
    integers = (
        name for name, value in outputs.items() if isinstance(value, np.ndarray) and value.dtype.kind in "iub"
    )
    return Task(predictions, None if predictions else next(integers, None), slices)


def _slices(name: str, value: Array) -> list[Slice]:
    """Runs along one axis whose values are of very different sizes, such as boxes and their scores."""
    for axis in range(1, value.ndim):
        if not 1 < value.shape[axis] <= _MAX_SLICED_AXIS or value.size < 8 * value.shape[axis]:
            continue
        rows = np.moveaxis(np.nan_to_num(value.astype(float), posinf=0, neginf=0), axis, 0)
        sizes = np.sqrt((rows.reshape(len(rows), -1) ** 2).mean(1))
        ordered = np.sort(sizes[sizes > 1e-7 * sizes.max()])
        gaps = np.flatnonzero(ordered[1:] > _SLICE_GAP * ordered[:-1])
        if gaps.size:
            is_large = sizes > ordered[gaps[-1]]
            edges = [0, *(np.flatnonzero(is_large[1:] != is_large[:-1]) + 1).tolist(), len(sizes)]
            if len(edges) <= _MAX_SLICES + 1:
                return [Slice(name, axis, start, end) for start, end in itertools.pairwise(edges)]
    return []
