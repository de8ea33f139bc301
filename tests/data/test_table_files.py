"""Texts, labels and classes read the same from every format, or are refused with the real cause."""

import gzip
import json
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from qbench.data.images.source import images
from qbench.data.read import read_samples
from qbench.data.tables.classes import class_names
from qbench.data.text.source import texts
from qbench.support.errors import QbenchError
from tests.data.inputs import labels_of, tensor

IDS = {"input_ids": tensor("batch", "tokens", dtype=np.int64)}
TEXTS = ['a "good" film, review, class, score', "NA", "2024"]
FRAME = pd.DataFrame({"text": TEXTS, "label": [1, 0, 1]})


def sheets(path, **frames):
    with pd.ExcelWriter(path) as book:
        for name, frame in frames.items():
            frame.to_excel(book, sheet_name=name, index=False)


def to_json(orient, **options):
    return lambda frame, path: frame.to_json(path, orient=orient, **options)


WRITERS = {
    "tabs.txt": lambda frame, path: frame.to_csv(path, sep="\t", index=False, lineterminator="\r\n"),
    "commas.txt": lambda frame, path: frame.to_csv(path, index=False),
    "array.json": to_json("records", indent=2),
    "array.jsonl": to_json("records"),
    "array.txt": to_json("records", indent=2),
    "lines.json": to_json("records", lines=True),
    "lines.txt": to_json("records", lines=True),
    **{f"{orient}.json": to_json(orient) for orient in ("columns", "index", "split", "table")},
    "lists.json": lambda frame, path: path.write_text(json.dumps(frame.to_dict("list"))),
    "plain.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "offset.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "sheets.xlsx": lambda frame, path: sheets(path, about=pd.DataFrame({"by": ["me"]}), rows=frame),
    "plain.parquet": lambda frame, path: frame.to_parquet(path),
    "indexed.parquet": lambda frame, path: frame.set_index(frame.columns[0]).to_parquet(path),
}


@pytest.fixture
def read(tmp_path, tokenizer):
    def read_file(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_samples(texts(tmp_path / name, tokenizer=tokenizer, **options), IDS)

    return read_file


def texts_of(store):
    return [store.source(index) for index in range(len(store))]


@pytest.mark.parametrize("name", WRITERS)
def test_texts_and_labels(read, tmp_path, name):
    WRITERS[name](FRAME, tmp_path / name)
    store = read(name)
    assert (texts_of(store), labels_of(store)) == (TEXTS, [1, 0, 1])


@pytest.mark.parametrize("name", WRITERS)
def test_classes_go_by_their_ids(tmp_path, name):
    WRITERS[name](pd.DataFrame({"class_id": [2, 0, 1], "name": ["fox", "dog", "cat"]}), tmp_path / name)
    assert class_names(tmp_path / name) == ("dog", "cat", "fox")


@pytest.mark.parametrize("name", [*WRITERS, "mapping.json", "pairs.json"])
def test_labels_of_images(tmp_path, name):
    labels = {"b.png": 3, "a.png": 7}
    if name in WRITERS:
        WRITERS[name](pd.DataFrame({"file": list(labels), "label": list(labels.values())}), tmp_path / name)
    else:
        (tmp_path / name).write_text(json.dumps(labels if name == "mapping.json" else list(labels.items())))
    for image in labels:
        Image.new("RGB", (4, 4)).save(tmp_path / image)
    assert labels_of(read_samples(images(tmp_path, labels=tmp_path / name), {"x": tensor(1, 3, 4, 4)})) == [7, 3]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("d.json", '[\n "good",\n "bad"\n]', ["good", "bad"]),
        ("d.json", '[["good", "bad"]]', ["good\nbad"]),
        ("d.json", '{"text": "good"}', ["good"]),
        ("d.json", '{"version": 2, "rows": [{"text": "good"}]}', ["good"]),
        ("d.txt", 'text\n"review, in short"\nbad\n', ["review, in short", "bad"]),
        ("d.txt", "tweet\tlabel\na review with text and a score\t1\n", ["a review with text and a score"]),
        ("d.txt", "[1] good, very good\n{bad}, film\nvery\tbad\n", ["[1] good, very good", "{bad}, film", "very\tbad"]),
        ("d.txt", "class, they said\ngood\nbad\n", ["class, they said", "good", "bad"]),
    ],
)
def test_texts_without_the_usual_columns(read, name, content, expected):
    assert texts_of(read(name, content)) == expected


