"""Arrays in .npy and .npz files, read a few rows at a time and never unpickled."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from qbench.support.cache import Array
from qbench.support.errors import QbenchError
from qbench.support.progress import Cancelled


@contextmanager
def _reading(name: object) -> Iterator[None]:
    """Turn the errors that a damaged NumPy file causes into one that names the file."""
    try:
        yield
    except (QbenchError, Cancelled, MemoryError):
        raise
    except Exception as error:  # numpy's header parser and each of zipfile's decompressors have errors of their own
        raise QbenchError(
            f"Cannot read {name}: {error}. It is damaged or is not a NumPy file; "
            "save it again with np.save or np.savez."
        ) from error


class StoredArray:
    """An array in an open .npy file, whose rows are read on demand.

    `np.load` would hold the whole array in memory, and so would a memory map once every row has been read.
    """

    def __init__(self, file: IO[bytes], size_bytes: int, name: str) -> None:
        self._file, self._name = file, name
        with _reading(name):
            old = npy_format.read_magic(file) == (1, 0)
            read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
            self.shape, self._column_major, self.dtype = read_header(file)
            self._start = file.tell()
            if self.dtype.hasobject:
                raise QbenchError(
                    f"{name} holds pickled Python objects, which qbench never loads. Save plain arrays; "
                    'samples of varying shape go in an .npz file under keys "<sample index>/<input name>".'
                )
            stated_bytes = math.prod(self.shape) * self.dtype.itemsize
            if min(self.shape, default=0) < 0 or size_bytes - self._start != stated_bytes:
                raise ValueError(f"its size does not match its shape, {self.shape}")
        self._loaded: Array | None = None

    def __getitem__(self, rows: slice) -> Array:
        if self._column_major:  # its rows are scattered over the file
            return np.asarray(self)[rows]
        start, stop, _ = rows.indices(self.shape[0])
        row_size = math.prod(self.shape[1:])
        return self._read(start * row_size, (stop - start) * row_size).reshape(stop - start, *self.shape[1:])

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        if self._loaded is None:
            flat = self._read(0, math.prod(self.shape))
            self._loaded = flat.reshape(self.shape, order="F" if self._column_major else "C")
        return self._loaded

    def _read(self, first: int, count: int) -> Array:
        with _reading(self._name):
            self._file.seek(self._start + first * self.dtype.itemsize)
            return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)


def open_npy(path: Path, files: ExitStack) -> StoredArray:
    with _reading(path):
        return StoredArray(files.enter_context(path.open("rb")), path.stat().st_size, str(path))


class Archive:
    """An .npz file, which stays open as long as `files`. Its arrays are opened by key, without loading them."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        self.path = path
        with _reading(path):
            self._zip = files.enter_context(zipfile.ZipFile(path))
        self._members = {member.filename.removesuffix(".npy"): member for member in self._zip.infolist()}
        self.keys = list(self._members)

    def open(self, key: str) -> StoredArray:
        member, name = self._members[key], f"{key!r} in {self.path}"
        with _reading(name):
            return StoredArray(self._zip.open(member), member.file_size, name)
