"""Where samples are run. The work is written once, as picklable functions, whoever does it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from qbench.data.store import SampleStore
from qbench.importers.load import Source
from qbench.support.progress import Job
from qbench.support.threads import on_one_lane, ordered_map, threads_for

T = TypeVar("T")
R = TypeVar("R")


class Workers:
    """This machine's cores."""

    are_alike = True  # whether all results so far are what this machine would have given

    def reachable(self, file: Path) -> Path | Source:
        """A model file, in a form that the workers can load."""
        return file

    def close(self) -> None:
        """Free what the workers hold."""

    def threads(self, count: int) -> int:
        """How many threads each run gets, when `count` samples are run."""
        return threads_for(count)

    def map(self, work: Callable[[T], R], items: Iterable[T], job: Job) -> Iterator[R]:
        """In order, with each item on one core."""
        return ordered_map(partial(on_one_lane, work), items)

    def over(self, work: Callable[[SampleStore, int], Iterable[R]], samples: SampleStore, job: Job) -> Iterator[R]:
        """All that `work(part, index of its first sample)` yields, for parts that make up the samples, in order."""
        return iter(work(samples, 0))
