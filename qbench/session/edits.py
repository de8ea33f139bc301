"""The user's edits, as functions from recipe to recipe. An edit that cannot work raises `QbenchError` at once."""

from collections.abc import Mapping
from typing import Any

from qbench.graph.graph import Graph
from qbench.quantization.activations import tensors_sharing_qparams
from qbench.quantization.checks import check_rules
from qbench.quantization.planner import Planner
from qbench.recipe.recipe import Budget, Recipe, Timing
from qbench.recipe.selection import Nodes, rules_for
from qbench.recipe.settings import Settings
from qbench.support.errors import QbenchError, no_such_option, suggestion
from qbench.support.signatures import described_arguments

_INTERNAL = ("format_version", "defaults", "rules", "ranges", "metric", "made_on")
_INTEGER_IO_DETAILS = ("input_type", "input_per_channel", "fold_preprocessing", "output_type")
_NESTED_FIELDS = (*Settings.model_fields, *Budget.model_fields, *Timing.model_fields)  # `Recipe` refuses these
OPTIONS = tuple(name for name in Recipe.model_fields if name not in _INTERNAL)
OPTION_DESCRIPTIONS = described_arguments(Recipe, *OPTIONS)


def with_settings(
    recipe: Recipe, planner: Planner, nodes: Nodes, op: str | None, settings: Mapping[str, Any]
) -> Recipe:
    """Return the recipe with rules added that give these settings to the nodes matching `nodes` and `op`."""
    rules = rules_for(nodes, op, settings, planner.graph)
    check_rules(rules, planner.structure(recipe), recipe)
    for rule in rules:
        recipe = recipe.with_rule(rule)
    return recipe


def check_activation(tensor: str, graph: Graph) -> None:
    """Raise `QbenchError`, with a hint, unless the graph has a float activation of this name."""
    if tensor not in graph.activations:
        hint = suggestion(tensor, graph.activations) or " tensors() lists the names."
        if tensor in graph.by_name:
            hint = f" That is a node, whose output is {graph.by_name[tensor].outputs[0]!r}."
        raise QbenchError(f"The model has no float activation named {tensor!r}.{hint}")


def with_range(recipe: Recipe, planner: Planner, tensor: str, limits: tuple[float, float] | None) -> Recipe:
    """Return the recipe with an activation's clip range set by hand, or calibrated again if `limits` is None."""
    if not isinstance(tensor, str):
        raise QbenchError(f"A range is set on one tensor, by its name, not on {tensor!r:.60}.")
    check_activation(tensor, planner.graph)
    wanted = recipe.replace(ranges={**recipe.ranges, tensor: limits or (0, 1)})
    sharers = tensors_sharing_qparams(planner.outline(wanted), tensor)
    if limits and not sharers:
        raise QbenchError(
            f"Tensor {tensor!r} has no quantizer, so a range would do nothing. "
            "First set a node that reads or writes it to w8a8."
        )
    # Tensors that share quantization parameters have one range, so an older one set on any of them gives way.
    ranges = {name: old for name, old in recipe.ranges.items() if name not in sharers and name != tensor}
    return recipe.replace(ranges=ranges | ({tensor: limits} if limits else {}))


def with_options(recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
    """Return the recipe with some of its top-level options changed."""
    for name in options:
        if name not in (*OPTIONS, *_NESTED_FIELDS):
            raise no_such_option(name, OPTIONS)
    changed = recipe.replace(**options)
    for name in _INTEGER_IO_DETAILS:
        if name in options and not changed.integer_io and getattr(changed, name) != getattr(Recipe(), name):
            raise QbenchError(f"{name} is a detail of integer inputs and outputs. Pass integer_io=True with it.")
    return changed
