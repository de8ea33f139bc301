import pytest

from tests.example_files import write_tokenizer

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "good", "bad", "film", "very", ","]


@pytest.fixture
def tokenizer(tmp_path):
    """The path of a BERT-like tokenizer whose ids are the positions in WORDS."""
    return write_tokenizer(tmp_path / "tokenizer.json", WORDS, like_bert=True)
