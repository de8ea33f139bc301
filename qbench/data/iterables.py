"""Samples from any iterable: lists, generators, PyTorch loaders and Hugging Face datasets."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

from qbench.data.naming import drop_extras, name_values, take_label
from qbench.data.stream import Inputs, RawSample, Stream
from qbench.support.errors import QbenchError


def is_values(value: object) -> bool:
    """Return whether a value is an array of any framework or a mapping, and not a scalar such as a label."""
    return isinstance(value, Mapping) or len(getattr(value, "shape", ())) > 0


def has_items(source: object) -> bool:
    """Return whether a source can be iterated, or at least indexed up to its length."""
    return isinstance(source, Iterable) or (isinstance(source, Sized) and hasattr(source, "__getitem__"))


def items_of(source: Any) -> Iterable[Any]:
    """Iterate over a source. A PyTorch dataset is indexed up to its length, since it may never raise IndexError."""
    return source if isinstance(source, Iterable) else map(source.__getitem__, range(len(source)))


def read_iterable(source: Any, inputs: Inputs) -> Stream:
    """Stream the items of an iterable, each a feed, an array, or a pair of either with a label."""
    dataset = getattr(source, "dataset", source)  # a loader's
    # A dataset's rows carry whatever columns it has, whereas a stray key in a feed is a mistake.
    has_columns = dataset is not source or hasattr(dataset, "column_names")
    notes: list[str] = []

    def samples() -> Iterator[RawSample]:
        for index, item in enumerate(items_of(source)):
            value, label = _unpair(item, f"Sample {index}")
            values = name_values(value, inputs, f"Sample {index}")
            if label is None:
                values, label = take_label(values, inputs)
            yield RawSample(drop_extras(values, inputs, notes) if has_columns else values, label)

    return Stream(samples(), operator.length_hint(source), notes, class_names=class_names_of(dataset))


def _unpair(item: Any, place: str) -> tuple[Any, Any]:
    """Split an item into its input values and its label, which is None if it has none."""
    # A PyTorch loader turns tuples into lists; other lists are nested numbers.
    if not isinstance(item, tuple | list) or not item:
        return item, None
    if not (is_values(item[0]) or (isinstance(item, tuple) and not isinstance(item[0], int | float))):
        return item, None
    if len(item) > 2:
        raise QbenchError(
            f"{place} has {len(item)} parts, and qbench cannot tell which is which. "
            "Pass a dict keyed by input name, or a (dict, label) pair."
        )
    return item[0], item[1] if len(item) == 2 else None


def class_names_of(dataset: object) -> tuple[str, ...] | None:
    """Return the class names of a torchvision or Hugging Face dataset, or None."""
    features = getattr(dataset, "features", None)
    label = take_label(features, {})[1] if isinstance(features, Mapping) else None
    names = getattr(label, "names", None) or getattr(dataset, "classes", None)
    return tuple(map(str, names)) if isinstance(names, list | tuple) else None
