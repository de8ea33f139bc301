"""Every output as an array, so that sequences and maps are judged as tensors are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qbench.metrics.task import Outputs
from qbench.support.cache import Array


def as_arrays(outputs: Mapping[str, Any]) -> Outputs:
    """Convert a model's outputs to arrays. A ZipMap gives a row for each example, with its keys in sorted order."""
    return {name: _as_array(value) for name, value in outputs.items()}


def _as_array(value: Any) -> Array:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, Mapping):
        return np.array([[value[key] for key in sorted(value)]], np.float32)
    parts = [np.atleast_1d(_as_array(item)) for item in value or ()]  # an empty optional is None
    if len({part.shape[1:] for part in parts}) > 1:
        parts = [part.reshape(-1) for part in parts]
    return np.concatenate(parts) if parts else np.empty(0, np.float32)
