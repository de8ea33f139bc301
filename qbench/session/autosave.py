"""Keeping the recipe on disk as it changes, so that a restart loses nothing."""

import contextlib
import os
import secrets
from pathlib import Path
from typing import NamedTuple

from qbench.quantization.recipe import Recipe
from qbench.support.errors import QbenchError

_KEPT = 5  # for each model


class Saved(NamedTuple):
    path: Path
    time: float
    recipe: Recipe


def state_folder() -> Path:
    base = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".local/state"
    return Path(base) / "qbench"


class Autosave:
    """Each workbench has a file of its own, so that two on one model never overwrite each other's work."""

    def __init__(self, opened_on: Recipe) -> None:
        assert opened_on.made_on
        self._folder = state_folder() / opened_on.made_on.model[:16]
        self.path = self._folder / f"{secrets.token_hex(4)}.json"
        self._last = opened_on

    def _newest_first(self) -> list[tuple[float, Path]]:
        files = []
        for path in self._folder.glob("*.json"):
            with contextlib.suppress(OSError):  # another kernel may remove it
                files.append((path.stat().st_mtime, path))
        return sorted(files, reverse=True)

    def earlier(self) -> list[Saved]:
        """What other workbenches left for this model, newest first, without repeats."""
        found: dict[Recipe, Saved] = {}
        for time, path in self._newest_first():
            with contextlib.suppress(QbenchError):  # a newer qbench may have written it
                recipe = Recipe.load(path)
                found.setdefault(recipe, Saved(path, time, recipe))
        return [saved for recipe, saved in found.items() if recipe != self._last]

    def save(self, recipe: Recipe) -> None:
        if recipe == self._last:
            return
        self._last = recipe
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            recipe.save(self.path)
            for _, path in self._newest_first()[_KEPT:]:
                path.unlink(missing_ok=True)
        except (OSError, QbenchError) as error:
            raise QbenchError(
                f"The recipe cannot be saved automatically in {self._folder}. "
                "Save it from Export, or set XDG_STATE_HOME to a folder that can be written."
            ) from error
