"""The toolbar, the verdict strip, and the offer to resume."""

import time

from qbench.analysis.comparison import Comparison
from qbench.analysis.wording import figures, size_text, verdict_text
from qbench.session.autosave import Autosave
from qbench.session.tried import change_label
from qbench.ui.scene import Scene, ScenePanel


class Toolbar(ScenePanel):
    name = "toolbar"

    def on_move(self, steps: int) -> None:
        self.session.move(steps)

    def inputs(self) -> object:
        return self.draw()

    def draw(self) -> object:
        evaluator, history = self.session.evaluator, self.session.history
        samples = "no data"
        if evaluator.has_data:
            splits = evaluator.splits
            samples = f"{splits.calibration.examples:,} calibration / {splits.search.examples:,} scored"
        return {
            "model": evaluator.source.name,
            "samples": samples,
            "hasData": evaluator.has_data,
            "readOnly": bool(self.session.fixed),
            "canUndo": history.can_move(-1),
            "canRedo": history.can_move(+1),
        }


def _effects(before: Comparison, after: Comparison) -> list[tuple[str, bool]]:
    """What changed, each with whether that is for the better."""
    effects = []
    if before.kl and after.kl is not None:
        ratio = after.kl / before.kl
        if abs(ratio - 1) >= 0.005:
            text = f"KL ×{ratio:,.1f}" if ratio >= 3 else f"KL {ratio - 1:+.0%}"
            effects.append((text, ratio < 1))
    elif abs(gain := (after.sqnr_db or 0) - (before.sqnr_db or 0)) >= 0.05:
        effects.append((f"SQNR {gain:+.1f} dB".replace("inf dB", "∞"), gain > 0))
    if (metric := after.measure) and (gain := (after.metric or 0) - (before.metric or 0)):
        text = f"{100 * gain:+.1f} points" if metric.is_share else f"{gain:+.3g}"
        effects.append((f"{metric.name} {text}", (gain > 0) == metric.higher_is_better))
    if abs(growth := after.size_bytes - before.size_bytes) > after.size_bytes / 1000:
        effects.append((f"size {'-' if growth < 0 else '+'}{size_text(abs(growth))}", growth < 0))
    return effects


class Strip(ScenePanel):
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


class Resume(ScenePanel):
    """Saves the recipe whenever it is drawn."""

    name = "resume"

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._opened_on = self.session.recipe
        self._autosave = Autosave(self._opened_on)
        self._offers = self._autosave.earlier()

    def on_resume(self, index: int) -> None:
        self.scene.restore(self._offers[index].recipe)
        self.on_dismiss()

    def on_dismiss(self) -> None:
        self._offers = []

    def inputs(self) -> object:
        return self.state.revision

    def draw(self) -> object:
        if self.state.recipe != self._opened_on:  # whoever edits has chosen to start afresh
            self._offers = []
        self._autosave.save(self.state.recipe)
        return [
            f"{time.strftime('%b %d, %H:%M', time.localtime(saved.time))} · "
            + change_label(self._opened_on, saved.recipe, self.scene.graph)
            for saved in self._offers
        ]
