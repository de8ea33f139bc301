"""The buttons that search: sensitivity and auto-tune, and the diagnosis of one node."""

import functools
import time
from typing import Any

from qbench.recipe.recipe import Budget, Recipe, make_budget
from qbench.support.errors import QbenchError
from qbench.support.progress import Cancelled, Job
from qbench.tuning.diagnosis import Diagnosis
from qbench.tuning.search import DEFAULT_TIME_LIMIT_S, Tuning
from qbench.tuning.sensitivity import Harm
from qbench.tuning.trials import Objective
from qbench.ui.forms import field, fields_of
from qbench.ui.view_state import ViewPanel, ViewState

_PARTIAL_INTERVAL_S = 0.5
_UNFINISHED = "Sensitivity was cancelled. Harms marked ≈ rest on a few samples, and a node with none was not tried."
_NO_LIMITS = Budget.model_validate({})
_LIMITS = {
    "max_drop": "The most that the metric may fall, in its own units: 0.01 is one point of top-1.",
    "max_kl": "The most that predictions may diverge from the float model's, in nats.",
    "min_sqnr_db": "The least signal to noise of any output.",
    "max_size_mb": "The largest file.",
}


class SearchPanel(ViewPanel):
    """The Sensitivity and Auto-tune buttons, with the form for the budget and the search's options."""

    name = "search"

    def __init__(self, view_state: ViewState) -> None:
        super().__init__(view_state)
        self._values: dict[str, Any] = {"minimize": "latency", "time_limit_s": DEFAULT_TIME_LIMIT_S}
        self._budget = self._recipes_budget = self.state.recipe.budget

    def on_sensitivity(self) -> None:
        """Run the sensitivity analysis, show its figures as they arrive, and then select the worst node."""
        shown, changes, recipe = 0.0, self.view_state.selection_changes, self.session.recipe

        def show(harms: list[Harm]) -> None:
            nonlocal shown
            if time.monotonic() > shown + _PARTIAL_INTERVAL_S:
                shown = time.monotonic()
                self.event_loop.post(self.view_state.show_harms, harms, are_rough=True)

        def select_worst(harms: list[Harm]) -> None:
            self.view_state.show_harms(harms)
            in_float = {row.name for row in self.view_state.state.nodes if row.precision == "float"}
            worst = next((harm.name for harm in harms if harm.samples and harm.name not in in_float), None)
            if not worst:
                self.event_loop.tell("note", "No node does harm under this recipe, since none is quantized.")
            # If the user chose a node meanwhile, it stays selected, so that their next edit reaches it.
            elif self.view_state.selection_changes == changes:
                self.view_state.on_nodes([worst])

        def tell_if_rough() -> None:
            if self.view_state.harms_are_rough:
                self.event_loop.tell("warning", _UNFINISHED)

        def work(job: Job) -> list[Harm]:
            try:
                return self.session.sensitivity(recipe, job, show)
            except Cancelled:
                self.event_loop.post(tell_if_rough)
                raise

        self.view_state.run("Sensitivity", work, select_worst)

    def on_option(self, name: str, value: Any) -> None:
        if name in _LIMITS:
            budget = make_budget(**dict(self._budget or _NO_LIMITS) | {name: value})
            self._budget = self.session.configured({"budget": budget}).budget
        elif name == "time_limit_s" and not (isinstance(value, int | float) and value > 0):
            raise QbenchError("The time limit is a number of seconds, above 0.")
        else:
            self._values[name] = value

    def on_budget(self) -> None:
        """Put the form's limits in the recipe, without searching."""
        self.session.configure({"budget": self._budget})

    def on_tune(self) -> None:
        def tell(tuning: Tuning) -> None:
            if tuning.recipe != self.session.recipe:
                self.event_loop.tell("note", "Your edit ended the search. What it had tried is under Trade-off.")
                return
            comparison = tuning.comparison
            outcome = f"Auto-tune chose {tuning.label}, of {len(tuning.trials)} recipes."
            verdict = f"On {comparison.samples} {'' if tuning.was_interrupted else 'confirming '}samples"
            text = f"{outcome} {verdict}, the budget is {comparison.verdict.text}. {tuning.stopped}"
            self.event_loop.tell("note" if tuning.met else "warning", text)

        self.view_state.run(
            "Auto-tune", functools.partial(self.session.tune, budget=self._budget, **self._values), tell
        )

    def inputs(self) -> object:
        return (self.state.recipe.budget,)

    def draw(self) -> object:
        if self._recipes_budget != self.state.recipe.budget:  # as after an undo
            self._budget = self._recipes_budget = self.state.recipe.budget
        return [
            *fields_of(self._budget or _NO_LIMITS, _LIMITS),
            field("minimize", "What to make least, within the limits.", Objective, self._values["minimize"]),
            field("time_limit_s", "The search then keeps its best.", float, self._values["time_limit_s"]),
        ]


class Diagnoser(ViewPanel):
    """The selected node's harm, and its diagnosis, which holds only for the recipe that it was made under."""

    name = "diagnosis"

    def __init__(self, view_state: ViewState) -> None:
        super().__init__(view_state)
        self._found: dict[str, Diagnosis] = {}
        self._recipe: Recipe | None = None
        self._job = Job()

    def on_diagnose(self) -> None:
        recipe, node = self.session.recipe, self.view_state.node
        if recipe != self._recipe:
            self._recipe, self._found = recipe, {}
        self._job.cancel()
        work = functools.partial(self.session.diagnose, recipe, node)
        self._job = self.view_state.run("Diagnosing", work, functools.partial(self._found.__setitem__, node))

    def _current(self, node: str) -> Diagnosis | None:
        return self._found.get(node) if self._recipe == self.session.recipe else None

    def _harm(self) -> str:
        node = self.view_state.node
        if not (harm := self.view_state.harms.get(node)) or not harm.harm > 0:
            return ""
        if found := self.view_state.harm_caveats.get(node):
            return found.text
        return f"Harm {harm.harm:.2g}, mostly from {'weights' if harm.weights > harm.activations else 'activations'}"

    def on_fix(self, node: str) -> None:
        if (diagnosis := self._current(node)) and diagnosis.recipe:
            self.view_state.restore(diagnosis.recipe)

    def inputs(self) -> object:
        return self.view_state.node, self.state.revision, len(self._found), self._harm()

    def draw(self) -> object:
        if self._recipe != self.session.recipe:  # the edit should not wait for an answer that is out of date
            self._job.cancel()
        shown: dict[str, Any] = {"node": self.view_state.node, "harm": self._harm()}
        if found := self._current(self.view_state.node):
            shown |= {"text": found.text[:1].upper() + found.text[1:], "fix": found.fix, "effect": found.effect}
        return shown
