"""Hessian statistics for GPTQ: the mean and covariance of the input patches that a layer multiplies by its weight."""

import math
from typing import NamedTuple

import numpy as np

from qbench.graph.graph import Graph, Node
from qbench.support.cache import Array

MAX_COLUMNS = 8192  # the covariance of a wider layer would take over 256 MB
_MIN_ROWS, _MAX_ROWS, _ROWS_PER_COLUMN = 4096, 16384, 8


class Patches(NamedTuple):
    """How a layer cuts its input into patches. Layers that do so alike, as Q, K and V do, share statistics."""

    tensor: str
    groups: int
    columns: int  # in each group, ordered by channel and then by position
    kernel: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()  # before each axis, then after each

    @classmethod
    def of(cls, node: Node, graph: Graph) -> "Patches | None":
        """Return the patches of a Conv, Gemm or MatMul with a constant weight, or None if the node is not supported."""
        weight = graph.constant(node.input(1))
        if weight is None or node.inputs[0] in graph.constants or node.attribute("transA") or node.domain:
            return None
        if node.op in ("MatMul", "Gemm") and weight.ndim == 2:
            patches = cls(node.inputs[0], 1, weight.shape[node.attribute("transB", 0)])
        elif node.op == "Conv":
            kernel, ones = weight.shape[2:], (1,) * (weight.ndim - 2)
            strides, dilations = node.attribute("strides", ones), node.attribute("dilations", ones)
            is_same = node.attribute("auto_pad", b"").startswith(b"SAME")
            halves = tuple((k - 1) * d // 2 * is_same for k, d in zip(kernel, dilations, strict=True))
            pads, groups = node.attribute("pads", halves * 2), node.attribute("group", 1)
            patches = cls(node.inputs[0], groups, math.prod(weight.shape[1:]), kernel, strides, dilations, pads)
        else:
            return None
        return patches if patches.columns <= MAX_COLUMNS else None

    @property
    def nbytes(self) -> int:
        return 4 * self.groups * self.columns**2

    def sample(self, x: Array, feeds: int, seed: int) -> Array:
        """Draw one feed's share of the patches from its input `x`, shaped (groups, rows, columns)."""
        wanted = -(-int(np.clip(_ROWS_PER_COLUMN * self.columns, _MIN_ROWS, _MAX_ROWS)) // feeds)
        wanted = wanted if self.groups == 1 else -(-wanted // 4)  # many small groups need few rows each
        rank = len(self.kernel)
        if rank:
            if any(self.pads):
                x = np.pad(x, [(0, 0), (0, 0), *zip(self.pads[:rank], self.pads[rank:], strict=True)])
            spans = [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]
            windows = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(2, 2 + rank)))
            steps = (slice(None, None, step) for step in (1, 1, *self.strides, *self.dilations))
            x = np.moveaxis(windows[tuple(steps)], 1, 1 + rank)  # batch, places, channel, kernel
        else:
            x = x.reshape(-1, self.columns)
        places = x.shape[: 1 + rank]
        count = math.prod(places)
        chosen = np.arange(count)
        if count > wanted:
            chosen = np.sort(np.random.RandomState(seed).permutation(count)[:wanted])
        rows = x[np.unravel_index(chosen, places)].reshape(len(chosen), self.groups, self.columns)
        return rows.swapaxes(0, 1)


class HessianObserver:
    """Sums a layer's input patches and their outer products. Add them in sample order, for repeatable sums."""

    def __init__(self, patches: Patches) -> None:
        self._rows = 0
        self._pending: list[Array] = []
        self._origin: Array | None = None  # near the mean, which keeps float32 from cancelling
        self._sums = np.zeros((patches.groups, patches.columns))
        self._products = np.zeros((patches.groups, patches.columns, patches.columns), np.float32)

    def add(self, rows: Array) -> None:
        self._pending.append(rows)
        if sum(part.shape[1] for part in self._pending) >= 1024:
            self._flush()

    def _flush(self) -> None:
        rows = np.concatenate(self._pending, axis=1) if self._pending else np.zeros((0, 0))
        self._pending = []
        if not rows.size or not np.isfinite(rows).all():
            return
        if self._origin is None:
            self._origin = rows.mean(1, keepdims=True)
        rows -= self._origin
        self._rows += rows.shape[1]
        self._sums += rows.sum(1)
        if len(rows) == 1:
            self._products[0] += rows[0].T @ rows[0]  # numpy then computes only one triangle
        else:
            self._products += rows.swapaxes(1, 2) @ rows

    def result(self) -> "HessianStatistics":
        self._flush()
        origin = np.zeros(self._sums.shape, np.float32) if self._origin is None else self._origin[:, 0]
        return HessianStatistics(np.array(self._rows), origin, self._sums, self._products)


class HessianStatistics(NamedTuple):
    """The sums of a layer's input patches and of their outer products, for each group."""

    rows: Array
    origin: Array  # which was taken from each row before it was summed
    sums: Array
    products: Array

    @property
    def mean(self) -> Array:
        return np.asarray(self.origin + self.sums / self.rows, np.float32)

    def matrix(self, centred: bool) -> Array:
        """Return a new array with the patches' covariance or, if not `centred`, their mean outer product."""
        drift = (self.sums / self.rows).astype(np.float32)
        result = self.products / np.float32(self.rows)
        result -= drift[:, :, None] * drift[:, None, :]
        if not centred:
            result += self.mean[:, :, None] * self.mean[:, None, :]
        return np.asarray(result)
