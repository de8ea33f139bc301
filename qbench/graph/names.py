"""Names for new nodes and tensors."""

from collections.abc import Iterable


class Names:
    """Hands out names that differ from each other and from the reserved ones."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._reserved, self._taken = frozenset(reserved), set[str]()

    def fresh(self, name: str) -> str:
        unique, number = name, 1
        while unique in self._reserved or unique in self._taken:
            number += 1
            unique = f"{name}_{number}"
        self._taken.add(unique)
        return unique
