"""The state of an open model, which every front end shares. Edits return at once, and slow work is queued."""

import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from qbench.backends.latency import Latency
from qbench.backends.protocol import Model
from qbench.data.store import SampleStore
from qbench.evaluation.candidate import Candidate
from qbench.evaluation.comparison import Comparison
from qbench.evaluation.evaluator import Evaluator
from qbench.evaluation.feasibility import check_measurable, check_recipe
from qbench.evaluation.tables import NodeRow, TensorRow, integer_share, node_rows, tensor_rows
from qbench.evaluation.tensor_errors import TensorError
from qbench.graph.serialize import saving
from qbench.quantization.integer_io import IntegerIO
from qbench.recipe.recipe import METADATA_KEY, Budget, Recipe
from qbench.recipe.selection import Nodes, ignored_outputs
from qbench.session import edits
from qbench.session.binding import bind, is_scored_by
from qbench.session.export import Export
from qbench.session.history import History
from qbench.session.live import Live
from qbench.session.worker import BackgroundThread, Pending, wait_for
from qbench.support.errors import BudgetMissed, QbenchError
from qbench.support.files import PathLike, as_path, protect_model, refuse_input, writable
from qbench.support.progress import Job, Progress
from qbench.tuning.diagnosis import Diagnosis, diagnose
from qbench.tuning.search import DEFAULT_TIME_LIMIT_S, Tuning, tune
from qbench.tuning.sensitivity import Harm, sensitivity
from qbench.tuning.trials import Objective, Trial


