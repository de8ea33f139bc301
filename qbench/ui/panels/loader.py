"""The loader, a form for choosing a model and its data without writing code."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, get_args

from qbench.data.arrays.files import ARRAY_SUFFIXES
from qbench.data.images.scalings import common_scalings, guessed_scaling
from qbench.data.store import SampleStore
from qbench.data.text.rows import TEXT_SUFFIXES
from qbench.importers.load import load
from qbench.metrics.tasks.options import TASK_OF_METRIC
from qbench.recipe.recipe import Recipe
from qbench.session.live import explain_failure, log_if_internal
from qbench.session.opening import read_data
from qbench.session.script import Opening
from qbench.session.session import Session
from qbench.session.worker import BackgroundThread, Pending
from qbench.support.errors import QbenchError
from qbench.support.progress import Job, Progress
from qbench.ui import files
from qbench.ui.data_options import DataKind, DataOptions, unquoted
from qbench.ui.event_loop import EventLoop, Panel
from qbench.ui.sources import DEMO, data_kind, data_source, describe_model, describe_samples, model_source

Slot = Literal["model", "data", "validation", "quantized"]
Step = Slot | Literal["open"]

_SAMPLE_SLOTS: tuple[Slot, ...] = ("data", "validation")
_PREREQUISITES: dict[Slot, set[Slot]] = {"data": {"model"}, "validation": {"model", "data"}}
_METRICS = [
    (None, "auto"),
    *((name, f"{name} ({task.replace('_', ' ')})") for name, task in TASK_OF_METRIC.items()),
    ("none", "none (ignore the labels)"),
]


class Chosen(NamedTuple):
    """An argument of `Workbench` as the user would write it, and what was read from it."""

    given: Any
    read: Any


class Fault(NamedTuple):
    """An error, and where it is shown: at an option of a slot, at the slot's path, or beside Open."""

    text: str
    step: Step
    option: str = ""


class Opener(Protocol):
    """The function that opens a session on what the loader has read."""

    def __call__(
        self, read: Sequence[Any], given: Sequence[Any], job: Job, metric: str = ...
    ) -> tuple[Session, Opening]:
        """Open a session. `read` and `given` have an entry for each slot, and `metric` overrides the workbench's."""


