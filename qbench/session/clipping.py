"""An activation's clip range as the inspector shows it, and the rules for dragging one of its ends."""

from collections.abc import Mapping
from typing import NamedTuple

from qbench.quantization.activations import range_by_hand, settings_of, shared_qparams, widened
from qbench.quantization.assignment import Assignment
from qbench.quantization.operators import Bounds
from qbench.support.errors import QbenchError

_DIGITS = 4  # significant digits that a calibrated end is shown with


class ClipRange(NamedTuple):
    """The ends of a clip range, whether they were set by hand, and whether they mirror each other around zero."""

    limits: Bounds
    by_hand: bool = False
    symmetric: bool = False

    @classmethod
    def calibrated(cls, low: float, high: float) -> "ClipRange":
        """Round a quantizer's ends to the digits that are shown, so that an edit keeps the end that the user saw."""
        return cls((float(f"{low:.{_DIGITS}g}"), float(f"{high:.{_DIGITS}g}")))

    def under(self, assignment: Assignment, ranges: Mapping[str, Bounds], tensor: str) -> "ClipRange":
        """Return the range that is in force for a tensor: the one in `ranges`, or else this calibrated one."""
        group = next((keys for keys in shared_qparams(assignment) if any(name == tensor for name, _ in keys)), None)
        if not group:
            return self
        users = [name for key in group for name in assignment.users[key]]
        by_hand, symmetric = range_by_hand(group, ranges), settings_of(users, assignment, ("symmetric",)).symmetric
        calibrated = (0, self.limits[1]) if symmetric else self.limits  # whose low end lies one step further out
        return ClipRange(widened(by_hand or calibrated, symmetric), by_hand is not None, symmetric)

    def with_end(self, side: int, value: float | None) -> Bounds:
        """Return the limits once the low end (side 0) or the high end (side 1) is moved to a value."""
        if value is None:
            raise QbenchError("Type a number, or press Reset for the calibrated range.")
        if value < 0 if side else value > 0:
            rule = "the high end must be 0 or more" if side else "the low end must be 0 or less"
            raise QbenchError(f"A range always holds zero, so {rule}.")
        other = -value if self.symmetric else self.limits[1 - side]
        if value == other:
            raise QbenchError("That would leave a range from 0 to 0. Move the end away from zero.")
        return (other, value) if side else (value, other)
