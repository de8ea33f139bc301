"""The model's graph, drawn by Netron with no server and no network."""

from qbench.ui.graph.view import GraphView

__all__ = ["GraphView"]
