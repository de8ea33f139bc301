"""Reading a graph's inner tensors."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from qbench.backends.draws import seed_input, with_seeded_draws
from qbench.backends.inner_outputs import InnerOutputExposer
from qbench.backends.partitions.partitioner import Partitioner, PartitionMode
from qbench.backends.partitions.runner import PartitionRunner
from qbench.backends.protocol import Backend
from qbench.graph.graph import Graph, walk
from qbench.support.cache import Array
from qbench.support.threads import ordered_map

TENSORS_PER_PARTITION = 4
_MAX_PARTITIONS = 32
_CAPTURE_COST = 1000  # so that other nodes hardly count


class _CaptureStage(NamedTuple):
    graph: Graph
    carriers: dict[str, str]  # the output that holds each tensor
    read_later: frozenset[str]


class ActivationCapture:
    """Runs a graph as far as the given tensors, and hands them over as they come.

    A tensor inside control flow comes flattened: the values of all iterations in a row, or none if its branch
    was not taken.
    """

    def __init__(self, graph: Graph, tensors: Collection[str], backend: Backend, in_partitions: bool = True) -> None:
        """Load the sessions. Partitions keep few tensors in memory, but change a quantized graph's rounding."""
        self._wanted, self._stages = frozenset(tensors), list[_CaptureStage]()
        graph = self._graph = with_seeded_draws(graph)
        read_later = frozenset[str]()
        for partition in reversed(_partitions(graph, self._wanted) if in_partitions else [graph]):
            captured, carriers = InnerOutputExposer(partition, self._wanted | read_later).captured()
            if carriers:
                self._stages.insert(0, _CaptureStage(captured, carriers, read_later))
                read_later |= {*partition.inputs}
        load = partial(PartitionRunner, backend=backend)
        self._runners = list(ordered_map(load, [stage.graph for stage in self._stages]))

    def run(
        self, feed: Mapping[str, Array], prepare: Callable[[Mapping[str, Array]], dict[str, Array]] = dict
    ) -> Iterator[tuple[str, Array]]:
        """Yield each wanted tensor's name and values. `prepare` turns the float model's feed into this graph's."""
        known = prepare(feed) | seed_input(self._graph, feed)
        yield from (item for item in known.items() if item[0] in self._wanted)
        for stage, runner in zip(self._stages, self._runners, strict=True):
            outputs = runner.run(known)
            known = {name: value for name, value in (known | outputs).items() if name in stage.read_later}
            for name, carrier in stage.carriers.items():
                if name in self._wanted:
                    values = outputs.pop(carrier)
                    # ONNX Runtime 1.23 gives None for some quantized tensors that it has optimized away.
                    yield name, np.zeros(0, self._graph.type_of(name).dtype) if values is None else values


def _partitions(graph: Graph, wanted: frozenset[str]) -> list[Graph]:
    """Split a graph into partitions with about as many wanted tensors each, cutting at those where it can."""
    costs = {
        node.name: _CAPTURE_COST * sum(name in wanted for inner in walk([node]) for name in inner.outputs)
        for node in graph.nodes
    }
    burdens = {name: 1 if name in wanted else len(wanted) for name in graph.activations}
    partition_cost = max(TENSORS_PER_PARTITION * _CAPTURE_COST, sum(costs.values()) / _MAX_PARTITIONS)
    return Partitioner(graph, costs, burdens, math.inf, partition_cost).split(graph, PartitionMode.BETWEEN_FUSIONS)
