"""The options of the exported file, and everything that can be written: model, recipe, report and code."""

import functools
from pathlib import Path
from typing import Any

from qbench.analysis.wording import figures, verdict_text
from qbench.quantization.recipe import Recipe
from qbench.report import write_report, write_table
from qbench.session.binding import bind
from qbench.session.export import Export
from qbench.session.opening import starting_recipe
from qbench.session.script import Opening, script
from qbench.support.errors import QbenchError
from qbench.ui.forms import fields_of
from qbench.ui.scene import Scene, ScenePanel

_MAIN = {
    "format": "qdq: QuantizeLinear and DequantizeLinear around float operators, which most runtimes read. "
    "qoperator: integer operators such as QLinearConv.",
    "target": "The runtime or hardware whose rules the file follows. Others than cpu are simulated here.",
    "integer_io": "The model takes and gives integers, so nothing is converted at its edges.",
}
_INTEGER_IO = {
    "input_type": "The integer type of the inputs.",
    "output_type": "The integer type of the outputs.",
    "input_per_channel": "One scale for each channel of an input.",
    "fold_preprocessing": "Fold the images' mean and deviation in, so that the model takes raw pixels.",
}
_MORE = {
    "contrib_ops": "Whether ONNX Runtime's own com.microsoft operators may be written.",
    "all_weights": "Whether weights outside layers, such as those of fused operators, are stored as w8.",
    "max_opset": "Refuse choices that need a newer opset than this.",
    "shapes": 'Fixed sizes as JSON, by input or by dimension: {"image": [1, 3, 224, 224]} or {"batch": 1}.',
}
_TIMING = {
    "threads": "The threads that latency is measured with. Empty: ONNX Runtime's choice.",
    "batch_size": "The batch size that latency is measured at. Empty: that of the samples.",
}


class Exporter(ScenePanel):
    name = "export"

    def __init__(self, scene: Scene, opening: Opening) -> None:
        super().__init__(scene)
        self._opening, stem = opening, Path(self.session.evaluator.source.name).stem
        self._paths = {
            "model": f"{stem}-int8.onnx",
            "recipe": f"{stem}-recipe.json",
            "report": f"{stem}-report.html",
            "nodes": f"{stem}-nodes.csv",
            "tensors": f"{stem}-tensors.csv",
        }
        self._metric = self.session.recipe.metric
        self._replaceable: set[Path] = set()
        self._written: tuple[Recipe, Export] | None = None

    def on_option(self, name: str, value: Any) -> None:
        if name in _TIMING:
            name, value = "timing", self.session.recipe.timing.model_dump() | {name: value}
        self.session.configure({name: value or {} if name == "shapes" else value})

    def on_path(self, kind: str, path: str) -> None:
        self._paths[kind] = path.strip()

    def _target(self, kind: str) -> Path:
        """A file that this workbench did not write is replaced only when asked twice."""
        path = self.session.check_output(self._paths[kind]).absolute()
        is_foreign = path.exists() and path not in self._replaceable
        self._replaceable.add(path)
        if is_foreign:
            raise QbenchError(f"{path} exists. Press the button again to replace it, or choose another name.")
        return path

    def _wrote(self, path: object) -> None:
        self.desk.tell("note", f"Wrote {path}")

    def on_model(self) -> None:
        recipe = self.session.recipe

        def show(export: Export) -> None:
            self._written = recipe, export
            self._wrote(export.path)
            if (verdict := export.comparison.verdict).missed:
                self.desk.tell("warning", f"Wrote {export.path}, but the budget is {verdict.text}.")

        self.scene.run("Exporting", functools.partial(self.session.export, recipe, self._target("model")), show)

    def on_recipe(self) -> None:
        self._wrote(self.session.recipe.save(self._target("recipe")))

    def on_load(self) -> None:
        self.scene.restore(Recipe.load(Path(self._paths["recipe"]).expanduser()))

    def on_report(self, include_samples: bool) -> None:
        target, recipe = self._target("report"), self.session.recipe
        work = functools.partial(write_report, self.session, recipe, target, include_samples=include_samples)
        self.scene.run("Writing the report", work, self._wrote)

    def on_table(self, table: str) -> None:
        target, recipe = self._target(table), self.session.recipe
        rows = self.session.nodes if table == "nodes" else self.session.tensors
        self.scene.run("Writing the table", lambda job: write_table(rows(recipe, job), target), self._wrote)

    def inputs(self) -> object:
        return (self.state.revision, self._written) if self.scene.shows(self.name) else None

    def _result(self) -> object:
        if not self._written:
            return None
        recipe, export = self._written
        comparison = export.comparison
        return {
            "file": export.path.name,
            "samples": comparison.samples,
            "figures": [figure._asdict() for figure in figures(comparison, None)],
            "status": comparison.verdict.status,
            "verdict": verdict_text(comparison),
            "outdated": recipe != self.state.recipe,
        }

    def draw(self) -> object:
        recipe, evaluator = self.state.recipe, self.session.evaluator
        if self.session.fixed:
            return {"paths": {kind: self._paths[kind] for kind in ("report", "nodes", "tensors")}}
        plain = bind(
            starting_recipe(None, evaluator.source, evaluator.has_data).replace(metric=self._metric), evaluator
        )
        return {
            "paths": self._paths,
            "options": fields_of(recipe, _MAIN | (_INTEGER_IO if recipe.integer_io else {})),
            "more": fields_of(recipe, _MORE) + fields_of(recipe.timing, _TIMING),
            "result": self._result(),
            "code": script(self._opening, recipe, plain, evaluator.planner, self._paths["model"]),
        }
