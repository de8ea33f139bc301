"""Every tensor's error and range, along the graph."""

from qbench.plots.overview import ranges
from qbench.ui.view_state import ViewPanel


class Ranges(ViewPanel):
    name = "ranges"

    def inputs(self) -> object:
        state = self.state
        return (state.tensors, "errors" in state.stale) if self.view_state.shows(self.name) else None

    def draw(self) -> object:
        rows = self.state.tensors
        return {"charts": ranges(rows), "stale": "errors" in self.state.stale} if rows else None
