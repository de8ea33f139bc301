"""Figures of the distributions that logits stand for. Classes lie along the last axis."""

from typing import NamedTuple

import numpy as np

from qbench.support.cache import Array

_MIN_COMPILED_SIZE = 100_000  # below this, numpy is done before a compiled loop has loaded
_MIN_COMPILED_CLASSES = 256


class Divergence(NamedTuple):
    """The KL divergence and both models' best classes, each with an entry for each position."""

    kl: Array
    before: Array  # the best class
    after: Array
    power: Array | None = None  # the sums of squares of the logits and of their error, where they came free


def _rows(logits: Array) -> Array | None:
    """Return logits as contiguous rows for the compiled loops, or None if they are too small to gain from those."""
    if logits.size < _MIN_COMPILED_SIZE or logits.shape[-1] < _MIN_COMPILED_CLASSES:
        return None
    rows = np.ascontiguousarray(logits).reshape(-1, logits.shape[-1])
    rows.flags.writeable = False  # numba would compile a second version for writable arrays
    return rows


def log_totals(logits: Array) -> Array:
    """Return the log-sum-exp over the classes, which is the log of the softmax's denominator."""
    if (rows := _rows(logits)) is not None:
        from qbench.metrics.tasks.loops import total_rows  # numba is slow to import

        total_rows(rows, results := np.empty((len(rows), 2)))
        if np.isfinite(results).all():
            return results[:, 0].reshape(logits.shape[:-1])
    with np.errstate(all="ignore"):
        peaks = logits.max(-1)
        return np.asarray(peaks + np.log(np.exp(logits - peaks[..., None]).sum(-1), dtype=float))


def diverge(before: Array, after: Array) -> Divergence:
    """Return KL(before ‖ after) in nats and the best classes, for two float32 arrays of logits of one shape."""
    if (rows := _rows(before)) is not None:
        from qbench.metrics.tasks.loops import compare_rows

        compare_rows(rows, _rows(after), results := np.empty((len(rows), 5)))
        if np.isfinite(results).all():
            results = results.reshape(*before.shape[:-1], 5)
            kl = np.where(results[..., 4] > 0, results[..., 0], 0)  # rounding must not spoil an exact result
            return Divergence(kl, results[..., 1].astype(int), results[..., 2].astype(int), results[..., 3:])
    with np.errstate(all="ignore"):
        p, q = (logits - logits.max(-1, keepdims=True) for logits in (before, after))
        weights = np.exp(p)
        totals = weights.sum(-1)
        gaps = np.where(weights > 0, weights * (p - q), 0).sum(-1)  # a masked class is -inf on both sides
        kl = gaps / totals + np.log(np.exp(q).sum(-1) / totals)
    if not np.isfinite(kl).all():  # what the float model itself leaves undefined is no fault of the quantized one
        kl = np.where(np.isnan(totals), 0, np.nan_to_num(kl, nan=np.inf, posinf=np.inf))
    return Divergence(kl, before.argmax(-1), after.argmax(-1))
