"""The loader's options for reading samples: their fields, and the arguments that their texts stand for."""

import csv
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from qbench.data.images.scalings import IMAGENET_NAME
from qbench.data.preprocessing import Channels, Interpolation
from qbench.support.errors import QbenchError
from qbench.support.numbers import read_numbers
from qbench.ui.forms import FormField, field

DataKind = Literal["images", "texts", "array", "other"]  # "array" is one .npy file, which can take labels

_DEFAULT_LIMIT = "1000"
_QUOTES = "\"'"


def unquoted(text: str) -> str:
    """Return a path or a name without the quotes that come along when it is copied from code or from Explorer."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in _QUOTES else text


def _text(text: str, _: str) -> str:
    return unquoted(text)


def _labels(text: str, _: str) -> str | bool:
    return False if text.lower() in ("none", "false") else unquoted(text)


def _count(text: str, name: str) -> int:
    if not text.isdecimal() or not int(text):
        raise QbenchError(f"{name} takes one whole number above 0, in plain digits, not {text!r}.")
    return int(text)


def _sides(text: str, name: str) -> object:
    sides = read_numbers(text, name, whole=True)
    listed = sides if isinstance(sides, tuple) else (sides,)
    if len(listed) > 2 or min(listed) < 1:
        raise QbenchError(f"{name} takes one side, or a height and a width, each above 0. {text!r} is neither.")
    return sides


def _per_channel(text: str, name: str) -> object:
    return IMAGENET_NAME if unquoted(text).lower() == IMAGENET_NAME else read_numbers(text, name)


def _columns(text: str, name: str) -> object:
    inner = text[1:-1] if text[0] + text[-1] in ("()", "[]") else text
    names = tuple(filter(None, map(unquoted, next(csv.reader([inner], skipinitialspace=True)))))
    if len(names) not in (1, 2):
        raise QbenchError(
            f'{name} takes one name, or two with a comma between. Put a name that has a comma in "quotes".'
        )
    return names[0] if len(names) == 1 else names


class _Option(NamedTuple):
    """An option of a reader: its tooltip, the parser of its text, and the type that gives its choices."""

    meaning: str
    read: Callable[[str, str], object] = _text  # takes the text, and the option's name for an error
    choices: Any = str


_LIMIT = _Option("Use at most this many, evenly spread. Empty: all.", _count)
_CLASSES = _Option("A file of class names, in the order of the model's outputs.")
_SCALING = "With mean and std both empty, they are the recipe's, or a config's beside the model, or else a guess."
_OPTIONS: dict[DataKind, dict[str, _Option]] = {
    "images": {
        "resize": _Option("The shorter side, or height x width. Empty: the model's size.", _sides),
        "crop": _Option("One side, or height x width. Empty: the model's size.", _sides),
        "mean": _Option(f"Of pixels / 255: one number, one per channel, or imagenet. {_SCALING}", _per_channel),
        "std": _Option(f"Of pixels / 255: one number, or one per channel. {_SCALING}", _per_channel),
        "channels": _Option("The order of the colours that the model was trained on.", choices=Channels),
        "interpolation": _Option("How images are resized.", choices=Interpolation),
        "labels": _Option("A table of file names and labels, or none. Empty: subfolders are the classes.", _labels),
        "classes": _CLASSES,
        "limit": _LIMIT,
    },
    "texts": {
        "tokenizer": _Option("A tokenizer.json, or hf://org/repo. Empty: the one beside the model."),
        "columns": _Option("The column with the text, or two with a comma between. Empty: found by name.", _columns),
        "labels": _Option("The column with the labels, or none. Empty: found by its name.", _labels),
        "classes": _CLASSES,
        "max_tokens": _Option("Longer texts are cut.", _count),
        "window": _Option("For a language model: join the text, and cut it into windows of this many tokens.", _count),
        "limit": _LIMIT,
    },
    "array": {"labels": _Option("A second .npy file, with a label for each sample.", _labels)},
    "other": {},
}


class DataOptions:
    """The option texts that were entered for the data and for the validation set, which are the two slots.

    If the two are of one kind, the validation set has labels of its own, and shares the data's other options.
    """

    def __init__(self) -> None:
        self.kinds: dict[str, DataKind] = {}  # by slot
        self._texts = defaultdict[tuple[str, DataKind], dict[str, str]](lambda: {"limit": _DEFAULT_LIMIT})

    def owner(self, slot: str, name: str) -> str | None:
        """Return the slot whose field gives an option to this slot, or None if it has no such option."""
        kind = self.kinds.get(slot, "other")
        if name not in _OPTIONS[kind]:
            return None
        return "data" if name != "labels" and kind == self.kinds.get("data") else slot

    def enter(self, slot: str, kind: DataKind, name: str, text: str) -> None:
        """Store an option's text, or raise `QbenchError` if it cannot be parsed."""
        if text:
            _OPTIONS[kind][name].read(text, name)
        self._texts[slot, kind][name] = text

    def fields(self, slot: str) -> list[FormField]:
        """Return the form fields to show under a slot."""
        kind, fields = self.kinds.get(slot, "other"), []
        for name, option in _OPTIONS[kind].items():
            if self.owner(slot, name) == slot:
                fields.append(field(name, option.meaning, option.choices, self._texts[slot, kind].get(name, "")))
                if choices := fields[-1]["choices"]:
                    choices.insert(0, "")  # so that a choice can be taken back
        return fields

    def arguments(self, slot: str) -> dict[str, Any]:
        """Return the options of a slot that are not empty, as arguments of its reader."""
        kind = self.kinds[slot]
        texts = {name: self._texts[self.owner(slot, name) or slot, kind].get(name) for name in _OPTIONS[kind]}
        if kind == "texts" == self.kinds.get("data"):  # a column's name serves both files
            texts["labels"] = texts["labels"] or self._texts["data", kind].get("labels")
        return {name: _OPTIONS[kind][name].read(text, name) for name, text in texts.items() if text}
