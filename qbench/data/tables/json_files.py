"""JSON and JSON Lines, under either suffix, and the tables that they hold."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from qbench.data.stream import listed
from qbench.data.tables.table import Row, Table, column_key, from_records, records_of
from qbench.data.tables.text_files import read_lines, read_text
from qbench.support.errors import QbenchError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

# An object, or an array of objects, arrays or strings. A line of prose such as "[1] See below" starts otherwise.
_START = re.compile(r'\s*((\[\s*)*\{\s*"[^"\n]*"\s*:|(\[\s*)+"[^\n]*?"\s*[,\]])')


def is_json(text: str) -> bool:
    """Return whether a text starts as a JSON object or array of data does."""
    return bool(_START.match(text))


def read_json(path: Path) -> Any:
    """Return a file's one value or, if it has a value on each line, a list of `Row`s with one cell."""
    text = read_text(path)
    if not text.strip():
        raise QbenchError(f"{path} is empty. It needs a JSON array, or an object on each line.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise _not_json(f"{path}, line {error.lineno}", error.msg) from error
    except (ValueError, RecursionError) as error:
        raise _not_json(f"{path}, line 1", error) from error
    return [Row(place, [_parse_line(place, line)]) for place, (line,) in read_lines(path)]


def _parse_line(place: str, line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise _not_json(place, error) from error


def _not_json(place: str, fault: object) -> QbenchError:
    return QbenchError(f"{place} is not JSON: {fault}. Write one array, or one object on each line.")


def json_table(path: Path, content: Any, expected: Collection[str]) -> Table:
    """Make a table from what `read_json` gave. An array of anything but objects gives one without column names."""
    if isinstance(content, dict):
        content = _items_within(path, content, expected)
    if not isinstance(content, list):
        raise QbenchError(f"{path} holds only {content!r:.40}. Write one array, or one object on each line.")
    placed = [
        (item.place, item.cells[0]) if isinstance(item, Row) else (f"{path}, item {index}", item)
        for index, item in enumerate(content)
    ]
    if not any(isinstance(item, dict) for _, item in placed):
        return Table(str(path), (), [Row(place, item if isinstance(item, list) else [item]) for place, item in placed])
    for place, item in placed:
        if not isinstance(item, dict):
            raise QbenchError(f"{place} is not a JSON object, though others are. Write each as an object.")
    return from_records(str(path), placed)


def _items_within(path: Path, content: dict[str, Any], expected: Collection[str]) -> list[Any]:
    """Find the rows of an object: one record, any layout of `DataFrame.to_json`, or an array under a key."""
    import pandas as pd

    def has_columns(item: object) -> bool:
        return isinstance(item, dict) and any(column_key(key) in expected for key in item)

    values = list(content.values())
    arrays = [value for value in values if isinstance(value, list)]
    try:
        if {"columns", "data"} <= content.keys():
            return records_of(pd.DataFrame(content["data"], columns=content["columns"], dtype=object))
        if has_columns(content):
            is_by_column = all(isinstance(value, list | dict) for value in values)
            return records_of(pd.DataFrame(content, dtype=object)) if is_by_column else [content]
    except (ValueError, TypeError) as error:
        raise QbenchError(f"The columns in {path} do not make a table: {error}. Write an array of objects.") from error
    if all(map(has_columns, values)):
        return values
    if len(arrays) == 1:
        return arrays[0]
    raise QbenchError(
        f"Cannot tell where the rows are in {path}, whose keys are {listed(content, 8)}. "
        "Write one array, or one object on each line."
    )
