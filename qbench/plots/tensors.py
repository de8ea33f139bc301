"""Charts of one tensor: an activation, or a node's weights."""

import math

import numpy as np

from qbench.calibration.summary import Channels, Summary
from qbench.evaluation.candidate import TensorView
from qbench.evaluation.scoring import decibels
from qbench.evaluation.tensor_errors import TensorError
from qbench.plots.chart import Axis, Chart, HoverTargets, Ink, Series, axis, index_axis
from qbench.support.cache import Array

LOCAL, ACCUMULATED = "this quantizer", "accumulated"

_BINS = 96
_CLOUD_POINTS = 600
_MAX_BARS = 512
_MAX_BINNED = 1 << 18

_LabelledValues = tuple[str, Ink, Array]  # a label, an ink and the values


def range_ends(view: TensorView | None) -> Array | None:
    """Return the lowest and highest real value that a quantized tensor can hold, or None if it is float.

    The result has two rows, and one column, or one for each channel if the tensor is equalized.
    """
    if view is None or view.qparams is None:
        return None
    ends = np.array(view.qparams.range).reshape(2, 1)
    if view.affine:
        ends = view.affine.undo(ends.reshape(2, 1, *[1] * view.affine.trailing)).reshape(2, -1)
    return np.sort(ends, axis=0)


def _count_axis(*counts: Array, log: bool) -> Axis:
    if log:
        return axis("count", 0.5, 1.5 * np.max(counts, initial=1), scale="log", margin=0)
    return axis("count", 0, 1.05 * np.max(counts, initial=1), margin=0)


def value_histogram(summary: Summary, view: TensorView | None, log: bool = True) -> Chart:
    """Return the histogram of an activation's calibration values, with its clip range."""
    ends = range_ends(view)
    limits = np.array([] if ends is None else [ends.min(), ends.max()])
    x = axis("value", summary.minimum, summary.maximum, limits, margin=0.06)
    is_spread = summary.minimum < summary.maximum
    edges = np.linspace(*((summary.minimum, summary.maximum) if is_spread else (x.low, x.high)), _BINS + 1)
    counts = np.zeros(_BINS) if summary.is_empty else summary.histogram.rebinned(edges)
    series = [Series("steps", "float values", "blue", edges, counts)]
    if limits.size:
        series.append(Series("limits", "clip range", "red", limits))
    meaning = "The float model's values on the calibration samples. Those outside the clip range saturate."
    return Chart("Values", meaning, x, _count_axis(counts, log=log), series)


def _finite(rows: Array) -> Array:
    return rows[:, np.isfinite(rows).all(0)].astype(float)


def _both_errors(error: TensorError, accumulated: Array, local: Array) -> list[_LabelledValues]:
    """Label the accumulated and the local error. A tensor with no quantizer has only the first."""
    series: list[_LabelledValues] = [(ACCUMULATED, "blue", accumulated), (LOCAL, "orange", local)]
    return series if error.has_qparams else series[:1]


def _histograms(title: str, meaning: str, label: str, log: bool, *parts: _LabelledValues) -> Chart:
    """Return a chart of histograms, of which the first is filled and the others are outlined over it."""
    x = axis(label, *(values for _, _, values in parts))
    edges = np.linspace(x.low, x.high, _BINS + 1)
    counts = [np.histogram(values, _BINS, (x.low, x.high))[0] for _, _, values in parts]
    series = [
        Series("outline" if index else "steps", name, ink, edges, counts[index])
        for index, (name, ink, _) in enumerate(parts)
    ]
    return Chart(title, meaning, x, _count_axis(*counts, log=log), series)


def error_histogram(error: TensorError, log: bool = True) -> Chart:
    """Return the histogram of an activation's accumulated error, and of its own quantizer's error."""
    exact, accumulated, local = _finite(error.kept)
    parts = _both_errors(error, accumulated - exact, local - exact)
    meaning = (
        "Errors of real values, drawn from a few samples. Accumulated: the quantized model against the "
        "float model. This quantizer: the float value, rounded and clipped by this quantizer alone."
    )
    return _histograms("Error", meaning, "quantized − float", log, *parts)


