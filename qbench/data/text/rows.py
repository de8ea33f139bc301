"""Texts and their labels, from a file, a list or a dataset."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from qbench.data.folders import existing
from qbench.data.iterables import class_names_of, has_items, items_of
from qbench.data.preprocessing import TextPreprocessing
from qbench.data.stream import counted, listed
from qbench.data.tables.class_lists import Classes
from qbench.data.tables.classes import Labels, RawLabel, class_names, parse_labels
from qbench.data.tables.delimited import read_delimited
from qbench.data.tables.files import TABLE_SUFFIXES, is_table, read_table, refuse_markup
from qbench.data.tables.table import LABEL_COLUMNS, Row, Table, column_key, from_records, records_of
from qbench.data.tables.text_files import read_lines, read_text
from qbench.support.errors import QbenchError, blaming

TEXT_SUFFIXES = (".txt", *TABLE_SUFFIXES)
TextLabels = str | Iterable[Any] | Literal[False]

# Pairs come first, as a table of pairs often has one of the single names too.
_TEXT_COLUMNS = (
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question", "context"),
    ("query", "passage"),
    *((name,) for name in ("text", "sentence", "content", "review", "prompt", "question", "query")),
)


class Text(NamedTuple):
    """The text of one example, and its location for error messages."""

    place: str
    parts: tuple[str, ...]  # one text, or a pair


class TextRows(NamedTuple):
    """The texts and labels of a source, and the columns that they were read from."""

    texts: list[Text]
    labels: Labels
    columns: tuple[str, ...] = ()
    label_column: str | None = None


def _usual_names(recipe: TextPreprocessing | None) -> tuple[Sequence[Sequence[str]], Sequence[str]]:
    """Return the names under which the text and the label are looked for, with the recipe's first."""
    text_names = [recipe.columns, *_TEXT_COLUMNS] if recipe and recipe.columns else _TEXT_COLUMNS
    return text_names, [recipe.label_column, *LABEL_COLUMNS] if recipe and recipe.label_column else LABEL_COLUMNS


def _expected_names(columns: Sequence[str], recipe: TextPreprocessing | None) -> list[str]:
    text_names, label_names = _usual_names(recipe)
    return [*columns, *(name for names in text_names for name in names), *label_names]


def read_running_text(
    source: Any, columns: Sequence[str], recipe: TextPreprocessing | None
) -> tuple[str, tuple[str, ...]]:
    """Return all of a source's text in one string, and the columns that it came from."""
    if isinstance(source, str | os.PathLike) and not columns:
        path = existing(Path(source).expanduser())
        if not is_table(path, _expected_names(columns, recipe)):
            return read_text(path), ()
    rows = read_texts(source, columns, False, None, recipe, allow_blank=True)
    return "\n".join(part for row in rows.texts for part in row.parts), rows.columns


def read_texts(
    source: Any,
    columns: Sequence[str],
    labels: TextLabels | None,
    classes: Classes | None,
    recipe: TextPreprocessing | None,
    allow_blank: bool = False,
) -> TextRows:
    """Read the texts and their labels from a file, a list or a dataset.

    Columns that are not named are looked for under the recipe's names, and then under the usual ones.
    """
    text_names, label_names = _usual_names(recipe)
    expected = _expected_names(columns, recipe)
    table = _load(source, [*expected, labels] if isinstance(labels, str) else expected)
    if not table.rows:
        raise QbenchError(f"{table.name} has no texts.")
    classes = class_names_of(source) if classes is None else classes

    label_at = None
    if isinstance(labels, str):
        with blaming("labels"):
            label_at = table.require(labels)
    elif labels is None:
        label_at = table.find(label_names)
    with blaming("columns"):
        text_at = [table.require(name) for name in columns] or _text_columns(table, text_names, label_at)
    texts = [_text(row, text_at, allow_blank) for row in table.rows]
    names = tuple(table.columns[position] for position in text_at) if table.columns else ()

    if label_at is not None:
        column = table.columns[label_at]
        written = [RawLabel(place, cells[label_at]) for place, cells in table.rows]
        with blaming("labels"):
            return TextRows(texts, parse_labels(written, classes, f"the column {column!r}"), names, column)
    if labels is None or labels is False:
        unused = [name for name in table.columns if name and name not in names] if labels is None else []
        note = f"No labels. If they are in {listed(unused)}, name the column with labels=."
        return TextRows(texts, Labels(None, class_names(classes), (note,) if unused else ()), names)
    written = [RawLabel(f"Text {index}", label) for index, label in enumerate(labels)]
    if len(written) != len(texts):
        raise QbenchError(
            f"{table.name} has {counted(len(texts), 'text')}, but {counted(len(written), 'label')}. "
            "Give one label per text."
        )
    return TextRows(texts, parse_labels(written, classes, "the list given"), names)


