"""The worker's side: caching the payloads that have been sent, and serving requests."""

import contextlib
import gc
import os
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from qbench.parallel import host
from qbench.parallel.payloads import WEIGHTS, unpack
from qbench.support.threads import single_threaded

WORK = "work-"
# For how many rounds each kind of thing is kept after its last use. The model and its caches stay.
_LIFETIMES = {WORK: 0, WEIGHTS: 3}
_MODELS_KEPT = 6
_IDLE_S = 900


class Request(NamedTuple):
    folder: Path  # the sender's, where it leaves payloads for the workers that can see it
    round: int  # counts the sender's calls of `map`
    content: bytes  # a function and its argument
    needs: tuple[str, ...]
    attached: Mapping[str, bytes]
    describe: Callable[[], Mapping[str, str]]  # what decides results on a machine
    nonce: str  # so that an executor which remembers results never takes two requests for one


class Reply(NamedTuple):
    process: str
    thread: int
    address: str  # of a Dask worker
    sees_folder: bool  # and may read it, which another user on the same machine may not
    missing: tuple[str, ...]  # if any, nothing was done
    description: Mapping[str, str]
    result: Any = None


class _WorkerCache:
    """Holds the payloads from one sender, and unpacks each when it is first needed."""

    def __init__(self) -> None:
        self.name = secrets.token_hex(8)
        self.expires_at = 0.0
        self.lock = threading.RLock()
        self._packed: dict[str, bytes] = {}
        self._unpacked: dict[str, Any] = {}
        self._last_used: dict[str, int] = {}

    def receive(self, request: Request) -> tuple[str, ...]:
        """Take in what a request needs, and return what is still missing."""
        for key, last in list(self._last_used.items()):
            is_old = any(key.startswith(kind) and last + rounds < request.round for kind, rounds in _LIFETIMES.items())
            if is_old and key not in request.needs:
                for store in (self._last_used, self._packed, self._unpacked):
                    store.pop(key, None)
        for key in request.needs:
            with contextlib.suppress(OSError):
                if key not in self._last_used:
                    self._packed[key] = request.attached.get(key) or (request.folder / key).read_bytes()
                self._last_used[key] = request.round
        return tuple(key for key in request.needs if key not in self._last_used)

    def find(self, key: str) -> Any:
        if key not in self._unpacked:
            self._unpacked[key] = unpack(self._packed[key], self.find)
            del self._packed[key]
        return self._unpacked[key]


_caches: dict[tuple[Path, int], _WorkerCache] = {}  # by sender and process, the most recently used last
_lock = threading.RLock()  # the garbage collector may call `release` at any point


def release(folder: Path) -> None:
    """Drop all that came from one sender."""
    with _lock:
        _caches.pop((folder, os.getpid()), None)
    gc.collect()


def _release_when_idle(folder: Path) -> None:
    """Drop a sender's cache once it is idle, since most executors cannot tell every worker that it is done."""
    while (left := getattr(_caches.get((folder, os.getpid())), "expires_at", 0) - time.monotonic()) > 0:
        time.sleep(left)
    release(folder)


def _cache_for(folder: Path) -> _WorkerCache:
    key = folder, os.getpid()
    with _lock:
        known = _caches.pop(key, None)
        cache = _caches[key] = known or _WorkerCache()
        cache.expires_at = time.monotonic() + _IDLE_S
        for old in list(_caches)[:-_MODELS_KEPT]:
            del _caches[old]
    if not known:
        threading.Thread(target=_release_when_idle, args=[folder], name="qbench-expiry", daemon=True).start()
    return cache


def serve(request: Request) -> Reply:
    """Run a request on a worker, or reply with the keys of the payloads that it lacks."""
    cache = _cache_for(request.folder)
    with cache.lock:
        missing = cache.receive(request)
        who = cache.name, threading.get_ident(), host.address()
        reply = Reply(*who, os.access(request.folder, os.R_OK | os.X_OK), missing, request.describe())
        if missing:
            return reply
        work, item = unpack(request.content, cache.find)
    return reply._replace(result=single_threaded(work, item))
