"""What each Caffe2 operator becomes in standard ONNX."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from qbench.importers.caffe2.builder import ShapeError
from qbench.importers.caffe2.legacy import ATEN, CAFFE2, Grid, LegacyNode
from qbench.importers.caffe2.tensors import QdqBuilder, Quantized
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def _quantize(out: QdqBuilder, node: LegacyNode, x: str) -> Quantized:
    if not out.is_float(x):
        raise QbenchError(f"its input {x!r} is not float32")
    return out.quantize_float(x, node.grid())


def _dequantize(out: QdqBuilder, node: LegacyNode, x: Quantized) -> str:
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


def _weight_fill(out: QdqBuilder, node: LegacyNode) -> Quantized:
    # The bytes stay uint8: without VNNI, x86 kernels for uint8 × int8 saturate in 16 bits.
    values = _shaped(node, np.frombuffer(node.text("values"), np.uint8))
    return Quantized(out.constant("weight", values), node.grid())


def _bias_fill(out: QdqBuilder, node: LegacyNode) -> Quantized:
    values = _shaped(node, _int32(np.array(node.integers("values"), np.int64)))
    return Quantized(out.constant("bias", values), node.grid(highest_zero_point=0))


def _weight_values(out: QdqBuilder, weight: Quantized, rank: int) -> Array:
    values = out.array(weight.name)
    if values is None:
        raise QbenchError("its weight does not come from an Int8GivenTensorFill")
    if values.ndim != rank:
        raise QbenchError(f"its weight has the shape {list(values.shape)}, but needs {rank} axes")
    return values.transpose(weight.axes) if weight.axes else values


def _layer_bias(out: QdqBuilder, bias: Quantized, x: Quantized, weight: Quantized, channels: int) -> Quantized:
    """The bias at input scale × weight scale, which integer kernels assume whatever the graph says."""
    values = out.array(bias.name)
    assert values is not None  # only a fill gives int32
    if values.shape != (channels,):
        raise QbenchError(f"its bias has the shape {list(values.shape)}, but it has {channels} output channels")
    scale = x.grid.scale * weight.grid.scale
    if not math.isclose(bias.grid.scale, scale, rel_tol=1e-6):
        values = _int32(np.rint(values * (bias.grid.scale / scale)))
    return Quantized(out.constant("bias", values), Grid(scale, 0))


def _as_nchw(out: QdqBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    if (order := node.text("order", b"NHWC")) != b"NHWC":
        raise QbenchError(f"its order is {order.decode(errors='replace')!r}, but the format has only 'NHWC'")
    out.require_rank(x, 4)
    return out.arranged(x.transposed(_TO_NCHW))


def _require_window_fits(out: QdqBuilder, x: Quantized, window: Sequence[int], pads: Sequence[int]) -> None:
    for axis, size in enumerate((out.shape(x.name) or ())[2:]):
        if size is not None and (padded := size + pads[axis] + pads[axis + 2]) < window[axis]:
            raise ShapeError(f"its window spans {window[axis]} pixels, but its padded input only {padded}")


def _clamp_at_zero(out: QdqBuilder, x: Quantized) -> Quantized:
    if x.grid.zero_point == 0:
        return x
    # There is no integer Relu. A Clip of the integers gives the same values without leaving uint8.
    floor = out.constant("zero_point", np.uint8(x.grid.zero_point))
    return Quantized(out.make("Clip", [x.name, floor]), x.grid, x.axes)


def _conv(out: QdqBuilder, node: LegacyNode, x: Quantized, weight: Quantized, bias: Quantized) -> Quantized:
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
    weight = Quantized(out.constant("weight", values), weight.grid)
    inputs = [x, weight, _layer_bias(out, bias, x, weight, filters)]
    window = {"kernel_shape": kernel, "strides": strides, "pads": pads, "dilations": dilations}
    return out.apply("Conv", inputs, node.grid(), _TO_NHWC, group=group, **window)


def _conv_relu(out: QdqBuilder, node: LegacyNode, *inputs: Quantized) -> Quantized:
    # A Relu before the QuantizeLinear would keep the Conv in float whenever the zero point is not 0.
    return _clamp_at_zero(out, _conv(out, node, *inputs))


def _linear(out: QdqBuilder, node: LegacyNode, x: Quantized, weight: Quantized, bias: Quantized) -> Quantized:
    x, values, grid = out.arranged(x), _weight_values(out, weight, 2), node.grid()
    columns, features = values.shape
    shape = out.shape(x.name)
    if shape is not None and shape[-1:] not in ((None,), (features,)):
        raise ShapeError(f"its input has the shape {list(shape)}, but its weight needs {features} features")
    weight = Quantized(out.constant("weight", values), weight.grid)
    bias = _layer_bias(out, bias, x, weight, columns)
    if shape is not None and len(shape) == 2:
        return out.apply("Gemm", [x, weight, bias], grid, transB=1)
    # MatMul takes any rank but no bias, and adding one after it would round twice.
    rows = out.apply("Reshape", [x, out.integers("shape", [-1, features])], x.grid)
    product = out.apply("Gemm", [rows, weight, bias], grid, transB=1)
    return out.apply("Reshape", [product, out.spliced_shape(x.name, -1, None, [columns])], grid)


def _pool(op: str, out: QdqBuilder, node: LegacyNode, x: Quantized) -> Quantized:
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
            node.doubt = (
                "the file does not record count_include_pad, so the padding is counted, as PyTorch does "
                "by default. If the model set count_include_pad=False, the borders are wrong"
            )
    return out.apply(op, [x], node.grid(), _TO_NHWC, **attributes)


def _resize(out: QdqBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    if not node.has("output_size"):
        raise QbenchError("it has no 'output_size', since the exporter drops an upsampling's scale_factor")
    x = _as_nchw(out, node, x)
    sizes = out.spliced_shape(x.name, 2, None, node.integers("output_size", 2, low=1))
    modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return out.apply("Resize", [x, "", "", sizes], node.grid(), _TO_NHWC, **modes)


def _transpose(out: QdqBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    axes = node.integers("axes")
    if sorted(axes) != list(range(len(axes))):
        raise QbenchError(f"its attribute 'axes' is {axes}, which is not a permutation")
    out.require_rank(x, len(axes))
    return out.requantize(x.transposed(axes), node.grid())


def _relu(out: QdqBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    return _clamp_at_zero(out, out.requantize(x, node.grid()))


def _elementwise(op: str, out: QdqBuilder, node: LegacyNode, *inputs: Quantized) -> Quantized:
    aligned = out.aligned(inputs)
    return out.apply(op, aligned, node.grid(), aligned[0].axes)


def _concat(out: QdqBuilder, node: LegacyNode, *inputs: Quantized) -> Quantized:
    if len({x.grid for x in inputs}) > 1:
        node.doubt = (
            "its inputs differ in scale or zero point, and the exporter gives the output those of the "
            "first. That is right for torch.cat, but a quantized cat had its own, and its values now clip"
        )
    aligned = out.aligned(inputs)
    axis = out.stored_axis(aligned[0], node.integer("axis"))
    return out.apply("Concat", aligned, node.grid(), aligned[0].axes, axis=axis)


def _slice(out: QdqBuilder, node: LegacyNode, x: Quantized) -> Quantized:
    starts = out.integers("starts", [node.integer("start_idx")])
    ends = out.integers("ends", [node.integer("end_idx")])
    axes = out.integers("axes", [out.stored_axis(x, node.integer("dim"))])
    return out.apply("Slice", [x, starts, ends, axes], node.grid(), x.axes)


def _reshape(out: QdqBuilder, node: LegacyNode, x: Quantized, shape: str) -> Quantized:
    return out.apply("Reshape", [out.arranged(x), shape], node.grid())


def _constant_axis(out: QdqBuilder, name: str) -> int:
    value = out.array(name)
    if value is None or value.size != 1 or value.dtype.kind != "i":
        raise QbenchError(f"its input {name!r} is not a constant integer")
    return int(value.item())


def _flatten(out: QdqBuilder, node: LegacyNode, x: Quantized | str, start: str, end: str) -> Quantized | str:
    first, last = _constant_axis(out, start), _constant_axis(out, end)
    x = out.arranged(x) if isinstance(x, Quantized) else x
    name = x.name if isinstance(x, Quantized) else x
    if rank := len(out.shape(name) or ()):
        if not (-rank <= first < rank and -rank <= last < rank and first % rank <= last % rank):
            raise ShapeError(f"its input has {rank} axes, so axes {first} to {last} cannot be merged")
        first, last = first % rank, last % rank
    shape = out.spliced_shape(name, first, None if last in (-1, rank - 1) else last + 1, [-1])
    if isinstance(x, Quantized):
        return out.apply("Reshape", [x, shape], x.grid)
    return out.make("Reshape", [x, shape], node.proto.output[0])


UINT8, INT32, PLAIN = "a quantized uint8 tensor", "a quantized int32 bias", "a tensor that is not quantized"
ANY = "any tensor"


class Operator(NamedTuple):
    """`convert(builder, node, *inputs)` gives a Quantized, or writes the node's own output."""

    convert: Callable[..., Quantized | str]
    inputs: tuple[str, ...]
    variadic: bool = False  # takes one or more inputs of its only kind
    is_pool: bool = False  # the exporter drops arguments that change its output's size


OPERATORS = {
    (CAFFE2, "Int8Quantize"): Operator(_quantize, (PLAIN,)),
    (CAFFE2, "Int8Dequantize"): Operator(_dequantize, (UINT8,)),
    (CAFFE2, "Int8GivenTensorFill"): Operator(_weight_fill, ()),
    (CAFFE2, "Int8GivenIntTensorFill"): Operator(_bias_fill, ()),
    (CAFFE2, "Int8Conv"): Operator(_conv, (UINT8, UINT8, INT32)),
    (CAFFE2, "Int8ConvRelu"): Operator(_conv_relu, (UINT8, UINT8, INT32)),
    (CAFFE2, "Int8FC"): Operator(_linear, (UINT8, UINT8, INT32)),
    (CAFFE2, "Int8MaxPool"): Operator(partial(_pool, "MaxPool"), (UINT8,), is_pool=True),
    (CAFFE2, "Int8AveragePool"): Operator(partial(_pool, "AveragePool"), (UINT8,), is_pool=True),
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
