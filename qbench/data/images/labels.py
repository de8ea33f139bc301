"""The label of each image in a folder: from its subfolder, a table, a mapping or a function."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from unicodedata import normalize

from qbench.data.images.pixels import IMAGE_SUFFIXES
from qbench.data.stream import counted, listed
from qbench.data.tables.class_lists import Classes
from qbench.data.tables.classes import Labels, RawLabel, class_names, is_class, parse_labels
from qbench.data.tables.files import holds_json, read_table
from qbench.data.tables.json_files import json_table, read_json
from qbench.data.tables.table import LABEL_COLUMNS, Row, Table, column_key
from qbench.support.errors import QbenchError
from qbench.support.files import PathLike

ImageLabels = PathLike | Mapping[str, Any] | Callable[[Path], Any] | Literal[False]

_FILE_COLUMNS = ("file", "filename", "path", "filepath", "image", "image_path", "image_id", "name", "id")
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "test", "calib", "calibration"}


def label_images(folder: Path, paths: list[Path], labels: ImageLabels | None, classes: Classes | None) -> Labels:
    """Return a label for each image, from `labels` or, if that is None, from the names of the subfolders."""
    if labels is None:
        return _from_subfolders(folder, paths, classes)
    if labels is False:
        return Labels(None, class_names(classes))
    if isinstance(labels, str | os.PathLike):
        path = Path(labels).expanduser()
        return _from_names(folder, paths, _file_entries(path), classes, path.name)
    if isinstance(labels, Mapping):
        entries = [(str(name), RawLabel(f"labels[{name!r}]", label)) for name, label in labels.items()]
        return _from_names(folder, paths, entries, classes, "the dict given")
    if not callable(labels):
        raise QbenchError(
            f"labels= is a {type(labels).__name__}, which does not say which image each label is for. "
            "Pass a table's path, a dict keyed by file name, or a function of an image's path."
        )
    return parse_labels([RawLabel(str(path), labels(path)) for path in paths], classes, "the function given")


def _from_subfolders(folder: Path, paths: list[Path], classes: Classes | None) -> Labels:
    """Label images by the first level of subfolders that tells classes apart, skipping train/ and val/."""
    parents = [path.relative_to(folder).parts[:-1] for path in paths]
    known = class_names(classes)
    for level in zip(*parents, strict=False):
        names = set(level)
        if {name.lower() for name in names} <= _SPLIT_NAMES:
            continue
        if len(names) > 1 or is_class(level[0], classes):
            written = [RawLabel(str(path), name) for path, name in zip(paths, level, strict=True)]
            try:
                return parse_labels(written, classes, "subfolder names")
            except QbenchError:
                if known is not None:
                    raise
                # Nobody said that these are classes, so folders such as 2024/ and misc/ are no error.
                note = f"No labels: the subfolders ({listed(sorted(names), 3)}) do not look like classes."
                return Labels(None, notes=(note,))
    uneven = len({len(parts) for parts in parents}) > 1
    note = "No labels: some images are outside the subfolders. Give each class a subfolder, or pass labels=."
    return Labels(None, known, (note,) if uneven else ())


def _file_entries(path: Path) -> list[tuple[str, RawLabel]]:
    """Read pairs of an image's name and its label from a table or a JSON file."""
    expected = {column_key(name) for name in (*_FILE_COLUMNS, *LABEL_COLUMNS)}
    if not holds_json(path):
        return _table_entries(path, read_table(path, expected))
    content = read_json(path)
    is_flat = isinstance(content, dict) and not any(isinstance(label, list | dict) for label in content.values())
    if is_flat and expected.isdisjoint(map(column_key, content)):  # its keys are the images
        return [(name, RawLabel(f"{path}, {name!r}", label)) for name, label in content.items()]
    return _table_entries(path, json_table(path, content, expected))


