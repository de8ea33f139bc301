"""Matching the user's values to the model's inputs, and finding the label among them."""

from collections.abc import Mapping
from typing import Any

from qbench.data.stream import Inputs, listed
from qbench.support.errors import QbenchError, suggestion

LABEL_KEYS = ("labels", "label", "y")


def name_values(value: Any, inputs: Inputs, place: str) -> Mapping[str, Any]:
    """Return a mapping as it is, and anything else under the name of the model's only input."""
    if isinstance(value, Mapping):
        return value
    if len(inputs) != 1:
        raise QbenchError(
            f"{place} has no input names, but the model has {len(inputs)} inputs: {listed(inputs)}. "
            "Pass dicts keyed by input name, or an .npz file with those keys."
        )
    return {next(iter(inputs)): value}


def take_label(values: Mapping[str, Any], inputs: Inputs) -> tuple[dict[str, Any], Any]:
    """Split a mapping into its other values and its label, which is None if it has none."""
    rest = dict(values)
    key = next((key for key in LABEL_KEYS if key in rest and key not in inputs), None)
    label = None if key is None else rest.pop(key)
    return rest, label


def check_names(values: Mapping[str, Any], inputs: Inputs, place: str) -> None:
    """Raise unless the values have exactly the names of the model's inputs."""
    missing = [name for name in inputs if name not in values]
    unknown = [str(name) for name in values if name not in inputs]
    if unknown:
        fix = (suggestion(unknown[0], missing) or " Rename it.") if missing else " Leave it out."
        raise QbenchError(f"{place}: the model has no input {unknown[0]!r}; it takes {listed(inputs, 8)}.{fix}")
    if missing:
        raise QbenchError(f"{place} lacks {listed(missing)}. Give a value for each of the model's inputs.")


def drop_extras(values: Mapping[str, Any], inputs: Inputs, notes: list[str]) -> Mapping[str, Any]:
    """Drop the columns that are not model inputs and add a note, provided that every input is present."""
    extras = [name for name in values if name not in inputs]
    if not extras or any(name not in values for name in inputs):
        return values
    notes.append(f"Left out {listed(extras)}, for which the model has no input.")
    return {name: values[name] for name in inputs}
