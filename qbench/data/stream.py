"""The stream of unchecked samples that every reader returns, and helpers that the readers share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import PurePath
from typing import Any, NamedTuple

from qbench.data.preprocessing import Preprocessing
from qbench.data.store import Origin
from qbench.graph.graph import TensorType
from qbench.support.errors import QbenchError

Inputs = Mapping[str, TensorType]


class RawSample(NamedTuple):
    """A feed, or one example without its batch axis, not yet checked against the model."""

    values: Mapping[str, Any]
    label: Any = None
    origins: tuple[Origin, ...] = ()  # one per example
    place: str = ""  # what an error calls this sample, where its number would not help
    names: tuple[str, ...] = ()  # by which the user can find each example, where `place` would not do


@dataclass
class Stream:
    """Unchecked samples that are read lazily, with what their reader knows about them."""

    samples: Iterable[RawSample]
    total: int = 0  # 0 when it is not known
    notes: list[str] = field(default_factory=list)  # may grow while the samples are read, and may repeat
    preprocessing: Preprocessing | None = None
    class_names: Sequence[str] | None = None  # may be filled while the samples are read


def short_place(place: str) -> str:
    """Strip the folders from a sample's location, since a report must not show them."""
    return PurePath(place).name.removeprefix("The data, ")


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 file" or "2 files"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], limit: int = 5) -> str:
    """Quote the first few names, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")


def spread(count: int, limit: int | None) -> Sequence[int]:
    """Choose at most `limit` of `count` positions, evenly spaced, since files are often sorted by class."""
    if limit is not None and not (isinstance(limit, Integral) and limit > 0):
        raise QbenchError(f"limit={limit!r} is not a number of samples. Pass a whole number above 0.")
    return range(count) if limit is None or limit >= count else [i * count // limit for i in range(limit)]