class Loader(Panel):
    """The form with a slot for each input of `Workbench`. It reads each in the background as soon as it is chosen.

    Each action drops the results that it invalidates, and `_advance` then starts whatever is missing. A step is
    therefore always done, under way, waiting for another, or stopped by a fault that the page shows.
    """

    name = "loader"

    def __init__(
        self,
        event_loop: EventLoop,
        opener: Opener,
        recipe: Recipe | None,
        show: Callable[[Session, Opening], None],
        discard: Callable[[Session], None],
    ) -> None:
        self._event_loop, self._worker = event_loop, BackgroundThread()
        self._opener, self._show, self._discard = opener, show, discard
        self._recipe = recipe  # the recipe that the workbench will open on
        self._paths: dict[Slot, str] = dict.fromkeys(get_args(Slot), "")
        self._options, self._metric = DataOptions(), ""
        self._listed: set[Slot] = set()  # those whose kind of samples is known
        self._chosen: dict[Slot, Chosen] = {}
        self._described: dict[Slot, object] = {}  # these stay while a slot is read again, so that the page holds still
        self._jobs: dict[Step, Job] = {}
        self._faults: dict[Step, Fault] = {}  # by the step that they stopped
        self._wants_to_open, self._attempts = False, 0
        self._browser: dict[str, Any] | None = None

    # Steps

    def _run[T](self, step: Step, label: str, work: Callable[[Job], T], then: Callable[[T], object]) -> Pending[Any]:
        """Start a step on the worker. When it ends, pass its result to `then` or record its fault, and advance."""

        def attempt(job: Job) -> T | Exception:
            try:
                with self._event_loop.showing_warnings():
                    return work(job)
            except Exception as error:
                if not job.cancelled:
                    log_if_internal(error, "The loader failed")
                return error
            finally:
                report(None)

        def report(progress: Progress | None) -> None:
            if not progress or progress.done % max(progress.total // 50, 8) == 0:
                self._event_loop.post(setattr, self._event_loop, "progress", progress)

        def finish() -> None:
            if self._jobs.get(step) is not pending.job:
                return
            del self._jobs[step]
            if pending.job.cancelled:
                self._fail(step, QbenchError(f"{label} was cancelled."))
            elif isinstance(outcome := pending.future.result(), Exception):
                self._fail(step, outcome)
            else:
                then(outcome)
            self._advance()

        pending = self._worker.submit(attempt, report)
        self._jobs[step] = pending.job
        self._event_loop.watch(label, pending, lambda _: None)
        pending.future.add_done_callback(lambda _: self._event_loop.post(finish))
        return pending

    def _fail(self, step: Step, error: Exception) -> None:
        text, argument = explain_failure(error), error.argument if isinstance(error, QbenchError) else ""
        owner = self._options.owner(step, argument)
        place = next((slot for slot in self._paths if slot == (owner or argument)), step)
        self._faults[step] = Fault(text, place, argument if owner else "")
        if step != "open":
            self._described.pop(step, None)

    def show_failure(self, text: str) -> None:
        """Show why a workbench that was opened from here could not reach its first figures."""
        self._faults["open"] = Fault(f"Opening failed. {text}", "open")
        self._attempts += 1

    def _list(self, slot: Slot) -> None:
        def keep(kind: DataKind) -> None:
            self._options.kinds[slot] = kind
            self._listed.add(slot)

        path = self._paths[slot]
        self._run(slot, f"Listing the {slot}", lambda _: data_kind(path), keep)

    def _read(self, slot: Slot) -> None:
        path = self._paths[slot]

        def read_model(_: Job) -> tuple[Chosen, object]:
            return Chosen(source := model_source(path), read := load(source)), describe_model(read)

        def read_samples(kind: DataKind, options: dict[str, Any], model: Chosen, job: Job) -> tuple[Chosen, object]:
            source = data_source(path, kind, options, str(model.given), self._recipe)
            return Chosen(source, read := read_data(source, model.read, self._recipe, job)), describe_samples(read)

        def keep(result: tuple[Chosen, object]) -> None:
            self._chosen[slot], self._described[slot] = result

        work: Callable[[Job], tuple[Chosen, object]] = read_model
        if slot in _SAMPLE_SLOTS:
            arguments = self._options.kinds[slot], self._options.arguments(slot), self._chosen["model"]
            work = functools.partial(read_samples, *arguments)
        self._run(slot, f"Reading the {slot}", work, keep)

    def _open(self) -> None:
        given, read = zip(*(self._chosen.get(slot, (None, None)) for slot in self._paths), strict=True)
        metric = [self._metric] if self._metric and "data" in self._chosen else []
        opened: list[tuple[Session, Opening]] = []

        def work(job: Job) -> None:
            opened.append(self._opener(read, given, job, *metric))

        def discard_unless_shown() -> None:
            for session, _ in opened:
                self._discard(session)

        pending = self._run("open", "Opening", work, lambda _: self._show(*opened.pop()))
        pending.future.add_done_callback(lambda _: self._event_loop.post(discard_unless_shown))

    def _advance(self) -> None:
        """Start each step that is not done and can run. Once all are done, open the session if that was asked for."""
        for slot, path in self._paths.items():
            if not path or slot in self._chosen or slot in self._jobs or slot in self._faults:
                continue
            if slot in _SAMPLE_SLOTS and slot not in self._listed:
                self._list(slot)
            elif self._chosen.keys() >= _PREREQUISITES.get(slot, set()):
                self._read(slot)
        if not self._wants_to_open or self._jobs:
            return
        self._wants_to_open = False
        self._attempts += 1
        if not self._paths["model"]:
            self._faults["open"] = Fault("Choose a model first.", "model")
        elif not self._paths["data"] and (self._paths["validation"] or self._paths["quantized"]):
            self._faults["open"] = Fault("Choose data too: a validation set or a quantized file needs it.", "data")
        elif self._needs_scaling() and not self._faults:
            self._faults["open"] = Fault("Confirm this scaling, or choose another, before opening.", "data", "scaling")
        elif not self._faults:
            self._open()

    def _invalidate(self, *slots: Slot) -> None:
        """Drop the results and faults of some slots, and read them again. Other faults stay on the page."""
        self._wants_to_open = False
        for step in self._jobs.keys() & {*slots, "open"}:
            self._jobs.pop(step).cancel()
        self._chosen = {slot: chosen for slot, chosen in self._chosen.items() if slot not in slots}
        self._faults = {step: fault for step, fault in self._faults.items() if {step, fault.step}.isdisjoint(slots)}
        self._advance()

    def _needs_scaling(self) -> bool:
        """Return whether the scaling is a guess that only the user can confirm, as there are no labels to try it on."""
        stores = (chosen.read for chosen in self._chosen.values() if isinstance(chosen.read, SampleStore))
        guessed = [samples for samples in stores if guessed_scaling(samples.preprocessing)]
        return bool(guessed) and not any(samples.labelled for samples in guessed)

    # Actions

    def on_choose(self, slot: Slot, path: str) -> None:
        """Set a slot's path and read it, even if it is the same path, since its files may have been mended."""
        self._paths[slot] = unquoted(path)
        self._browser = None if self._browser and self._browser["slot"] == slot else self._browser
        self._listed.discard(slot)
        if not self._paths[slot]:
            self._described.pop(slot, None)
            self._options.kinds.pop(slot, None)
        self._invalidate(slot, *(_SAMPLE_SLOTS if slot in ("model", "data") else ()))

    def on_demo(self) -> None:
        for slot in self._paths:
            self.on_choose(slot, DEMO if slot in ("model", "data") else "")

    def on_option(self, slot: Slot, kind: DataKind, name: str, text: str | None) -> None:
        self._options.enter(slot, kind, name, text or "")
        self._invalidate(slot, "validation")

    def on_scaling(self, slot: Slot, name: str) -> None:
        """Fill in mean and std, so that the choice counts as given and the generated code states it."""
        code = next(scaling.code for scaling in common_scalings("RGB") if scaling.name == name)
        texts = {"std": ""} | dict(part.split("=") for part in code.split(", "))
        for option, text in texts.items():
            self._options.enter(slot, "images", option, unquoted(text))
        self._invalidate(*_SAMPLE_SLOTS)

    def on_metric(self, metric: str | None) -> None:
        self._metric = metric or ""
        self._invalidate()

    def on_browse(self, slot: Slot, folder: str | None) -> None:
        suffixes = ARRAY_SUFFIXES + TEXT_SUFFIXES if slot in _SAMPLE_SLOTS else (".onnx",)
        self._browser = None if folder is None else {"slot": slot, **files.listing(Path(folder), suffixes)}

    def on_upload(self, chunk: memoryview, slot: Slot, name: str, offset: int, size: int) -> None:
        self._event_loop.progress = None
        if path := files.receive(name, offset, chunk, size):
            self.on_choose(slot, str(path))
        else:
            self._event_loop.progress = Progress("Uploading", offset >> 20, size >> 20)

    def on_open(self) -> None:
        """Open as soon as all is read. Whatever failed before is tried again."""
        if "open" not in self._jobs:
            self._listed.difference_update(self._faults)
            self._faults, self._wants_to_open = {}, True
            self._advance()

    def inputs(self) -> object:
        steps = list(self._chosen), list(self._jobs), dict(self._faults)
        return *steps, dict(self._options.kinds), self._attempts, list(map(id, self._described.values()))

    def draw(self) -> object:
        errors = {(fault.step, fault.option): fault.text for fault in self._faults.values()}
        slots = {
            slot: {
                "path": path,
                "error": errors.get((slot, "")),
                "kind": self._options.kinds.get(slot),
                "options": [dict(one, error=errors.get((slot, one["name"]))) for one in self._options.fields(slot)],
                "hasScaling": self._options.owner(slot, "mean") == slot,
                "scalingError": errors.get((slot, "scaling")),
                "described": self._described.get(slot),
                "isRead": slot in self._chosen,
            }
            for slot, path in self._paths.items()
        }
        return {
            "slots": slots,
            "error": errors.get(("open", "")),
            "faults": [place for place in errors if place != ("open", "")],
            "attempts": self._attempts,
            "needsScaling": self._needs_scaling(),
            "metrics": {"choices": _METRICS, "value": self._metric or None},
            "browser": self._browser,
        }
