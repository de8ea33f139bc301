"""One pass from QDQ to integer operators. It reads the graph alone, so it serves any tool's files."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import onnx

from qbench.graph.builder import GraphBuilder
from qbench.graph.graph import MICROSOFT, Constant, Graph, Node, expand
from qbench.quantization.operators import OpSpec, spec_of
from qbench.quantization.qtensor import QParams, QTensor
from qbench.support.cache import Array

_INTEGER_CLIP_AND_POOL_OPSET = 12


class _IntegerSide(NamedTuple):
    """The integer side of a QuantizeLinear or DequantizeLinear."""

    integers: str
    scale: Array
    zero_point: Array
    axis: int
    parameters: tuple[str, str]

    @property
    def names(self) -> tuple[str, str, str]:
        return self.integers, *self.parameters

    @property
    def qparams(self) -> QParams | None:
        if self.scale.size != 1:
            return None
        return QParams(self.scale.item(), self.zero_point.item(), self.zero_point.dtype.name)


def lower(
    graph: Graph, contrib_ops: bool = True, spared: Collection[str] = (), ops: Mapping[str, OpSpec] | None = None
) -> Graph:
    """Replace each DequantizeLinear → operator → QuantizeLinear that has an integer form with one node."""
    graph = _fold_quantized_constants(graph)
    lowering = _LayerLowering(graph, contrib_ops, ops)
    return lowering.builder.finish(expand(graph.nodes, lambda n: [n] if n.name in spared else lowering.rewrite(n)))


def _fold_quantized_constants(graph: Graph) -> Graph:
    """Store the integers of each float constant that goes through a QuantizeLinear, as some tools' weights do."""
    builder = GraphBuilder(graph)

    def rewrite(node: Node) -> list[Node]:
        arrays = [graph.constant(name) for name in node.inputs]
        if node.op != "QuantizeLinear" or len(arrays) < 3 or node.outputs[0] in graph.results:
            return [node]
        values, scale, zero_point = arrays
        if values is None or scale is None or zero_point is None or zero_point.dtype.kind not in "iu" or scale.ndim > 1:
            return [node]
        axis = node.attribute("axis", 1) if scale.size > 1 else None
        tensor = QTensor.quantize(values, scale.squeeze(), zero_point.squeeze(), axis=axis)
        builder.constants[node.outputs[0]] = Constant(tensor.values)
        return []

    return builder.finish(expand(graph.nodes, rewrite))


