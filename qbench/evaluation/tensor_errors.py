"""Measuring each tensor's error on a few samples. Capturing tensors breaks fusions, so no edit waits for this."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from qbench.backends.capture import ActivationCapture
from qbench.backends.protocol import Backend
from qbench.calibration.statistics import Statistics
from qbench.data.store import Feed, SampleStore
from qbench.evaluation.candidate import Candidate, TensorView
from qbench.evaluation.scoring import decibels, power
from qbench.metrics.task import without_padding
from qbench.quantization.operators import UNBOUNDED
from qbench.support.cache import Array, Once
from qbench.support.progress import Job
from qbench.support.threads import ordered_map, threads_for

FEEDS = 8
_KEPT_VALUES = 1024  # for each tensor and feed


@dataclass(frozen=True, eq=False)
class TensorError:
    """The error of one tensor: local, from its own quantizer alone, and accumulated, from all before it too."""

    power: Array  # signal, accumulated noise, local noise
    channel_power: Array | None  # the same three, for each channel
    kept: Array  # rows of float, accumulated and local values, at seeded places
    has_qparams: bool

    @property
    def sqnr_db(self) -> float:
        return float(decibels(self.power[0], self.power[1]))

    @property
    def local_sqnr_db(self) -> float:
        return float(decibels(self.power[0], self.power[2])) if self.has_qparams else math.nan

    def __add__(self, other: "TensorError") -> "TensorError":
        ours, theirs = self.channel_power, other.channel_power
        channels = ours + theirs if ours is not None and theirs is not None and ours.shape == theirs.shape else None
        return TensorError(self.power + other.power, channels, np.hstack([self.kept, other.kept]), self.has_qparams)


def _measure(reference: Array, values: Array, view: TensorView, axis: int, feed: Feed) -> TensorError | None:
    if reference.shape != values.shape or not reference.size:
        return None
    forms = without_padding(feed, reference, view.real(values), view.rounded(reference) if view.qparams else reference)
    if not forms[0].size:
        return None
    if view.useful != UNBOUNDED:
        forms = tuple(form.clip(*view.useful) for form in forms)
    places = np.random.default_rng(0).integers(0, forms[0].size, min(_KEPT_VALUES, forms[0].size))
    kept = np.stack([form.reshape(-1)[places] for form in forms])
    if forms[0].ndim > 1:
        shape = forms[0].shape
        axis %= len(shape)
        with np.errstate(all="ignore"):
            parts = (forms[0], forms[1] - forms[0], forms[2] - forms[0])
            blocks = [part.reshape(math.prod(shape[:axis]), shape[axis], -1) for part in parts]
            channels = np.stack([np.einsum("oci,oci->c", block, block) for block in blocks]).astype(float)
        if np.isfinite(channels).all():
            return TensorError(channels.sum(1), channels, kept, view.qparams is not None)
    totals = np.array([*power(forms[0], forms[1]), power(forms[0], forms[2])[1]])
    return TensorError(totals, None, kept, view.qparams is not None)


class TensorErrors:
    """Runs the float and a quantized model side by side, and compares their activations."""

    def __init__(self, statistics: Statistics, samples: SampleStore, backend: Backend) -> None:
        self._statistics, self.samples = statistics, samples[:FEEDS]
        self._backend = backend.with_threads(threads_for(len(self.samples)))
        graph = statistics.graph
        self._float_capture = Once(partial(ActivationCapture, graph, graph.activations, self._backend))

    def measure(self, candidate: Candidate, job: Job) -> Mapping[str, TensorError]:
        """Return the error of each tensor that both models have, by its name in the float model."""
        float_capture = self._float_capture()
        job.check()
        names = [view.name for view in candidate.tensors.values()]
        capture = ActivationCapture(candidate.graph, names, self._backend, in_partitions=False)

        def one_feed(index: int) -> dict[str, TensorError]:
            feed = self.samples[index].feed
            values, errors = dict(capture.run(feed, candidate.io.quantize)), {}
            for name, reference in float_capture.run(feed):
                job.check()
                if (view := candidate.tensors.get(name)) and view.name in values:
                    axis = self._statistics.channel_axis(name)
                    if error := _measure(reference, values[view.name], view, axis, feed):
                        errors[name] = error
            return errors

        totals: dict[str, TensorError] = {}
        count = len(self.samples)
        for errors in job.track("Measuring tensor errors", ordered_map(one_feed, range(count)), count):
            totals |= {name: totals[name] + error if name in totals else error for name, error in errors.items()}
        return totals
