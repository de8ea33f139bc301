"""Keeping the recipe on disk as it changes, so that a restart loses nothing."""

import contextlib
import os
import secrets
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from qbench.recipe.recipe import Recipe
from qbench.support.errors import QbenchError

_MAX_RECIPES = 10  # different recipes for each model, of those made by hand and again of those made by code
_MAX_COPIES = 2  # of each, since one may be that of a workbench that is still open, and moves on
_BY_CODE_PREFIX = "code-"


class Saved(NamedTuple):
    """An autosaved recipe, with its file and the time when that was written."""

    path: Path
    time: float
    recipe: Recipe

    @property
    def by_hand(self) -> bool:
        """Whether the recipe was edited in the browser, and not only by code."""
        return not self.path.name.startswith(_BY_CODE_PREFIX)


def state_folder() -> Path:
    """Return the folder that holds the autosaved recipes of all models."""
    # Not platformdirs, which on macOS gives another folder than the one that holds the recipes saved so far.
    base = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".local/state"
    return Path(base) / "qbench"


def without_provenance(recipe: Recipe) -> Recipe:
    """Return a recipe without `made_on`, so that two runs of a notebook that draw other samples compare equal."""
    return recipe.model_copy(update={"made_on": None})


class Autosave:
    """Saves one workbench's recipe, and lists those that other workbenches saved for the same model.

    Each workbench has a file of its own, so that two on one model never overwrite each other's work. Code makes its
    recipe again when it is run again, so its recipes never push out those that were made by hand.
    """

    def __init__(self, opened_on: Recipe) -> None:
        assert opened_on.made_on
        self._folder = state_folder() / opened_on.made_on.model[:16]
        self._name = f"{secrets.token_hex(4)}.json"
        self.path = self._folder / f"{_BY_CODE_PREFIX}{self._name}"
        self._last = opened_on

    def _newest_first(self) -> list[Saved]:
        found = []
        for path in self._folder.glob("*.json"):
            # Another kernel may remove it, and a newer qbench may have written it.
            with contextlib.suppress(OSError, QbenchError):
                found.append(Saved(path, path.stat().st_mtime, Recipe.load(path)))
        return sorted(found, key=lambda saved: -saved.time)

    def earlier(self) -> list[Saved]:
        """Return the distinct recipes that other workbenches saved: those made by hand first, then newest first."""
        found: dict[Recipe, Saved] = {}
        for saved in sorted(self._newest_first(), key=lambda saved: not saved.by_hand):
            if saved.path != self.path:
                found.setdefault(without_provenance(saved.recipe), saved)
        return list(found.values())

    def save(self, recipe: Recipe, by_hand: bool = False) -> None:
        """Save a recipe if it has changed. After one change by hand, all of this workbench's work counts as such."""
        if recipe == self._last:
            return
        self._last, before = recipe, self.path
        self.path = self._folder / self._name if by_hand else before
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            is_new = not self.path.exists()
            recipe.save(self.path)
            if before != self.path:
                before.unlink(missing_ok=True)
            if is_new:
                self._prune()
        except (OSError, QbenchError) as error:
            raise QbenchError(
                f"The recipe cannot be saved automatically in {self._folder}. "
                "Save it from Export, or set XDG_STATE_HOME to a folder that can be written."
            ) from error

    def _prune(self) -> None:
        """Delete other workbenches' oldest files. This one's is not counted, as it may yet become a repeat."""
        groups = defaultdict[bool, dict[Recipe, list[Path]]](dict)
        for saved in self._newest_first():
            if saved.path != self.path:
                groups[saved.by_hand].setdefault(without_provenance(saved.recipe), []).append(saved.path)
        for group in groups.values():
            for rank, copies in enumerate(group.values()):
                for path in copies[_MAX_COPIES if rank < _MAX_RECIPES else 0 :]:
                    path.unlink(missing_ok=True)
