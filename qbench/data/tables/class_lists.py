"""The names of a model's classes in the order of its outputs, from a list or a file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from qbench.data.tables.files import holds_json, is_table, read_table, refuse_markup
from qbench.data.tables.json_files import json_table, read_json
from qbench.data.tables.table import Row, Table, column_key
from qbench.data.tables.text_files import read_lines
from qbench.support.errors import QbenchError, blaming
from qbench.support.files import PathLike

Classes = Sequence[str] | PathLike  # the names in the order of the model's outputs, or a file of them

# ImageNet's id of a class, alone or before its name: "n01440764 tench, Tinca tinca", "n02085620-Chihuahua".
WNID = re.compile(r"(?P<wnid>n[0-9]{8})(?:[\s,;:|_-]+(?P<name>.*))?", re.IGNORECASE)

_NAME_COLUMNS = ("name", "class_name", "label_name", "display_name", "class", "label", "category")
_WNID_COLUMNS = ("wnid", "synset", "synset_id")
_CLASS_INDEX_COLUMNS = ("class_index", "class_idx", "class_id", "label_id", "category_id")
_INDEX_COLUMNS = (*_CLASS_INDEX_COLUMNS, "index", "idx", "id")
_COLUMNS = (*_NAME_COLUMNS, *_WNID_COLUMNS, *_INDEX_COLUMNS)
_INDEX_CELL, _NAME_CELL = r'"?(?P<index>[0-9]+)(\.0+)?"?', r'(?P<quote>"?)(?P<name>.+?)(?P=quote)'
_NUMBERED_LINES = (
    re.compile(rf"{_INDEX_CELL}\s*[\t,;:]\s*{_NAME_CELL}"),
    re.compile(rf"{_NAME_CELL}\s*[\t,;:]\s*{_INDEX_CELL}"),
)
_SPACED_LINE = re.compile(r"(?P<index>[0-9]+)\.? +(?P<name>.+)")
_INDEX = re.compile(r"([0-9]+)([.,]0+)?")


class ClassEntry(NamedTuple):
    """One class in a list: where it is written, its name, and its ImageNet WordNet id (wnid) if it has one."""

    place: str
    name: str
    wnid: str = ""


def class_key(name: str) -> str:
    """Normalize a class name for comparison, ignoring case, Unicode form and a final full stop."""
    return normalize("NFKC", name).casefold().strip().removesuffix(".")


def wnid_key(text: str) -> str:
    """Reduce a label to the wnid that it starts with. Any other kind of id is kept whole."""
    match = WNID.fullmatch(text.strip())
    return class_key(match["wnid"] if match else text)


@blaming("classes")
def read_classes(classes: Classes) -> list[ClassEntry]:
    """Read the classes in the order of the model's outputs, from a list, a table, JSON or a file of lines."""
    if not isinstance(classes, str | os.PathLike):
        return [_from_line(f"classes[{index}]", str(name)) for index, name in enumerate(classes)]
    path = Path(classes).expanduser()
    if holds_json(path):
        found = _from_json(path)
    else:
        found = _from_table(read_table(path, _COLUMNS)) if is_table(path, _COLUMNS) else _from_lines(path)
    if not found:
        raise QbenchError(f"{path} lists no classes. Give their names in the order of the model's outputs.")
    return found


def _from_lines(path: Path) -> list[ClassEntry]:
    """Read one class from each line. If most lines give an index, the classes are sorted by it."""
    refuse_markup(path)
    lines = [(place, line) for place, (line,) in read_lines(path)]
    for pattern in (*_NUMBERED_LINES, _SPACED_LINE):
        matches = [(place, match) for place, line in lines if (match := pattern.fullmatch(line))]
        # Names such as "2 euros" start with a number and a space too.
        is_sure = pattern is not _SPACED_LINE or _counts_from(0, [match["index"] for _, match in matches])
        if is_sure and len(matches) > len(lines) / 2:
            if bare := next((place for place, line in lines if not pattern.fullmatch(line)), None):
                raise QbenchError(
                    f"{bare} is not a class with its index, though other lines are. Remove it, or use a table "
                    "with the columns index and name."
                )
            return _in_order([(match["index"], _from_line(place, match["name"])) for place, match in matches])
    found = [_from_line(*line) for line in lines]
    stray = next((one for one in found if not one.wnid), None)
    if stray and any(one.wnid and class_key(one.name) != one.wnid for one in found):  # a title would shift each class
        raise QbenchError(
            f"{stray.place} has no wnid, though other lines do. Remove it or, if it is a class, "
            "use a CSV file with the columns wnid and name."
        )
    return found


def _from_line(place: str, line: str) -> ClassEntry:
    match = WNID.fullmatch(line)
    return ClassEntry(place, match["name"] or line, wnid_key(line)) if match else ClassEntry(place, line)


