"""Unique names for nodes and tensors."""

from collections.abc import Callable, Iterable
from typing import Any


class Names:
    """Allocates names that differ from each other and from the reserved ones. `table` makes its dicts."""

    def __init__(self, reserved: Iterable[str | None] = (), table: Callable[[], dict[str, Any]] = dict) -> None:
        self._reserved, self._taken = frozenset(reserved), table()
        self._last_number: dict[str, int] = table()  # of each stem, so that many nodes of one name take linear time

    def fresh(self, name: str) -> str:
        """Return `name` if it is free, or else the first free one of name_2, name_3 and so on."""
        return self._first_free(name, name, last_number=1)

    def claim(self, original: str | None, stem: str) -> str:
        """Give a name from the file to its first bearer, even if it is reserved. Others are numbered from 1.

        `stem` stands in for a missing name.
        """
        if original and original not in self._taken:
            self._taken[original] = True
            return original
        return self._first_free("", original or stem, last_number=0)

    def _first_free(self, name: str, stem: str, last_number: int) -> str:
        while not name or name in self._reserved or name in self._taken:
            self._last_number[stem] = self._last_number.get(stem, last_number) + 1
            name = f"{stem}_{self._last_number[stem]}"
        self._taken[name] = True
        return name
