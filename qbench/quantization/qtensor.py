"""Quantized tensors, and the quantization parameters of an activation. real = (q − zero point) × scale."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from qbench.support.cache import Array
from qbench.support.errors import QbenchError

# A narrower range is taken for no range at all: its scale would vanish from the scale of a bias.
_MIN_WIDTH = 1e-12


def to_integers(values: Array, scale: ArrayLike, zero_point: ArrayLike, low: int, high: int) -> Array:
    """Round half to even and saturate, as ONNX's QuantizeLinear does. The result is still float."""
    with np.errstate(over="ignore"):
        steps = np.asarray(values / np.asarray(scale, np.float32))
    np.rint(steps, out=steps)
    if np.any(zero_point):
        steps += np.asarray(zero_point, np.float32)
    return np.clip(steps, low, high, out=steps)


def covering(minimum: ArrayLike, maximum: ArrayLike, low: int, high: int, symmetric: bool) -> tuple[Array, Array]:
    """Return the scales and zero points that map ranges, widened to hold zero exactly, onto `low`..`high`."""
    start, end = np.minimum(minimum, 0, dtype=float), np.maximum(maximum, 0, dtype=float)
    end = np.where(end - start < _MIN_WIDTH, 1, end)
    if symmetric:
        middle = (low + high + 1) // 2
        scale = np.maximum(-start, end) / (high - middle)
        return scale.astype(np.float32), np.full(scale.shape, middle)
    scale = (end - start) / (high - low)
    return scale.astype(np.float32), np.rint(low - start / scale).astype(int)


@dataclass(frozen=True, eq=False, init=False)
class QTensor:
    """A quantized tensor with ONNX's arithmetic, in numpy: real = (values − zero_point) × scale.

    Args:
        values: The integers.
        scale: One scale, or one for each index along `axis`.
        zero_point: The integer that stands for zero: one, or one for each index along `axis`.
        axis: The axis along which the parameters differ, or None if the whole tensor shares them.
    """

    values: Array
    scale: Array
    zero_point: Array
    axis: int | None

    def __init__(self, values: ArrayLike, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None):
        values = np.asarray(values)
        limits = _limits(values.dtype)
        scale, zero_point = _checked(values, scale, zero_point, axis, limits)
        vars(self).update(values=values, scale=scale, zero_point=zero_point.astype(values.dtype), axis=axis)

    @classmethod
    def quantize(
        cls,
        x: ArrayLike,
        scale: ArrayLike | None = None,
        zero_point: ArrayLike | None = None,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        symmetric: bool = False,
    ) -> "QTensor":
        """Quantize real numbers, rounding half to even and saturating, as QuantizeLinear does.

        Args:
            x: The real numbers.
            scale: By default, it is chosen to cover the finite values and zero.
            zero_point: By default, it is chosen to cover them too.
            axis: The axis along which the parameters differ, or None if the whole tensor shares them.
            dtype: An 8- or 16-bit integer type. By default that of a numpy `zero_point`, or else uint8.
            symmetric: Centre the chosen range on zero.
        """
        x = np.asarray(x, np.float32)
        if np.isnan(x).any():
            raise QbenchError("Cannot quantize NaN. Replace those values first.")
        if dtype is None:
            given = np.asarray(zero_point).dtype
            dtype = given if given.kind in "iu" and given.itemsize <= 2 else np.uint8
        low, high = _limits(np.dtype(dtype))
        if high > 2**16:
            raise QbenchError(f"QuantizeLinear gives 8 or 16 bits, not {np.dtype(dtype)}. Choose such a dtype.")
        _checked(x, 1 if scale is None else scale, 0 if zero_point is None else zero_point, axis, (low, high))

        others = None if axis is None else tuple(a for a in range(x.ndim) if a != axis % x.ndim)
        start = x.min(others, initial=0, where=np.isfinite(x))
        end = x.max(others, initial=0, where=np.isfinite(x))
        if scale is None and zero_point is None:
            scale, zero_point = covering(start, end, low, high, symmetric)
        elif scale is None:
            below, above = np.asarray(zero_point, float) - low, high - np.asarray(zero_point, float)
            needed = np.maximum(-start / np.where(below, below, np.inf), end / np.where(above, above, np.inf))
            scale = np.where(needed > 0, needed, 1)
        elif zero_point is None:
            fitted = np.clip(np.rint(low - start / np.asarray(scale)), low, high)
            zero_point = (low + high + 1) // 2 if symmetric else fitted
        assert zero_point is not None
        integers = to_integers(x, _along(scale, axis, x.ndim), _along(zero_point, axis, x.ndim), low, high)
        return cls(integers.astype(dtype), scale, zero_point, axis)

    def dequantize(self) -> Array:
        """Return the real numbers that the integers stand for, as float32."""
        scale, zero_point = (_along(part, self.axis, self.values.ndim) for part in (self.scale, self.zero_point))
        return np.asarray((self.values.astype(np.int64) - zero_point).astype(np.float32) * scale)

    def relu(self) -> "QTensor":
        """Return a tensor with the same parameters, whose negative values are zero."""
        floor = _along(self.zero_point, self.axis, self.values.ndim)
        return QTensor(np.maximum(self.values, floor), self.scale, self.zero_point, self.axis)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QTensor):
            return NotImplemented
        pairs = ((getattr(self, name), getattr(other, name)) for name in ("values", "scale", "zero_point"))
        return self.axis == other.axis and all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in pairs)


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    if dtype.kind not in "iu":
        raise QbenchError(f"Quantized values must be integers, not {dtype}. Use QTensor.quantize for floats.")
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _checked(
    values: Array, scale: ArrayLike, zero_point: ArrayLike, axis: int | None, limits: tuple[int, int]
) -> tuple[Array, Array]:
    """Check a scale and a zero point against the values that they are for, and broadcast them along `axis`."""
    scale, zero_point = np.asarray(scale, np.float32), np.asarray(zero_point)
    if axis is not None and not -values.ndim <= axis < values.ndim:
        raise QbenchError(f"A tensor shaped {values.shape} has no axis {axis}.")
    shape: tuple[int, ...] = () if axis is None else (values.shape[axis],)
    for name, part in (("scale", scale), ("zero_point", zero_point)):
        if part.shape not in ((), shape):
            wanted = "one number, unless axis= is given" if axis is None else f"one number or {values.shape[axis]}"
            raise QbenchError(f"{name} is shaped {part.shape}, but must be {wanted}.")
    if not np.all(np.isfinite(scale) & (scale > 0)):
        raise QbenchError(f"scale must be positive and finite, not {scale}.")
    if np.any((zero_point < limits[0]) | (zero_point > limits[1]) | (zero_point != np.rint(zero_point))):
        raise QbenchError(f"zero_point must be a whole number from {limits[0]} to {limits[1]}, not {zero_point}.")
    return np.broadcast_to(scale, shape).copy(), np.broadcast_to(zero_point, shape)


