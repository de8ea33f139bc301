"""Running a graph as a chain of partitions, skipping each partition whose results are already known."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from qbench.backends.onnxruntime.value_arena import ValueArena
from qbench.backends.partitions.handoff import with_channels_last
from qbench.backends.partitions.partitioner import Partitioner, PartitionMode
from qbench.backends.partitions.runner import PartitionRunner
from qbench.backends.protocol import Backend
from qbench.data.store import Feed, SampleStore
from qbench.graph.graph import Graph
from qbench.parallel import host
from qbench.parallel.payloads import Resident
from qbench.support.cache import Cache, digest
from qbench.support.progress import Job
from qbench.support.threads import concurrency_for, ordered_map

Values = dict[str, Any]

_MAX_CHUNK = 16
_MAX_CHUNK_COST = 2e11  # multiply-adds, so that progress shows about every second
_VERSIONS = 2  # of the values at each cut
_SESSION_OVERHEAD_BYTES = 2**20


class _Stage(NamedTuple):
    """A partition, with its place in the chain."""

    partition: Graph
    key: str  # of the partition and all its ancestors, and so of its results
    parents: frozenset[int]
    reads_feed: bool
    writes_output: bool
    spent: tuple[str, ...]  # the inputs that nothing later needs


def _stages(partitions: Sequence[Graph], whole: Graph, feed_key: str) -> list[_Stage]:
    stages: list[_Stage] = []
    writer: dict[str, int] = {}
    last_reader = {name: index for index, partition in enumerate(partitions) for name in partition.inputs}
    outputs = set(whole.outputs)
    for index, partition in enumerate(partitions):
        parents = sorted({writer[name] for name in partition.inputs if name in writer})
        key = digest(partition.key, feed_key, *(stages[parent].key for parent in parents))
        reads_feed = any(name not in writer for name in partition.inputs)
        spent = tuple(name for name in partition.inputs if last_reader[name] == index and name not in outputs)
        stages.append(
            _Stage(partition, key, frozenset(parents), reads_feed, not outputs.isdisjoint(partition.outputs), spent)
        )
        writer |= dict.fromkeys(partition.outputs, index)
    return stages


def _chunks(count: int, sample_cost: float, start_short: bool) -> Iterator[range]:
    """Yield runs of samples that go through each partition together, while its weights are in the CPU's cache.

    Each run reads all the weights from memory, which can take as long as a sample does. So they are few, and come
    in rounds with one of about equal length for each thread.
    """
    start, concurrency = 0, concurrency_for(count)
    longest = int(min(max(_MAX_CHUNK_COST // (sample_cost + 1), 1), _MAX_CHUNK))
    if start_short:
        yield range(start := 1)
    while start < count:
        end = min(count, start + concurrency * longest, (concurrency + 1) * start if start_short else count)
        edges = sorted({start + (end - start) * thread // concurrency for thread in range(concurrency + 1)})
        yield from itertools.starmap(range, itertools.pairwise(edges))
        start = end


class IncrementalRunner(Resident):
    """Keeps sessions for partitions, and each sample's values at the cuts, across the graphs of one model."""

    def __init__(self, partitioner: Partitioner, backend: Backend, float_bytes: int, budget_bytes: float) -> None:
        self._partitioner, self._backend = partitioner, backend
        self._arguments = partitioner, backend, float_bytes, budget_bytes
        self._stages = Cache[list[_Stage]](4)
        budget_bytes = host.within_limit(budget_bytes, 0.1)
        self._values = Cache[Values](budget_bytes, lambda v: sum(getattr(a, "nbytes", 0) for a in v.values()))
        self._arena = ValueArena()
        session_budget = float_bytes + 256 * _SESSION_OVERHEAD_BYTES
        self._sessions = Cache[tuple[PartitionRunner, int]](session_budget, lambda entry: entry[1])
        self._versions: dict[str, list[str]] = defaultdict(list)  # the stages that ended at a node, the latest last
        self._versions_lock = threading.Lock()  # sensitivity runs several graphs at once
        self.partitions_run = 0  # counted per sample

    def __reduce__(self) -> tuple[Any, ...]:
        return IncrementalRunner, self._arguments

    def _stages_of(self, graph: Graph, mode: PartitionMode, feed_key: str) -> list[_Stage]:
        def cut() -> list[_Stage]:
            return _stages(with_channels_last(self._partitioner.split(graph, mode), graph), graph, feed_key)

        return self._stages.fetch((graph.key, mode, feed_key), cut)

    def _supersede(self, stage: _Stage) -> str:
        """Note that a stage is in use, and return the key of any whose values are to make way for its own.

        They go one at a time, so that their memory is used again. Faulting in fresh pages can double an edit's time.
        """
        place = next((node.origin for node in reversed(stage.partition.nodes) if node.origin), "")
        with self._versions_lock:
            versions = self._versions[place] = [*(key for key in self._versions[place] if key != stage.key), stage.key]
            return versions.pop(0) if len(versions) > _VERSIONS else ""

    def keep(self, graph: Graph, mode: PartitionMode, prepare_key: str) -> None:
        """Count a graph's values as in use without running it, since the next edit starts from them."""
        for stage in self._stages_of(graph, mode, prepare_key)[:-1]:
            self._supersede(stage)

    def _runner(self, partition: Graph) -> PartitionRunner:
        weight = partition.weight_bytes + _SESSION_OVERHEAD_BYTES
        return self._sessions.fetch(partition.key, lambda: (PartitionRunner(partition, self._backend), weight))[0]

    def run[T](
        self,
        graph: Graph,
        samples: SampleStore,
        finish: Callable[[int, Values], T],
        job: Job,
        mode: PartitionMode = PartitionMode.BETWEEN_FUSIONS,
        prepare: Callable[[Feed], Feed] = dict,
        prepare_key: str = "",
        base: Graph | None = None,
        first_alone: bool = False,
    ) -> Iterator[T]:
        """Yield `finish(index, outputs)` for each sample in order, as soon as it is known.

        `prepare` turns a sample's feed into the graph's, and `prepare_key` differs whenever its results do.
        A trial that nothing will build on names its `base`, and only the values that it shares with that are kept.
        `first_alone` gives the first result sooner, and the last a little later.
        """
        if not samples:
            return
        stages = self._stages_of(graph, mode, prepare_key)
        kept = {stage.key for stage in stages[:-1]}  # final outputs can be huge, and nothing builds on them
        if base:
            kept &= {stage.key for stage in self._stages_of(base, mode, prepare_key)}
        constants = {name: graph.constants[name].array for name in graph.outputs if name in graph.constants}
        passes_input_on = not set(graph.inputs).isdisjoint(graph.outputs)
        replaced = [self._supersede(stage) if stage.key in kept else "" for stage in stages]

        def run_chunk(chunk: range) -> list[T]:
            values = {index: dict(constants) for index in chunk}
            to_run = {index: self._recall(stages, samples.sample_keys[index], values[index]) for index in chunk}
            for index in chunk:
                if passes_input_on or any(stages[position].reads_feed for position in to_run[index]):
                    values[index] |= prepare(samples[index].feed)
            results = []
            for position, stage in enumerate(stages):
                runner = self._runner(stage.partition) if any(position in own for own in to_run.values()) else None
                for index in chunk:
                    if runner and position in to_run[index]:
                        job.check()
                        known, sample_key = values[index], samples.sample_keys[index]
                        self._values.drop((replaced[position], sample_key))
                        outputs = runner.run(known)
                        if stage.key in kept:
                            outputs = {name: self._arena.keep(value) for name, value in outputs.items()}
                            self._values.put((stage.key, sample_key), outputs)
                        known |= outputs
                        for name in stage.spent:
                            del known[name]
                        self.partitions_run += 1
                    if stage is stages[-1]:  # at once, since a chunk's outputs together can be huge
                        known = values.pop(index)
                        results.append(finish(index, {name: known[name] for name in graph.outputs}))
            return results

        needed = self._recall(stages, samples.sample_keys[0], {})
        for _ in ordered_map(self._runner, [stages[position].partition for position in sorted(needed)]):
            job.check()
        chunks = _chunks(len(samples), self._partitioner.cost, first_alone)
        if first_alone:
            yield from run_chunk(next(chunks))
        for results in ordered_map(run_chunk, chunks):
            yield from results

    def _recall(self, stages: list[_Stage], sample_key: str, values: Values) -> set[int]:
        """Add what is known of one sample to `values`, and return the partitions that still have to run."""
        wanted: set[int] = set()
        to_run = set()
        for position in reversed(range(len(stages))):
            # Looking up every partition keeps the current chain's values ahead of abandoned ones in the cache.
            known = self._values.get((stages[position].key, sample_key))
            if known is not None:
                values |= known
            elif position in wanted or stages[position].writes_output:
                to_run.add(position)
                wanted |= stages[position].parents
        return to_run
