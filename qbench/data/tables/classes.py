"""Converting labels as written (numbers, class names, subfolder names) to the values that a model predicts."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from qbench.data.stream import listed
from qbench.data.tables.class_lists import WNID, ClassEntry, Classes, class_key, read_classes, wnid_key
from qbench.support.errors import QbenchError, suggestion

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# What spreadsheets put around and inside numbers: 12%, $3, (4), ="5", 1 234, 1.234,5.
_DECORATION = re.compile(r"[\s'%$€£()=\"]|[.,](?=.*[.,])")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}
_BOOLEANS = {"false": 0, "true": 1}


class RawLabel(NamedTuple):
    """A label as the user wrote it, and its location for error messages."""

    place: str
    value: Any


class Labels(NamedTuple):
    """The label of each example, the names of the classes, and notes on how the labels were read."""

    values: list[Any] | None  # None for unlabelled data
    class_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()


def class_names(classes: Classes | None) -> tuple[str, ...] | None:
    """Read the names from a list or a file of classes, or return None if there is none."""
    return None if classes is None else tuple(one.name for one in read_classes(classes))


def is_class(label: str, classes: Classes | None) -> bool:
    """Return whether a label is the name or the WordNet id of one of the classes."""
    return classes is not None and any(
        normalize("NFC", label) == normalize("NFC", one.name) or wnid_key(label) == one.wnid
        for one in read_classes(classes)
    )


def parse_labels(written: Sequence[RawLabel], classes: Classes | None, origin: str) -> Labels:
    """Convert raw labels to numbers. A name or wnid becomes its index in `classes`, or else in sorted order.

    `origin` says where the labels were found. Lists, arrays and dicts pass through, for custom metrics.
    """
    table = [] if classes is None else read_classes(classes)
    names = None if classes is None else tuple(one.name for one in table)
    known = {class_key(name) for name in names or ()}
    for place, value in written:
        text = "" if value is None else str(value).strip().casefold() if _is_scalar(value) else None
        if text in _MISSING and text not in known:
            raise QbenchError(f"{place} has no label. Label all of the samples or none.")
    if not all(_is_scalar(value) for _, value in written):
        return Labels([value for _, value in written], names)

    # A decomposed accent, as macOS writes, would sort its name elsewhere.
    texts = [RawLabel(place, normalize("NFC", str(value)).strip().replace("−", "-")) for place, value in written]
    if names is None and all(text.lower() in _BOOLEANS for _, text in texts):
        return Labels([_BOOLEANS[text.lower()] for _, text in texts])
    words = [label for label in texts if not _NUMBER.fullmatch(label.value)]
    # Classes may be named by digits, but a number that was not written as text is always an index.
    named = all(isinstance(value, str) and class_key(value) in known for _, value in written)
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
    if all(map(WNID.fullmatch, names)):
        advice = (
            f"They are ImageNet wnids, so that is right only if the model has just these {len(names):,} classes. "
            "Otherwise pass classes=: a table with wnid and name columns, or ImageNet's LOC_synset_mapping.txt."
        )
    note = f"Labels from {origin}, numbered in sorted order ({first}{', ...' if len(names) > 3 else ''}). {advice}"
    return Labels(_positions(texts, names, {}), names, (note,))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float | np.generic)


def _wnid_positions(table: list[ClassEntry]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for index, (place, _, wnid) in enumerate(table):
        if wnid and positions.setdefault(wnid, index) != index:
            raise QbenchError(f"{place} repeats the wnid {wnid}. List each class once.")
    return positions


def _sorted_names(texts: list[str]) -> tuple[str, ...]:
    """Sort the distinct class names with capitals first, as torchvision and Keras do.

    If one class is spelt in several ways, case is ignored.
    """
    by_key = {class_key(text): text for text in reversed(texts)}
    return tuple(sorted(by_key.values(), key=None if len(by_key) == len(set(texts)) else class_key))


def _refuse_mixed(texts: list[RawLabel], words: list[RawLabel]) -> None:
    """Raise if the labels mix numbers with words, or hold numbers with symbols, such as 12% or $3."""
    amounts = [word for word in words if _NUMBER.fullmatch(_DECORATION.sub("", word.value))]
    if amounts or len(words) < len(texts):
        place, text = (amounts or words)[0]
        raise QbenchError(
            f"{place}: the label {text!r} is not a plain number. Write all the labels as plain numbers, "
            "or pass classes= if they are class names."
        )


def _positions(texts: list[RawLabel], names: tuple[str, ...], wnids: dict[str, int]) -> list[int]:
    """Look up each label's class index by wnid, then by exact name, then by normalized name."""
    exact = {name: index for index, name in reversed(list(enumerate(names)))}
    folded = {class_key(name): index for name, index in exact.items()}
    positions = []
    for place, text in texts:
        position = wnids.get(wnid_key(text), exact.get(text, folded.get(class_key(text))))
        if position is None:
            lacks_wnids = WNID.fullmatch(text) and not wnids
            fix = (
                " It is a wnid, so pass classes= a table with a wnid column."
                if lacks_wnids
                else suggestion(text, names)
            )
            raise QbenchError(f"{place}: {text!r} is not one of the classes ({listed(names)}).{fix}")
        positions.append(position)
    return positions


def _numbers(texts: list[RawLabel]) -> list[Any]:
    numbers = [float(text.replace(",", ".")) for _, text in texts]
    whole = all(number.is_integer() and abs(number) < 2**53 for number in numbers)
    return [int(number) for number in numbers] if whole else numbers


def _refuse_ambiguous(typed: list[RawLabel]) -> None:
    """Raise if a point or a comma in the labels could be either a decimal mark or a thousands separator."""
    marked = [label for label in typed if re.search("[.,]", label.value)]
    marks = {mark for _, text in marked for mark in ".," if mark in text}
    # 1.125 among 0.250 and 3.000 is a score, but among 883 and 7 it may be a class.
    is_unclear = "," in marks or len(marked) < len(typed)
    if len(marks) > 1 or (marked and is_unclear and all(_MAYBE_THOUSANDS.fullmatch(t) for _, t in marked)):
        place, text = next((label for label in marked if "," in label.value), marked[0])
        raise QbenchError(
            f"{place}: the mark in {text!r} could stand for decimals or thousands. Write whole numbers "
            "with no separator, and other labels all with a decimal point."
        )
