"""Quantizing one layer's weight and bias."""

from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

from qbench.calibration.summary import Channels
from qbench.graph.graph import Constant
from qbench.quantization.algorithms.gptq import Gptq, round_compensated
from qbench.quantization.layer import Layer
from qbench.quantization.qtensor import to_integers
from qbench.quantization.scales import MAX_BIAS, WeightPlan, choose_scales, in_blocks
from qbench.support.cache import Array


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """A layer's integer weight, with its scales, zero points and bias.

    The constants that emitters ask for are cached, so that an edit neither repacks nor rehashes them.
    """

    layer: Layer
    plan: WeightPlan
    rows: Array  # (outputs, summed), in the plan's dtype
    scale: Array  # (outputs or 1, blocks)
    zero_point: Array
    bias: Array | None  # float32, or int32 on `bias_scale`
    twin: "QuantizedWeight | None" = None  # the same numbers, first quantized for another layer

    @property
    def vector_scale(self) -> Array:
        """The scales of a weight that is not in blocks: a vector if it is per channel, and otherwise a scalar."""
        return self.scale.reshape(-1 if self.plan.per_channel else ())

    @property
    def bias_scale(self) -> Array:
        assert self.plan.input_qparams
        return np.asarray(self.vector_scale * np.float32(self.plan.input_qparams.scale))

    @cached_property
    def parameters(self) -> tuple[Constant, Constant]:
        """The scale and the zero point of a weight that is not in blocks."""
        zero_point = self.zero_point.reshape(self.vector_scale.shape).astype(self.values.array.dtype)
        return Constant(self.vector_scale), Constant(zero_point)

    @cached_property
    def integer_bias(self) -> tuple[Constant, Constant]:
        """The int32 bias and its scale."""
        assert self.bias is not None
        return Constant(self.bias), Constant(self.bias_scale)

    @cached_property
    def values(self) -> Constant:
        """The integers in the weight's own shape, and in the type that the file stores."""
        if self.twin:
            return self.twin.values if self.twin.layer.constant is self.layer.constant else self.twin.values.transposed
        values = self.layer.restore(self.rows)
        if self.plan.bits == 4:
            return Constant(self.as_four_bits(values))
        return Constant(np.ascontiguousarray(values))

    def prepare(self) -> None:
        """Pack and hash the integers now, so that the thread that quantized them does that work too."""
        is_packed = self.plan.block_size and self.layer.is_matrix
        _ = (self.packed[0] if is_packed else self.values).key

    @cached_property
    def matrix(self) -> Constant:
        """The integers as a 4-bit matrix with a row for each output."""
        return Constant(self.as_four_bits(self.rows))

    @cached_property
    def short_scale(self) -> Constant:
        """The scales in fp16 if that loses nothing, as `WeightPlan.is_table` tries to arrange."""
        with np.errstate(over="ignore"):
            half = self.scale.astype(np.float16)
        return Constant(half if np.array_equal(half, self.scale) else self.scale)

    def as_four_bits(self, values: Array) -> Array:
        """Convert integers or zero points to int4, or to uint4 for asymmetric blocks."""
        if self.plan.block_size and self.plan.symmetric:  # signed, so that it needs no zero point
            return (values.astype(np.int8) - 8).astype(ml_dtypes.int4)
        return values.astype(ml_dtypes.uint4 if self.plan.block_size else ml_dtypes.int4)

    @cached_property
    def packed(self) -> tuple[Constant, Constant, Constant]:
        """Values, scales and zero points as MatMulNBits takes them, two to a byte."""
        if self.twin:
            return self.twin.packed
        assert self.plan.block_size
        values = in_blocks(self.rows, self.plan.block_size)
        points = in_blocks(self.zero_point.astype(np.uint8), 2)
        pack = [np.ascontiguousarray(a[..., 0::2] | a[..., 1::2] << 4) for a in (values, points)]
        return Constant(pack[0]), Constant(self.scale), Constant(pack[1][..., 0])

    def dequantized(self) -> Array:
        """Return the rounded weight as float, laid out as the layer's view, with any affine still folded in."""
        return _dequantize(self.rows, self.scale, self.zero_point, self.plan.block_size).reshape(self.layer.shape)


