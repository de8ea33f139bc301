import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from qbench.data.read import read_samples
from qbench.data.recorder import Recorder
from qbench.support.errors import QbenchError
from qbench.support.progress import Cancelled, Job
from tests.data.inputs import ROWS, VECTORS, joined, labels_of, tensor

LABELS = np.array([5, 4, 3, 2, 1, 0])
IMAGES = {"pixels": tensor("batch", 3, 8, 8)}
TOKENS = {name: tensor("batch", "tokens", dtype=np.int64) for name in ("input_ids", "attention_mask")}


@pytest.mark.parametrize(
    "source",
    [
        (ROWS, LABELS),
        (ROWS.astype(np.float64), LABELS.tolist()),
        (ROWS[:, None], LABELS),
        (ROWS[:, None], LABELS[:, None]),
        ({"x": ROWS}, LABELS),
        {"x": ROWS, "y": LABELS},
        list(zip(ROWS, LABELS, strict=True)),
        list(zip(ROWS[:, None], LABELS[:, None], strict=True)),
        [({"x": row[None]}, int(label)) for row, label in zip(ROWS, LABELS, strict=True)],
        [{"x": row.tolist(), "label": label} for row, label in zip(ROWS, LABELS, strict=True)],
    ],
)
def test_every_form_gives_the_same_samples(source):
    store = read_samples(source, VECTORS)
    assert [feed["x"].shape for feed, _ in store] == [(1, 3)] * 6
    np.testing.assert_array_equal(joined(store), ROWS, strict=True)
    assert labels_of(store) == [5, 4, 3, 2, 1, 0]


def test_feeds_keep_their_batches_and_shapes():
    shapes = [(2, 5), (1, 9), (3, 2)]
    store = read_samples(({name: np.ones(shape, np.int32) for name in TOKENS} for shape in shapes), TOKENS)
    assert [(feed["input_ids"].shape, feed["input_ids"].dtype) for feed, _ in store] == [
        (shape, np.int64) for shape in shapes
    ]
    assert (store.examples, store.labelled) == (6, False)


@pytest.mark.parametrize("source", [(ROWS, LABELS), list(zip(ROWS, LABELS, strict=True))])
def test_examples_fill_a_fixed_batch_and_the_rest_is_noted(source):
    store = read_samples(source, {"x": tensor(4, 3)})
    np.testing.assert_array_equal(joined(store), ROWS[:4])
    assert (len(store), labels_of(store)) == (1, [5, 4, 3, 2])
    assert "last 2 examples" in store.notes[0]


@pytest.mark.parametrize("labels", [LABELS, LABELS.reshape(3, 2)])
def test_an_extra_axis_is_a_stack_of_feeds(labels):
    store = read_samples((ROWS.reshape(3, 2, 3), labels), VECTORS)
    assert [label.tolist() for _, label in store] == [[5, 4], [3, 2], [1, 0]]


def test_a_scalar_input_is_shared_or_given_per_sample():
    inputs = {"rate": tensor(), **VECTORS}
    assert [feed["rate"] for feed, _ in read_samples({"x": ROWS, "rate": 0.5}, inputs)] == [0.5] * 6
    store = read_samples({"x": ROWS, "rate": ROWS[:, 0], "y": LABELS}, inputs)
    assert [feed["rate"].tolist() for feed, _ in store] == [0, 3, 6, 9, 12, 15]


def test_an_input_named_like_a_label_stays_an_input():
    assert not read_samples({"x": ROWS, "y": ROWS}, {**VECTORS, "y": tensor("batch", 3)}).labelled


@pytest.mark.parametrize("labels", [["cat", "dog"], [{"boxes": [1]}, {"boxes": []}], [[1], [2, 3]]])
def test_labels_for_custom_metrics_are_kept(labels):
    assert labels_of(read_samples((ROWS[:2], labels), VECTORS)) == labels


def test_masks_and_strings_are_cast():
    inputs = {"mask": tensor(1, 2), "keep": tensor(1, 2, dtype=bool), "words": tensor(1, dtype=object)}
    [(feed, _)] = read_samples([{"mask": [[1, 0]], "keep": [[0, 1]], "words": ["hi"]}], inputs)
    assert [array.dtype for array in feed.values()] == [np.float32, bool, object]
    assert [array.tolist() for array in feed.values()] == [[[1, 0]], [[False, True]], ["hi"]]


