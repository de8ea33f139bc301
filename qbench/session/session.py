"""An open model. Edits return at once; everything slow goes through the worker."""

import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from qbench.backends.latency import Latency
from qbench.data.store import SampleStore
from qbench.evaluation.candidate import Candidate
from qbench.evaluation.comparison import Comparison
from qbench.evaluation.evaluator import Evaluator
from qbench.evaluation.feasibility import check_measurable, check_recipe
from qbench.evaluation.tables import NodeRow, TensorRow, node_rows, tensor_rows
from qbench.recipe.recipe import METADATA_KEY, Budget, Recipe
from qbench.recipe.selection import Nodes, ignored_outputs
from qbench.session import edits
from qbench.session.binding import bind, is_scored_by
from qbench.session.export import Export, write
from qbench.session.history import History
from qbench.session.live import Live
from qbench.session.worker import Pending, Worker, wait_for
from qbench.support.errors import QbenchError
from qbench.support.files import PathLike, as_path, protect_model, refuse_input, writable
from qbench.support.progress import Job, Progress
from qbench.tuning.diagnosis import Diagnosis, diagnose
from qbench.tuning.search import DEFAULT_TIME_LIMIT_S, Tuning, tune
from qbench.tuning.sensitivity import Harm, sensitivity
from qbench.tuning.trials import Objective, Trial

T = TypeVar("T")


