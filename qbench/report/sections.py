"""The content of the report's sections."""

import json
import math
import platform
from collections import Counter, defaultdict
from importlib.metadata import version
from typing import Any, NamedTuple

from qbench.backends.onnxruntime.session import versions
from qbench.evaluation.comparison import figures, verdict_text
from qbench.evaluation.formatting import limit_parts
from qbench.evaluation.tables import NodeRow
from qbench.evaluation.tensor_errors import FEEDS
from qbench.plots import overview, tensors
from qbench.plots.pictures import caption, preview
from qbench.plots.tradeoff import accuracies, index_of, tradeoff
from qbench.recipe.recipe import Recipe
from qbench.report.charts import Picture, draw, side_by_side
from qbench.session.examples import worst_examples
from qbench.session.session import Session
from qbench.session.tried import differences
from qbench.support.progress import Job
from qbench.support.threads import CORES
from qbench.tuning.sensitivity import is_ranked_by_kl

_WORST_TENSORS = 3
_WORST_NODES = 10
_WORST_SAMPLES = 12
_MAX_UNFOLDED_NODES = 100


class CloseUp(NamedTuple):
    """The histograms of one activation's values and errors."""

    tensor: str
    local_sqnr_db: float
    pictures: list[Picture]


class Sections:
    """The data that the report's templates read.

    The recipe is measured on creation. The methods draw and group the results when a template calls them.
    """

    def __init__(self, session: Session, recipe: Recipe, job: Job) -> None:
        self._session, self._recipe, self._job = session, recipe, job
        self._baseline = session.baseline
        self._candidate = candidate = session.candidate(recipe, job)
        self._samples = samples = session.confirming_samples
        self.name, self.is_read_only = session.title, session.fixed is not None
        self.quantized_name = candidate.file_name
        self.comparison = session.confirm(recipe, job)
        self.nodes = session.nodes(recipe, job)
        self._tensors = [] if samples is None else session.tensors(recipe, job)
        self._latency = None if samples is None else session.latency(recipe, job)
        self.verdict_text, self.figures = verdict_text(self.comparison), figures(self.comparison, self._latency)
        self.integer_share = session.integer_share(recipe, job)
        self.error_feeds = 0 if samples is None else min(FEEDS, len(self._baseline.splits.search))
        self.in_float = {row.name for row in self.nodes if row.precision == "float"}
        measured = sorted((harm for harm in session.harms if harm.samples), key=lambda harm: -harm.harm)
        self.harms = sorted(measured[:_WORST_NODES], key=lambda harm: harm.name in self.in_float)
        self.tried = session.live.state.tried
        self.current = index_of(recipe, self.tried)

    # The verdict

    def checks(self) -> list[tuple[str, ...]]:
        """Return the label, figure, limit and outcome of each check in the verdict."""
        return [(check.label, *limit_parts(check), check.status) for check in self.comparison.verdict.checks]

    def conditions(self) -> dict[str, str]:
        """Describe the data, machine and timing that the figures were measured with, by label."""
        here, timing = versions(), self._recipe.timing
        system = f"{platform.system()}, {here['cpu']}, {CORES} core{'s' * (CORES > 1)}"
        conditions = {"Data": self._data_text(), "Machine": f"{system}; {self._baseline.backend.describe()}"}
        if self._latency:
            shapes = ", ".join(f"{name} {list(shape)}" for name, shape in timing.shapes.items())
            size = shapes or (f"batch size {timing.batch_size}" if timing.batch_size else "the samples' shapes")
            threads = f"threads: {timing.threads}" if timing.threads else "ONNX Runtime's default threads"
            conditions["Timing"] = f"Median of one run, at {size}, with {threads}"
        if not self.is_read_only:
            integers = ", with integer inputs and outputs" * self._recipe.integer_io
            conditions["File"] = f"{self._recipe.format} format, for target {self._recipe.target}{integers}"
        return conditions

    def _data_text(self) -> str:
        if self._samples is None:
            return "None was given, so accuracy and speed were not measured"
        splits, samples = self._baseline.splits, self._samples
        scored = f"{samples.examples:,} {'labelled' if samples.labelled else 'unlabelled'} samples"
        if self.is_read_only:
            return f"{scored}; what the file was calibrated on is unknown"
        if not splits.held_out:
            return f"{scored}, which also calibrated the model, so the figures may flatter it"
        role = (
            "which also guided editing and tuning" if samples is splits.search else "kept apart from editing and tuning"
        )
        return f"{scored}, {role}; calibrated on {splits.calibration.examples:,}"

    # Charts

    def overview(self) -> list[Picture]:
        """Draw the error and the range of every activation."""
        return [draw(chart) for chart in overview.ranges(self._tensors)] if self._tensors else []

    def close_ups(self) -> list[CloseUp]:
        """Draw the histograms of the activations whose own quantizers have the lowest SQNR."""
        rounded = [row for row in self._tensors if row.local_sqnr_db < math.inf]
        errors, close_ups = self._session.errors(self._recipe, self._job), []
        for row in sorted(rounded, key=lambda row: row.local_sqnr_db)[:_WORST_TENSORS]:
            summary = self._baseline.statistics.summary(row.name, self._job)
            values = tensors.value_histogram(summary, self._candidate.tensors.get(row.name))
            pictures = side_by_side([values, tensors.error_histogram(errors[row.name])])
            close_ups.append(CloseUp(row.name, row.local_sqnr_db, pictures))
        return close_ups

    def sensitivity(self) -> Picture:
        """Draw each node's harm from the last sensitivity run."""
        return draw(overview.sensitivity(self._session.harms, [row.name for row in self.nodes], self.in_float))

    def is_harm_kl(self) -> bool:
        return is_ranked_by_kl(self._baseline.scorer, self.comparison.ignored)

    def tradeoffs(self) -> list[Picture]:
        """Draw the tried recipes against size, and against latency if several were timed."""
        if not accuracies(self.tried[0].comparison):
            return []
        charts = [tradeoff(self.tried, "size", current=self.current)]
        if sum(trial.latency is not None for trial in self.tried) > 1:
            charts.append(tradeoff(self.tried, "latency", current=self.current))
        return side_by_side(charts)

    def worst_samples(self) -> list[dict[str, Any]]:
        """Return the preview and caption of the examples that quantization changed most."""
        if (samples := self._samples) is None:
            return []
        worst = worst_examples(self.comparison)[:_WORST_SAMPLES]
        return [preview(samples, example.feed, example.row) | caption(samples, example) for example in worst]

    # Nodes

    def precisions(self) -> list[tuple[str, int]]:
        """Count the nodes in each precision, the most common first."""
        return Counter(row.precision for row in self.nodes).most_common()

    def main_and_other_nodes(self) -> tuple[list[NodeRow], list[NodeRow]]:
        """Split the nodes into those to list and those to fold away: a large model's float nodes without work."""
        is_short = len(self.nodes) <= _MAX_UNFOLDED_NODES
        main = {row.name for row in self.nodes if is_short or row.precision != "float" or row.multiply_adds}
        return [row for row in self.nodes if row.name in main], [row for row in self.nodes if row.name not in main]

    def left_in_float(self) -> list[tuple[str, list[NodeRow]]]:
        """Group the nodes that are float, or that have a remark, by reason, with the most multiply-adds first."""
        groups = defaultdict(list)
        for row in self.nodes:
            if row.precision == "float" or row.reason:
                groups[row.reason].append(row)
        return sorted(groups.items(), key=lambda group: -sum(row.multiply_adds + 1 for row in group[1]))

    # Reproducing

    def choices(self) -> list[str]:
        """List in words how the recipe differs from the default one."""
        return differences(Recipe(preprocessing=self._recipe.preprocessing), self._recipe, self._baseline.graph)

    def recipe_json(self) -> str:
        """Return the recipe as JSON with one line for each field, a third as long as the saved form."""
        fields = json.loads(self._recipe.to_json())
        lines = (f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items())
        return "{\n" + ",\n".join(lines) + "\n}"

    def provenance(self) -> dict[str, str]:
        """Return the hashes of the models and samples, and the versions of the libraries, by label."""
        known = {"Float model (SHA-256)": self._baseline.source.sha256}
        known["Quantized graph (XXH3)"] = self._candidate.graph.key
        if self._samples is not None:
            known["Scored samples (XXH3)"] = self._samples.key
            if not self.is_read_only:
                known["Calibration samples (XXH3)"] = self._baseline.splits.calibration.key
        known |= {name: version(name) for name in ("qbench", "onnx")}
        return known | versions() | {"python": platform.python_version()}
