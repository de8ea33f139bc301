"""Compensated rounding, after GPTQ (Frantar et al., 2022).

Input columns are rounded one at a time, and each makes up for the error of those before it, as far as
the inputs are correlated. It costs nothing at run time.
"""

from typing import NamedTuple

import numpy as np

from qbench.calibration.hessian import HessianStatistics
from qbench.support.cache import Array

_BLOCK = 64
_DAMPING = 0.01
_DAMPING_PER_SHORTAGE = 0.25  # with few rows for each column, the measured correlations are partly noise


class Gptq(NamedTuple):
    """What GPTQ needs to know about a layer's input, for each group."""

    order: Array  # the columns, strongest first
    shares: Array  # [k, j], in that order: how much of column k's error column j takes up
    power: Array  # of each column, in the layer's own order
    mean: Array


def gptq_from(hessian: HessianStatistics, centred: bool) -> Gptq:
    """Factor a layer's damped Hessian for GPTQ, with its columns ordered by power.

    `centred` leaves the mean error to bias correction, and spends the rounding on the rest.
    """
    from scipy.linalg import cholesky

    matrix = hessian.matrix(centred)
    groups, columns, _ = matrix.shape
    power = np.maximum(np.einsum("gii->gi", matrix), 0)
    # A column that calibration never saw move may still move in use.
    power = power + 1e-2 * np.median(power, 1, keepdims=True) + 1e-6 * power.max(1, keepdims=True) + 1e-20
    weakest_first = np.argsort(power, kind="stable")
    deviation = np.sqrt(np.take_along_axis(power, weakest_first, 1))
    if groups == 1:
        matrix = matrix[0].take(weakest_first[0], 0).take(weakest_first[0], 1)[None]
    else:
        matrix = matrix[np.arange(groups)[:, None, None], weakest_first[:, :, None], weakest_first[:, None, :]]
    matrix /= deviation[:, :, None]
    matrix /= deviation[:, None, :]

    damping = _DAMPING + _DAMPING_PER_SHORTAGE * columns / hessian.rows
    while True:
        np.einsum("gii->gi", matrix)[:] = 1 + damping
        try:
            lower = cholesky(matrix[0].T, check_finite=False).T[None] if groups == 1 else np.linalg.cholesky(matrix)
            break
        except np.linalg.LinAlgError:  # float32 fell short
            damping *= 4
    lower *= deviation[:, :, None]
    lower /= np.einsum("gii->gi", lower)[:, None, :].copy()
    # Reversed, the lower factor of the weakest-first matrix is the upper one of the strongest-first.
    return Gptq(weakest_first[:, ::-1], np.ascontiguousarray(lower[:, ::-1, ::-1]), power, hessian.mean)


def round_compensated(
    weight: Array,
    scale: Array,
    zero_point: Array,
    limits: tuple[int, int],
    gptq: Gptq,
    factors: Array | None,
) -> Array:
    """Return the integers, as floats, for a weight shaped (groups, outputs, columns).

    `scale` and `zero_point` are (groups, outputs, 1 or columns). `factors` (groups, columns) is what the
    weight's columns were multiplied by since the input was measured.
    """
    order = gptq.order
    groups = np.arange(len(weight))[:, None]

    def by_column(values: Array) -> Array:
        columns = values.swapaxes(1, 2).astype(np.float32, copy=False)
        if columns.shape[1] == 1:
            return np.broadcast_to(np.ascontiguousarray(columns), (len(weight), weight.shape[2], weight.shape[1]))
        return np.asarray(columns[groups, order])

    errors, steps, points = np.array(by_column(weight), order="C"), by_column(scale), by_column(zero_point)
    if factors is not None:
        gains = by_column(factors[:, None, :])
        errors /= gains
        steps = steps / gains
    integers = np.empty_like(errors)
    for start in range(0, errors.shape[1], _BLOCK):
        end = min(start + _BLOCK, errors.shape[1])
        # Up to `start`, `errors` holds the rounded columns' errors; from there on, still the weights.
        wanted = errors[:, start:end] + gptq.shares[:, :start, start:end].swapaxes(1, 2) @ errors[:, :start]
        inner = np.ascontiguousarray(gptq.shares[:, start:end, start:end].swapaxes(1, 2))
        for offset, column in enumerate(range(start, end)):
            value = wanted[:, offset] + (inner[:, offset, None, :offset] @ errors[:, start:column])[:, 0]
            rounded = np.rint(value / steps[:, column]) + points[:, column]
            np.minimum(np.maximum(rounded, limits[0]), limits[1], out=integers[:, column])
            errors[:, column] -= (integers[:, column] - points[:, column]) * steps[:, column]
    return np.asarray(integers[groups, np.argsort(order)].swapaxes(1, 2))
