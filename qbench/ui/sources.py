"""From the paths and options typed into the loader to arguments of `Workbench`, and a look at what they hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from qbench import demo
from qbench.analysis.wording import size_text
from qbench.data.image_source import images
from qbench.data.preprocessing import Channels, ImagePreprocessing, Interpolation, Preprocessing, TextPreprocessing
from qbench.data.read import is_image_folder
from qbench.data.store import SampleStore
from qbench.data.tensors import show_shape
from qbench.data.text_rows import TEXT_SUFFIXES
from qbench.data.text_source import texts
from qbench.model.hub import HubFile, is_hub_name
from qbench.model.load import Source
from qbench.plots.pictures import preview
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

DataKind = Literal["images", "texts", "arrays"]

DEMO = "demo"
_PREVIEWS = 8
_LIMIT = int, "Use at most this many, evenly spread."
_CLASSES = str, "A file of class names, in the order of the model's outputs."
# The type and the meaning of each option.
OPTIONS: dict[DataKind, dict[str, tuple[Any, str]]] = {
    "images": {
        "resize": (list, "The shorter side, or: height, width. Empty: the model's size."),
        "crop": (list, "One side, or: height, width. Empty: the model's size."),
        "mean": (list, "Of pixels / 255: one number, one per channel, or imagenet. Empty: the recipe's or config's."),
        "std": (list, "Of pixels / 255: one number, or one per channel. Empty: the recipe's or config's."),
        "channels": (Channels, "The order of the colours that the model was trained on."),
        "interpolation": (Interpolation, "How images are resized."),
        "labels": (str, "A table of file names and labels. Empty: subfolders are the classes."),
        "classes": _CLASSES,
        "limit": _LIMIT,
    },
    "texts": {
        "tokenizer": (str, "A tokenizer.json, or hf://org/repo. Empty: the one beside the model."),
        "columns": (str, "The column with the text. Empty: found by its name."),
        "labels": (str, "The column with the labels. Empty: found by its name."),
        "classes": _CLASSES,
        "max_tokens": (int, "Longer texts are cut."),
        "window": (int, "For a language model: join the text, and cut it into windows of this many tokens."),
        "limit": _LIMIT,
    },
    "arrays": {},
}


def _is_demo(name: str) -> bool:
    return name == DEMO and not Path(name).exists()


def data_kind(name: str) -> DataKind:
    """This lists a whole folder, so it may be slow."""
    path = Path(name).expanduser()
    if name and path.is_dir():
        return "images" if is_image_folder(path) else "arrays"
    return "texts" if path.suffix.lower() in TEXT_SUFFIXES else "arrays"


def data_source(
    name: str, options: Mapping[DataKind, Mapping[str, Any]], model: str, steps: Preprocessing | None
) -> Any:
    """`steps` are a recipe's."""
    if _is_demo(name):
        return demo.samples()
    if (kind := data_kind(name)) == "arrays":
        return name
    given = {option: value for option, value in options[kind].items() if value is not None}
    if kind == "texts" and "tokenizer" not in given:
        given["tokenizer"] = _recorded_tokenizer(steps) or _tokenizer_of(str(model_source(model)))
    return images(name, **given) if kind == "images" else texts(name, **given)


def model_source(name: str) -> Path | str:
    return demo.MODEL if _is_demo(name) else name


def _recorded_tokenizer(steps: Preprocessing | None) -> str | None:
    """A recipe keeps a file's name without its folder, so it may not be found."""
    if not isinstance(steps, TextPreprocessing):
        return None
    return steps.tokenizer if is_hub_name(steps.tokenizer) or Path(steps.tokenizer).exists() else None


def _tokenizer_of(model: str) -> str:
    """Hub repositories, and folders saved from them, keep a tokenizer beside the model or one folder up."""
    if is_hub_name(model):
        return str(HubFile.parse(model)._replace(path=""))
    beside = (folder / "tokenizer.json" for folder in Path(model).expanduser().parents[:2])
    if found := next(filter(Path.is_file, beside), None):
        return str(found)
    raise QbenchError("Text needs the model's tokenizer. Enter its tokenizer.json, or hf://org/repo.")


def describe_model(source: Source) -> dict[str, Any]:
    graph = source.graph
    ports = [(role, name, graph.type_of(name)) for role in ("input", "output") for name in getattr(graph, f"{role}s")]
    return {
        "text": f"{len(graph.by_name):,} nodes, {size_text(source.size_bytes)}, opset {graph.opsets.get('')}",
        "ports": [
            (role, name, str(t.dtype), "any shape" if t.shape is None else show_shape(t.shape))
            for role, name, t in ports
        ],
    }


def _extent(array: Array) -> str:
    """Give the range of the values that are not NaN."""
    return f"from {np.fmin.reduce(array, None):.5g} to {np.fmax.reduce(array, None):.5g}"


def describe_samples(samples: SampleStore) -> dict[str, Any]:
    steps = samples.preprocessing
    feeds = range(0, len(samples), max(len(samples) // _PREVIEWS, 1))[:_PREVIEWS]
    arrays = {name: array for name, array in samples[0].feed.items() if array.size and array.dtype.kind in "fiu"}
    return {
        "text": f"{samples.examples:,} samples, {'with' if samples.labelled else 'without'} labels",
        "notes": [
            *([steps.describe()] if steps else []),
            *(f"First {name}: {show_shape(array.shape)}, {_extent(array)}" for name, array in arrays.items()),
            *samples.notes,
        ],
        "assumed": isinstance(steps, ImagePreprocessing) and "size" in steps.assumed,
        "cards": [preview(samples, feed, 0) for feed in feeds],
    }
