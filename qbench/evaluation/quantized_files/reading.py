"""Reading any tool's quantized file in the float model's terms: QDQ, QOperator or dynamic."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx

from qbench.data.tensors import fixed
from qbench.evaluation.candidate import Candidate, NodeView, TensorView
from qbench.evaluation.quantized_files.weights import weight_pair
from qbench.graph.graph import Graph, Node
from qbench.graph.shapes import infer_types
from qbench.importers.load import Source
from qbench.quantization.integer_io import IntegerIO
from qbench.quantization.operators import OPS, spec_of
from qbench.quantization.qtensor import QParams
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

# What quantizers add to the name of a tensor or node that they replace.
_SUFFIX = re.compile(r"(_quantized|_QuantizeLinear_(In|Out)put|_DequantizeLinear_Output|_float|_quant)(_\d+)?$")
_FLOAT_OPS = {spec.lowering.op: op for op, spec in OPS.items() if spec.lowering} | {
    "MatMulInteger": "MatMul",
    "MatMulIntegerToFloat": "MatMul",
    "DynamicQuantizeMatMul": "MatMul",
    "MatMulNBits": "MatMul",
    "ConvInteger": "Conv",
    "DynamicQuantizeLSTM": "LSTM",
    "GatherBlockQuantized": "Gather",
    "Gemm": "MatMul",
    "QGemm": "MatMul",
}
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Cast")


def _family(op: str) -> str:
    return _FLOAT_OPS.get(op, op)


def read_candidate(source: Source, float_source: Source, floats: Graph) -> Candidate:
    """Read a quantized file against `floats`, the normalized graph of `float_source`."""
    try:
        return _read_candidate(source, float_source, floats)
    except (onnx.shape_inference.InferenceError, ValueError, IndexError, KeyError, TypeError) as error:
        raise QbenchError(f"{source.name} is not a valid ONNX model: {error}. Write it again.") from error


def fixed_shapes(quantized: Graph, floats: Graph) -> dict[str, int | tuple[int, ...]]:
    """Return the sizes that a quantized file fixes and its float model leaves free, as a recipe's `shapes`."""
    ports = IntegerIO.from_metadata(quantized.metadata).inputs
    shapes: dict[str, int | tuple[int, ...]] = {}
    for name in floats.inputs:
        ours, theirs = floats.type_of(name).shape, quantized.type_of(name).shape
        order = ports[name].transpose if name in ports else None
        if ours is None or theirs is None or len({len(ours), len(theirs), len(order or ours)}) > 1:
            continue
        sizes = [fixed(theirs[axis]) for axis in np.argsort(order or range(len(ours)))]
        whole = tuple(size for dim, size in zip(ours, sizes, strict=True) if size and fixed(dim) in (None, size))
        if len(whole) == len(ours) and whole != ours:
            shapes[name] = whole
        else:
            shapes |= {dim: size for dim, size in zip(ours, sizes, strict=True) if isinstance(dim, str) and size}
    return shapes


def _distinct_name(source: Source, other: Source) -> str:
    """Return a file's name, with as many of its folders as tell it from the other file."""
    ours, theirs = (one.path.absolute().parts if one.path else (one.name,) for one in (source, other))
    count = next((count for count in range(1, len(ours)) if ours[-count:] != theirs[-count:]), 1)
    return "/".join(ours[-count:])


def _read_candidate(source: Source, float_source: Source, floats: Graph) -> Candidate:
    graph = infer_types(source.graph)
    for kind, ours, theirs in (
        ("inputs", floats.inputs, graph.inputs),
        ("outputs", floats.outputs, graph.outputs),
    ):
        if not set(theirs) >= set(ours) or (kind == "inputs" and len(theirs) > len(ours)):
            raise QbenchError(
                f"{source.name} has the {kind} {list(theirs)}, but the float model has {list(ours)}. "
                "Give two forms of the same model."
            )
    matcher = _Matcher(floats, float_source.graph, graph)
    nodes = {name: matcher.node_view(node) for name, node in floats.by_name.items()}
    io = IntegerIO.from_metadata(graph.metadata)
    tensors = {
        name: view for name in floats.activations if name not in io.inputs and (view := matcher.tensor_view(name))
    }
    return Candidate(graph, io, source.size_bytes, nodes, tensors, file_name=_distinct_name(source, float_source))


