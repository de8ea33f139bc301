"""Filling the report's template."""

import datetime
import math
from collections.abc import Callable
from pathlib import Path

import jinja2

from qbench.evaluation.formatting import decibel_text, share_text, size_text
from qbench.recipe.recipe import Recipe
from qbench.report.sections import Sections
from qbench.session.session import Session
from qbench.support.errors import QbenchError
from qbench.support.files import PathLike, replacing
from qbench.support.progress import Job


def _blank_if_unknown(show: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: "" if value is None or math.isnan(value) else show(value)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("qbench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "decibels": _blank_if_unknown(decibel_text),
        "digits": _blank_if_unknown("{:.2g}".format),
        "bytes": size_text,
        "thousands": "{:,}".format,
        "percent": lambda share: share_text(share, 0),
    }
    return environment.get_template("report.html")


def write_report(session: Session, recipe: Recipe, path: PathLike, job: Job, include_samples: bool = False) -> Path:
    """Write one HTML file that needs no network. Run it on the session's worker.

    It holds none of the user's pictures or text, unless `include_samples` asks for the worst few.
    """
    target = session.check_output(path, ".html", ".htm")
    if target.suffix.lower() == ".onnx":
        raise QbenchError(f"A report is HTML, and should not take a model's name, {target}. Name it *.html.")
    sections = Sections(session, recipe, job)
    page = _template().render(report=sections, include_samples=include_samples, today=datetime.date.today())
    job.check()
    with replacing(target) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return target
