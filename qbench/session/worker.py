"""The one thread on which a session computes, so that the notebook's kernel stays free."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from qbench.session.progress_bar import progress_bar
from qbench.support.progress import Job, Progress
from qbench.support.threads import yield_cores

_POLL_S = 0.1
_unfinished: "weakref.WeakSet[Job]" = weakref.WeakSet()


def _cancel_all() -> None:
    for job in list(_unfinished):
        job.cancel()


# Ordinary exit handlers run only after Python has waited for every thread.
threading._register_atexit(_cancel_all)  # type: ignore[attr-defined]


class Pending[T](NamedTuple):
    """Submitted work: the future of its result, and the job that cancels it."""

    future: Future[T]
    job: Job


class BackgroundThread:
    """A thread that runs cancellable jobs in order. With `in_background`, it runs at a low priority."""

    def __init__(self, in_background: bool = False) -> None:
        self._pool = ThreadPoolExecutor(1, "qbench-worker", yield_cores if in_background else None)
        self._thread_id: int | None = None
        self._jobs = weakref.WeakSet[Job]()

    @property
    def is_current(self) -> bool:
        """Whether the caller is running on the worker's thread."""
        return threading.get_ident() == self._thread_id

    def submit[T](self, work: Callable[[Job], T], on_progress: Callable[[Progress], None]) -> Pending[T]:
        job = Job(on_progress)
        _unfinished.add(job)
        self._jobs.add(job)

        def run() -> T:
            self._thread_id = threading.get_ident()
            job.check()
            return work(job)

        return Pending(self._pool.submit(run), job)

    def close(self) -> None:
        """Cancel every job, and wait for the thread to end."""
        for job in list(self._jobs):
            job.cancel()
        self._pool.shutdown()


def wait_for[T](submit: Callable[[Callable[[Progress], None]], Pending[T]], survives_interrupt: bool) -> T:
    """Submit work and return its result, drawing a progress bar from this thread, whose cell Jupyter knows.

    An interrupt cancels the job. With `survives_interrupt`, whatever the work then returns is the result.
    """
    latest: deque[Progress] = deque(maxlen=1)
    pending = submit(latest.append)
    with progress_bar() as show:
        try:
            while not wait([pending.future], _POLL_S).done:
                if latest:
                    show(latest[0])
        except KeyboardInterrupt:
            pending.job.cancel()
            if pending.future.exception() or not survives_interrupt:
                raise
    return pending.future.result()
