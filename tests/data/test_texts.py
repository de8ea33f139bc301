import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from tokenizers import Tokenizer

from qbench.data.preprocessing import Preprocessing
from qbench.data.read import read_samples
from qbench.data.text.source import texts
from qbench.support.errors import QbenchError, QbenchWarning
from tests.data.conftest import WORDS
from tests.data.inputs import labels_of, tensor
from tests.example_files import write_tokenizer


def bert(*shape):
    names = ("input_ids", "attention_mask", "token_type_ids")
    return {name: tensor(*shape, dtype=np.int64) for name in names}


BERT = bert("batch", "tokens")


def column(store, name="input_ids"):
    return [row for feed, _ in store for row in feed[name].tolist()]


@pytest.fixture
def read_file(tmp_path, tokenizer):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_samples(texts(tmp_path / name, tokenizer=tokenizer, **options), BERT)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", 'text,label\n"good, good",1\nbad film,0\n'),
        ("semicolons.csv", "Text;Label\r\ngood, good;1\r\n;\r\n\r\nbad film;0\r\n"),
        ("title.csv", '\ufeffReviews, 2024\n\n LABEL ,id, Sentence\n1.0,7, "good, good"\n0.0,8,bad film'),
        ("hint.csv", "sep=;\ntext;label;\ngood, good;1;\ntext;label;\nbad film;0;\n"),
        ("tabs.tsv", "tweet\tlabel\ngood, good\t1\nbad film\t0\n"),
        ("names.csv", 'text,label\n"good, good",Positive\nbad film,Negative\n'),
        ("rows.jsonl", '{"text": "good, good", "label": 1}\r\n\r\n{"Label": "0", "Text": "bad film"}\r\n'),
    ],
)
def test_tables_as_people_save_them(read_file, name, content):
    store = read_file(name, content)
    assert column(store) == [[2, 4, 8, 4, 3], [2, 5, 6, 3]]
    assert labels_of(store) == [1, 0]
    assert store.source(1) == "bad film"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('"good\t1\nbad"\t0\n', ['"good', 'bad"']),
        ('"good" film\t1\nbad\t0\n', ['"good" film', "bad"]),
        ('"a ""good"" film"\t1\n"very\nbad"\t0\n', ['a "good" film', "very\nbad"]),
    ],
)
def test_tsv_with_quotes_as_text_or_as_quoting(read_file, body, expected):
    store = read_file("d.tsv", "text\tlabel\n" + body)
    assert [store.source(index) for index in range(len(store))] == expected


def test_pairs_with_scores_in_decimal_commas(read_file):
    store = read_file("d.csv", "sentence1;sentence2;score\ngood;bad film;4,75\nbad;bad;5\n")
    assert column(store)[0] == [2, 4, 3, 5, 6, 3]
    assert column(store, "token_type_ids")[0] == [0, 0, 0, 1, 1, 1]
    assert labels_of(store) == [4.75, 5.0]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["POS", "neg", "pos."], [1, 0, 1]),
        (["b", "a", "C"], [2, 1, 0]),
        (["TRUE"], [1]),
        (["1.125"], [1.125]),
    ],
)
def test_written_labels(read_file, written, expected):
    content = "text,label\n" + "".join(f"good,{label}\n" for label in written)
    assert labels_of(read_file("d.csv", content)) == expected