def test_windows_take_only_the_text_of_a_table(read):
    assert texts_of(read("d.txt", "text\tlabel\ngood\t1\nbad\t0\n", window=2)) == ["good bad"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.txt", "good\t1\nbad\t0\n", "separated by tabs, but no header"),
        ("d.json", '[\n{"text": "good"},\n{"text": }]', "line 3 is not JSON"),
        ("d.json", '[{"text": "good"}, "bad"]', "item 1 is not a JSON object"),
        ("d.json", '{"train": ["good"], "test": ["bad"]}', "Cannot tell where the rows are"),
        ("d.json", '{"text": ["good", "bad"], "label": [1]}', "do not make a table"),
        ("d.yaml", "- good\n- bad\n", "is YAML"),
        ("d.xlsx", "text,label\ngood,1\n", "as a spreadsheet"),
        ("d.parquet", FRAME.to_parquet()[:-9], "as Parquet"),
        ("d.csv", FRAME.to_parquet(), "is a Parquet file"),
        ("d.csv.gz", gzip.compress(b"text\ngood\n"), "compressed with gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_other_files_are_refused_with_the_real_cause(read, name, content, message):
    with pytest.raises(QbenchError, match=message):
        read(name, content)


def test_a_gap_in_a_binary_table_is_named(read, tmp_path):
    for name, place in (("plain.xlsx", "sheet 'Sheet1', row 3"), ("plain.parquet", "row 1")):
        WRITERS[name](FRAME.assign(label=[1, None, 0]), tmp_path / name)
        with pytest.raises(QbenchError, match=f"{place} has no label"):
            read(name)


def test_no_sheet_is_chosen_by_chance(read, tmp_path):
    sheets(tmp_path / "d.xlsx", train=FRAME, test=FRAME)
    with pytest.raises(QbenchError, match=r"several sheets.*'train'.*'test'"):
        read("d.xlsx")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.json", '[\n "dog",\n "cat"\n]'),
        ("c.json", '{"1": "cat", "0": "dog"}'),
        ("c.json", '{"cat": 1, "dog": 0}'),
        ("c.json", '{"1": ["n02123045", "cat"], "0": ["n02085620", "dog"]}'),
        ("config.json", '{"architectures": ["Bert"], "id2label": {"1": "cat", "0": "dog"}}'),
        ("c.csv", ",label,class\n0,1,cat\n1,0,dog\n"),
        ("c.csv", "name,count,output\ncat,12,1\ndog,40,0\n"),
        ("c.csv", "name,count\ndog,40\ncat,12\n"),
        ("c.csv", "id,name\n1,dog\n2,cat\n"),
        ("c.csv", "id,name,output\n1,cat,1\n2,dog,0\n"),
        ("c.csv", "label,description\n1,cat\n0,dog\n"),
        ("c.csv", "class_id,animal\n1,cat\n0,dog\n"),
        ("c.txt", '"1.0"\t"cat"\n"0.0"\t"dog"\n'),
        ("c.txt", "1 cat\n0 dog\n"),
        ("c.txt", "1\tcat\n0\tdog\n"),
        ("c.txt", "cat: 1\ndog: 0\n"),
    ],
)
def test_other_forms_of_classes(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert class_names(tmp_path / name) == ("dog", "cat")


def test_a_name_may_start_with_a_number(tmp_path):
    (tmp_path / "c.txt").write_text("2 euros\n1 euro\n")
    assert class_names(tmp_path / "c.txt") == ("2 euros", "1 euro")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "class_id,name\n1,dog\n2,cat\n", "line 2 is class 1, but there is no class 0"),
        ("c.csv", "class_id,name\n2,cat\n1,dog\n", "line 3 is class 1, but there is no class 0"),
        ("c.csv", "class_id,name\n0,cat\n0,dog\n", "line 3 is class 0, as .*line 2 is"),
        ("c.csv", "class_id,name\n1,cat\n,dog\n", "line 3 has '' for the index"),
        ("c.json", '{"0": "cat", "2": "dog"}', "there is no class 1"),
        ("c.json", '[["cat", "dog"]]', "is not the name of a class"),
        ("c.txt", "Animals\n1\tcat\n0\tdog\n", "line 1 is not a class with its index"),
        ("c.csv", "class_id,name\n", "lists no classes"),
        ("data.yaml", "names:\n  0: cat\n", "is YAML"),
    ],
)
def test_classes_whose_order_is_in_doubt_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(QbenchError, match=message):
        class_names(tmp_path / name)


@pytest.mark.parametrize("forms", [("NFC", "NFC"), ("NFD", "NFD"), ("NFD", "NFC")])
def test_a_label_has_one_number_however_its_accents_are_composed(read, forms):
    labels = [normalize(forms[0], "été"), "hiver", normalize(forms[1], "été"), "Printemps"]
    store = read("d.csv", "text,label\n" + "".join(f"good,{label}\n" for label in labels))
    assert (labels_of(store), store.class_names) == ([2, 1, 2, 0], ("Printemps", "hiver", "été"))
