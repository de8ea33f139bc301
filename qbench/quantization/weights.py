"""Quantizing one layer's weight and bias."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import ml_dtypes
import numpy as np

from qbench.calibration.affine import Affine
from qbench.calibration.summary import Channels
from qbench.model.graph import Constant
from qbench.quantization.layer import Layer
from qbench.quantization.qtensor import Grid, covering, to_integers
from qbench.support.cache import Array

# Without VNNI, x86 adds each two neighbouring uint8 × int8 products in 16 bits, and saturates. This is
# the largest such sum, less what rounding the two weights can add.
_MAX_PAIR_SUM = 2**15 - 1 - 255
_MAX_BIAS = 2**30  # leaves the other half of the int32 accumulator to the products


class WeightPlan(NamedTuple):
    """All that decides a quantized weight, apart from the float model and its statistics."""

    bits: int
    per_channel: bool
    block_size: int | None = None  # along the summed axis; blocks are unsigned, with zero points
    symmetric: bool = True
    headroom: Literal["none", "pairs", "half"] = "none"  # against 16-bit saturation
    any_input: bool = False  # whether the headroom must hold for more than this layer's input
    input_grid: Grid | None = None
    integer_bias: bool = False
    input_affine: Affine | None = None
    output_affine: Affine | None = None
    corrects_bias: bool = False
    is_table: bool = False  # it has a scale for each of very many rows, so their bytes count


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """The forms that the rewrite asks for are cached, so that an edit neither repacks nor rehashes them."""

    layer: Layer
    plan: WeightPlan
    rows: Array  # (outputs, summed), int8 or, in blocks, uint8
    scale: Array  # (outputs or 1, blocks)
    zero_point: Array
    bias: Array | None  # float32, or int32 on `bias_scale`
    twin: "QuantizedWeight | None" = None  # the same numbers, first quantized for another layer

    @property
    def vector_scale(self) -> Array:
        return self.scale.reshape(-1 if self.plan.per_channel else ())

    @property
    def bias_scale(self) -> Array:
        assert self.plan.input_grid
        return np.asarray(self.vector_scale * np.float32(self.plan.input_grid.scale))

    @cached_property
    def values(self) -> Constant:
        """In the weight's own shape, in its true integer type."""
        if self.twin:
            return (
                self.twin.values
                if self.twin.layer.constant is self.layer.constant
                else self.twin.values.transposed
            )
        values = self.layer.restore(self.rows)
        if self.plan.bits == 4:
            return Constant(self.as_four_bits(values))
        return Constant(np.ascontiguousarray(values))

    @cached_property
    def matrix(self) -> Constant:
        """The 4-bit `rows`."""
        return Constant(self.as_four_bits(self.rows))

    @cached_property
    def short_scale(self) -> Constant:
        """The scales in fp16 if that loses nothing, as `WeightPlan.is_table` tries to arrange."""
        with np.errstate(over="ignore"):
            half = self.scale.astype(np.float16)
        return Constant(half if np.array_equal(half, self.scale) else self.scale)

    def as_four_bits(self, values: Array) -> Array:
        if self.plan.block_size and self.plan.symmetric:  # signed, so that it needs no zero point
            return (values.astype(np.int8) - 8).astype(ml_dtypes.int4)
        return values.astype(ml_dtypes.uint4 if self.plan.block_size else ml_dtypes.int4)

    @cached_property
    def packed(self) -> tuple[Constant, Constant, Constant]:
        """Values, scales and zero points as MatMulNBits takes them, two to a byte."""
        if self.twin:
            return self.twin.packed
        assert self.plan.block_size
        values = _in_blocks(self.rows, self.plan.block_size)
        points = _in_blocks(self.zero_point.astype(np.uint8), 2)
        pack = [np.ascontiguousarray(a[..., 0::2] | a[..., 1::2] << 4) for a in (values, points)]
        return Constant(pack[0]), Constant(self.scale), Constant(pack[1][..., 0])

    def dequantized(self) -> Array:
        """Laid out as the layer's view, with any affine still folded in."""
        return _dequantize(self.rows, self.scale, self.zero_point, self.plan.block_size).reshape(
            self.layer.shape
        )


def _in_blocks(rows: Array, size: int) -> Array:
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % size))) if rows.shape[1] % size else rows
    return padded.reshape(len(rows), -1, size)


def _spread(parameter: Array, columns: int, block_size: int | None) -> Array:
    return parameter.repeat(block_size, axis=1)[:, :columns] if block_size else parameter


def _dequantize(rows: Array, scale: Array, zero_point: Array, block_size: int | None) -> Array:
    values = rows.astype(np.float32)
    if block_size:
        values -= _spread(zero_point.astype(np.float32), rows.shape[1], block_size)
    values *= _spread(scale, rows.shape[1], block_size)
    return values


def folded(layer: Layer, plan: WeightPlan) -> tuple[Array, Array | None]:
    """The float weight and bias that make up for the affines on the layer's input and output."""
    weight = layer.view()
    bias = None if layer.bias is None else layer.bias.array.astype(float)
    if affine := plan.input_affine:
        if affine.offsets is not None:
            bias = (0 if bias is None else bias) + _response(weight, layer.by_input(affine.offsets))
        weight = weight * layer.by_input(affine.factors)
    if affine := plan.output_affine:
        weight = weight / layer.by_output(affine.factors)
        if affine.offsets is not None:
            bias = (0 if bias is None else bias) - affine.offsets
        bias = None if bias is None else bias / affine.factors
    return weight, bias


