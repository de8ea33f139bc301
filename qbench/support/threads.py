"""Spreading samples over the cores. ONNX Runtime, numpy and the numba loops all release the GIL."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

import joblib

T = TypeVar("T")
R = TypeVar("R")

CORES: int = joblib.cpu_count()  # within the process's affinity and its container's CPU quota
# ONNX Runtime's own choice, 0, is a thread for each core of the whole machine, whatever share of them it may use.
DEFAULT_THREADS = CORES if (os.cpu_count() or 1) > CORES else 0

# Each sample in flight holds its own activations, so further cores go to threads inside a run.
MAX_LANES = 8

_is_on_one_lane = ContextVar("is_on_one_lane", default=False)


def on_one_lane(function: Callable[[T], R], item: T) -> R:
    """Call a function that would spread over the cores, when they are already shared out."""
    token = _is_on_one_lane.set(True)
    try:
        return function(item)
    finally:
        _is_on_one_lane.reset(token)


def lanes_for(count: int) -> int:
    """How many of `count` items are worked on at once."""
    return 1 if _is_on_one_lane.get() else max(1, min(CORES, MAX_LANES, count))


def threads_for(count: int) -> int:
    """How many threads each run gets, when `count` samples are spread over the lanes."""
    return CORES // lanes_for(count)


def yield_cores() -> None:
    """Let other threads go ahead of this one, and of those that it starts."""
    if sys.platform == "linux":  # elsewhere, it would apply to the whole process
        os.nice(5)  # no more, since a starved thread that holds the GIL stalls the others


def ordered_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on several threads. Only a few results wait at a time, unlike with `Executor.map`."""
    if (lanes := lanes_for(MAX_LANES)) == 1:
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(lanes, "qbench-lane")
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > lanes + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
