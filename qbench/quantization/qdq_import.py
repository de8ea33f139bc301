"""Taking a QDQ graph apart into a float graph and the quantizers that it came with.

A quantizer that a recipe cannot express, such as one in blocks or with a computed scale, stays in the graph.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx

from qbench.graph.builder import GraphBuilder
from qbench.graph.graph import Constant, Graph, Node, expand
from qbench.graph.weights import is_matrix
from qbench.quantization import traits
from qbench.quantization.file_quantizers import ConstantParameters, FileQuantizers
from qbench.quantization.operators import has_constant_parameters, spec_of
from qbench.quantization.qtensor import QParams, QTensor
from qbench.recipe.recipe import MAX_BOUND, Recipe
from qbench.recipe.settings import Settings
from qbench.support.cache import Array

_TYPES = frozenset(map(np.dtype, (np.uint8, np.int8, np.uint16, np.int16, np.int32)))
_RELU6 = 6.0


def take_apart(graph: Graph) -> Graph:
    """Return the float graph, with its quantizers as metadata. `graph` must be normalized."""
    graph, activations = _Activations(graph).strip()
    graph, constants = _Constants(graph).strip()
    quantizers = FileQuantizers(activations, {name: own for name, own in constants.items() if name in graph.constants})
    return replace(graph, metadata={**graph.metadata, **quantizers.as_metadata()})


def with_file_choices(recipe: Recipe, quantizers: FileQuantizers) -> Recipe:
    """Return a recipe with the file's ranges and settings, wherever it makes no choice of its own."""
    if recipe.made_on and (recipe.ranges or recipe.defaults != Settings()):
        return recipe  # it started from these, and has been edited since
    dtypes = {qparams.dtype for qparams in quantizers.activations.values()}
    weights = filter(None, map(quantizers.weight, quantizers.constants))
    settings = {
        "precision": "w8a16" if dtypes & {"int16", "uint16"} else "auto",
        "signed": bool(dtypes) and dtypes <= {"int8", "int16"},
        "per_channel": any(weight.axis is not None for weight in weights),
        "reduce_range": False,
        "bias_correction": False,
    }
    chosen = {name: value for name, value in recipe.defaults if value != getattr(Settings(), name)}
    ranges = {tensor: qparams.range for tensor, qparams in quantizers.activations.items()}
    return recipe.replace(defaults=settings | chosen, ranges=ranges | dict(recipe.ranges))


def _parameters(node: Node, graph: Graph) -> ConstantParameters | None:
    """Return the scales and zero points of a QuantizeLinear or DequantizeLinear, if a recipe can express them."""
    scale = graph.constant(node.input(1))
    if scale is None or scale.dtype != np.float32 or scale.ndim > 1 or node.attribute("block_size"):
        return None
    written = onnx.helper.tensor_dtype_to_np_dtype(node.attribute("output_dtype") or onnx.TensorProto.UINT8)
    dtype = written if node.op == "QuantizeLinear" else graph.type_of(node.inputs[0]).dtype
    zero_point = graph.constant(node.inputs[2]) if node.input(2) else np.zeros(scale.shape, dtype)
    if zero_point is None or zero_point.dtype not in _TYPES or not (np.isfinite(scale) & (scale > 0)).all():
        return None
    if scale.size == 1:
        return ConstantParameters(scale.reshape(()), zero_point.reshape(()), None)
    return ConstantParameters(scale, zero_point, node.attribute("axis", 1))


class _Pair(NamedTuple):
    """A QuantizeLinear and a DequantizeLinear that undoes it."""

    quantizer: Node
    parameters: ConstantParameters
    bounds: tuple[int, int] | None  # of a Clip between the two, with which exporters narrow the integers' range


