"""The Graph tab, which colours Netron's view and keeps its selection in step with the other panels."""

from typing import Any

from qbench.ui.graph import GraphView
from qbench.ui.graph.view import Scale
from qbench.ui.view_state import ViewPanel, ViewState


class ColouringPanel(ViewPanel):
    """The choice of what the graph is coloured by. Drawing it also updates the graph's colours and selection."""

    name = "colouring"
    _scale: Scale = "error"

    def __init__(self, view_state: ViewState) -> None:
        super().__init__(view_state)
        self._view: GraphView = self.event_loop.page.graph
        self._view.graph = view_state.graph
        self._view.unobserve_all("selected")  # of a panel that this one replaces
        self._view.observe(self._clicked, "selected")
        self._shared = ""  # the selection that both sides know
        if not self.session.baseline.has_data:
            self._scale = "precision"

    def _clicked(self, change: Any) -> None:
        if change.new and change.new != self._shared:
            self._shared = change.new
            self.event_loop.post(self.view_state.on_nodes, [change.new])

    def on_colour(self, scale: Scale) -> None:
        self._scale = scale

    def inputs(self) -> object:
        view_state = self.view_state
        return (self.state.nodes, view_state.node, view_state.harms) if view_state.shows("graph") else None

    def draw(self) -> object:
        rows, harms = self.state.nodes, self.view_state.harms
        values: dict[Scale, Any] = {
            "error": {row.name: row.sqnr_db for row in rows},
            "sensitivity": {r.name: harms[r.name].harm for r in rows if r.name in harms and r.precision != "float"},
            "precision": {row.name: row.precision for row in rows},
        }
        self._view.colour_by(self._scale, values.get(self._scale))
        self._shared = self.view_state.node  # first, or the change would be taken for a click
        self._view.selected = self._shared
        hint = "Nodes in float do no harm." if harms else "Press Sensitivity to measure it."
        if harms and self.view_state.harms_are_rough:
            hint = "Rough figures: the run has not finished."
        return {"scale": self._scale, "hint": hint if self._scale == "sensitivity" else ""}
