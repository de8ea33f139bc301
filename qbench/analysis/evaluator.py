"""Measuring candidates for one model on its samples, remembering all that can be used again."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

from qbench.analysis import runs
from qbench.analysis.accuracy import accuracy
from qbench.analysis.candidate import Candidate, from_built
from qbench.analysis.comparison import Comparison
from qbench.analysis.costs import multiply_adds, node_costs, observed_shapes
from qbench.analysis.image_scaling import ScalingCheck, check_scaling
from qbench.analysis.metrics import MetricChoice
from qbench.analysis.reference import Reference
from qbench.analysis.scoring import Score, Scorer, Scores
from qbench.analysis.stopwatch import Stopwatch
from qbench.analysis.task import Outputs
from qbench.analysis.tensor_errors import TensorError, TensorErrors
from qbench.analysis.wording import float_weights_text
from qbench.calibration.statistics import Statistics
from qbench.cluster.dispatch import Cluster
from qbench.cluster.executors import Channel
from qbench.cluster.workers import Workers
from qbench.data.splits import Splits
from qbench.data.store import SampleStore
from qbench.model.load import Source
from qbench.quantization.planner import Planner
from qbench.quantization.recipe import Recipe
from qbench.rewrite.build import Built, build
from qbench.runtime.backend import Allocator, Backend, Kernel, Model
from qbench.runtime.chain import Chain
from qbench.runtime.cuts import MIN_PIECE_COST, Cutter, Cutting
from qbench.runtime.draws import random_nodes
from qbench.runtime.onnxruntime.session import versions
from qbench.support.cache import Cache
from qbench.support.errors import QbenchError, warn
from qbench.support.progress import Job
from qbench.support.replay import Memory

DEFAULT_MEMORY_MB = 2048
_LARGE_MODEL_BYTES = 2**30
_PARTIAL_SECONDS = 0.1
_CHECKED_FEEDS = 2


@contextmanager
def _first_run(source: Source, reference: Reference | None, splits: Splits | None) -> Iterator[None]:
    """Meanwhile, hash the file and run it on one sample. Both spend their time outside Python."""
    with ThreadPoolExecutor(2) as pool:
        run = pool.submit(reference.of, splits.search, 0) if reference and splits else None
        pool.submit(lambda: source.sha256)
        try:
            yield
        finally:
            if run:  # ONNX Runtime is best at naming what is wrong with a broken file
                run.result()


def _run_largest(reference: Reference, splits: Splits) -> None:
    """Where samples differ in size, run the largest. A model's limit would otherwise show only on reaching it."""
    parts = splits.calibration, splits.search, splits.confirm
    sizes = {
        (part, index): sum(array.size for array in samples[index].feed.values())
        for part, samples in enumerate(parts)
        for index in samples.distinct_layouts()
    }
    if len(set(sizes.values())) > 1:
        part, index = max(sizes, key=sizes.__getitem__)
        reference.of(parts[part], index)


