"""Storage for arrays: in memory up to a budget, and then in a temporary file."""

import math
import os
import tempfile
import threading
import weakref
from copy import deepcopy
from typing import IO, Any, NamedTuple

import numpy as np

from qbench.support.cache import Array
from qbench.support.errors import QbenchError


class Spilled(NamedTuple):
    """The position, type and shape of an array in the temporary file."""

    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


Slot = Array | Spilled


class SpillStore:
    """Keeps copies of arrays in memory up to a budget, and spills the rest to a temporary file. Thread-safe.

    The file is read, not mapped: mapped pages stay resident, so memory would grow with the samples.
    """

    def __init__(self, budget_bytes: int) -> None:
        self._free_bytes = budget_bytes
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, array: Array) -> Slot:
        """Keep a copy of an array, and return the handle that `get` takes."""
        if array.dtype.hasobject:
            return _read_only(deepcopy(array))
        try:
            with self._lock:
                if array.nbytes > self._free_bytes:
                    return self._spill(array)
                self._free_bytes -= array.nbytes
            return _read_only(np.array(array, order="C"))
        except OSError as error:
            raise QbenchError(
                f"Cannot keep the samples in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, set TMPDIR to another folder, or pass fewer samples."
            ) from error

    def _spill(self, array: Array) -> Spilled:
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="qbench-samples-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        slot = Spilled(self._file.seek(0, os.SEEK_END), array.dtype, array.shape)
        self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._file.flush()
        return slot

    def get(self, slot: Slot) -> Array:
        """Return a stored array, read-only."""
        if not isinstance(slot, Spilled):
            return slot
        assert self._file is not None
        with self._lock:
            self._file.seek(slot.offset)
            content = self._file.read(slot.dtype.itemsize * math.prod(slot.shape))
        return np.frombuffer(content, slot.dtype).reshape(slot.shape)


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
