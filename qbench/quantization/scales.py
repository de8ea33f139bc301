"""Choosing a weight's scales: to cover it, to keep the kernel from overflowing, and to fit its bias."""

from typing import Literal, NamedTuple

import numpy as np

from qbench.calibration.affine import Affine
from qbench.calibration.summary import Channels
from qbench.quantization.file_quantizers import ConstantParameters
from qbench.quantization.layer import Layer
from qbench.quantization.qtensor import QParams, covering, to_integers
from qbench.support.cache import Array

# Without VNNI, x86 adds each two neighbouring uint8 × int8 products in 16 bits, and saturates. This is
# the largest such sum, less what rounding the two weights can add.
_MAX_PAIR_SUM = 2**15 - 1 - 255
_PEAK_MARGIN = 1.25  # over an input's calibrated peak, for samples that calibration did not see
MAX_BIAS = 2**30  # leaves the other half of the int32 accumulator to the products
_MIN_SCALE = 1e-30


class WeightPlan(NamedTuple):
    """All that decides a quantized weight, apart from the float model and its statistics."""

    bits: int
    per_channel: bool
    block_size: int | None = None  # along the summed axis; blocks are unsigned, with zero points
    symmetric: bool = True
    headroom: Literal["none", "pairs", "half"] = "none"  # against 16-bit saturation
    any_input: bool = False  # whether the headroom must hold for more than this layer's input
    is_shared: bool = False  # with other layers, which take their integers from this one
    input_qparams: QParams | None = None
    integer_bias: bool = False
    input_affine: Affine | None = None
    output_affine: Affine | None = None
    corrects_bias: bool = False
    is_compensated: bool = False
    minimizes_error: bool = False  # by clipping the largest weights
    is_table: bool = False  # it has a scale for each of very many rows, so their bytes count
    fixed: ConstantParameters | None = None  # the scales and zero points that a QDQ file gave it

    @property
    def dtype(self) -> np.dtype[np.integer]:
        """The type that holds one of its integers before any packing."""
        return self.fixed.zero_point.dtype if self.fixed else np.dtype(np.uint8 if self.block_size else np.int8)

    @property
    def limits(self) -> tuple[int, int]:
        if self.fixed:
            return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        if self.block_size:
            return 0, 2**self.bits - 1
        limit = 2 ** (self.bits - 1 - (self.headroom == "half")) - 1
        return -limit, limit


def in_blocks(rows: Array, size: int) -> Array:
    """Split each row into blocks of `size` values, and pad the last block with zeros."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % size))) if rows.shape[1] % size else rows
    return padded.reshape(len(rows), -1, size)


def _pair_floor(layer: Layer, weight: Array, plan: WeightPlan, channels: Channels | None) -> Array:
    """Return the smallest scales at which no sum of two neighbouring products saturates 16 bits."""
    peak = 255
    if plan.input_qparams and channels and not plan.any_input:
        peaks = plan.input_qparams.quantize(np.maximum(channels.maximum, 0) * _PEAK_MARGIN).astype(np.float32)
        weight, peak = weight * layer.by_input(peaks - plan.input_qparams.limits[0]), 1
    # Kernels walk the channels of one position, then those of the next.
    products = weight.swapaxes(2, 3).reshape(weight.shape[0] * weight.shape[1], -1)
    sums = products[:, 0:-1:2] + products[:, 1::2]  # with opposite signs, each alone is within the limit
    return np.asarray(np.maximum(sums.max(1, initial=0), -sums.min(1, initial=0)) * (peak / _MAX_PAIR_SUM))


def _least_error(
    blocks: Array, options: list[tuple[Array, Array]], plan: WeightPlan, power: Array | None
) -> tuple[Array, Array]:
    """Return, for each block, the scale and zero point with the least squared error, weighted by input power."""
    errors = []
    for scale, zero_point in options:
        steps, points = scale[..., None], zero_point[..., None].astype(np.float32)
        error = to_integers(blocks, steps, points, *plan.limits)
        error -= points
        error *= steps
        error -= blocks
        error *= error
        if power is not None:
            error = error.reshape(len(power), -1, *error.shape[1:]) * in_blocks(power, blocks.shape[2])[:, None]
        errors.append(error.sum(-1).reshape(len(blocks), -1))
    total = np.array(errors) if plan.per_channel or plan.block_size else np.sum(errors, axis=1, keepdims=True)
    best = total.argmin(0)[None]
    scales, points = (np.take_along_axis(np.array(part), best, 0)[0] for part in zip(*options, strict=True))
    return scales, points


def choose_scales(
    layer: Layer,
    plan: WeightPlan,
    weight: Array,
    bias: Array | None,
    channels: Channels | None,
    power: Array | None,
) -> tuple[Array, Array]:
    """Return a weight's scales and zero points, shaped (outputs or 1, blocks).

    `power` is the mean square of each input column, for each group.
    """
    if plan.fixed:
        return plan.fixed.scale.reshape(-1, 1), plan.fixed.zero_point.reshape(-1, 1)
    rows = weight.reshape(weight.shape[0] * weight.shape[1], -1)
    shrinks = np.linspace(1, 0.55 if plan.bits == 4 and not plan.block_size else 0.8, 6 if plan.minimizes_error else 1)
    if plan.block_size:
        blocks = in_blocks(rows, plan.block_size)
        low, high = blocks.min(2), blocks.max(2)
        options = [covering(low * shrink, high * shrink, *plan.limits, plan.symmetric) for shrink in shrinks]
        return _least_error(blocks, options, plan, power) if plan.minimizes_error else options[0]

    floor = np.full(len(rows), _MIN_SCALE)
    if plan.input_qparams:
        # A channel with tiny weights and a real bias would overflow int32, or its bias scale underflow.
        peaks = np.zeros(1) if bias is None else np.abs(bias)
        floor = (floor + (peaks if plan.per_channel else peaks.max()) / MAX_BIAS) / plan.input_qparams.scale
    if plan.headroom == "pairs":
        floor = np.maximum(floor, _pair_floor(layer, weight, plan, channels))
    covers = np.maximum(rows.max(1), -rows.min(1)) / plan.limits[1]
    scales = [np.maximum(covers * shrink, floor).astype(np.float32)[:, None] for shrink in shrinks]
    scales = scales if plan.per_channel else [scale.max(keepdims=True) for scale in scales]
    options = [(scale, np.zeros(scale.shape, int)) for scale in scales]
    scale, zero_point = _least_error(rows[:, None], options, plan, power) if plan.minimizes_error else options[0]
    if plan.is_table and 2**-14 < np.median(scale) <= scale.max() < 2**15:
        scale = np.nextafter(scale.astype(np.float16), np.float16(np.inf)).astype(np.float32)
    return scale, zero_point