def _load(source: Any, expected: list[str]) -> Table:
    """Read a source as a table. A file of lines or a plain list gives one without column names."""
    if isinstance(source, str | os.PathLike):
        path = existing(Path(source).expanduser())
        return read_table(path, expected) if is_table(path, expected) else _from_lines(path, expected)
    if isinstance(source, Mapping) or not has_items(source):
        raise QbenchError(f"Cannot read texts from a {type(source).__name__}. Pass a path, or a list of texts or rows.")
    items = records_of(source) if hasattr(source, "iterrows") else items_of(source)  # a DataFrame
    placed = [(f"Text {index}", item) for index, item in enumerate(items)]
    if all(isinstance(item, Mapping) for _, item in placed):
        return from_records("The data", placed)
    rows = [Row(place, item if isinstance(item, tuple | list) else [item]) for place, item in placed]
    return Table("The data", (), rows)


def _from_lines(path: Path, expected: list[str]) -> Table:
    refuse_markup(path)
    rows = read_lines(path)
    if sum("\t" in row.cells[0] for row in rows) > len(rows) / 2:
        raise QbenchError(
            f"{path} has columns that are separated by tabs, but no header that says which is the text. "
            "Give it a header with a column 'text', or name the column with columns=."
        )
    text_keys = {column_key(name) for name in expected if name not in LABEL_COLUMNS}
    if rows and column_key(rows[0].cells[0]) in text_keys:  # a spreadsheet of one column
        return read_delimited(path, text_keys, "\t")
    return Table(str(path), (), rows)


def _text_columns(table: Table, candidates: Iterable[Sequence[str]], label_at: int | None) -> list[int]:
    """Find the column of texts, or the two of a pair, by the first of the candidate names that match."""
    if not table.columns:
        return []
    for names in candidates:
        found = [position for name in names if (position := table.find([name])) is not None]
        if len(found) == len(names):
            return found
    others = [position for position, name in enumerate(table.columns) if name and position != label_at]
    # A known label column shows that the first row is a header, and not the first sample.
    if len(others) == 1 and label_at is not None:
        return others
    raise QbenchError(
        f"Cannot tell where the text is in {table.name}, whose header is {listed(table.columns, 8)}. "
        "Give it a header with a column 'text', or name the column with columns=."
    )


def _text(row: Row, positions: list[int], allow_blank: bool) -> Text:
    parts = tuple(row.cells[position] for position in positions) or tuple(row.cells)
    if not allow_blank and any(part is None or not str(part).strip() for part in parts):
        raise QbenchError(f"{row.place} has no text. Fill it in, or remove the row.")
    parts = tuple("" if part is None else part for part in parts)
    if len(parts) not in (1, 2) or not all(isinstance(part, str) for part in parts):
        raise QbenchError(
            f"{row.place} is not a text or a pair of texts: {str(parts)[:60]}. Pass any labels as labels=."
        )
    return Text(row.place, parts)
