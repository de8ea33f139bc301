"""Explaining why quantizing a node harms the model, and finding the edit that helps most."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qbench.calibration.statistics import Statistics
from qbench.evaluation.candidate import Candidate, TensorView
from qbench.evaluation.comparison import Comparison
from qbench.evaluation.evaluator import Evaluator
from qbench.evaluation.formatting import limit_parts
from qbench.evaluation.limits import Limit, within_budget
from qbench.evaluation.tables import shown_output, weight_sqnr_db
from qbench.graph.graph import Node
from qbench.quantization.activations import tensors_sharing_qparams
from qbench.quantization.checks import check_rules
from qbench.quantization.indirect import MASK_MAGNITUDE
from qbench.quantization.plan import Plan
from qbench.recipe.recipe import Recipe, Rule
from qbench.recipe.selection import no_such_node
from qbench.support.errors import QbenchError
from qbench.support.progress import Job

_FEEDS = 64
_FINE_DB = 36  # a tensor that keeps this much has no fault worth naming
_UNEQUAL = 4  # times a typical channel's size
_OUTLYING = 3  # times the range that nearly all values need
_CLIPPED = 0.002  # of the values
_CLOSE_ENOUGH = 0.6  # of what float would gain; a fix that keeps integers is then preferred


class Fix(NamedTuple):
    """An edit to one node's settings that may reduce its error."""

    label: str
    settings: dict[str, Any]
    frees_range: str = ""  # a tensor whose range, if it was set by hand, goes back to the calibrated one


class Cause(NamedTuple):
    """A reason for a node's error, with the fixes that suit it."""

    kind: str
    text: str
    fixes: tuple[Fix, ...] = ()


def _worst_limit(comparison: Comparison) -> Limit:
    """Return the worst of the default limits, preferring those whose figures respond to every small gain."""
    limits = within_budget(comparison.measured, None)
    return max(limits, key=lambda limit: (limit.finding is None, limit.severity))


@dataclass(frozen=True)
class Diagnosis:
    """The main cause of one node's error and, if an edit helped, that fix with the figures before and after."""

    node: str
    cause: str  # mask, mixed scales, clipping, unequal channels, outliers, weights or none
    text: str
    fix: str | None = None  # None if no edit to this node helped
    recipe: Recipe | None = None  # with the fix made
    before: Comparison | None = None
    after: Comparison | None = None

    @property
    def effect(self) -> str:
        """How the fix changed the worst figure, in words, or "" if there is no fix."""
        before, after = self.before, self.after
        if not before or not after:
            return ""
        worst = _worst_limit(before)
        alike = [limit for limit in after.measured if (limit.check, limit.outputs) == (worst.check, worst.outputs)]
        if before.judged_by_kl == worst.outputs and worst.check == "kl":
            change = f"KL {before.kl:.3g} → {after.kl:.3g}"
        elif worst.check == "decisions" and len(before.outputs) == 0:
            change = f"agreement {before.agreement:.1%} → {after.agreement:.1%}"
        else:
            now = limit_parts(max(alike, key=lambda limit: limit.severity))[0] if alike else "none"
            change = f"{worst.label} {limit_parts(worst)[0]} → {now}"
        return f"{change} on {after.samples} samples"

    def __repr__(self) -> str:
        return f"{self.node}: {self.text}" + (f"\nFix: {self.fix} ({self.effect})" if self.fix else "")


_EQUALIZE = Fix("equalize its channels", {"equalize": True})
_COMPENSATE = Fix("use compensated rounding", {"rounding": "compensated"})
_DYNAMIC = Fix("range its input on each call", {"precision": "dynamic"})
_WEIGHT_ONLY = Fix("keep its activations in float", {"precision": "w8"})
_FLOAT = Fix("set it to float", {"precision": "float"})


def _tensor_cause(tensor: str, side: str, view: TensorView, statistics: Statistics, job: Job) -> Cause:
    """Return the likely reason why a quantized tensor loses precision. `side` is "input" or "output"."""
    summary = statistics.summary(tensor, job)
    assert view.qparams
    if summary.minimum < -MASK_MAGNITUDE and summary.maximum < -summary.minimum / 100:
        text = f"its {side} holds a mask down to {summary.minimum:.3g}, which leaves the scores no steps"
        return Cause("mask", text)
    writer = statistics.graph.producers.get(tensor)
    if writer and writer.op == "Concat":
        parts = [statistics.summary(name, job) for name in writer.inputs if name in statistics.observable]
        widths = [part.maximum - part.minimum for part in parts if part.maximum > part.minimum]
        if widths and max(widths) > 2 * _UNEQUAL * min(widths):
            return Cause("mixed scales", f"its {side} joins parts whose ranges differ {max(widths) / min(widths):.0f}×")

    histogram = statistics.histogram(tensor, job, view.affine, *view.useful)
    low, high = view.qparams.range
    if (clipped := histogram.share_outside(low - view.qparams.scale, high + view.qparams.scale)) > _CLIPPED:
        fix = Fix("use the full range", {"range_method": "minmax"}, tensor)
        return Cause("clipping", f"{clipped:.1%} of its {side}'s values are clipped", (fix,))
    if summary.channels and not view.affine:
        # By their usual sizes: one outlier says nothing about a channel.
        values, counts = statistics.channel_histograms(tensor, job).points()
        sizes = np.sqrt((values.clip(*view.useful).astype(float) ** 2 * counts).sum(1) / counts.sum(1))
        typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 0
        if typical and sizes.max() > _UNEQUAL * typical:
            count, ratio = int((sizes > _UNEQUAL * typical).sum()), sizes.max() / typical
            text = f"{count} of its {side}'s {len(sizes)} channels are up to {ratio:.0f}× wider than is typical"
            return Cause("unequal channels", text, (_EQUALIZE,))
    usual = histogram.quantile(0.999) - histogram.quantile(0.001)
    if usual and high - low > _OUTLYING * usual:
        text = f"rare outliers make its {side}'s range {(high - low) / usual:.0f}× as wide as 99.8% of the values need"
        return Cause("outliers", text, (Fix("clip them by MSE", {"range_method": "mse"}), _EQUALIZE, _DYNAMIC))
    return Cause("none", f"its {side} is evenly spread; 8 bits just round it", (_EQUALIZE,))


