"""Recomputing the current recipe's results after each edit, quickest first, and sending them to subscribers."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from qbench.backends.latency import Latency
from qbench.data.store import SampleStore
from qbench.evaluation.baseline import Baseline
from qbench.evaluation.candidate import Candidate
from qbench.evaluation.comparison import Comparison
from qbench.evaluation.evaluator import Evaluator
from qbench.evaluation.tables import NodeRow, TensorRow, node_rows, tensor_rows
from qbench.evaluation.tensor_errors import TensorError
from qbench.recipe.recipe import Recipe
from qbench.session.tried import change_label, on_terms_of, with_terms_of
from qbench.session.worker import BackgroundThread
from qbench.support.errors import QbenchError
from qbench.support.progress import Cancelled, Job, Progress
from qbench.tuning.trials import Trial

_IDLE_S = 0.25  # the slow details wait this long, in case another edit follows
_DRAW_PAUSE_S = 0.02  # the cores are left to the front ends for this long, to draw an edit's first figure
_CLICK_PAUSE_S = 0.07  # and for this long, to answer a click
_PROGRESS_INTERVAL_S = 0.1
_POLL_S = 0.005

logger = logging.getLogger("qbench")


@dataclass(frozen=True, eq=False)
class State:
    """A snapshot of the latest results, as subscribers receive it.

    After an edit, each result stays until the new one arrives, and its name is in `stale` in the meantime.
    """

    recipe: Recipe
    revision: int = 0  # counts edits, undo and redo
    candidate: Candidate | None = None
    nodes: Sequence[NodeRow] = ()
    comparison: Comparison | None = None  # grows as samples finish, until `is_final`
    previous: Comparison | None = None  # the last final one before this recipe
    tensors: Sequence[TensorRow] = ()
    errors: Mapping[str, TensorError] = field(default_factory=dict)
    latency: Latency | None = None
    node_ms: Mapping[str, float] = field(default_factory=dict)
    tried: Sequence[Trial] = ()  # every recipe that has been scored, oldest first, on this recipe's terms
    stale: frozenset[str] = frozenset({"candidate", "comparison", "kernels", "errors", "latency", "times"})
    progress: Progress | None = None
    failure: str = ""


_ALL_STALE = State.stale


class LiveSource(Protocol):
    """The part of `Session` that `Live` uses."""

    evaluator: Evaluator
    baseline: Baseline

    @property
    def recipe(self) -> Recipe: ...

    @property
    def live_samples(self) -> SampleStore | None: ...

    def candidate(self, recipe: Recipe, job: Job) -> Candidate: ...

    def complete_tried(self, job: Job) -> None: ...


class Live:
    """Keeps a `State` up to date with a session's recipe, for as long as anything subscribes.

    Subscribers are called on any thread, one call at a time.
    """

    def __init__(self, session: LiveSource, worker: BackgroundThread) -> None:
        self._session, self._worker = session, worker
        self._background = BackgroundThread(in_background=True)
        self.state = State(session.recipe)
        self._subscribers: list[Callable[[State], None]] = []
        self._lock = threading.RLock()
        self._job: Job | None = None
        self._progress_shown = 0.0
        self._is_completing = False
        self._last_scored = self._first = session.recipe

    def subscribe(self, subscriber: Callable[[State], None]) -> Callable[[], None]:
        """Call `subscriber` with the current state and each later one. Return a function that unsubscribes it."""
        with self._lock:
            self._subscribers.append(subscriber)
            subscriber(self.state)
            self.resume()

        def unsubscribe() -> None:
            with self._lock:
                self._subscribers.remove(subscriber)
                self.resume()

        return unsubscribe

    def recipe_changed(self) -> None:
        """Mark every result as stale, and start computing those of the session's new recipe."""
        with self._lock:
            self.pause()
            state = self.state
            is_final = state.comparison and state.comparison.is_final and "comparison" not in state.stale
            previous = state.comparison if is_final else state.previous
            revision, recipe = state.revision + 1, self._session.recipe
            self._publish(
                recipe=recipe,
                revision=revision,
                previous=previous,
                tried=tuple(on_terms_of(trial, recipe, self._session.baseline.graph) for trial in state.tried),
                stale=_ALL_STALE,
                progress=None,
                failure="",
            )
            self.resume()

    def pause(self) -> None:
        """Cancel the computation that is under way."""
        with self._lock:
            if self._job:
                self._job.cancel()

    def give_way(self) -> None:
        """Hold the computation for a moment, so that a front end has the cores to answer a click."""
        if job := self._job:
            job.hold(_CLICK_PAUSE_S)

    def resume(self) -> None:
        """Cancel the refresh in progress, and queue one for whatever is still stale, if anything subscribes."""
        with self._lock:
            self.pause()
            if self._subscribers:
                self._job = self._worker.submit(self._refresh, self.show_progress).job

    def close(self) -> None:
        """Wait for abandoned background work to end. The session's own worker must have ended first."""
        self._background.close()

    def show_progress(self, progress: Progress) -> None:
        """Publish a job's progress, at most ten times a second."""
        now = time.monotonic()
        if self._subscribers and (now > self._progress_shown + _PROGRESS_INTERVAL_S or progress.done == progress.total):
            self._progress_shown = now
            self._publish(progress=progress)

    def record(self, recipe: Recipe, comparison: Comparison, latency: Latency | None = None) -> None:
        """Add a recipe that was made by editing to the tried recipes, labelled with what the edit changed."""
        with self._lock:
            label = "as opened"
            if recipe != with_terms_of(self._first, recipe):
                label = change_label(with_terms_of(self._last_scored, recipe), recipe, self._session.baseline.graph)
            self._last_scored = recipe
            self.add_tried(Trial(recipe, label, comparison, latency))

    def add_tried(self, trial: Trial) -> None:
        """Add a measured recipe to the tried recipes.

        One that is there already keeps its place and label, and whichever figures rest on more samples.
        """
        with self._lock:
            trial = on_terms_of(trial, self.state.recipe, self._session.baseline.graph)
            tried = {old.recipe: old for old in self.state.tried}
            old = tried.get(trial.recipe, trial)
            comparison = max(trial.comparison, old.comparison, key=lambda figures: figures.samples)
            tried[trial.recipe] = old._replace(comparison=comparison, latency=trial.latency or old.latency)
            self._publish(tried=tuple(tried.values()))

    def complete_tried(self) -> None:
        """Ask for the partly scored recipes to be scored on all the samples, whenever no edit is waiting."""
        with self._lock:
            if not self._is_completing:
                self._is_completing = True
                self.resume()

    def _publish(self, **changes: Any) -> None:
        with self._lock:
            self.state = replace(self.state, **changes)
            for subscriber in list(self._subscribers):
                subscriber(self.state)

    def _deliver(self, job: Job, *fresh: str, **changes: Any) -> None:
        """Publish results unless the job was cancelled, and take the names in `fresh` out of `stale`."""
        with self._lock:  # an edit cancels under this lock too, so no result is taken for a newer recipe's
            job.check()
            self._publish(stale=self.state.stale.difference(fresh), **changes)

    def _refresh(self, job: Job) -> None:
        try:
            self._deliver(job, progress=None)
            if self.state.stale:
                self._session.baseline.source.check_weights()
                self._compute(self.state.recipe, job)
                self._session.baseline.source.check_weights()
            if self._is_completing:
                try:
                    self._session.complete_tried(job)
                finally:
                    self._is_completing = job.cancelled
            self._deliver(job, progress=None, failure="")
        except Cancelled:
            pass
        except Exception as error:  # Jupyter would hide it
            log_if_internal(error, "The live view failed")
            with self._lock:
                if not job.cancelled:
                    self._publish(progress=None, failure=explain_failure(error))

    def _run_abandonably[T](self, job: Job, work: Callable[[], T]) -> T:
        """Run work on the background thread and wait for it, but stop waiting if the job is cancelled.

        Loading or running a model cannot be interrupted, so an edit leaves such work to end by itself. It may then
        overlap the worker's next job, so it must change nothing but the evaluator's thread-safe caches.
        """
        future = self._background.submit(lambda _: work(), self.show_progress).future
        try:
            while not wait([future], _POLL_S).done:
                job.check()
        finally:
            future.cancel()
        return future.result()

    def _compute(self, recipe: Recipe, job: Job) -> None:
        """Measure a recipe, publishing each result as it arrives: accuracy, kernels, tensor errors, latency."""
        evaluator, samples = self._session.evaluator, self._session.live_samples
        candidate = self._session.candidate(recipe, job)
        work = evaluator.baseline.work(job)

        def rows(has_kernels: bool, errors: Mapping[str, TensorError]) -> list[NodeRow]:
            kernels = evaluator.kernels(candidate) if has_kernels else None
            fresh = node_rows(evaluator.baseline.graph, candidate, work, kernels, errors)
            if has_kernels or not self.state.nodes:
                return fresh
            # Unchanged nodes keep their kernels until those are read again, so the table does not flicker.
            pairs = zip(fresh, self.state.nodes, strict=True)
            return [new._replace(kernel=old.kernel) if new.precision == old.precision else new for new, old in pairs]

        def show_candidate() -> None:
            if "candidate" in self.state.stale:
                self._deliver(job, "candidate", candidate=candidate, nodes=rows(False, self.state.errors))

        def compare() -> Comparison:
            def show(comparison: Comparison) -> None:
                self._deliver(job, "comparison", comparison=comparison)
                job.check(_DRAW_PAUSE_S if "candidate" in self.state.stale else 0)
                show_candidate()

            show(final := evaluator.compare(candidate, samples, job, show))
            self.record(recipe, final)
            return final

        if not self.state.nodes:  # after an edit, the first figure goes ahead of the table
            show_candidate()
        try:
            comparison = compare()
        finally:
            job.check()
            show_candidate()
        self._deliver(job, progress=None)
        job.check(_IDLE_S if self.state.revision else 0)
        self._run_abandonably(job, lambda: evaluator.kernels(candidate))
        self._deliver(job, "kernels", nodes=rows(True, self.state.errors))
        if samples is None:
            self._deliver(job, "errors", "latency", "times")
            return
        self._run_abandonably(job, lambda: evaluator.preview.run_whole(candidate, job))
        if not evaluator.preview.check(candidate, job):
            comparison = compare()
        if "errors" in self.state.stale:
            errors = self._run_abandonably(job, lambda: evaluator.errors(candidate, job))
            tensors = tensor_rows(evaluator.baseline.statistics, candidate, errors, job)
            self._deliver(job, "errors", errors=errors, tensors=tensors, nodes=rows(True, errors))
        latency = evaluator.stopwatch.latency(candidate, recipe.timing, job)
        self.record(recipe, comparison, latency)
        self._deliver(job, "latency", latency=latency)
        node_ms = self._run_abandonably(job, lambda: evaluator.stopwatch.node_times(candidate))
        self._deliver(job, "times", node_ms=node_ms)


def log_if_internal(error: Exception, message: str) -> None:
    """Log the traceback of an error that is a fault of qbench's own, and not of the user's input."""
    if not isinstance(error, QbenchError):
        logger.error(message, exc_info=error)


def explain_failure(error: BaseException) -> str:
    """Return the message to show for an error. Any but a `QbenchError` is marked as internal."""
    return str(error) if isinstance(error, QbenchError) else f"Internal error: {type(error).__name__}: {error}"
