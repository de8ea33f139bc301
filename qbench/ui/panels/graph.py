"""The Graph tab: Netron's view, its colours, and its share of the selection."""

import functools
from typing import Any

from qbench.ui.graph import GraphView
from qbench.ui.graph.view import Scale
from qbench.ui.scene import Scene, ScenePanel


class Colouring(ScenePanel):
    name = "colouring"
    _scale: Scale = "error"

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._view = self.desk.page.graph = self.desk.page.graph or GraphView(scene.graph)
        self._view.unobserve_all("selected")  # of a panel that this one replaces
        self._view.observe(self._clicked, "selected")
        self._shared = ""  # the selection that both sides know
        if not self.session.evaluator.has_data:
            self._scale = "precision"

    def _clicked(self, change: Any) -> None:
        if change.new and change.new != self._shared:
            self._shared = change.new
            self.desk.post(functools.partial(self.scene.on_nodes, [change.new]))

    def on_colour(self, scale: Scale) -> None:
        self._scale = scale

    def inputs(self) -> object:
        return (self.state.nodes, self.scene.node, self.scene.harms) if self.scene.shows("graph") else None

    def draw(self) -> object:
        rows = self.state.nodes
        values: dict[Scale, Any] = {
            "error": {row.name: row.sqnr_db for row in rows},
            "sensitivity": {name: harm.harm for name, harm in self.scene.harms.items()},
            "precision": {row.name: row.precision for row in rows},
        }
        self._view.colour_by(self._scale, values.get(self._scale))
        self._shared = self.scene.node  # first, or the change would be taken for a click
        self._view.selected = self._shared
        is_unmeasured = self._scale == "sensitivity" and not self.scene.harms
        return {"scale": self._scale, "hint": "Press Sensitivity to measure it." * is_unmeasured}