@pytest.mark.parametrize(
    ("source", "inputs", "message"),
    [
        ([], VECTORS, "no samples"),
        (ROWS[:0], VECTORS, "no samples"),
        (iter([]), VECTORS, "read only once"),
        (None, VECTORS, "Cannot read samples from None"),
        (np.zeros((4, 8, 8, 3)), IMAGES, r"channels seem to be last.*transpose\(0, 3, 1, 2\)"),
        ([np.zeros((8, 8, 3))], IMAGES, r"Sample 0.*transpose\(2, 0, 1\)"),
        (np.zeros((4, 3, 8, 8)), {"x": tensor(1, 8, 8, 3)}, "channels seem to be first"),
        (np.zeros((4, 8, 8)), {"x": tensor("n", 1, 8, 8)}, r"expand_dims\(array, 1\)"),
        (np.zeros((4, 3, 9, 9)), IMAGES, r"\[4, 3, 9, 9\], but the model needs \[batch, 3, 8, 8\]"),
        (np.zeros((4, 3, 8, 8), np.uint8), IMAGES, "is uint8, but the model needs float32.*/ 255"),
        (ROWS, {"x": tensor("n", 3, dtype=np.int64)}, "is float32, but the model needs int64"),
        (np.array([[300]]), {"x": tensor("n", 1, dtype=np.uint8)}, "cannot hold"),
        (ROWS * 1e6, {"x": tensor("n", 3, dtype=np.float16)}, "too large"),
        (["a good film"], VECTORS, "qbench.texts"),
        ([{"pixel": np.zeros((1, 3, 8, 8))}], IMAGES, "Did you mean 'pixels'"),
        ([{"x": ROWS, "z": ROWS}], VECTORS, "no input 'z'"),
        ([{"input_ids": [[1]]}], TOKENS, "lacks 'attention_mask'"),
        (np.ones((2, 3), int), TOKENS, "has no input names"),
        ({"input_ids": [[1], [2]], "attention_mask": [[1]]}, TOKENS, "differ in their number"),
        ((ROWS, LABELS[:5]), VECTORS, "6 examples, but 5 labels"),
        ([(ROWS, 1)], VECTORS, "batch of 6, but its label"),
        ([(ROWS[0], 1), ROWS[1]], VECTORS, "Sample 1 has no label"),
        ([(ROWS, ROWS, LABELS)], VECTORS, "3 parts"),
        (ROWS, {"x": tensor(8, 3)}, "fixed at 8"),
        ([ROWS[:4], ROWS[4:]], {"x": tensor(4, 3)}, "Sample 1.*drop_last"),
        ([[[1.0], [1.0, 2.0]]], VECTORS, "is not an array"),
    ],
)
def test_bad_data_is_refused_with_its_cause(source, inputs, message):
    with pytest.raises(QbenchError, match=message):
        read_samples(source, inputs)


def test_a_store_passes_through_only_where_it_fits():
    store = read_samples(ROWS, VECTORS)
    assert read_samples(store, VECTORS) is store
    assert joined(read_samples(store, {"x": tensor(1, 3, dtype=np.float16)})).dtype == np.float16
    with pytest.raises(QbenchError, match="the model needs"):
        read_samples(store, {"x": tensor(1, 4)})


def test_reading_reports_progress_and_can_be_cancelled():
    seen = []
    read_samples(iter(ROWS), VECTORS, job=Job(seen.append))
    assert seen[-1][1:] == (6, 6)
    job = Job(lambda progress: progress.done == 2 and job.cancel())
    with pytest.raises(Cancelled):
        read_samples(ROWS, VECTORS, job=job)


class TorchTensor:
    """Like a tensor that tracks gradients: it converts only once it is detached."""

    def __init__(self, array):
        self.shape, self.detach = array.shape, lambda: SimpleNamespace(cpu=lambda: array)


def test_a_pytorch_loader_gives_its_batches_and_class_names():
    class Loader:
        dataset = SimpleNamespace(classes=["cat", "dog"])

        def __iter__(self):
            return ([TorchTensor(ROWS[i : i + 4]), TorchTensor(LABELS[i : i + 4])] for i in (0, 4))

    store = read_samples(Loader(), VECTORS)
    assert (store.batch_sizes, store.class_names) == ((4, 2), ("cat", "dog"))
    assert labels_of(store) == LABELS.tolist()


def test_a_dataset_with_only_a_length_and_items_is_read_to_its_length():
    class Endless:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            assert index < 3
            return ROWS[index], index

    assert labels_of(read_samples(Endless(), VECTORS)) == [0, 1, 2]


def test_a_hugging_face_dataset_gives_its_input_columns():
    class Dataset(list):
        column_names = ("sentence", "label", *TOKENS)
        shape = (2, 4)
        features = {"label": SimpleNamespace(names=["negative", "positive"])}  # noqa: RUF012

    rows = [
        {"sentence": "no", "label": 0, "input_ids": [7, 8], "attention_mask": [1, 1]},
        {"sentence": "yes", "label": 1, "input_ids": [9], "attention_mask": [1]},
    ]
    store = read_samples(Dataset(rows), TOKENS)
    assert [feed["input_ids"].tolist() for feed, _ in store] == [[[7, 8]], [[9]]]
    assert (labels_of(store), store.class_names) == ([0, 1], ("negative", "positive"))
    assert store.notes == ("Left out 'sentence', for which the model has no input.",)


def test_a_recorder_runs_the_session_and_keeps_its_feeds():
    session = SimpleNamespace(run=lambda _, feed: [feed["x"].sum()], get_providers=lambda: ["CPU"])
    recorder = Recorder(session, limit=2)
    with pytest.raises(QbenchError, match="Run your pipeline first"):
        read_samples(recorder, VECTORS)
    buffer = np.zeros((1, 3), np.float32)
    for step in (1, 2, 3):
        buffer[:] = step
        assert recorder.run(None, {"x": buffer}) == [3 * step]
    assert recorder.get_providers() == ["CPU"]
    assert joined(read_samples(recorder, VECTORS)).tolist() == [[1, 1, 1], [2, 2, 2]]


def test_importing_loads_no_heavy_library():
    heavy = "{'pandas', 'PIL', 'tokenizers', 'huggingface_hub', 'torch'}"
    code = f"import sys, qbench.data.read; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