class _Quantizers:
    """Reads quantization parameters, weights and precisions from a quantized graph alone."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def _qparams(self, node: Node, first: int) -> QParams | None:
        scale, zero_point = (self._graph.constant(node.input(first + offset)) for offset in (0, 1))
        if scale is None or scale.size != 1:
            return None
        if zero_point is None:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(node.attribute("output_dtype") or onnx.TensorProto.UINT8)
            zero_point = np.zeros((), dtype)
        return (
            QParams(scale.item(), zero_point.item(), zero_point.dtype.name) if zero_point.dtype.kind in "iu" else None
        )

    def qparams_of(self, integers: str) -> QParams | None:
        """Return an integer tensor's quantization parameters, looking back past nodes that only move values."""
        node = self._graph.producers.get(integers)
        if node is None or node.op in ("DequantizeLinear", "DynamicQuantizeLinear"):
            return None
        if node.op in ("QuantizeLinear", "QLinearConcat"):
            return self._qparams(node, int(node.op == "QuantizeLinear"))
        if node.op.startswith("QLinear"):
            return self._qparams(node, 6 if node.op == "QLinearConv" else len(node.inputs) - 2)
        if node.op == "QGemm":
            return self._qparams(node, 7)
        spec = spec_of(node, self._graph)
        return self.qparams_of(node.inputs[0]) if spec and spec.kind == "move" else None

    def stored(self, tensor: str) -> tuple[Array, np.dtype[np.generic]] | None:
        """Return the constant that a tensor is computed from, and the type that it is narrowed to on the way."""
        dtype = None
        while (array := self._graph.constant(tensor)) is None:
            node = self._graph.producers.get(tensor)
            if node is None or node.op not in (*_CONVERSIONS, "Mul", "Sub", "Reshape", "Transpose"):
                return None
            if node.op in ("Mul", "Sub") and not self.stored(node.inputs[1]):
                return None
            dtype = self._graph.type_of(tensor).dtype if node.op == "QuantizeLinear" else dtype
            tensor = node.inputs[0]
        return array, dtype or array.dtype

    def precision(self, node: Node, weight: np.dtype[np.generic] | None) -> str:
        """Return the name of the precision that a node runs in, given the type of its stored weight."""
        writers = [self._graph.producers.get(name) for name in node.inputs]
        first = self._graph.producers.get(node.input(0))
        if node.op.startswith("DynamicQuantize") or (first and first.op == "DynamicQuantizeLinear"):
            return "dynamic"
        if node.op in ("MatMulNBits", "GatherBlockQuantized"):
            return f"w{node.attribute('bits', 4)}"
        is_integer = weight is not None and "int" in weight.name and weight.itemsize == 1
        bits = 4 if weight is not None and weight.name.endswith("int4") else 8
        tensor_qparams = [
            self._qparams(w, 1) for w in writers if w and w.op == "DequantizeLinear" and not self.stored(w.inputs[0])
        ]
        is_wrapped = any(reader.op == "QuantizeLinear" for reader in self._graph.readers(node.outputs[0]))
        if tensor_qparams and (
            is_integer or (len(tensor_qparams) > 1 and node.op == "MatMul") or (is_wrapped and weight is None)
        ):
            return f"w{bits}a{16 if tensor_qparams[0] and tensor_qparams[0].dtype.endswith('16') else 8}"
        if node.op.startswith(("QLinear", "QGemm", "MatMulInteger", "ConvInteger")) or self.qparams_of(node.outputs[0]):
            return "w8a8"
        if is_integer:
            return f"w{bits}"
        return "fp16" if self._graph.type_of(node.outputs[0]).dtype == np.float16 else "float"


