"""A quantized model in the float model's terms, whether qbench built it or another tool did."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from qbench.calibration.affine import Affine
from qbench.graph.graph import MICROSOFT, Graph, walk
from qbench.graph.passes.normalize import QUANTIZERS_KEY
from qbench.graph.serialize import file_size
from qbench.graph.weights import attribute_weights, stored_weights
from qbench.quantization.activations import useful_range
from qbench.quantization.integer_io import IntegerIO
from qbench.quantization.operators import LOOKUP, UNBOUNDED, Bounds
from qbench.quantization.plan import Plan
from qbench.quantization.qtensor import QParams
from qbench.quantization.weights import QuantizedWeight, folded
from qbench.recipe.recipe import Budget, Recipe
from qbench.recipe.selection import ignored_outputs
from qbench.rewrite.build import Built
from qbench.support.cache import Array, LazyMapping, digest


class NodeView(NamedTuple):
    """What became of one of the float model's nodes in the quantized model."""

    precision: str
    reason: str
    runs_as: str  # the node of the quantized graph that does its work, or ""
    is_part: bool = False  # whether it is fused into that node
    weight_bytes: int = 0
    weights: Callable[[], tuple[Array, Array]] | None = None  # float and dequantized, a row per channel


class TensorView(NamedTuple):
    """Where one of the float model's tensors is found in the quantized graph, and how it is quantized there."""

    name: str  # in the quantized graph: its integers if it is quantized, or else its float values
    qparams: QParams | None = None
    affine: Affine | None = None
    useful: Bounds = UNBOUNDED  # clipping beyond this changes nothing downstream, so it counts as no error

    def real(self, values: Array) -> Array:
        """Convert the quantized graph's values of this tensor to the float values that they stand for."""
        values = self.qparams.dequantize(values) if self.qparams and values.dtype.kind != "f" else values
        return self.affine.undo(values) if self.affine else values

    def rounded(self, values: Array) -> Array:
        """Quantize and dequantize float values with this tensor's parameters alone."""
        assert self.qparams
        return self.real(self.qparams.rounded(self.affine.apply(values) if self.affine else values))


class FloatWeights(NamedTuple):
    """The weights that a quantized file still holds in a float type."""

    share: float = 0.0  # of the bytes of all its weights
    largest: str = ""
    largest_bytes: int = 0
    reader: str = ""  # a node that reads the largest


@dataclass(frozen=True, eq=False)
class Candidate:
    """A quantized graph, with its nodes and tensors mapped to those of the float model."""

    graph: Graph
    io: IntegerIO
    size_bytes: int
    nodes: Mapping[str, NodeView]  # by the float model's names
    tensors: Mapping[str, TensorView]
    budget: Budget | None = None
    plan: Plan | None = None
    notes: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # the outputs that are left out of the verdict
    file_name: str = ""  # of one that was read from a quantized file

    @cached_property
    def key(self) -> str:
        """A hash that is equal for candidates that give equal results."""
        return digest(self.graph.key, self.io)

    @cached_property
    def float_weights(self) -> FloatWeights:
        weights, graph = stored_weights(self.graph), self.graph
        floats = [(own.size_bytes, own.name, graph.readers(own.name)[0]) for own in weights if own.is_float]
        for node in graph.by_name.values():
            floats += [(size, name, node) for name, size in attribute_weights(node).items()] if node.domain else ()
        if not floats:
            return FloatWeights()
        float_bytes = sum(size for size, _, _ in floats)
        integer_bytes = sum(own.size_bytes for own in weights if not own.is_float)
        size, name, reader = max(floats, key=lambda item: item[0])
        return FloatWeights(float_bytes / (float_bytes + integer_bytes), name, size, reader.origin or reader.name)

    @property
    def recipe(self) -> Recipe | None:
        return self.plan.recipe if self.plan else None

    @property
    def contrib_ops(self) -> tuple[str, ...]:
        nodes = walk(self.graph.nodes) if MICROSOFT in self.graph.opsets else ()
        return tuple(sorted({node.op for node in nodes if node.domain == MICROSOFT}))


def _weight_pair(weight: QuantizedWeight) -> tuple[Array, Array]:
    shape = weight.rows.shape
    return folded(weight.layer, weight.plan)[0].reshape(shape), weight.dequantized().reshape(shape)


def _node_view(name: str, built: Built) -> NodeView:
    plan, config = built.plan, built.plan.configs[name]
    weights = plan.weights.get(name, ())
    if weights:
        count = sum(w.rows.size * w.plan.bits // 8 + w.scale.nbytes for w in weights if not w.twin)
    else:
        constants = (plan.graph.constant(tensor) for tensor in plan.graph.by_name[name].inputs)
        count = sum(array.nbytes for array in constants if array is not None)
        count //= 2 if config.spec.arithmetic == "half" or config.bits == 16 else 4 if config.operands else 1
    runs_as = name if name in built.graph.by_name else config.fused_into
    pair = (lambda: _weight_pair(weights[0])) if weights else None
    return NodeView(config.precision, config.reason, runs_as, runs_as != name, count, pair)


def _tensor_views(built: Built) -> dict[str, TensorView]:
    plan, graph = built.plan, built.graph
    tensors = {}
    for name in plan.graph.activations:
        qparams = plan.qparams_of(name)
        integers = built.integers.get((name, 16 if qparams and qparams.dtype.endswith("16") else 8), "")
        floats = built.renamed.get(name, name)
        if qparams and (integers in graph.producers or integers in graph.inputs):
            tensors[name] = TensorView(
                integers, qparams, plan.affines.get(name), useful_range(plan.assignment.structure, name)
            )
        elif (floats in graph.producers or floats in graph.inputs) and graph.is_float(floats):
            tensors[name] = TensorView(floats)
        elif built.halves.get(name) in graph.producers:
            tensors[name] = TensorView(built.halves[name])
    return tensors


def from_built(built: Built) -> Candidate:
    """Return the candidate for a graph that qbench has built from a recipe."""
    plan, graph = built.plan, built.graph
    notes, roles = [], plan.assignment.structure.roles
    if QUANTIZERS_KEY in plan.graph.metadata:
        notes.append(
            "The model came as a QDQ file. Figures are against that file with its quantizers taken out; "
            "compare scores it against its original."
        )
    if plan.target.is_simulated:
        notes.append(f"Simulated: ONNX Runtime ran this file, not {plan.target.name}, whose rounding and speed differ.")
    if any(config.precision == "w8" and roles[name].spec is not LOOKUP for name, config in plan.configs.items()):
        notes.append("w8 layers are turned back into float on loading: that saves disk, not RAM or time.")
    if any(config.precision == "fp16" for config in plan.configs.values()):
        notes.append("On a CPU, ONNX Runtime computes most fp16 nodes in float32, so only the weights' rounding shows.")
    # An edit's first figure needs neither.
    nodes = LazyMapping(lambda: {name: _node_view(name, built) for name in plan.configs})
    tensors = LazyMapping(lambda: _tensor_views(built))
    budget, ignored = plan.recipe.budget, ignored_outputs(plan.recipe, plan.graph.outputs)
    return Candidate(graph, plan.integer_io, file_size(graph), nodes, tensors, budget, plan, tuple(notes), ignored)
