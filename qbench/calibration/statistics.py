"""The float model's statistics on the calibration samples, each gathered when it is first asked for.

They are kept on disk too, so that the same model and samples are never calibrated twice.
"""

import math
import threading
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from qbench.backends.protocol import Backend
from qbench.calibration.affine import Affine
from qbench.calibration.channel_histograms import ChannelCounts, ChannelHistograms, ChannelObserver
from qbench.calibration.gains import channel_gains
from qbench.calibration.hessian import HessianStatistics, Patches
from qbench.calibration.histogram import Histogram
from qbench.calibration.passes import Passes
from qbench.calibration.summary import Observer, Summary, Totals
from qbench.data.store import SampleStore
from qbench.graph.graph import Graph
from qbench.parallel.workers import Workers
from qbench.support.disk import DiskCache, Rows
from qbench.support.progress import Job

_HESSIAN_BYTES = 2**30
_IMAGE_OPS = frozenset({"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize"})
_AXIS_MOVERS = frozenset({"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "MatMul", "Gemm", "Einsum"})


def channels_first(graph: Graph) -> set[str]:
    """Return the tensors whose channels are on axis 1, as around a Conv, and not on the last axis."""
    found: set[str] = set()
    for node in graph.by_name.values():
        if node.op in _IMAGE_OPS:
            found.update((node.inputs[0], node.outputs[0]))
        elif node.op not in _AXIS_MOVERS and not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


class Statistics:
    """The calibration statistics of one float graph on one set of samples, gathered on demand."""

    def __init__(
        self, graph: Graph, samples: SampleStore, backend: Backend, workers: Workers, check_weights: Callable[[], None]
    ) -> None:
        self.graph, self.samples = graph, samples
        self._passes, self._workers = Passes(graph, samples, backend, workers), workers
        self._disk = DiskCache(
            "statistics", graph.key, samples.sample_keys, backend.fingerprint, check_scope=check_weights
        )
        self._first_axis = channels_first(graph)
        self._summaries: dict[str, Summary] = {}
        self._by_channel: dict[str, ChannelHistograms] = {}
        self._hessian: dict[Patches, HessianStatistics] = {}
        self.observable = frozenset(graph.activations)
        # A tensor that only feeds a Relu is rarely quantized, and leaving it out lets the two stay fused.
        # Fusion changes float rounding, so each tensor is always gathered along with the same others.
        readers = {name: graph.only_reader(name) for name in graph.activations if name in graph.producers}
        self.deferred = frozenset(
            name
            for name, reader in readers.items()
            if reader and reader.op in ("Relu", "Clip") and graph.producers[name].op in ("Conv", "Add")
        )

    def warm_up(self) -> None:
        """Start loading the compiled loops, if calibration will need them. That takes as long as a session does."""
        if not self._disk.has(self._totals_key("")):
            threading.Thread(target=Observer(1).add, args=[np.ones(1, np.float32)], name="qbench-loading").start()

    def channel_axis(self, tensor: str) -> int:
        return 1 if tensor in self._first_axis else -1

    def known(self, tensor: str) -> Summary | None:
        """Return a tensor's summary if it has been gathered, without calibrating."""
        return self._summaries.get(tensor)

    def _cached(self, key: object, gather: Callable[[], Rows]) -> Rows:
        if (rows := self._disk.get(key)) is None:
            rows = gather()
            if self._workers.are_alike:  # or they would pass for this machine's
                self._disk.put(key, rows)
        return rows

    def _companions(self, tensor: str) -> list[str]:
        """Return the tensors that are gathered in the same pass as this one."""
        return [name for name in self.graph.activations if (name in self.deferred) == (tensor in self.deferred)]

    def _totals_key(self, tensor: str) -> tuple[str, dict[str, int]]:
        return "totals", {name: self.channel_axis(name) for name in self._companions(tensor)}

    def summary(self, tensor: str, job: Job) -> Summary:
        """Return a tensor's extremes and histogram, calibrating first if they are not cached."""
        if tensor not in self._summaries:
            _, axes = key = self._totals_key(tensor)
            factories = {name: partial(Observer, axis) for name, axis in axes.items()}
            rows = self._cached(key, partial(self._passes.gather, "Calibrating", factories, job))
            self._summaries |= {name: Totals(*row).summary(axes[name]) for name, row in zip(axes, rows, strict=True)}
        return self._summaries[tensor]

    def channel_histograms(self, tensor: str, job: Job) -> ChannelHistograms:
        """Return the per-channel histograms of a tensor. Its summary must have channels."""
        if tensor not in self._by_channel:
            known = {name: found for name in self._companions(tensor) if (found := self.summary(name, job).channels)}
            factories = {name: partial(ChannelObserver, channels) for name, channels in known.items()}
            gather = partial(self._passes.gather, "Calibrating channels", factories, job)
            rows = self._cached(("channels", list(known)), gather)
            for (name, channels), row in zip(known.items(), rows, strict=True):
                gains = channel_gains(self.graph, name, len(channels.mean))
                self._by_channel[name] = ChannelHistograms(channels, gains, ChannelCounts(*row))
        return self._by_channel[tensor]

    def histogram(
        self,
        tensor: str,
        job: Job,
        affine: Affine | None = None,
        low: float = -math.inf,
        high: float = math.inf,
    ) -> Histogram:
        """Return the histogram that a tensor's quantizer must cover: clamped to `low`..`high`, then equalized."""
        summary = self.summary(tensor, job)
        if affine and summary.channels:
            return self.channel_histograms(tensor, job).histogram(affine, low, high)
        return summary.histogram.clamped(low, high)

    def hessian(self, patches: Patches, job: Job) -> HessianStatistics | None:
        """Return the Hessian statistics of a layer's input, or None inside control flow or without finite values."""
        batch = next((batch for batch in self._hessian_batches if patches in batch), None)
        if batch and patches not in self._hessian:
            self._hessian.clear()  # before the next batch takes as much memory again
            rows = self._cached(("moments", batch), partial(self._passes.hessian, batch, job))
            self._hessian = {wanted: HessianStatistics(*row) for wanted, row in zip(batch, rows, strict=True)}
        return self._hessian[patches] if batch and self._hessian[patches].rows > 1 else None

    @cached_property
    def _hessian_batches(self) -> list[list[Patches]]:
        """The layers' patches, in batches that each fit in memory and are gathered in one pass."""
        batches: list[list[Patches]] = [[]]
        for patches in dict.fromkeys(filter(None, (Patches.of(node, self.graph) for node in self.graph.nodes))):
            if sum(other.nbytes for other in batches[-1]) > _HESSIAN_BYTES:
                batches.append([])
            batches[-1].append(patches)
        return batches
