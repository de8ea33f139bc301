"""What a node's measured harm still means under the recipe that is open."""

from typing import Literal, NamedTuple

from qbench.tuning.sensitivity import Harm


class Caveat(NamedTuple):
    kind: Literal["avoided", "outdated", "rough"]
    text: str


def caveat(harm: Harm, precision: str, is_rough: bool) -> Caveat | None:
    """Return why a harm is not simply what the node does now that it has this precision, or None if it is."""
    figure = f"{'about ' * is_rough}{harm.harm:.2g}"
    if precision == "float":
        return Caveat("avoided", f"In float, it avoids the harm of {figure} that it would do in {harm.precision}.")
    if precision != harm.precision:
        return Caveat("outdated", f"Its harm was {figure} in {harm.precision}. It was not measured in {precision}.")
    if is_rough:
        return Caveat("rough", f"Harm {figure}, on {harm.samples} samples of a run that has not finished.")
    return None
