"""The Python side of the graph widget."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import anywidget
import traitlets

from qbench.graph.graph import Graph
from qbench.graph.serialize import skeleton
from qbench.support.errors import QbenchError, suggestion
from qbench.ui.graph.bundle import bundle
from qbench.ui.graph.colouring import Colouring, by_error, by_precision, by_sensitivity

Scale = Literal["error", "sensitivity", "precision", "operator"]

_SCALES: dict[str, Callable[[Any], Colouring | None]] = {
    "error": by_error,
    "sensitivity": by_sensitivity,
    "precision": by_precision,
    "operator": lambda _: None,
}


class GraphView(anywidget.AnyWidget):  # type: ignore[misc]
    """A widget that shows a graph in Netron. Nothing is sent to the browser until it is first visible.

    It fills the height that its layout gives it, and is 480 pixels high otherwise.
    """

    _esm = Path(__file__).with_name("widget.js").read_text("utf-8")  # as a Path, anywidget would keep every view alive
    _css = Path(__file__).with_name("widget.css").read_text("utf-8")

    selected = traitlets.Unicode("", help="The selected node's name, or empty.").tag(sync=True)
    failure = traitlets.Unicode("", help="Why the graph could not be drawn, or empty.").tag(sync=True)
    _colouring = traitlets.Any(None).tag(sync=True)

    def __init__(self, graph: Graph | None = None, **traits: Any) -> None:
        super().__init__(**traits)
        self.graph = graph  # read when a view is first visible
        self.add_class("qb-graph-host")
        self.on_msg(self._send_files)

    def colour_by(self, scale: Scale, values: Mapping[str, float] | Mapping[str, str] | None = None) -> None:
        """Colour the nodes in place, and show the legend. Nodes that have no value, or NaN, are left blank.

        `values` are by node name: SQNR in dB for "error", harm in any unit for "sensitivity", and the
        precision's name for "precision". "operator" takes none, and restores Netron's own colours.
        """
        if scale not in _SCALES:
            raise QbenchError(f"The graph cannot be coloured by {scale!r}.{suggestion(scale, _SCALES)}")
        self._colouring = _SCALES[scale](values or {})

    def _send_files(self, _: object, message: object, __: object) -> None:
        if message == "files" and self.graph:
            self.send("files", [bundle(), skeleton(self.graph)[0]])
