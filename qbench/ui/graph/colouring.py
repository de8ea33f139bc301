"""Sorting nodes into a few colours, each with its entry in the legend."""

import bisect
import itertools
import math
from collections.abc import Mapping
from typing import TypedDict

# Lightness falls steadily from harmless to harmful, so the order survives any kind of colour blindness.
_RAMP = ("#fdf6d3", "#fbd58a", "#f7a15f", "#dd5a55", "#9c2a6b", "#4b1260")
_PRECISION_FILLS = {  # Okabe and Ito's palette
    "float": "#c8c8c8",
    "fp16": "#f0e442",
    "w8a8": "#0072b2",
    "dynamic": "#009e73",
    "w8": "#56b4e9",
    "w4": "#e69f00",
    "w8a16": "#cc79a7",
    "w4a8": "#d55e00",
}
_OTHER_FILL = "#555555"
_SQNR_EDGES_DB = (10, 15, 20, 30, 40)
_HARM_EDGES = (0.01, 0.03, 0.1, 0.3, 0.6)  # as shares of the worst node's harm


class Swatch(TypedDict):
    """An entry of the legend: one colour, and the nodes that have it."""

    label: str
    fill: str
    ink: str  # for text on that fill
    nodes: dict[str, str]  # each node's own figure, for its tooltip


class Colouring(TypedDict):
    """The colours of all nodes, grouped as the legend lists them."""

    title: str
    meaning: str
    swatches: list[Swatch]


def _swatch(label: str, fill: str) -> Swatch:
    red, green, blue = bytes.fromhex(fill[1:])
    is_light = 0.3 * red + 0.59 * green + 0.11 * blue > 125
    return Swatch(label=label, fill=fill, ink="#000" if is_light else "#fff", nodes={})


def _band_labels(edges: list[str], unit: str) -> list[str]:
    between = (f"{low}–{high}" for low, high in itertools.pairwise(edges))
    return [f"< {edges[0]}{unit}", *between, f"≥ {edges[-1]}{unit}"]


def by_error(sqnr_db: Mapping[str, float]) -> Colouring:
    """Colour nodes by their SQNR. The bands are fixed, so that a colour means the same before and after an edit."""
    labels = _band_labels(list(map(str, _SQNR_EDGES_DB)), " dB")
    swatches = list(map(_swatch, labels, reversed(_RAMP)))
    for name, value in sqnr_db.items():
        if not math.isnan(value):
            text = "exact" if value == math.inf else f"SQNR {value:.1f} dB"
            swatches[bisect.bisect(_SQNR_EDGES_DB, value)]["nodes"][name] = text
    meaning = "Signal to quantization noise at each node's output. Darker is worse."
    return Colouring(title="SQNR", meaning=meaning, swatches=swatches[::-1])


def by_sensitivity(harm: Mapping[str, float]) -> Colouring:
    """Colour nodes by their harm, as a share of the worst node's."""
    worst = max(filter(math.isfinite, harm.values()), default=0)
    swatches = list(map(_swatch, _band_labels([f"{edge * 100:g}" for edge in _HARM_EDGES], "%"), _RAMP))
    for name, value in harm.items():
        if not math.isnan(value):
            share = value / worst if worst > 0 else value
            swatches[bisect.bisect(_HARM_EDGES, share)]["nodes"][name] = f"harm {value:.3g}"
    meaning = "The damage to the output when a node alone is quantized, as a share of the worst node's."
    return Colouring(title="Harm", meaning=meaning, swatches=swatches)


def by_precision(precisions: Mapping[str, str]) -> Colouring:
    """Colour nodes by their precision."""
    swatches = {label: _swatch(label, fill) for label, fill in _PRECISION_FILLS.items()}
    for name, precision in precisions.items():
        if precision not in swatches:  # another tool's file may use a precision that qbench does not write
            swatches[precision] = _swatch(precision, _OTHER_FILL)
        swatches[precision]["nodes"][name] = precision
    used = [swatch for swatch in swatches.values() if swatch["nodes"]]
    return Colouring(title="Precision", meaning="How each node is stored and computed.", swatches=used)
