"""The plan: a recipe resolved against a model and its statistics. It is plain data, and touches no graph."""

from collections.abc import Mapping
from dataclasses import dataclass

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


@dataclass(frozen=True, eq=False)
class Plan:
    recipe: Recipe
    assignment: Assignment
    opset: int
    tensor_qparams: Mapping[TensorBits, QParams]
    affines: Mapping[str, Affine]
    weights: Mapping[str, tuple[QuantizedWeight, ...]]  # by node
    constants: Mapping[tuple[str, int | str], Constant]  # operands on their grids, by bits, or as "fp16"
    entries: Mapping[str, InputQuantizer]  # integer inputs
    exits: Mapping[str, Port]  # integer outputs

    @property
    def graph(self) -> Graph:
        return self.assignment.structure.graph

    @property
    def target(self) -> Target:
        return TARGETS[self.recipe.target]

    @property
    def configs(self) -> Mapping[str, NodeConfig]:
        return self.assignment.configs

    @property
    def integer_io(self) -> IntegerIO:
        return IntegerIO(inputs={name: entry.port for name, entry in self.entries.items()}, outputs=self.exits)

    def qparams_of(self, tensor: str) -> QParams | None:
        """The grid that a tensor is stored on, or else the coarsest that it is read through."""
        return self.tensor_qparams.get((tensor, self.assignment.stored.get(tensor, 8))) or self.tensor_qparams.get(
            (tensor, 16)
        )


def may_write_contrib(recipe: Recipe) -> bool:
    return recipe.contrib_ops and TARGETS[recipe.target].has_ort_dialect


def has_four_bit_kernel(name: str, structure: Structure, recipe: Recipe) -> bool:
    """Whether a w4 node becomes MatMulNBits or GatherBlockQuantized. They take the weights that `dynamic` takes."""
    return may_write_contrib(recipe) and not structure.objection(name, "dynamic", contrib_ops=True)
