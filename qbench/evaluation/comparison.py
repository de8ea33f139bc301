"""The result of comparing a quantized model with its float model, and its text."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any, NamedTuple

from qbench.backends.latency import Latency
from qbench.evaluation.candidate import FloatWeights
from qbench.evaluation.formatting import decibel_text, ratio_text, share_text, size_text, three_digits
from qbench.evaluation.limits import Limit, within_budget
from qbench.evaluation.scoring import Score
from qbench.evaluation.verdict import UNMEASURED, Verdict, judge
from qbench.metrics.intervals import Interval
from qbench.metrics.task import Kind
from qbench.metrics.tasks import MetricTraits
from qbench.recipe.recipe import Budget


@dataclass(frozen=True, repr=False)
class Comparison:
    """The figures of a quantized model against its float model, with their verdict.

    A figure that does not apply to the model or its data is None. A pickle holds the figures and no model, so it
    has a latency only if that was measured before.

    Attributes:
        size_bytes: The size of the quantized file, with its external data.
        float_size_bytes: The size of the float model's.
        samples: How many examples were scored.
        metric: The quantized model's score on the task's metric.
        float_metric: The float model's score on it.
        change: The quantized model's score less the float model's, as a value with its 95% interval.
        outputs: The SQNR of each float output and slice, as a value with its 95% interval.
        contrib_ops: The com.microsoft operators in the file.
        float_weights: The `share` of the weight bytes left in float, and the `largest` such weight with its `reader`.
        notes: What else to know about these figures, in sentences.
    """

    size_bytes: int
    float_size_bytes: int
    samples: int = 0  # examples scored so far
    total: int = 0
    sqnr_interval: Interval | None = None
    kl_interval: Interval | None = None
    agreement_interval: Interval | None = None
    metric: float | None = None
    float_metric: float | None = None
    change: Interval | None = None  # of the metric, paired
    measure: MetricTraits | None = field(default=None, compare=False)
    task: Kind | None = None
    outputs: Mapping[str, Interval] = field(default_factory=dict)  # SQNR of each float output and slice
    judged_by_kl: tuple[str, ...] = ()  # the outputs that are known to be predictions
    guessed_scores: tuple[str, ...] = ()  # the outputs that have a KL, but may not hold class scores
    measured: tuple[Limit, ...] = ()  # every figure that a limit may apply to, with its default bound
    ignored: tuple[str, ...] = ()  # the outputs that are left out of the verdict
    budget: Budget | None = None
    warning: str = ""  # what is suspect in the float model's own score, such as that it is near chance
    is_metric_informative: bool = True  # whether the float model does well enough for a change in its score to count
    is_metric_enough: bool = True  # whether it shows what happens to the outputs that it reads
    held_out: bool = True  # whether the samples are others than those that calibrated
    is_scaling_guessed: bool = False  # of images
    contrib_ops: tuple[str, ...] = ()  # the com.microsoft operators in the file
    float_weights: FloatWeights = FloatWeights()  # noqa: RUF009  (it is immutable)
    notes: tuple[str, ...] = field(default=(), compare=False)
    scores: Sequence[Score] = field(default=(), compare=False)  # one for each feed
    timer: Callable[[], Latency | None] | None = field(default=None, compare=False)
    known_latency: Latency | None = field(default=None, compare=False)  # for one that has no timer

    @property
    def sqnr_db(self) -> float | None:
        """The signal-to-quantization-noise ratio of the worst float output, in decibels."""
        return self.sqnr_interval and self.sqnr_interval.value

    @property
    def kl(self) -> float | None:
        """The mean KL divergence of the quantized model's class scores from the float model's, in nats."""
        return self.kl_interval and self.kl_interval.value

    @property
    def agreement(self) -> float | None:
        """The share of predictions whose best class is the float model's, from 0 to 1."""
        return self.agreement_interval and self.agreement_interval.value

    @property
    def metric_name(self) -> str | None:
        """The name of the task's metric, such as "top-1"."""
        return self.measure.name if self.measure else None

    @property
    def drop(self) -> Interval | None:
        """How much worse the metric got, as a value with its 95% interval."""
        return self.change.negated() if self.change and self.measure and self.measure.higher_is_better else self.change

    @property
    def is_final(self) -> bool:
        """Whether all the samples have been scored. A live workbench also shows figures before that."""
        return self.samples == self.total

    @property
    def latency(self) -> Latency | None:
        """Both models' `float_ms` and `quantized_ms`, and the `speedup`. The first reading takes about a second."""
        if self.timer:  # which may hold the model, and a notebook keeps every result that it has shown
            vars(self).update(known_latency=self.timer(), timer=None)
        return self.known_latency

    @property
    def accuracy_limits(self) -> list[Limit]:
        """The budget's limits on accuracy, and the default ones for all that those do not measure."""
        trusts_metric = self.is_metric_informative and self.is_metric_enough
        return within_budget(self.measured, self.budget, self.guessed_scores, trusts_metric)

    def _caveat(self) -> str:
        """Return why figures that are within their limits would still prove nothing, or ""."""
        has_metric = any(limit.check == "metric" for limit in self.measured)
        if self.is_scaling_guessed:
            return "the images' scaling is a guess (give mean and std)"
        if self.warning and has_metric:
            return f"the float model's own {self.metric_name} is no better than chance"
        if self.budget and self.budget.max_drop is not None and not (has_metric and self.is_metric_informative):
            return f"the float model's {self.metric_name} on these samples is too low for max_drop to mean anything"
        return "" if self.held_out else "these samples also calibrated"

    @cached_property
    def verdict(self) -> Verdict:
        """The outcome against the budget: its `status`, a `text` that names the deciding figure, and all its
        `checks`.
        """
        budget, limits = self.budget, self.accuracy_limits
        if budget and budget.max_size_mb:
            size = Interval(*[self.size_bytes / 1e6] * 3)
            limits.insert(0, Limit("size", size, budget.max_size_mb, " MB", "size", is_given=True))
        verdict = judge(limits, self.samples, self._caveat() if self.samples else "")
        is_unproven = not self.samples and budget and budget.limits_accuracy
        return UNMEASURED if is_unproven and not verdict.missed else verdict

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as strict JSON, in which a number that is not finite is null."""
        latency = self.latency
        names = ["samples", "task", "sqnr_db", "kl", "agreement", "metric_name", "metric", "float_metric"]
        names += ["size_bytes", "float_size_bytes", "contrib_ops", "notes"]
        intervals = {
            "sqnr_db": self.sqnr_interval,
            "kl": self.kl_interval,
            "agreement": self.agreement_interval,
            "change": self.change,
        }
        checks = [
            {"check": check.check, "outputs": check.outputs, "label": check.label, "status": check.status}
            | {"value": check.figure.value, "interval": check.figure[1:], "limit": check.bound}
            for check in self.verdict.checks
        ]
        figures = {name: getattr(self, name) for name in names} | {
            "change": self.change and self.change.value,
            "intervals": {name: i and i[1:] for name, i in intervals.items()},
            "outputs": {name: interval.value for name, interval in self.outputs.items()},
            "latency": latency and vars(latency),
            "float_weights": self.float_weights._asdict(),
            "ignored_outputs": self.ignored,
            "verdict": {"status": self.verdict.status, "text": self.verdict.text, "checks": checks},
        }
        return dict(strict_json(figures))

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {part.name: getattr(self, part.name) for part in fields(Comparison) if part.name != "timer"}
        return partial(Comparison, **kept), ()

    def __repr__(self) -> str:
        return describe(self)


def strict_json(value: Any) -> Any:
    """Return a value as plain JSON types, with None for each number that is not finite."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


