"""The one error and the one warning that qbench raises at its users."""

import difflib
from collections.abc import Iterable


class QbenchError(Exception):
    """Bad input, or a request that cannot be met. The message names the cause and the fix."""


class QbenchWarning(UserWarning):
    """The work went ahead, but its result deserves a second look."""


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest known name, or "" if none is near."""
    by_lowercase = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(wanted.lower(), by_lowercase, n=1, cutoff=0.5)
    return f" Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""
