"""The protocol through which qbench runs models, times them and lists their kernels."""

import enum
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from qbench.data.store import Feed
from qbench.graph.graph import Graph
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

Model = Graph | Path | bytes


class Allocator(enum.Enum):
    """Where a loaded model puts its tensors. An arena spares each run its page faults, but never shrinks."""

    OWN_ARENA = enum.auto()
    HEAP = enum.auto()  # for the many partitions of a model, and for a few results that would pin a whole arena


class Kernel(NamedTuple):
    """The kernel that a backend really runs for a node."""

    op: str  # "" if the node was optimized away
    fused: bool = False  # the node is a part of another node's kernel
    is_integer: bool = False

    def __str__(self) -> str:
        return "(removed)" if not self.op else f"(in {self.op})" if self.fused else self.op


class SampleFailed(QbenchError):
    """The model was loaded, but could not be run on one feed."""


class Runner(Protocol):
    """A model that a backend has loaded."""

    def run(self, feed: Mapping[str, Array]) -> dict[str, Any]:
        """Return the outputs by name, or raise `SampleFailed`. Several threads may call it at once."""


class Backend(Protocol):
    """An inference runtime with its options. It must be immutable and picklable, since workers get a copy."""

    @property
    def fingerprint(self) -> str:
        """Return a cache key that is equal wherever a model gives equal results."""

    def describe(self) -> str:
        """Name the runtime and its device for a report."""

    def with_threads(self, threads: int) -> Self:
        """Return a copy whose runs each take this many threads, or all the cores for 0."""

    def load(self, model: Model, allocator: Allocator = Allocator.OWN_ARENA) -> Runner:
        """Load a model, or raise a `QbenchError` that says why it cannot be run."""

    def complete_types(self, graph: Graph) -> Graph:
        """Add the tensor types that ONNX cannot infer, such as those after the runtime's own operators."""

    def kernels(self, graph: Graph) -> dict[str, Kernel]:
        """Return the kernel of each of the graph's nodes, by name."""

    def node_times(self, graph: Graph, feeds: Sequence[Feed]) -> dict[str, float]:
        """Return the milliseconds that each of the float model's nodes takes in one run."""
