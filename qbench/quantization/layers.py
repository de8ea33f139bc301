"""Planning and quantizing the weights of a model's layers, each only once for each way it is asked for."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Literal

from qbench.calibration.affine import Affine
from qbench.calibration.hessian import Patches
from qbench.calibration.statistics import Statistics
from qbench.calibration.summary import Channels
from qbench.graph.graph import Constant
from qbench.graph.weights import MIN_LARGE_VALUES
from qbench.quantization.activations import TensorBits
from qbench.quantization.algorithms.gptq import Gptq, gptq_from
from qbench.quantization.assignment import Assignment
from qbench.quantization.layer import Layer
from qbench.quantization.operators import LOOKUP
from qbench.quantization.qtensor import QParams
from qbench.quantization.scales import WeightPlan
from qbench.quantization.structure import Structure
from qbench.quantization.weights import QuantizedWeight, quantize_weight
from qbench.support.cache import Array, Cache
from qbench.support.progress import Job
from qbench.support.threads import ordered_map

_GPTQ_BYTES = 2**30


def _matrix_of(layer: Layer) -> tuple[Constant, int | None]:
    """Return a key that is equal for layers that use one stored weight with the same output channels."""
    source, axis = layer.constant.transpose_of, layer.weight.axis
    return (layer.constant, axis) if source is None or axis is None else (source, 1 - axis)


class Layers:
    """The layers of each node that has weights, and the groups of layers whose weights are tied."""

    def __init__(self, structure: Structure) -> None:
        graph = structure.graph
        self.by_node: dict[str, tuple[Layer, ...]] = {}
        users = defaultdict(list)
        for name, role in structure.roles.items():
            node, add = graph.by_name[name], structure.bias_adds.get(name)
            if not role.spec or not role.weights:
                continue
            names = add.inputs if add else [node.input(role.spec.bias)]
            bias = next((graph.constants[n] for n in names if n in graph.constants), None)
            takes_bias = bias is not None or (role.spec.bias is not None and not node.input(role.spec.bias))
            self.by_node[name] = tuple(
                Layer(node, weight, graph.constants[node.inputs[weight.position]], bias, takes_bias, role.is_indirect)
                for weight in role.weights
            )
            for layer in self.by_node[name]:
                users[_matrix_of(layer)].append(layer)
        self.tied = {layer: group for group in users.values() if len(group) > 1 for layer in group}

    def adaptable(self, name: str, assignment: Assignment) -> Layer | None:
        """Return a node's layer, if affines on its input and output can be folded into its weight and bias."""
        layer = self.by_node[name][0] if name in self.by_node else None
        if not layer or layer.input_axis is None or not assignment.owns_bias(name):
            return None
        return layer if _products(self.tied.get(layer, [layer])) == [layer] else None


def _products(layers: Iterable[Layer]) -> list[Layer]:
    """Return the layers that multiply by their weight, which an embedding lookup does not."""
    return [layer for layer in layers if layer.node.op != "Gather" or layer.is_indirect]


class WeightMaker:
    """Quantizes the weights of a model's layers on several threads, and caches the results."""

    def __init__(self, statistics: Statistics | None, budget_bytes: float) -> None:
        self._statistics = statistics
        self._made = Cache[QuantizedWeight](budget_bytes, lambda weight: 2 * weight.rows.nbytes + 1024)
        self._gptq = Cache[Gptq](_GPTQ_BYTES, lambda gptq: gptq.shares.nbytes)

    def make(
        self,
        layers: Layers,
        assignment: Assignment,
        tensor_qparams: Mapping[TensorBits, QParams],
        affines: Mapping[str, Affine],
        job: Job,
    ) -> dict[str, tuple[QuantizedWeight, ...]]:
        """Return the quantized weights of each node whose precision has integer weights."""
        plans = {
            layer: plan
            for own in layers.by_node.values()
            for layer in own
            if (plan := _plan_weight(layer, assignment, tensor_qparams, affines))
        }
        leaders = _tie(plans, layers.tied)
        made: dict[Layer, QuantizedWeight] = {}

        def twin(layer: Layer) -> QuantizedWeight | None:
            return made[leaders[layer]] if layer in leaders else None

        def key(layer: Layer) -> Hashable:
            return layer, plans[layer], twin(layer)

        def quantize(task: tuple[Layer, Channels | None, Gptq | None]) -> tuple[Layer, QuantizedWeight]:
            layer, channels, gptq = task
            job.check()
            weight = quantize_weight(layer, plans[layer], channels, gptq, twin(layer))
            weight.prepare()
            return layer, self._made.put(key(layer), weight)

        for turn in ([layer for layer in plans if layer not in leaders], list(leaders)):
            made |= {layer: found for layer in turn if (found := self._made.get(key(layer)))}
            if missing := [layer for layer in turn if layer not in made]:
                tasks = (
                    (layer, self._channels(layer, job), self._gptq_for(layer, plans[layer], job)) for layer in missing
                )
                made.update(job.track("Quantizing weights", ordered_map(quantize, tasks), len(missing)))
        by_node = {name: tuple(made[x] for x in own if x in made) for name, own in layers.by_node.items()}
        return {name: weights for name, weights in by_node.items() if weights}

    def _channels(self, layer: Layer, job: Job) -> Channels | None:
        tensor = layer.node.inputs[0]
        if self._statistics is None or layer.input_axis is None or tensor not in self._statistics.observable:
            return None
        return layer.channels_in(self._statistics.summary(tensor, job))

    def _gptq_for(self, layer: Layer, plan: WeightPlan, job: Job) -> Gptq | None:
        statistics = self._statistics
        patches = Patches.of(layer.node, statistics.graph) if statistics and plan.is_compensated else None
        if not statistics or not patches:
            return None
        is_centred = plan.corrects_bias and self._channels(layer, job) is not None
        gptq = self._gptq.get((patches, is_centred))
        if gptq is None and (hessian := statistics.hessian(patches, job)):
            gptq = self._gptq.put((patches, is_centred), gptq_from(hessian, is_centred))
        return gptq


