"""Opening a session from the arguments of `Workbench`."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qbench.backends.protocol import Backend
from qbench.data.images.source import ImageSource
from qbench.data.iterables import has_items, items_of
from qbench.data.lookups import check_lookups
from qbench.data.preprocessing import Preprocessing
from qbench.data.read import is_image_folder, read_samples
from qbench.data.splits import MAX_CALIBRATION_EXAMPLES, Splits, split
from qbench.data.store import SampleStore
from qbench.data.tensors import to_array
from qbench.evaluation.baseline import Baseline
from qbench.evaluation.evaluator import Evaluator
from qbench.evaluation.missing_values import check_missing_values
from qbench.evaluation.quantized_files.pairing import check_order, check_same_model
from qbench.evaluation.quantized_files.reading import fixed_shapes, read_candidate
from qbench.graph.graph import TensorType
from qbench.graph.shapes import fix_shapes
from qbench.importers.load import Source, load
from qbench.importers.pytorch import export_torch, is_torch_module
from qbench.metrics.tasks import MetricChoice
from qbench.metrics.tasks.options import as_scoring
from qbench.parallel.executors import connect
from qbench.quantization.file_quantizers import FileQuantizers
from qbench.quantization.qdq_import import with_file_choices
from qbench.recipe.recipe import Recipe
from qbench.session.quantized_input import as_float_model
from qbench.session.session import Session
from qbench.support.errors import QbenchError, blaming
from qbench.support.files import PathLike
from qbench.support.progress import Job


def as_recipe(recipe: Recipe | PathLike | None) -> Recipe | None:
    """Return a recipe as it is, or load one from a path."""
    if recipe is None or isinstance(recipe, Recipe):
        return recipe
    if not isinstance(recipe, str | os.PathLike):
        raise QbenchError(f"A recipe is a qbench.Recipe or the path of one, not a {type(recipe).__name__}.")
    return Recipe.load(recipe)


def open_session(
    inputs: Sequence[Any],
    metric: MetricChoice,
    recipe: Recipe | None,
    ignore_outputs: str | Sequence[str] | None,
    backend: Backend,
    memory_mb: float,
    executor: object,
    job: Job,
) -> Session:
    """Load the model, read the samples, and return a session on them.

    `inputs` holds the model, the data, the validation data and the quantized file. Every error in the arguments is
    raised here. Calibration waits until it is needed.
    """
    scoring = as_scoring(recipe.metric if metric is None and recipe else metric)  # refuses a misspelt one, used or not
    if not isinstance(memory_mb, int | float) or not memory_mb >= 0:
        raise QbenchError(f"memory_mb must be a number of megabytes, not {memory_mb!r}.")
    channel = None if executor is None else connect(executor)
    model, data, validation, quantized = inputs
    other = None if quantized is None else load(quantized)
    source, splits = _open_inputs(model, data, validation, recipe, other, backend, job)
    if metric is None and recipe and splits and (splits.search.labelled or not scoring.needs_labels):
        metric = recipe.metric
    recipe = starting_recipe(recipe, source, splits is not None)
    if ignore_outputs:
        recipe = recipe.replace(ignore_outputs=ignore_outputs)
    if other and splits is None:
        raise QbenchError("Comparing two files needs samples to run them on. Give data.")
    if not other and metric is not None:
        recipe = recipe.replace(metric=scoring.metric if isinstance(scoring.metric, str) else None)
    evaluator = Evaluator(Baseline(source, splits, backend, metric, channel), memory_mb)
    if other:
        with blaming("quantized"):
            candidate = read_candidate(other, source, evaluator.baseline.graph)
            check_same_model(candidate, other.name, evaluator, job)
        return Session(evaluator, recipe, candidate)
    return Session(evaluator, recipe)


def starting_recipe(given: Recipe | None, source: Source, has_data: bool) -> Recipe:
    """Return the recipe that a session starts from. For a QDQ file, it holds the file's own choices."""
    if quantizers := FileQuantizers.of(source.graph):
        return with_file_choices(given or Recipe(), quantizers)
    return given or Recipe(defaults={} if has_data else {"precision": "dynamic"})


