"""What the float model's graph shows about its outputs."""

from qbench.graph.graph import Graph

_SQUASHING = frozenset({"Sigmoid", "HardSigmoid", "Softmax"})
# These pick, move or blend values, so a probability stays one.
_KEEPING = frozenset(
    {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "Slice"}
    | {"Gather", "GatherElements", "GatherND", "TopK", "Where", "Pad", "Clip", "Resize", "Upsample", "MaxPool"}
    | {"ReduceMax", "ReduceMean", "Max", "SequenceConstruct", "ZipMap", "Normalizer"}
)


def is_squashed(graph: Graph, output: str) -> bool:
    """Return whether a Sigmoid or a Softmax writes an output, or a part of it."""
    pending, seen = [output], {output}
    while pending:
        node = graph.producers.get(pending.pop())
        if node is None:
            continue
        if node.op in _SQUASHING:
            return True
        is_product = node.op == "Mul" and graph.constants.keys().isdisjoint(node.inputs)
        sources = node.inputs if node.op in _KEEPING or is_product else [n for b in node.bodies for n in b.outputs]
        pending += [name for name in sources if name not in seen]
        seen.update(sources)
    return False


def is_class_map(graph: Graph, output: str) -> bool:
    """Return whether an output maps each class's name or number to its score, as scikit-learn's exports do."""
    return output in graph.producers and graph.producers[output].op == "ZipMap"
