"""Refusing to compare two files that are not a float model and a quantized form of it, in that order."""

import numpy as np

from qbench.evaluation.candidate import Candidate
from qbench.evaluation.evaluator import Evaluator
from qbench.graph.graph import Graph
from qbench.graph.weights import MIN_LARGE_VALUES, StoredWeight, stored_weights
from qbench.importers.load import Source
from qbench.support.cache import Array
from qbench.support.errors import QbenchError
from qbench.support.progress import Job

_CHECKED_WEIGHTS = 8
_CHECKED_FEEDS = 4
_MIN_SQNR_DB = 20
_ROWS, _COLUMNS = 32, 512
_MIN_COLUMNS = 16
_MIN_SIGN_CORRELATION = 0.6  # unrelated rows of 16 values reach about 0.2


def check_order(floats: Source, quantized: Source) -> None:
    """Refuse a pair in which only the file that is given as the float model has rounded weights."""
    first, second = stored_weights(floats.graph), stored_weights(quantized.graph)
    if any(weight.is_quantized for weight in second):
        return
    if any(weight.is_quantized for weight in first):
        form = "is quantized"
    elif any(map(_is_half, first)) and second and not any(map(_is_half, second)):
        form = "has 16-bit weights"
    else:
        return
    raise QbenchError(
        f"The float model, {floats.name}, {form}, while the quantized one, {quantized.name}, is in full precision. "
        "They seem to be swapped: give the float model first."
    )


def _is_half(weight: StoredWeight) -> bool:
    return weight.array.itemsize == 2


def check_same_model(candidate: Candidate, name: str, evaluator: Evaluator, job: Job) -> None:
    """Refuse a file whose weights and results are both unlike the float model's. Either alone may be a tool's doing."""
    baseline = evaluator.baseline
    if not _share_no_weights(baseline.graph, candidate.graph):
        return
    sqnr_db = evaluator.compare(candidate, baseline.splits.search[:_CHECKED_FEEDS], job).sqnr_db
    if sqnr_db is None or not sqnr_db >= _MIN_SQNR_DB:
        raise QbenchError(
            f"{name} seems to be made from another model than {baseline.source.name}: neither its weights nor its "
            "results resemble that model's. Give two forms of the same model."
        )


def _share_no_weights(floats: Graph, quantized: Graph) -> bool:
    """Return whether both graphs have large weights, and none of the float model's largest is in the other.

    Signs are compared, since rounding, equalizing and folding a batch norm keep those or flip whole channels.
    """
    ours, theirs = (
        [weight for weight in stored_weights(graph) if weight.array.size >= MIN_LARGE_VALUES]
        for graph in (floats, quantized)
    )
    largest = sorted(ours, key=lambda weight: -weight.array.size)[:_CHECKED_WEIGHTS]
    others = (_unpacked(other, quantized) for other in theirs)
    return bool(ours and theirs) and not any(_are_alike(own.array, other) for other in others for own in largest)


def _unpacked(weight: StoredWeight, graph: Graph) -> Array:
    """Return a weight with one value in each element. MatMulNBits packs two into a byte."""
    node, array = graph.readers(weight.name)[0], weight.array
    if array.dtype != np.uint8 or node.attribute("bits") != 4:
        return array
    return np.stack([array & 15, array >> 4], -1).reshape(len(array), -1)


def _are_alike(own: Array, other: Array) -> bool:
    """Return whether the signs of two weights correlate, row by row, in either layout."""
    if own.size != other.size:
        return False
    # Rows are the first axis, or the last for a matrix that one of the two stores transposed.
    layouts = [own, own.T] if own.ndim == 2 else [own]
    rows = next((size for size in other.shape if size > 1 and other.size // size >= _MIN_COLUMNS), 1)
    theirs = _signs(other, rows)
    for layout in layouts:
        products = _signs(layout, rows) * theirs
        counts = np.abs(products).sum(1)
        if not counts.any() or np.abs(products.sum(1)).sum() > _MIN_SIGN_CORRELATION * counts.sum():
            return True
    return False


def _signs(array: Array, rows: int) -> Array:
    corner = array.reshape(rows, -1)[:_ROWS, :_COLUMNS].astype(np.float32)
    return np.asarray(np.sign(corner - np.median(corner, 1, keepdims=True)))
