"""Text and a tokenizer as a source of samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from qbench.data.preprocessing import Preprocessing, TextPreprocessing
from qbench.data.stream import Inputs, RawSample, Stream, counted, spread
from qbench.data.tables.class_lists import Classes
from qbench.data.text.rows import TextLabels, read_running_text, read_texts
from qbench.data.text.tokens import IN_MEMORY, LoadedTokenizer, TokenInputs
from qbench.support.errors import QbenchError, blaming, warn

DEFAULT_MAX_TOKENS = 512  # the positions that BERT and its kin have


@dataclass(frozen=True)
class TextSource:
    """Texts with the options given to `texts`. Nothing is read until `open` is called."""

    source: Any
    tokenizer: Any = None
    columns: tuple[str, ...] = ()
    labels: TextLabels | None = None
    classes: Classes | None = None
    max_tokens: int | None = None
    window: int | None = None
    limit: int | None = None
    recipe: TextPreprocessing | None = None  # whose columns are tried before the usual names

    def __post_init__(self) -> None:
        # Checked here and not in `texts`, since a recipe may be what asks for windows.
        has_labels = not (self.labels is None or self.labels is False) or self.classes is not None
        if self.window and (self.max_tokens or has_labels):
            raise QbenchError(
                "Windows of running text, whether window= or the recipe asks for them, have one length and no labels. "
                "Leave out max_tokens, labels and classes.",
                argument="window",
            )

    def open(self, inputs: Inputs, recipe: Preprocessing | None) -> Stream:
        """Stream the tokenized texts for a model's inputs. `recipe` fills in omitted options."""
        recipe = recipe if isinstance(recipe, TextPreprocessing) else None
        settled = self._completed_by(recipe) if recipe else self
        model = TokenInputs(inputs)
        if settled.tokenizer is None:
            raise QbenchError(
                "Text needs the model's tokenizer. Pass qbench.texts(path, tokenizer='tokenizer.json'), "
                "or --tokenizer on the command line."
            )
        with blaming("tokenizer"):
            tokenizer = LoadedTokenizer(settled.tokenizer)
        length = settled._length(model, tokenizer)
        steps = TextPreprocessing(tokenizer=tokenizer.name, tokenizer_key=tokenizer.key, max_tokens=length)
        read = settled._windows if settled.window else settled._each_text
        stream = read(model, tokenizer, steps)
        if recipe and recipe.tokenizer_key not in ("", tokenizer.key):
            stream.notes.append(f"The tokenizer ({tokenizer.name}) differs from the one in the recipe.")
            warn(stream.notes[-1], stacklevel=2)
        return stream

    def _completed_by(self, recipe: TextPreprocessing) -> "TextSource":
        changes: dict[str, Any] = {}
        if self.tokenizer is None and recipe.tokenizer != IN_MEMORY:
            changes["tokenizer"] = recipe.tokenizer
        if self.max_tokens is None and self.window is None:
            changes["window" if recipe.windows else "max_tokens"] = recipe.max_tokens
        return replace(self, recipe=recipe, **changes)

    def _length(self, model: TokenInputs, tokenizer: LoadedTokenizer) -> int:
        """Choose the sequence length: the user's, then the model's, then the tokenizer's, then the default."""
        stated = self.window or self.max_tokens
        if model.length and stated not in (None, model.length):
            option = "window" if self.window else "max_tokens"
            raise QbenchError(
                f"The model takes exactly {model.length} tokens, not {stated}. Pass {option}={model.length}.",
                argument=option,
            )
        return stated or model.length or tokenizer.max_tokens or DEFAULT_MAX_TOKENS

    def _each_text(self, model: TokenInputs, tokenizer: LoadedTokenizer, steps: TextPreprocessing) -> Stream:
        """Stream one example for each text, padded to the model's length or to the longest in its batch."""
        rows = read_texts(self.source, self.columns, self.labels, self.classes, self.recipe)
        chosen, notes = spread(len(rows.texts), self.limit), list(rows.labels.notes)

        def samples() -> Iterator[RawSample]:
            batch, length, cut = model.batch or 1, steps.max_tokens, 0
            for start in range(0, len(chosen), batch):
                indices = chosen[start : start + batch]
                texts, encoded = [rows.texts[index] for index in indices], []
                for place, parts in texts:
                    try:
                        encoded.append(tokenizer.encode(parts, length))
                    except Exception as error:  # which is the very type that tokenizers 0.x raises
                        raise QbenchError(f"{place} cannot be tokenized: {error}.") from error
                cut += sum(tokens.is_cut for tokens in encoded)
                width = model.length or max(len(tokens.ids) for tokens in encoded)
                for index, (place, parts), tokens in zip(indices, texts, encoded, strict=True):
                    ids, mask, types, _ = tokenizer.padded(tokens, width)
                    values = model.example(ids, mask, types)
                    label = None if rows.labels.values is None else rows.labels.values[index]
                    yield RawSample(values, label, ("\n".join(parts),), place)
            if cut:
                notes.append(f"{counted(cut, 'text')} cut to {length} tokens.")

        found = {"padded": model.length is not None, "columns": rows.columns, "label_column": rows.label_column}
        return Stream(samples(), len(chosen), notes, steps.model_copy(update=found), rows.labels.class_names)

    def _windows(self, model: TokenInputs, tokenizer: LoadedTokenizer, steps: TextPreprocessing) -> Stream:
        """Join all the text, and stream it in windows of equal length."""
        text, columns = read_running_text(self.source, self.columns, self.recipe)
        ids, length = tokenizer.plain_ids(text), steps.max_tokens
        if len(ids) < length:
            raise QbenchError(
                f"The text has {counted(len(ids), 'token')}, fewer than one window of {length}. "
                "Pass more text, or a smaller window.",
                argument="window",
            )
        chosen = spread(len(ids) // length, self.limit)

        def samples() -> Iterator[RawSample]:
            for index in chosen:
                window = ids[index * length : (index + 1) * length]
                shown = tokenizer.decode(window)
                values = model.example(window, [1] * length, [0] * length)
                yield RawSample(values, origins=(shown,), place=f"Window {index}")

        found = {"windows": True, "columns": columns}
        return Stream(samples(), len(chosen), preprocessing=steps.model_copy(update=found))


def texts(
    source: Any,
    *,
    tokenizer: Any = None,
    columns: str | Sequence[str] | None = None,
    labels: TextLabels | None = None,
    classes: Classes | None = None,
    max_tokens: int | None = None,
    window: int | None = None,
    limit: int | None = None,
) -> TextSource:
    """Use text as data. Each text keeps its own length, unless the model fixes one.

    Args:
        source: A file of lines; a table in CSV, JSON, a spreadsheet or Parquet; a list of texts or pairs; or a
            dataset or DataFrame of rows.
        tokenizer: A tokenizer.json, a folder or "hf://org/repo" that has one, or a tokenizer object. It may be left
            out where a recipe names one.
        columns: The column with the text, or the two with a pair. The usual names are found by themselves.
        labels: The column with the labels, one label for each text, or False for none.
        classes: The class names in the order of the model's outputs, or a file of them.
        max_tokens: Longer texts are cut to this. By default the model's length, else the tokenizer's, else 512.
        window: Join all the text and cut it into windows of this many tokens, for a language model.
        limit: Use at most this many texts or windows, spread evenly over the source.
    """
    names = (columns,) if isinstance(columns, str) else tuple(columns or ())
    if len(names) > 2:
        raise QbenchError(f"columns= has {len(names)} names. Give one for a text, or two for a pair.")
    for name, count in (("max_tokens", max_tokens), ("window", window)):
        if count is not None and not (isinstance(count, int) and count > 0):
            raise QbenchError(f"{name}={count!r} is not a number of tokens. Pass a whole number above 0.")
    return TextSource(source, tokenizer, names, labels, classes, max_tokens, window, limit)
