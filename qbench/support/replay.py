"""Passes over a graph that redo only what an edit has touched.

A pass keeps all that can vary in tables. For each run of nodes, what it read from them and wrote to them is
recorded. Where the next pass finds the same values, it repeats the writes, and skips the work. So its result
is exactly that of a fresh pass, with no reasoning about how far an edit reaches.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

from qbench.support.cache import Cache

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")
R = TypeVar("R")

RUN_LENGTH = 16
_VERSIONS = 3  # of each run, so that going back and forth between recipes stays quick
_ABSENT: Any = object()


class Table(dict[K, V]):
    """Only `[]`, `get` and `in` are recorded, so a step must use nothing else. Values must be immutable."""

    reads: dict[K, V]
    writes: dict[K, V]

    def get(self, key: K, default: Any = None) -> Any:
        value = dict.get(self, key, _ABSENT)
        if key not in self.writes:
            self.reads[key] = value
        return default if value is _ABSENT else value

    def __getitem__(self, key: K) -> V:
        value: V = self.get(key, _ABSENT)
        if value is _ABSENT:
            raise KeyError(key)
        return value

    def __contains__(self, key: Any) -> bool:
        return self.get(key, _ABSENT) is not _ABSENT

    def __setitem__(self, key: K, value: V) -> None:
        self.writes[key] = value
        dict.__setitem__(self, key, value)


class _Record(NamedTuple):
    reads: list[tuple[int, list[Any], list[Any]]]  # a table's number, keys, and their values
    writes: list[tuple[int, dict[Any, Any]]]
    results: list[Any]


Records = dict[tuple[int, int], tuple[_Record, ...]]  # by the number of the pass and the start of the run


class Memory(Cache[Records]):
    """What earlier ledgers recorded. Several threads may use it at once."""

    def __init__(self) -> None:
        super().__init__(8)


class Ledger:
    """The tables of one computation. `key` must cover all else that its steps, and their order, depend on."""

    def __init__(self, memory: Memory, key: Hashable) -> None:
        self._records = memory.fetch(key, dict)
        self._tables: list[Table[Any, Any]] = []
        self._passes = 0

    def table(self, content: Mapping[K, V] | None = None) -> Table[K, V]:
        table = Table[K, V](content or {})
        table.reads, table.writes = {}, {}
        self._tables.append(table)
        return table

    def each(self, step: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Like `map`. The items too must follow from the key."""
        items, results = list(items), []
        self._passes += 1
        for start in range(0, len(items), RUN_LENGTH):
            versions = self._records.get((self._passes, start), ())
            if record := next(filter(self._holds, versions), None):
                for number, writes in record.writes:
                    self._tables[number].update(writes)
            else:
                record = self._record(step, items[start : start + RUN_LENGTH])
            others = [version for version in versions if version is not record]
            self._records[self._passes, start] = (record, *others[: _VERSIONS - 1])
            results += record.results
        return results

    def _holds(self, record: _Record) -> bool:
        tables = self._tables
        return all(
            list(map(dict.get, repeat(tables[n]), keys, repeat(_ABSENT))) == was for n, keys, was in record.reads
        )

    def _record(self, step: Callable[[T], R], items: list[T]) -> _Record:
        for table in self._tables:
            table.reads, table.writes = {}, {}
        results = list(map(step, items))
        return _Record(
            [(number, list(t.reads), list(t.reads.values())) for number, t in enumerate(self._tables) if t.reads],
            [(number, dict(table.writes)) for number, table in enumerate(self._tables) if table.writes],
            results,
        )
