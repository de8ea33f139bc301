"""Reading any supported source of data into a store of checked samples."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from qbench.data.arrays.batches import cut_arrays
from qbench.data.arrays.files import (
    ARRAY_SUFFIXES,
    onnx_test_folders,
    read_array_file,
    read_array_folder,
    read_onnx_test_folders,
)
from qbench.data.arrays.npy import open_npy
from qbench.data.checking import Checker
from qbench.data.folders import existing, list_files, skipped_note, with_suffix
from qbench.data.images.pixels import IMAGE_SUFFIXES
from qbench.data.images.source import ImageSource
from qbench.data.iterables import has_items, is_values, read_iterable
from qbench.data.naming import name_values, take_label
from qbench.data.preprocessing import Preprocessing
from qbench.data.recorder import Recorder
from qbench.data.store import SampleStore
from qbench.data.stream import Inputs, RawSample, Stream
from qbench.data.tensors import fits
from qbench.data.text.rows import TEXT_SUFFIXES
from qbench.data.text.source import TextSource
from qbench.importers.load import Source
from qbench.support.errors import QbenchError, blaming
from qbench.support.progress import Job

STAGE = "Reading samples"


def read_samples(
    source: Any,
    inputs: Inputs,
    preprocessing: Preprocessing | None = None,
    job: Job | None = None,
    model: Source | None = None,
) -> SampleStore:
    """Read a source once, checking each sample against the model's inputs.

    `preprocessing` is a recipe's; it fills in whatever a source of images or text leaves unsaid.
    Failing that, the scaling of images is looked for in the config files beside `model`.
    Progress has a total of 0 until the number of samples is known.
    """
    if isinstance(source, SampleStore) and _fits_as_it_is(source, inputs):
        return source
    with ExitStack() as files:
        stream = _open(source, inputs, preprocessing, model, files)
        checked = Checker(inputs, stream.notes).samples(_tracked(stream, job or Job()))
        notes, class_names = stream.notes, stream.class_names
        store = SampleStore(checked, preprocessing=stream.preprocessing, class_names=class_names, notes=notes)
    if not store:
        raise QbenchError(f"The data has no samples. {_fix_for_empty(source)}")
    return store


def _fix_for_empty(source: object) -> str:
    if isinstance(source, Recorder):
        return "Run your pipeline first, with the recorder in place of its session."
    if isinstance(source, Iterator):
        return "An iterator can be read only once; make a new one."
    return "Pass some real inputs of the model."


def _tracked(stream: Stream, job: Job) -> Iterator[RawSample]:
    """Yield a stream's samples and report progress, also when their number is unknown or was misstated."""
    done = 0
    job.report(STAGE, done, stream.total)
    for done, sample in enumerate(stream.samples, start=1):
        yield sample
        job.report(STAGE, done, stream.total and max(done, stream.total))
    if done != stream.total:
        job.report(STAGE, done, done)


def _fits_as_it_is(store: SampleStore, inputs: Inputs) -> bool:
    """Return whether a store's feeds already have the names, types and shapes of the model's inputs."""
    feeds = (store[index].feed for index in store.distinct_layouts())
    return len(store) > 0 and all(
        feed.keys() == inputs.keys()
        and all(feed[name].dtype == t.dtype and fits(feed[name].shape, t.shape) for name, t in inputs.items())
        for feed in feeds
    )


def _open(
    source: Any, inputs: Inputs, preprocessing: Preprocessing | None, model: Source | None, files: ExitStack
) -> Stream:
    """Choose the reader for a source. Any files that it opens stay open as long as `files`."""
    if not inputs:
        raise QbenchError("The model has no inputs, so there is nothing to feed. Check how it was exported.")
    if isinstance(source, SampleStore):
        return _reopen(source)
    if isinstance(source, ImageSource):
        return source.open(inputs, preprocessing, model)
    if isinstance(source, TextSource):
        return source.open(inputs, preprocessing)
    if isinstance(source, str | os.PathLike):
        return _open_path(Path(source).expanduser(), inputs, preprocessing, model, files)
    if _is_arrays(source):
        return cut_arrays(*take_label(name_values(source, inputs, "The data"), inputs), inputs, "The data")
    if _is_arrays_with_labels(source):
        parts = (open_npy(existing(Path(part).expanduser()), files) if _is_npy(part) else part for part in source)
        values = next(parts)
        with blaming("labels"):
            labels = next(parts)
        return cut_arrays(name_values(values, inputs, "The data"), labels, inputs, "The data")
    if has_items(source):
        return read_iterable(source, inputs)
    raise QbenchError(
        f"Cannot read samples from {'None' if source is None else 'a ' + type(source).__name__}. "
        "Pass an array, an iterable of feeds, or the path of a file or folder."
    )


def _is_arrays(source: object) -> bool:
    """Return whether a source is one array of all the examples, or a mapping of such arrays."""
    # A Hugging Face dataset has a shape too, but is not an array.
    return isinstance(source, Mapping) or (is_values(source) and hasattr(source, "__array__"))


def _is_npy(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and Path(value).suffix.lower() == ".npy"


def _is_arrays_with_labels(source: object) -> bool:
    if not isinstance(source, tuple) or len(source) != 2:
        return False
    return (_is_arrays(source[0]) or _is_npy(source[0])) and not isinstance(source[1], Mapping)


def _reopen(store: SampleStore) -> Stream:
    """Stream a store's samples again, so that they can be checked against other model inputs."""

    def samples() -> Iterator[RawSample]:
        for index, (feed, label) in enumerate(store):
            rows = range(store.batch_sizes[index])
            origins = tuple(origin for row in rows if (origin := store.source(index, row)) is not None)
            yield RawSample(feed, label, origins, names=tuple(store.name(index, row) for row in rows))

    return Stream(samples(), len(store), list(store.notes), store.preprocessing, store.class_names)


def _open_path(
    path: Path, inputs: Inputs, preprocessing: Preprocessing | None, model: Source | None, files: ExitStack
) -> Stream:
    if existing(path).is_dir():
        return _open_folder(path, inputs, preprocessing, model)
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return read_array_file(path, inputs, files)
    if path.suffix.lower() in TEXT_SUFFIXES:
        return TextSource(path).open(inputs, preprocessing)
    raise QbenchError(
        f"Cannot read samples from {path}. Pass a folder of images or arrays, "
        f"or a file that ends in {', '.join(ARRAY_SUFFIXES + TEXT_SUFFIXES)}."
    )


def is_image_folder(folder: Path) -> bool:
    """Return whether `read_samples` would read a folder as images, and not as arrays."""
    return not onnx_test_folders(folder) and _are_mostly_images(list_files(folder))


def _are_mostly_images(paths: list[Path]) -> bool:
    return len(with_suffix(paths, IMAGE_SUFFIXES)) > len(with_suffix(paths, ARRAY_SUFFIXES))


def _open_folder(folder: Path, inputs: Inputs, preprocessing: Preprocessing | None, model: Source | None) -> Stream:
    if test_folders := onnx_test_folders(folder):
        return read_onnx_test_folders(test_folders, inputs)
    paths = list_files(folder)
    if _are_mostly_images(paths):
        return ImageSource(folder).open(inputs, preprocessing, model)
    arrays = with_suffix(paths, ARRAY_SUFFIXES)
    if not arrays:
        raise QbenchError(f"{folder} has no samples. Put images, or .npy or .npz files, in it.")
    stream = read_array_folder(arrays, inputs)
    stream.notes += skipped_note(paths, arrays, "not .npy or .npz")
    return stream
