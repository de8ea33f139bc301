"""Which nodes a rule selects, and the settings that each node ends up with."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from qbench.graph.graph import Graph
from qbench.recipe.recipe import Recipe, Rule, make_rule
from qbench.recipe.settings import Settings
from qbench.support.errors import QbenchError, suggestion

Nodes = str | Iterable[str] | None


def _is_pattern(text: str) -> bool:
    return "*" in text or "?" in text


@lru_cache(maxsize=256)
def _regex(pattern: str) -> re.Pattern[str]:
    # Only * and ? are special, since names often hold brackets. An atomic group for each run between
    # stars keeps matching linear.
    first, *runs = (re.escape(run).replace(r"\?", ".") for run in pattern.split("*"))
    middle = "".join(f"(?>.*?{run})" for run in runs[:-1])
    return re.compile(f"{first}{middle}{'.*' + runs[-1] if runs else ''}", re.DOTALL)


def selected(rule: Rule, graph: Graph) -> list[str]:
    """Return the names of the nodes that a rule applies to."""
    names: Iterable[str] = graph.by_name if rule.nodes is None else filter(graph.by_name.__contains__, rule.nodes)
    if rule.pattern is not None:
        names = filter(_regex(rule.pattern).fullmatch, names)
    return [name for name in names if rule.op in (None, graph.by_name[name].op)]


def ignored_outputs(recipe: Recipe, outputs: Collection[str]) -> tuple[str, ...]:
    """Return the outputs that a recipe leaves out of the verdict. A real name is never read as a pattern."""
    ignored: set[str] = set()
    for text in recipe.ignore_outputs or ():
        if not (names := [text] if text in outputs else list(filter(_regex(text).fullmatch, outputs))):
            hint = suggestion(text, outputs) or f" It has {', '.join(list(outputs)[:8])}."
            raise QbenchError(f"The model has no output {text!r} to leave out of the verdict.{hint}")
        ignored.update(names)
    if ignored.issuperset(outputs):
        raise QbenchError("That would leave every output out of the verdict. Keep at least one.")
    return tuple(name for name in outputs if name in ignored)


def no_such_node(name: str, graph: Graph) -> str:
    """Return the message for a node name that the graph does not have."""
    if name in graph.folded:
        return f"Node {name!r} was folded into a neighbour when the model was loaded. nodes() lists what is left."
    return f"No node is named {name!r}.{suggestion(name, graph.by_name)}"


def unmatched(rule: Rule, graph: Graph) -> list[str]:
    """Return a message for each part of a rule that matches no node."""
    ops = {node.op for node in graph.by_name.values()}
    problems = [no_such_node(name, graph) for name in (rule.nodes or ()) if name not in graph.by_name]
    if rule.op is not None and rule.op not in ops:
        problems.append(f"The model has no {rule.op!r} node.{suggestion(rule.op, ops)}")
    elif not problems and not selected(rule, graph):
        what = rule.pattern if rule.pattern is not None else ", ".join(rule.nodes or ())
        hint = suggestion(what, graph.by_name) or " nodes() lists the names."
        problems.append(f"No {rule.op + ' ' if rule.op else ''}node matches {what!r}.{hint}")
    return problems


def rules_for(nodes: Nodes, op: str | None, settings: Mapping[str, Any], graph: Graph) -> list[Rule]:
    """Turn the arguments of `Workbench.set` into rules. A real name is never read as a pattern."""
    if not settings:
        raise QbenchError(f"Give a setting to change: {', '.join(Settings.model_fields)}.")
    if nodes is None and op is None:
        raise QbenchError('Say which nodes to set: a name, a pattern such as "*", a list, or op="Conv".')
    texts = (
        [nodes]
        if isinstance(nodes, str) or not isinstance(nodes, Iterable | None)
        else list(nodes if nodes is not None else ["*"])
    )
    if not texts or not all(isinstance(text, str) for text in texts):
        raise QbenchError(f"Nodes are chosen by one or more names or patterns, not by {nodes!r}.")
    patterns = [text for text in texts if text not in graph.by_name and _is_pattern(text)]
    rules = [make_rule(pattern=None if p == "*" else p, op=op, settings=settings) for p in patterns]
    if names := [text for text in dict.fromkeys(texts) if text not in patterns]:
        rules.append(make_rule(nodes=names, op=op, settings=settings))
    for rule in rules:
        if problems := unmatched(rule, graph):
            raise QbenchError(problems[0])
    return rules


class ResolvedSettings(NamedTuple):
    """A node's settings, and for each one that a rule gave, that rule's number."""

    settings: Settings
    given_by: Mapping[str, int]
    insisted: bool  # on the precision
    singled_out: bool  # by the rule that gave the range method


@lru_cache(maxsize=4096)
def _updated(settings: Settings, changes: tuple[tuple[str, Any], ...]) -> Settings:
    return settings.model_copy(update=dict(changes))


def resolve(recipe: Recipe, graph: Graph, forced: Mapping[str, Any]) -> dict[str, ResolvedSettings]:
    """Apply the rules in order, and return each node's settings. The target's `forced` settings override them."""
    last_word = tuple(forced.items())
    choices = dict.fromkeys(graph.by_name, ResolvedSettings(_updated(recipe.defaults, last_word), {}, False, False))
    for number, rule in enumerate(recipe.rules):
        changes = (*rule.settings.items(), *last_word)
        names = selected(rule, graph)
        # Most nodes share one choice, which is changed once for them all.
        before = {id(choices[name]): choices[name] for name in names}
        after = {}
        for key, (settings, given_by, insisted, singled_out) in before.items():
            if "precision" in rule.settings:
                insisted = rule.insists and rule.settings["precision"] != "auto"
            if "range_method" in rule.settings:
                singled_out = rule.singles_out
            given_by = {**given_by, **dict.fromkeys(rule.settings, number)}
            after[key] = ResolvedSettings(_updated(settings, changes), given_by, insisted, singled_out)
        choices |= {name: after[id(choices[name])] for name in names}
    return choices
