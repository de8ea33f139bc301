"""The Ranges tab."""

from qbench.plots.overview import ranges
from qbench.ui.view_state import ViewPanel


class Ranges(ViewPanel):
    """The charts of every activation's error and range, along the graph."""

    name = "ranges"

    def inputs(self) -> object:
        state = self.state
        return (state.tensors, "errors" in state.stale) if self.view_state.shows(self.name) else None

    def draw(self) -> object:
        rows = self.state.tensors
        return {"charts": ranges(rows), "stale": "errors" in self.state.stale} if rows else None