def _causes(node: Node, evaluator: Evaluator, candidate: Candidate, job: Job) -> Iterator[tuple[float, Cause]]:
    """Yield the SQNR, in decibels, and the likely cause of error for each of a node's quantizers."""
    errors, statistics = evaluator.errors(candidate, job), evaluator.baseline.statistics
    sides = dict.fromkeys(node.inputs, "input") | {shown_output(evaluator.baseline.graph, candidate, node): "output"}
    for tensor, side in sides.items():
        view = candidate.tensors.get(tensor)
        if view and view.qparams and tensor in errors:
            yield errors[tensor].local_sqnr_db, _tensor_cause(tensor, side, view, statistics, job)
    own = candidate.nodes[node.name]
    if own.precision == "dynamic":
        text = "its input has one range for all channels on each call"
        yield _FINE_DB - 1, Cause("unequal channels", text, (_EQUALIZE,))
    if own.weights:
        kept = weight_sqnr_db(own)
        fixes = (Fix("give each channel a scale", {"per_channel": True}), _COMPENSATE)
        yield kept, Cause("weights", f"its weights keep only {kept:.0f} dB", fixes)


def _with_fix(plan: Plan, node: str, fix: Fix) -> Recipe:
    recipe, rule = plan.recipe, Rule(nodes=(node,), settings=fix.settings)
    check_rules([rule], plan.assignment.structure, recipe)
    freed = tensors_sharing_qparams(plan.assignment, fix.frees_range)
    ranges = {tensor: limits for tensor, limits in recipe.ranges.items() if tensor not in freed}
    return recipe.replace(ranges=ranges).with_rule(rule)


def diagnose(evaluator: Evaluator, recipe: Recipe, name: str, job: Job) -> Diagnosis:
    """Name the main cause of a node's error, try the fixes for it, and pick the mildest one that helps enough."""
    graph = evaluator.baseline.graph
    if not isinstance(name, str):
        raise QbenchError(f"A diagnosis is of one node, by its name, not of {name!r:.60}.")
    if name not in graph.by_name:
        raise QbenchError(no_such_node(name, graph))
    candidate = evaluator.candidate(recipe, job)
    assert candidate.plan
    node = graph.by_name[candidate.plan.configs[name].fused_into or name]
    config = candidate.plan.configs[node.name]
    if config.precision == "float":
        return Diagnosis(name, "none", f"it is in float ({config.reason}), so it adds no error")

    causes = sorted(_causes(node, evaluator, candidate, job), key=lambda item: item[0])
    named = [cause for kept, cause in causes if cause.kind != "none" and (kept < _FINE_DB or cause.kind != "weights")]
    cause = named[0] if named else Cause("none", "no one tensor stands out; its error is ordinary rounding")
    fixes = [*cause.fixes, *(fix for _, other in causes for fix in other.fixes), _WEIGHT_ONLY, _FLOAT]

    def measure(tried: Recipe) -> tuple[float, Comparison]:
        comparison = evaluator.compare(evaluator.candidate(tried, job), evaluator.baseline.splits.search[:_FEEDS], job)
        return _worst_limit(comparison).severity, comparison

    severity, before = measure(recipe)
    results, seen = [], {candidate.key}
    for fix in fixes:
        try:
            fixed = _with_fix(candidate.plan, node.name, fix)
            key = evaluator.candidate(fixed, job).key
        except QbenchError:  # the node, the target or an option such as an int32 output rules it out
            continue
        if key not in seen:
            seen.add(key)
            new_severity, after = measure(fixed)
            results.append((severity - new_severity, fix, fixed, after))
    best = max((gain for gain, *_ in results), default=0)
    for gain, fix, fixed, after in results:
        if best > 0 and gain >= _CLOSE_ENOUGH * best:
            return Diagnosis(name, cause.kind, cause.text, fix.label, fixed, before, after)
    return Diagnosis(name, cause.kind, f"{cause.text}; no edit to this node alone helped")
