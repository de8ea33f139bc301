"""Labels as arrays with one entry per example."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qbench.data.tensors import show_shape, to_array
from qbench.support.cache import Array
from qbench.support.errors import QbenchError


def label_array(label: Any) -> Array:
    """Convert a label to an array. A ragged one, such as a list of boxes per image, becomes an object array."""
    try:
        return to_array(label, "The label")
    except QbenchError:
        return _objects(label if isinstance(label, Sequence) else [label])


def batch_label(label: Any, rows: int, place: str) -> Array:
    """Convert the label of a batch to an array with one entry for each of its `rows` examples."""
    array = np.atleast_1d(label_array(label))
    if len(array) == rows:
        return array
    # Several integers beside one example are more likely a miscount than one label.
    if rows == 1 and not (array.ndim == 1 and array.dtype.kind in "iu"):
        return array[None]
    raise QbenchError(
        f"{place} has a batch of {rows}, but its label has shape {show_shape(array.shape)}. Give one label "
        "per example along the first axis" + (", as in label[None]." if rows == 1 else ".")
    )


def example_label(label: Any) -> Array:
    """Convert the label of an example that has no batch axis to the label of a batch of one."""
    array = label_array(label)
    return array if array.shape == (1,) and array.dtype.kind in "iu" else array[None]


def join_labels(labels: Sequence[Array]) -> Array:
    """Concatenate the labels of single examples, into an object array if their shapes differ."""
    if len({label.shape for label in labels}) == 1:
        return np.concatenate(labels)
    return _objects([label[0] for label in labels])


def _objects(entries: Sequence[Any]) -> Array:
    return np.fromiter(entries, object, len(entries))
