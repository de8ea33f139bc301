"""The examples that quantization hurt most, and the error of each output."""

from typing import Any

from qbench.plots.pictures import damage_text, preview
from qbench.session.examples import Example, class_name, worst_examples
from qbench.support.cache import Cache
from qbench.ui.scene import Scene, ScenePanel

_PAGE = 12


class Samples(ScenePanel):
    name = "samples"

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._previews = Cache[dict[str, str]](512)
        self._counts = {"changed": _PAGE, "worst": _PAGE}

    def on_more(self, group: str) -> None:
        self._counts[group] += 2 * _PAGE

    def inputs(self) -> object:
        comparison = self.state.comparison
        if not self.scene.shows(self.name) or not comparison or not comparison.is_final:
            return None
        return comparison, "comparison" in self.state.stale

    def _card(self, example: Example) -> dict[str, Any]:
        samples = self.session.live_samples
        assert samples
        shown = self._previews.fetch(example[:2], lambda: preview(samples, example.feed, example.row))
        return shown | {
            "figure": damage_text(example),
            "predicted": example.predicted and [class_name(samples, number) for number in example.predicted],
            "changed": example.changed,
        }

    def draw(self) -> object:
        comparison = self.state.comparison
        assert comparison
        groups = {"worst": worst_examples(comparison)}
        if comparison.agreement_interval:
            groups["changed"] = [example for example in groups["worst"] if example.changed]
        return {
            "stale": "comparison" in self.state.stale,
            "outputs": [(name, *interval) for name, interval in comparison.outputs.items()],
            "groups": {
                name: {"count": len(examples), "cards": list(map(self._card, examples[: self._counts[name]]))}
                for name, examples in groups.items()
            },
        }
