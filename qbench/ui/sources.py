"""Turning the loader's paths and options into arguments of `Workbench`, and describing what was read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qbench import demo
from qbench.data.folders import existing
from qbench.data.images.scalings import IMAGENET_NAME, common_scalings
from qbench.data.images.source import images
from qbench.data.preprocessing import ImagePreprocessing, Preprocessing, TextPreprocessing
from qbench.data.read import is_image_folder
from qbench.data.store import SampleStore
from qbench.data.tensors import show_shape
from qbench.data.text.rows import TEXT_SUFFIXES
from qbench.data.text.source import texts
from qbench.evaluation.formatting import size_text
from qbench.importers.hub import HubFile, is_hub_name
from qbench.importers.load import Source
from qbench.plots.pictures import preview
from qbench.recipe.recipe import Recipe
from qbench.support.cache import Array
from qbench.support.errors import QbenchError
from qbench.ui.data_options import DataKind

DEMO = "demo"
_PREVIEWS = 8


def _is_demo(name: str) -> bool:
    return name == DEMO and not Path(name).exists()


def data_kind(name: str) -> DataKind:
    """Return the kind of samples at a path. This lists a whole folder, so it may be slow."""
    if _is_demo(name):
        return "other"
    if (path := existing(Path(name).expanduser())).is_dir():
        return "images" if is_image_folder(path) else "other"
    suffix = path.suffix.lower()
    return "texts" if suffix in TEXT_SUFFIXES else "array" if suffix == ".npy" else "other"


def data_source(name: str, kind: DataKind, options: Mapping[str, Any], model: str, recipe: Recipe | None) -> Any:
    """Return the `data` argument of `Workbench` for a path and its options. `model` helps to find a tokenizer."""
    if kind == "images":
        _check_scaling_is_whole(options)
        return images(name, **options)
    if kind == "texts":
        known = options.get("tokenizer") or _recorded_tokenizer(recipe.preprocessing if recipe else None)
        return texts(name, **{**options, "tokenizer": known or _tokenizer_of(model)})
    if labels := options.get("labels"):
        if Path(labels).suffix.lower() != ".npy":
            raise QbenchError("An .npy file takes its labels from a second .npy file.", argument="labels")
        return name, labels
    return demo.samples() if _is_demo(name) else name


def _check_scaling_is_whole(options: Mapping[str, Any]) -> None:
    """Refuse one of mean and std alone, since the other would silently stop being the one that the preview showed."""
    for given, other, neutral in (("mean", "std", 1), ("std", "mean", 0)):
        if options.get(given, IMAGENET_NAME) != IMAGENET_NAME and other not in options:
            raise QbenchError(f"A {given} needs its {other}. Enter it, or {neutral} for none.", argument=other)


def model_source(name: str) -> Path | str:
    """Return the `model` argument of `Workbench` for a path, where "demo" means the demo model."""
    return demo.MODEL if _is_demo(name) else name


def _recorded_tokenizer(steps: Preprocessing | None) -> str | None:
    """Return a recipe's tokenizer, or None if it cannot be found, as a file is recorded without its folder."""
    if not isinstance(steps, TextPreprocessing):
        return None
    return steps.tokenizer if is_hub_name(steps.tokenizer) or Path(steps.tokenizer).exists() else None


def _tokenizer_of(model: str) -> str:
    """Find a model's tokenizer in its hub repository, or else beside its file or one folder up."""
    if is_hub_name(model):
        return str(HubFile.parse(model)._replace(path=""))
    beside = (folder / "tokenizer.json" for folder in Path(model).expanduser().parents[:2])
    if found := next(filter(Path.is_file, beside), None):
        return str(found)
    raise QbenchError(
        "Text needs the model's tokenizer. Enter its tokenizer.json, or hf://org/repo.", argument="tokenizer"
    )


def describe_model(source: Source) -> dict[str, Any]:
    """Summarize a model for the loader: its size and opset, and the type and shape of its inputs and outputs."""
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
    """Describe the range of an array's values, leaving out NaN."""
    return f"from {np.fmin.reduce(array, None):.5g} to {np.fmax.reduce(array, None):.5g}"


def _scalings(steps: Preprocessing | None) -> object:
    """Describe the choice of scalings, if there are images and the model takes them as floats."""
    if not isinstance(steps, ImagePreprocessing) or not steps.mean:
        return None
    choices = [(one.name, one.code, one.is_used_by(steps)) for one in common_scalings(steps.channels)]
    return {"choices": choices, "guessed": bool(steps.scaling_is_guessed)}


def describe_samples(samples: SampleStore) -> dict[str, Any]:
    """Summarize samples for the loader: their number, their preprocessing, and a few previews."""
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
        "scaling": _scalings(steps),
        "cards": [preview(samples, feed, 0) for feed in feeds],
    }
