"""The plan: a recipe resolved against a model and its statistics. It is plain data, and touches no graph."""

from collections.abc import Mapping
from dataclasses import dataclass

from qbench.calibration.affine import Affine
from qbench.graph.graph import Constant, Graph
from qbench.quantization.activations import Key
from qbench.quantization.assignment import Assignment, Step
from qbench.quantization.integer_io import Entry, IntegerIO, Port
from qbench.quantization.qtensor import Grid
from qbench.quantization.structure import Structure
from qbench.quantization.weights import QuantizedWeight
from qbench.recipe.recipe import Recipe
from qbench.recipe.targets import TARGETS, Target


@dataclass(frozen=True, eq=False)
class Plan:
    recipe: Recipe
    assignment: Assignment
    opset: int
    grids: Mapping[Key, Grid]
    affines: Mapping[str, Affine]
    weights: Mapping[str, tuple[QuantizedWeight, ...]]  # by node
    constants: Mapping[tuple[str, int | str], Constant]  # operands on their grids, by bits, or as "fp16"
    entries: Mapping[str, Entry]  # integer inputs
    exits: Mapping[str, Port]  # integer outputs

    @property
    def graph(self) -> Graph:
        return self.assignment.structure.graph

    @property
    def target(self) -> Target:
        return TARGETS[self.recipe.target]

    @property
    def steps(self) -> Mapping[str, Step]:
        return self.assignment.steps

    @property
    def integer_io(self) -> IntegerIO:
        return IntegerIO(inputs={name: entry.port for name, entry in self.entries.items()}, outputs=self.exits)

    def grid_of(self, tensor: str) -> Grid | None:
        """The grid that a tensor is stored on, or else the coarsest that it is read through."""
        return self.grids.get((tensor, self.assignment.stored.get(tensor, 8))) or self.grids.get((tensor, 16))


def may_write_contrib(recipe: Recipe) -> bool:
    return recipe.contrib_ops and TARGETS[recipe.target].has_ort_dialect


def has_four_bit_kernel(name: str, structure: Structure, recipe: Recipe) -> bool:
    """Whether a w4 node becomes MatMulNBits or GatherBlockQuantized. They take the weights that `dynamic` takes."""
    return may_write_contrib(recipe) and not structure.objection(name, "dynamic", contrib_ops=True)
