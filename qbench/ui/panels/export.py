"""The Export tab."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qbench.evaluation.comparison import figures, verdict_text
from qbench.recipe.recipe import Recipe
from qbench.report import write_report, write_table
from qbench.session.binding import bind
from qbench.session.export import Export
from qbench.session.opening import starting_recipe
from qbench.session.script import Opening, script
from qbench.support.files import Stamp
from qbench.support.progress import Job
from qbench.ui.forms import fields_of
from qbench.ui.view_state import ViewPanel, ViewState

_MAIN_OPTIONS = {
    "format": "qdq: QuantizeLinear and DequantizeLinear around float operators, which most runtimes read. "
    "qoperator: integer operators such as QLinearConv.",
    "target": "The runtime or hardware whose rules the file follows. Others than cpu are simulated here.",
    "integer_io": "The model takes and gives integers, so nothing is converted at its edges.",
}
_INTEGER_IO_OPTIONS = {
    "input_type": "The integer type of the inputs.",
    "output_type": "The integer type of the outputs.",
    "input_per_channel": "One scale for each channel of an input.",
    "fold_preprocessing": "Fold the images' mean and deviation in, so that the model takes raw pixels.",
}
_MORE_OPTIONS = {
    "contrib_ops": "Whether ONNX Runtime's own com.microsoft operators may be written.",
    "all_weights": "Whether weights outside layers, such as those of fused operators, are stored as w8.",
    "max_opset": "Refuse choices that need a newer opset than this.",
    "shapes": 'Fixed sizes as JSON, by input or by dimension: {"image": [1, 3, 224, 224]} or {"batch": 1}.',
}
_TIMING_OPTIONS = {
    "threads": "The threads that latency is measured with. Empty: ONNX Runtime's choice.",
    "batch_size": "The batch size that latency is measured at. Empty: that of the samples.",
}


class Exporter(ViewPanel):
    """The options of the exported file, the buttons that write the model, recipe, report and tables, and the code."""

    name = "export"

    def __init__(self, view_state: ViewState, opening: Opening) -> None:
        super().__init__(view_state)
        self._opening, stem = opening, Path(self.session.baseline.source.name).stem
        self._paths = {
            "model": f"{stem}-int8.onnx",
            "recipe": f"{stem}-recipe.json",
            "report": f"{stem}-report.html",
            "nodes": f"{stem}-nodes.csv",
            "tensors": f"{stem}-tensors.csv",
        }
        self._metric = self.session.recipe.metric
        self._own: set[Stamp | None] = {None}  # the files that were written here, as they were then, and no file
        self._asked: dict[str, Stamp | None] = {}  # by kind, the file that the user is asked about replacing
        self._written: Export | None = None

    def on_option(self, name: str, value: Any) -> None:
        if name in _TIMING_OPTIONS:
            name, value = "timing", self.session.recipe.timing.model_dump() | {name: value}
        self.session.configure({name: {} if name == "shapes" and value is None else value})

    def on_path(self, kind: str, path: str) -> None:
        self._paths[kind] = path.strip()
        self._asked.pop(kind, None)

    def on_write(self, kind: str, replace: bool, include_samples: bool = False) -> None:
        """Write a file. If one is there that this workbench did not write, first ask whether to replace it."""
        session, recipe, asked = self.session, self.session.recipe, self._asked.pop(kind, None)
        path = session.check_output(self._paths[kind]).absolute()
        if (found := Stamp.of(path)) not in self._own and not (replace and found == asked):
            self._asked[kind] = found
        elif kind == "model":
            self._run("Exporting", functools.partial(session.export, recipe, path), self._show_export)
        elif kind == "recipe":
            self._own.add(Stamp.of(recipe.save(path)))
            self._wrote(path)
        elif kind == "report":
            work = functools.partial(write_report, session, recipe, path, include_samples=include_samples)
            self._run("Writing the report", work, self._wrote)
        else:
            rows = session.nodes if kind == "nodes" else session.tensors
            self._run("Writing the table", lambda job: write_table(rows(recipe, job), path), self._wrote)

    def _run[P: Path](self, label: str, write: Callable[[Job], P], then: Callable[[P], None]) -> None:
        def work(job: Job) -> P:
            self._own.add(Stamp.of(path := write(job)))
            return path

        self.view_state.run(label, work, then)

    def _wrote(self, path: Path) -> None:
        self.event_loop.tell("note", f"Wrote {path}")

    def _show_export(self, export: Export) -> None:
        self._written = export
        self._wrote(export.path)
        if (verdict := export.comparison.verdict).missed:
            self.event_loop.tell("warning", f"Wrote {export.path}, but the budget is {verdict.text}.")

    def on_load(self) -> None:
        """Adopt the recipe at the path in the recipe's field."""
        self.view_state.restore(Recipe.load(Path(self._paths["recipe"]).expanduser()))

    def inputs(self) -> object:
        return (self.state.revision, self._result()) if self.view_state.shows(self.name) else None

    def _result(self) -> object:
        if not (export := self._written):
            return None
        comparison = export.comparison
        return {
            "file": export.path.name,
            "samples": comparison.samples,
            "figures": [figure._asdict() for figure in figures(comparison, None)],
            "status": comparison.verdict.status,
            "verdict": verdict_text(comparison),
            "outdated": export.recipe != self.state.recipe,
        }

    def draw(self) -> object:
        recipe, baseline = self.state.recipe, self.session.baseline
        files = {"paths": self._paths, "taken": {kind: self._paths[kind] for kind in self._asked}}
        if self.session.fixed:
            return files
        plain = bind(starting_recipe(None, baseline.source, baseline.has_data).replace(metric=self._metric), baseline)
        return files | {
            "options": fields_of(recipe, _MAIN_OPTIONS | (_INTEGER_IO_OPTIONS if recipe.integer_io else {})),
            "more": fields_of(recipe, _MORE_OPTIONS) + fields_of(recipe.timing, _TIMING_OPTIONS),
            "result": self._result(),
            "code": script(self._opening, recipe, plain, baseline.planner, self._paths["model"]),
        }
