"""A stopwatch that needs no package, so that the peers' environments can use it too."""

import time
from collections.abc import Callable


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
