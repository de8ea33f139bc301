"""Samples in .npy and .npz files, in folders of them, and in ONNX test_data_set_* folders."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from qbench.data.arrays.batches import cut_arrays
from qbench.data.arrays.npy import Archive, open_npy
from qbench.data.folders import natural_order
from qbench.data.naming import drop_extras, name_values, take_label
from qbench.data.stream import Inputs, RawSample, Stream, counted
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

ARRAY_SUFFIXES = (".npy", ".npz")
_NUMBERED_KEY = re.compile(r"([0-9]+)/(.+)", re.DOTALL)


def read_array_file(path: Path, inputs: Inputs, files: ExitStack) -> Stream:
    """Stream the samples in one .npy or .npz file, which stays open as long as `files`."""
    if path.suffix.lower() == ".npy":
        return cut_arrays(name_values(open_npy(path, files), inputs, str(path)), None, inputs, str(path))
    archive = Archive(path, files)
    keys = [key for key in archive.keys if key != "class_names" or key in inputs]
    if keys and all(_NUMBERED_KEY.fullmatch(key) and key not in inputs for key in keys):
        stream = _numbered_feeds(archive, keys, inputs)
    else:
        notes: list[str] = []
        values, labels = _feed_and_label({key: archive.open(key) for key in keys}, inputs, notes)
        stream = cut_arrays(values, labels, inputs, str(path))
        stream.notes += notes
    if len(keys) < len(archive.keys):
        stream.class_names = _class_names(archive)
    return stream


def _class_names(archive: Archive) -> list[str]:
    names = np.ravel(np.asarray(archive.open("class_names"))).tolist()
    return [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names]


def _feed_and_label(arrays: Mapping[str, Any], inputs: Inputs, notes: list[str]) -> tuple[Mapping[str, Any], Any]:
    """Split an archive's arrays into inputs and labels. A model's only input takes an array of any name."""
    values, labels = take_label(arrays, inputs)
    if len(values) == len(inputs) == 1:
        return dict(zip(inputs, values.values(), strict=True)), labels
    return drop_extras(values, inputs, notes), labels


def _numbered_feeds(archive: Archive, keys: list[str], inputs: Inputs) -> Stream:
    """Stream an archive whose keys are "<sample index>/<input name>", so that shapes may vary."""
    feeds: dict[int, dict[str, str]] = defaultdict(dict)
    for key in keys:
        number, name = key.split("/", 1)  # an input's name may hold slashes too
        feeds[int(number)][name] = key
    notes: list[str] = []

    def samples() -> Iterator[RawSample]:
        for number in sorted(feeds):
            arrays = {name: np.asarray(archive.open(key)) for name, key in feeds[number].items()}
            yield RawSample(*_feed_and_label(arrays, inputs, notes), place=f"{archive.path}, sample {number}")

    return Stream(samples(), len(feeds), notes)


def read_array_folder(paths: list[Path], inputs: Inputs) -> Stream:
    """Stream the samples of files that each hold one example or many. Any file may name the classes."""
    notes: list[str] = []
    class_names: list[str] = []

    def samples() -> Iterator[RawSample]:
        for path in paths:
            with ExitStack() as files:
                stream = read_array_file(path, inputs, files)
                yield from stream.samples
            notes.extend(stream.notes)
            if stream.class_names:
                if class_names and class_names != list(stream.class_names):
                    raise QbenchError(
                        f"{path} has other class_names than the files before it. "
                        "Give each file all the names in the order of the model's outputs, or none."
                    )
                class_names[:] = stream.class_names

    return Stream(samples(), notes=notes, class_names=class_names)


def onnx_test_folders(folder: Path) -> list[Path]:
    """List the folders in ONNX's test data layout, among this one and its test_data_set_* subfolders."""
    folders = [folder, *natural_order(folder.glob("test_data_set_*"))]
    return [candidate for candidate in folders if (candidate / "input_0.pb").is_file()]


def read_onnx_test_folders(folders: list[Path], inputs: Inputs) -> Stream:
    """Stream one feed for each folder, from its input_*.pb files."""

    def samples() -> Iterator[RawSample]:
        for folder in folders:
            tensors = [_read_tensor(path) for path in natural_order(folder.glob("input_*.pb"))]
            if set(inputs) <= {name for name, _ in tensors}:
                values = {name: array for name, array in tensors if name in inputs}
            elif len(tensors) == len(inputs):  # names are optional in this layout
                values = {name: array for name, (_, array) in zip(inputs, tensors, strict=True)}
            else:
                raise QbenchError(
                    f"{folder} has {counted(len(tensors), 'input file')}, but the model has "
                    f"{counted(len(inputs), 'input')}. Check that the folder belongs to this model."
                )
            yield RawSample(values, place=str(folder))

    return Stream(samples(), len(folders))


def _read_tensor(path: Path) -> tuple[str, Array]:
    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its values are in another file")
        return tensor.name, onnx.numpy_helper.to_array(tensor)
    except (OSError, DecodeError, ValueError, TypeError, KeyError) as error:
        raise QbenchError(f"Cannot read {path} as an ONNX tensor: {error}. Save it again.") from error