def _from_json(path: Path) -> list[ClassEntry]:
    """Read classes from a JSON array, a table, or an object that maps indices to names or names to indices."""
    content = read_json(path)
    if isinstance(content, dict):
        # A transformers config, or COCO annotations.
        content = next((content[key] for key in ("id2label", "label2id", "categories") if key in content), content)
    if isinstance(content, dict) and content:
        if all(isinstance(index, int) for index in content.values()):
            return _in_order([(index, _from_line(f"{path}, {name!r}", name)) for name, index in content.items()])
        if _are_indices(list(content)) and not any(isinstance(name, dict) for name in content.values()):
            return _in_order([(index, _from_value(f"{path}, {index!r}", name)) for index, name in content.items()])
    table = json_table(path, content, set(map(column_key, _COLUMNS)))
    return _from_table(table) if table.columns else [_from_value(*row) for row in table.rows]


def _from_value(place: str, value: Any) -> ClassEntry:
    """Read a name, or a wnid and a name, as Keras's imagenet_class_index.json has them."""
    parts = value if isinstance(value, list) else [value]
    is_whole = len(parts) == 1 or (len(parts) == 2 and WNID.fullmatch(str(parts[0])))
    if not is_whole or not all(isinstance(part, str | int) for part in parts):
        raise QbenchError(f"{place} is not the name of a class: {value!r:.60}. Write an array of names.")
    return _from_line(place, " ".join(map(str, parts)))


def _from_table(table: Table) -> list[ClassEntry]:
    columns = [[row.cells[position] for row in table.rows] for position in range(len(table.columns))]
    numbers = [position for position, cells in enumerate(columns) if _are_indices(cells)]
    names = _name_column(table, numbers)
    wnids = table.find(_WNID_COLUMNS)
    found = [_from_row(row, names, wnids) for row in table.rows]
    indices = _index_column(table, columns, [at for at in numbers if at != names])
    return found if indices is None else _in_order(list(zip(columns[indices], found, strict=True)))


def _name_column(table: Table, numbers: list[int]) -> int:
    """Choose the column of names. One called label or class may hold the indices instead."""
    named = [at for name in (*_NAME_COLUMNS, *_WNID_COLUMNS) if (at := table.find([name])) is not None]
    words = [at for at in range(len(table.columns)) if at not in numbers]
    if known := [at for at in named if at in words or "name" in column_key(table.columns[at])]:
        return known[0]
    # A known column shows that the first row is a header, and not the first class.
    if len(words) == 1 and table.find(_COLUMNS) is not None:
        return words[0]
    return named[0] if named and not words else table.require("name")


def _from_row(row: Row, names: int, wnids: int | None) -> ClassEntry:
    if row.cells[names] in (None, ""):
        raise QbenchError(f"{row.place} has no class name. Fill it in, or remove the row.")
    return ClassEntry(row.place, str(row.cells[names]), "" if wnids is None else wnid_key(str(row.cells[wnids] or "")))


def _index_column(table: Table, columns: list[list[Any]], numbers: list[int]) -> int | None:
    """Choose the column that numbers the classes: by its name, or else because it counts them from 0 or 1."""

    def is_row_number(at: int) -> bool:
        is_of_classes = column_key(table.columns[at]) in map(column_key, _CLASS_INDEX_COLUMNS)
        return not is_of_classes and list(map(_index, columns[at])) == list(range(1, len(table.rows) + 1))

    found = (table.find([name]) for name in _INDEX_COLUMNS)
    named = [at for at in found if at is not None and any(_index(cell) is not None for cell in columns[at])]
    if named := [at for at in named if not is_row_number(at)]:
        # Beside the outputs' indices, a table may have a data set's own ids, as COCO's with their gaps.
        return next((at for at in named if _counts_from(0, columns[at])), named[0])
    # A column without a name is the row number that pandas writes, so it comes last.
    others = sorted((at for at in numbers if not is_row_number(at)), key=lambda at: not table.columns[at])
    return next((at for at in others if _counts_from(0, columns[at]) or _counts_from(1, columns[at])), None)


def _counts_from(start: int, cells: Sequence[Any]) -> bool:
    """Return whether the cells hold each number from `start` on once, in any order."""
    return set(map(_index, cells)) == set(range(start, start + len(cells)))


def _index(cell: Any) -> int | None:
    """Parse a cell such as "3" or "3.0" as a whole number, or return None."""
    return int(match[1]) if (match := _INDEX.fullmatch(str(cell))) else None


def _are_indices(cells: Sequence[Any]) -> bool:
    return all(_index(cell) is not None for cell in cells)


def _in_order(numbered: list[tuple[Any, ClassEntry]]) -> list[ClassEntry]:
    """Sort classes by their written indices, and raise unless those run from 0 without gaps or repeats."""
    by_index: dict[int, ClassEntry] = {}
    for written, one in numbered:
        if (index := _index(written)) is None:
            raise QbenchError(f"{one.place} has {written!r} for the index of its class. Write a whole number.")
        if by_index.setdefault(index, one) is not one:
            raise QbenchError(f"{one.place} is class {index}, as {by_index[index].place} is. List each class once.")
    for expected, index in enumerate(sorted(by_index)):
        if index != expected:
            raise QbenchError(
                f"{by_index[index].place} is class {index}, but there is no class {expected}. "
                "Number the classes as the model's outputs are, from 0 and with no gaps."
            )
    return [by_index[index] for index in range(len(by_index))]
