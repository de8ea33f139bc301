"""Reading CSV and TSV files whose delimiter and header line have to be detected."""

import csv
import io
from collections.abc import Collection
from pathlib import Path

from qbench.data.tables.table import HEAD_ROWS, Row, Table, column_key, from_rows, header_candidates
from qbench.data.tables.text_files import read_text
from qbench.support.errors import QbenchError

_DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|"}  # the likeliest first


def read_delimited(path: Path, expected: Collection[str], delimiters: str = "") -> Table:
    """Read a CSV or TSV file, choosing the delimiter and header line that best match the `expected` columns."""
    text = read_text(path)
    lines = io.StringIO(text).readlines()
    if not any(line.strip() for line in lines):
        raise QbenchError(f"{path} is empty. It needs a header and a row for each sample.")
    # Spaces part the columns of some lists of images, but must not outbid a real delimiter in sentences.
    delimiters = delimiters or _DELIMITERS.get(path.suffix.lower(), "\t,;|" if has_header(text, expected) else "\t,;| ")
    delimiter, start = _find_header(path, lines[:HEAD_ROWS], expected, delimiters)
    header, *body = _parse(path, lines, start, delimiter)
    width = len(header.cells)
    for place, cells in body:
        if any(cells[width:]):
            raise QbenchError(
                f"{place} has {len(cells)} cells, but the header has {width}. "
                f"Put quotes around text that holds {delimiter!r}."
            )
    return from_rows(str(path), header, body)


def has_header(text: str, expected: Collection[str]) -> bool:
    """Return whether a text starts as a table does, with a header that has column keys from `expected`.

    Prose has commas and such words too. So it takes two names, or one and a delimiter in most of the lines.
    """
    head = [line for line in text.split("\n", HEAD_ROWS)[:HEAD_ROWS] if line.strip()]
    for delimiter in "\t,;|":
        rows = [_rough_cells(line, delimiter) for line in head if delimiter in line]
        names = [len({column_key(cell) for cell in cells}.intersection(expected)) for cells in rows]
        if any(count > 1 for count in names) or (any(names[:1]) and len(rows) > max(1, len(head) / 2)):
            return True
    return False


def _rough_cells(line: str, delimiter: str) -> list[str]:
    """Split one line by itself, forgiving quotes that it leaves open."""
    (cells,) = csv.reader([line[: csv.field_size_limit()].rstrip("\n")], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip().strip("\"'") for cell in cells]


def _find_header(path: Path, head: list[str], expected: Collection[str], delimiters: str) -> tuple[str, int]:
    """Choose the delimiter and the line that give the most expected names, or else the most even rows."""
    candidates = [
        (fit, -number, -rank, delimiter)
        for rank, delimiter in enumerate(delimiters)
        for fit, number in header_candidates([_rough_cells(line, delimiter) for line in head], expected)
    ]
    if not candidates:
        raise QbenchError(f"{path} has no header in its first {HEAD_ROWS} lines. Remove the blank ones.")
    _, negated_number, _, delimiter = max(candidates)
    return delimiter, -negated_number


def _parse(path: Path, lines: list[str], start: int, delimiter: str) -> list[Row]:
    """Parse the lines from `start` on. In a TSV file, detect whether quotation marks are quoting or text."""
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
    """Parse the lines from `start` on with the csv module, giving each row that is not blank its line number."""
    reader = csv.reader(
        lines[start:],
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
    return rows
