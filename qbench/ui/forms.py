"""Form fields, made from the pydantic models that will check their values."""

from collections.abc import Iterable, Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypedDict, Union, get_args, get_origin

from pydantic import BaseModel

_STRENGTHS = (0.25, 0.5, 0.75)


class FormField(TypedDict):
    """A field of a form, as form.js draws it. `meaning` is its tooltip, and `fixed` disables it."""

    name: str
    meaning: str
    kind: Literal["check", "choice", "number", "text", "json"]
    value: Any
    choices: list[Any]
    fixed: bool


def _members(annotation: Any) -> Iterator[Any]:
    """Yield the types and the literal values that an annotation allows."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield from arguments
    elif origin in (Union, UnionType, Annotated):
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _members(argument)
    elif annotation is not NoneType:
        yield annotation


def field(name: str, meaning: str, annotation: Any, value: Any, fixed: bool = False) -> FormField:
    """Return a form field whose kind of control follows from a type annotation."""
    members = list(_members(annotation))
    made = FormField(name=name, meaning=meaning, kind="json", value=value, choices=[], fixed=fixed)
    if members == [bool]:
        made["kind"] = "check"
    elif members == [bool, float]:  # a switch that may also be given a strength
        strengths = {*_STRENGTHS, *([] if isinstance(value, bool) else [value])}
        made["kind"], made["choices"] = "choice", [True, False, *sorted(strengths)]
    elif members == [str]:
        made["kind"] = "text"
    elif all(member in (int, float) for member in members):
        made["kind"] = "number"
    elif all(member is bool or isinstance(member, str | int) for member in members):
        made["kind"] = "choice"
        made["choices"] = [one for member in members for one in ((True, False) if member is bool else [member])]
    return made


def fields_of(
    values: BaseModel, meanings: Mapping[str, str] | None = None, fixed: Iterable[str] = ()
) -> list[FormField]:
    """Return form fields for a pydantic model: those that `meanings` names, or else all, with their descriptions."""
    known, plain, fixed = type(values).model_fields, values.model_dump(), set(fixed)
    meanings = meanings or {name: info.description or "" for name, info in known.items()}
    return [field(name, text, known[name].annotation, plain[name], name in fixed) for name, text in meanings.items()]