class Session:
    """An open model with its recipe, the recipe's undo history, and the worker thread that measures it.

    Methods that take a `Job` are slow. Run them through `submit`, or through `call`, which waits for the result. If
    `fixed` is given, the session shows that one quantized file, and refuses edits.
    """

    def __init__(self, evaluator: Evaluator, recipe: Recipe, fixed: Candidate | None = None) -> None:
        self.evaluator, self.baseline, self.fixed = evaluator, evaluator.baseline, fixed
        if fixed:
            check_measurable(recipe, self.baseline, self.baseline.graph)
        self.history = History(recipe if fixed else bind(recipe, self.baseline))
        self._worker = BackgroundThread()
        self._editing = threading.RLock()
        self._search: Job | None = None
        self.harms: list[Harm] = []  # from the last sensitivity run
        self.tuning: Tuning | None = None  # the last search
        self.live = Live(self, self._worker)
        self._while_open = [self]  # results reach the session through this list, so that none holds it after `close`
        # A file that qbench exported may be overwritten, since the cell that exported it may well be run again.
        if METADATA_KEY not in self.baseline.source.graph.metadata:
            protect_model(self.baseline.source.files, self)

    @property
    def recipe(self) -> Recipe:
        return self.history.current

    @property
    def title(self) -> str:
        """The model's file name, together with the quantized file's if one is shown."""
        model = self.baseline.source.name
        return f"{self.fixed.file_name} against {model}" if self.fixed else model

    @property
    def live_samples(self) -> SampleStore | None:
        """The samples that edits and searches are scored on, or None without data."""
        return self.baseline.splits.search if self.baseline.has_data else None

    @property
    def confirming_samples(self) -> SampleStore | None:
        """The samples that exports and reports are scored on, or None without data."""
        return self.baseline.splits.confirm if self.baseline.has_data else None

    def close(self) -> None:
        """End the session's threads, and free what its workers hold. End all subscriptions to `live` first."""
        self._while_open.clear()
        self._worker.close()
        self.live.close()
        self.baseline.workers.close()

    # Edits

    def _check_editable(self) -> None:
        if self.fixed:
            raise QbenchError("This file is already quantized, so it is read-only. Open the float model alone.")

    def edit(self, change: Callable[[Recipe], Recipe], is_about_verdict: bool = False) -> None:
        """Apply a change to the recipe as one undo step, or raise `QbenchError` if the result cannot work.

        A read-only file accepts only changes that are `is_about_verdict`, such as which outputs are ignored.
        """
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
        """Change the quantization settings of the nodes that match `nodes` and `op`."""
        self.edit(lambda recipe: edits.with_settings(recipe, self.baseline.planner, nodes, op, settings))

    def set_range(self, tensor: str, limits: tuple[float, float] | None) -> None:
        """Set an activation's clip range, or go back to the calibrated range if `limits` is None."""
        self.edit(lambda recipe: edits.with_range(recipe, self.baseline.planner, tensor, limits))

    def configure(self, options: Mapping[str, Any]) -> None:
        """Change options of the whole recipe, such as its format or target."""
        self.edit(lambda recipe: self._with_options(recipe, options), options.keys() == {"ignore_outputs"})

    def configured(self, options: Mapping[str, Any]) -> Recipe:
        """Return the recipe that `configure` would make, or raise its error, without changing the session."""
        self._check_editable()
        check_recipe(recipe := self._with_options(self.recipe, options), self.baseline)
        return recipe

    def _with_options(self, recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
        changed = edits.with_options(recipe, options)
        was_applied = self.baseline.has_data and self.baseline.splits.calibration.preprocessing
        if was_applied and changed.preprocessing != recipe.preprocessing:
            raise QbenchError(
                "The samples were already read, with other preprocessing. "
                "Open the model again, and give it to qbench.images or qbench.texts."
            )
        return changed

    def restore(self, recipe: Recipe) -> None:
        """Replace the current recipe with another as one undo step, fitting it to this model and data."""
        if recipe.metric and recipe.metric != self.recipe.metric and not is_scored_by(recipe.metric, self.baseline):
            raise QbenchError(
                f"The recipe is scored by {recipe.metric}, and this workbench is not. Open one with recipe= instead."
            )
        self.edit(lambda current: bind(recipe.replace(metric=recipe.metric or current.metric), self.baseline))

    def move(self, steps: int) -> bool:
        """Undo (-1) or redo (+1) an edit, and return whether there was one."""
        with self._editing:
            if moved := self.history.move(steps):
                self._changed()
            return moved

    # The queue

    def submit[T](
        self, work: Callable[[Job], T], on_progress: Callable[[Progress], None] = lambda _: None
    ) -> Pending[T]:
        """Queue work on the worker thread. The live results pause for it, and carry on afterwards."""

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

    def call[T](self, work: Callable[[Job], T], survives_interrupt: bool = False) -> T:
        """Run work on the worker thread, show a progress bar while waiting, and return the result.

        An interrupt cancels the job. With `survives_interrupt`, whatever the work then returns is the result.
        """
        if self._worker.is_current:
            return work(Job())
        return wait_for(functools.partial(self.submit, work), survives_interrupt)

    # Work

    def candidate(self, recipe: Recipe, job: Job) -> Candidate:
        """Build the quantized model of a recipe. A read-only session gives its file, with the recipe's budget."""
        if not self.fixed:
            return self.evaluator.candidate(recipe, job)
        return replace(self.fixed, budget=recipe.budget, ignored=ignored_outputs(recipe, self.baseline.graph.outputs))

    def latency(self, recipe: Recipe, job: Job) -> Latency:
        """Time a recipe's quantized model against the float model."""
        return self.evaluator.stopwatch.latency(self.candidate(recipe, job), recipe.timing, job)

    def compare(self, recipe: Recipe, job: Job) -> Comparison:
        """Score a recipe on the live samples. Its latency is measured only when it is first read."""
        comparison = self.evaluator.compare(self.candidate(recipe, job), self.live_samples, job)
        timer = functools.partial(_latency_if_open, self._while_open, recipe)
        return replace(comparison, timer=timer) if self.baseline.has_data else comparison

    def confirm(self, recipe: Recipe, job: Job) -> Comparison:
        """Score a recipe on the confirming samples, after checking its partitioned run against the whole model."""
        candidate = self.candidate(recipe, job)
        if self.baseline.has_data:
            self.evaluator.preview.check(candidate, job)
        return self.evaluator.compare(candidate, self.confirming_samples, job)

    def errors(self, recipe: Recipe, job: Job) -> Mapping[str, TensorError]:
        """Measure the quantization error of each activation, by tensor name."""
        return self.evaluator.errors(self.candidate(recipe, job), job)

    def integer_share(self, recipe: Recipe, job: Job) -> float | None:
        """Return the share of the multiply-adds that run on integer kernels, or None if the model has none."""
        candidate, work = self.candidate(recipe, job), self.baseline.work(job)
        return integer_share(candidate, work, self.evaluator.kernels(candidate)) if work else None

    def file_timer(self, model: Model, io: IntegerIO, recipe: Recipe) -> Callable[[], Latency | None]:
        """Return a function that times a quantized file against the float one, even after the session is closed."""
        return self.evaluator.stopwatch.file_timer(model, io, recipe.timing)

    def nodes(self, recipe: Recipe, job: Job) -> list[NodeRow]:
        """Return the rows of the node table for a recipe."""
        candidate, errors = self.candidate(recipe, job), self.errors(recipe, job)
        work, kernels = self.baseline.work(job), self.evaluator.kernels(candidate)
        return node_rows(self.baseline.graph, candidate, work, kernels, errors)

    def tensors(self, recipe: Recipe, job: Job) -> list[TensorRow]:
        """Return the rows of the activation table for a recipe."""
        return tensor_rows(self.baseline.statistics, self.candidate(recipe, job), self.errors(recipe, job), job)

    def sensitivity(
        self,
        recipe: Recipe,
        job: Job,
        on_partial: Callable[[list[Harm]], None] | None = None,
        exhaustive: bool = False,
    ) -> list[Harm]:
        """Measure the output error that each node causes when it alone is quantized, and keep it in `harms`."""
        self._check_editable()
        self.harms = sensitivity(self.evaluator, recipe, job, on_partial, exhaustive)
        return self.harms

    def diagnose(self, recipe: Recipe, node: str, job: Job) -> Diagnosis:
        """Find out why quantizing a node causes error, and which edit reduces it."""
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
        """Finish scoring the recipes that a search scored on only some of the samples."""
        partial = [trial for trial in self.live.state.tried if not trial.comparison.is_final]
        for trial in job.track("Scoring recipes on all samples", partial, len(partial)):
            candidate = self.candidate(trial.recipe, job.quiet())
            comparison = self.evaluator.compare(candidate, self.live_samples, job.quiet())
            self.live.add_tried(trial._replace(comparison=comparison))

    def check_output(self, path: PathLike, *suffixes: str) -> Path:
        """Return an output's path, or raise `QbenchError` if it cannot be written or is one of the inputs."""
        refuse_input(as_path(path), self.baseline.source.files)
        return writable(path, *suffixes)

    def export(self, recipe: Recipe, path: PathLike, job: Job, refuse_clear_miss: bool = False) -> Export:
        """Write a recipe's quantized model, and score the written file on the confirming samples.

        The file takes its name only once the backend has run it, so a failure leaves any older file in place. With
        `refuse_clear_miss`, a file that clearly misses the budget is such a failure, and raises `BudgetMissed`.
        """
        self._check_editable()
        self.baseline.scaling.refuse_guess()
        target, samples = self.check_output(path, ".onnx"), self.confirming_samples
        candidate = self.candidate(recipe, job)
        with saving(candidate.graph, target) as draft:
            if samples is None:
                self.baseline.backend.load(draft)
                comparison = self.evaluator.compare(candidate, None, job)
            else:
                comparison = self.evaluator.compare_whole(candidate, draft, samples, job)
            self.baseline.source.check_weights()
            if comparison.verdict.is_clear_miss and refuse_clear_miss:
                raise BudgetMissed(f"on the confirming samples, the best recipe found {comparison.verdict.text}")
        timer = self.file_timer(target, candidate.io, recipe) if samples else None
        return Export.of(target, recipe, replace(comparison, timer=timer))


def _latency_if_open(sessions: list[Session], recipe: Recipe) -> Latency | None:
    """Time a recipe. `sessions` holds its session, or nothing once that is closed, so that it can be freed."""
    return sessions[0].call(functools.partial(sessions[0].latency, recipe)) if sessions else None