class _Matcher:
    """Pairs the float model's nodes and tensors with those of a quantized graph.

    It goes by name where a tool kept the names, and otherwise follows the two graphs side by side.
    """

    def __init__(self, floats: Graph, as_written: Graph, graph: Graph) -> None:
        self._floats, self._as_written, self._graph, self._quantizers = floats, as_written, graph, _Quantizers(graph)
        self._aliases: dict[str, list[str]] = defaultdict(list)
        for name in (*graph.inputs, *graph.producers):
            self._aliases[name if name in floats.names else _SUFFIX.sub("", name)].append(name)
        by_stem = {_SUFFIX.sub("", name): node for name, node in graph.by_name.items()} | graph.by_name
        self._nodes: dict[str, Node] = {}
        self._claimed: set[str] = set()
        for node in floats.by_name.values():
            writers = (graph.producers.get(alias) for alias in self._aliases.get(node.outputs[0], ()))
            named = (by_stem.get(f"{node.name}{ending}") for ending in ("", "_MatMul", "_Q4"))
            for match in (*named, *writers, *self._successors(node)):
                if match and match.name not in self._claimed and _family(match.op) == _family(node.op):
                    self._pair(node, match)
                    break

    def _pair(self, node: Node, match: Node) -> None:
        self._nodes[node.name] = match
        self._claimed.add(match.name)
        tensor = node.outputs[0]
        reader = self._floats.only_reader(tensor)
        spec = spec_of(reader, self._floats) if reader else None
        if reader and spec and spec.clamps and not any(n.op == reader.op for n in self._after(match.outputs[0])):
            # The Relu went into the quantizer, so what looks like its input is its output.
            self._aliases.pop(tensor, None)
            tensor = reader.outputs[0]
        if not self._aliases.get(tensor) and "Integer" not in match.op:
            self._aliases[tensor] = [match.outputs[0]]

    def _after(self, tensor: str) -> Iterator[Node]:
        """Yield the nodes that read a tensor, looking through any Q, DQ and Cast nodes."""
        for reader in self._graph.readers(tensor):
            if reader.op in _CONVERSIONS:
                yield from self._after(reader.outputs[0])
            else:
                yield reader

    def _successors(self, node: Node) -> Iterator[Node]:
        for alias in self._aliases.get(node.input(0), ()):
            yield from self._after(alias)

    def tensor_view(self, tensor: str) -> TensorView | None:
        aliases = self._aliases.get(tensor, [])
        quantizers = [r for name in aliases for r in self._graph.readers(name) if r.op == "QuantizeLinear"]
        writers = [w for name in aliases if (w := self._graph.producers.get(name)) and w.op == "DequantizeLinear"]
        for name in (
            *aliases,
            *(node.outputs[0] for node in quantizers),
            *(node.inputs[0] for node in writers),
        ):
            if qparams := self._quantizers.qparams_of(name):
                return TensorView(name, qparams)
        return next((TensorView(name) for name in aliases if self._graph.is_float(name)), None)

    def node_view(self, node: Node) -> NodeView:
        match = self._nodes.get(node.name)
        if match is None:
            writer = self._floats.producers.get(node.input(0))
            spec = spec_of(node, self._floats)
            if writer and writer.name in self._nodes and spec and spec.clamps:
                fused_into = self.node_view(writer)
                return NodeView(fused_into.precision, "", fused_into.runs_as, is_part=True)
            return NodeView("float", "the quantized file has no node that matches it", "")
        stored = [found for name in match.inputs if name and (found := self._quantizers.stored(name))]
        weight = max((item for item in stored if item[0].ndim > 1), key=lambda item: item[0].size, default=None)
        precision = self._quantizers.precision(match, weight[1] if weight else None)
        reason = "the file leaves it in float" if precision == "float" else ""
        weights = self._weights(node, match) if weight and weight[1] != np.float32 else None
        return NodeView(precision, reason, match.name, False, sum(array.nbytes for array, _ in stored), weights)

    def _weights(self, node: Node, match: Node) -> Callable[[], tuple[Array, Array]] | None:
        spec = spec_of(node, self._floats)
        if not spec or not (weights := spec.weights(node, self._floats)):
            return None
        position, written = weights[0].position, self._as_written.by_name.get(node.name)
        forms = (
            self._floats.constant(node.inputs[position]),
            written and self._as_written.constant(written.input(position)),
        )
        return partial(weight_pair, self._graph, match, node, weights[0], [form for form in forms if form is not None])
