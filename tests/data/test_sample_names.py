"""Each example keeps the name by which the user can find it, and ids that no table holds are named by it."""

import numpy as np
import pytest

import qbench
from qbench.data.read import read_samples
from qbench.data.splits import split
from qbench.graph.graph import TensorType
from qbench.support.numbers import read_numbers
from tests.helpers import small_transformer

VALUES = np.arange(24, dtype=np.float32).repeat(2).reshape(24, 2)  # each row holds its own index


def names_by_value(source, batch=None):
    scored = split(read_samples(source, {"x": TensorType(np.dtype(np.float32), (batch, 2))}), None).search
    feeds = enumerate(sample.feed["x"] for sample in scored)
    return {int(x[0]): scored.name(index, row) for index, feed in feeds for row, x in enumerate(feed)}


@pytest.mark.parametrize(
    ("source", "batch", "name"),
    [
        (VALUES, None, lambda i: f"sample {i}"),
        (VALUES, 4, lambda i: f"sample {i}"),
        (list(VALUES), 4, lambda i: f"Sample {i}"),
        (np.split(VALUES, 8), None, lambda i: f"Sample {i // 3}, row {i % 3}"),
    ],
)
def test_a_split_keeps_the_users_numbers(source, batch, name):
    found = names_by_value(source, batch)
    assert found and found == {value: name(value) for value in found}


def test_a_file_is_named_without_its_folder(tmp_path):
    for number, part in enumerate(np.split(VALUES, 2)):
        np.save(tmp_path / f"day{number}.npy", part)
    found = names_by_value(tmp_path)
    assert found and found == {value: f"day{value // 12}.npy, sample {value % 12}" for value in found}


def test_an_id_beyond_the_table_is_refused_on_opening():
    case = small_transformer()
    ids = next(name for name, array in case.feeds[5].items() if array.dtype.kind == "i")
    case.feeds[5][ids][0, 1] = 123456
    with pytest.raises(qbench.QbenchError, match=f"In Sample 5.*input '{ids}' holds 123,456, but .* only \\d+ rows"):
        qbench.Workbench(case.model, case.feeds)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("224", 224),
        *((text, (256, 320)) for text in ("256x320", "256 × 320", "256X320", "(256, 320)", "[256 320]", "256;320")),
        ("(0.485, 0.456, 0.406)", (0.485, 0.456, 0.406)),
        ("(.5,)", 0.5),
        ("1 / 255", 1 / 255),
        ("−1e-2", -0.01),
    ],
)
def test_numbers_are_read_as_people_write_them(text, numbers):
    assert read_numbers(text, "mean") == numbers


@pytest.mark.parametrize("text", ["", "256x", "(1, 2", "1,,2", "1/0", "nan", "1e999", "2.5", "224px"])
def test_anything_else_is_refused(text):
    with pytest.raises(qbench.QbenchError, match="crop takes whole numbers"):
        read_numbers(text, "crop", whole=True)
