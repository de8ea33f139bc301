"""The session of one piece of a graph."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from qbench.model.graph import Graph
from qbench.model.shapes import distrusting
from qbench.runtime.arena import Allocator
from qbench.runtime.runner import Runner, Runtime
from qbench.support.cache import Once
from qbench.support.errors import QbenchError


def _load_for_any_shapes(piece: Graph, runtime: Runtime) -> Runner:
    types = distrusting(piece, list(piece.types)).types
    free = {name: piece.type_of(name)._replace(shape=None) for name in piece.inputs}
    return Runner(replace(piece, types={**types, **free}), runtime, allocator=Allocator.HEAP)


class PieceRunner:
    """ONNX Runtime holds a piece's inputs to shapes that, inside the whole model, were only hints.

    They can be wrong: declared ones go stale, and ONNX infers some sizes otherwise than the kernels compute them.
    So what the first session refuses goes to a second. The first keeps the shapes, on which fusions depend.
    """

    def __init__(self, piece: Graph, runtime: Runtime) -> None:
        self._piece = piece
        self._runner = Runner(piece, runtime, allocator=Allocator.HEAP)
        self._lenient = Once(partial(_load_for_any_shapes, piece, runtime))

    def run(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values` may hold more than the piece's inputs."""
        feed = {name: values[name] for name in self._piece.inputs}
        try:
            return self._runner.run(feed)
        except QbenchError:
            return self._lenient().run(feed)