def _along(parameter: ArrayLike, axis: int | None, rank: int) -> Array:
    """Shape a per-axis parameter so that it broadcasts over a tensor of the given rank."""
    parameter = np.asarray(parameter)
    return parameter if axis is None else parameter.reshape(-1, *[1] * (rank - 1 - axis % rank))


class QParams(NamedTuple):
    """The quantization parameters of an activation: one scale, one zero point and the integer type."""

    scale: float
    zero_point: int
    dtype: str

    @staticmethod
    @lru_cache(maxsize=1 << 15)  # every edit asks this of every tensor, and numpy is slow on single numbers
    def covering(minimum: float, maximum: float, dtype: str, symmetric: bool) -> "QParams":
        """Return the parameters that cover a range, widened to hold zero."""
        scale, zero_point = covering(minimum, maximum, *_limits(np.dtype(dtype)), symmetric)
        return QParams(float(scale), int(zero_point), dtype)

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest integer."""
        return _limits(np.dtype(self.dtype))

    @property
    def range(self) -> tuple[float, float]:
        """The real values that the lowest and the highest integer stand for."""
        low, high = self.limits
        return (low - self.zero_point) * self.scale, (high - self.zero_point) * self.scale

    def _steps(self, values: ArrayLike) -> Array:
        return to_integers(np.asarray(values, np.float32), self.scale, self.zero_point, *self.limits)

    def quantize(self, values: ArrayLike) -> Array:
        steps = self._steps(values)
        steps[np.isnan(steps)] = 0
        return steps.astype(self.dtype)

    def dequantize(self, integers: Array) -> Array:
        values = np.asarray(np.subtract(integers, self.zero_point, dtype=np.float32))
        values *= np.float32(self.scale)
        return values

    def rounded(self, values: ArrayLike) -> Array:
        """Return the values after quantizing and dequantizing them."""
        return self.dequantize(self._steps(values))

    @lru_cache(maxsize=1 << 15)  # noqa: B019  (keeping three plain values alive is harmless)
    def implies(self, minimum: float, maximum: float) -> bool:
        """Return whether quantizing clamps to these bounds by itself, so that a Relu or Clip before it can go."""
        return tuple(self.quantize([minimum, maximum])) == self.limits
