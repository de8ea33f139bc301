"""One view of every kind of weight, as (groups, outputs, input channels, positions)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qbench.calibration.summary import Channels, Summary
from qbench.graph.graph import Constant, Node
from qbench.quantization.operators import Weight
from qbench.support.cache import Array


@dataclass(frozen=True, eq=False)
class Layer:
    """One weight of a node, with its bias. Algorithms see it through `view`, whatever its operator's layout."""

    node: Node
    weight: Weight
    constant: Constant
    bias: Constant | None = None
    takes_bias: bool = False  # whether it has a bias, or can be given one for free
    is_indirect: bool = False  # whether its node is no plain layer, so that nothing is known of the weight's layout

    @property
    def is_conv(self) -> bool:
        return self.node.op == "Conv" and not self.is_indirect

    @property
    def is_matrix(self) -> bool:
        is_plain = self.node.op != "Einsum" and not self.is_indirect
        return self.constant.array.ndim == 2 and self.weight.axis is not None and is_plain

    @property
    def input_axis(self) -> int | None:
        """The axis of its first input that the weight's input channels meet, if there is a single one."""
        if self.is_conv:
            return 1
        return (
            -1 if self.is_matrix and self.node.op in ("MatMul", "Gemm") and not self.node.attribute("transA") else None
        )

    @property
    def is_padded(self) -> bool:
        return any(self.node.attribute("pads", ())) or self.node.attribute("auto_pad", b"").startswith(b"SAME")

    @cached_property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of the view: groups, outputs per group, input channels per group, and kernel positions."""
        dims = self.constant.array.shape
        outputs = 1 if self.weight.axis is None else dims[self.weight.axis]
        groups = self.node.attribute("group", 1) if self.is_conv else 1
        positions = math.prod(dims[2:]) if self.is_conv else 1
        return groups, outputs // groups, math.prod(dims) // outputs // positions, positions

    @property
    def is_depthwise(self) -> bool:
        return self.is_conv and self.shape[1:3] == (1, 1)

    def view(self) -> Array:
        """Return the weight as float32, laid out as `shape`."""
        values = np.moveaxis(self.constant.array, self.weight.axis or 0, 0).reshape(self.shape)
        return values.astype(np.float32, copy=False)

    def restore(self, values: Array) -> Array:
        """Put values that are laid out as the view back into the weight's own shape."""
        axis = self.weight.axis or 0
        return np.moveaxis(values.reshape(np.moveaxis(self.constant.array, axis, 0).shape), 0, axis)

    def by_input(self, vector: Array) -> Array:
        """Shape one value per input channel so that it broadcasts over the view."""
        return vector.reshape(self.shape[0], 1, -1, 1)

    def by_output(self, vector: Array) -> Array:
        """Shape one value per output channel so that it broadcasts over the view."""
        return vector.reshape(self.shape[0], -1, 1, 1)

    def channels_in(self, summary: Summary | None) -> Channels | None:
        """Return an input's per-channel statistics, if they were taken along the axis that this layer sums over."""
        if summary is None or summary.channels is None or self.input_axis is None:
            return None
        is_same_axis = summary.channels.axis == self.input_axis or len(summary.shape) == 2
        fits = len(summary.channels.mean) == self.shape[0] * self.shape[2]
        return summary.channels if is_same_axis and fits else None
