"""Planning and quantizing the weights of a model's layers, each only once for each way it is asked for."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

from qbench.calibration.affine import Affine
from qbench.calibration.statistics import Statistics
from qbench.calibration.summary import Channels
from qbench.model.graph import Constant
from qbench.quantization.assignment import Assignment
from qbench.quantization.grids import Key
from qbench.quantization.layer import Layer
from qbench.quantization.operators import LOOKUP
from qbench.quantization.qtensor import Grid
from qbench.quantization.settings import BITS
from qbench.quantization.structure import Structure
from qbench.quantization.weights import QuantizedWeight, WeightPlan, quantize_weight
from qbench.support.cache import Cache
from qbench.support.parallel import ordered_map
from qbench.support.progress import Job


def _matrix_of(layer: Layer) -> tuple[Constant, int | None]:
    """Equal for layers that use one stored weight with the same output channels."""
    source, axis = layer.constant.transpose_of, layer.weight.axis
    return (layer.constant, axis) if source is None or axis is None else (source, 1 - axis)


class Layers:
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
                Layer(node, weight, graph.constants[node.inputs[weight.index]], bias, takes_bias)
                for weight in role.weights
            )
            for layer in self.by_node[name]:
                users[_matrix_of(layer)].append(layer)
        self.tied = {layer: group for group in users.values() if len(group) > 1 for layer in group}

    def adaptable(self, name: str) -> Layer | None:
        """A node's layer, if its weights and bias can be adapted to the channels on either side."""
        layer = self.by_node[name][0] if name in self.by_node else None
        if not layer or layer.input_axis is None or layer in self.tied:
            return None
        return layer if layer.takes_bias or layer.node.op == "MatMul" else None


class WeightMaker:
    def __init__(self, statistics: Statistics | None, budget_bytes: float) -> None:
        self._statistics = statistics
        self._made = Cache[QuantizedWeight](budget_bytes, lambda weight: 2 * weight.rows.nbytes + 1024)

    def make(
        self,
        layers: Layers,
        assignment: Assignment,
        grids: Mapping[Key, Grid],
        affines: Mapping[str, Affine],
        job: Job,
    ) -> dict[str, tuple[QuantizedWeight, ...]]:
        plans = {
            layer: plan
            for own in layers.by_node.values()
            for layer in own
            if (plan := _plan_weight(layer, assignment, grids, affines))
        }
        leaders = _tie(plans, layers.tied)
        made = {layer: found for layer, plan in plans.items() if (found := self._made.get((layer, plan)))}

        def quantize(layer: Layer) -> tuple[Layer, QuantizedWeight]:
            twin = made[leaders[layer]] if layer in leaders else None
            weight = quantize_weight(layer, plans[layer], self._channels(layer, job), twin)
            _ = (
                weight.packed[0].key if plans[layer].block_size else weight.values.key
            )  # hashed on this thread
            return layer, self._made.put((layer, plans[layer]), weight)

        for is_twin in (False, True):
            missing = [
                layer
                for layer in plans
                if (layer in leaders) == is_twin
                and (layer not in made or made[layer].twin is not made.get(leaders.get(layer, None)))  # type: ignore[arg-type]
            ]
            if missing:
                made.update(job.track("Quantizing weights", ordered_map(quantize, missing), len(missing)))
        found_by_node = {
            name: tuple(made[x] for x in own if x in made) for name, own in layers.by_node.items()
        }
        return {name: weights for name, weights in found_by_node.items() if weights}

    def _channels(self, layer: Layer, job: Job) -> Channels | None:
        tensor = layer.node.inputs[0]
        if self._statistics is None or layer.input_axis is None or tensor in self._statistics.graph.constants:
            return None
        return layer.channels_in(self._statistics.summary(tensor, job))


def _plan_weight(
    layer: Layer, assignment: Assignment, grids: Mapping[Key, Grid], affines: Mapping[str, Affine]
) -> WeightPlan | None:
    node, structure = layer.node, assignment.structure
    step, settings = assignment.steps[node.name], assignment.choices[node.name].settings
    bits = BITS[step.precision].weights
    if not bits or layer.weight.index in step.operands:
        return None

    block_size = None
    if step.precision == "w4":
        summed = layer.shape[2] * layer.shape[3]
        is_matrix = layer.constant.array.ndim == 2 and layer.weight.axis is not None
        block_size = settings.block_size if is_matrix or summed % settings.block_size == 0 else summed
    headroom: Literal["none", "pairs", "half"] = "none"
    if step.precision in ("w8a8", "dynamic") and settings.reduce_range and not layer.is_depthwise:
        are_pairs_known = layer.weight.axis is not None and (
            node.op != "LSTM" or layer.constant.array.shape[2] % 2 == 0
        )
        headroom = "pairs" if settings.reduce_range == "auto" and are_pairs_known else "half"

    has_own_bias = node.name not in structure.bias_adds or bool(
        assignment.steps[structure.bias_adds[node.name].name].host
    )
    adapts = bool(step.bits) or step.precision == "dynamic"
    per_channel = (
        settings.per_channel
        and layer.weight.axis is not None
        and node.op not in structure.target.per_tensor_ops
    )
    return WeightPlan(
        bits,
        per_channel=per_channel,
        block_size=block_size,
        symmetric=settings.symmetric or not block_size,
        headroom=headroom,
        input_grid=grids[node.inputs[0], step.bits] if step.bits else None,
        integer_bias=bool(step.bits) and structure.target.integer_bias and has_own_bias,
        input_affine=affines.get(node.inputs[0]) if adapts else None,
        output_affine=affines.get(result)
        if (result := assignment.result_of(node)) in assignment.stored
        else None,
        corrects_bias=settings.bias_correction and layer.takes_bias and has_own_bias,
        is_table=structure.roles[node.name].spec is LOOKUP,
    )


def _tie(plans: dict[Layer, WeightPlan], tied: Mapping[Layer, list[Layer]]) -> dict[Layer, Layer]:
    """Make layers that share a weight share its integers too. Return the layer that each takes them from."""
    alike = defaultdict(list)
    for layer, group in tied.items():
        if plan := plans.get(layer):
            alike[group[0], plan.bits, plan.per_channel, plan.block_size, plan.symmetric].append(layer)
    leaders = {}
    for first, *others in (group for group in alike.values() if len(group) > 1):
        # The strictest headroom, for any input, suits them all.
        headroom = max(
            (plans[layer].headroom for layer in (first, *others)), key=("none", "pairs", "half").index
        )
        plans[first] = plans[first]._replace(headroom=headroom, any_input=True)
        leaders |= dict.fromkeys(others, first)
    return leaders
