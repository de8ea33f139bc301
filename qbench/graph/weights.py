"""Finding the weights of any graph, float or quantized, and how each is stored."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx

from qbench.graph.graph import Graph, Node
from qbench.support.cache import Array

FLOAT_TYPES = frozenset(map(np.dtype, (np.float32, np.float16, np.float64, ml_dtypes.bfloat16)))
LOOKUPS = frozenset({"Gather", "GatherElements", "GatherND", "Slice"})
MIN_LARGE_VALUES = 512  # with fewer, the scales and the nodes that apply them take back most of the saving

_QUANTIZED_OP = re.compile(r"(?i:quantize)|Integer|NBits|Bnb4|^Q[A-Z]")
_DATA_MOVEMENT_OPS = LOOKUPS | {"Transpose", "Reshape", "Identity", "Clip"}
_VECTOR_READERS = LOOKUPS | {"Reshape", "MatMul", "Einsum"}  # to any other, a vector is a bias or a gain
_UNPACKING = frozenset({"Cast", "Sub", "Mul", "Reshape"})
_CONVERSIONS = _UNPACKING | {"QuantizeLinear", "Clip", "DequantizeLinear"}
_MAJORITY_OF_VALUES = 0.9


class StoredWeight(NamedTuple):
    """A weight as the file stores it, in float or as integers."""

    name: str
    array: Array
    is_quantized: bool  # whether the model computes with it rounded, even if the file holds it as float

    @property
    def is_float(self) -> bool:
        return self.array.dtype in FLOAT_TYPES

    @property
    def size_bytes(self) -> int:
        return self.array.nbytes // (2 if self.array.dtype.name.endswith("int4") else 1)


def is_quantized_op(node: Node) -> bool:
    """Return whether a node quantizes, dequantizes or computes on integers, judging by its operator's name."""
    return bool(_QUANTIZED_OP.search(node.op))


def is_matrix(array: Array) -> bool:
    """Return whether an array spans two axes or more, as no bias or gain for each channel does."""
    return array.size > max(array.shape, default=1)


def is_float_weight(graph: Graph, node: Node, position: int) -> bool:
    """Return whether a node's input is a float matrix, or a large vector that it uses as one, and no scale."""
    array = graph.constant(node.inputs[position])
    if array is None or array.dtype not in FLOAT_TYPES or is_quantized_op(node):
        return False
    if node.op in ("Mul", "Sub") and any(_is_unpacked(graph, name) for name in node.inputs):
        return False
    return is_matrix(array) or (node.op in _VECTOR_READERS and array.size >= MIN_LARGE_VALUES)


def _is_unpacked(graph: Graph, tensor: str) -> bool:
    """Return whether a tensor is an integer constant on its way to becoming float."""
    while (node := graph.producers.get(tensor)) and node.op in _UNPACKING:
        tensor = node.input(0)
    return tensor in graph.constants and graph.constants[tensor].array.dtype not in FLOAT_TYPES


def _is_dequantized(graph: Graph, tensor: str) -> bool:
    """Return whether an integer tensor is read as quantized values, and not as a mask, indices or zero points."""
    for node in graph.readers(tensor):
        if is_quantized_op(node) and tensor != node.input(3 if "NBits" in node.op or "Block" in node.op else 2):
            return True
        if node.op in _DATA_MOVEMENT_OPS and tensor == node.inputs[0] and _is_dequantized(graph, node.outputs[0]):
            return True
        is_widened = node.op == "Cast" and node.attribute("to") in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
        if is_widened and any(reader.op in _UNPACKING for reader in graph.readers(node.outputs[0])):
            return True
    return False


def _is_used_as_matrix(graph: Graph, tensor: str) -> bool:
    """Return whether a vector, once it is unpacked, reaches a node that makes more than a bias or a gain of it."""
    readers = (node for node in graph.readers(tensor) if node.op in ("MatMul", "Einsum") or tensor == node.inputs[0])
    return any(
        node.op in _VECTOR_READERS or (node.op in _CONVERSIONS and _is_used_as_matrix(graph, node.outputs[0]))
        for node in readers
    )


def stored_weights(graph: Graph) -> list[StoredWeight]:
    """List the constants that are weights, leaving out biases, scales, zero points, masks and indices."""
    found = []
    for name, constant in graph.constants.items():
        array = constant.array
        if array.size < MIN_LARGE_VALUES and not is_matrix(array):
            continue
        readers, is_weight = graph.readers(name), is_matrix(array) or _is_used_as_matrix(graph, name)
        if array.dtype not in FLOAT_TYPES:
            is_mask = array.dtype == bool or (array.dtype == np.uint8 and constant.peak <= 1)
            if array.itemsize <= 2 and not is_mask and is_weight and _is_dequantized(graph, name):
                found.append(StoredWeight(name, array, True))
        elif is_weight and any(node.op == "QuantizeLinear" and node.inputs[0] == name for node in readers):
            found.append(StoredWeight(name, array, True))
        elif any(is_float_weight(graph, node, node.inputs.index(name)) for node in readers):
            found.append(StoredWeight(name, array, False))
    return found


def attribute_weights(node: Node) -> dict[str, int]:
    """Return the sizes in bytes of a node's long lists of floats, such as the coefficients of a LinearClassifier."""
    return {
        f"{node.name}.{name}": 4 * len(values)
        for name, values in node.attributes
        if isinstance(values, tuple) and len(values) >= MIN_LARGE_VALUES and isinstance(values[0], float)
    }


def is_most(part: Sequence[StoredWeight], whole: Sequence[StoredWeight]) -> bool:
    """Return whether some weights are more than half of a model's, or hold nearly all of its values."""
    values, total = (sum(weight.array.size for weight in weights) for weights in (part, whole))
    return 2 * len(part) > len(whole) or values > _MAJORITY_OF_VALUES * total


def is_quantized(graph: Graph) -> bool:
    """Return whether most of a graph's weights are quantized. One with only a few is still a float model."""
    weights = stored_weights(graph)
    return is_most([weight for weight in weights if weight.is_quantized], weights)
