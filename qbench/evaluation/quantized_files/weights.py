"""The weights that any tool's quantized file really multiplies by, beside those of the float model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx

from qbench.backends.onnxruntime.backend import OnnxRuntime
from qbench.evaluation.scoring import decibels, power
from qbench.graph.graph import Graph, Node, TensorType, walk
from qbench.quantization.operators import Weight
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

_MIN_ROWS_TO_FIT_COLUMNS = 8  # with fewer, a factor for each column would explain away the rounding too
_FITTING_ROUNDS = 20
_MAX_FITTED_VALUES = 1 << 20
_CLEAR_GAIN_DB = 10


class _Operands(NamedTuple):
    """The positions of an integer weight and its parameters among an operator's inputs."""

    values: int
    scale: int | None  # None where the scale is applied to the operator's output
    zero_point: int
    axis: int  # that has a scale for each entry


_INTEGER_OPERATORS = {
    "QLinearConv": _Operands(3, 4, 5, 0),
    "QLinearConvTranspose": _Operands(3, 4, 5, 1),
    "QLinearMatMul": _Operands(3, 4, 5, -1),
    "QGemm": _Operands(3, 4, 5, -1),
    "ConvInteger": _Operands(1, None, 3, 0),
    "MatMulInteger": _Operands(1, None, 3, -1),
    "MatMulIntegerToFloat": _Operands(1, 3, 5, -1),
    "DynamicQuantizeMatMul": _Operands(1, 2, 3, -1),
    "DynamicQuantizeLSTM": _Operands(1, 8, 9, -1),
}
_LEFT_OPERANDS = _Operands(0, 1, 2, 0)


class _UnknownForm(Exception):
    """Raised where a file computes its weights in a way that is not followed here."""


def _run(graph: Graph, tensor: str, feed: Mapping[str, Array]) -> Array:
    """Have ONNX Runtime compute a tensor as float32, from constants and the fed tensors alone."""
    result = f"{tensor}/as_float"
    cast = Node(result, "Cast", (tensor,), (result,)).with_attributes(to=onnx.TensorProto.FLOAT)
    nodes = (node for node in walk(graph.nodes) if feed.keys().isdisjoint(node.outputs))
    types = {name: TensorType(array.dtype, array.shape) for name, array in feed.items()}
    types[result] = TensorType(np.dtype(np.float32))
    part = replace(graph, nodes=(*nodes, cast), inputs=tuple(feed), outputs=(result,), types=types).pruned()
    if any(name in graph.inputs and name not in feed for node in part.nodes for name in node.reads()):
        raise _UnknownForm
    return np.asarray(OnnxRuntime().load(part).run(feed)[result])


def _values(graph: Graph, tensor: str) -> Array:
    array = graph.constant(tensor)
    return _run(graph, tensor, {}) if array is None else array.astype(np.float32)


def _output_scale(graph: Graph, node: Node) -> Array:
    """Return the constant factors of the Mul nodes that turn an integer product into float."""
    tensor, scale = node.outputs[0], None
    while (reader := graph.only_reader(tensor)) and reader.op in ("Cast", "Add", "Mul"):
        if reader.op == "Add" and scale is not None:
            break
        for other in (name for name in reader.inputs if name != tensor and reader.op == "Mul"):
            product = graph.producers.get(other)  # of the activation's scale and the weight's
            for name in product.inputs if product and product.op == "Mul" else (other,):
                if name in graph.constants and scale is None:
                    scale = _values(graph, name).reshape(-1)
        tensor = reader.outputs[0]
    if scale is None:
        raise _UnknownForm
    return scale


def _of_integer_operator(graph: Graph, node: Node, is_left: bool) -> Array:
    operands = _LEFT_OPERANDS if is_left else _INTEGER_OPERATORS[node.op]
    values, axis = _values(graph, node.inputs[operands.values]), 0 if node.attribute("transB") else operands.axis

    def broadcast(parameter: Array) -> Array:
        if node.op == "DynamicQuantizeLSTM":  # which has its parameters for each direction
            return parameter.reshape(len(values), 1, -1)
        return parameter if parameter.ndim > 1 else parameter.reshape(-1, *[1] * (~axis % values.ndim))

    scale = _output_scale(graph, node) if operands.scale is None else _values(graph, node.inputs[operands.scale])
    zero_point = node.input(operands.zero_point)
    return np.asarray((values - (broadcast(_values(graph, zero_point)) if zero_point else 0)) * broadcast(scale))