def _response(weight: Array, inputs: Array) -> Array:
    """Each output channel's sum for one input patch."""
    patch = np.broadcast_to(inputs, (weight.shape[0], 1, *weight.shape[2:])).astype(np.float32)
    return np.asarray(np.einsum("gois,gis->go", weight, patch[:, 0]).reshape(-1), float)


def _pair_floor(layer: Layer, weight: Array, peaks: Array | float) -> Array:
    """The smallest scales at which no two neighbouring products saturate, given each input's peak integer."""
    products = weight * (layer.by_input(peaks) if isinstance(peaks, np.ndarray) else np.float32(peaks))
    # Kernels walk the channels of one position, then those of the next.
    products = products.swapaxes(2, 3).reshape(weight.shape[0] * weight.shape[1], -1)
    first, second = products[:, 0:-1:2], products[:, 1::2]
    sums = first + second  # products of opposite signs cannot saturate, and one alone is within the limit
    return np.asarray(np.maximum(sums.max(1, initial=0), -sums.min(1, initial=0)) / _MAX_PAIR_SUM)


def _input_peaks(plan: WeightPlan, channels: Channels | None) -> Array | float:
    if plan.any_input or plan.input_grid is None or channels is None:
        return 255.0
    # A quarter above the calibrated peak, for samples that calibration did not see.
    peaks = plan.input_grid.quantize(np.maximum(channels.maximum, 0) * 1.25).astype(np.float32)
    return peaks - plan.input_grid.limits[0]


def _parameters(
    layer: Layer, plan: WeightPlan, weight: Array, bias: Array | None, channels: Channels | None
) -> tuple[Array, Array, tuple[int, int]]:
    """Return the scales, the zero points and the limits of the integers."""
    rows = weight.reshape(weight.shape[0] * weight.shape[1], -1)
    if plan.block_size:
        blocks = _in_blocks(rows, plan.block_size)
        return *covering(blocks.min(2), blocks.max(2), 0, 2**plan.bits - 1, plan.symmetric), (
            0,
            2**plan.bits - 1,
        )

    limit = 2 ** (plan.bits - 1 - (plan.headroom == "half")) - 1
    scale = np.maximum(rows.max(1), -rows.min(1)) / limit
    if plan.headroom == "pairs":
        scale = np.maximum(scale, _pair_floor(layer, weight, _input_peaks(plan, channels)))
    if not plan.per_channel:
        scale = scale.max(keepdims=True)
    smallest = np.float32(1e-30)
    if plan.integer_bias and plan.input_grid:
        # A channel with tiny weights and a real bias would overflow int32, or its bias scale underflow.
        needed = (0 if bias is None else np.abs(bias)) / _MAX_BIAS + np.zeros(1) + smallest
        smallest = (needed if plan.per_channel else needed.max()) / plan.input_grid.scale
    scale = np.maximum(scale, smallest).astype(np.float32)[:, None]
    if plan.is_table and 2**-14 < np.median(scale) <= scale.max() < 2**15:
        scale = np.nextafter(scale.astype(np.float16), np.float16(np.inf)).astype(np.float32)
    return scale, np.zeros(scale.shape, int), (-limit, limit)


def quantize_weight(
    layer: Layer, plan: WeightPlan, channels: Channels | None, twin: QuantizedWeight | None = None
) -> QuantizedWeight:
    """`channels` describes the layer's input. With `twin`, its numbers are reused if the bias allows it."""
    weight, bias = folded(layer, plan)
    if channels and plan.input_affine:
        channels = plan.input_affine.of_channels(channels)
    if twin and plan.integer_bias and plan.input_grid and bias is not None:
        fits = np.all(np.abs(bias) <= _MAX_BIAS * twin.scale[:, 0].astype(float) * plan.input_grid.scale)
        twin = twin if fits else None

    if twin:
        rows, scale, zero_point = twin.rows, twin.scale, twin.zero_point
    else:
        scale, zero_point, limits = _parameters(layer, plan, weight, bias, channels)
        matrix = weight.reshape(weight.shape[0] * weight.shape[1], -1)
        spread = (_spread(part, matrix.shape[1], plan.block_size) for part in (scale, zero_point))
        rows = to_integers(matrix, *spread, *limits).astype(np.uint8 if plan.block_size else np.int8)

    if plan.corrects_bias and channels:
        error = _dequantize(rows, scale, zero_point, plan.block_size).reshape(layer.shape)
        error -= weight
        bias = (0 if bias is None else bias) - _response(error, layer.by_input(channels.mean))
    if bias is not None and plan.integer_bias:
        assert plan.input_grid
        step = scale[:, 0] * np.float32(plan.input_grid.scale)
        bias = np.rint(bias / step).clip(-(2**31), 2**31 - 1).astype(np.int32)
    elif bias is not None:
        bias = bias.astype(np.float32)
    return QuantizedWeight(layer, plan, rows, scale, zero_point, bias, twin)
