"""Handing images from partition to partition in the layout that ONNX Runtime's integer kernels use.

Left alone, it would turn each image back to channels-first at the end of a partition, and to channels-last
again at the start of the next. It cancels its own Transposes against the ones written here.
"""

from dataclasses import replace

import numpy as np

from qbench.graph.graph import Graph, Node, TensorType

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def with_channels_last(partitions: list[Graph], whole: Graph) -> list[Graph]:
    """Return the partitions with Transposes that pass integer images between them channels-last."""
    images: dict[str, str] = {}
    for partition in partitions:
        if not images.keys().isdisjoint(partition.inputs) or any(
            n.op in ("Conv", "QLinearConv") for n in partition.nodes
        ):
            images |= {
                name: f"{name}:channels-last"
                for name in partition.outputs
                if whole.type_of(name).dtype == np.uint8 and whole.rank(name) == 4 and name not in whole.results
            }
    if not images:
        return partitions
    types = dict(partitions[0].types)
    for name, alias in images.items():
        dtype, shape, _ = types[name]
        types[alias] = TensorType(dtype, shape and tuple(shape[axis] for axis in _TO_LAST))

    def transposes(pairs: list[tuple[str, str]], order: tuple[int, ...]) -> list[Node]:
        return [Node(f"{to}:handoff", "Transpose", (source,), (to,), (("perm", order),)) for source, to in pairs]

    return [
        replace(
            partition,
            nodes=(
                *transposes([(images[name], name) for name in partition.inputs if name in images], _TO_FIRST),
                *partition.nodes,
                *transposes([(name, images[name]) for name in partition.outputs if name in images], _TO_LAST),
            ),
            inputs=tuple(images.get(name, name) for name in partition.inputs),
            outputs=tuple(images.get(name, name) for name in partition.outputs),
            types=types,
        )
        for partition in partitions
    ]
