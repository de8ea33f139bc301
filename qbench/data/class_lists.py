"""The names of a model's classes in the order of its outputs, from a list or a file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from qbench.data.json_files import json_table, read_json
from qbench.data.table_files import holds_json, is_table, read_table, refuse_markup
from qbench.data.tables import Row, Table, column_key
from qbench.data.text_files import read_lines
from qbench.support.errors import QbenchError, blaming
from qbench.support.files import PathLike

Classes = Sequence[str] | PathLike  # the names in the order of the model's outputs, or a file of them

# ImageNet's id of a class, alone or before its name: "n01440764 tench, Tinca tinca", "n02085620-Chihuahua".
WNID = re.compile(r"(?P<wnid>n[0-9]{8})(?:[\s,;:|_-]+(?P<name>.*))?", re.IGNORECASE)

_NAME_COLUMNS = ("name", "class_name", "label_name", "display_name", "class", "label", "category")
_WNID_COLUMNS = ("wnid", "synset", "synset_id")
# The last three may be mere row numbers.
_INDEX_COLUMNS = ("class_index", "class_idx", "class_id", "label_id", "category_id", "index", "idx", "id")
_COLUMNS = (*_NAME_COLUMNS, *_WNID_COLUMNS, *_INDEX_COLUMNS)
_NUMBERED_LINES = (
    re.compile(r"(?P<index>[0-9]+)\s*[\t,;:]\s*(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)\s*[\t,;:]\s*(?P<index>[0-9]+)"),
)
_INDEX = re.compile(r"([0-9]+)([.,]0+)?")


class Class(NamedTuple):
    place: str
    name: str
    wnid: str = ""


def class_key(name: str) -> str:
    """Return what the ways of typing one name have in common."""
    return normalize("NFKC", name).casefold().strip().removesuffix(".")


def wnid_key(text: str) -> str:
    """Reduce a label to the wnid that it starts with. Any other kind of id is kept whole."""
    match = WNID.fullmatch(text.strip())
    return class_key(match["wnid"] if match else text)


@blaming("classes")
def read_classes(classes: Classes) -> list[Class]:
    if not isinstance(classes, str | os.PathLike):
        return [_from_line(f"classes[{index}]", str(name)) for index, name in enumerate(classes)]
    path = Path(classes).expanduser()
    if holds_json(path):
        return _from_json(path)
    return _from_table(read_table(path, _COLUMNS)) if is_table(path, _COLUMNS) else _from_lines(path)


def _from_lines(path: Path) -> list[Class]:
    refuse_markup(path)
    lines = [(place, line) for place, (line,) in read_lines(path)]
    for pattern in _NUMBERED_LINES:
        matches = [(place, match) for place, line in lines if (match := pattern.fullmatch(line))]
        if lines and len(matches) == len(lines):
            return _in_order([(match["index"], _from_line(place, match["name"])) for place, match in matches])
    found = [_from_line(*line) for line in lines]
    stray = next((one for one in found if not one.wnid), None)
    if stray and any(one.wnid and class_key(one.name) != one.wnid for one in found):  # a title would shift each class
        raise QbenchError(
            f"{stray.place} has no wnid, though other lines do. Remove it or, if it is a class, "
            "use a CSV file with the columns wnid and name."
        )
    return found


def _from_line(place: str, line: str) -> Class:
    match = WNID.fullmatch(line)
    return Class(place, match["name"] or line, wnid_key(line)) if match else Class(place, line)


def _from_json(path: Path) -> list[Class]:
    """Read an array, a table, or an object that maps indices to names or names to indices."""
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


def _from_value(place: str, value: Any) -> Class:
    """Read a name, or a wnid and a name, as Keras's imagenet_class_index.json has them."""
    parts = value if isinstance(value, list) else [value]
    is_whole = len(parts) == 1 or (len(parts) == 2 and WNID.fullmatch(str(parts[0])))
    if not is_whole or not all(isinstance(part, str | int) for part in parts):
        raise QbenchError(f"{place} is not the name of a class: {value!r:.60}. Write an array of names.")
    return _from_line(place, " ".join(map(str, parts)))


def _from_table(table: Table) -> list[Class]:
    columns = [[row.cells[position] for row in table.rows] for position in range(len(table.columns))]
    numbers = [position for position, cells in enumerate(columns) if _are_indices(cells)]
    named = [at for name in (*_NAME_COLUMNS, *_WNID_COLUMNS) if (at := table.find([name])) is not None]
    names = next((at for at in named if at not in numbers), named[0]) if named else table.require("name")
    wnids = table.find(_WNID_COLUMNS)
    found = [_from_row(row, names, wnids) for row in table.rows]
    indices = _index_column(table, columns, [at for at in numbers if at != names])
    return found if indices is None else _in_order(list(zip(columns[indices], found, strict=True)))


def _from_row(row: Row, names: int, wnids: int | None) -> Class:
    if row.cells[names] in (None, ""):
        raise QbenchError(f"{row.place} has no class name. Fill it in, or remove the row.")
    return Class(row.place, str(row.cells[names]), "" if wnids is None else wnid_key(str(row.cells[wnids] or "")))


def _index_column(table: Table, columns: list[list[Any]], numbers: list[int]) -> int | None:
    """Choose the column that numbers the classes: by its name, or else because it counts them from 0 or 1."""

    def counts_from(start: int, at: int) -> bool:
        return set(map(_index, columns[at])) == set(range(start, start + len(table.rows)))

    found = (table.find([name]) for name in _INDEX_COLUMNS)
    named = [at for at in found if at is not None and any(_index(cell) is not None for cell in columns[at])]
    if named:  # beside the outputs' indices, a table may have a data set's own ids, as COCO's with their gaps
        return next((at for at in named if counts_from(0, at)), named[0])
    # A column without a name is the row number that pandas writes, so it comes last.
    others = sorted(numbers, key=lambda at: not table.columns[at])
    return next((at for at in others if counts_from(0, at) or counts_from(1, at)), None)


def _index(cell: Any) -> int | None:
    return int(match[1]) if (match := _INDEX.fullmatch(str(cell))) else None


def _are_indices(cells: Sequence[Any]) -> bool:
    return all(_index(cell) is not None for cell in cells)


def _in_order(numbered: list[tuple[Any, Class]]) -> list[Class]:
    by_index: dict[int, Class] = {}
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
