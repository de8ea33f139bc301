"""A quantized model against its float model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from qbench.analysis.intervals import Interval, jackknife, paired_shares, share, skewed_mean
from qbench.analysis.metrics import MetricTraits, mean
from qbench.analysis.scoring import Score, Scorer, decibels
from qbench.analysis.task import Kind
from qbench.analysis.verdict import UNMEASURED, Verdict, judge, limits_of
from qbench.analysis.wording import describe
from qbench.quantization.recipe import Budget
from qbench.runtime.latency import Latency


@dataclass(frozen=True, repr=False)
class Comparison:
    """Figures that do not apply to a model or its data are None. docs/figures.md defines each.

    A pickle holds the figures and no model, so it has a latency only if that was measured before.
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
    budget: Budget | None = None
    held_out: bool = True  # whether the samples are others than those that calibrated
    contrib_ops: tuple[str, ...] = ()  # the com.microsoft operators in the file
    notes: tuple[str, ...] = field(default=(), compare=False)
    scores: Sequence[Score] = field(default=(), compare=False)  # one for each feed
    timer: Callable[[], Latency] | None = field(default=None, compare=False)
    known_latency: Latency | None = field(default=None, compare=False)  # for one that has no timer
    task_notes: InitVar[tuple[str, ...]] = ()  # put before the other notes

    def __post_init__(self, task_notes: tuple[str, ...]) -> None:
        object.__setattr__(self, "notes", tuple(dict.fromkeys([*task_notes, *self.notes])))

    @property
    def sqnr_db(self) -> float | None:
        return self.sqnr_interval and self.sqnr_interval.value

    @property
    def kl(self) -> float | None:
        return self.kl_interval and self.kl_interval.value

    @property
    def agreement(self) -> float | None:
        return self.agreement_interval and self.agreement_interval.value

    @property
    def metric_name(self) -> str | None:
        return self.measure.name if self.measure else None

    @property
    def drop(self) -> Interval | None:
        """How much worse the metric got."""
        if not (self.change and self.measure and self.measure.higher_is_better):
            return self.change
        return Interval(*(x + 0.0 for x in self.change.negated()))  # or no change would print as -0

    @property
    def is_final(self) -> bool:
        return self.samples == self.total

    @cached_property
    def latency(self) -> Latency | None:
        """Measured when first asked for, which takes about a second."""
        return self.timer() if self.timer else self.known_latency

    @cached_property
    def verdict(self) -> Verdict:
        """Against the recipe's budget or, without one, the default budget."""
        verdict = judge(limits_of(self, self.budget), self.samples, self.held_out)
        is_unproven = not self.samples and self.budget and self.budget.limits_accuracy
        return UNMEASURED if is_unproven and not verdict.missed else verdict

    def to_dict(self) -> dict[str, Any]:
        """The figures as strict JSON, in which a number that is not finite is null."""
        latency = self.latency
        names = ["samples", "task", "sqnr_db", "kl", "agreement", "metric_name", "metric", "float_metric"]
        names += ["size_bytes", "float_size_bytes", "contrib_ops", "notes"]
        intervals = {
            "sqnr_db": self.sqnr_interval,
            "kl": self.kl_interval,
            "agreement": self.agreement_interval,
        }
        figures = {name: getattr(self, name) for name in names} | {
            "change": self.change and self.change.value,
            "intervals": {name: i and i[1:] for name, i in (intervals | {"change": self.change}).items()},
            "outputs": {name: interval.value for name, interval in self.outputs.items()},
            "latency": latency and vars(latency),
            "verdict": {"status": self.verdict.status, "text": self.verdict.text},
        }
        return dict(strict_json(figures))

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {part.name: getattr(self, part.name) for part in fields(Comparison) if part.name != "timer"}
        kept["known_latency"] = vars(self).get("latency", self.known_latency)
        return partial(Comparison, **kept), ()

    def __repr__(self) -> str:
        return describe(self)


def strict_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _stack(parts: Sequence[Any]) -> Any:
    return None if parts[0] is None else np.concatenate(parts)


def accuracy(scores: Sequence[Score], scorer: Scorer) -> dict[str, Any]:
    """The fields of a comparison that come from its samples."""
    names = [*scorer.float_outputs, *map(str, scorer.task.slices)]
    powers = np.stack([score.power for score in scores])
    outputs = {name: jackknife(powers[:, i], lambda s: decibels(s[..., 0], s[..., 1])) for i, name in enumerate(names)}
    predictions = scorer.task.predictions
    found: dict[str, Any] = {
        "scores": tuple(scores),
        "task": scorer.task.kind,
        "task_notes": scorer.notes,
        "outputs": outputs,
        "sqnr_interval": min((outputs[name] for name in scorer.float_outputs), default=None),
        "judged_by_kl": (predictions.output,) if predictions and predictions.is_certain else (),
    }

    if (rows := _stack([score.divergence for score in scores])) is not None and rows[:, 2].any():
        is_single = bool((rows[:, 2] == 1).all())
        agreement = share(rows[:, 1].sum(), len(rows)) if is_single else jackknife(rows[:, 1:], mean)
        if agreement.low == agreement.high:
            agreement = share(agreement.value * len(rows), len(rows))
        found["agreement_interval"] = agreement.clipped(0, 1)
        if predictions:
            found["kl_interval"] = skewed_mean(rows[:, ::2]).clipped(0, np.inf)

    if metric := scorer.metric:
        before, after = _stack([s.float_metric for s in scores]), _stack([s.metric for s in scores])
        float_metric, value, change = metric.compare(before, after)
        is_exact = bool(names) and not powers[..., 1].any()
        if change.low == change.high == 0 and (metric.is_share or not is_exact):
            # No example's score moved, but some may yet, as when no prediction has flipped.
            unmoved = np.zeros(len(before))
            scale = 1 if metric.is_share else max(abs(float_metric), 1)
            change = Interval(*(scale * x for x in paired_shares(unmoved, unmoved)))
        found |= {"measure": metric.traits, "float_metric": float_metric, "metric": value, "change": change}
    return found
