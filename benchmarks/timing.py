"""A stopwatch that needs no package, so that the peers' environments can use it too."""

import statistics
import time
from collections.abc import Callable


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_seconds(action: Callable[[], object], enough_s: float) -> float:
    """Of up to five runs, and of fewer once they have taken `enough_s`."""
    times = [seconds(action)]
    while len(times) < 5 and sum(times) < enough_s:
        times.append(seconds(action))
    return statistics.median(times)
