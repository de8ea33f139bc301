"""The toolbar, the verdict strip, and the offer to resume."""

import math
import time
from collections.abc import Callable

from qbench.evaluation.comparison import Comparison, figures, verdict_text
from qbench.evaluation.formatting import decibel_text, factor_text, size_text
from qbench.recipe.recipe import Recipe
from qbench.session.autosave import Autosave, Saved, without_provenance
from qbench.session.resuming import needs_reopening
from qbench.session.tried import change_label
from qbench.ui.view_state import ViewPanel, ViewState


class Toolbar(ViewPanel):
    """The model's name, the numbers of samples, and the undo and redo buttons."""

    name = "toolbar"

    def on_move(self, steps: int) -> None:
        self.session.move(steps)

    def draw(self) -> object:
        baseline, history = self.session.baseline, self.session.history
        samples = "no data"
        if baseline.has_data:
            splits = baseline.splits
            calibration = "" if self.session.fixed else f"{splits.calibration.examples:,} calibration / "
            samples = f"{calibration}{splits.search.examples:,} scored"
        return {
            "model": self.session.title,
            "samples": samples,
            "hasData": baseline.has_data,
            "readOnly": bool(self.session.fixed),
            "canUndo": history.can_move(-1),
            "canRedo": history.can_move(+1),
        }


def _effects(before: Comparison, after: Comparison) -> list[tuple[str, bool]]:
    """Describe each figure that differs between two comparisons, together with whether it got better."""
    effects = []
    if before.kl is not None and after.kl is not None:
        if not math.isclose(after.kl, before.kl, rel_tol=0.006):
            effects.append((f"KL {factor_text(before.kl, after.kl)}", after.kl < before.kl))
    elif before.sqnr_db is not None and after.sqnr_db is not None and before.ignored == after.ignored:
        if math.isinf(gain := after.sqnr_db - before.sqnr_db):
            effects.append((f"SQNR {decibel_text(before.sqnr_db)} → {decibel_text(after.sqnr_db)}", gain > 0))
        elif abs(gain) >= 0.05:
            effects.append((f"SQNR {gain:+.1f} dB", gain > 0))
    if (metric := after.measure) and (gain := (after.metric or 0) - (before.metric or 0)):
        text = f"{100 * gain:+.{1 if abs(gain) >= 5e-4 else 3}f} points" if metric.is_share else f"{gain:+.3g}"
        effects.append((f"{metric.name} {text}", (gain > 0) == metric.higher_is_better))
    if abs(growth := after.size_bytes - before.size_bytes) > after.size_bytes / 1000:
        effects.append((f"size {'-' if growth < 0 else '+'}{size_text(abs(growth))}", growth < 0))
    return effects


class Strip(ViewPanel):
    """The strip of headline figures, with the verdict and the effect of the last edit."""

    name = "strip"

    def inputs(self) -> object:
        state = self.state
        return state.comparison, state.latency, state.revision, state.stale

    def draw(self) -> object:
        state, comparison = self.state, self.state.comparison
        if comparison is None:
            return None
        is_stale = "comparison" in state.stale
        is_final = comparison.is_final and not is_stale
        return {
            "revision": state.revision,
            "phase": "stale" if is_stale else "partial" if not is_final else "final" if state.stale else "settled",
            "figures": [figure._asdict() for figure in figures(comparison, state.latency)],
            "latencyIsStale": "latency" in state.stale,
            "scored": (comparison.samples, comparison.total),
            "status": comparison.verdict.status,
            "verdict": verdict_text(comparison),
            "effects": _effects(state.previous, comparison) if state.previous and is_final else None,
            "notes": comparison.notes,
        }


class Resume(ViewPanel):
    """The offer to resume a recipe that was autosaved earlier. Drawing it also autosaves the current recipe."""

    name = "resume"

    def __init__(self, view_state: ViewState, reopen: Callable[[Recipe], None]) -> None:
        super().__init__(view_state)
        self._opened_on, self._reopen = self.session.recipe, reopen
        self._autosave = Autosave(self._opened_on)
        self._offers = self._earlier()
        self._is_open = not self.event_loop.is_used
        self._drawn = self._opened_on

    def _earlier(self) -> dict[Saved, str]:
        """Return the saved work of other workbenches, each with the text that stands for it."""
        offers = {}
        for saved in self._autosave.earlier():
            when = time.strftime("%b %d, %H:%M", time.localtime(saved.time))
            parts = [when, "by hand" if saved.by_hand else "by code", *self._changes(saved.recipe)]
            offers[saved] = " · ".join(parts)
        return offers

    def _changes(self, recipe: Recipe) -> list[str]:
        before = self._opened_on
        changes = [change_label(before, recipe.replace(preprocessing=before.preprocessing), self.view_state.graph)]
        if recipe.metric != before.metric:
            changes.append(f"metric {recipe.metric or 'auto'}")
        if recipe.preprocessing and recipe.preprocessing != before.preprocessing:
            changes.append(recipe.preprocessing.describe())
        return changes

    def on_resume(self, name: str) -> None:
        recipe = next(saved.recipe for saved in self._offers if saved.path.name == name)
        if needs_reopening(recipe, self.session):
            self._reopen(recipe)
        else:
            self.view_state.restore(recipe)
            self._autosave = Autosave(self._drawn)  # so that the work that was open stays on offer
            self._offers = self._earlier()
        self.on_dismiss()

    def on_dismiss(self) -> None:
        self._is_open = False

    def on_show(self) -> None:
        self._offers, self._is_open = self._earlier(), True

    def inputs(self) -> object:
        return self.state.revision

    def draw(self) -> object:
        recipe = self.state.recipe
        if recipe != self._drawn and self.event_loop.is_used:  # whoever edits here has seen the offer
            self._is_open = False
        self._drawn = recipe
        self._autosave.save(recipe, by_hand=self.event_loop.is_used)
        shown = without_provenance(recipe)
        offers = [(s.path.name, text) for s, text in self._offers.items() if without_provenance(s.recipe) != shown]
        return {"offers": offers, "open": self._is_open}
