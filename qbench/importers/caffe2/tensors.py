"""The quantized tensors of a legacy file, and the QDQ nodes that stand for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from qbench.importers.caffe2.builder import Builder, ShapeError
from qbench.importers.caffe2.legacy import LegacyParams

Axes = tuple[int, ...]  # a permutation, or () for the one that changes nothing


@dataclass(frozen=True)
class Quantized:
    """The integer tensor `name`, transposed by `axes`.

    The file wraps each convolution and pool in transposes to NHWC and back. They are only noted in
    `axes`, where they cancel; one is written only if it is still there when the layout matters.
    """

    name: str
    qparams: LegacyParams
    axes: Axes = ()

    def transposed(self, axes: Sequence[int]) -> "Quantized":
        combined = tuple(self.axes[axis] for axis in axes) if self.axes else tuple(axes)
        return replace(self, axes=() if list(combined) == sorted(combined) else combined)


class QuantizedBuilder(Builder):
    """A builder that also adds Q and DQ nodes. It ignores pending transposes unless a method says otherwise."""

    def __init__(self, source: onnx.GraphProto, opset: int) -> None:
        super().__init__(source, opset)
        self._dequantized: dict[tuple[str, LegacyParams], str] = {}
        self._written: dict[Quantized, Quantized] = {}
        self._after_dequantize: set[str] = set()

    def append(self, node: onnx.NodeProto) -> None:
        super().append(node)
        if node.op_type == "DequantizeLinear" or not self._after_dequantize.isdisjoint(node.input):
            self._after_dequantize.update(filter(None, node.output))

    def is_int32(self, x: Quantized) -> bool:
        return bool(self.types[x.name].tensor_type.elem_type == onnx.TensorProto.INT32)

    def _parameters(self, qparams: LegacyParams, dtype: type[np.integer[Any]] = np.uint8) -> list[str]:
        scale, zero_point = np.float32(qparams.scale), dtype(qparams.zero_point)
        return [self.constant("scale", scale), self.constant("zero_point", zero_point)]

    def quantize(self, name: str, qparams: LegacyParams, axes: Axes = ()) -> Quantized:
        """Quantize the result of an operator that is meant to run on integers."""
        return Quantized(self.make("QuantizeLinear", [name, *self._parameters(qparams)]), qparams, axes)

    def quantize_float(self, name: str, qparams: LegacyParams, axes: Axes = ()) -> Quantized:
        """Quantize a tensor whose producers must keep running in float."""
        if name in self._after_dequantize:
            # ONNX Runtime 1.32 merges two Q/DQ pairs in a row into one with a new range, and quantizes
            # the weights of a float layer between DQ and Q. It does not see through a Sum of one term.
            name = self.make("Sum", [name])
        return self.quantize(name, qparams, axes)

    def dequantize(self, x: Quantized, output: str = "") -> str:
        """Add a DequantizeLinear and return its output. Unless `output` is named, one is shared."""
        if output or (x.name, x.qparams) not in self._dequantized:
            parameters = self._parameters(x.qparams, np.int32 if self.is_int32(x) else np.uint8)
            real = self.make("DequantizeLinear", [x.name, *parameters], output)
            if output:
                return real
            self._dequantized[x.name, x.qparams] = real
        return self._dequantized[x.name, x.qparams]

    def requantize(self, x: Quantized, qparams: LegacyParams) -> Quantized:
        """Convert a tensor to other quantization parameters, if they differ from its own."""
        return x if x.qparams == qparams else self.quantize_float(self.dequantize(x), qparams, x.axes)

    def apply(
        self, op: str, inputs: Sequence[Quantized | str], qparams: LegacyParams, axes: Axes = (), **attributes: Any
    ) -> Quantized:
        """Write DequantizeLinear, `op` and QuantizeLinear, which a runtime fuses into an integer kernel."""
        names = [self.dequantize(x) if isinstance(x, Quantized) else x for x in inputs]
        return self.quantize(self.make(op, names, **attributes), qparams, axes)

    def arranged(self, x: Quantized) -> Quantized:
        """Apply a tensor's pending transpose, so that it is stored in the layout that the file expects."""
        if x.axes and x not in self._written:
            self._written[x] = self.apply("Transpose", [x], x.qparams, perm=x.axes)
        return self._written.get(x, x)

    def aligned(self, tensors: Sequence[Quantized]) -> list[Quantized]:
        """Apply the tensors' pending transposes unless all are equal, so that they can be combined."""
        is_aligned = len({x.axes for x in tensors}) == 1
        return [x if is_aligned else self.arranged(x) for x in tensors]

    def require_rank(self, x: Quantized, rank: int) -> None:
        shape = x.axes or self.shape(x.name)
        if shape is not None and len(shape) != rank:
            raise ShapeError(f"its input has {len(shape)} axes, not {rank}")

    def stored_axis(self, x: Quantized, axis: int) -> int:
        """Map an axis of the file's tensor through its pending transpose, to the stored tensor's axis."""
        shape = x.axes or self.shape(x.name)
        if shape is None:
            return axis
        if not -len(shape) <= axis < len(shape):
            raise ShapeError(f"its input has {len(shape)} axes, so there is no axis {axis}")
        return x.axes[axis] if x.axes else axis % len(shape)
