"""Handing work to an executor, which does the scheduling."""

import atexit
import itertools
import math
import secrets
import shutil
import tempfile
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from functools import partial
from pathlib import Path
from typing import Any

from qbench.data.store import SampleStore
from qbench.importers.load import Source, load
from qbench.parallel.broadcast import Broadcast, RemoteCall
from qbench.parallel.executors import Connection
from qbench.parallel.payloads import Packer, Resident
from qbench.parallel.worker_cache import WORK, Reply, Request, release, serve
from qbench.parallel.workers import Workers
from qbench.support.errors import QbenchError, warn
from qbench.support.progress import Job

_PARTS, _MAX_PART = 16, 16  # samples are divided into at least this many parts, of at most this many
_POLL_S = 0.02
_STALL_S = 120


class _Work(Resident):
    """Wraps the function of one `map`, so that each worker loads it, and any session that it holds, only once."""

    def __init__(self, function: Callable[[Any], Any], round_number: int) -> None:
        self.function, self.resident_key = function, f"{WORK}{round_number}"

    def __call__(self, item: object) -> Any:
        return self.function(item)


def _listed[R](work: Callable[[SampleStore, int], Iterable[R]], part: tuple[SampleStore, int]) -> list[R]:
    return list(work(*part))


def _close(connection: Connection, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    connection.close(partial(release, folder))


class Cluster(Workers):
    """Runs the work on an executor's workers. `describe` gives the versions that decide results on a machine."""

    def __init__(self, connection: Connection, source: Source, describe: Callable[[], Mapping[str, str]]) -> None:
        self._connection, self._packer, self._describe = connection, Packer(source), describe
        self._folder = Path(tempfile.mkdtemp(prefix="qbench-payloads-"))
        self._closer = weakref.finalize(self, _close, connection, self._folder)
        atexit.register(self._closer)  # again, to come before Dask's own handlers
        self._round, self._heard_at = 0, math.inf
        self._threads: set[tuple[str, int]] = set()  # the threads that have answered so far
        self._addresses: dict[str, str] = {}  # by affinity

    def reachable(self, file: Path) -> Source:
        return load(file)

    def close(self) -> None:
        self._closer()

    def threads(self, count: int) -> int:
        return 1

    def over[R](self, work: Callable[[SampleStore, int], Iterable[R]], samples: SampleStore, job: Job) -> Iterator[R]:
        size = min(max(len(samples) // _PARTS, 1), _MAX_PART)
        parts = ((samples[start : start + size], start) for start in range(0, len(samples), size))
        for results in self._run(partial(_listed, work), parts, job, lambda part: part[0].sample_keys[0]):
            yield from results

    def map[T, R](self, work: Callable[[T], R], items: Iterable[T], job: Job) -> Iterator[R]:
        return self._run(work, items, job, lambda _: "")

    def _run[T, R](
        self, work: Callable[[T], R], items: Iterable[T], job: Job, affinity: Callable[[T], str]
    ) -> Iterator[R]:
        self._round += 1
        packed = self._packer.pack(resident := _Work(work, self._round))
        new = (RemoteCall(self._packer.pack_call(resident, packed, item), affinity(item)) for item in items)
        calls, broadcast, self._heard_at = deque[RemoteCall](), Broadcast(self._packer, self._folder), time.monotonic()
        try:
            while True:
                # Enough to keep every known thread busy and to find more, and no more, since results wait in memory.
                calls += itertools.islice(new, max(2 * len(self._threads) + 2 - len(calls), 0))
                if not calls:
                    return
                self._advance(calls, broadcast)
                job.check()
                while calls and calls[0].is_done:
                    yield calls.popleft().reply.result  # type: ignore[union-attr]
        finally:
            for call in calls:
                if call.future:
                    call.future.cancel()
            broadcast.clear()

    def _advance(self, calls: Iterable[RemoteCall], broadcast: Broadcast) -> None:
        for call in calls:
            if not call.future and not call.is_done and broadcast.ready(call):
                self._send(call)
        running = {call.future: call for call in calls if call.future}
        wait(running, _POLL_S, FIRST_COMPLETED)
        for future in filter(Future.done, running):  # unlike `wait`, this counts those cancelled in a queue
            self._receive(running[future], future)
            broadcast.returned(running[future])
        if time.monotonic() > self._heard_at + _STALL_S:
            self._heard_at = math.inf
            warn(f"No worker has answered for {_STALL_S} s. Check that there are some, with enough memory.")

    def _send(self, call: RemoteCall) -> None:
        (content, needs), nonce = call.payload, secrets.token_hex(8)
        request = Request(self._folder, self._round, content, tuple(needs), call.attached, self._describe, nonce)
        address = call.reply.address if call.reply else self._addresses.get(call.affinity, "")
        try:
            call.future = self._connection.submit(serve, request, address)
        except Exception as error:  # executors have no error type in common
            raise _failed(error) from error

    def _receive(self, call: RemoteCall, future: Future[Reply]) -> None:
        try:
            reply = future.result()
        except QbenchError:
            raise
        except Exception as error:
            raise _failed(error) from error
        call.future, call.reply, self._heard_at = None, reply, time.monotonic()
        if (reply.process, reply.thread) not in self._threads:
            self._check_alike(reply.description)
            self._threads.add((reply.process, reply.thread))
        if call.is_done and call.affinity:
            self._addresses[call.affinity] = reply.address

    def _check_alike(self, there: Mapping[str, str]) -> None:
        here = self._describe()
        for name in ("qbench", "onnxruntime"):
            if there[name] != here[name]:
                raise QbenchError(f"A worker has {name} {there[name]}, not {here[name]}. Install the same version.")
        if self.are_alike and (differing := [name for name in here if there[name] != here[name]]):
            self.are_alike, name = False, differing[0]
            warn(f"A worker has {name} {there[name]}, not {here[name]}, so its figures can differ from this machine's.")


def _failed(error: Exception) -> QbenchError:
    if isinstance(error, ImportError):
        return QbenchError(f"A worker cannot import {error.name!r}. Install it on every worker.")
    cause = "cancelled the work" if isinstance(error, CancelledError) else f"failed with {error!r}"
    return QbenchError(f"The executor {cause}. Check that it is still open, and that its workers have enough memory.")
