"""The errors and the one warning that qbench raises at its users."""

import difflib
import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected = ContextVar[list[str] | None]("collected_warnings", default=None)


class QbenchError(Exception):
    """Bad input, or a request that cannot be met. The message names the cause and the fix.

    `argument` names the argument at fault, where that is known, so that a form can mark its field.
    """

    def __init__(self, *message: object, argument: str = "") -> None:
        super().__init__(*message)
        self.argument = argument


class BudgetMissed(QbenchError):
    """No recipe was within the default budget, so nothing was written. The input itself was sound."""


class QbenchWarning(UserWarning):
    """The work went ahead, but its result deserves a second look."""


@contextmanager
def blaming(argument: str) -> Iterator[None]:
    """Attribute an error in the block to an argument, unless it already names another."""
    try:
        yield
    except QbenchError as error:
        error.argument = error.argument or argument
        raise


def warn(message: str, stacklevel: int = 1) -> None:
    """Issue a `QbenchWarning`, unless this thread is collecting them."""
    if (collected := _collected.get()) is None:
        warnings.warn(message, QbenchWarning, stacklevel=stacklevel + 1)
    else:
        collected.append(message)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yield a list that takes this thread's warnings. `warnings.catch_warnings` would take those of every thread."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest known name, or "" if none is near."""
    by_lowercase = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(wanted.lower(), by_lowercase, n=1, cutoff=0.5)
    return f" Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""


def no_such_option(name: str, known: Collection[str]) -> QbenchError:
    hint = suggestion(name, known) or f" The options are {', '.join(known)}."
    return QbenchError(f"There is no option {name!r}.{hint}")


def checks_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Answer a misspelt keyword with the nearest right one."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        for name in keywords.keys() - known:
            raise no_such_option(name, known)
        return function(*arguments, **keywords)

    return checked
