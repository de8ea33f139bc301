"""Shape inference, constant folding, and fixing dynamic dimensions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from qbench.graph.builder import GraphBuilder
from qbench.graph.deserialize import tensor_type, walk_protos
from qbench.graph.graph import Constant, Graph, Node, expand
from qbench.graph.serialize import single_node_graph, skeleton
from qbench.graph.weights import FLOAT_TYPES
from qbench.support.cache import Array
from qbench.support.errors import QbenchError, suggestion

# Folding these would freeze a random draw, or undo a quantization that the file came with.
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dropout", "DequantizeLinear", "QuantizeLinear")
# The reference evaluator of onnx 1.24 computes some forms of these otherwise than ONNX Runtime does.
_MISCOMPUTED = frozenset({"BatchNormalization", "MaxPool", "RoiAlign"})
_MISCOMPUTED_BEFORE_13 = frozenset({"Softmax", "LogSoftmax", "Hardmax"})
_MAX_GROWTH_BYTES = 4096  # Expand, Tile and the like stay as nodes, to keep the file small
_MAX_ROUNDS = 4


def with_unknown_sizes(graph: Graph, tensors: Sequence[str]) -> Graph:
    """Make every dimension of these tensors unknown, keeping their ranks.

    The sizes that a file declares for an output are often just those of the sample that it was exported with.
    """
    kinds = {name: kind for name in tensors if (kind := graph.type_of(name)).shape}
    free = {name: kind._replace(shape=(None,) * len(kind.shape or ())) for name, kind in kinds.items()}
    return replace(graph, types={**graph.types, **free}) if free else graph


def infer_types(graph: Graph) -> Graph:
    """Return the graph with all the types that ONNX can infer. The declared interface is kept as it is."""
    read_outputs = [name for name in graph.outputs if name in graph.producers and graph.readers(name)]
    inferred = onnx.shape_inference.infer_shapes(skeleton(with_unknown_sizes(graph, read_outputs))[0], data_prop=True)
    infos = (info for g in walk_protos(inferred.graph) for info in (*g.input, *g.value_info, *g.output))
    types = {info.name: tensor_type(info.type) for info in infos}
    for name in (*graph.inputs, *graph.outputs):
        if graph.type_of(name).shape is not None:
            types[name] = graph.type_of(name)
    return replace(graph, types={name: kind for name, kind in types.items() if not kind.is_unknown})


def _evaluate(node: Node, arrays: Mapping[str, Array], opsets: Mapping[str, int]) -> Sequence[Array] | None:
    """Compute a node's outputs with ONNX's reference evaluator, or return None if that cannot be relied on."""
    if node.op in _MISCOMPUTED or (node.op in _MISCOMPUTED_BEFORE_13 and opsets[""] < 13):
        return None
    if node.op == "Unsqueeze" and isinstance(axes := node.attribute("axes"), tuple):
        return [np.expand_dims(arrays[node.inputs[0]], axes)]  # the reference inserts them one by one
    from onnx.reference import ReferenceEvaluator  # slow to import, and many models never need it

    try:
        with np.errstate(all="ignore"):
            values = ReferenceEvaluator(single_node_graph(node, {}), opsets=dict(opsets)).run(None, dict(arrays))
    except Exception:  # the reference lacks some operators; such a node is left for the runtime
        return None
    is_tensors = all(isinstance(value, np.ndarray | np.generic) for value in values)
    return [np.asarray(value) for value in values] if is_tensors else None


def _fold(node: Node, builder: GraphBuilder) -> Sequence[Constant] | None:
    """Return the node's outputs if they are the same for every input."""
    graph = builder.graph
    if node.domain or node.bodies or node.op.startswith(_NEVER_FOLDED) or not node.inputs:
        return None
    if not graph.results.isdisjoint(node.outputs):
        return None
    if node.op == "Shape" and (shape := graph.type_of(node.inputs[0]).shape) is not None:
        sizes = shape[node.attribute("start", 0) : node.attribute("end")]
        return [Constant(np.array(sizes, np.int64))] if all(isinstance(s, int) for s in sizes) else None
    if not all(name in builder.constants for name in node.reads()):
        return None
    first = builder.constants.get(node.inputs[0])
    if first and node.op == "Identity":
        return [first]
    if first and node.op == "Transpose" and first.array.ndim == 2 and node.attribute("perm") != (0, 1):
        return [first.transposed]
    if first and node.op == "Cast" and first.array.nbytes > _MAX_GROWTH_BYTES and first.array.dtype not in FLOAT_TYPES:
        return None  # a weight that the file stores as integers
    arrays = {name: builder.constants[name].array for name in node.reads()}
    values = _evaluate(node, arrays, graph.opsets)
    allowed = 2 * sum(array.nbytes for array in arrays.values()) + _MAX_GROWTH_BYTES
    if values is None or sum(value.nbytes for value in values) > allowed:
        return None
    # numpy's promotion rules differ from ONNX's, so the inferred type decides.
    dtypes = [graph.type_of(name).dtype for name in node.outputs if name]
    return [Constant(v if t is None else v.astype(t, copy=False)) for v, t in zip(values, dtypes, strict=True)]


def _fold_once(graph: Graph) -> Graph:
    builder = GraphBuilder(graph)

    def rewrite(node: Node) -> list[Node]:
        values = _fold(node, builder)
        if values is None:
            return [node]
        builder.constants.update(zip(filter(None, node.outputs), values, strict=True))
        return []

    return builder.finish(expand(graph.nodes, rewrite))


def fold_constants(graph: Graph) -> Graph:
    """Fold constants and infer types, in turn, since each lets the other go further."""
    graph = infer_types(graph)
    for _ in range(_MAX_ROUNDS):
        folded = _fold_once(graph)
        if len(folded.by_name) == len(graph.by_name):
            break
        graph = infer_types(folded)
    return graph


def symbols_of(graph: Graph) -> list[str]:
    """List the names of the inputs' dynamic dimensions."""
    dims = (dim for name in graph.inputs for dim in graph.type_of(name).shape or ())
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, str)))


def fix_shapes(graph: Graph, shapes: Mapping[str, int | tuple[int, ...]]) -> Graph:
    """Give sizes to free dimensions: by a dimension's name, or as the whole shape of an input."""
    sizes: dict[object, int] = {}
    types = dict(graph.types)
    for name, wanted in shapes.items():
        known = symbols_of(graph) if isinstance(wanted, int) else list(graph.inputs)
        if name not in known:
            kind = "free dimension" if isinstance(wanted, int) else "input"
            raise QbenchError(f"The model has no {kind} {name!r}; it has {known}.{suggestion(name, known)}")
        if isinstance(wanted, int):
            sizes[name] = wanted
            continue
        declared = types[name].shape or (None,) * len(wanted)
        pairs = list(zip(declared, wanted, strict=False))
        if len(declared) != len(wanted) or any(isinstance(old, int) and old != new for old, new in pairs):
            raise QbenchError(f"Input {name!r} has the shape {declared}, which cannot be fixed to {wanted}.")
        sizes |= {old: new for old, new in pairs if isinstance(old, str)}
        types[name] = types[name]._replace(shape=wanted)
    for name, kind_of in types.items():
        if kind_of.shape is not None:
            types[name] = kind_of._replace(shape=tuple(sizes.get(dim, dim) for dim in kind_of.shape))
    return replace(graph, types=types)
