"""Charts of a whole model."""

from collections.abc import Collection, Sequence

import numpy as np

from qbench.evaluation.formatting import decibel_text
from qbench.evaluation.tables import TensorRow
from qbench.plots.chart import Chart, HoverTargets, Series, axis, index_axis
from qbench.plots.tensors import ACCUMULATED, LOCAL
from qbench.tuning.sensitivity import Harm

_MAX_SHOWN_VALUE = 1e6  # attention masks reach 1e38, and would flatten every other range
_EXACT_DB = 100  # past this, the error is float rounding


def _tip(row: TensorRow) -> str:
    lines = [row.name, f"{row.min:.3g} to {row.max:.3g}, {row.dtype}"]
    errors = {ACCUMULATED: row.sqnr_db, LOCAL: row.local_sqnr_db}
    return "\n".join([*lines, *(f"{k}: {decibel_text(v)}" for k, v in errors.items() if not np.isnan(v))])


def ranges(rows: Sequence[TensorRow]) -> tuple[Chart, Chart]:
    """Return two charts of all activations in the order of computing: one of their SQNR, one of their ranges."""

    def column(name: str) -> np.ndarray:
        return np.array([getattr(row, name) for row in rows], float)

    at, x = np.arange(len(rows)), index_axis("tensor, in the order of computing", len(rows))
    hover = HoverTargets([row.name for row in rows], [_tip(row) for row in rows], at)
    accumulated, local = (np.where(v < _EXACT_DB, v, np.nan) for v in map(column, ("sqnr_db", "local_sqnr_db")))
    known = np.isfinite(accumulated)
    errors = Chart(
        "Error along the graph",
        "Error enters where the line drops. A low dot there blames the tensor's own quantizer; with no low "
        "dot, look at the weights of the node that writes it. Exact tensors are left out.",
        x,
        axis("SQNR (dB), low is bad", accumulated, local),
        [
            Series("line", ACCUMULATED, "blue", at[known], accumulated[known]),
            Series("dots", LOCAL, "orange", at, local),
        ],
        hover,
    )
    ends = [column(name).clip(-_MAX_SHOWN_VALUE, _MAX_SHOWN_VALUE) for name in ("min", "max", "range_min", "range_max")]
    widths = Chart(
        "Range along the graph",
        "Each tensor's extremes in calibration, and the range that its quantizer keeps.",
        x,
        axis("value (log scale beyond ±1)", *ends, scale="asinh"),
        [
            Series("spans", "min to max", "grey", at, *ends[:2]),
            Series("spans", "clip range", "blue", at, *ends[2:]),
        ],
        hover,
    )
    return errors, widths


def sensitivity(harms: Sequence[Harm], order: Sequence[str], in_float: Collection[str]) -> Chart:
    """Return a chart of each measured node's harm, in the given order of nodes. Those `in_float` are greyed."""
    measured = {harm.name: harm.harm for harm in harms if harm.samples}
    at = np.array([index for index, name in enumerate(order) if name in measured], int)
    names = [order[index] for index in at]
    values = np.array([measured[name] for name in names], float)
    avoided = np.array([name in in_float for name in names], bool)
    series = [Series("dots", "", "red", at[~avoided], values[~avoided])]
    if avoided.any():
        series.append(Series("dots", "avoided, in float", "grey", at[avoided], values[avoided]))
    return Chart(
        "Sensitivity",
        "The damage to the output when one node alone is quantized.",
        index_axis("node, in the order of computing", len(order)),
        axis("harm", values, scale="log"),
        series,
        HoverTargets(names, [f"{name}\nharm {measured[name]:.3g}" for name in names], at, values),
    )
