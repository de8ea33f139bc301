"""Weights that no plain layer reads: in fused or custom operators, picked or computed at run time, or passed to a body.

Their reader stays as it is, and is handed the weight back in float. That needs no knowledge of the operator.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from qbench.graph.graph import Constant, Graph, Node
from qbench.graph.weights import FLOAT_TYPES, LOOKUPS, MIN_LARGE_VALUES, is_float_weight
from qbench.quantization import traits
from qbench.quantization.operators import Weight
from qbench.support.cache import Array

MASK_MAGNITUDE = 1e3
_MIN_SHARE = 0.02  # of the model's weight bytes, for all such weights together
_MAIN_SHARE = 0.25  # of the model's weight bytes, which no table of anchor boxes reaches
_MIN_VALUES_PER_SCALE = 16
_SAMPLED_VALUES = 4096


def candidates(node: Node, graph: Graph) -> list[int]:
    """Return the positions of a node's large float constants that 8 bits can hold."""
    return [
        position
        for position, name in enumerate(node.inputs)
        if is_float_weight(graph, node, position)
        and graph.constants[name].array.size >= MIN_LARGE_VALUES
        and np.isfinite(graph.constants[name].peak)
    ]


def scale_axis(array: Array) -> int | None:
    """Return the axis along which a scale for each index gives the finest steps."""

    def mean_log_peak(axis: int) -> float:
        others = tuple(other for other in range(array.ndim) if other != axis)
        peaks = np.maximum(array.max(others), -array.min(others)).astype(float)
        return float(np.log(peaks[peaks > 0]).mean()) if peaks.any() else 0

    axes = [axis for axis, size in enumerate(array.shape) if 1 < size <= array.size // _MIN_VALUES_PER_SCALE]
    return min(axes, key=mean_log_peak, default=None)


def cautions(weights: Mapping[str, tuple[Weight, ...]], graph: Graph) -> dict[str, str]:
    """Return why the default recipe leaves some of these nodes' weights in float. Naming a node overrides that."""
    nodes = {name: [graph.by_name[name].inputs[weight.position] for weight in own] for name, own in weights.items()}
    found = {name: why for name, tensors in nodes.items() if (why := _not_weights(graph.by_name[name], tensors, graph))}
    rest = {tensor for name, tensors in nodes.items() if name not in found for tensor in tensors}
    if sum(graph.constants[tensor].array.nbytes for tensor in rest) < _MIN_SHARE * graph.weight_bytes:
        return dict.fromkeys(nodes, "its constant is too small a part of the model to be worth rounding") | found
    return found


def _not_weights(first: Node, tensors: list[str], graph: Graph) -> str | None:
    """Return why a node's constants need exact values, or None. This follows them to the sums that they end in."""
    constants = [graph.constants[tensor] for tensor in tensors]
    if any(constant.peak >= MASK_MAGNITUDE and not _looks_trained(constant) for constant in constants):
        return "its constant holds huge values, as a mask does, which would leave the others no resolution"
    pending, seen = [(first, tensor) for tensor in tensors], set(tensors)
    is_summed, is_mixed = False, first.op not in LOOKUPS
    while pending:
        node, tensor = pending.pop()
        # An operator of another domain is taken to add many values up too.
        if node.domain or node.op.startswith(traits.SUMMING_PREFIXES) or "Normalization" in node.op:
            is_summed = True
            continue
        is_truncated = node.op == "Cast" and graph.type_of(node.outputs[0]).dtype not in FLOAT_TYPES
        if is_truncated or tensor in map(node.input, traits.EXACT_INPUTS.get(node.op, ())):
            return f"its constant goes into a {node.op}, which needs exact values"
        is_mixed |= node.op in traits.ARITHMETIC
        for result in _results(node, graph):
            if result not in seen:
                seen.add(result)
                pending += [(reader, result) for reader in graph.readers(result)]
    is_main = sum(constant.array.nbytes for constant in constants) >= _MAIN_SHARE * graph.weight_bytes
    if is_mixed and not is_summed and not (is_main and all(map(_looks_trained, constants))):
        return "its constant goes into the outputs with no layer after it, as anchor boxes do"
    return None


def _looks_trained(constant: Constant) -> bool:
    """Return whether a constant's values spread to both sides of zero, as those of a mask or of coordinates do not."""
    array = constant.array
    values = array.flat[np.random.default_rng(0).integers(array.size, size=_SAMPLED_VALUES)].astype(float)
    is_balanced = 0.25 < (values < 0).mean() < 0.75
    return bool(is_balanced and np.quantile(np.abs(values), 0.1) * MASK_MAGNITUDE > constant.peak)


def _results(node: Node, graph: Graph) -> Iterator[str]:
    """Yield the tensors that a node's input values go into, within its bodies or beyond the body that it ends."""
    if node.bodies:
        yield from (name for body in node.bodies for name in body.inputs)
    elif node.op not in traits.SHAPE_READERS:
        yield from filter(None, node.outputs)
        ends = graph.results.intersection(node.outputs)
        for owner in graph.by_name.values() if ends else ():
            if any(ends.intersection(body.outputs) for body in owner.bodies):
                yield from filter(None, owner.outputs)
