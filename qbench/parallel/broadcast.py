"""Sending each worker the payloads that it reports missing, and no others.

A request only names the model and the weights, and a worker that lacks one asks for it. Dask's `scatter` would not
do: a plain executor has nothing like it, and scattered data is lost with its worker.
"""

import itertools
import math
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from qbench.parallel.payloads import MODEL, Packer, Payload
from qbench.parallel.worker_cache import Reply
from qbench.support.files import replacing


@dataclass(eq=False)
class RemoteCall:
    """One item of work, which is sent again until its worker has all that it needs."""

    payload: Payload
    affinity: str  # calls with the same affinity gain from the same worker's caches
    future: Future[Reply] | None = None
    reply: Reply | None = None  # the latest
    attached: dict[str, bytes] = field(default_factory=dict)
    carries: list[tuple[str, str]] = field(default_factory=list)  # to which process, and which key
    sent_at: int = 0

    @property
    def is_done(self) -> bool:
        return self.reply is not None and not self.reply.missing


class Broadcast:
    """Delivers payloads as files to the workers that can see this machine's folder, and as attachments to the rest."""

    def __init__(self, packer: Packer, folder: Path) -> None:
        self._packer, self._folder = packer, folder
        self._clock = itertools.count(1)
        self._arrivals: dict[tuple[str, str], float] = {}  # by process and key; infinite while on its way
        self._written: set[Path] = set()

    def ready(self, call: RemoteCall) -> bool:
        """Provide what a call's worker found missing. Return False while another call is carrying some of it there."""
        if reply := call.reply:
            arrivals = {key: self._arrivals.get((reply.process, key), 0) for key in reply.missing}
            if math.inf in arrivals.values():
                return False
            for key in (key for key, arrival in arrivals.items() if arrival < call.sent_at):
                self._provide(call, reply, key)
        call.sent_at = next(self._clock)
        return True

    def _provide(self, call: RemoteCall, reply: Reply, key: str) -> None:
        if not reply.sees_folder:
            call.attached[key] = self._packer.pack(call.payload.needs[key]).content
            call.carries.append((reply.process, key))
            self._arrivals[reply.process, key] = math.inf
        elif not (path := self._folder / key).exists():
            with replacing(path, durable=False) as draft:
                draft.write_bytes(self._packer.pack(call.payload.needs[key]).content)
            self._written.add(path)

    def returned(self, call: RemoteCall) -> None:
        """Record that the payloads which a call carried have arrived."""
        self._arrivals |= dict.fromkeys(call.carries, next(self._clock))
        call.carries = []

    def clear(self) -> None:
        """Remove the files. A worker that still wants one asks again, and only the model is slow to write."""
        for path in self._written - {self._folder / MODEL}:
            path.unlink(missing_ok=True)
