"""Choosing a model and its data with no code."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, get_args

from qbench.analysis.metrics.options import TASK_OF_METRIC
from qbench.data.array_files import ARRAY_SUFFIXES
from qbench.data.preprocessing import ImagePreprocessing
from qbench.data.scalings import common_scalings, guessed_scaling
from qbench.data.store import SampleStore
from qbench.data.text_rows import TEXT_SUFFIXES
from qbench.model.load import load
from qbench.quantization.recipe import Recipe
from qbench.session.opening import read_data
from qbench.session.script import Opening
from qbench.session.session import Session
from qbench.session.worker import Worker
from qbench.support.errors import QbenchError
from qbench.support.progress import Job, Progress
from qbench.ui import files
from qbench.ui.desk import Desk, Panel
from qbench.ui.forms import field
from qbench.ui.sources import (
    DEMO,
    OPTIONS,
    DataKind,
    data_kind,
    data_source,
    describe_model,
    describe_samples,
    model_source,
)

T = TypeVar("T")
Slot = Literal["model", "data", "validation", "quantized"]


class Chosen(NamedTuple):
    """An argument of `Workbench` as the user would write it, and what was read from it."""

    given: Any
    read: Any


class Opener(Protocol):
    def __call__(
        self, read: Sequence[Any], given: Sequence[Any], job: Job, metric: str = ...
    ) -> tuple[Session, Opening]:
        """`read` and `given` have an entry for each slot. Without `metric`, the workbench's own applies."""


_METRICS = [
    (None, "auto"),
    *((name, f"{name} ({task.replace('_', ' ')})") for name, task in TASK_OF_METRIC.items()),
    ("none", "none (ignore the labels)"),
]


