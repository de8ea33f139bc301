"""How slow work reports its progress and learns that it is no longer wanted."""

import copy
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple


class Cancelled(Exception):
    """Raised inside a job that was cancelled."""


class Progress(NamedTuple):
    stage: str
    done: int
    total: int


class Job:
    """Carries progress and cancellation. Slow functions call `track` or `check` between their steps."""

    def __init__(self, on_progress: Callable[[Progress], None] = lambda _: None) -> None:
        self._on_progress = on_progress
        self._cancelled = threading.Event()
        self._deadline, self._held_until = math.inf, 0.0

    def limited(self, seconds: float) -> "Job":
        """Return a view of this job that also counts as cancelled once the time is up."""
        view = copy.copy(self)
        view._deadline = min(self._deadline, time.monotonic() + seconds)
        return view

    def quiet(self) -> "Job":
        """Return a view of this job for a small step, whose progress would drown that of the whole."""
        view = copy.copy(self)
        view._on_progress = lambda _: None
        return view

    def hold(self, seconds: float) -> None:
        """Pause the job at its next checks, until this many seconds from now."""
        self._held_until = time.monotonic() + seconds

    def cancel(self) -> None:
        self._cancelled.set()

    @property
    def cancelled(self) -> bool:
        return self._cancelled.is_set()

    def check(self, wait_s: float = 0) -> None:
        """Raise `Cancelled` if the job has been cancelled, or is within `wait_s` seconds."""
        now = time.monotonic()
        if (wait_s := max(wait_s, self._held_until - now)) > 0:
            self._cancelled.wait(wait_s)
        if self._cancelled.is_set() or now > self._deadline:
            raise Cancelled

    def report(self, stage: str, done: int, total: int) -> None:
        self.check()
        self._on_progress(Progress(stage, done, total))

    def track[T](self, stage: str, items: Iterable[T], total: int) -> Iterator[T]:
        """Yield the items, reporting after each one."""
        self.report(stage, 0, total)
        for done, item in enumerate(items, start=1):
            yield item
            self.report(stage, done, total)
