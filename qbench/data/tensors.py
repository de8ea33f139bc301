"""Checking and casting one array for one model input, with errors that suggest a fix."""

from typing import Any

import numpy as np

from qbench.graph.graph import Dim, TensorType
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

Shape = tuple[Dim, ...]


def fixed(dim: Dim) -> int | None:
    """Return a dimension's size, or None if it is dynamic. Some exporters write -1 or 0 for a dynamic one."""
    return dim if isinstance(dim, int) and dim > 0 else None


def fits(shape: tuple[int, ...], wanted: Shape | None) -> bool:
    """Return whether an array's shape matches a declared one, which is None if even the rank is unknown."""
    if wanted is None:
        return True
    return len(shape) == len(wanted) and all(
        fixed(dim) in (None, size) for size, dim in zip(shape, wanted, strict=True)
    )


def lacks_batch_axis(shape: tuple[int, ...], wanted: Shape | None) -> bool:
    """Return whether a shape matches a declared one without its first axis."""
    return wanted is not None and len(wanted) > 0 and fits(shape, wanted[1:])


def show_shape(shape: Shape) -> str:
    """Format a shape as "[batch, 3, ?]", with a question mark for each unknown size."""
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def is_float(dtype: np.dtype[Any] | None) -> bool:
    # ml_dtypes' bfloat16 and 8-bit floats are not numpy floats.
    return dtype is not None and "float" in dtype.name


def to_array(value: Any, what: str) -> Array:
    """Convert an array, a framework's tensor or nested lists to numpy. `what` names the value in an error."""
    if hasattr(value, "detach"):  # a PyTorch tensor, which may track gradients or live on a GPU
        value = value.detach().cpu()
        if "bfloat16" in str(value.dtype):
            value = value.float()
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise QbenchError(f"{what} is not an array: {error}") from error


def check_shape(shape: tuple[int, ...], wanted: Shape | None, what: str) -> None:
    """Raise, suggesting a fix, unless a shape matches the declared one. `what` names the value in the error."""
    if wanted is not None and not fits(shape, wanted):
        raise QbenchError(
            f"{what} has shape {show_shape(shape)}, but the model needs {show_shape(wanted)}. "
            + _shape_fix(shape, wanted)
        )


def _shape_fix(shape: tuple[int, ...], wanted: Shape) -> str:
    """Suggest how to correct a shape that does not fit, such as by moving the channel axis."""
    rank, missing = len(shape), len(wanted) - len(shape)
    if missing in (0, 1) and len(wanted) > 2:
        start = 1 - missing  # of the axes after the batch
        batch, axes = list(range(start)), list(range(start, rank))
        for place, order in (("last", [axes[-1], *axes[:-1]]), ("first", [*axes[1:], axes[0]])):
            if fits(tuple(shape[axis] for axis in order), wanted[1:]) and not fits(shape[start:], wanted[1:]):
                return f"The channels seem to be {place}; pass array.transpose{(*batch, *order)}."
    if missing == 0 and fits(shape[1:], wanted[1:]):
        return (
            f"The model's batch size is fixed at {wanted[0]}: pass batches of that size "
            "(with drop_last=True for a DataLoader), or one array of all the examples."
        )
    if missing == 1:
        for axis in range(1, len(wanted)):
            if wanted[axis] == 1 and fits(shape[1:], wanted[1:axis] + wanted[axis + 1 :]):
                return f"An axis of size 1 seems to be missing; pass np.expand_dims(array, {axis})."
    return "Prepare the samples as the model was trained, or export the model for this shape."


def cast(array: Array, wanted: TensorType, name: str, what: str) -> Array:
    """Cast an array to the input's type, or raise if that could change what its values mean."""
    dtype = wanted.dtype
    if dtype is None or array.dtype == dtype:
        return array
    have, want = _family(array.dtype), _family(dtype)
    if have == want == "float":
        with np.errstate(over="ignore"):
            converted = array.astype(dtype)
        if np.isinf(converted).any() and np.isinf(converted).sum() > np.isinf(array).sum():
            raise QbenchError(f"{what} has values too large for the model's {dtype}. Scale them down.")
        return converted
    if have == want == "integer":
        converted = array.astype(dtype)
        if not np.array_equal(converted, array):
            raise QbenchError(
                f"{what} has values from {array.min()} to {array.max()}, which the model's {dtype} cannot "
                "hold. Check that this is the right array for the input."
            )
        return converted
    if have == "text" and dtype.kind in "OU":
        return array.astype(str).astype(object)
    if (have, want) == ("integer", "float") and _is_mask(array, name):
        return array.astype(dtype)

    if (have, want) == ("integer", "float"):
        fix = f"Scale it as in training, such as array.astype(np.{dtype}) / 255 for pixels."
    elif (have, want) == ("float", "integer"):
        fix = f"Pass the raw integers, or array.astype(np.{dtype}) if these are whole numbers."
    elif have == "text":
        fix = "Pass text as qbench.texts(..., tokenizer=...), and image files as qbench.images(...)."
    else:
        fix = f"Pass a numpy array of {dtype}."
    raise QbenchError(f"{what} is {'text' if have == 'text' else array.dtype}, but the model needs {dtype}. {fix}")


def _family(dtype: np.dtype[Any]) -> str:
    if is_float(dtype):
        return "float"
    return "integer" if dtype.kind in "biu" else "text" if dtype.kind in "SUT" else "other"


def _is_mask(array: Array, name: str) -> bool:
    return array.dtype == np.bool_ or ("mask" in name.lower() and bool(np.isin(array, (0, 1)).all()))
