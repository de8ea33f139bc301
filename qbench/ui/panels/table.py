"""The node table. The browser filters, sorts and groups it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from qbench.quantization.plan import may_write_contrib
from qbench.recipe.precisions import Precision
from qbench.recipe.recipe import Recipe
from qbench.recipe.selection import selected
from qbench.session.session import Session
from qbench.ui.view_state import ViewPanel, ViewState


def precisions_of(session: Session, recipe: Recipe, names: Sequence[str]) -> list[tuple[Precision, ...]]:
    """Return the precisions that each of the named nodes can take."""
    structure, contrib = session.baseline.planner.structure(recipe), may_write_contrib(recipe)
    owners = (structure.fused_into.get(name, name) for name in names)
    known = structure.target.precisions
    return [tuple(p for p in known if not structure.objection(owner, p, contrib)) for owner in owners]


def set_nodes(view_state: ViewState, nodes: Sequence[str], settings: Mapping[str, Any]) -> None:
    """Change the settings of some nodes. Of several, those that cannot take a precision are left as they are."""
    session, precision, able = view_state.session, settings.get("precision", "auto"), nodes
    # Selecting every node changes the recipe's defaults, which still leave alone what should stay float.
    is_all = len(nodes) == len(view_state.graph.by_name) > 1
    if len(nodes) > 1 and precision != "auto" and not is_all:
        menus = precisions_of(session, session.recipe, nodes)
        able = [name for name, menu in zip(nodes, menus, strict=True) if precision in menu] or nodes
    session.set("*" if is_all else able, None, settings)
    if left := len(nodes) - len(able):
        view_state.event_loop.tell("note", f"{left} of the {len(nodes)} nodes cannot be {precision}, and were left.")


class Outline(ViewPanel):
    """The columns of the node table that most edits do not change: names, operators and precision menus."""

    name = "outline"

    def inputs(self) -> object:
        return self.state.recipe.target, self.state.recipe.contrib_ops

    def draw(self) -> object:
        nodes, is_fixed = self.view_state.graph.by_name, self.session.fixed
        able = [] if is_fixed else precisions_of(self.session, self.state.recipe, list(nodes))
        menus = list(dict.fromkeys(able))
        ops = [node.op for node in nodes.values()]
        return {"name": list(nodes), "op": ops, "menus": menus, "menu": list(map(menus.index, able))}


class Nodes(ViewPanel):
    """The columns of the node table that depend on the recipe, such as precision, kernel and SQNR."""

    name = "nodes"

    def on_set(self, nodes: Sequence[str], settings: Mapping[str, Any]) -> None:
        set_nodes(self.view_state, nodes, settings)

    def inputs(self) -> object:
        state = self.state
        if not state.nodes or self.view_state.is_rebuilding:
            return None
        return state.nodes, state.revision, state.stale - {"comparison", "latency"}, self.view_state.harms

    def _harm_columns(self) -> dict[str, object]:
        """Return the harm columns. A node that is set to float keeps its rank, so that its row does not jump away."""
        harms, caveats, names = self.view_state.harms, self.view_state.harm_caveats, self.view_state.graph.by_name
        if not harms:
            return {}
        avoided = {name for name, caveat in caveats.items() if caveat.kind == "avoided"}
        done = {name: harm.harm for name, harm in harms.items() if name not in avoided}
        ranks = {name: -1.0 if harm.avoided else harm.harm for name, harm in harms.items()} | done
        columns = {"harm": done, "harmRank": ranks}
        shown = {key: [values.get(name, math.nan) for name in names] for key, values in columns.items()}
        return {**shown, "harmCaveat": [caveats.get(name) for name in names]}

    def draw(self) -> object:
        state, graph = self.state, self.view_state.graph
        by_name = {row.name: row for row in state.nodes}
        rows = [by_name[name] for name in graph.by_name]
        edited = {
            name
            for rule in state.recipe.rules
            if not rule.tuned and rule.settings != {"precision": "auto"}
            for name in selected(rule, graph)
        }
        columns = {name: [getattr(row, name) for row in rows] for name in ("precision", "kernel", "reason")}
        return {
            "revision": state.revision,
            "stale": sorted(state.stale - {"comparison", "latency"}),
            "columns": {
                **columns,
                "sqnr": [round(row.sqnr_db, 1) for row in rows],
                **self._harm_columns(),
                "ms": [round(state.node_ms.get(name, math.nan), 4) for name in graph.by_name],
                "bytes": [row.weight_bytes for row in rows],
                "isLayer": [int(row.multiply_adds > 0 or row.weight_bytes > 256) for row in rows],
                "isEdited": [int(name in edited) for name in graph.by_name],
            },
        }