def test_lines_are_cut_and_counted(read_file):
    store = read_file("d.txt", "very very good film\r\n\r\nbad\r\n", max_tokens=4)
    assert column(store) == [[2, 7, 7, 3], [2, 5, 3]]
    assert store.notes == ("1 text cut to 4 tokens.",)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", "", "is empty"),
        ("d.csv", "text,label\n", "no texts"),
        ("d.csv", "good film,1\nbad,0\n", "Cannot tell where the text is"),
        ("d.csv", "text,label\ngood, good,1\n", "line 2 has 3 cells"),
        ("d.csv", 'text,label\ngood,1\n"bad,0\n', "line 3 cannot be read"),
        ("d.csv", "text,label\ngood,1\nbad\n", "line 3 has no label"),
        ("d.csv", "text,label\ngood,1\nbad,N/A\n", "line 3 has no label"),
        ("d.csv", "text,label\n,1\n", "line 2 has no text"),
        ("d.csv", "text,label\ngood,1\nbad,zero\n", "line 3: the label 'zero'"),
        ("d.csv", "text,score\ngood,80%\nbad,5%\n", "'80%' is not a plain number"),
        ("d.csv", "text;score\ngood;1,234\n", "decimals or thousands"),
        ("d.csv", "text;label\ngood;883\nbad;1.243\n", "line 3.*decimals or thousands"),
        ("d.csv", "text,label\ngood,1\nTotal,1\n", "line 3 seems to be a row of totals"),
        ("d.csv", "text,label,Label\ngood,1,0\n", "several columns"),
        ("d.csv", "text\ncafé\n".encode("cp1252"), "Save it as UTF-8"),
        ("d.txt", "good".encode("utf-16-le"), "Save it as UTF-8"),
        ("d.jsonl", '{"text": "good"}\n{"text": "ba', "line 2 is not JSON"),
        ("d.jsonl", "[" * 100_000, "line 1 is not JSON"),
        ("d.jsonl", '{"text": 3}', "not a text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files_are_refused_with_their_line(read_file, name, content, message):
    with pytest.raises(QbenchError, match=message):
        read_file(name, content)


def test_a_misspelt_column_suggests_the_nearest(read_file):
    with pytest.raises(QbenchError, match="Did you mean 'stars'"):
        read_file("d.csv", "text,stars\ngood,1\n", labels="star")


@pytest.mark.parametrize(
    ("source", "labels"),
    [
        (["good", "bad"], np.array([1, 0])),
        ([{"text": "good", "label": 1}, {"text": "bad", "label": 0}], None),
        (pd.DataFrame({"review": ["good", "bad"], "stars": [1, 0]}), "stars"),
    ],
)
def test_texts_in_memory_with_a_tokenizer_object(tokenizer, source, labels):
    store = read_samples(texts(source, tokenizer=Tokenizer.from_file(str(tokenizer)), labels=labels), BERT)
    assert (column(store), labels_of(store)) == ([[2, 4, 3], [2, 5, 3]], [1, 0])


@pytest.mark.parametrize(("shape", "padding"), [((1, 6), 3), ((2, "tokens"), 1)])
def test_fixed_shapes_are_padded(tokenizer, shape, padding):
    store = read_samples(texts(["good", "bad film"], tokenizer=tokenizer.parent), bert(*shape))
    assert column(store)[0] == [2, 4, 3] + [1] * padding
    assert column(store, "attention_mask")[0] == [1, 1, 1] + [0] * padding


def test_a_tokenizers_own_padding_and_truncation_are_followed(tmp_path):
    padding = {"strategy": {"Fixed": 9}, "direction": "Left", "pad_id": 8, "pad_type_id": 1, "pad_token": ","}
    truncation = {"max_length": 4, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    path = write_tokenizer(tmp_path / "t.json", WORDS, like_bert=True, padding=padding, truncation=truncation)
    for given in (path, Tokenizer.from_file(str(path))):
        store = read_samples(texts(["good", "very very bad film"], tokenizer=given), bert(2, "tokens"))
        assert column(store) == [[8, 2, 4, 3], [2, 7, 7, 3]]
        assert column(store, "attention_mask") == [[0, 1, 1, 1], [1, 1, 1, 1]]
        assert column(store, "token_type_ids")[0] == [1, 0, 0, 0]


def test_running_text_in_windows_for_a_decoder(tmp_path, tokenizer):
    (tmp_path / "d.txt").write_text("very good\n\nfilm , very bad film\n")
    inputs = {
        "input_ids": tensor("batch", "tokens", dtype=np.int64),
        "position_ids": tensor("batch", "tokens", dtype=np.int64),
        "past_key_values.0.key": tensor("batch", 2, "past", 8),
    }
    store = read_samples(texts(tmp_path / "d.txt", tokenizer=tokenizer, window=3), inputs)
    assert column(store) == [[7, 4, 6], [8, 7, 5]]
    assert column(store, "position_ids") == [[0, 1, 2]] * 2
    assert store[0].feed["past_key_values.0.key"].shape == (1, 2, 0, 8)
    assert store.preprocessing.describe().endswith("running text in windows of 3 tokens")


def test_windows_refuse_the_options_that_they_would_ignore(tmp_path, tokenizer, read_file):
    recipe = read_file("d.txt", "very good film", window=2).preprocessing
    with pytest.raises(QbenchError, match="no labels"):
        read_file("d.txt", "very good film", window=2, classes=["bad", "good"])
    with pytest.raises(QbenchError, match="it is not a table"):
        read_file("d.txt", "very good film", window=2, columns="review")
    with pytest.raises(QbenchError, match="no labels"):
        read_samples(texts(["very good film"], labels=[1]), BERT, recipe)


def test_a_recipe_replays_on_a_bare_path_and_notices_another_tokenizer(tmp_path, tokenizer, read_file):
    store = read_file("d.csv", "a,b,c\nbad,very good film,4\n", columns="b", labels="c", max_tokens=4)
    stored = TypeAdapter(Preprocessing).validate_json(store.preprocessing.model_dump_json())
    assert read_samples(tmp_path / "d.csv", BERT, stored).key == store.key
    with pytest.raises(QbenchError, match="needs the model's tokenizer"):
        read_samples(tmp_path / "d.csv", BERT)
    tokenizer.write_text(tokenizer.read_text().replace("very", "quite"))
    with pytest.warns(QbenchWarning, match="differs from the one in the recipe"):
        read_samples(tmp_path / "d.csv", BERT, stored)


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"tokenizer": "bert-base"}, BERT, "no tokenizer at bert-base"),
        ({"tokenizer": __file__}, BERT, "is not a tokenizer"),
        ({"labels": [1, 0]}, BERT, "1 text, but 2 labels"),
        ({"window": 64}, BERT, "fewer than one window"),
        ({"max_tokens": 4}, bert(1, 8), "exactly 8 tokens"),
        ({}, {"pixels": tensor(1, 3, 4, 4)}, "does not take token ids"),
        ({}, {**BERT, "decoder_input_ids": BERT["input_ids"]}, "'decoder_input_ids'.*Recorder"),
    ],
)
def test_bad_options_are_refused(tokenizer, options, inputs, message):
    with pytest.raises(QbenchError, match=message):
        read_samples(texts(["good"], **{"tokenizer": tokenizer, **options}), inputs)


@pytest.mark.parametrize("limit", [0, 1.5, "ten"])
def test_a_limit_must_be_a_count(read_file, limit):
    with pytest.raises(QbenchError, match="is not a number of samples"):
        read_file("lines.txt", "good\nbad\nfilm\n", limit=limit)
