import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "good", "bad", "film", "very", ","]


@pytest.fixture
def tokenizer(tmp_path):
    """The path of a BERT-like tokenizer whose ids are the positions in WORDS."""
    built = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="[UNK]"))
    built.pre_tokenizer = pre_tokenizers.Whitespace()
    single = [{"ids": [2]}, {"seq": "A"}, {"ids": [3]}]
    second = [{"seq": "B", "type_id": 1}, {"ids": [3], "type_id": 1}]
    built.post_processor = processors.TemplateProcessing(single, single + second)
    built.save(tmp_path / "tokenizer.json")
    return tmp_path / "tokenizer.json"
