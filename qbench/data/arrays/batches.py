"""Cutting arrays of all the examples, shaped [N, ...], into feeds."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from qbench.data.arrays.npy import StoredArray
from qbench.data.checking import fixed_batch, leftover_note, too_few_error
from qbench.data.labels import label_array
from qbench.data.naming import check_names
from qbench.data.stream import Inputs, RawSample, Stream, counted, short_place
from qbench.data.tensors import Shape, check_shape, fixed, lacks_batch_axis, to_array
from qbench.support.cache import Array
from qbench.support.errors import QbenchError, blaming


class _InputBatches:
    """One input's array of all the examples, indexed by feed.

    A `stacked` array has one axis more than the input, along which it holds whole batches. A `whole` array is a
    scalar or a single example, which every feed gets as it is.
    """

    def __init__(self, array: Array | StoredArray, wanted: Shape | None, what: str) -> None:
        self._array, shape = array, array.shape
        self.stacked = wanted is not None and len(shape) == len(wanted) + 1
        self.whole = not self.stacked and (not shape or lacks_batch_axis(shape, wanted))
        self.step = 1 if self.stacked or self.whole or not wanted else fixed(wanted[0]) or 1
        self.length = 1 if self.whole else shape[0]
        self.count = self.length // self.step
        if self.length and wanted is not None and not (self.stacked or self.whole):
            # Checked here so that an error shows the shape that the user passed.
            check_shape(shape, (wanted[0] if not fixed(wanted[0]) else "N", *wanted[1:]) if wanted else (), what)

    def __getitem__(self, index: int) -> Array:
        if self.whole:
            return np.asarray(self._array)
        rows = self._array[index * self.step : (index + 1) * self.step]
        return rows.reshape(rows.shape[1:]) if self.stacked else rows


def cut_arrays(values: Mapping[str, Any], labels: Any, inputs: Inputs, place: str) -> Stream:
    """Cut arrays into feeds of the model's fixed batch size, or of one example if the batch size is dynamic.

    An array with one axis more than its input is a stack of feeds. A scalar goes into every feed.
    """
    check_names(values, inputs, place)
    arrays, cutters = {}, {}
    for name, wanted in inputs.items():
        value, what = values[name], f"{place}: input {name!r}"
        arrays[name] = value if isinstance(value, StoredArray) else to_array(value, what)
        cutters[name] = _InputBatches(arrays[name], wanted.shape, what)

    varying = {name: cutter for name, cutter in cutters.items() if arrays[name].shape} or cutters
    if len({cutter.count for cutter in varying.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {cutter.length}" for name, cutter in varying.items())
        raise QbenchError(
            f"{place}: the inputs differ in their number of samples ({lengths}). "
            "Give each the same number along its first axis, or pass a list of feeds."
        )
    name = max(varying, key=lambda name: min(len(arrays[name].shape) - varying[name].stacked, 2))
    leading, shape = varying[name], arrays[name].shape
    if leading.length and not leading.count:
        raise too_few_error(leading.length, fixed_batch(inputs) or leading.step)
    leftover = leading.length % leading.step
    with blaming("labels"):
        label_cutter = None if labels is None else _cut_labels(labels, leading, shape, place)

    def samples() -> Iterator[RawSample]:
        for index in range(leading.count):
            feed = {name: cutter[index] for name, cutter in cutters.items()}
            label = None if label_cutter is None else label_cutter[index]
            rows = range(index * leading.step, (index + 1) * leading.step)
            names = tuple(short_place(f"{place}, sample {row}") for row in rows)
            yield RawSample(feed, label, place=f"{place}, sample {rows.start}", names=names)

    return Stream(samples(), leading.count, [leftover_note(leftover, leading.step)] if leftover else [])


def _cut_labels(labels: Any, leading: _InputBatches, shape: tuple[int, ...], place: str) -> _InputBatches | list[Any]:
    """Cut the labels into the same batches as `leading`, the input that decides the number of examples."""
    array = labels if isinstance(labels, StoredArray) else label_array(labels)
    if leading.whole:
        return [np.asarray(array)]
    rows = shape[1] if leading.stacked and len(shape) > 1 else leading.step
    examples = leading.length * rows if leading.stacked else leading.length
    free: Shape = (None,) * len(array.shape[1:])
    if leading.stacked and array.shape[:2] == (leading.count, rows):
        return _InputBatches(array, free, place)
    if array.shape[:1] != (examples,):
        raise QbenchError(
            f"{place} has {counted(examples, 'example')}, but {counted((array.shape or (1,))[0], 'label')}. "
            "Give one label per example."
        )
    return _InputBatches(array, (rows, *free), place)
