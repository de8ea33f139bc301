"""Short ways to state a model's inputs and to look at what was read."""

import numpy as np

from qbench.graph.graph import TensorType


def tensor(*shape, dtype=np.float32):
    return TensorType(np.dtype(dtype), shape)


def joined(store, name="x"):
    return np.concatenate([feed[name] for feed, _ in store])


def labels_of(store):
    return [entry for _, label in store for entry in label.tolist()]


VECTORS = {"x": tensor("batch", 3)}
ROWS = np.arange(18, dtype=np.float32).reshape(6, 3)
