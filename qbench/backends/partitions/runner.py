"""The session of one piece of a graph."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from qbench.backends.protocol import Allocator, Backend, Runner
from qbench.graph.graph import Graph
from qbench.graph.shapes import distrusting
from qbench.support.cache import Once
from qbench.support.errors import QbenchError


def _load_for_any_shapes(piece: Graph, backend: Backend) -> Runner:
    types = distrusting(piece, list(piece.types)).types
    free = {name: piece.type_of(name)._replace(shape=None) for name in piece.inputs}
    return backend.load(replace(piece, types={**types, **free}), Allocator.HEAP)


class PieceRunner:
    """ONNX Runtime holds a piece's inputs to shapes that, inside the whole model, were only hints.

    They can be wrong: declared ones go stale, and ONNX infers some sizes otherwise than the kernels compute them.
    So what the first session refuses goes to a second. The first keeps the shapes, on which fusions depend.
    """

    def __init__(self, piece: Graph, backend: Backend) -> None:
        self._piece = piece
        self._runner = backend.load(piece, Allocator.HEAP)
        self._lenient = Once(partial(_load_for_any_shapes, piece, backend))

    def run(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values` may hold more than the piece's inputs."""
        feed = {name: values[name] for name in self._piece.inputs}
        try:
            return self._runner.run(feed)
        except QbenchError:
            return self._lenient().run(feed)
