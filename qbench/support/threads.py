"""Spreading samples over the cores. ONNX Runtime, numpy and the numba loops all release the GIL."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar

import joblib

CORES: int = joblib.cpu_count()  # within the process's affinity and its container's CPU quota
# ONNX Runtime's own choice, 0, is a thread for each core of the whole machine, whatever share of them it may use.
DEFAULT_THREADS = CORES if (os.cpu_count() or 1) > CORES else 0

# Each sample in flight holds its own activations, so further cores go to threads inside a run.
MAX_CONCURRENT_SAMPLES = 8

_is_single_threaded = ContextVar("is_on_one_lane", default=False)


def single_threaded[T, R](function: Callable[[T], R], item: T) -> R:
    """Call a function without letting it spread over the cores, which are already shared out."""
    token = _is_single_threaded.set(True)
    try:
        return function(item)
    finally:
        _is_single_threaded.reset(token)


def concurrency_for(count: int) -> int:
    """Return how many of `count` items are worked on at once."""
    return 1 if _is_single_threaded.get() else max(1, min(CORES, MAX_CONCURRENT_SAMPLES, count))


def threads_for(count: int) -> int:
    """Return how many threads each run gets when `count` samples are spread over the threads."""
    return CORES // concurrency_for(count)


def yield_cores() -> None:
    """Let other threads go ahead of this one, and of those that it starts."""
    if sys.platform == "linux":  # elsewhere, it would apply to the whole process
        os.nice(5)  # no more, since a starved thread that holds the GIL stalls the others


def ordered_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map a function over items on several threads, in order. Unlike `Executor.map`, it holds only a few results."""
    if (concurrency := concurrency_for(MAX_CONCURRENT_SAMPLES)) == 1:
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(concurrency, "qbench-thread")
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > concurrency + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
