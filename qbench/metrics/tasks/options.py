"""What a user can say about how a model is to be scored."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

from qbench.metrics.task import BoxLayout, Kind, Outputs
from qbench.support.errors import QbenchError, suggestion

Function = Callable[[Any, Any], Any]

# The first metric of a task is its default.
TASK_OF_METRIC: dict[str, Kind] = {
    "top1": "classification",
    "top5": "classification",
    "cosine": "embedding",
    "perplexity": "language_model",
    "miou": "segmentation",
    "boxes": "detection",
    "rmse": "regression",
    "mae": "regression",
}


@dataclass(frozen=True)
class Scoring:
    """How to score a model, for the `metric` argument. What is left out is inferred where that is safe.

        qbench.Scoring("miou", output="masks", class_axis=-1)
        qbench.Scoring(area_under_curve, whole_set=True)

    Args:
        metric: A metric's or a task's name, "none", or a function of (outputs by name, labels).
        task: What the model does. A metric's name implies it.
        output: The output to score, where there are several.
        class_axis: The axis of that output along which the classes lie.
        name: What to call a function's figure.
        higher_is_better: For a function.
        whole_set: Call the function once, on all the samples joined, instead of on each feed.
        keep: For `whole_set`, a function from one feed's outputs to what the metric needs of them.
        box_layout: How a detector lays out its results; docs/figures.md lists the layouts.
        min_score: The score from which a box counts as found.
        min_iou: The overlap from which two boxes match.
    """

    metric: str | Function | None = None
    _: KW_ONLY
    task: Kind | None = None
    output: str | None = None
    class_axis: int | None = None
    name: str | None = None
    higher_is_better: bool = True
    whole_set: bool = False
    keep: Callable[[Outputs], Any] | None = None
    box_layout: BoxLayout | None = None
    min_score: float = 0.25
    min_iou: float = 0.5

    def __post_init__(self) -> None:
        _check_name("task", self.task, get_args(Kind))
        _check_name("box layout", self.box_layout, get_args(BoxLayout))
        if not callable(self.metric):
            self._check_metric_name()
            if self.whole_set or self.name or not self.higher_is_better:
                raise QbenchError("whole_set, name and higher_is_better apply only to a function as metric.")
        if self.keep and not self.whole_set:
            raise QbenchError("keep applies only with whole_set=True.")
        if not (0 <= self.min_score <= 1 and 0 < self.min_iou <= 1):
            raise QbenchError("min_score and min_iou must be between 0 and 1.")
        if self.task and self.task != self.kind:
            raise QbenchError(f"The metric {self.metric!r} is for {self.kind}, not {self.task}. Give just one.")

    def _check_metric_name(self) -> None:
        known = [*TASK_OF_METRIC, "none"]
        if self.metric_name not in (None, *known):
            hint = suggestion(str(self.metric), [*known, *get_args(Kind)])
            raise QbenchError(
                f"There is no metric {self.metric!r}.{hint} Use {', '.join(known)}, a task's name, or a function."
            )

    @property
    def metric_name(self) -> str | None:
        """The built-in metric's name in its standard spelling, or None for a function or a task's name."""
        if self.metric is None or callable(self.metric) or self.metric in get_args(Kind):
            return None
        return str(self.metric).lower().replace("-", "").replace("_", "")

    @property
    def needs_labels(self) -> bool:
        """Whether the metric needs labels. The others can be measured against the float model or the input."""
        return TASK_OF_METRIC.get(self.metric_name or "") == "classification"

    @property
    def kind(self) -> Kind | None:
        """The kind of task that these options name or imply, if any."""
        named: Kind | None = next((kind for kind in get_args(Kind) if kind == self.metric), None)
        return named or TASK_OF_METRIC.get(self.metric_name or "", "detection" if self.box_layout else self.task)


MetricChoice = str | Function | Scoring | None


def as_scoring(choice: MetricChoice) -> Scoring:
    return choice if isinstance(choice, Scoring) else Scoring(choice)


def _check_name(what: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        raise QbenchError(f"There is no {what} {name!r}.{suggestion(str(name), known)} Use {', '.join(known)}.")
