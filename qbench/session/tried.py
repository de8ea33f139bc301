"""The recipes that have been measured, and the differences between two of them in words."""

from collections import defaultdict
from typing import Any, NamedTuple

from pydantic import BaseModel

from qbench.analysis.comparison import Comparison
from qbench.model.graph import Graph
from qbench.quantization.recipe import Recipe
from qbench.quantization.selection import resolve
from qbench.runtime.latency import Latency
from qbench.session.edits import OPTIONS


class Tried(NamedTuple):
    recipe: Recipe
    label: str
    comparison: Comparison
    latency: Latency | None = None
    by_search: bool = False


def _text(value: Any) -> str:
    if isinstance(value, BaseModel):
        return ", ".join(f"{name} {part}" for name, part in value.model_dump(exclude_defaults=True).items())
    if isinstance(value, tuple):  # names, or the ends of a range
        return ", ".join(value) if isinstance(value[0], str) else " to ".join(f"{end:.4g}" for end in value)
    return "" if value is None else str(value)


def differences(before: Recipe, after: Recipe, graph: Graph) -> list[str]:
    """A line for each thing that `after` chooses differently."""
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
    first, *others = differences(before, after, graph) or ["the same choices"]
    return f"{first}, and {len(others)} more" if others else first
