"""What a graph alone, without data, says about each node: which precisions it can have, and whether they would pay."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qbench.graph.graph import Constant, Graph, Node
from qbench.graph.weights import is_float_weight
from qbench.quantization import traits
from qbench.quantization.file_quantizers import FileQuantizers
from qbench.quantization.indirect import MASK_MAGNITUDE, candidates, cautions, scale_axis
from qbench.quantization.operators import INDIRECT, LOOKUP, UNBOUNDED, Bounds, OpSpec, Weight, spec_of
from qbench.recipe.precisions import PRECISIONS, STATIC, Precision, precisions_of
from qbench.recipe.targets import Target

MASK = "attention mask: its huge values would leave the scores no resolution"
_PREQUANTIZED = "the model came with it quantized"

# The precisions whose kernels need to know how a weight is laid out.
_NEED_LAYOUT = precisions_of("dynamic") | {name for name, spec in PRECISIONS.items() if spec.has_blocks}


class Role(NamedTuple):
    """What the operator table says about one node, given its constants and its place in the graph."""

    spec: OpSpec | None
    weights: tuple[Weight, ...] = ()
    operands: tuple[int, ...] = ()  # the inputs that are quantized as activations under a static precision
    refusal: str | None = None  # why it can only be float
    obstacle: str | None = None  # why it cannot have integer activations
    is_indirect: bool = False  # whether it has weights without being a layer, so that they can only be stored small

    @property
    def is_weighted(self) -> bool:
        """Whether it is a layer, which is quantized for its own sake. Quantization only propagates to other nodes."""
        return bool(self.weights) and not self.is_indirect


class Structure:
    """The analysis of a graph for one target: each node's role, and the biases and clamps that can be fused."""

    def __init__(
        self, graph: Graph, target: Target, ops: Mapping[str, OpSpec] | None = None, all_weights: bool = True
    ) -> None:
        self.graph, self.target, self.ops, self.all_weights = graph, target, ops, all_weights
        # A target that wants Q/DQ everywhere keeps only a QDQ file's ranges.
        self.file = FileQuantizers() if target.placement == "everywhere" else FileQuantizers.of(graph)
        self.before_softmax = self._upstream((n.inputs[0] for n in self._nodes("Softmax")), traits.BEFORE_SOFTMAX)
        self.last = self._upstream(graph.outputs, traits.AFTER_LAST_LAYER)
        self._masks = self._find_masks()
        self._sizes = self._find_sizes()
        self.roles = {name: self._role(node) for name, node in graph.by_name.items()}
        self.cautions = self._add_indirect_weights() if all_weights and "w8" in target.precisions else {}
        self.before_layers = self._find_before_layers()
        self.bias_adds = {n.name: add for n in self._nodes("MatMul") if (add := self._bias_add(n))}
        self.fused_into = {add.name: name for name, add in self.bias_adds.items()}
        self.clamps = {name: clamp for name, node in graph.by_name.items() if (clamp := self._clamp_after(node))}
        self.propagated = self._find_propagated()
        self.prequantized = self._find_prequantized()

    def _nodes(self, op: str) -> list[Node]:
        return [node for node in self.graph.by_name.values() if node.op == op and not node.domain]

    def _upstream(self, tensors: Iterable[str], through: frozenset[str]) -> set[str]:
        """Return some tensors, and all that reach them through the given operators alone."""
        found = set(tensors)
        for node in reversed(self.graph.by_name.values()):
            for body in node.bodies if node.op == "If" else ():
                found.update(inner for inner, outer in zip(body.outputs, node.outputs, strict=True) if outer in found)
            if node.op in through and not found.isdisjoint(node.outputs):
                found.update(node.inputs)
        return found

    def _find_masks(self) -> set[str]:
        """Return the tensors on the way to a Softmax that hold, or were mixed with, a huge constant."""
        masks = set()
        for name in self.before_softmax:
            array = self.graph.constant(name)
            if array is not None and self.graph.is_float(name) and (np.abs(array) >= MASK_MAGNITUDE).any():
                masks.add(name)
        for node in self.graph.by_name.values():
            if node.op in traits.BEFORE_SOFTMAX and not masks.isdisjoint(node.inputs):
                masks.update(self.before_softmax.intersection(node.outputs))
        return masks

    def _find_sizes(self) -> set[str]:
        """Return the tensors that are computed from shapes and small constants alone."""
        sizes: set[str] = set()
        for node in self.graph.by_name.values():
            varying = [name for name in node.reads() if name not in self.graph.constants]
            is_small = all(self.graph.constants[n].array.size <= 16 for n in node.reads() if n not in varying)
            if node.op in traits.SHAPE_READERS or (varying and is_small and sizes.issuperset(varying)):
                sizes.update(node.outputs)
        return sizes

    def _find_before_layers(self) -> set[str]:
        """Return the tensors that a layer with weights depends on. The others belong to the postprocessing."""
        found: set[str] = set()
        for name, node in reversed(self.graph.by_name.items()):
            if self.roles[name].is_weighted or not found.isdisjoint(node.outputs):
                found.update(node.inputs, *(body.outputs for body in node.bodies))
        return found

    def _find_prequantized(self) -> set[str]:
        """Return the results of the nodes that were already quantized in the file, wherever they are moved to."""
        found: set[str] = set()
        for name, role in self.roles.items():
            node = self.graph.by_name[name]
            if role.refusal == _PREQUANTIZED or (role.spec and role.spec.kind == "move" and node.inputs[0] in found):
                found.update(node.outputs)
        return found

    def _role(self, node: Node) -> Role:
        graph, spec = self.graph, spec_of(node, self.graph, self.ops)
        producers = (graph.producers.get(name) for name in node.inputs)
        if "quantize" in node.op.lower() or any(p and p.op == "DequantizeLinear" for p in producers):
            return Role(None, refusal=_PREQUANTIZED)
        if node.outputs[0] in self._sizes:
            return Role(None, refusal="shape arithmetic, which must stay exact")
        if node.op != "Softmax" and not self._masks.isdisjoint(node.inputs):
            return Role(None, refusal=MASK)
        if node.bodies:
            return Role(None, refusal="control flow; the nodes inside it are listed by themselves")
        if not graph.is_float(node.outputs[0]) and node.op not in ("LSTM", "GRU"):
            return Role(None, refusal="its result is not float32")
        if self.target.placement == "everywhere":
            spec = self._wrapping(node, spec)
        if spec is None or (spec.kind == "stored" and not spec.weights(node, graph)):
            is_norm = any(word in node.op for word in traits.NORMALIZING_WORDS)
            return Role(None, refusal="normalization, which is left exact" if is_norm else "it has no integer kernel")

        weights = spec.weights(node, graph)
        if self.file and weights and (refusal := self._unfit_in_file(node, weights)):
            return Role(None, refusal=refusal)
        indices = range(len(node.inputs)) if spec.inputs is None else spec.inputs
        # Integer kernels want unsigned integers on the left, so a weight there is treated as an operand.
        apart = [weight.position for weight in weights if weight.position or spec.kind == "stored"]
        operands = tuple(i for i in indices if graph.is_float(node.input(i)) and i not in apart)
        constants = (graph.constants.get(name) for name in node.inputs if graph.is_float(name))
        if not spec.clamps and not all(c is None or np.isfinite(c.peak) for c in constants):
            return Role(None, refusal="one of its constants holds NaN or infinity")
        obstacle = spec.obstacle(node, graph)
        if not self._masks.isdisjoint(node.inputs):
            obstacle = MASK
        elif (not operands and not weights) or (spec.kind == "product" and not graph.is_float(node.inputs[0])):
            obstacle = "its inputs are not float32"
        return Role(spec, weights, operands, obstacle=obstacle)

    def _unfit_in_file(self, node: Node, weights: tuple[Weight, ...]) -> str | None:
        """Return why a layer of a QDQ file cannot be a plain one without a change to its quantized constants."""
        if any((own := self.file.weight(node.inputs[at])) and own.axis not in (None, axis) for at, axis in weights):
            return "the file's scales do not lie along its output channels"
        if node.op != "Gemm" or (matrix := self.graph.constant(node.inputs[1])) is None:
            return None
        bias, columns = self.graph.constant(node.input(2)), matrix.shape[0 if node.attribute("transB") else 1]
        has_plain_bias = not node.input(2) or (bias is not None and bias.shape == (columns,))
        is_plain = has_plain_bias and node.attribute("alpha", 1) == node.attribute("beta", 1) == 1
        return None if is_plain else "the file gives it an alpha, a beta or a bias that no integer kernel takes"

    def _add_indirect_weights(self) -> dict[str, str]:
        """Give every other reader of a weight a role. Return why the default recipe leaves some of them in float."""
        graph = self.graph
        # A weight that a layer reads too keeps that layer's axis, so that it is stored once.
        axes: dict[Constant, int | None] = {}
        for name, role in self.roles.items():
            for position, axis in role.weights:
                constant = graph.constants[graph.by_name[name].inputs[position]]
                axes[constant] = axis
                if constant.array.ndim == 2 and axis is not None:
                    axes.setdefault(constant.transposed, 1 - axis)

        def weight(node: Node, position: int) -> Weight:
            constant = graph.constants[node.inputs[position]]
            if own := self.file.weight(node.inputs[position]):
                return Weight(position, own.axis)
            if constant not in axes:
                axes[constant] = scale_axis(constant.array)
            return Weight(position, axes[constant])

        found = {}
        for name, role in self.roles.items():
            node = graph.by_name[name]
            if role.weights:
                continue
            rounded = [i for i, n in enumerate(node.inputs) if self.file.weight(n) and is_float_weight(graph, node, i)]
            positions = rounded or [i for i in candidates(node, graph) if node.inputs[i] not in self._masks]
            if not positions:
                continue
            found[name] = weights = tuple(weight(node, position) for position in positions)
            # These can still compute on integers, with the constant as an operand.
            if role.spec and (role.spec.kind == "requantize" or node.op == "MatMul"):
                role = role._replace(spec=replace(role.spec, precisions=role.spec.precisions - _NEED_LAYOUT | {"w8"}))
            else:
                halves = role.spec.precisions & {"fp16"} if role.spec else set()
                role = Role(replace(INDIRECT, precisions=INDIRECT.precisions | halves), refusal=role.refusal)
            self.roles[name] = role._replace(weights=weights, is_indirect=True)
        return cautions(found, graph)

    def _wrapping(self, node: Node, spec: OpSpec | None) -> OpSpec | None:
        """Return a node's row for a target that wants Q/DQ around every operator, with or without a CPU kernel."""
        if node.op == "Cast" or not any(map(self.graph.is_float, node.inputs)):
            return None
        if spec is LOOKUP or (spec and spec.kind == "move" and spec.obstacle(node, self.graph)):
            return OpSpec("requantize")
        if spec and spec.kind == "stored" and spec.bias is not None:
            return replace(spec, kind="product", precisions=STATIC)
        if spec is None or spec.kind in ("stored", "half"):
            return OpSpec("requantize", inputs=None, output_range=spec.output_range if spec else None)
        return spec

    def _bias_add(self, node: Node) -> Node | None:
        """Return the Add that gives a MatMul its bias, if there is one."""
        add = self.graph.only_reader(node.outputs[0])
        if (
            not add
            or add.op != "Add"
            or self.roles[add.name].refusal
            or not self.roles[node.name].is_weighted
            or Weight(1, 1) not in self.roles[node.name].weights
        ):
            return None
        columns = self.graph.constants[node.inputs[1]].array.shape[1]
        biases = [array for name in add.inputs if (array := self.graph.constant(name)) is not None]
        is_bias = biases and biases[0].shape == (columns,) and self.target.placement != "everywhere"
        return add if is_bias else None

    def only_feeds_gelu(self, tensor: str) -> bool:
        """Return whether a tensor's readers are a GELU that is spelled out, as x * (1 + Erf(x / √2)) in some order."""
        graph, readers = self.graph, [node for node in self.graph.readers(tensor) if node.op != "Shape"]

        def factor(node: Node) -> float | None:
            operand = next((a for name in node.inputs if (a := graph.constant(name)) is not None), None)
            return operand.item() if operand is not None and operand.size == 1 else None

        def after(node: Node | None, op: str) -> Node | None:
            reader = graph.only_reader(node.outputs[0]) if node else None
            return reader if reader and reader.op == op else None

        for scaled, other in (readers, readers[::-1]) if len(readers) == 2 else ():
            gate = after(after(scaled, "Erf"), "Add")
            root = {"Mul": 2**-0.5, "Div": 2**0.5 if scaled.inputs[0] == tensor else math.nan}.get(scaled.op, math.nan)
            if not gate or factor(gate) != 1 or not math.isclose(factor(scaled) or 0, root, rel_tol=0.01):
                continue
            # The factor of a half may be on the gate, on the tensor, or on their product.
            product = after(gate, "Mul")
            product = after(product, "Mul") if product and factor(product) else product
            return bool(product) and other.op == "Mul" and product is (after(other, "Mul") if factor(other) else other)
        return False

    def product_of(self, node: Node) -> str:
        """Return a node's first output, after its bias Add if it has one."""
        return self.bias_adds.get(node.name, node).outputs[0]

    def _clamp_after(self, node: Node) -> Node | None:
        """Return the Relu or Clip that could fold into the quantizer on a node's output."""
        spec, reader = self.roles[node.name].spec, self.graph.only_reader(self.product_of(node))
        if not spec or spec.kind not in ("product", "requantize") or spec.output_range or not reader:
            return None
        role = self.roles[reader.name]
        can_fold = role.spec and role.spec.clamps and not role.obstacle
        return reader if can_fold and node.name not in self.fused_into else None

    def is_clamp(self, node: Node) -> bool:
        """Return whether a node only clamps its input, as Relu and Clip do."""
        spec = spec_of(node, self.graph, self.ops)
        return spec is not None and spec.clamps

    def input_range(self, node: Node) -> Bounds:
        """Return the range of inputs beyond which a node's result no longer changes."""
        spec = self.roles[node.name].spec
        return spec.input_range(node, self.graph) if spec else UNBOUNDED

    def objection(self, name: str, precision: Precision, contrib_ops: bool) -> str | None:
        """Return why a node cannot have a precision, or None if it can."""
        role, node = self.roles[name], self.graph.by_name[name]
        if precision == "float":
            return None
        if role.spec is None:
            return role.refusal
        if precision not in role.spec.precisions:
            if precision in STATIC:
                return role.refusal or "it has no integer kernel"
            return f"{node.op} has no {precision} form" if role.weights else "it has no weights"
        if precision in STATIC:
            return role.obstacle
        if PRECISIONS[precision].weight_bits and not role.weights:
            return "it has no weights"
        is_dynamic = PRECISIONS[precision].arithmetic == "dynamic"
        if is_dynamic and role.spec.kind == "product" and role.weights[0].axis is None:
            return "its weight is not a plain matrix on the right"
        if is_dynamic and node.op == "LSTM" and node.attribute("layout"):
            return "DynamicQuantizeLSTM cannot have the batch first"
        if is_dynamic and node.op == "LSTM" and not contrib_ops:
            return "DynamicQuantizeLSTM is a com.microsoft operator, which the recipe forbids"
        return None

    def _find_propagated(self) -> set[str]:
        """Return the weightless nodes whose inputs are all integers anyway, if every layer is quantized.

        Deciding this once, for the default recipe, keeps an edit's effect in its own neighbourhood.
        """
        graph = self.graph
        able = {
            name: role
            for name, role in self.roles.items()
            if role.spec and role.spec.kind != "stored" and not self.objection(name, "w8a8", True)
        }
        integers = {graph.by_name[n].inputs[i] for n, role in able.items() if role.is_weighted for i in role.operands}
        foldable: set[str] = set()
        propagated = set()
        for name, role in able.items():
            node, spec = graph.by_name[name], role.spec
            assert spec
            varying = [node.inputs[i] for i in role.operands if node.inputs[i] not in graph.constants]
            if name in foldable or (not role.is_weighted and varying and integers.issuperset(varying)):
                if spec.caution or name in self.fused_into or (node.op == "Clip" and name not in foldable):
                    continue
                propagated.add(name)
            elif not role.is_weighted:
                continue
            if not spec.float_output:
                integers.update(node.outputs)
            if name in self.clamps:
                foldable.add(self.clamps[name].name)
        return propagated
