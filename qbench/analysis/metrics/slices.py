"""Finding the parts of an output that the error of the whole would hide."""

import itertools

import numpy as np

from qbench.analysis.task import Slice, token_mask
from qbench.data.store import Feed
from qbench.support.cache import Array

_GAP = 8  # how much smaller one part of an output must be than the rest, to be judged apart
_MAX_SLICES = 4
_MAX_AXIS = 512


def find_slices(name: str, value: Array, feed: Feed) -> list[Slice]:
    """Runs along one axis whose values are of very different sizes, such as boxes and their scores."""
    is_sequence = token_mask(feed, value.shape) is not None  # its tokens differ from sample to sample
    for axis in range(2 if is_sequence else 1, value.ndim):
        if not 1 < value.shape[axis] <= _MAX_AXIS or value.size < 8 * value.shape[axis]:
            continue
        rows = np.moveaxis(np.nan_to_num(value.astype(float), posinf=0, neginf=0), axis, 0)
        sizes = np.sqrt((rows.reshape(len(rows), -1) ** 2).mean(1))
        ordered = np.sort(sizes[sizes > 1e-7 * sizes.max()])
        gaps = np.flatnonzero(ordered[1:] > _GAP * ordered[:-1])
        if gaps.size:
            is_large = sizes > ordered[gaps[-1]]
            edges = [0, *(np.flatnonzero(is_large[1:] != is_large[:-1]) + 1).tolist(), len(sizes)]
            if len(edges) <= _MAX_SLICES + 1:
                return [Slice(name, axis, start, end) for start, end in itertools.pairwise(edges)]
    return []
