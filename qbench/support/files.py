"""Writing files so that a failure or a kill leaves the old one or the new one, whole."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qbench.support.errors import QbenchError

PathLike = str | os.PathLike[str]

_NOT_MODELS = (
    ".npy",
    ".npz",
    ".pb",
    ".csv",
    ".tsv",
    ".txt",
    ".json",
    ".jsonl",
    ".ipynb",
    ".py",
    ".jpg",
    ".png",
)


def check_writable(path: Path) -> None:
    """Refuse a path that cannot be written, before any slow work is spent on its content."""
    if path.is_dir():
        raise QbenchError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise QbenchError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it first.")


def check_model_path(path: Path) -> None:
    """A slip of the hand must not turn the user's samples, recipe or notebook into a model."""
    if path.exists() and path.suffix.lower() in _NOT_MODELS:
        raise QbenchError(f"{path} exists, and is not a model, so it is not replaced. Name the output *.onnx.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path beside `path`, which takes its place only if the block succeeds."""
    check_writable(path)
    draft = path.with_name(f".qbench-{secrets.token_hex(6)}.part")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        raise QbenchError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    finally:
        draft.unlink(missing_ok=True)