def _plan_weight(
    layer: Layer, assignment: Assignment, tensor_qparams: Mapping[TensorBits, QParams], affines: Mapping[str, Affine]
) -> WeightPlan | None:
    """Decide how a layer's weight is quantized. Return None if it is not stored as an integer weight."""
    node, structure = layer.node, assignment.structure
    config, settings = assignment.configs[node.name], assignment.choices[node.name].settings
    bits = config.spec.weight_bits
    if not bits or layer.weight.position in config.operands:
        return None

    block_size = None
    if config.spec.has_blocks:
        summed = layer.shape[2] * layer.shape[3]
        block_size = settings.block_size if layer.is_matrix or summed % settings.block_size == 0 else summed
    headroom: Literal["none", "pairs", "half"] = "none"
    if config.spec.multiplies_bytes and settings.reduce_range and not layer.is_depthwise:
        are_pairs_known = layer.weight.axis is not None and (
            node.op != "LSTM" or layer.constant.array.shape[2] % 2 == 0
        )
        headroom = "pairs" if settings.reduce_range == "auto" and are_pairs_known else "half"

    owns_bias, result = assignment.owns_bias(node.name), assignment.result_of(node)
    affine = affines.get(node.inputs[0]) if config.spec.arithmetic in ("static", "dynamic") else None
    has_bias = layer.takes_bias or (affine is not None and affine.offsets is not None)
    has_channels = layer.weight.axis is not None and node.op not in structure.target.per_tensor_ops
    if config.bits and node.op == "ConvTranspose" and node.attribute("group", 1) > 1:
        has_channels = False  # the groups would share their scales, which an int32 bias cannot
    is_table = structure.roles[node.name].spec is LOOKUP
    if is_table and structure.all_weights and not (block_size or structure.file) and _is_narrow(layer.constant.array):
        has_channels = False
    plan = WeightPlan(
        bits,
        per_channel=settings.per_channel and has_channels,
        block_size=block_size,
        symmetric=settings.symmetric or not block_size,
        headroom=headroom,
        input_qparams=tensor_qparams[node.inputs[0], config.bits] if config.bits else None,
        integer_bias=bool(config.bits) and structure.target.integer_bias and owns_bias,
        input_affine=affine,
        output_affine=affines.get(result) if result in assignment.stored else None,
        corrects_bias=settings.bias_correction and has_bias and owns_bias,
        is_compensated=settings.rounding == "compensated" and layer.input_axis is not None,
        minimizes_error=settings.weight_range == "mse",
        is_table=is_table,
    )
    return _with_file_scales(plan, layer, assignment)


def _is_narrow(table: Array) -> bool:
    """Return whether a large table's rows are so short that a scale for each would take back most of the saving."""
    return table.shape[1] <= 2 and table.size >= MIN_LARGE_VALUES


def _with_file_scales(plan: WeightPlan, layer: Layer, assignment: Assignment) -> WeightPlan:
    """Keep the scales that a QDQ file gave a weight, unless a setting asks for others."""
    node, file = layer.node, assignment.structure.file
    own, choice = file.weight(node.inputs[layer.weight.position]), assignment.choices[node.name]
    if not own or plan.bits != 8 or assignment.configs[node.name].spec.arithmetic == "dynamic":
        return plan
    is_refitted = plan.headroom != "none" or plan.minimizes_error or plan.input_affine or plan.output_affine
    has_channels = own.axis is not None
    if is_refitted or (plan.per_channel != has_channels and (has_channels or "per_channel" in choice.given_by)):
        return plan
    operands = assignment.structure.bias_adds.get(node.name, node).inputs
    is_bias_rounded = layer.bias is None or any(
        assignment.structure.graph.constants[name] is layer.bias for name in operands if name in file.constants
    )
    return plan._replace(per_channel=has_channels, fixed=own, integer_bias=plan.integer_bias and is_bias_rounded)


def _tie(plans: dict[Layer, WeightPlan], tied: Mapping[Layer, list[Layer]]) -> dict[Layer, Layer]:
    """Make layers that share a weight share its integers too. Return the layer that each takes them from."""
    alike = defaultdict(list)
    for layer, group in tied.items():
        if (plan := plans.get(layer)) and not plan.output_affine:
            alike[group[0], plan.bits, plan.per_channel, plan.block_size, plan.symmetric, not plan.fixed].append(layer)
    leaders = {}
    for group in (group for group in alike.values() if len(group) > 1):
        products = _products(group)
        leader = (products or group)[0]
        plan = plans[leader] = plans[leader]._replace(is_shared=True)
        if len(products) > 1:  # nothing may be fitted to one of their inputs
            headroom = max((plans[layer].headroom for layer in group), key=("none", "pairs", "half").index)
            plans |= {layer: plans[layer]._replace(is_compensated=False) for layer in group}
            plans[leader] = plans[leader]._replace(headroom=headroom, any_input=True)
        for layer in group:
            if layer is not leader:
                leaders[layer] = leader
                if plan.input_affine:  # a table, whose lookup undoes the factors
                    plans[layer] = plans[layer]._replace(input_affine=Affine(0, plan.input_affine.factors))
    return leaders
