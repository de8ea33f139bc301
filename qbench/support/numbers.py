"""Reading numbers as people type them into a field or a command."""

import re
from fractions import Fraction

from qbench.support.errors import QbenchError

_BRACKETED = re.compile(r"\((.*)\)|\[(.*)\]")
_SEPARATOR = re.compile(r"\s*[,;xX×*]\s*|\s+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")


def _fraction(text: str) -> Fraction:
    top, is_quotient, bottom = text.partition("/")
    if not _NUMBER.fullmatch(top) or (is_quotient and not _NUMBER.fullmatch(bottom)):
        raise ValueError(text)
    return Fraction(top) / Fraction(bottom or 1)


def read_numbers(text: str, name: str, whole: bool = False) -> float | tuple[float, ...]:
    """Return the one number, or the several, in a text such as "224", "256x256", "(0.5, 0.4, 0.3)" or "1/255"."""
    plain = re.sub(r"\s*/\s*", "/", text.strip().replace("−", "-"))
    if match := _BRACKETED.fullmatch(plain):
        plain = match[match.lastindex or 0].strip().removesuffix(",")
    kind = "whole numbers, such as 224 or 256x320" if whole else "numbers, such as 0.5, 0.4, 0.3 or 1/255"
    refusal = QbenchError(f"{name} takes {kind}, not {text!r}.")
    try:
        exact = [_fraction(part) for part in _SEPARATOR.split(plain)]
    except (ValueError, ZeroDivisionError) as error:
        raise refusal from error
    if whole and any(number.denominator > 1 for number in exact):
        raise refusal
    numbers = tuple(int(number) if number.denominator == 1 else float(number) for number in exact)
    return numbers[0] if len(numbers) == 1 else numbers
