"""Where samples are run. The work is written once, as picklable functions, whoever does it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from qbench.data.store import SampleStore
from qbench.importers.load import Source
from qbench.support.progress import Job
from qbench.support.threads import ordered_map, single_threaded, threads_for


class Workers:
    """Runs work on this machine's cores. `Cluster` does the same on an executor."""

    are_alike = True  # whether all results so far are what this machine would have given

    def reachable(self, file: Path) -> Path | Source:
        """Return a model file in a form that the workers can load."""
        return file

    def close(self) -> None:
        """Free what the workers hold."""

    def threads(self, count: int) -> int:
        """Return how many threads each run gets when `count` samples are run."""
        return threads_for(count)

    def map[T, R](self, work: Callable[[T], R], items: Iterable[T], job: Job) -> Iterator[R]:
        """Yield `work(item)` for each item in order, with each item on one core."""
        return ordered_map(partial(single_threaded, work), items)

    def over[R](self, work: Callable[[SampleStore, int], Iterable[R]], samples: SampleStore, job: Job) -> Iterator[R]:
        """Split the samples into parts, and yield in order all that `work(part, index of its first sample)` yields."""
        return iter(work(samples, 0))
