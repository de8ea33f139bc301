"""The error of each column of an output, against how much that column varies in the float model.

A plain SQNR counts a constant offset as signal, and lets a large column hide a small one. This does neither.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qbench.data.store import Feed, batch_size
from qbench.metrics.intervals import Interval
from qbench.metrics.task import token_mask, without_padding
from qbench.support.cache import Array

_MAX_COLUMNS = 2**18
_MAX_OWN_UNITS = 256  # more columns than this are the features or classes of one vector, on one scale
_MIN_FEATURES = 16
_MAX_POSITION_VALUES = 2**20  # of one example, for each position to get a mean of its own
_MIN_EXAMPLES = 8  # to tell those means from the variation
_CONTRAST = 8  # between the sizes of an axis's largest and its typical entries, if they have different units
_BLOCK_VALUES = 2**16  # so that the passes over a block find it in the CPU's cache
# A class that these samples never show has a probability that hardly varies. It is given the variation of this
# many sure appearances, and of this much spread in every row.
_UNSEEN_APPEARANCES, _UNSEEN_SPREAD = 4, 0.01


class Variation(NamedTuple):
    """An output's SQNRs against its variation, in decibels."""

    whole: Interval
    worst: Interval
    worst_column: str  # as an index, such as "[:, 3]"


@dataclass(frozen=True, eq=False)
class Columns:
    """How a float output splits into columns: separate quantities, such as classes, channels or coordinates.

    The columns lie along `axes`, which have the given `sizes`. With no axes, the output is one column.
    """

    axes: tuple[int, ...]
    sizes: tuple[int, ...]
    centres: Array  # near each column's mean, so that float32 sums of squares keep their precision
    are_probabilities: Array
    has_own_units: bool  # whether a column may be small because of its unit, and not because it is quiet
    is_rectified: bool
    positions: int  # how many values of a column each example has, if that is fixed and worth following; else 0

    @classmethod
    def fitted(cls, probes: Sequence[Array], feed: Feed, class_axis: int | None, is_squashed: bool) -> "Columns":
        """Infer an output's columns from `probes`: its float values for `feed`, and then for feeds of other shapes.

        `is_squashed` says that a Sigmoid or a Softmax writes the output, or a part of it.
        """
        first = np.nan_to_num(probes[0].astype(float), posinf=0, neginf=0)
        axes, has_own_units = _column_axes(first, [probe.shape for probe in probes], feed, class_axis)
        sizes = tuple(first.shape[axis] for axis in axes)
        table = _table(first, axes)
        centres = table.sum((0, 2)) / max(len(table) * table.shape[2], 1)
        are_shares = np.asarray(((table >= 0) & (table <= 1)).all((0, 2)))
        has_own_units &= len(centres) <= _MAX_OWN_UNITS
        centres = centres.astype(np.result_type(probes[0].dtype, np.float32))
        values, rest = divmod(first.size, batch_size(feed))
        is_fixed = len({probe.shape[1:] for probe in probes}) == 1 and token_mask(feed, first.shape) is None
        is_followed = is_fixed and not rest and len(centres) < values <= _MAX_POSITION_VALUES
        positions = values // len(centres) * is_followed
        return cls(axes, sizes, centres, are_shares & is_squashed, has_own_units, bool((first >= 0).all()), positions)

    def tables(self, feed: Feed, before: Array, after: Array) -> tuple[Array, Array] | None:
        """Return both models' values as (rows, columns, positions), or None if they do not have these columns."""
        sizes = tuple(before.shape[axis] for axis in self.axes if axis < before.ndim)
        if before.shape != after.shape or sizes != self.sizes or not before.size:
            return None
        axes = self.axes
        if axes in ((), (2,)):
            before, after = without_padding(feed, before, after)
            axes = axes and (before.ndim - 1 if before.ndim < 3 else 2,)
        return _table(before, axes), _table(after, axes)

    def sums(self, before: Array, after: Array, examples: int) -> Array:
        """Return each column's count, the sum and the squares of its centred values, and its squared errors.

        With `positions`, the number of examples follows, and then the sum of the centred values at each position.
        """
        sums = np.zeros((5 + self.positions, len(self.centres)))
        if before.size == examples * self.positions * len(self.centres) and not len(before) % examples:
            totals = before.reshape(examples, -1, *before.shape[1:]).sum(0, float)
            sums[4], sums[5:] = examples, totals.transpose(0, 2, 1).reshape(self.positions, -1)
            sums[5:] -= examples * self.centres.astype(float)
        step = max(_BLOCK_VALUES // (before.shape[1] * before.shape[2]), 1 if before.shape[2] > 1 else 8)
        with np.errstate(all="ignore"):
            for start in range(0, len(before), step):
                block = before[start : start + step]
                centred = block - self.centres[:, None]
                errors = np.subtract(after[start : start + step], block, dtype=centred.dtype)
                squares, counts = np.einsum("rcp,rcp->c", centred, centred), len(block) * block.shape[2]
                if not np.isfinite(squares).all():  # a mask, or a NaN of the float model's own, carries no signal
                    kept = np.abs(block.astype(float)) < 1e30
                    centred, errors = (np.where(kept, part, 0).astype(float) for part in (centred, errors))
                    squares, counts = np.einsum("rcp,rcp->c", centred, centred), kept.sum((0, 2))
                sums[0] += counts
                sums[1] += np.einsum("rcp->c", centred)
                sums[2] += squares
                sums[3] += np.einsum("rcp,rcp->c", errors, errors)
        sums[3, np.isnan(sums[3])] = np.inf
        return sums

    def signals(self, sums: Array) -> tuple[Array, Array]:
        """Return each column's summed variation, and what its error is measured against.

        The two differ for a column that is too quiet in these samples to have a scale of its own.
        """
        counts, totals, squares = sums[:3]
        shifts = totals / np.maximum(counts, 1)
        variations, means = np.maximum(squares - totals * shifts, 0), self.centres + shifts
        offsets = counts * means**2
        is_constant = variations <= 1e-12 * (offsets + squares)
        if is_constant.all():
            return offsets, np.maximum(offsets, np.median(offsets))
        is_sparse = (offsets < variations) & (self.is_rectified and len(means) >= _MIN_FEATURES)
        borrows = is_constant | is_sparse | (not self.has_own_units)
        own = np.where(is_constant, offsets, self._between_examples(sums, variations))
        signals = np.maximum(own, borrows * _typical(own, ~is_constant, is_constant | is_sparse))
        is_unseen = self.are_probabilities & (np.abs(means - 0.5) > 0.25)
        return variations, np.where(is_unseen, variations + _UNSEEN_APPEARANCES + counts * _UNSEEN_SPREAD**2, signals)

    def _between_examples(self, sums: Array, variations: Array) -> Array:
        """Return the variations without a pattern that all examples share, such as a detector's anchors or a season."""
        examples = sums[4]
        with np.errstate(all="ignore"):
            left = (sums[2] - np.square(sums[5:]).sum(0) / examples) * examples / (examples - 1)
        is_known = (examples >= _MIN_EXAMPLES) & (sums[0] == examples * self.positions)
        # The squares are summed in float32, so a smaller rest may be their rounding alone.
        return np.where(is_known & (left > 1e-6 * sums[2]), np.minimum(left, variations), variations)

    def variation(self, sums: Array, margin_db: float) -> Variation:
        """Return the centred SQNR of the whole output and of its worst column, from the sums over all feeds.

        `margin_db` is the sampling error of the plain SQNR, which knows that the rows of one feed belong together.
        """
        variations, signals = self.signals(sums)
        noises, freedom = sums[3], max(sums[0].max() - 1, 1)
        with np.errstate(all="ignore"):
            ratios = np.where(noises > 0, noises / signals, 0)
            worst = int(ratios.argmax())
            whole, lowest = (
                -10 * np.log10(x) for x in (noises.sum() and noises.sum() / variations.sum(), ratios[worst])
            )
        half = max(12 / math.sqrt(freedom), margin_db)  # the first is for a mean square of normal errors

        def figure(measured: float, rivals: int, rows: float) -> Interval:
            # In a few rows, the quietest of the rivals may be this much too quiet by chance, once in 100 times.
            allowance = 20 * math.log10(100 * rivals) / rows
            return Interval(
                *(
                    float(measured + x if math.isfinite(measured) else measured)
                    for x in (allowance, -half, allowance + half)
                )
            )

        index = [":"] * (max(self.axes, default=-1) + 1)
        for axis, place in zip(self.axes, np.unravel_index(worst, self.sizes or (1,)), strict=False):
            index[axis] = str(place)
        return Variation(
            figure(whole, 1, freedom * len(ratios)),
            figure(lowest, len(ratios) if self.has_own_units else 1, freedom),
            f"[{', '.join(index)}]" if len(ratios) > 1 else "",
        )


def _typical(variations: Array, is_varying: Array, is_quiet: Array) -> Array:
    """Return for each column the median of all or, if many others have its far smaller unit, the median of those."""
    ordered = np.sort(variations[is_varying])
    typical = np.full(len(variations), np.median(ordered))
    for size in np.flatnonzero(ordered[1:] > _CONTRAST**2 * ordered[:-1])[::-1] + 1:
        if size >= _MIN_FEATURES:
            typical[(variations < ordered[size]) & ~is_quiet] = np.median(ordered[:size])
    return typical


def _table(values: Array, axes: tuple[int, ...]) -> Array:
    """Reshape an output to (rows, columns, positions), where the columns lie along `axes`."""
    start, end = (axes[0], axes[-1] + 1) if axes else (values.ndim, values.ndim)
    shape = [math.prod(part) for part in (values.shape[:start], values.shape[start:end], values.shape[end:])]
    return values.reshape(shape if axes else (1, 1, values.size))


def _column_axes(
    value: Array, shapes: Sequence[tuple[int, ...]], feed: Feed, class_axis: int | None
) -> tuple[tuple[int, ...], bool]:
    """Return the axes that tell quantities apart, as opposed to examples, tokens or pixels, and `has_own_units`."""
    shape, last = value.shape, value.ndim - 1
    first = int(value.ndim > 1 or value.size == batch_size(feed))  # a vector may have no batch axis
    fixed = [
        axis
        for axis in range(first, value.ndim)
        if 0 < shape[axis] <= _MAX_COLUMNS and all(len(s) == len(shape) and s[axis] == shape[axis] for s in shapes)
    ]
    if value.ndim > 3 and class_axis is None:  # the two axes of a picture are more alike than either and its channels
        gaps = np.abs(np.diff(np.log(np.maximum(shape, 1))))
        is_table = shape[last] < min(shape[-2], _MIN_FEATURES)  # such as keypoints, behind an axis of one entry
        is_last = is_table if shape[1] == 1 else 1 not in fixed or gaps[-1] > gaps[1]
        class_axis = last if is_last and last in fixed else 1
    elif token_mask(feed, shape) is not None:
        class_axis = last
    elif value.ndim == 3 and fixed == [1, 2] and value.size:
        if shape[1] * shape[2] <= _MAX_OWN_UNITS and min(shape[1:]) > 1:
            return (1, 2), True
        sizes = [np.sqrt(np.square(value).mean((0, 3 - axis))) for axis in (1, 2)]
        contrasts = [size.max() / max(np.quantile(size, 0.25), 1e-30) for size in sizes]
        if shape[1] < shape[2] and (contrasts[0] > max(_CONTRAST, contrasts[1]) or shape[1] < _MIN_FEATURES):
            return (1,), True
        return (2,), contrasts[1] > _CONTRAST or min(shape[1:]) < 2 * _MIN_FEATURES
    chosen = [axis for axis in fixed if class_axis is None or axis == class_axis % value.ndim]
    return tuple(chosen[-1:]), True
