"""Loading a tokenizer, and turning its tokens into a model's inputs."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qbench.data.store import Feed
from qbench.data.stream import Inputs, listed
from qbench.data.tables.text_files import read_text
from qbench.data.tensors import fixed
from qbench.importers.hub import HUB_PREFIX, HubFile, hub_hint, is_hub_name
from qbench.support.cache import digest
from qbench.support.errors import QbenchError

IN_MEMORY = "a tokenizer object"

# What an input holds, by the names that the usual exporters give it. The first match counts.
_ROLES = {
    "cache": r"^past|^use_cache",
    "mask": r"^(attention|attn|input)_?mask|^mask",
    "types": r"^(token_?type|segment)",
    "positions": r"^position",
    "ids": r"^(input_?(word_?)?ids|ids|tokens|token_?ids)",
}


class Tokens(NamedTuple):
    """One encoded text: token ids, attention mask, segment ids, and whether it was truncated."""

    ids: list[int]
    mask: list[int]
    types: list[int]
    is_cut: bool = False


class LoadedTokenizer:
    """A tokenizer, loaded from a tokenizer.json, a folder or hf://org/repo that has one, or an object.

    transformers needs tokenizers 0.x, whose calls for padding and truncation differ from those of 1.x. So these are
    read and set in the JSON, which both share.
    """

    def __init__(self, source: Any) -> None:
        is_named = isinstance(source, str | os.PathLike)
        self.name = os.fspath(source) if is_named else IN_MEMORY
        content = read_text(_tokenizer_file(self.name)) if is_named else _serialized(source)
        self.key = digest(content)
        try:
            self._config = json.loads(content)
            self._whole = self._built(None)
        except Exception as error:  # which is the very type that tokenizers 0.x raises
            raise QbenchError(f"{self.name} is not a tokenizer: {error}. Pass the model's tokenizer.json.") from error
        self._truncating: dict[int, Any] = {}
        self.max_tokens: int | None = (self._config.get("truncation") or {}).get("max_length")

    def _built(self, max_tokens: int | None) -> Any:
        """Build a tokenizer that never pads, and that truncates to `max_tokens` if that is given."""
        import tokenizers

        truncation = max_tokens and {
            "max_length": max_tokens,
            "direction": "Right",
            "strategy": "LongestFirst",
            "stride": 0,
        }
        built: Any = tokenizers.Tokenizer.from_str(
            json.dumps(self._config | {"padding": None, "truncation": truncation})
        )
        return built if tokenizers.__version__.startswith("0.") else built.compile()

    def plain_ids(self, text: str) -> list[int]:
        """Encode running text, with no special tokens added."""
        return list(self._whole.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._whole.decode(ids, skip_special_tokens=False))

    def encode(self, parts: tuple[str, ...], max_tokens: int) -> Tokens:
        """Encode a text or a pair, cut to `max_tokens`."""
        batch = [parts if len(parts) == 2 else parts[0]]
        (encoding,) = self._whole.encode_batch(batch)
        if is_cut := len(encoding) > max_tokens:
            if max_tokens not in self._truncating:
                self._truncating[max_tokens] = self._built(max_tokens)
            (encoding,) = self._truncating[max_tokens].encode_batch(batch)
        return Tokens(list(encoding.ids), list(encoding.attention_mask), list(encoding.type_ids), is_cut)

    def padded(self, tokens: Tokens, length: int) -> Tokens:
        """Pad tokens to `length` by the tokenizer's own settings, or on the right if it has none."""
        own = self._config.get("padding") or {}
        usual_id = self._whole.token_to_id("[PAD]") or self._whole.token_to_id("<pad>") or 0

        def pad(values: list[int], filler: int) -> list[int]:
            padding = [filler] * (length - len(values))
            return padding + values if own.get("direction", "").lower() == "left" else values + padding

        return tokens._replace(
            ids=pad(tokens.ids, own.get("pad_id", usual_id)),
            mask=pad(tokens.mask, 0),
            types=pad(tokens.types, own.get("pad_type_id", 0)),
        )


def _serialized(tokenizer: Any) -> str:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)  # transformers wraps one
    if not hasattr(backend, "to_str"):
        raise QbenchError(
            f"A {type(tokenizer).__name__} cannot serve as the tokenizer. Pass the path of a tokenizer.json, "
            "a tokenizers.Tokenizer, or a fast tokenizer from transformers."
        )
    return str(backend.to_str())


def _tokenizer_file(name: str) -> Path:
    if is_hub_name(name):
        file = HubFile.parse(name)
        return file._replace(path=file.path or "tokenizer.json").download()
    path = Path(name).expanduser()
    path = path / "tokenizer.json" if path.is_dir() else path
    if not path.is_file():
        raise QbenchError(
            f"There is no tokenizer at {path}. Pass the path of a tokenizer.json, or {HUB_PREFIX}org/repo."
            f"{hub_hint(name)}"
        )
    return path


class TokenInputs:
    """Maps a text model's inputs to their roles: token ids, attention mask, segments, positions or cache."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._roles = {name: "ids" if len(inputs) == 1 else role_of(name) for name in inputs}
        ids = [name for name, role in self._roles.items() if role == "ids"]
        unknown = [name for name, role in self._roles.items() if not role]
        if unknown or len(ids) != 1:
            raise QbenchError(
                f"A tokenizer cannot fill the model's {listed(unknown or inputs)}. "
                "Pass dicts keyed by input name, or record your own pipeline with qbench.Recorder."
            )
        dtype, shape = inputs[ids[0]].dtype, inputs[ids[0]].shape or (None, None)
        if dtype is None or dtype.kind not in "iu" or len(shape) != 2:
            raise QbenchError(
                f"The model's input {ids[0]!r} does not take token ids of shape [batch, tokens]. "
                "Check that this is a text model, or prepare the arrays yourself."
            )
        self.batch, self.length = map(fixed, shape)

    def example(self, ids: Sequence[int], mask: Sequence[int], types: Sequence[int]) -> Feed:
        """Build the feed of one example, without a batch axis."""
        positions = np.maximum(np.cumsum(mask) - 1, 0)
        by_role = {"ids": ids, "mask": mask, "types": types, "positions": positions}
        feed = {}
        for name, role in self._roles.items():
            dtype, shape, _ = self._inputs[name]
            if role == "cache":  # a decoder's first step: nothing is cached yet
                feed[name] = np.zeros([fixed(dim) or 0 for dim in (shape or ())[1:]], dtype)
            else:
                feed[name] = np.asarray(by_role[role], bool if role == "mask" else np.int64)
        return feed


def role_of(name: str) -> str:
    """Infer an input's role, such as "ids" or "mask", from its name. Return "" if the name is not known."""
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, name.lower())), "")
