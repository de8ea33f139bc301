"""Passes of the float model over the calibration samples. Each may run on any worker, on any part of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from qbench.backends.capture import ActivationCapture
from qbench.backends.protocol import Backend
from qbench.calibration.channel_histograms import ChannelObserver
from qbench.calibration.hessian import HessianObserver, HessianStatistics, Patches
from qbench.calibration.summary import Observer
from qbench.data.store import SampleStore
from qbench.graph.graph import Graph
from qbench.parallel.workers import Workers
from qbench.support.cache import Array, Once
from qbench.support.progress import Job
from qbench.support.threads import ordered_map

ObserverFactory = Callable[[], Observer | ChannelObserver]


def _observe(
    capture: Once[ActivationCapture], factories: Mapping[str, ObserverFactory], samples: SampleStore, _: int
) -> Iterator[list[Any] | None]:
    """Feed each sample's tensors to observers. Yield None after each sample, and then the observers' results."""
    observers, run = {name: make() for name, make in factories.items()}, capture().run

    def add(index: int) -> None:
        for name, array in run(samples[index].feed):
            observers[name].add(array)

    yield from ordered_map(add, range(len(samples)))
    yield [observers.pop(name).result() for name in factories]


def _sample_patches(
    capture: Once[ActivationCapture], batch: Sequence[Patches], feeds: int, samples: SampleStore, start: int
) -> Iterator[list[Array]]:
    def sample(index: int) -> list[Array]:
        found = {
            patches: patches.sample(array, feeds, start + index)
            for name, array in capture().run(samples[index].feed)
            for patches in batch
            if patches.tensor == name
        }
        return [found[patches] for patches in batch]

    return ordered_map(sample, range(len(samples)))


class Passes:
    """Runs the float model over the calibration samples on the workers, and merges what they observe."""

    def __init__(self, graph: Graph, samples: SampleStore, backend: Backend, workers: Workers) -> None:
        self._graph, self._samples, self._workers = graph, samples, workers
        self._backend = backend.with_threads(workers.threads(len(samples)))

    def gather(self, stage: str, factories: Mapping[str, ObserverFactory], job: Job) -> list[Any]:
        """Feed each named tensor to an observer from its factory, and return the merged results in the same order."""
        capture, count = (
            Once(partial(ActivationCapture, self._graph, list(factories), self._backend)),
            len(self._samples),
        )
        done, totals = 0, list[Any]()
        job.report(stage, done, count)
        for results in self._workers.over(partial(_observe, capture, factories), self._samples, job):
            if results is None:
                job.report(stage, done := done + 1, count)
            else:
                totals = [a.merged(b) for a, b in zip(totals, results, strict=True)] if totals else results
        return totals

    def hessian(self, batch: Sequence[Patches], job: Job) -> list[HessianStatistics]:
        """Return the Hessian statistics of a batch of layers.

        The workers only draw patches. They are summed here, in sample order, since the rounding depends on the order.
        """
        capture = Once(partial(ActivationCapture, self._graph, {patches.tensor for patches in batch}, self._backend))
        observers, count = [HessianObserver(patches) for patches in batch], len(self._samples)
        sampled = self._workers.over(partial(_sample_patches, capture, batch, count), self._samples, job)
        for rows in job.track("Measuring layer inputs", sampled, count):
            for observer, part in zip(observers, rows, strict=True):
                observer.add(part)
        return [observer.result() for observer in observers]
