"""Tables and lines of text, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from qbench.data.stream import listed
from qbench.support.errors import QbenchError, suggestion
from qbench.support.files import protect_data

JSON_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES)
LABEL_COLUMNS = ("label", "labels", "class", "class_id", "category", "target", "sentiment", "score", "y")

_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_HEAD_LINES = 30  # how far down titles and comments may push the header


class Row(NamedTuple):
    place: str  # the file and line, for errors
    cells: Sequence[Any]  # one per column; None where a record has no such key


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]
    rows: Sequence[Row]

    def find(self, names: Iterable[str]) -> int | None:
        """The position of the first of these names that is a column, whatever its case."""
        keys = [column_key(column) for column in self.columns]
        for key in map(column_key, names):
            if keys.count(key) > 1:
                raise QbenchError(f"{self.name} has several columns named {key!r}. Rename all but one.")
            if key in keys:
                return keys.index(key)
        return None

    def require(self, name: str) -> int:
        position = self.find([name])
        if position is None:
            has = f"it has {listed(self.columns, 8)}" if self.columns else "it is not a table"
            raise QbenchError(f"{self.name} has no column {name!r}; {has}.{suggestion(name, self.columns)}")
        return position


def column_key(name: str) -> str:
    return re.sub(r"(?<=.)[\s_-]+", "", name.strip()).casefold()


def read_text(path: Path) -> str:
    """A file's text, with every line ending as a newline."""
    try:
        text = protect_data(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise QbenchError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise QbenchError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise QbenchError(f"{path} holds NUL bytes, so it is damaged or not UTF-8 text. Save it as UTF-8.")
    return text


def read_lines(path: Path) -> list[Row]:
    """The lines that are not blank, each as a row of one cell."""
    lines = enumerate(read_text(path).split("\n"), start=1)
    return [Row(f"{path}, line {number}", [line.strip()]) for number, line in lines if line.strip()]


def read_table(path: Path, expected: Iterable[str]) -> Table:
    """Read CSV, TSV or JSON Lines. The column names in `expected` show where the header is."""
    if path.suffix.lower() in JSON_SUFFIXES:
        return from_records(str(path), ((row.place, _parse_record(row)) for row in read_lines(path)))
    lines = io.StringIO(read_text(path)).readlines()
    if not any(line.strip() for line in lines):
        raise QbenchError(f"{path} is empty. It needs a header and a row for each sample.")
    delimiter, start = _find_header(path, lines[:_HEAD_LINES], {column_key(name) for name in expected})
    header, *body = _parse(path, lines, start, delimiter)
    width = len(header.cells)
    rows = []
    for place, cells in body:
        if any(cells[width:]):
            raise QbenchError(
                f"{place} has {len(cells)} cells, but the header has {width}. "
                f"Put quotes around text that holds {delimiter!r}."
            )
        if cells != header.cells:  # files joined end to end repeat it
            rows.append(Row(place, [*cells, *[""] * width][:width]))
    if rows and width > 1 and _TOTAL.fullmatch(rows[-1].cells[0]):
        raise QbenchError(f"{rows[-1].place} seems to be a row of totals, not a sample. Remove it.")
    return Table(str(path), tuple(header.cells), rows)


def from_records(name: str, records: Iterable[tuple[str, Mapping[str, Any]]]) -> Table:
    """A table from mappings, each given with its place."""
    placed = list(records)
    columns = {column_key(str(key)): str(key) for _, record in placed for key in record}
    rows = []
    for place, record in placed:
        cells = {column_key(str(key)): value for key, value in record.items()}
        if len(cells) < len(record):
            raise QbenchError(f"{place} has keys that differ only in case or spacing. Rename all but one.")
        rows.append(Row(place, [cells.get(key) for key in columns]))
    return Table(name, tuple(columns.values()), rows)


def _parse_record(line: Row) -> Mapping[str, Any]:
    try:
        record = json.loads(line.cells[0])
    except (ValueError, RecursionError) as error:
        raise QbenchError(f"{line.place} is not JSON: {error}. Write one object on each line.") from error
    if not isinstance(record, dict):
        raise QbenchError(f"{line.place} is not a JSON object. Write one object on each line.")
    return record


def _find_header(path: Path, head: list[str], expected: set[str]) -> tuple[str, int]:
    """Choose the delimiter and the line that give the most expected names, or else the most even rows."""
    usual = {".csv": ",;\t|", ".tsv": "\t,;|"}.get(path.suffix.lower(), "\t,;| ")
    candidates = []
    for rank, delimiter in enumerate(usual):
        split = [[cell.strip().strip("\"'") for cell in line.split(delimiter)] for line in head]
        widths = Counter(len(cells) for cells in split if any(cells))
        for number, cells in enumerate(split):
            if any(cells):
                names = len(expected.intersection(map(column_key, cells)))
                evenness = widths[len(cells)] if sum(map(bool, cells)) > 1 else 0
                candidates.append(((names, evenness, -number, -rank), delimiter, number))
    if not candidates:
        raise QbenchError(f"{path} has no header in its first {_HEAD_LINES} lines. Remove the blank ones.")
    return max(candidates)[1:]


def _parse(path: Path, lines: list[str], start: int, delimiter: str) -> list[Row]:
    if delimiter != "\t":
        return _split(path, lines, start, delimiter, quoted=True)
    # Spreadsheets quote the cells of a TSV file, but data sets leave quotation marks as part of the text.
    plain = _split(path, lines, start, delimiter, quoted=False)
    rectangular = len({len(row.cells) for row in plain}) == 1
    try:
        quoted = _split(path, lines, start, delimiter, quoted=True)
    except QbenchError:
        return plain
    shapes_agree = [len(row.cells) for row in quoted] == [len(row.cells) for row in plain]
    return plain if rectangular and not shapes_agree else quoted


def _split(path: Path, lines: list[str], start: int, delimiter: str, quoted: bool) -> list[Row]:
    reader = csv.reader(
        islice(lines, start, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows, number = [], start + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(Row(f"{path}, line {number}", [cell.strip() for cell in cells]))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise QbenchError(f"{path}, line {number} cannot be read: {error}. Check its quotes.") from error
    if not rows:
        raise QbenchError(f"{path} is empty. It needs a header and a row for each sample.")
    return rows
