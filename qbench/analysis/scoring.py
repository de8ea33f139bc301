"""Reducing a sample's outputs to the few numbers that a comparison needs."""

import math
import threading
import warnings
from typing import Any, NamedTuple

import numpy as np

from qbench.analysis.metrics.base import Metric
from qbench.analysis.metrics.choice import choose_metric
from qbench.analysis.metrics.custom import WholeSetMetric
from qbench.analysis.metrics.inference import infer_task
from qbench.analysis.metrics.options import MetricChoice, as_scoring
from qbench.analysis.metrics.softmax import Divergence, diverge
from qbench.analysis.reference import Reference
from qbench.analysis.task import Outputs, Task, is_float_array, token_mask
from qbench.cluster.parcels import Resident
from qbench.data.store import Feed, SampleStore
from qbench.support.cache import Array
from qbench.support.errors import QbenchWarning


class Score(NamedTuple):
    """Of one feed. The arrays have a row for each of its examples."""

    power: Array  # signal and noise, for each float output and then each slice
    divergence: Array | None  # summed KL, equal predictions, and the number of predictions
    predicted: Array | None  # the float and the quantized model's class, where there is one per example
    float_metric: Array | None
    metric: Array | None


def power(reference: Array, values: Array) -> tuple[float, float]:
    """The sums of squares of a float tensor and of its error."""
    reference, values = (np.asarray(a, np.result_type(a.dtype, np.float32)).reshape(-1) for a in (reference, values))
    if reference.size != values.size:  # as after NonMaxSuppression: what one side lacks is all error
        size = max(reference.size, values.size)
        reference, values = (np.pad(a, (0, size - a.size)) for a in (reference, values))
    with np.errstate(all="ignore"):
        error = values - reference
        signal, noise = float(reference @ reference), float(error @ error)
        if math.isfinite(signal + noise):
            return signal, noise
        # Masks, and whatever else is not finite in the float model, carry no signal.
        kept = np.abs(reference) < 1e30
        reference, error = reference[kept].astype(float), error[kept].astype(float)
        noise = float(error @ error)
        return float(reference @ reference), noise if math.isfinite(noise) else math.inf


