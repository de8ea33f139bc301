"""Giving each node its precision, and finding the tensors that are quantized as a result."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from qbench.calibration.summary import Summary
from qbench.graph.graph import Node
from qbench.quantization import traits
from qbench.quantization.indirect import MASK_MAGNITUDE
from qbench.quantization.operators import LOOKUP
from qbench.quantization.structure import MASK, Structure
from qbench.recipe.precisions import PRECISIONS, STATIC, Precision, PrecisionSpec
from qbench.recipe.selection import ResolvedSettings
from qbench.support.replay import MemoTable, Recordings

BY_HAND = "set to float"
_FLOAT_IN_FILE = "the file has it in float"
_MAX_HALF = float(np.finfo(np.float16).max)
_MAX_CONCAT_RATIO = 16  # past this, the narrowest input would keep under 4 of its 8 bits
_MAX_RESULT_RATIO = 10  # past this, the narrowest channel would be left with under 25 dB

Observe = Callable[[str], Summary | None]


class NodeConfig(NamedTuple):
    """The precision that one node gets, and why."""

    precision: Precision
    reason: str = ""  # why it is not what was asked for, or why it is float
    operands: tuple[int, ...] = ()  # the inputs that it reads through DequantizeLinear
    fused_into: str = ""  # the node that this bias, Relu or Clip is a part of

    @property
    def spec(self) -> PrecisionSpec:
        return PRECISIONS[self.precision]

    @property
    def bits(self) -> int | None:
        """The width of the node's activations, if their ranges are calibrated."""
        return PRECISIONS[self.precision].activation_bits


@dataclass(frozen=True)
class Assignment:
    """The precision that each node gets under a recipe, and the tensors that are quantized as a result."""

    structure: Structure = field(repr=False, compare=False)
    choices: Mapping[str, ResolvedSettings] = field(repr=False)  # what the recipe asks of each node
    configs: Mapping[str, NodeConfig]  # what each node gets
    stored: Mapping[str, int]  # the tensors that exist only as integers, and their bits
    users: Mapping[tuple[str, int], tuple[str, ...]]  # the nodes around each quantized tensor, by its name and bits

    def wanted(self, name: str) -> Precision:
        """Return the precision that the recipe asks for a node, with "auto" resolved."""
        precision = self.choices[name].settings.precision
        return self.structure.target.default_precision if precision == "auto" else precision

    def result_of(self, node: Node) -> str:
        """Return a node's first output, after the bias Add and the Relu or Clip that are fused into it."""
        graph, tensor = self.structure.graph, node.outputs[0]
        while (reader := graph.only_reader(tensor)) and self.configs[reader.name].fused_into == node.name:
            tensor = reader.outputs[0]
        return tensor

    def owns_bias(self, name: str) -> bool:
        """Return False for a MatMul whose bias Add was given a precision of its own, and True for any other node."""
        add = self.structure.bias_adds.get(name)
        return add is None or self.configs[add.name].fused_into == name


