"""Choosing a model and its data with no code."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, get_args

from qbench import demo
from qbench.analysis.metrics.options import TASK_OF_METRIC
from qbench.analysis.wording import size_text
from qbench.data.array_files import ARRAY_SUFFIXES
from qbench.data.image_source import images
from qbench.data.preprocessing import Channels, ImagePreprocessing, Interpolation
from qbench.data.read import read_samples
from qbench.data.store import SampleStore
from qbench.data.tensors import show_shape
from qbench.data.text_rows import TEXT_SUFFIXES
from qbench.data.text_source import texts
from qbench.model.load import HUB_PREFIX, Source, load
from qbench.plots.pictures import preview
from qbench.session.script import Opening
from qbench.session.session import Session
from qbench.session.worker import Worker
from qbench.support.errors import QbenchError
from qbench.support.progress import Job, Progress
from qbench.ui import files
from qbench.ui.desk import Desk, Panel
from qbench.ui.forms import field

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
_DEMO = "demo"
_PREVIEWS = 8
_LIMIT = int, "Use at most this many, evenly spread."
_CLASSES = str, "A file of class names, in the order of the model's outputs."
_OPTIONS: dict[str, dict[str, tuple[Any, str]]] = {
    "images": {
        "resize": (list, "The shorter side, or: height, width. Empty: the model's size."),
        "crop": (list, "One side, or: height, width. Empty: the model's size."),
        "mean": (list, "One number, or one per channel. Empty: ImageNet's."),
        "std": (list, "One number, or one per channel. Empty: ImageNet's."),
        "channels": (Channels, "The order of the colours that the model was trained on."),
        "interpolation": (Interpolation, "How images are resized."),
        "labels": (str, "A table of file names and labels. Empty: subfolders are the classes."),
        "classes": _CLASSES,
        "limit": _LIMIT,
    },
    "texts": {
        "tokenizer": (str, "A tokenizer.json, or hf://org/repo. Empty: the one beside the model."),
        "columns": (str, "The column with the text. Empty: found by its name."),
        "labels": (str, "The column with the labels. Empty: found by its name."),
        "classes": _CLASSES,
        "max_tokens": (int, "Longer texts are cut."),
        "window": (int, "For a language model: join the text, and cut it into windows of this many tokens."),
        "limit": _LIMIT,
    },
    "arrays": {},
}


def _kind(path: Path) -> str:
    if path.suffix.lower() in TEXT_SUFFIXES:
        return "texts"
    holds_arrays = (found for pattern in ("*.np[yz]", "test_data_set_*") for found in path.glob(pattern))
    return "images" if path.is_dir() and not any(holds_arrays) else "arrays"


def _model_source(name: str) -> Path | str:
    """org/repo/file.onnx is on the hub, unless there is a folder named org."""
    if name == _DEMO and not Path(name).exists():
        return demo.MODEL
    is_local = Path(name).expanduser().is_absolute() or Path(name.split("/")[0]).exists()
    return name if is_local or name.count("/") < 2 or "://" in name else HUB_PREFIX + name


def _tokenizer_of(model: str) -> str:
    """Hub repositories, and folders saved from them, keep a tokenizer beside the model or one folder up."""
    if model.startswith(HUB_PREFIX):
        return HUB_PREFIX + "/".join(model.removeprefix(HUB_PREFIX).split("/")[:2])
    beside = (folder / "tokenizer.json" for folder in Path(model).expanduser().parents[:2])
    if found := next(filter(Path.is_file, beside), None):
        return str(found)
    raise QbenchError("Text needs the model's tokenizer. Enter its tokenizer.json, or hf://org/repo.")


def _describe_model(source: Source) -> dict[str, Any]:
    graph = source.graph
    ports = [(role, name, graph.type_of(name)) for role in ("input", "output") for name in getattr(graph, f"{role}s")]
    return {
        "text": f"{len(graph.by_name):,} nodes, {size_text(source.size_bytes)}, opset {graph.opsets.get('')}",
        "ports": [
            (role, name, str(t.dtype), "any shape" if t.shape is None else show_shape(t.shape))
            for role, name, t in ports
        ],
    }


def _describe_samples(samples: SampleStore) -> dict[str, Any]:
    steps = samples.preprocessing
    feeds = range(0, len(samples), max(len(samples) // _PREVIEWS, 1))[:_PREVIEWS]
    arrays = {name: array for name, array in samples[0].feed.items() if array.size and array.dtype.kind in "fiu"}
    return {
        "text": f"{samples.examples:,} samples, {'with' if samples.labelled else 'without'} labels",
        "notes": [
            *([steps.describe()] if steps else []),
            *(f"First {n}: {show_shape(a.shape)}, from {a.min():.5g} to {a.max():.5g}" for n, a in arrays.items()),
            *samples.notes,
        ],
        "assumed": isinstance(steps, ImagePreprocessing) and bool(steps.assumed),
        "cards": [preview(samples, feed, 0) for feed in feeds],
    }


class Loader(Panel):
    name = "loader"

    def __init__(self, desk: Desk, opener: Opener, show: Callable[[Session, Opening], None]) -> None:
        self._desk, self._opener, self._show, self._worker = desk, opener, show, Worker()
        self._paths: dict[Slot, str] = dict.fromkeys(get_args(Slot), "")
        self._chosen: dict[Slot, Chosen] = {}
        self._described: dict[Slot, object] = {}
        self._options: dict[str, dict[str, Any]] = {kind: {"limit": 1000} for kind in _OPTIONS}
        self._metric: str | None = None
        self._jobs: dict[str, Job] = {}
        self._browser: dict[str, Any] | None = None
        self._pieces = 0  # of uploads, so that the browser knows when to send the next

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
                return Chosen(source, read := load(source)), _describe_model(read)
            graph = model.read.graph
            samples = read_samples(source, {name: graph.type_of(name) for name in graph.inputs}, None, job)
            return Chosen(source, samples), _describe_samples(samples)

        def keep(result: tuple[Chosen, object]) -> None:
            self._chosen[slot], self._described[slot] = result
            if slot == "model":
                self._read_samples("data", "validation")

        self._run(f"Reading the {slot}", work, keep)

    def _source(self, path: str) -> Any:
        if path == _DEMO and not Path(path).exists():
            return demo.samples()
        if (kind := _kind(Path(path).expanduser())) == "arrays":
            return path
        options = {name: value for name, value in self._options[kind].items() if value is not None}
        if kind == "texts" and "tokenizer" not in options:
            options["tokenizer"] = _tokenizer_of(str(_model_source(self._paths["model"])))
        return images(path, **options) if kind == "images" else texts(path, **options)

    def _forget(self, *slots: Slot) -> None:
        for slot in slots:
            self._jobs.get(f"Reading the {slot}", Job()).cancel()
            self._chosen.pop(slot, None)
            self._described.pop(slot, None)

    def _read_samples(self, *slots: Slot) -> None:
        self._forget(*slots)
        for slot in slots:
            if self._paths[slot] and "model" in self._chosen:
                self._read(slot, functools.partial(self._source, self._paths[slot]))

    def on_choose(self, slot: Slot, path: str) -> None:
        self._paths[slot], self._browser = path.strip(), None
        if slot in ("data", "validation"):
            self._read_samples(slot)
            return
        self._forget(slot)
        if slot == "model":
            self._forget("data", "validation")
        if self._paths[slot]:
            self._read(slot, functools.partial(_model_source, self._paths[slot]))

    def on_demo(self) -> None:
        self._paths |= {"data": _DEMO, "validation": ""}
        self.on_choose("model", _DEMO)

    def on_option(self, name: str, value: Any) -> None:
        self._options[self._data_kind()][name] = value
        self._read_samples("data", "validation")

    def on_metric(self, metric: str | None) -> None:
        self._metric = metric

    def on_browse(self, slot: Slot, folder: str | None) -> None:
        suffixes = (".onnx",) if slot in ("model", "quantized") else ARRAY_SUFFIXES + TEXT_SUFFIXES
        self._browser = None if folder is None else {"slot": slot, **files.listing(Path(folder), suffixes)}

    def on_upload(self, piece: memoryview, slot: Slot, name: str, offset: int, size: int) -> None:
        path = files.receive(name, offset, piece, size)
        self._pieces += 1
        self._desk.progress = None if path else Progress("Uploading", offset >> 20, size >> 20)
        if path:
            self.on_choose(slot, str(path))

    def _is_ready(self) -> bool:
        return "model" in self._chosen and all(slot in self._chosen for slot, path in self._paths.items() if path)

    def on_open(self) -> None:
        if not self._is_ready():
            raise QbenchError("Choose a model, and data that fits it, first.")
        given, read = zip(*(self._chosen.get(slot, (None, None)) for slot in self._paths), strict=True)
        picked = {"metric": self._metric} if self._metric and "data" in self._chosen else {}
        self._run("Opening", functools.partial(self._opener, read, given, **picked), lambda opened: self._show(*opened))

    def _data_kind(self) -> str:
        return _kind(Path(self._paths["data"]).expanduser()) if self._paths["data"] else "arrays"

    def inputs(self) -> object:
        return list(self._chosen), list(map(id, self._described.values()))

    def draw(self) -> object:
        kind = self._data_kind()
        values = self._options[kind]
        return {
            "paths": self._paths,
            "described": self._described,
            "options": [field(name, text, type_, values.get(name)) for name, (type_, text) in _OPTIONS[kind].items()],
            "metrics": {"choices": _METRICS, "value": self._metric},
            "browser": self._browser,
            "pieces": self._pieces,
            "ready": self._is_ready(),
        }