class Evaluator:
    """A session calls it from its one worker. Only `kernels`, `errors`, `run_whole` and node times run beside that."""

    def __init__(
        self,
        source: Source,
        splits: Splits | None,
        backend: Backend,
        metric: MetricChoice = None,
        memory_mb: float = DEFAULT_MEMORY_MB,
        min_piece_cost: float = MIN_PIECE_COST,
        channel: Channel | None = None,
    ) -> None:
        if not isinstance(memory_mb, int | float) or not memory_mb >= 0:
            raise QbenchError(f"memory_mb must be a number of megabytes, not {memory_mb!r}.")
        self.source, self._splits, self.backend = source, splits, backend
        self._memory_bytes, self._min_piece_cost = memory_mb * 2**20, min_piece_cost
        self.workers = Workers() if channel is None else Cluster(channel, source, versions)
        self._lane_backend = backend.with_threads(self.workers.threads(len(splits.search)) if splits else 0)
        reference = self._reference = Reference(source, self._lane_backend) if splits else None
        with _first_run(source, reference, splits):
            self.graph = backend.complete_types(source.normalized)
            statistics = (
                Statistics(self.graph, splits.calibration, backend, self.workers, source.check_weights)
                if splits
                else None
            )
            if statistics and channel is None:
                statistics.warm_up()
        if reference and splits:
            _run_largest(reference, splits)
        self._metric_choice = metric
        self._scorer = Scorer.fitted(reference, source.graph, splits.search, metric) if reference and splits else None
        self.planner = Planner(self.graph, statistics)
        self.cutting = Cutting.BETWEEN_FUSIONS
        self._chain: Chain | None = None
        self._builds = Memory()
        self._candidates = Cache[Candidate](32)
        self._scores = Cache[Scores](1 << 19, lambda scores: scores.weight)
        self._kernels = Cache[Mapping[str, Kernel]](32)
        self._errors = Cache[Mapping[str, TensorError]](4)
        self._whole = Cache[list[Outputs]](1)
        self._checked: set[str] = set()
        self._has_warned = False
        self._is_random = bool(random_nodes(self.graph))

    @property
    def has_data(self) -> bool:
        return self._splits is not None

    @property
    def splits(self) -> Splits:
        if self._splits is None:
            raise QbenchError("This needs samples to run the model on. Open the model with data.")
        return self._splits

    @property
    def statistics(self) -> Statistics:
        assert self.splits and self.planner.statistics
        return self.planner.statistics

    @property
    def scorer(self) -> Scorer:
        assert self.splits and self._scorer
        return self._scorer

    @cached_property
    def scaling(self) -> ScalingCheck:
        if not (reference := self._reference):
            return ScalingCheck()

        def scorer_for(labelled: SampleStore) -> Scorer:
            is_scored = labelled is self.splits.search
            return (
                self.scorer if is_scored else Scorer.fitted(reference, self.source.graph, labelled, self._metric_choice)
            )

        return check_scaling(self.splits, reference, scorer_for)

    @property
    def scaling_is_guessed(self) -> bool:
        """Whether the samples are images whose scaling nobody stated, and labels did not confirm."""
        return self.scaling.is_guessed

    @cached_property
    def stopwatch(self) -> Stopwatch:
        return Stopwatch(self.source, self.splits.search, self.backend, self._make_room)

    def build(self, recipe: Recipe, job: Job) -> Built:
        return build(self.planner.plan(recipe, job), self._builds)

    def candidate(self, recipe: Recipe, job: Job) -> Candidate:
        def make() -> Candidate:
            self._make_room()
            candidate = from_built(self.build(recipe, job))
            self._make_room()
            return candidate

        return self._candidates.fetch(recipe, make)

    def _make_room(self) -> None:
        """Every float session holds its own copy of the weights. Of a large model, keep one at a time."""
        if self.source.size_bytes > _LARGE_MODEL_BYTES:
            if self._reference:
                self._reference.runner.release()
                self.stopwatch.release()
            vars(self).pop("_tensor_errors", None)
            for constant in self.graph.constants.values():
                constant.page_out()

    def work(self, job: Job) -> dict[str, int]:
        """The multiply-adds of each layer, for the largest calibration sample."""
        shapes = observed_shapes(self.statistics, job) if self.has_data else {}
        return {
            name: count
            for name, node in self.graph.by_name.items()
            if shapes and (count := multiply_adds(node, shapes))
        }

    def chain(self, job: Job) -> Chain:
        if self._chain is None:
            shapes = observed_shapes(self.statistics, job)
            # Images cross cuts as integers. Half of the budget is for the recipe in use, half for the last.
            sizes = {name: math.prod(shape) * (1 if len(shape) == 4 else 5) for name, shape in shapes.items()}
            budget = self._memory_bytes / 2 / len(self.splits.search)
            cutter = Cutter(self.graph, node_costs(self.graph, shapes), sizes, budget, self._min_piece_cost)
            self._chain = Chain(cutter, self._lane_backend, self.graph.weight_bytes, self._memory_bytes)
        return self._chain

    def _in_pieces(self, candidate: Candidate, job: Job, first_alone: bool = False) -> runs.InPieces:
        return runs.InPieces(self.chain(job), candidate.graph, candidate.io, self.cutting, job, None, first_alone)

    def _scored(self, model: runs.InPieces | runs.Whole, samples: SampleStore, stage: str, job: Job) -> Iterator[Score]:
        if samples:
            found = self.workers.over(partial(runs.scores, model, self.scorer), samples, job)
            yield from job.track(stage, found, len(samples))

    def compare(
        self,
        candidate: Candidate,
        samples: SampleStore | None,
        job: Job,
        on_partial: Callable[[Comparison], None] | None = None,
        feeds: int | None = None,
    ) -> Comparison:
        """Score a candidate in pieces, on all samples or at least the first `feeds`, going on where it last stopped."""
        if samples is None:
            return self._comparison(candidate, Scores(), None)
        if candidate.plan is None:
            return self.compare_whole(candidate, candidate.graph, samples, job)
        if not self._checked:
            self.check(candidate, job)
        key = candidate.key, samples.key, self.cutting
        scores = self._scores.get(key) or Scores()
        missing = samples[len(scores) : feeds]
        if not missing:
            self._in_pieces(candidate, job).keep()
        shown = -math.inf
        try:
            for score in self._scored(self._in_pieces(candidate, job, bool(on_partial)), missing, "Comparing", job):
                scores.add(score)
                if on_partial and time.monotonic() > shown + _PARTIAL_SECONDS and len(scores) < len(samples):
                    on_partial(self._comparison(candidate, scores, samples))
                    shown = time.monotonic()
        finally:
            self._scores.put(key, scores)
        return self._comparison(candidate, scores, samples)

    def compare_whole(self, candidate: Candidate, model: Model, samples: SampleStore, job: Job) -> Comparison:
        """Score a file, or a graph in one piece."""

        def score_all() -> Scores:
            scored = model
            if self._is_random and isinstance(model, Path):  # a file's draws cannot be chosen, so it is only tried
                self.backend.load(model).run(candidate.io.quantize(samples[0].feed))
                scored = candidate.graph
            reachable = self.workers.reachable(scored) if isinstance(scored, Path) else scored
            whole = runs.Whole(reachable, candidate.io, self._lane_backend)
            return Scores(self._scored(whole, samples, "Scoring the file", job))

        is_read_only = candidate.plan is None
        scores = self._scores.fetch((candidate.key, samples.key), score_all) if is_read_only else score_all()
        return self._comparison(candidate, scores, samples)

    def _comparison(self, candidate: Candidate, scores: Scores, samples: SampleStore | None) -> Comparison:
        notes = [float_weights_text(candidate.float_weights), *candidate.notes]
        if samples is not None and samples is self.splits.search is not self.splits.confirm:
            notes.append(
                f"These samples guide edits and searches. Export confirms on {self.splits.confirm.examples:,} others."
            )
        if samples is not None and self._is_random:
            notes.append("Random operators get the same draws in both models while scoring. The file stays random.")
        if samples is not None:
            preprocessing = [f"Data: {samples.preprocessing.describe()}"] if samples.preprocessing else []
            notes += dict.fromkeys([*preprocessing, *self.splits.calibration.notes, *samples.notes, *self.splits.notes])
            notes += self.scaling.notes
        is_final = samples is not None and len(scores) == len(samples)
        comparison = Comparison(
            size_bytes=candidate.size_bytes,
            float_size_bytes=self.source.size_bytes,
            samples=sum(samples.batch_sizes[: len(scores)]) if samples else 0,
            total=samples.examples if samples else 0,
            budget=candidate.budget,
            contrib_ops=candidate.contrib_ops,
            float_weights=candidate.float_weights,
            notes=tuple(notes),
            is_scaling_guessed=self.scaling_is_guessed,
            held_out=samples is None or self.splits.held_out,
            **(accuracy(scores, self.scorer, candidate.ignored, is_final) if scores else {}),
        )
        if comparison.doubt and not self._has_warned:
            self._has_warned = True
            warn(comparison.doubt, stacklevel=2)
        return comparison

    def run_whole(self, candidate: Candidate, job: Job) -> list[Outputs]:
        """The outputs that `check` holds the pieces to."""

        def run() -> list[Outputs]:
            whole = runs.Whole(candidate.graph, candidate.io, self._lane_backend, Allocator.HEAP)
            whole.runner()
            job.check()
            return list(whole.run(self.splits.search[:_CHECKED_FEEDS], lambda _, outputs: outputs))

        is_settled = candidate.key in self._checked or candidate.plan is None
        return [] if is_settled else self._whole.fetch(candidate.key, run)

    def check(self, candidate: Candidate, job: Job) -> bool:
        """Hold the chain of pieces to the whole model, cutting less until they agree. Return whether it held."""
        if candidate.key in self._checked or candidate.plan is None:
            return True
        samples, before, whole = self.splits.search[:_CHECKED_FEEDS], self.cutting, self.run_whole(candidate, job)
        while self.cutting < Cutting.NOWHERE:
            agree = self._in_pieces(candidate, job).run(samples, lambda i, outputs: runs.are_equal(whole[i], outputs))
            if all(list(agree)):
                break
            self.cutting = Cutting(self.cutting + 1)
        self._checked.add(candidate.key)
        return self.cutting == before

    def kernels(self, candidate: Candidate) -> Mapping[str, Kernel]:
        return self._kernels.fetch(candidate.key, lambda: self.backend.kernels(candidate.graph))

    @cached_property
    def _tensor_errors(self) -> TensorErrors:
        return TensorErrors(self.statistics, self.splits.search, self.backend)

    def errors(self, candidate: Candidate, job: Job) -> Mapping[str, TensorError]:
        if not self.has_data:
            return {}
        self._make_room()
        return self._errors.fetch(candidate.key, lambda: self._tensor_errors.measure(candidate, job))
