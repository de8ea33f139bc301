"""Comparing recipes that have been tried: judging them on equal terms, and describing how they differ."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from qbench.graph.graph import Graph
from qbench.recipe.recipe import Recipe
from qbench.recipe.selection import ignored_outputs, resolve
from qbench.session.edits import OPTIONS
from qbench.tuning.trials import Trial


def _with_parts_of(recipe: Recipe, other: Recipe, *names: str) -> Recipe:
    return recipe.model_copy(update={name: getattr(other, name) for name in names})


def with_terms_of(recipe: Recipe, other: Recipe) -> Recipe:
    """Return `recipe` with the budget, ignored outputs and timing options of `other`. Its model stays the same."""
    return _with_parts_of(recipe, other, "budget", "ignore_outputs", "timing")


def with_node_choices_of(recipe: Recipe, other: Recipe) -> Recipe:
    """Return `recipe` with the settings, rules and ranges of `other`. Its budget and export options stay."""
    return _with_parts_of(recipe, other, "defaults", "rules", "ranges")


def on_terms_of(trial: Trial, current: Recipe, graph: Graph) -> Trial:
    """Return a trial as the current recipe would judge it. A latency from other timing options is dropped."""
    comparison = trial.comparison
    if trial.recipe.ignore_outputs != current.ignore_outputs:
        judged = set(graph.outputs).difference(ignored_outputs(current, graph.outputs))
        sqnrs = (sqnr for name, sqnr in comparison.outputs.items() if name in judged)
        comparison = replace(comparison, sqnr_interval=min(sqnrs, default=None))
    latency = trial.latency if trial.recipe.timing == current.timing else None
    return trial._replace(recipe=with_terms_of(trial.recipe, current), comparison=comparison, latency=latency)


def _text(value: Any) -> str:
    if isinstance(value, BaseModel):
        return ", ".join(f"{name} {part}" for name, part in value.model_dump(exclude_defaults=True).items())
    if isinstance(value, tuple):  # names, or the ends of a range
        return ", ".join(value) if isinstance(value[0], str) else " to ".join(f"{end:.4g}" for end in value)
    return "" if value is None else str(value)


def differences(before: Recipe, after: Recipe, graph: Graph) -> list[str]:
    """Return a line of text for each setting, range or option that differs between two recipes."""
    changed = defaultdict(list)
    if (before.defaults, before.rules) != (after.defaults, after.rules):
        old, new = resolve(before, graph, {}), resolve(after, graph, {})
        for name in graph.by_name:
            if old[name].settings is not new[name].settings:
                for setting, value in new[name].settings:
                    if value != getattr(old[name].settings, setting):
                        changed[setting, value].append(name)
    lines = [
        f"{names[0] if len(names) == 1 else f'{len(names):,} nodes'}: {setting} {value}"
        for (setting, value), names in changed.items()
    ]
    lines += [
        f"{tensor}: range {_text(after.ranges.get(tensor, 'calibrated'))}"
        for tensor in sorted({*before.ranges, *after.ranges})
        if before.ranges.get(tensor) != after.ranges.get(tensor)
    ]
    return lines + [
        f"{option}: {_text(getattr(after, option)) or 'default'}"
        for option in OPTIONS
        if getattr(before, option) != getattr(after, option)
    ]


def change_label(before: Recipe, after: Recipe, graph: Graph) -> str:
    """Return a short label for an edit: its first difference, and how many others there are."""
    first, *others = differences(before, after, graph) or ["the same choices"]
    return f"{first}, and {len(others)} more" if others else first
