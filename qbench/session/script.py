"""Writing the Python code that reproduces a session."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from pprint import pformat
from textwrap import indent
from typing import Any, NamedTuple

from pydantic import BaseModel

from qbench import demo
from qbench.data.images.source import ImageSource
from qbench.data.store import SampleStore
from qbench.data.text.source import TextSource
from qbench.quantization.planner import Planner
from qbench.recipe.recipe import Recipe
from qbench.session import edits
from qbench.support.errors import QbenchError

_LINE_WIDTH = 72


class Opening(NamedTuple):
    """The call of `Workbench` that opened a session, as source code."""

    arguments: tuple[str, ...]  # of `Workbench`, as source code
    unknown: tuple[str, ...]  # the names in them that the reader has to supply
    needs_recipe: bool  # whether one gave the metric, or the preprocessing or shapes that the samples were read with


class _NotLiteral(Exception):
    """Raised for a value that cannot be written as source code."""


def as_code(value: Any) -> str:
    """Return Python source for an argument of `Workbench`: a path, a plain value, or a source of images or text."""
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, ImageSource):
        options = {"labels": value.labels, "classes": value.classes, **dataclasses.asdict(value.options)}
        return _reader("images", value.folder, options | {"limit": value.limit})
    if isinstance(value, TextSource):
        options = {name: part for name, part in vars(value).items() if name not in ("source", "recipe")}
        return _reader("texts", value.source, options | {"columns": value.columns or None})
    if isinstance(value, tuple | list) and len(value) <= 16:
        parts = ", ".join(map(as_code, value))
        return f"({parts}{',' * (len(value) == 1)})" if isinstance(value, tuple) else f"[{parts}]"
    if type(value) in (str, int, float, bool):
        return repr(value)
    raise _NotLiteral


def _reader(name: str, source: Any, options: Mapping[str, Any]) -> str:
    given = [f"{key}={as_code(value)}" for key, value in options.items() if value is not None]
    return f"qbench.{name}({', '.join([as_code(source), *given])})"


def opening_of(model: object, data: Any, recipe: Recipe | None, **options: Any) -> Opening:
    """Write the arguments of `Workbench` as source code. One that exists only in memory becomes a variable."""
    is_demo = isinstance(model, os.PathLike) and model == demo.MODEL
    arguments, unknown = [], []
    for name, value in {"model": model, "data": data, **options}.items():
        if value is None:
            continue
        if is_demo and name == "model":
            text = "qbench.demo.MODEL"
        elif is_demo and isinstance(value, SampleStore) and value.key == demo.samples().key:
            text = "qbench.demo.samples()"
        else:
            try:
                text = as_code(value)
            except _NotLiteral:
                unknown.append(text := name)
        arguments.append(f"{name}={text}" if name in options else text)
    return Opening(
        tuple(arguments), tuple(unknown), bool(recipe and (recipe.metric or recipe.preprocessing or recipe.shapes))
    )


def _call(function: str, *arguments: str, **keywords: Any) -> str:
    """Format a function call, with one argument to a line if it is long."""
    parts = [
        *arguments,
        *(f"{name}={pformat(value, width=_LINE_WIDTH, sort_dicts=False)}" for name, value in keywords.items()),
    ]
    line = f"{function}({', '.join(parts)})"
    return line if len(line) <= _LINE_WIDTH else f"{function}(\n" + indent(",\n".join(parts), "    ") + ",\n)"


def _changed(now: BaseModel, before: BaseModel, names: Iterable[str]) -> dict[str, Any]:
    return now.model_dump(include={name for name in names if getattr(now, name) != getattr(before, name)})


def _edits(recipe: Recipe, plain: Recipe, planner: Planner) -> Iterator[tuple[str, Recipe]]:
    """Yield the source of each call that leads from `plain` to `recipe`, with the recipe after that call."""
    made = plain
    if options := _changed(recipe, plain, edits.OPTIONS):
        yield _call("bench.configure", **options), (made := edits.with_options(made, options))
    if defaults := _changed(recipe.defaults, plain.defaults, dict(plain.defaults)):
        made = edits.with_settings(made, planner, "*", None, defaults)
        yield _call("bench.set", "'*'", **defaults), made
    for rule in recipe.rules:
        nodes = rule.pattern if not rule.nodes else rule.nodes[0] if len(rule.nodes) == 1 else [*rule.nodes]
        made = edits.with_settings(made, planner, nodes, rule.op, rule.settings)
        keywords = {"op": rule.op, **rule.settings} if rule.op else rule.settings
        yield _call("bench.set", *[pformat(nodes, width=_LINE_WIDTH)] * bool(nodes), **keywords), made
    for tensor, limits in recipe.ranges.items():
        made = made.replace(ranges=edits.with_range(made, planner, tensor, limits).ranges)
        yield _call("bench.set_range", repr(tensor), *map(repr, limits)), made


def script(opening: Opening, recipe: Recipe, plain: Recipe, planner: Planner, output: str) -> str:
    """Return a script that opens the model, repeats the edits that lead from `plain` to `recipe`, and exports.

    `plain` is the recipe that the opening alone gives. The edits are replayed here, and if they do not give exactly
    `recipe`, the script states the whole recipe instead.
    """
    try:
        steps = list(_edits(recipe, plain, planner))
    except QbenchError:  # such as a range on a tensor that has since lost its quantizer
        steps = []
    before = [f"# Define {' and '.join(opening.unknown)} as before."] * bool(opening.unknown)
    after, arguments = [line for line, _ in steps], opening.arguments
    if opening.needs_recipe or (steps[-1][1] if steps else plain) != recipe:
        fields = recipe.model_dump(exclude_defaults=True) | _changed(recipe, Recipe(), ["preprocessing"])
        if "percentile" in fields.get("defaults", ()):  # alone, it would select its own method
            fields["defaults"]["range_method"] = recipe.defaults.range_method
        before.append(_call("recipe = qbench.Recipe", **fields))
        after, arguments = [], (*arguments, "recipe=recipe")
    opened = _call("bench = qbench.Workbench", *arguments)
    return "\n".join(["import qbench", "", *before, opened, *after, _call("bench.export", repr(output))])
