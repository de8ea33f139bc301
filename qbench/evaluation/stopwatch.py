"""How fast candidates run, against the user's own file and node by node."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from qbench.backends.latency import Latency, resized, time_interleaved
from qbench.backends.protocol import Backend, Model, Runner
from qbench.data.store import Feed, Sample, SampleStore
from qbench.evaluation.candidate import Candidate
from qbench.importers.load import Source
from qbench.quantization.integer_io import IntegerIO
from qbench.recipe.recipe import Timing
from qbench.support.cache import Cache
from qbench.support.files import Stamp
from qbench.support.progress import Job

_FEEDS = 8
_SECONDS = 1.0


def _feeds(samples: Sequence[Sample], timing: Timing) -> list[Feed]:
    return [resized(sample.feed, timing.batch_size, timing.shapes) for sample in samples]


class Stopwatch:
    """Times candidates against the float model on the first few samples, and caches the results."""

    def __init__(self, source: Source, samples: SampleStore, backend: Backend, make_room: Callable[[], None]) -> None:
        self._source, self._samples, self._backend, self._make_room = source, samples[:_FEEDS], backend, make_room
        self._latencies = Cache[Latency](1024)
        self._node_times = Cache[Mapping[str, float]](32)
        self.release()

    def release(self) -> None:
        """Free the float model's session. It is opened again when needed."""
        self._floats = Cache[Runner](1)  # by the number of threads

    def latency(self, candidate: Candidate, timing: Timing, job: Job) -> Latency:
        """Return a candidate's latency, timing it unless it is cached."""
        return self._latencies.fetch((candidate.key, timing), lambda: self.time([candidate], timing, _SECONDS, job)[0])

    def time(self, candidates: Sequence[Candidate], timing: Timing, seconds: float, job: Job) -> list[Latency]:
        """Time candidates afresh, in turns with each other and with the float model."""
        self._make_room()
        backend = self._backend.with_threads(timing.threads or 0)
        feeds = _feeds(self._samples, timing)
        floats = self._floats.fetch(timing.threads, lambda: backend.load(self._source.unchanged_content()))
        contenders = [(floats, feeds)]
        for candidate in candidates:
            job.check()
            contenders.append((backend.load(candidate.graph), [candidate.io.quantize(feed) for feed in feeds]))
        return time_interleaved(contenders, seconds, job)

    def file_timer(self, model: Model, io: IntegerIO, timing: Timing) -> Callable[[], Latency | None]:
        """Return a function that times a file against the float one, and keeps neither open.

        It gives None once either has changed.
        """
        floats, model = self._source.content, model.absolute() if isinstance(model, Path) else model
        stamps = dict(zip(self._source.files, self._source.stamps, strict=True))
        stamps |= {model: Stamp.of(model)} if isinstance(model, Path) else {}
        backend, samples = self._backend.with_threads(timing.threads or 0), list(self._samples)

        def time_files() -> Latency | None:
            if any(Stamp.of(file) != stamp for file, stamp in stamps.items()):
                return None
            feeds = _feeds(samples, timing)
            contenders = (backend.load(floats), feeds), (backend.load(model), list(map(io.quantize, feeds)))
            return time_interleaved(contenders, _SECONDS, Job())[0]

        return time_files

    def node_times(self, candidate: Candidate) -> Mapping[str, float]:
        """Return each node's time in milliseconds per run. The profiler adds a few microseconds to each."""
        feeds = [candidate.io.quantize(sample.feed) for sample in self._samples]
        return self._node_times.fetch(candidate.key, lambda: self._backend.node_times(candidate.graph, feeds))
