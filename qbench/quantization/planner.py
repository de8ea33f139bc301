"""The planner, which resolves a recipe against a model and its calibration statistics."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from qbench.calibration.affine import Affine
from qbench.calibration.statistics import Statistics
from qbench.calibration.summary import Summary
from qbench.graph.graph import Constant, Graph
from qbench.graph.shapes import fix_shapes
from qbench.quantization import traits
from qbench.quantization.activations import QParamsChooser, settings_of
from qbench.quantization.algorithms.equalization import Equalizer
from qbench.quantization.assignment import Assigner, Assignment, NodeConfig, Observe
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
from qbench.recipe.recipe import Recipe
from qbench.recipe.selection import resolve
from qbench.recipe.settings import ACTIVATION_SETTINGS
from qbench.recipe.targets import TARGETS
from qbench.support.cache import Cache
from qbench.support.errors import QbenchError
from qbench.support.progress import Job
from qbench.support.replay import Recordings


class Planner:
    """Plans any recipe for one model. What two recipes have in common is computed once."""

    def __init__(self, graph: Graph, statistics: Statistics | None) -> None:
        self.graph, self.statistics = graph, statistics
        self._ops = registered_ops()
        self._structures = Cache[tuple[Structure, Layers]](8)
        self._recordings = Recordings()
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
        """Return the analysis of the graph for a recipe's target and fixed shapes."""
        return self._structure(recipe)[0]

    def outline(self, recipe: Recipe, observe: Observe | None = None) -> Assignment:
        """Check a recipe and assign its precisions. By default this needs no statistics, so it is quick."""
        structure = self.structure(recipe)
        choices = resolve(recipe, structure.graph, structure.target.forced)
        demanded = {*recipe.ranges, *(self.graph.outputs if recipe.integer_io else ())}
        assignment = Assigner(
            structure, choices, demanded, may_write_contrib(recipe), observe, self._recordings
        ).assign()
        check_assignment(assignment, recipe, has_data=self.statistics is not None)
        needed_opset(assignment, recipe)
        return assignment

    def plan(self, recipe: Recipe, job: Job) -> Plan:
        """Assign precisions, equalize, choose quantization parameters and quantize the weights."""
        assignment = self.outline(recipe, lambda tensor: self._observe(tensor, job))
        layers, preprocessings = self._structure(recipe)[1], self._preprocessings(recipe)
        affines: dict[str, Affine] = {}
        if self._equalizer:
            preprocessed = (preprocessing.tensor for preprocessing in preprocessings.values())
            fixed = {*assignment.structure.file.activations, *preprocessings, *preprocessed}
            affines = self._equalizer.choose(assignment, layers, fixed, recipe.ranges, job)
        tensor_qparams = self._chooser.choose(assignment, recipe.ranges, affines, job)
        if self._equalizer:
            affines = self._equalizer.aligned(affines, tensor_qparams)
        plan = Plan(recipe, assignment, tensor_qparams, affines)
        for name, preprocessing in preprocessings.items():
            plan = self._with_integer_input(plan, name, preprocessing, layers, job)
        weights = self._weights.make(layers, plan.assignment, plan.tensor_qparams, plan.affines, job)
        plan = replace(plan, weights=weights, constants=self._operands(plan))
        floats = [name for name in self.graph.outputs if self.graph.is_float(name) and recipe.integer_io]
        outputs = {name: self._integer_output(plan, name, job) for name in floats if name in self.graph.producers}
        return replace(plan, integer_outputs=outputs, opset=needed_opset(plan.assignment, recipe))

    def _observe(self, tensor: str, job: Job) -> Summary | None:
        statistics = self.statistics
        if not statistics or tensor in statistics.deferred or tensor not in statistics.observable:
            return None
        return statistics.summary(tensor, job)

    def _operands(self, plan: Plan) -> dict[tuple[str, int | str], Constant]:
        """Convert the constants that are not weights, and everything that a node in fp16 reads."""
        graph = self.graph

        def converted(name: str, form: Hashable) -> Constant:
            constant = graph.constants[name]
            source = constant.transpose_of or constant
            convert = form.quantize if isinstance(form, QParams) else lambda array: array.astype(np.float16)
            result = self._constants.fetch((source, form), lambda: Constant(convert(source.array)))
            return result if source is constant else result.transposed

        found: dict[tuple[str, int | str], Constant] = {
            key: converted(key[0], qparams) for key, qparams in plan.tensor_qparams.items() if key[0] in graph.constants
        }
        for name, config in plan.configs.items():
            for tensor in graph.by_name[name].inputs if config.spec.arithmetic == "half" else ():
                if tensor in graph.constants and graph.is_float(tensor):
                    found[tensor, "fp16"] = converted(tensor, "fp16")
        return found

    def _own_qparams(self, tensor: str, plan: Plan, job: Job) -> QParams:
        """Return a tensor's 8-bit quantization parameters, and choose them here if no node needs any."""
        structure, by_hand = plan.structure, plan.recipe.ranges.get(tensor)
        settings = plan.recipe.defaults.model_copy(update={**structure.target.forced, "range_method": "minmax"})
        return plan.tensor_qparams.get((tensor, 8)) or self._chooser.qparams(
            structure, tensor, 8, settings, by_hand, None, job
        )

    def _preprocessings(self, recipe: Recipe) -> dict[str, InputPreprocessing]:
        """Return the preprocessing that follows each input that is to be integer."""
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

    def _with_integer_input(
        self, plan: Plan, name: str, preprocessing: InputPreprocessing, layers: Layers, job: Job
    ) -> Plan:
        """Return the plan with one more integer input, whose quantizer replaces the input's preprocessing nodes."""
        assert self.statistics
        qparams = self._own_qparams(name, plan, job)
        quantizer = plan_input_quantizer(name, preprocessing, plan.recipe, self.statistics, qparams)
        tensor, configs, stored = quantizer.tensor, dict(plan.configs), dict(plan.assignment.stored)
        for folded in quantizer.folded:
            configs[folded] = NodeConfig("w8a8", "folded into the input quantizer")
            stored.pop(self.graph.by_name[folded].outputs[0], None)
        plan = replace(plan, assignment=replace(plan.assignment, configs=configs, stored=stored))
        if joined := self._direct_qparams(plan, quantizer, layers):
            quantizer, (qparams, affine) = quantizer._replace(is_direct=True), joined
            plan = replace(
                plan,
                assignment=replace(plan.assignment, stored=stored | {tensor: 8}),
                tensor_qparams={**plan.tensor_qparams, (tensor, 8): qparams},
                affines={**plan.affines, tensor: affine} if affine else plan.affines,
            )
        return replace(plan, integer_inputs={**plan.integer_inputs, name: quantizer})

    def _direct_qparams(
        self, plan: Plan, quantizer: InputQuantizer, layers: Layers
    ) -> tuple[QParams, Affine | None] | None:
        """Return the parameters and affine under which the first layers can read an input's own integers, if any."""
        assignment, tensor = plan.assignment, quantizer.tensor
        qparams = plan.tensor_qparams.get((tensor, 8))
        if not qparams or tensor in self.graph.results:
            return None
        readers = [node.name for node in self.graph.readers(tensor) if node.op != "Shape"]
        found = [layers.adaptable(name, assignment) if plan.configs[name].bits == 8 else None for name in readers]
        adaptable = list(filter(None, found)) if all(found) else None
        symmetric = settings_of(assignment.users[tensor, 8], assignment, ACTIVATION_SETTINGS).symmetric
        joined = join_directly(quantizer, qparams, symmetric, adaptable)
        # Nodes that move values share the tensor's parameters, which therefore have to stay as they are for them.
        return None if joined and adaptable is None and joined[0] != qparams else joined

    def _integer_output(self, plan: Plan, name: str, job: Job) -> Port:
        """Choose the type, scales and zero points of an integer output."""
        dtype = plan.recipe.output_type
        if dtype != "int32":
            qparams = self._own_qparams(name, plan, job)
            zero_point = qparams.zero_point - qparams.limits[0] + np.iinfo(dtype).min
            return Port(dtype=dtype, scale=(qparams.scale,), zero_point=(zero_point,))
        writer = self.graph.producers[name]
        layer = self.graph.by_name[plan.configs[writer.name].fused_into or writer.name]
        weight = plan.weights.get(layer.name, (None,))[0]
        is_sum = plan.structure.product_of(layer) == name and not self.graph.readers(name)
        has_kernel = layer.op in traits.INTEGER_PRODUCTS and plan.configs[layer.name].precision == "w8a8"
        if not (weight and weight.plan.integer_bias and is_sum and has_kernel):
            raise QbenchError(
                f"Output {name!r} cannot be int32: node {writer.name!r} ({writer.op}) writes it, and not a w8a8 "
                "Conv, Gemm or MatMul that nothing else reads. Use output_type='uint8'."
            )
        scale = tuple(weight.bias_scale.reshape(-1).tolist())
        axis = (1 if weight.layer.is_conv else -1) if len(scale) > 1 else None
        return Port(dtype=dtype, scale=scale, zero_point=(0,) * len(scale), axis=axis)
