"""Writing files so that a failure or a kill leaves the old one or the new one, whole."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qbench.support.errors import QbenchError

PathLike = str | os.PathLike[str]


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise QbenchError(f"Give the path of a file, not {path!r:.60}.")
    return Path(path).expanduser()


def writable(path: object, *suffixes: str) -> Path:
    """Refuse a path that cannot be written, before any slow work is spent on its content.

    With `suffixes`, a file of another kind is not replaced: a slip must not cost the user their samples.
    """
    path = as_path(path)
    try:
        if path.is_dir():
            raise QbenchError(f"Cannot write {path}: it is a folder. Give a file name.")
        if path.exists() and not path.is_file():  # such as /dev/null, which root could replace
            raise QbenchError(f"Cannot write {path}: it is not a regular file. Give a file name.")
        if not path.parent.is_dir():
            raise QbenchError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it first.")
        if not os.access(path.parent, os.W_OK):
            raise QbenchError(f"Cannot write {path}: the folder {path.parent} is read-only. Choose another place.")
        if suffixes and path.suffix.lower() not in suffixes and path.exists() and path.stat().st_size:
            raise QbenchError(f"Writing {path} would replace a file of another kind. Name the output *{suffixes[0]}.")
    except OSError as error:
        raise _cannot_write(path, error) from error
    return path


def _cannot_write(path: Path, error: OSError) -> QbenchError:
    return QbenchError(f"Cannot write {path}: {error.strerror}. Choose another place.")


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a draft path beside `path`, which takes its place only if the block succeeds.

    If `durable`, that holds through a power cut too.
    """
    writable(path)
    draft = path.with_name(f".qbench-{secrets.token_hex(6)}.part")
    try:
        yield draft
        if durable:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        with suppress(OSError):  # on a read-only disk, even for a draft that was never made
            draft.unlink()
