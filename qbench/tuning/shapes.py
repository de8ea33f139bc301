"""Finding the layers whose results, once rounded to whole numbers, decide the shape of an output.

A voice model predicts how long each sound lasts. The smallest error there can add a frame, which shifts all that
follows, so no precision but float is safe for those layers, and no few samples show which of them matter.
"""

from collections.abc import Iterable

from qbench.graph.graph import Graph, Node

_ROUNDING = frozenset({"Ceil", "Floor", "Round"})
# The inputs whose values, and not just their shapes, give the size of an operator's result.
_SIZE_INPUTS = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Loop": (0,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Slice": (1, 2),
    "Split": (1,),
    "SplitToSequence": (1,),
    "Tile": (1,),
    "TopK": (1,),
}


def _computing(graph: Graph, tensors: Iterable[str]) -> list[Node]:
    """Return the nodes on whose values these tensors depend."""
    pending, found = list(tensors), {}
    while pending:
        node = graph.producers.get(pending.pop())
        if node and node.name not in found and node.op not in ("Shape", "Size"):
            found[node.name] = node
            pending += [*node.reads(), *(name for body in node.bodies for name in body.outputs)]
    return list(found.values())


def _rounds(node: Node, graph: Graph) -> bool:
    is_whole = (dtype := graph.type_of(node.outputs[0]).dtype) is not None and dtype.kind in "iu"
    return node.op in _ROUNDING or (node.op == "Cast" and graph.is_float(node.inputs[0]) and is_whole)


def shape_deciders(graph: Graph) -> set[str]:
    """Return the names of the nodes that compute a value which is rounded and then used as a size."""
    sizes = (node.input(index) for node in graph.by_name.values() for index in _SIZE_INPUTS.get(node.op, ()))
    rounded = (node.inputs[0] for node in _computing(graph, sizes) if _rounds(node, graph))
    return {node.name for node in _computing(graph, rounded)}