def _table_entries(path: Path, table: Table) -> list[tuple[str, RawLabel]]:
    if not table.columns and all(len(row.cells) == 2 for row in table.rows):  # a JSON array of pairs
        return [(str(name), RawLabel(place, label)) for place, (name, label) in table.rows]
    rows, file_column, label_column = list(table.rows), table.find(_FILE_COLUMNS), table.find(LABEL_COLUMNS)
    named = [position for position, column in enumerate(table.columns) if column]
    if len(named) == 2:  # no choice is left, whatever the columns are called
        if file_column is None:
            file_column = next(position for position in named if position != label_column)
        label_column = next(position for position in named if position != file_column)
        if table.columns[file_column].lower().endswith(IMAGE_SUFFIXES):  # there is no header
            rows.insert(0, Row(f"{path}, first row", table.columns))
    if file_column is None or label_column is None:
        raise QbenchError(
            f"{path} has the columns {listed(table.columns, 8)}. "
            "Name the one with the images 'file', and the one with their labels 'label'."
        )
    return [(str(cells[file_column]), RawLabel(place, cells[label_column])) for place, cells in rows]


def _from_names(
    folder: Path, paths: list[Path], entries: list[tuple[str, RawLabel]], classes: Classes | None, origin: str
) -> Labels:
    """Label each image by the entry that names it. `origin` says in messages where the entries came from."""
    index = _NameIndex([name for name, _ in entries])
    chosen = []
    for path in paths:
        matches = index.find(folder, path)
        if not matches:
            raise QbenchError(
                f"There is no label for {path.relative_to(folder)} in {origin}. Add one, or remove the image."
            )
        first, *others = (entries[position][1] for position in matches)
        if clash := next((other for other in others if _spelling(other) != _spelling(first)), None):
            raise QbenchError(f"{first.place} and {clash.place} label {path.name} differently. Keep one.")
        chosen.append(matches)
    _refuse_shared_entries(paths, chosen, entries)

    # Every entry is read, so that classes are numbered alike for any folder that the table covers.
    used = {position for matches in chosen for position in matches}
    kept = [position for position, (_, label) in enumerate(entries) if position in used or _is_given(label)]
    values, names, notes = parse_labels([entries[position][1] for position in kept], classes, origin)
    by_position = dict(zip(kept, values or (), strict=True))
    if unused := len(entries) - len(used):
        notes += (f"{counted(unused, 'label')} in {origin} matched no image in the folder.",)
    return Labels([by_position[matches[0]] for matches in chosen], names, notes)


def _refuse_shared_entries(paths: list[Path], chosen: list[list[int]], entries: list[tuple[str, RawLabel]]) -> None:
    owners: dict[int, Path] = {}
    for path, (position, *_) in zip(paths, chosen, strict=True):
        if (owner := owners.setdefault(position, path)) != path:
            raise QbenchError(
                f"{entries[position][1].place} could mean {owner} or {path}. "
                "Give each image a label under its path inside the folder."
            )


class _NameIndex:
    """Finds an image among names that give more or less of its path, with or without its suffix."""

    def __init__(self, names: list[str]) -> None:
        self._lengths = [len(_endings(name)) for name in names]
        self._by_ending: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            for ending in _endings(name):
                self._by_ending[ending].append(position)

    def find(self, folder: Path, path: Path) -> list[int]:
        """Return the positions of the names that share the most trailing parts with an image's path."""
        depth = len(path.relative_to(folder).parts)
        for spelling in (path.absolute(), path.absolute().with_suffix("")):
            for ending in _endings(spelling.as_posix()):
                # cat/a.png is not dog/a.png: one of the two paths must be used up.
                sharing = self._by_ending.get(ending, [])
                if matches := [p for p in sharing if len(ending) >= min(depth, self._lengths[p])]:
                    return matches
        return []


def _endings(name: str) -> list[tuple[str, ...]]:
    """List the trailing parts of a path, longest first: a/b/c, b/c and c.

    Slashes, case and accents are normalized, since tables come from systems that differ in them.
    """
    parts = PurePosixPath(normalize("NFC", name).replace("\\", "/").casefold()).parts
    return [parts[start:] for start in range(len(parts))]


def _spelling(label: RawLabel) -> str:
    return normalize("NFC", str(label.value))


def _is_given(label: RawLabel) -> bool:
    return label.value is not None and str(label.value) != ""
