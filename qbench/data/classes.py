"""Written labels (numbers, class names, subfolder names) as the values that a model predicts."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qbench.data.stream import listed
from qbench.data.tables import TABLE_SUFFIXES, read_lines, read_table
from qbench.support.errors import QbenchError, suggestion
from qbench.support.files import PathLike

Classes = Sequence[str] | PathLike  # the names in the order of the model's outputs, or a file of them

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
# What spreadsheets put around and inside numbers: 12%, $3, (4), ="5", 1 234, 1.234,5.
_DECORATION = re.compile(r"[\s'%$€£()=\"]|[.,](?=.*[.,])")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}
_NAME_COLUMNS = ("name", "class_name", "class", "label")


class Written(NamedTuple):
    place: str
    value: Any


class Labels(NamedTuple):
    values: list[Any] | None  # None for unlabelled data
    class_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()


def class_names(classes: Classes | None) -> tuple[str, ...] | None:
    if classes is None:
        return None
    if not isinstance(classes, str | os.PathLike):
        return tuple(map(str, classes))
    path = Path(classes).expanduser()
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return tuple(row.cells[0] for row in read_lines(path))
    table = read_table(path, _NAME_COLUMNS)
    column = table.find(_NAME_COLUMNS)
    column = table.require("name") if column is None else column
    if (index := table.find(["index", "id"])) is not None:
        for expected, row in enumerate(table.rows):
            if str(row.cells[index]).isdecimal() and int(row.cells[index]) != expected:
                raise QbenchError(f"{row.place} is not class {expected}. List the classes in order, from 0.")
    return tuple(str(row.cells[column]) for row in table.rows)


def interpret(written: Sequence[Written], classes: Classes | None, origin: str) -> Labels:
    """Read numbers as they stand, and names by their place in `classes`, or else in sorted order.

    `origin` says where the labels were found. Lists, arrays and dicts pass through, for custom metrics.
    """
    names = class_names(classes)
    known = {name.casefold() for name in names or ()}
    for place, value in written:
        text = "" if value is None else str(value).strip().casefold() if _is_scalar(value) else None
        if text in _MISSING and text not in known:
            raise QbenchError(f"{place} has no label. Label all of the samples or none.")
    if not all(_is_scalar(value) for _, value in written):
        return Labels([value for _, value in written], names)

    texts = [Written(place, str(value).strip().replace("−", "-")) for place, value in written]
    words = [label for label in texts if not _NUMBER.fullmatch(label.value)]
    # Classes may be named by digits, but a number that was not written as text is always an index.
    named = all(isinstance(value, str) and value.strip().casefold() in known for _, value in written)
    if names is not None and (words or named):
        return Labels(_positions(texts, names), names, (f"Labels from {origin}, numbered as in classes=.",))
    if not words:
        return Labels(_numbers(texts), names, (f"Labels from {origin}, read as numbers.",))
    _refuse_mixed(texts, words)
    # Case-sensitive order, as torchvision and Keras number the classes that a model is trained on.
    names = tuple(sorted({text.casefold(): text for _, text in reversed(texts)}.values()))
    first = ", ".join(f"{name} = {index}" for index, name in enumerate(names[:3]))
    note = (
        f"Labels from {origin}, numbered in sorted order ({first}{', ...' if len(names) > 3 else ''}). "
        "If the model numbers its classes otherwise, or has more, pass classes=."
    )
    return Labels(_positions(texts, names), names, (note,))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float | np.generic)


def _refuse_mixed(texts: list[Written], words: list[Written]) -> None:
    amounts = [word for word in words if _NUMBER.fullmatch(_DECORATION.sub("", word.value))]
    if amounts or len(words) < len(texts):
        place, text = (amounts or words)[0]
        raise QbenchError(
            f"{place}: the label {text!r} is not a plain number. Write all the labels as plain numbers, "
            "or pass classes= if they are class names."
        )


def _positions(texts: list[Written], names: tuple[str, ...]) -> list[int]:
    exact = {name: index for index, name in reversed(list(enumerate(names)))}
    folded = {name.casefold(): index for name, index in exact.items()}
    for place, text in texts:
        if text.casefold() not in folded:
            raise QbenchError(
                f"{place}: {text!r} is not one of the classes ({listed(names)}).{suggestion(text, names)}"
            )
    return [exact.get(text, folded[text.casefold()]) for _, text in texts]


def _numbers(texts: list[Written]) -> list[Any]:
    with_commas = [label for label in texts if "," in label.value]
    if with_commas and (
        all(_MAYBE_THOUSANDS.fullmatch(text) for _, text in with_commas) or any("." in t for _, t in texts)
    ):
        place, text = with_commas[0]
        raise QbenchError(
            f"{place}: the comma in {text!r} could mark decimals or thousands. "
            "Write numbers with a decimal point and no separators."
        )
    numbers = [float(text.replace(",", ".")) for _, text in texts]
    whole = all(number.is_integer() and abs(number) < 2**53 for number in numbers)
    return [int(number) for number in numbers] if whole else numbers
