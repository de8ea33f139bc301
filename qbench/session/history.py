"""Undo and redo, over immutable recipes."""

from qbench.recipe.recipe import Recipe


class History:
    """The recipes that edits have led through, and the position of the current one."""

    def __init__(self, first: Recipe) -> None:
        self._recipes = [first]
        self._position = 0

    @property
    def current(self) -> Recipe:
        return self._recipes[self._position]

    def can_move(self, steps: int) -> bool:
        return 0 <= self._position + steps < len(self._recipes)

    def move(self, steps: int) -> bool:
        """Go back (-1) or forward (+1). Return whether there was anywhere to go."""
        if moved := self.can_move(steps):
            self._position += steps
        return moved

    def push(self, recipe: Recipe) -> bool:
        """Make a recipe the current one, and return whether it differs. An equal one takes no undo step."""
        if changed := recipe != self.current:
            self._recipes[self._position + 1 :] = [recipe]
            self._position += 1
        return changed
