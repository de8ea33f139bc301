"""Recipe + statistics → plan."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from qbench.calibration.affine import Affine
from qbench.calibration.statistics import Statistics
from qbench.calibration.summary import Summary
from qbench.graph.graph import Constant, Graph
from qbench.graph.shapes import fix_shapes
from qbench.quantization import traits
from qbench.quantization.activations import QParamsChooser, TensorBits, settings_of
from qbench.quantization.algorithms.equalization import Equalizer
from qbench.quantization.assignment import Assignment, NodeConfig, Observe
from qbench.quantization.checks import check_assignment, needed_opset
from qbench.quantization.integer_inputs import (
    InputPreprocessing,
    find_preprocessing,
    join_directly,
    plan_input_quantizer,
)
from qbench.quantization.integer_io import InputQuantizer, Port
from qbench.quantization.layers import Layers, WeightMaker
from qbench.quantization.operators import registered_ops
from qbench.quantization.plan import Plan, may_write_contrib
from qbench.quantization.qtensor import QParams
from qbench.quantization.structure import Structure
from qbench.quantization.weights import QuantizedWeight
from qbench.recipe.recipe import Recipe
from qbench.recipe.selection import resolve
from qbench.recipe.settings import ACTIVATION_SETTINGS
from qbench.recipe.targets import TARGETS
from qbench.support.cache import Cache
from qbench.support.errors import QbenchError
from qbench.support.progress import Job


@dataclass
class _Draft:
    """The part of a plan that integer inputs and outputs add to."""

    recipe: Recipe
    assignment: Assignment
    layers: Layers
    tensor_qparams: dict[TensorBits, QParams]
    affines: dict[str, Affine]


class Planner:
    """Plans any recipe for one model. What two recipes have in common is computed once."""

    def __init__(self, graph: Graph, statistics: Statistics | None) -> None:
        self.graph, self.statistics = graph, statistics
        self._ops = registered_ops()
        self._structures = Cache[tuple[Structure, Layers]](8)
        budget = 2 * graph.weight_bytes + 2**26
        self._weights = WeightMaker(statistics, budget)
        self._constants = Cache[Constant](budget, lambda constant: constant.array.nbytes + 1024)
        self._chooser = QParamsChooser(statistics)
        self._equalizer = Equalizer(statistics) if statistics else None

    def _structure(self, recipe: Recipe) -> tuple[Structure, Layers]:
        def build() -> tuple[Structure, Layers]:
            graph = fix_shapes(self.graph, recipe.shapes) if recipe.shapes else self.graph
            structure = Structure(graph, TARGETS[recipe.target], self._ops, recipe.all_weights)
            return structure, Layers(structure)

        return self._structures.fetch((recipe.target, recipe.shapes, recipe.all_weights), build)

    def structure(self, recipe: Recipe) -> Structure:
        return self._structure(recipe)[0]

    def layers(self, recipe: Recipe) -> Layers:
        return self._structure(recipe)[1]

    def outline(self, recipe: Recipe, observe: Observe | None = None) -> Assignment:
        """Check a recipe and assign its precisions. By default this needs no statistics, so it is quick."""
        structure = self.structure(recipe)
        choices = resolve(recipe, structure.graph, structure.target.forced)
        demanded = {*recipe.ranges, *(self.graph.outputs if recipe.integer_io else ())}
        assignment = Assignment(structure, choices, demanded, may_write_contrib(recipe), observe)
        check_assignment(assignment, recipe, has_data=self.statistics is not None)
        needed_opset(assignment, recipe)
        return assignment

    def plan(self, recipe: Recipe, job: Job) -> Plan:
        assignment = self.outline(recipe, lambda tensor: self._observe(tensor, job))
        draft = _Draft(recipe, assignment, self.layers(recipe), {}, {})
        preprocessings = self._preprocessings(recipe)
        if self._equalizer:
            fixed = {
                *assignment.structure.file.activations,
                *preprocessings,
                *(one.tensor for one in preprocessings.values()),
            }
            draft.affines = self._equalizer.choose(assignment, draft.layers, fixed, recipe.ranges, job)
        draft.tensor_qparams = self._chooser.choose(assignment, recipe.ranges, draft.affines, job)
        if self._equalizer:
            draft.affines = self._equalizer.aligned(draft.affines, draft.tensor_qparams)
        entries = {name: self._entry(name, preprocessing, draft, job) for name, preprocessing in preprocessings.items()}
        weights = self._weights.make(draft.layers, assignment, draft.tensor_qparams, draft.affines, job)
        floats = [name for name in self.graph.outputs if self.graph.is_float(name) and recipe.integer_io]
        exits = {name: self._exit(name, draft, weights, job) for name in floats if name in self.graph.producers}
        opset, constants = needed_opset(assignment, recipe), self._operands(draft)
        return Plan(recipe, assignment, opset, draft.tensor_qparams, draft.affines, weights, constants, entries, exits)

    def _observe(self, tensor: str, job: Job) -> Summary | None:
        statistics = self.statistics
        if not statistics or tensor in statistics.deferred or tensor not in statistics.observable:
            return None
        return statistics.summary(tensor, job)

    def _operands(self, draft: _Draft) -> dict[tuple[str, int | str], Constant]:
        """Convert the constants that are not weights, and everything that a node in fp16 reads."""
        graph = self.graph

        def converted(name: str, form: Hashable) -> Constant:
            constant = graph.constants[name]
            source = constant.transpose_of or constant
            convert = form.quantize if isinstance(form, QParams) else lambda array: array.astype(np.float16)
            result = self._constants.fetch((source, form), lambda: Constant(convert(source.array)))
            return result if source is constant else result.transposed

        found: dict[tuple[str, int | str], Constant] = {
            key: converted(key[0], qparams)
            for key, qparams in draft.tensor_qparams.items()
            if key[0] in graph.constants
        }
        for name, step in draft.assignment.configs.items():
            for tensor in graph.by_name[name].inputs if step.spec.arithmetic == "half" else ():
                if tensor in graph.constants and graph.is_float(tensor):
                    found[tensor, "fp16"] = converted(tensor, "fp16")
        return found

    def _own_qparams(self, tensor: str, draft: _Draft, job: Job) -> QParams:
        """The tensor's 8-bit grid, which is chosen here if no node needs one."""
        structure, by_hand = draft.assignment.structure, draft.recipe.ranges.get(tensor)
        settings = draft.recipe.defaults.model_copy(update={**structure.target.forced, "range_method": "minmax"})
        return draft.tensor_qparams.get((tensor, 8)) or self._chooser.qparams(
            structure, tensor, 8, settings, by_hand, None, job
        )

    def _preprocessings(self, recipe: Recipe) -> dict[str, InputPreprocessing]:
        """The preprocessing after each input that is to be integer."""
        graph, statistics = self.graph, self.statistics
        if not recipe.integer_io or not statistics:
            return {}
        feed = statistics.samples[0].feed
        names = [
            name for name in graph.inputs if graph.is_float(name) and graph.readers(name) and name not in graph.outputs
        ]
        if statistics.samples.nan_places:
            raise QbenchError(
                "The samples hold NaN, which an integer input cannot. Fill it in, or leave integer_io off."
            )
        return {name: find_preprocessing(graph, name, recipe, feed[name].ndim, statistics) for name in names}

    def _entry(self, name: str, preprocessing: InputPreprocessing, draft: _Draft, job: Job) -> InputQuantizer:
        assert self.statistics
        recipe, assignment = draft.recipe, draft.assignment
        entry = plan_input_quantizer(name, preprocessing, recipe, self.statistics, self._own_qparams(name, draft, job))
        tensor = entry.tensor
        for folded in entry.folded:
            assignment.configs[folded] = NodeConfig("w8a8", "folded into the input quantizer")
            assignment.stored.pop(self.graph.by_name[folded].outputs[0], None)

        readers = [node.name for node in self.graph.readers(tensor) if node.op != "Shape"]
        if (tensor, 8) not in draft.tensor_qparams or tensor in self.graph.results:
            return entry
        layers = [
            draft.layers.adaptable(reader, assignment) for reader in readers if assignment.configs[reader].bits == 8
        ]
        adaptable = list(filter(None, layers)) if all(layers) and len(layers) == len(readers) else None
        symmetric = settings_of(assignment.users[tensor, 8], assignment, ACTIVATION_SETTINGS).symmetric
        joined = join_directly(entry, draft.tensor_qparams[tensor, 8], symmetric, adaptable)
        # Nodes that move values share the tensor's grid, which therefore has to stay as it is for them.
        if joined is None or (adaptable is None and joined[0] != draft.tensor_qparams[tensor, 8]):
            return entry
        draft.tensor_qparams[tensor, 8], affine = joined
        draft.affines |= {tensor: affine} if affine else {}
        assignment.stored[tensor] = 8
        return entry._replace(is_direct=True)

    def _exit(self, name: str, draft: _Draft, weights: dict[str, tuple[QuantizedWeight, ...]], job: Job) -> Port:
        dtype = draft.recipe.output_type
        if dtype != "int32":
            qparams = self._own_qparams(name, draft, job)
            zero_point = qparams.zero_point - qparams.limits[0] + np.iinfo(dtype).min
            return Port(dtype=dtype, scale=(qparams.scale,), zero_point=(zero_point,))
        writer = self.graph.producers[name]
        layer = self.graph.by_name[draft.assignment.configs[writer.name].fused_into or writer.name]
        weight = weights.get(layer.name, (None,))[0]
        is_sum = draft.assignment.structure.product_of(layer) == name and not self.graph.readers(name)
        has_kernel = layer.op in traits.INTEGER_PRODUCTS and draft.assignment.configs[layer.name].precision == "w8a8"
        if not (weight and weight.plan.integer_bias and is_sum and has_kernel):
            raise QbenchError(
                f"Output {name!r} cannot be int32: node {writer.name!r} ({writer.op}) writes it, and not a w8a8 "
                "Conv, Gemm or MatMul that nothing else reads. Use output_type='uint8'."
            )
        scale = tuple(weight.bias_scale.reshape(-1).tolist())
        axis = (1 if weight.layer.is_conv else -1) if len(scale) > 1 else None
        return Port(dtype=dtype, scale=scale, zero_point=(0,) * len(scale), axis=axis)
