"""Where a graph can be cut into partitions without changing its results.

Positions count the float model's top-level nodes: a cut at `p` lies just before node `p`. A rewritten node
sits at the position of its origin, so positions mean the same under every recipe.
"""

import enum
import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qbench.graph.graph import Graph, Node

MAX_PARTITIONS = 64
MIN_PARTITION_COST = 2e7  # multiply-adds; below this, calling a partition costs more than skipping it saves

_QUANTIZERS = frozenset({"QuantizeLinear", "DynamicQuantizeLinear", "MatMulNBits", "DynamicQuantizeLSTM"})
# Float tensors after these are kept in a blocked layout, in which later operators round differently.
_BLOCKED_LAYOUT = frozenset({"Conv", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"})
# No fusion reaches back through one of these to a tensor that has other readers too.
_FUSION_STARTS = _QUANTIZERS | {"MatMul", "Gemm", "Conv", "LayerNormalization"}
_INT8, _HALF = np.dtype(np.int8), np.dtype(np.float16)
_USER_DEFINED_DTYPE = 2  # as bfloat16 and the 4-bit types are

Placed = tuple[int, Node]


def _spans(placed: list[Placed]) -> dict[str, tuple[Placed, list[Placed]]]:
    """Return the writer and the readers of each tensor that is read at a later position than it is written."""
    writers = {name: item for item in placed for name in item[1].outputs}
    reads = [(name, item) for item in placed for name in item[1].reads() if name in writers]
    spans: dict[str, tuple[Placed, list[Placed]]] = {
        name: (writers[name], []) for name, (position, _) in reads if position > writers[name][0]
    }
    for name, reader in reads:
        if name in spans:
            spans[name][1].append(reader)
    return spans


class PartitionMode(enum.IntEnum):
    """Which tensors may cross a cut, from the most to the fewest."""

    ANYWHERE = 0  # results may differ by float rounding, magnified by later quantizers
    BETWEEN_FUSIONS = 1
    AT_INTEGERS = 2
    NOWHERE = 3


class Partitioner:
    """Cuts graphs rewritten from one float model: once in each window of about equal cost."""

    def __init__(
        self,
        graph: Graph,
        costs: Mapping[str, float],
        tensor_bytes: Mapping[str, float],
        budget_bytes: float,
        min_partition_cost: float = MIN_PARTITION_COST,
    ) -> None:
        """Choose the windows. `costs` (by node), `tensor_bytes` and `budget_bytes` (of all cuts) are per sample."""
        self._positions = {node.name: position for position, node in enumerate(graph.nodes)}
        self._live = np.zeros(len(graph.nodes) + 1)
        for name, ((start, _), readers) in _spans(self._placed(graph)).items():
            self._live[start + 1] += tensor_bytes.get(name, 0)
            self._live[readers[-1][0] + 1] -= tensor_bytes.get(name, 0)
        self._live = self._live.cumsum()[:-1]

        spent = np.cumsum([0, *(costs.get(node.name, 0) + 1 for node in graph.nodes)])
        self.cost = float(spent[-1])  # of one sample
        count = int(np.clip(self.cost // min_partition_cost, 1, MAX_PARTITIONS))
        while True:
            self._window_of = (spent[:-1] * count // spent[-1]).astype(int)
            self._windows = [np.flatnonzero(self._window_of == w) for w in np.unique(self._window_of)[1:]]
            if sum(self._live[window].min() for window in self._windows) <= budget_bytes:
                break
            count = count * 3 // 4

    def _placed(self, graph: Graph) -> list[Placed]:
        return [(self._positions[node.origin], node) for node in graph.nodes]

    def _allowed(self, graph: Graph, mode: PartitionMode) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
        """Return for each position whether a cut there leaves ONNX Runtime's fusions as they are."""
        allowed, placed = np.full(len(self._live), mode < PartitionMode.NOWHERE), self._placed(graph)
        halves = {name for name, kind in graph.types.items() if kind.dtype == _HALF}
        blocked: set[str] = set()
        last_quantizer = -1
        for position, node in placed:
            # A product with a dequantized weight may become MatMulNBits, which quantizes its input.
            if node.op in _QUANTIZERS or node.op == "DequantizeLinear" or node.bodies or node.outputs[0] in halves:
                last_quantizer = position
            elif node.op in _BLOCKED_LAYOUT or not blocked.isdisjoint(node.inputs):
                blocked.update(n for n in node.outputs if graph.rank(n) in (4, None) and node.op != "Shape")

        for name, ((start, writer), readers) in _spans(placed).items():
            dtype = graph.type_of(name).dtype
            unsafe_until = readers[-1][0]
            if dtype is None or dtype.isbuiltin == _USER_DEFINED_DTYPE:
                pass  # such values cannot leave a session as arrays
            elif dtype in (_INT8, _HALF):
                pass  # ONNX Runtime turns int8 into uint8, and float16 into float32, only within a graph
            elif dtype.kind != "f" or mode == PartitionMode.ANYWHERE:
                continue
            elif mode == PartitionMode.BETWEEN_FUSIONS and (name not in blocked or start > last_quantizer):
                if writer.op == "LayerNormalization" or start > last_quantizer:
                    continue
                uses = [(position, node) for position, node in readers if node.op != "Shape"]
                if len(uses) > 1:
                    far_apart = self._window_of[uses[-1][0]] - self._window_of[uses[0][0]] > 1
                    if far_apart or any(node.op in _FUSION_STARTS for _, node in uses):
                        continue
                    unsafe_until = uses[0][0]  # once one reader shares its partition, it looks as in the whole
            allowed[start + 1 : unsafe_until + 1] = False
        return allowed

    def split(self, graph: Graph, mode: PartitionMode) -> list[Graph]:
        """Return the partitions in order. Each takes what it needs from the feed and from earlier partitions."""
        allowed = self._allowed(graph, mode)
        cuts = []
        for window in self._windows:
            choices = window[allowed[window]]
            if choices.size:
                cuts.append(choices[self._live[choices].argmin()])
        partition_at = np.searchsorted(cuts, np.arange(len(self._live)), side="right").tolist()
        groups = [
            tuple(g) for _, g in itertools.groupby(graph.nodes, lambda n: partition_at[self._positions[n.origin]])
        ]
        if len(groups) < 2:
            return [graph]

        partitions = []
        needed = set(graph.outputs)
        for nodes in reversed(groups):
            written = {name: None for node in nodes for name in node.outputs}
            read = {name: None for node in nodes for name in node.reads() if name not in written}
            partitions.append(
                replace(
                    graph,
                    nodes=nodes,
                    inputs=tuple(name for name in read if name not in graph.constants),
                    outputs=tuple(name for name in written if name in needed),
                    constants={name: graph.constants[name] for name in read if name in graph.constants},
                    metadata={},
                )
            )
            needed.update(read)
        return partitions[::-1]
