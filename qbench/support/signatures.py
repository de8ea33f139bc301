"""Showing the options that a function takes as `**keywords` in its signature and docstring, where Shift-Tab looks."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_ARGUMENT = re.compile(r"^    (\w+): (.*(?:\n        .*)*)", re.MULTILINE)


def described_arguments(documented: object, *names: str) -> dict[str, str]:
    """Return the entries of the `Args:` section that ends a docstring: those that are named, or else all."""
    section = (inspect.getdoc(documented) or "").partition("Args:")[2]
    entries = {name: " ".join(text.split()) for name, text in _ARGUMENT.findall(section)}
    return {name: text for name, text in entries.items() if not names or name in names}


def shows_keywords[F: Callable[..., Any]](*descriptions: Mapping[str, str]) -> Callable[[F], F]:
    """Add descriptions that stand elsewhere to a function's docstring. Calls are not affected.

    Its signature shows them in the place of `**keywords`, with the default `...`.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        own = {name: found for name, found in signature.parameters.items() if found.kind != found.VAR_KEYWORD}
        known = described_arguments(function)
        added = {name: text for group in descriptions for name, text in group.items() if name not in known}
        keywords = (inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=...) for n in added if n not in own)
        vars(function)["__signature__"] = signature.replace(parameters=[*own.values(), *keywords])
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", *_entries(added)])
        return function

    return decorate


def _entries(descriptions: Mapping[str, str]) -> Iterable[str]:
    for name, text in descriptions.items():
        yield textwrap.fill(
            f"{name}: {text}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
        )
