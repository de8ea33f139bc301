"""Listing a folder the same way on every machine."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from qbench.data.stream import counted, listed
from qbench.support.errors import QbenchError, suggestion
from qbench.support.files import protect_data


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sort paths by the numbers in them, so that 2.npy comes before 10.npy."""

    def key(path: Path) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", path.as_posix())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.as_posix()

    return sorted(paths, key=key)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def list_files(folder: Path) -> list[Path]:
    """List every file under a folder, except those in hidden subfolders. Linked folders are followed once."""

    def refuse(error: OSError) -> None:
        raise QbenchError(f"Cannot list {error.filename}: {error.strerror}.") from error

    files, seen = [], set()
    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        subfolders[:] = [] if real in seen else sorted(name for name in subfolders if not is_hidden(name))
        if real not in seen:
            files += [Path(parent, name) for name in names]
        seen.add(real)
    return natural_order(files)


def with_suffix(paths: Iterable[Path], suffixes: Iterable[str]) -> list[Path]:
    """Select files by suffix, leaving out hidden ones such as the "._name.jpg" that macOS writes."""
    wanted = set(suffixes)
    return [path for path in paths if path.suffix.lower() in wanted and not is_hidden(path.name)]


def skipped_note(files: Iterable[Path], used: Iterable[Path], reason: str) -> list[str]:
    """Return a list with one note that counts the unused files, or an empty list if all were used."""
    taken = set(used)
    names = [path.name for path in files if path not in taken]
    return [f"{counted(len(names), 'file')} skipped ({reason}): {listed(names, 3)}."] if names else []


def existing(path: Path) -> Path:
    """Return an input's path and protect it from overwriting. If it is missing, raise and suggest a near name."""
    if not path.exists():
        neighbours = [entry.name for entry in path.parent.glob("*")]
        raise QbenchError(f"There is no file or folder {path}.{suggestion(path.name, neighbours)}")
    return protect_data(path)
