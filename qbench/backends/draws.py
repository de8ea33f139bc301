"""Giving the float and the quantized model the same random draws, so that their noise is not blamed on rounding.

A `seed` attribute would not do: its generator runs on from call to call, so a sample's draws would depend on the
order of the runs. Instead, each random node reads a table of draws, from a place that the sample decides. Only
measurements run such a graph. Timings and exported files keep their random operators.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from qbench.data.store import feed_key
from qbench.graph.builder import GraphBuilder
from qbench.graph.graph import Constant, Graph, Node, TensorType, expand, walk
from qbench.graph.passes.opset import raise_opset
from qbench.graph.shapes import infer_types
from qbench.support.cache import Array

_SEED = "qbench.seed"
_TABLE_SIZE = 131_071  # a prime, so that the draws do not repeat in step with a tensor's rows
_ITERATION_STRIDE = 48_271
_DISTRIBUTIONS = {
    "RandomNormal": "normal",
    "RandomNormalLike": "normal",
    "RandomUniform": "uniform",
    "RandomUniformLike": "uniform",
    "Bernoulli": "uniform",
    "Dropout": "uniform",
    "Multinomial": "gumbel",
}


def random_nodes(graph: Graph) -> list[str]:
    """Return the names of the nodes that draw random numbers. A Dropout does so only in training mode."""

    def is_idle(dropout: Node) -> bool:
        is_training = graph.constant(dropout.input(2))
        return not dropout.input(2) or (is_training is not None and not is_training.any())

    nodes = (node for node in graph.by_name.values() if node.op in _DISTRIBUTIONS and not node.domain)
    return [node.name for node in nodes if node.op != "Dropout" or not is_idle(node)]


def seed_input(graph: Graph, feed: Mapping[str, Array]) -> dict[str, Array]:
    """Return what to add to a sample's feed for a graph from `with_seeded_draws`. `feed` is the float model's."""
    return {_SEED: np.array(int(feed_key(dict(feed)), 16) % _TABLE_SIZE)} if _SEED in graph.inputs else {}


def with_seeded_draws(graph: Graph) -> Graph:
    """Return the graph with a seed input in place of its randomness, or the graph itself if it has none."""
    if not random_nodes(graph):
        return graph
    graph = raise_opset(graph.pruned(), 11)
    # Quantizers reorder nodes and rename tensors, but keep the names of the nodes that they do not touch.
    numbers = {name: number for number, name in enumerate(sorted(random_nodes(graph)))}
    if any(graph.type_of(graph.by_name[name].outputs[0]).dtype is None for name in numbers):
        graph = infer_types(graph)
    counters = defaultdict(list)
    for loop in (node for node in graph.by_name.values() if node.op == "Loop"):
        for inner in walk(loop.bodies[0].nodes):
            counters[inner.name].append(loop.bodies[0].inputs[0])
    types = {**graph.types, _SEED: TensorType(np.dtype(np.int64), ())}
    builder = GraphBuilder(replace(graph, inputs=(*graph.inputs, _SEED), types=types))

    def rewrite(node: Node) -> list[Node]:
        if node.name not in numbers:
            return [node]
        builder.origin = node.origin
        _Replacement(builder, node, numbers[node.name], counters[node.name]).write()
        *others, last = builder.take()
        return [*others, last._replace(name=node.name)]

    return builder.finish(expand(graph.nodes, rewrite))


@lru_cache(maxsize=32)
def _table(distribution: str, number: int) -> Constant:
    draws = getattr(np.random.RandomState(number), distribution)(size=_TABLE_SIZE)
    return Constant(draws.astype(np.float32))


class _Replacement:
    """Writes the nodes that compute one random node's outputs from its table."""

    def __init__(self, builder: GraphBuilder, node: Node, number: int, loop_counters: list[str]) -> None:
        self._builder, self._node, self._loop_counters = builder, node, loop_counters
        self._table = _table(_DISTRIBUTIONS[node.op], number)

    def _op(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        stem = f"{self._node.name}/draws"
        names = [item if isinstance(item, str) else self._builder.constant(stem, item) for item in inputs]
        return self._builder.make(op, names, stem, **attributes)

    def _draws(self, shape: str | Array) -> str:
        count = self._op("ReduceProd", shape, keepdims=0)
        places = self._op("Add", self._op("Range", np.int64(0), count, np.int64(1)), _SEED)
        for depth, counter in enumerate(self._loop_counters, start=1):
            stride = np.int64(pow(_ITERATION_STRIDE, depth, _TABLE_SIZE))
            places = self._op("Add", places, self._op("Mul", counter, stride))
        draws = self._op("Gather", self._table, self._op("Mod", places, np.int64(_TABLE_SIZE)))
        return self._op("Reshape", draws, shape, allowzero=1 if self._builder.opsets[""] >= 14 else None)

    def _float(self, tensor: str) -> str:
        return self._op("Cast", tensor, to=TensorProto.FLOAT)

    def write(self) -> None:
        node, builder = self._node, self._builder
        shape = self._op("Shape", node.inputs[0]) if node.inputs else np.array(node.attribute("shape"), np.int64)
        if node.op == "Multinomial":  # the class whose logit is largest once Gumbel noise is added
            shape = self._op("Concat", np.array([node.attribute("sample_size", 1)]), shape, axis=0)
            noisy = self._op("Add", self._float(node.inputs[0]), self._draws(shape))
            values = self._op("Transpose", self._op("ArgMax", noisy, axis=2, keepdims=0))
        elif node.op == "Bernoulli":
            values = self._op("Less", self._draws(shape), self._float(node.inputs[0]))
        elif node.op == "Dropout":
            ratio = self._float(node.inputs[1]) if node.input(1) else np.float32(0.5)
            ratio = self._op("Mul", ratio, self._float(node.inputs[2]))
            is_kept = self._op("GreaterOrEqual", self._draws(shape), ratio)
            for mask in filter(None, node.outputs[1:]):
                builder.add("Identity", [is_kept], mask)
            gain = self._op("Div", self._float(is_kept), self._op("Sub", np.float32(1), ratio))
            values = self._op("Mul", self._float(node.inputs[0]), gain)
        else:
            is_normal = _DISTRIBUTIONS[node.op] == "normal"
            offset = node.attribute("mean" if is_normal else "low", 0.0)
            scale = node.attribute("scale", 1.0) if is_normal else node.attribute("high", 1.0) - offset
            values = self._op("Add", self._op("Mul", self._draws(shape), np.float32(scale)), np.float32(offset))
        dtype = builder.graph.type_of(node.outputs[0]).dtype or np.dtype(np.float32)
        builder.add("Cast", [values], node.outputs[0], to=helper.np_dtype_to_tensor_dtype(dtype))
