"""Getting to each worker what it says that it lacks, and no more.

An executor cannot broadcast, and its workers come and go. So an order only names the model and the weights.
"""

import itertools
import math
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from qbench.parallel.payloads import MODEL, Packer, Parcel
from qbench.parallel.worker_cache import Reply
from qbench.support.files import replacing


@dataclass(eq=False)
class Task:
    parcel: Parcel
    place: str  # tasks of one place gain from the same worker's caches
    future: Future[Reply] | None = None
    reply: Reply | None = None  # the latest
    attached: dict[str, bytes] = field(default_factory=dict)
    carries: list[tuple[str, str]] = field(default_factory=list)  # to which process, and which key
    sent_at: int = 0

    @property
    def is_done(self) -> bool:
        return self.reply is not None and not self.reply.missing


class Courier:
    """For the tasks of one call. It leaves files for the workers that can see them, and attaches for the rest."""

    def __init__(self, packer: Packer, folder: Path) -> None:
        self._packer, self._folder = packer, folder
        self._clock = itertools.count(1)
        self._arrivals: dict[tuple[str, str], float] = {}  # by process and key; infinite while on its way
        self._written: set[Path] = set()

    def ready(self, task: Task) -> bool:
        """Provide what a task's worker found missing. Return False while another is on its way with some of it."""
        if reply := task.reply:
            arrivals = {key: self._arrivals.get((reply.process, key), 0) for key in reply.missing}
            if math.inf in arrivals.values():
                return False
            for key in (key for key, arrival in arrivals.items() if arrival < task.sent_at):
                self._provide(task, reply, key)
        task.sent_at = next(self._clock)
        return True

    def _provide(self, task: Task, reply: Reply, key: str) -> None:
        if not reply.sees_folder:
            task.attached[key] = self._packer.pack(task.parcel.needs[key]).content
            task.carries.append((reply.process, key))
            self._arrivals[reply.process, key] = math.inf
        elif not (path := self._folder / key).exists():
            with replacing(path, durable=False) as draft:
                draft.write_bytes(self._packer.pack(task.parcel.needs[key]).content)
            self._written.add(path)

    def returned(self, task: Task) -> None:
        self._arrivals |= dict.fromkeys(task.carries, next(self._clock))
        task.carries = []

    def clear(self) -> None:
        """Remove the files. A worker that still wants one asks again, and only the model is slow to write."""
        for path in self._written - {self._folder / MODEL}:
            path.unlink(missing_ok=True)
