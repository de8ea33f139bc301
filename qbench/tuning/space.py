"""The recipes that a search may try: whatever the user has not chosen already."""

from collections.abc import Mapping
from typing import Any

from qbench.quantization.plan import may_write_contrib
from qbench.quantization.planner import Planner
from qbench.recipe.precisions import Precision
from qbench.recipe.recipe import Recipe, Rule
from qbench.recipe.settings import Settings
from qbench.support.errors import QbenchError


class Space:
    """Builds the recipes of a search on top of the user's recipe. Nodes in `held` keep their precision."""

    def __init__(self, recipe: Recipe, planner: Planner) -> None:
        self._planner = planner
        self.base = recipe.replace(rules=[rule for rule in recipe.rules if not rule.tuned])
        assignment = planner.outline(self.base)
        self.structure = assignment.structure
        self._chosen = {name for name, value in recipe.defaults if value != getattr(Settings(), name)}
        self.held = {name for name, choice in assignment.choices.items() if choice.settings.precision != "auto"}
        self._static = self._kept_static(recipe)
        self.held |= self._static
        # A rule that says "auto" would otherwise have the last word over the search's precision for every node.
        self._handed_back = [
            name
            for name, choice in assignment.choices.items()
            if "precision" in choice.given_by and name not in self.held and self.structure.roles[name].weights
        ]

    def _kept_static(self, recipe: Recipe) -> set[str]:
        """Return the nodes that must stay in integers, for a range set by hand or an int32 output to take effect."""
        graph = self.structure.graph
        by_hand = self.structure.file.edited(recipe.ranges)
        tensors = [*by_hand, *(graph.outputs if recipe.integer_io and recipe.output_type == "int32" else ())]
        around = (node for tensor in tensors for node in (graph.producers.get(tensor), *graph.readers(tensor)))
        return {self.structure.fused_into.get(node.name, node.name) for node in around if node}

    def recipe(self, settings: Mapping[str, Any], moves: Mapping[str, Precision] = {}) -> Recipe:
        """Return a recipe with `settings` for all nodes, below the user's rules, and `moves` as per-node precisions."""
        general = {name: value for name, value in settings.items() if name not in self._chosen}
        if general.get("precision") == self.structure.target.default_precision:
            del general["precision"]
        rules = [Rule(pattern="*", settings=general, tuned=True)] if general else []
        if "precision" in general and self._static:
            rules.append(Rule(nodes=tuple(sorted(self._static)), settings={"precision": "auto"}, tuned=True))
        rules += self.base.rules
        moves = {**self._reclaimed(settings.get("precision")), **moves}
        for precision in dict.fromkeys(moves.values()):
            nodes = tuple(name for name in self.structure.graph.by_name if moves.get(name) == precision)
            rules.append(Rule(nodes=nodes, settings={"precision": precision}, tuned=True))
        return self.base.replace(rules=rules)

    def _reclaimed(self, precision: Precision | None) -> dict[str, Precision]:
        """Return the precision to give each layer that the user set back to "auto", when all nodes get `precision`."""
        if precision is None or precision == self.structure.target.default_precision:
            return {}
        return {
            name: precision if can_have_it else "w8"
            for name in self._handed_back
            if (can_have_it := self.can_move(name, precision)) or self.can_move(name, "w8")
        }

    def allows(self, recipe: Recipe) -> bool:
        """Return whether a recipe is possible under its target, opset limit and other options."""
        try:
            self._planner.outline(recipe)
        except QbenchError:
            return False
        return True

    def can_move(self, name: str, precision: Precision) -> bool:
        """Return whether the search may give a node this precision."""
        if name in self.held or precision not in self.structure.target.precisions:
            return False
        return not self.structure.objection(name, precision, may_write_contrib(self.base))
