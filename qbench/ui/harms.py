"""Caveats on a node's measured harm, for when the recipe has changed since or the run did not finish."""

from typing import Literal, NamedTuple

from qbench.tuning.sensitivity import Harm


class Caveat(NamedTuple):
    """The reason why a measured harm does not simply apply: its kind, and the sentence to show."""

    kind: Literal["avoided", "outdated", "rough"]
    text: str


def caveat(harm: Harm, precision: str, is_rough: bool) -> Caveat | None:
    """Return the caveat on a node's harm now that the node has this precision, or None if the figure holds."""
    figure = f"{'about ' * is_rough}{harm.harm:.2g}"
    if precision == "float":
        return Caveat("avoided", f"In float, it avoids the harm of {figure} that it would do in {harm.precision}.")
    if precision != harm.precision:
        return Caveat("outdated", f"Its harm was {figure} in {harm.precision}. It was not measured in {precision}.")
    if is_rough:
        return Caveat("rough", f"Harm {figure}, on {harm.samples} samples of a run that has not finished.")
    return None
