"""Writing the rows of a table to a CSV or JSON file."""

import csv
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qbench.evaluation.comparison import strict_json
from qbench.recipe.recipe import Recipe
from qbench.support.errors import QbenchError
from qbench.support.files import PathLike, as_path, replacing, writable

_STARTS_FORMULA = ("=", "+", "-", "@")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _cell(value: Any) -> Any:
    """Return a value for a CSV cell. Text that starts like a formula gets an apostrophe, so no spreadsheet runs it."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(_STARTS_FORMULA) or value[:1] in ("\t", "\r") else value
    if isinstance(value, float) and not math.isfinite(value):
        return "" if math.isnan(value) else _cell(str(value))
    return value


def _table_path(path: PathLike) -> Path:
    """Return a table's output path, or raise `QbenchError` if it has another suffix or holds a recipe."""
    path = as_path(path)
    if path.suffix.lower() not in (".csv", ".json"):
        raise QbenchError(f"Cannot write a table as {path.name}. Name it *.csv or *.json.")
    writable(path, path.suffix.lower())
    try:
        Recipe.load(path)
    except QbenchError:
        return path
    raise QbenchError(f"Writing {path} would replace a recipe with a table. Choose another name.")


def write_table(rows: Sequence[NamedTuple], path: PathLike) -> Path:
    """Write rows as CSV or JSON, as the suffix says. In JSON, a number that is not finite is null."""
    path = _table_path(path)
    records = [{name: _plain(value) for name, value in row._asdict().items()} for row in rows]
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".json":
            json.dump(strict_json(records), file, indent=2, allow_nan=False, ensure_ascii=False)
            file.write("\n")
        elif records:
            csv.writer(file).writerows([list(records[0]), *(map(_cell, row.values()) for row in records)])
    return path
