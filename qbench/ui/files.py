"""Choosing files on the kernel's machine, and receiving them from the browser's."""

import contextlib
import filecmp
import itertools
import os
from pathlib import Path
from typing import Any

from qbench.support.errors import QbenchError

UPLOADS = Path("qbench-uploads")

_MAX_LISTED = 500


def shortened(path: Path) -> Path:
    """Return a path relative to the working folder if it is inside, so that generated code can move with it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def listing(folder: Path, suffixes: tuple[str, ...]) -> dict[str, Any]:
    """List a folder for the file browser: its subfolders, its files with these suffixes, and a count of the rest."""
    folder = Path(os.path.normpath(folder.expanduser().absolute()))
    folders, files, others = [], [], 0
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise QbenchError(f"Cannot list {folder}: {error.strerror}.") from error
    for path in paths:
        with contextlib.suppress(OSError):  # a broken link, or a file that may not be read
            if path.is_dir():
                folders.append((path.name, str(shortened(path))))
            elif path.suffix.lower() in suffixes:
                files.append((path.name, str(shortened(path)), path.stat().st_size))
            else:
                others += 1
    others += len(folders[_MAX_LISTED:]) + len(files[_MAX_LISTED:])
    return {
        "folder": str(folder),
        "here": str(shortened(folder)),
        "parent": str(folder.parent),
        "folders": folders[:_MAX_LISTED],
        "files": files[:_MAX_LISTED],
        "others": others,
    }


def receive(name: str, offset: int, chunk: memoryview, size: int) -> Path | None:
    """Store a chunk of an upload. After the last chunk, return the file's path. No other file is ever replaced.

    If the same content was uploaded under this name before, that file is returned.
    """
    wanted = UPLOADS / (Path(name).name or "upload")
    draft = wanted.with_name(f".{wanted.name}.part")
    try:
        UPLOADS.mkdir(exist_ok=True)
        with draft.open("ab" if offset else "wb") as file:
            file.write(chunk)
        if offset + len(chunk) < size:
            return None
        numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
        paths = itertools.chain([wanted], numbered)
        path = next(path for path in paths if not path.exists() or filecmp.cmp(path, draft, shallow=False))
        if not path.exists():
            return draft.rename(path)
        draft.unlink()
        return path
    except OSError as error:
        raise QbenchError(f"Cannot store the upload in {UPLOADS.absolute()}: {error.strerror}.") from error