def _pair_ending_in(node: Node, graph: Graph) -> _Pair | None:
    """Return the Q/DQ pair that a node ends, if it is a DequantizeLinear that undoes the quantizer before it."""
    writer, bounds = graph.producers.get(node.input(0)), None
    if node.op != "DequantizeLinear" or not writer or not (ours := _parameters(node, graph)):
        return None
    if writer.op == "Clip" and has_constant_parameters(writer, graph):
        limits, (low, high) = np.iinfo(ours.zero_point.dtype), (graph.constant(writer.input(i)) for i in (1, 2))
        bounds = limits.min if low is None else low.item(), limits.max if high is None else high.item()
        writer = graph.producers.get(writer.inputs[0])
    if not writer or writer.op != "QuantizeLinear" or not (theirs := _parameters(writer, graph)):
        return None
    is_same = all(map(np.array_equal, vars(ours).values(), vars(theirs).values()))
    return _Pair(writer, ours, bounds) if is_same else None


class _Activations:
    """Removes the Q/DQ pairs on activations, and restores the Relu and Clip nodes that they stood in for."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._builder = graph, GraphBuilder(graph)
        self._computed = computed = _computed_from_inputs(graph)
        pairs = {
            name: (pair, qparams)
            for name, node in graph.by_name.items()
            if (pair := _pair_ending_in(node, graph)) and (qparams := pair.parameters.qparams)
            if pair.quantizer.inputs[0] in computed
            and max(map(abs, qparams.range)) < MAX_BOUND  # which a rounded attention mask is not
            and graph.type_of(pair.quantizer.inputs[0]).dtype in (None, np.float32)
        }
        # A recipe has one width for the tensors between its float nodes.
        widths = Counter(qparams.dtype[-1] for _, qparams in pairs.values()).most_common(1)
        self._pairs = {name: found for name, found in pairs.items() if found[1].dtype[-1] == widths[0][0]}
        self._outermost = {node.name for node in graph.nodes}
        self._qparams: dict[str, QParams] = {}
        self._names: dict[str, str] = {}  # of what stands in for each dequantized tensor
        self._results: dict[str, str] = {}  # tensors that take the name of the output that they were rounded into
        self._shared: dict[tuple[str, QParams, tuple[int, int] | None], str] = {}
        self._non_negative = set(graph.inputs)  # or rather, no activation function can have been dropped there

    def strip(self) -> tuple[Graph, dict[str, QParams]]:
        def renamed(node: Node) -> list[Node]:
            inputs, outputs = (tuple(self._results.get(n, n) for n in names) for names in (node.inputs, node.outputs))
            return [node._replace(inputs=inputs, outputs=outputs)]

        graph = self._builder.finish(expand(expand(self._graph.nodes, self._rewrite), renamed))
        return graph, {self._results.get(name, name): qparams for name, qparams in self._qparams.items()}

    def _rewrite(self, node: Node) -> list[Node]:
        if node.name in self._pairs:
            self._replace_pair(node, *self._pairs[node.name])
            return self._builder.take()
        node = node._replace(inputs=tuple(self._names.get(name, name) for name in node.inputs))
        spec = spec_of(node, self._graph)
        # Moved values keep their parameters, which a layer after them needs for its integer kernel.
        if node.input(0) in self._qparams and self._moves_into_layer(node):
            self._qparams[node.outputs[0]] = self._qparams[node.inputs[0]]
        data = node.inputs if node.op in traits.KEEP_SIGN_OF_ALL_INPUTS else node.inputs[:1]
        keeps_sign = node.op in traits.KEEP_SIGN or (spec and spec.kind == "move")
        if node.op in traits.NEVER_NEGATIVE or (keeps_sign and self._non_negative.issuperset(data)):
            self._non_negative.update(node.outputs)
        return [node]

    def _moves_into_layer(self, node: Node) -> bool:
        """Return whether a node only moves values, which then reach a layer unchanged."""
        spec = spec_of(node, self._graph)
        if not spec or spec.kind != "move" or spec.clamps or spec.obstacle(node, self._graph) or node.outputs[1:]:
            return False
        readers = self._graph.readers(node.outputs[0])
        return any(reader.op in traits.LINEAR_LAYERS or self._moves_into_layer(reader) for reader in readers)

    def _replace_pair(self, node: Node, pair: _Pair, qparams: QParams) -> None:
        """Record a pair's parameters, and put a Relu, a Clip, an Identity or nothing in its place."""
        graph, builder, (result,) = self._graph, self._builder, node.outputs
        original = pair.quantizer.inputs[0]
        source = self._names.get(original, original)
        key, clamp = (source, qparams, pair.bounds), self._clamp(source, pair, qparams)
        is_rounded = self._qparams.get(source) == qparams
        if key in self._shared:
            source, clamp, is_rounded = self._shared[key], None, True
        needs_no_node = not clamp and (
            is_rounded or (source not in self._qparams and self._is_all_rounded(pair, qparams))
        )
        if needs_no_node and result in graph.results:
            writer = graph.producers.get(source)
            is_free = source not in self._results and source not in graph.results
            if needs_no_node := bool(is_free and writer and self._outermost >= {node.name, writer.name}):
                self._results[source] = result
        if clamp and pair.bounds and self._is_kernel_result(source) and self._is_all_rounded(pair, qparams):
            self._qparams.setdefault(source, qparams)  # the file rounds before it clips, which lets the kernel fuse
        if needs_no_node:
            self._names[result] = result = source
        elif clamp == (0, math.inf):
            builder.add("Relu", [source], result)
        elif clamp:
            builder.add("Clip", [source, *(builder.constant(f"{result}/bound", np.float32(x)) for x in clamp)], result)
        else:  # some readers get other values, so these need a tensor of their own
            builder.add("Identity", [source], result)
        self._qparams[result] = qparams
        if qparams.range[0] == 0:
            self._non_negative.add(result)
        if node.name in self._outermost:
            self._shared[key] = result

    def _is_kernel_result(self, tensor: str) -> bool:
        """Return whether a tensor is computed from rounded values, by a layer with at most a bias and a Relu."""
        writer = self._graph.producers.get(tensor)
        spec = spec_of(writer, self._graph) if writer else None
        if not writer or not spec or spec.kind in ("stored", "half"):
            return False
        operands = [self._names.get(name, name) for name in writer.inputs if name in self._computed]
        is_epilogue = len(operands) == 1 and (spec.clamps or writer.op == "Add")
        return all(name in self._qparams for name in operands) or (is_epilogue and self._is_kernel_result(operands[0]))

    def _clamp(self, source: str, pair: _Pair, qparams: QParams) -> tuple[float, float] | None:
        """Return the bounds of the Relu or Clip that the quantizer stands in for, since tools drop those."""
        if pair.bounds and pair.bounds != qparams.limits:
            low, high = ((bound - qparams.zero_point) * qparams.scale for bound in pair.bounds)
            return low, high
        low, high = qparams.range
        if low < 0 or source in self._non_negative:
            return None
        return 0, _RELU6 if math.isclose(high, _RELU6, rel_tol=1e-3) else math.inf

    def _is_all_rounded(self, pair: _Pair, qparams: QParams) -> bool:
        """Return whether every reader of a quantizer's input quantizes it with these same parameters."""

        def is_rounding(reader: Node) -> bool:
            own = _parameters(reader, self._graph) if reader.op == "QuantizeLinear" else None
            return bool(own and own.qparams == qparams)

        tensor = pair.quantizer.inputs[0]
        readers = (reader for reader in self._graph.readers(tensor) if reader.op not in traits.SHAPE_READERS)
        return tensor not in self._graph.results and all(map(is_rounding, readers))


