"""Running a candidate in partitions, so that an edit reruns only what it changed."""

import math

from qbench.backends.partitions.incremental import IncrementalRunner
from qbench.backends.partitions.partitioner import Partitioner, PartitionMode
from qbench.backends.protocol import Allocator
from qbench.evaluation import runs
from qbench.evaluation.baseline import Baseline
from qbench.evaluation.candidate import Candidate
from qbench.evaluation.costs import node_costs, observed_shapes
from qbench.metrics.task import Outputs
from qbench.support.cache import Cache
from qbench.support.progress import Job

_CHECKED_FEEDS = 2


class Preview:
    """Runs candidates in partitions, caching activations between edits within a memory budget.

    It checks that the partitions give the whole model's outputs, and uses fewer of them where they do not.
    """

    def __init__(self, baseline: Baseline, memory_mb: float, min_partition_cost: float) -> None:
        self._baseline, self._memory_bytes, self._min_partition_cost = baseline, memory_mb * 2**20, min_partition_cost
        self.mode = PartitionMode.BETWEEN_FUSIONS
        self._executor: IncrementalRunner | None = None
        self._whole = Cache[list[Outputs]](1)
        self._checked: set[str] = set()

    @property
    def has_been_checked(self) -> bool:
        return bool(self._checked)

    def executor(self, job: Job) -> IncrementalRunner:
        """Return the incremental executor, partitioning the float graph on first use."""
        if self._executor is None:
            shapes = observed_shapes(self._baseline.statistics, job)
            # Images cross the cuts as integers. Half of the budget is for the recipe in use, half for the last.
            sizes = {name: math.prod(shape) * (1 if len(shape) == 4 else 5) for name, shape in shapes.items()}
            budget = self._memory_bytes / 2 / len(self._baseline.splits.search)
            partitioner = Partitioner(
                self._baseline.graph, node_costs(self._baseline.graph, shapes), sizes, budget, self._min_partition_cost
            )
            self._executor = IncrementalRunner(
                partitioner, self._baseline.sample_backend, self._baseline.graph.weight_bytes, self._memory_bytes
            )
        return self._executor

    def in_partitions(self, candidate: Candidate, job: Job, first_alone: bool = False) -> runs.Partitioned:
        """Return a picklable object that runs a candidate partition by partition."""
        return runs.Partitioned(self.executor(job), candidate.graph, candidate.io, self.mode, job, None, first_alone)

    def run_whole(self, candidate: Candidate, job: Job) -> list[Outputs]:
        """Return a candidate's outputs without partitions on the first feeds, or nothing if it needs no `check`."""

        def run() -> list[Outputs]:
            whole = runs.Whole(candidate.graph, candidate.io, self._baseline.sample_backend, Allocator.HEAP)
            whole.runner()
            job.check()
            return list(whole.run(self._baseline.splits.search[:_CHECKED_FEEDS], lambda _, outputs: outputs))

        is_settled = candidate.key in self._checked or candidate.plan is None
        return [] if is_settled else self._whole.fetch(candidate.key, run)

    def check(self, candidate: Candidate, job: Job) -> bool:
        """Coarsen the partitions until they give the whole model's outputs. Return whether no change was needed."""
        if candidate.key in self._checked or candidate.plan is None:
            return True
        samples, before = self._baseline.splits.search[:_CHECKED_FEEDS], self.mode
        whole = self.run_whole(candidate, job)
        while self.mode < PartitionMode.NOWHERE:
            model = self.in_partitions(candidate, job)
            agree = model.run(samples, lambda index, outputs: runs.are_equal(whole[index], outputs))
            if all(list(agree)):
                break
            self.mode = PartitionMode(self.mode + 1)
        self._checked.add(candidate.key)
        return self.mode == before
