"""Numbers and limits as text, the same in a terminal, a cell, the workbench and the report."""

import math

from qbench.evaluation.candidate import FloatWeights
from qbench.evaluation.limits import Limit

_MAX_DECIMALS = 6


def three_digits(value: float) -> str:
    """Format a number to three significant digits, but write out thousands instead of using an exponent."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e6 else f"{value:.3g}"


def size_text(count: float) -> str:
    if count < 1000:
        return f"{count:.0f} B"
    return f"{count / 1e6:.{1 if count >= 1e7 else 2}f} MB" if count >= 1e6 else f"{three_digits(count / 1e3)} kB"


def decibel_text(value: float) -> str:
    return "exact" if value == math.inf else f"{value:.1f} dB"


def share_text(share: float, decimals: int = 1) -> str:
    """Return a percentage, with more decimals where rounding would pass off some as none or as all."""
    while 0 < share < 1 and round(100 * share, decimals) in (0, 100) and decimals < _MAX_DECIMALS:
        decimals += 1
    return f"{share:.{decimals}%}"


def factor_text(before: float, after: float) -> str:
    """Return how a positive figure changed: by a percentage or, where that would say little, by a factor."""
    if not (0 < before < math.inf and 0 < after < math.inf):
        return f"{before:.3g} → {after:.3g}"
    ratio = after / before
    if 1 / 3 < ratio < 3:
        return f"{ratio - 1:+.0%}"
    return f"×{three_digits(ratio)}" if ratio > 1 else f"÷{three_digits(1 / ratio)}"


def ratio_text(ratio: float, better: str, worse: str) -> str:
    """Return a ratio in words, such as "2.0× faster", "1.3× slower" or "about the same"."""
    if 0.95 <= ratio <= 1.05:
        return "about the same"
    return f"{ratio:.1f}× {better}" if ratio > 1 else f"{1 / ratio:.1f}× {worse}"


def limit_parts(limit: Limit) -> tuple[str, str]:
    """Return a check's figure and its bound in words, such as "3.1 dB" and "at least 20"."""
    factor, relation = 100 if limit.unit in (" points", "%") else 1, "least" if limit.unit == " dB" else "most"
    is_exact = limit.figure.value == math.inf and limit.unit == " dB"
    value = "exact" if is_exact else f"{three_digits(limit.figure.value * factor)}{limit.unit}"
    bound = limit.bound * factor
    excuse = ", or within sampling error" if limit.finding == "met" and limit.share_of_limit.value > 1 else ""
    return value, f"at {relation} {f'{bound:g}' if limit.finding is None else three_digits(bound)}{excuse}"


def limit_text(limit: Limit) -> str:
    """Return a check in words, such as "KL of logits 0.01 (at most 0.03)"."""
    value, bound = limit_parts(limit)
    return f"{limit.label} exact" if value == "exact" else f"{limit.label} {value} ({bound})"


def float_weights_text(left: FloatWeights) -> str:
    """Return a note on how much of a file's weights is left in float, naming the largest such weight."""
    if not left.largest:
        return "No weights are left in float."
    share = f"{left.share:.1%}" if left.share >= 0.0005 else "Under 0.1%"
    largest = f"{left.largest!r} ({size_text(left.largest_bytes)}), which node {left.reader!r} reads"
    return f"{share} of the file's weight bytes are left in float. The largest is {largest}."
