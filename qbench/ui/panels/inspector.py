"""The inspector, which shows the selected node."""

import math
from typing import Any

from qbench.calibration.summary import Summary
from qbench.evaluation.formatting import decibel_text
from qbench.evaluation.quantized_files.weights import rescaled_sqnr_db
from qbench.evaluation.scoring import decibels, power
from qbench.evaluation.tables import stored_type, without_weights_text
from qbench.plots import tensors as charts
from qbench.plots.chart import Chart
from qbench.recipe.selection import resolve
from qbench.recipe.targets import TARGETS
from qbench.session.clipping import ClipRange
from qbench.support.errors import QbenchError
from qbench.ui.forms import fields_of
from qbench.ui.panels.table import precisions_of, set_nodes
from qbench.ui.view_state import ViewPanel

_MEANINGS = {
    "type": "How the tensor is stored in the quantized model.",
    "shape": "In the largest calibration sample.",
    "scale": "The size of one integer step: real = (q − zero point) × scale.",
    "zero point": "The integer that stands for 0.",
    "clipped": "The share of calibration values outside the clip range, where that matters downstream.",
    "unused": "The next node gives one result for all such values, so clipping them costs nothing.",
    "own SQNR": "Signal to noise of this tensor's quantizer alone. Higher is better.",
    "SQNR": "Signal to noise against the float model, with all the error gathered so far. Higher is better.",
    "channels": "Output channels, each a row of weights.",
    "weights": "How many the node has.",
    "weight SQNR": "Signal to noise of the rounded weights. Higher is better.",
    "if equalized": "The file's weights are the float ones times a factor for each channel, as after equalizing. "
    "This is their SQNR with those factors taken out. It holds only if the file makes up for them elsewhere.",
}


def _facts(facts: dict[str, str]) -> list[tuple[str, str, str]]:
    return [(label, value, _MEANINGS[label]) for label, value in facts.items()]


