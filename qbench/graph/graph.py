"""An immutable ONNX graph, light enough to rebuild, compare and hash on every edit.

Every node and tensor name is unique across the graph and its If and Loop bodies, and every constant
lives in the outermost graph, so a plain name is enough to refer to anything.
"""

from __future__ import annotations

import mmap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qbench.support.cache import Array, digest

MICROSOFT = "com.microsoft"

Dim = int | str | None  # a size, a symbol, or unknown


class TensorType(NamedTuple):
    """A tensor's element type and shape, as far as they are known.

    `dtype` is None for sequences, maps and optionals, whose serialized TypeProto is kept in `other`.
    """

    dtype: np.dtype[Any] | None
    shape: tuple[Dim, ...] | None = None
    other: bytes = b""

    @property
    def is_unknown(self) -> bool:
        """Whether no type is known. Do not compare with `TensorType(None)`: numpy's float64 equals None."""
        return self.dtype is None and not self.other


class Constant:
    """A weight or another initializer. Its array is shared, so it must never be written to."""

    def __init__(self, array: ArrayLike, transpose_of: Constant | None = None) -> None:
        self.array: Array = np.asarray(array)
        self.transpose_of = transpose_of
        self.serialized: dict[str, bytes] = {}  # of a small constant, under each name that it was written with

    @cached_property
    def key(self) -> str:
        """A hash of the array's type, shape and content."""
        return digest(self.transpose_of.key, "T") if self.transpose_of else digest(self.array)

    @cached_property
    def peak(self) -> float:
        """The largest absolute value in the array, which is NaN or infinite if any value is."""
        return float(np.maximum(self.array.max(initial=0), -self.array.min(initial=0)))

    def page_out(self) -> None:
        """Release the memory of an array that maps a file. Its pages are read again when next used."""
        owner: Any = self.array
        while isinstance(owner, np.ndarray | memoryview):
            owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
        if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            owner.madvise(mmap.MADV_DONTNEED)

    @cached_property
    def transposed(self) -> Constant:
        """The transpose of a matrix, which remembers its source so that the two can be stored once."""
        return self.transpose_of or Constant(self.array.T, transpose_of=self)


class RawAttribute(NamedTuple):
    """A serialized AttributeProto, for the kinds of attribute that qbench never reads."""

    proto: bytes


class Body(NamedTuple):
    """A branch of an If, or the body of a Loop or Scan."""

    attribute: str
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Node(NamedTuple):
    """An immutable, hashable ONNX node. `bodies` holds its subgraphs, and `attributes` all other attributes."""

    name: str
    op: str
    inputs: tuple[str, ...]  # "" stands for an omitted input
    outputs: tuple[str, ...]
    attributes: tuple[tuple[str, Any], ...] = ()
    domain: str = ""
    bodies: tuple[Body, ...] = ()
    origin: str = ""  # the float model's node that this one was written for

    def attribute(self, name: str, default: Any = None) -> Any:
        return next((value for key, value in self.attributes if key == name), default)

    def with_attributes(self, **changes: Any) -> Node:
        """Return a copy with attributes set, or removed where the value is None."""
        merged = dict(self.attributes) | changes
        return self._replace(attributes=tuple(item for item in merged.items() if item[1] is not None))

    def input(self, index: int | None) -> str:
        """Return the name of the input at a position, or "" if the node has none there."""
        return self.inputs[index] if index is not None and index < len(self.inputs) else ""

    def reads(self) -> Sequence[str]:
        """Return the node's inputs, and the tensors that its subgraphs read from outer scopes."""
        if not self.bodies and all(self.inputs):
            return self.inputs
        names = [name for name in self.inputs if name]
        for body in self.bodies:
            local = {*body.inputs, *(name for node in body.nodes for name in node.outputs)}
            inner = [*(name for node in body.nodes for name in node.reads()), *body.outputs]
            names += [name for name in inner if name not in local]
        return names


