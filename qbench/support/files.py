"""Writing files so that no input is lost, and so that a failure or a kill leaves the old file or the new one, whole."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from qbench.support.errors import QbenchError

PathLike = str | os.PathLike[str]

_PROBE_BYTES = 2**20

# These are the whole process's, since a recipe that is being saved knows of no workbench.
_data_files: set[Path] = set()
_model_files = WeakKeyDictionary[object, tuple[Path, ...]]()


@dataclass(frozen=True)
class Stamp:
    """The parts of a file's status that change when its content does."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int = field(compare=False)  # which no program can set back, but which a chmod changes too

    @classmethod
    def of(cls, path: Path) -> "Stamp | None":
        """Return a file's stamp, or None if the file is gone."""
        try:
            status = path.stat()
        except OSError:
            return None
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise QbenchError(f"Give the path of a file, not {path!r:.60}.")
    return Path(path).expanduser()


def followed(path: Path) -> Path:
    """Return the file that a symbolic link leads to, or else the path as it is."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def protect_data(path: Path) -> Path:
    """Refuse from now on to write to a file that samples, labels or their settings are read from. Return its path."""
    _data_files.add(path.absolute())
    return path


def protect_model(files: Iterable[Path], owner: object) -> None:
    """Refuse to write to a model's files, for as long as `owner` lives."""
    _model_files[owner] = tuple(files)


def refuse_input(output: Path, inputs: Iterable[Path]) -> None:
    if Stamp.of(output) and any(Stamp.of(file) and output.samefile(file) for file in inputs):
        raise QbenchError(f"{output} is one of qbench's inputs, which are never overwritten. Choose another name.")


def writable(path: object, *suffixes: str) -> Path:
    """Refuse a path that cannot be written or that is an input, before any slow work is spent on its content.

    With `suffixes`, a file of another kind is not replaced either.
    """
    path = as_path(path)
    if path.suffix.lower() == ".ort":  # which ONNX Runtime would then fail to read
        raise QbenchError(f"Cannot write {path}: qbench does not write ONNX Runtime's .ort format. Name it *.onnx.")
    try:
        target = followed(path)
        if target.is_symlink():
            raise QbenchError(f"Cannot write {path}: it is a loop of symbolic links. Give a file name.")
        if target.is_dir():
            raise QbenchError(f"Cannot write {path}: it is a folder. Give a file name.")
        if target.exists() and not target.is_file():  # such as /dev/null, which root could replace
            raise QbenchError(f"Cannot write {path}: it is not a regular file. Give a file name.")
        if not target.parent.is_dir():
            raise QbenchError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
        if not os.access(target.parent, os.W_OK):
            raise QbenchError(f"Cannot write {path}: the folder {target.parent} is read-only. Choose another place.")
        if suffixes and target.suffix.lower() not in suffixes and target.exists() and target.stat().st_size:
            raise QbenchError(f"Writing {target} would replace a file of another kind. Name the output *{suffixes[0]}.")
        refuse_input(path, [*_data_files, *(file for files in list(_model_files.values()) for file in files)])
    except OSError as error:
        raise _cannot_write(path, error) from error
    return path


def _cannot_write(path: Path, error: OSError) -> QbenchError:
    return QbenchError(f"Cannot write {path}: {error.strerror}. Choose another place.")


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a draft path, which takes the place of `path` only if the block succeeds.

    A symbolic link is written through, and a file that is replaced passes on its permissions.
    If `durable`, a power cut too leaves the old file or the new one.
    """
    target = followed(writable(path))
    draft = target.with_name(f".qbench-{secrets.token_hex(6)}.part")
    try:
        draft.touch(0o600 if target.exists() else 0o666)  # the draft of a private file must be private too
        yield draft
        if durable:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        with suppress(FileNotFoundError, PermissionError):  # a disk such as FAT has no permissions to keep
            _copy_permissions(target, draft)
        draft.replace(target)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        with suppress(OSError):  # on a read-only disk, even for a draft that was never made
            draft.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    shutil.copystat(old, new)  # which, unlike copymode, takes access control lists along
    os.utime(new)
    if hasattr(os, "chown"):
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)  # last, since only root may do this


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder. If the block fails and the folder has no room, that is reported as the cause."""
    try:
        with tempfile.TemporaryDirectory(prefix="qbench-") as folder:
            try:
                yield Path(folder)
            except (QbenchError, ValueError):
                # ONNX Runtime does not say why a write failed, or even that it did, so one more is tried.
                for path in (*Path(folder).iterdir(), Path(folder, "probe")):
                    with path.open("ab") as file:
                        file.write(bytes(_PROBE_BYTES))
                raise
    except OSError as error:
        raise QbenchError(
            f"Cannot write a temporary file: {error.strerror}. Free some space, or set TMPDIR to another folder."
        ) from error
