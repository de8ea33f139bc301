"""The Samples tab."""

from typing import Any

from qbench.evaluation.comparison import Comparison
from qbench.evaluation.formatting import limit_text
from qbench.plots.pictures import caption, preview
from qbench.recipe.selection import ignored_outputs
from qbench.session.examples import Example, worst_examples
from qbench.support.cache import Cache
from qbench.ui.view_state import ViewPanel, ViewState

_CARDS_PER_PAGE = 12
_WORST_FIRST = ("missed", "inconclusive", "met")


class Samples(ViewPanel):
    """The examples that quantization changed most, and how each output fares in the verdict."""

    name = "samples"

    def __init__(self, view_state: ViewState) -> None:
        super().__init__(view_state)
        self._previews = Cache[dict[str, str]](512)
        self._counts = {"changed": _CARDS_PER_PAGE, "worst": _CARDS_PER_PAGE}

    def on_more(self, group: str) -> None:
        self._counts[group] += 2 * _CARDS_PER_PAGE

    def on_judge(self, output: str, is_judged: bool) -> None:
        """Include an output in the verdict, or leave it out."""
        ignored = ignored_outputs(self.session.recipe, self.view_state.graph.outputs)
        others = [name for name in ignored if name != output]
        self.session.configure({"ignore_outputs": others if is_judged else [*others, output]})

    def _output_rows(self, comparison: Comparison) -> list[dict[str, Any]]:
        """Return a row for each output, with the check that it fares worst in, and then one for each slice."""
        outputs, rows = self.view_state.graph.outputs, []
        ignored = ignored_outputs(self.state.recipe, outputs)
        for name in dict.fromkeys([*outputs, *comparison.outputs]):
            checks = [check for check in comparison.verdict.checks if name in check.outputs]
            worst = min(checks, key=lambda check: _WORST_FIRST.index(check.status), default=None)
            rows.append(
                {
                    "name": name,
                    "judged": name not in ignored if name in outputs else None,
                    "sqnr": comparison.outputs.get(name),
                    "check": worst and (worst.status, limit_text(worst)),
                }
            )
        return rows

    def inputs(self) -> object:
        comparison = self.state.comparison
        if not self.view_state.shows(self.name) or not comparison or not comparison.is_final:
            return None
        return comparison, "comparison" in self.state.stale, self.state.recipe.ignore_outputs

    def _card(self, example: Example) -> dict[str, Any]:
        samples = self.session.live_samples
        assert samples
        shown = self._previews.fetch(example[:2], lambda: preview(samples, example.feed, example.row))
        return shown | caption(samples, example)

    def draw(self) -> object:
        comparison = self.state.comparison
        assert comparison
        groups = {"worst": worst_examples(comparison)}
        if comparison.agreement_interval:
            groups["changed"] = [example for example in groups["worst"] if example.changed]
        return {
            "stale": "comparison" in self.state.stale,
            "outputs": self._output_rows(comparison),
            "groups": {
                name: {"count": len(examples), "cards": list(map(self._card, examples[: self._counts[name]]))}
                for name, examples in groups.items()
            },
        }
