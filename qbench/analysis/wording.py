"""A comparison in words, the same in a terminal, a cell, the workbench and the report."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from qbench.analysis.candidate import FloatWeights
from qbench.analysis.limits import Limit
from qbench.runtime.latency import Latency

if TYPE_CHECKING:
    from qbench.analysis.comparison import Comparison

_MAX_DECIMALS = 6


class Figure(NamedTuple):
    label: str
    value: str
    detail: str
    meaning: str


def three_digits(value: float) -> str:
    """Thousands are written out, where the "g" format would give 1.23e+03."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e6 else f"{value:.3g}"


def size_text(count: float) -> str:
    if count < 1000:
        return f"{count:.0f} B"
    return f"{count / 1e6:.{1 if count >= 1e7 else 2}f} MB" if count >= 1e6 else f"{three_digits(count / 1e3)} kB"


def decibel_text(value: float) -> str:
    return "exact" if value == math.inf else f"{value:.1f} dB"


def share_text(share: float, decimals: int = 1) -> str:
    """Return a percentage, with more decimals where rounding would pass off some as none or as all."""
    while 0 < share < 1 and round(100 * share, decimals) in (0, 100) and decimals < _MAX_DECIMALS:
        decimals += 1
    return f"{share:.{decimals}%}"


def factor_text(before: float, after: float) -> str:
    """Return how a positive figure changed: by a percentage or, where that would say little, by a factor."""
    if not (0 < before < math.inf and 0 < after < math.inf):
        return f"{before:.3g} → {after:.3g}"
    ratio = after / before
    if 1 / 3 < ratio < 3:
        return f"{ratio - 1:+.0%}"
    return f"×{three_digits(ratio)}" if ratio > 1 else f"÷{three_digits(1 / ratio)}"


def _ratio_text(ratio: float, better: str, worse: str) -> str:
    if 0.95 <= ratio <= 1.05:
        return "about the same"
    return f"{ratio:.1f}× {better}" if ratio > 1 else f"{1 / ratio:.1f}× {worse}"


def limit_parts(limit: Limit) -> tuple[str, str]:
    """Return a check's figure and its bound in words, such as "3.1 dB" and "at least 20"."""
    factor, relation = 100 if limit.unit in (" points", "%") else 1, "least" if limit.unit == " dB" else "most"
    is_exact = limit.figure.value == math.inf and limit.unit == " dB"
    value = "exact" if is_exact else f"{three_digits(limit.figure.value * factor)}{limit.unit}"
    bound = limit.bound * factor
    excuse = ", or within sampling error" if limit.finding == "met" and limit.load.value > 1 else ""
    return value, f"at {relation} {f'{bound:g}' if limit.finding is None else three_digits(bound)}{excuse}"


def limit_text(limit: Limit) -> str:
    value, bound = limit_parts(limit)
    return f"{limit.label} exact" if value == "exact" else f"{limit.label} {value} ({bound})"


def figures(comparison: Comparison, latency: Latency | None) -> list[Figure]:
    c, result = comparison, []
    if c.measure and c.change and c.metric is not None and c.float_metric is not None:
        factor, spec, unit = (100, ".1f", "%") if c.measure.is_share else (1, ".5g", "")
        value = f"{c.float_metric * factor:{spec}}{unit} → {c.metric * factor:{spec}}{unit}"
        change, low, high = (f"{x * factor:+{spec if unit else '.3g'}}" for x in c.change)
        meaning = "The float model's score, the quantized model's, and the change with its paired 95% interval."
        meaning += " The float model's own outputs stand in for labels." * c.measure.against_float
        result.append(Figure(c.measure.name, value, f"{change} ({low} to {high})", meaning))
    if share := c.agreement_interval:
        meaning = "The share of predictions that are the same as the float model's, with its 95% interval."
        result.append(Figure("agreement", share_text(share.value), f"{share.low:.1%} to {share.high:.1%}", meaning))
    if kl := c.kl_interval:
        meaning = "Mean divergence of the predicted distributions from the float model's, in nats. Lower is better."
        result.append(Figure("KL", f"{kl.value:.3g}", f"{kl.low:.2g} to {kl.high:.2g}", meaning))
    if sqnr := c.sqnr_interval:
        meaning = "Signal to quantization noise, of the worst float output. 20 dB is an error of a tenth."
        detail = f"{sqnr.low:.1f} to {sqnr.high:.1f}" if math.isfinite(sqnr.high) else ""
        result.append(Figure("SQNR", decibel_text(sqnr.value), detail, meaning))
    sizes = f"{size_text(c.float_size_bytes)} → {size_text(c.size_bytes)}"
    ratio = _ratio_text(c.float_size_bytes / c.size_bytes, "smaller", "larger")
    result.append(Figure("size", sizes, ratio, "The float file, and the file that export writes."))
    if latency:
        times = f"{three_digits(latency.float_ms)} → {three_digits(latency.quantized_ms)} ms"
        meaning = "Median time of one run in ONNX Runtime on this machine, measured in turns with the float model."
        result.append(Figure("latency", times, _ratio_text(latency.speedup, "faster", "slower"), meaning))
    return result


def float_weights_text(left: FloatWeights) -> str:
    if not left.largest:
        return "No weights are left in float."
    share = f"{left.share:.1%}" if left.share >= 0.0005 else "Under 0.1%"
    largest = f"{left.largest!r} ({size_text(left.largest_bytes)}), which node {left.reader!r} reads"
    return f"{share} of the file's weight bytes are left in float. The largest is {largest}."


def verdict_text(comparison: Comparison) -> str:
    if comparison.verdict.status == "unmeasured":
        return "Accuracy is not measured" + " without data" * (not comparison.samples)
    return f"{'Budget' if comparison.budget else 'Default budget'} {comparison.verdict.text}"


def describe(comparison: Comparison) -> str:
    rows = figures(comparison, comparison.latency)
    labels, values = (max(len(row[column]) for row in rows) for column in (0, 1))
    count = comparison.samples
    lines = [
        f"Against the float model, on {count:,} samples (95% intervals)" if count else "No data: accuracy not measured"
    ]
    lines += [f"  {row.label:{labels}}  {row.value:{values}}  {row.detail}".rstrip() for row in rows]
    if comparison.verdict.status != "unmeasured":
        lines.append(verdict_text(comparison))
    if comparison.contrib_ops:
        lines.append(f"Uses com.microsoft operators: {', '.join(comparison.contrib_ops)}")
    return "\n".join([*lines, *comparison.notes])
