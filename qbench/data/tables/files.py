"""Reading a table from a file of any format, and telling a table from a file of lines."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from qbench.data.stream import listed
from qbench.data.tables.delimited import has_header, read_delimited
from qbench.data.tables.json_files import JSON_SUFFIXES, is_json, json_table, read_json
from qbench.data.tables.table import (
    HEAD_ROWS,
    Row,
    Table,
    column_key,
    from_records,
    from_rows,
    header_candidates,
    records_of,
)
from qbench.data.tables.text_files import read_text
from qbench.support.errors import QbenchError
from qbench.support.files import protect_data

_SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES, *_SPREADSHEET_SUFFIXES, *_PARQUET_SUFFIXES)
_MARKUP_SUFFIXES = (".yaml", ".yml", ".toml", ".xml", ".html", ".htm", ".pbtxt", ".rtf")


def holds_json(path: Path) -> bool:
    """Return whether a file is JSON, by its suffix or, if that is no table's suffix, by its content."""
    suffix = path.suffix.lower()
    return suffix in JSON_SUFFIXES or (suffix not in TABLE_SUFFIXES and is_json(read_text(path)))


def is_table(path: Path, expected: Iterable[str]) -> bool:
    """Return whether a file is a table, by its suffix or, as with Excel's tab-delimited .txt, by its content."""
    if path.suffix.lower() in TABLE_SUFFIXES:
        return True
    text = read_text(path)
    return is_json(text) or has_header(text, set(map(column_key, expected)))


def refuse_markup(path: Path) -> None:
    """Refuse a file whose lines would be syntax, and not one item each."""
    if (suffix := path.suffix.lower()) in _MARKUP_SUFFIXES:
        raise QbenchError(
            f"{path} is {suffix[1:].upper()}, which qbench does not read. Pass its items as a list, "
            "or save them as CSV, as JSON, or one on each line."
        )


def read_table(path: Path, expected: Iterable[str]) -> Table:
    """Read a table. The column names in `expected` show where its header is."""
    keys, suffix = set(map(column_key, expected)), protect_data(path).suffix.lower()
    if suffix in _SPREADSHEET_SUFFIXES:
        return _read_spreadsheet(path, keys)
    if suffix in _PARQUET_SUFFIXES:
        return _read_parquet(path)
    return json_table(path, read_json(path), keys) if holds_json(path) else read_delimited(path, keys)


def _read_parquet(path: Path) -> Table:
    import pandas as pd

    try:
        frame = pd.read_parquet(path)
    except Exception as error:  # Arrow's errors have many types
        raise QbenchError(f"Cannot read {path} as Parquet: {error}") from error
    return from_records(str(path), ((f"{path}, row {index}", row) for index, row in enumerate(records_of(frame))))


def _read_spreadsheet(path: Path, expected: Collection[str]) -> Table:
    """Read the one sheet that has content or, among several, the one with expected column names."""
    import pandas as pd

    try:
        frames = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except Exception as error:  # calamine's errors have many types
        raise QbenchError(f"Cannot read {path} as a spreadsheet: {error}. Save it again, or as CSV.") from error
    sheets = {}
    for name, frame in frames.items():
        grid = ([_cell(value) for value in values] for values in frame.itertuples(index=False))
        rows = [Row(f"{path}, sheet {name!r}, row {number}", cells) for number, cells in enumerate(grid, start=1)]
        rows = [row for row in rows if any(row.cells)]
        if candidates := list(header_candidates([row.cells for row in rows[:HEAD_ROWS]], expected)):
            (names, _), start = max(candidates, key=lambda candidate: candidate[0])
            sheets[name] = names, rows[start:]
    if not sheets:
        raise QbenchError(f"{path} is empty. It needs a header and a row for each sample.")
    chosen = [name for name, (names, _) in sheets.items() if names] or list(sheets)
    if len(chosen) > 1:
        raise QbenchError(f"{path} has several sheets that could be the table: {listed(chosen)}. Save one by itself.")
    header, *body = sheets[chosen[0]][1]
    return from_rows(str(path), header, body)


def _cell(value: Any) -> str | float:
    """Convert a spreadsheet cell to text. A float stays a number, so that its decimal mark is not ambiguous."""
    return value if isinstance(value, float) else str(value).strip()
