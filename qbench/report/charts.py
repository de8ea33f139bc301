"""The report's charts, as images that need no other file."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

from qbench.plots.chart import Chart

PAGE_INCHES = 9.0


class Picture(NamedTuple):
    """A drawn chart as an SVG data URL, with its title and caption."""

    url: str
    title: str
    meaning: str


def draw(chart: Chart, width: float = PAGE_INCHES, height: float = 2.5) -> Picture:
    """Draw a chart for the report, at a size in inches."""
    from qbench.plots.drawing import figure  # writing a table should not load matplotlib

    buffer = io.BytesIO()
    figure(chart, width=width, height=height).savefig(buffer, format="svg", metadata={"Date": None})
    url = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return Picture(url, chart.title, chart.meaning)


def side_by_side(charts: Sequence[Chart]) -> list[Picture]:
    """Draw charts so that together they fill the width of the page."""
    return [draw(chart, PAGE_INCHES / len(charts), 2.3) for chart in charts]