class Session:
    """Methods that take a `Job` compute. Run them through `submit`, or through `call`, which waits.

    With `fixed`, the session shows that one quantized file, and refuses edits.
    """

    def __init__(self, evaluator: Evaluator, recipe: Recipe, fixed: Candidate | None = None) -> None:
        self.evaluator, self.baseline, self.fixed = evaluator, evaluator.baseline, fixed
        if fixed:
            check_measurable(recipe, self.baseline, self.baseline.graph)
        self.history = History(recipe if fixed else bind(recipe, self.baseline))
        self._worker = Worker()
        self._editing = threading.RLock()
        self._search: Job | None = None
        self.harms: list[Harm] = []  # from the last sensitivity run
        self.tuning: Tuning | None = None  # the last search
        self.live = Live(self, self._worker)
        self._while_open = [self]  # through which results reach the session, so that none holds it after `close`
        if (
            METADATA_KEY not in evaluator.baseline.source.graph.metadata
        ):  # the cell that exported it may well be run again
            protect_model(evaluator.baseline.source.files, self)

    @property
    def recipe(self) -> Recipe:
        return self.history.current

    @property
    def title(self) -> str:
        """The name of the model and, where a quantized file is shown, of that too."""
        model = self.baseline.source.name
        return f"{self.fixed.file_name} against {model}" if self.fixed else model

    @property
    def live_samples(self) -> SampleStore | None:
        return self.baseline.splits.search if self.baseline.has_data else None

    @property
    def confirming_samples(self) -> SampleStore | None:
        return self.baseline.splits.confirm if self.baseline.has_data else None

    def close(self) -> None:
        """End the session's threads, and free what its workers hold. Subscribers must have left."""
        self._while_open.clear()
        self._worker.close()
        self.live.close()
        self.baseline.workers.close()

    # Edits

    def _check_editable(self) -> None:
        if self.fixed:
            raise QbenchError("This file is already quantized, so it is read-only. Open the float model alone.")

    def edit(self, change: Callable[[Recipe], Recipe], is_about_verdict: bool = False) -> None:
        """Make a change one undo step, unless it is refused. Of a read-only file, only the verdict's terms change."""
        if not is_about_verdict:
            self._check_editable()
        self.baseline.source.check_weights()
        with self._editing:
            recipe = change(self.recipe)
            if self.fixed:
                check_measurable(recipe, self.baseline, self.baseline.graph)
            else:
                check_recipe(recipe, self.baseline)
            if self.history.push(recipe):
                self._changed()

    def _changed(self) -> None:
        if self._search:  # it started from a recipe that the user has now left
            self._search.cancel()
        self.live.recipe_changed()

    def set(self, nodes: Nodes, op: str | None, settings: Mapping[str, Any]) -> None:
        self.edit(lambda recipe: edits.with_settings(recipe, self.baseline.planner, nodes, op, settings))

    def set_range(self, tensor: str, limits: tuple[float, float] | None) -> None:
        self.edit(lambda recipe: edits.with_range(recipe, self.baseline.planner, tensor, limits))

    def configure(self, options: Mapping[str, Any]) -> None:
        self.edit(lambda recipe: self._with_options(recipe, options), options.keys() == {"ignore_outputs"})

    def configured(self, options: Mapping[str, Any]) -> Recipe:
        """The recipe that `configure` would make, or its refusal."""
        self._check_editable()
        check_recipe(recipe := self._with_options(self.recipe, options), self.baseline)
        return recipe

    def _with_options(self, recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
        changed, evaluator = edits.with_options(recipe, options), self.evaluator
        was_applied = evaluator.baseline.has_data and evaluator.baseline.splits.calibration.preprocessing
        if was_applied and changed.preprocessing != recipe.preprocessing:
            raise QbenchError(
                "The samples were already read, with other preprocessing. "
                "Open the model again, and give it to qbench.images or qbench.texts."
            )
        return changed

    def restore(self, recipe: Recipe) -> None:
        if recipe.metric and recipe.metric != self.recipe.metric and not is_scored_by(recipe.metric, self.baseline):
            raise QbenchError(
                f"The recipe is scored by {recipe.metric}, and this workbench is not. Open one with recipe= instead."
            )
        self.edit(lambda current: bind(recipe.replace(metric=recipe.metric or current.metric), self.baseline))

    def move(self, steps: int) -> bool:
        """Undo (-1) or redo (+1)."""
        with self._editing:
            if moved := self.history.move(steps):
                self._changed()
            return moved

    # The queue

    def submit(self, work: Callable[[Job], T], on_progress: Callable[[Progress], None] = lambda _: None) -> Pending[T]:
        """Queue work ahead of the live view's, which goes on afterwards from where it stopped."""

        def report(progress: Progress) -> None:
            on_progress(progress)
            self.live.show_progress(progress)

        def checked(job: Job) -> T:
            self.baseline.source.check_weights()
            result = work(job)
            self.baseline.source.check_weights()
            return result

        if not self._while_open:
            raise QbenchError("This workbench was closed. Open another.")
        self.live.pause()
        pending = self._worker.submit(checked, report)
        self.live.resume()
        return pending

    def call(self, work: Callable[[Job], T], survives_interrupt: bool = False) -> T:
        if self._worker.is_current:
            return work(Job())
        return wait_for(functools.partial(self.submit, work), survives_interrupt)

    # Work

    def candidate(self, recipe: Recipe, job: Job) -> Candidate:
        if not self.fixed:
            return self.evaluator.candidate(recipe, job)
        return replace(self.fixed, budget=recipe.budget, ignored=ignored_outputs(recipe, self.baseline.graph.outputs))

    def latency(self, recipe: Recipe, job: Job) -> Latency:
        return self.evaluator.stopwatch.latency(self.candidate(recipe, job), recipe.timing, job)

    def compare(self, recipe: Recipe, job: Job) -> Comparison:
        comparison = self.evaluator.compare(self.candidate(recipe, job), self.live_samples, job)
        timer = functools.partial(_latency_if_open, self._while_open, recipe)
        return replace(comparison, timer=timer) if self.baseline.has_data else comparison

    def nodes(self, recipe: Recipe, job: Job) -> list[NodeRow]:
        evaluator, candidate = self.evaluator, self.candidate(recipe, job)
        errors = evaluator.errors(candidate, job)
        return node_rows(
            evaluator.baseline.graph, candidate, evaluator.baseline.work(job), evaluator.kernels(candidate), errors
        )

    def tensors(self, recipe: Recipe, job: Job) -> list[TensorRow]:
        statistics, candidate = self.baseline.statistics, self.candidate(recipe, job)
        return tensor_rows(statistics, candidate, self.evaluator.errors(candidate, job), job)

    def sensitivity(
        self,
        recipe: Recipe,
        job: Job,
        on_partial: Callable[[list[Harm]], None] | None = None,
        exhaustive: bool = False,
    ) -> list[Harm]:
        self._check_editable()
        self.harms = sensitivity(self.evaluator, recipe, job, on_partial, exhaustive)
        return self.harms

    def diagnose(self, recipe: Recipe, node: str, job: Job) -> Diagnosis:
        self._check_editable()
        return diagnose(self.evaluator, recipe, node, job)

    def tune(
        self,
        job: Job,
        budget: Budget | None = None,
        minimize: Objective = "latency",
        time_limit_s: float | None = DEFAULT_TIME_LIMIT_S,
        on_trial: Callable[[Trial], None] | None = None,
        confirm: bool = True,
    ) -> Tuning:
        """Search from the current recipe, and make the result one undo step. An edit meanwhile ends the search."""
        self._check_editable()

        def note(trial: Trial) -> None:
            comparison = replace(trial.comparison, total=self.baseline.splits.search.examples)
            self.live.add_tried(trial._replace(comparison=comparison))
            if on_trial:
                on_trial(trial)

        with self._editing:
            start, self._search = self.recipe, job
        try:
            tuning = self.tuning = tune(self.evaluator, start, budget, minimize, time_limit_s, job, note, confirm)
        finally:
            self._search = None
        self.edit(lambda current: tuning.recipe if current == start else current)
        return tuning

    def complete_tried(self, job: Job) -> None:
        """Score on the rest of the samples each recipe that a search stopped scoring early."""
        partial = [trial for trial in self.live.state.tried if not trial.comparison.is_final]
        for trial in job.track("Scoring recipes on all samples", partial, len(partial)):
            candidate = self.candidate(trial.recipe, job.quiet())
            comparison = self.evaluator.compare(candidate, self.live_samples, job.quiet())
            self.live.add_tried(trial._replace(comparison=comparison))

    def check_output(self, path: PathLike, *suffixes: str) -> Path:
        refuse_input(as_path(path), self.baseline.source.files)
        return writable(path, *suffixes)

    def export(self, recipe: Recipe, path: PathLike, job: Job, refuse_clear_miss: bool = False) -> Export:
        self._check_editable()
        self.baseline.scaling.refuse_guess()
        target, samples = self.check_output(path, ".onnx"), self.confirming_samples
        candidate = self.candidate(recipe, job)
        comparison = write(self.evaluator, candidate, target, samples, job, refuse_clear_miss)
        timer = self.evaluator.stopwatch.file_timer(target, candidate.io, recipe.timing) if samples else None
        return Export.of(target, recipe, replace(comparison, timer=timer))


def _latency_if_open(sessions: list[Session], recipe: Recipe) -> Latency | None:
    return sessions[0].call(functools.partial(sessions[0].latency, recipe)) if sessions else None
