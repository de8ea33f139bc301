"""The standard ONNX nodes of a legacy file, which are at an old opset and may read quantized tensors."""

from collections.abc import Sequence

import onnx
from onnx.onnx_cpp2py_export.checker import CheckerContext

from qbench.graph.deserialize import flat_node, tensor_type
from qbench.graph.graph import Constant, Graph
from qbench.graph.passes.opset import raise_opset
from qbench.graph.serialize import node_proto
from qbench.importers.caffe2.legacy import LegacyNode
from qbench.importers.caffe2.tensors import Quantized, QuantizedBuilder
from qbench.support.errors import QbenchError

# On a quantized tensor, PyTorch gives the results of these their input's scale and zero point.
_KEEPS_QPARAMS = frozenset(
    {"Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather", "Concat"}
    | {"Identity", "Expand", "Tile", "Pad", "DepthToSpace", "Upsample", "Resize", "Relu", "Clip"}
    | {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "ReduceMax", "ReduceMin", "ReduceMean"}
)
_READS_SHAPE = frozenset({"Shape", "Size"})
_GIVES_INDICES = frozenset({"ArgMax", "ArgMin"})


def convert_standard(
    out: QuantizedBuilder, node: LegacyNode, inputs: Sequence[Quantized | str], opset: int
) -> list[Quantized | str]:
    """Write a node of `opset` at the builder's opset, and return its outputs."""
    proto = onnx.NodeProto()
    proto.CopyFrom(node.proto)
    proto.name, proto.domain = node.name, ""
    if any(attribute.HasField("g") for attribute in proto.attribute):
        raise QbenchError("control flow is not supported in a Caffe2-style file")
    _check_schema(proto, opset)
    if proto.op_type == "Constant" and node.has("value"):
        tensor = next(attribute.t for attribute in proto.attribute if attribute.name == "value")
        tensor.name = proto.output[0]
        out.store(tensor)
        return [tensor.name]

    tensor_qparams = {x.qparams for x in inputs if isinstance(x, Quantized)}
    if len(tensor_qparams) > 1 or (
        tensor_qparams and proto.op_type not in _KEEPS_QPARAMS | _READS_SHAPE | _GIVES_INDICES
    ):
        raise QbenchError("it computes on quantized tensors, but the file has no scale for its result")
    for index, x in enumerate(inputs):
        if isinstance(x, Quantized):
            x = out.arranged(x)
            proto.input[index] = x.name if proto.op_type in _READS_SHAPE else out.dequantize(x)
    # Of the results, only the values are quantized: not MaxPool's indices, for one.
    value_count = len(proto.output) if proto.op_type == "Split" else 1
    quantized = range(value_count if tensor_qparams and proto.op_type in _KEEPS_QPARAMS else 0)
    for index in quantized:
        proto.output[index] = out.fresh(f"{proto.op_type}_output")
    _append_upgraded(out, proto, opset)
    results: list[Quantized | str] = list(proto.output)
    for index in quantized:
        results[index] = out.quantize(proto.output[index], next(iter(tensor_qparams)))
    return results


def _check_schema(node: onnx.NodeProto, opset: int) -> None:
    context = CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        raise QbenchError(f"it is not a valid {node.op_type} ({str(error).splitlines()[0]})") from error


def _append_upgraded(out: QuantizedBuilder, node: onnx.NodeProto, opset: int) -> None:
    """Append a node of `opset`, converted to the builder's opset if its operator has changed since."""
    if onnx.defs.get_schema(node.op_type, out.opset).since_version <= opset:
        out.append(node)
        return
    upgraded = _upgrade_alone(out, node, opset)
    names = {name: name for name in ("", *node.input, *node.output)}
    names |= {name: out.constant("argument", c.array) for name, c in upgraded.constants.items() if name not in names}
    for new in upgraded.nodes:
        names |= {name: out.fresh(f"{new.op}_output") for name in new.outputs if name not in names}
        inputs, outputs = (tuple(names[name] for name in group) for group in (new.inputs, new.outputs))
        out.append(node_proto(new._replace(inputs=inputs, outputs=outputs), {}))


def _upgrade_alone(out: QuantizedBuilder, proto: onnx.NodeProto, opset: int) -> Graph:
    """Convert one node at a time, since ONNX's converter needs types that Caffe2 nodes would hide."""
    node = flat_node(proto)
    constants = {name: Constant(array) for name in node.reads() if (array := out.array(name)) is not None}
    types = {name: tensor_type(out.types[name]) for name in node.reads() if name not in constants}
    try:
        return raise_opset(Graph((node,), tuple(types), node.outputs, constants, types, {"": opset}), out.opset)
    except QbenchError as error:
        cause = error.__cause__ or error
        raise QbenchError(f"it cannot be raised from opset {opset} to {out.opset} ({cause})") from error
