"""Reducing a sample's outputs to the few numbers that a comparison needs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from qbench.data.store import SampleStore
from qbench.evaluation.reference import Reference
from qbench.graph.graph import Graph
from qbench.metrics.outputs.arrays import as_arrays
from qbench.metrics.outputs.decisions import ClassCounts
from qbench.metrics.outputs.kinds import Output
from qbench.metrics.task import Outputs, Task, without_padding
from qbench.metrics.tasks.base import Metric
from qbench.metrics.tasks.choice import choose_metric
from qbench.metrics.tasks.custom import WholeSetMetric
from qbench.metrics.tasks.inference import infer_task
from qbench.metrics.tasks.options import MetricChoice, as_scoring
from qbench.parallel.payloads import Resident
from qbench.support.cache import Array

_SHAPES_PROBED = 3
_MAX_UNMERGED = 64


class Score(NamedTuple):
    """The raw figures of one feed. Except in `power`, `columns` and `classes`, arrays have a row for each example."""

    power: Array  # signal and noise, for each of the scorer's `parts`
    divergences: Mapping[str, Array]  # by output: summed KL, equal choices of a class, and the number of choices
    predicted: Array | None  # the float and the quantized model's class, where there is one per example
    float_metric: Array | None
    metric: Array | None
    examples: int = 1
    skipped_labels: int = 0
    reshaped: tuple[str, ...] = ()  # the outputs whose shape is not the float model's
    columns: Mapping[str, Array] = {}  # by output, as from `Columns.sums`
    classes: Mapping[tuple[str, str], ClassCounts] = {}  # by output, and "class" or "tag"

    @property
    def divergence(self) -> Array | None:
        """The rows of the task's own output or, without one, of the first output that chooses classes."""
        return next(iter(self.divergences.values()), None)


class Scores:
    """A model's scores on a run of feeds. Those by column and by class are only kept as totals, to save memory."""

    def __init__(self, scores: Iterable[Score] = ()) -> None:
        self.feeds: list[Score] = []
        self.columns: dict[str, Array] = {}
        self._classes: dict[tuple[str, str], list[ClassCounts]] = defaultdict(list)
        for score in scores:
            self.add(score)

    def __len__(self) -> int:
        return len(self.feeds)

    @property
    def weight(self) -> int:
        """The memory that this takes, in units of about one feed's."""
        return 1 + len(self.feeds) + sum(sums.nbytes for sums in self.columns.values()) // 1024

    def add(self, score: Score) -> None:
        self.feeds.append(score._replace(columns={}, classes={}))
        for name, sums in score.columns.items():
            self.columns[name] = self.columns.get(name, 0) + sums
        for key, counts in score.classes.items():
            self._classes[key].append(counts)
        if not len(self.feeds) % _MAX_UNMERGED:
            self.classes()

    def classes(self) -> dict[tuple[str, str], ClassCounts]:
        """Return the changed decisions by class for each output, merged over the feeds so far."""
        for parts in self._classes.values():
            parts[:] = parts if len(parts) == 1 else [ClassCounts.merged(parts)]
        return {key: parts[0] for key, parts in self._classes.items()}


def power(reference: Array, values: Array) -> tuple[float, float]:
    """Return the sum of squares of a float tensor, and that of its error."""
    reference, values = (np.asarray(a, np.result_type(a.dtype, np.float32)).reshape(-1) for a in (reference, values))
    if reference.size != values.size:  # as after NonMaxSuppression: what one side lacks is all error
        size = max(reference.size, values.size)
        reference, values = (np.pad(a, (0, size - a.size)) for a in (reference, values))
    with np.errstate(all="ignore"):
        error = values - reference
        signal, noise = float(reference @ reference), float(error @ error)
        if math.isfinite(signal + noise):
            return signal, noise
        # Masks, and whatever else is not finite in the float model, carry no signal.
        kept = np.abs(reference) < 1e30
        reference, error = reference[kept].astype(float), error[kept].astype(float)
        noise = float(error @ error)
        return float(reference @ reference), noise if math.isfinite(noise) else math.inf


def decibels(signal: Any, noise: Any) -> Any:
    """Return the ratio of signal to noise power in decibels, which is infinite where there is no noise."""
    with np.errstate(all="ignore"):
        return np.where(noise > 0, 10 * np.log10(np.divide(signal, noise)), np.inf)[()]


