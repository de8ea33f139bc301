"""Content hashes, and values that are kept in memory."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import cachetools
import numpy as np
import xxhash
from numpy.typing import NDArray

Array = NDArray[Any]


def digest(*parts: object) -> str:
    """Hash arrays by type, shape and content, and anything else by its `repr`."""
    state = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            # The short form is far quicker to get, but is the same for all of ml_dtypes' types.
            kind = part.dtype.name if part.dtype.kind == "V" else part.dtype.str
            state.update(f"{kind}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(repr(part.tolist() if isinstance(part, np.ndarray) else part).encode())
        state.update(b"\0")
    return state.hexdigest()


class Once[T]:
    """A value that is made when it is first called for. It pickles unmade. Thread-safe."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._made: list[T] = []

    def __call__(self) -> T:
        with self._lock:
            made = self._made = self._made or [self._make()]
        return made[0]

    def release(self) -> None:
        """Free the value's memory, until it is next called for."""
        self._made = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, (self._make,)


class LazyMapping[T](Mapping[str, T]):
    """A dict that is made when it is first used."""

    def __init__(self, make: Callable[[], dict[str, T]]) -> None:
        self._made = Once(make)

    def __getitem__(self, key: str) -> T:
        return self._made()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._made())

    def __len__(self) -> int:
        return len(self._made())


class Cache[T]:
    """A thread-safe cache that drops the least recently used values once their total weight passes the budget."""

    def __init__(self, budget: float, weigh: Callable[[T], float] = lambda _: 1) -> None:
        self.budget = max(budget, 1)
        # A value that is heavier than the whole budget is kept alone, since it is the one in use.
        self._values = cachetools.LRUCache[Hashable, T](self.budget, lambda value: min(weigh(value), self.budget))
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            return self._values.get(key)

    def put(self, key: Hashable, value: T) -> T:
        with self._lock:
            self._values.pop(key, None)
            self._values[key] = value
        return value

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._values.pop(key, None)

    def fetch(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value under `key`, computing it first if it is not there."""
        value = self.get(key)
        return self.put(key, compute()) if value is None else value
