"""Checking raw samples against the model's inputs, and casting and batching them to fit."""

from collections.abc import Iterable, Iterator

import numpy as np

from qbench.data.labels import batch_label, example_label, join_labels
from qbench.data.naming import check_names
from qbench.data.store import CheckedSample, batch_size, row_names
from qbench.data.stream import Inputs, RawSample, counted, short_place
from qbench.data.tensors import cast, check_shape, fixed, is_float, lacks_batch_axis, to_array
from qbench.support.cache import Array
from qbench.support.errors import QbenchError


def fixed_batch(inputs: Inputs) -> int | None:
    """Return the batch size that the model fixes, or None. It is read from the same input as in `batch_size`."""
    shapes = (wanted.shape or () for wanted in inputs.values())
    leading = max(shapes, key=lambda shape: min(len(shape), 2), default=())
    return fixed(leading[0]) if leading else None


def leftover_note(leftover: int, batch: int) -> str:
    """Return the note for examples that were dropped because they do not fill a fixed batch."""
    return f"Left out the last {counted(leftover, 'example')}: too few for the model's fixed batch of {batch}."


def too_few_error(count: int, batch: int) -> QbenchError:
    """Return the error for data that does not fill even one fixed batch."""
    return QbenchError(
        f"The data has {counted(count, 'example')}, but the model's batch size is fixed at {batch}. "
        f"Pass at least {batch}."
    )


class Checker:
    """Checks and casts samples, and gathers single examples into batches if the model fixes its batch size."""

    def __init__(self, inputs: Inputs, notes: list[str]) -> None:
        for name, wanted in inputs.items():
            if wanted.other:
                raise QbenchError(
                    f"The model's input {name!r} is a sequence, a map or an optional, and qbench feeds only "
                    "tensors. Export the model with tensor inputs."
                )
        self._inputs, self._notes = inputs, notes
        self._batch = fixed_batch(inputs) or 1

    def samples(self, raw_samples: Iterable[RawSample]) -> Iterator[CheckedSample]:
        """Yield the samples as the model takes them, or raise for the first one that does not fit."""
        for checked in self._batches(self._each(raw_samples)):
            for name, array in checked.feed.items():
                check_shape(array.shape, self._inputs[name].shape, f"{checked.place}: input {name!r}")
            yield checked

    def _each(self, raw_samples: Iterable[RawSample]) -> Iterator[CheckedSample]:
        first_labelled = None
        for index, raw in enumerate(raw_samples):
            place, labelled = raw.place or f"Sample {index}", raw.label is not None
            if first_labelled is None:
                first_labelled = labelled
            if labelled != first_labelled:
                raise QbenchError(
                    f"{place} has {'a' if labelled else 'no'} label, unlike the samples before it. "
                    "Label all of them or none."
                )
            yield self._check(raw, place)

    def _check(self, raw: RawSample, place: str) -> CheckedSample:
        check_names(raw.values, self._inputs, place)
        feed, batched, nan_place = {}, set(), ""
        for name, wanted in self._inputs.items():
            what = f"{place}: input {name!r}"
            array = to_array(raw.values[name], what)
            if array.dtype.hasobject or array.dtype.kind in "SUT":  # not numbers: say that before the shape
                array = cast(array, wanted, name, what)
            if lacks_batch_axis(array.shape, wanted.shape):
                array = array[None]
                batched.add(name)
            else:
                check_shape(array.shape, wanted.shape, what)
            feed[name] = cast(array, wanted, name, what)
            if self._holds_nan(feed[name], name):
                nan_place = nan_place or what

        rows = batch_size(feed)
        if rows == 0 or not any(array.size for array in feed.values()):
            raise QbenchError(f"{place} is empty. Leave it out.")
        label = None
        if raw.label is not None:
            lone = rows == 1 and any(feed[name].ndim > 1 for name in batched)
            label = example_label(raw.label) if lone else batch_label(raw.label, rows, place)
            if is_float(label.dtype) and np.isnan(label).any():
                raise QbenchError(f"{place} has NaN in its label. Mend it, or leave the sample out.")
        names = raw.names if len(raw.names) == rows else row_names(short_place(place), rows)
        return CheckedSample(feed, label, raw.origins, names, place, nan_place, frozenset(batched))

    def _holds_nan(self, array: Array, name: str) -> bool:
        """Return whether an input holds NaN, and add a note if any of its values is not finite.

        Neither is an error: additive masks hold -inf on purpose, and tabular data holds NaN for missing values.
        """
        if not is_float(array.dtype) or np.isfinite(array).all():
            return False
        has_nan = bool(np.isnan(array).any())
        self._notes.append(f"Input {name!r} holds {'NaN' if has_nan else 'infinite values'}.")
        return has_nan

    def _batches(self, samples: Iterator[CheckedSample]) -> Iterator[CheckedSample]:
        """Join single examples into batches of the model's fixed size. Whole batches pass through."""
        waiting: list[CheckedSample] = []
        any_batch = False
        for sample in samples:
            if self._batch > 1 and sample.batched and batch_size(sample.feed) == 1:
                # Copied, as the source may refill its buffers before the batch is full.
                feed = {name: array.copy() for name, array in sample.feed.items()}
                label = None if sample.label is None else sample.label.copy()
                waiting.append(sample._replace(feed=feed, label=label))
                if len(waiting) < self._batch:
                    continue
                sample, waiting = _join(waiting), []
            any_batch = True
            yield sample
        if waiting and not any_batch:
            raise too_few_error(len(waiting), self._batch)
        if waiting:
            self._notes.append(leftover_note(len(waiting), self._batch))


def _join(examples: list[CheckedSample]) -> CheckedSample:
    """Stack single examples into one sample. Inputs that have no batch axis must be equal in all of them."""
    first, feed = examples[0], {}
    for name, array in first.feed.items():
        parts = [example.feed[name] for example in examples]
        stacks = name in first.batched
        if any(part.shape != array.shape or not (stacks or np.array_equal(part, array)) for part in parts):
            raise QbenchError(
                f"{first.place} and those after it differ in input {name!r}, so they cannot share the "
                f"model's fixed batch of {len(examples)}. Give them one size, or pass whole batches."
            )
        feed[name] = np.concatenate(parts) if stacks else array
    labels = [example.label for example in examples if example.label is not None]
    origins = tuple(origin for example in examples for origin in example.origins)
    nan_place = next((example.nan_place for example in examples if example.nan_place), "")
    names = tuple(name for example in examples for name in example.names)
    label = join_labels(labels) if labels else None
    return first._replace(feed=feed, label=label, origins=origins, names=names, nan_place=nan_place)