def _open_inputs(
    model: object,
    data: Any,
    validation: Any,
    recipe: Recipe | None,
    quantized: Source | None,
    backend: Backend,
    job: Job,
) -> tuple[Source, Splits | None]:
    """Load the float model, and split the samples into those that calibrate, guide edits and confirm."""
    if data is None and validation is not None:
        raise QbenchError("validation was given without data. Pass samples to calibrate on as data.")
    if is_torch_module(model):
        names, arrays, data = _first_sample(data, recipe.preprocessing if recipe else None)
        model = export_torch(model, names, arrays)
    source = load(model)
    with blaming("model"):
        if quantized:
            check_order(source, quantized)
        else:
            source = as_float_model(source)
    if data is None or isinstance(data, Splits):
        return source, data
    if quantized and (shapes := fixed_shapes(quantized.graph, source.graph)):
        recipe = (recipe or Recipe()).replace(shapes=shapes)
    samples = read_data(data, source, recipe, job)
    check_missing_values(source, samples, backend)
    if quantized and validation is None:  # nothing is calibrated, so nothing needs holding out
        return source, Splits(samples[:MAX_CALIBRATION_EXAMPLES], samples, samples, True, ())
    scored = None if validation is None else read_data(validation, source, recipe, job, samples.preprocessing)
    if scored is not None:
        check_missing_values(source, scored, backend)
    return source, split(samples, scored)


def read_data(
    data: Any, source: Source, recipe: Recipe | None, job: Job, preprocessing: Preprocessing | None = None
) -> SampleStore:
    """Read samples for a model, with the recipe's shapes and, unless another is given, its preprocessing."""
    recipe = recipe or Recipe()
    # With shapes fixed, arrays are cut to that batch and text is padded to that length.
    graph = fix_shapes(source.graph, recipe.shapes) if recipe.shapes else source.graph
    inputs = {name: graph.type_of(name) for name in graph.inputs}
    samples = read_samples(data, inputs, preprocessing or recipe.preprocessing, job, source)
    check_lookups(samples, graph)
    return samples


def _are_images(data: object) -> bool:
    if isinstance(data, str | os.PathLike):
        return (path := Path(data).expanduser()).is_dir() and is_image_folder(path)
    return isinstance(data, ImageSource)


def _first_sample(data: Any, preprocessing: Preprocessing | None) -> tuple[list[str] | None, list[Any], Any]:
    """Return a sample to export a torch module with: its input names or None, its arrays, and the unconsumed data."""
    if data is None:
        raise QbenchError("A torch.nn.Module is exported by running it on a sample. Give data too.")

    def is_array(value: object) -> bool:
        return hasattr(value, "__array__") and hasattr(value, "dtype")

    whole = data[0] if isinstance(data, tuple) and len(data) == 2 else data
    # A dataset gives single examples, where a loader or a list gives batches.
    is_dataset = hasattr(data, "column_names") or any(kind.__name__ == "Dataset" for kind in type(data).__mro__)
    if is_array(whole):
        first: Any = whole[:1]
    elif isinstance(whole, Mapping) and (whole is data or not isinstance(data[1], Mapping)):
        first = {name: values[:1] for name, values in whole.items()}
    elif isinstance(data, str | os.PathLike) or not has_items(data):
        shape = (None,) * 4 if _are_images(data) else None  # or they would get no batch axis
        data = read_samples(data, {"input": TensorType(np.dtype(np.float32), shape)}, preprocessing)
        first = data[0].feed
    else:
        rest = iter(items_of(data))
        first = next(rest, None)
        data = itertools.chain([first], rest) if isinstance(data, Iterator) else data
        first = first[0] if isinstance(first, tuple | list) and first else first
    if not is_array(first) and not isinstance(first, Mapping):
        raise QbenchError("The data has no first sample to export the module with. Give arrays or feeds.")
    values = first if isinstance(first, Mapping) else {"input": first}
    arrays = {name: to_array(value, f"Input {name!r}") for name, value in values.items()}
    feed = {name: a for name, a in arrays.items() if name not in ("label", "labels") and a.dtype.kind in "biuf"}
    return list(feed) if values is first else None, [a[None] if is_dataset else a for a in feed.values()], data