class Scorer(Resident):
    """Scores a quantized model's outputs against the float model's outputs and the labels. Thread-safe."""

    def __init__(self, reference: Reference, task: Task, metric: Metric | None, outputs: Mapping[str, Output]) -> None:
        """Make a scorer for `outputs`, which holds every output of the model, the task's own first."""
        self._reference, self.reference = reference, reference.of
        self.task, self.metric, self.outputs = task, metric, outputs
        self.float_outputs = tuple(name for name, output in outputs.items() if output.columns)
        self._slices = [part for output in outputs.values() for part in output.slices]
        # What gets an SQNR, with the output that it belongs to.
        self.parts = {name: name for name in self.float_outputs} | {str(part): part.output for part in self._slices}
        self._float_metrics: dict[tuple[str, str], Array] = {}

    @classmethod
    def fitted(cls, reference: Reference, graph: Graph, samples: SampleStore, choice: MetricChoice) -> "Scorer":
        """Return a scorer with the task and the metric that suit the model and its samples."""
        scoring, first = as_scoring(choice), samples[0]
        probes = [reference.of(samples, index) for index in list(samples.distinct_layouts())[:_SHAPES_PROBED]]
        task, predictions = infer_task(scoring, graph, samples, probes, reference.run)
        metric = choose_metric(scoring, task, first, probes[0])
        main = task.predictions.output if task.predictions else task.decisions
        names = sorted(probes[0], key=lambda name: name != main)
        outputs = {name: Output.fitted(name, graph, probes, first.feed, predictions.get(name)) for name in names}
        scorer = cls(reference, task, metric, outputs)
        scorer._try_metric(samples)
        return scorer

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self._reference, self.task, self.metric, self.outputs)

    def _try_metric(self, samples: SampleStore) -> None:
        """Compute the metric on the float model, so that one that does not fit fails when the model is opened."""
        if not self.metric:
            return
        indices = range(len(samples) if isinstance(self.metric, WholeSetMetric) else 1)
        rows = [self._float_metric(samples, index, self.reference(samples, index)) for index in indices]
        if isinstance(self.metric, WholeSetMetric):
            self.metric.evaluate(np.concatenate(rows))

    @property
    def metric_outputs(self) -> tuple[str, ...]:
        """The outputs that the metric reads. A function that takes none by name is taken to read all."""
        if not self.metric:
            return ()
        return tuple(name for name in self.outputs if name in self.metric.reads or not self.metric.reads)

    def score(self, samples: SampleStore, index: int, results: Mapping[str, Any], by_column: bool = True) -> Score:
        """Score a model's outputs for one sample. Without `by_column`, the per-column figures are skipped for speed."""
        sample, reference, outputs = samples[index], self.reference(samples, index), as_arrays(results)
        feed, powers, columns, classes, divergences, predicted = sample.feed, [], {}, {}, {}, []
        for name, output in self.outputs.items():
            before, after = reference[name], outputs[name]
            if choices := output.choices(feed, reference, outputs):
                divergences[name] = choices.rows
                predicted.append(choices.predicted)
                if choices.classes:
                    classes[name, "class"] = choices.classes
            if not output.columns:
                continue
            powers.append((choices and choices.power) or power(*without_padding(feed, before, after)))
            if by_column and (tables := output.columns.tables(feed, before, after)):
                columns[name] = output.columns.sums(*tables, samples.batch_sizes[index])
                if tags := output.tags(*tables, samples.batch_sizes[index]):
                    classes[name, "tag"] = tags
        for part in self._slices:
            pair = part.of(reference), part.of(outputs)
            powers.append(power(*(pair if part.axis < 2 else without_padding(feed, *pair))))
        metric = self.metric
        return Score(
            np.array(powers).reshape(-1, 2),
            divergences,
            next(iter(predicted), None),
            self._float_metric(samples, index, reference) if metric else None,
            metric.measure(outputs, sample, reference) if metric else None,
            samples.batch_sizes[index],
            metric.count_skipped(sample.label) if metric and sample.label is not None else 0,
            tuple(name for name in self.outputs if reference[name].shape != outputs[name].shape),
            columns,
            classes,
        )

    def _float_metric(self, samples: SampleStore, index: int, reference: Outputs) -> Array:
        assert self.metric
        key = samples.key_of(index)
        if key not in self._float_metrics:
            self._float_metrics[key] = self.metric.measure(reference, samples[index], reference)
        return self._float_metrics[key]
