"""Finding the runs of columns whose error that of the whole output would hide."""

import itertools

import numpy as np

from qbench.metrics.task import Slice
from qbench.support.cache import Array

_GAP = 8  # how much smaller one part of an output must be than the rest, to be judged apart
_MAX_SLICES = 4
_MAX_AXIS = 512


def find_slices(name: str, value: Array, axis: int, are_probabilities: Array | bool = False) -> list[Slice]:
    """Return the runs along an axis whose values are of very different sizes, such as boxes and their scores.

    Probabilities all have one scale, however small some of them are in this sample.
    """
    if not 1 < value.shape[axis] <= _MAX_AXIS or value.size < 8 * value.shape[axis]:
        return []
    rows = np.moveaxis(np.nan_to_num(value.astype(float), posinf=0, neginf=0), axis, 0)
    sizes = np.sqrt((rows.reshape(len(rows), -1) ** 2).mean(1))
    sizes = np.where(are_probabilities, sizes.max(where=are_probabilities, initial=0), sizes)
    ordered = np.sort(sizes[sizes > 1e-7 * sizes.max()])
    gaps = np.flatnonzero(ordered[1:] > _GAP * ordered[:-1])
    if not gaps.size:
        return []
    is_large = sizes > ordered[gaps[-1]]
    edges = [0, *(np.flatnonzero(is_large[1:] != is_large[:-1]) + 1).tolist(), len(sizes)]
    return [Slice(name, axis, *run) for run in itertools.pairwise(edges)] if len(edges) <= _MAX_SLICES + 1 else []
