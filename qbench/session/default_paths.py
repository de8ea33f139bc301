"""Default names for output files. Each may replace only a file that qbench made from the same model."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from qbench.importers.load import Source
from qbench.recipe.precisions import PRECISIONS, Precision
from qbench.recipe.recipe import Recipe
from qbench.support.errors import QbenchError
from qbench.support.files import writable


def default_model_path(source: Source, precision: Precision | None) -> Path:
    """Return `<stem>-int8.onnx` beside the model, or `<stem>-<precision>.onnx` without 8-bit weights."""
    if source.path is None:
        raise QbenchError("The model has no file for the result to go beside. Give an output path.")
    ending = precision if precision in PRECISIONS and PRECISIONS[precision].weight_bits != 8 else "int8"
    path = (Path.cwd() if source.hub_file else source.path.parent) / f"{source.path.stem}-{ending}.onnx"
    return _free_or_ours(path, source, lambda: getattr(Recipe.load(path).made_on, "model", None) == source.sha256)


def default_report_path(source: Source) -> Path:
    """Return `report.html` in the working folder."""
    path = Path("report.html")
    return _free_or_ours(path, source, lambda: source.sha256.encode() in path.read_bytes())


def _free_or_ours(path: Path, source: Source, is_of_source: Callable[[], bool]) -> Path:
    """Return the path if no file is there or qbench made it from this model. Otherwise raise `QbenchError`."""
    with suppress(QbenchError, OSError):  # what cannot be read is not known to be ours
        if not path.exists() or is_of_source():
            return path
    raise QbenchError(
        f"{writable(path)} exists, and qbench did not make it from this version of {source.name}. "
        "Give an output path, which may be this one if you mean to replace it."
    )