class Figure(NamedTuple):
    """One headline figure of a comparison as text, with a sentence that explains it."""

    label: str
    value: str
    detail: str
    meaning: str


def figures(comparison: Comparison, latency: Latency | None) -> list[Figure]:
    """Return the headline figures that apply: the metric, agreement, KL, SQNR, size and latency."""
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
    ratio = ratio_text(c.float_size_bytes / c.size_bytes, "smaller", "larger")
    result.append(Figure("size", sizes, ratio, "The float file, and the file that export writes."))
    if latency:
        times = f"{three_digits(latency.float_ms)} → {three_digits(latency.quantized_ms)} ms"
        meaning = "Median time of one run in ONNX Runtime on this machine, measured in turns with the float model."
        result.append(Figure("latency", times, ratio_text(latency.speedup, "faster", "slower"), meaning))
    return result


def verdict_text(comparison: Comparison) -> str:
    """Return a comparison's verdict as one line, which says whether the budget is the default one."""
    if comparison.verdict.status == "unmeasured":
        return "Accuracy is not measured" + " without data" * (not comparison.samples)
    return f"{'Budget' if comparison.budget else 'Default budget'} {comparison.verdict.text}"


def describe(comparison: Comparison) -> str:
    """Return a comparison as plain text: a table of its figures, its verdict and its notes."""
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