class Assigner:
    """Builds one `Assignment`, in several sweeps over the nodes.

    `observe` gives calibration statistics; without it, only the graph's structure is considered. `demanded` are the
    tensors that the user wants quantized, such as those with a range set by hand. `recordings` holds earlier sweeps
    over the same statistics, of which only what differs is redone.
    """

    def __init__(
        self,
        structure: Structure,
        choices: Mapping[str, ResolvedSettings],
        demanded: Iterable[str],
        contrib_ops: bool,
        observe: Observe | None,
        recordings: Recordings,
    ) -> None:
        self.structure, self._graph, self._placement = structure, structure.graph, structure.target.placement
        self._contrib_ops, self._observe = contrib_ops, observe or (lambda _: None)
        self._memo = memo = MemoTable(recordings, (structure, contrib_ops, observe is None))
        self.choices = memo.table(choices)
        self._demanded = memo.table(dict.fromkeys([*demanded, *structure.file.activations], True))
        # Tensors, with the bits or the precision that they come in.
        self._available: dict[tuple[str, int | str | None], bool] = memo.table()
        self.configs: dict[str, NodeConfig] = memo.table()
        self.stored: dict[str, int] = memo.table()
        self.users: dict[tuple[str, int], tuple[str, ...]] = memo.table()
        self._draft = Assignment(structure, self.choices, self.configs, self.stored, self.users)

    def assign(self) -> Assignment:
        """Give each node a precision, fuse biases and clamps, and find the quantized tensors."""
        structure, nodes, each = self.structure, self._graph.by_name.values(), self._memo.each
        each(self._choose, nodes)
        each(self._fuse_bias, structure.bias_adds)
        each(self._note_operands, nodes)
        each(self._float_if_inputs_are_float, nodes)
        if self._placement == "kernels":
            each(self._float_if_readers_are_float, reversed(nodes))
        each(self._fuse_clamp, structure.clamps)
        if self._placement == "inputs":
            each(self._place_on_inputs, nodes)
        each(self._store_weights, [name for name, role in structure.roles.items() if role.is_indirect])
        each(self._find_quantized_inputs, nodes)
        each(self._find_quantized_outputs, nodes)
        each(self._keep_file_quantizer, structure.file.activations)
        return Assignment(structure, {**self.choices}, {**self.configs}, {**self.stored}, {**self.users})

    def _choose(self, node: Node) -> None:
        self.configs[node.name] = self._first_choice(node)

    def _first_choice(self, node: Node) -> NodeConfig:
        """Return the config that a node gets by itself, before its neighbours are considered."""
        structure, role = self.structure, self.structure.roles[node.name]
        precision, insisted = self._draft.wanted(node.name), self.choices[node.name].insisted
        if precision == "float":
            return NodeConfig("float", role.refusal or BY_HAND)
        reason = structure.objection(node.name, precision, self._contrib_ops)
        is_as_in_file = self._is_as_in_file(node.name)
        if is_as_in_file and not self._has_file_weights(node):
            return NodeConfig("float", _FLOAT_IN_FILE)
        if reason is None and role.spec is LOOKUP and (weight_only := PRECISIONS[precision].weight_only):
            return NodeConfig(weight_only)
        if reason is None and is_as_in_file:
            reason = self._missing_in_file(node)
        elif reason is None:
            reason = self._objection_from_values(node, precision)
            if reason and not structure.all_weights:
                return NodeConfig("float", reason)
            if reason is None and not insisted and precision in STATIC:
                reason = self._not_worthwhile(node)
        if reason is None and not (role.is_indirect and precision == "w8"):
            return NodeConfig(precision, operands=role.operands if precision in STATIC else ())
        # Weights that cannot be multiplied as integers can still be stored as integers.
        fallback = precision if precision == "w8" else PRECISIONS[precision].fallback
        can_store = fallback in structure.target.precisions and not structure.objection(node.name, fallback, True)
        return NodeConfig(fallback if can_store and role.is_weighted else "float", reason or "")

    def _store_weights(self, name: str) -> None:
        """Give w8 to a float node that reads weights without being a layer, unless there is a reason against it."""
        config, node = self.configs[name], self._graph.by_name[name]
        if config.precision != "float" or not PRECISIONS[self._draft.wanted(name)].weight_bits:
            return
        if self._is_as_in_file(name):
            caution = None if self._has_file_weights(node) else _FLOAT_IN_FILE
        else:
            caution = None if self.choices[name].insisted else self.structure.cautions.get(name)
        self.configs[name] = NodeConfig("float", caution) if caution else NodeConfig("w8", config.reason)

    def _is_as_in_file(self, name: str) -> bool:
        """Return whether a node keeps the quantization that its QDQ file gave it, since no edit says otherwise."""
        return bool(self.structure.file) and not self.choices[name].insisted and self._draft.wanted(name) in STATIC

    def _has_file_weights(self, node: Node) -> bool:
        weights = self.structure.roles[node.name].weights
        return all(self.structure.file.weight(node.inputs[weight.position]) for weight in weights)

    def _missing_in_file(self, node: Node) -> str | None:
        """Return why a node cannot run on integers with only the quantizers that its QDQ file has."""
        structure, role, qparams_of = self.structure, self.structure.roles[node.name], self.structure.file.qparams
        assert role.spec
        results = [qparams_of(tensor) for tensor in node.outputs if self._graph.is_float(tensor)]
        writer = self._graph.producers.get(node.inputs[0])
        layer = structure.fused_into.get(writer.name, writer.name) if writer else ""
        if structure.clamps.get(layer) is node and node.inputs[0] not in self._demanded:
            return None if all(results) and self.configs[layer].bits else _FLOAT_IN_FILE
        operands = [qparams_of(node.inputs[index]) for index in role.operands]
        if not all(operands):
            return "the file has its input in float"
        if role.spec.kind == "move":
            return None if len({*operands, *results}) == 1 else _FLOAT_IN_FILE
        clamp = structure.clamps.get(node.name)
        is_rounded = all(results) or (clamp and qparams_of(clamp.outputs[0]))
        return None if is_rounded or role.spec.kind == "product" else _FLOAT_IN_FILE

    def _keep_file_quantizer(self, tensor: str) -> None:
        """Keep a QDQ file's quantizer between float nodes, unless an edit gave those nodes another precision."""
        writer, readers = self._graph.producers.get(tensor), self._graph.readers(tensor)
        nodes = [n for n in readers if not self.configs[n.name].bits and n.op not in traits.SHAPE_READERS]
        if writer and (tensor in self._graph.results or tensor in self.structure.prequantized):
            nodes.append(writer)
        names = [node.name for node in nodes if self._draft.wanted(node.name) in STATIC]
        if names and tensor not in self.stored:
            bits = self.stored[tensor] = 8 * np.dtype(self.structure.file.activations[tensor].dtype).itemsize
            self._add_users(tensor, bits, *names)

    def _objection_from_values(self, node: Node, precision: Precision) -> str | None:
        """Return why a node's calibrated values or constants rule out a precision, or None."""
        role = self.structure.roles[node.name]
        names = [node.inputs[index] for index in role.operands]
        if precision == "fp16":
            summaries = [self._observe(name) for name in (*names, *node.outputs)]
            peaks = [max(-s.minimum, s.maximum) for s in summaries if s]
            constants = self._graph.constants
            peaks += [constants[n].peak for n in node.inputs if n in constants and self._graph.is_float(n)]
            return "its values overflow fp16" if max(peaks, default=0) > _MAX_HALF else None
        if precision not in STATIC:
            return None
        inputs = [summary for name in names if (summary := self._observe(name))]
        output = self._observe(node.outputs[0])
        if inputs and all(summary.is_empty and not summary.non_finite for summary in inputs):
            return "no calibration sample reached it"
        if any(summary.non_finite for summary in (*inputs, output) if summary):
            return "calibration saw NaN or infinity in its values"
        in_scores = not self.structure.before_softmax.isdisjoint(names)
        if in_scores and not role.is_weighted and any(s.minimum < -MASK_MAGNITUDE for s in inputs):
            return MASK
        if node.op == "Add" and self._adds_mask(names):
            return MASK
        widths = [s.maximum - s.minimum for s in inputs if s.maximum > s.minimum]
        if node.op == "Concat" and widths and max(widths) > _MAX_CONCAT_RATIO * min(widths):
            return None if self.choices[node.name].insisted else "it joins values of very different scales"
        return None

    def _adds_mask(self, operands: Sequence[str]) -> bool:
        """Return whether one operand is so far below zero that the other would fit within one step of their sum."""
        ranges = []
        for name in operands:
            if (array := self._graph.constant(name)) is not None:
                ranges.append((float(array.min(initial=0)), 0.0))
            elif summary := self._observe(name):
                ranges.append((summary.minimum, summary.maximum - summary.minimum))
        pairs = itertools.permutations(ranges, 2)
        return any(width > 0 and -low > max(MASK_MAGNITUDE, 256 * width) for (low, _), (_, width) in pairs)

    def _writes_unlike_results(self, tensor: str) -> bool:
        """Return whether a final layer's channels differ too much to share a scale, as boxes and scores do."""
        summary = None if tensor in self.structure.before_layers else self._observe(tensor)
        if not summary or not summary.channels:
            return False
        widths = summary.channels.maximum - summary.channels.minimum
        return bool(((widths > 0) & (widths * _MAX_RESULT_RATIO < summary.maximum - summary.minimum)).any())

    def _not_worthwhile(self, node: Node) -> str | None:
        """Return why the default recipe leaves a node off integers, or None. Naming the node overrides this."""
        structure, role = self.structure, self.structure.roles[node.name]
        assert role.spec
        if self._placement == "everywhere" or node.name in structure.fused_into:
            return None
        if role.is_weighted:
            result = structure.clamps.get(node.name, node).outputs[0]
            if result in self._demanded or role.spec.float_output or self._placement != "kernels":
                return None
            if result in structure.last:
                return "it writes the model's output, which its integer kernel would round to 8 bits"
            if self._writes_unlike_results(result):
                return "it writes results of very different scales, which its integer kernel would put on one grid"
            return None
        if role.spec.caution:
            return role.spec.caution
        if node.name not in structure.propagated:
            if role.spec.kind == "product" and any(name in self._graph.constants for name in node.inputs[:2]):
                return "its weight is a single vector, too small to gain from integers"
            if role.spec.kind == "product":
                return "it multiplies two activations, where integers cost more accuracy than they save time"
            return "its inputs are float, so integers would only add conversions"
        if role.spec.blocks_equalization and self.choices[node.name].settings.equalize:
            return "its integer kernel would keep the tensors around it from being equalized"
        return None

    def _fuse_bias(self, name: str) -> None:
        """Fuse a MatMul's bias Add into it, unless the Add has a precision of its own."""
        add = self.structure.bias_adds[name]
        precision, choice = self.configs[name].precision, self.choices[add.name]
        wants_another = choice.insisted and self._draft.wanted(add.name) != precision
        if wants_another and self.configs[add.name].reason in ("", BY_HAND):
            return
        if precision == "float":
            self.configs[add.name] = NodeConfig("float", "it is the bias of a MatMul that is in float")
        elif precision == "fp16" and (harm := self._objection_from_values(add, precision)):
            self.configs[add.name] = NodeConfig("float", harm)
        elif self._graph.by_name[name].outputs[0] not in self._demanded:
            self.configs[add.name] = NodeConfig(precision, fused_into=name)

    def _is_propagated(self, name: str) -> bool:
        """Return whether a node has its precision only because its neighbours do."""
        config = self.configs[name]
        is_own_choice = self.structure.roles[name].is_weighted or self.choices[name].insisted or config.fused_into
        is_placed = self._placement == "everywhere" or self._is_as_in_file(name)
        return config.precision != "float" and not is_own_choice and not is_placed

    def _note_operands(self, node: Node) -> None:
        """Record the tensors that a node quantizes for its own sake, which propagated nodes can then read too."""
        config = self.configs[node.name]
        for index in () if self._is_propagated(node.name) else config.operands:
            self._available[node.inputs[index], config.bits] = True

    def _float_if_inputs_are_float(self, node: Node) -> None:
        """Put a propagated node back in float if none of its inputs is available in its precision."""
        config = self.configs[node.name]
        form = config.bits or config.precision
        if self._is_propagated(node.name) and all((tensor, form) not in self._available for tensor in node.inputs):
            self.configs[node.name] = NodeConfig("float", "the nodes before it give float")
        else:
            for tensor in node.outputs:
                self._available[tensor, form] = True

    def _reads_integers(self, reader: Node, tensor: str) -> bool:
        return any(reader.inputs[index] == tensor for index in self.configs[reader.name].operands)

    def _float_if_readers_are_float(self, node: Node) -> None:
        """Put a propagated node back in float if only float nodes, or the model's user, read its results."""
        if not self._is_propagated(node.name) or not self.configs[node.name].bits:
            return
        if any(
            tensor in self._demanded or any(self._reads_integers(r, tensor) for r in self._graph.readers(tensor))
            for tensor in node.outputs
        ):
            return
        # A Relu is free, and gives a finer scale, where the node before it writes integers in any case.
        writer = self._graph.producers.get(node.inputs[0])
        if writer and self.structure.clamps.get(writer.name) is node and self.configs[writer.name].bits:
            spec = self.structure.roles[writer.name].spec
            if spec and not spec.float_output and not self._is_propagated(writer.name):
                return
        is_last = not self.structure.last.isdisjoint(node.outputs)
        reason = "it writes the model's output" if is_last else "only float nodes read its result"
        self.configs[node.name] = NodeConfig("float", reason)

    def _fuse_clamp(self, name: str) -> None:
        """Fuse a Relu or Clip into the quantizer on the output of the node before it."""
        config, node, clamp = self.configs[name], self._graph.by_name[name], self.structure.clamps[name]
        is_next = self._draft.result_of(node) == clamp.inputs[0] and clamp.inputs[0] not in self._demanded
        if config.bits and self.configs[clamp.name].bits == config.bits and is_next:
            self.configs[clamp.name] = NodeConfig(self.configs[clamp.name].precision, fused_into=name)

    def _place_on_inputs(self, node: Node) -> None:
        """Remove the Q/DQ pairs that a target such as TensorRT, which propagates quantization itself, does not need."""
        config = self.configs[node.name]
        if config.operands and not self.structure.roles[node.name].is_weighted and not self._is_as_in_file(node.name):
            self.configs[node.name] = self._on_inputs_only(node)
        elif config.fused_into and self.configs[config.fused_into].precision == "float":  # a float node writes no clamp
            self.configs[node.name] = self.configs[config.fused_into]

    def _on_inputs_only(self, node: Node) -> NodeConfig:
        """Return a weightless node's config for such a target: only products, pools and skip connections need Q/DQ."""
        config, spec = self.configs[node.name], self.structure.roles[node.name].spec
        if node.op == "Add":
            writers = [self._graph.producers.get(tensor) for tensor in node.inputs]
            fused = [i for i, w in enumerate(writers) if w and w.op == "Conv" and self.configs[w.name].bits]
            return config._replace(operands=tuple(i for i in config.operands if i not in fused[:1]))
        if spec and (spec.kind == "product" or node.op in traits.AVERAGE_POOLS or self.choices[node.name].insisted):
            return config
        return NodeConfig("float", f"{self.structure.target.name} needs no Q/DQ on it")

    def _add_users(self, tensor: str, bits: int, *names: str) -> None:
        self.users[tensor, bits] = (*self.users.get((tensor, bits), ()), *names)

    def _find_quantized_inputs(self, node: Node) -> None:
        config = self.configs[node.name]
        for index in config.operands:
            assert config.bits
            self._add_users(node.inputs[index], config.bits, node.name)

    def _find_quantized_outputs(self, node: Node) -> None:
        config, spec = self.configs[node.name], self.structure.roles[node.name].spec
        if not config.bits or config.fused_into or not spec:
            return
        for tensor in filter(self._graph.is_float, (self._draft.result_of(node), *node.outputs[1:])):
            is_clamped = tensor not in (*node.outputs, self.structure.product_of(node))
            must_round = (is_clamped or not spec.float_output) and self._placement == "kernels"
            must_round = must_round and not self._is_as_in_file(node.name)
            if must_round or self._placement == "everywhere" or tensor in self._demanded:
                self.stored[tensor] = config.bits
            if tensor in self.stored or (tensor, config.bits) in self.users:
                self._add_users(tensor, config.bits, node.name, self._graph.producers[tensor].name)
