"""The user's own function as a metric, on each feed or on the whole set."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qbench.data.store import Sample, batch_size
from qbench.metrics.intervals import Interval, jackknife
from qbench.metrics.task import Outputs
from qbench.metrics.tasks.base import Metric, Paired, no_default_limit
from qbench.metrics.tasks.options import Function, Scoring
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

_GROUPS = 20  # the interval costs two calls of the function for each
_MAX_KEPT_BYTES = 2**20  # for each example


class _RecordingOutputs(dict[str, Any]):
    """A dict of outputs that records which ones a function reads, since a limit on it covers only those."""

    def __init__(self, outputs: Outputs, taken: set[str]) -> None:
        super().__init__(outputs)
        self._taken = taken

    def __getitem__(self, name: str) -> Any:
        self._taken.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._taken.update({name} & self.keys())
        return super().get(name, default)


def _numbers(name: str, usage: str, function: Function, outputs: Any, labels: Any) -> Array:
    try:
        result = function(outputs, labels)
        if result is None:
            raise TypeError("it returned None")
        return np.asarray(result, float).reshape(-1)
    except Exception as error:
        raise QbenchError(f"The metric {name} failed: {type(error).__name__}: {error}. {usage}") from error


def _per_feed(name: str, function: Function, higher_is_better: bool) -> Metric:
    usage = "It is called as metric(outputs by name, labels), and gives one number, or one per example."

    def measure(outputs: Outputs, sample: Sample, _: Outputs) -> Array:
        values = _numbers(name, usage, function, dict(outputs), sample.label)
        examples = batch_size(sample.feed)
        if len(values) not in (1, examples):
            raise QbenchError(f"The metric {name} gave {len(values)} numbers for a batch of {examples}. {usage}")
        weight = examples / len(values)
        return np.column_stack([values * weight, np.full(len(values), weight)])

    return Metric(name, measure, higher_is_better=higher_is_better)


def _joined(parts: Sequence[Any]) -> Any:
    """Concatenate feeds' values along the first axis, or list their examples if their shapes differ."""
    if parts[0] is None:
        return None
    if isinstance(parts[0], Mapping):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    arrays = [np.atleast_1d(part) for part in parts]
    if len({array.shape[1:] for array in arrays}) == 1:
        return np.concatenate(arrays)
    return [example for array in arrays for example in array]


@dataclass(frozen=True)
class WholeSetMetric(Metric):
    """A user's function of all samples at once. Each row holds one feed's kept outputs and its labels."""

    function: Function = field(kw_only=True)

    def evaluate(self, rows: Array) -> float:
        """Call the user's function on the joined rows, and return its one number."""
        usage = "It is called as metric(all outputs by name, all labels), and gives one number."
        values = _numbers(self.name, usage, self.function, _joined(list(rows[:, 0])), _joined(list(rows[:, 1])))
        if len(values) != 1:
            raise QbenchError(f"The metric {self.name} gave {len(values)} numbers. {usage}")
        return float(values[0])

    def _or_nan(self, rows: Array) -> float:
        """Evaluate the function, or return NaN where it is undefined on a part of the set, as AUC is on one class."""
        try:
            return self.evaluate(rows)
        except QbenchError:
            return math.nan

    def compare(self, before: Array, after: Array) -> Paired:
        """Return both models' scores, and the change with an interval from a jackknife over groups of feeds.

        A bootstrap would repeat samples, which misleads a retrieval metric.
        """
        first = self._or_nan(before)
        second = math.nan if math.isnan(first) else self.evaluate(after)
        count = min(_GROUPS, len(before))
        # Shuffled, since data that alternate between classes would otherwise give groups of one class.
        groups = np.random.RandomState(0).permutation(len(before)) % count
        parts = [groups != group for group in range(count) if count > 1]
        changes = np.array([self._or_nan(after[part]) - self._or_nan(before[part]) for part in parts])
        half = math.inf
        if parts and np.isfinite(changes).all():
            pseudo_values = count * (second - first) - (count - 1) * changes
            interval = jackknife(pseudo_values[:, None], lambda sums: sums[..., 0] / (count - 1))
            half = interval.high - interval.value
        change = second - first
        return Paired(first, second, Interval(change, change - half, change + half))


def _keeper(name: str, keep: Callable[[Outputs], Any]) -> Callable[[Outputs, Sample, Outputs], Array]:
    """Return a `measure` function that stores what `keep` takes from each feed's outputs, with its labels."""

    def measure(outputs: Outputs, sample: Sample, _: Outputs) -> Array:
        try:
            kept = keep(dict(outputs))
            # Copies, since a slice would hold on to the whole output.
            kept = {key: np.array(v) for key, v in kept.items()} if isinstance(kept, Mapping) else np.array(kept)
        except Exception as error:
            raise QbenchError(f"keep failed: {type(error).__name__}: {error}. It is given outputs by name.") from error
        size = sum(array.nbytes for array in (kept.values() if isinstance(kept, dict) else [kept]))
        if size > _MAX_KEPT_BYTES * batch_size(sample.feed):
            raise QbenchError(
                f"The metric {name} would hold {size / 1e6:.1f} MB of outputs for every feed. "
                "Give Scoring a `keep` function that reduces them to what the metric needs."
            )
        row = np.empty((1, 2), object)
        row[0, 0], row[0, 1] = kept, sample.label
        return row

    return measure


def custom(function: Function, scoring: Scoring, is_labelled: bool) -> Metric:
    """Wrap a user's function as a metric, called on each feed or on the whole set as `scoring` says."""
    name = scoring.name or getattr(function, "__name__", "metric").replace("<lambda>", "metric")
    taken: set[str] = set()

    def recording(call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda outputs, *labels: call(_RecordingOutputs(outputs, taken), *labels)

    if not scoring.whole_set:
        metric = _per_feed(name, recording(function), scoring.higher_is_better)
    else:
        measure = _keeper(name, recording(scoring.keep) if scoring.keep else dict)
        function = function if scoring.keep else recording(function)
        metric = WholeSetMetric(name, measure, higher_is_better=scoring.higher_is_better, function=function)
    return replace(metric, reads=taken, allowance=None if is_labelled else no_default_limit)
