"""A table of samples, labels or classes, whatever it was read from."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from unicodedata import normalize

from qbench.data.stream import listed
from qbench.support.errors import QbenchError, suggestion

LABEL_COLUMNS = ("label", "labels", "class", "class_id", "category", "target", "sentiment", "score", "y")
HEAD_ROWS = 30  # how far down titles and comments may push the header

_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


class Row(NamedTuple):
    """One row of a table, and its location for error messages."""

    place: str  # the file and line, for errors
    cells: Sequence[Any]  # one per column; None where a record has no such key


@dataclass(frozen=True)
class Table:
    """Rows under named columns. `columns` is empty for a plain list or a file of lines."""

    name: str
    columns: tuple[str, ...]
    rows: Sequence[Row]

    def find(self, names: Iterable[str]) -> int | None:
        """Return the position of the first of these names that is a column, ignoring case and spacing, or None."""
        keys = [column_key(column) for column in self.columns]
        for key in map(column_key, names):
            if keys.count(key) > 1:
                raise QbenchError(f"{self.name} has several columns named {key!r}. Rename all but one.")
            if key in keys:
                return keys.index(key)
        return None

    def require(self, name: str) -> int:
        """Return the position of a column, or raise and suggest the nearest name."""
        position = self.find([name])
        if position is None:
            has = f"it has {listed(self.columns, 8)}" if self.columns else "it is not a table"
            raise QbenchError(f"{self.name} has no column {name!r}; {has}.{suggestion(name, self.columns)}")
        return position


def column_key(name: str) -> str:
    """Normalize a column name for comparison, ignoring case, spaces, underscores and hyphens."""
    return re.sub(r"(?<=.)[\s_-]+", "", normalize("NFC", name).strip()).casefold()


def header_candidates(
    head: Sequence[Sequence[Any]], expected: Collection[str]
) -> Iterator[tuple[tuple[int, int], int]]:
    """Yield how well each row would serve as the header, and its number.

    The fit is the number of its cells that are `expected` column keys, and then the number of rows of its width.
    """
    widths = Counter(len(cells) for cells in head if any(cells))
    for number, cells in enumerate(head):
        if any(cells):
            names = len({column_key(str(cell)) for cell in cells}.intersection(expected))
            yield (names, widths[len(cells)] if sum(map(bool, cells)) > 1 else 0), number


def from_rows(name: str, header: Row, body: Iterable[Row]) -> Table:
    """Make a table from the rows of a sheet, filling up the short ones."""
    width = len(header.cells)
    # Files that were joined end to end repeat the header.
    rows = [Row(place, [*cells, *[""] * width][:width]) for place, cells in body if cells != header.cells]
    if rows and width > 1 and _TOTAL.fullmatch(str(rows[-1].cells[0])):
        raise QbenchError(f"{rows[-1].place} seems to be a row of totals, not a sample. Remove it.")
    return Table(name, tuple(map(str, header.cells)), rows)


def records_of(frame: Any) -> list[dict[str, Any]]:
    """Return the rows of a pandas DataFrame, with None for a missing value. A named index counts as a column."""
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def from_records(name: str, records: Iterable[tuple[str, Mapping[str, Any]]]) -> Table:
    """Make a table from mappings of column names to values, each paired with its location."""
    placed = list(records)
    columns = {column_key(str(key)): str(key) for _, record in placed for key in record}
    rows = []
    for place, record in placed:
        cells = {column_key(str(key)): value for key, value in record.items()}
        if len(cells) < len(record):
            raise QbenchError(f"{place} has keys that differ only in case or spacing. Rename all but one.")
        rows.append(Row(place, [cells.get(key) for key in columns]))
    return Table(name, tuple(columns.values()), rows)
