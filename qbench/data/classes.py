"""Written labels (numbers, class names, subfolder names) as the values that a model predicts."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from qbench.data.stream import listed
from qbench.data.tables import TABLE_SUFFIXES, read_lines, read_table
from qbench.support.errors import QbenchError, suggestion
from qbench.support.files import PathLike

Classes = Sequence[str] | PathLike  # the names in the order of the model's outputs, or a file of them

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# What spreadsheets put around and inside numbers: 12%, $3, (4), ="5", 1 234, 1.234,5.
_DECORATION = re.compile(r"[\s'%$€£()=\"]|[.,](?=.*[.,])")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}
_TRUTH = {"false": 0, "true": 1}
_NAME_COLUMNS = ("name", "class_name", "class", "label")
_WNID_COLUMNS = ("wnid", "synset", "synset_id")
# ImageNet's id of a class, alone or before its name: "n01440764 tench, Tinca tinca", "n02085620-Chihuahua".
_WNID = re.compile(r"(?P<wnid>n[0-9]{8})(?:[\s,;:|_-]+(?P<name>.*))?", re.IGNORECASE)


class Written(NamedTuple):
    place: str
    value: Any


class Labels(NamedTuple):
    values: list[Any] | None  # None for unlabelled data
    class_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()


class _Class(NamedTuple):
    place: str
    name: str
    wnid: str = ""


def class_names(classes: Classes | None) -> tuple[str, ...] | None:
    return None if classes is None else tuple(one.name for one in _read_classes(classes))


def is_class(label: str, classes: Classes | None) -> bool:
    """Whether a label is the name or the wnid of one of the classes."""
    return classes is not None and any(
        label == one.name or _wnid_key(label) == one.wnid for one in _read_classes(classes)
    )


def _read_classes(classes: Classes) -> list[_Class]:
    if not isinstance(classes, str | os.PathLike):
        return [_from_line(f"classes[{index}]", str(name)) for index, name in enumerate(classes)]
    path = Path(classes).expanduser()
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _from_table(path)
    found = [_from_line(row.place, row.cells[0]) for row in read_lines(path)]
    stray = next((one for one in found if not one.wnid), None)
    if stray and any(one.wnid and _class_key(one.name) != one.wnid for one in found):  # a title would shift each class
        raise QbenchError(
            f"{stray.place} has no wnid, though other lines do. Remove it or, if it is a class, "
            "use a CSV file with the columns wnid and name."
        )
    return found


def _from_line(place: str, line: str) -> _Class:
    match = _WNID.fullmatch(line)
    return _Class(place, match["name"] or line, _wnid_key(line)) if match else _Class(place, line)


def _from_table(path: Path) -> list[_Class]:
    table = read_table(path, (*_NAME_COLUMNS, *_WNID_COLUMNS))
    column, wnids = table.find((*_NAME_COLUMNS, *_WNID_COLUMNS)), table.find(_WNID_COLUMNS)
    column = table.require("name") if column is None else column
    if (index := table.find(["index", "id"])) is not None:
        for expected, row in enumerate(table.rows):
            if str(row.cells[index]).isdecimal() and int(row.cells[index]) != expected:
                raise QbenchError(f"{row.place} is not class {expected}. List the classes in order, from 0.")
    if unnamed := next((row for row in table.rows if row.cells[column] in (None, "")), None):
        raise QbenchError(f"{unnamed.place} has no class name. Fill it in, or remove the row.")
    return [
        _Class(place, str(cells[column]), "" if wnids is None else _wnid_key(str(cells[wnids] or "")))
        for place, cells in table.rows
    ]


def interpret(written: Sequence[Written], classes: Classes | None, origin: str) -> Labels:
    """Read numbers as they stand, and names or wnids by their place in `classes`, or else in sorted order.

    `origin` says where the labels were found. Lists, arrays and dicts pass through, for custom metrics.
    """
    table = [] if classes is None else _read_classes(classes)
    names = None if classes is None else tuple(one.name for one in table)
    known = {_class_key(name) for name in names or ()}
    for place, value in written:
        text = "" if value is None else str(value).strip().casefold() if _is_scalar(value) else None
        if text in _MISSING and text not in known:
            raise QbenchError(f"{place} has no label. Label all of the samples or none.")
    if not all(_is_scalar(value) for _, value in written):
        return Labels([value for _, value in written], names)

    texts = [Written(place, str(value).strip().replace("−", "-")) for place, value in written]
    if names is None and all(text.lower() in _TRUTH for _, text in texts):
        return Labels([_TRUTH[text.lower()] for _, text in texts])
    words = [label for label in texts if not _NUMBER.fullmatch(label.value)]
    # Classes may be named by digits, but a number that was not written as text is always an index.
    named = all(isinstance(value, str) and _class_key(value) in known for _, value in written)
    if names is not None and (words or named):
        positions = _positions(texts, names, _wnid_positions(table))
        return Labels(positions, names, (f"Labels from {origin}, numbered as in classes=.",))
    if not words:
        _refuse_ambiguous([text for text, label in zip(texts, written, strict=True) if isinstance(label.value, str)])
        return Labels(_numbers(texts), names, (f"Labels from {origin}, read as numbers.",))
    _refuse_mixed(texts, words)
    names = _sorted_names([text for _, text in texts])
    first = ", ".join(f"{name} = {index}" for index, name in enumerate(names[:3]))
    advice = "If the model numbers its classes otherwise, or has more, pass classes=."
    if all(map(_WNID.fullmatch, names)):
        advice = (
            f"They are ImageNet wnids, so that is right only if the model has just these {len(names):,} classes. "
            "Otherwise pass classes=: a table with wnid and name columns, or ImageNet's LOC_synset_mapping.txt."
        )
    note = f"Labels from {origin}, numbered in sorted order ({first}{', ...' if len(names) > 3 else ''}). {advice}"
    return Labels(_positions(texts, names, {}), names, (note,))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float | np.generic)


def _class_key(name: str) -> str:
    """What the ways of typing one name have in common."""
    return normalize("NFKC", name).casefold().strip().removesuffix(".")


def _wnid_key(text: str) -> str:
    """Reduce a label to the wnid that it starts with. Any other kind of id is kept whole."""
    match = _WNID.fullmatch(text.strip())
    return _class_key(match["wnid"] if match else text)


def _wnid_positions(table: list[_Class]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for index, (place, _, wnid) in enumerate(table):
        if wnid and positions.setdefault(wnid, index) != index:
            raise QbenchError(f"{place} repeats the wnid {wnid}. List each class once.")
    return positions


def _sorted_names(texts: list[str]) -> tuple[str, ...]:
    """Capitals come first, as when torchvision or Keras numbered the classes, unless spellings vary."""
    by_key = {_class_key(text): text for text in reversed(texts)}
    return tuple(sorted(by_key.values(), key=None if len(by_key) == len(set(texts)) else _class_key))


def _refuse_mixed(texts: list[Written], words: list[Written]) -> None:
    amounts = [word for word in words if _NUMBER.fullmatch(_DECORATION.sub("", word.value))]
    if amounts or len(words) < len(texts):
        place, text = (amounts or words)[0]
        raise QbenchError(
            f"{place}: the label {text!r} is not a plain number. Write all the labels as plain numbers, "
            "or pass classes= if they are class names."
        )


def _positions(texts: list[Written], names: tuple[str, ...], wnids: dict[str, int]) -> list[int]:
    exact = {name: index for index, name in reversed(list(enumerate(names)))}
    folded = {_class_key(name): index for name, index in exact.items()}
    positions = []
    for place, text in texts:
        position = wnids.get(_wnid_key(text), exact.get(text, folded.get(_class_key(text))))
        if position is None:
            lacks_wnids = _WNID.fullmatch(text) and not wnids
            fix = (
                " It is a wnid, so pass classes= a table with a wnid column."
                if lacks_wnids
                else suggestion(text, names)
            )
            raise QbenchError(f"{place}: {text!r} is not one of the classes ({listed(names)}).{fix}")
        positions.append(position)
    return positions


def _numbers(texts: list[Written]) -> list[Any]:
    numbers = [float(text.replace(",", ".")) for _, text in texts]
    whole = all(number.is_integer() and abs(number) < 2**53 for number in numbers)
    return [int(number) for number in numbers] if whole else numbers


def _refuse_ambiguous(typed: list[Written]) -> None:
    """Take a point or a comma for the decimal mark only where the column as a whole shows that it is."""
    marked = [label for label in typed if re.search("[.,]", label.value)]
    marks = {mark for _, text in marked for mark in ".," if mark in text}
    # 1.125 among 0.250 and 3.000 is a score, but among 883 and 7 it may be a class.
    doubtful = "," in marks or len(marked) < len(typed)
    if len(marks) > 1 or (marked and doubtful and all(_MAYBE_THOUSANDS.fullmatch(t) for _, t in marked)):
        place, text = next((label for label in marked if "," in label.value), marked[0])
        raise QbenchError(
            f"{place}: the mark in {text!r} could stand for decimals or thousands. Write whole numbers "
            "with no separator, and other labels all with a decimal point."
        )