def _spread(parameter: Array, columns: int, block_size: int | None) -> Array:
    """Repeat each block's scale or zero point for every column of that block."""
    return parameter.repeat(block_size, axis=1)[:, :columns] if block_size else parameter


def _dequantize(rows: Array, scale: Array, zero_point: Array, block_size: int | None) -> Array:
    values = rows.astype(np.float32)
    if block_size or zero_point.any():
        values -= _spread(zero_point.astype(np.float32), rows.shape[1], block_size)
    values *= _spread(scale, rows.shape[1], block_size)
    return values


def folded(layer: Layer, plan: WeightPlan) -> tuple[Array, Array | None]:
    """Return a layer's float weight and bias, with the affines on its input and output folded in."""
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
    """Return each output channel's sum for one input patch."""
    patch = np.broadcast_to(inputs, (weight.shape[0], 1, *weight.shape[2:])).astype(np.float32)
    return np.asarray(np.einsum("gois,gis->go", weight, patch[:, 0]).reshape(-1), float)


def quantize_weight(
    layer: Layer,
    plan: WeightPlan,
    channels: Channels | None,
    gptq: Gptq | None,
    twin: QuantizedWeight | None,
) -> QuantizedWeight:
    """Quantize a layer's weight and bias, and correct the bias for the mean error if the plan says so.

    `channels` and `gptq` describe the layer's input. A `twin`'s integers are reused if the bias fits their scales.
    """
    weight, bias = folded(layer, plan)
    affine = plan.input_affine
    if channels and affine:
        channels = affine.of_channels(channels)
    if twin and plan.integer_bias and plan.input_qparams and bias is not None:
        fits = np.all(np.abs(bias) <= MAX_BIAS * twin.scale[:, 0].astype(float) * plan.input_qparams.scale)
        twin = twin if fits else None
    if twin:
        rows, scale, zero_point = twin.rows, twin.scale, twin.zero_point
    else:
        rows, scale, zero_point = _round(layer, plan, weight, bias, channels, gptq)

    if plan.corrects_bias and channels:
        error = _dequantize(rows, scale, zero_point, plan.block_size).reshape(layer.shape)
        error -= weight
        mean = layer.by_input(channels.mean)
        if gptq:  # which knows the share of padding at each position too
            mean = gptq.mean.reshape(len(weight), 1, *weight.shape[2:])
            if affine:
                offsets = 0 if affine.offsets is None else layer.by_input(affine.offsets)
                mean = (mean - offsets) / layer.by_input(affine.factors)
        bias = (0 if bias is None else bias) - _response(error, mean)
    if bias is not None and plan.integer_bias:
        assert plan.input_qparams
        step = scale[:, 0] * np.float32(plan.input_qparams.scale)
        bias = np.rint(bias / step).clip(-(2**31), 2**31 - 1).astype(np.int32)
    elif bias is not None:
        bias = bias.astype(np.float32)
    return QuantizedWeight(layer, plan, rows, scale, zero_point, bias, twin)


def _round(
    layer: Layer,
    plan: WeightPlan,
    weight: Array,
    bias: Array | None,
    channels: Channels | None,
    gptq: Gptq | None,
) -> tuple[Array, Array, Array]:
    """Choose a weight's scales, and round it to nearest or with GPTQ. Return integers, scales and zero points."""
    groups, outputs = weight.shape[:2]
    factors = plan.input_affine.factors.repeat(weight.shape[3]).reshape(groups, -1) if plan.input_affine else None
    power = gptq.power / (1 if factors is None else factors**2) if gptq else None
    scale, zero_point = choose_scales(layer, plan, weight, bias, channels, power)
    matrix: Array = weight.reshape(groups * outputs, -1)
    steps, points = (_spread(part, matrix.shape[1], plan.block_size) for part in (scale, zero_point.astype(np.float32)))
    if gptq:
        grouped = (
            np.broadcast_to(a, (len(matrix), a.shape[1])).reshape(groups, outputs, -1) for a in (matrix, steps, points)
        )
        matrix, steps, points = grouped
        integers = round_compensated(matrix, steps, points, plan.limits, gptq, factors)
    else:
        integers = to_integers(matrix, steps, points, *plan.limits)
    return integers.astype(plan.dtype).reshape(groups * outputs, -1), scale, zero_point
