"""Reading UTF-8 text files, and naming the real format of a file that is not text."""

from pathlib import Path

from qbench.data.tables.table import Row
from qbench.support.errors import QbenchError
from qbench.support.files import protect_data

# The first bytes of files that people give in place of text.
_BINARY_KINDS = {
    b"PAR1": "a Parquet file. Name it *.parquet",
    b"PK\x03\x04": "a spreadsheet, a document or a zip archive. Name a spreadsheet *.xlsx, or save the content as CSV",
    b"\xd0\xcf\x11\xe0": "an old Office file. Name a spreadsheet *.xls, or save the content as CSV",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"%PDF-": "a PDF document. Save its text as *.txt",
    b"ARROW1": "an Arrow file. Pass pandas.read_feather(path) instead",
    b"\xff\xff\xff\xff": "an Arrow stream. Pass datasets.Dataset.from_file(path) instead",
    b"\x93NUMPY": "a NumPy array. Pass numpy.load(path) instead",
}


def read_text(path: Path) -> str:
    """Return a file's text, with every line ending as a newline."""
    try:
        content = protect_data(path).read_bytes()
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise QbenchError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise _not_text(path, content, f"is not UTF-8 text (at byte {error.start})") from error
    if "\0" in text:
        raise _not_text(path, content, "holds NUL bytes, so it is damaged or not UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _not_text(path: Path, content: bytes, fault: str) -> QbenchError:
    kind = next((kind for start, kind in _BINARY_KINDS.items() if content.startswith(start)), None)
    return QbenchError(f"{path} is {kind}." if kind else f"{path} {fault}. Save it as UTF-8.")


def read_lines(path: Path) -> list[Row]:
    """Return the lines that are not blank, each as a row of one cell."""
    lines = enumerate(read_text(path).split("\n"), start=1)
    return [Row(f"{path}, line {number}", [line.strip()]) for number, line in lines if line.strip()]
