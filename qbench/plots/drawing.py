"""Drawing charts as matplotlib figures."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qbench.plots.chart import Chart, Series

# From Okabe and Ito's palette, which people with colour blindness can tell apart.
INKS = {"blue": "#0072b2", "orange": "#e69f00", "red": "#d55e00", "grey": "#8c8c8c"}


class _CellFigure(Figure):
    """A figure that shows itself as a cell's last line, which a plain one made without pyplot does not."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def figure(*charts: Chart, width: float = 7.0, height: float = 2.8) -> Figure:
    """Draw the charts one above another. `width` and `height` are those of each chart, in inches."""
    result = _CellFigure((width, height * len(charts)), layout="constrained")
    for row, chart in enumerate(charts, start=1):
        _draw(result.add_subplot(len(charts), 1, row), chart)
    return result


def _draw(axes: Axes, chart: Chart) -> None:
    # Names come from models and data sets, so a $ in one must not start a formula.
    axes.set_title(chart.title, loc="left", fontsize=10, fontweight="bold", parse_math=False)
    for series in chart.series:
        _draw_series(axes, chart, series)
    axes.set(xscale=chart.x.scale, yscale=chart.y.scale)
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
    for drawn, axis in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        drawn.set_label_text(axis.label, fontsize=9, parse_math=False)
        drawn.set_ticks([at for at, _ in axis.ticks], [text for _, text in axis.ticks], fontsize=8)
    axes.minorticks_off()
    axes.set_axisbelow(True)
    axes.grid(alpha=0.25, linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        legend = axes.legend(fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        for text in legend.get_texts():
            text.set_parse_math(False)


def _draw_series(axes: Axes, chart: Chart, series: Series) -> None:
    x, y, colour, label = series.x, series.y, INKS[series.ink], series.label
    if y is None:
        for index, at in enumerate(x):
            axes.axvline(at, color=colour, linestyle="--", linewidth=1.2, label="" if index else label)
    elif series.kind in ("steps", "outline"):
        floor, is_filled = chart.y.low, series.kind == "steps"
        axes.stairs(np.maximum(y, floor), x, baseline=floor, fill=is_filled, color=colour, label=label)
    elif series.top is not None:
        width = np.clip(250 / max(len(x), 1), 0.5, 6) * (0.45 if series.ink == "blue" else 1)
        axes.vlines(x, y, series.top, color=colour, linewidth=width, label=label)
    elif series.kind == "line":
        axes.plot(x, y, color=colour, linewidth=1.3, label=label)
    elif series.kind == "rings":
        axes.plot(x, y, "o", color=colour, markersize=11, markerfacecolor="none", label=label)
    else:
        size = 1.5 if series.kind == "cloud" else 5 if len(x) < 60 else 3
        axes.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, label=label)
