"""The workbench's widget. Its JavaScript modules draw what the panels publish, and send back the user's actions."""

from pathlib import Path
from typing import Any

import anywidget
import traitlets
from pydantic_core import to_json

from qbench.ui.graph import GraphView

_STATIC = Path(__file__).with_name("static")
_PANELS = (
    *("status", "loader", "toolbar", "strip", "selection", "outline", "nodes", "inspector", "diagnosis"),
    *("colouring", "ranges", "samples", "tradeoff", "search", "export", "resume"),
)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


class Page(anywidget.AnyWidget):  # type: ignore[misc]
    """The widget, with one trait for each panel, so that a reloaded browser tab gets them all back.

    The traits hold JSON text, because ipywidgets walks nested values in Python, which is slow for long tables.
    """

    _esm = (_STATIC / "boot.js").read_text("utf-8")
    _css = "\n".join(path.read_text("utf-8") for path in sorted(_STATIC.glob("*.css")))

    graph = anywidget.WidgetTrait().tag(sync=True)
    summary_id = traitlets.Unicode().tag(sync=True)

    def __init__(self) -> None:
        modules = {path.relative_to(_STATIC).as_posix(): path.read_text("utf-8") for path in _STATIC.rglob("*.*js")}
        self.add_traits(
            modules=traitlets.Dict(modules).tag(sync=True),
            **{name: traitlets.Unicode("null").tag(sync=True) for name in _PANELS},
        )
        # marimo connects only the widgets that are made on a cell's own thread, so the graph's is made now.
        super().__init__(graph=GraphView())

    @property
    def is_closed(self) -> bool:
        """Whether the widget's channel is gone. marimo closes it when its cell is run again, and tells nobody."""
        return self.comm is None or bool(self.comm._closed)

    def publish(self, panel: str, content: object) -> None:
        """Send a panel's content to the browser. Numbers that are not finite go as "NaN" and "Infinity"."""
        setattr(self, panel, to_json(content, inf_nan_mode="strings", fallback=_plain).decode())
