"""The sample store, which keeps samples after one read, since calibration and scoring go over them many times."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, overload

from qbench.data.preprocessing import Preprocessing
from qbench.data.spill import Slot, SpillStore
from qbench.support.cache import Array, digest

MEMORY_BUDGET_BYTES = 48 << 20

Feed = dict[str, Array]
Origin = Path | str  # the image file or the text that an example was made from


class Sample(NamedTuple):
    """One feed (an array for each model input) and its label, if it has one."""

    feed: Feed
    label: Array | None  # one entry per example of the feed's batch, along axis 0


class CheckedSample(NamedTuple):
    """A sample that fits the model's inputs, with a record of where its examples came from."""

    feed: Feed
    label: Array | None
    origins: tuple[Origin, ...] = ()  # one per example, or none
    names: tuple[str, ...] = ()  # by which the user can find each example
    place: str = ""  # what an error calls this sample
    nan_place: str = ""  # what an error calls the first input that holds NaN
    batched: frozenset[str] = frozenset()  # the inputs that came without a batch axis


def batch_size(feed: Mapping[str, Array]) -> int:
    """Count the examples in a feed. Scalars and vectors are often settings, so inputs of higher rank come first."""
    leading = max(feed.values(), key=lambda array: min(array.ndim, 2), default=None)
    return len(leading) if leading is not None and leading.ndim else 1


def row_names(feed_name: str, rows: int) -> tuple[str, ...]:
    """Name each example of a batch after its feed and its row."""
    return (feed_name,) if rows == 1 else tuple(f"{feed_name}, row {row}" for row in range(rows))


class _StoredSample(NamedTuple):
    feed: dict[str, Slot]
    label: Slot | None
    feed_key: str
    label_key: str
    example_keys: tuple[str, ...]
    names: tuple[str, ...]
    origins: tuple[Origin, ...]


class SampleStore(Sequence[Sample]):
    """An immutable, hashed sequence of samples, whose memory does not grow with their number.

    The arrays are copied on the way in and are read-only on the way out. Any thread may read.
    `class_names` and `notes` are read after `samples`, so a reader may fill them as it goes.
    """

    def __init__(
        self,
        samples: Iterable[Sample | CheckedSample],
        *,
        preprocessing: Preprocessing | None = None,
        class_names: Iterable[str] | None = None,
        notes: Iterable[str] = (),
        memory_budget_bytes: int = MEMORY_BUDGET_BYTES,
    ) -> None:
        self._spill_store = SpillStore(memory_budget_bytes)
        self.nan_places: dict[str, str] = {}  # where each feed that holds NaN came from, by the feed's key
        self._hold([self._keep(index, CheckedSample(*sample)) for index, sample in enumerate(samples)])
        self.preprocessing = preprocessing
        self.class_names = tuple(class_names or ()) or None
        self.notes = tuple(dict.fromkeys(notes))

    def _keep(self, index: int, sample: CheckedSample) -> _StoredSample:
        """Copy a sample's arrays into storage, and hash the feed and each of its examples."""
        key, rows = feed_key(sample.feed), batch_size(sample.feed)
        if sample.nan_place:
            self.nan_places.setdefault(key, sample.nan_place)
        example_keys = (key,) if rows == 1 else tuple(feed_key(row) for row in _rows(sample.feed, rows))
        slots = {name: self._spill_store.put(array) for name, array in sample.feed.items()}
        label_slot = None if sample.label is None else self._spill_store.put(sample.label)
        names = sample.names or row_names(f"Sample {index}", rows)
        return _StoredSample(slots, label_slot, key, digest(sample.label), example_keys, names, sample.origins)

    def _hold(self, entries: list[_StoredSample]) -> None:
        """Make these entries the store's content, and compute its keys and counts."""
        self._entries = entries
        self.sample_keys = tuple(entry.feed_key for entry in entries)
        self.example_keys = tuple(key for entry in entries for key in entry.example_keys)
        self.batch_sizes = tuple(len(entry.example_keys) for entry in entries)
        self.examples = len(self.example_keys)
        self.labelled = bool(entries) and all(entry.label is not None for entry in entries)
        self.key = digest(self.sample_keys, [entry.label_key for entry in entries])

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> SampleStore: ...
    def __getitem__(self, index: int | slice) -> Sample | SampleStore:
        if isinstance(index, slice):
            return self.subset(range(len(self))[index])
        feed = {name: self._spill_store.get(slot) for name, slot in self._entries[index].feed.items()}
        return Sample(feed, self.label(index))

    def __repr__(self) -> str:
        return f"<SampleStore: {self.examples} {'labelled ' * self.labelled}examples in {len(self)} feeds>"

    def label(self, index: int) -> Array | None:
        """Return a sample's label, without reading its feed."""
        slot = self._entries[index].label
        return None if slot is None else self._spill_store.get(slot)

    def key_of(self, index: int) -> tuple[str, str]:
        """Return the content hashes of a sample's feed and of its label."""
        return self._entries[index].feed_key, self._entries[index].label_key

    def source(self, index: int, row: int = 0) -> Origin | None:
        """Return the image file (a Path) or the text (a str) that an example was made from, or None."""
        origins = self._entries[index].origins
        return origins[row] if origins else None

    def name(self, index: int, row: int = 0) -> str:
        """Return where an example stands in the data as the user gave it. A subset keeps these names."""
        return self._entries[index].names[row]

    def subset(self, indices: Iterable[int]) -> SampleStore:
        """Return a view of some samples, in the order given, that shares this store's arrays."""
        view = copy.copy(self)
        view._hold([self._entries[index] for index in indices])
        return view

    def distinct_layouts(self) -> Iterable[int]:
        """Return the index of one sample for each combination of input names, types and shapes."""
        first: dict[object, int] = {}
        for index, entry in enumerate(self._entries):
            first.setdefault(tuple((name, s.dtype, s.shape) for name, s in entry.feed.items()), index)
        return first.values()


def feed_key(feed: Feed) -> str:
    """Hash a feed's names and content, whatever the order of its inputs."""
    return digest(*(part for name in sorted(feed) for part in (name, feed[name])))


def _rows(feed: Feed, rows: int) -> Iterator[Feed]:
    """Yield each example as a batch of one, so that its hash does not depend on how it was batched."""
    for row in range(rows):
        yield {name: a[row : row + 1] if a.shape[:1] == (rows,) else a for name, a in feed.items()}
