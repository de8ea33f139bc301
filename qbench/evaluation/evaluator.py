"""Building candidates from recipes and measuring them, remembering all that can be used again."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path

from qbench.backends.draws import random_nodes
from qbench.backends.partitions.partitioner import MIN_PARTITION_COST
from qbench.backends.protocol import Kernel, Model
from qbench.data.store import SampleStore
from qbench.evaluation import runs
from qbench.evaluation.accuracy import accuracy
from qbench.evaluation.baseline import Baseline
from qbench.evaluation.candidate import Candidate, from_built
from qbench.evaluation.comparison import Comparison
from qbench.evaluation.formatting import float_weights_text
from qbench.evaluation.preview import Preview
from qbench.evaluation.scoring import Score, Scores
from qbench.evaluation.stopwatch import Stopwatch
from qbench.evaluation.tensor_errors import TensorError, TensorErrors
from qbench.recipe.recipe import Recipe
from qbench.rewrite.build import Built, build
from qbench.support.cache import Cache
from qbench.support.errors import warn
from qbench.support.progress import Job
from qbench.support.replay import Recordings

DEFAULT_MEMORY_MB = 2048
_LARGE_MODEL_BYTES = 2**30
_PARTIAL_SECONDS = 0.1


class Evaluator:
    """Measures candidates against one baseline.

    A session calls it from its one worker. Only `kernels`, `errors`, `run_whole` and node times run beside that.
    """

    def __init__(
        self, baseline: Baseline, memory_mb: float = DEFAULT_MEMORY_MB, min_partition_cost: float = MIN_PARTITION_COST
    ) -> None:
        self.baseline, self.preview = baseline, Preview(baseline, memory_mb, min_partition_cost)
        self._recordings = Recordings()
        self._candidates = Cache[Candidate](32)
        self._scores = Cache[Scores](1 << 19, lambda scores: scores.weight)
        self._kernels = Cache[Mapping[str, Kernel]](32)
        self._errors = Cache[Mapping[str, TensorError]](4)
        self._has_warned = False
        self._is_random = bool(random_nodes(self.baseline.graph))

    @cached_property
    def stopwatch(self) -> Stopwatch:
        return Stopwatch(self.baseline.source, self.baseline.splits.search, self.baseline.backend, self._make_room)

    def build(self, recipe: Recipe, job: Job) -> Built:
        return build(self.baseline.planner.plan(recipe, job), self._recordings)

    def candidate(self, recipe: Recipe, job: Job) -> Candidate:
        """Return the quantized model for a recipe, building it unless it is cached."""

        def make() -> Candidate:
            self._make_room()
            candidate = from_built(self.build(recipe, job))
            self._make_room()
            return candidate

        return self._candidates.fetch(recipe, make)

    def _make_room(self) -> None:
        """Free the float sessions of a large model, since each holds its own copy of the weights."""
        if self.baseline.source.size_bytes > _LARGE_MODEL_BYTES:
            if self.baseline.reference:
                self.baseline.reference.runner.release()
                self.stopwatch.release()
            vars(self).pop("_tensor_errors", None)
            for constant in self.baseline.graph.constants.values():
                constant.page_out()

    def _scored(
        self, model: runs.Partitioned | runs.Whole, samples: SampleStore, stage: str, job: Job
    ) -> Iterator[Score]:
        if samples:
            found = self.baseline.workers.over(partial(runs.scores, model, self.baseline.scorer), samples, job)
            yield from job.track(stage, found, len(samples))

    def compare(
        self,
        candidate: Candidate,
        samples: SampleStore | None,
        job: Job,
        on_partial: Callable[[Comparison], None] | None = None,
        feeds: int | None = None,
    ) -> Comparison:
        """Score a candidate in partitions, on all samples or the first `feeds`, reusing earlier scores."""
        if samples is None:
            return self._comparison(candidate, Scores(), None)
        if candidate.plan is None:
            return self.compare_whole(candidate, candidate.graph, samples, job)
        if not self.preview.has_been_checked:
            self.preview.check(candidate, job)
        key = candidate.key, samples.key, self.preview.mode
        scores = self._scores.get(key) or Scores()
        missing = samples[len(scores) : feeds]
        model = self.preview.in_partitions(candidate, job, bool(on_partial))
        if not missing:
            model.keep()
        shown = -math.inf
        try:
            for score in self._scored(model, missing, "Comparing", job):
                scores.add(score)
                if on_partial and time.monotonic() > shown + _PARTIAL_SECONDS and len(scores) < len(samples):
                    on_partial(self._comparison(candidate, scores, samples))
                    shown = time.monotonic()
        finally:
            self._scores.put(key, scores)
        return self._comparison(candidate, scores, samples)

    def compare_whole(self, candidate: Candidate, model: Model, samples: SampleStore, job: Job) -> Comparison:
        """Score a file or a graph in one session, without partitions, as it will run once deployed."""

        def score_all() -> Scores:
            scored = model
            if self._is_random and isinstance(model, Path):  # a file's draws cannot be chosen, so it is only tried
                self.baseline.backend.load(model).run(candidate.io.quantize(samples[0].feed))
                scored = candidate.graph
            reachable = self.baseline.workers.reachable(scored) if isinstance(scored, Path) else scored
            whole = runs.Whole(reachable, candidate.io, self.baseline.sample_backend)
            return Scores(self._scored(whole, samples, "Scoring the file", job))

        is_read_only = candidate.plan is None
        scores = self._scores.fetch((candidate.key, samples.key), score_all) if is_read_only else score_all()
        return self._comparison(candidate, scores, samples)

    def _comparison(self, candidate: Candidate, scores: Scores, samples: SampleStore | None) -> Comparison:
        baseline = self.baseline
        notes = [float_weights_text(candidate.float_weights), *candidate.notes]
        if samples is not None:
            splits = baseline.splits
            if samples is splits.search is not splits.confirm:
                others = splits.confirm.examples
                notes.append(f"These samples guide edits and searches. Export confirms on {others:,} others.")
            if self._is_random:
                notes.append("Random operators get the same draws in both models while scoring. The file stays random.")
            if samples.preprocessing:
                notes.append(f"Data: {samples.preprocessing.describe()}")
            notes += [*splits.calibration.notes, *samples.notes, *splits.notes, *baseline.scaling.notes]
        is_final = samples is not None and len(scores) == len(samples)
        figures = accuracy(scores, baseline.scorer, candidate.ignored, is_final) if scores else {}
        comparison = Comparison(
            size_bytes=candidate.size_bytes,
            float_size_bytes=baseline.source.size_bytes,
            samples=sum(samples.batch_sizes[: len(scores)]) if samples else 0,
            total=samples.examples if samples else 0,
            budget=candidate.budget,
            contrib_ops=candidate.contrib_ops,
            float_weights=candidate.float_weights,
            notes=tuple(dict.fromkeys([*figures.pop("notes", ()), *notes])),
            is_scaling_guessed=baseline.scaling.is_guessed,
            held_out=samples is None or baseline.splits.held_out,
            **figures,
        )
        if comparison.warning and not self._has_warned:
            self._has_warned = True
            warn(comparison.warning, stacklevel=2)
        return comparison

    def kernels(self, candidate: Candidate) -> Mapping[str, Kernel]:
        """Return the kernel that the backend runs each of a candidate's nodes with."""
        return self._kernels.fetch(candidate.key, lambda: self.baseline.backend.kernels(candidate.graph))

    @cached_property
    def _tensor_errors(self) -> TensorErrors:
        return TensorErrors(self.baseline.statistics, self.baseline.splits.search, self.baseline.backend)

    def errors(self, candidate: Candidate, job: Job) -> Mapping[str, TensorError]:
        """Return the error of each of a candidate's tensors on a few samples, or nothing if there is no data."""
        if not self.baseline.has_data:
            return {}
        self._make_room()
        return self._errors.fetch(candidate.key, lambda: self._tensor_errors.measure(candidate, job))
