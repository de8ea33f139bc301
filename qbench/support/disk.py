"""Arrays kept on disk between runs, by a hash of all that they came from. Any file may be deleted at any time.

The usual disk caches store pickles without a checksum, so a damaged file could change a result, or run code.
"""

import contextlib
import json
import logging
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import platformdirs

from qbench.support.cache import Array, digest
from qbench.support.errors import QbenchError
from qbench.support.files import replacing

Rows = Sequence[Sequence[Array]]

DEFAULT_LIMIT_MB = 2048
_FORMAT = 4  # raise it whenever the same key would stand for other content
_OWN_FILE = re.compile(r"[0-9a-f]{32}\.arrays|\.qbench-[0-9a-f]+\.part")
_BLOCK_BYTES = 4096

logger = logging.getLogger("qbench")


def _limit_bytes() -> float:
    text = os.environ.get("QBENCH_CACHE_MB") or str(DEFAULT_LIMIT_MB)
    if not text.isdecimal():
        raise QbenchError(f"QBENCH_CACHE_MB must be a whole number of megabytes, or 0 for no cache, not {text!r}.")
    return int(text) * 1e6


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class DiskCache:
    """A folder of cached arrays that drops the least recently used. Threads and processes may share it."""

    def __init__(self, *scope: object, check_scope: Callable[[], None] = lambda: None) -> None:
        """Open the cache. `scope` is a part of every key, and `check_scope` raises once it is out of date."""
        self._check_scope = check_scope
        self._scope, self._limit = digest(_FORMAT, *scope), _limit_bytes()
        self._folder = Path(os.environ.get("QBENCH_CACHE_DIR") or platformdirs.user_cache_dir("qbench")).expanduser()
        self._room = 0.0  # as of the last look at the folder, less what has been written since

    def _path(self, key: object) -> Path:
        return self._folder / f"{digest(self._scope, key)}.arrays"

    def has(self, key: object) -> bool:
        return bool(self._limit) and os.access(self._path(key), os.R_OK)

    def get(self, key: object) -> Rows | None:
        if not self._limit:
            return None
        path = self._path(key)
        try:
            with path.open("rb") as file:
                layout, checksum = json.loads(file.readline())
                rows = [[np.empty(shape, dtype) for dtype, shape in row] for row in layout]
                arrays = [array for row in rows for array in row]
                is_whole = all(file.readinto(_bytes_of(array)) == array.nbytes for array in arrays)
        except (OSError, ValueError, TypeError, MemoryError):  # missing or damaged, and so computed again
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return rows if is_whole and checksum == digest(path.name, *arrays) else None

    def put(self, key: object, rows: Rows) -> None:
        self._check_scope()
        path, arrays = self._path(key), [array for row in rows for array in row]
        layout = [[(array.dtype.str, array.shape) for array in row] for row in rows]
        size = sum(array.nbytes + 64 for array in arrays) + _BLOCK_BYTES
        if size > self._limit / 2:
            return
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._make_room(size)
            with replacing(path, durable=False) as draft, draft.open("wb") as file:
                draft.chmod(0o600)  # it tells of the user's data
                file.write(json.dumps([layout, digest(path.name, *arrays)]).encode() + b"\n")
                file.writelines(_bytes_of(np.ascontiguousarray(array)) for array in arrays)
        except (OSError, QbenchError) as error:  # the work goes on without
            logger.info("Nothing was cached: %s", error)

    def _make_room(self, size: int) -> None:
        self._room -= size
        if self._room >= 0 and size < self._limit / 100:  # many small files need few looks
            return
        files = []
        for path in self._folder.iterdir():
            with contextlib.suppress(OSError):
                if _OWN_FILE.fullmatch(path.name):
                    files.append((path.stat().st_mtime_ns, path.stat().st_size + _BLOCK_BYTES, path))
        room = self._limit - size - sum(taken for _, taken, _ in files)
        for _, taken, path in sorted(files):
            if room < self._limit / 100:
                path.unlink(missing_ok=True)
                room += taken
        self._room = min(room, self._limit / 100)  # others may be writing too