class _LayerLowering:
    """Lowers one node at a time, and drops the quantizers and clamps that its integer operator absorbs."""

    def __init__(self, graph: Graph, contrib_ops: bool, ops: Mapping[str, OpSpec] | None) -> None:
        self._ops = ops
        self.graph, self.builder, self._contrib_ops = graph, GraphBuilder(graph), contrib_ops
        self._absorbed: set[str] = set()
        self._floats: set[str] = set()  # the float results of lowered products

    def rewrite(self, node: Node) -> list[Node]:
        if node.name in self._absorbed:
            return []
        self.builder.origin = node.origin
        spec = spec_of(node, self.graph, self._ops)
        if spec and not self._must_stay(node, spec):
            if spec.kind == "product":
                self._product(node, spec)
            elif spec.kind == "requantize":
                self._requantize(node, spec)
            elif spec.kind == "move":
                self._move(node, spec)
        return self.builder.take() or [self._with_float_bias(node)]

    def _must_stay(self, node: Node, spec: OpSpec) -> bool:
        if spec.kind == "product":  # its obstacles concern float weights, which are behind a DequantizeLinear by now
            return spec.lowering is None
        if (spec.clamps or node.op == "MaxPool") and self.graph.opsets[""] < _INTEGER_CLIP_AND_POOL_OPSET:
            return True
        return spec.obstacle(node, self.graph) is not None

    def _side(self, node: Node | None, op: str, dtypes: tuple[type, ...] = (np.uint8, np.int8)) -> _IntegerSide | None:
        """Return the integers and parameters of a Q or DQ node, if integer kernels can take them."""
        if node is None or node.op != op or node.attribute("block_size"):
            return None
        integers = node.inputs[0] if op == "DequantizeLinear" else node.outputs[0]
        name = node.input(2)
        scale, zero_point = self.graph.constant(node.inputs[1]), self.graph.constant(name)
        dtype = self.graph.type_of(integers).dtype
        if scale is not None and not name and dtype in dtypes:
            # Two kernels abort the process if a zero point is left out.
            zero_point = np.zeros(scale.shape, dtype)
            name = self.builder.constant("zeros", zero_point)
        if scale is None or scale.dtype != np.float32 or zero_point is None or zero_point.dtype not in dtypes:
            return None
        return _IntegerSide(integers, scale, zero_point, node.attribute("axis", 1), (node.inputs[1], name))

    def _input(self, tensor: str) -> _IntegerSide | None:
        return self._side(self.graph.producers.get(tensor), "DequantizeLinear")

    def _output(self, tensor: str, like: _IntegerSide) -> tuple[_IntegerSide, list[str]] | None:
        """Return the quantizer after a tensor, past a Relu or Clip that it implies, and the nodes to drop for it."""
        reader = self.graph.only_reader(tensor)
        spec = spec_of(reader, self.graph, self._ops) if reader else None
        clamp = reader if reader and spec and spec.clamps and not spec.obstacle(reader, self.graph) else None
        quantizer = self.graph.only_reader(clamp.outputs[0]) if clamp else reader
        side = self._side(quantizer, "QuantizeLinear")
        if not quantizer or not side or not side.qparams or side.zero_point.dtype != like.zero_point.dtype:
            return None
        if clamp and spec and not side.qparams.implies(*spec.input_range(clamp, self.graph)):
            return None
        return side, [quantizer.name, *([clamp.name] if clamp else [])]

    def _emit(self, node: Node, spec: OpSpec, inputs: list[str], outputs: tuple[str, ...], **extra: int) -> None:
        assert spec.lowering
        op, domain, kept = spec.lowering
        attributes = tuple(item for item in node.attributes if kept is None or item[0] in kept)
        self.builder.append(Node(node.name, op, tuple(inputs), outputs, attributes, domain).with_attributes(**extra))

    def _is_allowed(self, spec: OpSpec) -> bool:
        return spec.lowering is not None and (self._contrib_ops or not spec.lowering.domain)

    def _requantize(self, node: Node, spec: OpSpec) -> None:
        indices = range(len(node.inputs)) if spec.inputs is None else spec.inputs
        sides = [side for index in indices if (side := self._input(node.inputs[index])) and side.qparams]
        if len(sides) < len(indices) or len({s.zero_point.dtype for s in sides}) > 1 or not self._is_allowed(spec):
            return
        if found := self._output(node.outputs[0], sides[0]):
            output, absorbed = found
            inputs = [name for side in sides for name in side.names]
            inputs = [*output.parameters, *inputs] if spec.inputs is None else [*inputs, *output.parameters]
            opset = self.graph.opsets[""]
            extra = {"opset": opset, "axis": node.attribute("axis", -1 if opset >= 13 else 1)}
            self._emit(node, spec, inputs, (output.integers,), **(extra if node.op == "Softmax" else {}))
            self._absorbed.update(absorbed)

    def _move(self, node: Node, spec: OpSpec) -> None:
        source = self._input(node.inputs[0])
        used = [name for name in node.outputs if self.graph.readers(name) or name in self.graph.results]
        quantizers = [self.graph.only_reader(name) for name in used]
        sides = [self._side(quantizer, "QuantizeLinear") for quantizer in quantizers]
        if not source or not source.qparams or any(side is None or side.qparams != source.qparams for side in sides):
            return
        integers = {name: side.integers for name, side in zip(used, sides, strict=True) if side}
        for name in set(node.outputs).difference(used):
            self.builder.types.pop(name, None)
        outputs = tuple(integers.get(name, name) for name in node.outputs)
        if spec.clamps:  # there is no integer Relu
            bounds = [
                self.builder.constant(f"{node.name}/bound", b)
                for b in source.qparams.quantize(spec.input_range(node, self.graph))
            ]
            self.builder.append(Node(node.name, "Clip", (source.integers, *bounds), outputs))
        else:
            self.builder.append(node._replace(inputs=(source.integers, *node.inputs[1:]), outputs=outputs))
        self._absorbed.update(quantizer.name for quantizer in quantizers if quantizer)

    def _product(self, node: Node, spec: OpSpec) -> None:
        data, weight = (self._input(name) for name in node.inputs[:2])
        is_scaled = node.attribute("alpha", 1) != 1 or node.attribute("beta", 1) != 1
        if not data or not data.qparams or not weight or is_scaled:
            return
        if data.zero_point.dtype == np.int8 and weight.zero_point.dtype == np.uint8:
            return  # no kernel has this pair
        if not weight.qparams and not self._scales_outputs(node, weight):
            return
        scale = (data.scale.reshape(()) * weight.scale).reshape(-1)
        bias = self._integer_bias(node.input(spec.bias), scale)
        found = self._output(node.outputs[0], data)
        if bias is None or not (found or spec.float_output):
            return
        inputs = [*data.names, *weight.names]
        if not self._is_allowed(spec) or (not found and spec.bias is None):
            self._to_float(node, data, weight, bias, scale)
            return
        parameters = found[0].parameters if found else ()
        # QGemm takes its bias before the output's parameters, and QLinearConv after them.
        inputs += [bias, *parameters] if spec.float_output and spec.bias else [*parameters, *filter(None, [bias])]
        self._emit(node, spec, inputs, (found[0].integers,) if found else node.outputs)
        self._absorbed.update(found[1] if found else ())

    def _scales_outputs(self, node: Node, weight: _IntegerSide) -> bool:
        """Return whether a weight's scales lie as the kernels need them: one for each output channel."""
        if node.op == "Conv" or node.attribute("transB"):
            return weight.axis == 0
        return weight.axis in (1, -1) and self.graph.rank(weight.integers) in (2, None)

    def _to_float(self, node: Node, data: _IntegerSide, weight: _IntegerSide, bias: str, scale: Array) -> None:
        """Write an integer matrix product with a float result."""
        builder, left, right = self.builder, data.integers, weight.integers
        zero_points = data.parameters[1], weight.parameters[1]
        self._floats.add(node.outputs[0])
        if self._contrib_ops:
            inputs = (left, right, data.parameters[0], weight.parameters[0], *zero_points)
            builder.append(Node(node.name, "MatMulIntegerToFloat", inputs, node.outputs, domain=MICROSOFT))
            return
        if node.attribute("transA"):
            left = builder.make("Transpose", [left], f"{left}_transposed")
        if node.attribute("transB"):
            right = builder.make("Transpose", [right], f"{right}_transposed")
        sums = builder.fresh(f"{node.name}/sums")
        builder.append(Node(node.name, "MatMulInteger", (left, right, *zero_points), (sums,)))
        sums = builder.make("Add", [sums, bias], f"{node.name}/biased") if bias else sums
        cast = builder.make("Cast", [sums], f"{node.name}/float", to=onnx.TensorProto.FLOAT)
        builder.add("Mul", [cast, builder.constant(f"{node.name}/scale", scale.squeeze())], node.outputs[0])

    def _constant_value(self, tensor: str) -> Array | None:
        """Return a bias in float64, whether the file holds it as float or as int32."""
        side = self._side(self.graph.producers.get(tensor), "DequantizeLinear", (np.int32,))
        array = self.graph.constant(side.integers if side else tensor)
        if array is None or array.ndim != 1:
            return None
        return (array - side.zero_point) * side.scale.astype(float) if side else array.astype(float)

    def _integer_bias(self, tensor: str, scale: Array) -> str | None:
        """Store a bias as int32 on the scale that kernels assume, which is input scale × weight scale.

        Return its name, "" if there is no bias, or None if it cannot be stored so.
        """
        if not tensor:
            return ""
        values = self._constant_value(tensor)
        if values is None or np.abs(values / scale).max() >= 2**31:
            return None
        return self.builder.constant(f"{tensor}_quantized", np.rint(values / scale).astype(np.int32))

    def _with_float_bias(self, node: Node) -> Node:
        """Give the Add after a lowered MatMul a float bias, since no Gemm is left to fuse an int32 one into."""
        if node.op != "Add" or node.inputs[1] in self.graph.constants or node.inputs[0] not in self._floats:
            return node
        values = self._constant_value(node.inputs[1])
        if values is None:
            return node
        return node._replace(inputs=(node.inputs[0], self.builder.constant(node.inputs[1], values.astype(np.float32))))