@lru_cache(maxsize=1 << 16)
def _node_key(node: Node) -> str:
    return digest(node)


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the nodes in order, each after the nodes of its bodies."""
    for node in nodes:
        for body in node.bodies:
            yield from walk(body.nodes)
        yield node


def expand(nodes: Iterable[Node], rewrite: Callable[[Node], Iterable[Node]]) -> tuple[Node, ...]:
    """Replace each node, in bodies too, with the nodes that `rewrite` gives for it."""
    result: list[Node] = []
    for node in nodes:
        if node.bodies:
            bodies = tuple(body._replace(nodes=expand(body.nodes, rewrite)) for body in node.bodies)
            node = node._replace(bodies=bodies)
        result += rewrite(node)
    return tuple(result)


@dataclass(frozen=True, eq=False)
class Graph:
    """An immutable ONNX model. Its lookup tables are computed on first use, and cover subgraphs too."""

    nodes: tuple[Node, ...]  # in topological order
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Constant]
    types: Mapping[str, TensorType]  # of the other tensors, as far as they are known
    opsets: Mapping[str, int]
    metadata: Mapping[str, str] = field(default_factory=dict)
    folded: frozenset[str] = frozenset()  # the names of the file's nodes that normalization removed
    header: bytes = b""  # a serialized ModelProto with the name, producer and documentation

    @cached_property
    def by_name(self) -> dict[str, Node]:
        """Every node by its name, in topological order, including those in subgraphs."""
        return {node.name: node for node in walk(self.nodes)}

    @cached_property
    def producers(self) -> dict[str, Node]:
        """The node that computes each tensor, by the tensor's name."""
        return {name: node for node in self.by_name.values() for name in node.outputs if name}

    @cached_property
    def _readers(self) -> dict[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.by_name.values():
            for name in dict.fromkeys(node.inputs):
                readers[name].append(node)
        return readers

    def readers(self, tensor: str) -> list[Node]:
        """Return the nodes that take a tensor as an input."""
        return self._readers.get(tensor, [])

    @cached_property
    def results(self) -> frozenset[str]:
        """The outputs of the graph and of every body."""
        bodies = (body for node in self.by_name.values() for body in node.bodies)
        return frozenset([*self.outputs, *(name for body in bodies for name in body.outputs)])

    def only_reader(self, tensor: str) -> Node | None:
        """Return a tensor's only consumer, or None if it has several, has none, or is a graph output."""
        readers = self.readers(tensor)
        return readers[0] if len(readers) == 1 and tensor not in self.results else None

    @cached_property
    def weight_bytes(self) -> int:
        return sum(constant.array.nbytes for constant in self.constants.values())

    def constant(self, name: str) -> Array | None:
        """Return the value of a constant, or None for any other tensor."""
        return self.constants[name].array if name in self.constants else None

    def type_of(self, name: str) -> TensorType:
        if name in self.constants:
            array = self.constants[name].array
            return TensorType(array.dtype, array.shape)
        return self.types.get(name, TensorType(None))

    def rank(self, name: str) -> int | None:
        shape = self.type_of(name).shape
        return None if shape is None else len(shape)

    def is_float(self, name: str) -> bool:
        """Return whether a tensor is float32, the one type that is quantized."""
        return bool(self.type_of(name).dtype == np.float32)

    @cached_property
    def activations(self) -> tuple[str, ...]:
        """The float tensors that depend on the input, in the order in which they are computed."""
        names = list(self.inputs)
        for node in self.by_name.values():
            # The file's own dequantized tensors are left out, since capturing one would undo a fusion.
            if node.op != "DequantizeLinear" or node.outputs[0] in self.results:
                names += [*(name for body in node.bodies for name in body.inputs), *node.outputs]
        return tuple(name for name in names if self.is_float(name))

    def pruned(self) -> Graph:
        """Return the graph without the nodes and constants that no output depends on."""
        needed = set(self.outputs)

        def keep(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
            kept = []
            for node in reversed(nodes):
                if needed.isdisjoint(node.outputs):
                    continue
                if node.bodies:
                    needed.update(name for body in node.bodies for name in body.outputs)
                    node = node._replace(bodies=tuple(b._replace(nodes=keep(b.nodes)) for b in node.bodies))
                needed.update(node.inputs)
                needed.discard("")
                kept.append(node)
            return tuple(reversed(kept))

        nodes = keep(self.nodes)
        constants = {name: value for name, value in self.constants.items() if name in needed}
        return replace(self, nodes=nodes, constants=constants)

    @cached_property
    def key(self) -> str:
        """A hash of everything that affects the graph's results."""
        constants = "".join(sorted([f"{value.key}{name}\0" for name, value in self.constants.items()]))
        inputs = [(name, self.types.get(name)) for name in self.inputs]
        content = np.frombuffer("".join([*map(_node_key, self.nodes), "\0", constants]).encode(), np.uint8)
        return digest(content, inputs, self.outputs, sorted(self.opsets.items()))

    @cached_property
    def names(self) -> frozenset[str]:
        """Every node and tensor name."""
        body_inputs = (name for node in self.by_name.values() for b in node.bodies for name in b.inputs)
        return frozenset([*self.by_name, *self.producers, *self.inputs, *self.constants, *body_inputs])