def _against_float(meaning: str, exact: Array, *parts: _LabelledValues) -> Chart:
    # The extremes are always shown, since clipping happens there.
    order = np.argsort(exact)
    shown = np.concatenate([order[:: len(order) // _CLOUD_POINTS + 1], order[:20], order[-20:]])
    x = axis("float value", exact[shown])
    y = axis("quantized value", exact[shown], *(values[shown] for _, _, values in parts))
    diagonal = np.array([x.low, x.high])
    series = [Series("cloud", name, ink, exact[shown], values[shown]) for name, ink, values in parts]
    return Chart("Against float", meaning, x, y, [Series("line", "", "grey", diagonal, diagonal), *series])


def value_scatter(error: TensorError) -> Chart:
    """Return a scatter chart of an activation's quantized values against its float ones."""
    exact, accumulated, local = _finite(error.kept)
    parts = _both_errors(error, accumulated, local)
    return _against_float("Exact values lie on the diagonal. Flat ends are clipping.", exact, *parts)


def _pooled(reduce: np.ufunc, values: Array) -> tuple[Array, Array]:
    """Return channel numbers and values, with neighbours merged if there are too many channels to draw."""
    starts = np.arange(0, len(values), math.ceil(len(values) / _MAX_BARS))
    return starts, reduce.reduceat(values, starts)


def _channel_ranges(meaning: str, lows: Array, highs: Array, ends: Array | None) -> Chart:
    count = len(lows)
    (x, lows), (_, highs) = _pooled(np.minimum, lows), _pooled(np.maximum, highs)
    series = [Series("spans", "min to max", "blue", x, lows, highs)]
    if ends is not None:
        at = np.array([-0.5, count - 0.5]) if ends.shape[1] == 1 else x
        for label, end in zip(("clip range", ""), np.broadcast_to(ends, (2, count)), strict=True):
            series.append(Series("line", label, "red", at, end[at.clip(0, count - 1).astype(int)]))
    y = axis("value", lows, highs, [] if ends is None else ends)
    tips = [f"channel {at}: {low:.3g} to {high:.3g}" for at, low, high in zip(x, lows, highs, strict=True)]
    return Chart("Range by channel", meaning, index_axis("channel", count), y, series, HoverTargets((), tips, x))


def channel_ranges(channels: Channels, view: TensorView | None) -> Chart:
    """Return a chart of an activation's range in each channel, with its clip range."""
    meaning = "Channels share one scale, so a few wide ones leave the narrow ones only a few steps."
    return _channel_ranges(meaning, channels.minimum, channels.maximum, range_ends(view))


def _channel_errors(*parts: _LabelledValues) -> Chart:
    series = [Series("dots", name, ink, *_pooled(np.fmin, sqnr)) for name, ink, sqnr in parts]
    x, worst = _pooled(np.fmin, parts[0][2])
    hover = HoverTargets((), [f"channel {at}: {sqnr:.1f} dB" for at, sqnr in zip(x, worst, strict=True)], x)
    y = axis("SQNR (dB)", *(sqnr for _, _, sqnr in parts), margin=0.08)
    meaning = "Signal to quantization noise in each channel. Low is bad: at 0 dB the error equals the signal."
    return Chart("Error by channel", meaning, index_axis("channel", len(parts[0][2])), y, series, hover)


def channel_errors(error: TensorError) -> Chart | None:
    """Return a chart of an activation's SQNR in each channel, or None if that was not measured."""
    if error.channel_power is None:
        return None
    signal, accumulated, local = error.channel_power
    return _channel_errors(*_both_errors(error, decibels(signal, accumulated), decibels(signal, local)))


def weight_charts(exact: Array, rounded: Array, log: bool = True) -> list[Chart]:
    """Return five charts of a node's float and quantized weights, which have a row for each output channel.

    They show the values, the rounding errors, quantized against float, and the range and SQNR of each channel.
    """
    noise = rounded - exact
    step = exact.size // _MAX_BINNED + 1
    some, some_noise = exact.flat[::step], noise.flat[::step]
    drawn = f" One weight in {step} is counted." * (step > 1)
    few = slice(None, None, len(some) // 4096 + 1)
    sqnr = decibels(np.einsum("ij,ij->i", exact, exact), np.einsum("ij,ij->i", noise, noise))
    return [
        _histograms("Weights", f"The float weights.{drawn}", "weight", log, ("", "blue", some)),
        _histograms("Error", f"What rounding changed.{drawn}", "quantized − float", log, ("", "orange", some_noise)),
        _against_float("Exact weights lie on the diagonal.", some[few], ("", "orange", (some + some_noise)[few])),
        _channel_ranges("The weights of each output channel.", exact.min(1), exact.max(1), None),
        _channel_errors(("", "orange", sqnr)),
    ]
