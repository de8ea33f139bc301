"""The memory of the values that are kept between edits."""

from typing import Any

import numpy as np

from qbench.backends.onnxruntime.session import OrtSession, SessionConfig
from qbench.graph.graph import Graph, Node, TensorType

_BYTES = TensorType(np.dtype(np.uint8), (None,))


class ValueArena:
    """A memory arena for cached activations, which reuses the space of dropped ones and is freed with the last.

    On the heap, the holes of dropped values are not used again, so every edit would fault in fresh pages.
    The arena is that of a session which only copies its input. Thread-safe.
    """

    def __init__(self) -> None:
        copy = Node("copy", "Identity", ("value",), ("kept",))
        graph = Graph((copy,), ("value",), ("kept",), {}, {"value": _BYTES, "kept": _BYTES}, {"": 17})
        self._runner = OrtSession(graph, SessionConfig(threads=1))

    def keep(self, value: Any) -> Any:
        """Return a copy of an array in the arena. Text and sequences stay where they are."""
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            return value
        kept = self._runner.run({"value": value.reshape(-1).view(np.uint8)})["kept"]
        return kept.view(value.dtype).reshape(value.shape)