def decibels(signal: Any, noise: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.where(noise > 0, 10 * np.log10(np.divide(signal, noise)), np.inf)[()]


def without_padding(feed: Feed, *arrays: Array) -> tuple[Array, ...]:
    mask = token_mask(feed, arrays[0].shape)
    if mask is None or mask.all() or any(array.shape != arrays[0].shape for array in arrays):
        return arrays
    return tuple(array[mask] for array in arrays)


class Scorer(Resident):
    """Scores outputs against those of the user's own file. Thread-safe."""

    def __init__(
        self, reference: Reference, task: Task, metric: Metric | None, float_outputs: tuple[str, ...], feeds: int = 0
    ) -> None:
        """The float model is judged once this many distinct `feeds` have been scored."""
        self._reference, self.reference = reference, reference.of
        self.task, self.metric, self.float_outputs = task, metric, float_outputs
        self._float_metrics: dict[tuple[str, str], Array] = {}
        self._feeds_to_doubt = feeds
        self.doubt = ""
        self._lock = threading.Lock()

    @classmethod
    def fitted(cls, reference: Reference, samples: SampleStore, choice: MetricChoice) -> "Scorer":
        """With the task and the metric that suit the model and its samples."""
        scoring, outputs = as_scoring(choice), reference.of(samples, 0)
        task = infer_task(scoring, samples, outputs, reference.run)
        metric = choose_metric(scoring, task, samples[0], outputs)
        float_outputs = tuple(name for name, value in outputs.items() if is_float_array(value))
        scorer = cls(reference, task, metric, float_outputs, len(set(samples.sample_keys)))
        scorer._try_metric(samples)
        return scorer

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self._reference, self.task, self.metric, self.float_outputs)

    def _try_metric(self, samples: SampleStore) -> None:
        """So that a metric that does not fit fails on opening."""
        if not self.metric:
            return
        indices = range(len(samples) if isinstance(self.metric, WholeSetMetric) else 1)
        rows = [self._float_metric(samples, index, self.reference(samples, index)) for index in indices]
        if isinstance(self.metric, WholeSetMetric):
            self.metric.evaluate(np.concatenate(rows))

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.doubt, f"Task: {self.task.describe()}"]))

    def score(self, samples: SampleStore, index: int, outputs: Outputs) -> Score:
        sample, reference = samples[index], self.reference(samples, index)
        divergence, predicted, known = self._compare_predictions(sample.feed, reference, outputs)
        powers = [
            known.get(name) or power(*without_padding(sample.feed, reference[name], outputs[name]))
            for name in self.float_outputs
        ]
        for part in self.task.slices:
            pair = part.of(reference), part.of(outputs)
            powers.append(power(*(pair if part.axis < 2 else without_padding(sample.feed, *pair))))
        metrics: tuple[Array | None, Array | None] = None, None
        if self.metric:
            metrics = (
                self._float_metric(samples, index, reference),
                self.metric.measure(outputs, sample, reference),
            )
        return Score(np.array(powers).reshape(-1, 2), divergence, predicted, *metrics)

    def _float_metric(self, samples: SampleStore, index: int, reference: Outputs) -> Array:
        assert self.metric
        key = samples.key_of(index)
        if key not in self._float_metrics:
            self.note(samples, index, self.metric.measure(reference, samples[index], reference))
        return self._float_metrics[key]

    def note(self, samples: SampleStore, index: int, float_metric: Array | None) -> None:
        """Take in the float model's metric on a sample, which another process may have measured."""
        key = samples.key_of(index)
        with self._lock:
            if float_metric is not None and key not in self._float_metrics:
                self._float_metrics[key] = float_metric
                # Judged once, on a whole set: the first few samples of a sorted one may all be hard.
                if len(self._float_metrics) == self._feeds_to_doubt:
                    self._doubt_float_model(np.concatenate(list(self._float_metrics.values())))

    def _doubt_float_model(self, rows: Array) -> None:
        with np.errstate(all="ignore"):
            self.doubt = self.metric.doubt(rows) if self.metric else ""
        if self.doubt:
            warnings.warn(self.doubt, QbenchWarning, stacklevel=2)

    def _compare_predictions(
        self, feed: Feed, reference: Outputs, outputs: Outputs
    ) -> tuple[Array | None, Array | None, dict[str, tuple[float, float]]]:
        """Return a score's `divergence` and `predicted`, and any output's power that came with them."""
        predictions = self.task.predictions
        name = predictions.output if predictions else self.task.decisions
        if not name:
            return None, None, {}
        is_alike = reference[name].shape == outputs[name].shape
        if not is_alike or not reference[name].size:
            return np.array([[0, is_alike, 1]], float), None, {}
        if predictions:
            before, after = (predictions.logits(predictions.scores(side)) for side in (reference, outputs))
            found, mask = diverge(before, after), token_mask(feed, before.shape)
        else:
            sides = (np.atleast_1d(side[name]) for side in (reference, outputs))
            before, after = (values.reshape(len(values), -1) for values in sides)
            found, mask = Divergence(np.zeros(before.shape), before, after), None

        valid = np.ones(found.kl.shape, bool) if mask is None else mask
        columns = np.where(valid, np.maximum(found.kl, 0), 0), valid & (found.before == found.after), valid
        predicted = np.hstack([found.before, found.after]) if valid.shape[1] == 1 else None
        known = {}
        if predictions and not predictions.are_probabilities and found.power is not None:
            signal, noise = found.power[valid].sum(0)
            known[name] = signal, noise
        return np.column_stack([column.sum(1, dtype=float) for column in columns]), predicted, known
