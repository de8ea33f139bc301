"""The float model's outputs, from the user's own file, run once for each sample."""

import threading
import time
from functools import partial
from typing import Any

import numpy as np

from qbench.backends.draws import seed_input, with_seeded_draws
from qbench.backends.protocol import Backend, Runner, SampleFailed
from qbench.data.preprocessing import TextPreprocessing
from qbench.data.spill import Slot, SpillStore
from qbench.data.store import Feed, SampleStore, feed_key
from qbench.graph.graph import Graph
from qbench.importers.load import Source
from qbench.metrics.outputs.arrays import as_arrays
from qbench.metrics.task import Outputs
from qbench.parallel import host
from qbench.support.cache import Once
from qbench.support.disk import DiskCache

# Outputs are kept in memory, then in a temporary file, and past that are computed again when needed.
_MEMORY_BYTES = 256 * 2**20
_KEPT_BYTES = 8 * 2**30
# They also go into the disk cache, if they are small and slow enough to gain from it.
_MAX_CACHED_BYTES = 2**18
_MIN_CACHED_S = 0.002


def _load(source: Source, graph: Graph, backend: Backend) -> Runner:
    return backend.load(source.unchanged_content() if graph is source.graph else graph)


class Reference:
    """Runs the float model and caches its outputs, in memory and on disk. Thread-safe."""

    def __init__(self, source: Source, backend: Backend, uses_disk: bool = True) -> None:
        self._source, self._backend = source, backend
        self._graph = with_seeded_draws(source.graph)
        self.runner = Once(partial(_load, source, self._graph, backend))
        scope = "outputs", source.graph.key, backend.fingerprint
        self._disk = DiskCache(*scope, check_scope=source.check_weights) if uses_disk else None
        self._spill_store, self._room = SpillStore(int(host.within_limit(_MEMORY_BYTES, 0.02))), _KEPT_BYTES
        self._slots: dict[str, dict[str, Slot]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the disk cache, so that the user's data is not stored on a worker."""
        return Reference, (self._source, self._backend, False)

    def of(self, samples: SampleStore, index: int) -> Outputs:
        """Return the float model's outputs for one sample, running it unless they are cached."""
        key = samples.sample_keys[index]
        if (slots := self._slots.get(key)) is not None:
            return {name: self._spill_store.get(slot) for name, slot in slots.items()}
        try:
            outputs = self.run(samples[index].feed)
        except SampleFailed as error:
            is_text = isinstance(samples.preprocessing, TextPreprocessing)
            advice = " A text may be too long for it: lower max_tokens or window." * is_text
            raise SampleFailed(f"{error}{advice} The sample: {samples.name(index)}.") from error
        with self._lock:
            self._room -= sum(value.nbytes for value in outputs.values())
            has_room = self._room >= 0
        if has_room:
            self._slots[key] = {name: self._spill_store.put(value) for name, value in outputs.items()}
        return outputs

    def run(self, feed: Feed) -> Outputs:
        """Run the float model on any feed, and return every output as an array."""
        if self._disk and (rows := self._disk.get(feed_key(feed))):
            return {str(name): array for name, array in rows}
        start = time.perf_counter()
        outputs = as_arrays(self.runner().run(feed | seed_input(self._graph, feed)))
        is_slow, arrays = time.perf_counter() - start > _MIN_CACHED_S, outputs.values()
        is_small = sum(a.nbytes for a in arrays) <= _MAX_CACHED_BYTES and all(a.dtype.kind in "fiub" for a in arrays)
        if self._disk and is_slow and is_small:
            self._disk.put(feed_key(feed), [(np.array(name), array) for name, array in outputs.items()])
        return outputs
