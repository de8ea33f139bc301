"""The session of one partition of a graph."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from qbench.backends.protocol import Allocator, Backend, Runner
from qbench.graph.graph import Graph
from qbench.graph.shapes import with_unknown_sizes
from qbench.support.cache import Once
from qbench.support.errors import QbenchError


def _load_for_any_shapes(partition: Graph, backend: Backend) -> Runner:
    types = with_unknown_sizes(partition, list(partition.types)).types
    free = {name: partition.type_of(name)._replace(shape=None) for name in partition.inputs}
    return backend.load(replace(partition, types={**types, **free}), Allocator.HEAP)


class PartitionRunner:
    """Runs one partition, even where the shapes of its inputs were inferred wrongly.

    ONNX Runtime holds a partition's inputs to shapes that, inside the whole model, were only hints.
    Declared ones go stale, and ONNX infers some sizes otherwise than the kernels compute them.
    So what the first session refuses goes to a second. The first keeps the shapes, on which fusions depend.
    """

    def __init__(self, partition: Graph, backend: Backend) -> None:
        self._partition = partition
        self._runner = backend.load(partition, Allocator.HEAP)
        self._lenient = Once(partial(_load_for_any_shapes, partition, backend))

    def run(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Run the partition on those of `values` that it takes as inputs."""
        feed = {name: values[name] for name in self._partition.inputs}
        try:
            return self._runner.run(feed)
        except QbenchError:
            return self._lenient().run(feed)
