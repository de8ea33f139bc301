"""The recipes that a search may try: whatever the user has not chosen already."""

from collections.abc import Mapping
from typing import Any

from qbench.quantization.planner import Planner
from qbench.quantization.recipe import Recipe, Rule
from qbench.quantization.settings import Precision, Settings
from qbench.support.errors import QbenchError


class Space:
    def __init__(self, recipe: Recipe, planner: Planner) -> None:
        self._planner = planner
        self.base = recipe.replace(rules=[rule for rule in recipe.rules if not rule.tuned])
        assignment = planner.outline(self.base)
        self.structure = assignment.structure
        self._chosen = {name for name, value in recipe.defaults if value != getattr(Settings(), name)}
        self.held = {name for name, choice in assignment.choices.items() if choice.settings.precision != "auto"}
        self.held |= self._kept_static(recipe)

    def _kept_static(self, recipe: Recipe) -> set[str]:
        """A range set by hand, or an int32 output, would come to nothing if its nodes left the integers."""
        graph = self.structure.graph
        tensors = [*recipe.ranges, *(graph.outputs if recipe.integer_io and recipe.output_type == "int32" else ())]
        around = (node for tensor in tensors for node in (graph.producers.get(tensor), *graph.readers(tensor)))
        return {self.structure.hosts.get(node.name, node.name) for node in around if node}

    def recipe(self, settings: Mapping[str, Any], moves: Mapping[str, Precision] = {}) -> Recipe:
        """`settings` go to every node, under the user's own rules. `moves` give single nodes a precision."""
        general = {name: value for name, value in settings.items() if name not in self._chosen}
        if general.get("precision") == self.structure.target.default_precision:
            del general["precision"]
        rules = [Rule(pattern="*", settings=general, tuned=True)] if general else []
        if "precision" in general and (beside := sorted(self._kept_static(self.base))):
            rules.append(Rule(nodes=tuple(beside), settings={"precision": "auto"}, tuned=True))
        rules += self.base.rules
        for precision in dict.fromkeys(moves.values()):
            nodes = tuple(name for name in self.structure.graph.by_name if moves.get(name) == precision)
            rules.append(Rule(nodes=nodes, settings={"precision": precision}, tuned=True))
        return self.base.replace(rules=rules)

    def allows(self, recipe: Recipe) -> bool:
        """Whether the target, the opset cap and the other options leave room for it."""
        try:
            self._planner.outline(recipe)
        except QbenchError:
            return False
        return True

    def can_move(self, name: str, precision: Precision) -> bool:
        is_possible = precision in self.structure.target.precisions and not self.structure.objection(
            name, precision, True
        )
        return is_possible and name not in self.held
