"""The worker's side: keeping what has been sent, and carrying out orders."""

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
from qbench.support.threads import on_one_lane

WORK = "work-"
# For how many calls each kind of thing is kept after its last use. The model and its caches stay.
_LIFETIMES = {WORK: 0, WEIGHTS: 3}
_MODELS_KEPT = 6
_IDLE_S = 900


class Order(NamedTuple):
    folder: Path  # the sender's, where it leaves parcels for the workers that can see it
    call: int  # counts the sender's calls of `map`
    content: bytes  # a function and its argument
    needs: tuple[str, ...]
    attached: Mapping[str, bytes]
    describe: Callable[[], Mapping[str, str]]  # what decides results on a machine
    nonce: str  # so that an executor which remembers results never takes two orders for one


class Reply(NamedTuple):
    process: str
    thread: int
    address: str  # of a Dask worker
    sees_folder: bool  # and may read it, which another user on the same machine may not
    missing: tuple[str, ...]  # if any, nothing was done
    description: Mapping[str, str]
    result: Any = None


class _Station:
    def __init__(self) -> None:
        self.name = secrets.token_hex(8)
        self.expires_at = 0.0
        self.lock = threading.RLock()
        self._packed: dict[str, bytes] = {}
        self._unpacked: dict[str, Any] = {}
        self._last_used: dict[str, int] = {}

    def receive(self, order: Order) -> tuple[str, ...]:
        """Take in what an order needs, and return what is still missing."""
        for key, call in list(self._last_used.items()):
            is_old = any(key.startswith(kind) and call + calls < order.call for kind, calls in _LIFETIMES.items())
            if is_old and key not in order.needs:
                for store in (self._last_used, self._packed, self._unpacked):
                    store.pop(key, None)
        for key in order.needs:
            with contextlib.suppress(OSError):
                if key not in self._last_used:
                    self._packed[key] = order.attached.get(key) or (order.folder / key).read_bytes()
                self._last_used[key] = order.call
        return tuple(key for key in order.needs if key not in self._last_used)

    def find(self, key: str) -> Any:
        if key not in self._unpacked:
            self._unpacked[key] = unpack(self._packed[key], self.find)
            del self._packed[key]
        return self._unpacked[key]


_stations: dict[tuple[Path, int], _Station] = {}  # by sender and process, the most recently used last
_lock = threading.RLock()  # the garbage collector may call `release` at any point


def release(folder: Path) -> None:
    """Drop all that came from one sender."""
    with _lock:
        _stations.pop((folder, os.getpid()), None)
    gc.collect()


def _release_when_idle(folder: Path) -> None:
    """Most executors have no way to tell every worker that a sender is done."""
    while (left := getattr(_stations.get((folder, os.getpid())), "expires_at", 0) - time.monotonic()) > 0:
        time.sleep(left)
    release(folder)


def _station_for(folder: Path) -> _Station:
    key = folder, os.getpid()
    with _lock:
        known = _stations.pop(key, None)
        station = _stations[key] = known or _Station()
        station.expires_at = time.monotonic() + _IDLE_S
        for old in list(_stations)[:-_MODELS_KEPT]:
            del _stations[old]
    if not known:
        threading.Thread(target=_release_when_idle, args=[folder], name="qbench-expiry", daemon=True).start()
    return station


def serve(order: Order) -> Reply:
    station = _station_for(order.folder)
    with station.lock:
        missing = station.receive(order)
        who = station.name, threading.get_ident(), host.address()
        reply = Reply(*who, os.access(order.folder, os.R_OK | os.X_OK), missing, order.describe())
        if missing:
            return reply
        work, item = unpack(order.content, station.find)
    return reply._replace(result=on_one_lane(work, item))