def _of_packed_matrix(graph: Graph, node: Node) -> Array:
    """Multiply the identity by a MatMulNBits weight, so that ONNX Runtime does the unpacking."""
    exact = node._replace(inputs=node.inputs[:5]).with_attributes(accuracy_level=None)
    identity = np.eye(node.attribute("K"), dtype=graph.type_of(node.inputs[2]).dtype)
    alone = replace(graph, nodes=tuple(exact if other is node else other for other in walk(graph.nodes)))
    return _run(alone, node.outputs[0], {node.inputs[0]: identity})


def _of_table(graph: Graph, node: Node, float_output: str, rows: int) -> Array:
    """Look up every row of a table that is scaled only after its rows are gathered."""
    ends = (reader.outputs[0] for reader in graph.readers(node.outputs[0]) if reader.op == "DequantizeLinear")
    end = float_output if float_output in graph.producers else next(ends, node.outputs[0])
    indices = np.arange(rows, dtype=graph.type_of(node.inputs[1]).dtype)
    return _run(graph, end, {node.inputs[1]: indices})


def _dequantized(graph: Graph, match: Node, node: Node, weight: Weight, rows: int) -> Array:
    if match.op in _INTEGER_OPERATORS:
        return _of_integer_operator(graph, match, weight.position == 0)
    if match.op == "MatMulNBits":
        return _of_packed_matrix(graph, match)
    operand = match.inputs[weight.position]
    if node.op == "Gather" and not graph.is_float(operand):
        return _of_table(graph, match, node.outputs[0], rows)
    return _values(graph, operand)


def _layouts(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield the ways in which an array can have a shape. A tool may store a matrix transposed."""
    return (layout for layout in (array, array.mT) if layout.shape == shape) if array.ndim > 1 else iter(())


def _likeness(pair: tuple[Array, Array]) -> float:
    first, second = pair
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) or 1))


def weight_pair(graph: Graph, match: Node, node: Node, weight: Weight, floats: Sequence[Array]) -> tuple[Array, Array]:
    """Return a node's float weights and those of its `match` in the quantized graph, with a row for each channel.

    `floats` are the forms that a tool may have started from: with a batch norm folded in, and as they were written.
    """
    try:
        rounded = _dequantized(graph, match, node, weight, len(floats[0]))
        pair = max(((exact, own) for exact in floats for own in _layouts(rounded, exact.shape)), key=_likeness)
    except (_UnknownForm, QbenchError, ValueError, IndexError) as error:
        raise QbenchError(f"The file stores the weights of {node.name!r} in a form that qbench cannot read.") from error
    axis = weight.axis
    exact, rounded = (a.reshape(1, -1) if axis is None else np.moveaxis(a, axis, 0) for a in pair)
    return exact.reshape(len(exact), -1).astype(np.float32), rounded.reshape(len(rounded), -1)


def rescaled_sqnr_db(exact: Array, rounded: Array) -> float | None:
    """Return the weights' SQNR with a factor fitted to each row and column, if that explains most of their error.

    A tool that equalizes a layer multiplies its weights by such factors, and makes up for them elsewhere.
    """
    step = exact.size // _MAX_FITTED_VALUES + 1
    exact, rounded = exact[::step], rounded[::step]
    products, squares = exact * rounded, exact * exact
    columns = np.ones(exact.shape[1], np.float32)
    for _ in range(_FITTING_ROUNDS):
        rows = products @ columns / np.maximum(squares @ columns**2, 1e-30)
        if len(exact) >= _MIN_ROWS_TO_FIT_COLUMNS:
            columns = rows @ products / np.maximum(rows**2 @ squares, 1e-30)
    fitted = float(decibels(*power(exact * rows[:, None] * columns, rounded)))
    return fitted if fitted > decibels(*power(exact, rounded)) + _CLEAR_GAIN_DB else None
