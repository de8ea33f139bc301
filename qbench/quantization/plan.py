"""The plan: a recipe resolved against a model and its statistics, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from qbench.calibration.affine import Affine
from qbench.graph.graph import Constant, Graph
from qbench.quantization.activations import TensorBits
from qbench.quantization.assignment import Assignment, NodeConfig
from qbench.quantization.integer_io import InputQuantizer, IntegerIO, Port
from qbench.quantization.qtensor import QParams
from qbench.quantization.structure import Structure
from qbench.quantization.weights import QuantizedWeight
from qbench.recipe.recipe import Recipe
from qbench.recipe.targets import TARGETS, Target
from qbench.support.cache import digest


@dataclass(frozen=True, eq=False)
class Plan:
    """Every decision and number that the quantized graph is written from. It holds no statistics.

    Plans compare by value. They print without their weights and constants.
    """

    recipe: Recipe
    assignment: Assignment
    tensor_qparams: Mapping[TensorBits, QParams]
    affines: Mapping[str, Affine]  # of the equalized tensors
    opset: int = 0  # the lowest that the quantized graph needs
    weights: Mapping[str, tuple[QuantizedWeight, ...]] = field(default_factory=dict, repr=False)  # by node
    # The other constant inputs, quantized or in fp16, by their name and their bits or "fp16".
    constants: Mapping[tuple[str, int | str], Constant] = field(default_factory=dict, repr=False)
    integer_inputs: Mapping[str, InputQuantizer] = field(default_factory=dict)
    integer_outputs: Mapping[str, Port] = field(default_factory=dict)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self._content() == other._content()

    def _content(self) -> tuple[object, ...]:
        """Return the fields that the others follow from, with the graph and the weights as hashes."""
        weights = [digest(w.rows, w.scale, w.zero_point, w.bias) for own in self.weights.values() for w in own]
        return self.graph.key, self.recipe, self.assignment, self.tensor_qparams, self.affines, self.integer_io, weights

    @property
    def structure(self) -> Structure:
        return self.assignment.structure

    @property
    def graph(self) -> Graph:
        return self.structure.graph

    @property
    def target(self) -> Target:
        return TARGETS[self.recipe.target]

    @property
    def configs(self) -> Mapping[str, NodeConfig]:
        return self.assignment.configs

    @property
    def integer_io(self) -> IntegerIO:
        inputs = {name: quantizer.port for name, quantizer in self.integer_inputs.items()}
        return IntegerIO(inputs=inputs, outputs=self.integer_outputs)

    def qparams_of(self, tensor: str) -> QParams | None:
        """Return the quantization parameters that a tensor is stored with, or else the coarsest it is read with."""
        bits = self.assignment.stored.get(tensor, 8)
        return self.tensor_qparams.get((tensor, bits)) or self.tensor_qparams.get((tensor, 16))


def may_write_contrib(recipe: Recipe) -> bool:
    """Return whether both the recipe and its target allow com.microsoft operators."""
    return recipe.contrib_ops and TARGETS[recipe.target].has_ort_dialect


def has_four_bit_kernel(name: str, structure: Structure, recipe: Recipe) -> bool:
    """Return whether a w4 node becomes MatMulNBits or GatherBlockQuantized, which take the weights of `dynamic`."""
    return may_write_contrib(recipe) and not structure.objection(name, "dynamic", contrib_ops=True)
