"""The conversion of each Caffe2 operator to standard ONNX."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from qbench.importers.caffe2.builder import ShapeError
from qbench.importers.caffe2.legacy import ATEN, CAFFE2, LegacyNode, LegacyParams
from qbench.importers.caffe2.tensors import Quantized, QuantizedBuilder
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def _quantize(out: QuantizedBuilder, node: LegacyNode, x: str) -> Quantized:
    if not out.is_float(x):
        raise QbenchError(f"its input {x!r} is not float32")
    return out.quantize_float(x, node.qparams())


def _dequantize(out: QuantizedBuilder, node: LegacyNode, x: Quantized) -> str:
    return out.dequantize(out.arranged(x), node.proto.output[0])


def _shaped(node: LegacyNode, values: Array) -> Array:
    shape = node.integers("shape", low=1)
    if values.size != math.prod(shape):
        raise QbenchError(f"it holds {values.size} values, but its shape {shape} needs {math.prod(shape)}")
    return values.reshape(shape)


def _int32(values: Array) -> Array:
    if np.any(values < -(2**31)) or np.any(values >= 2**31):
        raise QbenchError("the bias does not fit in int32")
    return values.astype(np.int32)


def _weight_fill(out: QuantizedBuilder, node: LegacyNode) -> Quantized:
    # The bytes stay uint8: without VNNI, x86 kernels for uint8 × int8 saturate in 16 bits.
    values = _shaped(node, np.frombuffer(node.text("values"), np.uint8))
    return Quantized(out.constant("weight", values), node.qparams())


def _bias_fill(out: QuantizedBuilder, node: LegacyNode) -> Quantized:
    values = _shaped(node, _int32(np.array(node.integers("values"), np.int64)))
    return Quantized(out.constant("bias", values), node.qparams(highest_zero_point=0))


def _weight_values(out: QuantizedBuilder, weight: Quantized, rank: int) -> Array:
    values = out.array(weight.name)
    if values is None:
        raise QbenchError("its weight does not come from an Int8GivenTensorFill")
    if values.ndim != rank:
        raise QbenchError(f"its weight has the shape {list(values.shape)}, but needs {rank} axes")
    return values.transpose(weight.axes) if weight.axes else values


def _layer_bias(out: QuantizedBuilder, bias: Quantized, x: Quantized, weight: Quantized, channels: int) -> Quantized:
    """Requantize a bias to input scale × weight scale, which integer kernels assume whatever the graph says."""
    values = out.array(bias.name)
    assert values is not None  # only a fill gives int32
    if values.shape != (channels,):
        raise QbenchError(f"its bias has the shape {list(values.shape)}, but it has {channels} output channels")
    scale = x.qparams.scale * weight.qparams.scale
    if not math.isclose(bias.qparams.scale, scale, rel_tol=1e-6):
        values = _int32(np.rint(values * (bias.qparams.scale / scale)))
    return Quantized(out.constant("bias", values), LegacyParams(scale, 0))


def _as_nchw(out: QuantizedBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    if (order := node.text("order", b"NHWC")) != b"NHWC":
        raise QbenchError(f"its order is {order.decode(errors='replace')!r}, but the format has only 'NHWC'")
    out.require_rank(x, 4)
    return out.arranged(x.transposed(_TO_NCHW))


def _require_window_fits(out: QuantizedBuilder, x: Quantized, window: Sequence[int], pads: Sequence[int]) -> None:
    for axis, size in enumerate((out.shape(x.name) or ())[2:]):
        if size is not None and (padded := size + pads[axis] + pads[axis + 2]) < window[axis]:
            raise ShapeError(f"its window spans {window[axis]} pixels, but its padded input only {padded}")


def _clamp_at_zero(out: QuantizedBuilder, x: Quantized) -> Quantized:
    if x.qparams.zero_point == 0:
        return x
    # There is no integer Relu. A Clip of the integers gives the same values without leaving uint8.
    floor = out.constant("zero_point", np.uint8(x.qparams.zero_point))
    return Quantized(out.make("Clip", [x.name, floor]), x.qparams, x.axes)


def _conv(out: QuantizedBuilder, node: LegacyNode, x: Quantized, weight: Quantized, bias: Quantized) -> Quantized:
    x = _as_nchw(out, node, x)
    values = _weight_values(out, weight, 4).transpose(_TO_NCHW)
    filters, channels_per_group, *kernel = values.shape
    if (declared := node.integers("kernels", 2, default=kernel)) != kernel:
        raise QbenchError(f"its attribute 'kernels' is {declared}, but its weight's kernel is {kernel}")
    group = node.integer("group", low=1, default=1)
    if filters % group:
        raise QbenchError(f"its {filters} filters cannot be split into {group} groups")
    if (shape := out.shape(x.name)) and shape[1] not in (None, channels_per_group * group):
        raise ShapeError(f"its input has {shape[1]} channels, but its weight needs {channels_per_group * group}")
    strides, dilations = (node.integers(name, 2, low=1, default=[1, 1]) for name in ("strides", "dilations"))
    pads = node.integers("pads", 4, low=0, default=[0] * 4)
    _require_window_fits(out, x, [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)], pads)
    weight = Quantized(out.constant("weight", values), weight.qparams)
    inputs = [x, weight, _layer_bias(out, bias, x, weight, filters)]
    window = {"kernel_shape": kernel, "strides": strides, "pads": pads, "dilations": dilations}
    return out.apply("Conv", inputs, node.qparams(), _TO_NHWC, group=group, **window)


def _conv_relu(out: QuantizedBuilder, node: LegacyNode, *inputs: Quantized) -> Quantized:
    # A Relu before the QuantizeLinear would keep the Conv in float whenever the zero point is not 0.
    return _clamp_at_zero(out, _conv(out, node, *inputs))


def _linear(out: QuantizedBuilder, node: LegacyNode, x: Quantized, weight: Quantized, bias: Quantized) -> Quantized:
    x, values, qparams = out.arranged(x), _weight_values(out, weight, 2), node.qparams()
    columns, features = values.shape
    shape = out.shape(x.name)
    if shape is not None and shape[-1:] not in ((None,), (features,)):
        raise ShapeError(f"its input has the shape {list(shape)}, but its weight needs {features} features")
    weight = Quantized(out.constant("weight", values), weight.qparams)
    bias = _layer_bias(out, bias, x, weight, columns)
    if shape is not None and len(shape) == 2:
        return out.apply("Gemm", [x, weight, bias], qparams, transB=1)
    # MatMul takes any rank but no bias, and adding one after it would round twice.
    rows = out.apply("Reshape", [x, out.integers("shape", [-1, features])], x.qparams)
    product = out.apply("Gemm", [rows, weight, bias], qparams, transB=1)
    return out.apply("Reshape", [product, out.spliced_shape(x.name, -1, None, [columns])], qparams)


def _pool(op: str, out: QuantizedBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    x = _as_nchw(out, node, x)
    kernel = [node.integer("kernel", low=1)] * 2
    pads = node.integers("pads", 4, low=0, default=[0] * 4)
    if max(pads) >= kernel[0]:
        raise QbenchError(f"its pads {pads} must be smaller than its kernel, {kernel[0]}")
    _require_window_fits(out, x, kernel, pads)
    strides = node.integers("strides", 2, low=1, default=kernel)
    attributes: dict[str, object] = {"kernel_shape": kernel, "strides": strides, "pads": pads}
    if op == "AveragePool":
        attributes["count_include_pad"] = 1
        if any(pads):
            node.warning = (
                "the file does not record count_include_pad, so the padding is counted, as PyTorch does "
                "by default. If the model set count_include_pad=False, the borders are wrong"
            )
    return out.apply(op, [x], node.qparams(), _TO_NHWC, **attributes)


def _resize(out: QuantizedBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    if not node.has("output_size"):
        raise QbenchError("it has no 'output_size', since the exporter drops an upsampling's scale_factor")
    x = _as_nchw(out, node, x)
    sizes = out.spliced_shape(x.name, 2, None, node.integers("output_size", 2, low=1))
    modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return out.apply("Resize", [x, "", "", sizes], node.qparams(), _TO_NHWC, **modes)


def _transpose(out: QuantizedBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    axes = node.integers("axes")
    if sorted(axes) != list(range(len(axes))):
        raise QbenchError(f"its attribute 'axes' is {axes}, which is not a permutation")
    out.require_rank(x, len(axes))
    return out.requantize(x.transposed(axes), node.qparams())


def _relu(out: QuantizedBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    return _clamp_at_zero(out, out.requantize(x, node.qparams()))


def _elementwise(op: str, out: QuantizedBuilder, node: LegacyNode, *inputs: Quantized) -> Quantized:
    aligned = out.aligned(inputs)
    return out.apply(op, aligned, node.qparams(), aligned[0].axes)


def _concat(out: QuantizedBuilder, node: LegacyNode, *inputs: Quantized) -> Quantized:
    if len({x.qparams for x in inputs}) > 1:
        node.warning = (
            "its inputs differ in scale or zero point, and the exporter gives the output those of the "
            "first. That is right for torch.cat, but a quantized cat had its own, and its values now clip"
        )
    aligned = out.aligned(inputs)
    axis = out.stored_axis(aligned[0], node.integer("axis"))
    return out.apply("Concat", aligned, node.qparams(), aligned[0].axes, axis=axis)


def _slice(out: QuantizedBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    starts = out.integers("starts", [node.integer("start_idx")])
    ends = out.integers("ends", [node.integer("end_idx")])
    axes = out.integers("axes", [out.stored_axis(x, node.integer("dim"))])
    return out.apply("Slice", [x, starts, ends, axes], node.qparams(), x.axes)


def _reshape(out: QuantizedBuilder, node: LegacyNode, x: Quantized, shape: str) -> Quantized:
    return out.apply("Reshape", [out.arranged(x), shape], node.qparams())


def _constant_axis(out: QuantizedBuilder, name: str) -> int:
    value = out.array(name)
    if value is None or value.size != 1 or value.dtype.kind != "i":
        raise QbenchError(f"its input {name!r} is not a constant integer")
    return int(value.item())


def _flatten(out: QuantizedBuilder, node: LegacyNode, x: Quantized | str, start: str, end: str) -> Quantized | str:
    first, last = _constant_axis(out, start), _constant_axis(out, end)
    x = out.arranged(x) if isinstance(x, Quantized) else x
    name = x.name if isinstance(x, Quantized) else x
    if rank := len(out.shape(name) or ()):
        if not (-rank <= first < rank and -rank <= last < rank and first % rank <= last % rank):
            raise ShapeError(f"its input has {rank} axes, so axes {first} to {last} cannot be merged")
        first, last = first % rank, last % rank
    shape = out.spliced_shape(name, first, None if last in (-1, rank - 1) else last + 1, [-1])
    if isinstance(x, Quantized):
        return out.apply("Reshape", [x, shape], x.qparams)
    return out.make("Reshape", [x, shape], node.proto.output[0])


UINT8, INT32, PLAIN = "a quantized uint8 tensor", "a quantized int32 bias", "a tensor that is not quantized"
ANY = "any tensor"


class Operator(NamedTuple):
    """A Caffe2 operator's converter, and the kind of tensor that each of its inputs must be.

    `convert(builder, node, *inputs)` returns a `Quantized`, or writes the node's own output and returns its name.
    """

    convert: Callable[..., Quantized | str]
    inputs: tuple[str, ...]
    variadic: bool = False  # takes one or more inputs of its only kind


OPERATORS = {
    (CAFFE2, "Int8Quantize"): Operator(_quantize, (PLAIN,)),
    (CAFFE2, "Int8Dequantize"): Operator(_dequantize, (UINT8,)),
    (CAFFE2, "Int8GivenTensorFill"): Operator(_weight_fill, ()),
    (CAFFE2, "Int8GivenIntTensorFill"): Operator(_bias_fill, ()),
    (CAFFE2, "Int8Conv"): Operator(_conv, (UINT8, UINT8, INT32)),
    (CAFFE2, "Int8ConvRelu"): Operator(_conv_relu, (UINT8, UINT8, INT32)),
    (CAFFE2, "Int8FC"): Operator(_linear, (UINT8, UINT8, INT32)),
    (CAFFE2, "Int8MaxPool"): Operator(partial(_pool, "MaxPool"), (UINT8,)),
    (CAFFE2, "Int8AveragePool"): Operator(partial(_pool, "AveragePool"), (UINT8,)),
    (CAFFE2, "Int8ResizeNearest"): Operator(_resize, (UINT8,)),
    (CAFFE2, "Int8Transpose"): Operator(_transpose, (UINT8,)),
    (CAFFE2, "Int8Relu"): Operator(_relu, (UINT8,)),
    (CAFFE2, "Int8Sigmoid"): Operator(partial(_elementwise, "Sigmoid"), (UINT8,)),
    (CAFFE2, "Int8Add"): Operator(partial(_elementwise, "Add"), (UINT8, UINT8)),
    (CAFFE2, "Int8Concat"): Operator(_concat, (UINT8,), variadic=True),
    (CAFFE2, "Int8Slice"): Operator(_slice, (UINT8,)),
    (CAFFE2, "Int8Reshape"): Operator(_reshape, (UINT8, PLAIN)),
    (ATEN, "flatten"): Operator(_flatten, (ANY, PLAIN, PLAIN)),
}