class Inspector(ViewPanel):
    """The selected node's activations, weights and settings, one section at a time."""

    name = "inspector"
    _section = "activation"
    _log = True

    def on_show(self, section: str) -> None:
        self._section = section

    def on_scale(self, log: bool) -> None:
        self._log = log

    def on_set(self, name: str, value: Any) -> None:
        set_nodes(self.view_state, self._nodes(), {name: value})

    def on_clip(self, side: int, value: float | None, tensor: str = "") -> None:
        """Move one end of a tensor's range. By default, the tensor is the selected one."""
        tensor, recipe = tensor or self.view_state.tensor, self.session.recipe
        if not (calibrated := self._calibrated(tensor)):
            raise QbenchError(f"Tensor {tensor!r} has no quantizer, so it has no range to set.")
        clip = calibrated.under(self.session.baseline.planner.outline(recipe), recipe.ranges, tensor)
        self.session.set_range(tensor, clip.with_end(side, value))

    def on_reset(self) -> None:
        self.session.set_range(self.view_state.tensor, None)

    def _nodes(self) -> tuple[str, ...]:
        return self.view_state.nodes or (self.view_state.node,)

    def _calibrated(self, tensor: str) -> ClipRange | None:
        """Return the range of a tensor's quantizer in the latest model that was built."""
        ends = charts.range_ends(self.state.candidate.tensors.get(tensor)) if self.state.candidate else None
        return None if ends is None else ClipRange.calibrated(ends.min(), ends.max())

    def _summary(self) -> Summary | None:
        baseline = self.session.baseline
        return baseline.statistics.known(self.view_state.tensor) if baseline.has_data else None

    def inputs(self) -> object:
        state, view_state = self.state, self.view_state
        if not state.candidate or not view_state.node:
            return None
        shown = view_state.node, view_state.nodes, view_state.tensor, state.candidate, state.nodes
        if self._section == "activation":
            is_stale = "errors" in state.stale and not view_state.is_rebuilding
            return *shown, self._summary(), state.errors, is_stale, state.recipe.ranges
        return *shown, self._section == "settings" and state.recipe

    def draw(self) -> object:
        row = next(row for row in self.state.nodes if row.name == self.view_state.node)
        head = {name: getattr(row, name) for name in ("name", "op", "precision", "kernel", "reason")}
        body = {"activation": self._activation, "weights": self._weights, "settings": self._settings}
        return {"head": head, "section": self._section, "log": self._log} | body[self._section]()

    def _activation(self) -> dict[str, Any]:
        state, graph, tensor = self.state, self.view_state.graph, self.view_state.tensor
        assert state.candidate
        output = next(row.output for row in state.nodes if row.name == self.view_state.node)
        inputs = [name for name in graph.by_name[self.view_state.node].inputs if name not in graph.constants]
        roles = {tensor: "output", output: "output"} | dict.fromkeys(filter(graph.is_float, inputs), "input")
        shown: dict[str, Any] = {
            "tensor": tensor,
            "tensors": sorted(roles.items(), key=lambda r: r[1] == "input"),
        }
        summary, view, error = self._summary(), state.candidate.tensors.get(tensor), state.errors.get(tensor)
        if not summary:
            why = "Calibrating…" if graph.is_float(tensor) else "This tensor is not float, so it is never quantized."
            return shown | {"empty": why if self.session.baseline.has_data else "Activations need data."}

        facts = {"type": stored_type(graph, state.candidate, tensor)}
        facts["shape"] = "×".join(map(str, summary.shape)) or "scalar"
        if view and view.qparams and (clip := self._calibrated(tensor)):
            (low, high), half = view.qparams.range, view.qparams.scale / 2
            facts["type"] += ", equalized" * bool(view.affine)
            facts |= {"scale": f"{view.qparams.scale:.3g}", "zero point": str(view.qparams.zero_point)}
            if not view.affine:
                clipped = summary.histogram.clamped(*view.useful).share_outside(low - half, high + half)
                facts["clipped"] = f"{100 * clipped:.2g}%"
            sides = zip(("below", "above"), view.useful, strict=True)
            if unused := [f"{side} {end:g}" for side, end in sides if end and math.isfinite(end)]:
                facts["unused"] = ", ".join(unused)
            plan = state.candidate.plan
            shown["range"] = (clip.under(plan.assignment, state.recipe.ranges, tensor) if plan else clip)._asdict()
        drawn: list[tuple[Chart | None, bool]] = [(charts.value_histogram(summary, view, self._log), False)]
        is_stale = "errors" in state.stale
        if error:
            drawn += [
                (charts.error_histogram(error, self._log), is_stale),
                (charts.value_scatter(error), is_stale),
            ]
            sqnrs = {"own SQNR": error.local_sqnr_db, "SQNR": error.sqnr_db}
            facts |= {k: "…" if is_stale else decibel_text(v) for k, v in sqnrs.items() if not math.isnan(v)}
        if summary.channels:
            drawn.append((charts.channel_ranges(summary.channels, view), False))
        drawn.append((charts.channel_errors(error) if error else None, is_stale))
        return shown | {"facts": _facts(facts), "charts": [pair for pair in drawn if pair[0]]}

    def _weights(self) -> dict[str, Any]:
        assert self.state.candidate
        view = self.state.candidate.nodes[self.view_state.node]
        if not view.weights:
            return {"empty": without_weights_text(self.view_state.graph, self.view_state.node, view)}
        try:
            exact, rounded = view.weights()
        except QbenchError as error:
            return {"empty": str(error)}
        sqnr = decibel_text(decibels(*power(exact, rounded)))
        facts = {"channels": f"{len(exact):,}", "weights": f"{exact.size:,}", "weight SQNR": sqnr}
        if self.session.fixed and (rescaled := rescaled_sqnr_db(exact, rounded)) is not None:
            facts["if equalized"] = decibel_text(rescaled)
        drawn = charts.weight_charts(exact, rounded, self._log)
        return {"facts": _facts(facts), "charts": [(chart, False) for chart in drawn]}

    def _settings(self) -> dict[str, Any]:
        if self.session.fixed:
            return {"empty": "This file is already quantized, so it has no settings to change."}
        recipe, nodes = self.state.recipe, self._nodes()
        forced = TARGETS[recipe.target].forced
        choices = resolve(recipe, self.view_state.graph, forced)
        distinct = list({choices[name].settings: None for name in nodes})
        fields = fields_of(distinct[0], fixed=forced)
        able = {"auto", *(p for menu in precisions_of(self.session, recipe, nodes) for p in menu)}
        for field in fields:
            if len({getattr(settings, field["name"]) for settings in distinct}) > 1:
                field["value"] = None
            if field["name"] == "precision":
                field["choices"] = [precision for precision in field["choices"] if precision in able]
        return {"form": {"nodes": nodes, "fields": fields}}