def _computed_from_inputs(graph: Graph) -> set[str]:
    fixed = set(graph.constants)
    for node in graph.by_name.values():
        if node.inputs and not node.bodies and fixed.issuperset(node.reads()):
            fixed.update(node.outputs)
    return set(graph.names - fixed)


class _Constants:
    """Replaces quantized constants with float ones, and records their scales and zero points."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._builder = graph, GraphBuilder(graph)
        self._computed = _computed_from_inputs(graph)
        self._found: dict[str, ConstantParameters] = {}
        self._shared: dict[tuple[object, ...], Constant] = {}

    def strip(self) -> tuple[Graph, dict[str, ConstantParameters]]:
        return self._builder.finish(expand(self._graph.nodes, self._rewrite)), self._found

    def _rewrite(self, node: Node) -> list[Node]:
        constants, source = self._builder.constants, node.input(0)
        if not self._graph.results.isdisjoint(node.outputs):
            return [node]
        if node.op == "Transpose" and (own := self._found.get(source)):
            array = constants[source].array
            order = node.attribute("perm", tuple(reversed(range(array.ndim))))
            result = constants[source].transposed if order == (1, 0) else Constant(array.transpose(order))
            self._keep(node, result, replace(own, axis=None if own.axis is None else order.index(own.axis)))
            return []
        if node.op != "DequantizeLinear" or not (own := _parameters(node, self._graph)):
            return [node]
        pair = _pair_ending_in(node, self._graph)
        source = pair.quantizer.inputs[0] if pair else source
        if source not in constants:
            return [node]
        array = constants[source].array
        own = own if own.axis is None else replace(own, axis=own.axis % array.ndim)
        tensor = _integers(array, own, pair)
        readers = self._graph.readers(node.outputs[0])
        if not all(map(self._can_take_floats, readers)):
            integers = self._builder.constant(f"{source}_quantized", tensor.values) if pair else source
            return [node._replace(inputs=(integers, *node.inputs[1:]))]
        # A layer rounds its own weights, so it can have those that were trained. Other nodes get the rounded values.
        feeds_layers = {reader.op for reader in readers} <= traits.LINEAR_LAYERS | {"Transpose"}
        is_latent = bool(pair) and is_matrix(array) and feeds_layers
        key = source, Constant(own.scale).key, Constant(own.zero_point).key, own.axis, is_latent, pair and pair.bounds
        if key not in self._shared:
            self._shared[key] = Constant(_within_range(array, tensor) if is_latent else tensor.dequantize())
        self._keep(node, self._shared[key], own)
        return []

    def _keep(self, node: Node, constant: Constant, parameters: ConstantParameters) -> None:
        self._builder.constants[node.outputs[0]], self._found[node.outputs[0]] = constant, parameters

    def _can_take_floats(self, node: Node) -> bool:
        """Return whether the planner could quantize a node again. If not, its constants stay as the file has them."""
        writers = filter(None, map(self._graph.producers.get, node.inputs))
        for writer in (writer for writer in writers if writer.op == "DequantizeLinear"):
            own = None if writer.inputs[0] in self._computed else _parameters(writer, self._graph)
            is_weight = node.op in traits.LINEAR_LAYERS and writer.outputs[0] == node.input(1)
            if not own or (is_weight and own.zero_point.itemsize > 1):
                return False
        return True


def _integers(array: Array, own: ConstantParameters, pair: _Pair | None) -> QTensor:
    """Return a constant's integers: as the file stores them, or as its Q/DQ pair computes them."""
    if pair:
        array = QTensor.quantize(array, own.scale, own.zero_point, axis=own.axis).values
        array = array.clip(*pair.bounds) if pair.bounds else array
    return QTensor(array, own.scale, own.zero_point, own.axis)


def _within_range(latent: Array, tensor: QTensor) -> Array:
    """Return float weights in which those that the quantizer saturates have the value that it gives them."""
    rounded = tensor.dequantize()
    ends = np.isin(tensor.values, (tensor.values.min(), tensor.values.max()))
    return np.where(ends & (np.abs(latent) > np.abs(rounded)), rounded, latent)
