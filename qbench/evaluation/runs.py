"""Running a quantized graph on samples and scoring it. All of this pickles, so any worker can do it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from qbench.backends.draws import seed_input, with_seeded_draws
from qbench.backends.partitions.incremental import IncrementalRunner
from qbench.backends.partitions.partitioner import PartitionMode
from qbench.backends.protocol import Allocator, Backend, Model, Runner
from qbench.data.store import SampleStore
from qbench.evaluation.scoring import Score, Scorer
from qbench.graph.graph import Graph
from qbench.importers.load import Source
from qbench.metrics.outputs.arrays import as_arrays
from qbench.metrics.task import Outputs
from qbench.quantization.integer_io import IntegerIO
from qbench.support.cache import Once
from qbench.support.progress import Job
from qbench.support.threads import ordered_map

type Finish[T] = Callable[[int, Outputs], T]


@dataclass(frozen=True)
class Partitioned:
    """A graph that runs partition by partition. `base` and `first_alone` are as for `IncrementalRunner.run`."""

    executor: IncrementalRunner
    graph: Graph
    io: IntegerIO
    mode: PartitionMode
    job: Job
    base: Graph | None = None
    first_alone: bool = False

    def keep(self) -> None:
        """Mark this graph as the one in use, so that the executor keeps its cached activations."""
        self.executor.keep(with_seeded_draws(self.graph), self.mode, repr(self.io.inputs))

    def run[T](self, samples: SampleStore, finish: Finish[T]) -> Iterator[T]:
        """Yield `finish(index, float outputs)` for each sample in order."""
        graph = with_seeded_draws(self.graph)
        return self.executor.run(
            graph,
            samples,
            lambda index, outputs: finish(index, self.io.dequantize(outputs)),
            self.job,
            self.mode,
            lambda feed: self.io.quantize(feed) | seed_input(graph, feed),
            repr(self.io.inputs),
            self.base and with_seeded_draws(self.base),
            self.first_alone,
        )


def _start(model: Model | Source, backend: Backend, allocator: Allocator) -> Runner:
    content = model.unchanged_content() if isinstance(model, Source) else model
    return backend.load(content, allocator)


class Whole:
    """A file or a graph that runs in one session, which is opened on first use."""

    def __init__(
        self, model: Model | Source, io: IntegerIO, backend: Backend, allocator: Allocator = Allocator.OWN_ARENA
    ) -> None:
        model = with_seeded_draws(model) if isinstance(model, Graph) else model
        self.runner, self._io = Once(partial(_start, model, backend, allocator)), io
        self._graph = model if isinstance(model, Graph) else None

    def run[T](self, samples: SampleStore, finish: Finish[T]) -> Iterator[T]:
        """Yield `finish(index, float outputs)` for each sample in order."""
        runner, io = self.runner(), self._io

        def run_one(index: int) -> T:
            feed = samples[index].feed
            seed = seed_input(self._graph, feed) if self._graph else {}
            return finish(index, io.dequantize(runner.run(io.quantize(feed) | seed)))

        return ordered_map(run_one, range(len(samples)))


def scores(model: Partitioned | Whole, scorer: Scorer, samples: SampleStore, _start_index: int = 0) -> Iterator[Score]:
    """Run a model on samples, and yield the score of each."""
    return model.run(samples, partial(scorer.score, samples))


def are_equal(whole: Outputs, partitioned: Outputs) -> bool:
    """Return whether two sets of outputs are equal within float rounding, which is far below a quantizer's step."""
    partitioned = as_arrays(partitioned)
    for name, expected in as_arrays(whole).items():
        found = partitioned[name]
        if expected.dtype.kind in "fiub" and expected.shape == found.shape:
            values = expected.astype(float)
            tolerance = 2e-5 * np.abs(values).max(initial=0, where=np.isfinite(values))
            if not np.allclose(values, found, 0, tolerance, equal_nan=True):
                return False
        elif not np.array_equal(expected, found):
            return False
    return True
