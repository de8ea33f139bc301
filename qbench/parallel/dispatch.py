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
from typing import Any, TypeVar

from qbench.data.store import SampleStore
from qbench.importers.load import Source, load
from qbench.parallel.broadcast import Courier, Task
from qbench.parallel.executors import Channel
from qbench.parallel.payloads import Packer, Resident
from qbench.parallel.worker_cache import WORK, Order, Reply, release, serve
from qbench.parallel.workers import Workers
from qbench.support.errors import QbenchError, warn
from qbench.support.progress import Job

T = TypeVar("T")
R = TypeVar("R")

_PARTS, _MAX_PART = 16, 16  # samples are divided into at least this many parts, of at most this many
_POLL_S = 0.02
_STALL_S = 120


class _Work(Resident):
    """A call's function, which may hold a session for as long as the call lasts."""

    def __init__(self, function: Callable[[Any], Any], call: int) -> None:
        self.function, self.resident_key = function, f"{WORK}{call}"

    def __call__(self, item: object) -> Any:
        return self.function(item)


def _listed(work: Callable[[SampleStore, int], Iterable[R]], part: tuple[SampleStore, int]) -> list[R]:
    return list(work(*part))


def _close(channel: Channel, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    channel.close(partial(release, folder))


class Cluster(Workers):
    def __init__(self, channel: Channel, source: Source, describe: Callable[[], Mapping[str, str]]) -> None:
        self._channel, self._packer, self._describe = channel, Packer(source), describe
        self._folder = Path(tempfile.mkdtemp(prefix="qbench-parcels-"))
        self._closer = weakref.finalize(self, _close, channel, self._folder)
        atexit.register(self._closer)  # again, to come before Dask's own handlers
        self._calls, self._heard_at = 0, math.inf
        self._lanes: set[tuple[str, int]] = set()  # the threads that have answered so far
        self._addresses: dict[str, str] = {}  # by place

    def reachable(self, file: Path) -> Source:
        return load(file)

    def close(self) -> None:
        self._closer()

    def threads(self, count: int) -> int:
        return 1

    def over(self, work: Callable[[SampleStore, int], Iterable[R]], samples: SampleStore, job: Job) -> Iterator[R]:
        size = min(max(len(samples) // _PARTS, 1), _MAX_PART)
        parts = ((samples[start : start + size], start) for start in range(0, len(samples), size))
        for results in self._run(partial(_listed, work), parts, job, lambda part: part[0].sample_keys[0]):
            yield from results

    def map(self, work: Callable[[T], R], items: Iterable[T], job: Job) -> Iterator[R]:
        return self._run(work, items, job, lambda _: "")

    def _run(self, work: Callable[[T], R], items: Iterable[T], job: Job, place: Callable[[T], str]) -> Iterator[R]:
        self._calls += 1
        packed = self._packer.pack(resident := _Work(work, self._calls))
        new = (Task(self._packer.pack_call(resident, packed, item), place(item)) for item in items)
        tasks, courier, self._heard_at = deque[Task](), Courier(self._packer, self._folder), time.monotonic()
        try:
            while True:
                # Enough to keep every known thread busy and to find more, and no more, since results wait in memory.
                tasks += itertools.islice(new, max(2 * len(self._lanes) + 2 - len(tasks), 0))
                if not tasks:
                    return
                self._advance(tasks, courier)
                job.check()
                while tasks and tasks[0].is_done:
                    yield tasks.popleft().reply.result  # type: ignore[union-attr]
        finally:
            for task in tasks:
                if task.future:
                    task.future.cancel()
            courier.clear()

    def _advance(self, tasks: Iterable[Task], courier: Courier) -> None:
        for task in tasks:
            if not task.future and not task.is_done and courier.ready(task):
                self._send(task)
        running = {task.future: task for task in tasks if task.future}
        wait(running, _POLL_S, FIRST_COMPLETED)
        for future in filter(Future.done, running):  # unlike `wait`, this counts those cancelled in a queue
            self._receive(running[future], future)
            courier.returned(running[future])
        if time.monotonic() > self._heard_at + _STALL_S:
            self._heard_at = math.inf
            warn(f"No worker has answered for {_STALL_S} s. Check that there are some, with enough memory.")

    def _send(self, task: Task) -> None:
        (content, needs), nonce = task.parcel, secrets.token_hex(8)
        order = Order(self._folder, self._calls, content, tuple(needs), task.attached, self._describe, nonce)
        address = task.reply.address if task.reply else self._addresses.get(task.place, "")
        try:
            task.future = self._channel.submit(serve, order, address)
        except Exception as error:  # executors have no error type in common
            raise _failed(error) from error

    def _receive(self, task: Task, future: Future[Reply]) -> None:
        try:
            reply = future.result()
        except QbenchError:
            raise
        except Exception as error:
            raise _failed(error) from error
        task.future, task.reply, self._heard_at = None, reply, time.monotonic()
        if (reply.process, reply.thread) not in self._lanes:
            self._check_alike(reply.description)
            self._lanes.add((reply.process, reply.thread))
        if task.is_done and task.place:
            self._addresses[task.place] = reply.address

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
