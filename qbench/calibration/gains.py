"""How strongly the next layers weigh each channel of a tensor."""

import numpy as np

from qbench.calibration.hessian import Patches
from qbench.graph.graph import Graph
from qbench.support.cache import Array

_CHANNEL_WISE = frozenset(
    {"Relu", "Clip", "LeakyRelu", "HardSwish", "Gelu", "Add", "Mul", "MaxPool", "AveragePool", "GlobalAveragePool"}
    | {"Flatten"}
)
_MAX_DISTANCE = 4


def channel_gains(graph: Graph, tensor: str, channels: int) -> Array:
    """Return the norm of the next layers' weights on each channel of a tensor, or ones if no layer is near.

    A channel's size alone means nothing, since training can trade it against these weights at will.
    """
    energy, tensors = np.zeros(channels), [tensor]
    for _ in range(_MAX_DISTANCE):
        readers = [(name, node) for name in tensors for node in graph.readers(name)]
        for name, node in readers:
            patches = Patches.of(node, graph)
            if patches and patches.tensor == name:
                weight = graph.constants[node.inputs[1]].array
                rows = weight if node.op == "Conv" or node.attribute("transB") else weight.T
                if rows.shape[1] * patches.groups == channels:
                    blocks = rows.reshape(patches.groups, -1, rows.shape[1], patches.columns // rows.shape[1])
                    energy += np.einsum("gois,gois->gi", blocks, blocks).reshape(-1)
        tensors = [node.outputs[0] for _, node in readers if node.op in _CHANNEL_WISE]
    return np.sqrt(energy + 1e-6 * energy.mean()) if energy.any() else np.ones(channels)
