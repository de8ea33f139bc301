"""Splitting samples into separate sets for calibration, for the search, and for the final check."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from qbench.data.store import SampleStore
from qbench.support.errors import warn

# Ranges settle by about here; further examples do more good narrowing the intervals.
MAX_CALIBRATION_EXAMPLES = 128
SEED = 0

Group = list[int]  # the indices of equal feeds


@dataclass(frozen=True)
class Splits:
    """The three sets of samples. If they overlap, as with too little data, `notes` says so."""

    calibration: SampleStore
    search: SampleStore  # scored after every edit, and by every search
    confirm: SampleStore  # scored only for a verdict: on export, in a report, and at the end of a search
    held_out: bool  # False when the figures come from the samples that calibrated
    notes: tuple[str, ...]


def split(data: SampleStore, validation: SampleStore | None) -> Splits:
    """Split the samples deterministically, keeping equal feeds in the same set.

    With `validation`, all of `data` calibrates. Without it, part of `data` is held out for scoring.
    """
    return _hold_out(data) if validation is None else _with_validation(data, validation)


def _with_validation(data: SampleStore, validation: SampleStore) -> Splits:
    notes = []
    groups = _shuffled_groups(validation)
    if len(groups) > 1:
        search, confirm = _halves(validation, groups)
    else:
        search = confirm = validation
        notes.append(
            "The validation data is one distinct feed, so it both guides tuning and confirms it. " + _advice(validation)
        )
    shared = _count_shared(data, validation)
    if shared:
        notes.append(
            f"{shared} of the {validation.examples} validation examples are also in the calibration data, "
            "so the figures may flatter the quantized model. Pass different samples for the two."
        )
        warn(notes[-1], stacklevel=3)
    return Splits(data, search, confirm, shared < validation.examples, tuple(notes))


def _hold_out(data: SampleStore) -> Splits:
    groups = _shuffled_groups(data)
    if len(groups) < 3:
        feeds = "one distinct feed" if len(groups) == 1 else "two distinct feeds"
        note = f"With only {feeds}, nothing is held out: the figures come from the calibration samples."
        return Splits(data, data, data, False, (f"{note} {_advice(data)}",))

    examples = np.cumsum([sum(data.batch_sizes[index] for index in group) for group in groups])
    count = min(len(groups) // 2, int(np.searchsorted(examples, MAX_CALIBRATION_EXAMPLES)) + 1)
    calibration = _gather(data, groups[:count])
    search, confirm = _halves(data, groups[count:])
    # Feeds stay whole, so an example repeated in two different batches can still end up on both sides.
    shared = _count_shared(calibration, search) + _count_shared(calibration, confirm)
    note = f"{shared} held-out examples also stand in a calibration batch. Remove the repeated examples."
    return Splits(calibration, search, confirm, True, (note,) if shared else ())


def _shuffled_groups(store: SampleStore) -> list[Group]:
    """Group the indices of equal feeds, and shuffle the groups with a fixed seed."""
    by_key = defaultdict(list)
    for index, key in enumerate(store.sample_keys):
        by_key[key].append(index)
    groups = list(by_key.values())
    # RandomState's stream is frozen across numpy releases, and a replayed recipe needs the same split.
    return [groups[index] for index in np.random.RandomState(SEED).permutation(len(groups))]


def _gather(store: SampleStore, groups: list[Group]) -> SampleStore:
    return store.subset(index for group in groups for index in group)


def _halves(store: SampleStore, groups: list[Group]) -> tuple[SampleStore, SampleStore]:
    middle = len(groups) // 2
    return _gather(store, groups[:middle]), _gather(store, groups[middle:])


def _count_shared(calibration: SampleStore, scored: SampleStore) -> int:
    """Count the scored examples that are also among the calibration examples."""
    seen = set(calibration.example_keys)
    return sum(key in seen for key in scored.example_keys)


def _advice(store: SampleStore) -> str:
    if store.examples > len(store):
        return "Feeds are never cut up, so pass the examples in smaller batches."
    return "Pass more samples."
