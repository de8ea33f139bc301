"""The result of an export: the written file's path, with its recipe and its figures."""

from pathlib import Path
from typing import Any

from qbench.evaluation.comparison import Comparison
from qbench.recipe.recipe import Recipe
from qbench.support.errors import warn
from qbench.support.files import PathLike


class Export(Path):
    """The path of a written model, with the recipe that made it and the figures of that very file.

    It is a `pathlib.Path`, so `str` gives the path. Its `repr`, which a notebook or a prompt shows, gives the verdict.
    """

    recipe: Recipe
    comparison: Comparison

    @classmethod
    def of(cls, path: Path, recipe: Recipe, comparison: Comparison) -> "Export":
        export = cls(path)
        export.recipe, export.comparison = recipe, comparison
        return export

    @property
    def path(self) -> Path:
        """The same path as a plain `pathlib.Path`."""
        return Path(str(self))

    def with_segments(self, *segments: PathLike) -> Path:  # type: ignore[override]
        """Make each derived path, such as the parent folder, a plain one."""
        return Path(*segments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Export.of, (self.path, self.recipe, self.comparison)

    def __repr__(self) -> str:
        return f"Wrote {self}\n{self.comparison}" if "comparison" in vars(self) else repr(self.path)


def warn_if_missed(export: Export) -> None:
    """Issue a `QbenchWarning` if an exported file misses its budget."""
    comparison = export.comparison
    if comparison.verdict.missed:
        budget = "its budget" if comparison.budget else "the default budget"
        message = f"{export.path} was written, but against {budget} it {comparison.verdict.text}."
        warn(message, stacklevel=3)
