"""The Trade-off tab."""

import functools
from collections.abc import Sequence

from qbench.evaluation.comparison import figures
from qbench.plots.tradeoff import Cost, accuracies, index_of, tradeoff
from qbench.session.tried import differences, with_node_choices_of
from qbench.support.errors import QbenchError
from qbench.support.progress import Job
from qbench.tuning.trials import Trial
from qbench.ui.view_state import ViewPanel

_MAX_DIFFERENCES = 40


def _column(trial: Trial) -> dict[str, str]:
    """Return a tried recipe's figures as text, by label, without the float model's part before each arrow."""
    comparison = trial.comparison
    column = {figure.label: figure.value.split("→ ")[-1] for figure in figures(comparison, None)}
    samples = f"{comparison.samples:,}"
    if not comparison.is_final:
        samples += f" of {comparison.total:,}"
        for name, accuracy in accuracies(comparison).items():
            column[name] = f"≈ {column[name]}" if accuracy.is_steady else "…"
    return column | {"speed": f"{trial.latency.speedup:.2f}×" if trial.latency else "", "samples": samples}


def _cells(trial: Trial, figure: str) -> tuple[str, ...]:
    column = _column(trial)
    return trial.label, *(column.get(label, "") for label in (figure, "size", "speed"))


class Tradeoff(ViewPanel):
    """The chart and the list of the recipes tried, where one can be restored or compared with another."""

    name = "tradeoff"
    _cost: Cost = "size"
    _figure: str | None = None
    _compared: Sequence[int] = ()

    def on_axes(self, cost: Cost, figure: str) -> None:
        self._cost, self._figure = cost, figure

    def on_restore(self, index: int) -> None:
        """Take a recipe's settings and ranges. The budget and the export options stay as they are."""
        measured = self.state.tried[index].recipe
        restored = with_node_choices_of(self.session.recipe, measured)
        kept = "; ".join(differences(measured, restored, self.view_state.graph))
        try:
            self.view_state.restore(restored)
        except QbenchError as error:
            raise QbenchError(
                f"Recipe {index + 1} does not fit your options ({kept}). {error}" if kept else error
            ) from error
        if kept:
            text = f"Recipe {index + 1} was measured with other export options. Yours were kept: {kept}."
            self.event_loop.tell("note", text)

    def on_compare(self, index: int, wanted: bool) -> None:
        others = [other for other in self._compared if other != index]
        self._compared = [*others[-1:], index] if wanted else others

    def on_time(self) -> None:
        """Measure the latency of the recipes that have none, as they were edited again before being timed."""
        untimed = [trial for trial in self.state.tried if not trial.latency]
        self.view_state.run("Timing recipes", functools.partial(self._time, untimed), lambda _: None)

    def _time(self, trials: Sequence[Trial], job: Job) -> None:
        for trial in trials:
            latency = self.session.latency(trial.recipe, job)
            self.session.live.add_tried(trial._replace(latency=latency))

    def inputs(self) -> object:
        return (self.state.tried, self.state.revision) if self.view_state.shows(self.name) else None

    def _side_by_side(self) -> object:
        indices = sorted(self._compared)
        first, second = (self.state.tried[index] for index in indices)
        columns = _column(first), _column(second)
        changes = differences(first.recipe, second.recipe, self.view_state.graph)
        if (more := len(changes) - _MAX_DIFFERENCES) > 0:
            changes[-more:] = [f"and {more} more"]
        rows = [(label, *(column.get(label, "") for column in columns)) for label in columns[0] | columns[1]]
        return {"numbers": [index + 1 for index in indices], "rows": rows, "differences": changes}

    def draw(self) -> object:
        tried = self.state.tried
        if not tried or not (known := list(accuracies(tried[0].comparison))):
            return None
        if not all(trial.comparison.is_final for trial in tried):
            self.session.live.complete_tried()
        current = index_of(self.state.recipe, tried)
        figure = self._figure if self._figure in known else known[0]
        return {
            "chart": tradeoff(tried, self._cost, figure, current),
            "cost": self._cost,
            "figure": figure,
            "figures": known,
            "errorName": figure,
            "rows": [_cells(trial, figure) for trial in tried],
            "untimed": sum(not trial.latency for trial in tried),
            "current": current,
            "compared": self._compared,
            "comparison": self._side_by_side() if len(self._compared) == 2 else None,
        }
