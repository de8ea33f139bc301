"""Loading a tokenizer, and turning its tokens into a model's inputs."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qbench.data.store import Feed
from qbench.data.stream import Inputs, listed
from qbench.data.tables import read_text
from qbench.data.tensors import fixed
from qbench.model.load import HUB_PREFIX
from qbench.support.cache import digest
from qbench.support.errors import QbenchError

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer, Padding

IN_MEMORY = "a tokenizer object"

# What an input holds, by the names that the usual exporters give it. The first match counts.
_ROLES = {
    "cache": r"^past|^use_cache",
    "mask": r"^(attention|attn|input)_?mask|^mask",
    "types": r"^(token_?type|segment)",
    "positions": r"^position",
    "ids": r"^(input_?(word_?)?ids|ids|tokens|token_?ids)",
}


class LoadedTokenizer(NamedTuple):
    compiled: CompiledTokenizer
    name: str
    key: str
    max_tokens: int | None  # where the tokenizer itself truncates
    own_padding: Padding | None

    def padding(self, length: int | None) -> Padding:
        """Padding to a length, or to the longest text of a batch."""
        from tokenizers import Padding

        if own := self.own_padding:
            return Padding(own.direction, own.pad_id, own.pad_type_id, own.pad_token, length)
        pad_id = self.compiled.token_to_id("[PAD]") or self.compiled.token_to_id("<pad>") or 0
        return Padding(pad_id=pad_id, length=length)


def load_tokenizer(source: Any) -> LoadedTokenizer:
    """Load a tokenizer.json, a folder or hf://org/repo that has one, or a tokenizer object."""
    from tokenizers import Tokenizer

    is_named = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_named else IN_MEMORY
    content = read_text(_tokenizer_file(name)) if is_named else _serialized(source)
    try:
        tokenizer = Tokenizer.from_str(content)
        compiled = tokenizer.compile()
    except ValueError as error:
        raise QbenchError(f"{name} is not a tokenizer: {error}. Pass the model's tokenizer.json.") from error
    max_tokens = tokenizer.truncation.max_length if tokenizer.truncation else None
    return LoadedTokenizer(compiled, name, digest(content), max_tokens, tokenizer.padding)


def _serialized(tokenizer: Any) -> str:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)  # transformers wraps one
    if not hasattr(backend, "to_str"):
        raise QbenchError(
            f"A {type(tokenizer).__name__} cannot serve as the tokenizer. Pass the path of a tokenizer.json, "
            "a tokenizers.Tokenizer, or a fast tokenizer from transformers."
        )
    return str(backend.to_str())


def _tokenizer_file(name: str) -> Path:
    if name.startswith(HUB_PREFIX):
        return _download(name)
    path = Path(name).expanduser()
    path = path / "tokenizer.json" if path.is_dir() else path
    if not path.is_file():
        raise QbenchError(
            f"There is no tokenizer at {path}. Pass the path of a tokenizer.json, or {HUB_PREFIX}org/repo."
        )
    return path


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    parts = name.removeprefix(HUB_PREFIX).strip("/").split("/")
    try:
        return Path(hf_hub_download("/".join(parts[:2]), "/".join(parts[2:]) or "tokenizer.json"))
    except Exception as error:  # the hub's client raises its own kinds, and those of its HTTP library
        raise QbenchError(f"Cannot fetch {name}: {error}. Check the name, or pass a local file.") from error


class TokenInputs:
    """Which of a model's inputs take ids, mask, segments and positions."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._roles = {name: "ids" if len(inputs) == 1 else _role(name) for name in inputs}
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
        """One example's inputs, without their batch axis."""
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


def _role(name: str) -> str:
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, name.lower())), "")
