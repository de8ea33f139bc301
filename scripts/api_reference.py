"""Write docs/api.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import qbench
from qbench.plots.library import Plots
from qbench.support.signatures import described_arguments

PAGE = Path(__file__).parents[1] / "docs/api.md"
INTRODUCTION = """# API reference

This page is written from the docstrings by `scripts/api_reference.py`. In a notebook, Shift-Tab shows the same text.
A default of `...` means that the option keeps the value that it has, or else takes the default in its description."""

# Results, which qbench makes and users only read.
RESULTS = [qbench.Comparison, Plots]
# These members serve qbench itself, or repeat a parameter or a session's own method.
UNLISTED = ("Workbench.session", "Comparison.accuracy_limits", "Scoring.", "OpSpec.", "Recorder.")
FIRST = ["quantize", "compare", "convert", "Workbench", "images", "texts", "Recorder", "Scoring", "Recipe"]


def public_objects() -> Iterator[tuple[str, object]]:
    """Yield each public function and class under its name, and after a class its own public members."""
    names = [name for name in dict.fromkeys([*FIRST, *qbench.__all__]) if name != "demo"]
    for name, found in [*((name, getattr(qbench, name)) for name in names), ("Workbench.plot", Plots)]:
        yield name, found
        for member in vars(found) if inspect.isclass(found) else ():
            value = inspect.getattr_static(found, member)
            is_property = isinstance(value, property) or hasattr(value, "attrname")
            is_public = not member.startswith("_") and not f"{name}.{member}".startswith(UNLISTED)
            if is_public and (is_property or inspect.isfunction(getattr(value, "__func__", value))):
                yield f"{name}.{member}", getattr(found, member)


def parameters(found: object) -> list[inspect.Parameter] | None:
    """Return what users pass to an object, or None if they do not call it."""
    if not callable(found) or found in RESULTS or (inspect.isclass(found) and issubclass(found, Exception)):
        return None
    return [parameter for name, parameter in inspect.signature(found).parameters.items() if name != "self"]


def _row(parameter: inspect.Parameter, meaning: str) -> str:
    default = parameter.default
    is_plain = isinstance(default, str | int | float | None) or default == ()
    shown = "`...`" if default is ... else f"`{default!r}`" if is_plain else ""
    return f"| `{parameter.name}` | {shown} | {meaning} |"


def section(name: str, found: object) -> str:
    text, taken = (inspect.getdoc(found) or "").partition("\n\nArgs:")[0], parameters(found)
    text = re.sub(
        r"^Attributes:\n|^    (\w+): ", lambda match: f"- `{match[1]}`: " if match[1] else "", text, flags=re.M
    )
    is_member = "." in name and found is not Plots
    title = "Charts" if found is Plots else f"`{name}`" if taken is None else f"`{name}()`"
    parts = [f"{'###' if is_member else '##'} {title}", text]
    if taken:
        meanings = described_arguments(found)
        rows = (_row(parameter, meanings.get(parameter.name, "")) for parameter in taken)
        parts.append("\n".join(["| Parameter | Default | Meaning |", "|---|---|---|", *rows]))
    return "\n\n".join(parts)


def page() -> str:
    return "\n\n".join([INTRODUCTION, *(section(name, found) for name, found in public_objects())]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
