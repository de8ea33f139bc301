import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from qbench.data.splits import split
from qbench.data.store import Sample, SampleStore
from qbench.support.errors import QbenchWarning
from tests.data.inputs import joined


def numbered(values, batch=1, **options):
    samples = (Sample({"x": np.full((batch, 4), value, np.float32)}, None) for value in values)
    return SampleStore(samples, **options)


def values(store):
    return [int(feed["x"][0, 0]) for feed, _ in store]


@pytest.mark.parametrize("budget", [0, 40, 1 << 20])
def test_a_reused_buffer_is_copied_and_comes_back_read_only(budget):
    def refill():
        buffer = np.zeros((4, 1), np.float32).T
        for value in range(5):
            buffer[:] = value
            yield Sample({"x": buffer, "flag": np.array(True), "past": np.zeros((1, 0))}, np.array([value]))

    store = SampleStore(refill(), memory_budget_bytes=budget)
    assert values(store) == [0, 1, 2, 3, 4]
    feed, label = store[-1]
    assert (feed["flag"].shape, feed["past"].shape, label.tolist()) == ((), (1, 0), [4])
    assert not feed["x"].flags.writeable


def test_memory_does_not_grow_with_the_samples():
    tracemalloc.start()
    samples = (Sample({"x": np.full((1, 1 << 16), value, np.float32)}, None) for value in range(100))
    store = SampleStore(samples, memory_budget_bytes=1 << 20)
    assert values(store) == list(range(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 << 20  # of 25 MB


def test_threads_read_spilled_samples_at_once():
    store = numbered(range(500), memory_budget_bytes=0)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda index: store[index].feed["x"][0, 3], range(500))) == list(range(500))


def test_the_key_follows_feeds_labels_and_order_but_not_storage():
    store = numbered([1, 2, 3])
    assert store.key == numbered([1, 2, 3], memory_budget_bytes=0).key
    assert store.subset([2, 0]).key == numbered([3, 1]).key != numbered([1, 3]).key
    labelled = SampleStore(Sample(feed, np.array([0])) for feed, _ in store)
    assert labelled.sample_keys == store.sample_keys
    assert labelled.key != store.key


def test_a_subset_outlives_its_store():
    assert values(numbered(range(9), memory_budget_bytes=0)[6:]) == [6, 7, 8]


@pytest.mark.parametrize(
    ("feeds", "batch", "sizes"),
    [(3, 1, (1, 1, 1)), (32, 1, (16, 8, 8)), (400, 1, (128, 136, 136)), (20, 32, (4, 8, 8))],
)
def test_held_out_parts_are_disjoint_and_repeatable(feeds, batch, sizes):
    splits = split(numbered(range(feeds), batch), None)
    parts = splits.calibration, splits.search, splits.confirm
    assert tuple(map(len, parts)) == sizes
    assert sorted(value for part in parts for value in values(part)) == list(range(feeds))
    assert (splits.held_out, splits.notes) == (True, ())
    assert split(numbered(range(feeds), batch), None).confirm.key == splits.confirm.key


def test_equal_feeds_stay_in_one_part():
    splits = split(numbered([*range(10)] * 3), None)
    assert [len(set(values(part))) for part in (splits.calibration, splits.search, splits.confirm)] == [
        5,
        2,
        3,
    ]


@pytest.mark.parametrize(("batch", "advice"), [(1, "Pass more samples"), (64, "smaller batches")])
def test_two_feeds_cannot_be_held_out(batch, advice):
    splits = split(numbered([1, 2], batch), None)
    assert not splits.held_out
    assert values(splits.calibration) == values(splits.confirm) == [1, 2]
    assert advice in splits.notes[0]


def test_half_of_the_validation_set_guides_edits_and_the_other_half_confirms():
    splits = split(numbered(range(200)), numbered(range(200, 210)))
    assert len(splits.calibration) == 200
    assert len(splits.search) == 5
    assert sorted(values(splits.search) + values(splits.confirm)) == list(range(200, 210))


def test_examples_in_both_sets_are_called_out_however_they_are_batched():
    batched = SampleStore([Sample({"x": joined(numbered([3, 4, 8, 9]))}, None)])
    with pytest.warns(QbenchWarning, match="2 of the 4 validation examples"):
        splits = split(numbered(range(5)), batched)
    assert splits.held_out
    assert "2 of the 4" in splits.notes[-1]


def test_validating_on_the_calibration_data_is_not_held_out():
    with pytest.warns(QbenchWarning):
        assert not split(numbered(range(5)), numbered(range(5))).held_out
