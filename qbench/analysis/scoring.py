"""Reducing a sample's outputs to the few numbers that a comparison needs."""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from qbench.analysis.metrics import MetricChoice, choose_metric
from qbench.analysis.task import Outputs, infer_task, is_float_array, token_mask
from qbench.data.shelf import Shelf, Slot
from qbench.data.store import Feed, Sample, SampleStore
from qbench.runtime.runner import Runner
from qbench.support.cache import Array

_REFERENCE_MEMORY_BYTES = 256 * 2**20


class Score(NamedTuple):
    """Of one feed. The arrays have a row for each of its examples."""

    power: Array  # signal and noise, for each float output and then each slice
    divergence: Array | None  # summed KL, equal predictions, and the number of predictions
    predicted: Array | None  # the float and the quantized model's class, where there is one per example
    float_metric: Array | None
    metric: Array | None


def power(reference: Array, values: Array) -> tuple[float, float]:
    """The sums of squares of a float tensor and of its error."""
    reference, values = (
        np.asarray(a, np.result_type(a.dtype, np.float32)).reshape(-1) for a in (reference, values)
    )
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


class Scorer:
    """Scores outputs against those of the user's own file, which it runs once for each sample."""

    def __init__(self, reference: Runner, samples: SampleStore, metric: MetricChoice) -> None:
        self._runner = reference
        self._shelf = Shelf(_REFERENCE_MEMORY_BYTES)
        self._slots: dict[str, dict[str, Slot]] = {}
        self._float_metrics: dict[tuple[str, bytes], Array] = {}
        self._lock = threading.Lock()
        outputs = self.reference(samples, 0)
        self.task = infer_task(outputs, samples[0])
        self.metric = choose_metric(metric, self.task, samples[0])
        self.float_outputs = tuple(name for name, value in outputs.items() if is_float_array(value))
        self.score(samples, 0, outputs)  # so that a metric that does not fit fails now

    def reference(self, samples: SampleStore, index: int) -> Outputs:
        key = samples.sample_keys[index]
        if key not in self._slots:
            outputs = self._runner.run(samples[index].feed)
            with self._lock:
                self._slots[key] = {
                    n: self._shelf.put(v) for n, v in outputs.items() if isinstance(v, np.ndarray)
                }
        return {name: self._shelf.get(slot) for name, slot in self._slots[key].items()}

    def score(self, samples: SampleStore, index: int, outputs: Outputs) -> Score:
        sample, reference = samples[index], self.reference(samples, index)
        powers = [power(*without_padding(sample.feed, reference[n], outputs[n])) for n in self.float_outputs]
        for name, axis, start, end in self.task.slices:
            part = (*[slice(None)] * axis, slice(start, end))
            powers.append(power(reference[name][part], outputs[name][part]))
        metrics: tuple[Array | None, Array | None] = None, None
        if self.metric:
            key = samples.sample_keys[index], b"" if sample.label is None else sample.label.tobytes()
            if key not in self._float_metrics:
                self._float_metrics[key] = self.metric.measure(reference, sample)
            metrics = self._float_metrics[key], self.metric.measure(outputs, sample)
        return Score(np.array(powers).reshape(-1, 2), *self._divergence(sample, reference, outputs), *metrics)

    def _divergence(
        self, sample: Sample, reference: Outputs, outputs: Outputs
    ) -> tuple[Array | None, Array | None]:
        predictions = self.task.predictions
        if predictions:
            before, after = predictions.scores(reference), predictions.scores(outputs)
            if before.shape != after.shape or not before.size:
                return np.array([[0, before.shape == after.shape, 1]], float), None
            with np.errstate(all="ignore"):
                p, q = predictions.log_probabilities(before), predictions.log_probabilities(after)
                weights = np.exp(p)
                p -= q
                kl = np.einsum("bpc,bpc->bp", weights, p)
                if not np.isfinite(kl).all():  # a masked class is -inf on both sides
                    kl = np.nan_to_num(
                        np.where(weights > 0, weights * p, 0).sum(-1), nan=np.inf, posinf=np.inf
                    )
            before, after, mask = before.argmax(-1), after.argmax(-1), token_mask(sample.feed, before.shape)
        elif name := self.task.decisions:
            before, after = np.atleast_1d(reference[name]), np.atleast_1d(outputs[name])
            if before.shape != after.shape or not before.size:
                return np.array([[0, before.shape == after.shape, 1]], float), None
            before, after = before.reshape(len(before), -1), after.reshape(len(after), -1)
            kl, mask = np.zeros(before.shape), None
        else:
            return None, None
        valid = np.ones(before.shape, bool) if mask is None else mask
        columns = np.where(valid, np.maximum(kl, 0), 0), valid & (before == after), valid
        predicted = np.hstack([before, after]) if before.shape[1] == 1 else None
        return np.column_stack([column.sum(1, dtype=float) for column in columns]), predicted