class Loader(Panel):
    name = "loader"

    def __init__(
        self, desk: Desk, opener: Opener, recipe: Recipe | None, show: Callable[[Session, Opening], None]
    ) -> None:
        self._desk, self._opener, self._show, self._worker = desk, opener, show, Worker()
        self._recipe = recipe  # that the workbench will open on
        self._paths: dict[Slot, str] = dict.fromkeys(get_args(Slot), "")
        self._chosen: dict[Slot, Chosen] = {}
        self._described: dict[Slot, object] = {}
        self._kind: DataKind = "arrays"  # of the data, whose options are shown
        self._options: dict[DataKind, dict[str, Any]] = {kind: {"limit": 1000} for kind in OPTIONS}
        self._metric: str | None = None
        self._jobs: dict[str, Job] = {}
        self._browser: dict[str, Any] | None = None

    def _run(self, label: str, work: Callable[[Job], T], then: Callable[[T], object]) -> None:
        """A newer task of the same label takes an older one's place."""

        def warned(job: Job) -> T:
            try:
                with self._desk.showing_warnings():
                    return work(job)
            finally:
                report(None)

        def report(progress: Progress | None) -> None:
            if not progress or progress.done % max(progress.total // 50, 8) == 0:
                self._desk.post(lambda: setattr(self._desk, "progress", progress))

        self._jobs.get(label, Job()).cancel()
        pending = self._worker.submit(warned, report)
        self._jobs[label] = pending.job
        self._desk.watch(label, pending, lambda result: pending.job.cancelled or then(result))

    def _read(self, slot: Slot, given: Callable[[], Any]) -> None:
        model = self._chosen.get("model")

        def work(job: Job) -> tuple[Chosen, object]:
            source = given()
            if slot in ("model", "quantized") or not model:
                return Chosen(source, read := load(source)), describe_model(read)
            samples = read_data(source, model.read, self._recipe, job)
            return Chosen(source, samples), describe_samples(samples)

        def keep(result: tuple[Chosen, object]) -> None:
            self._chosen[slot], self._described[slot] = result
            if slot == "model":
                self._read_samples("data", "validation")

        self._run(f"Reading the {slot}", work, keep)

    def _forget(self, *slots: Slot) -> None:
        for slot in slots:
            self._jobs.get(f"Reading the {slot}", Job()).cancel()
            self._chosen.pop(slot, None)
            self._described.pop(slot, None)

    def _read_samples(self, *slots: Slot) -> None:
        self._forget(*slots)
        model, steps = self._paths["model"], self._recipe.preprocessing if self._recipe else None
        for slot in slots:
            if self._paths[slot] and "model" in self._chosen:
                self._read(slot, functools.partial(data_source, self._paths[slot], self._options, model, steps))

    def on_choose(self, slot: Slot, path: str) -> None:
        self._paths[slot], self._browser = path.strip(), None
        if slot == "data":
            self._run("Listing the data", lambda _: data_kind(path.strip()), lambda kind: setattr(self, "_kind", kind))
        if slot in ("data", "validation"):
            self._read_samples(slot)
            return
        self._forget(slot)
        if slot == "model":
            self._forget("data", "validation")
        if self._paths[slot]:
            self._read(slot, functools.partial(model_source, self._paths[slot]))

    def on_demo(self) -> None:
        self.on_choose("model", DEMO)
        self.on_choose("data", DEMO)
        self.on_choose("validation", "")

    def on_option(self, name: str, value: Any) -> None:
        self._options[self._kind][name] = value
        self._read_samples("data", "validation")

    def on_scaling(self, name: str) -> None:
        """Fill in mean and std, so that the choice counts as given and the generated code states it."""
        chosen = next(scaling for scaling in common_scalings("RGB") if scaling.name == name)
        self._options["images"] |= {"std": None} | chosen.options
        self._read_samples("data", "validation")

    def on_metric(self, metric: str | None) -> None:
        self._metric = metric

    def on_browse(self, slot: Slot, folder: str | None) -> None:
        suffixes = (".onnx",) if slot in ("model", "quantized") else ARRAY_SUFFIXES + TEXT_SUFFIXES
        self._browser = None if folder is None else {"slot": slot, **files.listing(Path(folder), suffixes)}

    def on_upload(self, piece: memoryview, slot: Slot, name: str, offset: int, size: int) -> None:
        path = files.receive(name, offset, piece, size)
        self._desk.progress = None if path else Progress("Uploading", offset >> 20, size >> 20)
        if path:
            self.on_choose(slot, str(path))

    def _samples(self) -> list[SampleStore]:
        return [chosen.read for chosen in self._chosen.values() if isinstance(chosen.read, SampleStore)]

    def _needs_scaling(self) -> bool:
        """Whether the scaling is a guess that only the user can confirm, since there are no labels to try it on."""
        guessed = [samples for samples in self._samples() if guessed_scaling(samples.preprocessing)]
        return bool(guessed) and not any(samples.labelled for samples in guessed)

    def _scaling(self) -> object:
        """Describe the choice of scalings, if there are images and the model takes them as floats."""
        for steps in (samples.preprocessing for samples in self._samples()):
            if isinstance(steps, ImagePreprocessing) and steps.mean:
                choices = [(one.name, one.code, one.is_used_by(steps)) for one in common_scalings(steps.channels)]
                return {"choices": choices, "guessed": bool(steps.scaling_is_guessed), "needed": self._needs_scaling()}
        return None

    def _is_ready(self) -> bool:
        is_read = "model" in self._chosen and all(slot in self._chosen for slot, path in self._paths.items() if path)
        return is_read and not self._needs_scaling()

    def on_open(self) -> None:
        if self._needs_scaling():
            raise QbenchError("Confirm the scaling of the images, or choose another, first.")
        if not self._is_ready():
            raise QbenchError("Choose a model, and data that fits it, first.")
        given, read = zip(*(self._chosen.get(slot, (None, None)) for slot in self._paths), strict=True)

        def work(job: Job) -> tuple[Session, Opening]:
            if self._metric and "data" in self._chosen:
                return self._opener(read, given, job, self._metric)
            return self._opener(read, given, job)

        self._run("Opening", work, lambda opened: self._show(*opened))

    def inputs(self) -> object:
        return self._kind, list(self._chosen), list(map(id, self._described.values()))

    def draw(self) -> object:
        options, values = OPTIONS[self._kind], self._options[self._kind]
        return {
            "paths": self._paths,
            "described": self._described,
            "options": [field(name, text, type_, values.get(name)) for name, (type_, text) in options.items()],
            "scaling": self._scaling(),
            "metrics": {"choices": _METRICS, "value": self._metric},
            "browser": self._browser,
            "ready": self._is_ready(),
        }
