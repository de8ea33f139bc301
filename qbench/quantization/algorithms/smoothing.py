"""How far to equalize a group of tensors: weighing finer activations against coarser weights."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qbench.calibration.affine import Affine
from qbench.calibration.statistics import Statistics
from qbench.quantization.layer import Layer
from qbench.quantization.operators import Bounds
from qbench.support.cache import Array
from qbench.support.progress import Job

_MAX_ROWS = 256  # of a weight, which are enough to estimate its error from
_COMPENSATED_SHARE = 0.3  # about what compensated rounding leaves of a weight's error
_WORTH_AN_OPERATOR = 0.7  # an extra Mul or Add must cut the estimated error to this share
_STRENGTHS = (0.25, 0.5, 0.75, 1)
_MARGIN = 0.01  # of the typical channel's size, added to each so that a dead one gets a usable factor


class Neighbour(NamedTuple):
    """A layer that reads or writes an equalized tensor, and how its weight is quantized."""

    layer: Layer
    bits: int
    per_channel: bool
    is_compensated: bool


class Member(NamedTuple):
    """One tensor of a group that is equalized together, with the layers around it."""

    tensor: str
    useful: Bounds  # and within `by_hand`
    by_hand: Bounds | None
    readers: tuple[Neighbour, ...]
    writer: Neighbour | None


class Problem(NamedTuple):
    """A group of tensors that must share their per-channel factors, and the limits on those factors."""

    members: tuple[Member, ...]
    strength: float | None  # None to choose it
    symmetric: bool
    is_free: bool  # whether the scales fold into weights on both sides
    may_shift: bool
    is_capped: bool  # by a Clip, whose top no channel's range may pass


class _Weights:
    """The statistics of a reading layer's weight from which its rounding error is estimated."""

    def __init__(self, reader: Neighbour) -> None:
        view = reader.layer.view()
        sample = view[:, :: -(-view.shape[1] // _MAX_ROWS)]
        self.reader, self.positions = reader, view.shape[3]
        self.peaks = np.abs(sample).max(3)  # groups, outputs, input channels
        self.energy = np.einsum("gois,gois->gi", sample, sample).reshape(-1).astype(float)

    def output_noise_power(self, factors: Array, variance: Array) -> float:
        """Estimate the noise power that rounding these weights adds to the layer's output."""
        reader, groups = self.reader, len(self.peaks)
        steps = (self.peaks * factors.reshape(groups, 1, -1).astype(np.float32)).max(2) / (2 ** (reader.bits - 1) - 1)
        steps = steps if reader.per_channel else np.full(steps.shape, steps.max())
        power = (variance / factors**2).reshape(groups, -1).sum(1) * self.positions
        return float(
            (steps.astype(float) ** 2).sum(1) @ power / 12 * (_COMPENSATED_SHARE if reader.is_compensated else 1)
        )


class _Tensor:
    """The per-channel statistics of one tensor, and of the weights around it."""

    def __init__(self, member: Member, statistics: Statistics, job: Job) -> None:
        summary = statistics.summary(member.tensor, job)
        assert summary.channels
        self.name = member.tensor
        self.trailing = len(summary.shape) - 2 if summary.channels.axis == 1 else 0
        spread = statistics.channel_histograms(member.tensor, job)
        values, counts = spread.points()
        values = values.clip(*member.useful).astype(float)
        self.low, self.high = np.clip(spread.extremes(), *member.useful).astype(float)
        mean = (values * counts).sum(1) / counts.sum(1)
        self.variance = ((values - mean[:, None]) ** 2 * counts).sum(1) / counts.sum(1) + 1e-30
        # A channel's range is its factor times the range set by hand, which must clip no value that lies inside it.
        ends = zip((self.low, self.high), member.by_hand or (0, 0), strict=True)
        self.least_factors = np.max([values / end if end else 0 * values for values, end in ends], axis=0)
        self.energy = spread.gains**2
        self.weights = [_Weights(reader) for reader in member.readers]
        self.writer_peaks = None
        if member.writer and not member.writer.per_channel:
            self.writer_peaks = np.abs(member.writer.layer.view()).max((2, 3)).reshape(-1).astype(float) + 1e-30

    def error(self, factors: Array, offsets: Array | None, symmetric: bool) -> float:
        """Estimate the noise that quantizing this tensor and the weights around it adds, relative to the signal."""
        shift = 0 if offsets is None else offsets
        low, high = (
            min(((self.low - shift) / factors).min(), 0),
            max(((self.high - shift) / factors).max(), 0),
        )
        noise = ((2 * max(-low, high) if symmetric else high - low) / 255 * factors) ** 2 / 12
        if self.writer_peaks is not None:  # one scale for all of the writer's channels
            noise = (
                noise + self.variance * ((self.writer_peaks / factors).max() * factors / self.writer_peaks / 127) ** 2
            )
        if not self.weights:
            return float(noise @ self.energy / (self.variance @ self.energy))
        return float(
            sum(
                (noise @ w.energy + w.output_noise_power(factors, self.variance)) / (self.variance @ w.energy + 1e-30)
                for w in self.weights
            )
        )


def _with_margin(sizes: Array) -> Array:
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1
    return np.asarray(sizes + _MARGIN * typical)


def _scalings(problem: Problem, tensors: list[_Tensor], spans: list[Array]) -> Iterator[Array]:
    """Yield candidate factors, given how wide each tensor's channels are."""
    widths = np.max([span / span.max() for span in map(_with_margin, spans)], axis=0)
    columns = [
        w.peaks.max(1).reshape(-1) for tensor in tensors for w in tensor.weights if not w.reader.layer.is_depthwise
    ]
    reach = np.max([c / c.max() for c in map(_with_margin, columns)], axis=0) if columns else np.ones(len(widths))
    if problem.strength is not None:
        yield widths**problem.strength / reach ** (1 - problem.strength)
        return
    yield from (widths**strength for strength in _STRENGTHS)
    if columns:
        yield from (widths**strength / reach ** (1 - strength) for strength in (0.35, 0.5, 0.65, 0.8))
    for tensor in tensors:
        if tensor.writer_peaks is not None:  # cross-layer equalization: equal weight ranges on both sides
            yield np.sqrt(_with_margin(tensor.writer_peaks) / reach)


def solve(problem: Problem, statistics: Statistics, job: Job) -> dict[str, Affine]:
    """Return the affines with the least estimated noise for a group, or none if equalizing would not pay."""
    tensors = [_Tensor(member, statistics, job) for member in problem.members]

    def best(spans: list[Array], offsets: Array | None = None) -> tuple[float, Array, Array | None]:
        results = []
        for factors in _scalings(problem, tensors, spans):
            factors = factors / factors.max()
            for tensor in tensors if problem.is_capped else ():
                factors = np.maximum(factors, tensor.high / max(tensor.high.max(), 1e-30))
            for tensor in tensors if offsets is None else ():
                factors = np.maximum(factors, tensor.least_factors)
            results.append((sum(t.error(factors, offsets, problem.symmetric) for t in tensors), factors, offsets))
        return min(results, key=lambda result: result[0])

    # All channels share one zero point, so a tensor that leans to one side does best keeping that lean.
    leans = [np.clip(np.median(t.high) / max(-np.median(t.low), 1e-30), 1 / 16, 16) for t in tensors]
    does_lean = any(t.low.min() < 0 and not 0.7 < lean < 1.4 for t, lean in zip(tensors, leans, strict=True))
    options = [
        best([np.maximum(-t.low * lean**power, t.high) for t, lean in zip(tensors, leans, strict=True)])
        for power in ((0, 0.5, 1) if does_lean else (0,))
    ]
    error, factors, offsets = min(options, key=lambda option: option[0])
    if problem.may_shift:
        (tensor,) = tensors
        shifted = best([tensor.high - tensor.low], (tensor.high + tensor.low) / 2)
        if shifted[0] < error * _WORTH_AN_OPERATOR:
            error, factors, offsets = shifted

    untouched = sum(t.error(np.ones(len(factors)), None, problem.symmetric) for t in tensors)
    if problem.strength is None and not error < untouched * (1 if problem.is_free else _WORTH_AN_OPERATOR):
        return {}
    shifts = None if offsets is None else offsets.astype(np.float32)
    return {tensor.name: Affine(tensor.trailing, factors.astype(np.float32), shifts) for tensor in tensors}
