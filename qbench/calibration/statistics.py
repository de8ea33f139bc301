"""The float model's statistics on the calibration samples, each gathered when it is first asked for."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import TypeVar

from qbench.calibration.affine import Affine
from qbench.calibration.gains import channel_gains
from qbench.calibration.histogram import Histogram
from qbench.calibration.moments import Moments, Patches
from qbench.calibration.spread import Spread
from qbench.calibration.summary import Summary, Tally
from qbench.data.store import SampleStore
from qbench.model.graph import Graph
from qbench.runtime.runner import Runtime
from qbench.runtime.taps import Taps
from qbench.support.cache import Array
from qbench.support.parallel import ordered_map, threads_for
from qbench.support.progress import Job

T = TypeVar("T")

_MOMENT_BYTES = 2**30
_IMAGE_OPS = frozenset({"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize"})
_AXIS_MOVERS = frozenset({"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "MatMul", "Gemm", "Einsum"})


def channels_first(graph: Graph) -> set[str]:
    """The tensors whose channels are on axis 1, as around a Conv, and not on the last axis."""
    found: set[str] = set()
    for node in graph.by_name.values():
        if node.op in _IMAGE_OPS:
            found.update((node.inputs[0], node.outputs[0]))
        elif node.op not in _AXIS_MOVERS and not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


class Statistics:
    def __init__(self, graph: Graph, samples: SampleStore, runtime: Runtime) -> None:
        self.graph, self.samples = graph, samples
        self._runtime = runtime.with_threads(threads_for(len(samples)))
        self._first_axis = channels_first(graph)
        self._summaries: dict[str, Summary] = {}
        self._spreads: dict[str, Spread] = {}
        self._moments: dict[Patches, Moments] = {}
        self.observable = frozenset(graph.activations)
        # A tensor that only feeds a Relu is rarely quantized, and leaving it out lets the two stay fused.
        # Fusion changes float rounding, so each tensor is always gathered along with the same others.
        readers = {name: graph.only_reader(name) for name in graph.activations if name in graph.producers}
        self.deferred = frozenset(
            name
            for name, reader in readers.items()
            if reader and reader.op in ("Relu", "Clip") and graph.producers[name].op in ("Conv", "Add")
        )

    def channel_axis(self, tensor: str) -> int:
        return 1 if tensor in self._first_axis else -1

    def known(self, tensor: str) -> Summary | None:
        """A tensor's summary, if it has been gathered."""
        return self._summaries.get(tensor)

    def summary(self, tensor: str, job: Job) -> Summary:
        if tensor not in self._summaries:
            late = tensor in self.deferred
            self._gather([name for name in self.graph.activations if (name in self.deferred) == late], job)
        return self._summaries[tensor]

    def _gather(self, tensors: Collection[str], job: Job) -> None:
        tallies = {name: Tally(self.channel_axis(name)) for name in tensors}
        self._feed("Calibrating", tallies, job)
        self._summaries |= {name: tallies.pop(name).summary() for name in tensors}

    def spread(self, tensor: str, job: Job) -> Spread:
        """The histograms of the channels of a tensor whose summary has channels."""
        if tensor not in self._spreads:
            names = [name for name in self.graph.activations if (name in self.deferred) == (tensor in self.deferred)]
            spreads = {
                name: Spread(channels, channel_gains(self.graph, name, len(channels.mean)))
                for name in names
                if (channels := self.summary(name, job).channels)
            }
            self._feed("Calibrating channels", spreads, job)
            self._spreads |= spreads
        return self._spreads[tensor]

    def histogram(
        self,
        tensor: str,
        job: Job,
        affine: Affine | None = None,
        low: float = -math.inf,
        high: float = math.inf,
    ) -> Histogram:
        """Of the values that a tensor's grid has to cover: clamped to `low`..`high`, then through the affine."""
        summary = self.summary(tensor, job)
        if affine and summary.channels:
            return self.spread(tensor, job).histogram(affine, low, high)
        return summary.histogram.clamped(low, high)

    def moments(self, patches: Patches, job: Job) -> Moments | None:
        """Of a layer's input. None inside control flow, and where no finite values arrived."""
        batch = next((batch for batch in self._moment_batches if patches in batch), None)
        if batch and patches not in self._moments:
            self._moments.clear()  # before the next batch takes as much memory again
            moments = {wanted: Moments(wanted) for wanted in batch}

            def sample(index: int, values: dict[str, Array]) -> list[Array]:
                return [wanted.sample(values[wanted.tensor], len(self.samples), index) for wanted in batch]

            for rows in self._each("Measuring layer inputs", {wanted.tensor for wanted in batch}, sample, job):
                for own, part in zip(moments.values(), rows, strict=True):
                    own.add(part)
            for own in moments.values():
                own.flush()
            self._moments = moments
        return self._moments[patches] if batch and self._moments[patches].rows > 1 else None

    @cached_property
    def _moment_batches(self) -> list[list[Patches]]:
        """The layers whose moments are gathered in one pass."""
        batches: list[list[Patches]] = [[]]
        for patches in dict.fromkeys(filter(None, (Patches.of(node, self.graph) for node in self.graph.nodes))):
            if sum(other.nbytes for other in batches[-1]) > _MOMENT_BYTES:
                batches.append([])
            batches[-1].append(patches)
        return batches

    def _feed(self, stage: str, sinks: Mapping[str, Tally | Spread], job: Job) -> None:
        def add(_: int, values: dict[str, Array]) -> None:
            for name, array in values.items():
                sinks[name].add(array)

        for _ in self._each(stage, sinks, add, job):
            pass

    def _each(
        self, stage: str, tensors: Collection[str], use: Callable[[int, dict[str, Array]], T], job: Job
    ) -> Iterator[T]:
        """Run the float model on each sample, and yield in order what `use` makes of the tensors."""
        taps, count = Taps(self.graph, tensors, self._runtime), len(self.samples)
        return job.track(stage, ordered_map(lambda i: use(i, taps.run(self.samples[i].feed)), range(count)), count)
